"""Lengths and items of whatever a model loops over or unpacks."""

import itertools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import GeneratorType
from typing import Any

from ppl.compiler._heap.iterators import listed
from ppl.compiler._heap.tags import WIDTHS, KnownTag, OpaqueTag
from ppl.compiler._ir import ops
from ppl.compiler._staging import arrays, flow, heap, held, lists, scalars, streams, strided
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import classes, values
from ppl.compiler._standins.values import (
    Boxed,
    DictView,
    Generated,
    Held,
    Known,
    OneOf,
    Ref,
    Scalar,
    Series,
    Struct,
    Unusable,
    Value,
    View,
)
from ppl.modeling import Stream
from ppl.tasks import is_users

_FEW_PARTS = 8
# For each view of a dict, its columns. The members of a set come in the order of their rows.
_COLUMNS = {"keys": [1], "values": [2], "items": [1, 2], "members": [1]}


@dataclass(frozen=True)
class Items:
    # None if there is no end to them.
    count: Value | None
    # The item at a position that is in range.
    at: Callable[[Value], Value]
    # Whether the items may have no common stand-in, so that a loop over them is best unrolled.
    unrolls: bool = False
    # For those of a stream, whose number is not known: whether they end before a position.
    end_before: Callable[[Value], Value] | None = None
    # For what may change during a loop over it: the number that it has by now.
    recount: Callable[[], Value] | None = None


def listed_by_python(stage: Stage, value: Value) -> Value | None:
    """Where only Python knows the items, or their order, as it does for a set."""
    kind = values.type_of(value)
    is_indexed = values.is_pythons(value) and classes.acts_as(kind, list, tuple, str)
    if values.is_ref_to(value, set, frozenset):
        if _holds_identities(stage, value):
            return members_of(value)
        meanings = (stage.tags.meanings[n] for n in stage.tags.within(value.origins))
        stage.precomputation.follows_hashes |= any(
            isinstance(tag, OpaqueTag)
            or (isinstance(tag, KnownTag) and tag is not stage.tags.meanings[stage.tags.none])
            for tag in meanings
        )
    elif is_indexed or not (values.is_pythons(value) or values.is_a(value, values.Text)):
        return None
    return stage.call_python(Known(list), value, description=f"a loop over a `{kind.__name__}`")


def members_of(value: Value) -> Value:
    """The items of a set in any order, which spares a call into Python; or else the value."""
    is_set = values.is_ref_to(value, set, frozenset)
    return values.struct(DictView, table=value, method=Known("members")) if is_set else value


def listed_if_generator(stage: Stage, value: Value) -> Value:
    return stage.call(Known(list), value) if values.is_generator(value) else value


def _is_iterable_of_its_own(value: Value) -> bool:
    """An instance whose class the user has given an `__iter__`."""
    if not isinstance(value, Struct) or values.is_pythons(value):
        return False
    return is_users(kind := values.type_of(value)) and classes.is_written_in_python(
        kind, "__iter__"
    )


def _holds_identities(stage: Stage, container: Struct) -> bool:
    """Python would order those by their addresses, which differ each time that it is asked."""
    kinds = (
        getattr(stage.tags.meanings[n], "kind", int) for n in stage.tags.within(container.origins)
    )
    return any(
        kind.__hash__ is object.__hash__ and not issubclass(kind, values.Marker) for kind in kinds
    )


def items_of(stage: Stage, value: Value) -> Items:
    if values.is_a(value, Boxed):
        value = stage.opened(value)
    if values.is_poisoned(value) and values.is_a(value, Unusable):
        return Items(stage.compute(lambda: 0), lambda at: value)
    if values.is_a(value, Generated) or _is_iterable_of_its_own(value):
        value = stage.call(Known(list), value)
    value = listed_by_python(stage, value) or value
    if isinstance(value, OneOf):
        return _of_options(stage, value)
    if values.is_pythons(value):
        count = stage.call_python(Known(len), value, gives=int)
        return Items(count, lambda at: stage.call_python(Known(operator.getitem), value, at))
    if values.is_a(value, DictView):
        return _of_table(stage, value["table"], values.literal(value["method"]))
    if values.is_a(value, Held) and values.type_of(value) is list:
        return _of_held_list(stage, value)
    if values.is_a(value, Held, Ref) and issubclass(values.type_of(value), dict):
        return _of_table(stage, value, "keys")
    if values.is_ref_to(value, *WIDTHS):
        return _of_rows(stage, value, partial(heap.item, stage, value))
    if isinstance(value, Known) and isinstance(value.value, Stream):
        read, end_before = (partial(f, stage) for f in (streams.item_at, streams.has_ended))
        return Items(None, read, end_before=end_before)
    if values.is_number(value) or values.is_none(value):
        stage.fault("a loop over what has no items")
    if values.is_a(value, Series) and len(values.shape_of(value["values"])) == 1:
        value = value["values"]
    if values.is_array(value) and not values.is_array_of_objects(value):
        view = strided.view_of(stage, value)
        if not view.shape:
            stage.fault("a loop over what has no items")
        return Items(view.shape[0], lambda at: _row(stage, view, at))
    if values.is_sequence(value) and len(value.fields) > _FEW_PARTS and not stage.is_trusted:
        is_data = all(isinstance(item, Known) and values.is_number(item) for item in value.items)
        stage.may_shrink |= is_data
        if is_data and stage.plan.is_compact:
            value = stage.fold(_list_of, *value.items, record=True)
    if values.is_sequence(value) or values.is_a(value, dict):
        parts: list[Value] = (
            [Known(key) for key in value.fields] if value.kind is dict else value.items
        )
        return Items(Known(len(parts)), lambda at: _part(stage, parts, at), unrolls=True)
    if isinstance(value, Known) and type(value.value) is range:
        start, step = (stage.fold(getattr, value, Known(name)) for name in ("start", "step"))
        # So that `range(len(y))` counts from a literal 0, by a literal 1.
        if stage.decide(_counts_from_zero, value):
            start, step = Known(0), values.ONE
        return _progression(stage, start, step, stage.fold(len, value))
    if isinstance(value, Known) and hasattr(value.value, "__len__") and not lists.is_list(value):
        value = stage.fold(list, value)
    elif (
        isinstance(value, Known)
        and not lists.is_list(value)
        and not isinstance(value.value, Iterator)
    ):
        value = stage.fold(_items_of_known, value)
    if lists.is_list(value):
        rows = lists.as_rows(stage, value)
        return Items(
            rows["count"], lambda at: lists.item(stage, rows, at), lists.is_mixed(stage, value)
        )
    if values.is_a(value, range):
        return _progression(stage, value["start"], value["step"], value.fields.get("count"))
    if values.is_a(value, *values.ITERATORS):
        return _combined(stage, value)
    stage.refuse(
        f"it loops over {values.describe(value)}; loop over a range, an array, a list or a tuple"
    )


def unpack(stage: Stage, value: Value, count: int | None = None) -> list[Value]:
    """All the items, one by one. Their number is `count`, or else must be known."""
    if isinstance(value, OneOf) or values.is_a(value, Boxed):
        merged = flow.split(
            stage, [value], lambda option: values.sequence(unpack(stage, option, count))
        )
        if not values.is_sequence(merged):
            stage.refuse("it lists items whose number changes; use a `for` loop")
        return merged.items
    if values.is_sequence(value) and count in (None, len(value.fields)):
        return value.items
    items = items_of(stage, value)
    if items.end_before:
        stage.refuse("it lists the items of a Stream; loop over them")
    if count is not None and items.count is not None:
        is_right = scalars.binary(stage, operator.eq, items.count, Known(count))
        stage.check(is_right, "the wrong number of values to unpack", ValueError)
    elif (count := known_count(stage, items)) is None:
        stage.refuse(
            f"it lists items whose number changes, or is over {lists.MOST_UNROLLED}; use a `for` "
            "loop or an array"
        )
    return [items.at(Known(position)) for position in range(count)]


def most_parts(stage: Stage) -> int:
    """Fixed parts keep particles together. With a heap they are apart, and loops are smaller."""
    return _FEW_PARTS if stage.plan.has_heap and not stage.is_trusted else lists.MOST_UNROLLED


def fixed_items(stage: Stage, value: Value) -> list[Value] | None:
    """All the items, if their number is known and small."""
    if (
        values.is_a(value, Ref, Generated, GeneratorType)
        or values.is_pythons(value)
        or _is_iterable_of_its_own(value)
    ):
        return None
    go_back = stage.bookmark()
    items = items_of(stage, value)
    count = None if items.end_before else known_count(stage, items)
    if count is None or (count > most_parts(stage) and not items.unrolls):
        go_back()
        return None
    return [items.at(Known(position)) for position in range(count)]


def is_endless(value: Value) -> bool:
    return values.is_a(value, range) and "count" not in value.fields


def known_count(stage: Stage, items: Items) -> int | None:
    """The number of items, if it is known and small."""
    if not isinstance(items.count, Known):
        return None
    is_small = stage.decide(operator.le, items.count, Known(lists.MOST_UNROLLED))
    return int(stage.rely_on(items.count)) if is_small else None


def _of_options(stage: Stage, value: OneOf) -> Items:
    def count_of(option: Value) -> Value:
        return items_of(stage, option).count or stage.refuse("it loops over what may have no end")

    def at(position: Value) -> Value:
        return flow.split(stage, [value], lambda option: items_of(stage, option).at(position))

    def count() -> Value:
        return flow.split(stage, [value], count_of)

    if any(values.is_a(own, Generated) for own in value.options):
        stage.refuse(f"it loops over {values.describe(value)}; keep that to one type")
    return Items(count(), at, recount=count)


def _of_rows(stage: Stage, container: Struct, at: Callable[[Value], Value]) -> Items:
    count = heap.length(stage, container)

    def recount() -> Value:
        now = heap.length(stage, container)
        if values.type_of(container) not in (list, tuple):
            stage.check(stage.compute(ops.EQ, now, count), "a change of size during a loop")
        return now

    return Items(count, at, recount=recount)


def _of_table(stage: Stage, table: Value, method: str) -> Items:
    def chosen(part: Callable[[int], Value]) -> Value:
        parts = [*map(part, _COLUMNS[method])]
        return values.sequence(parts) if parts[1:] else parts[0]

    if values.is_a(table, Ref):
        return _of_rows(
            stage, table, lambda at: chosen(lambda own: heap.item(stage, table, at, own))
        )
    if isinstance(table, Known):
        return items_of(stage, stage.fold(_listed_view, table, Known(method)))
    if not values.is_a(state := held.contents(stage, table), dict):
        return items_of(stage, stage.call_python(Known(_listed_view), table, Known(method)))
    keys = list(state.fields)

    def entry(key: Any) -> Value:
        return chosen(lambda column: Known(key) if column == 1 else _now(stage, table, keys)[key])

    def recount() -> Value:
        return Known(len(_now(stage, table, keys).fields))

    return Items(Known(len(keys)), lambda at: _part(stage, keys, at, entry), True, recount=recount)


def _of_held_list(stage: Stage, items: Struct) -> Items:
    keys = list(_now(stage, items, None).fields)
    return Items(
        Known(len(keys)),
        lambda at: _part(stage, _now(stage, items, keys).items, at),
        unrolls=True,
        recount=lambda: Known(len(_now(stage, items, keys).fields)),
    )


def _now(stage: Stage, container: Value, keys: list[Any] | None) -> Struct:
    """What it holds at this turn of a loop over it, which began with these keys."""
    state = held.contents(stage, container)
    assert isinstance(state, Struct)
    if keys is not None and keys != list(state.fields):
        held.to_heap(stage, container)
    return state


def _list_of(*items: Any) -> list[Any]:
    return list(items)


def _listed_view(table: Any, method: str) -> list[Any]:
    return list(table if method == "members" else getattr(table, method)())


def _items_of_known(iterable: Any) -> Any:
    return listed(iter(iterable)).items


def _row(stage: Stage, view: View, at: Value) -> Value:
    start = strided.advanced(stage, view.start, at, view.strides[0], view.shape[0])
    row = View(view.kind, view.storage, start, view.shape[1:], view.strides[1:], view.origins)
    return arrays.as_operand(stage, row)


def _part(
    stage: Stage, parts: list[Any], at: Value, use: Callable[[Any], Value] = lambda same: same
) -> Value:
    if isinstance(at, Known):
        return use(parts[int(stage.rely_on(at))])
    if not parts:
        stage.fault("an index out of range")
    return flow.switch(stage, at, parts, use)


def _progression(stage: Stage, start: Value, step: Value, count: Value | None) -> Items:
    def at(position: Value) -> Value:
        item = strided.add(stage, start, strided.multiply(stage, position, step))
        if isinstance(item, Scalar):
            stage.counters[item.var] = position
        return item

    return Items(count, at)


def _combined(stage: Stage, iterator: Struct) -> Items:
    if iterator.kind is values.ItemIterator:
        return items_of(stage, iterator["items"])
    if iterator.kind is itertools.cycle:
        inner = items_of(stage, iterator["items"])
        size = inner.count or values.ONE
        stage.check(scalars.binary(stage, operator.gt, size, values.ZERO), "a cycle of no items")
        return Items(None, lambda at: inner.at(scalars.binary(stage, operator.mod, at, size)))
    if iterator.kind is enumerate:
        inner = items_of(stage, iterator["items"])
        start = iterator["start"]
        return Items(
            inner.count,
            lambda at: values.sequence([strided.add(stage, start, at), inner.at(at)]),
            inner.unrolls,
            inner.end_before,
            inner.recount,
        )
    if iterator.kind is reversed:
        inner = items_of(stage, iterator["items"])
        if inner.count is None or values.is_a(iterator["items"], *values.ITERATORS):
            stage.fault("a reversal of what has no end")
        last = strided.add(stage, inner.count, Known(-1))

        def from_end(at: Value) -> Value:
            row = strided.add(stage, last, strided.multiply(stage, at, Known(-1)))
            if inner.recount:
                stage.check(
                    stage.compute(ops.LT, row, inner.recount()),
                    "a list that shrinks faster than its loop",
                )
            return inner.at(row)

        return Items(inner.count, from_end, inner.unrolls)
    parts = [items_of(stage, part) for part in unpack(stage, iterator["items"])]
    counts = [part.count for part in parts if part.count is not None]
    end_before = next((part.end_before for part in parts if part.end_before), None)
    if values.is_literal(iterator["strict"]) and values.literal(iterator["strict"]):
        if end_before:
            stage.refuse("it zips a Stream strictly; feed tuples")
        for other in counts[1:]:
            stage.check(
                scalars.binary(stage, operator.eq, counts[0], other), "unequal lengths in zip"
            )
    count = stage.call(Known(min), values.sequence(counts)) if counts else None

    def recount() -> Value:
        now = [part.recount() if part.recount else part.count for part in parts]
        return stage.call(Known(min), values.sequence(filter(None, now)))

    return Items(
        count if parts else Known(0),
        lambda at: values.sequence(part.at(at) for part in parts),
        any(part.unrolls for part in parts) and not end_before,
        end_before,
        recount if any(part.recount for part in parts) else None,
    )


def _counts_from_zero(numbers: range) -> bool:
    return numbers.start == 0 and numbers.step == 1
