"""The pass that folds temporaries into expressions, which people and Numba both read faster."""

import ast
import re
from collections import Counter
from collections.abc import Collection

from ppl.compiler._ir import nodes as ir

_FIELD = re.compile(r"\{(\d+)\}")
_LONGEST = 80


def nest_expressions(body: ir.Body, kept: Collection[ir.Var]) -> None:
    """Edit `body`. A variable that has a name, or is among the `kept`, stays.

    a = x - mu
    b = rho * a     ->      loc = mu + (rho * (x - mu))
    loc = mu + b
    """
    mentions = Counter(var for node in ir.walk(*body) for var in (*_uses(node), *ir.writes(node)))
    single = {var for var, count in mentions.items() if count == 2 and not var.name}
    _nest(body, single.difference(kept))


def _nest(body: ir.Body, single: set[ir.Var]) -> None:
    waiting: dict[ir.Atom, ir.Assign] = {}
    for node in list(body):
        for inner in ir.bodies(node):
            _nest(inner, single)
        if isinstance(node, ir.Assign):
            for position, operand in enumerate(node.operands):
                if (source := waiting.pop(operand, None)) and _substitute(node, position, source):
                    body.remove(source)
        changed = {var for inner in ir.walk(node) for var in ir.writes(inner)}
        waiting = {var: s for var, s in waiting.items() if changed.isdisjoint(s.operands)}
        is_plain = isinstance(node, ir.Assign) and node.cost <= ir.Cost.SCALAR
        if ir.escaping_jumps(node):
            waiting.clear()
        elif is_plain and isinstance(node, ir.Assign) and node.targets[0] in single:
            waiting[node.targets[0]] = node


def _substitute(node: ir.Assign, position: int, source: ir.Assign) -> bool:
    field = f"{{{position}}}"
    if field not in node.text or len(node.text) + len(source.text) > _LONGEST:
        return False
    text = _FIELD.sub(lambda match: f"{{{int(match[1]) + len(node.operands)}}}", source.text)
    is_atomic = isinstance(ast.parse(text, mode="eval").body, ast.Set | ast.Call | ast.Subscript)
    node.text = node.text.replace(field, text if is_atomic or node.text == field else f"({text})")
    node.operands = (*node.operands[:position], 0, *node.operands[position + 1 :], *source.operands)
    return True


def _uses(node: ir.Statement) -> list[ir.Var]:
    if not isinstance(node, ir.Assign):
        return ir.reads(node)
    operands = [node.operands[int(field)] for field in _FIELD.findall(node.text)]
    return [operand for operand in operands if isinstance(operand, ir.Var)]
