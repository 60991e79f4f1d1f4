"""The distributions whose parameters are vectors, with at most one axis of independent variates."""

import math
from typing import Any

import numpy as np

from ppl.compiler._forms.distribution_forms import checked
from ppl.compiler._forms.linalg_forms import lower_factor
from ppl.compiler._forms.loops import total
from ppl.compiler._library.array_calls import seldom
from ppl.distributions import (
    FINITE,
    LARGE_TOTAL,
    LOG_SQRT_2PI,
    NON_NEGATIVE,
    SUM_TOLERANCE,
    TINY,
    Categorical,
    Dirichlet,
    Multinomial,
    MultivariateNormal,
    Parametric,
    VectorFamily,
    covariances,
    is_count,
    log,
    log_poisson,
    variates,
    xlogy,
)
from ppl.numerics import compiled_form_of, each, numbers, reduce, refuse

_ONE_AXIS = "its vectors have several axes of independent variates; loop over all but one"


@compiled_form_of(Parametric._check)
def _check(self: Any, name: str, value: Any, allowed: Any, event_axes: int = 0) -> Any:
    value = checked(value, allowed)
    if np.ndim(value) < event_axes:
        raise ValueError
    if np.ndim(value) > event_axes + 1:
        refuse(_ONE_AXIS)
    if np.ndim(value) > event_axes:
        if self._shape and self._shape[0] != len(value):
            raise ValueError
        self._shape = (len(value),)
    return value


@compiled_form_of(Parametric._check_probabilities)
def _check_probabilities(self: Any, probs: Any, name: str = "probs") -> Any:
    array = self._check(name, probs, NON_NEGATIVE, 1)
    totals = np.sum(array) if np.ndim(array) == 1 else np.sum(array, 1)[:, None]
    if np.any(abs(totals - 1.0) > SUM_TOLERANCE):
        raise ValueError
    return array / totals


@compiled_form_of(MultivariateNormal.__init__)
def _multivariate_normal(self: Any, mean: Any, cov: Any) -> None:
    centre, matrix = self._check("mean", mean, FINITE, 1), self._check("cov", cov, FINITE, 2)
    self._parameters, self._event_shape = (centre, matrix), np.shape(centre)[-1:]
    root = covariances.root_of(matrix)
    self._factor, self._is_singular = root.factor, root.is_singular
    if np.shape(matrix)[-1] != np.shape(centre)[-1]:
        raise ValueError


@compiled_form_of(covariances.root_of)
def _root_of(cov: Any) -> Any:
    (factor, is_definite), is_singular = lower_factor(cov), False
    if not is_definite & covariances.is_clearly_definite(cov, factor):
        seldom()
        careful, is_singular = covariances.careful_root(cov)
        if is_singular or not is_definite:
            factor[:] = careful
    if not covariances.is_symmetric(cov):
        raise ValueError
    return covariances.Root(factor, is_singular)


def _of_variate(dist: Any, index: int) -> list[Any]:
    return [
        p if np.ndim(p) == axes else p[index if len(p) > 1 else 0]
        for p, axes in zip(dist._for_sampling(), dist._event_axes, strict=True)
    ]


@compiled_form_of(VectorFamily.draw)
def _draw(self: Any, rng: Any) -> Any:
    if not self._shape:
        return self._sample(rng, *self._for_sampling())
    if len(self._shape) > 1:
        refuse(_ONE_AXIS)
    draws = np.empty(self._shape + self._event_shape, int if self.support.discrete else float)
    for index in range(len(draws)):
        draws[index] = self._sample(rng, *_of_variate(self, index))
    return draws


def log_density_of_variate(dist: Any, value: Any, index: int) -> float:
    return float(_log_density(dist, value, *_of_variate(dist, index)))


def _scored(dist: Any, x: Any, skips_missing: bool) -> float:
    def one(value: Any, *parameters: Any) -> float:
        absent = np.count_nonzero(value != value)
        if absent and skips_missing and absent != np.size(value):
            raise ValueError
        if absent:
            return 0.0 if skips_missing else math.nan
        if np.any(abs(value) == math.inf):
            return -math.inf
        return float(_log_density(dist, value, *parameters))

    if dist._is_singular:
        raise ValueError
    return _sum_over_variates(dist, one, x)


@compiled_form_of(VectorFamily._sum_over_variates)
def _sum_over_variates(dist: Any, formula: Any, x: Any) -> float:
    x = numbers(x)
    batch_axes = np.ndim(x) - len(dist._event_shape)
    if batch_axes > 1 or len(dist._shape) > 1:
        refuse(_ONE_AXIS)
    if batch_axes < len(dist._shape) or np.shape(x)[batch_axes:] != dist._event_shape:
        raise ValueError
    if not batch_axes:
        return float(formula(x, *_of_variate(dist, 0)))
    if dist._shape and dist._shape[0] != len(x):
        raise ValueError
    result = 0.0
    for index in range(len(x)):
        result += formula(x[index], *_of_variate(dist, index))
    return result


@compiled_form_of(VectorFamily.log_prob, Categorical.log_prob)
def _log_prob(self: Any, x: Any) -> float:
    return _scored(self, x, False)


@compiled_form_of(VectorFamily._log_prob_of_present)
def _log_prob_of_present(self: Any, x: Any, missing: Any) -> float:
    return _scored(self, x, True)


@compiled_form_of(Categorical._sample)
def _draw_categorical(self: Any, rng: Any, given: Any) -> int:
    probs = np.exp(given) if self._has_keyword else given
    target = rng.uniform() * np.sum(probs)
    cumulative, index = 0.0, 0
    for p in probs:
        cumulative += p
        index += int(cumulative < target)
    return index


def _categorical(x: Any, probs: Any, are_logs: bool) -> float:
    if not (is_count(float(x)) and x < len(probs)):
        return -math.inf
    return float(probs[int(x)]) if are_logs else log(float(probs[int(x)]))


def _multinomial(x: Any, n: float, probs: Any) -> float:
    if not reduce(lambda so_far, k: so_far & is_count(float(k)), True, x) or np.sum(x) != n:
        return -math.inf
    if n >= LARGE_TOTAL:
        return float(total(lambda k, p: log_poisson(float(k), n * p), x, probs) - log_poisson(n, n))
    terms = total(lambda k, p: xlogy(float(k), float(p)) - math.lgamma(k + 1.0), x, probs)
    return float(math.lgamma(n + 1.0) + terms)


@compiled_form_of(Dirichlet._sample)
def _draw_dirichlet(rng: Any, alpha: Any) -> Any:
    logs = each(lambda a: variates.log_gamma(rng, float(a)), alpha)
    top = np.max(logs)
    shares = each(lambda value: math.exp(max(value - top, math.log(TINY))), logs)
    return np.maximum(shares / np.sum(shares), TINY)


def _dirichlet(x: Any, alpha: Any) -> float:
    if np.min(x) < 0 or abs(np.sum(x) - 1.0) > SUM_TOLERANCE:
        return -math.inf
    whole = float(np.sum(alpha))
    if whole >= LARGE_TOTAL and np.min(x) > 0:
        terms = total(lambda v, a: log_poisson(a, whole * v) + math.log(a) - math.log(v), x, alpha)
        return float(terms - log_poisson(whole, whole) - math.log(whole))
    terms = total(lambda value, a: xlogy(a - 1.0, float(value)) - math.lgamma(a), x, alpha)
    return float(math.lgamma(whole) + terms)


@compiled_form_of(MultivariateNormal._sample)
def _draw_multivariate_normal(rng: Any, mean: Any, factor: Any, cov: Any) -> Any:
    noise = each(lambda _: rng.normal(), mean)
    for i in range(len(noise) - 1, -1, -1):
        spread = 0.0
        for k in range(i + 1):
            spread += factor[i, k] * noise[k]
        noise[i] = mean[i] + spread
    return noise


def _multivariate_normal_density(x: Any, mean: Any, factor: Any, cov: Any) -> float:
    white, result = np.empty(len(mean)), 0.0
    for i in range(len(white)):
        rest = x[i] - mean[i]
        for k in range(i):
            rest -= factor[i, k] * white[k]
        white[i] = z = rest / factor[i, i]
        result -= 0.5 * z * z + (math.log(factor[i, i]) + LOG_SQRT_2PI)
    return result


def _log_density(dist: Any, x: Any, *parameters: Any) -> Any:
    if isinstance(dist, Categorical):
        return _categorical(x, parameters[0], dist._has_keyword)
    if isinstance(dist, Multinomial):
        return _multinomial(x, *parameters)
    if isinstance(dist, Dirichlet):
        return _dirichlet(x, *parameters)
    if isinstance(dist, MultivariateNormal):
        return _multivariate_normal_density(x, *parameters)
    return dist._log_density(x, *parameters)
