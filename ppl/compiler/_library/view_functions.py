"""The functions that give another view of an array's elements, or write to them in place."""

import dataclasses
import functools
import operator
from typing import Any

import numpy as np

from ppl.compiler._heap.functions import call_with_names
from ppl.compiler._staging import arrays, gathering, strided
from ppl.compiler._staging.calls import Calls, built_in
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Value, View
from ppl.numerics import fixed

_REORDERING = np.transpose, np.ndarray.transpose, np.swapaxes, np.moveaxis, np.expand_dims
_FLIPPING = np.flip, np.flipud, np.fliplr


def _view(stage: Stage, a: Value) -> View:
    view = arrays.as_operand(stage, a)
    if not isinstance(view, View):
        stage.refuse("this NumPy function compiles for arrays of one shape alone")
    return view


def _target(stage: Stage, a: Value) -> View:
    if not values.is_array(a):
        stage.refuse("it has NumPy write to what is no array; use `np.array`")
    return strided.view_of(stage, a)


def _reordered(function: Any, c: Calls, a: Value, /, *args: Value, **kwargs: Value) -> Value:
    stage, view = c.stage, _view(c.stage, a)
    options = [stage.call(Known(fixed), value) for value in (*args, *kwargs.values())]
    names, count = Known(" ".join(kwargs)), Known(len(view.shape))
    moves = stage.decide(_axes_after, Known(function), count, names, *options)
    steps = [
        Known(slice(None, None, -1 if (k, True) in moves else None)) for k in range(count.value)
    ]
    view = arrays.index(stage, view, values.sequence([*steps, values.NONE]))
    shape, strides = (tuple(own[k] for k, _ in moves) for own in (view.shape, view.strides))
    return dataclasses.replace(view, shape=shape, strides=strides)


def _axes_after(function: Any, count: int, names: str, *options: Any) -> tuple[Any, ...]:
    """For each axis of the result: which it was, or -1 if it is new, and whether it is reversed.

    That shows on an array whose axes have the lengths 2, 3 and so on.
    """
    example = np.empty(range(2, count + 2), bool)
    result = call_with_names(function, names.split(), [example, *options])
    return tuple((n - 2, step < 0) for n, step in zip(result.shape, result.strides, strict=True))


for _function in (*_REORDERING, *_FLIPPING):
    built_in(_function)(functools.partial(_reordered, _function))


@built_in(slice)
def _slice(c: Calls, first: Value, stop: Value | None = None, step: Value = values.NONE) -> Value:
    ends = (values.NONE, first) if stop is None else (first, stop)
    return values.sequence([*ends, step], slice)


@built_in(np.squeeze)
def _squeeze(c: Calls, a: Value) -> Value:
    stage, view = c.stage, _view(c.stage, a)
    if not all(isinstance(length, Known) for length in view.shape):
        stage.refuse("it squeezes an array whose shape changes during the run; index it")
    keys = [0 if stage.decide(operator.eq, n, values.ONE) else slice(None) for n in view.shape]
    return gathering.read(stage, view, values.sequence(map(Known, keys)))


@built_in(np.diagonal)
def _diagonal(c: Calls, a: Value) -> Value:
    stage, view = c.stage, _view(c.stage, a)
    if len(view.shape) != 2:
        stage.refuse("it takes the diagonal of what is no matrix; use `np.array`")
    length, stride = stage.call(Known(min), *view.shape), strided.add(stage, *view.strides)
    return dataclasses.replace(view, shape=(length,), strides=(stride,))


@built_in(np.fill_diagonal)
def _fill_diagonal(c: Calls, a: Value, val: Value) -> Value:
    arrays.assign(c.stage, _view(c.stage, _diagonal(c, _target(c.stage, a))), val)
    return values.NONE


@built_in(np.ndarray.fill)
def _fill(c: Calls, a: Value, value: Value) -> Value:
    if not values.is_number(value):
        c.stage.refuse("it fills an array with what is no number; assign to `a[:]`")
    arrays.assign(c.stage, _target(c.stage, a), value)
    return values.NONE


@built_in(np.ndarray.sort)
def _sort(c: Calls, a: Value) -> Value:
    view = _target(c.stage, a)
    arrays.assign(c.stage, view, c.stage.call(Known(np.sort), view))
    return values.NONE


@built_in(np.ufunc.at)
def _at(c: Calls, ufunc: Value, a: Value, indices: Value, b: Value) -> Value:
    stage, view = c.stage, _target(c.stage, a)

    def combine(old: Value, change: Value) -> Value:
        new = arrays.as_operand(stage, stage.call(ufunc, old, change))
        if values.kind_of(new) is not view.kind:
            stage.refuse("the result of `at` does not fit the type of its array; give it a `dtype`")
        return new

    gathering.write(stage, view, indices, b, combine)
    return values.NONE
