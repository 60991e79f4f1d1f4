"""Distributions of correlation matrices."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppl.distributions import _variates
from ppl.distributions._base import Rng, Support
from ppl.distributions._parameters import POSITIVE, POSITIVE_COUNT, SUM_TOLERANCE
from ppl.distributions._special import LOG_2, LOG_PI, TINY, log, log_gamma_ratio, positive_exp
from ppl.distributions._supports import CORRELATION_FACTOR
from ppl.distributions._vector_family import VectorFamily
from ppl.numerics import Array, fixed


class LKJCholesky(VectorFamily):
    """The lower Cholesky factor `L` of a correlation matrix `L @ L.T`, of `size` rows.

    The matrix has a density in proportion to `det ** (concentration - 1)`. `log_prob` is the
    density of the elements of `L` below its diagonal.
    """

    support = Support(-1.0, 1.0)
    size = property(lambda self: self._event_shape[0], doc="The parameter `size`.")
    concentration = property(lambda self: self._parameters[0], doc="The parameter `concentration`.")
    _event_axes = (0,)
    _sort_for_moves = CORRELATION_FACTOR

    def __init__(self, size: int, concentration: ArrayLike) -> None:
        if np.ndim(size):
            raise self._error(f"one number as size, got shape {np.shape(size)}")
        rows = fixed(int(self._check("size", size, POSITIVE_COUNT)))
        self._parameters = (self._check("concentration", concentration, POSITIVE),)
        self._event_shape = (rows, rows)

    def grad_log_prob(self, x: Any) -> Array:
        """The partial derivatives, as if the diagonal were free; 0 outside the support."""
        values, rows = self._as_value(x), np.arange(1, self.size)
        powers = 2.0 * _row_shape(self.size, rows, np.expand_dims(self.concentration, -1)) - 2.0
        slopes = np.zeros(values.shape)
        with np.errstate(all="ignore"):
            slopes[..., rows, rows] = powers / values[..., rows, rows]
        return np.where(self._log_probs(values)[..., None, None] > -math.inf, slopes, 0.0)

    def _definition(self) -> tuple[Any, ...]:
        return self._arguments()

    @staticmethod
    def _log_density(x: Array, concentration: float) -> float:
        """The rows are independent, and each is a point of a half sphere."""
        size, result, is_factor = len(x), 0.0, True
        for i in range(size):
            square, diagonal = 0.0, float(x[i, i])
            for j in range(i):
                square += x[i, j] * x[i, j]
                is_factor &= bool(x[j, i] == 0.0)
            is_factor &= bool(
                diagonal > 0.0 and abs(square + diagonal * diagonal - 1.0) <= SUM_TOLERANCE
            )
            # Near 1, the diagonal has too few digits for a large concentration.
            log_square = math.log1p(-square) if square < 0.5 else 2.0 * log(max(diagonal, TINY))
            shape = _row_shape(size, i, float(concentration))
            result += (
                (shape - 1.0) * log_square + log_gamma_ratio(shape, 0.5 * i) - 0.5 * i * LOG_PI
            )
        return result if is_factor else -math.inf

    def _sample(self, rng: Rng, concentration: float) -> Array:
        factor = np.zeros(self._event_shape)
        size, factor[0, 0] = len(factor), 1.0
        for i in range(1, size):
            square = 0.0
            for j in range(i):
                factor[i, j] = noise = rng.normal()
                square += noise * noise
            log_gamma = _variates.log_gamma(rng, _row_shape(size, i, float(concentration)))
            last = positive_exp(0.5 * (LOG_2 + log_gamma))
            length = math.hypot(math.sqrt(square), last)
            for j in range(i):
                factor[i, j] /= length
            factor[i, i] = max(last / length, TINY)
        return factor


def _row_shape(size: int, row: Any, concentration: Any) -> Any:
    """The square of the row's diagonal element is `Beta(shape, row / 2)`."""
    return concentration + 0.5 * (size - 1 - row)
