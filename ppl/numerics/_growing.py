"""A vector that grows without changing, so that keeping its state of one moment costs nothing."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.numerics._types import Array, read_only


class _Room:
    def __init__(self, values: Array, capacity: int) -> None:
        self.values, self.used = np.empty(capacity), len(values)
        self.values[: self.used], self.lock = values, threading.Lock()


class Growing:
    """Successors share its memory, unless two of them go different ways."""

    __slots__ = ("_length", "_room")

    def __init__(self, values: Any = ()) -> None:
        self._room, self._length = _Room(values, len(values)), len(values)

    def __len__(self) -> int:
        return self._length

    @property
    def values(self) -> Array:
        return read_only(self._room.values[: self._length])

    def extended(self, values: Sequence[float] | Array) -> "Growing":
        room, twin, end = self._room, object.__new__(Growing), self._length + len(values)
        with room.lock:
            if room.used != self._length or end > len(room.values):
                room = _Room(self.values, 2 * end)
            room.values[self._length : end], room.used = values, end
        twin._room, twin._length = room, end
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return Growing, (self.values,)
