"""Writes the tables in which a kernel looks sites up, by `support.find`."""

import numpy as np

from ppl.numerics import Ints, bits, kernel


def new_table(count: int, spare_cells: int = 0) -> Ints:
    """A mask, and then pairs of a key and a value, with room for `count` of them."""
    capacity = 2 << count.bit_length()
    table = np.zeros(1 + 2 * capacity + spare_cells, np.int64)
    table[0] = capacity - 1
    return table


@kernel(inline=True)
def site_key(stem: int, indices: Ints, row: int) -> int:
    key = stem
    for axis in range(indices.shape[1]):
        key = bits.branch(key, indices[row, axis])
    return key


@kernel(inline=True)
def insert(table: Ints, key: int, value: int) -> int:
    """The value must not be 0. It gives the one that it replaces, or 0."""
    at = key & table[0]
    while table[2 * at + 2] != 0 and table[2 * at + 1] != key:
        at = (at + 1) & table[0]
    old: int = table[2 * at + 2]
    table[2 * at + 1], table[2 * at + 2] = key, value
    return old
