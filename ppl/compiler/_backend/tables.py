"""The hash tables in which a kernel finds what Python has prepared for it."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray


def address_of(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


class HashTable:
    """From 64-bit hashes to addresses. `support.find` reads it, and gives its layout."""

    def __init__(self) -> None:
        self._entries: dict[int, int] = {}
        # The values, and the earlier cells too, which a kernel in another thread may be reading.
        self._kept: list[NDArray[Any]] = []
        self._lock = threading.Lock()
        self._grow(8)

    def put(self, key: int, value: NDArray[Any] | int) -> None:
        with self._lock:
            if isinstance(value, np.ndarray):
                self._kept.append(value)
            self._entries[key] = address_of(value) if isinstance(value, np.ndarray) else value
            if 2 * len(self._entries) > self._cells[0]:
                self._grow(8 * (int(self._cells[0]) + 1))
            self._place(self._cells, key)

    def _grow(self, capacity: int) -> None:
        cells = np.zeros(1 + 2 * capacity, np.int64)
        cells[0] = capacity - 1
        for key in list(self._entries):
            self._place(cells, key)
        self._kept.append(cells)
        self._cells, self.address = cells, address_of(cells)

    def _place(self, cells: NDArray[np.int64], key: int) -> None:
        at = key & (mask := int(cells[0]))
        while cells[2 * at + 2] and cells[2 * at + 1] != key:
            at = (at + 1) & mask
        cells[2 * at + 1], cells[2 * at + 2] = key, self._entries[key]
