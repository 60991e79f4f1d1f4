"""For a program with no history: names all that it keeps between steps, as the source would.

Its particles can then be saved, or turned into tasks, from their present state alone.
"""

import ast
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from ppl.compiler import _value_layouts as layouts
from ppl.compiler._ir import nodes as ir
from ppl.compiler._names import Pattern
from ppl.compiler._row_layouts import Constant
from ppl.compiler._staging import arrays, exports, iteration, strided
from ppl.compiler._staging.exports import constant
from ppl.compiler._staging.frames import CallFrame
from ppl.compiler._staging.precomputation import Known
from ppl.compiler._staging.stage import Place, Refusal, Stage
from ppl.compiler._staging.values import (
    NUMPY_TYPES,
    ZERO,
    Choice,
    Rows,
    Scalar,
    Struct,
    Unbound,
    Value,
    View,
    describe,
    is_a,
    parts,
)
from ppl.compiler._value_layouts import Composite, ValueLayout
from ppl.modeling._handlers import Prefix
from ppl.syntax import yields_in


class Yielding(NamedTuple):
    frame: CallFrame
    node: ast.Yield | ast.YieldFrom


class Memory:
    """Collects the latest value of each site, and the calls under way at each suspension."""

    def __init__(self, stage: Stage, calls: list[Yielding | Struct]) -> None:
        """`calls` are the frames and the handlers around the present point, outermost first."""
        self._stage, self._calls = stage, calls
        # By a statement of each, since a loop's earlier translations are thrown away.
        self.latest: dict[ir.Statement, layouts.Latest] = {}
        self._places: dict[ir.Suspend, tuple[ValueLayout, Place | None]] = {}
        self.visits = ir.Var(int, "visits")
        self.log_prior = ir.Var(float, "total_prior")
        self.log_likelihood = ir.Var(float, "total_likelihood")

    def note(self, pattern: Pattern | None, indices: Sequence[Value], value: Value) -> None:
        stage = self._stage
        if pattern and pattern.fields:
            _refuse(stage, 'a name that is formatted in the run; name sites as ("x", t)')
        kept = _LayoutBuilder(stage).layout_of(
            _copied(stage, value, lambda part: True), "a site's value"
        )
        numbers = [stage.compute(int, "int64({0})", index).var for index in indices]
        stage.update(self.visits, "{0} + 1")
        stage.emit(anchor := ir.move(stamp := ir.Var(int, "stamp"), self.visits))
        assert kept is not None
        name = pattern.template.format() if pattern else None
        self.latest[anchor] = layouts.Latest(name, stamp, numbers, kept)

    def prepare(self, suspension: ir.Suspend, reply: Value) -> Value:
        """Before a suspension. Gives the `reply` to go on with."""
        stage, builder = self._stage, _LayoutBuilder(self._stage)
        stage.logarithms.clear()  # Or the argument of an `exp` would be kept in its place.
        calls: list[ValueLayout] = [
            self._call(call, builder) if isinstance(call, Yielding) else self._handler(call)
            for call in self._calls
        ]
        state: dict[str, Any] = {"calls": Composite("list", calls)}
        innermost = self._calls[-1]
        if not (isinstance(innermost, Yielding) and type(innermost.frame.statement) is ast.Expr):
            reply = without_addresses(stage, reply)
            state["reply"] = builder.layout_of(reply, "the observed value")
        layout = Composite("dict", state)
        suspension.keeps = tuple(layouts.variables_of(layout))
        self._places[suspension] = layout, stage.place
        return reply

    def variables(self, latest: list[layouts.Latest]) -> list[ir.Var]:
        """Those that last for the whole run."""
        variables = [self.visits, self.log_prior, self.log_likelihood]
        for site in latest:
            variables += [site.stamp, *site.indices, *layouts.variables_of(site.value)]
        return variables

    def require_names(self, live: dict[ir.Suspend, frozenset[ir.Var]]) -> None:
        for suspension, variables in live.items():
            if not variables <= set(suspension.keeps):
                raise Refusal(
                    "with history=False it cannot keep a value that has no name; loop over a range "
                    "or a variable",
                    self._places[suspension][1],
                )

    def present(
        self, places: dict[ir.Suspend, int], latest: list[layouts.Latest]
    ) -> layouts.StateLayout:
        calls = {number: self._places[node][0] for node, number in places.items()}
        return layouts.StateLayout(calls, latest, self.visits, self.log_prior, self.log_likelihood)

    def _call(self, call: Yielding, builder: "_LayoutBuilder") -> ValueLayout:
        stage, (frame, node) = self._stage, call
        statement = frame.statement
        is_simple = isinstance(statement, ast.Expr | ast.Assign | ast.AnnAssign | ast.Return)
        if statement is None or not is_simple or getattr(statement, "value", None) is not node:
            _refuse(stage, "half of an expression; give the `yield` a statement of its own")
        if frame.parent is not None:
            _refuse(stage, "a call of a nested function; define that outside the model")
        variables = {}
        for name in sorted((frame.source.live[statement] | frame.source.captured) & frame.locals):
            if (frame, name) in stage.env:
                value = without_addresses(stage, stage.env[frame, name])
                stage.env[frame, name] = value
                variables[name] = builder.layout_of(value, f"`{name}`")
        loops: list[ValueLayout] = []
        for iterable, position in frame.iterations:
            taken: ValueLayout = (
                layouts.Variable(position.var, offset=1)
                if isinstance(position, Scalar)
                else Constant(None, stage.rely_on(position) + 1)  # type: ignore[arg-type]
            )
            over: Any = builder.layout_of(iterable, "the items of a loop")
            loops.append(Composite("dict", {"over": over, "taken": taken}))
        fields: dict[str, ValueLayout] = {
            "function": constant(frame.function),
            "yield": Constant(None, yields_in(frame.source.body).index(node)),
            "loops": Composite("list", loops),
            "variables": Composite("dict", {k: v for k, v in variables.items() if v}),
        }
        return Composite("dict", fields)

    def _handler(self, handler: Struct) -> ValueLayout:
        if not all(isinstance(part, Known) for part in handler.items):
            _refuse(self._stage, "a submodel whose prefix or given values change in the run")
        names = ["prefix"] if handler.kind is Prefix else ["given", "observed"]
        return Composite("dict", {name: constant(handler[name]) for name in names})


class _LayoutBuilder:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._arrays: dict[ir.Var, layouts.Elements] = {}

    def layout_of(self, value: Value, subject: str) -> ValueLayout | None:
        if isinstance(value, Known):
            return constant(value)
        if isinstance(value, Scalar):
            return layouts.Variable(value.var, value.types <= {*NUMPY_TYPES.values()})
        if isinstance(value, View):
            return self._array(value, subject)
        if isinstance(value, Choice):
            options = tuple(self.layout_of(option, subject) for option in value.options)
            return layouts.Alternatives(value.position.var, options)
        return None if value.kind is Unbound else self._record(value, subject)

    def _record(self, value: Struct, subject: str) -> ValueLayout:
        def each(items: Sequence[Value]) -> list[Any]:
            return [self.layout_of(item, subject) for item in items]

        kind, keys = value.kind, list(value.fields)
        if kind in (tuple, list, slice, enumerate):
            return Composite(kind.__name__, each(value.items))
        if kind is dict and all(type(key) is str and key[:1] != "$" for key in keys):
            return Composite("dict", dict(zip(keys, each(value.items), strict=True)))
        if kind is dict:
            return Composite("pairs", each([p for key in keys for p in (Known(key), value[key])]))
        if issubclass(kind, tuple):
            fields = dict(zip(kind._fields, each(value.items), strict=True))
            return Composite("record", fields, kind.__name__)
        if kind is range:
            return Composite("range" if "count" in keys else "count", each(value.items))
        if kind is reversed:
            return Composite("reversed", each([value["items"], ZERO]))
        if kind is zip:
            iterables = iteration.unpack(self._stage, value["items"])
            return Composite("zip", each([value["strict"], *iterables]))
        _refuse(self._stage, f"{describe(value)} in {subject}; keep numbers, arrays and tuples")

    def _array(self, view: View, subject: str) -> ValueLayout:
        if not _is_fixed(view):
            _refuse(self._stage, f"a moving part of an array in {subject}; give it a `.copy()`")
        start = constant(view.start)
        shape, strides = tuple(map(constant, view.shape)), tuple(map(constant, view.strides))
        if view.storage is None:
            return layouts.DataView(view.kind, (start, *shape, *strides))
        elements = layouts.Elements(view.storage, start, shape, strides)
        if self._arrays.setdefault(view.storage, elements) != elements:
            _refuse(self._stage, f"a part of another array in {subject}; give it a `.copy()`")
        return elements


def without_addresses(stage: Stage, value: Value) -> Value:
    """With a copy of each part of the data that it picks in the run, which may then be dropped."""

    def moves(part: Value) -> bool:
        return isinstance(part, View) and part.storage is None and not _is_fixed(part)

    if not any(map(moves, parts(value))):
        return value
    return exports.each_variant(stage, value, lambda one: _copied(stage, one, moves), True)


def _copied(stage: Stage, value: Value, is_wanted: Callable[[Value], bool]) -> Value:
    if is_a(value, Rows) and is_wanted(value):
        value = arrays.as_operand(stage, value)
    if isinstance(value, Struct):
        fields = {key: _copied(stage, part, is_wanted) for key, part in value.fields.items()}
        return dataclasses.replace(value, fields=fields)
    if isinstance(value, Scalar) and is_wanted(value):
        return stage.compute(value.types, "{0}", value)
    if not (isinstance(value, View) and is_wanted(value)):
        return value
    twin = strided.allocate(stage, value.kind, value.shape)
    assert twin.storage is not None
    strided.copy_elements(stage, twin, value)
    stage.sharing.sources[twin.storage].append(value)  # So that a write to it is still refused.
    return twin


def _is_fixed(view: View) -> bool:
    return all(isinstance(part, Known) for part in (view.start, *view.shape, *view.strides))


def _refuse(stage: Stage, what: str) -> NoReturn:
    stage.refuse(f"with history=False it cannot keep {what}")
