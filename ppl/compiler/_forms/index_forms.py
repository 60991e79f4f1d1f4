"""The functions that pick, count, repeat and join elements."""

import math
from typing import Any

import numpy as np

from ppl.compiler._forms.loops import axis_of, copied, flat, vector
from ppl.numerics import compiled_form_of, each, fixed, numbers, pure, reduce, refuse


def _integers(given: Any) -> Any:
    if np.result_type(given) != np.int64:
        refuse("this NumPy function compiles for integers here; convert them")
    return given


def _position(index: Any, length: int) -> Any:
    if not -length <= index < length:
        raise IndexError
    return index + length if index < 0 else index


def _with_axis(a: Any, axis: Any) -> tuple[Any, int]:
    """For None, NumPy takes the elements as a vector."""
    return (flat(a), 0) if axis is None else (numbers(a), axis_of(a, axis))


def _picked(a: Any, axis: int, positions: Any) -> Any:
    part = a[(slice(None),) * axis + (positions,)]
    return part if np.ndim(positions) else copied(part)


@compiled_form_of(np.take)
def _take(a: Any, indices: Any, axis: Any = None) -> Any:
    a, axis = _with_axis(a, axis)
    return _picked(a, axis, each(lambda i: _position(i, np.shape(a)[axis]), _integers(indices)))


@compiled_form_of(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if np.ndim(shift) or np.ndim(axis) or (axis is None and np.ndim(a) != 1):
        return _rearranged(np.roll, a, shift, axis)
    a, axis = _with_axis(a, axis)
    length = np.shape(a)[axis]
    return _picked(a, axis, each(lambda i: (i - shift) % length, np.arange(length)))


@compiled_form_of(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    if isinstance(obj, slice) or np.ndim(obj):
        return _rearranged(np.delete, arr, obj, axis)
    a, axis = _with_axis(arr, axis)
    gone = _position(_integers(obj), np.shape(a)[axis])
    return _picked(a, axis, each(lambda i: i + int(i >= gone), np.arange(np.shape(a)[axis] - 1)))


@pure
def _sources(function: Any, shape: Any, *args: Any, **options: Any) -> Any:
    """For each element of the function's result, its position in the flattened argument."""
    return function(np.arange(math.prod(shape)).reshape(shape), *args, **options)


@compiled_form_of(_sources)
def _changing_sources(*args: Any, **options: Any) -> Any:
    refuse("it rearranges an array in a way that changes during the run; use a loop")


def _rearranged(function: Any, a: Any, *args: Any) -> Any:
    return flat(a)[_sources(function, np.shape(a), *args)]


@compiled_form_of(np.tile)
def _tile(A: Any, reps: Any) -> Any:
    return _rearranged(np.tile, A, reps)


@compiled_form_of(np.repeat)
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    return _rearranged(np.repeat, a, repeats, axis)


@compiled_form_of(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> Any:
    if fixed(mode) in ("edge", "reflect", "symmetric", "wrap") and constant_values is None:
        return _rearranged(np.pad, array, pad_width, mode)
    value, items = 0 if constant_values is None else constant_values, flat(array)
    if mode != "constant" or np.ndim(value) or np.result_type(items, value) != items.dtype:
        refuse("this way of padding has no compiled form")
    sources = _sources(np.pad, np.shape(array), pad_width, constant_values=-1)
    return each(lambda j: items.dtype(value) if j < 0 else items[j], sources)


@compiled_form_of(np.ndarray.flatten)
def _flatten(a: Any) -> Any:
    return flat(a) if np.ndim(a) > 1 else copied(a)


@compiled_form_of(np.ndarray.item)
def _item(a: Any) -> Any:
    if np.size(a) != 1:
        raise ValueError
    return a[(0,) * np.ndim(a)].item()


@compiled_form_of(np.ndarray.tolist)
def _tolist(a: Any) -> Any:
    return [part.tolist() if np.ndim(a) > 1 else part.item() for part in a]


@compiled_form_of(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    """Whoever gives a `minlength` means it to be the length. If it is not, a task takes over."""
    codes = vector(_integers(x))
    length = minlength if fixed(minlength != 0) else int(np.max(codes)) + 1
    counts = np.zeros(length, int if weights is None else float)
    amounts = None if weights is None else vector(weights)
    if amounts is not None and len(amounts) != len(codes):
        raise ValueError
    for i, code in enumerate(codes):
        if not 0 <= code < length:
            raise ValueError
        counts[code] += 1 if amounts is None else amounts[i]
    return counts


@compiled_form_of(np.concatenate)
def _concatenate(arrays: Any, axis: Any = 0) -> Any:
    parts = [flat(part) if axis is None else numbers(part) for part in arrays]
    axis = 0 if axis is None else axis_of(parts[0], axis)
    before, after = np.shape(parts[0])[:axis], np.shape(parts[0])[axis + 1 :]
    for part in parts:
        if np.ndim(part) != np.ndim(parts[0]):
            raise ValueError
    length = sum([np.shape(part)[axis] for part in parts])
    joined, start = np.empty((*before, length, *after), np.result_type(*parts)), 0
    for part in parts:
        shape = np.shape(part)
        if shape[:axis] != before or shape[axis + 1 :] != after:
            raise ValueError
        joined[(slice(None),) * axis + (slice(start, start + shape[axis]),)] = part
        start += shape[axis]
    return joined


@compiled_form_of(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate((arr, values), axis)


@compiled_form_of(np.stack)
def _stack(arrays: Any, axis: Any = 0) -> Any:
    return np.moveaxis(np.array([numbers(array) for array in arrays]), 0, axis)


@compiled_form_of(np.hstack)
def _hstack(tup: Any) -> Any:
    parts = [np.atleast_1d(part) for part in tup]
    return np.concatenate(parts, int(np.ndim(parts[0]) > 1))


@compiled_form_of(np.vstack)
def _vstack(tup: Any) -> Any:
    return np.concatenate([np.atleast_2d(part) for part in tup])


@compiled_form_of(np.column_stack)
def _column_stack(tup: Any) -> Any:
    return np.concatenate([p if np.ndim(p) > 1 else np.atleast_2d(p).T for p in tup], 1)


@compiled_form_of(np.atleast_2d)
def _atleast_2d(a: Any) -> Any:
    return numbers(a) if np.ndim(a) > 1 else np.atleast_1d(a)[None]


@compiled_form_of(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    return np.full(np.shape(a), fill_value, np.result_type(a) if dtype is None else dtype)


@compiled_form_of(np.arange)
def _arange(start: Any, stop: Any = None, step: Any = 1) -> Any:
    first, end = (0, start) if stop is None else (start, stop)
    if np.result_type(first, end, step) != np.int64:
        refuse("it makes a range of floats")
    integers = range(first, end, step)
    counted = np.empty(len(integers), np.int64)
    for i, integer in enumerate(integers):
        counted[i] = integer
    return counted


@compiled_form_of(np.flatnonzero)
def _flatnonzero(a: Any) -> Any:
    found = np.empty(np.count_nonzero(a), np.int64)

    def note(counts: Any, x: Any) -> Any:
        seen, kept = counts
        if x != 0:
            found[kept] = seen
        return seen + 1, kept + int(x != 0)

    reduce(note, (0, 0), a)
    return found


@compiled_form_of(np.nonzero, np.ndarray.nonzero)
def _nonzero(a: Any) -> Any:
    if np.ndim(a) not in (1, 2):
        refuse("it looks for the true elements of what is no vector or matrix")
    flat = np.flatnonzero(a)
    return (flat,) if np.ndim(a) == 1 else (flat // np.shape(a)[1], flat % np.shape(a)[1])
