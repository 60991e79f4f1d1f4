"""The fit of `Autologistic`: a logistic regression on the distinct rows of its design."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from ppl.errors import DiagnosticWarning, _warn
from ppl.ising._fitting import Search, listed, no_maximum, whitening
from ppl.numerics import Array

_MOST_NEWTON_STEPS = 100


class Fit(NamedTuple):
    theta: Array
    # Without the penalty of a prior.
    log_pl: float
    # By sandwich, which allows for the dependence between neighbours; NaN where that fails.
    stderr: Array


class Regression(NamedTuple):
    """Each row has the log odds `base + design @ theta`, and counts of 0s and of 1s."""

    design: Array
    base: Array
    zeros: Array
    ones: Array

    def value_and_grad(self, theta: Array) -> tuple[float, Array]:
        eta = self.base + self.design @ theta
        value = self.ones @ log_expit(eta) + self.zeros @ log_expit(-eta)
        return float(value), (self.ones * expit(-eta) - self.zeros * expit(eta)) @ self.design

    def curvature(self, theta: Array) -> Array:
        eta = self.base + self.design @ theta
        weights = (self.zeros + self.ones) * expit(eta) * expit(-eta)
        return np.asarray(self.design.T @ (weights[:, None] * self.design))


def maximise(data: Regression, names: list[str], search: Search) -> Array:
    if not (search.has_prior or (data.zeros.any() and data.ones.any())):
        raise no_maximum("the scored nodes do not include both a 0 and a 1, which is separation")
    prior = search.precision * np.eye(len(names))
    at_even_odds = data._replace(base=np.zeros_like(data.base)).curvature(np.zeros(len(names)))
    transform, is_flat = whitening(at_even_odds + prior)
    if is_flat.any():
        cause = "their terms are collinear" if is_flat.sum() > 1 else "its term is always 0"
        raise ValueError(
            f"the data cannot identify {listed(np.array(names)[is_flat].tolist())}, as {cause} "
            f"over the scored nodes; drop one, or pass a {'smaller ' * search.has_prior}prior_scale"
        )
    white, prior = data._replace(design=data.design @ transform), transform.T @ prior @ transform

    def loss(z: Array) -> tuple[float, Array]:
        value, gradient = white.value_and_grad(z)
        return float(0.5 * z @ prior @ z) - value, prior @ z - gradient

    def curvature(z: Array) -> Array:
        return white.curvature(z) + prior

    reach = np.sqrt(1.0 + data.zeros.sum() + data.ones.sum())
    options = {"initial_trust_radius": reach, "max_trust_radius": 1e3 * reach}
    z, has_converged = search.minimise(
        loss, np.zeros(len(names)), "trust-exact", options, curvature
    )
    # Newton's steps gain the last digits. Under separation they change some log odds by 1 for ever.
    for _ in range(_MOST_NEWTON_STEPS * has_converged):
        step = np.linalg.lstsq(curvature(z), -loss(z)[1])[0]
        change = np.abs(white.design @ step).max(initial=0.0)
        if change > 0.5 and not search.has_prior:
            effects = np.abs(transform @ step) * np.abs(data.design).max(axis=0)
            running = listed(np.array(names)[effects > 0.01 * change].tolist())
            raise no_maximum(
                f"there is separation: a rule in {running} separates some 0s or 1s from the rest, "
                "so the estimate is infinite"
            )
        z += step / max(change, 1.0)
        if change < 1e-7:
            break
    return np.asarray(transform @ z)


def sandwich(curvature: Array, score_covariance: Array) -> Array:
    transform, is_flat = whitening(curvature)
    inverse = transform @ transform.T
    variances = np.diag(inverse @ score_covariance @ inverse)
    if not (is_known := (variances > 0) & ~is_flat).all():
        _warn(
            "the frames are too few or too small for a sandwich standard error, so it is NaN",
            DiagnosticWarning,
        )
    return np.sqrt(np.where(is_known, variances, np.nan))


def stretch_for(curvature: Array, score_covariance: Array) -> Array:
    """`C` with `C' H C = H J^-1 H`, after Ribatet, Cooley and Davison.

    It is the square root of `J^-1 H`, the one choice that the units of the features do not change.
    """
    transform, is_flat = whitening(curvature)
    ratios, rotation = np.linalg.eigh(transform.T @ score_covariance @ transform)
    if is_flat.any() or ratios.min() < 1e-8:
        raise ValueError(
            "the frames are too few or too small for an adjustment: the estimated covariance of "
            "the score is not positive definite"
        )
    axes = transform @ rotation
    return np.asarray(axes / np.sqrt(ratios) @ axes.T @ curvature)
