"""The values along each particle's path, as columns."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators import (
    HIDDEN,
    UNNAMED,
    Index,
    Link,
    Name,
    Withheld,
    base_of,
    is_hidden,
    links,
    with_room_for_nan,
)
from ppl.modeling import Run
from ppl.numerics import Array, Pseudo
from ppl.particles._labels import labels_in_order
from ppl.tasks import deep_copy

Slots = NDArray[np.intp]
_VALUES_AT_ONCE = 10_000_000


class SiteColumn(NamedTuple):
    """One site: the particles that have it, in increasing order, and their values."""

    slots: Slots
    values: NDArray[Any]

    def spread(self, size: int) -> NDArray[Any]:
        """A value for each of `size` particles; NaN where it has none."""
        if len(self.slots) == size:
            return self.values
        full = np.full((size, *self.values.shape[1:]), np.nan, with_room_for_nan(self.values.dtype))
        full[self.slots] = self.values
        return full

    def select(self, ancestors: Slots, size: int) -> "SiteColumn":
        """The column of new particles, each a child of one of the `size` old ones."""
        if len(self.slots) == size:
            return SiteColumn(np.arange(len(ancestors)), self.values[ancestors])
        rows = np.full(size, -1)
        rows[self.slots] = np.arange(len(self.slots))
        slots = np.flatnonzero(rows[ancestors] >= 0)
        return SiteColumn(slots, self.values[rows[ancestors[slots]]])

    def pick(self, some: Slots) -> "SiteColumn":
        """As `select`, in a time that does not grow with the number of the old particles."""
        rows = self.slots.searchsorted(some)
        slots = np.flatnonzero(rows < self.slots.searchsorted(some, "right"))
        return SiteColumn(slots, self.values[rows[slots]])


class Paths(Protocol):
    """The particles of a population at one moment. It does not change as they go on."""

    def names(self, base: str | None = None) -> Collection[Name]:
        """The sampled and recorded sites, roughly in the order of a run: all, or one base's.

        Hidden sites, such as the draws with no name, are only under their own base.
        """

    def labels(self, base: str) -> Sequence[Index]:
        """The string indices of these sites, and any others on their axes, as first met."""

    def column(self, name: Name) -> SiteColumn:
        """Among several, it is quickest to ask for the later ones first."""

    def weighted(self, name: Name, weights: Array) -> tuple[SiteColumn, Array]:
        """The column and the weights, in which particles that share the value may be merged."""

    def ancestors(self, name: Name, weights: Array) -> float:
        """The effective number of distinct particles that once drew the site's values."""

    def is_recorded(self, base: str) -> bool:
        """Whether these sites are known to be records, and not draws."""

    def returned(self) -> NDArray[Any]: ...

    def accumulated(self, name: str) -> NDArray[Any]: ...

    @property
    def observations(self) -> int:
        """The most observed elements and factors that any particle has scored."""

    @property
    def pinned(self) -> set[str]:
        """The names, without indices, that were conditioned or fixed."""

    @property
    def pseudo(self) -> Pseudo: ...


@runtime_checkable
class Replayable(Protocol):
    """`Paths` that compiled code can run again, far more quickly than tasks."""

    def taken(self, slots: Slots, steps: int | None, bases: Collection[str] | None) -> list[Any]:
        """See `taken_from`."""

    def picked(self, names: Sequence[Name], slots: Slots) -> Iterator[SiteColumn]:
        """`column(name).pick(slots)` for each name, without the whole column."""


class TracedPaths:
    """The `Paths` of model tasks."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = [run.frozen() for run in runs]
        self.observations = max(run.rng.step + run.surplus for run in runs)
        self._ancestors: tuple[Array, dict[Name, float]] | None = None
        self.pinned = runs[0].common.pinned()
        self.pseudo = runs[0].common.pseudo
        self._hidden: dict[str, dict[Name, SiteColumn]] = {}

    @functools.cached_property
    def columns(self) -> dict[Name, SiteColumn]:
        return trace_columns([run.trace for run in self.runs])

    def _hidden_columns(self, base: str) -> dict[Name, SiteColumn]:
        if base not in self._hidden:
            self._hidden[base] = trace_columns([run.trace for run in self.runs], base)
        return self._hidden[base]

    def names(self, base: str | None = None) -> Collection[Name]:
        if base in HIDDEN:
            return self._hidden_columns(base)
        return self.columns if base is None else self._families.get(base, {})

    def labels(self, base: str) -> Sequence[Index]:
        return labels_in_order(
            self.names(base), lambda n: self.column(n).slots, len(self.runs), self.names_along
        )

    def names_along(self, slots: Slots) -> list[list[Name]]:
        """Those in the run of each of these particles, in order."""
        return [[link[1] for link in links(self.runs[slot].trace)][::-1] for slot in slots]

    def column(self, name: Name) -> SiteColumn:
        return (self._hidden_columns(base_of(name)) if is_hidden(name) else self.columns)[name]

    def weighted(self, name: Name, weights: Array) -> tuple[SiteColumn, Array]:
        return self.column(name), weights

    def ancestors(self, name: Name, weights: Array) -> float:
        if self._ancestors is None or self._ancestors[0] is not weights:
            self._ancestors = weights, _count_ancestors([run.trace for run in self.runs], weights)
        return self._ancestors[1][name]

    def is_recorded(self, base: str) -> bool:
        return base in self.runs[0].common.recorded

    @functools.cached_property
    def _families(self) -> dict[str, dict[Name, None]]:
        return families_of(self.columns)

    def returned(self) -> NDArray[Any]:
        return as_array([deep_copy(run.returned) for run in self.runs])

    def accumulated(self, name: str) -> NDArray[Any]:
        return as_array([run.varinfo().accumulated(name) for run in self.runs])


def values_along(paths: Paths, slots: Slots) -> Iterator[dict[Name, Any]]:
    """The sites of each of these particles, also those with no name, with Python's own numbers.

    A dict takes ten times the memory of arrays, so each is made only when its turn comes.
    """
    names = [*paths.names(), *paths.names(UNNAMED)][::-1]
    batch = max(_VALUES_AT_ONCE // max(len(names), 1), 1)
    for start in range(0, len(slots), batch):
        wanted, turns = np.unique(slots[start : start + batch], return_inverse=True)
        common, optional = [], [list[tuple[Name, Any]]() for _ in wanted]
        columns = (
            paths.picked(names, wanted)
            if isinstance(paths, Replayable)
            else (paths.column(name).pick(wanted) for name in names)
        )
        for name, (having, values) in zip(names, columns, strict=True):
            read = values.item if values.ndim == 1 else values.__getitem__
            if len(values) == len(wanted):
                common.append((name, read))
                continue
            for row, turn in enumerate(having.tolist()):
                optional[turn].append((name, read(row)))
        for turn in turns.tolist():
            yield {name: read(turn) for name, read in common} | dict(optional[turn])


def trace_columns(traces: list[Link], hidden: str | None = None) -> dict[Name, SiteColumn]:
    """Walks back along all traces at once, and reads a link that they share only once.

    It gives the sites under one `hidden` base, or else all that are not hidden.
    """
    pieces: defaultdict[Name, list[SiteColumn]] = defaultdict(list)
    slots = np.arange(len(traces))
    # The particle `slots[i]` has reached the link `frontier[at[i]]`.
    frontier, at = traces, slots
    while len(slots):
        frontier = [_next_wanted(link, hidden) for link in frontier]
        distinct = {id(link): link for link in frontier if link is not None}
        if len(distinct) < len(frontier):
            position = dict(zip(distinct, range(len(distinct)), strict=True))
            at = np.array([position.get(id(link), -1) for link in frontier])[at]
            frontier = list(distinct.values())
            if at.min() < 0:
                slots, at = slots[at >= 0], at[at >= 0]
        for name, column in _group_by_name(frontier, slots, at):
            pieces[name].append(column)
        frontier = [link[0] for link in frontier]
    return {name: joined(pieces[name]) for name in reversed(pieces)}


def _next_wanted(link: Link, hidden: str | None) -> Link:
    while link is not None and (link[1][0] if is_hidden(link[1]) else None) != hidden:
        link = link[0]
    return link


def effective_number(shares: Array) -> float:
    """Infinite if they are all zero, as then nothing rests on them."""
    top = shares.max(initial=0.0)
    return float((shares / top).sum() ** 2 / ((shares / top) ** 2).sum()) if top else math.inf


def distinct_draws(column: SiteColumn, weights: Array) -> float | None:
    """The effective number of distinct values, if they are continuous and so were drawn apart."""
    values = column.values.reshape(len(column.slots), -1)[:, :1]
    if values.dtype.kind != "f" or (values == np.floor(values)).all():
        return None
    members = np.unique(values, return_inverse=True)[1].ravel()
    return effective_number(np.asarray(np.bincount(members, weights[column.slots]), float))


def _count_ancestors(traces: list[Link], weights: Array) -> dict[Name, float]:
    totals: dict[int, float] = {id(None): 0.0}
    ordered: list[Link] = []  # Each link comes after the one that it follows.
    for trace, weight in zip(traces, weights.tolist(), strict=True):
        fresh = list(itertools.takewhile(lambda link: id(link) not in totals, links(trace)))
        totals.update(dict.fromkeys(map(id, fresh), 0.0))
        totals[id(trace)] += weight
        ordered += reversed(fresh)
    shares: defaultdict[Name, list[float]] = defaultdict(list)
    for link in reversed(ordered):
        totals[id(link[0])] += totals[id(link)]
        shares[link[1]].append(totals[id(link)])
    return {name: effective_number(np.array(own)) for name, own in shares.items()}


def columns_of(rows: Sequence[Sequence[tuple[Name, Any]]]) -> dict[Name, SiteColumn]:
    """Columns from the names and values of each particle."""
    found: defaultdict[Name, list[tuple[int, Any]]] = defaultdict(list)
    for slot, row in enumerate(rows):
        for name, value in row:
            if value is not Withheld:
                found[name].append((slot, value))
    return {
        name: SiteColumn(
            np.array([slot for slot, _ in pairs]), as_array([value for _, value in pairs])
        )
        for name, pairs in found.items()
    }


def as_array(values: list[Any]) -> NDArray[Any]:
    """Numbers of one shape as a numeric array, with NaN for None; anything else as objects."""
    present = [value for value in values if value is not None]
    try:
        array = np.array(present)
    except ValueError:  # Their shapes differ.
        array = np.empty(0, object)
    if not present or array.dtype.kind not in "biufc":
        return np.fromiter(values, object, len(values))
    if len(present) == len(values):
        return array
    return SiteColumn(np.flatnonzero([value is not None for value in values]), array).spread(
        len(values)
    )


def _group_by_name(links: list[Link], slots: Slots, at: Slots) -> list[tuple[Name, SiteColumn]]:
    members: defaultdict[Name, list[int]] = defaultdict(list)
    for index, link in enumerate(links):
        if link[2] is not Withheld:
            members[link[1]].append(index)
    if [len(indices) for indices in members.values()] == [len(links)]:
        return [(links[0][1], SiteColumn(slots, as_array([link[2] for link in links])[at]))]
    group, rank = np.full(len(links), len(members)), np.zeros(len(links), np.intp)
    for number, indices in enumerate(members.values()):
        group[indices], rank[indices] = number, np.arange(len(indices))
    order = np.argsort(group[at], kind="stable")
    bounds = np.searchsorted(group[at][order], np.arange(len(members) + 1))
    columns = []
    for number, (name, indices) in enumerate(members.items()):
        chosen = order[bounds[number] : bounds[number + 1]]
        values = as_array([links[index][2] for index in indices])
        columns.append((name, SiteColumn(slots[chosen], values[rank[at[chosen]]])))
    return columns


def joined(pieces: list[SiteColumn]) -> SiteColumn:
    if len(pieces) == 1:
        return pieces[0]
    slots = np.concatenate([piece.slots for piece in pieces])
    order = np.argsort(slots)
    return SiteColumn(slots[order], concatenated([piece.values for piece in pieces])[order])


def concatenated(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    """The rows of all, as objects if they differ in shape."""
    if len({(array.shape[1:], array.dtype == object) for array in arrays}) == 1:
        return np.concatenate(arrays)
    return as_array([value for array in arrays for value in array])


def families_of(names: Collection[Name]) -> dict[str, dict[Name, None]]:
    """The names under each base, in their order."""
    families: dict[str, dict[Name, None]] = {}
    for name in names:
        families.setdefault(base_of(name), {})[name] = None
    return families
