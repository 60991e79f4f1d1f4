"""Kernels of `Autologistic`. Each frame is one thread's, and frames are summed in their order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.ising._jit import kernel
from ppl.ising._packing import Bits, Words, unpack
from ppl.ising._scoring import BLOCK, add_rows, find_ones, score_block, set_offsets
from ppl.ising._threads import share
from ppl.numerics import Array

_ONE = np.uint32(1)


@kernel()
def neighbour_sums(y: Bits, adjacency: Any) -> NDArray[np.int32]:
    """The number of neighbours that are 1."""
    starts, neighbours, _ = adjacency
    sums = np.zeros(len(y), np.int32)
    for node in find_ones(y, np.empty(len(y), np.uint32)):
        for k in range(starts[node], starts[node + _ONE]):
            sums[neighbours[k]] += 1
    return sums


# Inline, or `score_chunk` runs whichever copy was loaded first, and their last bits differ.
@kernel(reorder_sums=True, inline=True)
def score_frame(
    theta: Array,
    features: Array,
    x: Array,
    offset: Array,
    y: Bits,
    scored: Bits,
    field: Any,
    out: Array,
) -> None:
    """`out` receives the value, and then the gradient."""
    degrees, spins, adjacency = field
    n_features, coupling = len(features), theta[-1]
    # A spin is 2y - 1, and its log odds are twice eta.
    scale, shift = (2.0, 1.0) if spins else (1.0, 0.0)
    common = theta[0]
    for k in range(len(x)):
        common += theta[1 + n_features + k] * x[k]
    ones, work = neighbour_sums(y, adjacency), np.empty((3, min(BLOCK, len(y))))
    out[:] = 0.0
    for start in range(0, len(y), BLOCK):
        block = slice(start, start + BLOCK)
        own_ones, own_degrees = ones[block], degrees[block]
        eta, sums = work[0, : len(own_ones)], work[1]
        set_offsets(eta, offset, start)
        add_rows(eta, features, start, theta[1 : 1 + n_features])
        for i in range(len(eta)):
            sums[i] = scale * own_ones[i] - shift * np.int32(own_degrees[i])
            eta[i] = scale * (eta[i] + common + coupling * sums[i])
        out[0] += score_block(eta, y[block], scored[block], work[2])
        by_bias = by_coupling = 0.0
        for i in range(len(eta)):
            by_bias += eta[i]
            by_coupling += eta[i] * sums[i]
        out[1] += scale * by_bias
        out[-1] += scale * by_coupling
        for f in range(n_features):
            feature, by_feature = features[f, start : start + BLOCK], 0.0
            for i in range(len(eta)):
                by_feature += eta[i] * feature[i]
            out[2 + f] += scale * by_feature
    for k in range(len(x)):
        out[2 + n_features + k] = out[1] * x[k]


@kernel()
def score_chunk(
    member: int,
    team: int,
    theta: Array,
    features: Array,
    x: Array,
    offset: Array,
    ones: Words,
    scored: Words,
    field: Any,
    out: Array,
) -> None:
    """A row of `out` for each frame. `features` and `offset` may have one for all."""
    y, mask = np.empty(ones.shape[1], np.uint8), np.empty(ones.shape[1], np.uint8)
    first, last = share(member, team, len(out), 1)
    for frame in range(first, last):
        unpack(ones, frame, y)
        unpack(scored, frame, mask)
        own, shift = features[min(frame, len(features) - 1)], offset[min(frame, len(offset) - 1)]
        score_frame(theta, own, x[frame], shift, y, mask, field, out[frame])
