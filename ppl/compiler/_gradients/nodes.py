"""The loops of a program with no jumps, and what the passes over such a program share.

In *single form*, each operation is on atoms, and reads only variables that one statement assigns,
earlier in the same body or in one around it. A variable that several assign is only copied to and
from: it joins the arms of an `If`, or carries a value from turn to turn.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops

_USUAL_TURNS, _WORK_OF_A_FUNCTION, _WORK_IN_PYTHON = 16, 20, 1000


@dataclass(eq=False, slots=True)
class For(ir.Statement):
    """Its body runs for each `index` in `range(count)`."""

    OPERANDS, TARGETS, BODIES = ("count",), ("index",), ("body",)
    index: ir.Var
    count: ir.Atom
    body: ir.Body = field(default_factory=list)
    vectorises: bool = False


@dataclass(eq=False, slots=True)
class Repeat(ir.Statement):
    """Its body runs, and then again while `test` holds."""

    OPERANDS, BODIES = ("test",), ("body",)
    body: ir.Body
    test: ir.Atom


Loop = For | Repeat


def op_of(node: object) -> ops.Op | None:
    """Of an expression, or of the one that a statement assigns."""
    value = node.value if isinstance(node, ir.Assign) else node
    return value.op if isinstance(value, ir.Apply) else None


def operands_of(node: object) -> tuple[Any, ...]:
    value = node.value if isinstance(node, ir.Assign) else node
    return value.operands if isinstance(value, ir.Apply) else ()


def is_literal(value: object, *options: float) -> bool:
    return isinstance(value, int | float) and (not options or value in options)


def assigned(*nodes: ir.Statement) -> list[ir.Var]:
    """The scalars, in order."""
    found = (var for node in ir.walk(*nodes) for var in ir.writes(node) if var.size is None)
    return list(dict.fromkeys(found))


def stored(*nodes: ir.Statement) -> set[ir.Var]:
    """The arrays whose elements may change."""
    inside = list(ir.walk(*nodes))
    exposed = {node.array for node in inside if isinstance(node, ir.Expose) and node.is_written}
    return exposed | {var for node in inside for var in ir.writes(node) if var.size is not None}


def joining_variables(body: ir.Body) -> set[ir.Var]:
    """Those that several statements assign."""
    counts = Counter(node.target for node in ir.find(ir.Assign, *body))
    return {var for var, count in counts.items() if count > 1}


def rebuilt(body: ir.Body, replacement: Callable[[Any], ir.Body]) -> ir.Body:
    """Like `ir.rewrite`, but `body` stays as it is."""
    result: ir.Body = []
    for node in body:
        inner: dict[str, Any] = {
            name: rebuilt(getattr(node, name), replacement) for name in node.BODIES
        }
        result += replacement(replace(node, **inner) if inner else node)  # type: ignore[type-var]
    return result


def work_in(body: ir.Body) -> int:
    """About how many statements' time it takes."""
    total = 0
    for node in body:
        inner = sum(map(work_in, ir.bodies(node)))
        if isinstance(node, For) and isinstance(node.count, int):
            inner = inner * node.count // (4 if node.vectorises else 1)
        elif isinstance(node, Loop):
            inner *= _USUAL_TURNS
        elif isinstance(node, ir.Product) and is_literal(node.rows) and is_literal(node.columns):
            inner = int(node.rows * node.columns) // 4  # type: ignore[operator]
        elif op_of(node) is ops.CALL_PYTHON:
            inner = _WORK_IN_PYTHON
        total += inner + (1 if ir.cost_of(node) is ir.Cost.VECTOR else _WORK_OF_A_FUNCTION)
    return total
