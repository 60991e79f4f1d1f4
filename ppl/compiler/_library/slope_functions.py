"""Chains a hand-coded gradient into a compiled one. No array is copied to Python or back."""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.compiler._forms.loops import total
from ppl.compiler._gradients import controls, operations
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._staging import iteration, strided
from ppl.compiler._staging.calls import Calls, built_in
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Scalar, Value, View
from ppl.numerics import Array, forms


@built_in(forms.is_differentiated, raw=True)
def _is_differentiated(c: Calls) -> Value:
    return Known(c.stage.plan.density is not None)


@built_in(forms.with_slopes, raw=True)
def _with_slopes(c: Calls, function: Value, data: Value, *arguments: Value) -> Value:
    """Its derivative is that of the slopes times the arguments, a sum that is never worked out."""
    stage, sent, pairs = c.stage, list[Value](), list[tuple[View, View]]()
    for argument in arguments:
        if isinstance(argument, Scalar) or getattr(argument, "storage", None):
            pairs.append(pair := (_outside_heap(stage, argument), _outside_heap(stage, argument)))
            if isinstance(argument, View):
                strided.copy_elements(stage, pair[0], argument)
            else:
                strided.store(stage, pair[0], [], argument)
            addresses = _address(stage, pair[0], False), _address(stage, pair[1], True)
            argument = values.sequence([*addresses, *pair[0].shape])
        sent.append(argument)
    places = Known(
        "".join("01"[own is not given] for own, given in zip(sent, arguments, strict=True))
    )
    value = stage.copy(Known(0.0))
    with stage.option(controls.IS_REAL):
        given = *iteration.unpack(stage, data), *sent
        answer = stage.call_python(
            Known(_call), function, places, *given, gives=float, is_remembered=False
        )
        stage.emit(ir.Assign(value.var, stage.atom(answer)))
    linear: Value = Known(0.0)
    for own, slopes in pairs:
        linear = stage.compute(ops.ADD, linear, stage.call(Known(_inner), own, slopes))
    return stage.compute(operations.WITH_SLOPE, value, linear)


def _inner(a: Any, b: Any) -> Any:
    return total(lambda x, y: x * y, a, b)


def _outside_heap(stage: Stage, like: Value) -> View:
    shape = values.shape_of(like)
    if not all(isinstance(length, Known) for length in shape):
        stage.refuse("a hand-coded gradient is given an array whose length changes")
    size, *strides = strided.row_major(stage, shape, values.ONE)
    stage.emit(ir.Fresh(storage := ir.Var(float, size=stage.atom(size))))
    return View(float, storage, values.ZERO, tuple(shape), tuple(strides))


def _address(stage: Stage, array: View, is_written: bool) -> Scalar:
    assert array.storage is not None
    stage.emit(ir.Expose(address := ir.Var(int), array.storage, is_written))
    return Scalar(address, frozenset([int]))


def _call(function: Callable[..., float], places: str, *given: Any) -> float:
    """An argument whose place is "1" comes as its address, that of its slopes, and its shape."""
    data, sent = given[: -len(places)], list(zip(places, given[-len(places) :], strict=True))
    arguments = [_array_at(own[0], own[2:]) if place == "1" else own for place, own in sent]
    slopes = [_array_at(own[1], own[2:]) if place == "1" else None for place, own in sent]
    return float(function(*data, *arguments, *slopes))


def _array_at(address: int, shape: tuple[int, ...]) -> Array:
    cells = (ctypes.c_double * math.prod(shape)).from_address(address)
    return np.ndarray(shape, float, memoryview(cells))
