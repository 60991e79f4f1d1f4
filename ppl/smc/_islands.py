"""SMC in islands, which need to meet only now and then."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from ppl._checks import check_count
from ppl.accumulators._plugins import Plugins
from ppl.engines._choice import Engine
from ppl.filtering._filter import Filter
from ppl.modeling import Model
from ppl.numerics import derive_key
from ppl.particles._resampling import systematic
from ppl.particles._weights import Weights
from ppl.results import Result
from ppl.results._joined_paths import JoinedPaths
from ppl.results._origin import Kind
from ppl.running._sampler import Sampler
from ppl.running._shipping import Parcel
from ppl.running._workers import Pace, Voyage, Workers
from ppl.smc._island_state import Archipelago, Logbook, sail
from ppl.storage._section import Section
from ppl.storage._values import Codec

MOST_ISLANDS, MOST_IN_ALL = 10_000, 50_000_000
_SECONDS_PER_CALL = 0.1


class IslandSMC(Sampler):
    """`islands` filters of `particles` each, for `run(executor=...)` to spread over workers.

    Now and then whole islands are resampled by their evidence, which keeps the estimate of the
    evidence unbiased. The result has the particles of all of them.
    """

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
        self._pace = Pace(_SECONDS_PER_CALL)
        self._launch()

    @property
    def _is_done(self) -> bool:
        return self._whole.is_over

    def _new_engine(self) -> Engine:
        return self._start_engine(self._count * self._particles, takes_offers=False)

    def _begin(self) -> None:
        self._whole = Archipelago.begin(self._count, self._key)

    def _order(self, slot: int, steps: int = 0) -> "_Order":
        return _Order(self._particles, derive_key(self._key, "island", slot), steps)

    def _step(self, most_steps: int) -> int:
        began, before = time.monotonic(), self._whole.figures.steps
        self._whole = self._whole.advanced(min(most_steps, self._pace.steps), self._here)
        self._pace.note(count := self._whole.figures.steps - before, began)
        return count

    def _here(
        self, islands: Sequence[Any], ancestors: list[int | None], steps: int
    ) -> tuple[list[Any], list[Logbook | None]]:
        seated = [
            None if a is None else islands[a] if a == slot and islands[a] else self._seat(a, slot)
            for slot, a in enumerate(ancestors)
        ]
        self._whole = replace(self._whole, islands=seated)  # So that `_close` reaches them.
        return seated, [sail(island, steps) if island else None for island in seated]

    def _seat(self, ancestor: int, slot: int) -> Filter:
        return _seated(self._engine, self._whole.islands[ancestor], self._order(slot))

    def _voyage(self, workers: Workers) -> Voyage:
        return _IslandVoyage(self, workers)

    def _result(self) -> Result:
        whole = self._whole
        shares, living = Weights(whole.logs).normalised, int(whole.logs.argmax())
        # One that has died since the last exchange has no weight, so any particles can stand in.
        slots = [slot if log > -math.inf else living for slot, log in enumerate(whole.logs)]
        islands = [whole.islands[slot] or self._seat(slot, slot) for slot in slots]
        return Result(
            JoinedPaths([island.population.paths() for island in islands], self._particles),
            (shares[:, None] * [island.weights.normalised for island in islands]).ravel(),
            max(island.population.engine for island in islands),
            self._origin(Kind.RESAMPLED, self._is_done),
            **whole.figures.for_result(),
        )

    def _living(self) -> list[Filter | None]:
        pairs = zip(self._whole.islands, self._whole.logs, strict=True)
        return [island if log > -math.inf else None for island, log in pairs]

    def _copy(self) -> Self:
        return self._with_islands([island and island.copy() for island in self._living()])

    def _way_back(self) -> Callable[[], Self]:
        rest, marks = self._with_islands([]), [i and i.bookmark() for i in self._living()]
        return lambda: rest._with_islands([recall and recall() for recall in marks])

    def _with_islands(self, islands: list[Any]) -> Self:
        twin = self._shallow_copy()
        twin._whole = replace(self._whole, islands=islands)
        return twin

    def _close(self) -> None:
        for island in filter(None, self._whole.islands):
            island.close()

    def _settings(self) -> dict[str, Any]:
        return {"islands": self._count}

    def _state(self, codec: Codec) -> dict[str, Any] | None:
        if not self._position:
            return None
        islands = [island.document(codec) for island in filter(None, self._living())]
        return self._whole.document() | {"islands": islands}

    def _restore(self, state: Section, codec: Codec) -> None:
        whole = Archipelago.read(state, self._count, self._key)
        slots, islands = np.flatnonzero(whole.logs > -math.inf).tolist(), list(whole.islands)
        state.require("log_weights", slots)
        for slot, part in zip(slots, state.sections("islands", len(slots)), strict=True):
            size, key, _ = self._order(slot)
            setting = self._engine, size, whole.figures.steps, key
            islands[slot] = Filter.read(part, codec, *setting, systematic, size / 2)
        self._whole = replace(whole, islands=islands)


class _Order(NamedTuple):
    size: int
    # That of the slot, so that the copies of one island go different ways.
    key: int
    steps: int


def _seated(engine: Engine, ancestor: Filter | None, order: _Order) -> Filter:
    if ancestor is None:
        return Filter(engine.start(order.size, order.key), order.key, systematic, order.size / 2)
    island = ancestor.copy()
    island.rekey(order.key)
    return island


class _Traveller:
    """An island that is packed only if it has to change processes."""

    def __init__(self, island: Filter | None, engine: Engine | None, parcel: Any = None) -> None:
        self._island, self._engine, self._parcel = island, engine, parcel

    def island(self, engine: Engine, key: int) -> Filter:
        if self._island is not None:
            return self._island
        rest, cargo, findings = self._parcel.open()
        engine.ledger.learn(findings)
        island: Filter = rest.with_population(engine.receive(cargo, key))
        return island

    def __sizeof__(self) -> int:
        """An estimate, so that Dask moves the work to the island."""
        return 100 * len(self._island.population) if self._island else 0

    def __reduce__(self) -> tuple[Any, ...]:
        parcel, island = self._parcel, self._island
        if island is not None and self._engine is not None:
            findings = self._engine.ledger.findings()
            parcel = Parcel((island.with_population(None), island.population.cargo(), findings))
        return _Traveller, (None, None, parcel)


def _sail_away(engine: Engine, held: _Traveller | None, order: _Order) -> tuple[Any, Logbook]:
    island = _seated(engine, held.island(engine, order.key) if held else None, order)
    logbook = sail(island, order.steps)
    return None if logbook.death else _Traveller(island, engine), logbook


class _IslandVoyage:
    def __init__(self, sampler: IslandSMC, workers: Workers) -> None:
        self._sampler, self._workers, engine = sampler, workers, sampler._engine
        islands = [island and _Traveller(island, engine) for island in sampler._living()]
        self._whole = self._at_home = replace(sampler._whole, islands=islands)
        self._pace = Pace(workers.seconds_per_trip, steps=4)
        workers.brief(engine)

    @property
    def is_over(self) -> bool:
        return self._whole.is_over

    def step(self) -> int:
        began, before = time.monotonic(), self._whole.figures.steps
        self._whole = self._whole.advanced(self._pace.steps, self._away)
        self._pace.note(count := self._whole.figures.steps - before, began)
        return count

    def come_home(self) -> None:
        sampler, whole = self._sampler, self._whole
        if whole is self._at_home:
            return
        islands = [
            held and held.island(sampler._engine, sampler._order(slot).key)
            for slot, held in enumerate(self._workers.fetch(whole.islands))
        ]
        position = whole.figures.steps + whole.is_over
        vars(sampler).update(
            _whole=replace(whole, islands=islands), _position=position, _bookmark=None
        )
        self._at_home = whole

    def _away(
        self, islands: Sequence[Any], ancestors: list[int | None], steps: int
    ) -> tuple[list[Any], list[Logbook | None]]:
        slots = {slot: a for slot, a in enumerate(ancestors) if a is not None}
        orders = [self._sampler._order(slot, steps) for slot in slots]
        outcome = self._workers.call(_sail_away, orders, [islands[a] for a in slots.values()])
        kept, logbooks = (dict(zip(slots, part, strict=True)) for part in outcome)
        everyone = range(len(islands))
        return [kept.get(slot) for slot in everyone], [logbooks.get(slot) for slot in everyone]
