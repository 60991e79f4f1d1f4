"""The random choices of a step of backward simulation."""

import numpy as np

from ppl.numerics._elementary import exp_of_minus
from ppl.numerics._jit import kernel
from ppl.numerics._random import uniform_at
from ppl.numerics._types import Array, Ints

# The numbers of a step's draws.
_OFFSET, _SHUFFLE, _ACCEPTANCE = 1, 2, 3
_RUN = 4


@kernel()
def draw_by_weight(logs: Array, log_total: float, key: int, step: int, chosen: Ints) -> None:
    """Systematic draws in random order. Each follows the weights, and none needs a search."""
    size, last = len(chosen), len(logs) - 1
    weights = np.zeros(len(logs) + _RUN)
    for i in range(len(logs)):
        weights[i] = exp_of_minus(abs(log_total - logs[i]))
    while weights[last] == 0:  # Rounding may put a point past the end, which goes to this one.
        last -= 1
    offset, spacing = uniform_at(key, step, 0, _OFFSET), 1 / size
    at, before = 0, 0.0
    for i in range(size):
        point = (i + offset) * spacing
        while True:  # Over four at a time, which shortens the chain of sums.
            one, two = weights[at], weights[at] + weights[at + 1]
            three, four = two + weights[at + 2], two + (weights[at + 2] + weights[at + 3])
            if before + four >= point or at + _RUN > last:
                break
            at, before = at + _RUN, before + four
        within = (before + one < point) + (before + two < point) + (before + three < point)
        other = min(int(uniform_at(key, step, i, _SHUFFLE) * (i + 1)), i)
        chosen[i] = chosen[other]
        chosen[other] = min(at + within, last)


@kernel()
def keep_or_swap(own: Ints, rivals: Ints, gains: Array, key: int, step: int, chosen: Ints) -> int:
    """Take each rival with probability `exp(gain)`, and count those that were taken."""
    swaps = 0
    for i in range(len(own)):
        is_taken = uniform_at(key, step, i, _ACCEPTANCE) < exp_of_minus(max(-gains[i], 0.0))
        chosen[i] = own[i] + is_taken * (rivals[i] - own[i])
        swaps += is_taken
    return swaps


@kernel()
def effective_distinct(indices: Ints, size: int) -> float:
    """The inverse of the chance that two of these indices, all below `size`, are the same."""
    counts, pairs = np.zeros(size, np.int32), 0
    for index in indices:
        pairs += 2 * counts[index] + 1
        counts[index] += 1
    return len(indices) ** 2 / pairs
