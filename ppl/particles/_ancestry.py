"""Who descends from whom, and who drew which numbers: all it takes to compute any path again."""

import bisect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from ppl.accumulators._chain import Link, links
from ppl.modeling._offers import Offers
from ppl.particles._paths import Slots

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
    """Lines that have died out are pruned, which leaves about T + N log N entries.

    Its epochs are links that copies share, so that a copy or a step costs the same at any length.
    """

    _listed: list[Epoch] | None

    def __init__(
        self, epochs: list[Epoch], end: int, recall: "Callable[[], Lineage] | None" = None
    ) -> None:
        """With `recall`, the first epoch stands in for steps that were forgotten."""
        self.end, self.recall = end, recall
        self._hold(None, epochs)
        self._entries = self._entries_after_pruning = sum(epoch.size for epoch in epochs)
        # The epochs that start before this step have no lane that the next one lacks a child of.
        self._pruned_until = 0

    @classmethod
    def begin(cls, size: int, key: int, end: int = 0) -> Self:
        return cls([Epoch(0, size, None, None, key, None)], end)

    @property
    def epochs(self) -> list[Epoch]:
        if self._listed is None:
            self._listed = [link[1] for link in links(self._last)][::-1]
        return self._listed

    @property
    def size(self) -> int:
        return int(self._last[1].size)

    def copy(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def forgotten(self, key: int, recall: "Callable[[], Lineage]") -> Self:
        """One that starts here. `recall` computes this one again."""
        return type(self)([Epoch(0, self.size, None, None, key, None)], self.end, recall)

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
        earlier, last = self._last, self._last[1]
        size = last.size if parents is None else len(parents)
        if last.start == self.end:  # It has taken no step, so it is replaced.
            earlier = earlier[0]
            if last.parents is not None:
                parents = last.parents if parents is None else last.parents[parents]
        self._hold(
            earlier, [Epoch(self.end, size, parents if earlier else None, slots, key, offers)]
        )
        self._entries += size
        if self._entries > max(_SMALL, 2 * self._entries_after_pruning):
            self.prune()

    def truncate(self, end: int) -> None:
        """Forget the steps from `end` on."""
        self.end = min(self.end, end)
        self._hold(None, [epoch for epoch in self.epochs if epoch.start <= self.end])

    def prune(self) -> None:
        (earlier, child), later = self._last, []
        while earlier is not None:
            epoch = earlier[1]
            lanes, ranks = (None, None) if child.parents is None else _distinct(child.parents)
            if lanes is not None and len(lanes) < epoch.size:
                parents = lanes if epoch.parents is None else epoch.parents[lanes]
                self._entries -= epoch.size - len(lanes)
                child = child._replace(parents=ranks)
                epoch = epoch.only(lanes, parents if earlier[0] else None)
            elif epoch.start < self._pruned_until:
                break
            later.append(child)
            earlier, child = earlier[0], epoch
        self._hold(earlier, [child, *reversed(later)])
        self._entries_after_pruning, self._pruned_until = self._entries, self._last[1].start

    def __reduce__(self) -> tuple[Any, ...]:
        """With differences of indices, which mostly fit in a byte."""
        epochs = [
            (*epoch[:2], *map(_differences, (epoch.parents, epoch.slots)), *epoch[4:])
            for epoch in self.epochs
        ]
        return _from_differences, (epochs, self.end)

    def _hold(self, earlier: Link, epochs: list[Epoch]) -> None:
        for epoch in epochs:
            earlier = earlier, epoch
        self._last: Link = earlier
        self._listed = None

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


def _differences(indices: Slots | None) -> Any:
    if indices is None:
        return None
    rises = np.diff(indices, prepend=0)
    return rises.astype(np.min_scalar_type(-1 - max(rises.max(), -rises.min())))


def _from_differences(rows: list[tuple[Any, ...]], end: int) -> Lineage:
    epochs = []
    for start, size, *indices, keys, offers in rows:
        parents, slots = (None if own is None else own.cumsum(dtype=np.intp) for own in indices)
        epochs.append(Epoch(start, size, parents, slots, keys, offers))
    return Lineage(epochs, end)


def _or_lanes(values: Slots | None, size: int) -> Slots:
    return np.arange(size) if values is None else values


def _distinct(parents: Slots) -> tuple[Slots, Slots]:
    """`np.unique` with its inverse, in linear time for the sorted output of most resamplers."""
    rises = parents[1:] - parents[:-1]
    if len(rises) and rises.min() < 0:
        return np.unique(parents, return_inverse=True)
    is_new = np.concatenate([[True], rises > 0])
    return parents[is_new], np.cumsum(is_new) - 1
