"""The model with one bias and one coupling for the whole graph."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from ppl.errors import DiagnosticWarning, _warn
from ppl.ising import _kernels
from ppl.ising._field import Field, log1p_exp_of_minus, require_graph
from ppl.ising._frames import ScoredFrames
from ppl.ising._graph import Graph
from ppl.numerics import Array
from ppl.numerics._forms import prepared

_MOST_NEWTON_STEPS = 200


class Fit(NamedTuple):
    theta: Array
    # Without the penalty of a prior.
    log_pl: float
    # By sandwich, which allows for the dependence between neighbours; NaN where that fails.
    stderr: Array


class Autologistic(Field):
    """`theta = (bias, coupling)`, and `eta_i = bias + coupling * (sum of the neighbours of i)`.

    Nodes with the same neighbour sum have the same log odds, so a frame reduces to a few counts.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__(require_graph(graph), size=2, covariates=0)
        self._most_neighbours = int(np.diff(graph._adjacency[0]).max())

    def fit(
        self,
        y: ArrayLike,
        x: ArrayLike | None = None,
        *,
        where: ArrayLike | None = None,
        prior_scale: float | None = None,
    ) -> Fit:
        """Maximise the pseudo-likelihood, times a `Normal(0, prior_scale)` prior if given."""
        if prior_scale is not None and not 0 < prior_scale < np.inf:
            raise ValueError(f"prior_scale must be positive and finite, got {prior_scale}")
        counts = self._counts(y, x, where)
        if prior_scale is None:
            _require_maximum(counts)
        precision = 0.0 if prior_scale is None else prior_scale**-2.0
        theta = _maximise(counts, precision)
        inverse = np.linalg.inv(_curvature(counts, theta, precision))
        variances = np.diag(inverse @ self._score_covariance(theta, y, where) @ inverse)
        if not (variances > 0).all():
            _warn(
                "the frames are too few or too small for a sandwich standard error, so it is NaN",
                DiagnosticWarning,
            )
        return Fit(
            theta,
            _kernels.tied_value(counts, *theta)[0],
            np.sqrt(np.where(variances > 0, variances, np.nan)),
        )

    def __repr__(self) -> str:
        return f"Autologistic({self._graph!r})"

    def _evaluate(self, theta: Array, y: Any, x: Any, where: Any, gradient: Array | None) -> float:
        value, *derivatives = _kernels.tied_value(self._counts(y, x, where), theta[0], theta[1])
        if gradient is not None:
            gradient[:] = derivatives
        return value

    def _compiled_log_pl(self, theta: Any, y: Any, x: Any, where: Any) -> float:
        value, rows = 0.0, prepared(Autologistic._distinct_rows, self, y, x, where)
        for row in rows:
            eta = theta[0] + theta[1] * row[0]
            wrong = row[1] if eta > 0.0 else row[2]
            value -= wrong * abs(eta) + (row[1] + row[2]) * log1p_exp_of_minus(abs(eta))
        return value

    def _distinct_rows(self, y: Any, x: Any, where: Any) -> Array:
        """Each neighbour sum that occurs, with its numbers of 0s and of 1s."""
        counts = self._counts(y, x, where)
        sums = np.flatnonzero(counts.sum(axis=1))
        return np.column_stack([sums, counts[sums]])

    def _counts(self, y: Any, x: Any, where: Any) -> Array:
        if x is not None:
            raise ValueError("this model has no covariates, so it takes no x")
        starts, neighbours, _ = self._graph._adjacency
        counts = np.zeros((self._most_neighbours + 1, 2))
        for frame, scored in ScoredFrames(y, where, self._graph):
            _kernels.add_counts(
                counts, _kernels.neighbour_sums(frame, starts, neighbours), frame, scored
            )
        return counts

    def _score_covariance(self, theta: Array, y: Any, where: Any) -> Array:
        """The scores of two nodes are uncorrelated unless they are neighbours."""
        starts, neighbours, _ = self._graph._adjacency
        first, second = self._graph.edges.T
        total = np.zeros((2, 2))
        for frame, scored in ScoredFrames(y, where, self._graph):
            design = _design(_kernels.neighbour_sums(frame, starts, neighbours))
            scores = design * (scored * (frame - expit(design @ theta)))[:, None]
            across = scores[first].T @ scores[second]
            total += scores.T @ scores + across + across.T
        return total


def _design(sums: Any) -> Array:
    return np.column_stack([np.ones(len(sums)), sums])


def _curvature(counts: Array, theta: Array, precision: float) -> Array:
    design = _design(np.arange(len(counts)))
    eta = design @ theta
    weights = counts.sum(axis=1) * expit(eta) * expit(-eta)
    return np.asarray(design.T @ (weights[:, None] * design) + precision * np.eye(2))


def _maximise(counts: Array, precision: float) -> Array:
    """Newton's method on a concave function, with the step halved until it does not overshoot."""

    def slope(theta: Array) -> Array:
        return np.asarray(np.array(_kernels.tied_value(counts, *theta)[1:]) - precision * theta)

    theta: Array = np.zeros(2)
    for _ in range(_MOST_NEWTON_STEPS):
        step = np.linalg.solve(_curvature(counts, theta, precision), slope(theta))
        while np.abs(step).max() > 1e-10 and slope(theta + step) @ step < 0:
            step /= 2
        theta += step
        if np.abs(step).max() <= 1e-10:
            return theta
    raise ValueError("the fit did not converge; pass a smaller prior_scale")


def _require_maximum(counts: Array) -> None:
    with_zero, with_one = np.flatnonzero(counts[:, 0]), np.flatnonzero(counts[:, 1])
    if not (len(with_zero) and len(with_one)):
        cause = "the scored nodes do not include both a 0 and a 1"
    elif len({*with_zero, *with_one}) == 1:
        cause = (
            "all scored nodes have the same neighbour sum, which leaves the coupling unidentified"
        )
    elif with_zero.max() <= with_one.min() or with_one.max() <= with_zero.min():
        cause = "the neighbour sum separates the 0s from the 1s"
    else:
        return
    raise ValueError(f"the pseudo-likelihood has no single maximum: {cause}; pass prior_scale")
