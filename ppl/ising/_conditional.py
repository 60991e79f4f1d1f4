"""The model with parameters of its own for every node and edge."""

import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ppl._checks import check_count
from ppl.ising import _kernels
from ppl.ising._field import Field, require_graph
from ppl.ising._frames import ScoredFrames
from ppl.ising._graph import Graph
from ppl.numerics import Array

MOST_PARAMETERS = 2_000_000_000
_NO_GRADIENT = np.empty(0)


class Parameters(NamedTuple):
    """For N nodes, E edges and M covariates: `[N]`, `[N, M]`, `[N, M, M]`, `[E]` and `[E, M]`."""

    field_bias: Array
    field_linear: Array
    field_quadratic: Array
    coupling_bias: Array
    coupling_linear: Array


class _Scratch(threading.local):
    """Reused by every call, and separate for each thread."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.arrays = _kernels.conditional_scratch(graph.n_nodes, len(graph.edges))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Scratch, (self.graph,)


class ConditionalIsing(Field):
    """`h_i = b_i + L_i.x + x'Q_i x / 2` and `w_e = c_e + K_e.x`, for a frame's covariates `x`."""

    def __init__(self, graph: Graph, covariates: int) -> None:
        graph = require_graph(graph)
        count = check_count("covariates", covariates, MOST_PARAMETERS, least=0)
        self._node_size = (1 + count + count**2) * graph.n_nodes
        size = self._node_size + (1 + count) * len(graph.edges)
        super().__init__(
            graph, check_count("the number of parameters", size, MOST_PARAMETERS), count
        )
        self._scratch = _Scratch(graph)

    def pack(
        self,
        field_bias: ArrayLike,
        field_linear: ArrayLike,
        field_quadratic: ArrayLike,
        coupling_bias: ArrayLike,
        coupling_linear: ArrayLike,
    ) -> Array:
        """Flat `theta` from the five arrays that `unpack` gives."""
        theta = np.empty(self._size)
        given = field_bias, field_linear, field_quadratic, coupling_bias, coupling_linear
        for name, part, values in zip(Parameters._fields, self._views(theta), given, strict=True):
            if np.shape(values) != part.shape:
                raise ValueError(f"{name} must have shape {part.shape}, got {np.shape(values)}")
            part[...] = values
        return theta

    def unpack(self, theta: ArrayLike) -> Parameters:
        """The five arrays, as copies. It lays out a gradient too."""
        return Parameters(*(part.copy() for part in self._views(self._as_theta(theta))))

    def __repr__(self) -> str:
        return f"ConditionalIsing({self._graph!r}, covariates={self._covariates})"

    def _views(self, theta: Array) -> Parameters:
        """`theta` holds a row for each feature: first the nodes', then the edges'."""
        count = self._covariates
        nodes = theta[: self._node_size].reshape(-1, self._graph.n_nodes)
        links = theta[self._node_size :].reshape(1 + count, len(self._graph.edges))
        quadratic = nodes[1 + count :].reshape(count, count, nodes.shape[1]).transpose(2, 0, 1)
        return Parameters(nodes[0], nodes[1 : 1 + count].T, quadratic, links[0], links[1:].T)

    def _evaluate(self, theta: Array, y: Any, x: Any, where: Any, gradient: Array | None) -> float:
        frames = ScoredFrames(y, where, self._graph)
        rows = self._as_covariates(x, frames.count)
        if gradient is None:
            gradient = _NO_GRADIENT
        elif not frames.count:
            gradient[:] = 0.0
        adjacency, scratch, value = self._graph._adjacency, self._scratch.arrays, 0.0
        for index in range(frames.count):
            row = rows if rows.ndim == 1 else rows[index]
            value += _kernels.conditional_frame(
                theta,
                row,
                *frames[index],
                adjacency,
                self._graph._runs,
                scratch,
                gradient,
                index > 0,
            )
        return value
