"""The functions that pick, count and repeat elements."""

import math
from typing import Any

import numpy as np

from ppl.compiler._forms.loops import copied, flat, grids, vector, with_axis
from ppl.compiler._library.array_calls import array_form, own_type, seldom
from ppl.numerics import compiled_form_of, each, fixed, numbers, pure, reduce, refuse


def _integers(given: Any) -> Any:
    if np.result_type(given) != np.int64:
        refuse("this NumPy function compiles for integers here; convert them")
    return given


def _position(index: Any, length: int) -> Any:
    if not -length <= index < length:
        raise IndexError
    return index + length if index < 0 else index


def _picked(a: Any, axis: int, positions: Any) -> Any:
    part = a[(slice(None),) * axis + (positions,)]
    return part if np.ndim(positions) else copied(part)


@array_form(np.take)
def _take(a: Any, indices: Any, axis: Any = None) -> Any:
    a, axis = with_axis(a, axis)
    return _picked(a, axis, each(lambda i: _position(i, np.shape(a)[axis]), _integers(indices)))


@array_form(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: Any) -> Any:
    if not isinstance(arr, np.ndarray) or not isinstance(indices, np.ndarray):
        refuse("`np.take_along_axis` needs arrays")
    a, axis = with_axis(arr, axis)
    if np.ndim(indices) != np.ndim(a):
        raise ValueError
    at, others = each(lambda i: _position(i, a.shape[axis]), _integers(indices)), grids(a.shape)
    return a[(*others[:axis], at, *others[axis + 1 :])]


@array_form(np.ix_)
def _ix(*args: Any) -> Any:
    def grid(k: int) -> Any:
        given = vector(args[k])
        positions = np.flatnonzero(given) if given.dtype == np.bool_ else _integers(given)
        return positions[(None,) * k + (slice(None),) + (None,) * (len(args) - 1 - k)]

    return tuple([grid(k) for k in range(len(args))])


@array_form(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if np.ndim(shift) or np.ndim(axis) or (axis is None and np.ndim(a) != 1):
        return _rearranged(np.roll, a, shift, axis)
    a, axis = with_axis(a, axis)
    length = np.shape(a)[axis]
    return _picked(a, axis, each(lambda i: (i - shift) % length, np.arange(length)))


@pure
def _kept(length: int, gone: Any) -> Any:
    return np.delete(np.arange(length), gone)


@compiled_form_of(_kept)
def _changing_kept(length: int, gone: Any) -> Any:
    if not isinstance(gone, slice) and not np.ndim(gone):
        position = _position(_integers(gone), length)
        return each(lambda i: i + int(i >= position), np.arange(length - 1))
    stays = copied(np.ones(length, bool))
    if isinstance(gone, slice):
        stays[gone] = False
    elif np.result_type(gone) == np.bool_:
        if len(vector(gone)) != length:
            raise ValueError
        stays[:] = np.logical_not(gone)
    elif np.size(gone):
        stays[each(lambda i: _position(i, length), _integers(gone))] = False
    return np.flatnonzero(stays)


@array_form(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    a, axis = with_axis(arr, axis)
    return _picked(a, axis, _kept(np.shape(a)[axis], obj))


@pure
def _sources(function: Any, shape: Any, *args: Any, **options: Any) -> Any:
    """For each element of the function's result, its position in the flattened argument."""
    return function(np.arange(math.prod(shape)).reshape(shape), *args, **options)


@compiled_form_of(_sources)
def _changing_sources(*args: Any, **options: Any) -> Any:
    refuse("it rearranges an array in a way that changes during the run; use a loop")


def _rearranged(function: Any, a: Any, *args: Any) -> Any:
    return flat(a)[_sources(function, np.shape(a), *args)]


@array_form(np.tile)
def _tile(A: Any, reps: Any) -> Any:
    a, counts = np.atleast_1d(A), tuple(_integers(reps)) if np.ndim(reps) else (_integers(reps),)
    a = a[(None,) * (len(counts) - np.ndim(a))]
    counts = (1,) * (np.ndim(a) - len(counts)) + counts
    if min(counts) < 0:
        raise ValueError
    positions = grids([n * count for n, count in zip(np.shape(a), counts, strict=True)])
    return a[tuple([at % max(n, 1) for at, n in zip(positions, np.shape(a), strict=True)])]


@pure
def _repeated(length: int, repeats: Any) -> Any:
    return np.repeat(np.arange(length), repeats)


@compiled_form_of(_repeated)
def _changing_repeated(length: int, repeats: Any) -> Any:
    counts = vector(np.atleast_1d(_integers(repeats)))
    if np.any(counts < 0) or len(counts) not in (1, length):
        raise ValueError
    is_one = len(counts) == 1
    positions, done = np.empty(counts[0] * length if is_one else np.sum(counts), np.int64), 0
    for i in range(length):
        for _ in range(counts[0 if is_one else i]):
            positions[done] = i
            done += 1
    return positions


@array_form(np.repeat)
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = with_axis(a, axis)
    return _picked(a, axis, _repeated(np.shape(a)[axis], repeats))


@array_form(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> Any:
    if fixed(mode) in ("edge", "reflect", "symmetric", "wrap") and constant_values is None:
        return _rearranged(np.pad, array, pad_width, mode)
    a, value = numbers(array), 0 if constant_values is None else constant_values
    if mode != "constant" or np.ndim(value) or np.result_type(a, value) != np.result_type(a):
        refuse("this way of padding has no compiled form")
    widths = _widths(_integers(pad_width), np.ndim(a))
    if min([min(pair) for pair in widths]) < 0:
        raise ValueError
    ends = [(before, before + n, after) for (before, after), n in zip(widths, a.shape, strict=True)]
    padded = np.empty([stop + after for _, stop, after in ends], own_type(a))
    padded[...] = value
    padded[tuple([slice(start, stop) for start, stop, _ in ends])] = a
    return padded


def _widths(given: Any, axes: int) -> Any:
    """Before and after each axis."""
    if np.ndim(given) not in (0, 1, 2) or not axes:
        refuse("this way of padding has no compiled form")
    rows = given if np.ndim(given) == 2 else [given if np.ndim(given) else [given]]
    if len(rows) not in (1, axes) or len(rows[0]) not in (1, 2):
        raise ValueError
    return [(rows[k % len(rows)][0], rows[k % len(rows)][-1]) for k in range(axes)]


@array_form(np.ndarray.flatten)
def _flatten(a: Any) -> Any:
    return flat(a) if np.ndim(a) > 1 else copied(a)


@array_form(np.ndarray.item)
def _item(a: Any) -> Any:
    if np.size(a) != 1:
        raise ValueError
    return a[(0,) * np.ndim(a)].item()


@pure
def _number_of_bins(codes: Any, minlength: Any) -> int:
    return len(np.bincount(codes, minlength=minlength or 0))


@compiled_form_of(_number_of_bins)
def _changing_number_of_bins(codes: Any, minlength: Any) -> int:
    needed = reduce(lambda most, code: max(most, int(code) + 1), 0, codes)
    if minlength is None:
        return int(needed)
    if needed > minlength:
        seldom()  # Whoever gives a `minlength` mostly means it to be the length.
        return int(needed)
    return int(minlength)


@array_form(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: Any = None) -> Any:
    codes = vector(_integers(x))
    if minlength is not None and _integers(minlength) < 0:
        raise ValueError
    counts = np.zeros(_number_of_bins(x, minlength), int if weights is None else float)
    amounts = None if weights is None else vector(weights)
    if amounts is not None and len(amounts) != len(codes):
        raise ValueError
    for i, code in enumerate(codes):
        if code < 0:
            raise ValueError
        counts[code] += 1 if amounts is None else amounts[i]
    return counts


@array_form(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    return np.full(np.shape(a), fill_value, own_type(a) if dtype is None else dtype)


@array_form(np.arange)
def _arange(start: Any, stop: Any = None, step: Any = 1) -> Any:
    first, end = (0, start) if stop is None else (start, stop)
    if np.result_type(first, end, step) == np.float64:
        steps, spacing = (end - first) / step, (first + step) - first
        if not (abs(steps) < 2.0**62 and math.isfinite(step)):
            raise ValueError
        return each(lambda i: np.float64(first + i * spacing), np.arange(math.ceil(steps)))
    integers = range(first, end, step)
    counted = np.empty(len(integers), np.int64)
    for i, integer in enumerate(integers):
        counted[i] = integer
    return counted


@array_form(np.eye)
def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    matrix = np.zeros((N, N if M is None else M), dtype)
    np.fill_diagonal(matrix[max(-k, 0) :, max(k, 0) :], 1)
    return matrix


@array_form(np.identity)
def _identity(n: Any, dtype: Any = float) -> Any:
    return _eye(n, dtype=dtype)


@array_form(np.flatnonzero)
def _flatnonzero(a: Any) -> Any:
    found = np.empty(np.count_nonzero(a), np.int64)

    def note(counts: Any, x: Any) -> Any:
        seen, kept = counts
        if x != 0:
            found[kept] = seen
        return seen + 1, kept + int(x != 0)

    reduce(note, (0, 0), a)
    return found


@array_form(np.nonzero, np.ndarray.nonzero)
def _nonzero(a: Any) -> Any:
    if np.ndim(a) not in (1, 2):
        refuse("it looks for the true elements of what is no vector or matrix")
    flat = np.flatnonzero(a)
    return (flat,) if np.ndim(a) == 1 else (flat // np.shape(a)[1], flat % np.shape(a)[1])


@array_form(np.argwhere)
def _argwhere(a: Any) -> Any:
    return np.column_stack(np.nonzero(a))
