"""The functions of NumPy and SciPy that work on each element alone."""

import math
import sys
from typing import Any

import numpy as np

from ppl.compiler._library.array_calls import array_form
from ppl.numerics import each, refuse, special

_LARGEST = sys.float_info.max


@array_form(np.maximum)
def _maximum(a: Any, b: Any) -> Any:
    kind = np.result_type(a, b).type
    return each(lambda x, y: kind(y) if (y > x) | (y != y) else kind(x), a, b)


@array_form(np.minimum)
def _minimum(a: Any, b: Any) -> Any:
    kind = np.result_type(a, b).type
    return each(lambda x, y: kind(y) if (y < x) | (y != y) else kind(x), a, b)


@array_form(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    raised = np.positive(a) if low is None else np.maximum(a, low)
    return raised if high is None else np.minimum(raised, high)


@array_form(np.where)
def _where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return np.nonzero(condition)
    kind = np.result_type(x, y).type
    return each(lambda test, a, b: kind(a) if test else kind(b), condition, x, y)


@array_form(np.sign)
def _sign(a: Any) -> Any:
    kind = np.result_type(a).type
    return each(lambda x: kind(1) if x > 0 else kind(-1) if x < 0 else kind(x), a)


@array_form(np.round, np.around)
def _round(a: Any, decimals: int = 0) -> Any:
    if np.result_type(a) != np.float64:
        refuse("it rounds integers; convert them with `float`")
    scale = 10.0 ** abs(decimals)
    return each(
        lambda x: np.rint(x * scale) / scale if decimals >= 0 else np.rint(x / scale) * scale, a
    )


@array_form(np.square)
def _square(a: Any) -> Any:
    return np.power(a, 2)


@array_form(np.logaddexp)
def _logaddexp(a: Any, b: Any) -> Any:
    def one(x: float, y: float) -> float:
        gap = 0.0 if x == y else abs(x - y)
        return max(x, y) + math.log1p(math.exp(-gap))

    return each(lambda x, y: np.float64(one(float(x), float(y))), a, b)


@array_form(np.fmax)
def _fmax(a: Any, b: Any) -> Any:
    kind = np.result_type(a, b).type
    return each(lambda x, y: kind(y) if (y > x) | (x != x) else kind(x), a, b)


@array_form(np.fmin)
def _fmin(a: Any, b: Any) -> Any:
    kind = np.result_type(a, b).type
    return each(lambda x, y: kind(y) if (y < x) | (x != x) else kind(x), a, b)


def real(a: Any) -> Any:
    if np.result_type(a) == np.bool_:
        refuse("NumPy gives this function of a bool in half precision; convert it with `float`")
    return a


@array_form(np.radians, np.deg2rad)
def _radians(a: Any) -> Any:
    return np.multiply(real(a), math.pi / 180)


@array_form(np.degrees, np.rad2deg)
def _degrees(a: Any) -> Any:
    return np.multiply(real(a), 180 / math.pi)


@array_form(np.exp2)
def _exp2(a: Any) -> Any:
    return np.power(2.0, real(a))


@array_form(np.cbrt)
def _cbrt(a: Any) -> Any:
    return special.cbrt(real(a))


@array_form(np.heaviside)
def _heaviside(a: Any, at_0: Any) -> Any:
    return each(lambda x, y: np.float64(y if x == 0 else x > 0 if x == x else x), real(a), at_0)


@array_form(np.nan_to_num)
def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if np.result_type(x) != np.float64:
        return each(np.result_type(x).type, x)
    top, bottom = _LARGEST if posinf is None else posinf, -_LARGEST if neginf is None else neginf

    def one(v: float) -> Any:
        return float(top if v > _LARGEST else bottom if v < -_LARGEST else v if v == v else nan)

    return each(lambda v: np.float64(one(v)), x)


@array_form(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    def one(x: float, y: float, relative: Any, absolute: Any) -> Any:
        return np.bool_((abs(x - y) <= absolute + relative * abs(y)) & math.isfinite(y) | (x == y))

    return each(lambda x, y, *others: one(float(x), float(y), *others), a, b, rtol, atol)
