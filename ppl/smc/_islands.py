"""SMC in islands, which need to meet only now and then."""

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl._checks import check_count
from ppl.accumulators._plugins import Plugins
from ppl.engines._engine import Engine
from ppl.filtering._filter import Filter
from ppl.modeling import Model
from ppl.numerics import derive_key
from ppl.particles._weights import Weights
from ppl.results import Result
from ppl.results._joined_paths import JoinedPaths
from ppl.results._origin import Kind
from ppl.running._remote import Pace
from ppl.running._sampler import Sampler
from ppl.running._state import copied
from ppl.running._workers import Workers
from ppl.smc._island_state import IslandOrder, IslandReport, IslandState

MOST_ISLANDS, MOST_IN_ALL = 10_000, 50_000_000
_SECONDS_PER_CALL = 0.1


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
        # It decides only how often Python gets a look in, and so is no part of the state.
        self._pace = Pace(_SECONDS_PER_CALL)
        self._launch(IslandState, self._count * self._particles, islands=self._count)

    def _begin(self, engine: Engine) -> IslandState:
        return IslandState.begin(engine, self._count)

    def _after_load(self, state: IslandState) -> None:
        for slot, island in state.by_slot().items():
            self._place(state, slot, island)

    def _step(self, state: IslandState, most_steps: int) -> int:
        began, call = time.monotonic(), functools.partial(_call_here, state)
        count = state.advance(min(most_steps, self._pace.steps), self._particles, self._key, call)
        self._pace.note(count, began)
        return count

    def _step_on(self, state: IslandState, most_steps: int, workers: Workers) -> int:
        return state.advance(most_steps, self._particles, self._key, workers.call)

    def _is_done(self, state: IslandState) -> bool:
        return state.is_over

    def _result(self, state: IslandState) -> Result:
        slots, shares = range(self._count), Weights(state.logs).normalised
        living = state.by_slot() or {slot: self._place(state, slot, None) for slot in slots}
        # One that has died since the last exchange has no weight, so any particles can stand in.
        islands = [living.get(slot, living[int(state.logs.argmax())]) for slot in slots]
        return Result(
            JoinedPaths([island.population.paths() for island in islands], self._particles),
            (shares[:, None] * np.array([own.weights.normalised for own in islands])).ravel(),
            state.engine.name,
            self._origin(Kind.RESAMPLED, state.is_over),
            **state.figures.for_result(),
        )

    def _place(self, state: IslandState, slot: int, island: Filter | None) -> Filter:
        order = IslandOrder(self._particles, derive_key(self._key, "island", slot))
        return order.place(state.engine, island)


def _call_here(
    state: IslandState, function: Callable[..., Any], orders: list[IslandOrder], islands: list[Any]
) -> tuple[list[Any], list[IslandReport]]:
    """`Workers.call` in this process, where an island is copied only for a second slot."""
    last_use = {id(island): at for at, island in enumerate(islands)}
    # In the state, so that they are closed if the step is cut short.
    state.islands = [
        order.place(state.engine, island if last_use[id(island)] == at else copied(island))
        for at, (island, order) in enumerate(zip(islands, orders, strict=True))
    ]
    outcomes = [function(state.engine, *pair) for pair in zip(state.islands, orders, strict=True)]
    return [island for island, _ in outcomes], [report for _, report in outcomes]
