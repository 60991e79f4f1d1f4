"""Stages each kind of request, as a statement for its site."""

import ast
import datetime
import math
from typing import NamedTuple

from ppl.accumulators import UNNAMED, code_of
from ppl.compiler._forms import site_forms
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.sites import ObserveSite, SampleSite, Score, SiteName
from ppl.compiler._names import Pattern
from ppl.compiler._staging import (
    arrays,
    exports,
    flow,
    integrated,
    points,
    scalars,
    scores,
    strided,
)
from ppl.compiler._staging.draws import DRAWN, POINTS, POINTS_DRAWN, RNG, STEP
from ppl.compiler._staging.frames import CallFrame
from ppl.compiler._staging.plans import Integration
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Struct, Value
from ppl.modeling import Points


class Yielding(NamedTuple):
    """A call that is at a `yield` or a `yield from`. `CallFrame` describes the last two fields."""

    frame: CallFrame
    node: ast.Yield | ast.YieldFrom
    statement: ast.stmt | None
    iterations: tuple[tuple[Value, Value], ...]

    def live_names(self) -> list[str]:
        source = self.frame.source
        live = source.live.get(self.statement, frozenset()) if self.statement else frozenset()
        return sorted((live | source.captured) & self.frame.locals)


# A struct stands for the prefix or the given values of a submodel.
OpenCall = Yielding | Struct
# The key under which the number of this step's draws with no name is held, as `DRAWN` is.
UNNAMED_DRAWS = (RNG, "unnamed")


def begin_step(stage: Stage) -> None:
    stage.env[DRAWN] = stage.env[UNNAMED_DRAWS] = values.ZERO
    if stage.plan.points:
        stage.env[POINTS] = values.ZERO


def next_unnamed(stage: Stage) -> SiteName:
    earlier = stage.env[UNNAMED_DRAWS]
    stage.env[UNNAMED_DRAWS] = strided.add(stage, earlier, values.ONE)
    return SiteName(Pattern(UNNAMED, 2), (STEP, earlier))


def index_number(stage: Stage, index: Value) -> Value:
    """The integer that stands for an index of a name."""
    if isinstance(index, Known) and isinstance(index.value, str):
        return stage.fold(code_of, index)
    if all(issubclass(kind, str) for kind in values.types_of(index)):
        return stage.call_python(Known(code_of), index, gives=int)
    stage.require_usable(index)
    if any(issubclass(kind, datetime.date) for kind in values.types_of(index)):
        stage.refuse("a name has a date as an index; use its position, or `str(date)`")
    return scalars.integer(stage, index)


def sample(stage: Stage, name: SiteName, dist: Value, proposal: Value) -> Value:
    if integrated.is_integrated(stage, name.pattern):
        if stage.plan.integration is Integration.COMPLETED:
            return _sample(stage, name, dist, values.NONE)
        points.record(stage, name, value := _draw_at(stage, name, dist))
        return value
    if stage.plan.points is not Points.DRAWN or values.is_none(proposal):
        return _sample(stage, name, dist, proposal)
    return flow.branch(
        stage,
        stage.compute(ops.EQ, POINTS_DRAWN, 0),
        lambda: _sample(stage, name, dist, proposal),
        lambda: _sample(stage, name, dist, values.NONE),
    )


def _sample(stage: Stage, name: SiteName, dist: Value, proposal: Value) -> Value:
    source, start = dist if values.is_none(proposal) else proposal, len(stage.body)
    drawn, value = stage.env[DRAWN], _draw_at(stage, name, source)
    if stage.plan.parameters and stage.plan.parameters.always_gives(name.pattern):
        stage.env[DRAWN] = drawn
    is_plain = _is_built_in(stage, dist) and values.is_none(proposal)
    env, after_draw = dict(stage.env), len(stage.body)
    prior_form = site_forms.density_of_draw if values.is_none(proposal) else site_forms.log_prob
    log_prior = stage.call(Known(prior_form), dist, value)
    stage.check(stage.compute(ops.EQ, log_prior, log_prior), "a log prior of NaN")
    ratio, after_density = None, len(stage.body)
    if is_plain:
        stage.env = env  # Since the density may be skipped.
    elif values.is_none(proposal):
        is_possible = stage.compute(ops.GT, log_prior, -math.inf)
        stage.check(is_possible, "a draw that its own distribution rules out")
    else:
        ratio = stage.atom(
            stage.call(Known(site_forms.log_ratio), dist, proposal, value, log_prior)
        )
    correction, density, drawing = map(stage.take_back, (after_density, after_draw, start))
    here, prior = stage.surroundings(), stage.atom(log_prior)
    stage.emit(
        SampleSite(
            name, here, source, value, drawing, prior, density, is_plain, ratio, correction, dist
        )
    )
    return value


def draw(stage: Stage, dist: Value) -> Value:
    value = stage.call(Known(site_forms.draw), dist, RNG)
    if values.is_number(value):
        return stage.copy(value)
    if not values.is_array(value):
        stage.refuse("it draws what is no number or array; draw its parts one by one")
    is_written = stage.plan.density or stage.plan.parameters  # In row order.
    is_own = _is_built_in(stage, dist) and not is_written
    return value if is_own else arrays.copy(stage, value)


def example_of(stage: Stage, dist: Value) -> Value | None:
    """With the type and the shape of a draw, which is not made. None if there can be none."""
    draws, env = list[Value](), dict(stage.env)
    with stage.into([]):
        draws.append(draw(stage, dist))
    stage.env = env
    return draws[0] if draws else None


def _draw_at(stage: Stage, name: SiteName, dist: Value) -> Value:
    if not integrated.is_integrated(stage, name.pattern) or not (like := example_of(stage, dist)):
        return draw(stage, dist)
    value = integrated.draw(stage, name.pattern.template, dist, like)
    return (
        value if values.is_number(value) or _is_built_in(stage, dist) else arrays.copy(stage, value)
    )


def observe(
    stage: Stage,
    name: SiteName | None,
    dist: Value,
    value: Value,
    calls: tuple[OpenCall, ...],
    ends_step: bool = True,
    is_conditioned: bool = False,
) -> Value:
    """With None for `dist`, a factor. Gives the value of its `yield`."""
    if stage.plan.points and stage.plan.integrated:
        points.predicted(stage, name, dist, value)
    start = len(stage.body)
    if stage.plan.points and not stage.plan.integrated:
        value, scored = points.shown(stage, name, dist, value, uses_reply(calls), is_conditioned)
    else:
        scored = scores.of(stage, dist, value)
    weight = scores.by_plugin(stage, name, dist, value, scored)
    figures = Score(*map(stage.atom, scored._replace(log_weight=weight)))
    value = values.NONE if values.is_none(dist) else value
    if uses_reply(calls):
        value = scores.as_scored(stage, value)
    after_score = len(stage.body)
    if stage.plan.forgets and ends_step:
        value = _detach(stage, calls, value)
    after, score = map(stage.take_back, (after_score, start))
    here, end = stage.surroundings(), ir.Suspend() if ends_step else None
    stage.emit(ObserveSite(name, here, dist, value, figures, score, calls, end, after=after))
    if ends_step:
        begin_step(stage)
    return value


def uses_reply(calls: tuple[OpenCall, ...]) -> bool:
    """Whether the value of the innermost `yield` may be read."""
    return not (isinstance(calls[-1], Yielding) and type(calls[-1].statement) is ast.Expr)


def _detach(stage: Stage, calls: tuple[OpenCall, ...], reply: Value) -> Value:
    """Let nothing outlast the step but the values of names. Gives the `reply` to go on with."""
    stage.logarithms = {}  # Or the argument of an `exp` would be kept in its place.
    for call in (call for call in calls if isinstance(call, Yielding)):
        for key in ((call.frame, name) for name in call.live_names()):
            parts = values.parts(stage.env.get(key, values.NONE))
            for own in (
                key,
                *(values.literal(p["key"]) for p in parts if values.is_a(p, values.Held)),
            ):
                if own in stage.env:
                    stage.env[own] = exports.without_addresses(stage, stage.env[own])
    return exports.without_addresses(stage, reply) if uses_reply(calls) else reply


def _is_built_in(stage: Stage, dist: Value) -> bool:
    """On every path."""
    answer = stage.call(Known(site_forms.is_built_in), dist)
    return isinstance(answer, Known) and bool(answer.value)
