"""The translations of NumPy's and SciPy's functions on elements, and of those that make arrays."""

import ctypes
import dataclasses
import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from ppl.compiler._ir.nodes import Cost
from ppl.compiler._staging import arrays, flow, iteration, layout, lists, operators, scalars
from ppl.compiler._staging.builtins import REAL_FUNCTIONS
from ppl.compiler._staging.calls import BUILT_IN, Calls, built_in
from ppl.compiler._staging.folding import as_known
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.tape import Known
from ppl.compiler._staging.values import (
    KINDS,
    NONE,
    NUMPY_TYPES,
    ONE,
    ZERO,
    Value,
    View,
    is_array,
    is_none,
    is_number,
    is_sequence,
    kind_of,
    literal,
    sequence,
    types_of,
    widest,
)
from ppl.distributions import _truncated
from ppl.numerics import _forms as intrinsics
from ppl.numerics._forms import FORMS

_OPERATORS = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "mod": "mod",
    "floor_divide": "floordiv", "power": "pow", "negative": "neg", "positive": "pos", "abs": "abs",
    "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge", "equal": "eq",
    "not_equal": "ne",
}  # fmt: skip
_FORMULAS = {
    np.isnan: (np.bool_, "{0} != {0}"),
    np.isinf: (np.bool_, "abs({0}) == inf"),
    np.isfinite: (np.bool_, "abs({0}) < inf"),
    np.logical_not: (np.bool_, "{0} == 0"),
    np.logical_and: (np.bool_, "({0} != 0) & ({1} != 0)"),
    np.logical_or: (np.bool_, "({0} != 0) | ({1} != 0)"),
    np.logical_xor: (np.bool_, "({0} != 0) ^ ({1} != 0)"),
    np.rint: (np.float64, "np.rint({0})"),
}


def _elementwise(function: Any, one: Callable[..., Value]) -> None:
    def translate(c: Calls, *values: Value) -> Value:
        if len(values) != getattr(function, "nin", 1):
            c.stage.refuse(
                f"it calls `{function.__name__}` with arguments that have no compiled form"
            )
        return arrays.each(c.stage, functools.partial(one, c.stage), *values)

    built_in(function)(translate)


def _real(name: str, stage: Stage, *values: Value) -> Value:
    if all(kind_of(value) is bool for value in values):
        stage.refuse(f"NumPy gives `{name}` of a bool in half precision; convert it with `float`")
    return scalars.real_function(stage, name, *values, raises=False)


def _operator(name: str, stage: Stage, *values: Value) -> Value:
    numbers = [scalars.as_numpy(stage, value) for value in values]
    return operators.operate(stage, getattr(operator, name), *numbers, origin=None)


def _formula(kind: type, text: str, stage: Stage, *values: Value) -> Value:
    return stage.compute(kind, text, *(scalars.widened(stage, value, float) for value in values))


def _rounded(name: str, stage: Stage, value: Value) -> Value:
    if kind_of(value) is not float:
        return stage.call(Known(type(getattr(np, name)(kind_of(value)(1)))), value)
    return stage.compute(np.float64, f"np.{name}({{0}})", value)


def _converted(kind: type, stage: Stage, value: Value) -> Value:
    return scalars.with_type(
        stage, scalars.to_int(stage, value) if kind is np.int64 else value, kind
    )


def _as_type(kind: type, c: Calls, value: Value) -> Value:
    if is_number(value):
        return _converted(kind, c.stage, value)
    return c.stage.call(Known(np.asarray), value, Known(kind))


for _name in (*REAL_FUNCTIONS, "log"):
    if _name != "pow" and isinstance(getattr(np, _name, None), np.ufunc):
        _elementwise(getattr(np, _name), functools.partial(_real, _name))
for _name, _other in _OPERATORS.items():
    _elementwise(getattr(np, _name), functools.partial(_operator, _other))
for _function, (_type, _text) in _FORMULAS.items():
    _elementwise(_function, functools.partial(_formula, _type, _text))
for _name in ("floor", "ceil", "trunc"):
    _elementwise(getattr(np, _name), functools.partial(_rounded, _name))
for _type in NUMPY_TYPES.values():
    built_in(_type)(functools.partial(_as_type, _type))


def _special(function: np.ufunc, stage: Stage, *values: Value) -> Value:
    """SciPy's own C function, whose address is an input."""
    if not _special_address(function.__name__, function.nin):
        stage.refuse(f"it calls `{function.__name__}`, which SciPy offers to no compiled code")
    address = stage.fold(
        _special_address, Known(function.__name__), Known(function.nin), record=True
    )
    floats = [scalars.widened(stage, value, float) for value in values]
    fields = "".join(f"{{{position + 1}}}, " for position in range(len(floats)))
    text = f"call_for_float({{0}}, ({fields}int32(0)))"
    return stage.compute(np.float64, text, address, *floats, cost=Cost.UNSAFE)


@functools.cache
def _special_address(name: str, arity: int) -> int:
    from scipy.special import cython_special

    wanted = f"double ({'double, ' * arity}int __pyx_skip_dispatch)".encode()
    read = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    for key, capsule in cython_special.__pyx_capi__.items():
        is_named = key.removeprefix("__pyx_fuse_").lstrip("0123456789_") == name
        if is_named and f'"{wanted.decode()}"' in repr(capsule):
            return int(read(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, wanted))
    return 0


for _function in vars(special).values():
    if (
        isinstance(_function, np.ufunc)
        and _function.nout == 1
        and _function not in {*FORMS, *BUILT_IN}
    ):
        _elementwise(_function, functools.partial(_special, _function))


@built_in(_truncated._rank)
def _rank(c: Calls, x: Value) -> Value:
    return c.stage.compute(int, "-bits_of(abs({0})) if {0} < 0 else bits_of(abs({0}))", x)


@built_in(_truncated._unrank)
def _unrank(c: Calls, rank: Value) -> Value:
    return c.stage.compute(float, "math.copysign(float_of(abs({0})), float64({0}))", rank)


def _on_operand(*functions: Any) -> Callable[[Callable[..., Value]], None]:
    """For a function of an array or a number, which gets each option of that in turn."""

    def register(use: Callable[..., Value]) -> None:
        def translate(c: Calls, a: Value, *args: Value, **kwargs: Value) -> Value:
            operand = arrays.as_operand(c.stage, a)
            return flow.split(
                c.stage, [operand], lambda option: use(c.stage, option, *args, **kwargs)
            )

        own = inspect.signature(use)
        translate.__signature__ = own  # type: ignore[attr-defined]
        built_in(*functions)(translate)

    return register


def _shape_of(operand: Value) -> tuple[Value, ...]:
    return operand.shape if isinstance(operand, View) else ()


def _kind_of(operand: Value) -> type:
    return operand.kind if isinstance(operand, View) else kind_of(operand)


def _kind(stage: Stage, dtype: Value, default: type) -> type:
    if is_none(dtype):
        return default
    kind = stage.decide(np.dtype, dtype).type if isinstance(dtype, Known) else None
    if kind not in KINDS:
        stage.refuse("it asks for a dtype other than bool, int64 and float64; use one of those")
    return KINDS[kind]


@_on_operand(np.array, np.copy, np.astype)
def _array(stage: Stage, a: Value, dtype: Value = NONE) -> Value:
    if not isinstance(a, View) and not stage.is_trusted:
        stage.refuse("it makes an array with no axes; use the number itself")
    if is_none(dtype):
        return arrays.each(stage, lambda element: element, a)
    kind = NUMPY_TYPES[_kind(stage, dtype, float)]
    return arrays.each(stage, functools.partial(_converted, kind, stage), a)


@_on_operand(np.asarray, intrinsics.numbers)
def _asarray(stage: Stage, a: Value, dtype: Value = NONE) -> Value:
    is_vague = isinstance(a, View) and a.storage in stage.sharing.vague
    is_right = is_none(dtype) or (_kind(stage, dtype, float) is _kind_of(a) and not is_vague)
    return a if is_right else stage.call(Known(np.array), a, dtype)


@built_in(intrinsics.observed)
def _observed(c: Calls, value: Value) -> Value:
    stage = c.stage
    if lists.is_list(value):
        return lists.as_view(stage, lists.as_rows(stage, value), is_observed=True)
    if is_sequence(value):
        items = [
            flow.split(stage, [v], lambda v: Known(np.nan) if is_none(v) else v)
            for v in value.items
        ]
        value = sequence(items)
    return arrays.as_operand(stage, value)


@built_in(np.diagonal)
def _diagonal(c: Calls, a: Value) -> Value:
    stage, view = c.stage, layout.view_of(c.stage, a) if is_array(a) else None
    if view is None or len(view.shape) != 2:
        stage.refuse("it takes the diagonal of what is no matrix; use `np.array`")
    length, stride = stage.call(Known(min), *view.shape), layout.add(stage, *view.strides)
    return dataclasses.replace(view, shape=(length,), strides=(stride,))


@_on_operand(np.reshape, np.ravel)
def _reshape(stage: Stage, a: Value, shape: Value | None = None, *others: Value) -> Value:
    """NumPy gives a view where it can, and this a copy, so neither may be written to."""
    source, size = (
        stage.call(Known(np.atleast_1d), a),
        layout.size(stage, a) if isinstance(a, View) else ONE,
    )
    assert isinstance(source, View)
    wanted = as_known(stage, sequence([shape, *others]) if others and shape else shape or Known(-1))
    if wanted is None or not isinstance(size, Known):
        stage.refuse("it reshapes to or from a shape that changes during the run; use a loop")
    lengths = iteration.unpack(stage, stage.fold(_shape_for, size, wanted))
    result = layout.allocate(stage, source.kind, lengths)
    flat = layout.reserve(stage, source.kind, source.shape)
    layout.copy_elements(stage, dataclasses.replace(flat, storage=result.storage), source)
    stage.sharing.aliased.update(filter(None, (result.storage, source.storage)))
    return result


def _shape_for(size: int, shape: Any) -> tuple[int, ...]:
    return tuple(np.broadcast_to(0, size).reshape(shape).shape)


@_on_operand(np.atleast_1d)
def _atleast_1d(stage: Stage, a: Value) -> Value:
    return a if isinstance(a, View) else arrays.as_operand(stage, sequence([a]))


@_on_operand(intrinsics.parameter)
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
    return sequence(_shape_of(a))


@_on_operand(np.size)
def _size(stage: Stage, a: Value) -> Value:
    return layout.size(stage, a) if isinstance(a, View) else ONE


@built_in(np.ndim, raw=True)
def _ndim(c: Calls, a: Value) -> Value:
    if known := as_known(c.stage, a):
        return Known(c.stage.decide(np.ndim, known))
    return flow.split(c.stage, [arrays.as_operand(c.stage, a)], lambda v: Known(len(_shape_of(v))))


@built_in(np.result_type, raw=True)
def _result_type(c: Calls, *values: Value) -> Value:
    return flow.split(
        c.stage,
        [arrays.as_operand(c.stage, value) for value in values],
        lambda *operands: Known(np.dtype(widest(map(_kind_of, operands)))),
    )


def _filled(stage: Stage, shape: Value, value: Value | None, kind: type) -> Value:
    lengths = [shape] if is_number(shape) else iteration.unpack(stage, shape)
    lengths = [scalars.integer(stage, length) for length in lengths]
    array = layout.allocate(stage, kind, lengths)
    for length in lengths:
        stage.check(scalars.binary(stage, operator.ge, length, ZERO), "a negative length")
    if value is not None:
        was_trusted, stage.is_trusted = stage.is_trusted, True  # This is no write of the user's.
        arrays.assign(stage, array, value)
        stage.is_trusted = was_trusted
    return arrays.as_operand(stage, array)


def _register_filled(name: str, value: Value | None) -> None:
    def new(c: Calls, shape: Value, dtype: Value = NONE) -> Value:
        return _filled(c.stage, shape, value, _kind(c.stage, dtype, float))

    def like(stage: Stage, a: Value, dtype: Value = NONE) -> Value:
        return _filled(stage, sequence(_shape_of(a)), value, _kind(stage, dtype, _kind_of(a)))

    built_in(getattr(np, name))(new)
    _on_operand(getattr(np, f"{name}_like"))(like)


_register_filled("empty", None)
_register_filled("zeros", ZERO)
_register_filled("ones", ONE)


@built_in(np.full)
def _full(c: Calls, shape: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    value = scalars.number(c.stage, fill_value)
    if is_none(dtype) and len({KINDS[kind] for kind in types_of(value)}) > 1:
        c.stage.refuse("it fills an array with what may be an int or a float; give it a `dtype`")
    return _filled(c.stage, shape, value, _kind(c.stage, dtype, kind_of(value)))


@built_in(intrinsics.each)
def _each(c: Calls, function: Value, *values: Value) -> Value:
    return arrays.each(c.stage, functools.partial(c.stage.call, function), *values)


@built_in(intrinsics.reduce)
def _reduce(c: Calls, step: Value, start: Value, *values: Value) -> Value:
    return arrays.reduce(c.stage, functools.partial(c.stage.call, step), start, *values)


@built_in(intrinsics.broadcast_shape)
def _broadcast_shape(c: Calls, *values: Value) -> Value:
    operands = [arrays.as_operand(c.stage, value) for value in values]
    return flow.split(c.stage, operands, lambda *parts: sequence(arrays.broadcast(c.stage, parts)))


@built_in(intrinsics.refuse)
def _refuse(c: Calls, reason: Value) -> Value:
    c.stage.refuse(literal(reason))
