"""Who descends from whom, and who drew which numbers: all it takes to compute any path again."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ppl.accumulators import Link, Name, decoded, links, reduced_with_texts
from ppl.modeling import Offers
from ppl.numerics import Ints, distinct
from ppl.particles._paths import SiteColumn, Slots, as_array

# Below this many entries, pruning is not worth its time.
_SMALL = 3_000_000


class SiteSeries(NamedTuple):
    """The values under the names of one base, end to end. A name has `indices` and a count."""

    # None for what the model returned.
    base: str | None
    indices: Ints
    counts: Ints
    lanes: Slots
    # An array, or a list of other things; None for conditioned or fixed draws.
    values: Any

    def by_name(self) -> Iterator[tuple[Any, SiteColumn]]:
        base: Any = self.base
        end = 0
        for index, count in zip(self.indices.tolist(), self.counts.tolist(), strict=True):
            own = slice(end, end := end + count)
            values: Any = None if self.values is None else self.values[own]
            values = as_array(values) if isinstance(values, list) else values
            yield decoded(base, index), SiteColumn(self.lanes[own], values)

    def names(self, indices: Ints) -> list[Name]:
        """For some rows of its `indices`."""
        assert self.base is not None
        return [decoded(self.base, index) for index in indices.tolist()]

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced_with_texts(SiteSeries, self, self.indices)


class Generation(NamedTuple):
    """Steps with no resampling between them. Its particles are numbered by their lanes."""

    start: int
    size: int
    # The lane of each one's parent in the generation before; None for the same lane.
    parents: Slots | None
    # The slot and the key by which each drew; None for slots that equal the lanes.
    slots: Slots | None = None
    keys: int | Slots = 0
    offers: Offers | None = None
    # The values that they drew, where those are given and not left to be computed.
    draws: Sequence[SiteSeries] = ()

    def stretches(self) -> list[tuple[int, int, int]]:
        """The start, the end and the key of each stretch of lanes that has one key."""
        if isinstance(self.keys, int):
            return [(0, self.size, self.keys)]
        bounds = [0, *(1 + np.flatnonzero(np.diff(self.keys))).tolist(), self.size]
        return [(start, end, int(self.keys[start])) for start, end in itertools.pairwise(bounds)]

    def only(self, lanes: Slots, parents: Slots | None) -> "Generation":
        slots = lanes if self.slots is None else self.slots.take(lanes)
        keys = self.keys if isinstance(self.keys, int) else self.keys[lanes]
        return Generation(self.start, len(lanes), parents, slots, keys, self.offers)


Span = tuple[Generation, range]


class Ancestry:
    """Lines that have died out are pruned, which leaves about T + N log N entries.

    Copies share its generations, so that a copy or a step costs the same at any length.
    """

    _listed: list[Generation] | None

    def __init__(
        self,
        generations: list[Generation],
        end: int,
        recall: "Callable[[], Ancestry] | None" = None,
    ) -> None:
        """With `recall`, the first generation stands in for steps that were forgotten."""
        self.end, self.recall = end, recall
        self._hold(None, generations)
        self._entries = self._entries_after_pruning = sum(
            generation.size for generation in generations
        )
        # In the generations that start before this step, each lane has a child.
        self._pruned_until = 0

    @classmethod
    def begin(cls, size: int, key: int, end: int = 0) -> Self:
        return cls([Generation(0, size, None, None, key)], end)

    @property
    def generations(self) -> list[Generation]:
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

    def forgotten(self, key: int, recall: "Callable[[], Ancestry]") -> Self:
        """One that starts here. `recall` computes this one again."""
        return type(self)([Generation(0, self.size, None, None, key)], self.end, recall)

    def whole(self) -> "Ancestry":
        """A copy, with all that was forgotten."""
        if self.recall is None:
            return self.copy()
        past, (first, *later) = self.recall(), self.generations
        # Pruning leaves the lanes that survive in `slots`.
        bridge = first._replace(start=past.end, parents=first.slots)
        return Ancestry([*past.generations, bridge, *later], self.end)

    def spans(self) -> Iterator[Span]:
        ends = [*(generation.start for generation in self.generations[1:]), self.end]
        return (
            (generation, range(generation.start, end))
            for generation, end in zip(self.generations, ends, strict=True)
        )

    def merged(self) -> list[list[Span]]:
        """It is pruned, and its spans are in groups within which no line splits."""
        self.prune()
        groups: list[list[Span]] = []
        for span in self.spans():
            if not groups or not _keeps_lanes(span[0].parents):
                groups.append([])
            groups[-1].append(span)
        return groups

    def branch(
        self,
        parents: Slots | None,
        key: int,
        slots: Slots | None = None,
        offers: Offers | None = None,
    ) -> None:
        """Begin a generation, whose particles draw by `slots`, or else by their lanes."""
        earlier, last = self._last, self._last[1]
        size = last.size if parents is None else len(parents)
        if last.start == self.end:  # It has taken no step, so it is replaced.
            earlier = earlier[0]
            if last.parents is not None:
                parents = last.parents if parents is None else last.parents[parents]
        self._hold(
            earlier, [Generation(self.end, size, parents if earlier else None, slots, key, offers)]
        )
        self._entries += size
        if self._entries > max(_SMALL, 2 * self._entries_after_pruning):
            self.prune()

    def truncate(self, end: int) -> None:
        """Forget the steps from `end` on."""
        self.end = min(self.end, end)
        self._hold(
            None, [generation for generation in self.generations if generation.start <= self.end]
        )

    def cut(self, end: int) -> None:
        """Forget the steps from `end` on. Each lane is then a copy of its ancestor."""
        lanes = np.arange(self.size)
        for generation in reversed(self.generations):
            if generation.start > end and generation.parents is not None:
                lanes = generation.parents[lanes]
        self.truncate(end)
        self._pruned_until = 0
        self.branch(lanes, 0)

    def prune(self) -> None:
        (earlier, child), later = self._last, []
        while earlier is not None:
            generation = earlier[1]
            lanes = ranks = None
            if child.parents is not None:
                lanes, ranks = distinct(child.parents, generation.size)
            if lanes is not None and len(lanes) < generation.size:
                parents = lanes if generation.parents is None else generation.parents.take(lanes)
                self._entries -= generation.size - len(lanes)
                child = child._replace(parents=ranks)
                generation = generation.only(lanes, parents if earlier[0] else None)
            elif generation.start < self._pruned_until:
                break
            later.append(child)
            earlier, child = earlier[0], generation
        self._hold(earlier, [child, *reversed(later)])
        self._entries_after_pruning, self._pruned_until = self._entries, self._last[1].start

    def __reduce__(self) -> tuple[Any, ...]:
        """With differences of indices, which mostly fit in a byte."""
        generations = [
            (
                *generation[:2],
                *map(_differences, (generation.parents, generation.slots)),
                *generation[4:],
            )
            for generation in self.generations
        ]
        return _from_differences, (generations, self.end)

    def _hold(self, earlier: Link, generations: list[Generation]) -> None:
        for generation in generations:
            earlier = earlier, generation
        self._last: Link = earlier
        self._listed = None

    def beside(self, other: Self) -> Self:
        """One ancestry, with the lanes of `other` after these. No slot may have offers in both."""
        assert self.recall is None and other.recall is None
        generations: list[Generation] = []
        offset = 0
        for start in sorted(
            {generation.start for generation in (*self.generations, *other.generations)}
        ):
            a, b = self._from(start), other._from(start)
            parents, slots = (
                np.concatenate([_or_lanes(own, a.size), shift + _or_lanes(others, b.size)])
                for own, others, shift in ((a.parents, b.parents, offset), (a.slots, b.slots, 0))
            )
            keys = a.keys
            if not (isinstance(keys, int) and isinstance(b.keys, int) and keys == b.keys):
                keys = np.concatenate([np.broadcast_to(own.keys, own.size) for own in (a, b)])
            offers = a.offers or b.offers
            if a.offers and b.offers and a.offers is not b.offers:
                offers = Offers(*a.offers.offers, *b.offers.offers)
            generations.append(
                Generation(
                    start, a.size + b.size, parents if generations else None, slots, keys, offers
                )
            )
            offset = a.size
        return type(self)(generations, self.end)

    def _from(self, start: int) -> Generation:
        generation = self.generations[
            bisect.bisect_right(self.generations, start, key=lambda e: e.start) - 1
        ]
        return (
            generation
            if generation.start == start
            else generation._replace(start=start, parents=None)
        )


def ancestor_lanes(generations: Sequence[Generation], lanes: Slots) -> list[Slots]:
    """For each of the generations, the ancestors of these lanes of the last."""
    found = [lanes]
    for generation in generations[:0:-1]:
        found.append(found[-1] if generation.parents is None else generation.parents[found[-1]])
    return found[::-1]


def _differences(indices: Slots | None) -> Any:
    if indices is None:
        return None
    rises = np.diff(indices, prepend=0)
    return rises.astype(np.min_scalar_type(-1 - max(rises.max(), -rises.min())))


def _from_differences(rows: list[tuple[Any, ...]], end: int) -> Ancestry:
    generations = []
    for start, size, *indices, keys, offers, draws in rows:
        parents, slots = (None if own is None else own.cumsum(dtype=np.intp) for own in indices)
        generations.append(Generation(start, size, parents, slots, keys, offers, draws))
    return Ancestry(generations, end)


def _keeps_lanes(parents: Slots | None) -> bool:
    """After pruning, each lane of the generation before has a child."""
    return parents is None or bool(
        parents[-1] == len(parents) - 1
        and (len(parents) == 1 or (parents == np.arange(len(parents))).all())
    )


def _or_lanes(values: Slots | None, size: int) -> Slots:
    return np.arange(size) if values is None else values
