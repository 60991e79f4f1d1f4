"""The maximum of a likelihood that is exact, by L-BFGS."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from ppl.estimation._curvature import MOST_FOR_CURVATURE, rough_coordinates, whitening
from ppl.estimation._exact import ExactLikelihood
from ppl.numerics import Array

_MOST_ROUNDS, _MOST_ITERATIONS, _MEMORY = 30, 2000, 30
# A round that gains less has reached the top.
_LEAST_GAIN = 1e-7
_MOST_WITHOUT_GRADIENT = 30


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
        if len(position) <= MOST_FOR_CURVATURE:
            position, best = _without_gradient(likelihood, position, best)
            axes = whitening(likelihood, position)
        rows.append(np.append(best, position))
        if turn and best - before < _LEAST_GAIN * (1 + 1e-6 * abs(best)):
            return Climb(position, np.array(rows), has_converged=True)
    return Climb(position, np.array(rows), has_converged=not len(position))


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
    return best


def _without_gradient(
    likelihood: ExactLikelihood, position: Array, value: float
) -> tuple[Array, float]:
    """A gradient stops short at a threshold or an edge, and on the flat scale near a bound."""
    parameters, (is_flat, is_at_edge) = (
        likelihood.parameters,
        rough_coordinates(likelihood, position),
    )
    for j in np.flatnonzero(is_flat | parameters.is_near_bound(position)):
        inward = parameters.middle[j] + (position - parameters.middle)[j] * np.arange(0.1, 1, 0.2)
        for coordinate in parameters.prior[:, j] if is_flat[j] else inward:
            (other := position.copy())[j] = coordinate
            if (found := likelihood(other)[0]) > value:
                position, value = other, found
    if not (is_flat | is_at_edge).any() or len(position) > _MOST_WITHOUT_GRADIENT:
        return position, value
    simplex = np.vstack([position, position + np.diag(parameters.scales(position)) / 10])
    options = {
        "initial_simplex": simplex,
        "adaptive": len(position) > 2,
        "xatol": 1e-9,
        "fatol": 1e-9,
    }
    best = minimize(
        lambda z: min(-likelihood(z)[0], 1e300), position, method="Nelder-Mead", options=options
    )
    return (parameters.inside(best.x), -best.fun) if -best.fun > value else (position, value)
