"""Stages observations that are shown, and perhaps drawn. Tasks have `modeling/_points.py`."""

import math

from ppl.accumulators import DATA, TERMS, VALUE, code_of
from ppl.compiler._forms import site_forms
from ppl.compiler._ir import ops
from ppl.compiler._ir.sites import RecordSite, SiteName
from ppl.compiler._names import Pattern
from ppl.compiler._staging import exports, flow, iteration, scores, strided
from ppl.compiler._staging.draws import POINTS, POINTS_DRAWN, RNG, STEP, WANTS_PRIOR
from ppl.compiler._staging.scores import Scored
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Value
from ppl.modeling import Drawn, Points


def record(stage: Stage, name: SiteName | None, value: Value | None) -> None:
    def one(variant: Value) -> None:
        stage.emit(RecordSite(name, stage.surroundings(), value and variant))

    exports.each_variant(stage, exports.as_it_is(stage, value or values.NONE), one)


def shown(
    stage: Stage,
    name: SiteName | None,
    dist: Value,
    value: Value,
    uses_reply: bool,
    is_conditioned: bool,
) -> tuple[Value, Scored]:
    """The value that the model goes on with, and its score. With None for `dist`, a factor."""
    has_plugin = not values.is_none(stage.precomputation.roots[1])
    point = _Point(stage, name, dist, uses_reply or has_plugin)
    if values.is_none(dist):
        return value, point.factor(value)
    redrawn = int(Drawn.ALL if is_conditioned else Drawn.OBSERVED)
    found = flow.split(
        stage, [scores.observable(stage, value)], lambda v: point.observe(v, redrawn)
    )
    reply, *figures = iteration.unpack(stage, found)
    return reply, Scored(*figures)


def predicted(stage: Stage, name: SiteName | None, dist: Value, value: Value) -> None:
    """For a model that integrates draws out. If the observation is drawn, it is only shown."""
    point = _Point(stage, name, dist, uses_reply=False)
    if not values.is_none(dist):
        is_drawn = stage.compute(ops.NE, POINTS_DRAWN, 0)
        data = scores.observable(stage, value)
        flow.branch(stage, is_drawn, lambda: flow.split(stage, [data], point.predict))


class _Point:
    def __init__(self, stage: Stage, name: SiteName | None, dist: Value, uses_reply: bool) -> None:
        self._stage, self._dist, self._uses_reply = stage, dist, uses_reply
        turn = stage.env[POINTS]
        stage.env[POINTS] = strided.add(stage, turn, values.ONE)
        template, numbers = (name.pattern.template, name.numbers) if name else ("", ())
        self._indices = STEP, turn, stage.fold(code_of, Known(template)), *numbers

    def factor(self, value: Value) -> Scored:
        """In a forecast, one that is NaN was worked out from data that are missing."""
        stage = self._stage
        weight = stage.call(Known(site_forms.factor_weight), value)
        self._record(TERMS, weight)
        is_missing = stage.compute(lambda w: ops.AND(ops.NE(w, w), ops.NE(POINTS_DRAWN, 0)), weight)
        weight = scores.check_weight(stage, stage.compute(ops.SELECT, is_missing, 0.0, weight))
        return Scored(weight, values.ONE, stage.copy(is_missing, int), values.TRUE)

    def observe(self, data: Value, redrawn: int) -> Value:
        """A tuple of the reply and a `Scored`. From that `Drawn` on, all its data are redrawn."""
        stage = self._stage
        self._record(DATA, scores.as_scored(stage, data))
        if stage.plan.points is not Points.DRAWN:
            return self._given(data)
        missing = self._call(site_forms.count_missing, data)
        size = stage.call(Known(site_forms.count_all), data, missing)

        def drawn(form: object) -> Value:
            value = self._call(form, RNG, data)
            self._record(VALUE, value)
            weight = flow.branch(stage, WANTS_PRIOR, lambda: self._weigh(value), lambda: Known(0.0))
            return self._outcome(value, Scored(weight, size, missing, values.TRUE, values.TRUE))

        def any_drawn() -> Value:
            if values.is_number(data) or values.is_none(data):
                return drawn(site_forms.draw_like)
            is_whole = stage.compute(
                lambda m, n: ops.OR(ops.GE(POINTS_DRAWN, redrawn), ops.EQ(m, n)),
                missing,
                size,
            )
            forms = site_forms.draw_like, site_forms.draw_missing
            return flow.branch(stage, is_whole, lambda: drawn(forms[0]), lambda: drawn(forms[1]))

        least = stage.compute(
            lambda m: ops.SELECT(ops.GT(m, 0), int(Drawn.MISSING), redrawn), missing
        )
        is_drawn = stage.compute(ops.GE, POINTS_DRAWN, least)
        return flow.branch(stage, is_drawn, any_drawn, lambda: self._given(data))

    def predict(self, data: Value) -> None:
        """Of its terms, only the shape is of use."""
        stage = self._stage
        self._record(DATA, scores.as_scored(stage, data))
        self._record(VALUE, value := self._call(site_forms.draw_like, RNG, data))
        self._record(TERMS, self._call(site_forms.blank_terms, value))

    def _given(self, data: Value) -> Value:
        stage = self._stage
        scored = scores.of(stage, self._dist, data)
        self._record(VALUE, scores.as_scored(stage, data))
        flow.branch(
            stage,
            stage.compute(ops.AND, WANTS_PRIOR, scored.is_seen(stage)),
            lambda: self._record(TERMS, self._call(site_forms.terms, data, scored.log_weight)),
            lambda: self._record(TERMS, Known(math.nan)),
        )
        return self._outcome(data, scored)

    def _weigh(self, value: Value) -> Value:
        weight = scores.check_weight(self._stage, self._call(site_forms.density_of_draw, value))
        self._record(TERMS, self._call(site_forms.terms, value, weight))
        return weight

    def _outcome(self, value: Value, scored: Scored) -> Value:
        return values.sequence([value if self._uses_reply else values.NONE, *scored])

    def _call(self, form: object, *arguments: Value) -> Value:
        return self._stage.call(Known(form), self._dist, *arguments)

    def _record(self, base: str, value: Value) -> None:
        record(self._stage, SiteName(Pattern(base, len(self._indices)), self._indices), value)
