"""Grids, differences, integrals, convolutions and polynomials."""

from typing import Any

import numpy as np

from ppl.compiler._forms.loops import axis_of, copied, total, vector
from ppl.compiler._library.array_calls import array_form
from ppl.numerics import each, fixed, numbers, reduce, refuse


@array_form(np.linspace)
def _linspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True) -> Any:
    if np.ndim(start) or np.ndim(stop):
        refuse("`np.linspace` compiles between two numbers")
    if num < 0:
        raise ValueError
    steps = num - 1 if endpoint else num
    step = (float(stop) - float(start)) / max(steps, 1)
    return each(lambda i: np.float64(stop) if 0 < i == steps else i * step + start, np.arange(num))


@array_form(np.diff)
def _diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    if not 0 < fixed(n) < 8:
        refuse("`np.diff` compiles for low orders")
    axis = axis_of(a, axis)
    if prepend is not None or append is not None:
        shape = (*np.shape(a)[:axis], 1, *np.shape(a)[axis + 1 :])
        given = [part for part in (prepend, a, append) if part is not None]
        a = np.concatenate([p if np.ndim(p) else np.full(shape, p) for p in given], axis)
    a, whole = numbers(a), (slice(None),) * axis
    later, earlier = a[(*whole, slice(1, None))], a[(*whole, slice(-1))]
    change = later != earlier if np.result_type(a) == np.bool_ else later - earlier
    return change if fixed(n) == 1 else np.diff(change, n - 1, axis)


@array_form(np.gradient)
def _gradient(f: Any, spacing: Any = 1.0) -> Any:
    if np.ndim(spacing) or np.result_type(f) == np.bool_:
        refuse("`np.gradient` compiles for numbers on an even grid")
    heights, last = vector(f), len(f) - 1
    if last < 1:
        raise ValueError

    def slope(i: int) -> Any:
        left, right = max(i - 1, 0), min(i + 1, last)
        return np.float64(float(heights[right]) - heights[left]) / ((right - left) * spacing)

    return each(slope, np.arange(len(f)))


@array_form(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0) -> Any:
    y, widths = vector(y), dx if x is None else np.diff(vector(x))
    if np.ndim(dx):
        refuse("`np.trapezoid` compiles with a number for `dx`")
    return np.float64(total(lambda d, a, b: d * (a + b) / 2.0, widths, y[1:], y[:-1]))


@array_form(np.convolve)
def _convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    a, v, kind = vector(a), vector(v), np.result_type(a, v).type
    short, long = min(len(a), len(v)), max(len(a), len(v))
    if not short or fixed(mode) not in ("full", "same", "valid"):
        raise ValueError
    skipped = 0 if mode == "full" else (short - 1) // 2 if mode == "same" else short - 1
    count = long if mode == "same" else long + short - 1 - 2 * skipped

    def one(k: int) -> Any:
        result = kind(0)
        for j in range(max(k - len(v) + 1, 0), min(k + 1, len(a))):
            result += a[j] * v[k - j]
        return result

    return each(lambda i: one(i + skipped), np.arange(count))


@array_form(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    p, kind = vector(p), np.result_type(p, x).type
    if not len(p):
        raise ValueError
    return each(lambda at: reduce(lambda y, c: y * at + c, kind(0), p), copied(x, kind))
