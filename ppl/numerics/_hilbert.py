"""Puts particles in order along Hilbert's curve, so that neighbours have like states."""

import math
from typing import NamedTuple

import numpy as np

from ppl.native import Array, Ints, address_of, intrinsics, kernel, vector_range
from ppl.numerics._arrays import BLOCK
from ppl.numerics._resampling import resample_systematically

# What a row of the state is to the order.
IGNORED, FLOATS, INTEGERS = range(3)
_MOST_AXES, _MOST_DIGIT_BITS, _SAMPLE = 8, 11, 64
_CELLS, _DIGITS = _MOST_AXES * BLOCK, 2**_MOST_DIGIT_BITS


class OrderRoom(NamedTuple):
    # Two rows of a number for each particle. The first gets the result.
    slots: Ints
    # For each row of the state: its middle, and the inverse of its spread or 0 if it is left out.
    scales: Array

    @classmethod
    def of(cls, size: int, height: int) -> "OrderRoom":
        return cls(np.empty((2, size), np.int64), np.empty((height, 2)))


@kernel(is_linked=True)
def hilbert_order(rows: int, kinds: Ints, room: OrderRoom) -> None:
    """Of the columns of the matrix at the address `rows`. Those that tie keep their order."""
    size, axes = room.slots.shape[1], 0
    keys, spare = (
        intrinsics.part_of(room.slots, 0, size),
        intrinsics.part_of(room.slots, size, size),
    )
    for row in range(len(kinds)):
        room.scales[row, 1] = 0.0
        if kinds[row] != IGNORED and axes < _MOST_AXES:
            scale = _scale(rows + 8 * row * size, size, kinds[row])
            room.scales[row, 0], room.scales[row, 1] = scale
            axes += scale[1] > 0.0
    digit, passes = 4, 2 if size < 2**16 else 3
    while digit < _MOST_DIGIT_BITS and 1 << digit < size:
        digit += 1
    bits = digit * passes // max(axes, 1)
    for first in range(0, size, BLOCK):
        own = intrinsics.part_of(keys, first, min(BLOCK, size - first))
        _keys(rows + 8 * first, size, kinds, room.scales, bits, own)
        for i in vector_range(len(own)):
            own[i] = (own[i] << 24) | (first + i)
    for turn in range(passes):
        _sort_by_digit(
            spare if turn % 2 else keys, keys if turn % 2 else spare, 24 + turn * digit, digit
        )
    ordered = spare if passes % 2 else keys
    for i in vector_range(size):
        keys[i] = ordered[i] & (2**24 - 1)


def _number(row: int, i: int, kind: int) -> float:
    x = intrinsics.floats_at(row)[i] if kind == FLOATS else float(intrinsics.ints_at(row)[i])
    return x if abs(x) < 1e150 else 0.0


@kernel()
def _scale(row: int, size: int, kind: int) -> tuple[float, float]:
    """From a few evenly spaced particles, unless those are all alike."""
    first, differs = intrinsics.ints_at(row)[0], False
    for i in vector_range(size):
        differs |= intrinsics.ints_at(row)[i] != first
    count, middle, spread = min(size, _SAMPLE), 0.0, 0.0
    for k in range(count):
        middle += _number(row, (2 * k + 1) * size // (2 * count), kind) / count
    for k in range(count):
        spread += abs(_number(row, (2 * k + 1) * size // (2 * count), kind) - middle) / count
    return middle, 1.0 / (spread if spread > 1e-150 else 1.0) if differs else 0.0


@kernel()
def _keys(rows: int, size: int, kinds: Ints, scales: Array, bits: int, keys: Ints) -> None:
    """Each particle goes into a cell of a grid, which Skilling's algorithm (2004) numbers."""
    cells, count, axes = intrinsics.ints_on_stack(_CELLS), len(keys), 0
    half = 0.5 * ((1 << bits) - 1)
    for row in range(len(kinds)):
        if scales[row, 1] > 0.0:
            own = intrinsics.part_of(cells, axes * BLOCK, count)
            kind, middle, inverse = kinds[row], scales[row, 0], scales[row, 1]
            for i in vector_range(count):
                z = min(
                    max((_number(rows + 8 * row * size, i, kind) - middle) * inverse, -1e9), 1e9
                )
                own[i] = intrinsics.bits_of(half + half * z / math.sqrt(z * z + 4.0) + 2.0**52) & (
                    2**40 - 1
                )
            axes += 1
    for i in vector_range(count):
        keys[i] = cells[i] if axes == 1 else 0
    top = intrinsics.part_of(cells, 0, count)
    for bit in range(bits - 1 if axes > 1 else -1, -1, -1):
        lower = (1 << bit) - 1
        for axis in range(axes):
            own = intrinsics.part_of(cells, axis * BLOCK, count)
            for i in vector_range(count):
                x, first = own[i], top[i]
                is_set = (x >> bit) & 1
                swapped = (first ^ x) & lower & (is_set - 1)
                # The index is the inverse Gray code of these bits in turn.
                keys[i] = (keys[i] << 1) | ((keys[i] ^ is_set) & 1)
                own[i] = x ^ swapped
                top[i] = first ^ swapped ^ (lower & -is_set)


@kernel()
def _sort_by_digit(keys: Ints, ordered: Ints, shift: int, bits: int) -> None:
    starts, mask, total = intrinsics.ints_on_stack(_DIGITS), (1 << bits) - 1, 0
    for digit in vector_range(mask + 1):
        starts[digit] = 0
    for i in range(len(keys)):
        starts[(keys[i] >> shift) & mask] += 1
    for digit in range(mask + 1):
        starts[digit], total = total, total + starts[digit]
    for i in range(len(keys)):
        digit = (keys[i] >> shift) & mask
        ordered[starts[digit]] = keys[i]
        starts[digit] += 1


@kernel(is_linked=True)
def resample_in_order(room: OrderRoom, weights: Array, offset: float, ancestors: Ints) -> None:
    """Systematically, along the order that is in `room`."""
    size = len(weights)
    order = intrinsics.part_of(room.slots, 0, size)
    ordered = intrinsics.part_of(intrinsics.floats_at(address_of(room.slots)), size, size)
    for i in range(size):
        ordered[i] = weights[order[i]]
    resample_systematically(ordered, offset, ancestors)
    for i in range(size):
        ancestors[i] = order[ancestors[i]]
