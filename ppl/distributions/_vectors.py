"""Distributions whose parameters are vectors. Leading axes hold independent variates."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ppl.distributions import _variates
from ppl.distributions._base import Rng, Support
from ppl.distributions._edges import LOG_NEAR, NEAR
from ppl.distributions._parameters import (
    COUNT,
    FINITE,
    NON_NEGATIVE,
    POSITIVE,
    Parametric,
    as_floats,
)
from ppl.distributions._special import LOG_SQRT_2PI, TINY, log, log_poisson
from ppl.distributions._supports import OTHER
from ppl.errors import ModelError
from ppl.numerics import Array, elementwise, read_only, reduce, special

# Wide enough for probabilities held as float32, or typed with six decimals.
SUM_TOLERANCE = 1e-5
# From this sum of counts or alphas on, the terms of a density cancel, so they are regrouped.
LARGE_TOTAL = 1e7


class VectorFamily(Parametric[Any]):
    """`_sample` draws one variate; `_log_probs` scores an array of finite ones."""

    _sample: Callable[..., Any]
    _log_probs: Callable[[Array], Array]
    # The shape of one variate, and the number of axes that belong to one in each parameter.
    _event_shape: tuple[int, ...]
    _event_axes: tuple[int, ...] = (1,)

    def log_prob(self, x: Any) -> float:
        values = self._as_value(x)
        if not np.isfinite(values).all():
            return math.nan if np.isnan(values).any() else -math.inf
        with np.errstate(all="ignore"):
            return float(self._log_probs(values).sum())

    def draw(self, rng: Rng) -> Any:
        if not self._shape:
            return self._sample(rng, *self._for_sampling())
        spread = [
            np.broadcast_to(p, self._shape + np.shape(p)[np.ndim(p) - axes :])
            for p, axes in zip(self._for_sampling(), self._event_axes, strict=True)
        ]
        draws = [self._sample(rng, *(p[i] for p in spread)) for i in np.ndindex(self._shape)]
        return np.reshape(draws, self._shape + self._event_shape)

    def _for_sampling(self) -> tuple[Any, ...]:
        return self._parameters

    def _log_prob_of_present(self, x: Array, missing: NDArray[np.bool_]) -> float:
        """Whole variates may be missing, but not parts of one."""
        values, axes = self._as_value(x), tuple(range(-len(self._event_shape), 0))
        absent = missing.all(axes)
        if (absent != missing.any(axes)).any():
            return super()._log_prob_of_present(x, missing)
        if np.isinf(values).any():
            return -math.inf
        with np.errstate(all="ignore"):
            return float(self._log_probs(np.where(missing, 0.0, values))[~absent].sum())

    def _log_prob_terms(self, x: Any) -> Array:
        return self._log_probs(np.nan_to_num(self._as_value(x)))

    def _as_value(self, x: Any) -> Array:
        values = as_floats(x, f"a value of {type(self).__name__}")
        split = max(values.ndim - len(self._event_shape), 0)
        if values.shape[split:] != self._event_shape:
            raise ModelError(
                f"{type(self).__name__} has values of shape {self._event_shape} here, "
                f"got shape {values.shape}"
            )
        self._require_fit(values.shape[:split])
        return values

    def _check_probabilities(self, probs: ArrayLike) -> Array:
        array = self._check("probs", probs, NON_NEGATIVE, event_axes=1)
        totals = array.sum(axis=-1, keepdims=True)
        errors = np.abs(totals - 1.0)
        if errors.max(initial=0.0) > SUM_TOLERANCE:
            raise self._error(f"probs that sum to 1, got a sum of {totals.flat[errors.argmax()]:g}")
        return read_only(array / totals)


class Categorical(VectorFamily):
    """The index `k`, from 0, with probability `probs[k]`."""

    _event_shape = ()

    def __init__(self, probs: ArrayLike) -> None:
        self._parameters = (self._check_probabilities(probs),)

    @property
    def support(self) -> Support:  # type: ignore[override]
        return Support(0, self._parameters[0].shape[-1] - 1, discrete=True)

    def log_prob(self, x: Any) -> float:
        (probs,) = self._parameters
        if isinstance(x, int | np.integer) and not self._shape:
            return log(probs[int(x)]) if 0 <= x < len(probs) else -math.inf
        return super().log_prob(x)

    def _log_probs(self, x: Array) -> Array:
        (probs,) = self._parameters
        valid = (x >= 0) & (x < probs.shape[-1]) & (x == np.floor(x))
        index = np.where(valid, x, 0).astype(np.intp)[..., None]
        chosen = np.take_along_axis(np.broadcast_to(probs, x.shape + probs.shape[-1:]), index, -1)
        return np.where(valid, np.log(chosen[..., 0]), -math.inf)

    @staticmethod
    def _sample(rng: Rng, probs: Array) -> int:
        cumulative = probs.cumsum()
        return int(cumulative.searchsorted(rng.uniform() * cumulative[-1]))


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
        return Support(0, self._parameters[0], discrete=True)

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
    """`cov` must be symmetric and positive definite."""

    _event_axes = (1, 2)

    def __init__(self, mean: ArrayLike, cov: ArrayLike) -> None:
        centre = self._check("mean", mean, FINITE, event_axes=1)
        matrix = self._check("cov", cov, FINITE, event_axes=2)
        self._parameters, self._event_shape = (centre, matrix), centre.shape[-1:]
        if matrix.shape[-2:] != 2 * self._event_shape:
            raise self._error(f"a cov of shape {2 * self._event_shape}, got {matrix.shape}")
        try:
            self._factor = np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            raise self._error("a positive definite cov") from None
        spread = np.sqrt(matrix.diagonal(0, -2, -1))
        asymmetry = np.abs(matrix - matrix.swapaxes(-1, -2))
        if (asymmetry > 1e-6 * spread[..., None] * spread[..., None, :]).any():
            raise self._error("a symmetric cov")

    def grad_log_prob(self, x: Any) -> Array:
        mean, cov = self._parameters
        return np.asarray(np.linalg.solve(cov, (mean - self._as_value(x))[..., None])[..., 0])

    def _for_sampling(self) -> tuple[Any, ...]:
        return self._parameters[0], self._factor

    def _log_probs(self, x: Array) -> Array:
        residual = x - self._parameters[0]
        if self._factor.ndim == 2 and residual.ndim == 2:
            white = np.linalg.solve(self._factor, residual.T).T  # One solve for all the rows.
        else:
            white = np.linalg.solve(self._factor, residual[..., None])[..., 0]
        terms = -0.5 * white**2 - np.log(self._factor.diagonal(0, -2, -1)) - LOG_SQRT_2PI
        return np.asarray(terms.sum(-1))

    @staticmethod
    def _sample(rng: Rng, mean: Array, factor: Array) -> Array:
        return np.asarray(mean + factor @ np.array([rng.normal() for _ in range(len(mean))]))
