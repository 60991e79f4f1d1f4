"""Rewrites statements that hide state from the frame's variables into ones that do not."""

import ast
from typing import Any

from ppl.syntax import dotted_name
from ppl.tasks._lowering.prepare import LoweringPass
from ppl.tasks._lowering.scope import Scope
from ppl.tasks._lowering.templates import expression, statements

_CHECKPOINT = "if RT.replays and RT.checkpoint_due(): yield RT.CHECKPOINT"

_FOR = """
for ITEM in ITERATOR:
    TARGET = ITEM
    BODY
else:
    ITERATOR = None
    ORELSE
"""

# Leaving a loop drops its iterator, and that runs the `finally` blocks of a generator.
_DROPPING = """
try:
    LOOP
finally:
    ITERATOR = None
"""

_WITH = """
ENTER, EXIT = RT.context_methods(MANAGER)
ENTERED = ENTER()
CLEAN = True
try:
    BODY
except:
    CLEAN = False
    if not EXIT(*RT.exc_info()):
        raise
finally:
    if CLEAN:
        EXIT(None, None, None)
    ENTER = EXIT = ENTERED = None
"""

_NAMED_HANDLER = """
NAME = RT.exception()
try:
    BODY
finally:
    NAME = None
    del NAME
"""


class Desugar(LoweringPass):
    """Afterwards, only `if`, `while`, `for` over a variable, and `try` enclose a suspension.

    for x in xs:        ->  it = iter(xs)
        yield x             for item in it:
                                x = item
                                yield x
    """

    def visit_TryStar(self, node: ast.TryStar) -> Any:
        return node

    def visit_For(self, node: ast.For) -> Any:
        self._visit_loop(node)
        if not self.scope.suspends(node):
            return node
        at, source = node.iter, ast.unparse(node.iter)
        iterator = self.scope.temporary(f"the loop over {source}")
        self.scope.iterators.append(iterator)
        item = self.scope.temporary(f"an item of {source}")
        is_counter = isinstance(at, ast.Call) and dotted_name(at.func) == ("range",)
        body = node.body if is_counter else statements(f"{item} = None", at) + node.body
        loop = statements(
            _FOR,
            at,
            ITERATOR=iterator,
            ITEM=item,
            TARGET=node.target,
            BODY=body,
            ORELSE=node.orelse,
        )
        if is_counter:
            self.scope.counters.add(iterator)
        else:
            loop = statements(_DROPPING, at, LOOP=loop, ITERATOR=iterator)
        return statements("ITERATOR = RT.iterate(ALL)", at, ITERATOR=iterator, ALL=at) + loop

    def visit_While(self, node: ast.While) -> Any:
        self._visit_loop(node)
        if not self.scope.suspends(node.test):
            return node
        return statements(
            "ENDED = False\n"
            "while True:\n if not TEST:\n  ENDED = True\n  break\n BODY\n"
            "if ENDED: ORELSE",
            node.test,
            ENDED=self.scope.temporary("the end of a loop"),
            TEST=node.test,
            BODY=node.body,
            ORELSE=node.orelse,
        )

    def _visit_loop(self, node: ast.For | ast.While) -> None:
        self.generic_visit(node)
        if self.scope.options.on_task_stack:
            node.body = statements(_CHECKPOINT, node) + node.body

    def visit_With(self, node: ast.With) -> Any:
        self.generic_visit(node)
        if not self.scope.options.on_task_stack and not self.scope.suspends(node):
            return node
        body = node.body
        for item in reversed(node.items):
            at = item.context_expr
            described = f"the block `with {ast.unparse(at)}`"
            names = {
                k: self.scope.temporary(described) for k in ("ENTER", "EXIT", "ENTERED", "CLEAN")
            }
            if item.optional_vars:
                body = statements("TARGET = ENTERED", at, TARGET=item.optional_vars, **names) + body
            body = statements(_WITH, at, MANAGER=at, BODY=body, **names)
        return body

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> Any:
        self.generic_visit(node)
        if node.name and self.scope.suspends(*node.body):
            node.body = statements(_NAMED_HANDLER, node, NAME=node.name, BODY=node.body)
            node.name = None
        return node

    def visit_Assert(self, node: ast.Assert) -> Any:
        if not self.scope.suspends(node):
            return node
        error = expression("RT.AssertionError()", node)
        assert isinstance(error, ast.Call)
        error.args = [node.msg] if node.msg else []
        return statements(
            "if __debug__ and not TEST: raise ERROR", node, TEST=node.test, ERROR=error
        )

    def visit_Match(self, node: ast.Match) -> Any:
        """Each pattern is tried by a `match` of its own, and guards and bodies move into `if`s."""
        self.generic_visit(node)
        if not self.scope.suspends(node):
            return node
        described = f"the subject of `match {ast.unparse(node.subject)}`"
        names = {key: self.scope.temporary(described) for key in ("SUBJECT", "HIT")}
        rest: list[ast.stmt] = []
        for case in reversed(node.cases):
            reset, attempt, choice = statements(
                "HIT = False\nmatch SUBJECT:\n case _: HIT = True\n"
                "if HIT and GUARD: BODY\nelse: REST",
                case.pattern,
                GUARD=case.guard or True,
                BODY=case.body,
                REST=rest,
                **names,
            )
            assert isinstance(attempt, ast.Match)
            attempt.cases[0].pattern = case.pattern
            rest = [reset, attempt, choice]
        return statements("SUBJECT = VALUE", node.subject, VALUE=node.subject, **names) + rest


def comprehension_as_loops(
    node: ast.ListComp | ast.SetComp | ast.DictComp, result: str, scope: Scope
) -> tuple[list[ast.stmt], list[str]]:
    """Statements that leave the value of `node` in `result`, and the loop variables they use.

    [f(x) for x in xs if x]  ->  result = []
                                 for x1 in xs:
                                     if x1: result.append(f(x1))
    """
    targets = [n for clause in node.generators for n in ast.walk(clause.target)]
    renamed = {
        n.id: scope.temporary(f"the variable {n.id!r}")
        for n in targets
        if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
    }
    outside = set(ast.walk(node.generators[0].iter))
    for child in ast.walk(node):
        if isinstance(child, ast.Name) and child not in outside:
            child.id = renamed.get(child.id, child.id)

    if isinstance(node, ast.DictComp):
        empty = "{}"
        body = statements(
            "RT.put(OUT, KEY, VALUE)", node, OUT=result, KEY=node.key, VALUE=node.value
        )
    else:
        empty, add = ("[]", "append") if isinstance(node, ast.ListComp) else ("{*()}", "add")
        body = statements(f"RT.{add}(OUT, ITEM)", node, OUT=result, ITEM=node.elt)
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            body = statements("if TEST: BODY", test, TEST=test, BODY=body)
        body = statements("for X in XS: BODY", node, X=clause.target, XS=clause.iter, BODY=body)
    start = statements(f"OUT = {empty}", node, OUT=result)
    return start + Desugar(scope).block(body), list(renamed.values())
