"""Which nodes are neighbours."""

import functools
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ppl._checks import check_count

# Up to four edges for each node, in two directions, must be countable in 32 bits.
MOST_NODES = 50_000_000

Indices = NDArray[np.uint32]
_STEPS = {"rook": [(0, 1), (1, 0)], "queen": [(0, 1), (1, -1), (1, 0), (1, 1)]}


class Graph:
    """An undirected graph, made by `Graph.grid`. It never changes."""

    _n_nodes: int
    _edges: NDArray[np.int64]
    _frame_shape: tuple[int, ...]

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError("make a graph with Graph.grid(rows, cols)")

    @classmethod
    def grid(
        cls, rows: int, cols: int, *, neighbours: str = "rook", periodic: bool = False
    ) -> Self:
        """A lattice with node `r * cols + c`. "queen" adds diagonals; `periodic` wraps it."""
        rows, cols = check_count("rows", rows, MOST_NODES), check_count("cols", cols, MOST_NODES)
        check_count("the number of nodes", rows * cols, MOST_NODES)
        if neighbours not in _STEPS:
            raise ValueError(f'neighbours must be "rook" or "queen", got {neighbours!r}')
        nodes = np.arange(rows * cols)
        pairs = []
        for down, right in _STEPS[neighbours]:
            row, col = nodes // cols + down, nodes % cols + right
            inside = slice(None) if periodic else (row < rows) & (col >= 0) & (col < cols)
            pairs.append(np.column_stack([nodes, row % rows * cols + col % cols])[inside])
        return cls._from_pairs(rows * cols, np.concatenate(pairs), (rows, cols))

    @classmethod
    def _from_pairs(
        cls, n_nodes: int, pairs: NDArray[np.int64], frame_shape: tuple[int, ...]
    ) -> Self:
        """A narrow torus joins a node to itself, or two nodes twice; both are dropped."""
        low, high = pairs.min(axis=1), pairs.max(axis=1)
        # By the distance between the two numbers, so that the edges of a grid fall into long runs.
        keys = np.sort(((high - low) * n_nodes + low)[low < high])
        distance, low = np.divmod(keys[np.diff(keys, prepend=-1) > 0], n_nodes)
        graph = object.__new__(cls)
        graph._n_nodes, graph._frame_shape = n_nodes, frame_shape
        graph._edges = np.column_stack([low, low + distance])
        graph._edges.flags.writeable = False
        return graph

    @property
    def n_nodes(self) -> int:
        return self._n_nodes

    @property
    def edges(self) -> NDArray[np.int64]:
        """`[E, 2]`: each edge once, its lower node first."""
        return self._edges

    @functools.cached_property
    def _adjacency(self) -> tuple[Indices, ...]:
        """(starts, neighbours, edges): node `i` has positions `starts[i]` to `starts[i + 1]`."""
        sources, targets = self._edges.ravel(), self._edges[:, ::-1].ravel()
        order = np.argsort(sources, kind="stable")
        starts = np.searchsorted(sources[order], np.arange(self._n_nodes + 1))
        # Unsigned, so that compiled code need not allow for negative indices.
        return tuple(part.astype(np.uint32) for part in (starts, targets[order], order // 2))

    @functools.cached_property
    def _runs(self) -> NDArray[np.uint64]:
        """Rows of (edge, node, node, length): stretches along which all three numbers count up."""
        goes_on = (np.diff(self._edges, axis=0, prepend=-2) == 1).all(axis=1)
        first = np.flatnonzero(~goes_on)
        lengths = np.diff(first, append=len(self._edges))
        return np.column_stack([first, self._edges[first], lengths]).astype(np.uint64)

    @functools.cached_property
    def _all_nodes(self) -> NDArray[np.uint8]:
        return np.ones(self._n_nodes, np.uint8)

    def __repr__(self) -> str:
        return f"<Graph of {self._n_nodes:,} nodes and {len(self._edges):,} edges>"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return self._from_pairs, (self._n_nodes, self._edges, self._frame_shape)
