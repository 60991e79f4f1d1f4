"""The pass for a program with no history. It names all that is kept, as the source would.

Its particles can then be saved, or turned into tasks, from their present state alone.
"""

import ast
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from ppl.compiler import _value_layouts as layouts
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.sites import ObserveSite, RecordSite, SampleSite, SiteName, SiteNode
from ppl.compiler._purposes.weights import Tallies
from ppl.compiler._refusals import Location, Refusal
from ppl.compiler._row_layouts import Constant
from ppl.compiler._staging import exports, held, iteration
from ppl.compiler._staging.sites import Yielding, uses_reply
from ppl.compiler._staging.slots import constant
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, OneOf, Scalar, Struct, Unbound, Value, View
from ppl.compiler._value_layouts import Composite, ValueLayout
from ppl.modeling import Prefix
from ppl.syntax import yields_in


def keep_latest(stage: Stage, tallies: Tallies) -> "NamedState":
    """Keep the latest value of each site, and totals of the log prior and the log likelihood.

    sample ("x", t): x     ->      sample ("x", t): x
                                     after: kept = x; index = t
                                         visits = visits + 1; stamp = visits
    """
    state = layouts.StateLayout()
    waits: dict[ir.Suspend, tuple[ValueLayout, Location | None]] = {}
    for site in ir.find(SiteNode, *stage.body):
        is_shown = site.name is None or site.name.pattern.is_named
        with stage.at(site.surroundings, site.after):
            if isinstance(site, ObserveSite):
                site.after.insert(0, tallies.add(state.log_likelihood, site.figures.log_weight))
            if isinstance(site, ObserveSite) and site.suspension:
                layout = _calls_at(stage, site)
                site.suspension.keeps = tuple(layouts.variables_of(layout))
                waits[site.suspension] = layout, stage.location
            elif isinstance(site, SampleSite | RecordSite) and site.value is not None and is_shown:
                state.latest.append(_note(stage, site.name, site.value, state.visits))
        if isinstance(site, SampleSite):
            site.may_skip_density = False
            site.density.append(tallies.add(state.log_prior, site.log_prior))
    return NamedState(state, waits)


class NamedState(NamedTuple):
    state: layouts.StateLayout
    # The calls that are under way at each suspension, and its line.
    waits: dict[ir.Suspend, tuple[ValueLayout, Location | None]]

    def add_place(self, number: int, suspension: ir.Suspend, live: frozenset[ir.Var]) -> None:
        self.state.places[number], line = self.waits[suspension]
        if not live <= set(suspension.keeps):
            raise Refusal(
                "with history=False it cannot keep a value that has no name; loop over a range "
                "or a variable",
                line,
            )


def _note(stage: Stage, name: SiteName | None, value: Value, visits: ir.Var) -> layouts.Latest:
    pattern, indices, _ = name or (None, (), ())
    if pattern and pattern.fields:
        _refuse(stage, 'a name that is formatted in the run; name sites as ("x", t)')
    if any(
        isinstance(p, View) and not all(isinstance(n, Known) for n in p.shape)
        for p in values.parts(value)
    ):
        _refuse(stage, "an array whose length changes")
    copy = exports.copied(stage, value, lambda part: True)
    kept = _LayoutBuilder(stage).layout_of(copy, "a site's value")
    assert kept is not None
    numbers, stamp = [stage.copy(index, int).var for index in indices], ir.Var(int, "stamp")
    stage.emit(ir.Assign(visits, ops.ADD(visits, 1)), ir.Assign(stamp, visits))
    return layouts.Latest(pattern.template.format() if pattern else None, stamp, numbers, kept)


def _calls_at(stage: Stage, site: ObserveSite) -> ValueLayout:
    builder = _LayoutBuilder(stage)
    calls = [
        _call(stage, call, builder) if isinstance(call, Yielding) else _handler(stage, call)
        for call in site.calls
    ]
    state: dict[str, Any] = {"calls": Composite("list", calls)}
    if uses_reply(site.calls):
        state["reply"] = builder.layout_of(site.value, "the observed value")
    return Composite("dict", state)


def _call(stage: Stage, call: Yielding, builder: "_LayoutBuilder") -> ValueLayout:
    frame, node, statement, iterations = call
    is_simple = isinstance(statement, ast.Expr | ast.Assign | ast.AnnAssign | ast.Return)
    if not is_simple or getattr(statement, "value", None) is not node:
        _refuse(stage, "half of an expression; give the `yield` a statement of its own")
    if frame.parent is not None:
        _refuse(stage, "a call of a nested function; define that outside the model")
    variables = {
        name: layout
        for name in call.live_names()
        if (layout := builder.layout_of(stage.env.get((frame, name), values.UNBOUND), f"`{name}`"))
    }
    loops: list[ValueLayout] = []
    for iterable, position in iterations:
        over: Any = builder.layout_of(iterable, "the items of a loop")
        taken: ValueLayout = (
            layouts.NumberLayout(position.var, offset=1)
            if isinstance(position, Scalar)
            else Constant(None, values.literal(position) + 1)
        )
        loops.append(Composite("dict", {"over": over, "taken": taken}))
    fields: dict[str, ValueLayout] = {
        "function": constant(frame.function),
        "yield": Constant(None, yields_in(frame.source.body).index(node)),
        "loops": Composite("list", loops),
        "variables": Composite("dict", variables),
    }
    return Composite("dict", fields)


def _handler(stage: Stage, handler: Struct) -> ValueLayout:
    if not all(isinstance(part, Known) for part in handler.items):
        _refuse(stage, "a submodel whose prefix or given values change in the run")
    names = ["prefix"] if handler.kind is Prefix else ["given", "observed"]
    return Composite("dict", {name: constant(handler[name]) for name in names})


class _LayoutBuilder:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._arrays: dict[ir.Var, layouts.Elements] = {}
        self._held: set[object] = set()

    def layout_of(self, value: Value, subject: str) -> ValueLayout | None:
        if isinstance(value, Known):
            return constant(value)
        if isinstance(value, Scalar):
            return layouts.NumberLayout(value.var, value.types <= {*values.NUMPY_TYPES.values()})
        if isinstance(value, View) and value.labels not in (None, values.ANY_LABELS):
            labels = values.NONE if value.labels is values.SOME_LABELS else value.labels
            rest = map(constant, (labels or values.NONE, values.NONE, values.NONE))
            return Composite("series", [self._array(value, subject), *rest])
        if isinstance(value, View):
            return self._array(value, subject)
        if isinstance(value, OneOf):
            options = tuple(self.layout_of(option, subject) for option in value.options)
            return layouts.Alternatives(value.position.var, options)
        if value.kind is values.Held:
            if (key := values.literal(value["key"])) in self._held:
                _refuse(self._stage, f"a second name for what changes in {subject}; give it a copy")
            self._held.add(key)
            return self.layout_of(held.contents(self._stage, value), subject)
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
            return Composite("reversed", each([value["items"], values.ZERO]))
        if kind is zip:
            iterables = iteration.unpack(self._stage, value["items"])
            return Composite("zip", each([value["strict"], *iterables]))
        _refuse(
            self._stage, f"{values.describe(value)} in {subject}; keep numbers, arrays and tuples"
        )

    def _array(self, view: View, subject: str) -> ValueLayout:
        if not exports.stays_put(view):
            _refuse(self._stage, f"a moving part of an array in {subject}; give it a `.copy()`")
        start = constant(view.start)
        shape, strides = tuple(map(constant, view.shape)), tuple(map(constant, view.strides))
        if view.storage is None:
            return layouts.DataView(view.kind, (start, *shape, *strides))
        elements = layouts.Elements(view.storage, start, shape, strides)
        if self._arrays.setdefault(view.storage, elements) != elements:
            _refuse(self._stage, f"a part of another array in {subject}; give it a `.copy()`")
        return elements


def _refuse(stage: Stage, what: str) -> NoReturn:
    stage.refuse(f"with history=False it cannot keep {what}")
