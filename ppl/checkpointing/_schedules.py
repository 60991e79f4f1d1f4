"""Which states of a loop to keep. A schedule is a setting; its plan serves one reversal."""

import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Protocol

from ppl._checks import check_count

MOST_STEPS = 10**12


class SnapshotPlan(Protocol):
    def admit(self, t: int, held: Collection[int]) -> tuple[bool, Sequence[int]]:
        """On a first pass of unknown length: whether to keep state `t`, and which to drop."""

    def stride(self, length: int, held: int) -> int:
        """The steps from the newest snapshot to the next, with `length` states left from it on."""


@dataclass(frozen=True)
class BinomialSchedule:
    """The fewest steps that are possible with this many `snapshots`, the first state included."""

    snapshots: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "snapshots", check_count("snapshots", self.snapshots, MOST_STEPS))


@dataclass(frozen=True)
class PeriodicSchedule:
    """Keeps the first state of each segment, and then all the states of one segment at a time.

    No step runs more than twice. The default, about sqrt(n) `segments`, takes the least memory.
    """

    segments: int | None = None

    def __post_init__(self) -> None:
        if self.segments is not None:
            object.__setattr__(self, "segments", check_count("segments", self.segments, MOST_STEPS))


Schedule = BinomialSchedule | PeriodicSchedule
KEEP_ALL = BinomialSchedule(MOST_STEPS)


def plan_of(schedule: Schedule, length: int | None) -> SnapshotPlan:
    if isinstance(schedule, BinomialSchedule):
        return _BinomialPlan(schedule.snapshots)
    if isinstance(schedule, PeriodicSchedule):
        return _PeriodicPlan(schedule.segments, length)
    raise TypeError(
        "schedule must be a BinomialSchedule(snapshots) or a PeriodicSchedule(), from "
        f"ppl.checkpointing; got {schedule!r}"
    )


def check_schedule(schedule: Schedule | None) -> Schedule | None:
    if schedule is not None:
        plan_of(schedule, None)
    return schedule


def schedule_options(schedule: Schedule | None) -> dict[str, Any] | None:
    """For a save file."""
    return asdict(schedule) if schedule else None


def schedule_from(options: dict[str, Any] | None) -> Schedule | None:
    if not options:
        return None
    return (BinomialSchedule if "snapshots" in options else PeriodicSchedule)(**options)


class _BinomialPlan:
    """Griewank and Walther (2000); for an unknown length, Wang, Moin and Iaccarino (2009).

    There each snapshot has a level, and it can be spared once a later one has a higher level.
    """

    def __init__(self, snapshots: int) -> None:
        self._snapshots = snapshots
        # The time and the level of each. The levels never rise along the list.
        self._needed: list[tuple[int, float]] = []
        self._spare: list[int] = []
        self._next_level = math.inf  # The first state is never spared.

    def admit(self, t: int, held: Collection[int]) -> tuple[bool, Sequence[int]]:
        is_full = len(held) == self._snapshots
        if is_full and not self._spare:
            self._next_level += 1
            while self._needed[-1][1] < self._next_level:
                self._spare.append(self._needed.pop()[0])
            self._spare.reverse()
            return False, ()
        self._needed.append((t, self._next_level))
        self._next_level = 0
        return True, [self._spare.pop()] if is_full else ()

    def stride(self, length: int, held: int) -> int:
        return _binomial_stride(length, min(self._snapshots - held + 1, length))


@functools.lru_cache(4096)
def _binomial_stride(length: int, snapshots: int) -> int:
    """With s snapshots and no step run more than r times, C(s + r, s) states can be reversed."""
    if snapshots == 1:
        return length - 1
    repeats, reach = 0, 1
    while (further := reach * (snapshots + repeats + 1) // (repeats + 1)) < length:
        repeats, reach = repeats + 1, further
    reach_with_one_fewer = reach * snapshots // (snapshots + repeats)
    return min(reach, length - reach_with_one_fewer)


class _PeriodicPlan:
    """With an unknown length, the period doubles whenever there would be too many segments."""

    def __init__(self, segments: int | None, length: int | None) -> None:
        self._segments = segments
        self._period = -(-length // (segments or math.isqrt(length))) if length else 1

    def admit(self, t: int, held: Collection[int]) -> tuple[bool, Sequence[int]]:
        dropped: Sequence[int] = ()
        if t % self._period == 0 and len(held) >= (self._segments or 2 * self._period):
            self._period *= 2
            dropped = [earlier for earlier in held if earlier % self._period]
        return t % self._period == 0, dropped

    def stride(self, length: int, held: int) -> int:
        return self._period if length > self._period else 1
