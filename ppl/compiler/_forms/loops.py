"""The loops over elements and axes that the forms share.

In a form no index is checked, and only a literal one may be negative.
"""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ppl.numerics import each, fixed, numbers, pure, reduce, refuse


def total(function: Any, *arrays: Any) -> Any:
    # Adding to -0.0 changes nothing, so for single numbers it costs nothing.
    return reduce(lambda so_far, *items: so_far + function(*items), -0.0, *arrays)


def copied(a: Any, kind: Any = None) -> Any:
    """An array of the particle's own, also if `a` is data."""
    return each(lambda x: x if kind is None else kind(x), a)


def vector(a: Any) -> Any:
    a = numbers(a)
    if np.ndim(a) != 1:
        refuse("this NumPy function compiles for vectors alone; use a loop")
    return a


def flat(a: Any) -> Any:
    """The elements as a vector, which may be `a` itself."""
    a = numbers(a)
    if np.ndim(a) <= 1:
        return np.atleast_1d(a)
    items = np.empty(np.size(a), np.result_type(a))

    def put(position: int, x: Any) -> int:
        items[position] = x
        return position + 1

    reduce(put, 0, a)
    return items


def grids(shape: Any) -> Any:
    """The indices of each axis, shaped to broadcast against each other."""
    axes = len(shape)
    return [np.arange(n)[(slice(None),) + (None,) * (axes - 1 - k)] for k, n in enumerate(shape)]


def axis_of(a: Any, axis: Any) -> int:
    """Counted from 0."""
    return normalize_axis_index(fixed(axis), np.ndim(a))


def with_axis(a: Any, axis: Any) -> tuple[Any, int]:
    """For None, NumPy takes the elements as a vector."""
    return (flat(a), 0) if axis is None else (numbers(a), axis_of(a, axis))


def window(axis: int, start: int, count: int) -> Any:
    """The index of so many positions along the axis."""
    return (slice(None),) * axis + (slice(start, start + count),)


def along(whole: Any, a: Any, axis: Any, keepdims: Any = False) -> Any:
    """`whole` of each part of `a` that lies along the axis, or the axes."""
    a = numbers(a)
    if not np.ndim(a) or (axis is None and not fixed(keepdims)):
        if axis is not None:
            refuse("it reduces an axis of a single number")
        return whole(a)
    kept, reduced = _kept_and_reduced(np.ndim(a), fixed(axis))
    moved = np.transpose(a, kept + reduced)
    result = each(lambda *at: whole(moved[at]), *grids(np.shape(moved)[: len(kept)]))
    if not fixed(keepdims):
        return result
    return np.expand_dims(result, reduced) if kept else np.expand_dims([result], reduced[1:])


@pure
def _kept_and_reduced(axes: int, axis: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    reduced = range(axes) if axis is None else normalize_axis_tuple(axis, axes)
    return tuple(k for k in range(axes) if k not in reduced), tuple(sorted(reduced))


def for_each_line(change: Any, axis: Any, *arrays: Any) -> None:
    """`change` the vectors that lie along the axis, in arrays of one shape."""
    moved = [np.moveaxis(a, axis, -1) for a in arrays]
    reduce(lambda _, *at: change(*[a[at] for a in moved]), None, *grids(np.shape(moved[0])[:-1]))
