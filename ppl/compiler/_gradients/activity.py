"""The analyses that tell which floats need an adjoint, and which arrays stay as they were read."""

from collections import defaultdict

from ppl.compiler._gradients import controls, nodes, operations
from ppl.compiler._gradients.derivatives import has_derivative
from ppl.compiler._gradients.nodes import op_of, operands_of
from ppl.compiler._ir import nodes as ir

_Graph = defaultdict[ir.Var, list[ir.Var]]


def active_variables(body: ir.Body, target: ir.Expr) -> set[ir.Var]:
    """Those on a smooth way from the position or a box, to the target or a box."""
    varied, sinks, earlier = _flow(body)
    return varied & ir.reached([*sinks, *ir.variables_in(target)], earlier)


def varied_variables(body: ir.Body) -> set[ir.Var]:
    """Those that depend smoothly on the position or a box."""
    return _flow(body)[0]


def _flow(body: ir.Body) -> tuple[set[ir.Var], list[ir.Var], _Graph]:
    """The varied variables, those that go into boxes, and what each is worked out from."""
    later: _Graph = defaultdict(list)
    earlier: _Graph = defaultdict(list)
    sources, sinks = [controls.POSITION_ARRAY], list[ir.Var]()
    for node in ir.walk(*body):
        op, given = op_of(node), ir.reads(node)
        if op is operations.BOX:
            sinks += given
        elif op is operations.UNBOX:
            sources += ir.writes(node)
        elif op is operations.WITH_SLOPE:
            given = [*ir.variables_in(operands_of(node)[1])]
        if op and not has_derivative(node.value):  # type: ignore[attr-defined]
            continue
        for result in (var for var in ir.writes(node) if var.kind is float):
            for operand in (var for var in given if var.kind is float):
                later[operand].append(result)
                earlier[result].append(operand)
    return ir.reached(sources, later), sinks, earlier


def lasting_loads(body: ir.Body, later: frozenset[ir.Var] = frozenset()) -> set[ir.Statement]:
    """Those from an array that never changes afterwards. The `later` arrays do, after `body`."""
    found = set[ir.Statement]()
    for node in reversed(body):
        own = nodes.stored(node)
        if isinstance(node, ir.Load) and node.array not in later:
            found.add(node)
        for inner in ir.bodies(node):
            found |= lasting_loads(inner, later if isinstance(node, ir.If) else later | own)
        later |= own
    return found
