"""The `Paths` of several populations of one size, one after the other."""

import functools
import math
import operator
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators import Index, Name, base_of
from ppl.numerics import Array, Pseudo
from ppl.particles._labels import merged_order
from ppl.particles._paths import Paths, SiteColumn, Slots, concatenated, distinct_draws, joined
from ppl.particles._taken import Taken, taken_from


class JoinedPaths:
    def __init__(self, parts: Sequence[Paths], size: int) -> None:
        self._parts, self._size = parts, size
        self.pinned = set[str]().union(*(part.pinned for part in parts))
        self.pseudo = functools.reduce(operator.or_, (part.pseudo for part in parts), Pseudo.NONE)
        self._names: dict[str | None, dict[Name, None]] = {}
        # The parts remember their work by the identity of their weights.
        self._shares: tuple[Array, list[Array]] | None = None

    @property
    def observations(self) -> int:
        return max(part.observations for part in self._parts)

    def names(self, base: str | None = None) -> Collection[Name]:
        if base not in self._names:
            self._names[base] = {name: None for part in self._parts for name in part.names(base)}
        return self._names[base]

    def labels(self, base: str) -> Sequence[Index]:
        orders = [part.labels(base) for part in self._parts if part.names(base)]
        return merged_order(orders, list({label: None for order in orders for label in order}))

    def column(self, name: Name) -> SiteColumn:
        columns = [(number, part.column(name)) for number, part in self._having(name)]
        return joined(
            [SiteColumn(c.slots + number * self._size, c.values) for number, c in columns]
        )

    def picked(self, names: Sequence[Name], slots: Slots) -> Iterator[SiteColumn]:
        return (self.column(name).pick(slots) for name in names)

    def weighted(self, name: Name, weights: Array) -> tuple[SiteColumn, Array]:
        columns, totals, start = [], [], 0
        for number, part in self._having(name):
            column, own = part.weighted(name, self._split(weights)[number])
            columns.append(SiteColumn(column.slots + start, column.values))
            totals.append(own)
            start += len(own)
        return joined(columns), np.concatenate(totals)

    def ancestors(self, name: Name, weights: Array) -> float:
        """Parts may have ancestors in common, which shows only in continuous values."""
        if count := distinct_draws(*self.weighted(name, weights)):
            return count
        shares = self._split(weights)
        pairs = [
            (shares[n].sum(), part.ancestors(name, shares[n])) for n, part in self._having(name)
        ]
        squares = sum(total**2 / count for total, count in pairs)
        return sum(total for total, _ in pairs) ** 2 / squares if squares else math.inf

    def is_recorded(self, base: str) -> bool:
        return any(part.is_recorded(base) for part in self._parts)

    def returned(self) -> NDArray[Any]:
        return concatenated([part.returned() for part in self._parts])

    def accumulated(self, name: str) -> NDArray[Any]:
        return concatenated([part.accumulated(name) for part in self._parts])

    def taken(self, slots: Slots, steps: int | None, bases: Collection[str] | None) -> list[Taken]:
        numbers, own = np.divmod(slots, self._size)
        parts = ((self._parts[n], own[numbers == n]) for n in np.unique(numbers))
        return [taken for part in parts for taken in taken_from(*part, steps, bases)]

    def _having(self, name: Name) -> list[tuple[int, Paths]]:
        return [
            (n, part) for n, part in enumerate(self._parts) if name in part.names(base_of(name))
        ]

    def _split(self, weights: Array) -> list[Array]:
        known = self._shares
        if known is None or known[0] is not weights:
            known = self._shares = weights, np.split(weights, len(self._parts))
        return known[1]
