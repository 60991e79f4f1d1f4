"""The exact posterior of a linear-Gaussian state-space model."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ppl.numerics import Array


class KalmanPosterior(NamedTuple):
    """Means are `[T, D]` and covariances `[T, D, D]`; both are `[T]` for a scalar state."""

    log_evidence: float
    filtered_mean: Array
    filtered_cov: Array
    smoothed_mean: Array
    smoothed_cov: Array


def kalman_posterior(
    y: ArrayLike,
    *,
    initial_mean: ArrayLike,
    initial_cov: ArrayLike,
    transition: ArrayLike,
    transition_cov: ArrayLike,
    emission_cov: ArrayLike,
    emission: ArrayLike | None = None,
    drift: ArrayLike = 0.0,
) -> KalmanPosterior:
    """Filter and smooth. NaN in `y` is missing, so trailing NaNs give a forecast.

        x[0] ~ N(initial_mean, initial_cov)
        x[t] ~ N(transition @ x[t - 1] + drift, transition_cov)
        y[t] ~ N(emission @ x[t], emission_cov)

    Covariances are variances, not standard deviations. `emission` is the identity by default.
    """
    mean = np.atleast_1d(np.asarray(initial_mean, float))
    size, data = len(mean), np.asarray(y, float)
    data = data[:, None] if data.ndim == 1 else data
    if data.ndim != 2 or not len(data):
        raise ValueError(f"y must have shape [T] or [T, K] with T >= 1, got {np.shape(y)}")
    width = data.shape[1]
    cov = _matrix("initial_cov", initial_cov, size, size)
    move = _matrix("transition", transition, size, size)
    move_noise = _matrix("transition_cov", transition_cov, size, size)
    view = _matrix("emission", np.eye(size) if emission is None else emission, width, size)
    view_noise = _matrix("emission_cov", emission_cov, width, width)

    log_evidence, predicted, filtered = 0.0, [], []
    for row in data:
        predicted.append((mean, cov))
        seen = ~np.isnan(row)
        residual = row[seen] - view[seen] @ mean
        spread = view[seen] @ cov @ view[seen].T + view_noise[np.ix_(seen, seen)]
        gain = np.linalg.solve(spread, view[seen] @ cov).T
        distance = residual @ np.linalg.solve(spread, residual)
        log_evidence -= 0.5 * (distance + np.linalg.slogdet(2 * math.pi * spread)[1])
        mean, cov = mean + gain @ residual, cov - gain @ spread @ gain.T
        filtered.append((mean, cov))
        mean, cov = move @ mean + np.asarray(drift, float), move @ cov @ move.T + move_noise

    smoothed = [filtered[-1]]
    for (mean, cov), (next_mean, next_cov) in zip(filtered[-2::-1], predicted[:0:-1], strict=True):
        gain = cov @ move.T @ np.linalg.pinv(next_cov, hermitian=True)
        later_mean, later_cov = smoothed[-1]
        smoothed.append(
            (mean + gain @ (later_mean - next_mean), cov + gain @ (later_cov - next_cov) @ gain.T)
        )
    parts = [
        np.array(part) for steps in (filtered, smoothed[::-1]) for part in zip(*steps, strict=True)
    ]
    return KalmanPosterior(
        float(log_evidence), *(p.ravel() if np.ndim(initial_mean) == 0 else p for p in parts)
    )


def _matrix(name: str, value: ArrayLike, rows: int, columns: int) -> Array:
    matrix = np.atleast_2d(np.asarray(value, float))
    if matrix.shape != (rows, columns):
        raise ValueError(f"{name} must have shape ({rows}, {columns}), got {np.shape(value)}")
    return matrix
