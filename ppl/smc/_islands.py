"""Filters that run apart, and are resampled now and then by their evidence (Vergé et al., 2015)."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from ppl._checks import check_count
from ppl.accumulators import Plugins
from ppl.engines import Engine, Kept
from ppl.errors import DegeneracyError
from ppl.filtering import Figures, Filter, Progress, Resampling
from ppl.modeling import Model
from ppl.numerics import Array, derive_key
from ppl.particles import JoinedPaths, Weights, choose_ancestors, systematic
from ppl.results import Kind, Result
from ppl.running import Sampler, SamplerState, ThreadedJobs, Workers, copied
from ppl.storage import ReadContext, Saved

MOST_ISLANDS, MOST_IN_ALL = 10_000, 50_000_000
# The steps between exchanges. They double while the islands' log evidence over them has a variance
# below the first figure, and halve above the second.
_SHORTEST, _LONGEST, _CALM, _ROUGH = 4, 4096, 0.25, 1.0


class IslandOrder(NamedTuple):
    size: int
    # That of the slot, so that the copies of one island go different ways.
    key: int
    steps: int = 0

    def place(self, engine: Engine, island: Filter | None) -> Filter:
        """In this slot: the island, or a new one."""
        resampling = Resampling.of(self.key, self.size / 2)
        if island is None:
            return Filter.begin(engine.start(self.size, self.key), resampling)
        if island.resampling != resampling:
            island.resampling = resampling
            island.population.steer(None, key=self.key)
        return island


class IslandReport(NamedTuple):
    """An island's figures for each step of one order, the stretch after its last included."""

    increments: Array
    ess: Array
    observations: int
    # Why it has no weight left.
    death: str | None


def advance_island(
    engine: Engine, ancestor: Filter | None, order: IslandOrder
) -> tuple[Filter | None, IslandReport]:
    """One that has ended adds nothing, and one that has died adds -inf."""
    island, steps = order.place(engine, ancestor), order.steps
    increments, ess, taken, death = np.zeros(steps), np.ones(steps), 0, None
    while taken < steps and not island.is_over:
        if (progress := island.advance(steps - taken)) is None:
            increments[taken:], death = -math.inf, str(island.degeneracy())
            island.population.close()
            break
        own = slice(taken, taken + len(progress.ess))
        increments[own], ess[own] = progress.increments, progress.ess
        taken += len(progress.ess) * progress.observed
    ess[taken:] = island.weights.ess
    return None if death else island, IslandReport(increments, ess, taken + bool(death), death)


# `Workers.call`, or the like of it.
Caller = Callable[[Any, list[IslandOrder], list[Any]], tuple[list[Any], list[IslandReport]]]


def _living(known: ReadContext) -> int:
    return int(np.count_nonzero(known["logs"] > -math.inf))


@dataclass
class IslandState(SamplerState):
    figures: Figures
    # The log evidence of each since they were last resampled, and that at the last exchange.
    logs: Annotated[Array, Saved("islands", key="log_weights")]
    logs_at_exchange: Annotated[Array, Saved("islands", key="log_weights_at_exchange")]
    interval: Annotated[int, Saved(least=_SHORTEST, most=_LONGEST)]
    next_exchange: Annotated[
        int, Saved(least=lambda k: k["figures"].steps, most=lambda k: k["figures"].steps + _LONGEST)
    ]
    is_over: bool
    # Those that have weight; none before the first step. One that is on a worker is `Remote`.
    islands: Annotated[list[Filter], Saved(_living, holds=len)]

    @classmethod
    def begin(cls, engine: Engine, count: int) -> Self:
        logs = np.zeros(count)
        return cls(engine, Figures.begin(), logs, logs, _SHORTEST, _SHORTEST, False, [])

    def living_slots(self) -> list[int]:
        return [slot for slot, log in enumerate(self.logs.tolist()) if log > -math.inf]

    def by_slot(self) -> dict[int, Filter]:
        return dict(zip(self.living_slots(), self.islands, strict=False))

    def advance(self, most_steps: int, size: int, key: int, call: Caller) -> int:
        """The outcome does not depend on how the steps are shared among calls."""
        islands, before, count = self.by_slot(), self.figures.steps, len(self.logs)
        ancestors = self._exchange(key) if before == self.next_exchange else list(range(count))
        steps, slots = min(most_steps, self.next_exchange - before), self.living_slots()
        orders = [IslandOrder(size, derive_key(key, "island", slot), steps) for slot in slots]
        new, told = call(advance_island, orders, [islands.get(ancestors[slot]) for slot in slots])
        islands, reports = dict(zip(slots, new, strict=True)), dict(zip(slots, told, strict=True))
        absent = IslandReport(np.full(steps, -math.inf), np.ones(steps), 0, None)
        self._reweigh([reports.get(slot, absent) for slot in range(count)], steps)
        self.islands = [islands[slot] for slot in self.living_slots()]
        return self.figures.steps - before

    def _exchange(self, key: int) -> list[int]:
        """Gives the ancestor of each slot."""
        count, step, logs = len(self.logs), self.figures.steps, self.logs
        has_deaths = bool((logs == -math.inf).any())
        variance = math.inf if has_deaths else np.var(logs - self.logs_at_exchange)
        factor = 2 if variance < _CALM else 0.5 if variance > _ROUGH else 1
        self.interval = min(max(int(self.interval * factor), _SHORTEST), _LONGEST)
        ancestors, weights = list(range(count)), Weights(logs)
        if has_deaths or weights.ess <= 0.6 * count:
            key = derive_key(key, "exchange")
            chosen = choose_ancestors(systematic, weights.normalised, key, step).tolist()
            # Each that survives keeps its slot, and so stays on its worker.
            survivors = set(chosen)
            spares = [b for a, b in itertools.pairwise(chosen) if a == b]
            ancestors = [slot if slot in survivors else spares.pop() for slot in range(count)]
            self.logs = np.zeros(count)
        self.logs_at_exchange, self.next_exchange = self.logs, step + self.interval
        return ancestors

    def _reweigh(self, reports: list[IslandReport], steps: int) -> None:
        increments, ess, counts, deaths = zip(*reports, strict=True)
        observed = max(counts)
        # A row for each step, after one for the start.
        evidence = np.cumsum(np.vstack([self.logs, np.transpose(increments)]), axis=0)
        evidence = np.ascontiguousarray(evidence[: observed + 2])
        if (tops := evidence.max(axis=1, keepdims=True))[-1] == -math.inf:
            last = max((n, death) for n, death in zip(counts, deaths, strict=True) if death)
            raise DegeneracyError(last[1])
        shares = np.exp(evidence - tops)
        sums = shares.sum(axis=1)
        gains = np.diff(tops[:, 0] + np.log(sums))
        squares = np.ascontiguousarray(shares[1:] ** 2 / np.transpose(ess)[: len(gains)])
        sizes = sums[1:] ** 2 / squares.sum(axis=1)
        figures = self.figures.after(Progress(gains[:observed], sizes[:observed], True))
        if gains[observed:].any():
            figures = figures.after(Progress(gains[observed:], sizes[observed:], False))
        self.logs, self.figures, self.is_over = evidence[-1], figures, observed < steps


class IslandSMC(Sampler[IslandState]):
    """`islands` filters of `particles` each, for `run(executor=...)` to spread over workers.

    Now and then whole islands are resampled by their evidence, which keeps the estimate of the
    evidence unbiased. The result has the particles of all of them.
    """

    _makes_offers = False

    def __init__(
        self,
        model: Model[Any],
        *,
        islands: int = 4,
        particles: int = 1000,
        seed: int | None = None,
        accumulators: Plugins = (),
        engine: str = "auto",
        threads: int | None = None,
    ) -> None:
        super().__init__(model, particles, seed, accumulators, engine, threads)
        self._count = check_count("islands", islands, MOST_ISLANDS)
        check_count("islands times particles", self._count * self._particles, MOST_IN_ALL)
        self._jobs = ThreadedJobs()
        self._launch(IslandState, self._count * self._particles, islands=self._count)

    def _begin(self, engine: Engine) -> IslandState:
        engine.require_room(self._count * self._particles, Kept.PRESENT)
        return IslandState.begin(engine, self._count)

    def _after_load(self, state: IslandState) -> None:
        for slot, island in state.by_slot().items():
            self._place(state, slot, island)

    def _step(self, state: IslandState, most_steps: int) -> int:
        steps, call = self._jobs.steps(most_steps), functools.partial(self._call_here, state)
        return state.advance(steps, self._particles, self._key, call)

    def _step_on(self, state: IslandState, most_steps: int, workers: Workers) -> int:
        return state.advance(most_steps, self._particles, self._key, workers.call)

    def _is_done(self, state: IslandState) -> bool:
        return state.is_over

    def _result(self, state: IslandState) -> Result:
        slots, shares = range(self._count), Weights(state.logs).normalised
        living = state.by_slot() or {slot: self._place(state, slot, None) for slot in slots}
        # One that has died since the last exchange has no weight, so any particles can stand in.
        islands = [living.get(slot, living[int(state.logs.argmax())]) for slot in slots]
        troubles = next(filter(None, (own.alignment.troubles for own in islands)), {})
        return Result(
            JoinedPaths([island.population.paths() for island in islands], self._particles),
            (shares[:, None] * np.array([own.weights.normalised for own in islands])).ravel(),
            state.engine.name,
            self._origin(Kind.RESAMPLED, state.is_over, troubles=troubles),
            **state.figures.for_result(),
        )

    def _place(self, state: IslandState, slot: int, island: Filter | None) -> Filter:
        order = IslandOrder(self._particles, derive_key(self._key, "island", slot))
        return order.place(state.engine, island)

    def _call_here(
        self,
        state: IslandState,
        function: Callable[..., Any],
        orders: list[IslandOrder],
        islands: list[Any],
    ) -> tuple[list[Any], list[IslandReport]]:
        """`Workers.call` in this process, where an island is copied only for a second slot."""
        last_use = {id(island): at for at, island in enumerate(islands)}
        # In the state, so that they are closed if the step is cut short.
        state.islands = [
            order.place(state.engine, island if last_use[id(island)] == at else copied(island))
            for at, (island, order) in enumerate(zip(islands, orders, strict=True))
        ]
        pairs = zip(state.islands, orders, strict=True)
        jobs = [functools.partial(function, state.engine, *pair) for pair in pairs]
        outcomes = self._jobs.run(state.engine, jobs, orders[0].steps)
        return [island for island, _ in outcomes], [report for _, report in outcomes]
