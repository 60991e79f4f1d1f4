"""Each pass on the example in its docstring, and each operation's derivative."""

import itertools

import numpy as np
import pytest
from scipy import special

from ppl.compiler._gradients import derivatives, operations
from ppl.compiler._gradients.nodes import For, Repeat, op_of
from ppl.compiler._gradients.pruning import pruned, without_copies
from ppl.compiler._gradients.simplification import simplified
from ppl.compiler._gradients.structure import without_jumps
from ppl.compiler._gradients.vectors import vectorised
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.numerics import add_product, address_of

a, b, s, x = (ir.Var(float, name) for name in "absx")
j, ok = ir.Var(int, "j"), ir.Var(bool, "ok")
xs, ys = (ir.Var(float, name, size=32) for name in ("xs", "ys"))


def operations_in(*body):
    return {op_of(node) for node in ir.walk(*body)}


def output(value):
    return ir.Write(ir.Area.control, 0, value)


def test_jumps_become_flags():
    block = ir.Block()
    block.body = [ir.Loop([ir.If(ok, [ir.Jump(block)]), output(a)])]
    (loop,) = ir.find(Repeat, *(found := without_jumps([block])))
    leaving, staying = ir.find(ir.If, loop)
    assert not list(ir.find(ir.Jump, *found))
    assert leaving.test is ok and staying.then[-1].value is a


def test_unused_work_is_pruned():
    body = [ir.Assign(a, ops.EXP(x)), ir.Assign(b, ops.LOG(x)), output(a)]
    assert pruned(body) == [body[0], body[2]]


def test_a_copy_is_read_from_its_original_only_while_neither_changes():
    copy, read = For(j, 32, [ir.Load(a, xs, j), ir.Store(ys, j, a)]), ir.Load(b, ys, 3)
    assert without_copies([copy, read])[-1].array is xs
    assert without_copies([copy, ir.Store(xs, 3, 0.0), read])[-1].array is ys


def test_a_loop_loses_its_checks_its_branch_and_its_constant_work():
    branch = ir.If(ops.GT(a, 0.0), [ir.Assign(a, ops.SUB(a, ops.LOG(s)))])
    turn = [ir.Check(ops.LT(j, 32), 1), ir.Load(a, xs, j), branch, ir.Store(ys, j, a)]
    body = [ir.Load(s, xs, 0), For(j, 32, turn), ir.Load(b, ys, 3), output(b)]
    (loop,) = ir.find(For, *(found := simplified(body, {})))
    assert not list(ir.find(ir.Check, *found)) and not list(ir.find(ir.If, *found))
    assert ops.LOG in operations_in(*found) - operations_in(loop)


def test_a_recurrence_gets_a_loop_of_its_own():
    turn = [ir.Load(b, xs, j), ir.Assign(x, ops.ADD(ops.MUL(0.5, x), b))]
    turn.append(ir.Assign(s, ops.ADD(s, ops.EXP(x))))
    body = simplified([ir.Assign(x, 0.0), ir.Assign(s, 0.0), For(j, 32, turn), output(s)], {})
    first, second = ir.find(For, *vectorised(body, np.inf))
    assert (first.vectorises, ops.EXP in operations_in(first)) == (False, False)
    assert (second.vectorises, ops.EXP in operations_in(second)) == (True, True)


KNOWN = *derivatives.RULES, *derivatives.STEPWISE


def value_of(expression):
    if not isinstance(expression, ir.Apply):
        return expression
    op, operands = expression.op, [*map(value_of, expression.operands)]
    return (op.stands_for[0] if op.stands_for else op.lowering)(*operands)


def of_floats(op):
    return [kinds for kinds, kind in op.types.items() if kind is float and set(kinds) == {float}]


@pytest.mark.parametrize(
    "op", [op for op in ops.TABLE if op in KNOWN and of_floats(op)], ids=lambda op: op.name
)
def test_an_operation_has_its_derivative_unless_that_is_zero(op):
    for kinds, first in itertools.product(of_floats(op), (-0.6, 0.3, 2.4)):
        point = np.array([first, 0.7, -1.3][: len(kinds)])
        try:
            result = value_of(op(*point.tolist()))
        except ValueError:
            continue
        if np.isfinite(result):
            nudged = [
                [value_of(op(*own.tolist())) for own in (point + h, point - h)]
                for h in 1e-6 * np.eye(len(point))
            ]
            rule = derivatives.RULES.get(op, lambda _, *given: (0.0,) * len(given))
            found = derivatives._as_tuple(rule(result, *point.tolist()))
            expected = [(above - below) / 2e-6 for above, below in nudged]
            assert [*map(value_of, found)] == pytest.approx(expected, rel=1e-6, abs=1e-8)


def test_an_operation_with_no_rule_is_not_taken_for_a_constant():
    assert derivatives.lacks_derivative(ops.LARGE_POISSON(a, b))
    assert not any(map(derivatives.lacks_derivative, (ops.FLOOR(a), ops.EXP(a), ops.GT(a, b))))


def test_the_gamma_functions_that_vectorise():
    points = np.append(np.geomspace(1e-8, 1e12, 200), np.linspace(-30.3, -0.1, 97))
    found = [[*map(own.lowering, points)] for own in (operations.DIGAMMA, operations.VECTOR_LGAMMA)]
    np.testing.assert_allclose(
        found, [special.digamma(points), special.gammaln(points)], 1e-12, 1e-13
    )


@pytest.mark.parametrize("shape", [(1, 1), (3, 50), (50, 3), (9, 10)])
@pytest.mark.parametrize(
    "layout", [np.array, np.asfortranarray, lambda m: np.repeat(m, 2, 1)[:, ::2]]
)
def test_a_product_in_any_layout(shape, layout):
    rng = np.random.default_rng(0)
    matrix, source, target = layout(rng.normal(size=shape)), *map(rng.random, shape[::-1])
    expected = target + matrix @ source
    add_product(*map(address_of, (target, source)), matrix.ctypes.data, *shape, *matrix.strides)
    np.testing.assert_allclose(target, expected, atol=1e-13)
