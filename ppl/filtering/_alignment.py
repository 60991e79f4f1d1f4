"""Notices particles that have drifted out of step.

Resampling compares weights after equal numbers of steps. If one particle has spent its steps on
extra factors, and another on data, the comparison favours whichever has seen less. The sign of
that is a site, in one turn of its loops, that some particles reach at an earlier step than others.
Another is a step that some end inside a loop, and others outside it, on different data.
"""

import sys
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from ppl.numerics import Array
from ppl.particles import Population
from ppl.storage import Codec, ReadContext, Saved, Section

# It looks after each of the first steps, and then at four short stretches each time that their
# number doubles. Particles that have drifted apart mostly stay so.
_FIRST_STEPS, _STRETCH = 64, 8
_SAMPLE, _MEMORY = 12, 16


class Alignment(NamedTuple):
    """It never changes. Steps are counted from 1 here."""

    # The last few steps in which the particles differed, each with the positions that they had.
    seen: tuple[tuple[int, frozenset[Hashable]], ...] = ()
    # The last step that they ended at different sites.
    apart: int = 0
    # The step at which they were found to have parted, and the place that showed it.
    parted: int = 0
    place: str = ""
    # The last step that called for resampling.
    resampled: int = 0

    @property
    def troubles(self) -> dict[str, str]:
        if not 0 < self.parted <= self.resampled:
            return {}
        return {
            "drift": "particles that were resampled together had drifted out of step, so the "
            "evidence and the posterior may be far off, whatever the ESS. Pass step=False to each "
            "observe or factor that only some runs reach, or reach a random number of times. "
            f"It showed{self.place}"
        }

    def room(self, population: Population, steps: int) -> int:
        """How many more steps may be taken before it must look."""
        if self.parted or not population.may_diverge:
            return sys.maxsize
        return _next_look(steps + 1) - steps

    def after(self, population: Population, log_weights: Array, steps: int) -> "Alignment":
        if self.room(population, steps - 1) > 1:
            return self
        alive = np.flatnonzero(log_weights > -np.inf)
        # The heaviest may be about to take over, however rare it is.
        slots = np.append(alive[:: len(alive) // _SAMPLE + 1], log_weights.argmax())
        found = (live := population.live).positions(slots)
        waiting = {at: slot for slot, at in zip(slots.tolist(), found, strict=True) if at}
        # The end of the model is a position too, but by itself an early end does no harm.
        ended = self.apart * (None in found)
        for at, slot in waiting.items():
            if since := next((step for step, own in self.seen if at[:2] in own), ended):
                return Alignment((), 0, since, live.describe_step(slot), self.resampled)
        data = {at.datum for at in waiting}
        # Particles that all observe one value are in step, by whatever loops they came to it.
        if len(waiting) < 2 or (len(data) == 1 and None not in data):
            return self
        counted = frozenset(at[:2] for at in waiting if at.turns is not None)
        # One that takes the data at once may die out before another gets to where it was.
        if len(depths := {at.depth: slot for at, slot in waiting.items() if at[:2] in counted}) > 1:
            return Alignment((), 0, steps, live.describe_step(depths[min(depths)]), self.resampled)
        return self._replace(
            seen=(*self.seen[-_MEMORY:], (steps, counted)),
            apart=steps if len({at.site for at in waiting}) > 1 else self.apart,
        )


def _next_look(step: int) -> int:
    period = 2 ** max(step.bit_length() - 3, 0)
    return step if step < _FIRST_STEPS or step % period < _STRETCH else step + -step % period


def _write(alignment: Alignment, codec: Codec) -> Any:
    return alignment[2:] if alignment.parted else None


def _read(section: Section, key: str, known: ReadContext) -> Alignment:
    parted, place, resampled = section.get(key, list) if section.has(key) else (0, "", 0)
    return Alignment((), 0, int(parted), str(place), int(resampled))


# A file holds only what it has found.
SAVED_ALIGNMENT = Saved(key="drift", read=_read, write=_write, is_optional=True)
