"""The pass that integrates finite draws out, by the forward algorithm.

The program keeps a *table*. Each row has a log weight, and a value for each live variable that
depends on those draws. Each dependent statement runs once for each row. A draw makes a row for
each of its values, and rows that have come to be alike are merged.
"""

import functools
import math
from collections.abc import Callable

from ppl.compiler import _tape as tape
from ppl.compiler._integration.building import Code, Mark, check, element_at, size_of
from ppl.compiler._integration.dependence import Dependence
from ppl.compiler._integration.dependent_draws import settle_dependent_draws
from ppl.compiler._integration.provenance import add_provenance
from ppl.compiler._integration.stretches import (
    ForRows,
    Normalise,
    SameGaps,
    ends_one_step,
    gather,
    ways_through,
    weigh_apart,
)
from ppl.compiler._integration.table_size import TableSize
from ppl.compiler._integration.taping import TapeWriter
from ppl.compiler._integration.watching import Watching
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.integrals import Choose, FiniteDraw, Reveal, Weigh
from ppl.compiler._ir.sites import SampleSite
from ppl.compiler._ir.variation import Variation
from ppl.compiler._limits import SOME_NANS, TABLE_IS_FULL
from ppl.compiler._staging.stage import Stage


def integrate_finite(
    stage: Stage, writer: TapeWriter, watching: Watching, kalman: set[ir.Var]
) -> None:
    """`kalman` are the variables of any filter for normal draws."""
    settle_dependent_draws(stage, Choose)
    dependence = Dependence(stage, Choose)
    if not kalman.isdisjoint(dependence.variables):
        reason = (
            "the normal draws that are integrated out depend on it, so each of its paths would "
            "need a filter. Integrate out those alone, and leave it to the particles"
        )
        dependence.refuse(ir.find(Choose, *stage.body)[0], reason)
    watching.delay(dependence)
    dependence.drop_records()
    uneven = [node for node in dependence.outermost(stage.body) if not ends_one_step(node)]
    if uneven and not all(own.name.pattern.is_named for own in ir.find(SampleSite, *stage.body)):
        reason = "it changes the number of steps, by which draws with no name are known. Name those"
        dependence.refuse(uneven[0], reason)
    stage.merges_steps = bool(uneven)
    weigh_apart(stage.body, dependence)
    watching.reveal()
    _drop_unused(stage, dependence := Dependence(stage, Choose))
    dependence.require_own_variables()
    gather(stage.body, dependence)
    live = _with_early_merges(stage, dependence)
    rows = TableSize(stage, dependence, live).bound()
    hashes = add_provenance(stage.body, dependence) if stage.plan.density else {}
    live = {mark: own + [hashes[v] for v in own if v in hashes] for mark, own in live.items()}
    _Lowering(stage, writer, watching, live, rows).run()


def _drop_unused(stage: Stage, dependence: Dependence) -> None:
    """Checks stay, unless one would keep a variable in the table, as that for overflow can."""
    used, draws = dependence.used(keeps_checks=False), ir.find(FiniteDraw, *stage.body)
    for draw in draws:
        draw.body.append(Mark())
    live = dependence.live_at([draw.body[-1] for draw in draws])  # type: ignore[misc]
    for draw in draws:
        draw.body.pop()
    idle = {var for own in live.values() for var in own}.difference(
        var for node in used for var in ir.reads(node)
    )
    dropped = Variation(stage.body, idle).statements - used
    ir.rewrite(stage.body, lambda node: [node] * (node not in dropped))
    dependence.drop_unused(keeps_checks=True)


def _with_early_merges(stage: Stage, dependence: Dependence) -> dict[Mark, list[ir.Var]]:
    """Where nothing is live before a draw, as in a mixture, one row is enough for it."""
    live = dependence.live_at(ir.find(Mark, *stage.body))

    def merged(node: ir.Statement) -> ir.Body:
        if not isinstance(node, ForRows) or not node.merges or live[node.body[0]]:  # type: ignore[index]
            return [node]
        live[mark := Mark()] = []
        return [ForRows([mark, mark], merges=True), node]

    ir.rewrite(stage.body, merged)
    return live


class _Lowering:
    def __init__(
        self,
        stage: Stage,
        writer: TapeWriter,
        watching: Watching,
        live: dict[Mark, list[ir.Var]],
        rows: int,
    ) -> None:
        self._stage, self._writer, self._watching = stage, writer, watching
        self._live, self._rows = live, rows
        self._count, self._weight = ir.Var(int, "rows"), ir.Var(float, "log_weight")
        # For each variable its column, and the one that a draw fills.
        self._column, self._next_column = (functools.cache(self._new_column) for _ in range(2))
        # A hash table of the new rows. It is never cleared: a slot counts if its row points back.
        self._slots = ir.Var(int, size=2 << (rows - 1).bit_length())
        self._places, self._keys = ir.Var(int, size=rows), ir.Var(int, size=rows)
        # Until a draw is over, a new row has its heaviest way's weight, and this many times that.
        self._shares = ir.Var(float, size=rows)

    def run(self) -> None:
        code = Code()
        ir.rewrite(self._stage.body, self._lowered)
        for var in dict.fromkeys([self._weight, *(v for own in self._live.values() for v in own)]):
            code.emit(ir.Fresh(column := self._column(var)))
            with code.each(size_of(self._stage, var)) as (turn, i):
                turn.store(column, i, 0)
        code.set(self._count, 1)
        self._stage.body[:0] = code.body

    def _new_column(self, var: ir.Var) -> ir.Var:
        return ir.Var(var.kind, var.name, size=self._rows * max(size_of(self._stage, var), 1))

    def _lowered(self, node: ir.Statement) -> ir.Body:
        code = Code()
        if isinstance(node, ForRows) and node.merges:
            self._merging(code, node)
        elif isinstance(node, ForRows):
            self._in_place(code, node)
        elif isinstance(node, Normalise):
            self._normalise(code, node.total)
        elif isinstance(node, Reveal):
            self._reveal(code, node)
        else:
            return [node]
        return code.body

    def _in_place(self, code: Code, node: ForRows) -> None:
        before, after, written = self._variables_of(node)
        weighs = any(type(own) is Weigh for own in ir.walk(node))
        stored = [var for var in after if var in written]
        code.emit(*(ir.Fresh(self._column(var)) for var in stored if var not in before))
        if weighs:
            self._writer.note(code, tape.TABLE)
        code.set(gaps := ir.Var(int, "gaps"), -1)
        with code.each(self._count) as (turn, row):
            self._load(turn, row, [self._weight])
            alive, mentioned = turn.when(ops.GT(self._weight, -math.inf)), ir.variables(node)
            self._load(alive, row, [var for var in before if var in mentioned])
            alive.emit(self._body_of(node, gaps))
            self._store(alive, row, stored + [self._weight] * weighs, self._column)
            if weighs:
                self._writer.note(alive, tape.WAY, row, row, self._weight)

    def _merging(self, code: Code, node: ForRows) -> None:
        before, after, written = self._variables_of(node)
        ways, made = (
            int(ways_through(node.body, self._stage.precomputation.values)),
            ir.Var(int, "made"),
        )
        kept, left = [self._weight, *after], ir.Var(int, "choices")
        code.emit(*map(ir.Fresh, (self._slots, self._places, self._keys, self._shares)))
        code.emit(*(ir.Fresh(self._next_column(var)) for var in kept))
        code.set(made, 0)
        self._writer.note(code, tape.TABLE)
        with code.each(self._count) as (turn, row):
            alive = turn.when(ops.GT(turn.load(self._column(self._weight), row), -math.inf))
            self._load(alive, row, [var for var in before if var not in written])
            with alive.each(ways) as (way, number):
                self._load(way, row, [self._weight, *(var for var in before if var in written)])
                way.set(left, number)
                way.emit(self._body_of(node, left))
                # A way with fewer draws than the most counts only once.
                possible, impossible = way.either(
                    ops.AND(ops.EQ(left, 0), ops.GT(self._weight, -math.inf))
                )
                self._writer.note(impossible, tape.WAY, row, 0, -math.inf)
                new = self._add_row(possible, node, made, after)
                self._writer.note(possible, tape.WAY, row, new, self._weight)
        code.set(self._count, made)
        with code.each(made) as (turn, row):
            tops, shares = self._next_column(self._weight), turn.load(self._shares, row)
            turn.store(tops, row, ops.ADD(turn.load(tops, row), ops.LOG(shares)))
        code.emit(*(ir.Fresh(self._column(var)) for var in kept))
        for var in kept:
            with code.each(code.let(element_at(made, size_of(self._stage, var)))) as (turn, i):
                turn.store(self._column(var), i, turn.load(self._next_column(var), i))

    def _add_row(self, code: Code, node: ForRows, made: ir.Var, live: list[ir.Var]) -> ir.Var:
        """Or add its weight to the row that is like it. Gives the number of either."""
        key, at, row = ir.Var(int, "key"), ir.Var(int), ir.Var(int)
        code.set(key, 1)
        for var in live:
            with code.each(size_of(self._stage, var)) as (turn, i):
                x = var if var.size is None else turn.load(var, i)
                turn.set(key, ops.BRANCH(key, ops.BITS_OF(x) if x.kind is float else x))
        mask, search = self._slots.size - 1, Code()  # type: ignore[operator]
        found = ir.Block([ir.Loop(search.body)])
        search.set(row, -1)
        slot = search.load(self._slots, at)
        search.when(ops.OR(ops.LT(slot, 0), ops.GE(slot, made))).emit(ir.Jump(found))
        search.when(ops.NE(search.load(self._places, slot), at)).emit(ir.Jump(found))
        search.set(row, slot)
        search.when(ops.EQ(search.load(self._keys, row), key)).emit(ir.Jump(found))
        search.set(at, ops.AND(ops.ADD(at, 1), mask))
        code.emit(ir.Assign(at, ops.AND(key, mask)), found)
        new, old = code.either(ops.LT(row, 0))
        check(self._stage, new, ops.LT(made, self._rows), TABLE_IS_FULL, node)
        new.set(row, made)
        new.set(made, ops.ADD(made, 1))
        new.store(self._slots, at, row)
        new.store(self._places, row, at)
        new.store(self._keys, row, key)
        self._store(new, row, [self._weight, *live], self._next_column)
        new.store(self._shares, row, 1.0)
        top, shares = (
            old.load(tops := self._next_column(self._weight), row),
            old.load(self._shares, row),
        )
        is_higher = old.let(ops.GT(self._weight, top))
        gap = old.let(ops.SUB(self._weight, top))
        ratio = old.let(ops.EXP(ops.SELECT(is_higher, ops.NEG(gap), gap)))
        higher, lower = ops.ADD(ops.MUL(shares, ratio), 1.0), ops.ADD(shares, ratio)
        old.store(self._shares, row, ops.SELECT(is_higher, higher, lower))
        old.store(tops, row, ops.SELECT(is_higher, self._weight, top))
        return row

    def _body_of(self, node: ForRows, own: ir.Var) -> ir.Block:
        """`own` has the choices that are left, as digits; or else the last row's gaps."""
        end, priors = ir.Block(node.body), ir.find(Weigh, *ir.find(FiniteDraw, node))

        def lowered(inner: ir.Statement) -> ir.Body:
            code = Code()
            if isinstance(inner, Choose):
                code.set(inner.target, ops.MOD(own, inner.count))
                code.set(own, ops.FLOOR_DIV(own, inner.count))
                self._writer.note(code, tape.CHOICE, k=inner.target)
            elif isinstance(inner, SameGaps):
                is_same = ops.OR(ops.LT(own, 0), ops.EQ(own, inner.log_weight))
                check(self._stage, code, is_same, SOME_NANS, node)
                code.set(own, inner.log_weight)
            elif isinstance(inner, Weigh):  # The model never goes on with an impossible value.
                is_wanted = inner in priors or self._watching.sees_data()
                own_code = code if is_wanted is True else code.when(is_wanted)
                possible, impossible = own_code.either(ops.GT(inner.log_weight, -math.inf))
                possible.set(self._weight, ops.ADD(self._weight, inner.log_weight))
                impossible.emit(ir.Assign(self._weight, -math.inf), ir.Jump(end))
            elif not isinstance(inner, Mark):
                return inner.body if isinstance(inner, FiniteDraw) else [inner]
            return code.body

        ir.rewrite(end.body, lowered)
        return end

    def _normalise(self, code: Code, total: ir.Var) -> None:
        weights, top, shares = self._column(self._weight), ir.Var(float), ir.Var(float)
        code.set(top, -math.inf)
        with code.each(self._count) as (turn, row):
            turn.set(top, ops.SELECT(ops.GT(own := turn.load(weights, row), top), own, top))
        code.set(total, top)
        (alive := code.when(ops.GT(top, -math.inf))).set(shares, 0.0)
        with alive.each(self._count) as (turn, row):
            turn.set(shares, ops.ADD(shares, ops.EXP(ops.SUB(turn.load(weights, row), top))))
        alive.set(total, ops.ADD(top, ops.LOG(shares)))
        with alive.each(self._count) as (turn, row):
            turn.store(weights, row, ops.SUB(turn.load(weights, row), total))

    def _reveal(self, code: Code, node: Reveal) -> None:
        level, chosen = ir.Var(float), ir.Var(int)
        code.set(level, ops.UNIFORM(self._watching.bits(code)))
        code.set(chosen, 0)
        with code.each(self._count) as (turn, row):
            share = turn.let(ops.EXP(turn.load(self._column(self._weight), row)))
            turn.set(
                chosen, ops.SELECT(ops.AND(ops.GT(level, 0.0), ops.GT(share, 0.0)), row, chosen)
            )
            turn.set(level, ops.SUB(level, share))
        self._copy_out(code, self._column(node.source), chosen, node.target)
        if self._stage.plan.points:  # The step's other predictions are then of the same row.
            with code.each(self._count) as (turn, row):
                weight = ops.SELECT(ops.EQ(row, chosen), 0.0, -math.inf)
                turn.store(self._column(self._weight), row, weight)

    def _variables_of(self, node: ForRows) -> tuple[list[ir.Var], list[ir.Var], set[ir.Var]]:
        """Those that are live before it and after it, and those that it assigns."""
        written = ir.written(node)
        return self._live[node.body[0]], self._live[node.body[-1]], written  # type: ignore[index]

    def _load(self, code: Code, row: ir.Atom, variables: list[ir.Var]) -> None:
        for var in variables:
            self._copy_out(code, self._column(var), row, var)

    def _copy_out(self, code: Code, column: ir.Var, row: ir.Atom, var: ir.Var) -> None:
        if var.size is None:
            return code.set(var, code.load(column, row))
        code.emit(ir.Fresh(var))
        with code.each(size := size_of(self._stage, var)) as (turn, i):
            turn.store(var, i, turn.load(column, element_at(row, size, i)))
        return None

    def _store(
        self, code: Code, row: ir.Atom, variables: list[ir.Var], column: Callable[[ir.Var], ir.Var]
    ) -> None:
        for var in variables:
            with code.each(size := size_of(self._stage, var)) as (turn, i):
                value = var if var.size is None else turn.load(var, i)
                turn.store(column(var), element_at(row, size, i), value)
