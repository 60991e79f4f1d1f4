"""Sorting, and searching in what is sorted."""

import bisect
import math
from typing import Any

import numpy as np

from ppl.compiler._forms.loops import along, axis_of, copied, flat, for_each_line, vector
from ppl.compiler._library.array_calls import array_form, seldom
from ppl.numerics import compiled_form_of, each, fixed, numbers, pure, reduce, refuse

_TIES = 'the order that NumPy gives equal items depends on the processor; use `kind="stable"`'


def _precedes(x: Any, y: Any) -> Any:
    """NaN comes last."""
    return (x < y) | ((x == x) & (y != y))


def _each_pair(holds: Any, items: Any) -> bool:
    """Of neighbours."""
    return bool(reduce(lambda s, x, y: s & holds(x, y), np.True_, items[:-1], items[1:]))


def _merge_exchange(count: int, put_in_order: Any) -> None:
    """Batcher's sort. Its pairs do not depend on the values, so it vectorises."""
    run = 1
    while run < count:
        gap = run
        while gap:
            for start in range(gap & (run - 1), count - gap, 2 * gap):
                if start ^ (start + gap) < 2 * run:
                    for i in range(start, min(start + gap, count - gap)):
                        put_in_order(i, i + gap)
            gap >>= 1
        run *= 2


@array_form(np.sort)
def _sort(a: Any, axis: Any = -1) -> Any:
    def change(line: Any) -> None:
        def put_in_order(i: int, j: int) -> None:
            x, y = line[i], line[j]
            line[i], line[j] = (y, x) if (y < x) | (x != x) else (x, y)

        _merge_exchange(len(line), put_in_order)

    items = copied(flat(a) if axis is None else a)
    for_each_line(change, 0 if axis is None else axis_of(items, axis), items)
    return items


@array_form(np.argsort)
def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    is_stable = (fixed(kind), fixed(stable)) in (
        ("stable", None),
        ("mergesort", None),
        (None, True),
    )
    if not is_stable and kind is not None:
        refuse(_TIES)

    def change(line: Any, order: Any) -> None:
        def put_in_order(i: int, j: int) -> None:
            x, y, m, n = line[i], line[j], order[i], order[j]
            swaps = _precedes(y, x) | (~_precedes(x, y) & (n < m))
            line[i], line[j], order[i], order[j] = (y, x, n, m) if swaps else (x, y, m, n)

        for i in range(len(order)):
            order[i] = i
        _merge_exchange(len(line), put_in_order)
        if not is_stable and not _each_pair(_precedes, line):
            seldom()
            refuse(_TIES)

    items = copied(a)
    positions = np.empty(np.shape(items), int)
    for_each_line(change, axis_of(items, axis), items, positions)
    return positions


@array_form(np.unique)
def _unique(
    ar: Any, return_index: Any = False, return_inverse: Any = False, return_counts: Any = False
) -> Any:
    items, has_order = flat(ar), fixed(return_index) or fixed(return_inverse)
    order: Any = np.argsort(items, stable=True) if has_order else None
    ranked = items[order] if has_order else np.sort(items)
    is_new = np.empty(len(items), bool)
    is_new[:1], is_new[1:] = True, each(_precedes, ranked[:-1], ranked[1:])
    starts = np.flatnonzero(is_new)
    found: Any = (ranked[starts],)
    if fixed(return_index):
        found += (order[starts],)
    if fixed(return_inverse):
        if np.ndim(ar) != 1:
            refuse("the inverse of `np.unique` compiles for vectors")
        inverse = np.empty(len(items), np.int64)
        inverse[order] = np.cumsum(is_new) - 1
        found += (inverse,)
    if fixed(return_counts):
        found += (np.diff(starts, append=len(items)),)
    return found if len(found) > 1 else found[0]


def _sorted_floats(a: Any) -> Any:
    if np.size(a) == 0:
        raise ValueError
    return np.sort(copied(a, np.float64), None)


@array_form(np.median)
def _median(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    def whole(v: Any) -> Any:
        if np.size(v) == 0:
            return np.float64(math.nan)
        items, half = _sorted_floats(v), np.size(v) // 2
        middle = items[half] if np.size(v) % 2 else (items[half - 1] + items[half]) / 2
        return middle if items[-1] == items[-1] else items[-1]

    return along(whole, a, axis, keepdims)


@array_form(np.quantile)
def _quantile(a: Any, q: Any) -> Any:
    if np.result_type(q) != np.float64 or np.result_type(a) == np.bool_:
        refuse("`np.quantile` compiles for floats; convert them with `float`")
    items, last = _sorted_floats(a), np.size(a) - 1

    def one(level: Any) -> Any:
        if not 0 <= level <= 1:
            raise ValueError
        below = int(level * last)
        low, high, share = items[below], items[min(below + 1, last)], level * last - below
        value = low + (high - low) * share if share < 0.5 else high - (high - low) * (1 - share)
        return value if items[-1] == items[-1] else items[-1]

    return each(one, q)


@array_form(np.percentile)
def _percentile(a: Any, q: Any) -> Any:
    return np.quantile(a, np.divide(q, 100))


def _count_before(is_before: Any, count: int) -> int:
    """By bisection. It takes as many turns for every particle, so that it vectorises."""
    low, high, turns = 0, count, count
    while turns:
        middle = min((low + high) >> 1, count - 1)
        low, high = (middle + 1, high) if is_before(middle) else (low, middle)
        turns >>= 1
    return low


@compiled_form_of(bisect.bisect_left)
def _bisect_left(a: Any, x: Any) -> int:
    return _count_before(lambda i: a[i] < x, len(a))


@compiled_form_of(bisect.bisect_right)
def _bisect_right(a: Any, x: Any) -> int:
    return _count_before(lambda i: not x < a[i], len(a))


@pure
def _is_sorted(a: Any) -> bool:
    return not np.any(_precedes(np.asarray(a)[1:], np.asarray(a)[:-1]))


@compiled_form_of(_is_sorted)
def _is_sorted_by_pairs(a: Any) -> bool:
    return _each_pair(lambda x, y: ~_precedes(y, x), vector(a))


@array_form(np.searchsorted)
def _searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    # Among items that are out of order, what NumPy finds depends on the previous search.
    if fixed(side) not in ("left", "right") or (np.ndim(v) and not _is_sorted(a)):
        raise ValueError
    items = vector(a)

    def one(x: Any) -> Any:
        if side == "left":
            return _count_before(lambda i: _precedes(items[i], x), len(items))
        return _count_before(lambda i: ~_precedes(x, items[i]), len(items))

    return each(lambda x: np.int64(one(x)), v)


@array_form(np.digitize)
def _digitize(x: Any, bins: Any, right: Any = False) -> Any:
    side: Any = "left" if fixed(right) else "right"
    edges, rises = vector(bins), _is_sorted(bins)
    if not (rises or _is_sorted(bins[::-1])) or np.any(np.isnan(bins)):
        raise ValueError

    def one(value: Any) -> Any:
        if rises:
            return np.searchsorted(edges, value, side)
        return len(edges) - np.searchsorted(edges[::-1], value, side)

    return each(one, x)


@array_form(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    knots, heights = vector(xp), vector(fp)
    last = len(knots) - 1
    if len(heights) != len(knots) or last < 0 or not _is_sorted(xp) or knots[-1] != knots[-1]:
        raise ValueError
    below, above = heights[0] if left is None else left, heights[-1] if right is None else right

    def one(at: float) -> float:
        j = max(_count_before(lambda i: knots[i] <= at, len(knots)) - 1, 0)
        x0, x1 = float(knots[j]), float(knots[min(j + 1, last)])
        y0, y1 = float(heights[j]), float(heights[min(j + 1, last)])
        slope = (y1 - y0) / (x1 - x0)
        value = slope * (at - x0) + y0
        if value != value:  # As NumPy does, for infinite heights.
            value = slope * (at - x1) + y1
            value = y0 if value != value and y0 == y1 else value
        value = y0 if at == x0 or j == last else value if at == at else math.nan
        return float(below) if at < knots[0] else float(above) if at > knots[-1] else value

    return each(lambda at: np.float64(one(float(at))), x)


@array_form(np.isin)
def _isin(element: Any, test_elements: Any) -> Any:
    options = numbers(test_elements)
    if not np.ndim(element):
        refuse("`np.isin` of a number is an array with no axes; use `in`")
    return each(lambda x: reduce(lambda s, y: s | (x == y), np.False_, options), element)
