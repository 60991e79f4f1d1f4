"""Arithmetic on numbers, with a check wherever Python would raise or leave 64 bits."""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.compiler._ir import ops
from ppl.compiler._ir.nodes import Atom, Expr
from ppl.compiler._staging import exactness, flow
from ppl.compiler._staging.stage import Formula, Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Scalar, Value

BINARY: dict[Callable[..., Any], ops.Op] = {
    operator.add: ops.ADD, operator.sub: ops.SUB, operator.mul: ops.MUL, operator.truediv: ops.DIV,
    operator.floordiv: ops.FLOOR_DIV, operator.mod: ops.MOD, operator.pow: ops.POW,
    operator.and_: ops.AND, operator.or_: ops.OR, operator.xor: ops.XOR,
    operator.lshift: ops.SHIFT_LEFT, operator.rshift: ops.SHIFT_RIGHT,
    operator.lt: ops.LT, operator.le: ops.LE, operator.gt: ops.GT, operator.ge: ops.GE,
    operator.eq: ops.EQ, operator.ne: ops.NE,
}  # fmt: skip
_UNARY: dict[Any, ops.Op] = {
    operator.neg: ops.NEG,
    operator.invert: ops.INVERT,
    operator.abs: ops.ABS,
}
_NEVER_RAISE = ops.FABS, ops.COPYSIGN, ops.ATAN, ops.ATAN2, ops.TANH, ops.ERF, ops.ERFC
_ERRORS = dict.fromkeys([ops.LOG, ops.LOG2, ops.LOG10, ops.LOG1P, ops.SQRT], ValueError) | {
    ops.EXP: OverflowError
}
OVERFLOW = "an integer beyond 64 bits"


@flow.per_option
def number(stage: Stage, value: Value) -> Value:
    if values.is_none(value):
        stage.fault("None in place of a number")
    stage.require_usable(value)
    if not values.is_number(value):
        stage.refuse(f"it uses {values.describe(value)} as a number; use a bool, an int or a float")
    return value


def integer(stage: Stage, value: Value) -> Value:
    """For an index or a count."""
    if values.is_pythons(value) and issubclass(values.type_of(value), np.integer):
        value = stage.call_python(Known(operator.index), value)
    value = number(stage, value)
    if values.kind_of(value) is float:
        if all(values.KINDS[kind] is float for kind in values.types_of(value)):
            stage.fault("a float in place of an integer")
        is_whole = stage.compute(lambda x: ops.AND(ops.EQ(ops.FLOOR(x), x), _fits(x)), value)
        stage.check(is_whole, "a float in place of an integer")
    return widened(stage, value, int)


def widened(stage: Stage, value: Value, kind: type) -> Value:
    if values.kind_of(value) is kind:
        return value
    if isinstance(value, Known):
        return stage.fold(kind, value)
    return stage.copy(value, kind)


def with_type(stage: Stage, value: Value, kind: type) -> Value:
    """The same number, known to have the type `kind`."""
    if isinstance(value, Known):
        return stage.fold(kind, value)
    converted = widened(stage, value, values.KINDS[kind])
    assert isinstance(converted, Scalar)
    return Scalar(converted.var, frozenset([kind]))


def as_numpy(stage: Stage, value: Value) -> Value:
    if isinstance(value, Scalar):
        types = frozenset(values.NUMPY_TYPES[values.KINDS[kind]] for kind in value.types)
        return dataclasses.replace(value, types=types)
    return with_type(stage, value, values.NUMPY_TYPES[values.kind_of(value)])


def binary(stage: Stage, function: Callable[..., Any], a: Value, b: Value) -> Value:
    is_known = isinstance(a, Known) and isinstance(b, Known)
    # Numba's integers wrap, and their negative powers are 0: the checks below catch both.
    if is_known and not (stage.is_jitted and function in (operator.pow, operator.lshift)):
        result = stage.fold(function, a, b)
        if stage.is_jitted:
            stage.atom(result)
        return result
    types, op = _result_types(stage, function, a, b), BINARY[function]
    for own, other in ((a, b), (b, a)):
        if (
            op is ops.AND
            and values.is_literal(other, True)
            and types == values.types_of(own) == {bool}
        ):
            return own
    is_negated = isinstance(b, Scalar) and b.var in stage.negations and not stage.is_jitted
    if op is ops.POW and is_negated and types == {int}:  # As in `2**-t`, which is mostly a float.
        types |= {float}
    result_kind, in_python = values.widest(types), not types.isdisjoint((int, float))
    if result_kind is bool and op in (ops.ADD, ops.MUL):
        op = ops.OR if op is ops.ADD else ops.AND
    kind = (
        float if op is ops.DIV else values.widest(types | values.types_of(a) | values.types_of(b))
    )
    operands, a, b = (a, b), widened(stage, a, kind), widened(stage, b, kind)
    if op is ops.POW:
        return exactness.checked(stage, op, operands, _power(stage, a, b, operands[1], types))
    divides = op in (ops.DIV, ops.FLOOR_DIV, ops.MOD)
    if divides and in_python and (not values.is_literal(b) or values.is_literal(b, 0)):
        error = ZeroDivisionError if types <= {int, float} else None
        stage.require("a division by zero", ops.NE, b, 0, error=error)
    if kind is int and op in (ops.ADD, ops.SUB, ops.MUL):
        stage.require(OVERFLOW, lambda x, y: _fits(op(ops.convert(x, float), y)), a, b)
    if kind is int and op is ops.FLOOR_DIV:
        stage.require(OVERFLOW, _fits, a)
    if op in (ops.SHIFT_LEFT, ops.SHIFT_RIGHT):
        stage.require(OVERFLOW, lambda y: ops.AND(ops.GE(y, 0), ops.LT(y, 64)), b)
    if op is ops.SHIFT_LEFT:
        stage.require(OVERFLOW, lambda x, y: _fits(ops.MUL(x, ops.POW(2.0, y))), a, b)
    if op is ops.MOD and kind is float and values.is_literal(b, 1):
        return stage.compute(lambda x: ops.SUB(x, ops.FLOOR(x)), a, types=types)
    return exactness.checked(stage, op, operands, stage.compute(op, a, b, types=types))


def unary(stage: Stage, function: Callable[..., Any], a: Value) -> Value:
    if isinstance(a, Known):
        return stage.fold(function, a)
    types = _result_types(stage, function, a)
    a, op = widened(stage, a, values.widest(types)), _UNARY.get(function)
    if values.widest(types) is bool:
        op = ops.NOT if op is ops.INVERT else None
    if values.widest(types) is int:
        stage.require(OVERFLOW, _fits, a)
    result = stage.compute(op, a, types=types) if op else stage.copy(a, types)
    if op is ops.NEG:
        stage.negations.add(result.var)
    return dataclasses.replace(result, largest=a.largest) if isinstance(a, Scalar) else result


def to_int(stage: Stage, value: Value, rounding: Formula = lambda x: x) -> Value:
    if values.kind_of(value) is not float:
        return with_type(stage, value, int)
    fits = stage.compute(_fits, value)
    stage.require(OVERFLOW, lambda: fits.var)
    return stage.compute(lambda x: rounding(ops.SELECT(fits.var, x, 0.0)), value, types=int)


def real_function(stage: Stage, op: ops.Op, *arguments: Value, raises: bool) -> Value:
    """If it `raises`, as in `math`, that is where a result is less finite than its arguments."""
    arguments = tuple(widened(stage, argument, float) for argument in arguments)
    first = stage.atom(arguments[0])
    if op is ops.LOG and stage.is_trusted and raises and first in stage.logarithms:
        return stage.logarithms[first]
    result = stage.compute(op, *arguments, types=float if raises else np.float64)
    if op is ops.EXP:
        stage.logarithms[result.var] = arguments[0]
    if raises and not stage.is_jitted and op not in _NEVER_RAISE:
        test = _is_usual_exp if op is ops.EXP else _is_usual
        problem = f"an argument outside the domain of {op.name}"
        stage.require(problem, test, result, *arguments, error=_ERRORS.get(op))
    return result


def _fits(x: Expr) -> Expr:
    """In 64 bits."""
    return ops.LT(ops.ABS(ops.convert(x, float)), 9.2e18)


def _is_usual(result: Atom, *given: Atom) -> Expr:
    any_nan = functools.reduce(ops.OR, map(ops.is_nan, given))
    any_inf = functools.reduce(ops.OR, map(ops.is_inf, given))
    return ops.OR(ops.OR(ops.is_finite(result), any_nan), ops.AND(ops.EQ(result, result), any_inf))


def _is_usual_exp(result: Atom, x: Atom) -> Expr:
    return ops.OR(ops.NE(result, math.inf), ops.EQ(x, math.inf))


def _power(stage: Stage, a: Value, b: Value, exponent: Value, types: frozenset[type]) -> Scalar:
    if values.widest(types) is not float:
        stage.require("a negative power of an integer (write the base as a float)", ops.GE, b, 0)
        stage.require(OVERFLOW, lambda x, y: _fits(ops.POW(x, y)), a, b)
        return stage.compute(ops.INT_POW, a, b, types=types)
    if values.is_literal(exponent, 2):
        result = stage.compute(ops.MUL, a, a, types=types)
    else:
        result = stage.compute(ops.POW, a, b, types=types)
    if float in types and not stage.is_jitted:
        given = (a,) if values.is_literal(b) and math.isfinite(b.value) else (a, b)
        stage.require("an argument outside the domain of **", _is_usual, result, *given)
    return result


def _result_types(stage: Stage, function: Callable[..., Any], *operands: Value) -> frozenset[type]:
    """Found by trying the operation on a 1 of each type."""
    types: set[type | None] = set()
    for kinds in itertools.product(*map(values.types_of, operands)):
        try:
            if function is operator.invert and kinds == (bool,):
                stage.refuse("`~` on a Python bool gives -1 or -2; use `not`")
            result = type(function(*(kind(1) for kind in kinds)))
            types.add(np.int64 if result is np.int8 else result)
        except TypeError:
            types.add(None)
    if types == {None}:
        stage.fault("an operation that its operands do not have")
    if (
        function is operator.pow
        and not stage.is_jitted
        and values.kind_of(operands[1]) is int
        and values.is_literal(operands[1])
    ):
        types = {float if t is int and values.literal(operands[1]) < 0 else t for t in types}
    if None in types or (np.bool_ in types and not types <= {bool, np.bool_}):
        stage.refuse(
            "this operation means different things for the types that its operand may have; "
            "convert that with `bool`, `int` or `float`"
        )
    return frozenset(filter(None, types))
