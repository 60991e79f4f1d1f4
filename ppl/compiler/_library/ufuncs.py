"""The functions of NumPy and SciPy that act on each element."""

import ctypes
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from ppl.compiler._ir.nodes import Cost
from ppl.compiler._library.math_functions import NUMBER_TESTS, REAL_FUNCTIONS
from ppl.compiler._staging import arrays, operators, scalars
from ppl.compiler._staging.calls import BUILT_IN, Calls, built_in
from ppl.compiler._staging.precomputation import Known
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.values import (
    NUMPY_TYPES,
    Value,
    is_number,
    kind_of,
)
from ppl.distributions import _truncated
from ppl.numerics._forms import FORMS

_OPERATORS = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "mod": "mod",
    "floor_divide": "floordiv", "power": "pow", "negative": "neg", "positive": "pos", "abs": "abs",
    "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge", "equal": "eq",
    "not_equal": "ne",
}  # fmt: skip
_FORMULAS = {
    **{getattr(np, name): (np.bool_, text) for name, text in NUMBER_TESTS.items()},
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


def converted(kind: type, stage: Stage, value: Value) -> Value:
    return scalars.with_type(
        stage, scalars.to_int(stage, value) if kind is np.int64 else value, kind
    )


def _as_type(kind: type, c: Calls, value: Value) -> Value:
    if is_number(value):
        return converted(kind, c.stage, value)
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
