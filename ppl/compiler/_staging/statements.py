"""Runs Python's statements on stand-ins."""

import ast
from collections.abc import Callable, Hashable
from types import GeneratorType

from ppl.compiler._ir import ops
from ppl.compiler._staging import (
    arrays,
    classes,
    containers,
    exports,
    flow,
    gathering,
    iteration,
    labelled,
    operators,
    series,
    strided,
    values,
)
from ppl.compiler._staging.expressions import Expressions
from ppl.compiler._staging.frames import CallFrame
from ppl.compiler._staging.values import Known, Scalar, Series, Struct, Unfinished, Value
from ppl.modeling import Model, Request
from ppl.syntax import OPERATORS, bound_names, yields_in

_ADVICE = {
    ast.Try: "it has a `try`; test with `if` beforehand",
    ast.With: "it has a `with`; move that outside the model",
    ast.Match: "it has a `match`; use `if` and `elif`",
    ast.Global: "it assigns to a global; return or `record` the value",
    ast.Import: "it has an `import`; move that to the top of the file",
    ast.ImportFrom: "it has an `import`; move that to the top of the file",
}


class Statements(Expressions):
    def execute(self, frame: CallFrame, body: list[ast.stmt]) -> None:
        for node in body:
            self.locate(frame, node)
            frame.statement = node
            self._statement(frame, node)

    def assign(self, frame: CallFrame, target: ast.expr, value: Value) -> None:
        stage = self.stage
        match target:
            case ast.Name():
                if (key := frame.key(target.id)) is None:
                    stage.refuse(
                        f"it assigns to `{target.id}`, outside the model; return the value"
                    )
                self.bind(key, target.id, value)
            case ast.Tuple() | ast.List():
                flow.split(stage, [value], lambda option: self._unpack(frame, target.elts, option))
            case ast.Subscript():
                container, index = (self.evaluate(frame, n) for n in (target.value, target.slice))
                self._set_item(frame, target, container, index, value)
            case ast.Attribute():
                owner = self.evaluate(frame, target.value)
                if not values.is_a(owner, Unfinished) or (owner["scope"], "") not in stage.env:
                    stage.refuse(f"it sets the attribute `.{target.attr}`; keep state in variables")
                if classes.intercepts(values.literal(owner["kind"]), target.attr):
                    stage.refuse(f"it sets the property `.{target.attr}`; use a plain attribute")
                self.bind((owner["scope"], target.attr), target.attr, value)

    def bind(self, key: Hashable, name: str, value: Value, is_naming: bool = True) -> None:
        for part in values.parts(value):
            if values.is_a(part, GeneratorType, *iteration.ITERATORS) or _is_endless(part):
                self.stage.refuse(
                    f"it keeps an iterator in `{name}`; loop over that where it is made"
                )
            if isinstance(part, Struct) and issubclass(part.kind, Request):
                self.stage.refuse(operators.FORGOTTEN_YIELD)
        var = value.var if isinstance(value, Scalar) else getattr(value, "storage", None)
        if var is not None and is_naming:
            self.stage.name(var, name)
        self.stage.env[key] = value

    def for_each(
        self,
        iterable: Value,
        turn: Callable[[Value, flow.Label], object],
        orelse: Callable[[], None] = lambda: None,
        changing: frozenset[Hashable] = frozenset(),
        is_live: Callable[[Hashable], bool] = lambda key: True,
        iterations: list[tuple[Value, Value]] | None = None,
    ) -> None:
        """`turn` gets each item, and the label to break by. See `CallFrame` for `iterations`."""
        stage, counter = self.stage, (object(), "j")
        under_way = [] if iterations is None else iterations

        def take(option: Value, items: iteration.Items, position: Value, end: flow.Label) -> None:
            under_way.append((option, position))
            try:
                turn(items.at(position), end)
            finally:
                under_way.pop()

        def unrolled(option: Value, items: iteration.Items, count: int, end: flow.Label) -> None:
            for position in range(count):
                take(option, items, Known(position), end)
            orelse()

        def one_turn(option: Value, items: iteration.Items, end: flow.Label) -> None:
            def finish() -> None:
                orelse()
                flow.leave(stage, end)

            position = stage.env[counter]
            if items.count is not None:
                flow.branch(stage, stage.compute(ops.GE, position, items.count), finish)
            if items.end_before:
                flow.branch(stage, items.end_before(position), finish)
            length = items.count if isinstance(items.count, Known) else values.NONE
            self._within(length, position, lambda: take(option, items, position, end))
            stage.env[counter] = strided.add(stage, position, values.ONE)

        def run(option: Value) -> None:
            items = iteration.items_of(stage, option)
            if items.unrolls and (count := iteration.known_count(stage, items)) is not None:
                end = flow.Label()
                flow.block(stage, end, lambda: unrolled(option, items, count, end))
                return
            stage.env[counter] = values.ZERO
            stage.leftovers.add(counter)  # A `return` leaves it behind.
            flow.loop(
                stage, lambda end: one_turn(option, items, end), changing | {counter}, is_live
            )
            del stage.env[counter]

        # As a name of its own, so that an array that is being looped over counts as having two.
        stage.env[held := (object(), "")] = iterable
        stage.leftovers.add(held)
        flow.split(stage, [iterable], run)
        del stage.env[held]

    def _statement(self, frame: CallFrame, node: ast.stmt) -> None:
        stage = self.stage
        match node:
            case ast.Expr():
                self._discard(self.evaluate(frame, node.value))
            case ast.Assign() | ast.AnnAssign() if node.value is not None:
                value = self.evaluate(frame, node.value)
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    self.locate(frame, node)
                    self.assign(frame, target, value)
                    if isinstance(target, ast.Name) and target.id not in frame.source.live[node]:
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
                flow.leave(stage, frame.returns, value)
            case ast.Raise():
                stage.fault("an error that the model raises")
            case ast.Assert() if __debug__:
                stage.check(self.test(frame, node.test), "a failed assertion")
            case ast.FunctionDef() if not node.decorator_list:
                self.assign(frame, ast.Name(node.name), self.closure(frame, node))
            case ast.Delete() if all(isinstance(target, ast.Name) for target in node.targets):
                for name in bound_names(node):
                    self.evaluate(frame, ast.copy_location(ast.Name(name), node))
                    del stage.env[frame.key(name)]
            case ast.Pass() | ast.AnnAssign() | ast.Nonlocal() | ast.Assert():
                pass
            case _:
                stage.refuse(_ADVICE.get(type(node), "it has a statement that only tasks can run"))

    def _discard(self, value: Value) -> None:
        for kind in (kind for part in values.parts(value) for kind in values.types_of(part)):
            if issubclass(kind, Request):
                self.stage.refuse(operators.FORGOTTEN_YIELD)
            if kind is GeneratorType or (kind is Model and not isinstance(value, Known)):
                self.stage.refuse("a submodel or helper does nothing unless run by `yield from`")

    def _loop(self, frame: CallFrame, node: ast.For | ast.While) -> None:
        stage, live = self.stage, frame.source.live[node] | frame.source.captured
        changing = frozenset(filter(None, map(frame.key, bound_names(node))))

        def is_live(key: Hashable) -> bool:
            return not (isinstance(key, tuple) and frame.owns(key)) or key[1] in live

        def run_body(end: flow.Label) -> None:
            frame.loops.append((end, following := flow.Label()))
            try:
                flow.block(stage, following, lambda: self.execute(frame, node.body))
            finally:
                frame.loops.pop()

        def orelse() -> None:
            self.execute(frame, node.orelse)

        forgets = stage.plan.forgets and yields_in([node])
        if forgets:
            stage.logarithms = {}  # See `sites._detach`.
        if isinstance(node, ast.For):

            def turn(item: Value, end: flow.Label) -> None:
                self.locate(frame, node)
                self.assign(frame, node.target, item)
                run_body(end)

            iterable = self.evaluate(frame, node.iter)
            iterable = exports.without_addresses(stage, iterable) if forgets else iterable
            self.for_each(iterable, turn, orelse, changing, is_live, frame.iterations)
            return

        def while_turn(end: flow.Label) -> None:
            def finish() -> None:
                orelse()
                flow.leave(stage, end)

            frame.statement = node
            flow.branch(stage, self.test(frame, node.test), lambda: None, finish)
            self._within(values.NONE, None, lambda: run_body(end))

        flow.loop(stage, while_turn, changing, is_live)

    def _within(self, length: Known, counter: Value | None, body: Callable[[], object]) -> None:
        self.stage.turns.append((length, counter))
        try:
            body()
        finally:
            self.stage.turns.pop()

    def _unpack(self, frame: CallFrame, targets: list[ast.expr], value: Value) -> None:
        stars = [at for at, target in enumerate(targets) if isinstance(target, ast.Starred)]
        items = iteration.unpack(self.stage, value, None if stars else len(targets))
        for at in stars:
            if (end := len(items) - len(targets) + at + 1) < at:
                self.stage.fault("the wrong number of values to unpack")
            items = [*items[:at], values.sequence(items[at:end], list), *items[end:]]
        for target, item in zip(targets, items, strict=True):
            self.assign(frame, target.value if isinstance(target, ast.Starred) else target, item)

    def _update(self, frame: CallFrame, node: ast.AugAssign) -> None:
        """As in NumPy, an array is changed in place."""
        stage, target = self.stage, node.target
        if isinstance(target, ast.Subscript):
            container, key = self.evaluate(frame, target.value), self.evaluate(frame, target.slice)
            old = operators.subscript(stage, container, key, target)
        else:
            old = self.evaluate(frame, target)
        change = self.evaluate(frame, node.value)
        self.locate(frame, node)

        def update(old: Value) -> Value:
            if any(issubclass(kind, list | set | dict) for kind in values.types_of(old)):
                stage.refuse(
                    "it changes a list; keep a fixed number of values, and `record` the rest"
                )
            in_place = f"__i{OPERATORS[type(node.op)].__name__.rstrip('_')}__"
            changes = any(hasattr(kind, in_place) for kind in values.types_of(old))
            if (changes and not values.is_array(old)) or values.is_a(old, Series):
                stage.refuse(f"it changes {values.describe(old)} in place; write `a = a + b`")
            new = operators.operate(stage, OPERATORS[type(node.op)], old, change, origin=node)
            if not values.is_array(old):
                return new
            view, new = strided.view_of(stage, old), labelled.unlabelled(stage, new)
            if (
                values.is_array(new)
                and values.widest([strided.view_of(stage, new).kind, view.kind]) is not view.kind
            ):
                stage.fault("a result that does not fit the type of its array")
            arrays.assign(stage, view, new)
            return old

        if isinstance(target, ast.Subscript):
            self._set_item(frame, target, container, key, flow.split(stage, [old], update))
        else:
            self.assign(frame, target, flow.split(stage, [old], update))

    def _set_item(
        self, frame: CallFrame, target: ast.Subscript, container: Value, key: Value, value: Value
    ) -> None:
        stage, owner = self.stage, target.value

        def store(whole: Value, key: Value) -> None:
            if values.is_array(whole):
                key = series.written_at(stage, whole, key)
                gathering.write(stage, strided.view_of(stage, whole), key, value)
            elif (
                values.types_of(whole) <= {list, dict}
                and isinstance(owner, ast.Name)
                and containers.has_one_name(stage, frame, owner.id)
            ):
                self.assign(frame, owner, containers.with_item(stage, whole, key, value))
            else:
                stage.refuse(
                    f"it changes {values.describe(whole)} that may have a second name; "
                    "use a NumPy array, or separate variables"
                )

        flow.split(stage, [container, key], store)


def _is_endless(value: Value) -> bool:
    return values.is_a(value, range) and "count" not in value.fields
