"""Backward liveness analysis over structured Python statements."""

import ast
import functools
from dataclasses import dataclass, replace

from ppl.syntax._scopes import bound_names, mentioned_names

Names = frozenset[str]


def live_across(body: list[ast.stmt], captured: Names = frozenset()) -> dict[ast.stmt, Names]:
    """For each simple statement, the variables whose old values may still be read once it is done.

        a = f()          # {"b"}
        c = yield a      # {"b"}: `a` is used up, and the old `c` is overwritten
        return b + c     # {}

    A loop has an entry too: the variables that are live at the top of each turn.
    A variable in `captured` is shared with a closure, so even a store to it counts as a use.
    The answer errs only on the side of calling a variable live.
    """
    analysis = _SourceLiveness(captured)
    analysis.block(body, frozenset(), _Exits())
    return analysis.across


@dataclass(frozen=True)
class _Exits:
    """What is live where each kind of jump lands."""

    on_break: Names = frozenset()
    on_continue: Names = frozenset()
    on_return: Names = frozenset()
    on_raise: Names = frozenset()


class _SourceLiveness:
    def __init__(self, captured: Names) -> None:
        self.captured = captured
        self.across: dict[ast.stmt, Names] = {}
        # Loops and `finally` blocks are visited several times.
        self._uses = functools.cache(self._find_uses)
        self._overwritten = functools.cache(self._find_overwritten)

    def block(self, body: list[ast.stmt], after: Names, exits: _Exits) -> Names:
        for statement in reversed(body):
            after = self._statement(statement, after, exits) | exits.on_raise
        return after

    def _statement(self, node: ast.stmt, after: Names, exits: _Exits) -> Names:
        match node:
            case ast.If():
                branches = self.block(node.body, after, exits)
                return branches | self.block(node.orelse, after, exits) | self._uses(node.test)
            case ast.For() | ast.While():
                return self._loop(node, after, exits)
            case ast.Try() | ast.TryStar():
                return self._try(node, after, exits)
            case ast.With():
                # The manager may swallow an exception, and then control goes on after the block.
                inside = replace(exits, on_raise=exits.on_raise | after)
                return self.block(node.body, after, inside) | self._uses(*node.items)
            case ast.Match():
                tests = [part for c in node.cases for part in (c.pattern, c.guard) if part]
                bodies = [self.block(case.body, after, exits) for case in node.cases]
                return after.union(self._uses(node.subject, *tests), *bodies)
            case ast.Break():
                return exits.on_break
            case ast.Continue():
                return exits.on_continue
            case ast.Return():
                after = exits.on_return
            case ast.Raise():
                after = frozenset()
            case ast.Assign():
                after -= self._overwritten(*node.targets)
            case ast.FunctionDef() | ast.ClassDef():
                after -= {node.name}
        self.across[node] = after | exits.on_raise
        return after | self._uses(node)

    def _loop(self, node: ast.For | ast.While, after: Names, exits: _Exits) -> Names:
        header = (node.iter, node.target) if isinstance(node, ast.For) else (node.test,)
        rebound = self._overwritten(node.target) if isinstance(node, ast.For) else frozenset()
        at_head = self.block(node.orelse, after, exits) | self._uses(*header)
        while True:
            inside = replace(exits, on_break=after, on_continue=at_head)
            grown = at_head | (self.block(node.body, at_head, inside) - rebound)
            if grown == at_head:
                self.across[node] = at_head
                return at_head
            at_head = grown

    def _try(self, node: ast.Try | ast.TryStar, after: Names, exits: _Exits) -> Names:
        if node.finalbody:
            onward = after | exits.on_break | exits.on_continue | exits.on_return | exits.on_raise
            needed = self.block(node.finalbody, frozenset(), exits)
            # Last, so that the statements in the block keep the answer that covers every exit.
            self.block(node.finalbody, onward, exits)
            after |= needed
            exits = _Exits(
                exits.on_break | needed,
                exits.on_continue | needed,
                exits.on_return | needed,
                exits.on_raise | needed,
            )
        handled = exits.on_raise
        for handler in node.handlers:
            handled |= self.block(handler.body, after, exits)
            handled |= self._uses(handler.type) if handler.type else frozenset()
        normal = self.block(node.orelse, after, exits)
        return self.block(node.body, normal, replace(exits, on_raise=handled))

    def _find_uses(self, *nodes: ast.AST) -> Names:
        names = mentioned_names(*nodes) & self.captured if self.captured else set()
        for node in (node for root in nodes for node in ast.walk(root)):
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
                names.add(node.id)
            elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                names.add(node.target.id)
        return frozenset(names)

    def _find_overwritten(self, *targets: ast.expr) -> Names:
        # An assignment expression inside a target may be skipped, so it overwrites nothing.
        if any(isinstance(n, ast.NamedExpr) for target in targets for n in ast.walk(target)):
            return frozenset()
        return frozenset(bound_names(*targets))
