"""Compiled loops. Parameters are feature-major, so every inner loop runs along memory."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.ising._frames import Bits
from ppl.ising._graph import Indices
from ppl.numerics import Array, exp_of_minus, kernel

# A block of log odds stays in the first-level cache, and 2 ** _BLOCK does not overflow.
_BLOCK = 1000
# Below this, 1 + e would lose too many digits of e, and four terms of the series are exact.
_SMALL = 2.0**-13
_SPARSE_BELOW_ONE_IN = 16
_ONE = np.uint32(1)


@kernel(reorder_sums=True)
def _score(eta: Array, y: Bits, scored: Bits, lesser_odds: Array) -> float:
    """The sum of y * eta - log(1 + exp(eta)) over a block; `eta` becomes the residual y - p.

    The sum of logs is the log of a product, which leaves one call of `log` for the block.
    """
    for i in range(len(eta)):  # A loop of its own, or the two would run out of registers.
        lesser_odds[i] = exp_of_minus(abs(eta[i]))
    total, product = 0.0, 1.0
    for i in range(len(eta)):
        weight, sign = np.float64(scored[i]), 2.0 * np.float64(y[i]) - 1.0
        margin, e = sign * eta[i], lesser_odds[i]
        small = e if e < _SMALL else 0.0
        log1p_small = small * (1.0 - small * (0.5 - small * (1 / 3 - 0.25 * small)))
        total += weight * ((-margin if margin < 0.0 else 0.0) + log1p_small)
        product *= 1.0 + weight * (e - small)
        eta[i] = weight * sign * (1.0 if margin < 0.0 else e) / (1.0 + e)
    return -total - math.log(product)


@kernel(reorder_sums=True)
def _add_rows(out: Array, rows: Array, start: int, features: Array) -> None:
    """out += features @ rows[:, start:], four rows at a time to save on loads and stores."""
    stop, whole = start + len(out), len(features) - len(features) % 4
    for f in range(0, whole, 4):
        a, b, c, d = (
            rows[f, start:stop],
            rows[f + 1, start:stop],
            rows[f + 2, start:stop],
            rows[f + 3, start:stop],
        )
        p, q, r, s = features[f], features[f + 1], features[f + 2], features[f + 3]
        for i in range(len(out)):
            out[i] += p * a[i] + q * b[i] + r * c[i] + s * d[i]
    for f in range(whole, len(features)):
        a, p = rows[f, start:stop], features[f]
        for i in range(len(out)):
            out[i] += p * a[i]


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
def _find_ones(y: Bits, ones: Indices) -> Indices:
    """Without a branch, which a random frame would mispredict."""
    count = np.uint64(0)
    for i in range(len(y)):
        ones[count] = i
        count += y[i]
    return ones[:count]


def conditional_scratch(nodes: int, edges: int) -> tuple[NDArray[Any], ...]:
    return (
        np.empty(nodes),
        np.empty(nodes),
        np.empty(edges),
        np.empty(nodes, np.uint32),
        np.empty(_BLOCK),
    )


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
def _couple_sparse(
    eta: Array, links: Array, features: Array, ones: Indices, adjacency: Any
) -> None:
    """Add the couplings along the edges that leave a 1."""
    starts, neighbours, edges = adjacency
    for node in ones:
        for k in range(starts[node], starts[node + _ONE]):
            for f in range(len(features)):
                eta[neighbours[k]] += features[f] * links[f, edges[k]]


@kernel(reorder_sums=True)
def _couple_dense(
    eta: Array, links: Array, features: Array, y: Array, runs: Any, couplings: Array
) -> None:
    """The same by a sweep over all edges, which has no branches and vectorises."""
    for start in range(0, len(couplings), _BLOCK):
        couplings[start : start + _BLOCK] = 0.0
        _add_rows(couplings[start : start + _BLOCK], links, start, features)
    for side in (1, 2):
        for run in range(len(runs)):
            edge, here, there = runs[run, 0], runs[run, side], runs[run, 3 - side]
            for j in range(runs[run, 3]):
                eta[here + j] += couplings[edge + j] * y[there + j]


@kernel()
def _edge_residuals_sparse(out: Array, residuals: Array, ones: Indices, adjacency: Any) -> None:
    starts, neighbours, edges = adjacency
    out[:] = 0.0
    for node in ones:
        for k in range(starts[node], starts[node + _ONE]):
            out[edges[k]] += residuals[neighbours[k]]


@kernel(reorder_sums=True)
def _edge_residuals_dense(out: Array, residuals: Array, y: Array, runs: Any) -> None:
    for run in range(len(runs)):
        edge, u, v = runs[run, 0], runs[run, 1], runs[run, 2]
        for j in range(runs[run, 3]):
            out[edge + j] = residuals[u + j] * y[v + j] + residuals[v + j] * y[u + j]


@kernel()
def conditional_frame(
    theta: Array,
    x: Array,
    y: Bits,
    scored: Bits,
    adjacency: Any,
    runs: Any,
    scratch: Any,
    gradient: Array,
    accumulate: bool,
) -> float:
    """The log pseudo-likelihood of one frame. Unless `gradient` is empty, it is set or added to."""
    residuals, floats, per_edge, indices, lesser_odds = scratch
    features = _features(x)
    edge_features, split = features[: 1 + len(x)], len(features) * len(y)
    node_shape, edge_shape = (len(features), len(y)), (len(edge_features), len(per_edge))
    nodes, links = theta[:split].reshape(node_shape), theta[split:].reshape(edge_shape)
    is_dense = y.sum() * _SPARSE_BELOW_ONE_IN > len(y)
    ones = _find_ones(y[:0] if is_dense else y, indices)

    residuals[:] = 0.0
    if is_dense:
        for i in range(len(y)):
            floats[i] = y[i]
        _couple_dense(residuals, links, edge_features, floats, runs, per_edge)
    else:
        _couple_sparse(residuals, links, edge_features, ones, adjacency)
    value = 0.0
    for start in range(0, len(y), _BLOCK):
        block = slice(start, start + _BLOCK)
        _add_rows(residuals[block], nodes, start, features)
        value += _score(residuals[block], y[block], scored[block], lesser_odds)
        if len(gradient):
            rows = gradient[:split].reshape(node_shape)
            _write_rows(rows, start, features, residuals[block], accumulate)
    if not len(gradient):
        return value

    if is_dense:
        _edge_residuals_dense(per_edge, residuals, floats, runs)
    else:
        _edge_residuals_sparse(per_edge, residuals, ones, adjacency)
    rows = gradient[split:].reshape(edge_shape)
    for start in range(0, len(per_edge), _BLOCK):
        _write_rows(rows, start, edge_features, per_edge[start : start + _BLOCK], accumulate)
    return value


@kernel()
def neighbour_sums(y: Bits, starts: Indices, neighbours: Indices) -> NDArray[np.intp]:
    sums = np.empty(len(y), np.intp)
    for node in range(len(y)):
        total = 0
        for k in range(starts[node], starts[node + 1]):
            total += y[neighbours[k]]
        sums[node] = total
    return sums


@kernel()
def add_counts(counts: Array, sums: NDArray[np.intp], y: Bits, scored: Bits) -> None:
    """`counts[s, v]` is the number of scored nodes with neighbour sum `s` and value `v`."""
    for node in range(len(y)):
        counts[sums[node], y[node]] += scored[node]


@kernel()
def tied_value(counts: Array, bias: float, coupling: float) -> tuple[float, float, float]:
    """The log pseudo-likelihood, and its derivatives by the bias and by the coupling."""
    value = by_bias = by_coupling = 0.0
    for total in range(len(counts)):
        eta = bias + coupling * total
        e = math.exp(-abs(eta))
        zeros, ones = counts[total, 0], counts[total, 1]
        right, wrong = (ones, zeros) if eta > 0.0 else (zeros, ones)
        value -= wrong * abs(eta) + (right + wrong) * math.log1p(e)
        residual = (right * e - wrong) / (1.0 + e) * (1.0 if eta > 0.0 else -1.0)
        by_bias += residual
        by_coupling += residual * total
    return value, by_bias, by_coupling
