"""Finds the variables that count the turns of `while` loops."""

import ast

from ppl.syntax._scopes import mentioned_names, own_nodes


def while_counters(body: list[ast.stmt], line: int) -> list[str] | None:
    """One for each `while` around the line; None if one of them has none."""
    loops = [
        node
        for node in own_nodes(*body)
        if isinstance(node, ast.While) and node.lineno <= line <= (node.end_lineno or line)
    ]
    counters = [name for loop in loops if (name := _counter_of(loop))]
    return counters if len(counters) == len(loops) else None


def _counter_of(loop: ast.While) -> str | None:
    """A name that each turn adds to: one that the loop tests, or else one that gains a constant."""
    gains: dict[str, ast.expr] = {}
    for statement in loop.body:
        match statement:
            case ast.AugAssign(ast.Name(name), ast.Add(), gain):
                gains[name] = gain
            case ast.Assign([ast.Name(name)], ast.BinOp(ast.Name(old), ast.Add(), gain)):
                gains |= {name: gain} if name == old else {}
    tested = [name for name in gains if name in mentioned_names(loop.test)]
    steady = [name for name, gain in gains.items() if isinstance(gain, ast.Constant)]
    return next(iter(tested + steady), None)
