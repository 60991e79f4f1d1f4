"""The functions of Python, NumPy and SciPy that are loops over elements."""

import math
from typing import Any

import numpy as np
from scipy import special

from ppl.numerics import compiled_form_of, each, numbers, reduce, refuse


def total(function: Any, *arrays: Any) -> Any:
    # Adding to -0.0 changes nothing, so for single numbers it costs nothing.
    return reduce(lambda so_far, *items: so_far + function(*items), -0.0, *arrays)


@compiled_form_of(divmod)
def _divmod(a: Any, b: Any) -> Any:
    if b == 0:
        raise ZeroDivisionError
    return a // b, a % b


@compiled_form_of(np.maximum)
def _maximum(a: Any, b: Any) -> Any:
    kind = np.result_type(a, b).type
    return each(lambda x, y: kind(y) if (y > x) | (y != y) else kind(x), a, b)


@compiled_form_of(np.minimum)
def _minimum(a: Any, b: Any) -> Any:
    kind = np.result_type(a, b).type
    return each(lambda x, y: kind(y) if (y < x) | (y != y) else kind(x), a, b)


@compiled_form_of(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    raised = np.positive(a) if low is None else np.maximum(a, low)
    return raised if high is None else np.minimum(raised, high)


@compiled_form_of(np.where)
def _where(condition: Any, x: Any, y: Any) -> Any:
    kind = np.result_type(x, y).type
    return each(lambda test, a, b: kind(a) if test else kind(b), condition, x, y)


@compiled_form_of(np.sign)
def _sign(a: Any) -> Any:
    kind = np.result_type(a).type
    return each(lambda x: kind(1) if x > 0 else kind(-1) if x < 0 else kind(x), a)


@compiled_form_of(np.round, np.around)
def _round(a: Any, decimals: int = 0) -> Any:
    if np.result_type(a) != np.float64:
        refuse("it rounds integers; convert them with `float`")
    scale = 10.0 ** abs(decimals)
    return each(
        lambda x: np.rint(x * scale) / scale if decimals >= 0 else np.rint(x / scale) * scale, a
    )


@compiled_form_of(np.square)
def _square(a: Any) -> Any:
    return np.power(a, 2)


@compiled_form_of(np.logaddexp)
def _logaddexp(a: Any, b: Any) -> Any:
    def one(x: float, y: float) -> float:
        gap = 0.0 if x == y else abs(x - y)
        return max(x, y) + math.log1p(math.exp(-gap))

    return each(lambda x, y: np.float64(one(float(x), float(y))), a, b)


@compiled_form_of(special.expit)
def _expit(a: Any) -> Any:
    return each(lambda x: 1.0 / (1.0 + np.exp(-float(x))), a)


@compiled_form_of(special.logsumexp)
def _logsumexp(a: Any, axis: Any = None) -> Any:
    def whole(v: Any) -> Any:
        top = np.max(v)
        shift = top if abs(top) < math.inf else 0.0
        return shift + np.log(total(lambda x: math.exp(x - shift), v))

    return along(whole, a, axis)


@compiled_form_of(special.softmax)
def _softmax(x: Any) -> Any:
    top = np.max(x)
    shares = each(lambda item: math.exp(item - top), x)
    return shares / np.sum(shares)


def along(whole: Any, a: Any, axis: Any) -> Any:
    a = numbers(a)
    if axis is None:
        return whole(a)
    if not -np.ndim(a) <= axis < np.ndim(a):
        raise ValueError
    if np.ndim(a) == 1:
        return whole(a)
    if np.ndim(a) > 2:
        refuse("it reduces one axis of three or more; use a loop")
    rows = a if axis % 2 else a.T
    return each(lambda i: whole(rows[i]), np.arange(len(rows)))


def _first(a: Any) -> Any:
    if np.size(a) == 0:
        raise ValueError
    return _first(a[0]) if np.ndim(a) else a


@compiled_form_of(np.sum)
def _sum(a: Any, axis: Any = None) -> Any:
    return along(lambda v: reduce(lambda s, x: s + x, _zero_of(v), v), a, axis)


def _zero_of(a: Any) -> Any:
    return np.float64(0) if np.result_type(a) == np.float64 else np.int64(0)


@compiled_form_of(np.prod)
def _prod(a: Any, axis: Any = None) -> Any:
    return along(lambda v: reduce(lambda s, x: s * x, _zero_of(v) + 1, v), a, axis)


@compiled_form_of(np.count_nonzero)
def _count_nonzero(a: Any) -> Any:
    return reduce(lambda count, x: count + int(x != 0), 0, a)


@compiled_form_of(np.mean)
def _mean(a: Any, axis: Any = None) -> Any:
    return along(lambda v: np.float64(total(float, v)) / np.size(v), a, axis)


@compiled_form_of(np.var)
def _var(a: Any, *, ddof: Any = 0) -> Any:
    centre = np.mean(a)
    return np.float64(total(lambda x: (x - centre) ** 2, a)) / max(np.size(a) - ddof, 0)


@compiled_form_of(np.std)
def _std(a: Any, *, ddof: Any = 0) -> Any:
    return np.sqrt(np.var(a, ddof=ddof))


@compiled_form_of(np.max, np.amax)
def _amax(a: Any, axis: Any = None) -> Any:
    return along(lambda v: reduce(np.maximum, _first(v), v), a, axis)


@compiled_form_of(np.min, np.amin)
def _amin(a: Any, axis: Any = None) -> Any:
    return along(lambda v: reduce(np.minimum, _first(v), v), a, axis)


@compiled_form_of(np.any)
def _any(a: Any, axis: Any = None) -> Any:
    return along(lambda v: reduce(lambda s, x: s | (x != 0), np.False_, v), a, axis)


@compiled_form_of(np.all)
def _all(a: Any, axis: Any = None) -> Any:
    return along(lambda v: reduce(lambda s, x: s & (x != 0), np.True_, v), a, axis)


def _position_of(wanted: Any, a: Any) -> Any:
    """The first match, where a NaN matches too."""

    def step(found: Any, x: Any) -> Any:
        position, is_found = found
        is_found = is_found | bool(x == wanted) | bool(x != x)
        return position + int(not is_found), is_found

    return np.int64(reduce(step, (0, False), a)[0])


@compiled_form_of(np.argmax)
def _argmax(a: Any, axis: Any = None) -> Any:
    return along(lambda v: _position_of(np.max(v), v), a, axis)


@compiled_form_of(np.argmin)
def _argmin(a: Any, axis: Any = None) -> Any:
    return along(lambda v: _position_of(np.min(v), v), a, axis)


def vector(a: Any) -> Any:
    a = numbers(a)
    if np.ndim(a) != 1:
        refuse("this NumPy function compiles for vectors alone; use a loop")
    return a


def _running(combine: Any, a: Any) -> Any:
    totals = vector(a) + _zero_of(a)
    for i in range(1, len(totals)):
        totals[i] = combine(totals[i], totals[i - 1])
    return totals


@compiled_form_of(np.cumsum)
def _cumsum(a: Any) -> Any:
    return _running(lambda x, s: x + s, a)


@compiled_form_of(np.cumprod)
def _cumprod(a: Any) -> Any:
    return _running(lambda x, s: x * s, a)


@compiled_form_of(np.sort)
def _sort(a: Any) -> Any:
    """By exchanges that do not depend on the values, so that it vectorises. NaN comes last."""
    items = np.array(vector(a))
    for end in range(1, len(items)):
        for i in range(end, 0, -1):
            x, y = items[i - 1], items[i]
            items[i - 1], items[i] = (y, x) if (y < x) | (x != x) else (x, y)
    return items


@compiled_form_of(np.stack)
def _stack(arrays: Any) -> Any:
    return np.array([numbers(array) for array in arrays])


@compiled_form_of(np.roll)
def _roll(a: Any, shift: Any) -> Any:
    a = vector(a)
    return each(lambda i: a[(i - shift) % len(a)], np.arange(len(a)))


@compiled_form_of(np.concatenate)
def _concatenate(arrays: Any) -> Any:
    parts = [vector(part) for part in arrays]
    joined = np.empty(sum([len(part) for part in parts]), np.result_type(*parts))
    start = 0
    for part in parts:
        joined[start : start + len(part)] = part
        start += len(part)
    return joined


@compiled_form_of(np.append)
def _append(arr: Any, values: Any) -> Any:
    return np.concatenate([part if np.ndim(part) else [part] for part in (arr, values)])
