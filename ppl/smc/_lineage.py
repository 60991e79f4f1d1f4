"""Who descends from whom, and who drew which numbers: all it takes to compute any path again."""

import bisect
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np

from ppl.modeling._offers import Offers
from ppl.results._paths import Slots

# Below this many entries, pruning is not worth its time.
_SMALL = 3_000_000


class Epoch(NamedTuple):
    """Steps with no resampling between them. Its particles are numbered by their lanes."""

    start: int
    size: int
    # The lane of each one's parent in the epoch before; None for the same lane.
    parents: Slots | None
    # The slot and the key by which each drew; None for slots that equal the lanes.
    slots: Slots | None
    keys: int | Slots
    offers: Offers | None

    def stretches(self) -> list[tuple[int, int]]:
        """The first lane of each stretch that has one key, with that key."""
        if isinstance(self.keys, int):
            return [(0, self.keys)]
        starts = [0, *(1 + np.flatnonzero(np.diff(self.keys))).tolist()]
        return [(start, int(self.keys[start])) for start in starts]

    def only(self, lanes: Slots, parents: Slots | None) -> "Epoch":
        slots = lanes if self.slots is None else self.slots[lanes]
        keys = self.keys if isinstance(self.keys, int) else self.keys[lanes]
        return Epoch(self.start, len(lanes), parents, slots, keys, self.offers)


class Lineage:
    """Lines that have died out are pruned, which leaves about T + N log N entries."""

    def __init__(
        self, epochs: list[Epoch], end: int, recall: "Callable[[], Lineage] | None" = None
    ) -> None:
        """With `recall`, the first epoch stands in for steps that were forgotten."""
        self.epochs, self.end, self.recall = epochs, end, recall
        self._entries = self._entries_after_pruning = sum(epoch.size for epoch in epochs)

    @classmethod
    def begin(cls, size: int, key: int) -> Self:
        return cls([Epoch(0, size, None, None, key, None)], 0)

    def copy(self) -> Self:
        return type(self)(list(self.epochs), self.end, self.recall)

    def forgotten(self, key: int, recall: "Callable[[], Lineage]") -> Self:
        """One that starts here. `recall` computes this one again."""
        return type(self)([Epoch(0, self.epochs[-1].size, None, None, key, None)], self.end, recall)

    def whole(self) -> "Lineage":
        """A copy, with all that was forgotten."""
        if self.recall is None:
            return self.copy()
        past, (first, *later) = self.recall(), self.epochs
        # Pruning leaves the lanes that survive in `slots`.
        bridge = first._replace(start=past.end, parents=first.slots)
        return Lineage([*past.epochs, bridge, *later], self.end)

    def spans(self) -> Iterator[tuple[Epoch, range]]:
        ends = [*(epoch.start for epoch in self.epochs[1:]), self.end]
        return (
            (epoch, range(epoch.start, end)) for epoch, end in zip(self.epochs, ends, strict=True)
        )

    def branch(
        self,
        parents: Slots | None,
        key: int,
        slots: Slots | None = None,
        offers: Offers | None = None,
    ) -> None:
        """Begin an epoch, whose particles draw by `slots`, or else by their lanes."""
        last = self.epochs[-1]
        size = last.size if parents is None else len(parents)
        if last.start == self.end:  # It has taken no step, so it is replaced.
            self.epochs.pop()
            if last.parents is not None:
                parents = last.parents if parents is None else last.parents[parents]
        self.epochs.append(
            Epoch(self.end, size, parents if self.epochs else None, slots, key, offers)
        )
        self._entries += size
        if self._entries > max(_SMALL, 2 * self._entries_after_pruning):
            self.prune()

    def truncate(self, end: int) -> None:
        """Forget the steps from `end` on."""
        self.end = min(self.end, end)
        self.epochs = [epoch for epoch in self.epochs if epoch.start <= self.end]

    def prune(self) -> None:
        epochs = self.epochs
        for index in range(len(epochs) - 1, 0, -1):
            child, epoch = epochs[index], epochs[index - 1]
            if child.parents is None:
                continue
            lanes, ranks = _distinct(child.parents)
            if len(lanes) < epoch.size:
                parents = lanes if epoch.parents is None else epoch.parents[lanes]
                epochs[index] = child._replace(parents=ranks)
                epochs[index - 1] = epoch.only(lanes, parents if index > 1 else None)
        self._entries = self._entries_after_pruning = sum(epoch.size for epoch in epochs)

    def beside(self, other: Self) -> Self:
        """One lineage, with the lanes of `other` after these. No slot may have offers in both."""
        assert self.recall is None and other.recall is None
        epochs: list[Epoch] = []
        offset = 0
        for start in sorted({epoch.start for epoch in (*self.epochs, *other.epochs)}):
            a, b = self._from(start), other._from(start)
            parents, slots = (
                np.concatenate([_or_lanes(own, a.size), shift + _or_lanes(others, b.size)])
                for own, others, shift in ((a.parents, b.parents, offset), (a.slots, b.slots, 0))
            )
            keys = np.concatenate([np.broadcast_to(epoch.keys, epoch.size) for epoch in (a, b)])
            offers = a.offers or b.offers
            if a.offers and b.offers and a.offers is not b.offers:
                offers = Offers(*a.offers.offers, *b.offers.offers)
            epochs.append(
                Epoch(start, a.size + b.size, parents if epochs else None, slots, keys, offers)
            )
            offset = a.size
        return type(self)(epochs, self.end)

    def _from(self, start: int) -> Epoch:
        epoch = self.epochs[bisect.bisect_right(self.epochs, start, key=lambda e: e.start) - 1]
        return epoch if epoch.start == start else epoch._replace(start=start, parents=None)


def _or_lanes(values: Slots | None, size: int) -> Slots:
    return np.arange(size) if values is None else values


def _distinct(parents: Slots) -> tuple[Slots, Slots]:
    """`np.unique` with its inverse, in linear time for the sorted output of most resamplers."""
    rises = parents[1:] - parents[:-1]
    if len(rises) and rises.min() < 0:
        return np.unique(parents, return_inverse=True)
    is_new = np.concatenate([[True], rises > 0])
    return parents[is_new], np.cumsum(is_new) - 1
