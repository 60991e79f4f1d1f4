"""What NUTS learns from a window of its warm-up: the metric, and the form of each family of draws.

Both set the draws against their gradients, as nutpie does (arXiv 2603.18845), to bring the
posterior near to a standard normal law.
"""

import math
from typing import NamedTuple

import numpy as np

from ppl.densities import PositionDensity
from ppl.moves._no_u_turn import LowRankMetric
from ppl.numerics import Array, Flags

# The most draws by which the forms are compared, and from which axes are found.
_COMPARED, _FOR_AXES = 48, 160
# The least gain for which a form is changed, and for which the metric gets axes.
_FORM_GAIN, _AXES_GAIN = 1.05, 1.15
# Variances within this factor of 1 are left as they are.
_NEAR = 1.5
_RIDGE = 1e-5
# A variance is a geometric mean of that of the draws and the inverse of that of the gradients. With
# this weight on the second, and not half, a slow scale of a hierarchy gets longer trajectories.
_WEIGHT, _LEAST_SETTLED = 0.2, 50


class Window(NamedTuple):
    """A row for each draw."""

    positions: Array
    gradients: Array

    def thinned(self, most: int) -> "Window":
        """It keeps the last."""
        step = -(-len(self.positions) // most)
        return Window(*(rows[(len(rows) - 1) % step :: step] for rows in self))


def diagonal(scales: Array) -> LowRankMetric:
    return LowRankMetric(scales, np.empty((0, len(scales))), np.empty(0))


def first_scales(gradient: Array) -> Array:
    """Those of a normal law, seen from a distance of 1."""
    return np.asarray(np.maximum(np.abs(gradient), 1.0) ** -0.5)


@np.errstate(all="ignore")
def learnt_scales(window: Window, old: Array) -> Array:
    """A coordinate that has not moved, or whose gradient has not, keeps its old one."""
    weight = _WEIGHT if len(window.positions) > _LEAST_SETTLED else 0.5
    found = np.exp(_log_variances(*window, weight) / 2)
    return np.where((found > 1e-150) & (found < 1e150), found, old)


def with_axes(window: Window, scales: Array, work: float) -> LowRankMetric:
    """With as many axes as pay for their time. A leap without any takes so much `work`.

    They are found from the later draws, and their variances from the others, which exposes those
    that are only noise.
    """
    positions, gradients = window.thinned(_FOR_AXES)
    draws, forces, split = positions / scales, gradients * scales, 2 * len(positions) // 5
    with np.errstate(all="ignore"):
        try:
            axes = _axes_of(*(rows[split:] - rows[split:].mean(axis=0) for rows in (draws, forces)))
        except np.linalg.LinAlgError:
            return diagonal(scales)
        logs = _log_variances(draws[:split] @ axes.T, forces[:split] @ axes.T, _WEIGHT)
    if not np.isfinite(logs).all():
        return diagonal(scales)
    axes, logs = axes[order := np.argsort(-np.abs(logs))], logs[order]
    # The leaps of an iteration go with the ratio of the longest scale that is left to the shortest.
    near, later = math.log(_NEAR), np.append(logs, 0.0)[::-1]
    spans = np.maximum(np.maximum.accumulate(later), near) - np.minimum(
        np.minimum.accumulate(later), -near
    )
    costs = np.exp(spans[::-1] / 2) * (work + np.arange(len(spans)) * (len(scales) / 2 + 30))
    rank = int(costs.argmin()) if costs[0] > _AXES_GAIN * costs.min() else 0
    return LowRankMetric(scales, np.array(axes[:rank]), np.exp(logs[:rank] / 2) - 1)


def _axes_of(draws: Array, forces: Array) -> Array:
    """Of the matrix `S` with `S cov(forces) S = cov(draws)`, within the span of both."""
    basis = None
    if draws.shape[1] > len(both := np.vstack([draws, forces])):
        values, vectors = np.linalg.eigh(both @ both.T)
        is_kept = values > 1e-12 * values[-1]
        basis = (vectors[:, is_kept] / np.sqrt(values[is_kept])).T @ both
        draws, forces = draws @ basis.T, forces @ basis.T
    ridge = _RIDGE * np.eye(draws.shape[1])
    values, vectors = np.linalg.eigh(forces.T @ forces + ridge)
    root = vectors * np.sqrt(values)
    inner, turned = np.linalg.eigh(root.T @ (draws.T @ draws + ridge) @ root)
    half = vectors / np.sqrt(values) @ turned * np.maximum(inner, 0.0) ** 0.25
    axes: Array = np.linalg.eigh(half @ half.T)[1].T
    return axes if basis is None else axes @ basis


def best_forms(density: PositionDensity, window: Window, centred: Flags) -> tuple[Flags, Window]:
    """Whether to centre each family, and the window in those forms. Each is tried in turn."""
    some, best = window.thinned(_COMPARED), centred
    values, least = density.values(some.positions, centred), _misfits(some)
    for family in np.flatnonzero(density.is_nested).tolist():
        other = best ^ (np.arange(len(best)) == family)
        if (tried := _window_at(density, values, other)) is not None:
            misfits = _misfits(tried)
            is_changed = np.abs(misfits - least) > 1e-6 * least
            if _FORM_GAIN * misfits[is_changed].sum() < least[is_changed].sum():
                best, least = other, misfits
    if best is centred:
        return centred, window
    whole = _window_at(density, density.values(window.positions, centred), best)
    return (best, whole) if whole else (centred, window)


def _window_at(density: PositionDensity, values: Array, centred: Flags) -> Window | None:
    if not np.isfinite(positions := density.positions(values, centred)).all():
        return None
    gradients = density.evaluate(positions, centred).gradients
    return Window(positions, gradients) if np.isfinite(gradients).all() else None


@np.errstate(all="ignore")
def _misfits(window: Window) -> Array:
    """Each coordinate's is at least 1, as it is for independent normal draws."""
    return np.sqrt(_variances(window.positions) * _variances(window.gradients))


def _log_variances(draws: Array, forces: Array, weight: float) -> Array:
    return np.asarray(
        (1 - weight) * np.log(_variances(draws)) - weight * np.log(_variances(forces))
    )


def _variances(rows: Array) -> Array:
    centred = rows - rows.sum(axis=0) / len(rows)
    return np.asarray(np.einsum("ij,ij->j", centred, centred) / len(rows))
