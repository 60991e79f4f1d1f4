"""From the residuals of `ConditionalIsing` to its gradient in the covariates and the offset."""

from typing import Any, NamedTuple

import numpy as np

from ppl.ising._jit import kernel
from ppl.ising._packing import Bits, Words, unpack
from ppl.ising._scoring import find_ones
from ppl.numerics import Array

_ONE = np.uint32(1)
_UNWANTED = np.empty((1, 0))


class Slopes(NamedTuple):
    """Views to add to, with one row for all frames or one for each. No columns if not wanted."""

    of_x: Array
    of_offset: Array

    @classmethod
    def cleared(cls, of_x: Any, of_offset: Any, covariates: int, nodes: int) -> "Slopes":
        return cls(_cleared(of_x, covariates), _cleared(of_offset, nodes))

    def only(self, frames: slice) -> "Slopes":
        return Slopes(*(part if len(part) == 1 else part[frames] for part in self))


def _cleared(out: Array | None, width: int) -> Array:
    if out is None or not out.size:
        return _UNWANTED
    out.fill(0.0)
    return out.reshape(-1, width if out.ndim else 1)


@kernel(reorder_sums=True)
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(b)):
        total += a[i] * b[i]
    return total


@kernel(reorder_sums=True)
def _add_to_offset(residuals: Array, of_offset: Array) -> None:
    if len(of_offset) == 1:
        total = 0.0
        for i in range(len(residuals)):
            total += residuals[i]
        of_offset[0] += total
    else:
        for i in range(len(of_offset)):
            of_offset[i] += residuals[i]


@kernel()
def _add_to_x(
    theta: Array, x: Array, y: Bits, residuals: Array, adjacency: Any, of_x: Array
) -> None:
    """The slope of `h_i` is `L_i + (Q_i + Q_i') x / 2`, and that of `w_e` is `K_e`."""
    (starts, neighbours, edges), count, nodes = adjacency, len(x), len(y)
    ones = find_ones(y, np.empty(nodes, np.uint32))
    for j in range(count):
        total = _dot(theta[(1 + j) * nodes :], residuals)
        for k in range(count):
            half = 0.5 * _dot(theta[(1 + count + j * count + k) * nodes :], residuals)
            total += half * x[k]
            of_x[k] += half * x[j]
        links = theta[(1 + count + count * count) * nodes + (1 + j) * (len(edges) // 2) :]
        for node in ones:
            for end in range(starts[node], starts[node + _ONE]):
                total += links[edges[end]] * residuals[neighbours[end]]
        of_x[j] += total


@kernel()
def add_frame(
    theta: Array,
    x: Array,
    y: Bits,
    residuals: Array,
    adjacency: Any,
    frame: int,
    of_x: Array,
    of_offset: Array,
) -> None:
    if of_x.size:
        _add_to_x(theta, x, y, residuals, adjacency, of_x[min(frame, len(of_x) - 1)])
    if of_offset.size:
        _add_to_offset(residuals, of_offset[min(frame, len(of_offset) - 1)])


@kernel()
def add_chunk(
    theta: Array,
    x: Array,
    ones: Words,
    residuals: Array,
    adjacency: Any,
    of_x: Array,
    of_offset: Array,
) -> None:
    y = np.empty(ones.shape[1], np.uint8)
    for frame in range(len(x)):
        if of_x.size:
            unpack(ones, frame, y)
        add_frame(theta, x[frame], y, residuals[frame], adjacency, frame, of_x, of_offset)
