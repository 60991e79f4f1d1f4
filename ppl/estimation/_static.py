"""The maximum of a likelihood that is exact, by L-BFGS, and its curvature."""

import functools
import math
import sys
from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from ppl.estimation._problem import Problem
from ppl.numerics import Array, Flags

# The curvature takes two gradients for each coordinate, and its inverse the cube of their number.
MOST_FOR_CURVATURE = 2000
_MOST_ROUNDS, _MOST_ITERATIONS, _MEMORY = 30, 2000, 30
# A round that gains less has reached the top.
_LEAST_GAIN = 1e-7
# One standard error from a maximum, the log likelihood has fallen by 0.5.
_FALLS = 0.02, 20.0
_STEP, _LEAST_CURVATURES = 1e-4, (1e-7, 1e-5)


class ExactLikelihood:
    """As a function of the position. It serves one thread."""

    def __init__(self, problem: Problem, held: float) -> None:
        self.parameters, self._held = problem.parameters, held
        vector, self._has_prior = self.parameters.vector, problem.settings.has_prior
        runs = vector.choices(self.parameters.values(self.parameters.middle[None], held)[0])
        columns = functools.partial(vector.real.columns_in, runs)
        self._around = problem.gradient.around(runs, columns, sys.maxsize)

    def __call__(self, position: Array, has_prior: bool | None = None) -> tuple[float, Array]:
        """With its gradient. It is -inf where the model fails."""
        _, columns, transform = self.parameters.whole
        values = self.parameters.values(self.parameters.inside(position[None]), self._held)
        power, value = float(self._has_prior if has_prior is None else has_prior), np.empty(1)
        slopes = self._around(values[:, : self.parameters.vector.real.size], 1.0, 1.0, power, value)
        own = values[:, columns]
        # The first also has the slope of the Jacobian, which a likelihood has no use for.
        gradient = transform.pull_back(own, slopes[:, columns]) - transform.pull_back(own, 0 * own)
        if not (math.isfinite(value[0]) and np.isfinite(gradient).all()):
            return -math.inf, np.zeros(len(position))
        return float(value[0]), gradient[0]


class Climb(NamedTuple):
    position: Array
    # A row for each iteration: the log likelihood, and then the position.
    trace: Array
    has_converged: bool


def climb(likelihood: ExactLikelihood, position: Array) -> Climb:
    """In rounds, each in coordinates that the curvature so far makes alike in scale."""
    parameters, best = likelihood.parameters, likelihood(position)[0]
    rows, axes = [np.append(best, position)], parameters.scales(position)
    for turn in range(_MOST_ROUNDS if len(position) else 0):
        before = best
        position, best = _round(likelihood, position, best, axes, rows)
        position, best = _away_from_bounds(likelihood, position, best)
        if turn and best - before < _LEAST_GAIN * (1 + 1e-6 * abs(best)):
            break
        if len(position) <= MOST_FOR_CURVATURE:
            axes = _axes(likelihood, position)
    else:
        return Climb(position, np.array(rows), has_converged=not len(position))
    return Climb(position, np.array(rows), has_converged=True)


def _round(
    likelihood: ExactLikelihood, start: Array, value: float, axes: Array, rows: list[Array]
) -> tuple[Array, float]:
    best, every, count = (start, value), 1 + len(start) // 1000, 0

    def position_at(steps: Array) -> Array:
        moved = start + (axes @ steps if axes.ndim == 2 else axes * steps)
        return likelihood.parameters.inside(moved)

    def loss(steps: Array) -> tuple[float, Array]:
        nonlocal best
        found, gradient = likelihood(position := position_at(steps))
        best = (position, found) if found > best[1] else best
        if found == -math.inf:  # SciPy gives up at an infinity, but backs away from this.
            return 1.0 + abs(value - best[1]), gradient
        return value - found, -(gradient @ axes if axes.ndim == 2 else gradient * axes)

    def note(intermediate_result: OptimizeResult) -> None:
        nonlocal count
        if (count := count + 1) % max(every, len(rows) // 50) == 0:
            rows.append(np.append(best[1], best[0]))

    options = {"maxiter": _MOST_ITERATIONS, "maxcor": _MEMORY, "ftol": 1e-13, "gtol": 1e-8}
    minimize(
        loss, np.zeros(len(start)), jac=True, method="L-BFGS-B", callback=note, options=options
    )
    rows.append(np.append(best[1], best[0]))
    return best


def _away_from_bounds(
    likelihood: ExactLikelihood, position: Array, value: float
) -> tuple[Array, float]:
    """Near a bound the position's scale is so flat that a search may stop there for nothing."""
    middle = likelihood.parameters.middle
    for j in np.flatnonzero(likelihood.parameters.is_near_bound(position))[:MOST_FOR_CURVATURE]:
        for share in (0.1, 0.25, 0.5, 0.75):
            (other := position.copy())[j] = middle[j] + share * (position[j] - middle[j])
            if (found := likelihood(other)[0]) > value:
                position, value = other, found
                break
    return position, value


def _axes(likelihood: ExactLikelihood, position: Array) -> Array:
    """A column for each, about as long as a standard error, or else as a long step."""
    scales = likelihood.parameters.scales(position)
    axes, sizes = _principal_axes(likelihood, position, np.diag(scales))
    least = ((axes / scales[:, None]) ** 2).sum(axis=0)
    return np.asarray(axes / np.sqrt(np.maximum(np.abs(sizes), least)))


def _principal_axes(
    likelihood: ExactLikelihood, position: Array, axes: Array
) -> tuple[Array, Array]:
    """Those of the curvature, from differences along the given axes; and the curvature on each."""
    axes, changes = axes.copy(), np.zeros(axes.shape)
    for j, axis in enumerate(axes.T):
        for _ in range(8):  # The difference must be short beside the standard error.
            (low, below), (high, above) = (likelihood(position + s * axis) for s in (-_STEP, _STEP))
            is_inside = min(low, high) > -math.inf
            changes[j] = (below - above) / (2 * _STEP) if is_inside else 0.0
            if (ratio := math.sqrt(abs(changes[j] @ axis)) if is_inside else 100) < 10:
                break
            axis /= min(ratio, 1e4)
    sizes, vectors = np.linalg.eigh((changes @ axes + (changes @ axes).T) / 2)
    return axes @ vectors, sizes


def uncertainty(likelihood: ExactLikelihood, position: Array, held: float) -> tuple[Array, Flags]:
    """A standard error for each column, and the coordinates for which the curvature gives none.

    That is so if the likelihood does not fall as it should, a standard error to either side.
    """
    parameters, top = likelihood.parameters, likelihood(position)[0]
    if not 0 < len(position) <= MOST_FOR_CURVATURE:
        return np.full(parameters.width, math.nan), np.zeros(len(position), np.bool_)
    axes = np.diag(scales := parameters.scales(position))
    for least in _LEAST_CURVATURES:  # The second time, correlations no longer cost digits.
        axes, sizes = _principal_axes(likelihood, position, axes)
        axes /= np.sqrt(np.maximum(sizes, least))
    covariance = axes @ axes.T
    errors = np.sqrt(covariance.diagonal())
    is_loose = np.zeros(len(position), np.bool_)
    for j, line in enumerate(covariance / errors[:, None]):
        fall = top - max(likelihood(position + side * line)[0] for side in (-1, 1))
        is_loose[j] = not _FALLS[0] < fall < _FALLS[1]
    steps = 1e-5 * np.minimum(scales, errors)
    above, below = (parameters.values(position + s * np.diag(steps), held) for s in (1, -1))
    slopes = (above - below) / (2 * steps[:, None])
    found = np.sqrt(((slopes[~is_loose].T @ axes[~is_loose]) ** 2).sum(axis=1))
    found[parameters.elements[is_loose]] = math.nan
    return found, is_loose
