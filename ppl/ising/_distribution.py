"""The distribution to observe a frame from."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.distributions import Distribution, Rng, Support
from ppl.errors import ModelError
from ppl.ising._frames import Frames, is_batch
from ppl.ising._gibbs import SWEEPS
from ppl.numerics import Array, Pseudo, prepared
from ppl.tasks import current_task


class PseudoLikelihood(Distribution[Any]):
    """It is no normalised density, so the evidence of a model that uses it is a pseudo-evidence."""

    support = Support(0, 1, discrete=True)
    # For one that was pickled without it.
    _sweeps = SWEEPS

    def __init__(
        self, field: Any, theta: Any, x: Any, where: Any, offset: Any, sweeps: int
    ) -> None:
        self._field, self._theta, self._x = field, theta, x
        self._where, self._offset, self._sweeps = where, offset, sweeps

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
        return self._draw(rng, shape, None)

    def _draw_missing(self, rng: Rng, x: Array, missing: NDArray[np.bool_]) -> Any:
        """The gaps are drawn given the other nodes."""
        return np.where(missing, self._draw(rng, x.shape, x), x)

    def _draw(self, rng: Rng, shape: tuple[int, ...], given: Array | None) -> NDArray[np.bool_]:
        field, graph = self._field, self._field.graph
        if self._where is not None and (
            given is None or not Frames(given, self._where, graph).picks_all_gaps()
        ):
            raise ModelError(
                "a frame cannot be drawn under `where`, as the other nodes have no distribution. "
                "Only its gaps can, if `where` picks them all"
            )
        seed, x = int(rng.uniform() * 2**53), self._x
        if shape:
            x = field._as_covariates(x, shape[0] if is_batch(shape, graph, "the frame") else 1)
        frames: NDArray[np.bool_] = field._draw(
            self._theta, x, seed, self._sweeps, self._offset, given
        )
        return frames.reshape(shape or frames.shape)

    def _count_missing(self, x: Any) -> int:
        return int(prepared(_nans_in, x)[0, 0])

    def _log_prob_of_present(self, x: Array, missing: NDArray[np.bool_]) -> float:
        return self.log_prob(x)


def note_pseudo_likelihood(kind: Pseudo) -> None:
    """So that a result can say what its evidence is, also where `log_pl` went into a `factor`."""
    if run := getattr(current_task(), "_attachment", None):
        run.common.pseudo |= kind


def _nans_in(frame: Array) -> Array:
    return np.array([[np.isnan(frame).sum()]], float)
