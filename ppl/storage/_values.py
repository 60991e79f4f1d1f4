"""Python values as plain data. Those of one structure share a tree, with arrays as leaves."""

import collections
import datetime
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.errors import SaveFileError
from ppl.modeling import (
    Column,
    ForeignColumn,
    FrozenDict,
    FrozenList,
    FrozenSet,
    Grid,
    Inventory,
    Labels,
    attributes_of,
    blank_record,
    fill,
    is_pandas_vector,
    is_plain_record,
    source_of,
)
from ppl.numerics import Ints, read_only
from ppl.storage._archive import PLAIN_KINDS, damaged
from ppl.storage._iterators import ITERATOR_MAKERS, iterator_parts
from ppl.storage._section import Section, narrow
from ppl.storage._tables import TABLE_MAKERS, table_parts
from ppl.storage._times import TIME_MAKERS, time_parts

# A JSON constant, or a dict with a "kind".
Node = Any
# The kind, its settings, and the structures of its parts.
_Structure = tuple[str, Hashable, tuple[Any, ...]]

_THAWED: dict[type, type] = {FrozenList: list, FrozenDict: dict, FrozenSet: set}
_THAWED |= dict.fromkeys((Column, ForeignColumn, Grid), np.ndarray)
_PYTHON = {bool, int, float, complex, str}
_IMMUTABLE = tuple, range, frozenset, slice, datetime.date, datetime.timedelta, Labels
_MAKERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *items: items,
    "list": lambda *items: list(items),
    "set": lambda *items: set(items),
    "frozenset": lambda *items: frozenset(items),
    "deque": lambda most, *items: collections.deque(items, most),
    "pairs": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "range": lambda start, step, length: range(start, start + step * length, step),
    "slice": slice,
    **TIME_MAKERS,
    **TABLE_MAKERS,
    **ITERATOR_MAKERS,
}


class Unsavable(SaveFileError):
    """`keys` are those of the dicts that lead to the value."""

    def __init__(self, what: str) -> None:
        super().__init__(what)
        self.what, self.keys = what, list[Any]()

    def of(self, subject: str) -> SaveFileError:
        return SaveFileError(
            f"cannot save {subject}, which holds {self.what}. A save file takes numbers, strings, "
            "arrays, and tuples, lists, dicts, sets and deques of them"
        )


class Codec:
    """What is in the `inventory` goes by its label. With `keeps_objects`, nothing is refused.

    With `opens_records` too, the instances of a user's plain classes are taken apart.
    """

    def __init__(
        self, inventory: Inventory, keeps_objects: bool = False, opens_records: bool = False
    ) -> None:
        self.inventory, self._keeps_objects = inventory, keeps_objects
        self._opens_records = opens_records

    def pack(self, values: Sequence[Any], subject: str | None = None) -> list[dict[str, Any]]:
        """Groups of rows. An error names the `subject`; with none, it is an `Unsavable`."""
        if set(map(type, values)) == {float}:
            return [group(None, leaf("python", np.array(values)))]
        members: dict[_Structure, tuple[list[int], list[list[Any]]]] = {}
        try:
            for row, value in enumerate(values):
                structure, leaves = _Flattening(self).of(value)
                rows, table = members.setdefault(structure, ([], []))
                rows.append(row)
                table.append(leaves)
        except Unsavable as error:
            raise (error.of(subject) if subject else error) from None
        return [
            group(None if len(members) == 1 else rows, _node(structure, zip(*table, strict=True)))
            for structure, (rows, table) in members.items()
        ]

    def pack_list(self, values: Sequence[Any], subject: str | None = None) -> list[dict[str, Any]]:
        """Every row is listed, so that a small file cannot declare a vast number of them."""
        groups = self.pack(values, subject)
        return [group(np.arange(len(values)), groups[0]["value"])] if len(groups) == 1 else groups

    def unpack_list(self, section: Section, key: str) -> list[Any]:
        size = sum(len(part.ints("rows", None)) for part in section.sections(key))
        return self.unpack(section, key, size)

    def node_of(self, value: Any) -> Node:
        """Of a value that all rows have, and that is part of no other."""
        structure, leaves = _Flattening(self, tracks_aliases=False).of(value)
        return _node(structure, zip(leaves))

    def unpack(self, section: Section, key: str, size: int) -> list[Any]:
        values: list[Any] = [None] * size
        for rows, node in groups_in(section, key, size):
            column = self.column(node, len(rows), {})
            if len(rows) == size:
                return column
            for row, value in zip(rows.tolist(), column, strict=True):
                values[row] = value
        return values

    def column(self, node: Node, size: int, shared: dict[int, list[Any]]) -> list[Any]:
        """The value of each row. `shared` holds the columns of the nodes that have an id."""
        if not isinstance(node, dict):
            if not (node is None or type(node) in _PYTHON):
                raise damaged("a value is not valid")
            return [node] * size
        values = self._column(Section(node, "a value"), size, shared)
        if "id" in node:
            shared[node["id"]] = values
        return values

    def _column(self, node: Section, size: int, shared: dict[int, list[Any]]) -> list[Any]:
        kind = node.get("kind", str)
        if kind in ("python", "numpy", "array", "numbers"):
            values = values_of(node.entries, size)
            if kind != "array":
                return list(values) if kind == "numpy" else values.tolist()
            order: Any = "F" if node.has("is_fortran") else "C"
            if node.get("is_writable", bool):
                return [np.array(row, order=order) for row in values]
            return [read_only(np.asarray(row, order=order)) for row in read_only(values.view())]
        if kind == "same":
            return shared[node.count("as")]
        if kind == "model":
            return [self.inventory.objects[node.get("label", str)]] * size
        if kind == "object" and self._keeps_objects:
            return [node.entries["object"]] * size
        if kind in ("dict", "record") or (kind == "instance" and self._opens_records):
            fields = node["parts"].entries
            parts, make = list(fields.values()), self._maker(node, list(fields))
        else:
            parts, make = node.get("parts", list), _MAKERS[kind]
        columns = [self.column(part, size, shared) for part in parts]
        return list(map(make, *columns)) if columns else [make() for _ in range(size)]

    def _maker(self, node: Section, keys: list[str]) -> Callable[..., Any]:
        if node.get("kind", str) == "dict":
            return lambda *items: dict(zip(keys, items, strict=True))
        if node.get("kind", str) == "instance":
            blank = functools.partial(blank_record, node.entries["class"], frozen=False)
            return lambda *items: fill(blank(), dict(zip(keys, items, strict=True)))
        name = node.get("name", str)
        known = [c for c in self.inventory.classes(name) if getattr(c, "_fields", ()) == (*keys,)]
        kind: Any = known[0] if known else collections.namedtuple(name, keys, rename=True)
        return lambda *items: kind._make(items)


class _Flattening:
    def __init__(self, codec: Codec, tracks_aliases: bool = True) -> None:
        self._codec, self._tracks_aliases = codec, tracks_aliases
        self._leaves: list[Any] = []
        # The number of each mutable object so far, by its id, with the object to keep it alive.
        self._seen: dict[int, tuple[int, Any]] = {}
        # The read-only arrays so far, and the writable ones.
        self._arrays: tuple[list[NDArray[Any]], list[NDArray[Any]]] = [], []

    def of(self, value: Any) -> tuple[_Structure, list[Any]]:
        try:
            return self._structure(value), self._leaves
        except RecursionError:
            raise Unsavable("a container that holds itself, or is nested too deeply") from None

    def _structure(self, value: Any) -> _Structure:
        kind = type(value)
        if kind in _PYTHON or value is None:
            is_odd = (kind is int and abs(value) >= 2**63) or (kind is str and value[-1:] == "\0")
            if value is None or is_odd:
                return "constant", value, ()
            return self._leaf("python", kind.__name__, value)
        if isinstance(value, np.generic) and value.dtype.kind in PLAIN_KINDS:
            return self._leaf("numpy", value.dtype, value)
        if (label := self._codec.inventory.label_of(value)) is not None:
            return "model", label, ()
        if id(value) in self._seen:
            return "same", self._seen[id(value)][0], ()
        try:
            structure = self._composite(value, _THAWED.get(kind, kind))
        except Unsavable as error:
            if error.keys or not self._codec._keeps_objects:
                raise
            return self._leaf("object", id(value), value)
        is_fixed = isinstance(value, _IMMUTABLE) or (
            isinstance(value, np.ndarray) and not value.flags.writeable
        )
        if is_fixed or not self._tracks_aliases:
            return structure
        self._seen[id(value)] = len(self._seen), value
        return "id", len(self._seen) - 1, (structure,)

    def _leaf(self, kind: str, setting: Hashable, value: Any) -> _Structure:
        self._leaves.append(value)
        return kind, setting, ()

    def _composite(self, value: Any, kind: type) -> _Structure:
        if kind is np.ndarray and is_pandas_vector(source_of(value)):
            return "index", None, (self._structure(source_of(value)),)
        if kind is np.ndarray and value.dtype.kind in PLAIN_KINDS:
            self._require_own_memory(value)
            flags = value.flags.writeable, value.flags.fnc
            return self._leaf("array", (value.dtype, value.shape, *flags), value)
        if kind is list and set(map(type, value)) == {float}:
            return self._leaf("numbers", len(value), value)
        if kind is dict and all(type(key) is str and key[:1] != "$" for key in value):
            return "dict", tuple(value), tuple(itertools.starmap(self._field, value.items()))
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            if _has_methods(kind) and kind not in self._codec.inventory.classes(kind.__name__):
                raise Unsavable(
                    f"a {kind.__name__}, a class with methods that the model never names"
                )
            return "record", (kind.__name__, *value._fields), tuple(map(self._structure, value))
        if self._codec._opens_records and is_plain_record(kind):
            fields = attributes_of(value)
            return "instance", (kind, *fields), tuple(map(self._structure, fields.values()))
        name, parts = kind.__name__, value
        if kind is dict:
            name, parts = "pairs", itertools.chain.from_iterable(value.items())
        elif kind is collections.deque:
            parts = value.maxlen, *value
        elif kind is range:
            parts = value.start, value.step, max(-((value.start - value.stop) // value.step), 0)
        elif kind is slice:
            parts = value.start, value.stop, value.step
        elif described := time_parts(value) or iterator_parts(value) or table_parts(value):
            name, parts = described
        elif kind not in (tuple, list, set, frozenset):
            raise Unsavable(f"a value of type {name}")
        return name, None, tuple(map(self._structure, parts))

    def _field(self, key: str, value: Any) -> _Structure:
        try:
            return self._structure(value)
        except Unsavable as error:
            error.keys.insert(0, key)
            raise

    def _require_own_memory(self, array: NDArray[Any]) -> None:
        fixed, writable = self._arrays
        for other in fixed + writable if array.flags.writeable else writable:
            if np.shares_memory(array, other):
                raise Unsavable("an array that shares its memory with another; give it a `.copy()`")
        self._arrays[array.flags.writeable].append(array)


def _has_methods(record: type) -> bool:
    members = [m for base in record.__mro__ for name, m in vars(base).items() if name[0] != "_"]
    return any(isinstance(member, FunctionType | property) for member in members)


def group(rows: Sequence[int] | Ints | None, node: Node) -> dict[str, Any]:
    """None stands for all rows."""
    return {"rows": None if rows is None else narrow(rows), "value": node}


def groups_in(section: Section, key: str, size: int) -> list[tuple[Ints, Node]]:
    parts = section.sections(key)
    section.require(key, len(parts) <= 1 or all(part.has("rows") for part in parts))
    rows = [p.ints("rows", None, below=size) if p.has("rows") else np.arange(size) for p in parts]
    counts = np.bincount(np.concatenate([np.empty(0, np.int64), *rows]), minlength=size)
    section.require(key, (counts == 1).all(), "has another size than is declared")
    return [(own, part.entries["value"]) for own, part in zip(rows, parts, strict=True)]


def leaf(kind: str, values: NDArray[Any], is_writable: bool = True) -> Node:
    """A row of `values` for each row of the group. If they are all alike, one is enough."""
    first, last = values[:1].tobytes(), values[-1:].tobytes()
    if first == last and values.tobytes() == first * len(values):
        values = values[:1]
        if kind == "python" and values.dtype.kind != "c":
            return values.item()
    return {"kind": kind, "values": values} | (
        {"is_writable": is_writable} if kind == "array" else {}
    )


def values_of(node: Node, size: int) -> NDArray[Any]:
    """Of a leaf or a constant, with a row for each."""
    values = node["values"] if isinstance(node, dict) else np.array([node])
    if not isinstance(values, np.ndarray) or values.shape[:1] not in ((1,), (size,)):
        raise damaged("a value has another size than is declared")
    kind = node["kind"] if isinstance(node, dict) else "python"
    if kind != "array" and values.ndim != (2 if kind == "numbers" else 1):
        raise damaged("a value has too many or too few axes")
    if size * math.prod(values.shape[1:]) > 2**36:
        raise damaged("a value declares an absurd size")
    return values if len(values) == size else np.broadcast_to(values, (size, *values.shape[1:]))


def _node(structure: _Structure, columns: Any) -> Node:
    """`columns` yields the values of each leaf in turn."""
    kind, setting, structures = structure
    settings: Any = setting
    if kind == "constant":
        return setting
    if kind in ("model", "same"):
        return {"kind": kind, "label" if kind == "model" else "as": setting}
    if kind == "object":
        return {"kind": kind, "object": next(columns)[0]}
    if kind in ("python", "numpy", "numbers", "array"):
        column = next(columns)
        if kind == "array" and all(row.tobytes() == column[0].tobytes() for row in column[1:]):
            column = column[:1]  # Not stacked first: it may be a large frame of the data.
        node = leaf(kind, np.array(column), kind == "array" and settings[2])
        return node | {"is_fortran": True} if kind == "array" and settings[3] else node
    parts = [_node(part, columns) for part in structures]
    if kind == "id":
        return parts[0] | {"id": setting}
    if kind in ("record", "instance"):
        return {
            "kind": kind,
            "name" if kind == "record" else "class": settings[0],
            "parts": dict(zip(settings[1:], parts, strict=True)),
        }
    return {
        "kind": kind,
        "parts": dict(zip(settings, parts, strict=True)) if kind == "dict" else parts,
    }
