"""The functions of single numbers: those of `math`, and NumPy's on each element."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.compiler._ir import ops
from ppl.compiler._staging import arrays, operators, scalars
from ppl.compiler._staging.calls import Calls, built_in
from ppl.compiler._staging.stage import Formula, Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Value
from ppl.distributions import truncated

_OPERATORS = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "mod": "mod",
    "floor_divide": "floordiv", "power": "pow", "negative": "neg", "positive": "pos", "abs": "abs",
    "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge", "equal": "eq",
    "not_equal": "ne",
}  # fmt: skip
_FORMULAS: dict[np.ufunc, Formula] = {
    np.isnan: ops.is_nan,
    np.isinf: ops.is_inf,
    np.isfinite: ops.is_finite,
    np.logical_not: lambda x: ops.EQ(x, 0),
    np.logical_and: lambda x, y: ops.AND(ops.NE(x, 0), ops.NE(y, 0)),
    np.logical_or: lambda x, y: ops.OR(ops.NE(x, 0), ops.NE(y, 0)),
    np.logical_xor: lambda x, y: ops.XOR(ops.NE(x, 0), ops.NE(y, 0)),
    np.rint: ops.RINT,
}


def _register_real_function(function: Any, op: ops.Op) -> None:
    def translate(c: Calls, *arguments: Value) -> Value:
        numbers = [scalars.number(c.stage, argument) for argument in arguments]
        if (float,) * len(numbers) not in op.types:
            c.stage.refuse(f"it calls `math.{op.name}` with {len(numbers)} arguments; use fewer")
        return scalars.real_function(c.stage, op, *numbers, raises=True)

    built_in(function)(translate)


def _register_on_number(function: Any, translate: Callable[..., Value], *options: Any) -> None:
    built_in(function)(lambda c, x: translate(c.stage, scalars.number(c.stage, x), *options))


def register_elementwise(function: Any, one: Callable[..., Value]) -> None:
    def translate(c: Calls, *values: Value) -> Value:
        if len(values) != getattr(function, "nin", 1):
            c.stage.refuse(
                f"it calls `{function.__name__}` with arguments that have no compiled form"
            )
        return arrays.each(c.stage, functools.partial(one, c.stage), *values)

    built_in(function)(translate)


def _real(op: ops.Op, stage: Stage, *operands: Value) -> Value:
    if all(values.kind_of(value) is bool for value in operands):
        stage.refuse(
            f"NumPy gives `{op.name}` of a bool in half precision; convert it with `float`"
        )
    return scalars.real_function(stage, op, *operands, raises=False)


def _operator(name: str, stage: Stage, *values: Value) -> Value:
    numbers = [scalars.as_numpy(stage, value) for value in values]
    return operators.operate(stage, getattr(operator, name), *numbers)


def _test(stage: Stage, x: Value, formula: Formula) -> Value:
    return stage.compute(formula, scalars.widened(stage, x, float))


def on_floats(formula: Formula, stage: Stage, *values: Value) -> Value:
    floats = [scalars.widened(stage, value, float) for value in values]
    return scalars.as_numpy(stage, stage.compute(formula, *floats))


def _rounded(function: np.ufunc, op: ops.Op, stage: Stage, value: Value) -> Value:
    if values.kind_of(value) is not float:
        return stage.call(Known(type(function(values.kind_of(value)(1)))), value)
    return on_floats(op, stage, value)


def converted(kind: type, stage: Stage, value: Value) -> Value:
    return scalars.with_type(
        stage, scalars.to_int(stage, value) if kind is np.int64 else value, kind
    )


def _as_type(kind: type, c: Calls, value: Value) -> Value:
    if values.is_number(value):
        return converted(kind, c.stage, value)
    return c.stage.call(Known(np.asarray), value, Known(kind))


for _op in ops.TABLE:
    for _function in _op.stands_for:
        if isinstance(_function, np.ufunc):
            register_elementwise(_function, functools.partial(_real, _op))
        else:
            _register_real_function(_function, _op)
_register_on_number(float, scalars.with_type, float)
_register_on_number(int, scalars.to_int)
_register_on_number(round, scalars.to_int, ops.RINT)
_register_on_number(math.trunc, scalars.to_int)
_register_on_number(math.floor, scalars.to_int, ops.FLOOR)
_register_on_number(math.ceil, scalars.to_int, ops.CEIL)
_register_on_number(math.isnan, _test, ops.is_nan)
_register_on_number(math.isinf, _test, ops.is_inf)
_register_on_number(math.isfinite, _test, ops.is_finite)
for _name, _other in _OPERATORS.items():
    register_elementwise(getattr(np, _name), functools.partial(_operator, _other))
for _function, _builder in _FORMULAS.items():
    register_elementwise(_function, functools.partial(on_floats, _builder))
for _function, _op in {np.floor: ops.FLOOR, np.ceil: ops.CEIL, np.trunc: ops.TRUNC}.items():
    register_elementwise(_function, functools.partial(_rounded, _function, _op))
for _type in values.NUMPY_TYPES.values():
    built_in(_type)(functools.partial(_as_type, _type))


@built_in(math.log)  # In place of the plain function, since it can take a base.
def _log(c: Calls, x: Value, base: Value | None = None) -> Value:
    result = scalars.real_function(c.stage, ops.LOG, scalars.number(c.stage, x), raises=True)
    if base is None:
        return result
    return scalars.binary(c.stage, operator.truediv, result, c.stage.call(Known(math.log), base))


@built_in(truncated.rank_of)
def rank_of(c: Calls, x: Value) -> Value:
    size = ops.BITS_OF(ops.ABS(c.stage.atom(x)))
    return c.stage.compute(lambda x: ops.SELECT(ops.LT(x, 0), ops.NEG(size), size), x)


@built_in(truncated.float_at_rank)
def float_at_rank(c: Calls, rank: Value) -> Value:
    return c.stage.compute(lambda k: ops.COPYSIGN(ops.FLOAT_OF(ops.ABS(k)), k), rank)
