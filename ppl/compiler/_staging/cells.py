"""Reads, writes and allocates the cells of the arena."""

from ppl.compiler import _arena as arena
from ppl.compiler._heap.objects import Objects
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._staging.stage import HEAP_IS_FULL, Operand, Stage, Types
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Scalar, Value


def read(stage: Stage, types: Types, start: Operand, offset: ir.Expr = 0) -> Scalar:
    return stage.read(types, ir.ARENA, ops.ADD(stage.atom(start), offset))


def write(stage: Stage, start: Operand, offset: ir.Expr, value: Operand) -> None:
    stage.emit(ir.Write(ir.ARENA, ops.ADD(stage.atom(start), offset), stage.atom(value)))


def allocate(stage: Stage, tag: int, size: ir.Expr, handle: ir.Var | None = None) -> Scalar:
    """`size` counts the header."""
    handle = handle or ir.Var(int, is_handle=True)
    stage.emit(ir.Assign(handle, ops.ALLOCATE(ir.ARENA, tag, size)))
    stage.check(stage.compute(ops.NE, handle, 0), HEAP_IS_FULL)
    return values.handle(handle)


def allocate_numbers(
    stage: Stage, shape: tuple[Value, ...], handle: ir.Var | None = None
) -> Scalar:
    size: ir.Expr = 1.0  # As a float, it cannot wrap around.
    for length in shape:
        size = ops.MUL(size, stage.atom(length))
    count = stage.compute(lambda: size)
    bounded = ops.SELECT(ops.LT(count.var, arena.LIMIT), count.var, arena.LIMIT)
    return allocate(stage, arena.RAW, ops.ADD(ops.convert(bounded, int), arena.HEADER), handle)


def number_of(stage: Stage, value: Value) -> Value:
    """Of an object that Python keeps, or of a known one."""
    if isinstance(value, Known):
        return stage.fold(Objects.number_of_constant, stage.learned.objects, value)
    assert isinstance(value, values.Struct)
    return value["number"]
