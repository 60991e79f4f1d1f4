"""Runs independent jobs, such as chains, on the threads of this process, where that pays."""

import concurrent.futures
import itertools
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ppl.engines import Engine
from ppl.errors import _holding_warnings, _warn
from ppl.numerics import submit, thread_budget, usable_cores
from ppl.ode import count_failures, counting_failures
from ppl.running._remote import Pace

T = TypeVar("T")
# Progress, autosave and Ctrl-C see only whole batches.
_SECONDS_PER_BATCH = 0.1
# So often, a batch is run in the way that was slower, in case that has changed.
_BATCHES_PER_TRIAL, _FIRST_TRIALS = 16, 4


class ThreadedJobs:
    """Threads take turns at Python, so it times both ways. It is no part of a sampler's state."""

    def __init__(self) -> None:
        self._pace, self._batches = Pace(_SECONDS_PER_BATCH), 0
        # For a step: one job after another, and side by side.
        self._seconds = [0.0, 0.0]

    def steps(self, most: int) -> int:
        """For the next batch."""
        return min(most, self._pace.steps)

    def run(
        self,
        engine: Engine,
        jobs: Sequence[Callable[[], T]],
        steps: int,
        releases_gil: bool = False,
    ) -> list[T]:
        """Each job takes so many `steps`, and changes nothing that another reads."""
        can_share = (releases_gil or engine.releases_gil) and len(jobs) > 1
        threads = can_share and (engine.setup.threads or usable_cores())
        self._batches, began = self._batches + 1, time.monotonic()
        uses_threads = threads > 1 and self._uses_threads()
        results = _side_by_side(jobs, threads) if uses_threads else [job() for job in jobs]
        self._seconds[uses_threads] = (time.monotonic() - began) / max(steps, 1)
        self._pace.note(steps, began)
        return results

    def _uses_threads(self) -> bool:
        """The first batches take turns, since each way loads code when it is first used."""
        if self._batches <= _FIRST_TRIALS:
            return self._batches % 2 == 0
        return (self._seconds[1] < self._seconds[0]) != (self._batches % _BATCHES_PER_TRIAL == 0)


def _side_by_side(jobs: Sequence[Callable[[], T]], threads: int) -> list[T]:
    """Warnings, and the first error, come in the order of the jobs."""
    members, numbers, stop = min(threads, len(jobs)), itertools.count(), threading.Event()
    results: dict[int, T] = {}
    warnings: dict[int, list[Any]] = {}
    errors: dict[int, Exception] = {}
    failures: dict[int, Any] = {}

    def work() -> None:
        thread_budget.threads, thread_budget.stop = threads // members, stop
        try:
            while not errors and (number := next(numbers)) < len(jobs):
                with (
                    _holding_warnings() as warnings[number],
                    counting_failures() as failures[number],
                ):
                    try:
                        results[number] = jobs[number]()
                    except Exception as error:
                        errors[number] = error
        finally:
            thread_budget.threads = thread_budget.stop = None

    futures: list[concurrent.futures.Future[None]] = []
    try:
        futures += (submit(work) for _ in range(members - 1))
        work()
        while concurrent.futures.wait(futures, 0.1).not_done:  # Windows needs the timeout.
            pass
    except BaseException:
        stop.set()
        concurrent.futures.wait(futures)
        raise
    for future in futures:
        future.result()
    for number in range(len(jobs)):
        for warning in warnings[number]:
            _warn(*warning)
        count_failures(failures[number].count)
        if number in errors:
            raise errors[number]
    return [results[number] for number in range(len(jobs))]
