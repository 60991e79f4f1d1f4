"""Kernels on importance weights. Sums go by fixed blocks, so threads do not change them."""

import math

import numpy as np

from ppl.native import Array, intrinsics, kernel, vector_range
from ppl.numerics._arrays import BLOCK, PADDING
from ppl.numerics._elementary import exp_of_minus


@kernel(is_linked=True)
def sum_block(address: int, count: int, result: int) -> None:
    """Gives the largest log weight, and the sums of weights and of squares relative to it."""
    logs, sums, top = intrinsics.floats_at(address), intrinsics.floats_at(result), -math.inf
    for i in vector_range(count, is_long=True):
        top = intrinsics.larger(top, logs[i])
    total = squares = intrinsics.lanes_of(0.0)
    if top > -math.inf:
        weights, padded = intrinsics.floats_on_stack(BLOCK), (count + PADDING - 1) & -PADDING
        for i in vector_range(padded, is_long=True):
            weights[i] = exp_of_minus(top - logs[i] if i < count else math.inf)
        for first in range(0, count, intrinsics.LANES):
            lanes = intrinsics.lanes_at(intrinsics.address_of(weights) + 8 * first)
            total, squares = total + lanes, squares + lanes * lanes
    sums[0], sums[1], sums[2] = top, intrinsics.sum_lanes(total), intrinsics.sum_lanes(squares)


@kernel()
def combine_blocks(sums: Array) -> tuple[float, float]:
    """The log of the total weight, and the effective sample size; -inf and 0 if there is none."""
    top, total, squares = -math.inf, 0.0, 0.0
    for block in range(len(sums)):
        top = max(top, sums[3 * block])
    if top == -math.inf:
        return top, 0.0
    for block in range(len(sums)):
        scale = exp_of_minus(top - sums[3 * block])
        total += scale * sums[3 * block + 1]
        squares += scale * scale * sums[3 * block + 2]
    return top + math.log(total), total * total / squares


@kernel()
def sum_weights(logs: Array, sums: Array) -> tuple[float, float]:
    """`combine_blocks` of all the blocks of `logs`."""
    for block in range(len(sums)):
        first, result = block * BLOCK, intrinsics.address_of(sums) + 24 * block
        sum_block(intrinsics.address_of(logs) + 8 * first, min(BLOCK, len(logs) - first), result)
    return combine_blocks(sums)


@kernel(is_linked=True)
def shares_of(logs: Array, log_total: float, weights: Array) -> None:
    for i in vector_range(len(logs), is_long=True):
        weights[i] = exp_of_minus(abs(log_total - logs[i]))


@kernel(is_linked=True)
def normalise(logs: Array, log_total: float, weights: Array) -> None:
    """They sum to 1, even if the log total is too large to have kept the digits for that."""
    shares_of(logs, log_total, weights)
    total = 0.0
    for i in vector_range(len(weights), is_long=True):
        total = intrinsics.add_in_any_order(total, weights[i])
    for i in vector_range(len(weights) if abs(total - 1.0) > 1e-6 else 0):
        weights[i] /= total


def room_for_sums(size: int) -> Array:
    return np.empty((-(-size // BLOCK), 3))
