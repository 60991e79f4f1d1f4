"""Elementary functions with no calls or branches, so that loops over them vectorise."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ppl.numerics._jit import kernel
from ppl.numerics._memory import bits_of, float_of

_LOG2_E = 1 / math.log(2)
# log(2) in two parts; the first has trailing zeros, so that its multiples are exact.
_LOG_2_HIGH, _LOG_2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
# Adding this rounds to an integer, and leaves that integer in the low bits.
_ROUNDER = 1.5 * 2.0**52
_LARGEST_ARGUMENT = 708.0
# The Chebyshev fit of (exp(r) - 1 - r) / r**2 for |r| <= log(2) / 2, from the constant term up.
_EXP = (
    0.5000000000000001,
    0.16666666666666669,
    0.04166666666662413,
    0.008333333333330062,
    0.0013888888917213717,
    0.00019841269863053618,
    2.4801521295954376e-05,
    2.7557268459997064e-06,
    2.7620088445409746e-07,
    2.510038549551032e-08,
)
_ATANH = tuple(2 / (2 * k + 3) for k in range(10))
_SMALLEST_NORMAL = 2.0**-1022
_BITS_OF_ROOT_HALF, _BITS_OF_ONE, _BITS_OF_2_TO_THE_52 = np.array(
    [math.sqrt(0.5), 1.0, 2.0**52]
).view(np.uint64)
_TO_ONE, _MANTISSA = _BITS_OF_ONE - _BITS_OF_ROOT_HALF, np.uint64(2**52 - 1)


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


@kernel(inline=True)
def _exp_near_zero(x: float, k: float) -> float:
    """exp(x - k * log(2)), for the integer `k` that brings the argument nearest to 0."""
    r = _multiply_add(k, -_LOG_2_LOW, _multiply_add(k, -_LOG_2_HIGH, x))
    # Even and odd terms apart: two short chains of dependent steps in place of a long one.
    square, even, odd = r * r, _EXP[8], _EXP[9]
    for degree in (6, 4, 2, 0):
        even = _multiply_add(even, square, _EXP[degree])
        odd = _multiply_add(odd, square, _EXP[degree + 1])
    return float(1.0 + _multiply_add(_multiply_add(odd, r, even), square, r))


@kernel(inline=True)
def exp_of_minus(a: float) -> float:
    """exp(-a) for a >= 0, within 1 ulp. It is 0 above 708, where the result would be subnormal."""
    x = -a  # What the series makes of a larger one is thrown away.
    rounded = _multiply_add(x, _LOG2_E, _ROUNDER)
    series = _exp_near_zero(x, rounded - _ROUNDER)
    return 0.0 if a > _LARGEST_ARGUMENT else float(series * _two_to_the(rounded))


@kernel(inline=True)
def exp(x: float) -> float:
    """Within 1 ulp, for every float."""
    x = math.copysign(800.0, x) if abs(x) > 800.0 else x
    rounded = _multiply_add(x, _LOG2_E, _ROUNDER)
    k = rounded - _ROUNDER
    # 2**k in two factors, so that the product overflows and underflows as it should.
    half = _multiply_add(k, 0.5, _ROUNDER)
    rest = rounded - (half - _ROUNDER)
    return float(_exp_near_zero(x, k) * _two_to_the(half) * _two_to_the(rest))


@kernel(inline=True)
def log(x: float) -> float:
    """Within 1 ulp, for every float; -inf at 0, and NaN below."""
    is_subnormal = x < _SMALLEST_NORMAL
    # x = 2**k * (1 + f), with 1 + f between the square roots of 1/2 and 2.
    bits = np.uint64(bits_of(x * 2.0**54 if is_subnormal else x)) + _TO_ONE
    k = float_of((bits >> np.uint64(52)) | _BITS_OF_2_TO_THE_52) - (2.0**52 + 1023.0)
    k -= 54.0 if is_subnormal else 0.0
    f = float_of((bits & _MANTISSA) + _BITS_OF_ROOT_HALF) - 1.0
    # log(1 + f) = 2 atanh(s), arranged so that the exact `f` is added last.
    s = f / (2.0 + f)
    square = s * s
    fourth, even, odd = square * square, _ATANH[8], _ATANH[9]
    for degree in (6, 4, 2, 0):
        even = _multiply_add(even, fourth, _ATANH[degree])
        odd = _multiply_add(odd, fourth, _ATANH[degree + 1])
    series, half_square = square * _multiply_add(odd, square, even), 0.5 * f * f
    small = _multiply_add(s, half_square + series, k * _LOG_2_LOW)
    result = _multiply_add(k, _LOG_2_HIGH, f - (half_square - small))
    result = result if x < math.inf else x
    return float(result if x > 0.0 else -math.inf if x == 0.0 else math.nan)
