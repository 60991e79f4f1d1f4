"""What a filter keeps for the standard error of its log evidence. See `numerics/_lineage.py`."""

import math
from typing import Any, Self

import numpy as np

from ppl.numerics import Array, Ints, lineages
from ppl.particles._weights import Weights
from ppl.storage import Codec, ReadContext, Section, narrow

# Beyond these, intervals cover too seldom.
_MOST_VARIANCE, _LEAST_PARTICLES = 2.0, 20


class Families:
    """Unlike a population's other parts, it changes in place."""

    def __init__(self, lineage: lineages.Lineage) -> None:
        self.lineage = lineage

    @classmethod
    def begin(cls, size: int) -> Self:
        return cls(
            lineages.Lineage(np.tile(np.arange(size), (4, 1)), np.zeros((3, size)), np.zeros(2))
        )

    def copy(self) -> Self:
        return type(self)(lineages.Lineage._make(part.copy() for part in self.lineage))

    def note(self, weights: Array, ancestors: Ints) -> None:
        lineages.note_generation(self.lineage, weights, np.ascontiguousarray(ancestors))

    def error(self, weights: Array) -> float | None:
        """With the particles' present weights. None where it cannot be trusted."""
        families, sums, totals = self.lineage
        lineage = lineages.Lineage(families, sums.copy(), totals.copy())
        lineages.add_weights(lineage, weights)
        lineages.add_period(lineage)
        variance, whole = lineage.totals[lineages.VARIANCE], lineage.sums[lineages.FIRST]
        # A model that never forgets, as with a static draw, has more than nearby periods share.
        if (squares := float(np.einsum("i,i", whole, whole))) > 4 * variance + 0.1:
            return None
        return _error(max(variance, squares), len(weights))

    def document(self, codec: Codec) -> dict[str, Any]:
        families, sums, totals = self.lineage
        return {"ancestors": narrow(families[:3]), "sums": sums, "totals": totals}

    @classmethod
    def read(cls, section: Section, known: ReadContext) -> Self:
        size = known["particles"]
        families = section.ints("ancestors", 3, size, below=size)
        sums, totals = section.floats("sums", 3, size), section.floats("totals", 2)
        return cls(lineages.Lineage(families[[0, 1, 2, 0]], sums.copy(), totals.copy()))


def error_without_resampling(weights: Weights) -> float | None:
    size = len(weights.logs)
    if weights.ess < min(lineages.HANDFUL, size / 20):
        return None
    return _error(max(size / weights.ess - 1, 0.0) / max(size - 1, 1), size)


def _error(variance: float, size: int) -> float | None:
    """The log of an unbiased estimate is also too low, by half its variance."""
    is_sound = variance < _MOST_VARIANCE and size >= _LEAST_PARTICLES
    return math.hypot(math.sqrt(variance), variance / 2) if is_sound else None
