"""A whole particle filter that gives one path: on its own, or around a reference path."""

import contextlib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppl.engines import NUMERICAL_ERRORS, Engine, Order, SweepRule
from ppl.errors import PerformanceWarning, _warn
from ppl.filtering._alignment import Alignment
from ppl.filtering._filter import Filter, Resampling
from ppl.modeling import Choices, Offer, Offers
from ppl.numerics import Array, Ints, conditional, derive_key
from ppl.particles import Population, choose_ancestors, systematic

_LEAST_FOR_DRIFT = 32


class Sweep(NamedTuple):
    # It includes the density of what was pinned.
    log_evidence: float
    # The slot of the chosen path in each step.
    slots: Ints
    key: int
    offers: Offers


@dataclass
class Sweeper:
    """The reference is offered to slot 0 alone, so its children elsewhere forget its future."""

    size: int
    least_ess: float
    samples_ancestors: bool = False
    # Until it has warned of a quadratic cost.
    is_watchful: bool = True

    def sweep(
        self,
        engine: Engine,
        key: int,
        pinned: tuple[Offer, ...],
        reference: Choices | None = None,
        advice: str | None = None,
    ) -> Sweep:
        """If every particle dies, the log evidence is -inf, or, with `advice`, an error."""
        offers = Offers(*pinned, *([Offer(reference, is_retraced=True)] if reference else []))
        candidates = min(self.size, conditional.MOST_CANDIDATES) if self.samples_ancestors else 1
        rule = SweepRule(self.size, self.least_ess, candidates * bool(reference), self.is_watchful)
        choosing_key = derive_key(key, "choosing")
        if not advice and (outcome := engine.sweep(rule, (key, choosing_key), offers)):
            return Sweep(*outcome, key, offers)
        rivals = Offers(*(o._replace(is_retraced=False) for o in offers.offers), describes=True)
        with contextlib.closing(engine.start(self.size, key, is_watched=False)) as population:
            population.steer(offers)
            own, history, log_evidence = Filter.begin(population), dict[int, Ints](), 0.0
            while not own.is_over:
                if own.steps and own.weights.ess < self.least_ess:
                    history[own.steps] = self._ancestors(own, rule.candidates, rivals, choosing_key)
                    own.resample(history[own.steps])
                if own.advance() is None:
                    if advice:
                        raise own.degeneracy(advice)
                    return Sweep(-math.inf, np.zeros(own.steps + 1, np.int64), key, offers)
                log_evidence += own.weights.log_total
        slots = np.empty(own.steps + 1, np.int64)
        slot = conditional.pick(own.weights.logs, choosing_key, len(slots))
        for step in reversed(range(len(slots))):
            slots[step], slot = slot, history[step][slot] if step in history else slot
        return Sweep(log_evidence, slots, key, offers)

    def alignment(self, engine: Engine, key: int, pinned: tuple[Offer, ...]) -> Alignment:
        """Of a filter like those of the sweeps, which do not look for drift themselves."""
        size = max(self.size, _LEAST_FOR_DRIFT)
        with contextlib.closing(engine.start(size, key, is_watched=False)) as population:
            population.steer(Offers(*pinned))
            own = Filter.begin(population, Resampling.of(key, self.least_ess / self.size * size))
            with contextlib.suppress(*NUMERICAL_ERRORS):
                while (
                    self.size > 1
                    and self.least_ess > 1
                    and population.may_diverge
                    and not own.is_over
                ):
                    if own.advance() is None or own.alignment.troubles:
                        break
        return own.alignment

    def _ancestors(self, at: Filter, candidates: int, offers: Offers, key: int) -> Ints:
        weights, ancestor = at.weights.normalised, 0 if candidates else conditional.NO_REFERENCE
        if (order := at.population.order()) is not None:
            return choose_ancestors(systematic, weights, key, at.steps, order)
        if candidates > 1:
            chosen = np.empty(candidates, np.intp)
            conditional.draw_candidates(weights, key, at.steps, chosen, np.empty(self.size))
            scores = self._rescore(at.population, chosen, offers, at.steps)
            ancestor = int(chosen[conditional.pick(scores, key, at.steps)])
        children = np.empty(2 * self.size, np.intp)
        conditional.resample_around(weights, ancestor, key, at.steps, children)
        return children[: self.size].copy()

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
            gains, signatures = rivals.advance(), rivals.live.signatures()
            is_possible = (signatures == signatures[0]) & (gains.log_correction > -math.inf)
            scores[alive] += np.where(
                is_possible, gains.log_prior + gains.log_likelihood, -math.inf
            )
            if len(kept := np.flatnonzero(scores[alive] > -math.inf)) < len(alive):
                alive, zeros = alive[kept], zeros[kept]
                rivals.resample(kept)
                rivals.steer(offers, zeros)
            if not gains.observed or rivals.live.same_as(rivals.live, zeros).all():
                break
        rivals.close()
        if self.is_watchful and not gains.observed and conditional.is_quadratic(step, count):
            self._warn_of_cost(population.take(chosen[alive]), offers, count // 2)
        return scores

    def _warn_of_cost(self, rivals: Population, offers: Offers, steps: int) -> None:
        self.is_watchful = False
        reason = lasting_state(rivals, [offers] * steps, np.zeros(len(rivals), np.intp))
        _warn(
            f"{reason} So ancestor sampling rescores the whole future at each step, "
            "and a sweep is quadratic in the number of steps. Name a static draw in `params`; draw "
            "a running total itself, in place of its increments; keep only the last items of a "
            "list; or pass ancestor_sampling=False",
            PerformanceWarning,
        )


def lasting_state(rivals: Population, future: Iterable[Offers], slots: Ints) -> str:
    """A sentence on what these particles, which it closes, still differ in after that future."""
    for offers in future:
        rivals.steer(offers, slots)
        rivals.advance()
    names = ", ".join(f"`{name}`" for name in rivals.live.differences()) or "its state"
    rivals.close()
    return f"the model never forgets its past, because of {names}."


def path_of(engine: Engine, sweep: Sweep) -> Choices:
    """The draws of the run that the sweep chose."""
    offers = Offers(*sweep.offers.offers, describes=True)
    runs = engine.run(Order(1, sweep.key, offers, slots_by_step=sweep.slots))
    if runs.error:
        raise runs.error
    return runs.choices
