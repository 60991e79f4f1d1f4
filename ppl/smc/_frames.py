"""A filter between two steps, and the step to the next, which can be taken again and again."""

import functools
from typing import NamedTuple

from ppl.errors import ModelError
from ppl.results._paths import Slots
from ppl.smc._population import Population
from ppl.smc._resampling import choose_ancestors, systematic
from ppl.smc._weights import Weights


class Frame(NamedTuple):
    """Frame k has taken k steps, and has not been resampled since the last."""

    population: Population
    weights: Weights

    def copy(self) -> "Frame":
        return Frame(self.population.take(), self.weights)

    def close(self) -> None:
        self.population.close()


class Refilter:
    """Repeats the steps of a `Filter` that resamples systematically, bit for bit."""

    def __init__(self, first: Frame, least_ess: float, resampling_key: int) -> None:
        self._least_ess, self._key = least_ess, resampling_key
        self._first = first.copy()

    def ancestors(self, k: int, weights: Weights) -> Slots | None:
        """The parent in frame k of each particle of the next; None if it is in the same slot."""
        if k and weights.ess < self._least_ess:
            return choose_ancestors(systematic, weights.normalised, self._key, k)
        return None

    def step(self, k: int, frame: Frame) -> Frame:
        frame = self._step_with_history(k, frame)
        self.forget(k + 1, frame.population)
        return frame

    def forget(self, k: int, population: Population) -> None:
        population.forget(functools.partial(self._recall, k))

    def _step_with_history(self, k: int, frame: Frame) -> Frame:
        population, weights = frame
        if (ancestors := self.ancestors(k, weights)) is not None:
            population.resample(ancestors)
            weights = self._first.weights
        leap = population.leap(weights, self._least_ess, 1, None)
        updated = leap.weights if leap else weights.updated(population.advance().log_weight)
        if updated is None:
            raise not_repeatable(k)
        return Frame(population, updated)

    def _recall(self, k: int) -> Population:
        frame = self._first.copy()
        for earlier in range(k):
            frame = self._step_with_history(earlier, frame)
        return frame.population


def not_repeatable(step: int) -> ModelError:
    return ModelError(
        f"step {step} gave another weight when it was run again on the same draws. The smoother "
        "needs all of a model's randomness to come from `yield sample(...)`"
    )
