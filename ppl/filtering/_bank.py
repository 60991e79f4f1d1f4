"""Many particle filters in one population: a group of slots for each value of the parameters."""

import math
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from ppl.engines import Engine
from ppl.filtering._figures import Progress
from ppl.filtering._filter import FilterLoop
from ppl.modeling import Offer, Offers
from ppl.numerics import (
    Array,
    Flags,
    Ints,
    bits,
    combine_blocks,
    conditional,
    derive_key,
    kernel,
    normalise,
    resample_systematically,
    room_for_sums,
    sum_blocks,
)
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

    def _resample_if_due(self) -> None:
        if (is_due := (self.ess < self._inner / 2) & (self.ess > 0)).any():
            ancestors = np.empty(self.log_weights.size + 1, np.intp)
            _resample_rows(self.log_weights, is_due, self.key, self.steps, ancestors)
            self.population.resample(ancestors[:-1])

    def _reweigh(self, step: Step) -> Progress:
        """Its figures are those of each filter, in `gains` and `ess`."""
        if not self.steps:  # All parameters have been drawn.
            self.population.steer(None, self._slots())
        logs, sums, gains = self.log_weights, room_for_sums(self._inner), np.empty(len(self.ess))
        _reweigh_rows(logs, step.log_likelihood, step.log_correction, sums, gains, self.ess)
        with np.errstate(over="ignore", invalid="ignore"):
            self.gains = gains if self.steps else gains - self.log_prior
            self.steps, self.log_evidence = self.steps + 1, self.log_evidence + gains
        return Progress([], [], step.observed)

    @property
    def _inner(self) -> int:
        return int(self.log_weights.shape[1])

    def _slots(self) -> Ints | None:
        return self.first_slot + np.arange(len(self.population)) if self.first_slot else None

    def _lanes(self, filters: Ints) -> Ints:
        return (filters[:, None] * self._inner + np.arange(self._inner)).ravel()


@kernel()
def _reweigh_rows(
    logs: Array, likelihood: Array, correction: Array, sums: Array, gains: Array, ess: Array
) -> None:
    width = logs.shape[1]
    for row in range(len(logs)):
        own, first = logs[row], row * width
        for i in range(width):
            own[i] += likelihood[first + i] + correction[first + i]
        sum_blocks(own, sums)
        gains[row], ess[row] = combine_blocks(sums)
        total = gains[row] if ess[row] else 0.0
        for i in range(width):
            own[i] -= total


@kernel()
def _resample_rows(logs: Array, is_due: Flags, key: int, step: int, ancestors: Ints) -> None:
    width = logs.shape[1]
    weights = np.empty(width)
    for row in range(len(logs)):
        own = ancestors[row * width : (row + 1) * width + 1]
        if is_due[row]:
            normalise(logs[row], 0.0, weights)
            resample_systematically(weights, bits.uniform_at(key, step, row, 1), own)
            logs[row] = -math.log(width)
        for i in range(width):
            own[i] = row * width + (own[i] if is_due[row] else i)
