"""For compiled code only: explicit vectors of float64, at unchecked addresses.

They serve short loops. One that the compiler vectorises would spend its time on checks for overlap
and on the remainder, and would keep its sums in memory. A machine takes a vector in as many parts
as its registers need.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

# The numbers in a cache line, and in a tile.
LINE, TILE = 8, 64
_DOUBLE, _BYTE, _INT, _WORD = ir.DoubleType(), ir.IntType(8), ir.IntType(32), ir.IntType(64)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"ppl.ising.Vector({width})")


@register_model(_Vector)
class _InRegisters(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(_DOUBLE, vector.width))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.module.declare_intrinsic(name, (), kind), arguments)


def _spread(builder: Any, value: Any, width: int) -> Any:
    """A number as a vector; a vector as it is."""
    if isinstance(value.type, ir.VectorType):
        return value
    first = builder.insert_element(ir.VectorType(value.type, width)(None), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, width)(None))


def _place(builder: Any, arguments: Any, kind: Any) -> tuple[Any, Any, Any]:
    """The pointer, its alignment, and the mask of the first `count` numbers."""
    address, count = arguments[:2]
    positions = ir.VectorType(_WORD, kind.count)(list(range(kind.count)))
    mask = builder.icmp_signed("<", positions, _spread(builder, count, kind.count))
    return builder.inttoptr(address, kind.as_pointer()), _INT(1), mask


def _loader(width: int, element: Any) -> Any:
    kind = ir.VectorType(element, width)

    def load(typing_context: Any, address: Any, count: Any) -> Any:
        """The first `count` numbers, and zeros after them. A constant `count` needs no mask."""

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            name = f"llvm.masked.load.v{width}{element.intrinsic_name}.p0"
            own = _call(builder, name, kind, *_place(builder, arguments, kind), kind(None))
            return own if element == _DOUBLE else builder.uitofp(own, ir.VectorType(_DOUBLE, width))

        return _Vector(width)(types.int64, types.int64), generate

    return intrinsic(load)


load_line, load_tile = _loader(LINE, _DOUBLE), _loader(TILE, _DOUBLE)
load_bytes = _loader(LINE, _BYTE)


@intrinsic  # type: ignore[untyped-decorator]
def store(typing_context: Any, address: Any, count: Any, vector: Any) -> Any:
    """Its first `count` numbers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.masked.store.v{vector.width}f64.p0"
        place = _place(builder, arguments, arguments[2].type)
        _call(builder, name, ir.VoidType(), arguments[2], *place)

    return types.none(types.int64, types.int64, vector), generate


@intrinsic  # type: ignore[untyped-decorator]
def multiply_add(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, where `b` is a vector, and the others are vectors or floats."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = [_spread(builder, value, b.width) for value in arguments]
        return _call(builder, f"llvm.fmuladd.v{b.width}f64", vectors[1].type, *vectors)

    return b(a, b, c), generate


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing_context: Any, address: Any) -> Any:
    """Ask for a cache line. It never faults, whatever the address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        line = builder.inttoptr(arguments[0], _BYTE.as_pointer())
        to_read, into_all_caches, as_data = _INT(0), _INT(3), _INT(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), line, to_read, into_all_caches, as_data)

    return types.none(types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def room_for_tile(typing_context: Any) -> Any:
    """A pointer into the caller's stack, which the compiler knows to overlap nothing else."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        with builder.goto_entry_block():
            room = builder.alloca(_DOUBLE, TILE)
        room.align = 8 * LINE
        return room

    return types.CPointer(types.float64)(), generate
