"""Writes a tape, and reads what was drawn from one."""

from ppl.compiler import _tape as tape
from ppl.compiler._integration.building import Code
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.integrals import Choose, FiniteDraw, Noise, Room, Weigh
from ppl.compiler._staging.draws import SLOT
from ppl.compiler._staging.plans import Integration
from ppl.compiler._staging.stage import Stage
from ppl.modeling import CommonState
from ppl.numerics import address_of, bits


class TapeWriter:
    """It writes nothing unless the plan asks for a tape."""

    def __init__(self, stage: Stage) -> None:
        self.is_on = stage.plan.integration is Integration.TAPED
        self._header, self._used = _header(stage) if self.is_on else 0, ir.Var(int, "taped")

    def opening(self) -> ir.Body:
        return [ir.Assign(self._used, 0)]

    def note(self, code: Code, kind: int, i: ir.Atom = 0, k: ir.Atom = 0, x: ir.Expr = 0.0) -> None:
        """A row that is full only counts."""
        if not self.is_on:
            return
        row, width = _row(code, self._header, ir.LANE)
        code.set(self._used, ops.ADD(self._used, 2))
        at = code.let(ops.SELECT(ops.LT(self._used, width), self._used, 2))
        indices = ops.OR(ops.SHIFT_LEFT(i, tape.INDEX_BITS), k)
        code.emit(
            ir.Write(row, 0, self._used),
            ir.Write(row, ops.SUB(at, 1), ops.OR(ops.SHIFT_LEFT(indices, 8), kind)),
            ir.Write(row, at, x),
        )

    def note_each(self, code: Code, kind: int, array: ir.Var, rows: int, width: int) -> None:
        """The elements that are not zero."""
        if self.is_on:
            with code.each(rows) as (outer, i), outer.each(width) as (turn, k):
                x = turn.load(array, ops.ADD(ops.MUL(i, width), k))
                self.note(turn.when(ops.NE(x, 0.0)), kind, i, k, x)


def read_draws(stage: Stage) -> None:
    """The noise and the choices of a particle come from its slot's row, one after the other.

    z = noise       ->      z = floats(row)[taken]; taken = taken + 1
    """
    header, taken = _header(stage), {Noise: ir.Var(int, "noises"), Choose: ir.Var(int, "choices")}

    def lowered(node: ir.Statement) -> ir.Body:
        if isinstance(node, FiniteDraw):
            return node.body
        if not isinstance(node, Noise | Choose):
            return [] if isinstance(node, Room | Weigh) else [node]
        code, count, x = Code(), taken[type(node)], ir.Var(float)
        row, width = _row(code, header, ops.MUL(SLOT, bits.SLOT_UNSPACING))
        first = _cell(code, header, tape.FIRST_CHOICE) if isinstance(node, Choose) else 0
        at = code.let(ops.ADD(first, count))
        # A particle of weight zero may go further than its tape did.
        code.emit(ir.Read(x, row, code.let(ops.SELECT(ops.LT(at, width), at, ops.SUB(width, 1)))))
        code.set(node.target, x)
        code.set(count, ops.ADD(count, 1))
        return code.body

    ir.rewrite(stage.body, lowered)
    stage.body[:0] = [ir.Assign(count, 0) for count in taken.values()]


def _header(stage: Stage) -> ir.Atom:
    return stage.atom(stage.fold(_address_of_header, stage.precomputation.roots[2]))


def _address_of_header(common: CommonState) -> int:
    return address_of(common.tape.header)


def _row(code: Code, header: ir.Atom, number: ir.Expr) -> tuple[ir.Atom, ir.Var]:
    """Its address and its width."""
    address, stride, width = (_cell(code, header, at) for at in range(tape.FIRST_CHOICE))
    return code.let(ops.ADD(address, ops.MUL(ops.MUL(8, stride), number))), width


def _cell(code: Code, header: ir.Atom, at: int) -> ir.Var:
    code.emit(ir.Read(cell := ir.Var(int), header, at))
    return cell
