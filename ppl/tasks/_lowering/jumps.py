"""Makes a `return`, `break` or `continue` that waits for a `finally` block visible in variables."""

import ast
import inspect
from collections.abc import Callable
from typing import Any

from ppl.syntax import own_nodes
from ppl.tasks._lowering.prepare import LoweringPass, OwnScopeTransformer
from ppl.tasks._lowering.scope import Callee, Scope
from ppl.tasks._lowering.templates import statements

_JUMPS = {ast.Return: "return RESULT", ast.Break: "break", ast.Continue: "continue"}

# An exception, or reaching the end, cancels a jump that an inner block had begun.
_RECORDING = """
PENDING = None
try:
    BODY
except:
    PENDING = None
    raise
else:
    PENDING = None
"""


def let_stop_iteration_out(body: list[ast.stmt], at: ast.AST) -> list[ast.stmt]:
    """A generator would turn `StopIteration` into `RuntimeError`; a plain function lets it out.

    next(xs)  ->  try: next(xs)
                  except StopIteration as stop: return RT.EscapedStop(stop)
    """
    template = "try: BODY\nexcept RT.StopIteration as _ppl_stop: return RT.EscapedStop(_ppl_stop)"
    return statements(template, at, BODY=body)


def may_stop_iteration(
    function: ast.FunctionDef, scope: Scope, global_value: Callable[[ast.expr], object]
) -> bool:
    """The handler adds a tenth to the cost of a copy, so plain arithmetic goes without it."""
    for node in ast.walk(function):
        if isinstance(node, ast.Raise) or getattr(node, "id", None) == "next":
            return True
        if isinstance(node, ast.Call) and scope.classify(node) is not Callee.PRODUCE:
            called = global_value(node.func)
            if node.keywords or not (
                any(called is kind for kind in (range, int, float)) or inspect.isbuiltin(called)
            ):
                return True
    return False


class ExplicitJumps(LoweringPass):
    """A `finally` block that is re-entered can then finish what was under way.

    try: return x       ->  try: result = x; pending = "return"; return result
    finally: yield          finally:
                                yield
                                if pending == "return": return result
    """

    def visit_Try(self, node: ast.Try) -> Any:
        self.generic_visit(node)
        interrupts = (ast.Yield, ast.YieldFrom, *_JUMPS)
        if not any(isinstance(n, interrupts) for n in own_nodes(*node.finalbody)):
            return node
        names = {
            key: self.scope.temporary("the value being returned") for key in ("PENDING", "RESULT")
        }
        recorder = _RecordJumps(names)
        body = recorder.block(without_finally(node))
        if not recorder.seen:
            return node
        final = node.finalbody
        for jump in recorder.seen:
            final = final + statements(f"if PENDING == {jump!r}: {jump}", node, **names)
        body = statements(_RECORDING, node, BODY=body, **names)
        return statements("try: BODY\nfinally: FINAL", node, BODY=body, FINAL=final)


def without_finally(node: ast.Try) -> list[ast.stmt]:
    """The part of a `try` statement that its `finally` block protects."""
    if not node.handlers:
        return node.body
    return [ast.copy_location(ast.Try(node.body, node.handlers, node.orelse, []), node)]


class _RecordJumps(OwnScopeTransformer):
    def __init__(self, names: dict[str, str]) -> None:
        self.names = names
        self.seen: dict[str, None] = {}
        self.loop_depth = 0

    def _loop(self, node: ast.For | ast.While) -> Any:
        self.loop_depth += 1
        node.body = self.block(node.body)
        self.loop_depth -= 1
        node.orelse = self.block(node.orelse)
        return node

    def _jump(self, node: ast.Return | ast.Break | ast.Continue) -> Any:
        if self.loop_depth and not isinstance(node, ast.Return):
            return node
        jump = _JUMPS[type(node)]
        self.seen[jump] = None
        value = getattr(node, "value", None) or ast.copy_location(ast.Constant(None), node)
        template = f"RESULT = VALUE\nPENDING = {jump!r}\n{jump}"
        return statements(template, node, VALUE=value, **self.names)

    visit_For = visit_While = _loop
    visit_Return = visit_Break = visit_Continue = _jump
