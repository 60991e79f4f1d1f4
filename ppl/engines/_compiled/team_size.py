"""Chooses the size of a team from how long the work has been taking. That changes no result."""

from typing import Any

from ppl.numerics import BLOCK, thread_budget, usable_cores

# What a member needs to be worth its place: in each step, and in the whole call, which wakes it.
_LEAST_SECONDS_IN_A_STEP, _LEAST_SECONDS_IN_A_CALL = 8e-6, 150e-6
# The particle-steps that are taken alone, and timed, before a team is tried.
_TRIAL = 20_000


class TeamSize:
    def __init__(self, threads: int | None, host: Any) -> None:
        self.threads, self._threads, self._host = threads, threads or usable_cores(), host
        # For one particle and step, on one thread; and the time that calls into Python have taken.
        self._seconds: float | None = None
        self._in_python = self._seconds_in_python()

    def for_work(self, size: int, steps: int, is_slow: bool = False) -> int:
        if (most := self._most(size)) == 1 or is_slow:
            return most
        step = size * (self._seconds or 0.0)
        worth = min(step / _LEAST_SECONDS_IN_A_STEP, step * steps / _LEAST_SECONDS_IN_A_CALL)
        return max(int(min(most, worth)), 1)

    def most_steps(self, size: int, steps: int) -> int:
        is_trial = self._seconds is None and self._most(size) > 1
        return min(steps, max(_TRIAL // size, 1)) if is_trial else steps

    def note(self, seconds: float, team: int, particle_steps: int) -> None:
        before, self._in_python = self._in_python, self._seconds_in_python()
        if particle_steps:
            # Threads take turns at Python, and are slow to hand over.
            is_mostly_native = self._in_python - before < seconds / 2
            self._seconds = is_mostly_native * seconds * team / particle_steps

    def _most(self, size: int) -> int:
        return (
            1 if size <= BLOCK else min(thread_budget.threads or self._threads, -(-size // BLOCK))
        )

    def _seconds_in_python(self) -> float:
        return float(self._host.total_seconds) if self._host else 0.0
