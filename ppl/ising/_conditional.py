"""The model with parameters of its own for every node and edge."""

import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ppl._checks import check_count
from ppl.ising import _kernels
from ppl.ising._field import Field, log1p_exp_of_minus, require_graph
from ppl.ising._frames import ScoredFrames
from ppl.ising._graph import Graph
from ppl.numerics import Array
from ppl.numerics._forms import prepared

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

    def _compiled_log_pl(self, theta: Any, y: Any, x: Any, where: Any) -> float:
        count, nodes, edges = self._covariates, self._graph._n_nodes, len(self._graph.edges)
        if x is None and count:
            raise ValueError
        covariates = np.zeros(0) if x is None else np.asarray(x if np.ndim(x) else [x], float)
        terms = prepared(ConditionalIsing._terms, self, y, where)
        if np.ndim(covariates) == 1 and count == 1 and len(covariates) > 1:
            rows, width = len(covariates), 1
        else:
            rows, width = (
                len(covariates) if np.ndim(covariates) == 2 else -1,
                np.shape(covariates)[-1],
            )
        if np.ndim(covariates) > 2 or width != count or rows not in (-1, terms[0, 0]):
            raise ValueError
        value = eta = 0.0
        for term in terms[1:]:
            frame, at, is_edge = int(term[0]), int(term[1]), term[2] < 0
            own = (
                covariates[frame] if np.ndim(covariates) == 2 else covariates[frame * (rows > 0) :]
            )
            first, stride = (self._node_size + at, edges) if is_edge else (at, nodes)
            eta += theta[first]
            for j in range(count):
                eta += own[j] * theta[first + (1 + j) * stride]
                for k in range(0 if is_edge else count):
                    eta += 0.5 * own[j] * own[k] * theta[at + (1 + count + j * count + k) * nodes]
            if not is_edge:
                value += term[2] * eta - max(eta, 0.0) - log1p_exp_of_minus(abs(eta))
                eta = 0.0
        return value

    def _terms(self, y: Any, where: Any) -> Array:
        """The number of frames; then, for each scored node, its edges that lead to a 1, and itself.

        A row holds the frame, the edge or node, and the node's value or else -1.
        """
        starts, neighbours, edges = self._graph._adjacency
        owners = np.repeat(np.arange(self._graph.n_nodes), np.diff(starts).astype(np.intp))
        frames = ScoredFrames(y, where, self._graph)
        tables = [np.full((1, 3), float(frames.count))]
        for index, (frame, scored) in enumerate(frames):
            (links,), (nodes,) = (frame[neighbours] & scored[owners]).nonzero(), scored.nonzero()
            values = np.concatenate([np.full(len(links), -1.0), frame[nodes]])
            rows = np.column_stack(
                [np.full(len(values), index), np.r_[edges[links], nodes], values]
            )
            tables.append(rows[np.argsort(np.r_[owners[links], nodes], kind="stable")])
        return np.concatenate(tables)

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
