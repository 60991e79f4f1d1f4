"""Takes the steps of a filter again, from the frames that a smoother has kept.

Frame k is the `Filter` after k steps. It has not been resampled since the last.
"""

import functools

from ppl.errors import DegeneracyError, ModelError
from ppl.filtering._filter import Filter
from ppl.particles._population import Population


class Refilter:
    def __init__(self, first: Filter) -> None:
        self._first = first.copy()

    def step(self, k: int, frame: Filter) -> Filter:
        """Turns frame k into the next."""
        _step_again(k, frame)
        self.forget(k + 1, frame)
        return frame

    def forget(self, k: int, frame: Filter) -> None:
        """Frame k drops its past, which a run from the first frame can give back."""
        frame.population.forget(functools.partial(self._recall, k))

    def _recall(self, k: int) -> Population:
        frame = self._first.copy()
        for earlier in range(k):
            _step_again(earlier, frame)
        return frame.population


def _step_again(k: int, frame: Filter) -> None:
    try:
        frame.advance(most_steps=1)
    except DegeneracyError:
        if frame.has_died:  # It survived this step before.
            raise not_repeatable(k) from None
        raise


def not_repeatable(step: int) -> ModelError:
    return ModelError(
        f"step {step} gave another weight when it was run again on the same draws. The smoother "
        "needs all of a model's randomness to come from `yield sample(...)`"
    )
