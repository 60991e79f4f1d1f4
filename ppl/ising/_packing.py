"""Kernels that turn frames into a byte for each node, or a word for each node and 64 frames."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.ising._jit import kernel
from ppl.ising._threads import share

Bits = NDArray[np.uint8]
Words = NDArray[np.uint64]
WORD = 64
# This many words stay in the first-level cache while 64 frames go by.
_BLOCK = 1024
_ONE = np.uint64(1)


@kernel(inline=True)
def bit_of(word: np.uint64, position: int) -> bool:
    return bool((word >> np.uint64(position)) & _ONE)


@kernel()
def convert(values: NDArray[Any], bits: Bits) -> bool:
    """Whether every value was 0 or 1."""
    valid = True
    for i in range(len(values)):
        bits[i] = values[i] == 1
        valid &= (values[i] == 0) | (values[i] == 1)
    return valid


@kernel(inline=True)
def _set_bit(values: NDArray[Any], frame: int, words: Words) -> bool:
    valid, position = True, np.uint64(frame % WORD)
    for i in range(len(values)):
        words[i] |= np.uint64(values[i] == 1) << position
        valid &= (values[i] == 0) | (values[i] == 1)
    return valid


@kernel()
def add_frame(bits: Bits, frame: int, words: Words) -> None:
    _set_bit(bits, frame, words[frame // WORD])


@kernel()
def pack_dense(member: int, team: int, rows: NDArray[Any], words: Words) -> bool:
    """Whether every value was 0 or 1."""
    (first, last), valid = share(member, team, rows.shape[1], _BLOCK), True
    for start in range(first, last, _BLOCK):
        stop = start + _BLOCK
        words[:, start:stop] = 0
        for frame in range(len(rows)):
            valid &= _set_bit(rows[frame, start:stop], frame, words[frame // WORD, start:stop])
    return valid


@kernel()
def pack_gaps(rows: NDArray[Any], words: Words) -> bool:
    """Sets the bits of NaN. Whether every other value was 0 or 1."""
    valid = True
    for frame in range(len(rows)):
        values, own, position = rows[frame], words[frame // WORD], np.uint64(frame % WORD)
        for i in range(len(values)):
            is_gap = values[i] != values[i]
            own[i] |= np.uint64(is_gap) << position
            valid &= is_gap | (values[i] == 0) | (values[i] == 1)
    return valid


@kernel()
def leave_out_gaps(gaps: Words, adjacency: Any, scored: Words) -> None:
    """And their neighbours."""
    starts, neighbours, _ = adjacency
    for row in range(len(gaps)):
        for node in range(gaps.shape[1]):
            near = gaps[row, node]
            for k in range(starts[node], starts[node + 1]):
                near |= gaps[row, neighbours[k]]
            scored[row, node] &= ~near


@kernel()
def first_scored(marks: NDArray[np.bool_], scored: Words, frames: int) -> tuple[int, int]:
    """A frame and a node that is marked and scored, or -1. `marks` may have one row for all."""
    for frame in range(frames):
        own, words = marks[min(frame, len(marks) - 1)], scored[frame // WORD]
        for node in range(len(own)):
            if own[node] and bit_of(words[node], frame % WORD):
                return frame, node
    return -1, -1


@kernel()
def pack_sparse(
    starts: NDArray[Any], nodes: NDArray[Any], values: NDArray[Any], words: Words
) -> bool:
    """From compressed rows. Whether every value was 0 or 1, in range, and stored once."""
    words[:] = 0
    for frame in range(len(starts) - 1):
        row, bit = words[frame // WORD], _ONE << np.uint64(frame % WORD)
        for k in range(starts[frame], starts[frame + 1]):
            if values[k] != 0:
                if values[k] != 1 or not 0 <= nodes[k] < len(row) or row[nodes[k]] & bit:
                    return False
                row[nodes[k]] |= bit
    return True


@kernel()
def repeat(bits: Bits, frames: int, words: Words) -> None:
    for row in range(len(words)):
        present = ~np.uint64(0) >> np.uint64(max(WORD * (row + 1) - frames, 0))
        for i in range(len(bits)):
            words[row, i] = present if bits[i] else np.uint64(0)


@kernel()
def unpack(words: Words, frame: int, bits: Bits) -> None:
    row = words[frame // WORD]
    for i in range(len(bits)):
        bits[i] = bit_of(row[i], frame % WORD)
