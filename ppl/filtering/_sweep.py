"""A whole particle filter that gives one path: on its own, or around a reference path."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from ppl.engines._choice import Engine
from ppl.engines._runs import Order
from ppl.errors import PerformanceWarning, _warn
from ppl.modeling._choices import Choices
from ppl.modeling._offers import Offer, Offers
from ppl.numerics import Array, Ints, derive_key
from ppl.numerics._conditional import (
    MOST_CANDIDATES,
    NO_REFERENCE,
    draw_candidates,
    is_quadratic,
    pick,
    resample_around,
)
from ppl.particles._population import Population
from ppl.particles._weights import Weights, degeneracy, least_ess


class Sweep(NamedTuple):
    # It includes the density of what was pinned.
    log_evidence: float
    # The slot of the chosen path in each step.
    slots: Ints
    key: int
    offers: Offers


class Sweeper:
    """The reference is offered to slot 0 alone, so its children elsewhere forget its future."""

    def __init__(self, size: int, ess_threshold: float, samples_ancestors: bool = False) -> None:
        self.size, self._least_ess = size, least_ess(ess_threshold, size)
        self._candidates = min(size, MOST_CANDIDATES) if samples_ancestors else 1
        self._is_watchful = True

    def sweep(
        self,
        engine: Engine,
        key: int,
        pinned: tuple[Offer, ...],
        reference: Choices | None = None,
        must_survive: bool = False,
    ) -> Sweep:
        """If every particle dies, the log evidence is -inf, or else it raises `DegeneracyError`."""
        offers = Offers(*pinned, *([Offer(reference, is_retraced=True)] if reference else []))
        keys, candidates = (key, derive_key(key, "choosing")), self._candidates if reference else 0
        settings = self.size, keys, offers, self._least_ess, candidates, self._is_watchful
        native = None if must_survive else engine.whole_runs()
        if native and (outcome := native.sweep(*settings)):
            return Sweep(*outcome, key, offers)
        population = engine.start(self.size, key, is_watched=False)
        population.steer(offers)
        try:
            outcome = self._step_by_step(population, offers, keys[1], candidates, must_survive)
        finally:
            population.close()
        return Sweep(*outcome, key, offers)

    def _step_by_step(
        self, population: Population, offers: Offers, key: int, candidates: int, must_survive: bool
    ) -> tuple[float, Ints]:
        equal, size = Weights.equal(self.size), self.size
        weights, log_evidence, history = equal, 0.0, dict[int, Ints]()
        rivals = Offers(*(o._replace(is_retraced=False) for o in offers.offers), describes=True)
        for steps in itertools.count(1):
            step = population.advance()
            if (updated := weights.updated(step.log_weight)) is None:
                if must_survive:
                    raise degeneracy(population.describe_step())
                return -math.inf, np.zeros(steps, np.int64)
            weights, log_evidence = updated, log_evidence + updated.log_total
            if not step.observed:
                break
            if weights.ess < self._least_ess:
                ancestor = 0 if candidates else NO_REFERENCE
                if candidates > 1:
                    chosen = np.empty(candidates, np.intp)
                    draw_candidates(weights.normalised, key, steps, chosen, np.empty(size))
                    scores = self._rescore(population, chosen, rivals, steps)
                    ancestor = int(chosen[pick(scores, key, steps)])
                children = np.empty(2 * size, np.intp)
                resample_around(weights.normalised, ancestor, key, steps, children)
                history[steps], weights = children[:size].copy(), equal
                population.resample(history[steps])
        slots, slot = np.empty(steps, np.int64), pick(weights.logs, key, steps)
        for earlier in reversed(range(steps)):
            slots[earlier] = slot
            slot = history[earlier][slot] if earlier in history else slot
        return log_evidence, slots

    def _rescore(self, population: Population, chosen: Ints, offers: Offers, step: int) -> Array:
        """The log density of the reference's future from each candidate, up to a constant.

        The first candidate is the reference itself. Once the live states of the others coincide
        with it, the rest of the future is the same for all.
        """
        rivals = population.take(chosen)
        scores, alive = np.zeros(len(chosen)), np.arange(len(chosen))
        rivals.steer(offers, zeros := np.zeros(len(alive), np.intp))
        count = 0
        while count := count + 1:
            gains, signatures = rivals.advance(), rivals.signatures()
            is_possible = (signatures == signatures[0]) & (gains.log_correction > -math.inf)
            scores[alive] += np.where(
                is_possible, gains.log_prior + gains.log_likelihood, -math.inf
            )
            if len(kept := np.flatnonzero(scores[alive] > -math.inf)) < len(alive):
                alive, zeros = alive[kept], zeros[kept]
                rivals.resample(kept)
                rivals.steer(offers, zeros)
            if not gains.observed or rivals.same_state(rivals, zeros).all():
                break
        rivals.close()
        if self._is_watchful and not gains.observed and is_quadratic(step, count):
            self._warn_of_cost(population.take(chosen[alive]), offers, count // 2)
        return scores

    def _warn_of_cost(self, rivals: Population, offers: Offers, steps: int) -> None:
        self._is_watchful = False
        rivals.steer(offers, np.zeros(len(rivals), np.intp))
        for _ in range(steps):
            rivals.advance()
        _warn(
            f"{lasting_state(rivals)} So ancestor sampling rescores the whole future at each step, "
            "and a sweep is quadratic in the number of steps. Name a static draw in `params`; draw "
            "a running total itself, in place of its increments; keep only the last items of a "
            "list; or pass ancestor_sampling=False",
            PerformanceWarning,
        )


def lasting_state(rivals: Population) -> str:
    """A sentence on what these particles, which it closes, still differ in."""
    names = ", ".join(f"`{name}`" for name in rivals.differences()) or "its state"
    rivals.close()
    return f"the model never forgets its past, because of {names}."


def path_of(engine: Engine, sweep: Sweep) -> Choices:
    """The draws of the run that the sweep chose."""
    offers = Offers(*sweep.offers.offers, describes=True)
    runs = engine.run(Order(1, sweep.key, offers, slots_by_step=sweep.slots))
    if runs.error:
        raise runs.error
    return runs.choices
