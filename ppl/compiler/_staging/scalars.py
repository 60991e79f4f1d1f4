"""Arithmetic on numbers, with a check wherever Python would raise or leave 64 bits."""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.compiler._ir.nodes import Cost, cast
from ppl.compiler._staging import flow
from ppl.compiler._staging.precomputation import Known
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.values import (
    KINDS,
    NUMPY_TYPES,
    Scalar,
    Value,
    describe,
    is_literal,
    is_none,
    is_number,
    kind_of,
    literal,
    types_of,
    widest,
)

SYMBOLS: dict[Callable[..., Any], str] = {
    operator.add: "+", operator.sub: "-", operator.mul: "*", operator.truediv: "/",
    operator.floordiv: "//", operator.mod: "%", operator.pow: "**",
    operator.and_: "&", operator.or_: "|", operator.xor: "^",
    operator.lshift: "<<", operator.rshift: ">>",
    operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">=",
    operator.eq: "==", operator.ne: "!=",
}  # fmt: skip
OVERFLOW = "an integer beyond 64 bits"
_FITS = "< 9.2e18"
# These have branch-free versions. Any other function is a call into the C library.
_VECTORISING = {
    "exp": "exp({0})",
    "log": "log({0})",
    "sqrt": "math.sqrt({0})",
    "fabs": "abs({0})",
    "copysign": "math.copysign({0}, {1})",
}


def number(stage: Stage, value: Value) -> Value:
    def narrow(option: Value) -> Value:
        if is_none(option):
            stage.fault("None in place of a number")
        stage.require_usable(option)
        if not is_number(option):
            stage.refuse(f"it uses {describe(option)} as a number; use a bool, an int or a float")
        return option

    return flow.split(stage, [value], narrow)


def integer(stage: Stage, value: Value) -> Value:
    """For an index or a count."""
    value = number(stage, value)
    if kind_of(value) is float:
        if all(KINDS[kind] is float for kind in types_of(value)):
            stage.fault("a float in place of an integer")
        stage.refuse("it needs an integer, but has a float on some paths; convert it with `int`")
    return widened(stage, value, int)


def widened(stage: Stage, value: Value, kind: type) -> Value:
    if kind_of(value) is kind:
        return value
    if isinstance(value, Known):
        return stage.fold(kind, value)
    return stage.compute(kind, cast(kind), value)


def with_type(stage: Stage, value: Value, kind: type) -> Value:
    """The same number, known to have the type `kind`."""
    if isinstance(value, Known):
        return stage.fold(kind, value)
    converted = widened(stage, value, KINDS[kind])
    assert isinstance(converted, Scalar)
    return Scalar(converted.var, frozenset([kind]))


def as_numpy(stage: Stage, value: Value) -> Value:
    if isinstance(value, Scalar):
        return Scalar(value.var, frozenset(NUMPY_TYPES[KINDS[kind]] for kind in value.types))
    return with_type(stage, value, NUMPY_TYPES[kind_of(value)])


def binary(stage: Stage, function: Callable[..., Any], a: Value, b: Value) -> Value:
    is_known = isinstance(a, Known) and isinstance(b, Known)
    # Numba's integers wrap, and their negative powers are 0: the checks below catch both.
    if is_known and not (stage.is_jitted and function in (operator.pow, operator.lshift)):
        result = stage.fold(function, a, b)
        if stage.is_jitted:
            stage.atom(result)
        return result
    types, symbol = _result_types(stage, function, a, b), SYMBOLS[function]
    for own, other in ((a, b), (b, a)):
        if symbol == "&" and is_literal(other, True) and types == types_of(own) == {bool}:
            return own
    is_negated = isinstance(b, Scalar) and b.var in stage.negations and not stage.is_jitted
    if symbol == "**" and is_negated and types == {int}:  # As in `2**-t`, which is mostly a float.
        types |= {float}
    result_kind, in_python = widest(types), not types.isdisjoint((int, float))
    if result_kind is bool and symbol in ("+", "*"):
        symbol = "|" if symbol == "+" else "&"
    kind = float if symbol == "/" else widest(types | types_of(a) | types_of(b))
    exponent, a, b = b, widened(stage, a, kind), widened(stage, b, kind)
    if symbol == "**":
        return _power(stage, a, b, exponent, types)
    if symbol in ("/", "//", "%") and in_python and (not is_literal(b) or is_literal(b, 0)):
        stage.require("a division by zero", "{0} != 0", b)
    if kind is int and symbol in ("+", "-", "*", "//"):
        exact = f"float64({{0}}) {symbol} float64({{1}})" if symbol != "//" else "float64({0})"
        stage.require(OVERFLOW, f"abs({exact}) {_FITS}", a, b)
    if symbol in ("<<", ">>"):
        stage.require(OVERFLOW, "({0} >= 0) & ({0} < 64)", b)
    if symbol == "<<":
        stage.require(OVERFLOW, f"abs({{0}} * 2.0 ** {{1}}) {_FITS}", a, b)
    if symbol == "%" and kind is float and is_literal(b, 1):
        return stage.compute(types, "{0} - np.floor({0})", a)
    cost = Cost.SCALAR if symbol in ("//", "%") else Cost.VECTOR
    return stage.compute(types, f"{{0}} {symbol} {{1}}", a, b, cost=cost)


def unary(stage: Stage, function: Callable[..., Any], a: Value) -> Value:
    if isinstance(a, Known):
        return stage.fold(function, a)
    types = _result_types(stage, function, a)
    a = widened(stage, a, widest(types))
    if widest(types) is bool:
        return stage.compute(types, "not {0}" if function is operator.invert else "{0}", a)
    if widest(types) is int:
        stage.require(OVERFLOW, f"abs(float64({{0}})) {_FITS}", a)
    text = {"neg": "-{0}", "pos": "{0}", "invert": "~{0}", "abs": "abs({0})"}[function.__name__]
    result = stage.compute(types, text, a)
    if function is operator.neg:
        stage.negations.add(result.var)
    return result


def to_int(stage: Stage, value: Value, rounding: str = "") -> Value:
    if kind_of(value) is not float:
        return with_type(stage, value, int)
    fits = stage.compute(bool, f"abs({{0}}) {_FITS}", value)
    stage.require(OVERFLOW, "{0}", fits)
    return stage.compute(int, f"int64({rounding}({{0}} if {{1}} else 0.0))", value, fits)


def real_function(stage: Stage, name: str, *arguments: Value, raises: bool) -> Value:
    """`math.<name>`. If it `raises`, that is where a result is less finite than its arguments."""
    arguments = tuple(widened(stage, argument, float) for argument in arguments)
    first = stage.atom(arguments[0])
    if name == "log" and stage.is_trusted and raises and first in stage.logarithms:
        return stage.logarithms[first]
    fields = [f"{{{i}}}" for i in range(len(arguments))]
    text = _VECTORISING.get(name, f"math.{name}({', '.join(fields)})")
    cost = Cost.VECTOR if name in _VECTORISING else Cost.SCALAR
    result = stage.compute(float if raises else np.float64, text, *arguments, cost=cost)
    if name == "exp":
        stage.logarithms[result.var] = arguments[0]
    if (
        raises
        and not stage.is_jitted
        and name not in ("fabs", "copysign", "atan", "atan2", "tanh", "erf", "erfc")
    ):
        _require_no_surprise(stage, name, result, arguments)
    return result


def _require_no_surprise(stage: Stage, name: str, result: Value, given: tuple[Value, ...]) -> None:
    r, fields = f"{{{len(given)}}}", [f"{{{i}}}" for i in range(len(given))]
    any_nan = " | ".join(f"({x} != {x})" for x in fields)
    any_inf = " | ".join(f"(abs({x}) == inf)" for x in fields)
    text = f"(abs({r}) < inf) | {any_nan} | (({r} == {r}) & ({any_inf}))"
    if name == "exp":
        text = "({1} != inf) | ({0} == inf)"
    stage.require(f"an argument outside the domain of {name}", text, *given, result)


def _power(stage: Stage, a: Value, b: Value, exponent: Value, types: frozenset[type]) -> Value:
    if widest(types) is not float:
        stage.require("a negative power of an integer (write the base as a float)", "{0} >= 0", b)
        stage.require(OVERFLOW, f"abs(float64({{0}})) ** float64({{1}}) {_FITS}", a, b)
        return stage.compute(types, "{0} ** {1}", a, b, cost=Cost.UNSAFE)
    if is_literal(exponent, 2):
        result = stage.compute(types, "{0} * {0}", a)
    else:
        result = stage.compute(types, "math.pow({0}, {1})", a, b, cost=Cost.SCALAR)
    if {int, float} <= types and isinstance(exponent, Scalar) and exponent.var in stage.negations:
        stage.require("an integer beyond 53 bits", "({1} < 0) | (abs({0}) < 9e15)", result, b)
    if float in types and not stage.is_jitted:
        _require_no_surprise(
            stage, "**", result, (a,) if is_literal(b) and math.isfinite(b.value) else (a, b)
        )
    return result


def _result_types(stage: Stage, function: Callable[..., Any], *operands: Value) -> frozenset[type]:
    """Found by trying the operation on a 1 of each type."""
    types: set[type | None] = set()
    for kinds in itertools.product(*map(types_of, operands)):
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
        and kind_of(operands[1]) is int
        and is_literal(operands[1])
    ):
        types = {float if t is int and literal(operands[1]) < 0 else t for t in types}
    if None in types or (np.bool_ in types and not types <= {bool, np.bool_}):
        stage.refuse(
            "this operation means different things for the types that its operand may have; "
            "convert that with `bool`, `int` or `float`"
        )
    return frozenset(filter(None, types))
