"""Totals, extremes and moments of arrays, whole or along an axis."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.compiler._forms.loops import along, axis_of, copied, flat, for_each_line, total
from ppl.compiler._library.array_calls import array_form
from ppl.numerics import numbers, reduce, refuse

_Whole = Callable[[Any], Any]


def _reduction(*originals: Any) -> Callable[[_Whole], _Whole]:
    """For a function of a whole array, which then takes `axis` and `keepdims` too."""

    def register(whole: _Whole) -> _Whole:
        @array_form(*originals)
        def form(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
            return along(whole, a, axis, keepdims)

        return whole

    return register


def _first(a: Any) -> Any:
    if np.size(a) == 0:
        raise ValueError
    return _first(a[0]) if np.ndim(a) else a


def _type_of_total(a: Any) -> Any:
    return np.float64 if np.result_type(a) == np.float64 else np.int64


@_reduction(np.sum)
def _sum(a: Any) -> Any:
    return reduce(lambda s, x: s + x, _type_of_total(a)(0), a)


@_reduction(np.nansum)
def _nansum(a: Any) -> Any:
    return reduce(lambda s, x: s + x if x == x else s, _type_of_total(a)(0), a)


@_reduction(np.prod)
def _prod(a: Any) -> Any:
    return reduce(lambda s, x: s * x, _type_of_total(a)(1), a)


@_reduction(np.count_nonzero)
def _count_nonzero(a: Any) -> Any:
    return reduce(lambda count, x: count + int(x != 0), 0, a)


@_reduction(np.mean)
def _mean(a: Any) -> Any:
    return np.float64(total(float, a)) / np.size(a)


@_reduction(np.nanmean)
def _nanmean(a: Any) -> Any:
    return np.float64(_nansum(a)) / total(lambda x: float(x == x), a)


@array_form(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return np.mean(a, axis)
    a, weights = numbers(a), copied(weights, np.float64)
    if np.ndim(weights) == np.ndim(a):
        fits = np.shape(weights) == np.shape(a)
    elif np.ndim(weights) == 1 and axis is not None:
        a, axis = np.moveaxis(a, axis_of(a, axis), -1), -1
        fits = len(weights) == np.shape(a)[-1]
    else:
        fits = False
    if not fits:
        raise ValueError
    whole = np.sum(weights, axis)
    if np.any(whole == 0):
        raise ZeroDivisionError
    return np.sum(a * weights, axis) / whole


@array_form(np.var)
def _var(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    def whole(v: Any) -> Any:
        centre = _mean(v)
        return np.float64(total(lambda x: (x - centre) ** 2, v)) / max(np.size(v) - ddof, 0)

    return along(whole, a, axis, keepdims)


@array_form(np.std)
def _std(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return np.sqrt(np.var(a, axis, ddof=ddof, keepdims=keepdims))


def _max(a: Any) -> Any:
    return reduce(np.maximum, _first(a), a)


def _min(a: Any) -> Any:
    return reduce(np.minimum, _first(a), a)


def _register_extreme(whole: _Whole, step: Any, *originals: Any) -> None:
    @array_form(*originals)
    def form(a: Any, axis: Any = None, *, keepdims: Any = False, initial: Any = None) -> Any:
        if initial is None:
            return along(whole, a, axis, keepdims)
        return along(lambda v: reduce(step, np.result_type(a).type(initial), v), a, axis, keepdims)


_register_extreme(_max, np.maximum, np.max, np.amax)
_register_extreme(_min, np.minimum, np.min, np.amin)


@_reduction(np.nanmax)
def _nanmax(a: Any) -> Any:
    return reduce(np.fmax, _first(a), a)


@_reduction(np.nanmin)
def _nanmin(a: Any) -> Any:
    return reduce(np.fmin, _first(a), a)


@_reduction(np.ptp)
def _ptp(a: Any) -> Any:
    return _max(a) - _min(a)


@_reduction(np.any)
def _any(a: Any) -> Any:
    return reduce(lambda s, x: s | (x != 0), np.False_, a)


@_reduction(np.all)
def _all(a: Any) -> Any:
    return reduce(lambda s, x: s & (x != 0), np.True_, a)


def _position_of(wanted: Any, a: Any) -> Any:
    """The first match, where a NaN matches too."""

    def step(found: Any, x: Any) -> Any:
        position, is_found = found
        is_found = is_found | bool(x == wanted) | bool(x != x)
        return position + int(not is_found), is_found

    return np.int64(reduce(step, (0, False), a)[0])


@array_form(np.argmax)
def _argmax(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    one = None if axis is None else axis_of(a, axis)
    return along(lambda v: _position_of(_max(v), v), a, one, keepdims)


@array_form(np.argmin)
def _argmin(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    one = None if axis is None else axis_of(a, axis)
    return along(lambda v: _position_of(_min(v), v), a, one, keepdims)


@array_form(np.allclose)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> bool:
    return bool(np.all(np.isclose(a, b, rtol, atol)))


@array_form(np.array_equal)
def _array_equal(a1: Any, a2: Any) -> bool:
    a, b = numbers(a1), numbers(a2)
    if np.shape(a) != np.shape(b):
        return False
    return bool(reduce(lambda s, x, y: s & bool(x == y), True, a, b))


def _running(combine: Any, a: Any, axis: Any, kind: Any) -> Any:
    def change(line: Any) -> None:
        for i in range(1, len(line)):
            line[i] = combine(line[i - 1], line[i])

    totals = copied(flat(a) if axis is None else a, kind)
    for_each_line(change, 0 if axis is None else axis_of(totals, axis), totals)
    return totals


@array_form(np.cumsum)
def _cumsum(a: Any, axis: Any = None) -> Any:
    return _running(np.add, a, axis, _type_of_total(a))


@array_form(np.cumprod)
def _cumprod(a: Any, axis: Any = None) -> Any:
    return _running(np.multiply, a, axis, _type_of_total(a))


def _closed_type(ufunc: Any, a: Any) -> Any:
    kind = np.result_type(a).type
    if kind is np.bool_ or np.result_type(ufunc(kind(1), kind(1))) != kind:
        refuse("this ufunc changes the type of its array; convert that first")
    return kind


@array_form(np.ufunc.accumulate)
def _accumulate(ufunc: Any, array: Any, axis: Any = 0) -> Any:
    return _running(ufunc, array, axis_of(array, axis), _closed_type(ufunc, array))


@array_form(np.ufunc.reduce)
def _reduce(ufunc: Any, array: Any, axis: Any = 0) -> Any:
    _closed_type(ufunc, array)
    return along(lambda v: reduce(ufunc, _first(v), v[1:]), array, axis_of(array, axis))
