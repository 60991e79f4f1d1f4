"""Distributions whose parameters are vectors. Leading axes hold independent variates."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ppl.distributions import _variates
from ppl.distributions._base import Rng, Support
from ppl.distributions._covariances import (
    ONLY_DRAWS,
    log_density_on_subspace,
    lost_dimensions,
    root_of,
)
from ppl.distributions._edges import LOG_NEAR, NEAR, POINT_EXCESS
from ppl.distributions._parameters import COUNT, FINITE, LOGARITHM, POSITIVE, SUM_TOLERANCE
from ppl.distributions._special import LOG_SQRT_2PI, TINY, log, log_poisson
from ppl.distributions._supports import OTHER
from ppl.distributions._vector_family import VectorFamily
from ppl.numerics import Array, elementwise, pure, reduce, special

# From this sum of counts or alphas on, the terms of a density cancel, so they are regrouped.
LARGE_TOTAL = 1e7


class Categorical(VectorFamily):
    """The index `k`, from 0, with probability `probs[k]`, or in proportion to `exp(logits[k])`."""

    _event_shape = ()

    def __init__(self, probs: ArrayLike | None = None, *, logits: ArrayLike | None = None) -> None:
        if logits is None and probs is not None:
            self._parameters = (self._check_probabilities(probs),)
            return
        self._require_one_form(probs, logits)
        self.logits = self._check("logits", logits, LOGARITHM, 1)
        if not np.shape(self.logits)[-1] or not np.all(np.any(self.logits > -math.inf, axis=-1)):
            raise self._error("at least one of the logits to be finite")
        # The parameter is then the log of each probability, which may underflow.
        self._parameters, self._has_keyword = (_log_normalised(self.logits),), True

    @property
    def probs(self) -> Any:
        """The parameter `probs`, or what `logits` makes it."""
        return np.exp(self._parameters[0]) if self._has_keyword else self._parameters[0]

    def _definition(self) -> tuple[Any, ...]:
        return (self._keyword, self.logits) if self._has_keyword else self._parameters

    @property
    def support(self) -> Support:  # type: ignore[override]
        return Support(0, self._parameters[0].shape[-1] - 1, discrete=True)

    def log_prob(self, x: Any) -> float:
        (probs,) = self._parameters
        if isinstance(x, int | np.integer) and not self._shape:
            if not 0 <= x < len(probs):
                return -math.inf
            return float(probs[int(x)]) if self._has_keyword else log(probs[int(x)])
        return super().log_prob(x)

    def _log_probs(self, x: Array) -> Array:
        (probs,) = self._parameters
        valid = (x >= 0) & (x < probs.shape[-1]) & (x == np.floor(x))
        index = np.where(valid, x, 0).astype(np.intp)[..., None]
        chosen = np.take_along_axis(np.broadcast_to(probs, x.shape + probs.shape[-1:]), index, -1)
        return np.where(valid, (chosen if self._has_keyword else np.log(chosen))[..., 0], -math.inf)

    def _sample(self, rng: Rng, probs: Array) -> int:
        cumulative = (np.exp(probs) if self._has_keyword else probs).cumsum()
        return int(cumulative.searchsorted(rng.uniform() * cumulative[-1]))


@pure
def _log_normalised(logits: Any) -> Any:
    shifted = logits - np.max(logits, axis=-1, keepdims=True)
    return shifted - np.log(np.sum(np.exp(shifted), axis=-1, keepdims=True))


class Multinomial(VectorFamily):
    """How often each index turns up in `n` draws from `Categorical(probs)`."""

    _event_axes = (0, 1)
    # The total is fixed, so no one element can take a step.
    _sort_for_moves = OTHER

    def __init__(self, n: ArrayLike, probs: ArrayLike) -> None:
        self._parameters = self._check("n", n, COUNT), self._check_probabilities(probs)
        self._event_shape = self._parameters[1].shape[-1:]

    @property
    def support(self) -> Support:  # type: ignore[override]
        n = self._parameters[0]
        return Support(0, n[..., None] if np.ndim(n) else n, discrete=True)

    def _log_probs(self, x: Array) -> Array:
        n, probs = self._parameters
        valid = ((x >= 0) & (x == np.floor(x))).all(-1) & (x.sum(-1) == n)
        if np.max(n, initial=0) >= LARGE_TOTAL:
            poisson = elementwise(log_poisson)
            terms = poisson(x, np.expand_dims(n, -1) * probs).sum(-1)
            return np.where(valid, terms - poisson(n, n), -math.inf)
        terms = (special.xlogy(x, probs) - special.gammaln(x + 1)).sum(-1)
        return np.where(valid, special.gammaln(n + 1) + terms, -math.inf)

    @staticmethod
    def _sample(rng: Rng, n: float, probs: Array) -> NDArray[np.int64]:
        """Compiled models run this text too."""
        counts, left = np.zeros(len(probs), np.int64), int(n)
        remaining = probs[::-1].cumsum()[::-1]
        for k in range(len(probs)):
            if left > 0:
                count = _variates.binomial(rng, left, float(probs[k] / remaining[k]))
                counts[k], left = count, left - count
        return counts


class Dirichlet(VectorFamily):
    """Probability vectors, with mean `alpha / sum(alpha)`."""

    support = Support(0.0, 1.0, simplex=True)

    def __init__(self, alpha: ArrayLike) -> None:
        self._parameters = (self._check("alpha", alpha, POSITIVE, event_axes=1),)
        self._event_shape = self._parameters[0].shape[-1:]
        if self._event_shape == (0,):
            raise self._error("at least one alpha")

    def grad_log_prob(self, x: Any) -> Array:
        """The partial derivatives, as if the elements were free; 0 outside the support."""
        values = self._as_value(x)
        with np.errstate(all="ignore"):
            inside = self._log_probs(values)[..., None] > -math.inf
            return np.where(inside, (self._parameters[0] - 1.0) / np.maximum(values, TINY), 0.0)

    def _log_probs(self, x: Array) -> Array:
        (alpha,) = self._parameters
        valid = (x >= 0).all(-1) & (np.abs(x.sum(-1) - 1.0) <= SUM_TOLERANCE)
        if (total := alpha.sum(-1)).max(initial=0) >= LARGE_TOTAL and (x > 0).all():
            poisson = elementwise(log_poisson)
            terms = (poisson(alpha, total[..., None] * x) + np.log(alpha) - np.log(x)).sum(-1)
            return np.where(valid, terms - poisson(total, total) - np.log(total), -math.inf)
        terms = (special.xlogy(alpha - 1.0, x) - special.gammaln(alpha)).sum(-1)
        return np.where(valid, special.gammaln(total) + terms, -math.inf)

    @staticmethod
    def _sample(rng: Rng, alpha: Array) -> Array:
        logs = np.array([_variates.log_gamma(rng, float(a)) for a in alpha])
        shares = np.exp(np.maximum(logs - logs.max(), math.log(TINY)))
        return np.asarray(np.maximum(shares / shares.sum(), TINY))

    def _edge_excess(self, x: Any) -> float:
        if np.min(x) > NEAR:
            return 0.0
        return float(reduce(_add_excess, 0.0, x, self._parameters[0]))


def _add_excess(so_far: float, x: float, alpha: float) -> float:
    if 0.0 < x <= NEAR and alpha < 1.0:
        return so_far + (alpha - 1.0) * (LOG_NEAR - math.log(x)) - math.log(alpha)
    return so_far


class MultivariateNormal(VectorFamily):
    """`cov` must be symmetric, and not indefinite. If singular, it can only be drawn from."""

    _event_axes = (1, 2, 2)

    def __init__(self, mean: ArrayLike, cov: ArrayLike) -> None:
        centre = self._check("mean", mean, FINITE, event_axes=1)
        matrix = self._check("cov", cov, FINITE, event_axes=2)
        self._parameters, self._event_shape = (centre, matrix), centre.shape[-1:]
        if matrix.shape[-2:] != 2 * self._event_shape:
            raise self._error(f"a cov of shape {2 * self._event_shape}, got {matrix.shape}")
        try:
            self._factor, self._is_singular = root_of(matrix)
        except ValueError as need:
            raise self._error(str(need)) from None

    def grad_log_prob(self, x: Any) -> Array:
        self._require_density()
        mean, cov = self._parameters
        return np.asarray(np.linalg.solve(cov, (mean - self._as_value(x))[..., None])[..., 0])

    def _for_sampling(self) -> tuple[Any, ...]:
        return self._parameters[0], self._factor, self._parameters[1]

    def _require_density(self) -> None:
        if self._is_singular:
            raise self._error(
                f"a positive definite cov to have a density, got a singular one. {ONLY_DRAWS}"
            )

    def _log_prob_if_singular(self, x: Any) -> float:
        return self._sum_over_variates(_on_subspace, x)

    def _edge_excess(self, x: Any) -> float:
        return self._sum_over_variates(_point_excess, x) if self._is_singular else 0.0

    def _log_probs(self, x: Array) -> Array:
        self._require_density()
        residual = x - self._parameters[0]
        if self._factor.ndim == 2 and residual.ndim == 2:
            white = np.linalg.solve(self._factor, residual.T).T  # One solve for all the rows.
        else:
            white = np.linalg.solve(self._factor, residual[..., None])[..., 0]
        terms = -0.5 * white**2 - np.log(self._factor.diagonal(0, -2, -1)) - LOG_SQRT_2PI
        return np.asarray(terms.sum(-1))

    @staticmethod
    def _sample(rng: Rng, mean: Array, factor: Array, cov: Array) -> Array:
        return np.asarray(mean + factor @ np.array([rng.normal() for _ in range(len(mean))]))


def _on_subspace(x: Array, mean: Array, factor: Array, cov: Array) -> float:
    return log_density_on_subspace(x, mean, cov)


def _point_excess(x: Array, mean: Array, factor: Array, cov: Array) -> float:
    return POINT_EXCESS * lost_dimensions(cov)
