"""SMC over parameters as the data arrive, each with a filter of its own."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Any

from ppl._checks import MOST_PARTICLES, check_count
from ppl.accumulators import Name, Plugins
from ppl.engines import Engine
from ppl.filtering import Figures, Progress, degeneracy
from ppl.modeling import Choices, Model, reading
from ppl.moves import RUNS_PER_PARTICLE, Mover, ParameterNames
from ppl.numerics import Array, derive_key
from ppl.particles import Population, Weights, choose_ancestors, next_power, systematic
from ppl.results import Kind, Result
from ppl.running import OnlineSampler, SamplerState
from ppl.smc._parameter_particles import ParameterFilters, PlainRuns, Rejuvenation
from ppl.smc._starting import prior_runs
from ppl.storage import Saved

# An observation that would leave less of the effective sample size is brought in by powers.
_LEAST_SHARE = 0.1


@dataclass
class SMC2State(SamplerState):
    figures: Figures
    weights: Weights
    mover: Annotated[Mover, Saved(key="moves")]
    particles: Annotated[ParameterFilters | PlainRuns, Saved(key="cloud")]
    is_over: bool = False


class SMC2(OnlineSampler[SMC2State]):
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
        self._names = ParameterNames(params)
        self._inner = check_count("inner_particles", inner_particles, MOST_PARTICLES)
        runs = self._particles * (self._inner + RUNS_PER_PARTICLE)
        self._launch(SMC2State, runs, params=self._names.names, inner_particles=self._inner)

    def _begin(self, engine: Engine) -> SMC2State:
        # The runs from the prior need an end, so a stream ends with the items that it has so far.
        engine.setup.common.is_quiet = self._fed is not None
        with reading(self._fed and replace(self._fed, is_finished=True)):
            particles = self._first_particles(engine)
        engine.setup.common.is_quiet = False
        return SMC2State(
            engine, Figures.begin(), Weights.equal(self._particles), Mover(), particles
        )

    def _first_particles(self, engine: Engine) -> ParameterFilters | PlainRuns:
        names, size = self._names, self._particles
        prior = prior_runs(engine, derive_key(self._key, "prior"), has_init=False)
        names.require_drawn(prior, self._model.__name__)
        if all(names.marks(*pair).all() for pair in prior.families.items()):
            return PlainRuns(0, Choices(size, {}), engine.start(size, self._key))
        check_count("particles times inner_particles", size * self._inner, MOST_PARTICLES)
        return ParameterFilters.begin(engine, self._key, size, self._inner, names.lasting(prior))

    def _after_load(self, state: SMC2State) -> None:
        if isinstance(state.particles, ParameterFilters):
            state.particles.bank.steer(self._key)

    def _step(self, state: SMC2State, most_steps: int) -> int:
        if state.weights.ess < self._particles / 2:
            self._rejuvenate(state, 1.0)
        gains, observed = state.particles.advance()
        if state.weights.updated(gains) is None:
            raise degeneracy(state.particles.population)
        power = increment = 0.0
        while power < 1:
            logs, later = state.weights.logs, 1.0
            if next_power(logs, gains, power, _LEAST_SHARE) < 1:
                later = next_power(logs, gains, power, 0.5)
            weights = state.weights.updated((later - power) * gains)
            assert weights is not None
            state.weights, power, increment = weights, later, increment + weights.log_total
            if power < 1:
                gains = self._rejuvenate(state, power)
        state.is_over = not observed
        state.figures = state.figures.after(Progress([increment], [state.weights.ess], observed))
        return int(observed)

    def _rejuvenate(self, state: SMC2State, power: float) -> Array:
        number, key = len(state.mover.acceptance), derive_key(self._key, "resampling")
        ancestors = choose_ancestors(systematic, state.weights.normalised, key, number)
        state.weights, key = Weights.equal(self._particles), derive_key(self._key, "moves", number)
        order = Rejuvenation(state.engine, ancestors, power, self._key, key)
        return state.particles.rejuvenate(order, state.mover)

    def _is_done(self, state: SMC2State) -> bool:
        return state.is_over

    def _result(self, state: SMC2State) -> Result:
        return Result(
            state.particles.paths(),
            state.weights.normalised,
            state.engine.name,
            self._origin(Kind.NESTED, state.is_over),
            move=state.mover.used,
            acceptance=state.mover.acceptance,
            **state.figures.for_result(),
        )

    def _heaviest(self, state: SMC2State) -> tuple[Population, int]:
        population = state.particles.population
        return population, int(state.weights.logs.argmax()) * (len(population) // self._particles)
