"""What the two models share: their public methods, and the checks of their arguments."""

import abc
import copy
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ppl._checks import check_count, check_threads
from ppl.distributions import Distribution
from ppl.ising._device import Device, Part, device_of, evaluate_on, working_on
from ppl.ising._distribution import PseudoLikelihood, note_pseudo_likelihood
from ppl.ising._frames import Frames, as_input
from ppl.ising._gibbs import SWEEPS, LogOdds, draw_frame
from ppl.ising._graph import Graph
from ppl.ising._numbers import as_floats, first_unusable
from ppl.ising._offsets import NO_OFFSETS, Offsets, require_offsets_for
from ppl.numerics import Array, Pseudo, derive_key, key_from_seed, usable_cores

_MOST_SWEEPS = 1_000_000_000
NO_GRADIENT = np.empty(0)


class Field(abc.ABC):
    """A pseudo-likelihood with a flat vector `theta` of length `size`. It never changes."""

    _pseudo: Pseudo

    def __init__(self, graph: Graph, size: int, covariates: int, threads: int | None) -> None:
        self._graph, self._size, self._covariates = graph, size, covariates
        self._threads = check_threads(threads)

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def size(self) -> int:
        return self._size

    def _definition(self) -> tuple[Any, ...]:
        """All that its values depend on, for a save file to know it by."""
        return self._graph, self._size, self._covariates

    def log_pl(
        self, theta: Any, y: Any, x: Any = None, *, where: Any = None, offset: Any = 0
    ) -> Any:
        """The log pseudo-likelihood of a frame (flat, grid-shaped or sparse), or a batch's sum.

        `x` holds the frame's covariates. `where` picks the nodes that are scored; the others still
        act as neighbours. A node that is NaN or masked is not scored, and nor are its neighbours.
        `offset` is added to `h`: a number, or in any form of `y`, for all frames or for each. The
        result is a float, or for arrays of another library an array on their device.
        """
        return self._score(theta, y, x, where, offset, None, wants_gradient=False)[0]

    def value_and_grad(
        self,
        theta: Any,
        y: Any,
        x: Any = None,
        *,
        where: Any = None,
        offset: Any = 0,
        out: Any = None,
    ) -> tuple[Any, Any]:
        """`log_pl` and its gradient, in one pass. The gradient is written to `out`, if given."""
        return self._score(theta, y, x, where, offset, out, wants_gradient=True)

    def __call__(
        self, theta: Any, x: Any = None, *, where: Any = None, offset: Any = 0, sweeps: int = SWEEPS
    ) -> Distribution[Any]:
        """The distribution to observe a frame from: `observe(field(theta), y)`.

        A frame that `simulate` or `predict` draws from it takes `sweeps` of Gibbs sampling.
        """
        if hasattr(theta, "shape"):
            self._check_theta(theta.shape)
        else:
            theta = tuple(self._as_theta(theta).tolist())  # Unlike an array, it goes on any device.
        theta, x, where, offset = map(_settled, (theta, x, where, offset))
        return PseudoLikelihood(self, theta, x, where, offset, sweeps)

    def simulate(
        self,
        theta: ArrayLike,
        x: Any = None,
        *,
        seed: int | None = None,
        sweeps: int = SWEEPS,
        offset: Any = 0,
    ) -> NDArray[np.bool_]:
        """A frame, after `sweeps` of Gibbs sampling.

        It is a batch if `x`, `offset` or the features are given for each frame.
        """
        return self._draw(theta, x, seed, sweeps, offset, None)

    def _draw(
        self, theta: Any, x: Any, seed: int | None, sweeps: int, offset: Any, given: Array | None
    ) -> NDArray[np.bool_]:
        """The nodes that are not NaN in the `given` frames keep their values."""
        key, sweeps = key_from_seed(seed), check_count("sweeps", sweeps, _MOST_SWEEPS)
        vector, offsets, count = self._as_theta(theta), self._as_offsets(offset), self._own_frames()
        if np.ndim(x) == 2 or (self._covariates == 1 and np.size(x) != 1):
            count = len(x)
        elif count is None and offsets.is_batch:
            count = offsets.count
        rows = self._as_covariates(x, 1 if count is None else count)
        self._require_count(len(rows))
        require_offsets_for(len(rows), offsets.count)
        frames = np.empty((len(rows), *self._graph._frame_shape), np.bool_)
        for index, row in enumerate(rows):
            held = None if given is None else given.reshape(len(rows), -1)[index]
            for name, gaps in self._gaps(offsets, slice(index, index + 1)):
                _require_held(name, gaps[0], held, index)
            with np.errstate(all="ignore"):
                odds = self._log_odds(vector, row, offsets.row(index), index)
                require_finite(odds.fields.sum() + odds.couplings.sum())
            if held is not None:
                odds = odds.given(held)
            frames[index].flat = draw_frame(
                self._graph, odds, derive_key(key, "frame", index), sweeps
            )
        return frames[0] if count is None else frames

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @abc.abstractmethod
    def _evaluate(
        self, theta: Array, frames: Frames, x: Array, offsets: Offsets, gradient: Array
    ) -> float:
        """The value. `x` has a row for each frame. Unless `gradient` is empty, it is set."""

    @abc.abstractmethod
    def _evaluate_on(
        self, on: Device, theta: Any, part: Part, wants_gradient: bool
    ) -> tuple[Any, Any]:
        """The value and the gradient, from a device's arrays."""

    @abc.abstractmethod
    def _compiled_log_pl(self, theta: Any, y: Any, x: Any, where: Any, offset: Any) -> float:
        """The value, as compiled models work it out for one particle."""

    @abc.abstractmethod
    def _log_odds(self, theta: Array, x: Array, offset: Array, frame: int) -> LogOdds: ...

    def _own_frames(self) -> int | None:
        """The number of frames, if the model has features for each."""
        return None

    def _require_count(self, frames: int) -> None:
        if (count := self._own_frames()) is not None and count != frames:
            raise ValueError(
                f"the features are those of {count} frames, but are used for {frames}; give all "
                "those frames as one batch, or make an Autologistic for each part"
            )

    def _gaps(self, offsets: Offsets, frames: slice) -> list[tuple[str, NDArray[np.bool_]]]:
        """What has gaps, and where they are in those frames."""
        return [("offset", offsets.gaps(frames))] if offsets.has_gaps else []

    def _as_frames(self, y: Any, where: Any) -> Frames:
        return Frames(y, where, self._graph)

    def _as_data(self, y: Any, x: Any, where: Any, offset: Any) -> tuple[Frames, Array, Offsets]:
        frames = self._as_frames(y, where)
        rows = self._as_covariates(x, frames.count)
        return frames, rows, self._as_offsets(offset).suited_to(frames)

    def _score(
        self, theta: Any, y: Any, x: Any, where: Any, offset: Any, out: Any, wants_gradient: bool
    ) -> tuple[Any, Any]:
        note_pseudo_likelihood(self._pseudo)
        if on := device_of(theta=theta, y=y, x=x, where=where, offset=offset, out=out):
            with working_on(on):
                return evaluate_on(on, self, theta, y, x, where, offset, out, wants_gradient)
        theta, data = self._as_theta(theta), self._as_data(y, x, where, offset)
        gradient = _as_output(out, theta) if wants_gradient else NO_GRADIENT
        return require_finite(self._evaluate(theta, *data, gradient)), gradient

    def _gradients_on(self, y: Any, x: Any, where: Any, offset: Any) -> Callable[[Array], Array]:
        """A function from rows of `theta` to rows of the gradient on these data."""
        return lambda thetas: np.array(
            [self.value_and_grad(theta, y, x, where=where, offset=offset)[1] for theta in thetas]
        )

    def _team(self, shares: int) -> int:
        """The number of threads, for work that is worth splitting into that many shares."""
        return 1 if shares < 2 else min(shares, self._threads or usable_cores())

    def _as_theta(self, theta: ArrayLike) -> Array:
        array = as_floats(theta, "theta")
        self._check_theta(array.shape)
        return as_input(array)

    def _as_covariates(self, x: Any, frames: int) -> Array:
        """A row for each frame."""
        array = None if x is None else as_floats(x, "x")
        shape = self._covariate_shape(None if array is None else array.shape, frames)
        rows = as_input(np.empty(shape) if array is None else array.reshape(shape))
        if (bad := first_unusable(rows)) >= 0:
            frame, covariate = divmod(bad, shape[1])
            shown = str(rows[frame, covariate]).replace("nan", "NaN")
            raise ValueError(
                f"x is not finite, or enormous: covariate {covariate} of frame {frame} is {shown}"
            )
        return rows if shape[0] == frames else np.broadcast_to(rows, (frames, shape[1]))

    def _as_offsets(self, offset: Any) -> Offsets:
        is_zero = type(offset) in (int, float) and not offset
        return NO_OFFSETS if is_zero else Offsets(offset, self._graph)

    def _check_theta(self, shape: tuple[int, ...]) -> None:
        if shape != (self._size,):
            raise ValueError(f"theta must have shape ({self._size},) for this model, got {shape}")

    def _covariate_shape(self, shape: tuple[int, ...] | None, frames: int) -> tuple[int, int]:
        """As a matrix, with one row for all frames or one for each."""
        count = self._covariates
        if shape is None and count:
            raise ValueError(f"this model has {count} covariates, so it needs x")
        if shape is None or shape == (count,) or (count == 1 and not shape):
            return 1, count
        if shape == (frames, count) or (count == 1 and shape == (frames,)):
            return frames, count
        is_by_node = shape[:1] == (self._graph.n_nodes,)
        hint = ". Values for each node are the `features` of an Autologistic" * is_by_node
        if not count:
            raise ValueError(f"this model has no covariates, so it takes no x{hint}")
        raise ValueError(f"x must have shape ({count},) or ({frames}, {count}), got {shape}{hint}")


def require_graph(graph: object) -> Graph:
    if not isinstance(graph, Graph):
        raise TypeError(f"expected a Graph, such as Graph.grid(rows, cols); got {graph!r}")
    return graph


def require_finite(value: float) -> float:
    if not math.isfinite(value):
        raise ValueError("the log odds are not finite: theta holds NaN, inf or an enormous value")
    return value


def _require_held(name: str, gaps: NDArray[np.bool_], held: Array | None, frame: int) -> None:
    if (is_drawn := gaps if held is None else gaps & np.isnan(held)).any():
        raise ValueError(
            f"node {is_drawn.argmax()} of frame {frame} cannot be drawn, as {name} is NaN or "
            "masked there; fill in a value"
        )


def _as_output(out: Any, theta: Array) -> Array:
    if out is None:
        return np.empty(len(theta))
    if not (
        isinstance(out, np.ndarray)
        and out.dtype == np.float64
        and out.shape == theta.shape
        and out.flags.c_contiguous
        and out.flags.writeable
    ):
        raise ValueError(f"out must be a writable, contiguous float64 array of shape {theta.shape}")
    if np.may_share_memory(out, theta):
        raise ValueError("out must not overlap theta")
    return out


def _settled(value: Any) -> Any:
    """A distribution must not follow later writes to its parameters."""
    if type(value) is list:
        return copy.deepcopy(value)
    return value.copy() if isinstance(value, np.ndarray) and value.flags.writeable else value
