"""Small kernels on runs of integers."""

import numpy as np

from ppl.native import Ints, intrinsics, kernel, vector_range


@kernel()
def copy_cells(target: int, source: int, count: int) -> None:
    to, old = intrinsics.ints_at(target), intrinsics.ints_at(source)
    for i in vector_range(count):
        to[i] = old[i]


@kernel()
def clear_cells(target: int, count: int) -> None:
    to = intrinsics.ints_at(target)
    for i in vector_range(count):
        to[i] = 0


def distinct(values: Ints, size: int) -> tuple[Ints, Ints]:
    """`np.unique` with its inverse, in linear time. All are from 0 up to `size`."""
    found, ranks = np.empty(size, np.int64), np.empty(len(values), np.int64)
    count = _rank(np.ascontiguousarray(values), np.zeros(size, np.int64), found, ranks)
    return found[:count].copy(), ranks


@kernel(releases_gil=True)
def _rank(values: Ints, marks: Ints, found: Ints, ranks: Ints) -> int:
    for i in range(len(values)):
        marks[values[i]] = 1
    count = 0
    for value in range(len(marks)):
        found[count] = value
        marks[value], count = count, count + marks[value]
    for i in range(len(values)):
        ranks[i] = marks[values[i]]
    return count
