"""Turns what a heap holds into Python's values."""

import collections
import functools
import itertools
import operator
import sys
from collections.abc import Callable, Iterable
from types import MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.compiler._heap import arena, tags
from ppl.compiler._heap.functions import make_function
from ppl.compiler._heap.objects import IDENTITY, Beyond
from ppl.compiler._heap.purity import contents
from ppl.compiler._row_layouts import data_at
from ppl.compiler._staging import values
from ppl.modeling import Labels, blank_record, fill, series

if TYPE_CHECKING:
    from ppl.compiler._heap.host import Host

Fields = dict[Any, Any]


def _progression(own: Fields) -> Any:
    start, step = own["start"], own["step"]
    is_endless = "count" not in own
    return (
        itertools.count(start, step)
        if is_endless
        else range(start, start + step * own["count"], step)
    )


def _method(own: Fields) -> Any:
    if "name" in own:
        return getattr(own["owner"], own["name"])
    return functools.partial(own["function"], own["owner"])


def _real_series(own: Fields) -> Any:
    if own["values"].ndim > 1:
        raise Beyond("is given a DataFrame that the model has worked out")
    return sys.modules["pandas"].Series(own["values"], own["index"])


def _numbered(own: Fields) -> list[Any]:
    return [part for key, part in own.items() if type(key) is int]


# How a stand-in that is no object of its own class becomes what it stands for.
BUILDERS: dict[Any, Callable[[Fields], Any]] = {
    dict: dict,
    slice: lambda own: slice(*own.values()),
    range: _progression,
    enumerate: lambda own: enumerate(own["items"], own["start"]),
    zip: lambda own: zip(*own["items"], strict=own["strict"]),
    reversed: lambda own: reversed(own["items"]),
    MethodType: _method,
    values.Series: _real_series,
    values.ItemIterator: lambda own: iter(own["items"]),
    values.Rows: lambda own: own["kind"](own["items"][own["start"] :][: own["count"]]),
    values.Text: lambda own: own["template"].format(*_numbered(own)),
    values.DictView: lambda own: getattr(own["table"], own["method"])(),
    values.Closure: lambda own: make_function(
        own["node"], own["function"], own["captured"], own["defaults"]
    ),
}

_UNWATCHED = {values.Deferred, *BUILDERS} - {dict}


class Memory:
    """An arena, as Python reads and writes it."""

    def __init__(self, size: int) -> None:
        # The system gives it pages only as they are used.
        self.array = np.empty(size, np.int64)
        self.array[: arena.FIRST], self.array[arena.TOP] = 0, arena.FIRST
        self.ints: Any = self.array.data.cast("B").cast("q")
        self.floats: Any = self.array.data.cast("B").cast("d")


class Reader:
    """For one message. Each object is read once, so what is shared stays so."""

    def __init__(self, memory: Memory, host: "Host", copies_data: bool = False) -> None:
        self._copies_data = copies_data
        self._memory, self._cells, self._table, self._host = memory, memory.ints, host.table, host
        self._read: dict[int, Any] = {}
        # The handle of each object that could be changed, by its id.
        self.handles: dict[int, int] = {}
        # Each array of the particle's own, and the handle of its numbers.
        self.arrays: list[tuple[Any, int]] = []
        self._snapshots: list[tuple[Any, Any]] = []

    def slots(self, handle: int) -> list[Any]:
        first = handle + arena.HEADER
        return [self.value(at) for at in range(first, handle + self._cells[handle + 1], 2)]

    def value(self, slot: int) -> Any:
        number, cell = self._cells[slot], self._cells[slot + 1]
        tag = self._table.meanings.get(number)
        if type(tag) is tags.NumberTag:
            kind, is_float = _number_type(tag.types)
            return kind(self._memory.floats[slot + 1] if is_float else cell)
        if type(tag) is tags.KnownTag:
            return self._host.constants[number]
        if type(tag) is tags.OpaqueTag:
            return self._host.objects.items[cell]
        if tag is None:
            return cell
        if cell not in self._read:
            own = self._read[cell] = self._object(tag, cell)
            if isinstance(own, np.ndarray):
                self.watch([own])
            elif not isinstance(own, tuple) and getattr(tag, "kind", None) not in _UNWATCHED:
                self.handles[id(own)] = cell
                self.watch([own])
        return self._read[cell]

    def watch(self, objects: Iterable[Any]) -> None:
        self._snapshots += [(own, _snapshot(own)) for own in objects]

    def has_changed(self) -> bool:
        """Whether something has been written to what was read or is watched."""
        for value, before in self._snapshots:
            after = _snapshot(value)
            if len(before) != len(after) or not (
                before == after if type(after) is bytes else all(map(operator.is_, before, after))
            ):
                return True
        return False

    def _object(self, tag: tags.Tag, handle: int) -> Any:
        if isinstance(tag, tags.ArrayTag):
            array, labels = self._array(tag, handle), self._host.constants.get(tag.labels or 0)
            return series(array, labels, None) if isinstance(labels, Labels) else array
        if isinstance(tag, tags.MutableTag):
            return (
                self._container(tag, handle)
                if tag.kind in tags.WIDTHS
                else self._instance(tag, handle)
            )
        assert isinstance(tag, tags.RecordTag)
        if tag.kind is values.Deferred:  # Its first field is the number.
            return self._host.recall(self._cells[handle + 3], lambda: self._again(tag, handle))
        fields: Fields = dict(zip(tag.keys, self.slots(handle), strict=True))
        if tag.kind in BUILDERS:
            return BUILDERS[tag.kind](fields)
        if issubclass(tag.kind, tuple | list):
            return getattr(tag.kind, "_make", tag.kind)(fields.values())
        return fill(blank_record(tag.kind, frozen=False), fields)

    def _again(self, tag: tags.RecordTag, handle: int) -> Any:
        fields = dict(zip(tag.keys, self.slots(handle), strict=True))
        return self._host.make(fields["call"], _numbered(fields))

    def _array(self, tag: tags.ArrayTag, handle: int) -> Any:
        axes = len(tag.shape)
        raw, start, *geometry = self._cells[handle + 3 : handle + 7 + 4 * axes : 2]
        shape, strides = tuple(geometry[:axes]), tuple(geometry[axes:])
        if tag.is_data:
            data = data_at(tag.kind, start, shape, strides)
            return data.copy() if self._copies_data else data
        stored = float if tag.kind is float else np.int64
        first, steps = 8 * (raw + arena.HEADER + start), [8 * stride for stride in strides]
        view = np.ndarray(shape, stored, self._memory.array, first, steps)
        array: Any = view.astype(tag.kind, order="C")
        self.arrays.append((array, raw))
        return array

    def _instance(self, tag: tags.MutableTag, handle: int) -> Any:
        self._read[handle] = instance = blank_record(tag.kind, frozen=False)
        slots = range(handle + arena.HEADER, handle + self._cells[handle + 1], 2)
        pairs = zip(self._table.attributes[tag.kind], slots, strict=False)
        return fill(
            instance,
            {name: self.value(at) for name, at in pairs if self._cells[at] and name != IDENTITY},
        )

    def _container(self, tag: tags.MutableTag, handle: int) -> Any:
        kind: Any = tag.kind
        width, first = tags.WIDTHS[kind], self._cells[handle + arena.ROWS] + arena.HEADER
        rows = range(first, first + width * self._cells[handle + arena.LENGTH], width)
        items = (self.value(row + width - 2) for row in rows)
        if kind in (tuple, set, frozenset):
            return kind(items)
        setting = self.value(handle + arena.SETTING - 1)
        options = {collections.deque: [(), setting], collections.defaultdict: [setting]}
        self._read[handle] = container = kind(*options.get(kind, ()))
        for row, item in zip(rows, items, strict=True):
            if width == 2:
                container.append(item)
            else:
                container[self.value(row + 2)] = item
        return container


@functools.cache
def _number_type(types: frozenset[type]) -> tuple[type, bool]:
    kind = values.widest(types)
    return (kind if kind in types else values.NUMPY_TYPES[kind]), kind is float


def _snapshot(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tobytes() if value.flags.writeable else b""
    return contents(value) or []
