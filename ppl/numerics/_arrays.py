"""Makes a function of numbers into one of arrays."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.native import Array, Ints, intrinsics, kernel, vector_range

# Small enough for a compiled model's variables to stay in the first-level cache.
BLOCK = 256
# A block's count is a multiple of this.
PADDING = 2 * intrinsics.LANES


@functools.cache
def elementwise(function: Callable[..., float]) -> Callable[..., Array]:
    """For Python to call on floats and arrays of them, which it broadcasts."""
    operands_type = _operands_of(function)

    @kernel()
    def loop(results: Array, operands: operands_type) -> None:  # type: ignore[valid-type]
        for i in range(len(results)):
            results[i] = function(*intrinsics.items_at(operands, i, True))

    def over_arrays(*operands: Any) -> Array:
        arrays = [np.asarray(operand, float) for operand in operands]
        results = np.empty(shape := np.broadcast(*arrays).shape)
        whole = (a if a.size in (1, results.size) else np.broadcast_to(a, shape) for a in arrays)
        loop(results.reshape(-1), tuple([np.require(a, requirements="A").ravel() for a in whole]))
        return results

    return over_arrays


def over_blocks(quick: Callable[..., float], whole: Callable[..., float]) -> Callable[..., None]:
    """A kernel that gives `whole` of each of a block of operands.

    `quick` vectorises, and gives the same, or else NaN.
    """
    operands_type = _operands_of(quick)

    @kernel(is_linked=True)
    def over_block(count: int, results: Array, operands: operands_type) -> None:  # type: ignore[valid-type]
        for i in vector_range(count & -PADDING, is_long=True):
            results[i] = quick(*intrinsics.items_at(operands, i, False))
        at = next_nan(results, 0, count)
        while at < count:
            results[at] = whole(*intrinsics.items_at(operands, at, False))
            at = next_nan(results, at + 1, count)

    return over_block


def next_nan(values: Array, start: int, count: int) -> int:
    """Its index, or else `count`, which is padded."""
    for first in range(start & -PADDING, count, PADDING):
        nans = intrinsics.nans_at(intrinsics.address_of(values) + 8 * first)
        nans >>= max(start - first, 0)
        if nans:
            return max(start, first) + intrinsics.trailing_zeros(nans)
    return count


def _operands_of(function: Any) -> Any:
    *kinds, _ = getattr(function, "function", function).__annotations__.values()
    return tuple[*(Ints if kind is int else Array for kind in kinds)]  # type: ignore[misc]
