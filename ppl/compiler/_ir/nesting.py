"""The pass that folds temporaries into expressions, which people and LLVM both read faster."""

from collections.abc import Collection

from ppl.compiler._ir import nodes as ir

# An expression with more operations keeps its variable, so that lines stay short.
_MOST_OPERATIONS = 6


def nest_expressions(body: ir.Body, kept: Collection[ir.Var]) -> None:
    """Edit `body`. A variable that has a name, or is among the `kept`, stays.

    a = x - mu
    b = rho * a     ->      loc = mu + (rho * (x - mu))
    loc = mu + b
    """
    single = {var for var, count in ir.mention_counts(*body).items() if count == 2 and not var.name}
    _nest(body, single.difference(kept))


def _nest(body: ir.Body, single: set[ir.Var]) -> None:
    waiting: dict[ir.Var, ir.Assign] = {}
    for node in list(body):
        if sources := [waiting.pop(var) for var in ir.reads(node) if var in waiting]:
            values = {source.target: source.value for source in sources}
            for name in node.OPERANDS:
                setattr(node, name, ir.substituted(getattr(node, name), values))
            for source in sources:
                body.remove(source)
        for inner in ir.bodies(node):
            _nest(inner, single)
            waiting.clear()  # It may change their operands, or jump.
        for var in ir.writes(node):
            waiting = {v: s for v, s in waiting.items() if var not in ir.variables_in(s.value)}
        is_pure = isinstance(node, ir.Assign) and ir.cost_of(node) <= ir.Cost.SCALAR
        if is_pure and isinstance(node, ir.Assign) and node.target in single:
            waiting |= {node.target: node} if _size(node.value) <= _MOST_OPERATIONS else {}


def _size(value: ir.Expr) -> int:
    return 1 + sum(map(_size, value.operands)) if isinstance(value, ir.Apply) else 0
