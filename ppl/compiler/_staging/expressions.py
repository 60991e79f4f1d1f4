"""Evaluates Python's expressions on stand-ins."""

import abc
import ast
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.compiler._staging import flow, iteration, operators, scalars, values
from ppl.compiler._staging.attributes import get_attribute
from ppl.compiler._staging.folding import as_known
from ppl.compiler._staging.frames import CallFrame
from ppl.compiler._staging.stage import Location, Stage
from ppl.compiler._staging.values import (
    Closure,
    Known,
    Marker,
    Struct,
    Text,
    Unbound,
    Unusable,
    Value,
)
from ppl.syntax import OPERATORS, bound_names

_NO_NAME = values.struct(
    Unusable, reason=Known('it formats what is no plain string or integer; name sites as ("x", t)')
)


class Generated(Marker):
    """A generator expression that is an argument of a call: its `node`, and its `frame`."""


class Expressions(abc.ABC):
    def __init__(self, stage: Stage) -> None:
        self.stage = stage

    @abc.abstractmethod
    def call_at(
        self, origin: object, function: Value, args: list[Value], kwargs: dict[str, Value]
    ) -> Value: ...

    @abc.abstractmethod
    def assign(self, frame: CallFrame, target: ast.expr, value: Value) -> None: ...

    @abc.abstractmethod
    def suspend(self, frame: CallFrame, node: ast.Yield | ast.YieldFrom, operand: Value) -> Value:
        """The value of `yield operand` or of `yield from operand`."""

    def locate(self, frame: CallFrame, node: ast.expr | ast.stmt) -> None:
        self.stage.is_trusted = frame.is_trusted
        if not frame.is_trusted:
            self.stage.location = Location(frame.filename, node.lineno)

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
                return values.sequence(
                    self._spread(frame, node.elts), tuple if isinstance(node, ast.Tuple) else list
                )
            case ast.Set():
                return stage.call(Known(frozenset), values.sequence(self._spread(frame, node.elts)))
            case ast.Dict():
                return Struct(
                    dict, self._entries(frame, list(zip(node.keys, node.values, strict=True)))
                )
            case ast.Slice():
                return values.sequence(evaluated(node.lower, node.upper, node.step), slice)
            case ast.Attribute():
                return get_attribute(stage, evaluated(node.value)[0], node.attr)
            case ast.Subscript():
                container, key = evaluated(node.value, node.slice)
                return operators.subscript(stage, container, key, node)
            case ast.BinOp():
                return operators.operate(
                    stage, OPERATORS[type(node.op)], *evaluated(node.left, node.right), origin=node
                )
            case ast.UnaryOp(op=ast.Not()):
                return operators.negate(stage, *evaluated(node.operand))
            case ast.UnaryOp():
                return operators.operate(
                    stage, OPERATORS[type(node.op)], *evaluated(node.operand), origin=node
                )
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
            case ast.ListComp():
                return values.sequence(self.comprehend(frame, node), list)
            case ast.JoinedStr():
                return self._text(frame, node)
            case ast.Yield() | ast.YieldFrom():
                return self.suspend(frame, node, *evaluated(node.value))
        stage.refuse(f"it has a {type(node).__name__} expression; write that as a plain loop")

    def test(self, frame: CallFrame, node: ast.expr) -> Value:
        """A bool. Unlike `evaluate`, it need not merge the operands of `and` and `or`."""
        if not isinstance(node, ast.BoolOp):
            return operators.truth(self.stage, self.evaluate(frame, node))
        first, *others = node.values
        rest = others[0] if len(others) == 1 else ast.BoolOp(node.op, others)
        is_and = isinstance(node.op, ast.And)
        arms = [lambda: self.test(frame, rest), lambda: Known(not is_and)]
        return flow.branch(self.stage, self.test(frame, first), *(arms if is_and else arms[::-1]))

    def closure(self, frame: CallFrame, node: ast.FunctionDef | ast.Lambda) -> Struct:
        signature = node.args
        positional = enumerate(signature.defaults, -len(signature.defaults))
        named = zip((a.arg for a in signature.kwonlyargs), signature.kw_defaults, strict=True)
        defaults = {
            key: self.evaluate(frame, value) for key, value in (*positional, *named) if value
        }
        return values.struct(
            Closure, node=Known(node), frame=Known(frame), defaults=Struct(dict, defaults)
        )

    def comprehend(self, frame: CallFrame, node: ast.ListComp | ast.GeneratorExp) -> list[Value]:
        """Unrolled, so the number of items must be known."""
        inner, results = self.scope_of(frame, node), []

        def run(clauses: Sequence[ast.comprehension], outer: CallFrame) -> None:
            if not clauses:
                results.append(self.evaluate(inner, node.elt))
                return
            for item in iteration.unpack(self.stage, self.evaluate(outer, clauses[0].iter)):
                self.assign(inner, clauses[0].target, item)
                if all(self._known_test(inner, test) for test in clauses[0].ifs):
                    run(clauses[1:], inner)

        run(node.generators, frame)
        return results

    def scope_of(self, frame: CallFrame, node: ast.ListComp | ast.GeneratorExp) -> CallFrame:
        names = set(bound_names(*(clause.target for clause in node.generators)))
        scope = dataclasses.replace(frame, locals=names, parent=frame)
        self.stage.leftovers.update((scope, name) for name in names)
        return scope

    def _known_test(self, frame: CallFrame, node: ast.expr) -> bool:
        test = self.test(frame, node)
        if not isinstance(test, Known):
            self.stage.refuse("it makes a list whose length changes during the run; use a loop")
        return bool(self.stage.rely_on(test))

    def _read(self, frame: CallFrame, name: str) -> Value:
        if (key := frame.key(name)) is None:
            return frame.look_up_outside(self.stage, name)
        value = self.stage.env.get(key, values.UNBOUND)
        if any(values.is_a(option, Unbound) for option in values.options_of(value)):
            return flow.split(self.stage, [value], lambda option: option)
        return value

    def _spread(self, frame: CallFrame, nodes: list[ast.expr]) -> list[Value]:
        values: list[Value] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += iteration.unpack(self.stage, self.evaluate(frame, node.value))
            else:
                values.append(self.evaluate(frame, node))
        return values

    def _entries(
        self, frame: CallFrame, pairs: list[tuple[ast.expr | None, ast.expr]]
    ) -> dict[Any, Value]:
        stage, entries = self.stage, dict[Any, Value]()

        def constant(key: Value) -> Any:
            if (known := as_known(stage, key)) is None:
                stage.refuse(
                    "it makes a dict whose keys change during the run; use a tuple or an array"
                )
            return stage.rely_on(known)

        def spelled_out(table: Value) -> Struct:
            keys = iteration.unpack(stage, table)
            return Struct(
                dict, {constant(k): operators.subscript(stage, table, k, None) for k in keys}
            )

        for key, node in pairs:
            if key is not None:
                name = constant(self.evaluate(frame, key))
                entries[name] = self.evaluate(frame, node)
                continue
            table = flow.split(stage, [self.evaluate(frame, node)], spelled_out)
            if not isinstance(table, Struct):
                stage.refuse("it unpacks a dict whose keys change during the run; name them")
            entries |= table.fields
        return entries

    def _call(self, frame: CallFrame, node: ast.Call) -> Value:
        function = self.evaluate(frame, node.func)
        if isinstance(function, Known) and function.value is super and not node.args:
            first = (*frame.source.arguments.posonlyargs, *frame.source.arguments.args)[0].arg
            return values.struct(
                super, kind=self._read(frame, "__class__"), owner=self._read(frame, first)
            )
        if node.args and isinstance(node.args[0], ast.GeneratorExp):
            generated = values.struct(Generated, node=Known(node.args[0]), frame=Known(frame))
            args = [generated, *self._spread(frame, node.args[1:])]
        else:
            args = self._spread(frame, node.args)
        names = [
            ast.copy_location(ast.Constant(k.arg), k) if k.arg else None for k in node.keywords
        ]
        kwargs = self._entries(
            frame, [(n, k.value) for n, k in zip(names, node.keywords, strict=True)]
        )
        self.locate(frame, node)
        return self.call_at(node, function, args, kwargs)

    def _short_circuit(self, frame: CallFrame, nodes: list[ast.expr], is_and: bool) -> Value:
        first = self.evaluate(frame, nodes[0])
        if len(nodes) == 1:
            return first
        arms = [lambda: self._short_circuit(frame, nodes[1:], is_and), lambda: first]
        return flow.branch(
            self.stage, operators.truth(self.stage, first), *(arms if is_and else arms[::-1])
        )

    def _compare(self, frame: CallFrame, node: ast.Compare, left: Value, position: int) -> Value:
        stage, sign = self.stage, node.ops[position]
        right = self.evaluate(frame, node.comparators[position])
        if isinstance(sign, ast.Is | ast.IsNot):
            result = operators.is_identical(stage, left, right)
        elif isinstance(sign, ast.In | ast.NotIn):
            result = operators.contains(stage, right, left, node)
        else:
            result = operators.operate(stage, OPERATORS[type(sign)], left, right, origin=node)
        if isinstance(sign, ast.IsNot | ast.NotIn):
            result = operators.negate(stage, result)
        if position + 1 == len(node.ops):
            return result
        return flow.branch(
            stage,
            operators.truth(stage, result),
            lambda: self._compare(frame, node, right, position + 1),
            lambda: result,
        )

    def _text(self, frame: CallFrame, node: ast.JoinedStr) -> Value:
        """Names may be f-strings, of strings and integers."""
        fields = [part for part in node.values if isinstance(part, ast.FormattedValue)]
        is_plain = not any(field.format_spec or field.conversion >= 0 for field in fields)
        parts = [
            part.value if isinstance(part, ast.FormattedValue) else part for part in node.values
        ]
        values = [self.evaluate(frame, part) for part in parts]
        return (
            flow.split(self.stage, values, functools.partial(_joined, self.stage))
            if is_plain
            else _NO_NAME
        )


def _joined(stage: Stage, *given: Value) -> Value:
    template, numbers = "", list[Value]()
    for value in given:
        if isinstance(value, Known) and type(value.value) in (str, np.str_):
            template += escaped(stage.rely_on(value))
        elif values.is_a(value, Text):
            template, numbers = (
                template + values.literal(value["template"]),
                numbers + value.items[1:],
            )
        elif values.types_of(value) <= {int, np.int64}:
            template += "{}"
            numbers.append(scalars.integer(stage, value))
        else:
            return _NO_NAME
    return text(stage, template, numbers)


def text(stage: Stage, template: str, numbers: list[Value]) -> Value:
    if all(isinstance(number, Known) for number in numbers):
        return stage.fold(str.format, Known(template), *numbers)
    return Struct(Text, {"template": Known(template), **dict(enumerate(numbers))})


def escaped(words: str) -> str:
    return words.replace("{", "{{").replace("}", "}}")
