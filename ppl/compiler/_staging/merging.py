"""Gives one stand-in to a name that has different values on the paths that meet at a point."""

import abc
import dataclasses
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ppl.compiler._ir import nodes as ir
from ppl.compiler._staging import exactness, strided, widening
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import (
    Boxed,
    Known,
    Marker,
    OneOf,
    Opaque,
    Scalar,
    Struct,
    Value,
    View,
)

_LONGEST_EXPANDED_TUPLE = 32
# With history=False the general stand-ins cannot be kept, so they are put off for longer.
_NESTED_TURNS, _FEW_TURNS, _MOST_TURNS = 3, 5, 13
# Known values can multiply, as the words of four letters do.
_MANY_OPTIONS, _MOST_OPTIONS = 16, 160
# Each variable of a merge, and its value on one path: for an array, a view to copy or None.
Moves = list[tuple[ir.Var, Any]]


@dataclasses.dataclass(frozen=True)
class AsFloat:
    """A number that goes into a variable which holds its integers as floats."""

    value: Value


class Merge(abc.ABC):
    value: Value

    @abc.abstractmethod
    def accept(self, stage: Stage, value: Value, moves: Moves) -> bool:
        """Whether `value` fits. If so, `moves` gains what makes `self.value` equal to it."""

    def variables(self) -> list[ir.Var]:
        return []


def merge(
    stage: Stage, given: Sequence[Value], name: str = "", fresh: bool = False, turns: int = 0
) -> Merge:
    """The tightest stand-in that all `given` fit. If `fresh`, it uses none of their variables.

    `turns` counts the times that a loop or a recursion has failed to settle. The more there have
    been, the more general the stand-in becomes.
    """
    first = given[0]
    if (isinstance(first, Known) or not fresh) and all(is_same(first, v) for v in given):
        return _Same(first)
    options = [option for value in given for option in values.options_of(value)]
    if any(isinstance(option, Struct) and option.kind is tuple for option in options):
        options = [_expanded(stage, option) for option in options]
    is_growing = turns >= (_MOST_TURNS if stage.plan.forgets else _FEW_TURNS)
    may_widen = is_growing or not stage.plan.forgets
    if is_growing or len(options) > (_MANY_OPTIONS if turns >= _NESTED_TURNS else _MOST_OPTIONS):
        options = widening.generalised(stage, options) if may_widen else options
    groups = _groups(stage, options)
    if is_growing:
        widening.require_few_sizes(stage, [group[0] for group in groups], name, given)
    if len(groups) > 1:
        return _Options([merge(stage, group, name, True, turns) for group in groups], name)
    records: list[Any] = groups[0]
    if values.is_number(first := records[0]):
        return Number(stage, records, name)
    if values.is_array(first):
        return _merge_arrays(stage, records, name, fresh)
    if any(values.is_a(record, Opaque) for record in records):
        return _Converted(stage, widening.as_opaque, records, name)
    is_nested = turns >= _NESTED_TURNS and any(map(widening.holds_its_like, records))
    if not all(values.is_a(record, Boxed) for record in records) and (
        is_nested or any(values.is_a(record, Boxed) for record in records)
    ):
        return _Converted(stage, widening.as_boxed, records, name)
    return _Fields(stage, records, name, fresh, turns)


def _groups(stage: Stage, options: list[Value]) -> list[list[Value]]:
    """The most general come first, since they are like more than the others are."""
    groups: list[list[Value]] = []
    for option in sorted(options, key=lambda option: not _is_general(option)):
        group = next((g for g in groups if _are_alike(stage, g[0], option)), None)
        groups.append([option]) if group is None else group.append(option)
    return groups


def _is_general(value: Value) -> bool:
    return values.is_a(value, Opaque, Boxed) or (
        isinstance(value, View) and strided.is_in_heap(value)
    )


def is_same(a: Value, b: Value) -> bool:
    if isinstance(a, Scalar) and isinstance(b, Scalar) and a.var.is_handle:
        return a.var is b.var
    return a is b or (isinstance(a, Known) and isinstance(b, Known) and a.identity == b.identity)


class _Same(Merge):
    def __init__(self, value: Value) -> None:
        self.value = value

    def accept(self, stage: Stage, value: Value, moves: Moves) -> bool:
        return is_same(self.value, value)


class Number(Merge):
    value: Scalar

    def __init__(self, stage: Stage, given: Sequence[Value], name: str) -> None:
        types, largest = frozenset[type]().union(*map(values.types_of, given)), math.inf
        if values.is_mixed(types):
            largest = exactness.rounded_up(max(exactness.largest(stage, v) for v in given))
        var = ir.Var(values.widest(types), name, is_handle=values.Handle in types)
        self.value = Scalar(var, types, largest)

    def accept(self, stage: Stage, value: Value, moves: Moves) -> bool:
        if not values.is_number(value) or not values.types_of(value) <= self.value.types:
            return False
        is_mixed = values.is_mixed(self.value.types)
        moves.append((self.value.var, AsFloat(value) if is_mixed else value))
        return not is_mixed or exactness.largest(stage, value) <= self.value.largest

    def variables(self) -> list[ir.Var]:
        return [self.value.var]


class _Fields(Merge):
    value: Struct

    def __init__(
        self, stage: Stage, given: list[Struct], name: str, fresh: bool, turns: int
    ) -> None:
        def label(key: Hashable) -> str:
            return name if issubclass(given[0].kind, Marker) else name and f"{name}[{key}]"

        self.fields = {
            key: merge(stage, [record[key] for record in given], label(key), fresh, turns)
            for key in given[0].fields
        }
        fields = {key: field.value for key, field in self.fields.items()}
        self.value = Struct(given[0].kind, fields, frozenset().union(*(r.origins for r in given)))

    def accept(self, stage: Stage, value: Value, moves: Moves) -> bool:
        value = _expanded(stage, value) if self.value.kind is tuple else value
        if not (values.is_a(value, self.value.kind) and _are_alike(stage, self.value, value)):
            return False
        if not value.origins <= self.value.origins:
            return False
        return all(field.accept(stage, value[key], moves) for key, field in self.fields.items())

    def variables(self) -> list[ir.Var]:
        return [var for field in self.fields.values() for var in field.variables()]


class _Converted(Merge):
    """Each value is first given a more general form."""

    def __init__(
        self, stage: Stage, convert: Callable[[Stage, Any], Struct], given: list[Value], name: str
    ) -> None:
        with stage.into([]):
            records = [convert(stage, value) for value in given]
        self.convert, self.fields = convert, _Fields(stage, records, name, True, 0)
        self.value = self.fields.value

    def accept(self, stage: Stage, value: Value, moves: Moves) -> bool:
        value = _expanded(stage, value) if values.is_a(self.value, Boxed) else value
        is_alike = _are_alike(stage, self.value, value)
        return is_alike and self.fields.accept(stage, self.convert(stage, value), moves)

    def variables(self) -> list[ir.Var]:
        return self.fields.variables()


class _Options(Merge):
    value: OneOf

    def __init__(self, options: list[Merge], name: str) -> None:
        self.options = options
        position = Scalar(ir.Var(int, name and f"type({name})"), frozenset([int]))
        self.value = OneOf(position, tuple(option.value for option in options))

    def accept(self, stage: Stage, value: Value, moves: Moves) -> bool:
        # The other options are cleared, or they would seem to be part of the state.
        assigned: dict[ir.Var, Any] = dict.fromkeys(self.variables())
        positions = []
        for option in values.options_of(value):
            for position, candidate in enumerate(self.options):
                trial: Moves = []
                if position not in positions and candidate.accept(stage, option, trial):
                    positions.append(position)
                    assigned.update(trial)
                    break
            else:
                return False
        chosen = (value.position, positions) if isinstance(value, OneOf) else Known(positions[0])
        moves += (assigned | {self.value.position.var: chosen}).items()
        return True

    def variables(self) -> list[ir.Var]:
        return [self.value.position.var, *(v for o in self.options for v in o.variables())]


class _Window(Merge):
    """Views of the same memory, or of the heap, which differ only in where they look."""

    value: View

    def __init__(self, stage: Stage, views: list[View], labels: Known | None, fresh: bool) -> None:
        self.geometry = merge(stage, [_geometry(stage, views[0], v) for v in views], fresh=fresh)
        assert isinstance(self.geometry.value, Struct)
        handle, start, *rest = self.geometry.value.items
        self.value = dataclasses.replace(
            views[0],
            storage=handle.var if isinstance(handle, Scalar) else views[0].storage,
            start=start,
            shape=tuple(rest[: len(rest) // 2]),
            strides=tuple(rest[len(rest) // 2 :]),
            origins=frozenset().union(*(view.origins for view in views)),
            labels=labels,
        )

    def accept(self, stage: Stage, value: Value, moves: Moves) -> bool:
        if not _fits(stage, self.value, value):
            return False
        view = strided.view_of(stage, value)
        view = _in_heap(stage, view) if strided.is_in_heap(self.value) else view
        return (
            (view.storage is self.value.storage or strided.is_in_heap(view))
            and view.origins <= self.value.origins
            and self.geometry.accept(stage, _geometry(stage, self.value, view), moves)
        )

    def variables(self) -> list[ir.Var]:
        return self.geometry.variables()


class _Copy(Merge):
    value: View

    def __init__(self, stage: Stage, like: View, labels: Known | None, name: str) -> None:
        own = strided.reserve(stage, like.kind, like.shape, name)
        self.value = dataclasses.replace(own, labels=labels)

    def accept(self, stage: Stage, value: Value, moves: Moves) -> bool:
        if not _fits(stage, self.value, value):
            return False
        moves.append((self.variables()[0], (self.value, strided.view_of(stage, value))))
        return True

    def variables(self) -> list[ir.Var]:
        assert self.value.storage is not None
        return [self.value.storage]


def _merge_arrays(stage: Stage, arrays: list[Value], name: str, fresh: bool) -> Merge:
    views = [strided.view_of(stage, array) for array in arrays]
    labels = strided.common_labels(stage, arrays)
    if strided.is_in_heap(views[0]):
        with stage.into([]):
            views = [_in_heap(stage, view) for view in views]
        return _Window(stage, views, labels, fresh)
    storages = {view.storage for view in views}
    if storages == {None} or (len(storages) == 1 and not fresh):
        return _Window(stage, views, labels, fresh)
    return _Copy(stage, views[0], labels, name)


def _fits(stage: Stage, view: View, value: Value) -> bool:
    is_alike = _are_alike(stage, view, value)
    return is_alike and strided.common_labels(stage, [view, value]) is view.labels


def _in_heap(stage: Stage, view: View) -> View:
    if view.storage is not None:
        return view
    stage.sharing.written_origins |= view.origins  # It may be written to through the other.
    strided.copy_elements(stage, twin := strided.allocate(stage, view.kind, view.shape), view)
    strided.freeze(stage, twin)
    return twin


def _geometry(stage: Stage, like: View, view: View) -> Struct:
    """Where lengths are known and equal, those of `like`, so that they stay known."""
    shape = like.shape if strided.have_one_shape(stage, like, view) else view.shape
    handle = values.handle(view.storage) if view.storage and view.storage.is_handle else values.NONE
    return values.sequence([handle, view.start, *shape, *view.strides])


def _expanded(stage: Stage, value: Value) -> Value:
    is_tuple = isinstance(value, Known) and type(value.value) is tuple
    if not is_tuple or stage.decide(lambda items: len(items) > _LONGEST_EXPANDED_TUPLE, value):
        return value
    return Struct(tuple, dict(enumerate(stage.known_items(value))), values.origins_of(value))


def _are_alike(stage: Stage, a: Value, b: Value) -> bool:
    if is_same(a, b) or (values.is_number(a) and values.is_number(b)):
        return True
    if values.is_a(a, Opaque) and isinstance(b, Known):
        return values.types_of(a) == values.types_of(b) and widening.may_be_opaque(b)
    if isinstance(a, Struct) and isinstance(b, Struct):
        if a.kind is Boxed:
            return values.outline(a) == values.outline(b)
        return a.kind is b.kind and list(a.fields) == list(b.fields)
    if not all(values.is_array(v) and strided.holds_numbers(v) for v in (a, b)):
        return False
    a, b = strided.view_of(stage, a), strided.view_of(stage, b)
    if a.kind is not b.kind or len(a.shape) != len(b.shape):
        return False
    return a.storage is b.storage or strided.is_in_heap(a) or strided.have_one_shape(stage, a, b)
