"""Gives one stand-in to a name that has different values on the paths that meet at a point."""

import abc
import dataclasses
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ppl.compiler._ir import nodes as ir
from ppl.compiler._staging import exactness, strided, values
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.values import Known, OneOf, Scalar, Struct, Value, View

_LONGEST_EXPANDED_TUPLE = 32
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


def merge(stage: Stage, given: Sequence[Value], name: str = "", fresh: bool = False) -> Merge:
    """The tightest stand-in that all `given` fit. If `fresh`, it uses none of their variables."""
    first = given[0]
    if (isinstance(first, Known) or not fresh) and all(is_same(first, v) for v in given):
        return _Same(first)
    options = [option for value in given for option in values.options_of(value)]
    if any(isinstance(option, Struct) and option.kind is tuple for option in options):
        options = [_expanded(stage, option) for option in options]
    groups: list[list[Value]] = []
    for option in options:
        group = next((g for g in groups if _are_alike(stage, g[0], option)), None)
        groups.append([option]) if group is None else group.append(option)
    if len(groups) > 1:
        return _Options([merge(stage, group, name, fresh=True) for group in groups], name)
    if values.is_number(first):
        return Number(stage, options, name)
    if values.is_array(first):
        return _merge_arrays(stage, options, name, fresh)
    records: list[Any] = options
    fields = {
        key: merge(stage, [r[key] for r in records], name and f"{name}[{key}]", fresh)
        for key in records[0].fields
    }
    return _Fields(records[0].kind, fields)


def is_same(a: Value, b: Value) -> bool:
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
        self.value = Scalar(ir.Var(values.widest(types), name), types, largest)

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

    def __init__(self, kind: Any, fields: dict[Hashable, Merge]) -> None:
        self.fields = fields
        self.value = Struct(kind, {key: field.value for key, field in fields.items()})

    def accept(self, stage: Stage, value: Value, moves: Moves) -> bool:
        value = _expanded(stage, value) if self.value.kind is tuple else value
        if not isinstance(value, Struct) or not _are_alike(stage, self.value, value):
            return False
        return all(field.accept(stage, value[key], moves) for key, field in self.fields.items())

    def variables(self) -> list[ir.Var]:
        return [var for field in self.fields.values() for var in field.variables()]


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
    """Views of the same memory, which differ only in where they look."""

    value: View

    def __init__(self, stage: Stage, views: list[View], labels: Known | None, fresh: bool) -> None:
        self.geometry = merge(stage, [_geometry(stage, views[0], v) for v in views], fresh=fresh)
        assert isinstance(self.geometry.value, Struct)
        start, *rest = self.geometry.value.items
        self.value = dataclasses.replace(
            views[0],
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
        return (
            view.storage is self.value.storage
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
    storages = {view.storage for view in views}
    if storages == {None} or (len(storages) == 1 and not fresh):
        return _Window(stage, views, labels, fresh)
    return _Copy(stage, views[0], labels, name)


def _fits(stage: Stage, view: View, value: Value) -> bool:
    is_alike = _are_alike(stage, view, value)
    return is_alike and strided.common_labels(stage, [view, value]) is view.labels


def _geometry(stage: Stage, like: View, view: View) -> Struct:
    """Where lengths are known and equal, those of `like`, so that they stay known."""
    shape = like.shape if strided.have_one_shape(stage, like, view) else view.shape
    return values.sequence([view.start, *shape, *view.strides])


def _expanded(stage: Stage, value: Value) -> Value:
    is_tuple = isinstance(value, Known) and type(value.value) is tuple
    if not is_tuple or stage.decide(lambda items: len(items) > _LONGEST_EXPANDED_TUPLE, value):
        return value
    return values.sequence(stage.known_items(value))


def _are_alike(stage: Stage, a: Value, b: Value) -> bool:
    if is_same(a, b) or (values.is_number(a) and values.is_number(b)):
        return True
    if isinstance(a, Struct) and isinstance(b, Struct):
        return a.kind is b.kind and list(a.fields) == list(b.fields)
    if not all(values.is_array(v) and _holds_numbers(v) for v in (a, b)):
        return False
    a, b = strided.view_of(stage, a), strided.view_of(stage, b)
    if a.kind is not b.kind or len(a.shape) != len(b.shape):
        return False
    return a.storage is b.storage or strided.have_one_shape(stage, a, b)


def _holds_numbers(array: Value) -> bool:
    return not isinstance(array, Known) or array.value.dtype in (np.bool_, np.int64, np.float64)
