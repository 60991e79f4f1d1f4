"""SMC over parameters as the data arrive, each with a filter of its own."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

from ppl._checks import MOST_PARTICLES, check_count
from ppl.accumulators._names import Name
from ppl.accumulators._plugins import Plugins
from ppl.engines._choice import Engine
from ppl.filtering._figures import Figures, Progress
from ppl.modeling import Model
from ppl.modeling._stream import reading
from ppl.moves._mover import RUNS_PER_PARTICLE, Mover
from ppl.moves._parameters import Names
from ppl.numerics import Array, derive_key
from ppl.particles._population import Population
from ppl.particles._resampling import choose_ancestors, systematic
from ppl.particles._weights import Weights, degeneracy, next_power
from ppl.results import Result
from ppl.results._origin import Kind
from ppl.running._feeding import OnlineSampler
from ppl.smc._parameter_particles import Cloud, FilterCloud, RunCloud
from ppl.smc._starting import prior_runs
from ppl.storage._section import Section
from ppl.storage._values import Codec

# An observation that would leave less of the effective sample size is brought in by powers.
_LEAST_SHARE = 0.1


class SMC2(OnlineSampler):
    """Learns `params` one observation at a time, with the evidence at each step.

    Each of the `particles` carries a filter of `inner_particles` over the other sites. When the
    effective sample size falls below half, they are resampled and moved by PMMH steps. If the
    model draws nothing but `params`, there are no filters, and the moves are plain Metropolis.
    """

    def __init__(
        self,
        model: Model[Any],
        *,
        params: Iterable[Name],
        particles: int = 500,
        inner_particles: int = 100,
        seed: int | None = None,
        accumulators: Plugins = (),
        engine: str = "auto",
        threads: int | None = None,
    ) -> None:
        super().__init__(model, particles, seed, accumulators, engine, threads)
        self._names = Names(params)
        self._inner = check_count("inner_particles", inner_particles, MOST_PARTICLES)
        self._launch()

    @property
    def _is_done(self) -> bool:
        return self._is_over

    def _new_engine(self) -> Engine:
        return self._start_engine(self._particles * (self._inner + RUNS_PER_PARTICLE))

    def _begin(self) -> None:
        # The runs from the prior need an end, so a stream ends with the items that it has so far.
        self._engine.ledger.is_quiet = self._fed is not None
        with reading(self._fed and replace(self._fed, is_finished=True)):
            self._cloud = self._first_cloud()
        self._engine.ledger.is_quiet = False
        self._mover = _mover(isinstance(self._cloud, FilterCloud))
        self._weights, self._figures = Weights.equal(self._particles), Figures.begin()
        self._is_over = False

    def _first_cloud(self) -> Cloud:
        engine, names, size = self._engine, self._names, self._particles
        prior = prior_runs(engine, derive_key(self._key, "prior"), has_init=False)
        names.require_drawn(prior, self._model.__name__)
        if all(names.marks(*pair).all() for pair in prior.families.items()):
            return RunCloud(engine, self._key, size)
        check_count("particles times inner_particles", size * self._inner, MOST_PARTICLES)
        return FilterCloud(engine, self._key, size, self._inner, names.lasting(prior))

    def _scout(self) -> tuple[Population, int]:
        population = self._cloud.population
        return population, int(self._weights.logs.argmax()) * (len(population) // self._particles)

    def _step(self, most_steps: int) -> int:
        self._require_items()
        if self._weights.ess < self._particles / 2:
            self._rejuvenate(1.0)
        gains, observed = self._cloud.advance()
        if self._weights.updated(gains) is None:
            raise degeneracy(self._cloud.population.describe_step())
        power = increment = 0.0
        while power < 1:
            logs, later = self._weights.logs, 1.0
            if next_power(logs, gains, power, _LEAST_SHARE) < 1:
                later = next_power(logs, gains, power, 0.5)
            weights = self._weights.updated((later - power) * gains)
            assert weights is not None
            self._weights, power, increment = weights, later, increment + weights.log_total
            if power < 1:
                gains = self._rejuvenate(power)
        self._is_over = not observed
        self._figures = self._figures.after(Progress([increment], [self._weights.ess], observed))
        return int(observed)

    def _rejuvenate(self, power: float) -> Array:
        number, key = len(self._mover.acceptance), derive_key(self._key, "resampling")
        ancestors = choose_ancestors(systematic, self._weights.normalised, key, number)
        self._weights, key = Weights.equal(self._particles), derive_key(self._key, "moves", number)
        return self._cloud.rejuvenate(ancestors, self._mover, power, key)

    def _result(self) -> Result:
        return Result(
            self._cloud.paths(),
            self._weights.normalised,
            self._engine.name,
            self._origin(Kind.NESTED, self._is_done),
            move=self._mover.used,
            acceptance=self._mover.acceptance,
            **self._figures.for_result(),
        )

    def _copy(self) -> Self:
        twin = self._shallow_copy()
        twin._engine, twin._mover = self._engine.copy(), self._mover.copy()
        twin._cloud = self._cloud.copy(twin._engine)
        return twin

    def _close(self) -> None:
        self._cloud.close()

    def _settings(self) -> dict[str, Any]:
        return {"params": self._names.names, "inner_particles": self._inner}

    @classmethod
    def _options_from(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return Names.options_from(settings)

    def _state(self, codec: Codec) -> dict[str, Any] | None:
        if not self._position:
            return None
        return {
            "figures": self._figures.document(),
            "weights": self._weights.document(),
            "is_over": self._is_over,
            "moves": self._mover.document(),
            "cloud": self._cloud.document(codec),
        }

    def _restore(self, state: Section, codec: Codec) -> None:
        self._figures, self._is_over = Figures.read(state["figures"]), state.get("is_over", bool)
        self._weights, cloud = Weights.read(state["weights"], self._particles), state["cloud"]
        self._mover = _mover(has_states := cloud.has("filters"))
        self._mover.restore(state["moves"])
        setting, steps = (cloud, codec, self._engine, self._key), self._figures.steps + 1
        if has_states:
            self._cloud = FilterCloud.read(*setting, (self._particles, self._inner), steps)
        else:
            self._cloud = RunCloud.read(*setting, self._particles, steps)


def _mover(has_states: bool) -> Mover:
    return Mover("random_walk" if has_states else "auto", is_noisy=has_states)
