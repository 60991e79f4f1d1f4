"""Puts stand-ins into the slots of the heap, and takes them out. `_heap/tags.py` says how."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from types import GeneratorType
from typing import Any

import numpy as np

from ppl.compiler import _arena as arena
from ppl.compiler._heap import tags
from ppl.compiler._heap.iterators import Listed
from ppl.compiler._heap.objects import is_value
from ppl.compiler._heap.tags import Cell
from ppl.compiler._ir import ops
from ppl.compiler._row_layouts import Constant
from ppl.compiler._staging import cells, closures, flow, held, strided, widening
from ppl.compiler._staging.stage import Operand, Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import (
    Boxed,
    Closure,
    Deferred,
    Handle,
    Held,
    Known,
    OneOf,
    Opaque,
    Ref,
    Scalar,
    Struct,
    Value,
    View,
)
from ppl.modeling import Request

NOTHING_THERE = "an item of a kind that was never stored"
# With more known objects in one place, Python keeps the others.
_MOST_KNOWN = 6


def constant(known: Value) -> Constant:
    assert isinstance(known, Known)
    return Constant(known.entry, known.value if known.entry is None else None)


def put(
    stage: Stage,
    start: Operand,
    offset: int,
    places: Sequence[Cell],
    value: Value,
    is_lasting: bool = True,
) -> list[int]:
    """Into the slot at `start + offset`. Unless it lasts, only Python reads it. Gives its tags."""
    found: list[int] = []
    stage.writes += [place.owner for place in places if is_lasting]

    def one(option: Value) -> Value:
        numbers, content = _stored(stage, places, option, is_lasting)
        found.extend(numbers)
        for place in places:
            for number in numbers:
                stage.tags.note(place, number)
        tag: Operand = numbers[0] if len(numbers) == 1 else cells.read(stage, int, content)
        cells.write(stage, start, offset, tag)
        cells.write(stage, start, offset + 1, content)
        return values.NONE

    if isinstance(value, OneOf):
        flow.switch(stage, value.position, value.options, one)
    else:
        one(value)
    return found


def get(
    stage: Stage,
    start: Operand,
    offset: int,
    places: Sequence[Cell],
    if_unset: Callable[[], Value] | None = None,
) -> Value:
    """From the slot at `start + offset`."""
    tag = cells.read(stage, int, start, offset)
    return by_tag(
        stage,
        tag,
        stage.tags.assume(places),
        lambda numbers: load(stage, numbers, start, offset + 1),
        if_unset,
    )


def by_tag(
    stage: Stage,
    tag: Scalar,
    numbers: Sequence[int],
    use: Callable[[list[int]], Value],
    otherwise: Callable[[], Value] | None = None,
) -> Value:
    """`use` of the group of tags that holds this one. Those of a group are read alike."""
    groups = defaultdict[Hashable, list[int]](list)
    for number in numbers:
        if not _is_outdated(stage, meaning := stage.tags.meanings[number]):
            groups[_sort(stage, number, meaning)].append(number)
    tested = [*groups.values()]
    if otherwise is None and tested:
        otherwise = functools.partial(use, tested.pop())
    if otherwise is None:
        stage.fault(NOTHING_THERE)
    end, last = flow.Label(), otherwise

    def choose() -> Value:
        for group in tested:
            tests = [ops.EQ(tag.var, number) for number in group]
            is_own = stage.compute(lambda: functools.reduce(ops.OR, tests))  # noqa: B023
            flow.branch(stage, is_own, lambda: flow.leave(stage, end, use(group)))  # noqa: B023
        return last()

    return flow.block(stage, end, choose) if tested else last()


def load(stage: Stage, numbers: list[int], start: Operand, offset: int) -> Value:
    """The value in a cell, for a group of tags."""
    tag = stage.tags.meanings[numbers[0]]
    if isinstance(tag, tags.NumberTag):
        meanings: list[Any] = [stage.tags.meanings[number] for number in numbers]
        return cells.read(stage, frozenset().union(*(own.types for own in meanings)), start, offset)
    if isinstance(tag, tags.KnownTag):
        return stage.learned.knowns[numbers[0]]
    if isinstance(tag, tags.OpaqueTag):
        return values.typed(Opaque, tag.kind, number=cells.read(stage, int, start, offset))
    handle = cells.read(stage, Handle, start, offset)
    if isinstance(tag, tags.ArrayTag):
        return _array_at(stage, tag, handle)
    if isinstance(tag, tags.MutableTag):
        stage.require_heap(f"a {tag.kind.__name__} of changing size")
        return reference(Ref, tag.kind, None, handle, numbers)
    assert isinstance(tag, tags.RecordTag)
    if not _is_recursive(stage, numbers[0]):
        return _record_at(stage, numbers[:1], handle)
    stage.require_heap("values that are nested to any depth")
    return reference(Boxed, tag.outline[0], tag.outline[1:], handle, numbers)


def boxed(stage: Stage, record: Struct) -> Struct:
    stage.require_heap("values that are nested to any depth")
    numbers, handle = _stored(stage, (), record, True)
    assert isinstance(handle, Scalar)
    return reference(Boxed, values.type_of(record), values.outline(record), handle, numbers)


def opened(stage: Stage, box: Struct) -> Value:
    """Each tag has the same fields, so there is a stand-in for all."""
    return _record_at(stage, sorted(box.origins), box["handle"])


def unboxed(stage: Stage, record: Value) -> Struct:
    """For a part of a function, which is boxed if it may hold its like."""
    own = opened(stage, record) if values.is_a(record, Boxed) else record
    assert isinstance(own, Struct)
    return own


def reference(
    marker: type, kind: type, apart: Hashable, handle: Scalar, numbers: Sequence[int]
) -> Struct:
    return Struct(
        marker, values.typed(marker, kind, apart, handle=handle).fields, frozenset(numbers)
    )


def _stored(
    stage: Stage, places: Sequence[Cell], value: Value, is_lasting: bool
) -> tuple[list[int], Operand]:
    """The tags that it may have, and the value for its slot."""
    table = stage.tags
    if values.is_number(value):
        return [table.number(tags.NumberTag(values.types_of(value)))], value
    is_numeric = isinstance(value, Known) and type(value.value) is np.ndarray and value.value.ndim
    if isinstance(value, View) or (is_numeric and strided.holds_numbers(value)):
        return _stored_array(stage, places if is_lasting else (), strided.view_of(stage, value))
    if isinstance(value, Known):
        tag = tags.KnownTag(value.identity, value.origins)
        is_many = table.is_crowded(places, tag, _MOST_KNOWN)
        is_many |= stage.plan.is_compact and is_value(value.value)
        stage.may_shrink |= is_value(value.value)
        if not (widening.may_be_opaque(value) and is_many):
            return [_known_tag(stage, value)], 0
        value = widening.as_opaque(stage, value)
    assert isinstance(value, Struct)
    if value.kind is Opaque:
        return [table.number(tags.OpaqueTag(values.type_of(value)))], value["number"]
    if value.kind in (Ref, Boxed):
        return sorted(value.origins), value["handle"]
    return _stored_record(stage, places, value, is_lasting)


def _known_tag(stage: Stage, value: Known) -> int:
    number = stage.tags.known(value.identity, constant(value), value.origins)
    stage.learned.knowns[number] = value
    return number


def _stored_record(
    stage: Stage, places: Sequence[Cell], record: Any, is_lasting: bool
) -> tuple[list[int], Operand]:
    stage.require_usable(record)
    if record.kind is values.Unbound:
        stage.fault("a name with no value")
    is_iterator = record.kind in values.ITERATORS and is_lasting
    if is_iterator or issubclass(record.kind, Request | GeneratorType | values.Generated | super):
        stage.refuse(f"it stores {values.describe(record)}; use that where it is made")
    if record.kind is Held and is_lasting:
        held.to_heap(stage, record)
    if record.kind is Closure:
        record = closures.flattened(stage, record, is_lasting)
    record = held.contents(stage, record)
    outline = values.type_of(record), *values.outline(record)
    tag = tags.RecordTag(record.kind, tuple(record.fields), record.origins, outline)
    own = [stage.tags.meanings[n] for place in places for n in stage.tags.found_in(place)]
    sizes = {t.keys for t in own if isinstance(t, tags.RecordTag) and t.origins == record.origins}
    is_growing = len(sizes) > _MOST_KNOWN and is_lasting
    if is_growing and record.origins and not record.origins <= stage.plan.heap_origins:
        stage.promote(record.origins, "what grows")
    number = stage.tags.number(tag)
    handle = cells.allocate(stage, number, arena.HEADER + 2 * len(record.fields))
    for position, (key, part) in enumerate(record.fields.items()):
        put(stage, handle, arena.HEADER + 2 * position, [Cell(number, key)], part, is_lasting)
    return [number], handle


def _stored_array(stage: Stage, places: Sequence[Cell], view: View) -> tuple[list[int], Operand]:
    shape = tuple(stage.rely_on(n) if isinstance(n, Known) and places else None for n in view.shape)
    tag = tags.ArrayTag(
        view.kind,
        shape,
        view.storage is None,
        view.origins,
        _known_tag(stage, view.labels) if view.labels else None,
        view.storage in stage.sharing.vague,
    )
    if stage.tags.is_crowded(places, tag):
        tag = dataclasses.replace(tag, shape=(None,) * len(shape))
    if view.storage is not None and not view.storage.is_handle:  # Python reads only the arena.
        storage, twin = (
            cells.allocate_numbers(stage, view.shape).var,
            strided.reserve(stage, view.kind, view.shape),
        )
        strided.copy_elements(stage, twin := dataclasses.replace(twin, storage=storage), view)
        view = twin
    number = stage.tags.number(tag)
    handle = cells.allocate(stage, number, arena.HEADER + 4 + 4 * len(shape))
    if view.storage is not None:
        cells.write(stage, handle, arena.HEADER, arena.POINTER)
        cells.write(stage, handle, arena.HEADER + 1, view.storage)
    for position, part in enumerate([view.start, *view.shape, *view.strides], 1):
        cells.write(stage, handle, arena.HEADER + 2 * position + 1, part)
    return [number], handle


def _array_at(stage: Stage, tag: tags.ArrayTag, handle: Scalar) -> View:
    def field(position: int, kind: type = int) -> Scalar:
        return cells.read(stage, kind, handle, arena.HEADER + 2 * position + 1)

    axes = len(tag.shape)
    shape = tuple(field(2 + axis) if n is None else Known(n) for axis, n in enumerate(tag.shape))
    strides = tuple(field(2 + axes + axis) for axis in range(axes))
    labels = stage.learned.knowns[tag.labels] if tag.labels else None
    if tag.is_data:
        return View(tag.kind, None, field(1), shape, strides, tag.origins, labels)
    view = View(tag.kind, field(0, Handle).var, field(1), shape, strides, labels=labels)
    if stage.plan.has_heap:
        return view
    strided.copy_elements(stage, own := strided.allocate(stage, tag.kind, shape), view)
    if not tag.origins:
        strided.freeze(stage, own)
    return dataclasses.replace(own, labels=labels)


def _record_at(stage: Stage, numbers: list[int], handle: Value) -> Struct:
    meanings: list[Any] = [stage.tags.meanings[number] for number in numbers]
    kind, origins = meanings[0].kind, frozenset().union(*(tag.origins for tag in meanings))
    if origins & stage.plan.written_origins and not issubclass(kind, tuple | values.Marker):
        stage.promote(origins, "an object that Python gives back")  # It is a copy of a held one.
    fields = {
        key: get(stage, handle, arena.HEADER + 2 * position, [Cell(n, key) for n in numbers])
        for position, key in enumerate(meanings[0].keys)
    }
    if kind is Listed:
        return values.struct(values.ItemIterator, items=fields[0])
    return Struct(kind, fields, origins)


def _is_recursive(stage: Stage, number: int) -> bool:
    if number not in stage.tags.within([number], records_only=True):
        return False
    tag: Any = stage.tags.meanings[number]
    if tag.kind is Deferred:
        widening.end_chain(stage, tag.outline[0])
    return True


def _is_outdated(stage: Stage, tag: tags.Tag) -> bool:
    """Whether an earlier attempt stored it, and its objects have since been promoted."""
    if isinstance(tag, tags.RecordTag) and tag.kind is Deferred:
        return tag.outline[0] in stage.plan.pickled and any(o.description for o in tag.origins)  # type: ignore[attr-defined]
    if isinstance(tag, tags.RecordTag):
        return not tag.origins.isdisjoint(stage.plan.heap_origins) and not issubclass(
            tag.kind, values.Marker
        )
    is_known = isinstance(tag, tags.KnownTag) or (isinstance(tag, tags.ArrayTag) and tag.is_data)
    return is_known and not tag.origins.isdisjoint(stage.plan.written_origins)  # type: ignore[union-attr]


def _sort(stage: Stage, number: int, tag: tags.Tag) -> Hashable:
    if isinstance(tag, tags.NumberTag):
        return values.widest(tag.types)
    if isinstance(tag, tags.MutableTag):
        return Ref, tag.kind
    if isinstance(tag, tags.RecordTag) and _is_recursive(stage, number):
        return Boxed, tag.outline
    return number
