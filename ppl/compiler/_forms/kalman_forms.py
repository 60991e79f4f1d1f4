"""A Kalman filter over the vector `b` of which all normal draws are affine functions.

A *row* holds the slopes of one number in `b`. Most are zero, and are skipped.
"""

import math
from typing import Any

import numpy as np

from ppl.compiler._forms import site_forms
from ppl.distributions import LOG_SQRT_2PI, MultivariateNormal, Normal
from ppl.numerics import broadcast_shape, observed, reduce


def condition(value: float, loc: float, scale: float) -> None:
    """The compiler builds this in, as a `Condition`."""
    raise NotImplementedError


def draw_again(dist: Any) -> Any:
    """And this, as a draw that is integrated out too."""
    raise NotImplementedError


def is_normal(dist: Any) -> bool:
    return type(dist) is Normal or type(dist) is MultivariateNormal


def observe(dist: Any, value: Any) -> tuple[int, int]:
    """Element by element. It gives the number that are missing, and the number in all."""
    if value is None:
        return 1, 1
    array = observed(value)
    if isinstance(dist, Normal):
        shape = broadcast_shape(array, *dist._parameters)
        if len(shape) != np.ndim(array) or math.prod(shape) != np.size(array):
            raise ValueError
        reduce(_observe_one, 0, array, *dist._parameters)
    elif np.ndim(array) == 2 and not dist._shape:
        for row in array:
            _observe_vector(dist, row)
    else:
        _observe_vector(dist, array)
    missing = int(reduce(lambda count, x: count + int(x != x), 0, array))
    return missing, site_forms.count_all(value, missing)


def _observe_vector(dist: Any, array: Any) -> None:
    """Its noise joins `b`, so that the covariance may be singular, and any element missing."""
    drawn = draw_again(dist)
    if np.shape(drawn) != np.shape(array):
        raise ValueError
    reduce(_observe_one, 0, array, drawn, 0.0)


def _observe_one(_: int, value: Any, loc: Any, scale: Any) -> int:
    condition(float(value), float(loc), float(scale))
    return 0


def predict(mean: Any, cov: Any, row: Any, gain: Any) -> tuple[float, float]:
    """The mean and the variance of `row @ b`. `gain` gets its covariance with `b`."""
    centre, variance = _multiply(mean, cov, row, gain), 0.0
    for k in range(len(row)):
        variance += row[k] * gain[k]
    return centre, variance


def update(mean: Any, cov: Any, gain: Any, residual: float, variance: float) -> float:
    """Given that what has this mean and variance is 0. It gives the log density of that."""
    precision = 1.0 / variance
    for i in range(len(gain)):
        share = gain[i] * precision
        mean[i] -= share * residual
        for j in range(i + 1):
            cov[j, i] = cov[i, j] = cov[i, j] - share * gain[j]
    return _log_density(residual, variance)


def predict_by_root(mean: Any, root: Any, row: Any, gain: Any, white: Any) -> tuple[float, float]:
    """As `predict`, where the covariance is `root @ root.T`. `white` gets `row @ root`."""
    centre, variance = _multiply(mean, root, row, white), 0.0
    for i in range(len(row)):
        variance += white[i] * white[i]
        total = 0.0
        for k in range(len(row)):
            total += root[i, k] * white[k]
        gain[i] = total
    return centre, variance


def update_root(
    mean: Any, root: Any, gain: Any, white: Any, residual: float, variance: float, scale: float
) -> float:
    """Potter's. It loses half as many digits as `update`, which matters under a vague prior."""
    precision, shrinking = 1.0 / variance, 1.0 / (variance + scale * math.sqrt(variance))
    for i in range(len(gain)):
        mean[i] -= gain[i] * precision * residual
        share = gain[i] * shrinking
        for k in range(len(gain)):
            root[i, k] -= share * white[k]
    return _log_density(residual, variance)


def _log_density(residual: float, variance: float) -> float:
    return -0.5 * (residual * residual / variance + math.log(variance)) - LOG_SQRT_2PI


def rebase(mean: Any, cov: Any, rows: Any, shift: Any, half: Any) -> None:
    """The new `b` is `rows @ b` less its mean, which `shift` gets; and then unused noise."""
    for i in range(len(rows)):
        shift[i] = _multiply(mean, cov, rows[i], half[i])
    restart(mean, cov)
    for i in range(len(rows)):
        cov[i, i] = 0.0
        for k in range(len(mean)):
            if (slope := rows[i, k]) != 0.0:
                for j in range(i + 1):
                    cov[j, i] = cov[i, j] = cov[i, j] + slope * half[j, k]


def restart(mean: Any, cov: Any) -> None:
    for i in range(len(mean)):
        mean[i] = 0.0
        for j in range(len(mean)):
            cov[i, j] = float(i == j)


def _multiply(mean: Any, cov: Any, row: Any, product: Any) -> float:
    """`product` gets `row @ cov`, and it gives `row @ mean`."""
    centre = 0.0
    for i in range(len(row)):
        product[i] = 0.0
    for k in range(len(row)):
        if (slope := row[k]) != 0.0:
            centre += slope * mean[k]
            for i in range(len(row)):
                product[i] += slope * cov[k, i]
    return centre
