"""Which nodes are neighbours."""

import functools
import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ppl._checks import check_count, check_flag
from ppl.ising import _edges
from ppl.ising._edges import MOST_NODES, Pairs
from ppl.numerics import read_only

Indices = NDArray[np.uint32]


class Graph:
    """An undirected graph, made by one of the class methods. It never changes."""

    _n_nodes: int
    _edges: Pairs
    _frame_shape: tuple[int, ...]

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError("make a graph with Graph.grid, from_edges, from_coordinates or from_sparse")

    def _definition(self) -> tuple[object, ...]:
        """For a save file to know it by."""
        return self._n_nodes, self._edges.astype(np.int64)

    @classmethod
    def grid(
        cls, rows: int, cols: int, *, neighbours: str = "rook", periodic: bool = False
    ) -> Self:
        """A lattice with node `r * cols + c`. "queen" adds diagonals; `periodic` wraps it."""
        rows, cols = check_count("rows", rows, MOST_NODES), check_count("cols", cols, MOST_NODES)
        check_count("the number of nodes", rows * cols, MOST_NODES)
        periodic = check_flag("periodic", periodic)
        return cls._make((rows, cols), _edges.of_grid(rows, cols, neighbours, periodic))

    @classmethod
    def from_edges(cls, n: int, edges: ArrayLike) -> Self:
        """From pairs of nodes, numbered from 0. They keep their order; a repeat counts once."""
        n = check_count("the number of nodes", n, MOST_NODES)
        return cls._make((n,), _edges.of_list(n, edges))

    @classmethod
    def from_coordinates(
        cls, rows: ArrayLike, cols: ArrayLike, *, neighbours: str = "rook"
    ) -> Self:
        """An irregular map, whose node `i` is the cell `(rows[i], cols[i])` of a lattice."""
        return cls._make(*_edges.of_map(rows, cols, neighbours))

    @classmethod
    def from_sparse(cls, matrix: Any) -> Self:
        """From a symmetric matrix, sparse or dense, in which each entry other than 0 is an edge."""
        return cls._make(*_edges.of_matrix(matrix))

    @classmethod
    def _make(cls, frame_shape: tuple[int, ...], edges: Pairs) -> Self:
        graph = object.__new__(cls)
        graph._n_nodes, graph._frame_shape = math.prod(frame_shape), frame_shape
        graph._edges = read_only(edges)
        return graph

    @property
    def n_nodes(self) -> int:
        return self._n_nodes

    @property
    def edges(self) -> Pairs:
        """`[E, 2]`: each edge once, its lower node first."""
        return self._edges

    @functools.cached_property
    def _adjacency(self) -> tuple[Indices, ...]:
        """(starts, neighbours, edges): node `i` has positions `starts[i]` to `starts[i + 1]`."""
        sources, targets = self._edges.ravel(), self._edges[:, ::-1].ravel()
        order = np.argsort(sources, kind="stable")
        starts = np.append(0, np.cumsum(self._degrees))
        # Unsigned, so that compiled code need not allow for negative indices.
        return tuple(part.astype(np.uint32) for part in (starts, targets[order], order // 2))

    @functools.cached_property
    def _degrees(self) -> NDArray[np.int64]:
        return np.bincount(self._edges.ravel(), minlength=self._n_nodes)

    @functools.cached_property
    def _runs(self) -> NDArray[np.int64]:
        """Rows of (edge, node, node, length): stretches along which all three numbers count up."""
        goes_on = (np.diff(self._edges, axis=0, prepend=-2) == 1).all(axis=1)
        first = np.flatnonzero(~goes_on)
        lengths = np.diff(first, append=len(self._edges))
        return np.column_stack([first, self._edges[first], lengths])

    @functools.cached_property
    def _ends_by_degree(self) -> tuple[list[NDArray[np.int64]], NDArray[np.intp]]:
        """Tables with a column of `side * E + edge` for each node, padded with `2 * E`.

        Nodes of like degree share a table, or one hub would pad them all. The second result gives
        each node's column, counted through all the tables.
        """
        starts, neighbours, edges = (part.astype(np.int64) for part in self._adjacency)
        is_second = np.repeat(np.arange(self._n_nodes), self._degrees) > neighbours
        ends = np.append(edges + len(self._edges) * is_second, len(edges))
        levels, tables = np.frexp(np.maximum(self._degrees, 4) - 1)[1], []
        for level in np.unique(levels):
            (nodes,) = (levels == level).nonzero()
            ranks = np.arange(max(self._degrees[nodes].max(), 1))[:, None]
            tables.append(ends[np.where(ranks < self._degrees[nodes], starts[nodes] + ranks, -1)])
        return tables, np.argsort(np.argsort(levels, kind="stable"))

    @functools.cached_property
    def _all_nodes(self) -> NDArray[np.uint8]:
        return np.ones(self._n_nodes, np.uint8)

    def __repr__(self) -> str:
        return f"<Graph of {self._n_nodes:,} nodes and {len(self._edges):,} edges>"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return self._make, (self._frame_shape, self._edges)
