"""The last pass, which leaves the statements that the back end takes."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ppl.compiler import _abi as abi
from ppl.compiler._gradients import controls, nodes, operations
from ppl.compiler._gradients.nodes import For, Repeat
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops

# The statements of long loops after which Python gets a look in.
_FUEL = 50_000_000
_WORK = controls.cell(controls.WORK, "work")
_OUTSIDE = {
    controls.POSITION_ARRAY: controls.cell(controls.POSITION, "position"),
    controls.GRADIENT_ARRAY: controls.cell(controls.GRADIENT, "gradient"),
}


class Placed(NamedTuple):
    body: ir.Body
    inputs: list[ir.Var]
    # The cells of each array in the work area, and the size of that.
    spans: dict[ir.Var, slice]
    cells: int


def placed(body: ir.Body, size_of: Callable[[ir.Var], int]) -> Placed:
    """Arrays get their places, loops their jumps, and checks their exits.

                                j = 0
    for j in range(n):          block:
        check a[j] > 0.0   ->       loop:
                                        if j >= n: leave block
                                        if not(floats(work)[16 + j] > 0.0): return 1
                                        j = j + 1
    """
    spans, end, fuel = {}, 0, ir.Var(int, "fuel")
    for array in ir.variables(*body):
        if array.size is not None and array not in _OUTSIDE:
            spans[array] = slice(end, end + size_of(array))
            end += -(-size_of(array) // 8) * 8  # Each starts on a cache line.

    def element(array: ir.Var, index: ir.Expr) -> tuple[Any, ir.Expr]:
        if array in _OUTSIDE:
            return _OUTSIDE[array], index
        return ir.Area.work, ops.ADD(spans[array].start, index)

    def address(array: ir.Var, index: ir.Expr = 0) -> ir.Expr:
        start, at = element(array, index)
        return ops.ADD(_WORK if start is ir.Area.work else start, ops.MUL(8, at))

    def lowered(node: Any) -> ir.Body:
        match node:
            case ir.Load():
                return [ir.Read(node.target, *element(node.array, node.index))]
            case ir.Store():
                return [ir.Write(*element(node.array, node.index), node.value)]
            case ir.Expose():
                return [ir.Assign(node.target, address(node.array))]
            case ir.Product():
                ends = address(node.target), address(node.source, node.start)
                matrix = node.matrix, node.rows, node.columns, node.down, node.across
                calls = operations.CLEAR(ends[0], node.rows), operations.ADD_PRODUCT(*ends, *matrix)
                return [ir.Assign(ir.Var(int), call) for call in calls]
            case ir.Check():
                return [ir.If(ops.NOT(node.holds), [ir.Return(node.number)])]
            case For():
                is_short = isinstance(node.count, int) and nodes.work_in([node]) < _FUEL
                return _counting(node, [] if is_short or node.vectorises else _spending(fuel, node))
            case Repeat():
                block = ir.Block([ir.Loop([*_spending(fuel, node), *node.body])])
                block.body[0].body.append(ir.If(ops.NOT(node.test), [ir.Jump(block)]))  # type: ignore[attr-defined]
                return [block]
        return [node]

    body = nodes.rebuilt(body, lowered)
    given = [var for var in ir.variables(*body) if var.is_input]
    inputs = [var for var in given if var.source is not None]
    start: ir.Body = [ir.Read(var, ir.Area.inputs, at) for at, var in enumerate(inputs)]
    start += [
        ir.Read(v, ir.Area.control, v.control_cell) for v in given if v.control_cell is not None
    ]
    return Placed([*start, ir.Assign(fuel, _FUEL), *body, ir.Return(abi.DONE)], inputs, spans, end)


def _counting(node: For, spending: ir.Body) -> ir.Body:
    block = ir.Block([loop := ir.Loop(vectorises=node.vectorises)])
    end = ir.If(ops.GE(node.index, node.count), [ir.Jump(block)])
    loop.body = [end, *spending, *node.body, ir.Assign(node.index, ops.ADD(node.index, 1))]
    return [ir.Assign(node.index, 0), block]


def _spending(fuel: ir.Var, loop: nodes.Loop) -> ir.Body:
    answer = operations.CALL_BACK(controls.CALLBACK_CELL, controls.REFUEL, 0)
    stop = ir.If(ops.EQ(answer, 0), [ir.Return(controls.STOPPED)])
    return [
        ir.Assign(fuel, ops.SUB(fuel, 1 + min(nodes.work_in(loop.body), _FUEL))),
        ir.If(ops.LT(fuel, 0), [stop, ir.Assign(fuel, _FUEL)]),
    ]
