"""What a site asks of its distribution. Python answers for one that has no compiled form."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.compiler._forms import position_forms, site_forms
from ppl.compiler._ir import nodes as ir
from ppl.compiler._refusals import Refusal
from ppl.compiler._staging import flow, iteration, messages
from ppl.compiler._staging.calls import Calls, built_in
from ppl.compiler._staging.draws import DRAWN, SLOT, STREAM
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Scalar, Value
from ppl.distributions import has_grad_params, is_adapter, support_figures
from ppl.modeling import filled, find_missing, terms_of
from ppl.numerics import bits


def _is_pythons(dist: Value) -> bool:
    return values.is_pythons(dist) or (isinstance(dist, Known) and is_adapter(dist.value))


def _prefers_own_gradient(stage: Stage, form: object, dist: Value, staged: ir.Body) -> bool:
    """A user's `grad_params` is better than finite differences of the calls in `log_prob`."""
    if not stage.plan.density or form not in site_forms.DENSITIES:
        return False
    calls = [stage.python_calls.get(node) for node in ir.walk(*staged)]
    return has_grad_params(values.type_of(dist)) and any(
        call and call.description for call in calls
    )


def _register(form: Callable[..., Any], in_python: Callable[..., Value]) -> None:
    def translate(c: Calls, dist: Value, *rest: Value) -> Value:
        stage, go_back = c.stage, c.stage.bookmark()
        if _is_pythons(dist):
            return in_python(stage, dist, *rest)
        try:
            start, result = len(stage.body), c.inline(Known(form), [dist, *rest], {})
            if not _prefers_own_gradient(stage, form, dist, stage.body[start:]):
                return result
            go_back()
            return in_python(stage, dist, *rest)
        except Refusal as refusal:
            go_back()
            if refusal.is_final or not isinstance(dist, Known | values.Struct):
                raise
            try:
                return in_python(stage, dist, *rest)
            except Refusal:
                raise refusal from None

    built_in(form, raw=True)(
        lambda c, dist, *rest: flow.split(c.stage, [dist], lambda d: translate(c, d, *rest))
    )


def _by(function: Callable[..., Any], gives: Any) -> Callable[..., Value]:
    def in_python(stage: Stage, dist: Value, *rest: Value) -> Value:
        if not stage.plan.specialises:
            stage.replan()
        name = values.type_of(dist).__name__
        words = f"a {'SciPy distribution' if name.startswith('SciPy') else f'`{name}`'} at a site"
        return messages.call(stage, Known(function), dist, *rest, description=words, gives=gives)

    return in_python


def _drawing_by(function: Callable[..., Any]) -> Callable[..., Value]:
    def in_python(stage: Stage, dist: Value, rng: Value, *rest: Value) -> Value:
        counters = (Scalar(var, frozenset([int])) for var in (STREAM, SLOT))
        drawn = _by(function, None)(stage, dist, *counters, stage.env[DRAWN], *rest)
        value, stage.env[DRAWN] = iteration.unpack(stage, drawn, 2)
        return value

    return in_python


class _Draws:
    """The numbers that compiled code would draw."""

    def __init__(self, stream: int, spaced_slot: int, count: int) -> None:
        self._stream, self._slot, self.count = stream, spaced_slot, count

    def uniform(self) -> float:
        return bits.uniform_from(self._next())

    def normal(self) -> float:
        return bits.normal_from(self._next())

    def _next(self) -> int:
        self.count += 1
        return bits.leaf(bits.branch(self._stream, self.count), self._slot)


def _draw(dist: Any, *counters: int) -> tuple[Any, int]:
    return dist.draw(rng := _Draws(*counters)), rng.count


def _draw_like(dist: Any, stream: int, slot: int, count: int, given: Any) -> tuple[Any, int]:
    return filled(dist, rng := _Draws(stream, slot, count), find_missing(given)[0], None), rng.count


def _draw_missing(dist: Any, stream: int, slot: int, count: int, given: Any) -> tuple[Any, int]:
    return filled(dist, rng := _Draws(stream, slot, count), *find_missing(given)), rng.count


def _count_missing(dist: Any, given: Any) -> int:
    missing = find_missing(given)[1]
    return 0 if missing is None else int(missing.sum())


def _terms(dist: Any, given: Any, log_prob: float) -> Any:
    return terms_of(dist, find_missing(given)[0], log_prob)


def _figures(dist: Any) -> tuple[float, float, float]:
    return support_figures(dist, is_float=True)


def _score(dist: Any, given: Any) -> tuple[float, int, int]:
    value, missing = find_missing(given)
    size = value.size if isinstance(value, np.ndarray) else 1
    if missing is None:
        return site_forms.log_prob(dist, value), 0, size
    absent = int(missing.sum())
    return 0.0 if absent == size else float(dist._log_prob_of_present(value, missing)), absent, size


site_forms.DENSITIES.append(_score)
_register(site_forms.draw, _drawing_by(_draw))
_register(site_forms.draw_like, _drawing_by(_draw_like))
_register(site_forms.draw_missing, _drawing_by(_draw_missing))
_register(site_forms.count_missing, _by(_count_missing, int))
_register(site_forms.terms, _by(_terms, None))
_register(site_forms.is_built_in, lambda stage, dist: values.FALSE)
_register(site_forms.score, _by(_score, (float, int, int)))
_register(support_figures, _by(support_figures, (float, float, float)))
_register(position_forms.figures, _by(_figures, (float, float, float)))
for _form in (site_forms.log_prob, site_forms.edge_excess, site_forms.density_of_offer):
    _register(_form, _by(_form, float))
_register(site_forms.density_of_draw, _by(site_forms.density_of_draw, float))
