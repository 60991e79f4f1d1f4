"""The map between values within their bounds and positions on the whole real line."""

import math

import numpy as np
from scipy.special import log_softmax

from ppl.distributions import HIGH, LOW
from ppl.numerics import Array, kernel


class Transform:
    """Logs for one bound, log odds for two, and log ratios to the last element of a simplex.

    A value that is absent, or on a bound, maps to no finite number.
    """

    def __init__(self, support: Array, simplices: list[range]) -> None:
        self._simplices = [slice(own.start, own.stop) for own in simplices]
        self._bounds = np.array([support[:, LOW], support[:, HIGH]])
        for own in self._simplices:
            self._bounds[0, own], self._bounds[1, own] = 0.0, math.inf
        free = np.delete(np.arange(len(support)), [own[-1] for own in simplices])
        self._free, self.size = free if simplices else slice(None), len(free)

    def unconstrain(self, x: Array) -> tuple[Array, Array]:
        """The positions, and each element's part of the log Jacobian, up to a constant."""
        z, log_jacobian = _unconstrain(np.ascontiguousarray(x), self._bounds)
        for own in self._simplices:
            with np.errstate(invalid="ignore"):
                z[:, own] -= z[:, own.stop - 1, None].copy()
        return z[:, self._free], log_jacobian

    def constrain(self, free: Array) -> Array:
        z = np.zeros((len(free), self._bounds.shape[1]))
        z[:, self._free] = free
        for own in self._simplices:
            with np.errstate(invalid="ignore"):
                z[:, own] = log_softmax(z[:, own], axis=1)
        return _constrain(z, self._bounds)

    def pull_back(self, x: Array, gradient: Array) -> Array:
        """From the gradient of a log density in `x` to that of the same law in the positions."""
        result = _pull_back(x, gradient, self._bounds)
        for own in self._simplices:
            with np.errstate(all="ignore"):
                result[:, own] -= x[:, own] * result[:, own].sum(axis=1, keepdims=True)
        return result[:, self._free]


@kernel()
def _unconstrain(x: Array, bounds: Array) -> tuple[Array, Array]:
    z, log_jacobian = x.copy(), np.zeros(x.shape)
    for j in range(x.shape[1]):
        low, high = bounds[0, j], bounds[1, j]
        for i in range(len(x) if low > -math.inf or high < math.inf else 0):
            above = math.log(x[i, j] - low) if low > -math.inf else 0.0
            below = math.log(high - x[i, j]) if high < math.inf else 0.0
            z[i, j], log_jacobian[i, j] = above - below, above + below
    return z, log_jacobian


@kernel()
def _constrain(z: Array, bounds: Array) -> Array:
    x = z.copy()
    for j in range(z.shape[1]):
        low, high = bounds[0, j], bounds[1, j]
        for i in range(len(z) if low > -math.inf or high < math.inf else 0):
            if high == math.inf:
                x[i, j] = low + math.exp(z[i, j])
            elif low == -math.inf:
                x[i, j] = high - math.exp(-z[i, j])
            else:  # From the nearer bound, which keeps the digits.
                gap = (high - low) / (1.0 + math.exp(abs(z[i, j])))
                x[i, j] = low + gap if z[i, j] < 0.0 else high - gap
    return x


@kernel()
def _pull_back(x: Array, gradient: Array, bounds: Array) -> Array:
    result = gradient.copy()
    for j in range(x.shape[1]):
        low, high = bounds[0, j], bounds[1, j]
        for i in range(len(x) if low > -math.inf or high < math.inf else 0):
            above, below, slope = x[i, j] - low, high - x[i, j], gradient[i, j]
            if high == math.inf:
                result[i, j] = slope * above + 1.0
            elif low == -math.inf:
                result[i, j] = slope * below - 1.0
            else:
                result[i, j] = (slope * above * below + below - above) / (high - low)
    return result
