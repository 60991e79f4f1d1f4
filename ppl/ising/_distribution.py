"""The distribution to observe a frame from, and what the models' compiled forms share."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.distributions import Distribution, Support
from ppl.distributions._base import Rng
from ppl.errors import ModelError
from ppl.ising._frames import is_batch
from ppl.numerics import Array
from ppl.numerics._forms import compiled_form_of, prepared
from ppl.tasks._worker import current_task

# For features, covariates and offsets. A fit takes the fourth power of a covariate.
LARGEST = 1e50


class PseudoLikelihood(Distribution[Any]):
    """It is no normalised density, so the evidence of a model that uses it is a pseudo-evidence."""

    support = Support(0, 1, discrete=True)

    def __init__(self, field: Any, theta: Any, x: Any, where: Any, offset: Any) -> None:
        self._field, self._theta, self._x = field, theta, x
        self._where, self._offset = where, offset

    def log_prob(self, x: Any) -> float:
        return float(
            self._field.log_pl(self._theta, x, self._x, where=self._where, offset=self._offset)
        )

    def grad_params(self, x: Any) -> tuple[Any]:
        _, gradient = self._field.value_and_grad(
            self._theta, x, self._x, where=self._where, offset=self._offset
        )
        return (gradient,)

    def _arguments(self) -> tuple[Any, ...]:
        return (self._theta,)

    def _grad_params_by_row(self, x: Any) -> Callable[..., tuple[Array, ...]]:
        gradients = self._field._gradients_on(x, self._x, self._where, self._offset)
        return lambda thetas: (gradients(thetas),)

    def _draw_like(self, rng: Rng, shape: tuple[int, ...]) -> NDArray[np.bool_]:
        if self._where is not None:
            raise ModelError(
                "a frame cannot be drawn under `where`, as the other nodes have no distribution"
            )
        field, graph = self._field, self._field.graph
        seed, x = int(rng.uniform() * 2**53), self._x
        if shape:
            x = field._as_covariates(x, shape[0] if is_batch(shape, graph, "the frame") else 1)
        frames: NDArray[np.bool_] = field.simulate(self._theta, x, seed=seed, offset=self._offset)
        return frames.reshape(shape or frames.shape)

    def _count_missing(self, x: Any) -> int:
        return int(prepared(_nans_in, x)[0, 0])

    def _log_prob_of_present(self, x: Array, missing: NDArray[np.bool_]) -> float:
        raise ModelError(
            "the frame must hold only 0 and 1, but has NaN. A node is a neighbour even if it is "
            "not scored: give it a value, and leave it out with `where`"
        )


def note_pseudo_likelihood() -> None:
    """So that a result can say what its evidence is, also where `log_pl` went into a `factor`."""
    if run := getattr(current_task(), "_attachment", None):
        run.ledger.has_pseudo_likelihood = True


@compiled_form_of(PseudoLikelihood.log_prob)
def _compiled_log_prob(dist: PseudoLikelihood, x: Any) -> float:
    value: float = dist._field._compiled_log_pl(dist._theta, x, dist._x, dist._where, dist._offset)
    if dist._x is not None and not np.all(np.abs(dist._x) < LARGEST):
        raise ValueError
    if not (math.isfinite(value) and np.all(np.abs(dist._offset) < LARGEST)):
        raise ValueError
    return value


def flat_covariates(x: Any, count: int, frames: Any) -> tuple[Any, int]:
    """For compiled forms: the elements of `x`, and how far apart those of two frames are."""
    if x is None:
        if count:
            raise ValueError
        return np.zeros(1), 0
    if np.ndim(x) == 0:
        if count != 1:
            raise ValueError
        return np.array([x]), 0
    if np.ndim(x) == 1:
        if len(x) != count and (count != 1 or len(x) != frames):
            raise ValueError
        return x, int(len(x) != count)
    if np.ndim(x) > 2 or len(x) != frames or np.shape(x)[1] != count:
        raise ValueError
    return np.ravel(x), count


def offset_at(offset: Any, node: int) -> float:
    """For compiled forms."""
    return float(np.ravel(offset)[node] if np.ndim(offset) else offset)


def log1p_exp_of_minus(a: float) -> float:
    """For compiled forms. It vectorises, as `log1p` would not; the quotient undoes the rounding."""
    small = math.exp(-a)
    rounded = 1.0 + small
    return math.log(rounded) + (small - (rounded - 1.0)) / rounded


def _nans_in(frame: Array) -> Array:
    return np.array([[np.isnan(frame).sum()]], float)
