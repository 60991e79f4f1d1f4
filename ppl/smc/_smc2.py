"""SMC over parameters as the data arrive, each with a filter of its own."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

import numpy as np

from ppl._checks import MOST_PARTICLES, check_count
from ppl.accumulators import Name, Plugins, format_name
from ppl.engines import NUMERICAL_ERRORS, Engine, Kept, Order, Runs, follow
from ppl.errors import ModelError
from ppl.filtering import SAVED_ALIGNMENT, Alignment, Figures, FilterBank, Progress, degeneracy
from ppl.modeling import Choices, Model, Offer, Offers, aligned, reading, require_room
from ppl.moves import (
    RUNS_PER_PARTICLE,
    ModelTarget,
    Mover,
    ParameterNames,
    Rejections,
    Scored,
    automatic_gradient,
    require_sites,
    weightless,
)
from ppl.numerics import Array, Flags, Ints, derive_key
from ppl.particles import Paths, Population, Weights, choose_ancestors, next_power, systematic
from ppl.results import Kind, Result
from ppl.running import OnlineSampler, SamplerState
from ppl.smc._starting import prior_runs
from ppl.storage import Saved

# An observation that would leave less of the effective sample size is brought in by powers.
_LEAST_SHARE = 0.1


@dataclass(frozen=True)
class Rejuvenation:
    """An order to resample and move, with the last step at this `power`."""

    engine: Engine
    ancestors: Ints
    power: float
    # That of the particles, and that of these moves.
    key: int
    moves_key: int


@dataclass
class PlainRuns:
    """Its draws are not kept: the same offers and key give them again when it is time to move."""

    steps: Annotated[int, Saved(most=lambda known: known["figures"].steps + 1)]
    choices: Annotated[Choices, Saved(key="draws")]
    population: Annotated[Population, Saved(key="particles")]

    def advance(self) -> tuple[Array, bool]:
        """The gain in each log weight, and whether there was an observation."""
        step, self.steps = self.population.advance(), self.steps + 1
        return step.log_weight, step.observed

    def rejuvenate(self, order: Rejuvenation, mover: Mover) -> Array:
        """Gives the last step's new gains."""
        target = _PartlyTempered(order.engine, mover.rejections, self.steps, order.power)
        particles = target.score(self.choices, order.key).select(order.ancestors)
        self.population.close()
        self.choices = mover.move(particles, target, 1.0, order.moves_key).choices
        self.population = follow(order.engine, self.choices, order.key, self.steps - 1)
        step = self.population.advance()
        self.population.steer(None)
        return step.log_weight

    def inner_log_weights(self) -> Array:
        """A row for each value of the parameters."""
        return np.zeros((len(self.population), 1))

    def paths(self) -> Paths:
        return self.population.paths()


class _PartlyTempered(ModelTarget):
    def __init__(self, engine: Engine, rejections: Rejections, steps: int, power: float) -> None:
        super().__init__(engine, rejections, steps)
        self._before, self.last_power = ModelTarget(engine, rejections, steps - 1), power

    def run(self, offered: Choices, key: int, describes: bool) -> Runs:
        runs = super().run(offered, key, describes)
        if self.last_power == 1:
            return runs
        before = self._before.run(offered, key, describes=False).log_weight
        return runs._replace(log_weight=_between(before, runs.log_weight, self.last_power))


@dataclass
class ParameterFilters:
    """See `PlainRuns` for the meaning of each method."""

    # How many it has started.
    banks: Annotated[int, Saved(most=2**39)]
    choices: Annotated[Choices, Saved(key="draws")]
    bank: Annotated[FilterBank, Saved(key="filters")]

    @classmethod
    def begin(cls, engine: Engine, key: int, size: int, inner: int, sites: Choices) -> Self:
        drawn = _first_draws(engine, derive_key(key, "parameters"), size, sites)
        choices = weightless(drawn)
        return cls(1, choices, _new_bank(engine, key, 0, inner, choices, drawn))

    @property
    def population(self) -> Population:
        return self.bank.population

    def advance(self) -> tuple[Array, bool]:
        progress = self.bank.advance()
        return self.bank.gains, bool(progress and progress.observed)

    def rejuvenate(self, order: Rejuvenation, mover: Mover) -> Array:
        self.bank.resample(order.ancestors)
        target = _FilterTarget(self, order, mover.rejections)
        particles = Scored(self.choices.select(order.ancestors), target.log_weight(self.bank))
        try:
            self.choices = mover.move(particles, target, 1.0, order.moves_key).choices
        finally:
            target.drop_proposals()
        return self.bank.gains

    def inner_log_weights(self) -> Array:
        return self.bank.log_weights

    def paths(self) -> Paths:
        return self.bank.paths()


class _FilterTarget:
    """A proposal is scored by a new filter over all the steps so far."""

    is_noisy = True

    def __init__(self, own: ParameterFilters, order: Rejuvenation, rejections: Rejections) -> None:
        self._own, self._order, self._rejections = own, order, rejections
        self._proposed: FilterBank | None = None

    def score(self, offered: Choices, key: int) -> Scored:
        own, engine, steps = self._own, self._order.engine, self._own.bank.steps
        # An error would end all the filters, so one run of each proposal looks for it first.
        trial = ModelTarget(engine, self._rejections, steps).run(offered, key, describes=steps == 1)
        errors, number, own.banks = dict(trial.errors), own.banks, own.banks + 1

        def begin() -> FilterBank:
            safe = offered.replaced(np.isin(np.arange(offered.size), list(errors)), own.choices)
            inner = own.bank.log_weights.shape[1]
            self.drop_proposals()
            self._proposed = _new_bank(engine, self._order.key, number, inner, safe, trial.choices)
            return self._proposed

        try:
            bank = begin()
            while bank.steps < steps:
                bank.advance(steps - bank.steps)
        except NUMERICAL_ERRORS:  # Only some of a filter's particles meet it.
            errors = (bank := begin()).advance_forgivingly(steps) | errors
        self._rejections.note(errors.values(), engine)
        (log_weight := self.log_weight(bank))[list(errors)] = -np.inf
        return Scored(weightless(offered), log_weight)

    def accept(self, is_accepted: Flags) -> None:
        assert self._proposed is not None
        self._own.bank.put(is_accepted, self._proposed)
        self.drop_proposals()

    def drop_proposals(self) -> None:
        if self._proposed is not None:
            self._proposed.population.close()
        self._proposed = None

    def log_weight(self, bank: FilterBank) -> Array:
        with np.errstate(invalid="ignore"):
            return _between(bank.log_evidence - bank.gains, bank.log_evidence, self._order.power)


def _new_bank(
    engine: Engine, key: int, number: int, inner: int, choices: Choices, described: Choices
) -> FilterBank:
    """Each has slots of its own, so it draws other numbers, and the banks can be mixed."""
    log_prior = np.zeros(choices.size)
    for _, (own, known) in aligned([choices, described]):
        with np.errstate(over="ignore"):
            log_prior += np.nansum(known.log_density, axis=0, where=own.is_present)
    pinned = Offer(choices, True, inner, number * choices.size * inner)
    return FilterBank.begin(engine, key, pinned, log_prior)


def _between(before: Array, after: Array, power: float) -> Array:
    with np.errstate(invalid="ignore"):
        return np.where(after > -np.inf, before + power * (after - before), -np.inf)


def _first_draws(engine: Engine, key: int, size: int, sites: Choices) -> Choices:
    """From their prior, which must be known at the start and be the same whatever else is drawn."""
    runs = engine.run(Order(size, key, Offers(describes=True), most_steps=1))
    if runs.error:
        raise runs.error
    early = {name for name, _, _ in runs.choices.sites()}
    if late := [name for name, _, _ in sites.sites() if name not in early]:
        raise ModelError(
            f"{format_name(late[0])} is drawn after the first observation, but with latent states "
            "SMC2 needs all params before it; move the draw up, or use PMMH"
        )
    drawn = require_sites(sites, runs.choices)
    offers = Offers(Offer(drawn), describes=True)
    again = require_sites(sites, engine.run(Order(size, key + 1, offers, most_steps=1)).choices)
    for site_type, family in drawn.families.items():
        other = again.families[site_type]
        is_taken = np.array_equal(family.values, other.values)
        if not is_taken or not np.allclose(family.log_density, other.log_density, 1e-9, 1e-9):
            raise ModelError(
                f"the prior of {format_name(site_type.base)} depends on a draw that is not in "
                "params; add that draw to params, or use PMMH"
            )
    return drawn


@dataclass
class SMC2State(SamplerState):
    figures: Figures
    weights: Weights
    mover: Annotated[Mover, Saved(key="moves")]
    particles: Annotated[ParameterFilters | PlainRuns, Saved(key="cloud")]
    is_over: bool = False
    alignment: Annotated[Alignment, SAVED_ALIGNMENT] = field(default_factory=Alignment)


class SMC2(OnlineSampler[SMC2State]):
    """Learns `params` one observation at a time, with the evidence at each step.

    Each of the `particles` carries a filter of `inner_particles` over the other sites. When the
    effective sample size falls below half, they are resampled and moved by PMMH steps. If the
    model draws nothing but `params`, there are no filters, and the moves are as in `TemperedSMC`.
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
            automatic_gradient(engine)
            require_room(prior.numbers // prior.size * size)
            return PlainRuns(0, Choices(size, {}), engine.start(size, self._key))
        check_count("particles times inner_particles", size * self._inner, MOST_PARTICLES)
        engine.require_room(size * self._inner, Kept.PRESENT)
        return ParameterFilters.begin(engine, self._key, size, self._inner, names.lasting(prior))

    def _after_load(self, state: SMC2State) -> None:
        if isinstance(state.particles, ParameterFilters):
            state.particles.bank.steer(self._key)
        else:
            automatic_gradient(state.engine)

    def _step(self, state: SMC2State, most_steps: int) -> int:
        if state.weights.ess < self._particles / 2:
            self._rejuvenate(state, 1.0)
        gains, observed = state.particles.advance()
        if (updated := state.weights.updated(gains)) is None:
            raise degeneracy(*self._heaviest(state))
        if observed and (population := state.particles.population).may_diverge:
            # Either the filters or the parameters are resampled at almost any step.
            alignment = state.alignment._replace(resampled=(steps := state.figures.steps + 1))
            logs = (updated.logs[:, None] + state.particles.inner_log_weights()).ravel()
            state.alignment = alignment.after(population, logs, steps)
        power, increment, lowest = 0.0, 0.0, math.inf
        while power < 1:
            logs, later = state.weights.logs, 1.0
            if next_power(logs, gains, power, _LEAST_SHARE) < 1:
                later = next_power(logs, gains, power, 0.5)
            weights = state.weights.updated((later - power) * gains)
            assert weights is not None
            state.weights, power, increment = weights, later, increment + weights.log_total
            if power < 1:
                lowest, gains = min(lowest, weights.ess), self._rejuvenate(state, power)
        # Moves do not make up for an observation that only a few have survived.
        ess = lowest if lowest < _LEAST_SHARE * self._particles else state.weights.ess
        state.is_over = not observed
        state.figures = state.figures.after(Progress([increment], [ess], observed))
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
            self._origin(Kind.NESTED, state.is_over, troubles=state.alignment.troubles),
            move=state.mover.used,
            acceptance=state.mover.acceptance,
            **state.figures.for_result(),
        )

    def _heaviest(self, state: SMC2State) -> tuple[Population, int]:
        population = state.particles.population
        return population, int(state.weights.logs.argmax()) * (len(population) // self._particles)
