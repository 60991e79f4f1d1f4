"""What a filter keeps for the standard error of its log evidence. See `numerics/_lineage.py`."""

import math
from typing import Any, Self

import numpy as np

from ppl.numerics import Array, Ints, lineages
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
        lineage = self.copy().lineage
        lineages.add_weights(lineage, weights)
        lineages.end_period(lineage)
        variance, whole = lineage.totals[lineages.VARIANCE], lineage.sums[lineages.FIRST]
        # A model that never forgets, as with a static draw, has more than nearby periods share.
        squares = float(whole @ whole)
        if len(weights) < _LEAST_PARTICLES or not squares <= 4 * variance + 0.1 < math.inf:
            return None
        variance = max(variance, squares)
        # The log of an unbiased estimate is also too low, by half its variance.
        return math.hypot(math.sqrt(variance), variance / 2) if variance < _MOST_VARIANCE else None

    def document(self, codec: Codec) -> dict[str, Any]:
        families, sums, totals = self.lineage
        return {"ancestors": narrow(families[:3]), "sums": sums, "totals": totals}

    @classmethod
    def read(cls, section: Section, known: ReadContext) -> Self:
        size = known["particles"]
        families = section.ints("ancestors", 3, size, below=size)
        sums, totals = section.floats("sums", 3, size), section.floats("totals", 2)
        return cls(lineages.Lineage(families[[0, 1, 2, 0]], sums.copy(), totals.copy()))
