"""The draws of some rows of a result, for other runs to take."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators import UNNAMED, Link, Name, base_of, encoded
from ppl.modeling import ANY_LAW, MOST_EXACT, Choices, Family, SiteType
from ppl.numerics import Array
from ppl.particles._ancestry import Ancestry, Generation, SiteSeries, ancestor_lanes
from ppl.particles._latest_paths import LatestPaths
from ppl.particles._past import Past
from ppl.particles._paths import Paths, Replayable, Slots, TracedPaths


class Taken(NamedTuple):
    # Its generations have their draws, and the last has a lane for each row.
    ancestry: Ancestry
    # Of each row over those steps; NaN where that is not known.
    log_likelihood: Array
    log_prior: Array

    def lineages(self, lanes: Slots, first: int = 0) -> list[Slots]:
        """For each generation from the `first` on, the ancestors of these last lanes."""
        return ancestor_lanes(self.ancestry.generations[first:], lanes)

    def series(self) -> Iterator[SiteSeries]:
        return (own for g in self.ancestry.generations for own in g.draws if len(own.lanes))

    def values(self, lane: int) -> dict[Name, Any]:
        """Those of one row, with Python's own numbers."""
        values: dict[Name, Any] = {}
        lineages = self.lineages(np.array([lane]))
        for generation, (own,) in zip(self.ancestry.generations, lineages, strict=True):
            for series in generation.draws:
                rows = np.flatnonzero(series.lanes == own)
                names = series.indices[series.counts.cumsum().searchsorted(rows, "right")]
                found = series.values[rows]
                values |= zip(
                    series.names(names), found.tolist() if found.ndim == 1 else found, strict=True
                )
        return values

    def only(self, is_kept: Callable[[Name], bool]) -> "Taken":
        def rest(series: SiteSeries) -> SiteSeries:
            flags = np.array(list(map(is_kept, series.names(series.indices))), np.bool_)
            rows = flags.repeat(series.counts)
            parts = series.indices[flags], series.counts[flags], series.lanes[rows]
            return SiteSeries(series.base, *parts, series.values[rows])

        generations = [g._replace(draws=[*map(rest, g.draws)]) for g in self.ancestry.generations]
        return self._replace(ancestry=Ancestry(generations, self.ancestry.end))


def taken_from(
    paths: Paths, slots: Slots, steps: int | None, bases: Collection[str] | None
) -> list[Taken]:
    """Of these rising slots, in one or more parts: the draws of the first `steps`, under `bases`.

    None stands for all.
    """
    if isinstance(paths, Replayable):
        return paths.taken(slots, steps, bases)
    if not isinstance(paths, TracedPaths):
        return [taken_from_columns(paths, slots, bases, 0)]
    runs = [paths.runs[slot] for slot in slots]
    last = max(run.rng.step for run in runs)
    end = last + 1 if steps is None else min(steps, last + 1)
    traces = [_before(run.trace, end) for run in runs]
    totals = np.array([(run.log_likelihood, run.log_prior) for run in runs]).T
    ancestry = Past.of_traces(traces, end, totals[0]).ancestry
    generations = [
        g._replace(draws=[own for own in g.draws if bases is None or own.base in bases])
        for g in ancestry.generations
    ]
    return [Taken(Ancestry(generations, end), *(totals if end >= last else totals * np.nan))]


def taken_from_columns(
    paths: Paths, slots: Slots, bases: Collection[str] | None, end: int
) -> Taken:
    """For paths that do not tell the steps of their draws, or who shares them."""
    totals = (paths.accumulated(name)[slots] for name in ("log_likelihood", "log_prior"))
    return Taken(Ancestry([draws_in(paths, slots, bases)], end), *totals)


def draws_in(paths: Paths, slots: Slots, bases: Collection[str] | None) -> Generation:
    """Those of these slots, as one generation."""
    draws, names = [], [*paths.names(), *paths.names(UNNAMED)]
    if isinstance(paths, LatestPaths):  # Under their own indices.
        names = list(paths.sites.names())
    for name in reversed(names):
        base = base_of(name)
        if (bases is None or base in bases) and not paths.is_recorded(base):
            lanes, values = paths.column(name).pick(slots)
            indices, counts = np.array([encoded(name)], np.int64), np.array([len(lanes)])
            draws.append(SiteSeries(base, indices, counts, lanes, values))
    return Generation(0, len(slots), None, draws=draws[::-1])


def choices_in(generation: Generation) -> Choices:
    """Its draws, to offer to its lanes."""
    found: defaultdict[SiteType, list[Family]] = defaultdict(list)
    for base, indices, counts, lanes, whole in generation.draws:
        assert base is not None
        places = (generation.size * np.arange(len(counts))).repeat(counts) + lanes
        for own, values in _by_type(whole) if len(lanes) else ():
            family = Family.blank(indices, generation.size, values)
            # One index is quicker than a row and a lane.
            family.values.reshape(family.log_density.size, *values.shape[1:])[places[own]] = values
            family.log_density.reshape(-1)[places[own]] = 0.0
            kind = values.dtype.kind.replace("u", "i")
            found[SiteType(base, indices.shape[1], values.shape[1:], kind, ANY_LAW)].append(family)
    # A site may so have several rows. Each lane finds the one that it has.
    families = {
        key: own[0] if len(own) == 1 else Family(*map(np.concatenate, zip(*own, strict=True)))
        for key, own in found.items()
    }
    return Choices(generation.size, families)


def _before(link: Link, step: int) -> Link:
    while link is not None and (link[4] is None or link[4] >= step):
        link = link[0]
    return link


def _by_type(values: NDArray[Any]) -> list[tuple[Any, NDArray[Any]]]:
    """The positions of the values of each type and shape, and those as an array.

    What a float cannot hold stays an object.
    """
    if _is_exact(values):
        return [(slice(None), values)]
    items = np.fromiter(values.tolist() if values.ndim == 1 else values, object, len(values))
    found: defaultdict[Any, list[int]] = defaultdict(list)
    for position, item in enumerate(items):
        is_number = isinstance(item, int | float | np.number | np.bool_) or type(item) is np.ndarray
        is_plain = is_number and _is_exact(array := np.asarray(item))
        found[(array.dtype, array.shape) if is_plain else None].append(position)
    return [
        (own, np.array(items[own].tolist()) if key else items[own]) for key, own in found.items()
    ]


def _is_exact(values: NDArray[Any]) -> bool:
    kind = values.dtype.kind
    return kind in "bf" or (kind in "iu" and np.abs(values).max(initial=0) <= MOST_EXACT)
