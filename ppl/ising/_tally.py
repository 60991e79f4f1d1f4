"""Reduces frames to counts, since nodes of one kind and one neighbour sum share their log odds."""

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

    def sums(self, frame: Bits) -> NDArray[np.int64]:
        ones = neighbour_sums(frame, self._graph._adjacency).astype(np.int64)
        return 2 * ones - self._graph._degrees if self._spins else ones

    def rows(self, frames: Frames, by_frame: bool, width: int = 1) -> Array:
        """One for each kind and sum that occurs at a scored node: in all, or in each frame."""
        counts, tables, size = np.zeros(2 * len(self._nodes)), [np.empty((0, 5))], 0
        for index, (frame, scored) in enumerate(frames):
            counts += np.bincount(2 * (self._cells + self.sums(frame)) + frame, scored, len(counts))
            if by_frame or index + 1 == frames.count:
                (cells,) = (counts[::2] + counts[1::2]).nonzero()
                if (size := size + len(cells) * width) > MOST_NUMBERS:
                    raise ValueError(
                        f"the distinct rows of features, covariates and neighbour sum hold over "
                        f"{MOST_NUMBERS:,} numbers; round the features, or use fewer frames"
                    )
                labels = (
                    np.full(len(cells), index * by_frame),
                    self._nodes[cells],
                    self._sums[cells],
                )
                tables.append(np.column_stack([*labels, counts.reshape(-1, 2)[cells]]))
                counts[:] = 0.0
        return np.concatenate(tables)
