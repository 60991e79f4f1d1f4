"""For compiled code only: unchecked access to memory, bits and C functions, and a hint."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_WORD = ir.IntType(64)


def conversion(source: Any, target: Any, instruction: str) -> Any:
    def convert(typing_context: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(arguments[0], context.get_value_type(target))

        return target(source), generate

    return intrinsic(convert)


bits_of = conversion(types.float64, types.int64, "bitcast")
float_of = conversion(types.int64, types.float64, "bitcast")
floats_at = conversion(types.int64, types.CPointer(types.float64), "inttoptr")
ints_at = conversion(types.int64, types.CPointer(types.int64), "inttoptr")


@intrinsic  # type: ignore[untyped-decorator]
def start_of(typing_context: Any, array: Any) -> Any:
    """The address of an array's data. It does not keep the array alive."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(
            context.make_array(array)(context, builder, arguments[0]).data, _WORD
        )

    return types.int64(array), generate


@intrinsic  # type: ignore[untyped-decorator]
def read_shared(typing_context: Any, address: Any) -> Any:
    """An integer that another thread may change."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], _WORD.as_pointer())
        return builder.load_atomic(pointer, "monotonic", 8)

    return types.int64(types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def likely(typing_context: Any, test: Any) -> Any:
    """`test`, with the hint to lay the code out for it being true."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bit = ir.IntType(1)
        expect = builder.module.declare_intrinsic(
            "llvm.expect", [bit], ir.FunctionType(bit, [bit, bit])
        )
        return builder.call(expect, [arguments[0], bit(1)])

    return types.boolean(types.boolean), generate


@intrinsic  # type: ignore[untyped-decorator]
def call_for_int(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at an address, with a tuple of arguments."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        parts = [builder.extract_value(values[1], i) for i in range(len(arguments))]
        kind = ir.FunctionType(_WORD, [part.type for part in parts])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), parts)

    return types.int64(types.int64, arguments), generate
