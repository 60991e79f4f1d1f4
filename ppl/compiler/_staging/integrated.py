"""Stages the draws that are integrated out. Each is a function of noise, or of choices."""

import math
from typing import Any

import numpy as np

from ppl.compiler._forms import site_forms
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.integrals import Choose, FiniteDraw, Noise, Room, Weigh
from ppl.compiler._names import Pattern
from ppl.compiler._refusals import cannot_integrate
from ppl.compiler._staging import flow, iteration, scalars, strided
from ppl.compiler._staging.draws import NOT_NORMAL, RNG
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Scalar, Value, View
from ppl.distributions import MultivariateNormal, Normal, Truncated


def is_integrated(stage: Stage, pattern: Pattern) -> bool:
    return any(map(pattern.has_base, stage.plan.integrated))


def draw(stage: Stage, name: str, dist: Value, like: Value) -> Value:
    """`like` is an ordinary draw from `dist`."""
    shape, start = values.shape_of(like), len(stage.body)
    is_discrete = stage.call(Known(_is_discrete), dist)
    if not all(isinstance(own, Known) for own in (is_discrete, *shape)):
        raise cannot_integrate(name, "its kind or its length changes", stage.location)
    size = math.prod(stage.rely_on(length) for length in shape)  # type: ignore[arg-type]
    is_finite = stage.rely_on(is_discrete)  # type: ignore[arg-type]
    is_built_in = stage.call(Known(site_forms.is_built_in), dist)
    is_own = isinstance(is_built_in, Known) and not is_built_in.value
    if is_finite and is_own and values.kind_of(like) is float:
        raise cannot_integrate(name, "its values need not be whole numbers", stage.location)
    if not (is_finite or is_own or values.types_of(dist) <= {Normal, MultivariateNormal}):
        raise cannot_integrate(name, NOT_NORMAL, stage.location)
    value = _finite(stage, name, dist, like, size) if is_finite else normal(stage, name, dist, size)
    if not (is_finite or ir.find(Noise, *stage.body[start:])):
        raise cannot_integrate(name, NOT_NORMAL, stage.location)
    for node in ir.walk(*stage.body[start:]):
        stage.integrated_names[node] = name
    return value


def normal(stage: Stage, name: str, dist: Value, size: int) -> Value:
    stage.emit(Room(size))
    stage.noise_for = name
    try:
        value = stage.call(Known(site_forms.draw), dist, RNG)
    finally:
        stage.noise_for = None
    return stage.copy(value) if values.is_number(value) else value


def _finite(stage: Stage, name: str, dist: Value, like: Value, size: int) -> Value:
    low, high = _bounds(stage, dist)
    if not math.isfinite(high - low):
        reason = (
            "its values have no bounds that are known before the run. Give it some, as in "
            "`Truncated(Poisson(rate), 0, 50)`"
        )
        raise cannot_integrate(name, reason, stage.location)
    first, kind = math.ceil(low), values.kind_of(like)
    count, start = max(math.floor(high) - first + 1, 1), len(stage.body)

    def chosen() -> Value:
        stage.emit(Choose(digit := ir.Var(int), count))
        return stage.compute(ops.ADD, digit, first, types=kind)

    if isinstance(like, View):
        value: Value = strided.allocate(stage, kind, like.shape)
        flat = View(kind, value.storage, values.ZERO, (Known(size),), (values.ONE,))  # type: ignore[union-attr]
        flow.count_up(stage, Known(size), lambda i, _: strided.store(stage, flat, [i], chosen()))
    else:
        assert isinstance(like, Scalar)
        value = stage.copy(chosen(), like.types)
    log_prior = stage.call(Known(site_forms.density_of_offer), dist, value)
    stage.check(stage.compute(ops.EQ, log_prior, log_prior), "a log prior of NaN")
    stage.emit(Weigh(stage.atom(scalars.widened(stage, log_prior, float))))
    lengths = [stage.rely_on(length) for length, _ in stage.turns]
    turns = math.prod(math.inf if own is None else max(own, 1) for own in lengths)
    stage.emit(FiniteDraw(stage.take_back(start), count=count**size, turns=turns))
    return value


def _bounds(stage: Stage, dist: Value) -> tuple[float, float]:
    """The narrowest that are known before the run."""
    low, high = -math.inf, math.inf
    for pair in iteration.unpack(stage, stage.call(Known(_ends), dist)):
        bottom, top = iteration.unpack(stage, pair)
        low = max(low, stage.decide(_least, bottom)) if isinstance(bottom, Known) else low
        high = min(high, stage.decide(_most, top)) if isinstance(top, Known) else high
    return low, high


def _is_discrete(dist: Any) -> Any:
    return dist.support.discrete


def _ends(dist: Any) -> Any:
    """Pairs of bounds. Those of a truncation may be known where its support is not."""
    own = dist.support.low, dist.support.high
    if isinstance(dist, Truncated):
        return own, dist._bounds, (dist._inner.support.low, dist._inner.support.high)
    return (own,)


def _least(bounds: Any) -> float:
    return float(np.min(bounds))


def _most(bounds: Any) -> float:
    return float(np.max(bounds))
