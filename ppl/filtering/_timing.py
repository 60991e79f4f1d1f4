"""Notices a watched name whose sites are not summarised with the data of their own time."""

from typing import NamedTuple

from ppl.particles import Step

_EARLY = (
    "leaves out observations: each site is summarised at the end of the step that sets it, and "
    "more follow before the next. Pass step=False to all but the last observation of each time"
)
_LATE = "takes in later data, since each site is summarised at the end of the step that sets it. "
_SKIPPED = f"{_LATE}Observe a missing value as None or NaN, in place of skipping it"
_AFTER = f"{_LATE}Set the site before the observation of its time"


class Timing(NamedTuple):
    """It takes a name's first integer index for the time, which should keep pace with the steps."""

    # Of the latest step that set some: the highest index, and how many.
    time: int | None = None
    times: int = 0
    # The steps with any weight since then, and those between that step and the one before it.
    since: int = 0
    gap: int | None = None

    def after(self, taken: Step, step: int, indices: set[int]) -> tuple["Timing", str | None]:
        """`taken` has set sites with these `indices`. It also gives what is amiss, if anything."""
        has_weight = not indices and bool(taken.log_likelihood.min() < taken.log_likelihood.max())
        if not taken.observed:
            return self, self._at_the_end(taken, step, indices, has_weight)
        if not indices:
            return self._replace(since=self.since + has_weight), None
        if self.time is None:
            return Timing(max(indices), len(indices)), None
        later = Timing(max(indices), len(indices), 0, self.since)
        if self.since and abs(max(indices) - self.time) <= self.since:
            return later, _EARLY
        is_uneven = len(indices) > self.times and min(indices) > self.time
        return later, _SKIPPED if is_uneven else None

    def _at_the_end(
        self, taken: Step, step: int, indices: set[int], has_weight: bool
    ) -> str | None:
        if indices:
            is_behind = max(indices) <= step or not taken.log_prior.any()
            return _AFTER if self.time is not None and is_behind else None
        if has_weight:
            return _EARLY
        # Many more steps than ever between two sites belong to another part of the model.
        is_longer = self.gap is None or self.gap < self.since <= self.gap + 2
        return _EARLY if self.time is not None and self.since and is_longer else None
