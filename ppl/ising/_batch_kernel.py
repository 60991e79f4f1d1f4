"""`ConditionalIsing` on many frames, where the time goes into arithmetic.

A node takes 64 frames at once, so its parameters are read once for them all, and one test of a word
passes over a neighbour that has no hit. Each thread owns a range of nodes, and each end of an edge
has a gradient of its own, so every sum has a fixed order. It works on addresses, since a slice of
an array costs as much as a loop over 64 frames.
"""

import math
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.ising import _slopes
from ppl.ising._frames import Frames, as_input, room_for_chunks
from ppl.ising._graph import Graph
from ppl.ising._jit import address_of, exp_of_minus, floats_at, kernel
from ppl.ising._offsets import Offsets
from ppl.ising._packing import WORD, Words, bit_of
from ppl.ising._scoring import node_terms
from ppl.ising._slopes import Slopes
from ppl.ising._threads import run_as_team, share
from ppl.numerics import Array, aligned_zeros

# Features go through the registers this many at a time, padded with zeros.
_GROUP = 5
_ALL = ~np.uint64(0)


class BatchKernel(threading.local):
    """Its scratch memory is reused by every call, and separate for each calling thread."""

    def __init__(self, graph: Graph, covariates: int) -> None:
        self._graph, self._covariates = graph, covariates
        self._pairs = j, k = np.triu_indices(covariates)
        # Q[j, k] and Q[k, j] multiply one feature.
        pair_of = np.empty((covariates, covariates), np.int64)
        pair_of[j, k] = pair_of[k, j] = 1 + covariates + np.arange(len(j))
        self._feature_of = np.append(np.arange(1 + covariates), pair_of)
        self._words, self._values = room_for_chunks(graph.n_nodes), np.empty(graph.n_nodes)
        self._far_ends = np.empty((1 + covariates) * len(graph.edges))
        self._residuals = np.empty((0, graph.n_nodes))

    def __call__(
        self,
        theta: Array,
        x: Array,
        offsets: Offsets,
        frames: Frames,
        gradient: Array,
        team: int,
        slopes: Slopes | None,
    ) -> float:
        """The log pseudo-likelihood. Unless `gradient` is empty, it is set."""
        values, far_ends = self._values, self._far_ends if len(gradient) else gradient
        values[:] = gradient[:] = far_ends[:] = 0.0
        adjacency = self._graph._adjacency
        layout = self._feature_of, 1 + self._covariates, adjacency
        with np.errstate(all="ignore"):  # The caller reports a value that is not finite.
            for chunk in frames.chunks(team, self._words):
                own = as_input(np.ascontiguousarray(x[chunk.frames]))
                residuals = self._room_for_residuals(len(own) if slopes else 0)
                offset = offsets.rows(chunk.frames)
                inputs = theta, self._features(own), offset, chunk.ones, chunk.scored
                outputs = values, gradient, far_ends, residuals
                run_as_team(_add_chunk, team, *layout, *inputs, *outputs)
                if slopes:
                    wanted = slopes.only(chunk.frames)
                    _slopes.add_chunk(theta, own, chunk.ones, residuals, adjacency, *wanted)
            gradient[len(gradient) - len(far_ends) :] += far_ends
            return float(values.sum())

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchKernel, (self._graph, self._covariates)

    def _features(self, x: Array) -> Array:
        """Indexed by row of words, feature, and bit."""
        rows, width = -(-len(x) // WORD), 1 + self._covariates + len(self._pairs[0])
        width += -width % _GROUP
        features = aligned_zeros(rows * width * WORD).reshape(rows, width, WORD)
        _set_features(features, x)
        return features

    def _room_for_residuals(self, frames: int) -> Array:
        if len(self._residuals) < frames:
            self._residuals = np.empty((frames, self._graph.n_nodes))
        return self._residuals[:frames]


@kernel()
def _set_features(features: Array, x: Array) -> None:
    """1, then x, then the upper triangle of x x' / 2 by rows."""
    count = x.shape[1]
    for frame in range(len(x)):
        row, bit, pair = frame // WORD, frame % WORD, 1 + count
        features[row, 0, bit] = 1.0
        for j in range(count):
            features[row, 1 + j, bit] = x[frame, j]
            for k in range(j, count):
                features[row, pair, bit] = 0.5 * x[frame, j] * x[frame, k]
                pair += 1


@kernel(reorder_sums=True, inline=True)
def _add_terms(eta: Any, features: int, weights: Any, width: int, word: np.uint64) -> None:
    """eta += weights @ features, in the frames that `word` picks."""
    for f in range(0, width, _GROUP):
        rows = floats_at(features + 8 * WORD * f)
        p, q, r, s, t = weights[f], weights[f + 1], weights[f + 2], weights[f + 3], weights[f + 4]
        for b in range(WORD):
            term = p * rows[b] + q * rows[WORD + b] + r * rows[2 * WORD + b]
            term += s * rows[3 * WORD + b] + t * rows[4 * WORD + b]
            eta[b] += term if bit_of(word, b) else 0.0


@kernel(reorder_sums=True, inline=True)
def _project(residuals: Any, features: int, sums: Any, width: int, word: np.uint64) -> None:
    """sums = features @ residuals, over the frames that `word` picks."""
    for f in range(0, width, _GROUP):
        rows = floats_at(features + 8 * WORD * f)
        p = q = r = s = t = 0.0
        for b in range(WORD):
            residual = residuals[b]
            residual = residual if bit_of(word, b) else 0.0
            p += residual * rows[b]
            q += residual * rows[WORD + b]
            r += residual * rows[2 * WORD + b]
            s += residual * rows[3 * WORD + b]
            t += residual * rows[4 * WORD + b]
        sums[f], sums[f + 1], sums[f + 2], sums[f + 3], sums[f + 4] = p, q, r, s, t


@kernel(reorder_sums=True, inline=True)
def _score(eta: Any, ones: np.uint64, scored: np.uint64) -> float:
    """The value in 64 frames; `eta` becomes the residual. It has room for 64 more numbers."""
    for b in range(WORD):
        eta[WORD + b] = exp_of_minus(abs(eta[b]))
    total, product = 0.0, 1.0
    for b in range(WORD):
        sign, weight = 1.0 if bit_of(ones, b) else -1.0, 1.0 if bit_of(scored, b) else 0.0
        loss, factor, eta[b] = node_terms(eta[b], eta[WORD + b], sign, weight)
        total += loss
        product *= factor
    return -total - math.log(product)


@kernel(reorder_sums=True)
def _add_chunk(
    member: int,
    team: int,
    feature_of: NDArray[np.int64],
    edge_width: int,
    adjacency: Any,
    theta: Array,
    features: Array,
    offset: Array,
    ones: Words,
    scored: Words,
    values: Array,
    gradient: Array,
    far_ends: Array,
    residuals: Array,
) -> None:
    """`offset` has one row, or one for each frame. `residuals` has none, or one for each."""
    starts, neighbours, edges = adjacency
    n_nodes, n_edges, width = len(values), len(edges) // 2, features.shape[1]
    split = len(feature_of) * n_nodes
    work = np.zeros(2 * WORD + 2 * width + 8)
    aligned = (address_of(work) + 63) & -64
    eta, weights = floats_at(aligned), floats_at(aligned + 16 * WORD)
    sums = floats_at(aligned + 16 * WORD + 8 * width)
    parameters, slopes = (
        floats_at(address_of(theta)),
        floats_at(address_of(gradient)),
    )
    near, far = (
        floats_at(address_of(gradient) + 8 * split),
        floats_at(address_of(far_ends)),
    )
    first, last = share(member, team, n_nodes, 8)
    for row in range(len(ones)):
        rows = address_of(features) + 8 * WORD * width * row
        for node in range(first, last):
            for f in range(width):
                weights[f] = 0.0
            if len(offset) == 1:
                weights[0] = offset[0, node if offset.shape[1] > 1 else 0]
            for f in range(len(feature_of)):
                weights[feature_of[f]] += parameters[f * n_nodes + node]
            for b in range(WORD):
                eta[b] = 0.0
            if len(offset) > 1:
                for b in range(min(WORD, len(offset) - WORD * row)):
                    eta[b] = offset[WORD * row + b, node]
            _add_terms(eta, rows, weights, width, _ALL)
            for f in range(edge_width, width):
                weights[f] = 0.0
            for k in range(starts[node], starts[node + 1]):
                hits = ones[row, neighbours[k]]
                if hits:
                    for f in range(edge_width):
                        weights[f] = parameters[split + f * n_edges + edges[k]]
                    _add_terms(eta, rows, weights, edge_width, hits)

            values[node] += _score(eta, ones[row, node], scored[row, node])
            for b in range(min(WORD, len(residuals) - WORD * row)):
                residuals[WORD * row + b, node] = eta[b]
            if not len(gradient):
                continue

            _project(eta, rows, sums, width, _ALL)
            for f in range(len(feature_of)):
                slopes[f * n_nodes + node] += sums[feature_of[f]]
            for k in range(starts[node], starts[node + 1]):
                hits = ones[row, neighbours[k]]
                if hits:
                    _project(eta, rows, sums, edge_width, hits)
                    end = near if node < neighbours[k] else far
                    for f in range(edge_width):
                        end[f * n_edges + edges[k]] += sums[f]
    work[0] = 0.0  # Numba frees an array after its last use, which must follow those by address.
