"""Gives every suspension a statement of its own."""

import ast
import copy

from ppl.syntax import own_nodes
from ppl.tasks._lowering.expressions import ExpressionSplitter
from ppl.tasks._lowering.scope import NotLowerableError, Scope
from ppl.tasks._lowering.templates import expression, statements


def suspension_of(statement: ast.stmt) -> ast.Yield | ast.YieldFrom | None:
    """The suspension in `yield a`, `x = yield a` or `x = yield from a`."""
    value = statement.value if isinstance(statement, ast.Expr | ast.Assign) else None
    return value if isinstance(value, ast.Yield | ast.YieldFrom) else None


class Hoist:
    """Afterwards the frame holds nothing but its variables whenever it is suspended.

    total += produce(x)  ->  t0 = total
                             t1 = yield x
                             t0 += t1
                             total = t0

    A call in a place that cannot be split stays a plain call; the tape covers it.
    """

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        # Temporaries that hold part of a variable, with its name, or with None for a global.
        self.parts: dict[str, str | None] = {}

    def function(self, body: list[ast.stmt]) -> list[ast.stmt]:
        body = self.block(body)
        hoisted = {suspension_of(node) for node in _reenterable(body)}
        for node in own_nodes(*body):
            if isinstance(node, ast.Yield | ast.YieldFrom) and node not in hoisted:
                raise NotLowerableError(f"of where it yields at line {node.lineno}")
        return body

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        return [new for statement in body for new in self._statement(statement)]

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        if not self.scope.suspends(node):
            return [node]
        splitter = ExpressionSplitter(self.scope, self.block, self.parts)
        match node:
            case ast.If():
                node.test = splitter.split(node.test)
                node.body = _release(splitter, node) + self.block(node.body)
                node.orelse = _release(splitter, node) + self.block(node.orelse)
                return [*splitter.prelude, node]
            case ast.For() | ast.While():
                node.body, node.orelse = self.block(node.body), self.block(node.orelse)
            case ast.Try():
                node.body = self.block(node.body)
                for handler in node.handlers:
                    handler.body = self.block(handler.body)
                node.orelse, node.finalbody = self.block(node.orelse), self.block(node.finalbody)
            case ast.Expr() | ast.Assign(targets=[ast.Name()]):
                node.value = splitter.as_suspension(node.value) or splitter.split(node.value)
            case ast.Assign():
                value = splitter.save(splitter.split(node.value), node.value)
                for target in node.targets:
                    _assign(target, value, splitter)
                return splitter.prelude + _release(splitter, node)
            case ast.AugAssign():
                node = _augmented(node, splitter)
            case ast.Delete():
                for target in _flattened(node.targets):
                    splitter.emit("del TARGET", node, TARGET=splitter.split(target))
                return splitter.prelude + _release(splitter, node)
            case ast.Return():
                node.value = splitter.split(node.value)
            case ast.Raise():
                splitter.split_fields(node, ("exc", "cause"))
        return [*splitter.prelude, node, *_release(splitter, node)]


def _release(splitter: ExpressionSplitter, at: ast.stmt) -> list[ast.stmt]:
    """Temporaries must not keep an object alive, such as a file that closes when it is dropped."""
    names = dict.fromkeys(splitter.temporaries)
    return statements(" = ".join([*names, "None"]), at) if names else []


def _assign(target: ast.expr, value: ast.expr, splitter: ExpressionSplitter) -> None:
    if isinstance(target, ast.Tuple | ast.List) and splitter.scope.suspends(target):
        parts = [item.value if isinstance(item, ast.Starred) else item for item in target.elts]
        names = [splitter.temporary(part) for part in parts]
        stars = ["*" * isinstance(item, ast.Starred) for item in target.elts]
        pattern = "".join(f"{star}{name}, " for star, name in zip(stars, names, strict=True))
        splitter.emit(f"{pattern} = VALUE", target, VALUE=value)
        for part, name in zip(parts, names, strict=True):
            _assign(part, expression(name, part), splitter)
    else:
        splitter.emit("TARGET = VALUE", target, TARGET=splitter.split(target), VALUE=value)


def _flattened(targets: list[ast.expr]) -> list[ast.expr]:
    groups = [_flattened(t.elts) if isinstance(t, ast.Tuple | ast.List) else [t] for t in targets]
    return [target for group in groups for target in group]


def _augmented(node: ast.AugAssign, splitter: ExpressionSplitter) -> ast.stmt:
    target = node.target
    if isinstance(target, ast.Attribute | ast.Subscript):
        target.value = splitter.save_receiver(target.value)
    if isinstance(target, ast.Subscript):
        target.slice = splitter.save(splitter.split(target.slice), target.slice)
    name = splitter.temporary(target)
    owner = getattr(getattr(target, "value", None), "id", None)
    if owner in splitter.parts:
        splitter.parts[name] = splitter.parts[owner]
    splitter.emit("NAME = OLD", node, NAME=name, OLD=target)
    update = copy.copy(node)
    update.target = ast.copy_location(ast.Name(name, ast.Store()), target)
    update.value = splitter.split(node.value)
    splitter.prelude.append(update)
    return statements("TARGET = NAME", node, TARGET=target, NAME=name)[0]


def _reenterable(body: list[ast.stmt]) -> list[ast.stmt]:
    """The statements that re-entry can reach."""
    found = list(body)
    for node in found:
        if isinstance(node, ast.If | ast.For | ast.While | ast.Try):
            found += node.body + node.orelse
        if isinstance(node, ast.Try):
            found += node.finalbody + [inner for handler in node.handlers for inner in handler.body]
    return found
