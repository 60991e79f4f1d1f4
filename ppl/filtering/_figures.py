"""The effective sample size and the evidence, step by step."""

import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ppl.numerics import Array, read_only
from ppl.storage import Codec, ReadContext, Section


class _Room:
    def __init__(self, values: Array, capacity: int) -> None:
        self.values, self.used = np.empty(capacity), len(values)
        self.values[: self.used], self.lock = values, threading.Lock()


class Growing:
    """A vector that never changes. Its successors share its memory, unless they part ways."""

    __slots__ = ("_length", "_room")

    def __init__(self, values: Any = ()) -> None:
        self._room, self._length = _Room(values, len(values)), len(values)

    def __len__(self) -> int:
        return self._length

    @property
    def values(self) -> Array:
        return read_only(self._room.values[: self._length])

    def extended(self, values: Sequence[float] | Array) -> "Growing":
        room, twin, end = self._room, object.__new__(Growing), self._length + len(values)
        with room.lock:
            if room.used != self._length or end > len(room.values):
                room = _Room(self.values, 2 * end)
            room.values[self._length : end], room.used = values, end
        twin._room, twin._length = room, end
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return Growing, (self.values,)


class Progress(NamedTuple):
    """What some steps added. If they have not `observed`, it is the stretch after the last one."""

    increments: Sequence[float] | Array
    ess: Sequence[float] | Array
    observed: bool


class Figures(NamedTuple):
    """It never changes. Its cost for each step does not depend on those before."""

    increments: Growing
    ess: Growing
    # The steps so far, and the log evidence in exact parts. Both include what was cleared.
    steps: int
    total: tuple[float, ...]

    @classmethod
    def begin(cls) -> Self:
        return cls(Growing(), Growing(), 0, ())

    def after(self, progress: Progress) -> "Figures":
        increments, ess, observed = progress
        total = _exact_sum([*self.total, *increments])
        if observed or (not self.steps and len(ess)):
            grown = self.increments.extended(increments), self.ess.extended(ess)
            return Figures(*grown, self.steps + len(ess), total)
        if not (len(increments) and len(self.increments)):
            return self._replace(total=total)
        # What comes after the last step counts as part of it.
        old = self.increments.values
        amended = Growing(old[:-1]).extended([old[-1] + increments[0]])
        total = _exact_sum([*self.total, -old[-1], amended.values[-1]])
        sizes = Growing(self.ess.values[:-1]).extended([min(self.ess.values[-1], ess[0])])
        return Figures(amended, sizes, self.steps, total)

    def cleared(self) -> "Figures":
        return self._replace(increments=Growing(), ess=Growing())

    def for_result(self) -> dict[str, Any]:
        log_evidence = float(self.total[0]) if self.total else 0.0
        arrays = {"ess": self.ess.values, "increments": self.increments.values}
        return arrays | {"log_evidence": log_evidence}

    def document(self, codec: Codec) -> dict[str, Any]:
        arrays = {"ess": self.ess.values, "increments": self.increments.values}
        return arrays | {"steps": self.steps, "log_evidence": list(self.total)}

    @classmethod
    def read(cls, section: Section, known: ReadContext) -> Self:
        ess, steps = section.floats("ess", None), section.count("steps", 2**62)
        section.require(
            "steps", steps == len(ess) or not known["history"], "declares an absurd size"
        )
        total = tuple(map(float, section.get("log_evidence", list)))
        return cls(Growing(section.floats("increments", len(ess))), Growing(ess), steps, total)


def _exact_sum(terms: Sequence[float]) -> tuple[float, ...]:
    """A few floats, largest first, that add up to the sum of `terms` with no rounding."""
    parts: list[float] = []
    while part := math.fsum([*terms, *(-earlier for earlier in parts)]):
        parts.append(part)
        if not math.isfinite(part):
            break
    return tuple(parts)
