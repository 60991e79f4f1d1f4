"""Puts the result of a call into a heap, and lists its tags for the next translation."""

import collections
import enum
from collections.abc import Hashable, Iterator
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.compiler import _arena as arena
from ppl.compiler._heap import tags
from ppl.compiler._heap.objects import Beyond, is_value
from ppl.compiler._heap.reading import Memory, Reader
from ppl.compiler._heap.tags import Cell
from ppl.compiler._standins import classes, values
from ppl.modeling import Column, Frozen, attributes_of
from ppl.tasks import is_users

if TYPE_CHECKING:
    from ppl.compiler._heap.host import Host

_LONGEST_RECORD = 16
_NUMBERS = {kind: tags.NumberTag(frozenset([kind])) for kind in values.KINDS}
_INT_OR_FLOAT = tags.NumberTag(frozenset([int, float]))
_ELEMENTS: dict[Any, type] = {np.dtype(kind): kind for kind in (bool, int, float)}
# As the parts of a date are in pandas.
_NUMBERS[np.int32], _ELEMENTS[np.dtype(np.int32)] = _NUMBERS[np.int64], int
# Of a result: the origin of its parts, the column that they are in, and so on inwards.
Path = tuple[Hashable, ...]


class HasNoForm(Exception):
    """The result holds an object that only Python can keep, and there may be no end to those."""


class Writer:
    def __init__(
        self, memory: Memory, host: "Host", read: Reader, keeps_values: bool, keeps_objects: bool
    ) -> None:
        """Python keeps a value or an object that has no compiled form, or else it is deferred."""
        self._memory, self._cells, self._table = memory, memory.ints, host.table
        self._objects, self.read = host.objects, read
        self._keeps_values, self._keeps_objects = keeps_values, keeps_objects
        # Each tag that it has written, and where.
        self.found: set[tuple[Cell, int]] = set()
        self._written: dict[int, int] = {}
        # The ids of the parts that were there before the call, and so are not the particle's own.
        self.old: set[int] = set()
        # Whether it is not known if the arguments, and so the results, are ints or floats.
        self.has_views = self.is_ambiguous = False

    def put(self, slot: int, cell: Cell, value: Any, path: Path) -> int:
        """Gives the tag. The `slot` is the cell for the value."""
        if type(value) is np.ndarray and not value.ndim and value.dtype in _ELEMENTS:
            value = values.ZeroAxes(value) if value.dtype == float else value[()]
        kind = type(value)
        if kind in _NUMBERS and (kind is not int or -(2**63) <= value < 2**63):
            is_float = isinstance(value, float)
            (self._memory.floats if is_float else self._cells)[slot] = (
                value if is_float else int(value)
            )
            number = self._table.number(
                _INT_OR_FLOAT if self.is_ambiguous and is_float else _NUMBERS[kind]
            )
        elif value is None:
            number, self._cells[slot] = self._table.none, 0
        elif handle := self._handle_of(value) or self._object(cell, value, path):
            number, self._cells[slot] = self._cells[handle], handle
        elif self._is_kept(value):
            number = self._table.number(tags.OpaqueTag(value.__class__))
            self._cells[slot] = self._objects.number_of(value)
        else:
            raise HasNoForm
        self.found.add((cell, number))
        return number

    def _handle_of(self, value: Any) -> int | None:
        return self.read.handles.get(id(value)) or self._written.get(id(value))

    def _is_old(self, value: Any) -> bool:
        return id(value) in self.old or id(value) in self._objects.snapshots.old

    def _is_kept(self, value: Any) -> bool:
        if isinstance(value, Iterator):
            raise Beyond("gives an iterator within its result")
        is_old = isinstance(value, str | enum.Enum | Frozen | type) or self._is_old(value)
        return is_old or self._keeps_objects or (self._keeps_values and is_value(value))

    def _object(self, cell: Cell, value: Any, path: Path) -> int:
        """0 if it stays with Python."""
        kind = type(value)
        if kind in (np.ndarray, Column) and value.ndim and value.dtype in _ELEMENTS:
            return self._array(cell, value, path)
        is_tuple = kind is tuple or classes.is_named_tuple(kind)
        if is_tuple and len(value) <= _LONGEST_RECORD:
            tag = tags.tuple_tag(kind, len(value), path)
            if kind is not tuple or not self._table.is_crowded([cell], tag):
                return self._record(tag, value, path)
        if self._is_old(value) or is_value(value) or isinstance(value, Frozen | enum.Enum):
            return 0
        if kind in tags.WIDTHS:
            return self._container(value, path)
        is_plain = kind is SimpleNamespace or (is_users(kind) and classes.is_plain(kind))
        return self._instance(value, path) if is_plain else 0

    def _new(self, tag: tags.Tag | int, size: int, value: Any = None) -> int:
        handle: int = self._cells[arena.TOP]
        if size > arena.LIMIT - handle:
            raise Beyond("gives a result that is too large for a particle")
        self._memory.array[handle : handle + size] = 0
        self._cells[arena.TOP], self._cells[handle + 1] = handle + size, size
        self._cells[handle] = tag if isinstance(tag, int) else self._table.number(tag)
        if value is not None:
            self._written[id(value)] = handle
        return handle

    def _fill(self, slot: int, cell: Cell, value: Any, path: Path) -> None:
        # Deep parts share their tags, or a tree would have new ones without end.
        self._cells[slot] = self.put(slot + 1, cell, value, (*path, cell.column)[:3])

    def _record(self, tag: tags.RecordTag, items: Any, path: Path) -> int:
        handle = self._new(tag, arena.HEADER + 2 * len(items))
        for key, item in enumerate(items):
            self._fill(handle + arena.HEADER + 2 * key, Cell(self._cells[handle], key), item, path)
        return handle

    def _instance(self, value: Any, path: Path) -> int:
        kind, fields = type(value), attributes_of(value)
        slots = [self._table.slot_of(kind, name) for name in fields]
        size = arena.HEADER + 2 * len(self._table.attributes[kind])
        handle = self._new(tags.MutableTag(kind, path), size, value)
        for slot, (name, part) in zip(slots, fields.items(), strict=True):
            self._fill(
                handle + arena.HEADER + 2 * slot, Cell(self._cells[handle], name), part, path
            )
        return handle

    def _container(self, value: Any, path: Path) -> int:
        cells, width = self._cells, tags.WIDTHS[type(value)]
        handle = self._new(tags.MutableTag(type(value), path), arena.CONTAINER, value)
        rows, owner = self._new(arena.POINTER, arena.HEADER + width * len(value)), cells[handle]
        self._memory.array[handle + 2 : handle + 6] = arena.INTEGER, len(value), arena.POINTER, rows
        if isinstance(value, collections.deque | collections.defaultdict):
            setting = value.default_factory if isinstance(value, dict) else value.maxlen
            self._fill(handle + arena.SETTING - 1, Cell(owner, tags.SETTING_COLUMN), setting, path)
        for row, item in zip(range(rows + arena.HEADER, arena.LIMIT, width), value, strict=False):
            if width > 2:
                is_by_identity = not classes.redefines(type(item), object, ["__hash__"])
                if is_by_identity and id(item) in self.read.handles:
                    raise Beyond("gives a set or a dict whose keys are the model's own objects")
                cells[row], cells[row + 1] = arena.INTEGER, self._objects.code_of(item)
            self._fill(row + 2 * (width > 2), Cell(owner, int(width > 2)), item, path)
            if width > 4:
                key = item if type(item) is str and len(value) <= _LONGEST_RECORD else None
                self._fill(row + 4, Cell(owner, 2, key), value[item], path)
        return handle

    def _array(self, cell: Cell, array: Any, path: Path) -> int:
        kind = _ELEMENTS[array.dtype]
        viewed = [raw for given, raw in self.read.arrays if np.may_share_memory(array, given)]
        for raw in viewed:  # This is a copy, which a write to either would not reach.
            self._cells[raw], self.has_views = arena.READ_ONLY, True
        is_own = array.flags.writeable and not viewed and not self._is_old(array)
        origins = frozenset[Hashable]([path] * is_own)
        tag = tags.ArrayTag(kind, array.shape, origins=origins)
        if self._table.is_crowded([cell], tag):
            tag = tags.ArrayTag(kind, (None,) * array.ndim, origins=origins)
        handle = self._new(tag, arena.HEADER + 4 + 4 * array.ndim, array)
        raw = self._new(arena.RAW if is_own else arena.READ_ONLY, arena.HEADER + array.size)
        target = self._memory.array[raw + arena.HEADER : raw + arena.HEADER + array.size]
        (target := (target.view(float) if kind is float else target).reshape(array.shape))[:] = (
            array
        )
        geometry = 0, *array.shape, *(stride // 8 for stride in target.strides)
        self._cells[handle + 2], self._cells[handle + 3] = arena.POINTER, raw
        for at, number in enumerate(geometry, 2):
            self._cells[handle + 2 * at], self._cells[handle + 2 * at + 1] = arena.INTEGER, number
        return handle
