"""What an operation comes to without running, from what is known of its operands."""

import math
from collections.abc import Mapping

import numpy as np

from ppl.compiler._gradients.nodes import is_literal, op_of, operands_of
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.evaluation import value_of

# A larger integer among the inputs may be an address, which would never be met again.
LARGEST_LITERAL = 2**22


def folded(value: ir.Apply, sources: Mapping[ir.Var, ir.Expr]) -> ir.Expr:
    """Something simpler, or else `value`. `sources` has the expression of each variable."""
    op, operands = value.op, value.operands
    if not value.variables and value.cost <= ir.Cost.SCALAR:
        with np.errstate(all="ignore"):
            return value_of(op, operands, value.kind)
    first, last = operands[0], operands[-1]
    source = sources.get(first) if isinstance(first, ir.Var) else None
    if op is ops.SELECT:
        return _selected(value, source)
    if op in (ops.AND, ops.OR) and value.kind is bool:
        for own, other in ((first, last), (last, first)):
            if is_literal(own) or own is other:
                return other if own is other or own == (op is ops.AND) else own
    if op is ops.NOT and op_of(source) is op:
        return operands_of(source)[0]  # type: ignore[no-any-return]
    if op in (ops.EQ, ops.NE) and is_literal(last) and op_of(source) is ops.SELECT:
        test, *arms = operands_of(source)
        if all(map(is_literal, arms)):
            return ops.SELECT(test, op(arms[0], last), op(arms[1], last))
    if value.kind is float:
        return _of_floats(value)
    return value


def _selected(value: ir.Apply, test_source: ir.Expr | None) -> ir.Expr:
    test, a, b = value.operands
    if is_literal(test) or a is b or (is_literal(a) and repr(a) == repr(b)):
        return a if test else b
    if op_of(test_source) is ops.NOT:
        return ops.SELECT(operands_of(test_source)[0], b, a)
    if value.kind is bool and is_literal(a):
        return ops.OR(test, b) if a else ops.AND(ops.NOT(test), b)
    if value.kind is bool and is_literal(b):
        return ops.OR(ops.NOT(test), a) if b else ops.AND(test, a)
    return value


def _of_floats(value: ir.Apply) -> ir.Expr:
    """The sign of a zero may change."""
    op, (first, *_), last = value.op, value.operands, value.operands[-1]
    if op in (ops.ADD, ops.MUL) and is_literal(first, int(op is ops.MUL)):
        return last
    if op in (ops.ADD, ops.SUB, ops.MUL, ops.DIV) and is_literal(
        last, int(op in (ops.MUL, ops.DIV))
    ):
        return first
    if op is ops.DIV and isinstance(last, float) and abs(math.frexp(last)[0]) == 0.5:
        return ops.MUL(first, 1 / last) if abs(last) > 1e-300 else value
    return value
