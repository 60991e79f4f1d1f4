"""Lengths and items of whatever a model loops over or unpacks."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ppl.compiler._staging import arrays, classes, flow, lists, scalars, streams, strided, values
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.values import Known, OneOf, Scalar, Series, Struct, Value, View
from ppl.modeling import Stream

ITERATORS = (enumerate, zip, reversed)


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


def items_of(stage: Stage, value: Value) -> Items:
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
    if lists.is_list(value):
        rows = lists.as_rows(stage, value)
        return Items(
            rows["count"], lambda at: lists.item(stage, rows, at), lists.is_mixed(stage, value)
        )
    if values.is_a(value, range):
        return _progression(stage, value["start"], value["step"], value.fields.get("count"))
    if values.is_a(value, *ITERATORS):
        return _combined(stage, value)
    stage.refuse(
        f"it loops over {values.describe(value)}; loop over a range, an array, a list or a tuple"
    )


def unpack(stage: Stage, value: Value, count: int | None = None) -> list[Value]:
    """All the items, one by one. Their number is `count`, or else must be known."""
    if isinstance(value, OneOf):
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
        stage.check(is_right, "the wrong number of values to unpack")
    elif (count := known_count(stage, items)) is None:
        stage.refuse(
            f"it lists items whose number changes, or is over {lists.MOST_UNROLLED}; use a `for` "
            "loop or an array"
        )
    return [items.at(Known(position)) for position in range(count)]


def known_count(stage: Stage, items: Items) -> int | None:
    """The number of items, if it is known and small."""
    if not isinstance(items.count, Known):
        return None
    is_small = stage.decide(operator.le, items.count, Known(lists.MOST_UNROLLED))
    return int(stage.rely_on(items.count)) if is_small else None


def _row(stage: Stage, view: View, at: Value) -> Value:
    start = strided.advanced(stage, view.start, at, view.strides[0], view.shape[0])
    row = View(view.kind, view.storage, start, view.shape[1:], view.strides[1:], view.origins)
    return arrays.as_operand(stage, row)


def _part(stage: Stage, parts: list[Value], at: Value) -> Value:
    if isinstance(at, Known):
        return parts[int(stage.rely_on(at))]
    if not parts:
        stage.fault("an index out of range")
    return flow.switch(stage, at, parts, lambda part: part)


def _progression(stage: Stage, start: Value, step: Value, count: Value | None) -> Items:
    def at(position: Value) -> Value:
        item = strided.add(stage, start, strided.multiply(stage, position, step))
        if isinstance(item, Scalar):
            stage.counters[item.var] = position
        return item

    return Items(count, at)


def _combined(stage: Stage, iterator: Struct) -> Items:
    if iterator.kind is enumerate:
        inner = items_of(stage, iterator["items"])
        start = iterator["start"]
        return Items(
            inner.count,
            lambda at: values.sequence([strided.add(stage, start, at), inner.at(at)]),
            inner.unrolls,
            inner.end_before,
        )
    if iterator.kind is reversed:
        inner = items_of(stage, iterator["items"])
        for kind in values.types_of(iterator["items"]):
            if classes.is_written_in_python(kind, "__reversed__", "__getitem__", "__iter__"):
                stage.refuse(f"it reverses a {kind.__name__}; make a list of that first")
        if inner.count is None or values.is_a(iterator["items"], *ITERATORS):
            stage.fault("a reversal of what has no end")
        last = strided.add(stage, inner.count, Known(-1))
        return Items(
            inner.count,
            lambda at: inner.at(strided.add(stage, last, strided.multiply(stage, at, Known(-1)))),
            inner.unrolls,
        )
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
    return Items(
        count if parts else Known(0),
        lambda at: values.sequence(part.at(at) for part in parts),
        any(part.unrolls for part in parts) and not end_before,
        end_before,
    )


def _counts_from_zero(numbers: range) -> bool:
    return numbers.start == 0 and numbers.step == 1
