"""The fit of `Autologistic`: a logistic regression on the distinct rows of its design."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_expit

from ppl.errors import DiagnosticWarning, _warn
from ppl.ising._fitting import Search, common_axes, listed, no_maximum, whitening
from ppl.ising._jit import exp_of_minus, kernel
from ppl.numerics import Array

_MOST_NEWTON_STEPS = 100
# Few enough to stay in the cache.
_CELLS_AT_ONCE = 100_000
# Where the model is right, the variance of the score is near the curvature or above it.
_LEAST_RATIO = 0.1
_DOUBT = (
    "the scores of neighbours cancel, so their covariance is not safely positive definite: the "
    "frames are too few or too small, or the model does not fit them. Check the intervals by "
    "fitting frames from `simulate`"
)


class Fit(NamedTuple):
    theta: Array
    # Without the penalty of a prior.
    log_pl: float
    # By sandwich, which allows for the dependence between neighbours; NaN where that fails.
    stderr: Array
    covariance: Array


class Regression(NamedTuple):
    """Each row has the log odds `base + design @ theta`, and counts of 0s and of 1s."""

    design: Array
    base: Array
    zeros: Array
    ones: Array

    def only(self, rows: NDArray[np.bool_]) -> "Regression":
        return Regression(*(part[rows] for part in self))

    def value_and_grad(self, theta: Array) -> tuple[float, Array]:
        eta = self.base + self.design @ theta
        value = self.ones @ log_expit(eta) + self.zeros @ log_expit(-eta)
        return float(value), (self.ones * expit(-eta) - self.zeros * expit(eta)) @ self.design

    def slopes(self, thetas: Array) -> Array:
        """The gradient at each row of `thetas`."""
        totals, gradients = self.zeros + self.ones, np.empty(thetas.shape)
        step = max(_CELLS_AT_ONCE // max(len(totals), 1), 1)
        for rows in (slice(first, first + step) for first in range(0, len(thetas), step)):
            eta = thetas[rows] @ self.design.T
            _to_residuals(eta, self.base, totals, np.ascontiguousarray(self.ones))
            gradients[rows] = eta @ self.design
        return gradients

    def curvature(self, theta: Array) -> Array:
        eta = self.base + self.design @ theta
        weights = (self.zeros + self.ones) * expit(eta) * expit(-eta)
        return np.asarray(self.design.T @ (weights[:, None] * self.design))


@kernel()
def _to_residuals(eta: Array, base: Array, totals: Array, ones: Array) -> None:
    for k in range(len(eta)):
        row = eta[k]
        for i in range(len(row)):
            odds = row[i] + base[i]
            small = exp_of_minus(abs(odds))
            row[i] = ones[i] - totals[i] * (1.0 if odds > 0.0 else small) / (1.0 + small)


def maximise(data: Regression, names: list[str], search: Search) -> Array:
    if not (search.has_prior or (data.zeros.any() and data.ones.any())):
        raise no_maximum("the scored nodes do not include both a 0 and a 1, which is separation")
    prior = search.precision * np.eye(len(names))
    at_even_odds = data._replace(base=np.zeros_like(data.base)).curvature(np.zeros(len(names)))
    transform, is_flat = whitening(at_even_odds + prior)
    if is_flat.any():
        cause, cure = (
            ("their terms are collinear", "drop or centre one")
            if is_flat.sum() > 1
            else ("its term is always 0", "drop it")
        )
        raise ValueError(
            f"the data cannot identify {listed(np.array(names)[is_flat].tolist())}, as {cause} "
            f"over the scored nodes; {cure}, or pass a {'smaller ' * search.has_prior}prior_scale"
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
    if not has_converged:
        return np.asarray(transform @ z)
    # Newton's steps gain the last digits. Under separation they move some log odds by 1 for ever.
    for turn in range(_MOST_NEWTON_STEPS):
        step = np.linalg.lstsq(curvature(z), -loss(z)[1])[0]
        changes = np.abs(white.design @ step)
        if (change := changes.max(initial=0.0)) < 1e-6:
            return np.asarray(transform @ (z + step))
        if change > 0.5 and not turn:
            # They do so for a long time at an outlying feature too. Then the other rows decide.
            try:
                theta = maximise(data.only(changes < 0.01), names, search)
            except ValueError:
                if not search.has_prior:
                    raise _separation(data, transform @ step, names) from None
            else:
                if data.only(changes >= 0.01).value_and_grad(theta)[0] > -1e-12:
                    return theta
        z += step / max(change, 1.0)
    _warn(
        "the fit did not converge: look for an outlier, or pass a smaller prior_scale",
        DiagnosticWarning,
    )
    return np.asarray(transform @ z)


def _separation(data: Regression, direction: Array, names: list[str]) -> ValueError:
    effects = np.abs(direction) * np.abs(data.design).max(axis=0)
    running = listed(np.array(names)[effects > 0.01 * effects.max()].tolist())
    return no_maximum(
        f"there is separation: a rule in {running} separates some 0s or 1s from the rest, so the "
        "estimate is infinite"
    )


def sandwich(curvature: Array, score_covariance: Array) -> tuple[Array, Array]:
    """The standard errors and the covariance."""
    axes, ratios = common_axes(curvature, score_covariance)
    if ratios.min() < _LEAST_RATIO:
        _warn(f"the sandwich standard errors may be too small, or NaN: {_DOUBT}", DiagnosticWarning)
    covariance = axes * ratios @ axes.T
    variances = np.diag(covariance)
    return np.sqrt(np.where(variances > 0, variances, np.nan)), (covariance + covariance.T) / 2


def stretch_for(curvature: Array, score_covariance: Array) -> Array:
    """`C` with `C' H C = H J^-1 H`, after Ribatet, Cooley and Davison.

    It is the square root of `J^-1 H`, the one choice that the units of the features do not change.
    """
    axes, ratios = common_axes(curvature, score_covariance)
    if ratios.min() < 1e-8:
        raise ValueError(f"there is no adjustment for these data: {_DOUBT}")
    if ratios.min() < _LEAST_RATIO:
        _warn(f"the adjusted posterior may be too narrow: {_DOUBT}", DiagnosticWarning)
    return np.asarray(axes / np.sqrt(ratios) @ axes.T @ curvature)
