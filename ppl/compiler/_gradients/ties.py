"""The pass that counts the comparisons that a point leaves on a knife's edge.

A smooth function may be written in pieces, as `max(x, 0) + log1p(exp(-abs(x)))` is. Where they
meet, their slopes need not add up to its own. A chain never lands there, but people ask for
the gradient at round numbers. With this count, the caller knows to look to both sides.
"""

from ppl.compiler._gradients import controls, nodes
from ppl.compiler._gradients.activity import varied_variables
from ppl.compiler._gradients.nodes import is_literal, op_of, operands_of
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops

# No draw ties with a larger number, which is there to catch an overflow.
_FAR = 1e100


def with_ties_counted(body: ir.Body) -> ir.Body:
    """A new body, from one in single form. It is no longer in that form.

    a = x > 0.0                     a = x > 0.0; ties = ties + int(x == 0.0)
    y = select(a, x, 0.0)   ->      y = select(a, x, 0.0)
    """
    varied, deciding, ties = varied_variables(body), _deciding(body), ir.Var(int, "ties")
    result = controls.result_in(body)

    def counted(node: ir.Statement) -> ir.Body:
        if node is result:
            return [ir.Write(ir.Area.control, controls.TIES, ties), node]
        if op_of(node) in (ops.ABS, ops.FABS, ops.COPYSIGN):
            a, b = operands_of(node)[-1], 0.0
        elif op_of(node) in ops.COMPARISONS and ir.writes(node)[0] in deciding:
            a, b = operands_of(node)
        else:
            return [node]
        if (
            a is b
            or varied.isdisjoint((a, b))
            or any(is_literal(x) and abs(x) > _FAR for x in (a, b))
        ):
            return [node]
        return [node, ir.Assign(ties, ops.ADD(ties, ops.EQ(a, b)))]

    return nodes.rebuilt(body, counted)


def _deciding(body: ir.Body) -> set[ir.Var]:
    """The bools that anything but a check depends on."""
    found, inside, count = set[ir.Var](), list(ir.walk(*body)), -1
    while count != (count := len(found)):
        for node in reversed(inside):
            is_logic = isinstance(node, ir.Assign) and node.target.kind is bool
            if ir.writes(node)[0] in found if is_logic else not isinstance(node, ir.Check):
                found.update(var for var in ir.reads(node) if var.kind is bool)
    return found
