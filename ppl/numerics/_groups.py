"""Kernels on the weights of one filter among many, each of which is a row of a matrix."""

import math

from ppl.native import Array, Ints, intrinsics, kernel, vector_range
from ppl.numerics._random import uniform_at
from ppl.numerics._resampling import resample_systematically
from ppl.numerics._weights import normalise, sum_weights


def is_due(ess: float, width: int) -> bool:
    """For an array of them too."""
    return (ess > 0.0) & (ess < width / 2)


def reweigh_row(logs: Array, width: int, row: int, sums: Array) -> tuple[float, float]:
    """Make its weights sum to 1, if it has any. Gives their log total before that, and the ESS."""
    own = intrinsics.part_of(logs, row * width, width)
    total, ess = sum_weights(own, sums)
    for i in vector_range(len(own) if ess else 0):
        own[i] -= total
    return total, ess


def resample_row(
    logs: Array, new_logs: Array, width: int, row: int, ess: float, offset: float, ancestors: Ints
) -> None:
    """If that is due. `new_logs` may be the same memory as `logs`."""
    first, resamples = row * width, is_due(ess, width)
    old, new = intrinsics.part_of(logs, first, width), intrinsics.part_of(new_logs, first, width)
    own = intrinsics.part_of(ancestors, first, width)
    if resamples:
        normalise(old, 0.0, new)
        resample_systematically(new, offset, own)
    equal = -math.log(width)
    for i in vector_range(width):
        own[i], new[i] = first + (own[i] if resamples else i), equal if resamples else old[i]


def offset_of(key: int, step: int, row: int) -> float:
    return uniform_at(key, step, row, 1)


@kernel()
def reweigh_rows(logs: Array, sums: Array, gains: Array, ess: Array) -> None:
    for row in range(len(logs)):
        gains[row], ess[row] = reweigh_row(logs, logs.shape[1], row, sums)


@kernel()
def resample_rows(logs: Array, ess: Array, key: int, step: int, ancestors: Ints) -> None:
    for row in range(len(logs)):
        resample_row(logs, logs, logs.shape[1], row, ess[row], offset_of(key, step, row), ancestors)
