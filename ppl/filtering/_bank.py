"""Many particle filters in one population: a group of slots for each value of the parameters."""

import copy
import math
from typing import Any, Self

import numpy as np

from ppl.engines._choice import Engine
from ppl.modeling._offers import Offer, Offers
from ppl.numerics import Array, Flags, Ints, derive_key, kernel
from ppl.numerics._conditional import pick
from ppl.numerics._random import branch, uniform_at
from ppl.numerics._weights import (
    combine_blocks,
    normalise,
    resample_systematically,
    room_for_sums,
    sum_blocks,
)
from ppl.particles._paths import Paths
from ppl.storage._section import Section
from ppl.storage._values import Codec


class FilterBank:
    def __init__(self, engine: Engine, key: int, pinned: Offer, log_prior: Array) -> None:
        """The first step weighs the parameters by their prior, which is no part of its gain."""
        size = pinned.choices.size
        self.population, self.steps = engine.start(size * pinned.group, key), 0
        self._seat(key, pinned.first, pinned.group, Offers(pinned))
        # The log weights sum to 1 in each row, or are all -inf.
        self._logs = np.full((size, self._inner), -math.log(self._inner))
        self._ess, self._log_prior = np.full(size, float(self._inner)), log_prior
        # Of the parameters and the data so far, and the last step's part of that.
        self.log_evidence, self.gains = np.zeros((2, size))

    def advance(self) -> bool:
        """Whether there was an observation."""
        if (is_due := (self._ess < self._inner / 2) & (self._ess > 0)).any():
            ancestors = np.empty(self._logs.size + 1, np.intp)
            _resample_rows(self._logs, is_due, self._key, self.steps, ancestors)
            self.population.resample(ancestors[:-1])
        step, gains = self.population.advance(), np.empty(len(self._logs))
        if not self.steps:  # All parameters have been drawn.
            self.population.steer(None, self._slots)
        sums = room_for_sums(self._inner)
        _reweigh_rows(self._logs, step.log_likelihood, step.log_correction, sums, gains, self._ess)
        with np.errstate(over="ignore", invalid="ignore"):
            self.gains = gains if self.steps else gains - self._log_prior
            self.steps, self.log_evidence = self.steps + 1, self.log_evidence + gains
        return step.observed

    def resample(self, filters: Ints) -> None:
        self.population.resample(self._lanes(filters))
        self._logs, self._ess = self._logs[filters], self._ess[filters]
        self.log_evidence, self.gains = self.log_evidence[filters], self.gains[filters]

    def put(self, is_replaced: Flags, source: Self) -> None:
        if len(lanes := self._lanes(np.flatnonzero(is_replaced))):
            self.population.put(lanes, source.population.take(lanes))
        self._logs[is_replaced] = source._logs[is_replaced]
        self._ess[is_replaced] = source._ess[is_replaced]
        self.log_evidence = np.where(is_replaced, source.log_evidence, self.log_evidence)
        self.gains = np.where(is_replaced, source.gains, self.gains)

    def paths(self) -> Paths:
        """One from each filter, by weight."""
        chosen = [
            pick(row, branch(self._key, -1 - i), self.steps) for i, row in enumerate(self._logs)
        ]
        return self.population.take(np.arange(len(chosen)) * self._inner + chosen).paths()

    def copy(self, engine: Engine) -> Self:
        twin = copy.copy(self)
        twin.population = engine.take(self.population)
        twin._logs, twin._ess = self._logs.copy(), self._ess.copy()
        return twin

    def document(self, codec: Codec) -> dict[str, Any]:
        return {
            "first_slot": self._first,
            "steps": self.steps,
            "log_weights": self._logs,
            "ess": self._ess,
            "log_evidence": self.log_evidence,
            "gains": self.gains,
            "particles": self.population.document(codec),
        }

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
        """One that has taken from 1 to `steps` steps."""
        bank, (size, inner) = object.__new__(cls), shape
        bank._logs, bank._ess = section.floats("log_weights", *shape), section.floats("ess", size)
        section.require("log_weights", (bank._logs < 1e-9).all())
        bank.log_evidence, bank.gains = (section.floats(k, size) for k in ("log_evidence", "gains"))
        bank.steps = section.count("steps", steps, 1)
        bank.population = engine.revive(section["particles"], size * inner, key, steps, codec)
        bank._seat(key, section.count("first_slot", 2**62), inner, None)
        return bank

    def close(self) -> None:
        self.population.close()

    def _seat(self, key: int, first: int, inner: int, offers: Offers | None) -> None:
        self._first, self._inner = first, inner
        self._slots = first + np.arange(len(self.population)) if first else None
        self.population.steer(offers, self._slots)
        self._key = derive_key(key, "inner resampling", first)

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
            resample_systematically(weights, uniform_at(key, step, row, 1), own)
            logs[row] = -math.log(width)
        for i in range(width):
            own[i] = row * width + (own[i] if is_due[row] else i)
