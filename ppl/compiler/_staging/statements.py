"""Runs Python's statements on stand-ins."""

import ast
import functools
import importlib
import operator
from collections.abc import Hashable
from types import GeneratorType
from typing import Any

from ppl.compiler._refusals import Refusal
from ppl.compiler._staging import (
    closures,
    dispatch,
    exceptions,
    flow,
    iteration,
    mutation,
    operators,
    patterns,
)
from ppl.compiler._staging.frames import CallFrame
from ppl.compiler._staging.loops import Loops
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Generated, Known, Scalar, Struct, Value
from ppl.modeling import Model, Request
from ppl.numerics import FORMS
from ppl.syntax import OPERATORS, bound_names, mentioned_names, own_nodes

_CACHES = functools.cache, functools.lru_cache


class Statements(Loops):
    def execute(self, frame: CallFrame, body: list[ast.stmt]) -> None:
        for node in body:
            self.locate(frame, node)
            frame.statement = node
            if self.stage.obstacles is None or not frame.is_users:
                self._statement(frame, node)
            else:
                self._go_past_refusal(frame, node, self.stage.obstacles)

    def assign(self, frame: CallFrame, target: ast.expr, value: Value) -> None:
        stage = self.stage
        match target:
            case ast.Name():
                if (key := frame.key(target.id)) is None:
                    stage.refuse(
                        f"it assigns to `{target.id}`, outside the model; return the value", True
                    )
                self.bind(frame, key, target.id, value)
            case ast.Tuple() | ast.List():
                flow.split(stage, [value], lambda option: self._unpack(frame, target.elts, option))
            case ast.Subscript():
                container, index = (self.evaluate(frame, n) for n in (target.value, target.slice))
                self.locate(frame, target)
                mutation.set_item(stage, container, index, value)
            case ast.Attribute():
                owner, name = self.evaluate(frame, target.value), frame.attribute_name(target.attr)
                self.locate(frame, target)
                if values.is_a(owner, values.Closure):  # As `event.terminal = True` for SciPy.
                    new = closures.with_attribute(owner, name, value)
                    stage.env |= {key: new for key, own in stage.env.items() if own is owner}
                else:
                    mutation.set_attribute(stage, owner, name, self._keepable(frame, name, value))

    def bind(
        self, frame: CallFrame, key: Hashable, name: str, value: Value, is_naming: bool = True
    ) -> None:
        value = self._keepable(frame, name, value, is_variable=True)
        own = value["handle"] if values.is_a(value, values.Ref, values.Boxed) else value
        var = own.var if isinstance(own, Scalar) else getattr(own, "storage", None)
        if var is not None and is_naming and frame.is_users:
            self.stage.name(var, name)
        self.stage.env[key] = value
        self.stage.writes.append(key)

    def _keepable(
        self, frame: CallFrame, name: str, value: Value, is_variable: bool = False
    ) -> Value:
        """The stand-in for an iterator starts anew each time, so it may be read only once."""
        if not isinstance(value, Struct | values.OneOf):
            return value
        stage, parts = self.stage, list(values.parts(value))
        if any(isinstance(part, Struct) and issubclass(part.kind, Request) for part in parts):
            stage.refuse(operators.FORGOTTEN_YIELD, is_final=True)
        is_ours = not (frame.is_users or frame.is_foreign)
        if is_ours or not any(map(_is_iterator, parts)):
            return value
        if _is_iterator(value) and is_variable and name in frame.source.read_once & frame.locals:
            return value
        if not _is_iterator(value) or any(map(values.is_generator, parts)):
            stage.refuse(f"it keeps a generator in `{name}`; loop over that where it is made")
        return stage.call(Known(FORMS[iter, "kept"]), value)

    def _go_past_refusal(self, frame: CallFrame, node: ast.stmt, obstacles: list[Refusal]) -> None:
        """Unless it may yet be left to Python, as a part of a helper."""
        stage, go_back = self.stage, self.stage.bookmark()
        used = (stage.env.get(frame.key(name), values.NONE) for name in mentioned_names(node))
        is_consequence = not hasattr(node, "body") and any(map(values.is_poisoned, used))
        try:
            return self._statement(frame, node)
        except Refusal as refusal:
            if not (refusal.is_final or frame.source.is_generator):
                raise
            if refusal.reason and (refusal.is_final or not is_consequence):
                obstacles.append(refusal)
        go_back()
        stage.env |= {key: values.POISON for name in bound_names(node) if (key := frame.key(name))}
        if isinstance(node, ast.With | ast.Try):
            self.execute(frame, node.body)

    def _statement(self, frame: CallFrame, node: ast.stmt) -> None:
        stage = self.stage
        match node:
            case ast.Expr():
                if isinstance(node.value, ast.Call):
                    self.locate(frame, node.value)
                    stage.discarded.add(stage.origin)
                self._discard(self.evaluate(frame, node.value))
            case ast.Assign() | ast.AnnAssign() if node.value is not None:
                value = self.evaluate(frame, node.value)
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                value = self._keepable(frame, "two names", value) if targets[1:] else value
                for target in targets:
                    self.locate(frame, node)
                    self.assign(frame, target, value)
                    if isinstance(target, ast.Name) and target.id not in frame.source.read:
                        self._discard(value)
            case ast.AugAssign():
                self._update(frame, node)
            case ast.If():
                flow.branch(
                    stage,
                    self.test(frame, node.test),
                    lambda: self.execute(frame, node.body),
                    lambda: self.execute(frame, node.orelse),
                )
            case ast.For() | ast.While():
                self._loop(frame, node)
            case ast.Break() | ast.Continue():
                flow.leave(stage, frame.loops[-1][isinstance(node, ast.Continue)])
            case ast.Return():
                value = self.evaluate(frame, node.value) if node.value else values.NONE
                flow.leave(stage, frame.returns, closures.returned(stage, frame, value))
            case ast.Match():
                patterns.match_statement(self, frame, node)
            case ast.Raise():
                exceptions.raise_statement(self, frame, node)
            case ast.Try():
                exceptions.try_statement(self, frame, node)
            case ast.With():
                exceptions.with_statement(self, frame, node)
            case ast.Assert() if __debug__:
                stage.check(self.test(frame, node.test), "a failed assertion", AssertionError)
            case ast.FunctionDef() if self._is_plain(frame, node):
                self.assign(frame, ast.Name(node.name), self.closure(frame, node))
            case ast.Delete():
                for target in node.targets:
                    self._delete(frame, target)
            case ast.Import() | ast.ImportFrom(level=0):
                for alias, name in zip(node.names, bound_names(node), strict=True):
                    path = (
                        Known(getattr(node, "module", None)),
                        Known(alias.name),
                        Known(bool(alias.asname)),
                    )
                    self.assign(frame, ast.Name(name), stage.fold(_imported, *path, record=True))
            case ast.Pass() | ast.AnnAssign() | ast.Nonlocal() | ast.Global() | ast.Assert():
                pass
            case ast.ClassDef() | ast.FunctionDef():
                stage.refuse(f"it defines `{node.name}`; move that outside the model")
            case _:
                stage.refuse("it has a statement that only tasks can run")

    def _is_plain(self, frame: CallFrame, node: ast.FunctionDef) -> bool:
        """Or has a cache, which cannot go stale. Python then makes its calls."""
        if not node.decorator_list:
            return True
        first, *others = node.decorator_list
        decorator = self.evaluate(frame, first.func if isinstance(first, ast.Call) else first)
        used = (
            self.stage.env.get(frame.key(name), values.NONE) for name in closures.free_names(node)
        )
        if any(
            values.is_a(part, values.Held, values.Ref) for own in used for part in values.parts(own)
        ):
            return False
        later = [own for own in own_nodes(*frame.source.body) if _is_stored_after(own, node)]
        is_cache = isinstance(decorator, Known) and id(decorator.value) in map(id, _CACHES)
        return (
            is_cache
            and not others
            and mentioned_names(*later).isdisjoint(closures.free_names(node))
        )

    def _discard(self, value: Value) -> None:
        for kind in (kind for part in values.parts(value) for kind in values.types_of(part)):
            if issubclass(kind, Request):
                self.stage.refuse(operators.FORGOTTEN_YIELD, is_final=True)
            if kind is GeneratorType or (kind is Model and not isinstance(value, Known)):
                self.stage.refuse(
                    "a submodel or helper does nothing unless run by `yield from`", True
                )

    def _delete(self, frame: CallFrame, target: ast.expr) -> None:
        if isinstance(target, ast.Subscript):
            container, key = self.evaluate(frame, target.value), self.evaluate(frame, target.slice)
            mutation.delete_item(self.stage, container, key)
        elif isinstance(target, ast.Name) and frame.key(target.id):
            self.evaluate(frame, target)
            del self.stage.env[frame.key(target.id)]
        else:
            self.stage.refuse("it deletes an attribute or a global; set it to None", is_final=True)

    def _unpack(self, frame: CallFrame, targets: list[ast.expr], value: Value) -> None:
        stage = self.stage
        value = iteration.listed_if_generator(stage, value)
        star = next((at for at, t in enumerate(targets) if isinstance(t, ast.Starred)), None)
        if star is None:
            items = iteration.unpack(stage, value, len(targets))
        else:
            # Each place of a tuple has types of its own, which a list in the heap would mix.
            is_tuple = values.type_of(value) is tuple
            whole, after = (
                value if is_tuple else stage.call(Known(list), value),
                star + 1 - len(targets),
            )
            has_enough = operators.operate(
                stage,
                operator.ge,
                dispatch.call(stage, Known(len), whole),
                Known(len(targets) - 1),
            )
            stage.check(has_enough, "the wrong number of values to unpack", ValueError)
            keys = [*range(star), slice(star, after or None), *range(after, 0)]
            items = [dispatch.subscript(stage, whole, Known(key)) for key in keys]
            items[star] = stage.call(Known(list), items[star]) if is_tuple else items[star]
        for target, item in zip(targets, items, strict=True):
            self.assign(frame, target.value if isinstance(target, ast.Starred) else target, item)

    def _update(self, frame: CallFrame, node: ast.AugAssign) -> None:
        stage, target = self.stage, node.target

        def updated(old: Value) -> Value:
            change = self.evaluate(frame, node.value)
            self.locate(frame, node)
            return mutation.update(stage, OPERATORS[type(node.op)], old, change)

        if isinstance(target, ast.Subscript):
            container, key = self.evaluate(frame, target.value), self.evaluate(frame, target.slice)
            self.locate(frame, target)
            mutation.set_item(
                stage, container, key, updated(dispatch.subscript(stage, container, key))
            )
        elif isinstance(target, ast.Attribute):
            owner, name = self.evaluate(frame, target.value), frame.attribute_name(target.attr)
            self.locate(frame, target)
            mutation.set_attribute(
                stage, owner, name, updated(dispatch.attribute(stage, owner, name))
            )
        else:
            self.assign(frame, target, updated(self.evaluate(frame, target)))


def _is_stored_after(node: ast.AST, start: ast.stmt) -> bool:
    return isinstance(node, ast.Name) and type(node.ctx) is ast.Store and node.lineno > start.lineno


def _is_iterator(value: Value) -> bool:
    return values.is_a(value, GeneratorType, Generated, *values.ITERATORS) or iteration.is_endless(
        value
    )


def _imported(module: str | None, name: str, is_renamed: bool) -> Any:
    if module is not None:
        return getattr(__import__(module, fromlist=[name]), name)
    return importlib.import_module(name) if is_renamed else __import__(name)
