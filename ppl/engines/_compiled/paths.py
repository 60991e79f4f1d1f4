"""The paths of a compiled population. A name's values are computed when they are first read."""

import copy
import functools
import sys
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators import (
    HIDDEN,
    TERMS,
    UNNAMED,
    Index,
    LogLikelihood,
    LogPrior,
    Name,
    Values,
    base_of,
    format_name,
    is_hidden,
    near_names,
)
from ppl.compiler import CompiledModel, ParticleState, TracedSite
from ppl.engines._compiled.renewal import renewing
from ppl.engines._compiled.tracing import Tracing, taken_along, tasks_along
from ppl.engines._tasks.engine import TaskEngine
from ppl.errors import ModelError
from ppl.modeling import current, reading
from ppl.numerics import Array
from ppl.particles import (
    Ancestry,
    Generation,
    SiteColumn,
    SiteSeries,
    Slots,
    Span,
    Taken,
    TracedPaths,
    ancestor_lanes,
    as_array,
    concatenated,
    effective_number,
    joined,
    labels_in_order,
    taken_from_columns,
)
from ppl.tasks import deep_copy

_TYPES = {"f": np.float64, "i": np.int64, "b": np.bool_}


class Piece(NamedTuple):
    """The values of one name in one generation, once for each ancestor of the survivors."""

    generation: int
    # None for all.
    lanes: Slots | None
    # None for a conditioned or fixed draw.
    values: NDArray[Any] | None


class CompiledPaths:
    """See `Paths` for the meaning of each method."""

    def __init__(
        self,
        compiled: CompiledModel,
        tasks: TaskEngine,
        ancestry: Ancestry,
        end: ParticleState | None,
    ) -> None:
        """`end` is the state that the ancestry leads to, if it is at hand."""
        self._compiled, self._tasks, self._ancestry = compiled, tasks, ancestry
        self._fed, self._size, self._end = current.fed, ancestry.size, ancestry.end
        self._observations = None if end is None else self._count_observations(end)
        self.pinned = compiled.common.pinned()
        self.pseudo = compiled.common.pseudo
        self._records = [
            s.pattern for s in compiled.program.sites if s.pattern and s.layout and not s.is_draw
        ]
        self._families: dict[str | None, dict[Name, list[Piece]]] = {}
        self._labels: dict[str, Sequence[Index]] = {}
        self._task_paths: TracedPaths | None = None
        self._accumulators = [LogPrior.name, LogLikelihood.name, Values.name]
        self._accumulators += [plugin.name for plugin in compiled.plugins]
        # After pickling: what each accumulator holds, and under None what the model returned.
        self._stored: dict[str | None, NDArray[Any]] = {}
        self._merged: list[list[Span]] = []
        self._lock = threading.RLock()
        # The last answers of `_lanes` and `_lane_weights`.
        self._cursor: tuple[int, Slots] = -1, np.empty(0, np.intp)
        self._weights: tuple[Array, list[Array]] | None = None

    @property
    @renewing
    def observations(self) -> int:
        if self._observations is None:
            with reading(self._fed):
                self._observations = self._count_observations(self._tracing().finished().state)
        return self._observations

    @renewing
    def names(self, base: str | None = None) -> Collection[Name]:
        with self._lock:
            if base not in self._families and None in self._families and base not in HIDDEN:
                every = self._families[None].items()
                self._families[base] = {name: p for name, p in every if base_of(name) == base}
            elif base not in self._families:
                with reading(self._fed):
                    self._families[base] = self._trace(base)
            return self._families[base]

    def labels(self, base: str) -> Sequence[Index]:
        with self._lock, reading(self._fed):
            if base not in self._labels:
                self._labels[base] = labels_in_order(
                    self.names(base), lambda n: self.column(n).slots, self._size, self._names_along
                )
            return self._labels[base]

    def column(self, name: Name) -> SiteColumn:
        return joined([self._spread(piece) for piece in reversed(self._pieces(name))])

    def picked(self, names: Sequence[Name], slots: Slots) -> Iterator[SiteColumn]:
        lanes = ancestor_lanes(self._generations, slots)
        for pieces in map(self._pieces, names):
            yield joined([self._own(piece).pick(lanes[piece.generation]) for piece in pieces])

    def weighted(self, name: Name, weights: Array) -> tuple[SiteColumn, Array]:
        pieces = self._pieces(name)
        if len(pieces) == 1:
            return self._own(pieces[0]), self._lane_weights(weights)[pieces[0].generation]
        values = concatenated([self._own(piece).values for piece in pieces])
        return SiteColumn(np.arange(len(values)), values), self._shares(pieces, weights)

    def ancestors(self, name: Name, weights: Array) -> float:
        return effective_number(self._shares(self._pieces(name), weights))

    def is_recorded(self, base: str) -> bool:
        return any(pattern.has_base(base) for pattern in self._records)

    @renewing
    def returned(self) -> NDArray[Any]:
        if self._stored:
            return copy.deepcopy(self._stored[None])
        sites = [site for site in self._compiled.program.sites if site.pattern is None]
        columns, has_objects = [], False
        with reading(self._fed):
            found = [(number, own) for number, series in self._tracing(sites) for own in series]
        for number, (*_, lanes, values) in reversed(found):
            if isinstance(values, list):
                values, has_objects = np.fromiter(values, object, len(values)), True
            columns.append(self._spread(Piece(number, lanes, values)))
        if columns and not has_objects and (whole := joined(columns)).values.dtype != object:
            return whole.spread(self._size)
        objects: list[Any] = [None] * self._size
        for column in columns:
            for slot, value in zip(column.slots.tolist(), column.values, strict=True):
                objects[slot] = deep_copy(value)
        return as_array(objects)

    @renewing
    def accumulated(self, name: str) -> NDArray[Any]:
        if name not in self._accumulators:
            raise KeyError(
                f"there is no accumulator {name!r}{near_names(name, self._accumulators)}"
            )
        if self._stored:
            return copy.deepcopy(self._stored[name])
        totals = [LogLikelihood.name, LogPrior.name]
        with self._lock, reading(self._fed):
            if name in totals:
                return np.array(
                    self._tracing(has_totals=True).finished().totals[totals.index(name)]
                )
            if self._task_paths is None:
                tasks = tasks_along(self._compiled, self._ancestry, self._tasks, 0, True)
                self._task_paths = tasks.paths()
            return self._task_paths.accumulated(name)

    @renewing
    def taken(self, slots: Slots, steps: int | None, bases: Collection[str] | None) -> list[Taken]:
        if self._stored:
            if steps is not None and steps < self._end:
                raise TypeError("a result that was pickled does not know the steps of its draws")
            return [taken_from_columns(self, slots, bases, self._end)]
        (some := self._ancestry.copy()).branch(slots, 0)
        if steps is not None:
            some.cut(steps)
        with reading(self._fed):
            return [taken_along(self._compiled, some, bases)]

    def __getstate__(self) -> dict[str, Any]:
        """With all values worked out, since another process may have other code or constants."""
        for base in dict.fromkeys(base_of(n) for n in self.names() if not isinstance(n, str)):
            self.labels(base)
        self.names(UNNAMED)
        stored = {
            name: self.accumulated(name) for name in self._accumulators if name != Values.name
        }
        state = {"_generations": self._generations, "_observations": self.observations}
        state |= {"_stored": stored | {None: self.returned()}, "_accumulators": list(stored)}
        dropped = "_compiled", "_tasks", "_ancestry", "_merged", "_task_paths", "_lock", "_fed"
        return vars(self) | dict.fromkeys(dropped) | state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def _catch_up(self) -> None:
        self._compiled = self._compiled.latest()

    def _groups(self) -> list[list[Span]]:
        with self._lock:
            self._merged = self._merged or self._ancestry.merged()
        return self._merged

    @functools.cached_property
    def _generations(self) -> list[Generation]:
        """One for each group, with only its size and its parents."""
        return [Generation(*spans[0][0][:3]) for spans in self._groups()]

    def _tracing(self, sites: Sequence[TracedSite] = (), **options: Any) -> Tracing:
        return Tracing(self._compiled, self._groups(), sites, **options)

    def _count_observations(self, end: ParticleState) -> int:
        return int(self._compiled.read(end, self._compiled.program.tallies.scored).max())

    def _sites_of(self, base: str | None) -> list[TracedSite]:
        sites = self._compiled.program.sites
        if base is None:
            return [s for s in sites if s.pattern and s.pattern.is_named]
        return [s for s in sites if s.pattern and s.pattern.has_base(base)]

    def _pieces(self, name: Name) -> list[Piece]:
        base = None if None in self._families and not is_hidden(name) else base_of(name)
        self.names(base)
        return self._families[base][name]

    def _trace(self, base: str | None) -> dict[Name, list[Piece]]:
        sites = self._sites_of(base)
        found: defaultdict[Name, list[Piece]] = defaultdict(list)
        # Names such as f"x{t}" come in the order of a run only if that is traced step by step.
        most_steps = 1 if any(s.pattern and s.pattern.fields for s in sites) else sys.maxsize
        options = {"most_steps": most_steps, "has_totals": base == TERMS}
        for number, found_series in self._tracing(sites, **options) if sites else ():
            for series in found_series:
                if base in (None, series.base):
                    self._add_pieces(found, number, series)
        for name, pieces in reversed(found.items()):
            if len(pieces) > 1 and base not in HIDDEN:
                slots = np.concatenate([self._spread(piece).slots for piece in reversed(pieces)])
                self._refuse_repeat(name, np.flatnonzero(np.bincount(slots) > 1))
        drawn = {
            name: [p for p in pieces if p.values is not None] for name, pieces in found.items()
        }
        return {name: pieces for name, pieces in drawn.items() if pieces}

    def _add_pieces(self, found: dict[Name, list[Piece]], number: int, series: SiteSeries) -> None:
        size = self._generations[number].size
        may_repeat = not self._compiled.program.has_distinct_names
        for name, (lanes, values) in series.by_name():
            if may_repeat and len(repeats := lanes[1:][lanes[1:] == lanes[:-1]]):
                self._refuse_repeat(name, self._spread(Piece(number, repeats[:1], None)).slots)
            found[name].append(Piece(number, None if len(lanes) == size else lanes, values))

    def _refuse_repeat(self, name: Name, slots: Slots) -> None:
        if len(slots):
            self._names_along(slots[:1])  # It raises the error, with the user's line.
            raise ModelError(f"the name {format_name(name)} is used twice in one run")

    def _names_along(self, slots: Slots) -> list[list[Name]]:
        """From tasks, since each site in a kernel has a buffer of its own."""
        some = self._ancestry.copy()
        some.branch(slots, 0)
        tasks = tasks_along(self._compiled, some, self._tasks, 0, False)
        return tasks.paths().names_along(np.arange(len(slots)))

    def _own(self, piece: Piece) -> SiteColumn:
        size = self._generations[piece.generation].size
        lanes = np.arange(size) if piece.lanes is None else piece.lanes
        return SiteColumn(
            lanes, np.empty((len(lanes), 0)) if piece.values is None else piece.values
        )

    def _spread(self, piece: Piece) -> SiteColumn:
        size = self._generations[piece.generation].size
        return self._own(piece).select(self._lanes(piece.generation), size)

    def _lanes(self, generation: int) -> Slots:
        """Each survivor's ancestor in a generation. It is quickest to ask for later ones first."""
        at, lanes = self._cursor
        if at < generation:
            at, lanes = len(self._generations) - 1, np.arange(self._size)
        for later in self._generations[at:generation:-1]:
            lanes = lanes if later.parents is None else later.parents[lanes]
        self._cursor = generation, lanes
        return lanes

    def _shares(self, pieces: list[Piece], weights: Array) -> Array:
        """The weight behind each of their values."""
        totals = self._lane_weights(weights)
        return np.concatenate([totals[p.generation][self._own(p).slots] for p in pieces])

    def _lane_weights(self, weights: Array) -> list[Array]:
        """For each generation, the total weight of each lane's descendants."""
        known = self._weights
        if known is None or known[0] is not weights:
            totals: list[Any] = [weights]
            for _, _, parents, *_ in self._generations[:0:-1]:
                totals.append(totals[-1] if parents is None else np.bincount(parents, totals[-1]))
            known = self._weights = weights, totals[::-1]
        return known[1]


class GivenPaths(CompiledPaths):
    """Its draws are given. The model runs only for what those do not tell."""

    def __init__(self, compiled: CompiledModel, tasks: TaskEngine, ancestry: Ancestry) -> None:
        """No line splits, and the offers of each generation hold all its draws."""
        super().__init__(compiled, tasks, ancestry, None)
        if not compiled.program.has_distinct_names:
            self.names()  # Two sites of one name would have taken one offer; this refuses them.

    def _trace(self, base: str | None) -> dict[Name, list[Piece]]:
        sites, program = self._sites_of(base), self._compiled.program
        if not (program.has_distinct_names and all(site.is_draw for site in sites)):
            return super()._trace(base)
        found: dict[Name, list[Piece]] = {}
        for generation in self._ancestry.generations:
            for offer in generation.offers.offers if generation.offers else ():
                for site_type, whole in offer.choices.families.items():
                    is_wanted = (
                        site_type.base != UNNAMED if base is None else site_type.base == base
                    )
                    for row, index in enumerate(whole.indices.tolist() if is_wanted else ()):
                        family = whole.at(row)
                        values: Any = family.values.astype(_TYPES[site_type.kind], copy=False)
                        lanes = None if family.is_present.all() else family.is_present.nonzero()[0]
                        piece = Piece(0, lanes, values if lanes is None else values[lanes])
                        found.setdefault(site_type.name(index), []).append(piece)
        return found

    def _spread(self, piece: Piece) -> SiteColumn:
        return self._own(piece)
