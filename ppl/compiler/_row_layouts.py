"""How a value that compiled code hands to Python is rebuilt from its cells."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.modeling import blank_record, fill

Cells = NDArray[np.int64]


@dataclass(frozen=True)
class Constant:
    """A precomputed value, or else a literal."""

    entry: int | None
    literal: Any = None

    def value(self, known: Sequence[Any]) -> Any:
        return self.literal if self.entry is None else known[self.entry]

    def width(self, known: Sequence[Any]) -> int:
        return 0

    def read(self, cells: Cells, known: Sequence[Any]) -> list[Any]:
        return [self.value(known)] * len(cells)


@dataclass(frozen=True)
class Numbers:
    """A number or an array, with a cell for each element."""

    kind: type
    lengths: tuple[Constant, ...] = ()

    def shape(self, known: Sequence[Any]) -> tuple[int, ...]:
        return tuple(length.value(known) for length in self.lengths)

    def width(self, known: Sequence[Any]) -> int:
        return math.prod(self.shape(known))

    def read(self, cells: Cells, known: Sequence[Any]) -> NDArray[Any]:
        """A row of `cells` for each value."""
        values = cells.view(np.float64) if self.kind is float else cells
        return np.array(values, self.kind).reshape(len(cells), *self.shape(known))


@dataclass(frozen=True)
class Parts:
    kind: Any
    parts: dict[Any, "RowLayout"]

    def width(self, known: Sequence[Any]) -> int:
        return sum(part.width(known) for part in self.parts.values())

    def read(self, cells: Cells, known: Sequence[Any]) -> list[Any]:
        columns, start = [], 0
        for part in self.parts.values():
            column = part.read(cells[:, start : (start := start + part.width(known))], known)
            columns.append(
                column.tolist() if isinstance(column, np.ndarray) and column.ndim == 1 else column
            )
        rows = zip(*columns, strict=True) if columns else [()] * len(cells)
        return [self._build(row) for row in rows]

    def _build(self, items: Sequence[Any]) -> Any:
        if issubclass(self.kind, tuple | list):
            return getattr(self.kind, "_make", self.kind)(items)
        fields = dict(zip(self.parts, items, strict=True))
        return fields if self.kind is dict else fill(blank_record(self.kind, frozen=False), fields)


@dataclass(frozen=True)
class Kept:
    """A value that Python holds, by its number in the `Objects`."""

    objects: Constant
    # Whether it was handed over for this row alone.
    is_exported: bool

    def width(self, known: Sequence[Any]) -> int:
        return 1

    def read(self, cells: Cells, known: Sequence[Any]) -> list[Any]:
        objects = self.objects.value(known)
        find = objects.exports.pop if self.is_exported else objects.items.__getitem__
        return list(map(find, cells[:, 0].tolist()))


RowLayout = Constant | Numbers | Parts | Kept


def data_at(kind: type, address: int, shape: Sequence[int], strides: Sequence[int]) -> Any:
    """A view of the data."""
    interface = {"version": 3, "data": (address, True), "typestr": np.dtype(kind).str}
    interface |= {"shape": tuple(shape), "strides": tuple(strides)}
    return np.asarray(SimpleNamespace(__array_interface__=interface))
