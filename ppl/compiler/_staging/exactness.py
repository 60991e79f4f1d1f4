"""Keeps integers exact in variables that are floats on other paths, and so hold them as floats.

Such a variable has a bound on its integers. Only where that is too large is there a check in the
run, since the check cannot tell an integer from a float that happens to be whole.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence

from ppl.compiler._ir import ops
from ppl.compiler._ir.nodes import Atom, Expr
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Scalar, Value

# Each integer up to here is a float, and no larger one rounds to one of those.
LIMIT = 2**53 - 1
_SMALL = 2**12
_PROBLEM = "an integer beyond 53 bits, in a variable that is a float on other paths"


def rounded_up(size: float) -> float:
    """To one of a few bounds, so that loops settle and other data suit the same program."""
    return 0 if size == 0 else _SMALL if size <= _SMALL else math.inf


def largest(stage: Stage, number: Value) -> float:
    """The largest size that it can have as an integer."""
    kinds = {values.KINDS[kind] for kind in values.types_of(number)}
    if int not in kinds:
        return float(bool in kinds)
    if isinstance(number, Scalar):
        return number.largest
    assert isinstance(number, Known)
    return float(abs(int(number.value)) if number.entry is None else stage.decide(_bound, number))


def require_exact(stage: Stage, number: Value) -> None:
    """Before it is held as a float."""
    if values.kind_of(number) is int and largest(stage, number) > LIMIT:
        stage.require(_PROBLEM, _is_small, number)


def checked(stage: Stage, op: ops.Op, operands: Sequence[Value], result: Scalar) -> Scalar:
    """The result of a binary operation, with its bound."""
    if stage.is_trusted or not values.is_mixed(result.types):
        return result
    a, b = (largest(stage, operand) for operand in operands)
    if op is ops.POW:
        bound = 1.0 if a <= 1 else a**b if b * math.log2(a) < 64 else math.inf
    else:
        bound = (a and b and a * b) if op is ops.MUL else a + b
    if op in (ops.FLOOR_DIV, ops.MOD) and not result.types & {int, float}:
        stage.require("a division by zero", ops.NE, operands[1], 0)  # NumPy's integers give 0.
    result = dataclasses.replace(result, largest=bound)
    if max(a, b, bound) <= LIMIT:
        return result

    def holds(value: Atom, *given: Atom) -> Expr:
        pairs = zip(given, operands, strict=True)
        whole = [_is_whole(atom) for atom, own in pairs if values.kind_of(own) is float]
        is_exact = functools.reduce(ops.AND, map(_is_small, (value, *given)))
        return ops.OR(is_exact, ops.NOT(functools.reduce(ops.AND, whole))) if whole else is_exact

    stage.require(_PROBLEM, holds, result, *operands)
    return result


def _bound(number: int) -> float:
    return rounded_up(abs(int(number)))


def _is_small(x: Expr) -> Expr:
    return ops.LE(ops.ABS(ops.convert(x, float)), float(LIMIT))


def _is_whole(x: Expr) -> Expr:
    return ops.AND(ops.EQ(ops.FLOOR(x), x), _is_small(x))
