"""The map between values within their supports and positions on the whole real line."""

import copy
import math
from typing import Self

import numpy as np

from ppl.distributions import CIRCLE, HIGH, LOW, SORT
from ppl.moves import _bounds, _correlations
from ppl.numerics import Array, Ints, kernel

_NO_DEPTHS = np.empty((0, 0))
# An angle that has gone round more often has lost too many digits.
_MOST_TURNS = 1e6
# A pivot is changed for an element that is typically this much larger, in logs.
_PIVOT_GAIN = 1.0
# A chain may be started at equal values, which have no position to step away from.
_GAP_OF_A_TIE = 1e-6


class Transform:
    """Logs for one bound, log odds for two, and log ratios to one element of a simplex, its pivot.

    A covariance matrix goes by its Cholesky factor, with logs on the diagonal, and an angle wraps
    around. A sorted vector goes by its first position and the logs of the gaps between the next.
    A value that is absent, or outside its support, maps to no finite number.
    """

    def __init__(
        self,
        support: Array,
        simplices: list[range],
        matrices: list[range],
        ordered: list[range],
        correlations: list[range],
    ) -> None:
        self._simplices = [slice(own.start, own.stop) for own in simplices]
        self._ordered = [slice(own.start, own.stop) for own in ordered]
        self._matrices, self._correlations = _squares(matrices), _squares(correlations)
        self._bounds = np.array([support[:, LOW], support[:, HIGH]])
        is_circle = (support[:, SORT] == CIRCLE) & np.isfinite(self._bounds).all(axis=0)
        self._angles, self._turns = np.flatnonzero(is_circle), self._bounds[:, is_circle]
        self._bounds[:, is_circle] = [[-math.inf], [math.inf]]
        for own in self._simplices:
            self._bounds[0, own], self._bounds[1, own] = 0.0, math.inf
        for cells in self._correlations:
            self._bounds[0, cells], self._bounds[1, cells] = -math.inf, math.inf
        self._pivots = [own[-1] for own in simplices]
        bound = [*self._pivots, *(j for m in self._matrices for j in m[np.triu_indices_from(m, 1)])]
        bound += [j for m in self._correlations for j in m[np.triu_indices_from(m)]]
        free = np.delete(np.arange(len(support)), bound)
        self._free: Ints | slice = free if bound else slice(None)
        self.size = len(free)

    @property
    def elements(self) -> Ints:
        """The column that each coordinate stands for."""
        return np.arange(self._bounds.shape[1])[self._free]

    @property
    def bounds(self) -> Array:
        """Those that each coordinate's element nears as it goes far out."""
        return self._bounds[:, self._free]

    def largest(self, x: Array) -> Ints:
        """For each simplex, a good pivot for these rows. A tiny one would drown the ratios."""
        with np.errstate(all="ignore"):
            logs = np.log(x)
        sizes = np.where(np.isfinite(logs), logs, 0.0).mean(axis=0)
        sizes[self._pivots] += _PIVOT_GAIN
        return np.array([sizes[own].argmax() for own in self._simplices], np.int64)

    def pivoted(self, pivots: Ints | None) -> Self:
        """Each new pivot gives its coordinate to the last element."""
        if pivots is None:
            return self
        twin, columns = copy.copy(self), np.arange(self._bounds.shape[1])
        pairs = zip(self._simplices, pivots.tolist(), strict=True)
        twin._pivots = [min(own.start + pivot, own.stop - 1) for own, pivot in pairs]
        columns[twin._pivots] = self._pivots
        twin._free = columns[self._free]
        return twin

    def gathered(self, x: Array) -> Array:
        """With each column of angles on the turn around their mean, to show their true spread."""
        if not len(self._angles):
            return x
        x, period = x.copy(), self._turns[1] - self._turns[0]
        turns = x[:, self._angles] / period
        mean = np.angle(np.nansum(np.exp(2j * math.pi * turns), axis=0)) / (2 * math.pi)
        x[:, self._angles] -= period * np.round(turns - mean)
        return x

    def unconstrain(self, x: Array, rng: np.random.Generator | None = None) -> tuple[Array, Array]:
        """The positions, and each element's part of the log Jacobian, up to a constant.

        A move needs `rng`, to place the values that are at an edge, and `rest_of_density` beside
        the Jacobian. See `_bounds.py`.
        """
        z, log_jacobian, has_edges = _bounds.unconstrain(x, self._bounds, _NO_DEPTHS)
        if has_edges and rng:
            z = _bounds.unconstrain(x, self._bounds, rng.standard_exponential(x.shape))[0]
        for own, pivot in zip(self._simplices, self._pivots, strict=True):
            with np.errstate(invalid="ignore"):
                z[:, own] -= z[:, pivot, None].copy()
        for cells in self._matrices:
            z[:, cells], log_jacobian[:, cells] = _log_cholesky(x[:, cells])
        for cells in self._correlations:
            z[:, cells], log_jacobian[:, cells] = _correlations.unconstrain(x[:, cells])
        for own in self._ordered:
            # Several values at one edge may have come out in any order.
            z[:, own] = positions = np.sort(z[:, own])
            with np.errstate(all="ignore"):
                gaps = np.diff(positions)
                z[:, own][:, 1:] = np.log(np.where(gaps == 0.0, _GAP_OF_A_TIE, gaps))
        return z[:, self._free], log_jacobian

    def constrain(self, free: Array) -> Array:
        """NaN where a position stands for no value."""
        x = _bounds.constrain(z := self._by_element(free), self._bounds)
        for cells in self._matrices:
            x[:, cells] = _from_log_cholesky(z[:, cells])
        for cells in self._correlations:
            x[:, cells] = _correlations.constrain(z[:, cells])
        if len(self._angles):
            (low, high), angles = self._turns, z[:, self._angles]
            is_near = np.abs(angles - low) < _MOST_TURNS * (high - low)
            x[:, self._angles] = low + np.where(is_near, angles - low, math.nan) % (high - low)
        return x

    def depths(self, free: Array) -> Array:
        """What each element at an edge takes from the log density."""
        return _bounds.depths_of(self._by_element(free), self._bounds)

    def rest_of_density(self, free: Array) -> Array:
        """The part of each row's log density that needs the positions, as values at an edge do."""
        rest = -self.depths(free).sum(axis=1)
        if self._ordered:
            z = self._spread(free)
            rest += sum(np.nansum(z[:, own][:, 1:], axis=1) for own in self._ordered)
        return np.asarray(rest)

    def pull_back(self, x: Array, gradient: Array) -> Array:
        """From the gradient of a log density in `x` to that of the same law in the positions."""
        result = _bounds.pull_back(x, gradient, self._bounds)
        for own in self._simplices:
            with np.errstate(all="ignore"):
                result[:, own] -= x[:, own] * result[:, own].sum(axis=1, keepdims=True)
        for cells in self._matrices:
            result[:, cells] = _pull_back_to_log_cholesky(x[:, cells], result[:, cells])
        for cells in self._correlations:
            result[:, cells] = _correlations.pull_back(x[:, cells], result[:, cells])
        z = _bounds.unconstrain(x, self._bounds, _NO_DEPTHS)[0] if self._ordered else x
        for own in self._ordered:
            with np.errstate(all="ignore"):
                result[:, own] = later = result[:, own][:, ::-1].cumsum(axis=1)[:, ::-1]
                result[:, own][:, 1:] = later[:, 1:] * np.diff(z[:, own]) + 1.0
        return result[:, self._free]

    def _spread(self, free: Array) -> Array:
        """With a column for each element."""
        z = np.zeros((len(free), self._bounds.shape[1]))
        z[:, self._free] = free
        return z

    def _by_element(self, free: Array) -> Array:
        if isinstance(self._free, slice) and not self._ordered:
            return np.ascontiguousarray(free)
        z = self._spread(free)
        for own in self._simplices:
            _log_normalise(z, own.start, own.stop)
        for own in self._ordered:
            with np.errstate(all="ignore"):
                z[:, own][:, 1:] = np.exp(z[:, own][:, 1:])
                z[:, own] = z[:, own].cumsum(axis=1)
        return z


def _squares(sites: list[range]) -> list[Ints]:
    return [np.reshape(own, (math.isqrt(len(own)), -1)) for own in sites]


@kernel()
def _log_normalise(z: Array, start: int, stop: int) -> None:
    for i in range(len(z)):
        top, total = -math.inf, 0.0
        for j in range(start, stop):
            top = max(top, z[i, j])
        for j in range(start, stop):
            total += math.exp(z[i, j] - top)
        for j in range(start, stop):
            z[i, j] = z[i, j] - top - math.log(total)


def _log_cholesky(matrices: Array) -> tuple[Array, Array]:
    """And the log Jacobian. NumPy's would raise for all if one matrix had no factor."""
    size, factors = matrices.shape[-1], np.zeros(matrices.shape)
    with np.errstate(all="ignore"):
        for j in range(size):
            column = matrices[:, j:, j] - (factors[:, j:, :j] * factors[:, j, None, :j]).sum(axis=2)
            factors[:, j:, j] = column / np.sqrt(column[:, :1])
        diagonal = np.arange(size)
        factors[:, diagonal, diagonal] = logs = np.log(factors[:, diagonal, diagonal])
        log_jacobian = (logs @ (size + 1 - diagonal))[:, None, None] / size**2
    log_jacobian = np.where(np.isfinite(log_jacobian), log_jacobian, math.nan)
    return factors + 0.0 * log_jacobian, log_jacobian


@np.errstate(all="ignore")
def _factors_at(positions: Array) -> Array:
    factors, diagonal = positions.copy(), np.arange(positions.shape[-1])
    factors[:, diagonal, diagonal] = np.exp(positions[:, diagonal, diagonal])
    return factors


@np.errstate(all="ignore")
def _from_log_cholesky(positions: Array) -> Array:
    factors = _factors_at(positions)
    return np.asarray((factors[:, :, None] * factors[:, None]).sum(axis=3))


@np.errstate(all="ignore")
def _pull_back_to_log_cholesky(matrices: Array, gradient: Array) -> Array:
    factors, diagonal = _factors_at(_log_cholesky(matrices)[0]), np.arange(matrices.shape[-1])
    result = (gradient + gradient.swapaxes(1, 2)) @ factors
    own = result[:, diagonal, diagonal] * factors[:, diagonal, diagonal]
    result[:, diagonal, diagonal] = own + (len(diagonal) + 1 - diagonal)
    return np.asarray(result)
