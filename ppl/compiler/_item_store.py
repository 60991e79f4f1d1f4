"""A stream's items in memory that a kernel can read: a row of eight-byte cells for each."""

import math
import threading
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.modeling import Buffer, Fed, ItemType, current
from ppl.numerics import address_of


def cells_of(item_type: ItemType) -> int:
    """A cell that says whether the item is there comes first, if it may be None."""
    own = sum(map(cells_of, item_type.parts)) + (item_type.sort == "number")
    if item_type.sort == "array":
        own = math.ceil(math.prod(item_type.layout) * np.dtype(*item_type.types).itemsize / 8)
    return item_type.may_be_none + own


class ItemStore:
    """For one buffer. The answers go with it, since they are found by the items' addresses."""

    def __init__(self, item_type: ItemType) -> None:
        self._item_type, self.answers = item_type, dict[int, Any]()
        # The last is in use. Particles and answers may still refer to the others.
        self._rows = [np.zeros((0, cells_of(item_type)), np.int64)]
        self._filled, self._address, self._lock = 0, 0, threading.Lock()

    def header(self, fed: Fed) -> tuple[int, int, int, bool]:
        """For the control cells from `abi.ITEMS` on."""
        first, count = fed.buffer.first, fed.count - fed.buffer.first
        with self._lock:
            if count > len(self._rows[-1]):
                rows = np.zeros((count + self._filled, self._rows[-1].shape[1]), np.int64)
                rows[: self._filled] = self._rows[-1][: self._filled]
                self._rows.append(rows)
                self._address = address_of(rows)
            if count > self._filled:
                new = slice(self._filled, count)
                _fill(self._rows[-1][new], self._item_type, fed.buffer.items[new])
                self._filled = count
            return self._address, first, fed.count, fed.is_finished


class Supplies:
    """What one program reads beside its inputs: Python's answers, and the items of a stream."""

    def __init__(self, item_type: ItemType | None) -> None:
        self._item_type, self._answers = item_type, dict[int, Any]()
        self._stores = weakref.WeakKeyDictionary[Buffer, ItemStore]()

    def __call__(self) -> tuple[dict[int, Any], tuple[int, int, int, bool]]:
        """The answers so far, and the control cells from `abi.ITEMS` on."""
        if self._item_type is None or (fed := current.fed) is None:
            return self._answers, (0, 0, 0, False)
        if (store := self._stores.get(fed.buffer)) is None:
            store = self._stores.setdefault(fed.buffer, ItemStore(self._item_type))
        return store.answers, store.header(fed)


def _fill(rows: NDArray[np.int64], item_type: ItemType, items: list[Any]) -> None:
    if item_type.may_be_none:
        rows[:, 0] = is_there = np.array([item is not None for item in items], np.bool_)
        present = rows[is_there, 1:]
        _fill(present, item_type._replace(may_be_none=False), [i for i in items if i is not None])
        rows[is_there, 1:] = present
    elif item_type.sort == "number":
        (rows.view(np.float64) if float in item_type.types else rows)[:, 0] = items
    elif item_type.sort == "array":
        for row, item in zip(rows, items, strict=True):
            row.view(*item_type.types)[: item.size] = item.ravel()
    elif item_type.sort == "parts":
        start = 0
        for key, part in zip(item_type.layout, item_type.parts, strict=True):
            cells = rows[:, start : (start := start + cells_of(part))]
            _fill(cells, part, [item[key] for item in items])
