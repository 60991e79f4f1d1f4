"""Many particle filters in one population: a group of slots for each value of the parameters."""

import math
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from ppl.engines import NUMERICAL_ERRORS, Engine
from ppl.filtering._figures import Progress
from ppl.filtering._filter import FilterLoop
from ppl.modeling import Offer, Offers
from ppl.numerics import Array, Flags, Ints, bits, conditional, derive_key, groups, room_for_sums
from ppl.particles import Paths, Population, Step
from ppl.storage import ReadContext, Saved, Unsaved


def _slot_count(known: ReadContext) -> int:
    return int(known["particles"] * known["inner_particles"])


@dataclass
class FilterBank(FilterLoop):
    first_slot: Annotated[int, Saved(most=2**62)]
    steps: Annotated[int, Saved(least=1, most=lambda known: known["figures"].steps + 1)]
    # They sum to 1 in each row, or are all -inf.
    log_weights: Annotated[
        Array, Saved("particles", "inner_particles", holds=lambda logs: (logs < 1e-9).all())
    ]
    ess: Annotated[Array, Saved("particles")]
    # Of the parameters and the data so far, and the last step's part of that.
    log_evidence: Annotated[Array, Saved("particles")]
    gains: Annotated[Array, Saved("particles")]
    population: Annotated[Population, Saved(_slot_count, key="particles")]
    # The first step weighs the parameters by their prior, which is no part of its gain.
    log_prior: Annotated[Array | float, Unsaved.KEPT] = 0.0
    key: Annotated[int, Unsaved.KEPT] = 0

    @classmethod
    def begin(cls, engine: Engine, key: int, pinned: Offer, log_prior: Array) -> Self:
        size, inner = pinned.choices.size, pinned.group
        weights = np.full((size, inner), -math.log(inner)), np.full(size, float(inner))
        evidence, population = (np.zeros(size), np.zeros(size)), engine.start(size * inner, key)
        bank = cls(pinned.first, 0, *weights, *evidence, population, log_prior)
        bank.steer(key, Offers(pinned))
        return bank

    def steer(self, key: int, offers: Offers | None = None) -> None:
        """`key` is that of the particles."""
        self.key = derive_key(key, "inner resampling", self.first_slot)
        self.population.steer(offers, self._slots())

    def resample(self, filters: Ints) -> None:
        self.population.resample(self._lanes(filters))
        self.log_weights, self.ess = self.log_weights[filters], self.ess[filters]
        self.log_evidence, self.gains = self.log_evidence[filters], self.gains[filters]

    def put(self, is_replaced: Flags, source: Self) -> None:
        if len(lanes := self._lanes(np.flatnonzero(is_replaced))):
            self.population.put(lanes, source.population.take(lanes))
        self.log_weights[is_replaced] = source.log_weights[is_replaced]
        self.ess[is_replaced] = source.ess[is_replaced]
        self.log_evidence = np.where(is_replaced, source.log_evidence, self.log_evidence)
        self.gains = np.where(is_replaced, source.gains, self.gains)

    def paths(self) -> Paths:
        """One from each filter, by weight."""
        chosen = [
            conditional.pick(row, bits.branch(self.key, -1 - i), self.steps)
            for i, row in enumerate(self.log_weights)
        ]
        return self.population.take(np.arange(len(chosen)) * self._inner + chosen).paths()

    def advance_forgivingly(self, steps: int) -> dict[int, Exception]:
        """Up to so many steps. Gives the first error of each filter that meets one."""
        errors: dict[int, Exception] = {}
        while self.steps < steps:
            self._resample_if_due()
            step = self.population.advance(forgives=True)
            for slot, error in step.errors.items():
                if self.log_weights.flat[slot] > -math.inf:
                    if not isinstance(error, NUMERICAL_ERRORS):
                        raise error
                    errors.setdefault(slot // self._inner, error)
                step.log_likelihood[slot] = step.log_correction[slot] = -math.inf
            self._reweigh(step)
        return errors

    def _resample_if_due(self) -> None:
        if np.any(groups.is_due(self.ess, self._inner)):  # type: ignore[arg-type]
            ancestors = np.empty(self.log_weights.size, np.intp)
            groups.resample_rows(self.log_weights, self.ess, self.key, self.steps, ancestors)
            self.population.resample(ancestors)

    def _leap(self, most_steps: int) -> Progress | None:
        settings = self.log_weights, most_steps, self.key, self.steps
        if not self.steps or not (leap := self.population.leap_bank(*settings)):
            return None
        self.log_weights, self.ess = leap.logs, leap.ess
        for gains in leap.gains:
            self._add(gains)
        return Progress([], [], True)

    def _reweigh(self, step: Step) -> Progress:
        """Its figures are those of each filter, in `gains` and `ess`."""
        if not self.steps:  # All parameters have been drawn.
            self.population.steer(None, self._slots())
        logs, gains = self.log_weights, np.empty(len(self.ess))
        with np.errstate(over="ignore"):
            logs += step.log_weight.reshape(logs.shape)
        groups.reweigh_rows(logs, room_for_sums(self._inner), gains, self.ess)
        self._add(gains)
        return Progress([], [], step.observed)

    def _add(self, gains: Array) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            self.gains = gains if self.steps else gains - self.log_prior
            self.steps, self.log_evidence = self.steps + 1, self.log_evidence + gains

    @property
    def _inner(self) -> int:
        return int(self.log_weights.shape[1])

    def _slots(self) -> Ints | None:
        return self.first_slot + np.arange(len(self.population)) if self.first_slot else None

    def _lanes(self, filters: Ints) -> Ints:
        return (filters[:, None] * self._inner + np.arange(self._inner)).ravel()
