"""Turns what a heap holds into Python's values."""

import collections
import functools
import itertools
import sys
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.compiler import _arena as arena
from ppl.compiler._heap import tags
from ppl.compiler._heap.changes import Watch, are_alike, is_table, is_writable, reachable
from ppl.compiler._heap.functions import make_function
from ppl.compiler._heap.objects import IDENTITY, Beyond
from ppl.compiler._heap.purity import KEEPS
from ppl.compiler._row_layouts import data_at
from ppl.compiler._standins import values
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
    itertools.cycle: lambda own: itertools.cycle(own["items"]),
    MethodType: _method,
    values.Series: _real_series,
    values.ItemIterator: lambda own: iter(own["items"]),
    functools.partial: lambda own: functools.partial(own["func"], *own["args"], **own["keywords"]),
    values.Rows: lambda own: own["kind"](own["items"][own["start"] :][: own["count"]]),
    values.Text: lambda own: own["template"].format(*_numbered(own)),
    values.Indexer: lambda own: getattr(own["table"], own["name"]),
    values.DictView: lambda own: getattr(own["table"], own["method"])(),
    values.Closure: lambda own: make_function(
        own["node"], own["function"], own["captured"], own["defaults"]
    ),
}


class Memory:
    """An arena, as Python reads and writes it."""

    def __init__(self, size: int) -> None:
        # The system gives it pages only as they are used.
        self.array = np.empty(size, np.int64)
        self.array[: arena.FIRST], self.array[arena.TOP] = 0, arena.FIRST
        self.ints: Any = self.array.data.cast("B").cast("q")
        self.floats: Any = self.array.data.cast("B").cast("d")


class Reader:
    """For one message. Each object is read once, so what is shared stays so.

    A whole number may be an int on some paths and a float on others. If it `is_narrow`, it reads
    those as ints.
    """

    def __init__(
        self, memory: Memory, host: "Host", copies_data: bool = False, is_narrow: bool = False
    ) -> None:
        self._copies_data, self._is_narrow, self.is_ambiguous = copies_data, is_narrow, False
        self._memory, self._cells, self._table, self._host = memory, memory.ints, host.table, host
        self._read: dict[int, Any] = {}
        # The handle of each object that could be changed, by its id.
        self.handles: dict[int, int] = {}
        # Each array of the particle's own, and the handle of its numbers.
        self.arrays: list[tuple[Any, int]] = []
        self.watch, self.changeable = Watch(), list[Any]()

    def slots(self, handle: int) -> list[Any]:
        first = handle + arena.HEADER
        return [self.value(at) for at in range(first, handle + self._cells[handle + 1], 2)]

    def value(self, slot: int) -> Any:
        number, cell = self._cells[slot], self._cells[slot + 1]
        tag = self._table.meanings.get(number)
        if type(tag) is tags.NumberTag:
            wide, narrow = _number_types(tag.types)
            own = wide(self._memory.floats[slot + 1] if issubclass(wide, float) else cell)
            if narrow is wide or not abs(own) < 2**53 or narrow(own) != own:
                return own
            self.is_ambiguous = True
            return narrow(own) if self._is_narrow else own
        if type(tag) is tags.KnownTag:
            own = self._host.constant(number)
            for part in reachable(own) if tag.origins or is_table(own) else ():
                self.watch.add(part)
            return own
        if type(tag) is tags.OpaqueTag:
            self.watch.add(own := self._host.objects.items[cell])
            return own
        if tag is None:
            return cell
        if cell not in self._read:
            own = self._read[cell] = self._object(tag, cell)
            kind = getattr(tag, "kind", None)
            if not isinstance(own, tuple) and (kind not in BUILDERS or kind is dict):
                self.watch.add(own)
                if not isinstance(own, np.ndarray) and kind is not values.Deferred:
                    self.handles[id(own)] = cell
            if kind is values.Closure or id(own) in self.handles or is_writable(own):
                self.changeable.append(own)
        return self._read[cell]

    def _object(self, tag: tags.Tag, handle: int) -> Any:
        if isinstance(tag, tags.ArrayTag):
            array, labels = self._array(tag, handle), tag.labels and self._host.constant(tag.labels)
            return series(array, labels, None) if isinstance(labels, Labels) else array
        if isinstance(tag, tags.MutableTag):
            return (
                self._container(tag, handle)
                if tag.kind in tags.WIDTHS
                else self._instance(tag, handle)
            )
        assert isinstance(tag, tags.RecordTag)
        if tag.kind is values.Deferred:
            return self._deferred(self._slots_of(tag, handle))
        if tag.kind is values.Closure:
            return self._function(self._slots_of(tag, handle))
        fields: Fields = dict(zip(tag.keys, self.slots(handle), strict=True))
        if tag.kind in BUILDERS:
            return BUILDERS[tag.kind](fields)
        if issubclass(tag.kind, tuple | list):
            return getattr(tag.kind, "_make", tag.kind)(fields.values())
        return fill(blank_record(tag.kind, frozen=False), fields)

    def _slots_of(self, tag: Any, handle: int) -> dict[Any, int]:
        return {key: handle + arena.HEADER + 2 * at for at, key in enumerate(tag.keys)}

    def _function(self, slots: dict[Any, int]) -> Any:
        cells, host, tables = self._cells, self._host, []
        for at in (slots["captured"], slots["defaults"]):
            own = self._slots_of(self._table.meanings[cells[at]], cells[at + 1])
            tables.append({key: self.value(slot) for key, slot in own.items()})
        node, around = host.original(cells[slots["node"]]), host.original(cells[slots["function"]])
        return make_function(
            node, around, tables[0], tables[1], host.objects.snapshots.namespace_for
        )

    def _deferred(self, slots: dict[Any, int]) -> Any:
        if "box" in slots:
            return self.value(slots["box"]).value

        def arguments() -> list[Any]:
            return [self.value(slot) for key, slot in slots.items() if type(key) is int]

        call = self.value(slots["call"])
        is_checked = "originals" in slots and not self._host.is_nudged
        if is_checked and not are_alike([*self.value(slots["originals"])], arguments()):
            raise Beyond(f"is given a result of {call.description}, which {KEEPS}")
        serial = self._cells[slots["serial"] + 1]
        return self._host.recall(serial, lambda: self._host.make(call, arguments()))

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
        if (
            tag.is_vague
            and tag.kind is float
            and (abs(array) < 2**53).all()
            and not (array % 1).any()
        ):
            array, self.is_ambiguous = array.astype(int if self._is_narrow else float), True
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
def _number_types(types: frozenset[type]) -> tuple[type, type]:
    """The widest, and the narrowest that behaves differently."""

    def of_kind(kind: type) -> type:
        return kind if kind in types else values.NUMPY_TYPES[kind]

    kinds = sorted({values.KINDS[own] for own in types}, key=(bool, int, float).index)
    wide = of_kind(kinds[-1])
    narrow = of_kind(int if int in kinds[:-1] else kinds[0])
    return wide, np.bool_ if wide is bool and np.bool_ in types else narrow
