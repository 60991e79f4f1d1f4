"""Weighted summaries of one column, over the particles that have the site."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ppl.numerics import Array
from ppl.particles import SiteColumn


class Weighted:
    """Values along the first axis, with weights that are positive and sum to 1."""

    def __init__(self, column: SiteColumn, weights: Array) -> None:
        if column.values.dtype.kind not in "biuf":
            raise TypeError("only real numbers of one shape can be summarised")
        # A particle of weight zero may hold inf or NaN, and must not spoil the sums.
        own = weights if len(column.slots) == len(weights) else weights[column.slots]
        kept = slice(None) if own.all() else own > 0
        self.values = column.values[kept].astype(np.float64, copy=False)
        self.probability = float(own.sum())
        self.weights = own[kept] / (self.probability or 1.0)

    def mean(self) -> Array:
        if not self.probability:
            return np.full(self.values.shape[1:], np.nan)
        return self._average(self.values)

    def std(self) -> Array:
        if not self.probability:
            return self.mean()
        return np.asarray(np.sqrt(self._average((self.values - self.mean()) ** 2)))

    def quantile(self, levels: Array) -> Array:
        """The least values at which the cumulative weight reaches `levels`, which come first."""
        if not self.probability:
            return np.full(levels.shape + self.values.shape[1:], np.nan)
        # Equal weights reach a level exactly, and then rounding must not decide.
        levels = np.where(levels < 1, levels * (1 - 1e-10), levels)
        return np.asarray(
            np.quantile(self.values, levels, axis=0, weights=self.weights, method="inverted_cdf")
        )

    def wraps(self) -> bool:
        """Whether these seem to be angles that gather where -pi meets pi."""
        if not self.values.size or not 3.05 < self.values.max() <= np.pi:
            return False
        if not -np.pi <= self.values.min() < -3.05:
            return False
        turned = self.values % (2 * np.pi)
        variance = self._average((turned - self._average(turned)) ** 2)
        return bool(np.any(variance < 0.6 * self.std() ** 2))

    def _average(self, values: Array) -> Array:
        # Not a BLAS product, whose rounding may depend on the number of threads.
        return np.asarray(np.einsum("i,i...->...", self.weights, values))


def wrapping_caveat(name: str) -> str:
    return (
        f"{name} seems to be an angle with draws on both sides of pi, so its mean, sd and "
        "quantiles mislead. Record `angle % math.tau` too, or summarise its sine and cosine."
    )


def quantile_levels(q: ArrayLike) -> Array:
    levels = np.asarray(q, np.float64)
    if not np.all((levels >= 0) & (levels <= 1)):
        raise ValueError(f"a quantile level lies between 0 and 1, got {q!r}")
    return levels


def plain(array: NDArray[Any]) -> Any:
    """A float for an array with no axes."""
    return array if array.ndim else float(array)
