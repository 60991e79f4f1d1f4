"""The curvature of an exact likelihood, and the standard errors that follow from it."""

import math
from typing import NamedTuple

import numpy as np

from ppl.estimation._exact import ExactLikelihood
from ppl.numerics import Array, Flags

# The curvature takes two gradients for each coordinate, and its inverse the cube of their number.
MOST_FOR_CURVATURE = 2000
_STEP, _LEAST_CURVATURES, _WIDE_ROUNDS = 1e-4, (1e-7, 1e-5), 16
# One standard error from a maximum, the log likelihood has fallen by 0.5.
_FALLS = 0.05, 20.0


class Uncertainty(NamedTuple):
    # For each column.
    errors: Array
    # The coordinates that have none: the likelihood does not fall as it should to both sides; it
    # has no slope or curvature at all; or it ends just beside the estimate.
    is_loose: Flags
    is_flat: Flags
    is_at_edge: Flags


def uncertainty(likelihood: ExactLikelihood, position: Array) -> Uncertainty:
    parameters, none = likelihood.parameters, np.zeros(len(position), np.bool_)
    if not 0 < len(position) <= MOST_FOR_CURVATURE:
        return Uncertainty(np.full(parameters.width, math.nan), none, none, none)
    is_flat, is_at_edge = rough_coordinates(likelihood, position)
    axes = np.diag(scales := parameters.scales(position))[:, ~is_flat & ~is_at_edge]
    for least in _LEAST_CURVATURES:  # The second time, correlations no longer cost digits.
        axes, sizes = _principal_axes(likelihood, position, axes)
        axes /= np.sqrt(np.maximum(sizes, least))
    if (is_loose := _fail_to_fall(likelihood, position, axes)).any():
        # Where it has kinks, as for a median, only its bend over a standard error means anything.
        wide = np.diag(scales)[:, ~is_flat & ~is_at_edge]
        for _ in range(_WIDE_ROUNDS):
            wide, sizes = _principal_axes(likelihood, position, wide, step=1.0)
            wide /= np.clip(sizes, 0.25, None) ** 0.5
        if not _fail_to_fall(likelihood, position, wide).any():
            axes, is_loose = wide, none
    steps = 1e-5 * np.where(axes.any(axis=1), np.minimum(scales, np.linalg.norm(axes, axis=1)), 1)
    above, below = (
        parameters.values(position + s * np.diag(steps), likelihood.held) for s in (1, -1)
    )
    slopes = (above - below) / (2 * steps[:, None])
    errors = np.linalg.norm(slopes[~is_loose].T @ axes[~is_loose], axis=1)
    errors[parameters.elements[is_loose | is_flat | is_at_edge]] = math.nan
    return Uncertainty(errors, is_loose, is_flat, is_at_edge)


def rough_coordinates(likelihood: ExactLikelihood, position: Array) -> tuple[Flags, Flags]:
    """Those with no slope anywhere near, and those beside which the likelihood is zero."""
    steps = np.diag(1e-7 * likelihood.parameters.scales(position))
    sides = [[likelihood(position + side * step) for side in (-1, 1)] for step in steps]
    is_at_edge = np.array([min(low[0], high[0]) == -math.inf for low, high in sides], np.bool_)
    is_flat = np.array(
        [not (low[1][j] or high[1][j]) for j, (low, high) in enumerate(sides)], np.bool_
    )
    return is_flat & ~is_at_edge, is_at_edge


def _fail_to_fall(likelihood: ExactLikelihood, position: Array, axes: Array) -> Flags:
    """A standard error to either side: with the other coordinates following, and with them held."""
    top, found = likelihood(position)[0], np.zeros(len(position), np.bool_)
    used, covariance = np.flatnonzero(axes.any(axis=1)), axes @ axes.T
    norms = np.linalg.norm(axes[used], axis=1)
    alone = norms / np.linalg.norm(np.linalg.pinv(axes[used] / norms[:, None], 1e-15), axis=0)
    for j, error, own_error in zip(used, norms, alone, strict=True):
        for line in (covariance[j] / error, own_error * (np.arange(len(position)) == j)):
            ends = np.array([position - line, position + line])
            fall = top - max(likelihood(end)[0] for end in ends)
            is_cut = (likelihood.parameters.inside(ends) != ends)[:, j].any()
            found[j] |= is_cut or not _FALLS[0] < fall < _FALLS[1]
    return found


def whitening(likelihood: ExactLikelihood, position: Array) -> Array:
    """A column for each, about as long as a standard error, or else as a long step."""
    scales = likelihood.parameters.scales(position)
    axes, sizes = _principal_axes(likelihood, position, np.diag(scales))
    least = ((axes / scales[:, None]) ** 2).sum(axis=0)
    return np.asarray(axes / np.sqrt(np.maximum(np.abs(sizes), least)))


def _principal_axes(
    likelihood: ExactLikelihood, position: Array, axes: Array, step: float = _STEP
) -> tuple[Array, Array]:
    """Those of the curvature, from differences along the given axes; and the curvature on each."""
    axes, changes = axes.copy(), np.zeros(axes.shape[::-1])
    for j, axis in enumerate(axes.T):
        for _ in range(8):  # The difference must be short beside the standard error.
            (low, below), (high, above) = (likelihood(position + s * axis) for s in (-step, step))
            is_inside = min(low, high) > -math.inf
            changes[j] = (below - above) / (2 * step) if is_inside else 0.0
            if (ratio := math.sqrt(abs(changes[j] @ axis)) if is_inside else 100) < 10:
                break
            axis /= min(ratio, 1e4)
    sizes, vectors = np.linalg.eigh((changes @ axes + (changes @ axes).T) / 2)
    return axes @ vectors, sizes
