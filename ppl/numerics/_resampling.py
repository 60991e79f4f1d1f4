"""Systematic resampling, in blocks that threads can share out.

Weights are summed as integers, which gives the same in any order.
"""

import numpy as np

from ppl.native import Array, Ints, intrinsics, kernel, vector_range
from ppl.numerics._arrays import BLOCK

_UNIT = 2.0**61


def mass_of(weights: Array) -> int:
    mass = 0
    for i in vector_range(len(weights)):
        mass += int(weights[i] * _UNIT)
    return mass


def _children_up_to(mass: int, total: int, size: int, offset: float) -> int:
    """Rounding must leave no point past the last particle that has weight."""
    return size if mass == total else min(int(np.ceil(mass * (size / total) - offset)), size)


@kernel(is_linked=True)
def place_children(
    weights: Array, first: int, before: int, total: int, offset: float, ancestors: Ints
) -> int:
    """For the block from `first` on, with the mass `before` it. Gives the mass up to its end.

    Each particle marks its first child, with no branch to mispredict; the others follow.
    """
    size, count = len(weights), min(BLOCK, len(weights) - first)
    starts = intrinsics.ints_on_stack(BLOCK)
    for i in range(count):
        starts[i] = before
        before += int(weights[first + i] * _UNIT)
    for i in vector_range(count):
        starts[i] = _children_up_to(starts[i], total, size, offset)
    end, latest = _children_up_to(before, total, size, offset), 0
    while count and starts[count - 1] == end:  # That child is another block's.
        count -= 1
    own = intrinsics.part_of(ancestors, starts[0], end - starts[0])
    for i in vector_range(len(own)):
        own[i] = 0
    for i in range(count):
        ancestors[starts[i]] = first + i
    for i in range(len(own)):
        own[i] = latest = max(latest, own[i])
    return before


@kernel()
def resample_systematically(weights: Array, offset: float, ancestors: Ints) -> None:
    """The weights sum to 1."""
    before, total = 0, mass_of(weights)
    for first in range(0, len(weights), BLOCK):
        before = place_children(weights, first, before, total, offset, ancestors)
