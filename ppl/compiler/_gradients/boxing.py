"""The pass that puts a float in a box as it enters the heap, if it may depend on the draws."""

from collections.abc import Hashable

from ppl.compiler._gradients import controls, operations
from ppl.compiler._gradients.nodes import op_of
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops

_BOXES = controls.BOXES_CELL


def box_floats(body: ir.Body, has_heap: bool) -> set[Hashable]:
    """Edit `body`, and give the floats that may depend on the position.

    With no heap, nothing in the arena outlasts a message or a recursion.

                                bits = box(boxes, x); check bits != 0
    floats(arena)[a] = x        ints(arena)[a] = bits
    call_python(...)      ->    call_python(...); jacobian(boxes)
    y = floats(arena)[b]        y = unbox(boxes, ints(arena)[b])
    """
    regions: dict[ir.Statement, Hashable] = {}
    for node in [] if has_heap else ir.find(ir.Together, *body):
        for inner in ir.walk(node):
            regions.setdefault(inner, node)
    varied = _varied(body, regions)

    def boxed(node: ir.Statement) -> ir.Body:
        if regions.get(node) not in varied:
            return [node]
        bits = ir.Var(int)
        if isinstance(node, ir.Write) and _moves_float(node) and _reads_any(node, varied):
            return [
                ir.Assign(bits, operations.BOX(_BOXES, node.value)),
                ir.Check(ops.NE(bits, 0), controls.NO_ROOM),
                ir.Write(ir.ARENA, node.index, bits),
            ]
        if isinstance(node, ir.Read) and _moves_float(node):
            unboxing = ir.Assign(node.target, operations.UNBOX(_BOXES, bits))
            return [ir.Read(bits, ir.ARENA, node.index), unboxing]
        if op_of(node) is ops.CALL_PYTHON:
            return [node, ir.Assign(bits, operations.JACOBIAN(_BOXES))]
        return [node]

    ir.rewrite(body, boxed)
    return varied


def _moves_float(node: ir.Statement) -> bool:
    if isinstance(node, ir.Read):
        return node.address is ir.ARENA and node.target.kind is float
    return (
        isinstance(node, ir.Write) and node.address is ir.ARENA and ir.kind_of(node.value) is float
    )


def _reads_any(node: ir.Statement, varied: set[Hashable]) -> bool:
    return not varied.isdisjoint(ir.reads(node))


def _varied(body: ir.Body, regions: dict[ir.Statement, Hashable]) -> set[Hashable]:
    """The floats, and the regions of the arena, that may depend on the position."""
    varied: set[Hashable] = {controls.POSITION_ARRAY}
    nodes, count = list(ir.walk(*body)), 0
    while count != (count := len(varied)):
        for node in nodes:
            if isinstance(node, ir.Write):
                varied.update(
                    [regions.get(node)] * (_moves_float(node) and _reads_any(node, varied))
                )
            elif _reads_any(node, varied) or (_moves_float(node) and regions.get(node) in varied):
                varied.update(var for var in ir.writes(node) if var.kind is float)
    return varied
