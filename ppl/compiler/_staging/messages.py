"""Stages a call into Python: the message with its arguments, and the reading of its result."""

import copy
import functools
import operator
from collections.abc import Callable, Hashable, Mapping
from types import MethodType
from typing import Any

from ppl.compiler import _arena as arena
from ppl.compiler._heap import tags
from ppl.compiler._heap.functions import is_users_function, pickled, unpickled
from ppl.compiler._heap.host import Call
from ppl.compiler._heap.iterators import Listed
from ppl.compiler._heap.reading import BUILDERS
from ppl.compiler._heap.tags import Cell
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._staging import arrays, cells, closures, flow, held, own_tables, slots, strided
from ppl.compiler._staging.stage import IN_PYTHON, Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import (
    Boxed,
    Closure,
    Deferred,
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
from ppl.numerics import Draws
from ppl.tasks import is_users

Keywords = Mapping[str, Value]
NO_KEYWORDS: Keywords = {}
_UNPACKING = object()


def call(
    stage: Stage,
    function: Value,
    *args: Value,
    kwargs: Keywords = NO_KEYWORDS,
    description: str = "",
    gives: Any = None,
    is_remembered: bool = True,
) -> Value:
    """`gives` is the type of the result, or a tuple of types, where that is certain."""
    given = [own_tables.contents(stage, value) for value in (function, *args, *kwargs.values())]
    own = _call_for(stage, given, tuple(kwargs), description)
    sent = [value for value, part in zip(given, own.parts, strict=True) if part is None]
    if gives is not None:
        _foresee(stage, own, gives)
    if stage.throw:
        stage.tags.note(Cell(own, "caught"), arena.INTEGER)
    numbers = stage.tags.assume([Cell(own, "result")])

    def result(group: list[int]) -> Value:
        tag = stage.tags.meanings[group[0]]
        if isinstance(tag, tags.RaisedTag):
            stage.fault(IN_PYTHON, tag.kind)
        if not isinstance(tag, tags.DeferredTag):
            return slots.load(stage, group, 0, arena.RESULT)
        serial = cells.read(stage, int, 0, arena.RESULT)
        fields = values.typed(Deferred, tag.kind, own, serial=serial, call=Known(own)).fields
        is_copy = values.is_literal(function) and function.value is copy.deepcopy
        recipe = dict(enumerate(sent if is_copy else [_lasting(stage, value) for value in sent]))
        if stage.tags.assume([Cell(own, "keeps")]):
            fields["originals"] = values.sequence(sent)
        deferred = Struct(Deferred, fields | recipe, frozenset([own]))
        if tag.kind is not Listed:
            return deferred
        items = call(stage, Known(operator.getitem), deferred, values.ZERO)
        return values.struct(values.ItemIterator, items=items)

    def exchange() -> Value:
        tag = _send(stage, own, sent, is_remembered)
        if stage.tags.assume([Cell(own, "views")]) and not stage.plan.has_heap:
            for part in (p for value in sent for p in values.parts(held.contents(stage, value))):
                strided.freeze(stage, part) if isinstance(part, View) else None
        if stage.obstacles is not None and not numbers:
            return values.POISON
        return slots.by_tag(stage, tag, numbers, result)

    answer = _together(stage, own, exchange, is_pure=gives is str and not stage.throw)
    return answer if own.origin is _UNPACKING else _packed(stage, answer)


def _packed(stage: Stage, answer: Value) -> Value:
    """Where each is made from the one before, an object is made again from its pickle."""

    def is_wanted(part: Value) -> bool:
        return values.is_a(part, Deferred) and values.type_of(part) in stage.plan.pickled

    def pack(own: Value) -> Value:
        if not is_wanted(own):
            return own
        data = call(stage, Known(pickled), own)
        with stage.with_position(origin=_UNPACKING):
            return call(stage, Known(unpickled), Known(values.type_of(own)), data)

    return (
        flow.split(stage, [answer], pack)
        if any(map(is_wanted, values.options_of(answer)))
        else answer
    )


def ask(stage: Stage, function: Callable[..., Any], *args: Value) -> Value:
    """The address of Python's answer, or `abi.NOTHING`. Python is asked once for each question."""
    own = _call_for(stage, given := [Known(function), *args], (), "")
    sent = [value for value, part in zip(given, own.parts, strict=True) if part is None]
    own.is_question = own.is_foreseen = True
    for part in (part for value in sent for part in values.parts(value)):
        if isinstance(part, View) and part.storage is not None:
            stage.sharing.asked[part.storage] = stage.location

    def exchange() -> Value:
        _send(stage, own, sent, True)
        return cells.read(stage, int, 0, arena.RESULT)

    return _together(stage, own, exchange)


def _together(
    stage: Stage, own: Call, exchange: Callable[[], Value], is_pure: bool = False
) -> Value:
    stage.emit(node := ir.Together(is_pure=is_pure))
    stage.python_calls[node] = own
    with stage.into(node.body):
        return exchange()
    flow.dead_end(stage, node)


def _send(stage: Stage, own: Call, sent: list[Value], is_remembered: bool) -> Scalar:
    """Gives the tag of the result."""
    if not stage.plan.has_heap:
        cells.write(stage, 0, arena.TOP, arena.FIRST)
    message = cells.allocate(stage, arena.POINTER, arena.HEADER + 2 * len(sent))
    for position, value in enumerate(sent):
        numbers = slots.put(stage, message, arena.HEADER + 2 * position, (), value, False)
        for number in (*numbers, *stage.tags.within(numbers)):
            _require_readable(stage, own, stage.tags.meanings[number])
    tag = stage.compute(ops.CALL_PYTHON, ir.ARENA, own.number, message, int(is_remembered))
    stage.check(stage.compute(ops.NE, tag, arena.UNSET), IN_PYTHON)
    return tag


def _require_readable(stage: Stage, own: Call, tag: tags.Tag) -> None:
    """The stand-ins for ppl's own objects do not have their real attributes."""
    labels = stage.learned.knowns.get(getattr(tag, "labels", None) or 0)
    if own.description and labels in (values.SOME_LABELS, values.ANY_LABELS):
        stage.refuse("it hands Python a Series whose labels change; use `.to_numpy()`")
    uses_methods = own.runs_users_code or own.description.startswith("`ndarray.")
    if uses_methods and stage.foreign_methods and getattr(tag, "is_data", False):
        stage.refuse("it hands Python a part of data from polars or xarray; use `np.array`", True)
    if isinstance(tag, tags.RecordTag | tags.MutableTag):
        kind = tag.kind
        own.classes.update([kind] if own.description and is_users(kind) else ())
        is_ours = kind.__module__.startswith("ppl.") and not issubclass(kind, tuple)
        if is_ours and kind not in BUILDERS and kind not in (Deferred, own_tables.Box):
            stage.refuse(f"it hands a {kind.__name__} to Python; hand it numbers and arrays")


def _call_for(
    stage: Stage, given: list[Value], keywords: tuple[str, ...], description: str
) -> Call:
    """The same in each attempt and each pass over a loop, so that it keeps what it has learned."""

    def signature(value: Value) -> Hashable:
        if values.is_number(value):
            return "number"
        if isinstance(value, Known):
            return value.identity
        return len(value.shape) if isinstance(value, View) else values.types_of(value)

    if any(isinstance(p, Known) and type(p.value) is Draws for v in given for p in values.parts(v)):
        stage.refuse("it hands its `rng` to a library; draw with `rng.uniform` and `rng.normal`")
    # Each place of a tuple has types of its own.
    is_place = values.is_literal(given[-1], *range(-2, 6)) and values.types_of(given[1]) == {tuple}
    place = values.literal(given[-1]) if is_place else None
    calls, key = stage.learned.calls, (stage.origin, keywords, place, *map(signature, given))
    if key not in calls:
        is_bound = [isinstance(value, Known) and not values.is_number(value) for value in given]
        parts = tuple(
            slots.constant(v) if b else None for v, b in zip(given, is_bound, strict=True)
        )
        calls[key] = Call(len(calls), parts, keywords, stage.origin, stage.location, description)
        calls[key].ignores_warnings = bool(stage.ignores_warnings)
        calls[key].runs_users_code = any(map(_runs_users_code, given))
        calls[key].keeps_objects = all(map(_is_discrete, given))
        calls[key].own_parts = tuple(
            i
            for i, v in enumerate(given)
            if parts[i] and (values.origins_of(v) or own_tables.is_table(v))
        )
    return calls[key]


def _runs_users_code(value: Value) -> bool:
    if isinstance(value, Known):
        return is_users_function(getattr(value.value, "__func__", value.value))
    return any(values.is_a(part, Closure, MethodType) for part in values.parts(value))


def _is_discrete(value: Value) -> bool:
    if isinstance(value, Scalar):
        return values.kind_of(value) is not float
    if isinstance(value, Struct | OneOf) and not values.is_a(value, Ref, Boxed, Held, Closure):
        return all(map(_is_discrete, value.items if isinstance(value, Struct) else value.options))
    return isinstance(value, Known)


def _foresee(stage: Stage, own: Call, gives: Any) -> None:
    def number(kind: type) -> int:
        tag = tags.NumberTag(frozenset([kind])) if kind in values.KINDS else tags.OpaqueTag(kind)
        return stage.tags.number(tag)

    own.is_foreseen = True
    if not isinstance(gives, tuple):
        return stage.tags.note(Cell(own, "result"), number(gives))
    whole = stage.tags.number(tags.tuple_tag(tuple, len(gives), (own.origin,)))
    stage.tags.note(Cell(own, "result"), whole)
    for position, kind in enumerate(gives):
        stage.tags.note(Cell(whole, position), number(kind))


def _lasting(stage: Stage, value: Value) -> Value:
    """A copy that later changes do not reach, for a call that may be made again."""
    value = held.contents(stage, own_tables.contents(stage, value))
    if isinstance(value, OneOf):
        return flow.switch(stage, value.position, value.options, functools.partial(_lasting, stage))
    if isinstance(value, View):
        return value if value.storage is None else arrays.copy(stage, value)
    if values.is_a(value, Ref):
        return call(stage, Known(copy.deepcopy), value)
    if values.is_a(value, Closure):
        value = closures.flattened(stage, value, is_lasting=False)
    if not isinstance(value, Struct) or value.kind in (Boxed, Deferred, Opaque):
        return value
    return Struct(value.kind, {key: _lasting(stage, part) for key, part in value.fields.items()})
