"""The paths of a compiled population. A name's values are computed when they are first read."""

import copy
import threading
from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators import LogLikelihood
from ppl.accumulators._likelihood import LogPrior
from ppl.accumulators._names import Name, base_of, format_name, near_names
from ppl.accumulators._values import Values
from ppl.compiler._compiled import CompiledModel, State
from ppl.compiler._purposes.tracing import TracedSite
from ppl.errors import ModelError
from ppl.modeling._stream import current, reading
from ppl.numerics import Array
from ppl.results._paths import (
    Column,
    Slots,
    StepTable,
    TracedPaths,
    as_array,
    effective_number,
    joined,
)
from ppl.smc._lineage import Lineage
from ppl.smc._replay import as_tasks, column_of, replay
from ppl.tasks._duplicate import deep_copy


class Piece(NamedTuple):
    """The values of one name in one epoch, once for each ancestor of the survivors."""

    epoch: int
    # None for all.
    lanes: Slots | None
    # None for a conditioned or fixed draw.
    values: NDArray[Any] | None


class ReplayedPaths:
    """See `Paths` for the meaning of each method."""

    def __init__(self, compiled: CompiledModel, lineage: Lineage, end: State | None) -> None:
        """`end` is the state that the lineage leads to, if it is at hand."""
        self._compiled, self._lineage, self._fed = compiled, lineage, current.fed
        self._observations = None if end is None else self._count_observations(end)
        self.pinned = compiled.ledger.pinned()
        self.has_pseudo_likelihood = compiled.ledger.has_pseudo_likelihood
        self._size = lineage.size
        self._families: dict[str | None, dict[Name, list[Piece]]] = {}
        self._tasks: TracedPaths | None = None
        self._is_pruned = False
        self._lock = threading.RLock()
        # The last answers of `_lanes` and `_lane_weights`.
        self._cursor: tuple[int, Slots] | None = None
        self._weights: tuple[Array, list[Array]] | None = None

    @property
    def observations(self) -> int:
        if self._observations is None:
            end = self._compiled.start(1)
            with reading(self._fed):
                for _, outcome, _ in replay(self._compiled, self._pruned(), ()):
                    end = outcome.state
            self._observations = self._count_observations(end)
        return self._observations

    def names(self, base: str | None = None) -> Collection[Name]:
        with self._lock:
            if base not in self._families:
                with reading(self._fed):
                    self._families[base] = self._trace(base)
            return self._families[base]

    def column(self, name: Name) -> Column:
        return joined([self._spread(piece) for piece in reversed(self._pieces(name))])

    def weighted(self, name: Name, weights: Array) -> tuple[Column, Array]:
        first, *others = self._pieces(name)
        if others:
            return self.column(name), weights
        return self._own(first), self._lane_weights(weights)[first.epoch]

    def ancestors(self, name: Name, weights: Array) -> float:
        pieces, totals = self._pieces(name), self._lane_weights(weights)
        shares = [totals[piece.epoch][self._own(piece).slots] for piece in pieces]
        return effective_number(np.concatenate(shares))

    def returned(self) -> NDArray[Any]:
        with reading(self._fed):
            return self._replay_returned()

    def accumulated(self, name: str) -> NDArray[Any]:
        with reading(self._fed):
            return self._replay_accumulated(name)

    def log_likelihood_by_step(self, slots: Slots) -> StepTable | None:
        compiled, lineage = self._compiled, self._pruned()
        lanes = [slots]
        for epoch in lineage.epochs[:0:-1]:
            lanes.append(lanes[-1] if epoch.parents is None else epoch.parents[lanes[-1]])
        gains, route = [], []
        with reading(self._fed):
            for index, outcome, _ in replay(compiled, lineage, (), wants_gains=True):
                own, program = lanes[-1 - index], compiled.program
                for var in program.place, program.tallies.scored:
                    values = compiled.read(outcome.state, var)[0]
                    if np.ptp(values := values[own] if len(values) > 1 else values):
                        return None
                    route.append(int(values[0]))
                gains.append(outcome.gains[0][own])
        return StepTable(tuple(route), np.reshape(gains, (len(gains), len(slots))).T)

    def _replay_returned(self) -> NDArray[Any]:
        sites = [site for site in self._compiled.program.sites if site.pattern is None]
        columns, has_objects = [], False
        for index, _, visits in replay(self._compiled, self._pruned(), sites):
            for _, lanes, values in visits:
                if isinstance(values, list):
                    values, has_objects = np.fromiter(values, object, len(values)), True
                columns.append(self._spread(Piece(index, lanes, values)))
        if columns and not has_objects and (whole := joined(columns)).values.dtype != object:
            return whole.spread(self._size)
        objects: list[Any] = [None] * self._size
        for column in columns:
            for slot, value in zip(column.slots.tolist(), column.values, strict=True):
                objects[slot] = deep_copy(value)
        return as_array(objects)

    def _replay_accumulated(self, name: str) -> NDArray[Any]:
        compiled, lineage = self._compiled, self._pruned()
        if name in (LogLikelihood.name, LogPrior.name):
            totals, at = np.zeros(lineage.epochs[0].size), 0
            for index, outcome, _ in replay(compiled, lineage, (), wants_gains=True):
                if index > at and (parents := lineage.epochs[at := index].parents) is not None:
                    totals = totals[parents]
                totals += outcome.gains[2 if name == LogPrior.name else 0]
            return np.asarray(totals[self._lanes(at)])
        known = [Values.name, *(plugin.name for plugin in compiled.plugins)]
        if name not in known:
            hint = near_names(name, [LogPrior.name, LogLikelihood.name, *known])
            raise KeyError(f"there is no accumulator {name!r}{hint}")
        if self._tasks is None:
            self._tasks = as_tasks(compiled, lineage, 0, compiled.plugins).paths()
        return self._tasks.accumulated(name)

    def __reduce__(self) -> tuple[Any, ...]:
        """With all values worked out, since another process may have other code or constants."""
        names = [LogPrior.name, LogLikelihood.name, *(p.name for p in self._compiled.plugins)]
        self.names()
        state = vars(self) | {"_compiled": None, "_lock": None, "_tasks": None, "_fed": None}
        state["_observations"] = self.observations
        state |= {"_returned": self.returned(), "_totals": {n: self.accumulated(n) for n in names}}
        return _StoredPaths, (state,)

    def _count_observations(self, end: State) -> int:
        return int(self._compiled.read(end, self._compiled.program.tallies.scored).max())

    def _sites_of(self, base: str | None) -> list[TracedSite]:
        sites = self._compiled.program.sites
        return [s for s in sites if s.pattern and (base is None or s.pattern.has_base(base))]

    def _pruned(self) -> Lineage:
        with self._lock:
            if not self._is_pruned:
                self._lineage.prune()
                self._is_pruned = True
        return self._lineage

    def _pieces(self, name: Name) -> list[Piece]:
        base = None if None in self._families else base_of(name)
        self.names(base)
        return self._families[base][name]

    def _trace(self, base: str | None) -> dict[Name, list[Piece]]:
        if None in self._families:
            return {name: p for name, p in self._families[None].items() if base_of(name) == base}
        sites = self._sites_of(base)
        found: defaultdict[Name, list[Piece]] = defaultdict(list)
        lineage = self._pruned()
        for index, _, visits in replay(self._compiled, lineage, sites) if sites else ():
            for visit in visits:
                if visit.name is None or base not in (None, base_of(visit.name)):
                    continue
                repeats = np.flatnonzero(np.bincount(visit.slots) > 1)
                if len(repeats):
                    self._refuse_repeat(
                        visit.name, self._spread(Piece(index, repeats[:1], None)).slots
                    )
                lanes = None if len(visit.slots) == lineage.epochs[index].size else visit.slots
                values = None if visit.values is None else column_of(visit).values
                found[visit.name].append(Piece(index, lanes, values))
        for name, pieces in reversed(found.items()):
            if len(pieces) > 1:
                slots = np.concatenate([self._spread(piece).slots for piece in reversed(pieces)])
                self._refuse_repeat(name, np.flatnonzero(np.bincount(slots) > 1))
        drawn = {
            name: [p for p in pieces if p.values is not None] for name, pieces in found.items()
        }
        return {name: pieces for name, pieces in drawn.items() if pieces}

    def _refuse_repeat(self, name: Name, slots: Slots) -> None:
        if len(slots):
            alone = self._lineage.copy()
            alone.branch(slots[:1], 0)
            alone.prune()
            as_tasks(self._compiled, alone, 0, ())  # It raises the error, with the user's line.
            raise ModelError(f"the name {format_name(name)} is used twice in one run")

    def _own(self, piece: Piece) -> Column:
        size = self._lineage.epochs[piece.epoch].size
        lanes = np.arange(size) if piece.lanes is None else piece.lanes
        return Column(lanes, np.empty((len(lanes), 0)) if piece.values is None else piece.values)

    def _spread(self, piece: Piece) -> Column:
        size = self._lineage.epochs[piece.epoch].size
        return self._own(piece).select(self._lanes(piece.epoch), size)

    def _lanes(self, epoch: int) -> Slots:
        """Each survivor's ancestor in an epoch. It is quickest to ask for later epochs first."""
        epochs, cursor = self._lineage.epochs, self._cursor
        at, lanes = (
            cursor if cursor and cursor[0] >= epoch else (len(epochs) - 1, np.arange(self._size))
        )
        for later in epochs[at:epoch:-1]:
            lanes = lanes if later.parents is None else later.parents[lanes]
        self._cursor = epoch, lanes
        return lanes

    def _lane_weights(self, weights: Array) -> list[Array]:
        """For each epoch, the total weight of each lane's descendants."""
        known = self._weights
        if known is None or known[0] is not weights:
            totals: list[Any] = [weights]
            for epoch in self._lineage.epochs[:0:-1]:
                totals.append(
                    totals[-1] if epoch.parents is None else np.bincount(epoch.parents, totals[-1])
                )
            known = self._weights = weights, totals[::-1]
        return known[1]


class _StoredPaths(ReplayedPaths):
    """What a pickle of the paths comes back as."""

    _returned: NDArray[Any]
    _totals: dict[str, NDArray[Any]]

    def __init__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def returned(self) -> NDArray[Any]:
        return copy.deepcopy(self._returned)

    def accumulated(self, name: str) -> NDArray[Any]:
        if name not in self._totals:
            raise KeyError(f"there is no accumulator {name!r}{near_names(name, self._totals)}")
        return copy.deepcopy(self._totals[name])

    def __reduce__(self) -> tuple[Any, ...]:
        return _StoredPaths, (vars(self) | {"_lock": None},)
