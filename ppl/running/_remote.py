"""A sampler's run on workers."""

import contextlib
import copy
import time
from collections.abc import Callable
from typing import Any

from ppl.engines import BeyondCompiledCode
from ppl.ode import counting_failures
from ppl.running._autosave import Autosaver
from ppl.running._stepping import Stepper
from ppl.running._workers import Workers

# Each batch of steps costs a little. Progress, autosave and Ctrl-C see only whole ones.
_SECONDS_PER_BATCH = 4.0
_MOST_GROWTH = 16


class Pace:
    """How many steps take about so many seconds."""

    def __init__(self, seconds: float, steps: int = 1) -> None:
        self._seconds, self.steps = seconds, steps

    def note(self, steps: int, began: float) -> None:
        fitting = steps * self._seconds / max(time.monotonic() - began, 1e-9)
        self.steps = max(min(int(fitting), _MOST_GROWTH * self.steps), 1)


class RemoteRun:
    """The sampler is intact at all times, but may lag behind.

    `step_on(state, most_steps, workers)` is like the sampler's `_step`. It sets fields of the state
    but changes nothing that they held, and may leave parts on the workers. If it gives None, that
    step is taken in this process.
    """

    def __init__(
        self,
        sampler: Stepper[Any],
        step_on: Callable[[Any, int, Workers], int | None],
        workers: Workers,
    ) -> None:
        self._sampler, self._step_on, self._workers = sampler, step_on, workers
        # A state that is further on than the sampler's.
        self._ahead: Any = None

    def run(self, count_steps: Callable[[int], object], autosaver: Autosaver) -> None:
        pace = Pace(min(_SECONDS_PER_BATCH, autosaver.seconds), steps=4)
        try:
            while not self._is_done():
                count_steps(self._batch(pace))
                if autosaver.is_due and not self._is_done():
                    self._sync()
                    autosaver.save()
        except BaseException:
            # The workers may be gone, as the first error says.
            with contextlib.suppress(Exception):
                self._sync()
            raise
        self._sync()

    def _is_done(self) -> bool:
        return self._sampler._is_done(self._ahead or self._sampler._intact())

    def _batch(self, pace: Pace) -> int:
        sampler, began, count = self._sampler, time.monotonic(), None
        state = copy.copy(self._ahead or sampler._intact())
        if not sampler._is_searching:
            self._workers.brief(state.engine)
            try:
                with counting_failures() as failures:
                    count = self._step_on(state, pace.steps, self._workers)
                state.failures += failures.count
            except BeyondCompiledCode:
                if not sampler._may_fall_back:
                    raise
                sampler._is_searching = True
        if count is None:
            self._sync()
            return sampler._go(most_steps=1)
        state.position += max(count, 1)
        self._ahead = state
        pace.note(count, began)
        return count

    def _sync(self) -> None:
        if self._ahead is not None:
            state = self._workers.fetch(self._ahead)
            self._sampler._bookmark, self._sampler._state, self._ahead = None, state, None
