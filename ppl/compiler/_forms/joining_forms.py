"""The functions that join arrays. The number of those, and their lengths, may change."""

from typing import Any

import numpy as np

from ppl.compiler._forms.list_forms import mapped
from ppl.compiler._forms.loops import axis_of, flat, window, with_axis
from ppl.compiler._library.array_calls import array_form, own_type
from ppl.numerics import compiled_form_of, fixed, numbers, refuse


def _first(parts: Any) -> Any:
    if not len(parts):
        raise ValueError
    return parts[0]


def _joined(parts: Any, axis: Any) -> Any:
    first = _first(parts)
    axis, kind, length = axis_of(first, axis), np.result_type(first), 0
    before, after = np.shape(first)[:axis], np.shape(first)[axis + 1 :]
    for part in parts:
        shape = np.shape(part)
        if fixed(len(shape) != np.ndim(first)):
            raise ValueError
        if shape[:axis] != before or shape[axis + 1 :] != after:
            raise ValueError
        kind, length = np.result_type(kind, part), length + shape[axis]
    joined, start = np.empty((*before, length, *after), kind), 0
    for part in parts:
        joined[window(axis, start, np.shape(part)[axis])] = part
        start += np.shape(part)[axis]
    return joined


@compiled_form_of(np.concatenate)
def _concatenate(arrays: Any, /, axis: Any = 0) -> Any:
    if axis is None:
        return _joined(mapped(flat, arrays), 0)
    return _joined(mapped(numbers, arrays), axis)


@array_form(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    if axis is None:
        return _joined((flat(arr), flat(values)), 0)
    return _joined((numbers(arr), numbers(values)), axis)


@array_form(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    a, axis = with_axis(arr, axis)
    if isinstance(obj, slice) or np.ndim(obj) or np.result_type(obj) != np.int64:
        refuse("`np.insert` compiles for one position")
    shape, new = np.shape(a), np.atleast_1d(values)
    if np.ndim(new) > len(shape):
        refuse("it inserts an array with more axes than its place has; drop those")
    if not -shape[axis] <= obj <= shape[axis]:
        raise IndexError
    if np.result_type(a) == np.int64 and not np.all(np.abs(new) < 2.0**63):
        raise ValueError
    new = np.moveaxis(new[(None,) * (len(shape) - np.ndim(new))], 0, axis)
    at, count = obj + shape[axis] if obj < 0 else obj, np.shape(new)[axis]
    longer = np.empty((*shape[:axis], shape[axis] + count, *shape[axis + 1 :]), own_type(a))
    longer[window(axis, 0, at)] = a[window(axis, 0, at)]
    longer[window(axis, at, count)] = new
    longer[window(axis, at + count, shape[axis] - at)] = a[window(axis, at, shape[axis] - at)]
    return longer


def _as_layer(a: Any) -> Any:
    return numbers(a)[None] if np.ndim(a) else np.atleast_1d(a)


@compiled_form_of(np.stack)
def _stack(arrays: Any, axis: Any = 0) -> Any:
    return np.moveaxis(_joined(mapped(_as_layer, arrays), 0), 0, axis)


def _as_vector(a: Any) -> Any:
    return np.atleast_1d(a)


@compiled_form_of(np.hstack)
def _hstack(tup: Any) -> Any:
    parts = mapped(_as_vector, tup)
    return _joined(parts, int(np.ndim(_first(parts)) > 1))


def _as_rows(a: Any) -> Any:
    return np.atleast_2d(a)


@compiled_form_of(np.vstack)
def _vstack(tup: Any) -> Any:
    return _joined(mapped(_as_rows, tup), 0)


def _as_columns(a: Any) -> Any:
    return numbers(a) if np.ndim(a) > 1 else np.atleast_2d(a).T


@compiled_form_of(np.column_stack)
def _column_stack(tup: Any) -> Any:
    return _joined(mapped(_as_columns, tup), 1)


@array_form(np.atleast_2d)
def _atleast_2d(a: Any) -> Any:
    return numbers(a) if np.ndim(a) > 1 else np.atleast_1d(a)[None]
