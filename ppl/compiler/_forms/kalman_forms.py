"""A Kalman filter over the vector `b` of which all normal draws are affine functions.

A *row* holds the slopes of one number in `b`. Unless `is_dense`, the zeros of a row are skipped.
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


def predict(mean: Any, cov: Any, row: Any, gain: Any, is_dense: bool) -> tuple[float, float]:
    """The mean and the variance of `row @ b`. `gain` gets its covariance with `b`."""
    for i in range(len(row)):
        gain[i] = 0.0
    for k in range(len(row)):
        slope = row[k]
        if is_dense or slope != 0.0:
            for i in range(len(row)):
                gain[i] += slope * cov[k, i]
    centre, variance = 0.0, 0.0
    for k in range(len(row)):
        centre += row[k] * mean[k]
        variance += row[k] * gain[k]
    return centre, variance


def update(mean: Any, cov: Any, gain: Any, residual: float, variance: float) -> float:
    """Given that what has this mean and variance is 0. It gives the log density of that."""
    precision = 1.0 / variance
    for i in range(len(gain)):
        own = gain[i]
        mean[i] -= own * (residual * precision)
        for j in range(len(gain)):
            cov[i, j] -= own * gain[j] * precision  # In this order, it stays symmetric.
    return -0.5 * (residual * residual * precision + math.log(variance)) - LOG_SQRT_2PI


def rebase(
    mean: Any, cov: Any, rows: Any, shift: Any, half: Any, whole: Any, is_dense: bool
) -> None:
    """The new `b` is `rows @ b` less its mean, which `shift` gets; and then unused noise."""
    count, width = np.shape(rows)
    for i in range(count):
        for j in range(width):
            half[i, j] = 0.0
        centre = 0.0
        for k in range(width):
            slope = rows[i, k]
            if is_dense or slope != 0.0:
                centre += slope * mean[k]
                for j in range(width):
                    half[i, j] += slope * cov[k, j]
        shift[i] = centre
    for i in range(count):
        for j in range(count):
            whole[i, j] = 0.0
        for k in range(width):
            slope = rows[i, k]
            if is_dense or slope != 0.0:
                for j in range(count):
                    whole[i, j] += slope * half[j, k]
    restart(mean, cov)
    for i in range(count):
        for j in range(count):  # Rounding would grow under unstable dynamics.
            cov[i, j] = 0.5 * (whole[i, j] + whole[j, i])


def restart(mean: Any, cov: Any) -> None:
    for i in range(len(mean)):
        mean[i] = 0.0
        for j in range(len(mean)):
            cov[i, j] = float(i == j)
