"""The snapshots of one loop, from which its states come back last first."""

import copy
from collections.abc import Callable
from typing import Generic, Self, TypeVar

from ppl.checkpointing._schedules import Schedule, plan_of

S = TypeVar("S")


class Reversal(Generic[S]):
    """Not a generator, so that a sampler which holds one can be copied.

    It owns its snapshots, and never steps one. `release` is called on each that it does not hand
    out.
    """

    def __init__(
        self,
        schedule: Schedule,
        duplicate: Callable[[S], S],
        release: Callable[[S], object] = lambda state: None,
        length: int | None = None,
    ) -> None:
        """With a `length`, offer the first state alone. Without, offer each in turn."""
        self._plan, self._duplicate, self._release = plan_of(schedule, length), duplicate, release
        self._snapshots: dict[int, S] = {}
        self._offered = 0
        # The states that have yet to come back.
        self.remaining = length or 0

    def offer(self, state: S) -> None:
        """The next state of the first pass. It is copied if the schedule keeps it."""
        is_kept, dropped = self._plan.admit(self._offered, self._snapshots)
        for t in dropped:
            self._release(self._snapshots.pop(t))
        if is_kept:
            self._snapshots[self._offered] = self._duplicate(state)
        self._offered += 1
        self.remaining = max(self.remaining, self._offered)

    def truncate(self, length: int) -> None:
        """Forget the states from `length` on."""
        self.remaining = length
        while self._snapshots and next(reversed(self._snapshots)) >= length:
            self._release(self._snapshots.popitem()[1])

    def pop(self, step: Callable[[int, S], S]) -> S:
        """The last state that remains, for the caller to keep. `step` may change its argument."""
        snapshots, last = self._snapshots, self.remaining - 1
        t = next(reversed(snapshots))
        state = snapshots.pop(t) if t == last else self._duplicate(snapshots[t])
        try:
            while t < last:
                start, t = t, t + self._plan.stride(last - t + 1, len(snapshots))
                for between in range(start, t):
                    state = step(between, state)
                if t < last:
                    # The copy is what is kept, since `step` may give a buffer that it uses again.
                    snapshots[t] = self._duplicate(state)
        except BaseException:
            self._release(state)
            raise
        self.remaining = last
        return state

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._plan = copy.deepcopy(self._plan)
        twin._snapshots = {t: self._duplicate(state) for t, state in self._snapshots.items()}
        return twin

    def close(self) -> None:
        self.truncate(0)
