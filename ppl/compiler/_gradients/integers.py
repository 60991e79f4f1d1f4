"""Integers as linear forms, which settle the checks of indices and show the strides of loops."""

import math
from collections.abc import Sequence

from ppl.compiler._gradients.nodes import is_literal
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops

# The coefficient of each variable, with the constant under None. No coefficient is 0.
Form = dict[ir.Var | None, int]
# Larger numbers are hashes, which wrap.
_LARGEST = 2**48


def combined(a: Form, b: Form, factor: int = 1) -> Form:
    """`a + factor * b`."""
    total = dict(a)
    for var, coefficient in b.items():
        total[var] = total.get(var, 0) + factor * coefficient
    return {var: coefficient for var, coefficient in total.items() if coefficient}


def expression_of(form: Form) -> ir.Expr:
    total: ir.Expr = form.get(None, 0)
    for var, coefficient in form.items():
        if var is not None:
            term = var if coefficient == 1 else ops.MUL(coefficient, var)
            total = term if is_literal(total, 0) else ops.ADD(total, term)
    return total


class Integers:
    """What is known of the integers of a program in single form."""

    def __init__(self) -> None:
        self.forms: dict[ir.Var, Form] = {}
        # For the index of each loop, its count. Inner loops come later.
        self.counts: dict[ir.Var, ir.Atom] = {}

    def form(self, value: ir.Expr) -> Form:
        if isinstance(value, ir.Var):
            return self.forms.get(value, {value: 1})
        assert isinstance(value, int)
        return {None: value} if value else {}

    def applied(self, op: ops.Op, operands: Sequence[ir.Expr]) -> Form | None:
        """The form of an operation on integers, if it has one."""
        if op not in (ops.ADD, ops.SUB, ops.NEG, ops.MUL):
            return None
        forms = [*map(self.form, operands)]
        if op is ops.MUL:
            constant, other = sorted(forms, key=lambda form: bool(form.keys() - {None}))
            if constant.keys() - {None}:
                return None
            form = combined({}, other, constant.get(None, 0))
        else:
            form = combined(forms[0] if forms[1:] else {}, forms[-1], 1 if op is ops.ADD else -1)
        return form if all(abs(number) < _LARGEST for number in form.values()) else None

    def compared(self, op: ops.Op, a: ir.Expr, b: ir.Expr) -> bool | None:
        """The result of a comparison, if it is certain."""
        gap = combined(self.form(a), self.form(b), -1)
        low, high = -self._highest(combined({}, gap, -1)), self._highest(gap)
        if op in (ops.EQ, ops.NE):
            is_equal = True if low == high == 0 else False if low > 0 or high < 0 else None
            return None if is_equal is None else is_equal == (op is ops.EQ)
        return bool(op.lowering(low, 0)) if op.lowering(low, 0) == op.lowering(high, 0) else None

    def _highest(self, form: Form) -> float:
        """Any variable but an index must cancel, since it may be so large that a sum wraps."""
        while indices := [var for var in form if var in self.counts]:
            index = max(indices, key=list(self.counts).index) if indices[1:] else indices[0]
            last = combined(self.form(self.counts[index]), {None: -1})
            coefficient = form[index]
            form = combined(combined(form, {index: -coefficient}), last, max(coefficient, 0))
        return math.inf if form.keys() - {None} else form.get(None, 0)
