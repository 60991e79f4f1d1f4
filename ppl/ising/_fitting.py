"""What the two fits share: their options, and the run of the optimiser."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ppl._checks import check_count
from ppl._progress import progress_bar
from ppl.errors import DiagnosticWarning, _warn
from ppl.ising._numbers import as_floats
from ppl.numerics import Array

STEPS = 1000
# Both fits work in units of about one standard error, where a gradient is also a distance.
TOLERANCE, CLOSE_ENOUGH = 1e-6, 1e-2
_SCALES = 1e-100, 1e100


class Search:
    """The options of a fit, checked before any work is done."""

    def __init__(
        self, size: int, prior_scale: ArrayLike | None, max_steps: int, progress: bool | None
    ) -> None:
        self._max_steps, self._progress = check_count("max_steps", max_steps, 10**9), progress
        self.has_prior, self.precision = prior_scale is not None, np.zeros(())
        if prior_scale is not None:
            scale = as_floats(prior_scale, "prior_scale")
            if scale.shape not in ((), (size,)):
                raise ValueError(
                    f"prior_scale must be a number or have the shape of theta, ({size},); got "
                    f"shape {scale.shape}"
                )
            if (bad := scale[~((_SCALES[0] <= scale) & (scale <= _SCALES[1]))]).size:
                raise ValueError(f"prior_scale must be positive and finite, got {bad[0]}")
            self.precision = scale**-2.0

    def minimise(
        self,
        loss: Callable[[Array], tuple[float, Array]],
        start: Array,
        method: str,
        options: dict[str, float],
        curvature: Callable[[Array], Array] | None = None,
    ) -> tuple[Array, bool]:
        """The point reached, and whether it is the minimum."""
        import scipy.optimize

        with progress_bar(self._progress, "fit") as count_steps:

            def count(intermediate_result: Any) -> None:
                count_steps(1)

            options = options | {"maxiter": self._max_steps, "gtol": TOLERANCE}
            found = scipy.optimize.minimize(
                loss,
                start,
                method=method,
                jac=True,
                hess=curvature,
                callback=count,
                options=options,
            )
        # SciPy calls it a failure when rounding ends the search, however close that was.
        distance, is_cut_short = np.abs(found.jac).max(), found.nit >= self._max_steps
        if distance <= (TOLERANCE if is_cut_short else CLOSE_ENOUGH):
            return found.x, True
        _warn(
            f"the fit did not converge in {found.nit:,} steps: its scaled gradient is still "
            f"{distance:.2g}. {'Raise max_steps, or pass' if is_cut_short else 'Pass'} a "
            f"{'smaller ' * self.has_prior}prior_scale",
            DiagnosticWarning,
        )
        return found.x, False


def no_maximum(cause: str) -> ValueError:
    return ValueError(f"the pseudo-likelihood has no single maximum: {cause}; pass prior_scale")


def whitening(curvature: Array) -> tuple[Array, NDArray[np.bool_]]:
    """`T` with `T' curvature T = I`, and a mask of the parameters that have a flat direction."""
    scale = np.sqrt(np.where(np.diag(curvature) > 0, np.diag(curvature), 1.0))
    values, vectors = np.linalg.eigh(curvature / np.outer(scale, scale))
    is_flat = values < 1e-13 * len(values)
    transform = vectors[:, ~is_flat] / np.sqrt(values[~is_flat]) / scale[:, None]
    return transform, np.linalg.norm(vectors[:, is_flat], axis=1) > 1e-4


def common_axes(curvature: Array, score_covariance: Array) -> tuple[Array, Array]:
    """Axes in which the first is the identity and the second is diagonal; and that diagonal."""
    transform, is_flat = whitening(curvature)
    if is_flat.any():
        return np.eye(len(is_flat)), np.zeros(len(is_flat))
    ratios, rotation = np.linalg.eigh(transform.T @ score_covariance @ transform)
    return transform @ rotation, ratios


def listed(names: list[str], count: int = 0) -> str:
    """The names may be the first six of a larger `count`."""
    count = count or len(names)
    shown = names if count <= 6 else [*names[:5], f"{count - 5:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def require_data(has_scored_nodes: bool) -> None:
    if not has_scored_nodes:
        raise ValueError(
            "there is nothing to fit: there is no frame, or `where` picks no node, or every node "
            "is a gap or has one as a neighbour"
        )
