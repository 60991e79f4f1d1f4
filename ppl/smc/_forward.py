"""The forward pass of a smoother: a filter whose steps come back last first.

Filter k is the filter after k steps. It has not been resampled since the last.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from ppl.checkpointing import Reversal, Schedule
from ppl.errors import ModelError
from ppl.filtering import Filter, Progress
from ppl.particles import Population
from ppl.running import close, copied


@dataclass
class ForwardPass:
    # None once it has stopped.
    newest: Filter | None
    _kept: Reversal[Filter]
    # Gives the particles of filter k with all their past, by a run from the start.
    _recall: Callable[[int], Population]

    @classmethod
    def begin(cls, first: Filter, schedule: Schedule) -> Self:
        recall = functools.partial(_run_again, copied(first))
        return cls(first, Reversal(schedule, copied, close), recall)

    @property
    def remaining(self) -> int:
        """The filters that have yet to come back."""
        return self._kept.remaining

    def advance(self) -> Progress | None:
        assert self.newest is not None
        self._kept.offer(self.newest)
        if progress := self.newest.advance():
            self._forget(self.remaining, self.newest)
        return progress

    def stop(self) -> Filter:
        """Gives the last filter, for its weights."""
        last, self.newest = self.newest, None
        assert last is not None
        last.population.close()
        return last

    def pop(self) -> tuple[int, Filter]:
        """The last filter that remains, and its k."""
        return self.remaining - 1, self._kept.pop(self._step)

    def truncate(self, length: int) -> None:
        self._kept.truncate(length)

    def _step(self, k: int, own: Filter) -> Filter:
        _step_again(k, own)
        self._forget(k + 1, own)
        return own

    def _forget(self, k: int, own: Filter) -> None:
        """A compiled population's ancestry would outweigh ten of these."""
        own.population.forget(functools.partial(self._recall, k))


def _run_again(first: Filter, k: int) -> Population:
    own = copied(first)
    for earlier in range(k):
        _step_again(earlier, own)
    return own.population


def _step_again(k: int, own: Filter) -> None:
    if own.advance() is None:  # It survived this step before.
        raise not_repeatable(k)


def not_repeatable(step: int) -> ModelError:
    return ModelError(
        f"step {step} gave another weight when it was run again on the same draws. The smoother "
        "needs all of a model's randomness to come from `yield sample(...)`"
    )
