"""The random choices of a step of backward simulation."""

import math

import numpy as np

from ppl.numerics._elementary import exp_of_minus
from ppl.numerics._jit import kernel
from ppl.numerics._random import uniform_at
from ppl.numerics._types import Array, Ints

# The numbers of a step's draws.
_RIVAL, _ACCEPTANCE = 1, 2


@kernel()
def draw_by_weight(logs: Array, log_total: float, key: int, step: int, chosen: Ints) -> None:
    """Independent draws."""
    cumulative, total = np.empty(len(logs)), 0.0
    for i in range(len(logs)):
        cumulative[i] = exp_of_minus(abs(log_total - logs[i]))
    for i in range(len(logs)):
        cumulative[i] = total = total + cumulative[i]
    for i in range(len(chosen)):
        point, low, span = total * uniform_at(key, step, i, _RIVAL), 0, len(logs)
        while span > 1:
            half = span >> 1
            low, span = low + half * (cumulative[low + half - 1] < point), span - half
        chosen[i] = low


@kernel()
def keep_or_swap(own: Ints, rivals: Ints, gains: Array, key: int, step: int, chosen: Ints) -> int:
    """Take each rival with probability `exp(gain)`, and count those that were taken."""
    swaps = 0
    for i in range(len(own)):
        is_taken = uniform_at(key, step, i, _ACCEPTANCE) < math.exp(min(gains[i], 0.0))
        chosen[i] = rivals[i] if is_taken else own[i]
        swaps += is_taken
    return swaps


@kernel()
def effective_distinct(ordered: Ints) -> float:
    """The inverse of the chance that two of these sorted indices, taken at random, are the same."""
    pairs = run = 1
    for i in range(1, len(ordered)):
        run = run * (ordered[i] == ordered[i - 1]) + 1
        pairs += 2 * run - 1
    return len(ordered) ** 2 / pairs
