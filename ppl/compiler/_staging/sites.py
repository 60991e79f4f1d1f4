"""Stages each kind of request, as a statement for its site."""

import ast
import math
from typing import Any, NamedTuple

from ppl.accumulators import UNNAMED, Site, code_of
from ppl.compiler import _abi as abi
from ppl.compiler._forms import site_forms
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.sites import ObserveSite, RecordSite, SampleSite, Score, SiteName
from ppl.compiler._names import TEXT_FIELD, Pattern
from ppl.compiler._staging import arrays, exports, flow, operators, scalars, strided
from ppl.compiler._staging.attributes import get_attribute
from ppl.compiler._staging.draws import DRAWN, RNG
from ppl.compiler._staging.frames import CallFrame
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.texts import text
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Scalar, Struct, Value
from ppl.modeling import find_missing, is_missing, is_tabular
from ppl.numerics import observed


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
_STEP = Scalar(ir.Var(int, "step", control_cell=abi.STEP), frozenset([int]))


def begin_step(stage: Stage) -> None:
    stage.env[DRAWN] = stage.env[UNNAMED_DRAWS] = values.ZERO


def next_unnamed(stage: Stage) -> SiteName:
    earlier = stage.env[UNNAMED_DRAWS]
    stage.env[UNNAMED_DRAWS] = strided.add(stage, earlier, values.ONE)
    return SiteName(Pattern(UNNAMED, 2), (_STEP, earlier))


def index_number(stage: Stage, index: Value) -> Value:
    """The integer that stands for an index of a name."""
    if isinstance(index, Known) and isinstance(index.value, str):
        return stage.fold(code_of, index)
    if all(issubclass(kind, str) for kind in values.types_of(index)):
        return stage.call_python(Known(code_of), index, gives=int)
    stage.require_usable(index)
    return scalars.integer(stage, index)


def sample(stage: Stage, name: SiteName, dist: Value, proposal: Value) -> Value:
    source, start = dist if values.is_none(proposal) else proposal, len(stage.body)
    value = draw(stage, source)
    is_plain = _is_built_in(stage, dist) and values.is_none(proposal)
    env, after_draw = dict(stage.env), len(stage.body)
    log_prior = stage.call(Known(site_forms.log_prob), dist, value)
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
    return value if _is_built_in(stage, dist) else arrays.copy(stage, value)


def observe(
    stage: Stage,
    name: SiteName | None,
    dist: Value,
    value: Value,
    calls: tuple[OpenCall, ...],
    ends_step: bool = True,
) -> Value:
    """With None for `dist`, a factor. Gives the value of its `yield`."""
    start = len(stage.body)
    weight, missing, size = _score(stage, name, dist, value)
    is_marked = operators.is_identical(stage, value, values.NONE)
    figures = Score(*map(stage.atom, (weight, size, missing, is_marked)))
    value = values.NONE if values.is_none(dist) else value
    if uses_reply(calls):
        value = flow.split(stage, [value], lambda option: _reply(stage, option))
    after_score = len(stage.body)
    if stage.plan.forgets and ends_step:
        value = _detach(stage, calls, value)
    after, score = map(stage.take_back, (after_score, start))
    here, end = stage.surroundings(), ir.Suspend() if ends_step else None
    stage.emit(ObserveSite(name, here, dist, value, figures, score, calls, end, after=after))
    if ends_step:
        begin_step(stage)
    return value


def record(stage: Stage, name: SiteName | None, value: Value | None) -> None:
    def one(variant: Value) -> None:
        stage.emit(RecordSite(name, stage.surroundings(), value and variant))

    exports.each_variant(stage, exports.as_it_is(stage, value or values.NONE), one)


def uses_reply(calls: tuple[OpenCall, ...]) -> bool:
    """Whether the value of the innermost `yield` may be read."""
    return not (isinstance(calls[-1], Yielding) and type(calls[-1].statement) is ast.Expr)


def _reply(stage: Stage, value: Value) -> Value:
    """A list or a table comes back as the array that was scored."""
    is_list = all(issubclass(kind, list) for kind in values.types_of(value))
    is_table = values.literal(stage.call(Known(is_tabular), value))
    return stage.call(Known(observed), value) if is_list or is_table else value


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


def _score(stage: Stage, name: SiteName | None, dist: Value, value: Value) -> list[Value]:
    """The log weight, the number of elements that are missing, and the number in all."""
    plugin = stage.precomputation.roots[1]
    if values.is_none(dist):
        scores: Value = values.sequence(
            [stage.call(Known(site_forms.factor_weight), value), values.ZERO, values.ONE]
        )
    else:
        seen = flow.split(stage, [value], lambda own: _observable(stage, own))
        scores = flow.split(stage, [seen], lambda v: stage.call(Known(site_forms.score), dist, v))
    assert isinstance(scores, Struct)
    weight, missing, size = scores.items
    _check_weight(stage, weight)
    if values.is_none(plugin):
        return scores.items
    site = values.sequence([_spelled(stage, name), dist, value, weight], Site)

    def rescored() -> Value:
        score = stage.call(get_attribute(stage, plugin, "score"), site)
        return _check_weight(stage, scalars.widened(stage, scalars.number(stage, score), float))

    is_seen = stage.compute(lambda m, n: ops.OR(ops.EQ(m, 0), ops.LT(m, n)), missing, size)
    return [flow.branch(stage, is_seen, rescored, lambda: Known(0.0)), missing, size]


def _observable(stage: Stage, value: Value) -> Value:
    stage.require_usable(value)
    if not values.is_pythons(value):
        return value
    return stage.call_python(Known(_as_observed), value, description="an observed value")


def _as_observed(value: Any) -> Any:
    return None if is_missing(value) else find_missing(value)[0]


def _check_weight(stage: Stage, weight: Value) -> Value:
    stage.check(stage.compute(ops.LT, weight, math.inf), "a log likelihood that is no weight")
    return weight


def _is_built_in(stage: Stage, dist: Value) -> bool:
    """On every path."""
    answer = stage.call(Known(site_forms.is_built_in), dist)
    return isinstance(answer, Known) and bool(answer.value)


def _spelled(stage: Stage, name: SiteName | None) -> Value:
    if name is None:
        return values.NONE
    if TEXT_FIELD in name.pattern.template:
        reason = 'a plug-in reads a name that is made in the run; name the site as ("x", label)'
        return values.struct(values.Unusable, reason=Known(reason))
    split = name.pattern.fields
    base = text(stage, name.pattern.template, list(name.numbers[:split]))
    return values.sequence([base, *name.indices]) if name.indices else base
