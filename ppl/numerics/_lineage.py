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
NOW, LAST, FIRST = range(3)
# The cells of `totals`: the generations in this period, and the variance of the periods before.
GENERATIONS, VARIANCE = range(2)
# Beyond this, a handful of families have all the weight.
_MOST_SQUARES = 0.45
# With fewer effective particles, the weights have a long tail, of which one run sees too little.
_HANDFUL = 10.0


class Lineage(NamedTuple):
    # With a spare last row; and a row of sums for the families of each of the others.
    families: Ints
    sums: Array
    totals: Array


@kernel(is_linked=True)
def note_generation(lineage: Lineage, weights: Array, ancestors: Ints) -> None:
    """At a resampling by these weights, which sum to 1."""
    add_weights(lineage, weights)
    size, families = len(weights), lineage.families
    now, spare = intrinsics.part_of(families, 0, size), intrinsics.part_of(families, 3 * size, size)
    for i in range(size):
        spare[i] = now[ancestors[i]]
    for i in vector_range(size):
        now[i] = spare[i]
    lineage.totals[GENERATIONS] += 1
    if lineage.totals[GENERATIONS] >= max(0.4 * math.sqrt(size), 2.0):
        end_period(lineage)


@kernel()
def add_weights(lineage: Lineage, weights: Array) -> None:
    size, sums, families = len(weights), lineage.sums, lineage.families
    quarter, mean, squares = size // 4, 1.0 / size, 0.0
    for i in vector_range(size):
        squares = intrinsics.add_in_any_order(squares, weights[i] * weights[i])
    if squares * min(_HANDFUL, size / 20) > 1.0:
        lineage.totals[VARIANCE] = math.inf
    for i in range(quarter):  # Neighbours add to one sum, and would wait for each other.
        for part in range(4):
            sums[families[part * quarter + i]] += weights[part * quarter + i] - mean
    for i in range(4 * quarter, size):
        sums[families[i]] += weights[i] - mean


@kernel()
def end_period(lineage: Lineage) -> None:
    families, sums, size = lineage.families, lineage.sums, lineage.sums.shape[1]
    before, after = 0.0, 0.0
    for i in range(size):
        before += sums[LAST, i] ** 2
    for i in range(size):
        sums[LAST, families[LAST, i]] += sums[NOW, i]
        sums[FIRST, families[FIRST, i]] += sums[NOW, i]
    for i in range(size):
        after += sums[LAST, i] ** 2
        families[3, i] = families[FIRST, families[NOW, i]]
    lineage.totals[GENERATIONS] = 0
    # The sums add up to 0, which hides the more of their variance the fewer families count.
    is_sound = max(before, after) < _MOST_SQUARES
    lineage.totals[VARIANCE] += (
        after / (1 - after) - before / (1 - before) if is_sound else math.inf
    )
    for i in range(size):
        families[LAST, i], families[FIRST, i], families[NOW, i] = (
            families[NOW, i],
            families[3, i],
            i,
        )
        sums[LAST, i], sums[NOW, i] = sums[NOW, i], 0.0
