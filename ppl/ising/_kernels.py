"""Compiled loops. Parameters are feature-major, so every inner loop runs along memory."""

import math

import numpy as np
from numpy.typing import NDArray

from ppl.ising._frames import Bits
from ppl.ising._graph import Indices
from ppl.numerics import exp_of_minus, kernel

Array = NDArray[np.float64]

# A block of log odds stays in the first-level cache, and 2 ** _BLOCK does not overflow.
_BLOCK = 1000
# Below this, 1 + e would lose too many digits of e, and four terms of the series are exact.
_SMALL = 2.0**-13


@kernel(reorder_sums=True)
def _score(eta: Array, y: Bits, scored: Bits) -> float:
    """The sum of y * eta - log(1 + exp(eta)) over a block; `eta` becomes the residual y - p.

    The sum of logs is the log of a product, which leaves one call of `log` for the block.
    """
    total, product = 0.0, 1.0
    for i in range(len(eta)):
        odds = eta[i] if scored[i] else 0.0
        e = exp_of_minus(abs(odds))
        is_wrong = (odds > 0.0) != (y[i] != 0)
        series = e * (1.0 - e * (0.5 - e * (1 / 3 - 0.25 * e)))
        # The last term is 0, or NaN for log odds that are not finite.
        total += (abs(odds) if is_wrong else 0.0) + (series if e < _SMALL else 0.0) + 0.0 * odds
        product *= 1.0 + e if (e >= _SMALL) & (scored[i] != 0) else 1.0
        surprise = (1.0 if is_wrong else e) / (1.0 + e)
        eta[i] = (surprise if y[i] else -surprise) if scored[i] else 0.0
    return -total - math.log(product)


@kernel(reorder_sums=True)
def _add_rows(out: Array, rows: Array, start: int, features: Array) -> None:
    """out += features @ rows[:, start:], four rows at a time to save on loads and stores."""
    stop, whole = start + len(out), len(features) - len(features) % 4
    for f in range(0, whole, 4):
        a, b, c, d = rows[f, start:stop], rows[f + 1, start:stop], rows[f + 2, start:stop], rows[f + 3, start:stop]
        p, q, r, s = features[f], features[f + 1], features[f + 2], features[f + 3]
        for i in range(len(out)):
            out[i] += p * a[i] + q * b[i] + r * c[i] + s * d[i]
    for f in range(whole, len(features)):
        a, p = rows[f, start:stop], features[f]
        for i in range(len(out)):
            out[i] += p * a[i]


@kernel(reorder_sums=True)
def _outer_product(rows: Array, features: Array, values: Array, accumulate: bool) -> None:
    for f in range(len(features)):
        row, p = rows[f], features[f]
        if accumulate:
            for i in range(len(values)):
                row[i] += p * values[i]
        else:
            for i in range(len(values)):
                row[i] = p * values[i]


@kernel()
def find_ones(y: Bits, ones: Indices) -> int:
    """Without a branch, which a random frame would mispredict."""
    count = np.uint64(0)
    for i in range(len(y)):
        ones[count] = i
        count += y[i]
    return int(count)


@kernel(reorder_sums=True)
def conditional_value(
    nodes: Array,
    links: Array,
    features: Array,
    y: Bits,
    scored: Bits,
    ones: Indices,
    starts: Indices,
    neighbours: Indices,
    edges: Indices,
    residuals: Array,
) -> float:
    """The log pseudo-likelihood of one frame. Only the edges that leave a 1 are visited."""
    residuals[:] = 0.0
    for node in ones:
        for k in range(starts[node], starts[node + np.uint32(1)]):
            edge, coupling = edges[k], 0.0
            for f in range(len(links)):
                coupling += features[f] * links[f, edge]
            residuals[neighbours[k]] += coupling
    value = 0.0
    for start in range(0, len(y), _BLOCK):
        block = slice(start, start + _BLOCK)
        _add_rows(residuals[block], nodes, start, features)
        value += _score(residuals[block], y[block], scored[block])
    return value


@kernel()
def conditional_gradient(
    nodes: Array,
    links: Array,
    features: Array,
    ones: Indices,
    starts: Indices,
    neighbours: Indices,
    edges: Indices,
    residuals: Array,
    per_edge: Array,
    accumulate: bool,
) -> None:
    """Write the gradient to `nodes` and `links`, or add it, from the residuals of one frame."""
    _outer_product(nodes, features, residuals, accumulate)
    per_edge[:] = 0.0
    for node in ones:
        for k in range(starts[node], starts[node + np.uint32(1)]):
            per_edge[edges[k]] += residuals[neighbours[k]]
    _outer_product(links, features[: len(links)], per_edge, accumulate)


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


@kernel()
def quadratic_features(x: Array) -> Array:
    """1, then x, then x x' / 2 by rows. An edge uses only the first two parts."""
    count = len(x)
    features = np.ones(1 + count + count * count)
    for j in range(count):
        features[1 + j] = x[j]
        for k in range(count):
            features[1 + count + j * count + k] = 0.5 * x[j] * x[k]
    return features
