"""`ConditionalIsing` on one frame, where the time goes into reading and writing parameters.

They are feature-major, so every inner loop runs along memory. Each thread owns a range of nodes and
a range of edges, and every sum has a fixed order.
"""

import threading
from typing import Any

import numpy as np

from ppl.ising._graph import Graph, Indices
from ppl.ising._packing import Bits
from ppl.ising._scoring import BLOCK, add_rows, find_ones, score_block, set_offsets
from ppl.numerics import Array, aligned_zeros, jitable, kernel, run_as_team, share

_SPARSE_BELOW_ONE_IN = 16
_ONE = np.uint32(1)
# Each stage reads what other threads wrote in the last.
_COUPLINGS, _NODES, _EDGES = range(3)
_DENSE = -1


class FrameKernel(threading.local):
    """Its scratch memory is reused by every call, and separate for each calling thread."""

    def __init__(self, graph: Graph) -> None:
        nodes, self._graph = graph.n_nodes, graph
        # In one array, as passing each to a kernel takes a microsecond.
        floats = aligned_zeros(2 * nodes + len(graph.edges) + -(-nodes // BLOCK))
        self._ones, self._values = np.empty(nodes, np.uint32), _parts(floats, nodes)[3]
        self._scratch = floats, self._ones, graph._runs, *graph._adjacency

    def __call__(
        self,
        theta: Array,
        x: Array,
        offset: Array,
        frame: tuple[Bits, Bits],
        gradient: Array,
        accumulate: bool,
        team: int,
    ) -> float:
        """The log pseudo-likelihood. Unless `gradient` is empty, it is set or added to."""
        job = theta, x, offset, *frame, self._scratch, gradient, accumulate
        if team == 1:
            return _run_alone(*job)
        count = _list_ones(frame[0], self._ones)
        for stage in range(*_stages(count, gradient)):
            run_as_team(_run_stages, team, stage, stage + 1, count, *job)
        return _total(self._values)

    def __reduce__(self) -> tuple[Any, ...]:
        return FrameKernel, (self._graph,)


@kernel()
def _list_ones(y: Bits, ones: Indices) -> int:
    """Their number, unless they are so many that a pass over all edges is quicker."""
    return _DENSE if y.sum() * _SPARSE_BELOW_ONE_IN > len(y) else len(find_ones(y, ones))


@jitable
def _parts(work: Array, nodes: int) -> tuple[Array, Array, Array, Array]:
    """Two numbers for each node, one for each edge, and the value of each block."""
    last = len(work) + -nodes // BLOCK
    return work[:nodes], work[nodes : 2 * nodes], work[2 * nodes : last], work[last:]


@jitable
def _stages(count: int, gradient: Array) -> tuple[int, int]:
    return _COUPLINGS if count == _DENSE else _NODES, 1 + (_EDGES if len(gradient) else _NODES)


@kernel()
def _total(values: Array) -> float:
    return float(values.sum())


@kernel()
def _features(x: Array) -> Array:
    """1, then x, then x x' / 2 by rows. An edge uses only the first two parts."""
    count = len(x)
    features = np.ones(1 + count + count * count)
    for j in range(count):
        features[1 + j] = x[j]
        for k in range(count):
            features[1 + count + j * count + k] = 0.5 * x[j] * x[k]
    return features


@kernel(reorder_sums=True)
def _write_rows(rows: Array, start: int, features: Array, values: Array, accumulate: bool) -> None:
    """rows[:, start:] = outer(features, values), or +=."""
    for f in range(len(features)):
        row, p = rows[f, start : start + len(values)], features[f]
        if accumulate:
            for i in range(len(values)):
                row[i] += p * values[i]
        else:
            for i in range(len(values)):
                row[i] = p * values[i]


@kernel()
def _couple_sparse(
    eta: Array, own: tuple[int, int], links: Array, features: Array, ones: Indices, adjacency: Any
) -> None:
    """Add the couplings along the edges that leave a 1."""
    starts, neighbours, edges = adjacency
    for node in ones:
        for k in range(starts[node], starts[node + _ONE]):
            if own[0] <= neighbours[k] < own[1]:
                coupling = 0.0
                for f in range(len(features)):
                    coupling += features[f] * links[f, edges[k]]
                eta[neighbours[k]] += coupling


@kernel(inline=True)
def _overlap(first: int, length: int, own: tuple[int, int]) -> tuple[Any, Any]:
    """The steps of a run at which it is in the range. Unsigned, so that loops vectorise."""
    return np.uint64(max(own[0] - first, 0)), np.uint64(max(min(own[1] - first, length), 0))


@kernel()
def _couple_dense(eta: Array, own: tuple[int, int], couplings: Array, y: Array, runs: Any) -> None:
    """The same by a pass over all edges, which has no branches and vectorises."""
    for side in (1, 2):
        for run in range(len(runs)):
            edge, here = np.uint64(runs[run, 0]), np.uint64(runs[run, side])
            there = np.uint64(runs[run, 3 - side])
            low, high = _overlap(runs[run, side], runs[run, 3], own)
            for j in range(low, high):
                eta[here + j] += couplings[edge + j] * y[there + j]


@kernel()
def _add_edge_gradient_sparse(
    rows: Array,
    own: tuple[int, int],
    features: Array,
    residuals: Array,
    ones: Indices,
    adjacency: Any,
) -> None:
    starts, neighbours, edges = adjacency
    for node in ones:
        for k in range(starts[node], starts[node + _ONE]):
            if own[0] <= edges[k] < own[1]:
                for f in range(len(features)):
                    rows[f, edges[k]] += features[f] * residuals[neighbours[k]]


@kernel()
def _clear(values: Array) -> None:
    """This loop becomes `memset`, which need not read the memory that it writes."""
    for i in range(len(values)):
        values[i] = 0.0


@kernel()
def _edge_residuals_dense(
    out: Array, own: tuple[int, int], residuals: Array, y: Array, runs: Any
) -> None:
    for run in range(len(runs)):
        edge, u, v = np.uint64(runs[run, 0]), np.uint64(runs[run, 1]), np.uint64(runs[run, 2])
        low, high = _overlap(runs[run, 0], runs[run, 3], own)
        for j in range(low, high):
            out[edge + j] = residuals[u + j] * y[v + j] + residuals[v + j] * y[u + j]


@kernel()
def _run_stages(
    member: int,
    team: int,
    first_stage: int,
    stop_stage: int,
    count: int,
    theta: Array,
    x: Array,
    offset: Array,
    y: Bits,
    scored: Bits,
    scratch: Any,
    gradient: Array,
    accumulate: bool,
) -> None:
    work, indices, runs = scratch[:3]
    residuals, floats, per_edge, values = _parts(work, len(y))
    features, ones, adjacency = _features(x), indices[: max(count, 0)], scratch[3:]
    edge_features, split = features[: 1 + len(x)], len(features) * len(y)
    node_shape, edge_shape = (len(features), len(y)), (len(edge_features), len(per_edge))
    nodes, links = theta[:split].reshape(node_shape), theta[split:].reshape(edge_shape)
    own_nodes = share(member, team, len(y), BLOCK)
    own_edges = share(member, team, len(per_edge), BLOCK)

    if first_stage == _COUPLINGS:
        for i in range(np.uint64(own_nodes[0]), np.uint64(own_nodes[1])):
            floats[i] = y[i]
        for start in range(own_edges[0], own_edges[1], BLOCK):
            per_edge[start : start + BLOCK] = 0.0
            add_rows(per_edge[start : start + BLOCK], links, start, edge_features)

    if first_stage <= _NODES < stop_stage:
        set_offsets(residuals[own_nodes[0] : own_nodes[1]], offset, own_nodes[0])
        if count == _DENSE:
            _couple_dense(residuals, own_nodes, per_edge, floats, runs)
        else:
            _couple_sparse(residuals, own_nodes, links, edge_features, ones, adjacency)
        lesser_odds = np.empty(BLOCK)
        for start in range(own_nodes[0], own_nodes[1], BLOCK):
            block = slice(start, start + BLOCK)
            eta = residuals[block]
            add_rows(eta, nodes, start, features)
            values[start // BLOCK] = score_block(eta, y[block], scored[block], lesser_odds)
            if len(gradient):
                _write_rows(gradient[:split].reshape(node_shape), start, features, eta, accumulate)

    if stop_stage > _EDGES:
        rows = gradient[split:].reshape(edge_shape)
        if count == _DENSE:
            _edge_residuals_dense(per_edge, own_edges, residuals, floats, runs)
            for start in range(own_edges[0], own_edges[1], BLOCK):
                _write_rows(rows, start, edge_features, per_edge[start : start + BLOCK], accumulate)
        else:
            for f in range(0 if accumulate else len(rows)):
                _clear(rows[f, own_edges[0] : own_edges[1]])
            _add_edge_gradient_sparse(rows, own_edges, edge_features, residuals, ones, adjacency)


@kernel()
def _run_alone(
    theta: Array,
    x: Array,
    offset: Array,
    y: Bits,
    scored: Bits,
    scratch: Any,
    gradient: Array,
    accumulate: bool,
) -> float:
    """In one call, as a small frame's time goes mostly into calls."""
    count = _list_ones(y, scratch[1])
    first, stop = _stages(count, gradient)
    # Not literals, for which Numba would compile the stages a second time.
    member, team = int(0), int(1)  # noqa: RUF046, UP018
    _run_stages(
        member, team, first, stop, count, theta, x, offset, y, scored, scratch, gradient, accumulate
    )
    return _total(_parts(scratch[0], len(y))[3])
