"""Honest intervals for `ConditionalIsing` on `theta = base + basis @ w`, by a sandwich over frames.

With `u_t` the gradient in `w` of frame `t` at the maximum, `H_t` its curvature, and `H` their sum,

    J = sum_t v_t v_t',  where v_t = (I - H_t H^-1)^(-1/2) u_t

The factor, after Kauermann and Carroll, restores what a frame's own pull on the estimate takes from
its gradient. For T frames that are alike it makes J larger by T / (T - 1).
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from ppl.errors import DiagnosticWarning, _warn
from ppl.ising._device import Device
from ppl.ising._fitting import common_axes, listed, require_data, whitening
from ppl.ising._frame_kernel import set_log_odds
from ppl.ising._frames import Frames, as_input, is_sparse
from ppl.ising._graph import Graph
from ppl.ising._jit import kernel
from ppl.ising._numbers import LARGEST, as_floats
from ppl.ising._offsets import Offsets
from ppl.numerics import Array, read_only

MOST_COLUMNS = 1000
# With a variance from 20 frames, a normal interval of 95% covers 93.5%.
_ENOUGH_FRAMES, _FRAMES_PER_COLUMN = 20, 3
_MOST_STEPS, _MOST_HALVINGS = 100, 60
_SPAN = 1024


class Adjustment(NamedTuple):
    """Replaces `w` by `estimate + C (w - estimate)`, and leaves the rest of `theta` as it is."""

    # A row for each element of `w`.
    basis: Array
    gain: Array
    shift: Array
    # The estimate and its standard errors, rounded, as another processor finds other last digits.
    label: tuple[str, ...]
    # Rows of (row of `basis`, start, stop), outside which it is 0. Most bases touch few terms.
    spans: NDArray[np.int64]

    def stretched(self, theta: Any) -> Any:
        """For a device or a compiled model."""
        return theta + (self.gain @ (self.basis @ theta) - self.shift) @ self.basis

    def stretched_on_host(self, theta: Array) -> Array:
        _add_along_basis(
            moved := theta.copy(), self.basis, self.spans, self.gain, self.shift, False
        )
        return as_input(moved)

    def pull_back(self, gradient: Array) -> None:
        """In place, from the gradient in the stretched `theta` to that in `theta`."""
        _add_along_basis(gradient, self.basis, self.spans, self.gain, self.shift, True)

    def on(self, device: Device, owner: object) -> "Adjustment":
        """With its arrays on a device, where they stay as long as `owner` lives."""
        arrays = {"basis": self.basis, "gain": self.gain, "shift": self.shift}
        return self._replace(**{k: device.constant(owner, k, v.view) for k, v in arrays.items()})


@kernel(reorder_sums=True)
def _add_along_basis(
    vector: Array, basis: Array, spans: Any, gain: Array, shift: Array, is_gradient: bool
) -> None:
    """`stretched` in place, or its transpose."""
    products = np.zeros(len(basis))
    for k, start, stop in spans:
        row, own, total = basis[k, start:stop], vector[start:stop], 0.0
        for i in range(len(row)):
            total += row[i] * own[i]
        products[k] += total
    weights = np.empty(len(basis))
    for k in range(len(basis)):
        weights[k] = 0.0 if is_gradient else -shift[k]
        for j in range(len(basis)):
            weights[k] += (gain[j, k] if is_gradient else gain[k, j]) * products[j]
    for k, start, stop in spans:
        row, own, weight = basis[k, start:stop], vector[start:stop], weights[k]
        for i in range(len(row)):
            own[i] += weight * row[i]


class Data(NamedTuple):
    graph: Graph
    frames: Frames
    x: Array
    offsets: Offsets

    def designs(self, theta: Array, basis: Array) -> Iterator[tuple[Array, Array, Array]]:
        """At each frame's scored nodes: the log odds' slopes in `w`, y - p, and p (1 - p)."""
        rows, thetas = np.empty((1 + len(basis), self.graph.n_nodes)), as_input(theta[None])
        for index, (y, scored) in enumerate(self.frames):
            if len(nodes := scored.nonzero()[0]):
                set_log_odds(rows[:1], thetas, self.x[index], y, self.graph._adjacency)
                set_log_odds(rows[1:], basis, self.x[index], y, self.graph._adjacency)
                eta = (rows[0] + self.offsets.row(index))[nodes]
                chance, rest = expit(eta), expit(-eta)
                yield rows[1:].take(nodes, 1), np.where(y[nodes], rest, -chance), chance * rest


def as_basis(basis: Any, size: int) -> Array:
    """A copy, with a row for each column."""
    array = as_floats(basis.toarray() if is_sparse(basis) else basis, "basis")
    if array.ndim not in (1, 2) or len(array) != size or not array.size:
        hint = "; is it transposed?" if array.shape[1:] == (size,) else ""
        raise ValueError(
            f"basis must have shape ({size}, K), with a column like theta for each of K "
            f"parameters; got {array.shape}{hint}"
        )
    rows = array.reshape(size, -1).T
    if len(rows) > MOST_COLUMNS:
        raise ValueError(f"basis may have at most {MOST_COLUMNS:,} columns, got {len(rows):,}")
    if not (np.abs(rows) < LARGEST).all():
        raise ValueError("basis holds NaN, inf or an enormous value")
    return read_only(rows.copy())


def as_base(base: Any, size: int) -> Array:
    array = as_floats(base, "base")
    if array.shape not in ((), (size,)):
        raise ValueError(
            f"base must be a number or have the shape of theta, ({size},); got shape {array.shape}"
        )
    if not (np.abs(array) < LARGEST).all():
        raise ValueError("base holds NaN, inf or an enormous value")
    return np.array(np.broadcast_to(array, size))


def adjustment_for(
    log_pl: Callable[[Array], float], data: Data, basis: Array, base: Array
) -> Adjustment:
    dual, is_flat = whitening(basis @ basis.T)
    if is_flat.any():
        raise ValueError(f"basis must have independent columns, but see {_columns(is_flat)}")
    estimate, curvature = _maximise(log_pl, data, basis, base)
    theta = base + estimate @ basis
    axes, ratios = common_axes(curvature, _score_covariance(data, theta, basis, curvature))
    if ratios.min() < 1e-8:
        raise ValueError(
            "there is no adjustment for these data: the frames' gradients hardly differ, as when "
            "frames are repeated or too few"
        )
    stretch = axes / np.sqrt(ratios) @ axes.T @ curvature
    gain = (stretch - np.eye(len(basis))) @ dual @ dual.T
    label = tuple(f"{x:.3g}" for x in (*estimate, *np.sqrt(axes**2 @ ratios)))
    shift = gain @ (basis @ theta)
    return Adjustment(basis, read_only(gain), read_only(shift), label, _spans_of(basis))


def _spans_of(basis: Array) -> NDArray[np.int64]:
    starts = np.arange(0, basis.shape[1], _SPAN)
    rows, used = np.logical_or.reduceat(basis != 0.0, starts, axis=1).nonzero()
    return read_only(np.column_stack([rows, starts[used], starts[used] + _SPAN]))


def _maximise(
    log_pl: Callable[[Array], float], data: Data, basis: Array, base: Array
) -> tuple[Array, Array]:
    """The estimate of `w` and the curvature there, by Newton's steps.

    They are in units where a step's length is the root sum of squares of its change to log odds.
    """
    units, cells = _units(data, basis, base)
    w, value = np.zeros(len(basis)), log_pl(base)
    has_arrived = False
    for turn in range(_MOST_STEPS):
        gradient, curvature = np.zeros(len(w)), np.zeros((len(w), len(w)))
        for design, residuals, weights in data.designs(base + w @ basis, basis):
            gradient += design @ residuals
            curvature += design * weights @ design.T
        if has_arrived:
            return w, curvature
        values, vectors = np.linalg.eigh(units.T @ curvature @ units)
        slope = gradient @ units @ vectors
        step = slope / np.maximum(values, 1e-16)
        length, move = float(np.linalg.norm(step)), units @ vectors @ step
        # Nothing is left to gain. Under separation, a step still moves some log odds by 1.
        if (has_arrived := slope @ step < 1e-10) and (length > 0.1 or values[0] < 1e-14):
            effects = np.abs(units @ vectors[:, 0]) / np.linalg.norm(units, axis=1)
            raise ValueError(
                f"there is no adjustment for these data, as there is separation: a rule in "
                f"{_columns(effects > 0.01 * effects.max())} of basis separates some 0s or 1s "
                "from the rest, so the estimate is infinite"
            )
        # Far from the maximum the curvature may be nearly 0, and a whole step absurd.
        move /= max(length / (2.0 ** (turn + 1) * cells**0.5), 1.0)
        for _ in range(_MOST_HALVINGS):
            if (reached := log_pl(base + (w + move) @ basis)) >= value - 1e-12 * abs(value):
                break
            move /= 2.0
        w, value = w + move, reached
    raise ValueError(
        "there is no adjustment for these data, as the search for the maximum did not converge; "
        "look for an outlier in x or offset, or pass a base that is nearer to the estimate"
    )


def _units(data: Data, basis: Array, base: Array) -> tuple[Array, int]:
    """Axes along which the log odds change by a sum of squares of 1, and the number of terms."""
    gram, sizes = np.zeros((len(basis), len(basis))), []
    for design, _, _ in data.designs(base, basis):
        gram += design @ design.T
        sizes.append(design.shape[1])
    require_data(bool(sizes))
    if len(sizes) <= len(basis):
        raise ValueError(
            f"there are too few frames for a sandwich over frames: basis has {len(basis)} "
            f"column{'s' * (len(basis) > 1)}, so it needs more than {len(basis)} and should have "
            f"{_enough(len(basis))}, but has {len(sizes)}. For one map or a few, use Autologistic"
        )
    units, is_flat = whitening(gram)
    if is_flat.any():
        raise ValueError(
            f"the data cannot identify {_columns(is_flat)} of basis, whose terms are collinear or "
            "0 over the scored nodes; drop one, or centre the covariates"
        )
    return units, sum(sizes)


def _score_covariance(data: Data, theta: Array, basis: Array, curvature: Array) -> Array:
    """`J`. It warns if the variance of some element of `w` rests on few frames."""
    white, is_flat = whitening(curvature)
    if is_flat.any():
        raise ValueError(f"the data cannot identify {_columns(is_flat)} of basis")
    directions = white / np.linalg.norm(white, axis=1)[:, None]
    total, squared_shares, count = np.zeros_like(curvature), np.zeros(len(basis)), 0
    for design, residuals, weights in data.designs(theta, basis):
        design = white.T @ design
        leverages, axes = np.linalg.eigh(design * weights @ design.T)
        if leverages[-1] > 1.0 - 1e-8:
            raise ValueError(
                f"there are too few frames for a sandwich over frames: a single one holds all that "
                f"is known of {_columns(np.abs(directions @ axes[:, -1]) > 0.01)} of basis"
            )
        score = axes @ (design @ residuals @ axes / np.sqrt(1.0 - leverages))
        total += np.outer(score, score)
        squared_shares += ((directions @ axes) ** 2 @ leverages) ** 2
        count += 1
    # A frame's share of each variance gives an effective number of frames, as weights give an ESS.
    effective = np.round(1.0 / squared_shares)
    if count < _enough(len(basis)):
        cause = f"there are only {count} frames, where {_enough(len(basis))} are needed"
    elif (is_thin := effective < _ENOUGH_FRAMES).any():
        cause = (
            f"the variance of {_columns(is_thin)} of basis rests in effect on as few as "
            f"{effective.min():.0f} frames, where {_ENOUGH_FRAMES} are needed"
        )
    else:
        cause = ""
    if cause:
        _warn(f"the adjusted posterior may be too narrow: {cause}", DiagnosticWarning)
    back = curvature @ white
    return np.asarray(back @ total @ back.T)


def _enough(columns: int) -> int:
    return max(_ENOUGH_FRAMES, _FRAMES_PER_COLUMN * columns)


def _columns(mask: Any) -> str:
    names = [str(k) for k in np.flatnonzero(mask)]
    return f"column{'s' * (len(names) > 1)} {listed(names)}"
