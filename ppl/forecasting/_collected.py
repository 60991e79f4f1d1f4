"""Paths whose values were gathered step by step."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators import Index, Name, indices_of, is_hidden
from ppl.numerics import Array, Pseudo
from ppl.particles import Paths, SiteColumn, Slots, distinct_draws, families_of


class CollectedPaths:
    """See `Paths` for the meaning of each method."""

    def __init__(self, columns: Mapping[Name, SiteColumn], ends: Paths | None = None) -> None:
        """`ends` are the same particles at their end, if the rows are runs."""
        self._columns, self._ends = columns, ends
        self._families = families_of(columns)
        self.observations = ends.observations if ends else 0
        self.pinned, self.pseudo = (ends.pinned, ends.pseudo) if ends else (set[str](), Pseudo.NONE)

    def only(self, slots: Slots) -> "CollectedPaths":
        return CollectedPaths({name: own.pick(slots) for name, own in self._columns.items()})

    def names(self, base: str | None = None) -> Collection[Name]:
        if base is None:
            return {name: None for name in self._columns if not is_hidden(name)}
        return self._families.get(base, {})

    def labels(self, base: str) -> Sequence[Index]:
        return list({index: None for name in self.names(base) for index in indices_of(name)})

    def column(self, name: Name) -> SiteColumn:
        return self._columns[name]

    def weighted(self, name: Name, weights: Array) -> tuple[SiteColumn, Array]:
        return self._columns[name], weights

    def ancestors(self, name: Name, weights: Array) -> float:
        return distinct_draws(self._columns[name], weights) or np.inf

    def is_recorded(self, base: str) -> bool:
        return False

    def returned(self) -> NDArray[Any]:
        return self._runs().returned()

    def accumulated(self, name: str) -> NDArray[Any]:
        return self._runs().accumulated(name)

    def _runs(self) -> Paths:
        if self._ends is None:
            raise TypeError("one-step-ahead predictions are no runs of the model; ask the fit")
        return self._ends
