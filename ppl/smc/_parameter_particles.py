"""The particles of `SMC2`: plain runs, or parameters with a filter each."""

import copy
from typing import Any, Protocol, Self

import numpy as np

from ppl.accumulators._names import format_name
from ppl.engines._choice import Engine
from ppl.engines._runs import Order, Runs
from ppl.errors import ModelError
from ppl.filtering._bank import FilterBank
from ppl.modeling._choices import Choices, aligned
from ppl.modeling._offers import Offer, Offers
from ppl.moves._metropolis import ModelTarget, Scored
from ppl.moves._mover import Mover
from ppl.moves._parameters import require_sites, weightless
from ppl.numerics import Array, Flags, Ints, derive_key
from ppl.particles._paths import Paths
from ppl.particles._population import Population
from ppl.storage._draws import read_choices, write_choices
from ppl.storage._section import Section
from ppl.storage._values import Codec


class Cloud(Protocol):
    def advance(self) -> tuple[Array, bool]:
        """The gain in each log weight, and whether there was an observation."""

    def rejuvenate(self, ancestors: Ints, mover: Mover, power: float, key: int) -> Array:
        """Resample and move, with the last step at this power. Gives that step's new gains."""

    def paths(self) -> Paths: ...

    @property
    def population(self) -> Population: ...

    def document(self, codec: Codec) -> dict[str, Any]: ...

    def copy(self, engine: Engine) -> Self: ...

    def close(self) -> None: ...


class _PartlyTempered(ModelTarget):
    def __init__(self, engine: Engine, most_steps: int, last_power: float) -> None:
        super().__init__(engine, most_steps)
        self._last_power = last_power

    def run(self, offered: Choices, key: int, describes: bool) -> Runs:
        runs = super().run(offered, key, describes)
        if self._last_power == 1:
            return runs
        before = ModelTarget(self.engine, self.most_steps - 1).run(offered, key, False).log_weight
        return runs._replace(log_weight=_between(before, runs.log_weight, self._last_power))


class RunCloud:
    """Its draws are not kept: the same offers and key give them again when it is time to move."""

    def __init__(self, engine: Engine, key: int, size: int) -> None:
        self._engine, self._key, self._choices = engine, key, Choices(size, {})
        self.population, self._steps = engine.start(size, key), 0

    def advance(self) -> tuple[Array, bool]:
        step, self._steps = self.population.advance(), self._steps + 1
        return step.log_weight, step.observed

    def rejuvenate(self, ancestors: Ints, mover: Mover, power: float, key: int) -> Array:
        target = _PartlyTempered(self._engine, self._steps, power)
        particles = target.score(self._choices, self._key).select(ancestors)
        self.population.close()
        self._choices = mover.move(particles, target, 1.0, key).choices
        self.population = self._engine.follow(self._choices, self._key, self._steps - 1)
        step = self.population.advance()
        self.population.steer(None)
        return step.log_weight

    def paths(self) -> Paths:
        return self.population.paths()

    def document(self, codec: Codec) -> dict[str, Any]:
        draws, particles = write_choices(self._choices, codec), self.population.document(codec)
        return {"steps": self._steps, "draws": draws, "particles": particles}

    @classmethod
    def read(
        cls, section: Section, codec: Codec, engine: Engine, key: int, size: int, steps: int
    ) -> Self:
        cloud = object.__new__(cls)
        cloud._engine, cloud._key, cloud._steps = engine, key, section.count("steps", steps)
        cloud._choices = read_choices(section, "draws", size, codec)
        cloud.population = engine.revive(section["particles"], size, key, steps, codec)
        return cloud

    def copy(self, engine: Engine) -> Self:
        twin = copy.copy(self)
        twin._engine, twin.population = engine, engine.take(self.population)
        return twin

    def close(self) -> None:
        self.population.close()


class FilterCloud:
    """It is its own `Target`: a proposal is scored by a new filter over all the steps so far."""

    def __init__(self, engine: Engine, key: int, size: int, inner: int, sites: Choices) -> None:
        self._engine, self._key, self._inner = engine, key, inner
        drawn = _first_draws(engine, derive_key(key, "parameters"), size, sites)
        self._choices, self._banks, self._power = weightless(drawn), 0, 1.0
        self._bank = self._proposed = self._new_bank(self._choices, drawn)

    def advance(self) -> tuple[Array, bool]:
        observed = self._bank.advance()
        return self._bank.gains, observed

    def rejuvenate(self, ancestors: Ints, mover: Mover, power: float, key: int) -> Array:
        self._bank.resample(ancestors)
        self._power = power
        particles = Scored(self._choices.select(ancestors), self._log_weight(self._bank))
        self._choices = mover.move(particles, self, 1.0, key).choices
        return self._bank.gains

    def score(self, offered: Choices, key: int) -> Scored:
        # An error would end all the filters, so one run of each proposal looks for it first.
        is_first = self._bank.steps == 1
        trial = ModelTarget(self._engine, self._bank.steps).run(offered, key, describes=is_first)
        self._engine.note_rejections(trial.errors.values())
        has_failed = np.isin(np.arange(offered.size), list(trial.errors))
        bank = self._new_bank(offered.replaced(has_failed, self._choices), trial.choices)
        self._proposed = bank
        for _ in range(self._bank.steps):
            bank.advance()
        return Scored(weightless(offered), np.where(has_failed, -np.inf, self._log_weight(bank)))

    def accept(self, is_accepted: Flags) -> None:
        self._bank.put(is_accepted, self._proposed)
        self._proposed.close()
        self._proposed = self._bank

    def paths(self) -> Paths:
        return self._bank.paths()

    @property
    def population(self) -> Population:
        return self._bank.population

    def document(self, codec: Codec) -> dict[str, Any]:
        draws, filters = write_choices(self._choices, codec), self._bank.document(codec)
        return {"banks": self._banks, "draws": draws, "filters": filters}

    @classmethod
    def read(
        cls,
        section: Section,
        codec: Codec,
        engine: Engine,
        key: int,
        shape: tuple[int, int],
        steps: int,
    ) -> Self:
        cloud = object.__new__(cls)
        cloud._engine, cloud._key, cloud._inner, cloud._power = engine, key, shape[1], 1.0
        cloud._choices = read_choices(section, "draws", shape[0], codec)
        cloud._banks = section.count("banks", 2**39)
        bank = FilterBank.read(section["filters"], codec, engine, key, shape, steps)
        cloud._bank = cloud._proposed = bank
        return cloud

    def copy(self, engine: Engine) -> Self:
        twin = copy.copy(self)
        twin._engine = engine
        twin._bank = twin._proposed = self._bank.copy(engine)
        return twin

    def close(self) -> None:
        self._bank.close()
        self._proposed.close()

    def _log_weight(self, bank: FilterBank) -> Array:
        with np.errstate(invalid="ignore"):
            return _between(bank.log_evidence - bank.gains, bank.log_evidence, self._power)

    def _new_bank(self, choices: Choices, described: Choices) -> FilterBank:
        """Each has slots of its own, so it draws other numbers, and the banks can be mixed."""
        first, self._banks = self._banks * choices.size * self._inner, self._banks + 1
        log_prior = np.zeros(choices.size)
        for _, (own, known) in aligned([choices, described]):
            with np.errstate(over="ignore"):
                log_prior += np.nansum(known.log_density, axis=0, where=own.is_present)
        pinned = Offer(choices, True, self._inner, first)
        return FilterBank(self._engine, self._key, pinned, log_prior)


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
    for form, family in drawn.families.items():
        other = again.families[form]
        is_taken = np.array_equal(family.values, other.values)
        if not is_taken or not np.allclose(family.log_density, other.log_density, 1e-9, 1e-9):
            raise ModelError(
                f"the prior of {format_name(form.base)} depends on a draw that is not in params; "
                "add that draw to params, or use PMMH"
            )
    return drawn
