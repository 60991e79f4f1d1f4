"""Makes loops over pandas objects cheap to copy.

pandas iterates by generators, some of them native, and those could only be copied by a replay.
"""

import copy
import datetime
import inspect
import itertools
import sys
import threading
from collections.abc import Callable, Iterator
from types import GeneratorType
from typing import Any

import numpy as np

from ppl.tasks._hidden_state import holds_objects
from ppl.tasks._sharing import ATOMS

COMBINERS = (zip, enumerate, map)


def _groups(table: Any, groups: Any) -> Iterator[Any]:
    """`groups` is pandas' grouper, or a list of the key and the positions of each group."""
    if isinstance(groups, list):
        return ((key, table.take(rows)) for key, rows in groups)
    return groups.get_iterator(table)  # type: ignore[no-any-return]


_LOOPS: dict[str, Callable[..., Iterator[Any]]] = {
    "cells": iter,
    "rows": lambda table: table.iterrows(),
    "columns": lambda table: table.items(),
    "groups": _groups,
}
# By the name of the method that made pandas' generator.
_KINDS = {"__iter__": "cells", "iterrows": "rows", "items": "columns", "get_iterator": "groups"}


class TableIterator:
    """Its copies share one generator and its items. Nothing else may refer to the table."""

    __slots__ = ("_is_shared", "_link", "_lock", "_source", "_start", "_taken")

    def __init__(self, kind: str, table: Any, *groups: Any) -> None:
        self._start: Any = kind, table, *groups
        self._source = _LOOPS[kind](table, *groups)
        # A link is empty, or has an item and the next link.
        self._link: list[Any] = []
        self._taken, self._lock, self._is_shared = 0, threading.Lock(), False

    def __iter__(self) -> "TableIterator":
        return self

    def __next__(self) -> Any:
        with self._lock:
            if not self._link:
                self._link += next(self._source), []
        (item, self._link), self._taken = self._link, self._taken + 1
        is_fixed = type(item) in ATOMS or isinstance(item, datetime.date)
        return copy.deepcopy(item) if self._is_shared and not is_fixed else item

    def __reduce__(self) -> tuple[Any, ...]:
        """A loop over what is left."""
        (kind, table, *groups), rest = self._start, slice(self._taken, None)
        if kind != "groups":
            left = table.iloc[:, rest] if kind == "columns" else getattr(table, "iloc", table)[rest]
            return TableIterator, (kind, left)
        if isinstance(groups[0], list):
            return TableIterator, (kind, table, groups[0][rest])
        positions = _groups(sys.modules["pandas"].Series(np.arange(len(table))), *groups)
        left = [
            (key, rows.to_numpy()) for key, rows in itertools.islice(positions, rest.start, None)
        ]
        return TableIterator, (kind, table, left)

    def _copy_with(self, copier: object) -> "TableIterator":
        self._is_shared, twin = True, object.__new__(TableIterator)
        for name in self.__slots__:
            setattr(twin, name, getattr(self, name))
        return twin


def copyable(iterator: Any) -> Any:
    """An iterator with the same items, for one that nothing else refers to. It may be the same."""
    if "pandas" not in sys.modules:
        return iterator
    if type(iterator) is GeneratorType:
        return _of_generator(iterator) or iterator
    if type(iterator) not in COMBINERS:
        return iterator
    counts, sole = _references(iterator), _SOLE_REFERENCES[type(iterator)]
    kind, parts, *state = iterator.__reduce__()
    own = [copyable(part) if n <= sole else part for part, n in zip(parts, counts, strict=True)]
    if all(new is old for new, old in zip(own, parts, strict=True)):
        return iterator
    twin = kind(*own)
    if state:
        twin.__setstate__(*state)
    return twin


def is_of_pandas(generator: Any) -> bool:
    frame = generator.gi_frame
    return frame is not None and str(frame.f_globals.get("__name__")).startswith("pandas.")


def _of_generator(generator: Any) -> TableIterator | None:
    """None if it has started, or if the task could change the objects in its cells."""
    method = generator.gi_code.co_qualname.removesuffix(".<locals>.<genexpr>").rpartition(".")[2]
    kind, pandas = _KINDS.get(method), sys.modules["pandas"]
    if not (kind and is_of_pandas(generator)):
        return None
    if inspect.getgeneratorstate(generator) != inspect.GEN_CREATED:
        return None
    arguments = generator.gi_frame.f_locals
    table, groups = arguments.get("self"), []
    if kind == "groups":
        table, groups = arguments.get("data"), [table]
        if arguments.get("axis") or any(map(holds_objects, groups[0].levels)):
            return None
    kinds = pandas.Series, pandas.DataFrame, pandas.Index, pandas.api.extensions.ExtensionArray
    is_safe = issubclass(type(table), kinds) and not holds_objects(table)
    return TableIterator(kind, table.copy(), *groups) if is_safe else None


def _references(iterator: Any) -> list[int]:
    return list(map(sys.getrefcount, iterator.__reduce__()[1]))


_SOLE_REFERENCES: dict[type, int] = {
    zip: _references(zip(iter([0])))[0],
    enumerate: _references(enumerate(iter([0])))[0],
    map: _references(map(id, iter([0])))[1],
}
