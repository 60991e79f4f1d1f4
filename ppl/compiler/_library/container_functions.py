"""Makes lists, tuples and dicts, and gives the forms of containers the rows that they work on."""

import ast
import collections
import functools
import operator
from collections.abc import Callable, Hashable
from typing import Any

from ppl.compiler._ir import ops
from ppl.compiler._refusals import Refusal
from ppl.compiler._staging import (
    closures,
    dispatch,
    flow,
    heap,
    held,
    iteration,
    keys,
    lists,
    making,
    operators,
    python_calls,
)
from ppl.compiler._staging.calls import LAZY, Calls, built_in
from ppl.compiler._staging.folding import as_known
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import (
    DictView,
    Generated,
    Held,
    Known,
    Ref,
    Scalar,
    Struct,
    Value,
)

_NOTHING = values.sequence([])
LAZY |= {list, tuple, dict, list.extend, making.merged}


def _fixed_items(c: Calls, iterable: Value) -> list[Value] | None:
    """A comprehension is unrolled if its loops are short, and its tests known."""
    stage = c.stage
    if not values.is_a(iterable, Generated):
        return iteration.fixed_items(stage, iterable)
    node, go_back, position = values.literal(iterable["node"]), stage.bookmark(), stage.position
    frame, found = c.scope_of(values.literal(iterable["frame"]), node), list[Value]()

    def unroll(clauses: list[ast.comprehension], source: Value) -> bool:
        if (items := _fixed_items(c, source)) is None:
            return False
        for item in items:
            c.assign(frame, clauses[0].target, item)
            for test in (c.test(frame, test) for test in clauses[0].ifs):
                if not isinstance(test, Known):
                    return False
                if not stage.rely_on(test):
                    break
            else:
                if not clauses[1:]:
                    found.append(c.element(frame, node))
                elif not unroll(clauses[1:], c.evaluate(frame, clauses[1].iter)):
                    return False
        return len(found) <= lists.MOST_UNROLLED

    is_fixed, stage.position = unroll(node.generators, iterable["items"]), position
    return found if is_fixed else go_back()


def _before_the_run(c: Calls, kind: type, iterable: Value) -> Value | None:
    """A long comprehension over the data is Python's work."""
    if not values.is_a(iterable, Generated):
        return None
    if any(isinstance(own, ast.NamedExpr) for own in ast.walk(values.literal(iterable["node"]))):
        return None
    function = closures.closure(
        _as_function(values.literal(iterable["node"]), kind), {}, frame=iterable["frame"]
    )
    try:
        return python_calls.folded(c.stage, function, [iterable["items"]], {})
    except Refusal:
        return None


@functools.lru_cache(maxsize=1024)
def _as_function(node: Any, kind: type) -> ast.Lambda:
    """Its parameter takes the items of the first loop."""
    function: Any = ast.parse(f"lambda _items: {kind.__name__}(0)", mode="eval").body
    first = ast.comprehension(
        node.generators[0].target, ast.Name("_items", ast.Load()), node.generators[0].ifs, 0
    )
    element = (
        ast.Tuple([node.key, node.value], ast.Load())
        if isinstance(node, ast.DictComp)
        else node.elt
    )
    clauses = [first, *node.generators[1:]]
    function.body = ast.ListComp(element, clauses)
    if kind is not list:
        function.body = ast.Call(ast.Name(kind.__name__, ast.Load()), [function.body], [])
    return ast.fix_missing_locations(ast.copy_location(function, node))  # type: ignore[no-any-return]


def _register_sequence(kind: type) -> None:
    @built_in(kind)
    def translate(c: Calls, iterable: Value = _NOTHING) -> Value:
        stage, origin = c.stage, c.stage.origin
        if origin not in stage.plan.heap_origins:
            if (items := _fixed_items(c, iterable)) is not None:
                return making.sequence(stage, items, kind)
            if stage.is_trusted:
                stage.refuse("it lists items whose number changes; use a `for` loop or an array")
        if known := _before_the_run(c, kind, iterable):
            return known
        container = heap.new_container(stage, kind, origin)
        c.for_each(iterable, lambda item, _: heap.append(stage, container, item))
        return container


_register_sequence(list)
_register_sequence(tuple)


@built_in(dict)
def _dict(c: Calls, source: Value = _NOTHING, /, **entries: Value) -> Value:
    return _merge(c, source, Struct(dict, dict(entries)))


def _merge(c: Calls, *sources: Value) -> Value:
    stage, origin = c.stage, c.stage.origin
    go_back = stage.bookmark()
    if origin not in stage.plan.heap_origins and (fields := _fixed_entries(c, sources)) is not None:
        return making.made(stage, Struct(dict, fields), origin)
    go_back()
    if stage.is_trusted:
        stage.refuse("it unpacks a dict whose keys change during the run; name them")
    is_single = len(sources) == 2 and values.is_a(sources[1], dict) and not sources[1].fields
    if is_single and (known := _before_the_run(c, dict, sources[0])):
        return known
    table = heap.new_container(stage, dict, origin)
    for source in sources:
        stage.call(Known(dict.update), table, source)
    return table


built_in(making.merged)(_merge)


def _fixed_entries(c: Calls, sources: tuple[Value, ...]) -> dict[Hashable, Value] | None:
    stage, fields = c.stage, dict[Hashable, Value]()
    for source in sources:
        is_table = hasattr(values.type_of(source), "keys")
        if values.is_a(source, Ref) or (items := _fixed_items(c, source)) is None:
            return None
        for item in items:
            key, value = (
                (item, operators.subscript(stage, source, item))
                if is_table
                else iteration.unpack(stage, item, 2)
            )
            if (known := as_known(stage, key)) is None:
                return None
            fields[stage.rely_on(known)] = value
    return fields


def _register_view(method: str) -> None:
    @built_in(getattr(dict, method), getattr(collections.OrderedDict, method))
    def translate(c: Calls, table: Value) -> Value:
        return values.struct(DictView, table=table, method=Known(method))


for _method in ("keys", "values", "items"):
    _register_view(_method)


@built_in(list.extend, list.__iadd__)
def _extend(c: Calls, items: Value, others: Value) -> Value:
    """A list that grows by a fixed number of items can still be held in variables."""
    stage = c.stage
    if values.is_a(items, Ref):
        if values.is_a(others, Ref):  # It may be the same list.
            source = iteration.items_of(stage, others)
            assert source.count is not None
            flow.count_up(
                stage, source.count, lambda at, _: heap.append(stage, items, source.at(at))
            )
        else:
            c.for_each(others, lambda item, _: heap.append(stage, items, item))
    elif values.is_a(items, Held) and values.is_a(others, Generated):  # It may read the list.
        c.for_each(others, lambda item, _: _extend(c, items, values.sequence([item])))
    elif values.is_a(items, Held) and (new := _fixed_items(c, others)) is not None:
        every = [*iteration.unpack(stage, items), *new]
        if len(every) > iteration.most_parts(stage):
            held.to_heap(stage, items)
        held.replace(stage, items, dict(enumerate(every)))
    else:
        (held.to_heap if values.is_a(items, Held) else held.make_changeable)(stage, items)
    return values.NONE


built_in(list.append)(lambda c, items, item: _extend(c, items, values.sequence([item])))


def _intrinsic(translate: Callable[..., Value | None]) -> Any:
    """A form calls it without the stage. Its first argument is a container, for the heap."""

    def on_ref(c: Calls, container: Value, *args: Value) -> Value:
        def one(own: Value) -> Value | None:
            return translate(
                c.stage, own if values.is_a(own, Ref) else held.to_heap(c.stage, own), *args
            )

        return flow.split(c.stage, [container], one)

    built_in(translate, raw=True)(on_ref)
    return translate


@_intrinsic
def insert_row(stage: Stage, container: Struct, row: Value, item: Value) -> None:
    heap.insert_row(stage, container, row)
    heap.set_item(stage, container, row, item)


@_intrinsic
def remove_row(stage: Stage, container: Struct, row: Value) -> None:
    heap.remove_row(stage, container, row)


@_intrinsic
def row_of(stage: Stage, container: Struct, key: Value) -> Value:
    """-1 if it is not there."""
    return heap.find_row(stage, container, keys.code_of(stage, key))


@_intrinsic
def row_for(stage: Stage, container: Struct, key: Value) -> Value:
    """It is added if it is not there."""
    row = heap.find_row(stage, container, code := keys.code_of(stage, key))
    is_there = stage.compute(ops.GE, row, 0)
    return flow.branch(
        stage, is_there, lambda: row, lambda: heap.add_key(stage, container, key, code)
    )


@_intrinsic
def key_at(stage: Stage, container: Struct, row: Value) -> Value:
    return heap.item(stage, container, row, 1)


@_intrinsic
def value_at(stage: Stage, table: Struct, row: Value, key: Value = values.NONE) -> Value:
    return heap.item(stage, table, row, 2, key)


@_intrinsic
def set_value(stage: Stage, table: Struct, row: Value, key: Value, value: Value) -> None:
    heap.set_item(stage, table, row, value, 2, key)


@_intrinsic
def setting_of(stage: Stage, container: Struct) -> Value:
    """The `maxlen` of a deque, or the `default_factory` of a dict."""
    return heap.setting(stage, container)


def _new(c: Calls, kind: Value, setting: Value = values.NONE) -> Value:
    return heap.new_container(c.stage, values.literal(kind), c.stage.origin, setting)


def _members(c: Calls, items: Value) -> Value:
    return flow.split(c.stage, [items], iteration.members_of)


def _is_same(c: Calls, a: Value, b: Value) -> Value:
    """As a container sees it, for which an object equals itself."""

    def one(a: Value, b: Value) -> Value:
        def is_equal() -> Value:
            if all(values.is_number(own) and values.kind_of(own) is float for own in (a, b)):
                is_plain = stage.compute(lambda x, y: ops.OR(ops.EQ(x, x), ops.EQ(y, y)), a, b)
                stage.check(is_plain, "two NaNs, which may be one object")
            return dispatch.truth(stage, dispatch.operate(stage, operator.eq, a, b))

        if not (values.is_a(a, Ref) and values.is_a(b, Ref)):
            return is_equal()
        return flow.branch(
            stage, operators.is_identical(stage, a, b), lambda: values.TRUE, is_equal
        )

    stage = c.stage
    return flow.split(stage, [a, b], one)


def _require_ordered(c: Calls, key: Value) -> Value:
    """Where there is a NaN, the order depends on how Python sorts."""
    for part in values.parts(key):
        if isinstance(part, Scalar) and values.kind_of(part) is float:
            c.stage.check(c.stage.compute(ops.EQ, part, part), "a NaN in what is sorted")
    return key


new, members, is_same, ordered = (
    built_in(own, raw=True)(own) for own in (_new, _members, _is_same, _require_ordered)
)
