"""Elementary functions with no calls or branches, so that loops over them vectorise."""

import math

import numpy as np

from ppl.native import intrinsics, kernel
from ppl.numerics._arrays import over_blocks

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
_BITS_OF_ROOT_HALF, _BITS_OF_2_TO_THE_52 = (
    intrinsics.bits_of(math.sqrt(0.5)),
    intrinsics.bits_of(2.0**52),
)
_TO_ONE, _MANTISSA = intrinsics.bits_of(1.0) - _BITS_OF_ROOT_HALF, 2**52 - 1
# Stirling's series, in powers of 1 / x**2. From `_LEAST_FOR_STIRLING` on it is good to 1e-16.
_STIRLING = (
    *(1 / 12, -1 / 360, 1 / 1260, -1 / 1680),
    *(1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400),
)
_LEAST_FOR_STIRLING = 8.0
_DIGAMMA = tuple((2 * k + 1) * term for k, term in enumerate(_STIRLING))
# Taylor's series of sin(pi r) / r, in powers of r**2. It is good to 1e-16 for |r| <= 1 / 2.
_SINE = tuple((-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11))
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def _two_to_the(rounded: float) -> float:
    """2**k, given k + _ROUNDER."""
    return intrinsics.float_of((intrinsics.bits_of(rounded) + 1023) << 52)


def _expm1_near_zero(x: float, k: float) -> float:
    """exp(x - k * log(2)) - 1, for the integer `k` that brings the argument nearest to 0."""
    r = intrinsics.multiply_add(k, -_LOG_2_LOW, intrinsics.multiply_add(k, -_LOG_2_HIGH, x))
    return float(intrinsics.multiply_add(intrinsics.polynomial(r, _EXP), r * r, r))


@kernel(inline=True)
def exp_of_minus(a: float) -> float:
    """exp(-a) for a >= 0, within 1 ulp. It is 0 above 708, where the result would be subnormal."""
    x = -a  # What the series makes of a larger one is thrown away.
    rounded = intrinsics.multiply_add(x, _LOG2_E, _ROUNDER)
    series = 1.0 + _expm1_near_zero(x, rounded - _ROUNDER)
    return 0.0 if a > _LARGEST_ARGUMENT else series * _two_to_the(rounded)


@kernel(inline=True)
def exp(x: float) -> float:
    """Within 1 ulp, for every float."""
    x = min(max(x, -800.0), 800.0)
    rounded = intrinsics.multiply_add(x, _LOG2_E, _ROUNDER)
    k = rounded - _ROUNDER
    # 2**k in two factors, so that the product overflows and underflows as it should.
    half = intrinsics.multiply_add(k, 0.5, _ROUNDER)
    rest = rounded - (half - _ROUNDER)
    return (1.0 + _expm1_near_zero(x, k)) * _two_to_the(half) * _two_to_the(rest)


@kernel(inline=True)
def expm1(x: float) -> float:
    """Within 2 ulp, for every float."""
    within = min(max(x, -40.0), 710.0)
    rounded = intrinsics.multiply_add(within, _LOG2_E, _ROUNDER)
    near, half = _expm1_near_zero(within, rounded - _ROUNDER), _two_to_the(rounded - 1.0)
    result = 2.0 * intrinsics.multiply_add(half, near, half - 0.5)  # 2**k itself may overflow.
    return x if abs(x) < 1e-100 else float(result)


def _log_of_normal(x: float, shift: float, extra: float) -> float:
    """log(x) - shift * log(2) + extra, where `x` is positive, finite and not subnormal."""
    # x = 2**k * (1 + f), with 1 + f between the square roots of 1/2 and 2.
    bits = intrinsics.bits_of(x) + _TO_ONE
    k = intrinsics.float_of(intrinsics.shift_down(bits, 52) | _BITS_OF_2_TO_THE_52) - (
        2.0**52 + 1023.0
    )
    k -= shift
    f = intrinsics.float_of((bits & _MANTISSA) + _BITS_OF_ROOT_HALF) - 1.0
    # log(1 + f) = 2 atanh(s), arranged so that the exact `f` is added last.
    s = f / (2.0 + f)
    series, half_square = s * s * intrinsics.polynomial(s * s, _ATANH), 0.5 * f * f
    small = intrinsics.multiply_add(s, half_square + series, k * _LOG_2_LOW + extra)
    return float(intrinsics.multiply_add(k, _LOG_2_HIGH, f - (half_square - small)))


def log_of_usual(x: float) -> float:
    """`log`, for a float that is positive, finite and not subnormal."""
    return _log_of_normal(x, 0.0, -0.0)


@kernel(inline=True)
def log(x: float) -> float:
    """Within 1 ulp, for every float; -inf at 0, and NaN below."""
    is_subnormal = x < _SMALLEST_NORMAL
    result = _log_of_normal(x * 2.0**54 if is_subnormal else x, 54.0 * is_subnormal, -0.0)
    result = result if x < math.inf else x
    return result if x > 0.0 else -math.inf if x == 0.0 else math.nan


@kernel(inline=True)
def log1p(x: float) -> float:
    """Within 1 ulp, for every float."""
    rounded = 1.0 + x
    result = _log_of_normal(rounded, 0.0, (x - (rounded - 1.0)) / rounded)
    result = result if 0.0 < abs(x) < math.inf else x
    return result if x > -1.0 else -math.inf if x == -1.0 else math.nan


def stirling_error(x: float) -> float:
    """lgamma(x) less `(x - 0.5) * log(x) - x + log(2 pi) / 2`, for `x` from 8 on."""
    inverse = 1.0 / x
    return inverse * intrinsics.polynomial(inverse * inverse, _STIRLING)


def _usual_lgamma(x: float) -> float:
    is_small = x < _LEAST_FOR_STIRLING
    pair = x * (x + 7.0)  # The factors from x to x + 7, by pairs.
    skipped = pair * (pair + 6.0) * (pair + 10.0) * (pair + 12.0) if is_small else 1.0
    z = x + _LEAST_FOR_STIRLING * is_small
    result = (z - 0.5) * (log_of_usual(z) - 1.0) - log_of_usual(skipped)
    result += _LOG_SQRT_2PI - 0.5 + stirling_error(z)
    return 0.0 if x == 1.0 or x == 2.0 else result if 1e-300 < x < 1e300 else math.nan


@kernel(is_linked=True)
def lgamma(x: float) -> float:
    """Within 1e-14, or a few ulp if that is more."""
    result = _usual_lgamma(x)
    return result if result == result else math.lgamma(x)


lgamma_of_block = over_blocks(_usual_lgamma, lgamma)


def _sine_of_half_turns(r: float) -> float:
    return r * intrinsics.polynomial(r * r, _SINE)


@kernel(inline=True)
def lgamma_in_vectors(x: float) -> float:
    """With no branch, and so by reflection where that is needed. NaN beyond 1e300."""
    is_reflected = x <= 1e-300
    own = _usual_lgamma(1.0 - x if is_reflected else x)
    sine = abs(_sine_of_half_turns(x - np.rint(x)))
    return -log(sine / math.pi) - own if is_reflected else own


@kernel(inline=True)
def digamma(x: float) -> float:
    """Within 1e-14 for a positive number, or a few ulp if that is more."""
    y = 1.0 - x if x <= 0.0 else x
    is_small, pair = y < _LEAST_FOR_STIRLING, y * (y + 7.0)
    # The terms 1 / y to 1 / (y + 7), by pairs and over one denominator.
    outer, inner = pair * (pair + 12.0), (pair + 6.0) * (pair + 10.0)
    above = (2.0 * pair + 12.0) * inner + (2.0 * pair + 16.0) * outer
    skipped = (2.0 * y + 7.0) * above / (outer * inner) if is_small else 0.0
    z = y + _LEAST_FOR_STIRLING * is_small
    inverse = 1.0 / z
    series = inverse * (0.5 + inverse * intrinsics.polynomial(inverse * inverse, _DIGAMMA))
    r = x - np.rint(x)
    cotangent = _sine_of_half_turns(0.5 - abs(r)) / _sine_of_half_turns(r)
    return log(z) - series - skipped - (math.pi * cotangent if x <= 0.0 else 0.0)
