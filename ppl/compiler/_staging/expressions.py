"""Evaluates Python's expressions on stand-ins."""

import abc
import ast
import dataclasses
import re
from collections.abc import Hashable
from typing import Any

from ppl.compiler._heap.functions import spread_call
from ppl.compiler._refusals import Location, Refusal
from ppl.compiler._staging import (
    closures,
    dispatch,
    flow,
    heap,
    iteration,
    making,
    operators,
    python_calls,
    texts,
)
from ppl.compiler._staging.frames import CallFrame
from ppl.compiler._staging.stage import Position, Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Generated, Known, Ref, Struct, Unbound, Value
from ppl.syntax import OPERATORS, bound_names

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_MADE_BY = {ast.ListComp: list, ast.SetComp: set, ast.DictComp: dict}


class Expressions(abc.ABC):
    def __init__(self, stage: Stage) -> None:
        self.stage = stage

    @abc.abstractmethod
    def assign(self, frame: CallFrame, target: ast.expr, value: Value) -> None: ...

    @abc.abstractmethod
    def suspend(self, frame: CallFrame, node: ast.Yield | ast.YieldFrom, operand: Value) -> Value:
        """The value of `yield operand` or of `yield from operand`."""

    def locate(self, frame: CallFrame, node: ast.expr | ast.stmt | ast.pattern) -> None:
        if frame.is_users:
            self.stage.position = Position(Location(frame.filename, node.lineno), node, node, False)
        else:
            location, users_node, _, _, is_foreign = self.stage.position
            origin, is_foreign = (node, users_node), is_foreign or frame.is_foreign
            self.stage.position = Position(
                location, users_node, origin, frame.is_trusted, is_foreign
            )

    def evaluate(self, frame: CallFrame, node: ast.expr) -> Value:
        self.locate(frame, node)
        stage = self.stage

        def evaluated(*nodes: ast.expr | None) -> list[Value]:
            found = [self.evaluate(frame, part) if part else values.NONE for part in nodes]
            self.locate(frame, node)
            return found

        match node:
            case ast.Constant():
                return Known(node.value)
            case ast.Name():
                return self._read(frame, node.id)
            case ast.Tuple() | ast.List():
                return self._display(
                    frame, node, node.elts, tuple if isinstance(node, ast.Tuple) else list
                )
            case ast.Set():
                return dispatch.call(
                    stage, Known(set), self._display(frame, node, node.elts, tuple)
                )
            case ast.Dict():
                return self._dict(frame, node)
            case ast.Slice():
                return values.sequence(evaluated(node.lower, node.upper, node.step), slice)
            case ast.Attribute():
                name = frame.attribute_name(node.attr) if node.attr[:2] == "__" else node.attr
                return dispatch.attribute(stage, evaluated(node.value)[0], name)
            case ast.Subscript():
                return dispatch.subscript(stage, *evaluated(node.value, node.slice))
            case ast.BinOp():
                operands = evaluated(node.left, node.right)
                return dispatch.operate(stage, OPERATORS[type(node.op)], *operands)
            case ast.UnaryOp(op=ast.Not()):
                return operators.negate(stage, self.test(frame, node.operand))
            case ast.UnaryOp():
                return dispatch.operate(stage, OPERATORS[type(node.op)], *evaluated(node.operand))
            case ast.BoolOp():
                return self._short_circuit(frame, node.values, isinstance(node.op, ast.And))
            case ast.Compare():
                return self._compare(frame, node, evaluated(node.left)[0], 0)
            case ast.IfExp():
                return flow.branch(
                    stage,
                    self.test(frame, node.test),
                    lambda: self.evaluate(frame, node.body),
                    lambda: self.evaluate(frame, node.orelse),
                )
            case ast.NamedExpr():
                self.assign(frame, node.target, value := evaluated(node.value)[0])
                return value
            case ast.Call():
                return self._call(frame, node)
            case ast.Lambda():
                return self.closure(frame, node)
            case ast.GeneratorExp():
                return _generated(frame, node, *evaluated(node.generators[0].iter))
            case ast.ListComp() | ast.SetComp() | ast.DictComp():
                generated = _generated(frame, node, *evaluated(node.generators[0].iter))
                return stage.call(Known(_MADE_BY[type(node)]), generated)
            case ast.JoinedStr():
                fields = [part for part in node.values if isinstance(part, ast.FormattedValue)]
                given = evaluated(*(own for f in fields for own in (f.value, f.format_spec) if own))
                return texts.formatted(stage, node, given)
            case ast.Yield() | ast.YieldFrom():
                return self.suspend(frame, node, *evaluated(node.value))
        stage.refuse(f"it has a {type(node).__name__} expression; write that as a plain loop")

    def test(self, frame: CallFrame, node: ast.expr) -> Value:
        """A bool. Unlike `evaluate`, it need not merge the operands of `and` and `or`."""
        if not isinstance(node, ast.BoolOp):
            value = self.evaluate(frame, node)
            self.locate(frame, node)
            return dispatch.truth(self.stage, value)
        first, *others = node.values
        rest = others[0] if len(others) == 1 else ast.BoolOp(node.op, others)
        is_and = isinstance(node.op, ast.And)
        arms = [lambda: self.test(frame, rest), lambda: Known(not is_and)]
        return flow.branch(self.stage, self.test(frame, first), *(arms if is_and else arms[::-1]))

    def closure(self, frame: CallFrame, node: ast.FunctionDef | ast.Lambda) -> Struct:
        signature = node.args
        positional = enumerate(signature.defaults, -len(signature.defaults))
        named = zip((a.arg for a in signature.kwonlyargs), signature.kw_defaults, strict=True)
        defaults: dict[Hashable, Value] = {
            key: self.evaluate(frame, value) for key, value in (*positional, *named) if value
        }
        return closures.closure(node, defaults, frame=Known(frame))

    def element(self, frame: CallFrame, node: Comprehension) -> Value:
        parts = (node.key, node.value) if isinstance(node, ast.DictComp) else (node.elt,)
        found = [self.evaluate(frame, part) for part in parts]
        return values.sequence(found) if found[1:] else found[0]

    def scope_of(self, frame: CallFrame, node: Comprehension) -> CallFrame:
        names = set(bound_names(*(clause.target for clause in node.generators)))
        scope = dataclasses.replace(frame, locals=names, parent=frame)
        self.stage.leftovers.update((scope, name) for name in names)
        return scope

    def _read(self, frame: CallFrame, name: str) -> Value:
        if (key := frame.key(name)) is None:
            return frame.look_up_outside(self.stage, name)
        value = self.stage.env.get(key, values.UNBOUND)
        if any(values.is_a(option, Unbound) for option in values.options_of(value)):
            return flow.split(self.stage, [value], lambda option: option)
        return value

    def _spread(
        self, frame: CallFrame, node: ast.expr, parts: list[ast.expr]
    ) -> list[Value] | Struct:
        """The items of a display or the arguments of a call; in a list if their number changes."""
        stage, found = self.stage, list[Value]()
        growing: Struct | None = None
        for part in parts:
            value = self.evaluate(frame, part.value if isinstance(part, ast.Starred) else part)
            self.locate(frame, node)
            items = self._fixed_items(value) if isinstance(part, ast.Starred) else [value]
            if items is None and growing is None:
                growing = heap.new_container(stage, list, stage.origin)
            if growing is None:
                found += items or ()
                continue
            for whole in (
                values.sequence(found),
                value if items is None else values.sequence(items),
            ):
                stage.call(Known(list.extend), growing, whole)
            found = []
        self.locate(frame, node)
        return growing or found

    def _fixed_items(self, value: Value) -> list[Value] | None:
        stage = self.stage
        value = iteration.listed_if_generator(stage, value)
        go_back = stage.bookmark()
        try:
            return None if values.is_a(value, Ref) else iteration.unpack(stage, value)
        except Refusal as refusal:
            if refusal.is_final or stage.is_trusted:
                raise
        go_back()
        return None

    def _display(
        self, frame: CallFrame, node: ast.expr, parts: list[ast.expr], kind: type
    ) -> Value:
        if isinstance(items := self._spread(frame, node, parts), list):
            return making.sequence(self.stage, items, kind)
        return items if kind is list else self.stage.call(Known(tuple), items)

    def _dict(self, frame: CallFrame, node: ast.Dict) -> Value:
        stage, pairs = self.stage, list[Value]()
        tables: list[Value] = []
        for key, part in zip(node.keys, node.values, strict=True):
            if key is not None:
                pairs.append(values.sequence(self.evaluate(frame, own) for own in (key, part)))
            else:
                tables += [values.sequence(pairs), self.evaluate(frame, part)]
                pairs = []
        self.locate(frame, node)
        return stage.call(Known(making.merged), *tables, values.sequence(pairs))

    def _keywords(self, frame: CallFrame, keywords: list[ast.keyword]) -> dict[str, Value]:
        stage, entries = self.stage, dict[Any, Value]()
        for keyword in keywords:
            value = self.evaluate(frame, keyword.value)
            if keyword.arg is None:
                with stage.with_position(is_trusted=True):  # The model never sees this dict.
                    value = stage.call(Known(making.merged), value)
                if not values.is_a(value, dict):
                    stage.refuse("it unpacks a dict whose keys change during the run; name them")
            own = (
                value.fields
                if isinstance(value, Struct) and keyword.arg is None
                else {keyword.arg: value}
            )
            if own.keys() & entries.keys():
                stage.fault("a call with the wrong arguments")
            entries |= own
        return entries

    def _call(self, frame: CallFrame, node: ast.Call) -> Value:
        stage, function = self.stage, self.evaluate(frame, node.func)
        if isinstance(function, Known) and function.value is super and not node.args:
            first = (*frame.source.arguments.posonlyargs, *frame.source.arguments.args)[0].arg
            return values.struct(
                super, kind=self._read(frame, "__class__"), owner=self._read(frame, first)
            )
        args, kwargs = self._spread(frame, node, node.args), self._keywords(frame, node.keywords)
        if names := _queried_names(node):
            own: dict[Any, Value] = {name: self._read(frame, name) for name in names}
            kwargs = {"local_dict": Struct(dict, own)} | kwargs
        self.locate(frame, node)
        if isinstance(args, list):
            return dispatch.call(stage, function, *args, **kwargs)
        return python_calls.leave_to_python(stage, Known(spread_call), [function, args], kwargs)

    def _short_circuit(self, frame: CallFrame, nodes: list[ast.expr], is_and: bool) -> Value:
        first = self.evaluate(frame, nodes[0])
        if len(nodes) == 1:
            return first
        arms = [lambda: self._short_circuit(frame, nodes[1:], is_and), lambda: first]
        return flow.branch(
            self.stage, dispatch.truth(self.stage, first), *(arms if is_and else arms[::-1])
        )

    def _compare(self, frame: CallFrame, node: ast.Compare, left: Value, position: int) -> Value:
        stage, sign = self.stage, node.ops[position]
        right = self.evaluate(frame, node.comparators[position])
        self.locate(frame, node)
        if values.is_poisoned(left) or values.is_poisoned(right):
            result: Value = stage.compute(lambda: False)
        elif isinstance(sign, ast.Is | ast.IsNot):
            result = operators.is_identical(stage, left, right)
        elif isinstance(sign, ast.In | ast.NotIn):
            result = dispatch.contains(stage, right, left)
        else:
            result = dispatch.operate(stage, OPERATORS[type(sign)], left, right)
        if isinstance(sign, ast.IsNot | ast.NotIn):
            result = operators.negate(stage, result)
        if position + 1 == len(node.ops):
            return result
        return flow.branch(
            stage,
            dispatch.truth(stage, result),
            lambda: self._compare(frame, node, right, position + 1),
            lambda: result,
        )


def _queried_names(node: ast.Call) -> list[str]:
    """The variables that pandas would look up in the caller's frame, as in `query("x > @cut")`."""
    is_query = getattr(node.func, "attr", None) in ("query", "eval") and node.args
    text = getattr(node.args[0], "value", None) if is_query else None
    return re.findall(r"@(\w+)", text) if isinstance(text, str) else []


def _generated(frame: CallFrame, node: Comprehension, items: Value) -> Struct:
    return values.struct(Generated, node=Known(node), frame=Known(frame), items=items)
