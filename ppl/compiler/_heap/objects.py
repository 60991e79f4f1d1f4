"""The objects that compiled code knows only by a number, and the codes of the keys of dicts."""

import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import itertools
import operator
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.compiler._heap.snapshots import Snapshots
from ppl.compiler._standins.classes import is_generated
from ppl.numerics import bits

MOST_OBJECTS = 1_000_000
# The first term in the code of each sort of key.
NUMBER_KEY, TUPLE_KEY, OBJECT_KEY, IDENTITY_KEY, SET_KEY = range(1, 6)
# The attribute that stands for the address of an instance in the heap, where that is a key.
IDENTITY = ""
_BY_VALUE = (bytes, complex, range, datetime.date, datetime.time, datetime.timedelta)
_BY_VALUE += (decimal.Decimal, fractions.Fraction, np.datetime64, np.timedelta64)  # type: ignore[assignment]


class Beyond(Exception):
    """Compiled code cannot follow a call into Python. The message says what the call does."""


class Objects:
    """Equal strings have one number, so compiled code can compare them."""

    def __init__(self) -> None:
        self.items: list[Any] = []
        self._numbers: dict[Any, int] = {}
        self._keys: dict[Any, Any] = {}
        self._lock = threading.Lock()
        self.snapshots = Snapshots()
        # The values of sites that Python has been handed, until their trace is read.
        self.exports: dict[int, Any] = {}
        self._serials = itertools.count()

    def export(self, value: Any) -> int:
        self.exports[serial := next(self._serials)] = value
        return serial

    def number_of_constant(self, value: Any) -> int:
        return self.number_of(value if is_value(value) else self.snapshots.of_data(value), False)

    def numbers_of_constants(self, items: Sequence[Any]) -> NDArray[np.int64]:
        return np.array([*map(self.number_of_constant, items)], np.int64)

    def code_of_constant(self, key: Any) -> int:
        return self.code_of(self.snapshots.of_data(key))

    def number_of(self, value: Any, is_new: bool = True) -> int:
        """Of the values that calls keep making anew, equal ones share a number too."""
        kind = type(value)
        key = (
            value
            if kind is str
            else (kind, repr(value) if is_new and is_value(value) else id(value))
        )
        with self._lock:
            if key not in self._numbers:
                if is_new and len(self.items) >= MOST_OBJECTS:
                    raise Beyond(f"makes over {MOST_OBJECTS:,} objects that have no compiled form")
                self._numbers[key] = len(self.items)
                self.items.append(value)
            return self._numbers[key]

    def code_of(self, key: Any) -> int:
        """The same for keys that are equal. `keys.code_of` works it out in compiled code."""
        if isinstance(key, tuple):
            return functools.reduce(bits.branch, map(self.code_of, key), TUPLE_KEY)
        if isinstance(key, frozenset):
            return bits.branch(SET_KEY, functools.reduce(operator.xor, map(self.code_of, key), 0))
        if (names := hashed_fields(key.__class__)) is not None:
            return self.code_of((key.__class__, *(getattr(key, name) for name in names)))
        if isinstance(key, complex | decimal.Decimal | fractions.Fraction) and key == (
            own := float(key.real)
        ):
            key = int(own) if own.is_integer() else own
        if isinstance(key, int | float | np.integer | np.floating | np.bool_):
            is_large = isinstance(key, int | np.integer) and abs(int(key)) > 2**53
            return bits.branch(
                NUMBER_KEY, int(key if is_large else np.float64(key + 0.0).view(int))
            )
        first = str.__str__(key) if isinstance(key, str) else self._keys.setdefault(key, key)
        return bits.branch(OBJECT_KEY, self.number_of(first))


def hashed_fields(kind: Any) -> tuple[str, ...] | None:
    """For a dataclass that is a key by its fields."""
    if not (is_generated(kind.__hash__) and is_generated(kind.__eq__)):
        return None
    return tuple(field.name for field in dataclasses.fields(kind) if field.compare)


def is_value(value: Any) -> bool:
    """Whether it never changes, and its `repr` tells all of it."""
    return isinstance(value, (str, *_BY_VALUE)) and not isinstance(value, enum.Enum)
