"""Elementary functions with no calls or branches, so that loops over them vectorise."""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ppl.numerics._jit import kernel

_LOG2_E = 1 / math.log(2)
# log(2) in two parts; the first has trailing zeros, so that its multiples are exact.
_LOG_2_HIGH, _LOG_2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
# Adding this rounds to an integer, and leaves that integer in the low bits.
_ROUNDER = 1.5 * 2.0**52
_LARGEST_ARGUMENT = 708.0
_TAYLOR = tuple(1 / math.factorial(k) for k in range(14))


@intrinsic  # type: ignore[untyped-decorator]
def _multiply_add(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        double = ir.DoubleType()
        kind = ir.FunctionType(double, [double] * 3)
        return builder.call(
            builder.module.declare_intrinsic("llvm.fmuladd", [double], kind), arguments
        )

    return types.float64(types.float64, types.float64, types.float64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _two_to_the(typing_context: Any, rounded: Any) -> Any:
    """2**k, given k + _ROUNDER."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(64)
        biased = builder.add(builder.bitcast(arguments[0], word), word(1023))
        return builder.bitcast(builder.shl(biased, word(52)), ir.DoubleType())

    return types.float64(types.float64), generate


@kernel()
def exp_of_minus(a: float) -> float:
    """exp(-a) for a >= 0, within 2 ulp. It is 0 above 708, where the result would be subnormal."""
    x = -_LARGEST_ARGUMENT if a > _LARGEST_ARGUMENT else -a
    rounded = _multiply_add(x, _LOG2_E, _ROUNDER)
    k = rounded - _ROUNDER
    r = _multiply_add(k, -_LOG_2_LOW, _multiply_add(k, -_LOG_2_HIGH, x))
    # Even and odd terms apart: two short chains of dependent steps in place of a long one.
    square, even, odd = r * r, _TAYLOR[12], _TAYLOR[13]
    for degree in (10, 8, 6, 4, 2):
        even = _multiply_add(even, square, _TAYLOR[degree])
        odd = _multiply_add(odd, square, _TAYLOR[degree + 1])
    series = 1.0 + _multiply_add(_multiply_add(odd, r, even), square, r)
    return 0.0 if a > _LARGEST_ARGUMENT else float(series * _two_to_the(rounded))
