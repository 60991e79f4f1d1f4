"""What the two models share: argument checks, and the distribution to observe a frame from."""

import abc
import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ppl.distributions import Distribution, Support
from ppl.errors import ModelError
from ppl.ising._frames import as_input
from ppl.ising._graph import Graph
from ppl.numerics import Array
from ppl.numerics._forms import compiled_form_of, parameter, prepared


class Field(abc.ABC):
    """A pseudo-likelihood with a flat vector `theta` of length `size`. It never changes."""

    def __init__(self, graph: Graph, size: int, covariates: int) -> None:
        self._graph, self._size, self._covariates = graph, size, covariates

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def size(self) -> int:
        return self._size

    def log_pl(
        self,
        theta: ArrayLike,
        y: ArrayLike,
        x: ArrayLike | None = None,
        *,
        where: ArrayLike | None = None,
    ) -> float:
        """The log pseudo-likelihood of a frame, flat or grid-shaped, or the sum over a batch.

        `x` holds the frame's covariates. `where` picks the nodes that are scored; the others still
        act as neighbours.
        """
        return _finite(self._evaluate(self._as_theta(theta), y, x, where, None))

    def value_and_grad(
        self,
        theta: ArrayLike,
        y: ArrayLike,
        x: ArrayLike | None = None,
        *,
        where: ArrayLike | None = None,
        out: Array | None = None,
    ) -> tuple[float, Array]:
        """`log_pl` and its gradient, in one pass. The gradient is written to `out`, if given."""
        theta = self._as_theta(theta)
        if out is None:
            out = np.empty(self._size)
        elif not (
            isinstance(out, np.ndarray)
            and out.dtype == np.float64
            and out.shape == theta.shape
            and out.flags.c_contiguous
            and out.flags.writeable
        ):
            raise ValueError(
                f"out must be a writable, contiguous float64 array of shape {theta.shape}"
            )
        elif np.may_share_memory(out, theta):
            raise ValueError("out must not overlap theta")
        return _finite(self._evaluate(theta, y, x, where, out)), out

    def __call__(
        self, theta: ArrayLike, x: ArrayLike | None = None, *, where: ArrayLike | None = None
    ) -> Distribution[Any]:
        """The distribution to observe a frame from: `observe(field(theta), y)`."""
        return PseudoLikelihood(self, self._as_theta(_settled(theta)), _settled(x), _settled(where))

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @abc.abstractmethod
    def _evaluate(self, theta: Array, y: Any, x: Any, where: Any, gradient: Array | None) -> float:
        """The value; `gradient`, if given, is overwritten."""

    @abc.abstractmethod
    def _compiled_log_pl(self, theta: Any, y: Any, x: Any, where: Any) -> float:
        """The value, as compiled models work it out for one particle."""

    def _as_theta(self, theta: ArrayLike) -> Array:
        array = np.asarray(theta, np.float64, order="C")
        if array.shape != (self._size,):
            raise ValueError(
                f"theta must have shape ({self._size},) for this model, got {array.shape}"
            )
        return as_input(array)

    def _as_covariates(self, x: Any, frames: int) -> Array:
        """One row for all frames, or one for each."""
        count = self._covariates
        if x is None and count:
            raise ValueError(f"this model has {count} covariates, so it needs x")
        array = np.array(() if x is None else x, np.float64, order="C", ndmin=1)
        if count == 1 and array.shape == (frames,):
            array = array[:, None]
        if array.shape != (count,) and array.shape != (frames, count):
            raise ValueError(
                f"x must have shape ({count},) or ({frames}, {count}), got {array.shape}"
            )
        return array


class PseudoLikelihood(Distribution[Any]):
    """It is no normalised density, so the evidence of a model that uses it is a pseudo-evidence."""

    support = Support(0, 1, discrete=True)

    def __init__(self, field: Field, theta: Array, x: Any, where: Any) -> None:
        self._field, self._theta, self._x, self._where = field, theta, x, where

    def log_prob(self, x: Any) -> float:
        return self._field._evaluate(self._theta, x, self._x, self._where, None)

    def grad_params(self, x: Any) -> tuple[Array]:
        return (self._field.value_and_grad(self._theta, x, self._x, where=self._where)[1],)

    def _count_missing(self, x: Any) -> int:
        return int(prepared(_nans_in, x)[0, 0])

    def _log_prob_of_present(self, x: Array, missing: NDArray[np.bool_]) -> float:
        raise ModelError(
            "the frame must hold only 0 and 1, but has NaN. A node is a neighbour even if it is "
            "not scored: give it a value, and leave it out with `where`"
        )


@compiled_form_of(Field.__call__)
def _compiled_call(field: Field, theta: Any, x: Any = None, *, where: Any = None) -> Any:
    vector = parameter(theta)
    if np.ndim(vector) != 1 or len(vector) != field._size:
        raise ValueError
    return PseudoLikelihood(field, vector, x if x is None else parameter(x), where)


@compiled_form_of(PseudoLikelihood.log_prob)
def _compiled_log_prob(dist: PseudoLikelihood, x: Any) -> float:
    return dist._field._compiled_log_pl(dist._theta, x, dist._x, dist._where)


@compiled_form_of(Field.log_pl)
def _compiled_log_pl(
    field: Field, theta: Any, y: Any, x: Any = None, *, where: Any = None
) -> float:
    value = field(theta, x, where=where).log_prob(y)
    if not math.isfinite(value):
        raise ValueError
    return value


def log1p_exp_of_minus(a: float) -> float:
    """For compiled forms. It vectorises, as `log1p` would not; the quotient undoes the rounding."""
    small = math.exp(-a)
    rounded = 1.0 + small
    return math.log(rounded) + (small - (rounded - 1.0)) / rounded


def require_graph(graph: object) -> Graph:
    if not isinstance(graph, Graph):
        raise TypeError(f"expected a Graph, such as Graph.grid(rows, cols); got {graph!r}")
    return graph


def _nans_in(frame: Array) -> Array:
    return np.array([[np.isnan(frame).sum()]], float)


def _settled(value: Any) -> Any:
    """A distribution must not follow later writes to its parameters."""
    return value.copy() if isinstance(value, np.ndarray) and value.flags.writeable else value


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise ValueError(
            "the log odds are not finite: theta or x holds NaN, inf or an enormous value"
        )
    return value
