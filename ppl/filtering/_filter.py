"""The filter loop in Python: resample if due, advance, reweight."""

import abc
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple, Self

import numpy as np

from ppl.errors import DegeneracyError
from ppl.filtering._alignment import SAVED_ALIGNMENT, Alignment
from ppl.filtering._figures import Progress
from ppl.filtering._watching import Watcher
from ppl.numerics import derive_key
from ppl.particles import (
    Families,
    Population,
    Resampler,
    Slots,
    Step,
    Weights,
    choose_ancestors,
    error_without_resampling,
    systematic,
)
from ppl.storage import Saved, Unsaved


class FilterLoop(abc.ABC):
    """A subclass has the weights: those of one filter, or of many in one population."""

    population: Population
    # Whether an error only takes the weight of its particle.
    forgives = False

    def advance(self, most_steps: int = 1) -> Progress | None:
        """One step, or more if that is quicker. None if no weight is left."""
        # Resampling opens a step, so that a result between steps has its weights.
        self._resample_if_due()
        return self._leap(most_steps) or self._reweigh(
            self.population.advance(self._watched, forgives=self.forgives)
        )

    @abc.abstractmethod
    def _resample_if_due(self) -> None: ...

    @abc.abstractmethod
    def _reweigh(self, step: Step) -> Progress | None: ...

    def _leap(self, most_steps: int) -> Progress | None:
        return None

    @property
    def _watched(self) -> tuple[str, ...]:
        return ()


class Resampling(NamedTuple):
    """When and how. By default, never."""

    resampler: Resampler = systematic
    least_ess: float = 0.0
    key: int = 0

    @classmethod
    def of(cls, key: int, least_ess: float, resampler: Resampler = systematic) -> Self:
        """`key` is that of the particles."""
        return cls(resampler, least_ess, derive_key(key, "resampling"))


NEVER = Resampling()


@dataclass
class Filter(FilterLoop):
    steps: Annotated[int, Saved(most=lambda known: known["figures"].steps)]
    is_over: bool
    weights: Weights
    population: Annotated[Population, Saved(key="particles")]
    watcher: Annotated[Watcher, Saved(key="watched")]
    resampling: Annotated[Resampling, Unsaved.KEPT] = NEVER
    alignment: Annotated[Alignment, SAVED_ALIGNMENT] = field(default_factory=Alignment)
    # If its evidence is to have a standard error.
    families: Annotated[Families | None, Saved(is_optional=True)] = None

    @classmethod
    def begin(
        cls, population: Population, resampling: Resampling = NEVER, watch: tuple[str, ...] = ()
    ) -> Self:
        weights = Weights.equal(len(population))
        return cls(0, False, weights, population, Watcher.begin(watch), resampling)

    def advance(self, most_steps: int = 1) -> Progress | None:
        if not (self.resampling.least_ess and self.population.may_diverge):
            return super().advance(most_steps)
        alignment, first = self.alignment, self.steps + 1
        progress = super().advance(min(most_steps, alignment.room(self.population, self.steps)))
        if progress and progress.observed:
            least = self.resampling.least_ess
            if due := [step for step, ess in enumerate(progress.ess, first) if ess < least]:
                alignment = alignment._replace(resampled=due[-1])
            self.alignment = alignment.after(self.population, self.weights.logs, self.steps)
        return progress

    def error(self) -> float | None:
        """The standard error of its log evidence."""
        if not self.resampling.least_ess:
            return error_without_resampling(self.weights)
        return self.families.error(self.weights.normalised) if self.families else None

    def degeneracy(self, advice: str = "") -> DegeneracyError:
        """The error for when `advance` has given None."""
        return degeneracy(self.population, int(self.weights.logs.argmax()), advice)

    def next_ancestors(self) -> Slots | None:
        """The parent of each particle in the next step; None if no resampling is due."""
        resampler, least_ess, key = self.resampling
        if not self.steps or self.weights.ess >= least_ess:
            return None
        order = self.population.order()
        return choose_ancestors(resampler, self.weights.normalised, key, self.steps, order)

    def resample(self, ancestors: Slots) -> None:
        if self.families:
            self.families.note(self.weights.normalised, ancestors)
        self.population.resample(ancestors)
        self.watcher.resample(ancestors)
        self.weights = Weights.equal(len(ancestors))

    def _resample_if_due(self) -> None:
        if (ancestors := self.next_ancestors()) is not None:
            self.resample(ancestors)

    @property
    def _watched(self) -> tuple[str, ...]:
        return self.watcher.names

    def _leap(self, most_steps: int) -> Progress | None:
        resampler, least_ess, key = self.resampling
        own_key = key if resampler is systematic and least_ess else None
        settings = least_ess, most_steps, own_key, self.families
        if self._watched or not (leap := self.population.leap(self.weights, *settings)):
            return None
        self.weights, self.steps = leap.weights, self.steps + len(leap.ess)
        return Progress(leap.increments, leap.ess, True)

    def _reweigh(self, step: Step) -> Progress | None:
        if (weights := self.weights.updated(step.log_weight)) is None:
            return None
        self.weights, self.steps = weights, self.steps + step.observed
        self.is_over = not step.observed
        if self._watched:
            self.watcher.observe(step, weights.normalised, max(self.steps - 1, 0))
        if step.observed or step.log_likelihood.any() or step.log_correction.any():
            return Progress([weights.log_total], [weights.ess], step.observed)
        return Progress([], [], False)


def degeneracy(population: Population, slot: int = 0, advice: str = "") -> DegeneracyError:
    """`slot` is that of a particle that had weight before the last step."""
    # Of a few, the one that got furthest shows what none could get past.
    slots = np.append(slot, np.arange(0, len(population), len(population) // 16 + 1))
    return DegeneracyError(
        f"every particle has weight zero. For one of them, {population.live.explain_zero(slots)}\n"
        f"  Check the data and the distribution; if other draws could explain the data, "
        f"{advice or 'use more particles'}"
    )
