"""Reduces frames to counts, since nodes of one kind and one neighbour sum share their log odds."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from ppl.ising._frames import Frames
from ppl.ising._graph import Graph
from ppl.ising._packing import Bits
from ppl.ising._tied_kernel import neighbour_sums
from ppl.numerics import Array

FRAME, NODE, SUM, ZEROS, ONES = range(5)
# Rows times parameters. A fit takes about 40 bytes for each.
MOST_NUMBERS = 200_000_000


class Tally:
    """`kinds` gives, for each node, the node that stands for it."""

    def __init__(self, graph: Graph, kinds: NDArray[np.intp], spins: bool) -> None:
        self._graph, self._spins = graph, spins
        # Each kind has a cell for every sum that one of its nodes can have.
        highest = np.full(graph.n_nodes, -1)
        np.maximum.at(highest, kinds, graph._degrees)
        lowest = -np.maximum(highest, 0) * spins
        sizes = highest - lowest + 1
        at_zero = np.cumsum(sizes) - sizes - lowest
        self._nodes = np.repeat(np.arange(graph.n_nodes), sizes)
        self._sums = np.arange(len(self._nodes)) - at_zero[self._nodes]
        self._cells = at_zero[kinds]

    def rows(self, frames: Frames, by_frame: bool, width: int = 1) -> Array:
        """One for each kind and sum that occurs at a scored node: in all, or in each frame."""
        counts, tables, size = np.zeros(2 * len(self._nodes)), [np.empty((0, 5))], 0
        for index, (frame, scored) in enumerate(frames):
            own = self._cells + sums_of(frame, self._graph, self._spins)
            counts += np.bincount(2 * own + frame, scored, len(counts))
            if by_frame or index + 1 == frames.count:
                (cells,) = (counts[::2] + counts[1::2]).nonzero()
                _require_room(size := size + len(cells) * width)
                labels = (
                    np.full(len(cells), index * by_frame),
                    self._nodes[cells],
                    self._sums[cells],
                )
                tables.append(np.column_stack([*labels, counts.reshape(-1, 2)[cells]]))
                counts[:] = 0.0
        return np.concatenate(tables)


def sums_of(frame: Bits, graph: Graph, spins: bool) -> NDArray[np.int64]:
    ones = neighbour_sums(frame, graph._adjacency).astype(np.int64)
    return 2 * ones - graph._degrees if spins else ones


def rows_by_value(
    frames: Frames,
    graph: Graph,
    spins: bool,
    values_of: Callable[[int], Array],
    by_frame: bool,
    width: int = 1,
) -> Array:
    """As `Tally.rows`, where a node's kind is its column of `values_of(frame)`.

    Those values follow the five columns. A row names the first frame and node that it counts.
    """
    tables, size = [], 0
    for index, (frame, scored) in enumerate(frames):
        (nodes,) = scored.nonzero()
        ones, sums = frame[nodes], sums_of(frame, graph, spins)[nodes]
        labels = np.full(len(nodes), float(index)), nodes, sums, 1 - ones, ones
        tables.append(_merged(np.column_stack([*labels, values_of(index).T[nodes]])))
        _require_room(size := size + len(tables[-1]) * width)
    if not tables:
        return np.empty((0, ONES + 1))
    return np.concatenate(tables) if by_frame else _merged(np.concatenate(tables))


def first_alike(columns: Iterable[Array], length: int) -> NDArray[np.intp]:
    """For each position, the first one that has the same value in every column."""
    kinds = np.zeros(length, np.intp)
    for column in columns:
        keys = kinds * length + np.unique(column, return_inverse=True)[1]
        _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
        kinds = firsts[inverse]
        if len(firsts) == length:
            break
    return kinds


def _merged(rows: Array) -> Array:
    kinds = first_alike([rows[:, SUM], *rows[:, ONES + 1 :].T], len(rows))
    for column in (ZEROS, ONES):
        rows[:, column] = np.bincount(kinds, rows[:, column], len(rows))
    return np.asarray(rows[kinds == np.arange(len(rows))])


def _require_room(numbers: int) -> None:
    if numbers > MOST_NUMBERS:
        raise ValueError(
            f"the distinct rows of features, covariates, offset and neighbour sum hold over "
            f"{MOST_NUMBERS:,} numbers; round the features, or use fewer frames"
        )
