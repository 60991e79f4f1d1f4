"""How the way back gets the values of the way forward: from the tape, or by working them out again.

Outside all loops a variable still has its value, so only a loop has a *frame* on the tape.
"""

from collections.abc import Container

from ppl.compiler._gradients import controls, operations
from ppl.compiler._gradients.nodes import op_of
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops

# The first free cell of the tape.
TOP = ir.Var(int, "top")
_COSTLY = ops.DIV, ops.SQRT, operations.WITH_SLOPE
# The longest chain of operations on floats that is done again.
_DEEPEST = 3


class Frame:
    """The cells of one turn. They start at `row`, and are `apart` from each other."""

    def __init__(self, apart: ir.Atom = 1) -> None:
        self.row, self.width, self._apart = ir.Var(int, "row"), 0, apart

    def new_cell(self) -> ir.Expr:
        self.width += 1
        return ops.ADD(self.row, ops.MUL(self.width - 1, self._apart))


def reserved(start: ir.Var, cells: ir.Expr) -> ir.Body:
    return [
        ir.Assign(start, TOP),
        ir.Assign(TOP, ops.ADD(TOP, cells)),
        ir.Check(ops.LE(TOP, controls.TAPE_ROOM_CELL), controls.NO_ROOM),
    ]


def recorded(
    forward: ir.Body,
    backward: ir.Body,
    frame: Frame,
    joining: Container[ir.Var],
    lasting: Container[ir.Statement],
) -> tuple[ir.Body, ir.Body]:
    """What to add to the end of `forward`, and to the start of `backward`.

    `joining` holds the variables that several statements assign; `lasting`, the loads to do again.
    """
    sources = {
        var: node
        for node in forward
        for var in ir.writes(node)
        if not node.BODIES and var.size is None and var not in joining
    }
    needed = {var for node in ir.walk(*backward) for var in ir.reads(node) if var in sources}

    def inputs_of(var: ir.Var, depth: int) -> list[ir.Var] | None:
        """The further variables that it takes to work it out again; None if that does not pay."""
        node, found = sources[var], list[ir.Var]()
        if not _is_cheap(node, lasting) or depth > _DEEPEST:
            return None
        for operand in ir.reads(node):
            if operand in joining:
                return None
            if operand in sources and operand not in needed:
                if (own := inputs_of(operand, depth + (operand.kind is float))) is None:
                    return None
                found += [operand, *own]
        return found

    again = set[ir.Var]()
    for var in sources:
        if var in needed and var not in again and (own := inputs_of(var, 0)) is not None:
            again.update([var, *own])
            needed.update(own)
    saving, restoring = ir.Body(), ir.Body()
    for var in (var for var in sources if var in needed):
        if var in again:
            restoring.append(sources[var])
        else:
            saving.append(ir.Write(controls.TAPE, cell := frame.new_cell(), var))
            restoring.append(ir.Read(var, controls.TAPE, cell))
    return saving, restoring


def _is_cheap(node: ir.Statement, lasting: Container[ir.Statement]) -> bool:
    if isinstance(node, ir.Assign):
        return ir.cost_of(node) is ir.Cost.VECTOR and op_of(node) not in _COSTLY
    return node in lasting or (isinstance(node, ir.Read) and node.address is not ir.ARENA)
