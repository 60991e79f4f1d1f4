"""Stages the log weight of an observation or a factor."""

import math
from typing import Any, NamedTuple

from ppl.accumulators import Site
from ppl.compiler._forms import site_forms
from ppl.compiler._ir import ops
from ppl.compiler._ir.sites import SiteName
from ppl.compiler._names import TEXT_FIELD
from ppl.compiler._staging import flow, iteration, operators, scalars
from ppl.compiler._staging.attributes import get_attribute
from ppl.compiler._staging.plans import Integration
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.texts import text
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Value
from ppl.modeling import find_missing, is_missing, is_tabular
from ppl.numerics import observed


class Scored(NamedTuple):
    """The values of a `Score`."""

    log_weight: Value
    size: Value
    missing: Value
    is_none: Value
    is_drawn: Value = values.FALSE

    def is_seen(self, stage: Stage) -> Value:
        """Whether any of it was scored."""
        return stage.compute(
            lambda m, n: ops.OR(ops.EQ(m, 0), ops.LT(m, n)), self.missing, self.size
        )


def of(stage: Stage, dist: Value, value: Value) -> Scored:
    """With None for `dist`, of a factor."""
    if values.is_none(dist):
        weight = stage.call(Known(site_forms.factor_weight), value)
        return Scored(check_weight(stage, weight), values.ONE, values.ZERO, values.FALSE)
    seen = observable(stage, value)
    form = Known(site_forms.score_if_regular if stage.plan.integrated else site_forms.score)
    found = flow.split(stage, [seen], lambda v: stage.call(form, dist, v))
    weight, missing, size = iteration.unpack(stage, found)
    if stage.plan.integration is Integration.COMPLETED:  # The marginal model has passed it.
        weight = stage.compute(lambda w: ops.SELECT(ops.is_nan(w), 0.0, w), weight)
    is_none = operators.is_identical(stage, value, values.NONE)
    return Scored(check_weight(stage, weight), size, missing, is_none)


def by_plugin(
    stage: Stage, name: SiteName | None, dist: Value, value: Value, scored: Scored
) -> Value:
    """The log weight, as the likelihood plug-in has it if there is one."""
    if values.is_none(plugin := stage.precomputation.roots[1]):
        return scored.log_weight
    site = values.sequence([_spelled(stage, name), dist, value, scored.log_weight], Site)

    def rescored() -> Value:
        score = stage.call(get_attribute(stage, plugin, "score"), site)
        return check_weight(stage, scalars.widened(stage, scalars.number(stage, score), float))

    return flow.branch(stage, scored.is_seen(stage), rescored, lambda: Known(0.0))


@flow.per_option
def as_scored(stage: Stage, value: Value) -> Value:
    """A list or a table becomes the array that was scored."""
    is_list = all(issubclass(kind, list) for kind in values.types_of(value))
    is_table = values.literal(stage.call(Known(is_tabular), value))
    return stage.call(Known(observed), value) if is_list or is_table else value


@flow.per_option
def observable(stage: Stage, value: Value) -> Value:
    stage.require_usable(value)
    if not values.is_pythons(value):
        return value
    return stage.call_python(Known(_as_observed), value, description="an observed value")


def _as_observed(value: Any) -> Any:
    return None if is_missing(value) else find_missing(value)[0]


def check_weight(stage: Stage, weight: Value) -> Value:
    stage.check(stage.compute(ops.LT, weight, math.inf), "a log likelihood that is no weight")
    return weight


def _spelled(stage: Stage, name: SiteName | None) -> Value:
    if name is None:
        return values.NONE
    if TEXT_FIELD in name.pattern.template:
        reason = 'a plug-in reads a name that is made in the run; name the site as ("x", label)'
        return values.struct(values.Unusable, reason=Known(reason))
    split = name.pattern.fields
    base = text(stage, name.pattern.template, list(name.numbers[:split]))
    return values.sequence([base, *name.indices]) if name.indices else base
