"""The particles of `SMC2`: plain runs, or parameters with a filter each."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from ppl.accumulators import format_name
from ppl.engines import Engine, Order, Runs, follow
from ppl.errors import ModelError
from ppl.filtering import FilterBank
from ppl.modeling import Choices, Offer, Offers, aligned
from ppl.moves import ModelTarget, Mover, Rejections, Scored, require_sites, weightless
from ppl.numerics import Array, Flags, Ints, derive_key
from ppl.particles import Paths, Population
from ppl.storage import Saved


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

    def paths(self) -> Paths:
        return self.population.paths()


class _PartlyTempered(ModelTarget):
    def __init__(self, engine: Engine, rejections: Rejections, steps: int, power: float) -> None:
        super().__init__(engine, rejections, steps)
        self._before, self._last_power = ModelTarget(engine, rejections, steps - 1), power

    def run(self, offered: Choices, key: int, describes: bool) -> Runs:
        runs = super().run(offered, key, describes)
        if self._last_power == 1:
            return runs
        before = self._before.run(offered, key, describes=False).log_weight
        return runs._replace(log_weight=_between(before, runs.log_weight, self._last_power))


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
        self._rejections.note(trial.errors.values(), engine)
        has_failed = np.isin(np.arange(offered.size), list(trial.errors))
        safe, inner = offered.replaced(has_failed, own.choices), own.bank.log_weights.shape[1]
        bank = _new_bank(engine, self._order.key, own.banks, inner, safe, trial.choices)
        self._proposed, own.banks = bank, own.banks + 1
        for _ in range(steps):
            bank.advance()
        return Scored(weightless(offered), np.where(has_failed, -np.inf, self.log_weight(bank)))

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
