"""Each element's own map between its bounds and the real line.

A value in the cell at an edge (see `distributions/_edges.py`) has no one position. It stands for a
*tail*: all positions beyond the last true one, over which the cell's mass falls off exponentially.
A move starts from a fresh draw in that tail. This is exact at any rate of fall, so the rate need
not follow the prior's parameters; it only decides how well the move mixes.
"""

import math

import numpy as np

from ppl.distributions import edge_at
from ppl.numerics import Array, kernel

# Beyond this, `exp` may overflow.
_LARGEST_POSITION = 700.0


@kernel()
def _tail(low: float, high: float, outward: float) -> tuple[float, float, float]:
    """How far out it starts, its mean length, and the log Jacobian at its start.

    It is as long as the way to it: a prior that reaches so far spreads about so widely.
    """
    bound = low if outward < 0 else high
    edge = edge_at(bound, outward)
    log_range = math.log(high - low) if high - low < math.inf else 0.0
    start = math.log(abs(edge.first)) if math.isinf(bound) else log_range - math.log(edge.width)
    length = max(start, 1.0)
    return start, length, log_range + math.log(edge.width) - math.log(length)


def unconstrain(x: Array, bounds: Array, depths: Array) -> tuple[Array, Array, bool]:
    """The positions, the log Jacobians, and whether any value is at an edge.

    Those go as many mean lengths into their tails as `depths` says, or one if that is empty.
    """
    z, log_jacobian = np.array(x, order="C"), np.zeros(x.shape)
    return z, log_jacobian, _unconstrain(np.ascontiguousarray(x), bounds, depths, z, log_jacobian)


@kernel()
def _unconstrain(x: Array, bounds: Array, depths: Array, z: Array, log_jacobian: Array) -> bool:
    has_edges = False
    for j in range(x.shape[1]):
        low, high = bounds[0, j], bounds[1, j]
        if low == -math.inf and high == math.inf:
            continue
        bottom, top = edge_at(low, -1.0).first, edge_at(high, 1.0).first
        for i in range(len(x)):
            if low <= x[i, j] <= bottom or top <= x[i, j] <= high:
                outward, has_edges = -1.0 if x[i, j] <= bottom else 1.0, True
                start, length, log_jacobian[i, j] = _tail(low, high, outward)
                z[i, j] = outward * (start + length * (depths[i, j] if len(depths) else 1.0))
            else:
                above = math.log(x[i, j] - low) if low > -math.inf else 0.0
                below = math.log(high - x[i, j]) if high < math.inf else 0.0
                z[i, j], log_jacobian[i, j] = above - below, above + below
    return has_edges


def constrain(z: Array, bounds: Array) -> Array:
    _constrain(z, bounds, x := z.copy())
    return x


@kernel()
def _constrain(z: Array, bounds: Array, x: Array) -> None:
    for j in range(z.shape[1]):
        low, high = bounds[0, j], bounds[1, j]
        if low == -math.inf and high == math.inf:
            continue
        bottom, top = edge_at(low, -1.0), edge_at(high, 1.0)
        for i in range(len(z)):
            if high == math.inf:
                value = low + math.exp(z[i, j])
            elif low == -math.inf:
                value = high - math.exp(-z[i, j])
            else:  # From the nearer bound, which keeps the digits.
                gap = (high - low) / (1.0 + math.exp(abs(z[i, j])))
                if abs(z[i, j]) > _LARGEST_POSITION:
                    gap = math.exp(math.log(high - low) - abs(z[i, j]))
                value = low + gap if z[i, j] < 0.0 else high - gap
            value = bottom.last if value <= bottom.first else value
            x[i, j] = top.last if value >= top.first else value


def depths_of(z: Array, bounds: Array) -> Array:
    """How far each position is into a tail, in mean lengths."""
    _measure_depths(z, bounds, depths := np.zeros(z.shape))
    return depths


@kernel()
def _measure_depths(z: Array, bounds: Array, depths: Array) -> None:
    for j in range(z.shape[1]):
        low, high = bounds[0, j], bounds[1, j]
        if low == -math.inf and high == math.inf:
            continue
        for outward in range(-1, 2, 2):
            start, length, _ = _tail(low, high, outward)
            for i in range(len(z)):
                if outward * z[i, j] > start:
                    depths[i, j] = (outward * z[i, j] - start) / length


def pull_back(x: Array, gradient: Array, bounds: Array) -> Array:
    _pull_back(np.ascontiguousarray(x), bounds, result := gradient.copy())
    return result


@kernel()
def _pull_back(x: Array, bounds: Array, result: Array) -> None:
    """`result` starts as the gradient."""
    for j in range(x.shape[1]):
        low, high = bounds[0, j], bounds[1, j]
        if low == -math.inf and high == math.inf:
            continue
        bottom, top = edge_at(low, -1.0).first, edge_at(high, 1.0).first
        for i in range(len(x)):
            above, below, slope = x[i, j] - low, high - x[i, j], result[i, j]
            if x[i, j] <= bottom or x[i, j] >= top:
                outward = -1.0 if x[i, j] <= bottom else 1.0
                result[i, j] = -outward / _tail(low, high, outward)[1]
            elif high == math.inf:
                result[i, j] = slope * above + 1.0
            elif low == -math.inf:
                result[i, j] = slope * below - 1.0
            else:
                result[i, j] = (slope * above * below + below - above) / (high - low)
