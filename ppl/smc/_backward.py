"""Backward simulation: paths that grow from their ends, a step at a time, by Metropolis moves.

A path that has reached a particle goes back to that particle's parent, or to a rival that is drawn
by weight, according to the density that each gives to the path's future (Bunch and Godsill, 2013;
Dau and Chopin, 2023). The model itself gives that density, by running on the future's draws.
"""

import copy
import itertools
import math
from collections.abc import Iterator
from typing import Self

import numpy as np

from ppl.errors import DiagnosticWarning, PerformanceWarning, _warn
from ppl.modeling._choices import require_room
from ppl.modeling._offers import Offer, Offers
from ppl.numerics import Array, Ints, derive_key
from ppl.numerics._conditional import is_quadratic
from ppl.numerics._rivals import draw_by_weight, effective_distinct, keep_or_swap
from ppl.results._collapse import are_few
from ppl.results._paths import Paths, Slots
from ppl.smc._frames import Frame
from ppl.smc._population import Population
from ppl.smc._sweep import lasting_state
from ppl.smc._weights import Weights

_DESCRIBING = Offers(describes=True)
# A state that has not been forgotten after this many steps is taken to last for good.
_LONG_MEMORY = 100


class BackwardPass:
    def __init__(self, size: int, key: int, weights: Weights, is_whole: bool) -> None:
        """`weights` are the last frame's. Unless the run `is_whole`, the future ends there."""
        self._size, self._key, self._is_whole = size, derive_key(key, "smoothing"), is_whole
        # The particle that each path has reached, in the frame that it saw last.
        self._reached = self._draw(weights, 0)
        # The draws of each step, the last step first.
        self._future: list[Offers] = []
        self._numbers = 0
        self._is_watchful = True
        # The least effective number of particles that the paths went through, and its step.
        self._narrowest, self._particles = (math.inf, 0), len(weights.logs)
        # For each move, last first, the share of the paths that took the rival.
        self.acceptance: list[float] = []

    def step_back(self, k: int, frame: Frame, ancestors: Slots | None) -> None:
        """From frame k + 1, whose particles have these `ancestors`, to frame k."""
        parents = self._reached if ancestors is None else ancestors[self._reached]
        self._note_draws(k, frame.population.take(parents))
        if k:  # Before the first step, all particles are alike.
            rivals = self._draw(frame.weights, k)
            gains = self._compare(k, frame.population, parents, rivals)
            self._reached = np.empty(self._size, np.intp)
            swaps = keep_or_swap(parents, rivals, gains, self._key, k, self._reached)
            self.acceptance.append(swaps / self._size)

    def paths(self, fresh: Population) -> Paths:
        """Of `fresh` particles, one for each path, which are run on the draws."""
        try:
            for offers in self._offers():
                fresh.steer(offers)
                if not fresh.advance().observed:
                    break
            paths = fresh.paths()
        finally:
            fresh.close()
        count, step = self._narrowest
        if are_few(count, min(self._size, self._particles)):
            _warn(
                f"at step {step}, the {self._size:,} paths go through the equivalent of "
                f"{count:.0f} particles, so summaries of that time cannot be trusted. Use more "
                "particles, or a proposal. For static parameters use ParticleGibbs or SMC2",
                DiagnosticWarning,
            )
        return paths

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._future, twin.acceptance = list(self._future), list(self.acceptance)
        return twin

    def _draw(self, weights: Weights, number: int) -> Ints:
        chosen = np.empty(self._size, np.intp)
        draw_by_weight(weights.logs, weights.log_total, self._key, number, chosen)
        return chosen

    def _note_draws(self, k: int, parents: Population) -> None:
        """In the slots that their children had, the parents draw the same numbers again."""
        parents.steer(_DESCRIBING, self._reached)
        draws = parents.next_draws()
        parents.close()
        self._future.append(Offers(Offer(draws), describes=True))
        if draws.families:
            self._numbers += sum(family.values.size for family in draws.families.values())
            require_room(self._numbers)
            self._narrowest = min(self._narrowest, (effective_distinct(np.sort(self._reached)), k))

    def _offers(self) -> Iterator[Offers]:
        # A path that has changed its past may observe for longer than any particle did.
        rest = itertools.repeat(_DESCRIBING) if self._is_whole else ()
        return itertools.chain(reversed(self._future), rest)

    def _compare(self, k: int, population: Population, parents: Slots, rivals: Slots) -> Array:
        """For each path, the log density of its future from the rival, less that from the parent.

        Once the live states of a pair coincide, the rest of the future is the same for both.
        """
        gains, paths = np.zeros(self._size), np.arange(self._size)
        pairs = population.take(np.concatenate([parents, rivals]))
        for count, offers in enumerate(self._offers(), 1):  # noqa: B007
            pairs.steer(offers, np.concatenate([paths, paths]))
            step, signatures, half = pairs.advance(), pairs.signatures(), len(paths)
            scores = step.log_prior + step.log_likelihood
            is_possible = signatures[half:] == signatures[:half]
            is_possible &= step.log_correction[half:] > -math.inf
            gain = np.where(is_possible, scores[half:] - scores[:half], -math.inf)
            gains[paths] += gain
            if not step.observed:
                break
            own = np.arange(half)
            kept = own[(gain > -math.inf) & ~pairs.same_state(own, pairs, own + half)]
            paths = paths[kept]
            if not len(kept):
                break
            if len(kept) < half:
                pairs.resample(np.concatenate([kept, kept + half]))
        pairs.close()
        if self._is_watchful and len(paths) and is_quadratic(min(k, _LONG_MEMORY), count):
            pair = population.take(np.array([parents[paths[0]], rivals[paths[0]]]))
            self._warn_of_cost(pair, paths[[0, 0]], count // 2)
        return gains

    def _warn_of_cost(self, pair: Population, slots: Slots, steps: int) -> None:
        self._is_watchful = False
        for offers in itertools.islice(self._offers(), steps):
            pair.steer(offers, slots)
            pair.advance()
        _warn(
            f"{lasting_state(pair)} So each step back rescores the whole future, and smoothing is "
            "quadratic in the number of steps. Fix a static draw, or use ParticleGibbs; draw a "
            "running total itself, in place of its increments; keep only the last items of a list",
            PerformanceWarning,
        )
