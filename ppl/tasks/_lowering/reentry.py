"""Lets a generator be started in the middle, while its loops and handlers stay native."""

import ast
from dataclasses import dataclass

from ppl.syntax import own_nodes
from ppl.tasks._lowering.hoist import suspension_of
from ppl.tasks._lowering.jumps import without_finally
from ppl.tasks._lowering.scope import POINT, SEEK, Scope
from ppl.tasks._lowering.templates import expression, statements

_FINALLY = f"""
try:
    if {SEEK} <= LAST:
        RAISED = None
        try:
            BODY
        except:
            RAISED = RT.exception()
            raise
    elif RAISED is not None:
        raise RAISED
finally:
    try:
        FINAL
    finally:
        RAISED = None
"""


@dataclass(frozen=True)
class Suspension:
    statement: ast.stmt
    # Variables that re-entry reads, whether or not the user's code does.
    needs: frozenset[str]
    delegate: str | None


class Reentry:
    """Numbers the suspensions from 1, and guards the code so that it can seek any of them.

    a = f()             ->  if not seek: a = f()
    while a:                while (seek <= 1 if seek else a):
        a = yield a             point = 1
                                a = yield ((seek := 0) if seek else a)

    `seek` is 0 while the function runs, so `seek <= n` means "running, or bound for a point up
    to n". A re-entered generator yields once, at its point, and then behaves like the original.
    """

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.suspensions: list[Suspension] = []

    @property
    def _last(self) -> int:
        return len(self.suspensions)

    def block(self, body: list[ast.stmt], needs: frozenset[str]) -> list[ast.stmt]:
        suspending = set(filter(_suspends, body))
        remaining = len(suspending)
        guarded: list[ast.stmt] = []
        skipped: list[ast.stmt] = []
        for node in body:
            if node not in suspending:
                skipped.append(node)
                continue
            if skipped:
                guarded += statements(f"if not {SEEK}: BODY", skipped[0], BODY=skipped)
                skipped = []
            entered = self._statement(node, needs)
            remaining -= 1
            guarded += self._up_to_here(entered, node) if remaining else entered
        return guarded + skipped

    def _up_to_here(self, body: list[ast.stmt], at: ast.AST) -> list[ast.stmt]:
        return statements(f"if {SEEK} <= LAST: BODY", at, LAST=self._last, BODY=body)

    def _statement(self, node: ast.stmt, needs: frozenset[str]) -> list[ast.stmt]:
        if isinstance(node, ast.Try):
            return self._finally(node, needs) if node.finalbody else self._handlers(node, needs)
        if isinstance(node, ast.For):
            assert isinstance(node.iter, ast.Name)
            node.body = self.block(node.body, needs | {node.iter.id})
            # The dummy first item stands for the turn of the loop that is under way.
            choice = f"(RT.chain((None,), IT) if {SEEK} <= LAST else ()) if {SEEK} else IT"
            node.iter = expression(choice, node.iter, IT=node.iter, LAST=self._last)
        elif isinstance(node, ast.If | ast.While):
            node.body = self.block(node.body, needs)
            choice = f"{SEEK} <= LAST if {SEEK} else TEST"
            node.test = expression(choice, node.test, TEST=node.test, LAST=self._last)
        else:
            return self._suspension(node, needs)
        node.orelse = self.block(node.orelse, needs)
        return [node]

    def _suspension(self, node: ast.stmt, needs: frozenset[str]) -> list[ast.stmt]:
        suspension = suspension_of(node)
        assert suspension is not None
        if isinstance(suspension, ast.YieldFrom):
            assert isinstance(suspension.value, ast.Name)
            delegate = suspension.value.id
            self.suspensions.append(Suspension(node, needs | {delegate}, delegate))
            return [*statements(f"{SEEK} = 0\n{POINT} = {self._last}", node), node]
        self.suspensions.append(Suspension(node, needs, None))
        value = suspension.value or ast.copy_location(ast.Constant(None), node)
        suspension.value = expression(f"({SEEK} := 0) if {SEEK} else VALUE", value, VALUE=value)
        return [*statements(f"{POINT} = {self._last}", node), node]

    def _handlers(self, node: ast.Try, needs: frozenset[str]) -> list[ast.stmt]:
        """A handler is re-entered by raising its exception again, so that `raise` works in it."""
        body = self._up_to_here(self.block(node.body, needs), node)
        before_handlers = self._last
        caught = self.scope.temporary("the exception being handled")
        for handler in node.handlers:
            if any(map(_suspends, handler.body)):
                handler.name = caught
                handler.body = self.block(handler.body, needs | {caught})
            handler.type = expression(
                f"(RT.BaseException if {SEEK} <= LAST else ()) if {SEEK} else TYPE",
                handler,
                LAST=self._last,
                TYPE=handler.type or expression("RT.BaseException", handler),
            )
        again = f"if {before_handlers} < {SEEK} <= {self._last}: raise {caught}"
        node.body = statements(again, node) + body if self._last > before_handlers else body
        node.orelse = self.block(node.orelse, needs)
        return [node]

    def _finally(self, node: ast.Try, needs: frozenset[str]) -> list[ast.stmt]:
        body = self.block(without_finally(node), needs)
        if not any(map(_suspends, node.finalbody)):
            return statements("try: BODY\nfinally: FINAL", node, BODY=body, FINAL=node.finalbody)
        last, raised = self._last, self.scope.temporary("the exception being raised")
        final = self.block(node.finalbody, needs | {raised})
        return statements(_FINALLY, node, LAST=last, RAISED=raised, BODY=body, FINAL=final)


def _suspends(node: ast.stmt) -> bool:
    return any(isinstance(child, ast.Yield | ast.YieldFrom) for child in own_nodes(node))
