"""The pass that integrates normal draws out, by a Kalman filter.

A float that depends on them is its variable, plus its *row* times one vector `b`. The program keeps
the mean and the covariance of `b`. Each `Noise` takes an unused element of it, and an observation
updates it. Before each turn of a loop with draws, the live floats become the new `b`, so that it
never grows. With no such loop, it keeps a square root of the covariance, which is more accurate.
"""

import dataclasses
import functools
from typing import Any

from ppl.compiler import _tape as tape
from ppl.compiler._forms import kalman_forms
from ppl.compiler._integration.building import (
    Code,
    Mark,
    check,
    element_at,
    size_of,
    staging,
    stand_in,
    view,
)
from ppl.compiler._integration.dependence import Dependence
from ppl.compiler._integration.dependent_draws import settle_dependent_draws
from ppl.compiler._integration.linearity import Terms, require_affine, terms_of
from ppl.compiler._integration.taping import TapeWriter
from ppl.compiler._integration.unrolling import TINY, Original, unrolled
from ppl.compiler._integration.watching import Watching
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.integrals import Condition, Noise, Reveal, Room
from ppl.compiler._ir.sites import ObserveSite, Score
from ppl.compiler._limits import LOST_DIGITS, MOST_ELEMENTS, NO_VARIANCE
from ppl.compiler._purposes.site_values import variables_of
from ppl.compiler._staging import flow, integrated, iteration, operators, scores, sites, strided
from ppl.compiler._staging.calls import Calls, built_in
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Value

# An observation that is so much more precise than its prediction leaves few digits of a variance.
_PRECISION = 1e-12
# Where the log densities of one site's elements add up.
_TOTAL = ir.Var(float, "weight")


def integrate_normals(stage: Stage, writer: TapeWriter, watching: Watching) -> set[ir.Var]:
    """Gives the variables of the filter."""
    settle_dependent_draws(stage, Noise)
    watching.delay(dependence := Dependence(stage, Noise))
    dependence.drop_records()
    ir.rewrite(stage.body, functools.partial(_conditioned, stage, dependence))
    watching.reveal()
    dependence = Dependence(stage, Noise)
    dependence.drop_unused(keeps_checks=False)
    dependence.require_own_variables()
    require_affine(stage, dependence)
    return _Lowering(stage, dependence, writer, watching).run()


def _conditioned(stage: Stage, dependence: Dependence, site: ir.Statement) -> ir.Body:
    """An observation as a `Condition` for each element, and then a site that has their total."""
    if not isinstance(site, ObserveSite) or not dependence.reaches(site):
        return [site]
    if site in dependence.statements:
        return [site]  # The branch around it is refused.
    if values.is_none(site.dist):
        dependence.refuse(site, "a `factor` depends on it. Observe a `Normal` instead")
    if not values.is_none(stage.precomputation.roots[1]):
        dependence.refuse(site, "a plug-in scores an observation that depends on it")
    body: ir.Body = [ir.Assign(_TOTAL, 0.0)]
    with stage.at(site.surroundings, body):
        if not values.literal(stage.call(Known(kalman_forms.is_normal), site.dist)):
            family = values.type_of(site.dist).__name__
            reason = f"an observation from `{family}` depends on it, and that is no `Normal`"
            dependence.refuse(site, f"{reason} or `MultivariateNormal`")
        observe = functools.partial(stage.call, Known(kalman_forms.observe), site.dist)
        counts = flow.split(stage, [scores.observable(stage, site.value)], observe)
        missing, size = map(stage.atom, iteration.unpack(stage, counts))
        weight = stage.atom(scores.check_weight(stage, stage.copy(stand_in(_TOTAL))))
        is_none = stage.atom(operators.is_identical(stage, site.value, values.NONE))
        is_data = dependence.variables.isdisjoint(variables_of(site.value))
        figures = Score(weight, size, missing, is_none, False)
        if not is_data:
            figures = Score(weight, 1, 0, False, False)
        value = site.value if is_data else values.NONE
        return [*body, dataclasses.replace(site, value=value, figures=figures, score=[])]
    return body


@built_in(kalman_forms.condition, raw=True)
def _condition(c: Calls, value: Value, loc: Value, scale: Value) -> Value:
    c.stage.emit(Condition(c.stage.atom(value), c.stage.atom(loc), c.stage.atom(scale)))
    return values.NONE


@built_in(kalman_forms.draw_again, raw=True)
def _draw_again(c: Calls, dist: Value) -> Value:
    size = strided.size(c.stage, sites.example_of(c.stage, dist) or values.NONE)
    if not isinstance(size, Known):
        c.stage.refuse("it observes a vector whose length changes", is_final=True)
    return integrated.normal(c.stage, "", dist, c.stage.rely_on(size))


class _Lowering:
    def __init__(
        self, stage: Stage, dependence: Dependence, writer: TapeWriter, watching: Watching
    ) -> None:
        self._stage, self._dependence = stage, dependence
        self._writer, self._watching = writer, watching
        _mark_loops(stage.body)
        self._live = dependence.live_at(ir.find(Mark, *stage.body))
        self._width = width = max(self._columns(stage.body, 0, {})[1], 1)
        self._rows = dict[ir.Var, ir.Var]()
        self._mean, self._cov = _array("mean", width), _array("covariance", width * width)
        self._row, self._gain, self._white = (_array("", width) for _ in range(3))
        self._has_root = not self._live
        self._used, self._lost = ir.Var(int, "columns"), ir.Var(float, "lost")
        most = max(map(self._count, self._live.values()), default=0)
        self._scratch = [_array("", most * size) for size in (width, 1, width)]

    def run(self) -> set[ir.Var]:
        stage, start = self._stage, Code()
        for loop in ir.find(ir.Loop, *stage.body):  # It would leave the rows out.
            if not self._dependence.statements.isdisjoint(ir.walk(loop)):
                loop.shortcut = None
        self._kept = {var for live in self._live.values() for var in live}
        first, model = (
            ir.find(Noise, *stage.body)[0],
            Original(stage.body, self._dependence.variables),
        )
        ir.rewrite(stage.body, self._lowered)
        own = [self._cov, *self._scratch, *self._rows.values()]
        if (total := sum(size_of(stage, array) for array in own)) > MOST_ELEMENTS * 0.9:
            reason = (
                f"the model holds {self._width:,} such numbers at once. Their covariances and "
                f"slopes come to {total:,}, and the limit is {MOST_ELEMENTS * 0.9:,.0f}. Draw them "
                "one at a time in a loop, and keep only those that later turns need"
            )
            self._dependence.refuse(first, reason)
        start.emit(ir.Fresh(self._mean), ir.Fresh(self._cov))
        start.emit(ir.Assign(self._used, 0), ir.Assign(self._lost, 0.0))
        self._call(start, kalman_forms.restart)
        stage.body[:0] = start.body
        with_loops = [ir.Assign(TINY, 1e-100), *stage.body]
        symmetric = None if self._has_root else self._cov
        stage.body = unrolled(stage, model, symmetric, self._width) or with_loops
        return {_TOTAL, *(v for v in ir.variables(*stage.body) if v not in model.variables)}

    def _columns(self, body: ir.Body, used: int, left: dict[ir.Block, int]) -> tuple[int, int]:
        """The most that are in use after `body`, and anywhere in it. `left` has those at jumps."""
        most = used
        for node in body:
            if isinstance(node, Room):
                used += node.size
            elif isinstance(node, Mark):
                used = self._count(self._live[node])
            elif isinstance(node, ir.Jump):
                left[node.block], used = max(left.get(node.block, 0), used), 0
            elif ir.bodies(node):
                ends = [self._columns(inner, used, left) for inner in ir.bodies(node)]
                used = max(left.get(node, 0), *(end for end, _ in ends))  # type: ignore[call-overload]
                most = max(most, *(peak for _, peak in ends))
            most = max(most, used)
        return used, most

    def _count(self, variables: list[ir.Var]) -> int:
        return sum(size_of(self._stage, var) for var in variables)

    def _lowered(self, node: ir.Statement) -> ir.Body:
        code, dependent = Code(), self._dependence.variables
        if isinstance(node, Room):
            return []
        if isinstance(node, Mark):
            self._rebase(code, self._live[node])
        elif isinstance(node, Condition):
            self._condition(code, node)
        elif node not in self._dependence.statements:
            return [node]
        elif isinstance(node, Noise):
            fits = ops.LT(self._used, self._width)
            check(self._stage, code, fits, "more normal draws than elements", node)
            code.fill(self._row_of(node.target), lambda _, j: ops.EQ(j, self._used))
            self._writer.note(
                code, tape.NOISE, int(node in self._stage.integrated_names), self._used
            )
            code.set(self._used, ops.ADD(self._used, 1))
            code.set(node.target, 0.0)
        elif isinstance(node, Reveal):
            self._reveal(code, node)
        elif isinstance(node, ir.Assign):
            self._combine(code, self._row_of(node.target), None, terms_of(node.value, dependent))
            code.emit(node)
        elif isinstance(node, ir.Store):
            self._combine(
                code, self._row_of(node.array), node.index, terms_of(node.value, dependent)
            )
            code.emit(node)
        elif isinstance(node, ir.Load):
            rows, at = self._row_of(node.array), code.let(element_at(node.index, self._width))
            code.emit(node)
            if node.array in dependent:
                code.fill(
                    self._row_of(node.target), lambda turn, j: turn.load(rows, ops.ADD(at, j))
                )
            else:
                self._combine(code, self._row_of(node.target), None, [])
        elif isinstance(node, ir.Fresh):
            code.emit(node, ir.Fresh(self._row_of(node.array)))
            if node.array in self._kept:  # Its unset elements will be a part of `b` too.
                code.fill(self._row_of(node.array), lambda turn, j: 0.0)
        return code.body

    def _row_of(self, var: ir.Var) -> ir.Var:
        if var not in self._rows:
            self._rows[var] = _array(var.name, size_of(self._stage, var) * self._width)
        return self._rows[var]

    def _combine(self, code: Code, rows: ir.Var, index: ir.Expr | None, terms: Terms) -> None:
        """A row becomes a sum of others. With no `index`, it is the only one."""
        parts = [(self._row_of(var), code.let(factor)) for var, factor in terms]
        if index is None and all(rows is not own for own, _ in parts):
            code.emit(ir.Fresh(rows))
        start = code.let(element_at(index or 0, self._width))
        may_cancel = len(parts) > 1 or any(isinstance(factor, ir.Var) for _, factor in parts)
        with code.each(self._width) as (turn, j):
            slopes = [turn.load(own, j) for own, _ in parts]
            products = [
                x if f == 1.0 else ops.MUL(f, x) for x, (_, f) in zip(slopes, parts, strict=True)
            ]
            total = functools.reduce(ops.ADD, products[1:], products[0]) if parts else 0.0
            if may_cancel and self._stage.plan.density:
                is_used = functools.reduce(ops.OR, [ops.NE(x, 0.0) for x in slopes])
                total = ops.ADD(total, ops.SELECT(is_used, TINY, 0.0))
            turn.store(rows, element_at(start, 1, j), total)

    def _condition(self, outer: Code, node: Condition) -> None:
        stage, writer, width = self._stage, self._writer, self._width
        code = outer.when(ops.AND(ops.EQ(node.value, node.value), self._watching.sees_data()))
        difference = ops.SUB(node.loc, node.value)
        self._combine(code, self._row, None, terms_of(difference, self._dependence.variables))
        centre, spread = self._predict(code)
        offset, noise = code.let(difference), code.let(ops.MUL(node.scale, node.scale))
        variance = code.let(ops.ADD(spread, noise))
        for holds, problem in [
            (
                ops.is_finite(ops.ADD(ops.ADD(offset, centre), variance)),
                "a mean that is not finite",
            ),
            (ops.GT(variance, 0.0), NO_VARIANCE),
            (ops.GT(variance, self._lost), LOST_DIGITS),
        ]:
            check(stage, code, holds, problem, node)
        least = code.let(ops.MUL(_PRECISION ** (1 + self._has_root), spread))
        is_lossy = ops.AND(ops.LT(noise, least), ops.GT(least, self._lost))
        code.set(self._lost, ops.SELECT(is_lossy, least, self._lost))
        writer.note(code, tape.OFFSET, x=offset)
        writer.note_each(code, tape.SLOPE, self._row, 1, width)
        writer.note(code, tape.SCALE, x=node.scale)
        writer.note(code, tape.VARIANCE, x=variance)
        writer.note_each(code, tape.GAIN, self._gain, 1, width)
        log_density = self._update(code, code.let(ops.ADD(offset, centre)), variance, node.scale)
        code.set(_TOTAL, ops.ADD(_TOTAL, log_density))

    def _predict(self, code: Code) -> list[ir.Atom]:
        """The mean and the variance of `row @ b`."""
        form = kalman_forms.predict_by_root if self._has_root else kalman_forms.predict
        code.emit(ir.Fresh(self._gain), ir.Fresh(self._white))
        found = self._call(code, form, view(self._row, self._width), *self._gains())
        return [self._stage.atom(own) for own in iteration.unpack(self._stage, found)]

    def _update(self, code: Code, residual: ir.Atom, variance: ir.Atom, scale: ir.Atom) -> ir.Atom:
        """After `_predict`. It gives the log density."""
        form: Any = kalman_forms.update_root if self._has_root else kalman_forms.update
        numbers = map(stand_in, [residual, variance, *[scale] * self._has_root])
        return self._stage.atom(self._call(code, form, *self._gains(), *numbers))

    def _reveal(self, outer: Code, node: Reveal) -> None:
        """Each element on its own, which is all that a filtering distribution shows.

        A prediction is joint. Its particle goes no further, so the filter can take it as data.
        """
        rows, is_array = self._row_of(node.source), node.source.size is not None
        with outer.each(size_of(self._stage, node.source)) as (code, i):
            code.fill(self._row, lambda turn, j: turn.load(rows, element_at(i, self._width, j)))
            centre, variance = self._predict(code)
            scale = ops.SQRT(ops.SELECT(ops.GT(variance, 0.0), variance, 0.0))
            noise = code.let(ops.MUL(scale, code.let(ops.NORMAL(self._watching.bits(code)))))
            offset = code.load(node.source, i) if is_array else node.source
            value = ops.ADD(ops.ADD(offset, centre), noise)
            if is_array:
                code.store(node.target, i, value)
            else:
                code.set(node.target, value)
            if self._stage.plan.points:
                varying = code.when(ops.GT(variance, 0.0))
                self._update(varying, varying.let(ops.NEG(noise)), variance, 0.0)

    def _rebase(self, code: Code, live: list[ir.Var]) -> None:
        stage, width, count = self._stage, self._width, self._count(live)
        rows, shift, half = self._scratch
        spans = [(var, self._count(live[:at]), size_of(stage, var)) for at, var in enumerate(live)]
        code.emit(*map(ir.Fresh, self._scratch))
        for var, first, size in spans:
            with code.each(size * width) as (turn, j):
                turn.store(rows, element_at(first, width, j), turn.load(self._row_of(var), j))
        given = view(rows, count, width), view(shift, count), view(half, count, width)
        self._call(code, kalman_forms.rebase, *given)
        self._writer.note_each(code, tape.MAP, rows, count, width)
        self._writer.note_each(code, tape.SHIFT, shift, count, 1)
        self._writer.note(code, tape.REBASE)
        for var, first, size in spans:
            code.emit(ir.Fresh(own := self._row_of(var)))
            with code.each(size) as (turn, i):
                at = turn.let(element_at(first, 1, i))
                if var.size is None:
                    turn.set(var, ops.ADD(var, turn.load(shift, at)))
                else:
                    turn.store(var, i, ops.ADD(turn.load(var, i), turn.load(shift, at)))
                with turn.each(width) as (inner, j):
                    inner.store(own, element_at(i, width, j), ops.EQ(j, at))
        code.set(self._used, count)

    def _gains(self) -> list[Value]:
        return [view(own, self._width) for own in (self._gain, *[self._white] * self._has_root)]

    def _call(self, code: Code, form: Any, *arguments: Value) -> Value:
        """It gets the mean and the covariance first."""
        moments = view(self._mean, self._width), view(self._cov, self._width, self._width)
        with staging(self._stage, code, None):
            result = self._stage.call(Known(form), *moments, *arguments)
        return result


def _mark_loops(body: ir.Body) -> None:
    """Before each that draws, and at the end of its turn. Then the rows at its head are known."""
    for position, node in reversed(list(enumerate(body))):
        is_wrapped = isinstance(node, ir.Block) and len(node.body) == 1
        own = node.body[0] if isinstance(node, ir.Block) and is_wrapped else node
        for inner in ir.bodies(own):
            _mark_loops(inner)
        if isinstance(own, ir.Loop) and ir.find(Room, own):
            own.body.append(Mark())
            body.insert(position, Mark())


def _array(name: str, size: int) -> ir.Var:
    return ir.Var(float, name, size=max(size, 1))
