"""The shape of a population's moves, learnt from the population."""

import numpy as np

from ppl.moves._space import spread_of
from ppl.numerics import Array

# In units of `spread_of`: values beyond it count as if they were there.
_FAR = 6.0
_LEAST_PER_HALF = 20


class Metric:
    """Each half of the particles moves by the covariance of the other.

    A covariance that a particle has had a part in favours that particle's own direction. With
    dozens of dimensions, that biases the evidence upwards by far more than its standard error.
    """

    def __init__(self, z: Array) -> None:
        size = len(z)
        middle, self.scales = spread_of(z)
        standard = np.clip((z - middle) / self.scales, -_FAR, _FAR)
        halves = [slice(size // 2), slice(size // 2, size)]
        self._parts = halves if size >= 2 * _LEAST_PER_HALF else [slice(size)]
        self._factors = [self._factor(standard[part]) for part in reversed(self._parts)]

    def colour(self, noise: Array) -> Array:
        """Gives standard normal rows the covariance."""
        return self._apply(noise, [factor.T for factor in self._factors])

    def whiten(self, gradient: Array) -> Array:
        """The gradient with respect to that noise."""
        return self._apply(gradient, self._factors)

    def _apply(self, rows: Array, factors: list[Array]) -> Array:
        pairs = zip(self._parts, factors, strict=True)
        return np.concatenate([rows[p] @ f if f.ndim == 2 else rows[p] * f for p, f in pairs])

    def _factor(self, standard: Array) -> Array:
        """A root of the covariance; only its diagonal, if there are too few rows for more."""
        counts = np.maximum(np.count_nonzero(standard == standard, axis=0), 1)
        centred = np.nan_to_num(standard - np.nansum(standard, axis=0) / counts)
        norms = np.sqrt((centred**2).sum(axis=0))
        is_known = (norms > 1e-6) & (counts > 4)
        sds = self.scales * np.where(is_known, norms / np.sqrt(counts), 1.0)
        # About half of the rows are repeats, after resampling.
        shrinkage = max((2 * standard.shape[1] / len(standard)) ** 2, 1e-9)
        if shrinkage >= 1:
            return np.asarray(sds)
        units = np.where(is_known, centred, 0.0) / np.where(is_known, norms, 1.0)
        correlation = (1 - shrinkage) * (units.T @ units)
        np.fill_diagonal(correlation, 1.0)
        return np.asarray(sds[:, None] * np.linalg.cholesky(correlation))
