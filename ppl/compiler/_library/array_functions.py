"""The functions that make or describe arrays, and those that only forms call."""

import dataclasses
import functools
import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.compiler._forms.linalg_forms import SignAndLog
from ppl.compiler._library.number_functions import converted
from ppl.compiler._staging import arrays, flow, held, iteration, lists, scalars, series, strided
from ppl.compiler._staging.calls import Calls, built_in
from ppl.compiler._staging.folding import as_known
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Series, Value, View
from ppl.modeling import is_tabular
from ppl.numerics import forms


def _on_operand(*functions: Any) -> Callable[[Callable[..., Value]], None]:
    """For a function of an array or a number, which gets each option of that in turn."""

    def register(use: Callable[..., Value]) -> None:
        def translate(c: Calls, a: Value, *args: Value, **kwargs: Value) -> Value:
            operand = arrays.as_operand(c.stage, a)
            return flow.split(
                c.stage, [operand], lambda option: use(c.stage, option, *args, **kwargs)
            )

        translate.__signature__ = inspect.signature(use)  # type: ignore[attr-defined]
        built_in(*functions)(translate)

    return register


def _kind_for(stage: Stage, dtype: Value, default: type) -> type:
    if values.is_none(dtype):
        return default
    kind = stage.decide(np.dtype, dtype).type if isinstance(dtype, Known) else None
    if kind not in values.KINDS:
        stage.refuse("it asks for a dtype other than bool, int64 and float64; use one of those")
    return values.KINDS[kind]


@_on_operand(np.array, np.copy, np.astype)
def _array(
    stage: Stage, a: Value, dtype: Value = values.NONE, *, copy: Value = values.TRUE
) -> Value:
    if not values.is_literal(copy, True):
        stage.refuse("it asks for what may or may not be a copy; use `np.asarray`")
    if not isinstance(a, View) and not stage.is_trusted:
        stage.refuse("it makes an array with no axes; use the number itself")
    if values.is_none(dtype):
        return arrays.copy(stage, a)
    kind = values.NUMPY_TYPES[_kind_for(stage, dtype, float)]
    return arrays.each(stage, functools.partial(converted, kind, stage), a)


@_on_operand(np.asarray, forms.numbers)
def _asarray(stage: Stage, a: Value, dtype: Value = values.NONE) -> Value:
    is_vague = isinstance(a, View) and a.storage in stage.sharing.vague
    is_right = values.is_none(dtype) or (
        _kind_for(stage, dtype, float) is values.kind_of(a) and not is_vague
    )
    return series.with_labels(a, None) if is_right else stage.call(Known(np.array), a, dtype)


@built_in(forms.observed)
def _observed(c: Calls, value: Value) -> Value:
    stage = c.stage
    value = held.contents(stage, value)
    if lists.is_list(value):
        return lists.as_view(stage, lists.as_rows(stage, value), is_observed=True)
    if values.is_sequence(value):
        items = [
            flow.split(stage, [v], lambda v: Known(np.nan) if values.is_none(v) else v)
            for v in value.items
        ]
        value = values.sequence(items)
    return arrays.as_operand(stage, value)


@built_in(is_tabular, raw=True)
def _is_tabular(c: Calls, value: Value) -> Value:
    is_known = isinstance(value, Known)
    return Known(c.stage.decide(is_tabular, value) if is_known else values.is_a(value, Series))


@_on_operand(np.reshape, np.ravel)
def _reshape(stage: Stage, a: Value, shape: Value | None = None, *others: Value) -> Value:
    """Where NumPy may give a view and this gives a copy, neither may be written to."""
    source, size = stage.call(Known(np.atleast_1d), a), strided.size(stage, a)
    assert isinstance(source, View)
    wanted = values.sequence([shape, *others]) if others and shape else shape or Known(-1)
    if isinstance(size, Known) and (known := as_known(stage, wanted)):
        lengths = iteration.unpack(stage, stage.fold(_shape_for, size, known))
    else:
        given = values.sequence(_lengths(stage, wanted))
        lengths = iteration.unpack(stage, stage.call(Known(_changing_shape_for), size, given))
    flat = strided.reserve(stage, source.kind, source.shape)

    def copied() -> Value:
        result = strided.allocate(stage, source.kind, lengths)
        strided.copy_elements(stage, dataclasses.replace(flat, storage=result.storage), source)
        strided.freeze(stage, result)
        strided.freeze(stage, source)
        return result

    if not strided.is_in_heap(source):
        return copied()
    is_flat: Value = values.TRUE
    for own, wanted_stride in zip(source.strides, flat.strides, strict=True):
        is_same = scalars.binary(stage, operator.eq, own, wanted_stride)
        is_flat = scalars.binary(stage, operator.and_, is_flat, is_same)
    view = strided.reserve(stage, source.kind, lengths)
    shared = dataclasses.replace(view, storage=source.storage, start=source.start)
    return flow.branch(stage, is_flat, lambda: shared, copied)


def _shape_for(size: int, shape: Any) -> tuple[int, ...]:
    return tuple(np.broadcast_to(0, size).reshape(shape).shape)


def _changing_shape_for(size: int, shape: tuple[int, ...]) -> list[int]:
    """Translated into the model, not called."""
    rest, free = math.prod([1 if n < 0 else n for n in shape]), sum([n < 0 for n in shape])
    if (free > 1 or rest == 0 or size % rest) if free else size != rest:
        raise ValueError
    return [size // rest if n < 0 else n for n in shape]


@_on_operand(np.atleast_1d)
def _atleast_1d(stage: Stage, a: Value) -> Value:
    return a if isinstance(a, View) else arrays.as_operand(stage, values.sequence([a]))


@_on_operand(forms.parameter)
def _parameter(stage: Stage, a: Value) -> Value:
    if not isinstance(a, View):
        return scalars.with_type(stage, a, float)
    return (
        a
        if a.storage is None
        else arrays.each(stage, lambda x: scalars.widened(stage, x, float), a)
    )


@_on_operand(np.shape)
def _shape(stage: Stage, a: Value) -> Value:
    return values.sequence(values.shape_of(a))


@_on_operand(np.size)
def _size(stage: Stage, a: Value) -> Value:
    return strided.size(stage, a)


@built_in(np.ndim, raw=True)
def _ndim(c: Calls, a: Value) -> Value:
    if known := as_known(c.stage, a):
        return Known(c.stage.decide(np.ndim, known))
    return flow.split(
        c.stage, [arrays.as_operand(c.stage, a)], lambda v: Known(len(values.shape_of(v)))
    )


@built_in(np.result_type, raw=True)
def _result_type(c: Calls, *given: Value) -> Value:
    def operand(value: Value) -> Value:
        return value if _is_dtype(value) else arrays.as_operand(c.stage, value)

    def widest(*own: Value) -> Value:
        kinds = [_kind_for(c.stage, v, float) if _is_dtype(v) else values.kind_of(v) for v in own]
        return Known(np.dtype(values.widest(kinds)))

    return flow.split(c.stage, [operand(value) for value in given], widest)


def _is_dtype(value: Value) -> bool:
    return all(issubclass(kind, np.dtype) for kind in values.types_of(value))


def _lengths(stage: Stage, shape: Value) -> list[Value]:
    lengths = [shape] if values.is_number(shape) else iteration.unpack(stage, shape)
    return [scalars.integer(stage, length) for length in lengths]


def _filled(stage: Stage, shape: Value, value: Value | None, kind: type) -> Value:
    lengths = _lengths(stage, shape)
    for length in lengths:
        stage.check(scalars.binary(stage, operator.ge, length, values.ZERO), "a negative length")
    array = strided.allocate(stage, kind, lengths)
    if value is not None:
        with stage.with_position(is_trusted=True):  # This is no write of the user's.
            arrays.assign(stage, array, value)
    return arrays.as_operand(stage, array)


def _register_filled(name: str, value: Value | None) -> None:
    def new(c: Calls, shape: Value, dtype: Value = values.NONE) -> Value:
        return _filled(c.stage, shape, value, _kind_for(c.stage, dtype, float))

    def like(stage: Stage, a: Value, dtype: Value = values.NONE) -> Value:
        kind = _kind_for(stage, dtype, values.kind_of(a))
        array = _filled(stage, values.sequence(values.shape_of(a)), value, kind)
        if isinstance(array, View) and values.is_none(dtype):
            arrays.note_if_vague(stage, array, [a])
        return array

    built_in(getattr(np, name))(new)
    _on_operand(getattr(np, f"{name}_like"))(like)


_register_filled("empty", None)
_register_filled("zeros", values.ZERO)
_register_filled("ones", values.ONE)


@built_in(np.full)
def _full(c: Calls, shape: Value, fill_value: Value, dtype: Value = values.NONE) -> Value:
    value = scalars.number(c.stage, fill_value)
    if values.is_none(dtype) and len({values.KINDS[kind] for kind in values.types_of(value)}) > 1:
        c.stage.refuse("it fills an array with what may be an int or a float; give it a `dtype`")
    return _filled(c.stage, shape, value, _kind_for(c.stage, dtype, values.kind_of(value)))


@built_in(SignAndLog)
def _sign_and_log(c: Calls, sign: Value, logabsdet: Value) -> Value:
    return values.sequence([sign, logabsdet], SignAndLog)


@built_in(forms.each)
def _each(c: Calls, function: Value, *values: Value) -> Value:
    return arrays.each(c.stage, functools.partial(c.stage.call, function), *values)


@built_in(forms.reduce)
def _reduce(c: Calls, step: Value, start: Value, *values: Value) -> Value:
    return arrays.reduce(c.stage, functools.partial(c.stage.call, step), start, *values)


@built_in(forms.broadcast_shape)
def _broadcast_shape(c: Calls, *given: Value) -> Value:
    operands = [arrays.as_operand(c.stage, value) for value in given]
    return flow.split(
        c.stage, operands, lambda *parts: values.sequence(arrays.broadcast(c.stage, parts))
    )


@built_in(forms.fixed)
def _fixed(c: Calls, value: Value) -> Value:
    known = as_known(c.stage, value)
    if known is None or values.is_array(known):
        c.stage.refuse("it gives a function an option that changes during the run; use `if`")
    return Known(c.stage.rely_on(known))


@built_in(forms.refuse)
def _refuse(c: Calls, reason: Value) -> Value:
    c.stage.refuse(values.literal(reason))
