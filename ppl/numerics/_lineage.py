"""The variance of a filter's log evidence, from who descends from whom.

Each particle adds its weight, less the mean, to the sum of its *family*: those with one ancestor.
Families are nearly independent, so the squares of their sums estimate the variance (Chan and Lai,
2013). On a long series one family takes over. So new ones begin every few generations, and each
*period* counts with what it shares with the next alone.
"""

import math
from typing import NamedTuple

from ppl.native import Array, Ints, intrinsics, kernel, vector_range

# The rows of `families`: for each particle, its ancestor in this period; and for each such
# ancestor, its own in the last period and in the first.
NOW, LAST, FIRST, SPARE = range(4)
# The cells of `totals`: the generations in this period, and the variance of the periods before.
GENERATIONS, VARIANCE = range(2)
# Beyond this, a handful of families have all the weight.
_MOST_SQUARES = 0.45
# With fewer effective particles, the weights have a long tail, of which one run sees too little.
HANDFUL = 10.0


class Lineage(NamedTuple):
    # `sums` has a row for the families of each period.
    families: Ints
    sums: Array
    totals: Array


@kernel(is_linked=True)
def note_generation(lineage: Lineage, weights: Array, ancestors: Ints) -> None:
    """At a resampling by these weights, which sum to 1."""
    add_weights(lineage, weights)
    size, families = len(weights), lineage.families
    now, spare = (
        intrinsics.part_of(families, 0, size),
        intrinsics.part_of(families, SPARE * size, size),
    )
    for i in range(size):
        spare[i] = now[ancestors[i]]
    for i in vector_range(size):
        now[i] = spare[i]
    lineage.totals[GENERATIONS] += 1
    if lineage.totals[GENERATIONS] >= max(0.4 * math.sqrt(size), 2.0):
        add_period(lineage)
        _begin_period(lineage)


@kernel()
def add_weights(lineage: Lineage, weights: Array) -> None:
    size, sums, families = len(weights), lineage.sums, lineage.families
    quarter, mean = size // 4, 1.0 / size
    if _sum_of_squares(weights) * min(HANDFUL, size / 20) > 1.0:
        lineage.totals[VARIANCE] = math.inf
    for i in range(quarter):  # Neighbours add to one sum, and would wait for each other.
        for part in range(4):
            sums[families[part * quarter + i]] += weights[part * quarter + i] - mean
    for i in range(4 * quarter, size):
        sums[families[i]] += weights[i] - mean


@kernel()
def add_period(lineage: Lineage) -> None:
    """To the sums of the earlier families, and so to the variance."""
    families, sums, size = lineage.families, lineage.sums, lineage.sums.shape[1]
    before = _sum_of_squares(intrinsics.part_of(sums, LAST * size, size))
    for i in range(size):
        if sums[NOW, i] != 0.0:
            sums[LAST, families[LAST, i]] += sums[NOW, i]
            sums[FIRST, families[FIRST, i]] += sums[NOW, i]
    after = _sum_of_squares(intrinsics.part_of(sums, LAST * size, size))
    # The sums add up to 0, which hides the more of their variance the fewer families count.
    is_sound = max(before, after) < _MOST_SQUARES
    lineage.totals[VARIANCE] += (
        after / (1 - after) - before / (1 - before) if is_sound else math.inf
    )


@kernel()
def _begin_period(lineage: Lineage) -> None:
    families, sums, size = lineage.families, lineage.sums, lineage.sums.shape[1]
    lineage.totals[GENERATIONS] = 0
    for i in range(size):
        families[SPARE, i] = families[FIRST, families[NOW, i]]
    for i in range(size):
        families[LAST, i], families[FIRST, i] = families[NOW, i], families[SPARE, i]
        families[NOW, i], sums[LAST, i], sums[NOW, i] = i, sums[NOW, i], 0.0


def _sum_of_squares(values: Array) -> float:
    total = 0.0
    for i in vector_range(len(values)):
        total = intrinsics.add_in_any_order(total, values[i] * values[i])
    return total
