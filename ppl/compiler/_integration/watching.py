"""Lets a filter watch what depends on integrated draws."""

import dataclasses

from ppl.accumulators import DATA, TERMS, VALUE
from ppl.compiler._integration.building import Code, size_of
from ppl.compiler._integration.dependence import Dependence
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.integrals import Reveal
from ppl.compiler._ir.sites import ObserveSite, RecordSite
from ppl.compiler._limits import WATCHED_TWICE
from ppl.compiler._purposes.site_values import assign, variables_of
from ppl.compiler._staging import strided
from ppl.compiler._staging.draws import POINTS_DRAWN, SLOT, STREAM
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Scalar, Value, View


class Watching:
    def __init__(self, stage: Stage) -> None:
        self._stage, self._drawn = stage, ir.Var(int, "revealed")
        self._waiting: list[tuple[ir.Var, ir.Var, ir.Var, RecordSite]] = []

    def delay(self, dependence: Dependence) -> None:
        """Such a site keeps its value to the end of the step, where `reveal` draws it.

        record x            ->      kept = x; is_due = True
        observe y                   ...weigh y
                                    if is_due: record a draw of kept
                                    suspend
        """
        plan, body = self._stage.plan, self._stage.body
        watched = (VALUE, DATA, TERMS) if plan.points else plan.watched
        steps = ir.stepping_loops(*body)
        repeated = {
            site
            for loop in ir.find(ir.Loop, *body)
            if loop not in steps
            for site in ir.find(RecordSite, loop)
        }

        def delayed(site: ir.Statement) -> ir.Body:
            if not (isinstance(site, RecordSite) and site.name and site.value):
                return [site]
            if not (site.name.pattern.may_be_among(watched) and dependence.reaches(site)):
                return [site]
            is_plain = isinstance(site.value, Scalar | View) and site not in dependence.statements
            if site in repeated or not is_plain or dependence.name_in(_numbers_of(site)):
                dependence.refuse(
                    site,
                    f'`watch` has "{site.name.pattern.template}", which can be followed only if it '
                    "is one number or array in a step, under no branch on such a draw",
                )
            return self._kept(site)

        self._waiting = []
        ir.rewrite(body, delayed)

    def reveal(self) -> None:
        """Once the observations have been weighed apart from their sites."""

        def before(site: ir.Statement) -> ir.Body:
            return (
                [*self._revealed(), site]
                if isinstance(site, ObserveSite) and site.ends_step
                else [site]
            )

        if self._waiting:
            ir.rewrite(self._stage.body, before)
            self._stage.body += self._revealed()
            self._stage.body[:0] = self._cleared(
                self._drawn, *(v for own in self._waiting for v in own[:2])
            )

    def sees_data(self) -> ir.Expr:
        """Not in a step that predicts them."""
        return ops.EQ(POINTS_DRAWN, 0) if self._stage.plan.points else True

    def bits(self, code: Code) -> ir.Atom:
        """Random ones, of streams that no draw of the model has."""
        code.set(self._drawn, ops.SUB(self._drawn, 1))
        return code.let(ops.LEAF(ops.BRANCH(STREAM, self._drawn), SLOT))

    def _kept(self, site: RecordSite) -> ir.Body:
        assert site.name and site.value
        stage, code, is_due = self._stage, Code(), ir.Var(bool, "is_due")
        kept, shown = self._like(site.value), self._like(site.value)
        with stage.at(site.surroundings, code.body):
            stage.check(stage.compute(ops.NOT, is_due), WATCHED_TWICE)
            assign(stage, kept, site.value)
            numbers = tuple(stage.copy(number) for number in site.name.numbers)
        code.set(is_due, True)
        late = dataclasses.replace(site, name=site.name._replace(numbers=numbers), value=shown)
        self._waiting.append((is_due, *variables_of(kept), *variables_of(shown), late))  # type: ignore[arg-type]
        return code.body

    def _like(self, value: Value) -> Value:
        if isinstance(value, Scalar):
            return Scalar(ir.Var(value.var.kind), value.types)
        return strided.reserve(self._stage, values.kind_of(value), values.shape_of(value))

    def _revealed(self) -> ir.Body:
        code = Code()
        for is_due, kept, shown, site in self._waiting:
            due = code.when(is_due)
            due.emit(*[ir.Fresh(shown)] * (shown.size is not None), Reveal(kept, shown))
            due.emit(dataclasses.replace(site, after=[]), ir.Assign(is_due, False))
            code.emit(*self._cleared(kept))
        return code.body

    def _cleared(self, *variables: ir.Var) -> ir.Body:
        """So that they are no part of the state."""
        code = Code()
        for var in variables:
            if var.size is None:
                code.set(var, 0)
                continue
            code.emit(ir.Fresh(var))
            with code.each(size_of(self._stage, var)) as (turn, i):
                turn.store(var, i, 0)
        return code.body


def _numbers_of(site: RecordSite) -> list[ir.Var]:
    return [
        var for number in (site.name.numbers if site.name else ()) for var in variables_of(number)
    ]
