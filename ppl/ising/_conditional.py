"""The model with parameters of its own for every node and edge."""

import copy
import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ppl._checks import check_count
from ppl.ising import _conditional_fit
from ppl.ising._adjustment import Adjustment, Data, adjustment_for, as_base, as_basis
from ppl.ising._batch_kernel import BatchKernel
from ppl.ising._conditional_fit import ConditionalFit
from ppl.ising._device import Device, Part, device_of, working_on
from ppl.ising._distribution import note_pseudo_likelihood
from ppl.ising._field import NO_GRADIENT, Field, require_finite, require_graph
from ppl.ising._fitting import STEPS, Search
from ppl.ising._forms import (
    flat_covariates,
    log_pl_of_counts,
    offset_at,
    offset_stride,
    packed,
    unpacked,
)
from ppl.ising._frame_kernel import FrameKernel
from ppl.ising._frames import Frames, as_input
from ppl.ising._gibbs import LogOdds
from ppl.ising._graph import Graph
from ppl.ising._numbers import as_floats
from ppl.ising._offsets import NO_OFFSETS, Offsets
from ppl.ising._packing import Bits
from ppl.ising._slopes import Slopes, add_frame
from ppl.numerics import (
    Array,
    Pseudo,
    compiled_form_of,
    is_differentiated,
    prepared,
    pseudo_likelihood,
    with_slopes,
)

MOST_PARAMETERS = 2_000_000_000
# Fewer frames are quicker one by one than as a mostly empty word.
_LEAST_BATCH = 16
# With fewer, waking a thread takes longer than its share.
_PARAMETERS_PER_THREAD, _NODES_PER_THREAD = 500_000, 64
_IS_ONE, _IS_UNSCORED = -1, -2
_BOOL, _FLOAT = np.dtype(bool), np.dtype(float)
_NO_COVARIATES, _NO_OFFSET = as_input(np.empty(0)), NO_OFFSETS.row(0)


class Parameters(NamedTuple):
    """For N nodes, E edges and M covariates: `[N]`, `[N, M]`, `[N, M, M]`, `[E]` and `[E, M]`."""

    field_bias: Any
    field_linear: Any
    field_quadratic: Any
    coupling_bias: Any
    coupling_linear: Any


class ConditionalIsing(Field):
    """`h_i = b_i + L_i.x + x'Q_i x / 2` and `w_e = c_e + K_e.x`, for a frame's covariates `x`."""

    _pseudo = Pseudo.ADJUSTABLE

    def __init__(self, graph: Graph, covariates: int, *, threads: int | None = None) -> None:
        graph = require_graph(graph)
        count = check_count("covariates", covariates, MOST_PARAMETERS, least=0)
        self._node_size = (1 + count + count**2) * graph.n_nodes
        size = self._node_size + (1 + count) * len(graph.edges)
        check_count("the number of parameters", size, MOST_PARAMETERS)
        super().__init__(graph, size, count, threads)
        self._frame_kernel, self._batch_kernel = FrameKernel(graph), BatchKernel(graph, count)
        self._adjustment: Adjustment | None = None

    def _definition(self) -> tuple[Any, ...]:
        if self._adjustment is None:
            return super()._definition()
        return *super()._definition(), self._adjustment.basis, self._adjustment.label

    def pack(
        self,
        field_bias: Any,
        field_linear: Any,
        field_quadratic: Any,
        coupling_bias: Any,
        coupling_linear: Any,
    ) -> Any:
        """Flat `theta` from the five arrays that `unpack` gives. A number fills its array."""
        given = Parameters(
            field_bias, field_linear, field_quadratic, coupling_bias, coupling_linear
        )
        on, pieces = device_of(**given._asdict()), []
        xp = on.xp if on else np
        with working_on(on):
            for name, values, shape in zip(given._fields, given, self._shapes(), strict=True):
                part = on.floats(values) if on else as_floats(values, name)
                if not part.ndim:
                    part = xp.broadcast_to(part, shape)
                elif tuple(part.shape) != shape:
                    raise ValueError(f"{name} must have shape {shape}, got {tuple(part.shape)}")
                pieces.append(xp.reshape(xp.permute_dims(part, (*range(1, part.ndim), 0)), (-1,)))
            return xp.concat(pieces)

    def unpack(self, theta: Any) -> Parameters:
        """The five arrays, as copies. It lays out a gradient too."""
        on, parts, start = device_of(theta=theta), [], 0
        with working_on(on):
            xp, vector = (on.xp, on.floats(theta)) if on else (np, as_floats(theta, "theta"))
            self._check_theta(tuple(vector.shape))
            for length, *rest in self._shapes():
                stop = start + length * self._covariates ** len(rest)
                rows = xp.reshape(xp.asarray(vector[start:stop], copy=True), (*rest, length))
                parts.append(xp.permute_dims(rows, (len(rest), *range(len(rest)))))
                start = stop
        return Parameters(*parts)

    def fit(
        self,
        y: Any,
        x: ArrayLike | None = None,
        *,
        where: Any = None,
        offset: Any = 0,
        prior_scale: ArrayLike | None = None,
        max_steps: int = STEPS,
        progress: bool | None = None,
    ) -> ConditionalFit:
        """Maximise the pseudo-likelihood, times a `Normal(0, prior_scale)` prior if given.

        `prior_scale` is a number, or is laid out like `theta`.
        """
        search = Search(self._size, prior_scale, max_steps, progress)
        frames, rows, offsets = self._as_data(y, x, where, offset)
        gradient = np.empty(self._size)

        def value_and_grad(theta: Array) -> tuple[float, Array]:
            return self._evaluate(self._as_theta(theta), frames, rows, offsets, gradient), gradient

        features = _features(np, rows, np.ones((len(rows), 1)))
        theta = _conditional_fit.maximise(
            value_and_grad, self._graph, frames, offsets, features, self._covariates, search
        )
        return ConditionalFit(theta, value_and_grad(theta)[0])

    def adjusted(
        self,
        y: Any,
        x: ArrayLike | None = None,
        *,
        basis: Any,
        base: ArrayLike = 0,
        where: Any = None,
        offset: Any = 0,
    ) -> Self:
        """The same model, for an honest posterior of `w` in `theta = base + basis @ w`.

        Its curvature in `w`, at the maximum for these data, is that of the sandwich over their
        frames. Those must be many, and independent given `x` and `offset`.
        """
        twin = copy.copy(self)
        twin._adjustment = None
        rows, start = as_basis(basis, self._size), as_base(base, self._size)
        data = self._as_data(y, x, where, offset)

        def log_pl(theta: Array) -> float:
            return twin._evaluate(as_input(theta), *data, NO_GRADIENT)

        twin._adjustment = adjustment_for(log_pl, Data(self._graph, *data), rows, start)
        return twin

    def __repr__(self) -> str:
        suffix = "" if self._adjustment is None else ".adjusted(...)"
        return f"ConditionalIsing({self._graph!r}, covariates={self._covariates}){suffix}"

    def _shapes(self) -> list[tuple[int, ...]]:
        nodes, edges, count = self._graph.n_nodes, len(self._graph.edges), self._covariates
        return [(nodes,), (nodes, count), (nodes, count, count), (edges,), (edges, count)]

    def _weigh(self, xp: Any, theta: Any, x: Any, ones: Any) -> tuple[Any, Any, Any]:
        """The features, `h` and `w`, with a row for each frame.

        `theta` holds a row for each feature: first the nodes', then the edges'.
        """
        count, split = self._covariates, self._node_size
        features = _features(xp, x, ones)
        nodes = xp.reshape(theta[:split], (features.shape[1], self._graph.n_nodes))
        links = xp.reshape(theta[split:], (1 + count, len(self._graph.edges)))
        return features, features @ nodes, features[:, : 1 + count] @ links

    def _log_odds(self, theta: Array, x: Array, offset: Array, frame: int) -> LogOdds:
        _, (fields,), (couplings,) = self._weigh(np, theta, x[None], np.ones((1, 1)))
        fields += offset
        return LogOdds(fields, couplings, fields)

    def _score(
        self, theta: Any, y: Any, x: Any, where: Any, offset: Any, out: Any, wants_gradient: bool
    ) -> tuple[Any, Any]:
        """A short way for one frame in arrays that need no conversion.

        The parameters push the interpreter out of the cache, so the general way would add a sixth
        to the time of 10,000 nodes. It still takes all else, and names every fault.
        """
        if (
            type(offset) is int
            and not offset
            and (out is None or (_is_plain(out, self._size) and out.flags.writeable))
            and (plain := self._plain_frame(theta, y, x, where))
        ):
            gradient = np.empty(self._size if wants_gradient else 0) if out is None else out
            vector, row, bits = plain
            value = self._frame_kernel.unchecked(vector, row, _NO_OFFSET, bits, gradient)
            if math.isfinite(value):
                note_pseudo_likelihood(self._pseudo)
                return value, gradient
        return super()._score(theta, y, x, where, offset, out, wants_gradient)

    def _plain_frame(
        self, theta: Any, y: Any, x: Any, where: Any
    ) -> tuple[Array, Array, Bits] | None:
        """`theta`, `x` and `y` for one thread's kernel, if they need no conversion."""
        is_without_x = x is None and not self._covariates
        if (
            where is None
            and self._adjustment is None
            and self._size < 2 * _PARAMETERS_PER_THREAD
            and _is_plain(theta, self._size)
            and (is_without_x or _is_plain(x, self._covariates))
            and type(y) is np.ndarray
            and y.dtype is _BOOL
            and y.shape in (self._graph._frame_shape, (self._graph._n_nodes,))
        ):
            row = _NO_COVARIATES if is_without_x else as_input(x)
            return as_input(theta), row, y.ravel().astype(np.uint8)
        return None

    def _score_with_slopes(
        self,
        y: Any,
        where: Any,
        theta: Any,
        x: Any,
        offset: Any,
        of_theta: Array | None,
        of_x: Array | None,
        of_offset: Array | None,
    ) -> float:
        """`log_pl` on the host. Each `of_*` that is given is set to the gradient in its argument.

        It must be a writable, contiguous float64 array of that argument's shape, and overlap none.
        """
        graph, gradient = self._graph, NO_GRADIENT if of_theta is None else of_theta
        slopes = None
        if of_x is not None or of_offset is not None:
            slopes = Slopes.cleared(of_x, of_offset, self._covariates, graph._n_nodes)
        if gradient is not NO_GRADIENT and not _is_plain(gradient, self._size):
            raise ValueError(f"of_theta must be a contiguous float64 array of length {self._size}")
        note_pseudo_likelihood(self._pseudo)
        offsets = self._as_offsets(offset)
        is_simple = offsets.count == 1 and not offsets.has_gaps
        if is_simple and (plain := self._plain_frame(theta, y, x, where)):
            (vector, row, bits), kernel = plain, self._frame_kernel
            if math.isfinite(
                value := kernel.unchecked(vector, row, offsets.row(0), bits, gradient)
            ):
                if slopes:
                    add_frame(vector, row, bits, kernel.residuals, graph._adjacency, 0, *slopes)
                return value
        vector, frames = self._as_theta(theta), Frames(y, where, graph)
        rows, offsets = self._as_covariates(x, frames.count), offsets.suited_to(frames)
        return require_finite(self._evaluate(vector, frames, rows, offsets, gradient, slopes))

    def _evaluate(
        self,
        theta: Array,
        frames: Frames,
        x: Array,
        offsets: Offsets,
        gradient: Array,
        slopes: Slopes | None = None,
    ) -> float:
        if self._adjustment is not None:
            theta = self._adjustment.stretched_on_host(theta)
        value = self._run_kernels(theta, frames, x, offsets, gradient, slopes)
        if self._adjustment is not None and len(gradient):
            self._adjustment.pull_back(gradient)
        return value

    def _run_kernels(
        self,
        theta: Array,
        frames: Frames,
        x: Array,
        offsets: Offsets,
        gradient: Array,
        slopes: Slopes | None,
    ) -> float:
        if not 0 < frames.count < _LEAST_BATCH:
            team = self._team(self._graph.n_nodes // _NODES_PER_THREAD)
            return self._batch_kernel(theta, x, offsets, frames, gradient, team, slopes)
        team, value = self._team(self._size // _PARAMETERS_PER_THREAD), 0.0
        kernel, adjacency = self._frame_kernel, self._graph._adjacency
        for index in range(frames.count):
            row, offset, frame = x[index], offsets.row(index), frames[index]
            value += kernel(theta, row, offset, frame, gradient, accumulate=index > 0, team=team)
            if slopes:
                add_frame(theta, row, frame[0], kernel.residuals, adjacency, index, *slopes)
        return value

    def _evaluate_on(
        self, on: Device, theta: Any, part: Part, wants_gradient: bool
    ) -> tuple[Any, Any]:
        xp, graph, (_, y, x, scored, offset) = on.xp, self._graph, part
        if moved := self._adjustment and self._adjustment.on(on, self):
            theta = moved.stretched(theta)
        features, fields, couplings = self._weigh(xp, theta, x, xp.ones_like(y[:, :1]))
        first, second = on.at_ends(graph, y, 0), on.at_ends(graph, y, 1)
        eta = fields + offset + on.into_nodes(graph, couplings * second, couplings * first)
        value, residuals = on.score(eta, y, scored)
        if not wants_gradient:
            return value, None
        of_edges = (
            on.at_ends(graph, residuals, 0) * second + on.at_ends(graph, residuals, 1) * first
        )
        columns = xp.matrix_transpose(features)
        parts = columns @ residuals, columns[: 1 + self._covariates, :] @ of_edges
        gradient = xp.concat([xp.reshape(own, (-1,)) for own in parts])
        if moved:
            gradient = gradient + (moved.basis @ gradient) @ moved.gain @ moved.basis
        return value, gradient

    def _compiled_log_pl(self, theta: Any, y: Any, x: Any, where: Any, offset: Any) -> float:
        if is_differentiated():
            score = ConditionalIsing._score_with_slopes
            return with_slopes(score, (self, y, where), theta, x, offset)
        count, nodes, edges = self._covariates, self._graph._n_nodes, len(self._graph._edges)
        events = prepared(ConditionalIsing._events, self, y, where)
        covariates, stride = flat_covariates(x, count, events[0, 0])
        step = offset_stride(offset, nodes, events[0, 0])
        if self._adjustment is not None:
            theta = self._adjustment.stretched(theta)
        value, at = 0.0, 1
        for frame in range(int(events[0, 0])):
            own = covariates[frame * stride :]
            for node in range(nodes):
                eta, one, weight = theta[node], 0.0, 1.0
                for j in range(count):
                    slope = theta[(1 + j) * nodes + node]
                    for k in range(count):
                        slope += 0.5 * own[k] * theta[(1 + count + j * count + k) * nodes + node]
                    eta += own[j] * slope
                while events[at, 0] == frame * nodes + node:
                    event, at = int(events[at, 1]), at + 1
                    if event == _IS_ONE:
                        one = 1.0
                    elif event == _IS_UNSCORED:
                        weight = 0.0
                    else:
                        eta += theta[self._node_size + event]
                        for j in range(count):
                            eta += own[j] * theta[self._node_size + (1 + j) * edges + event]
                if weight > 0.0:  # Elsewhere the offset may be a gap.
                    eta += offset_at(offset, frame * step + node)
                value += weight * log_pl_of_counts(eta, 1.0 - one, one)
        return value

    @pseudo_likelihood(_pseudo)
    def _events(self, y: Any, where: Any) -> Array:
        """The number of frames; rows of `frame * N + node` and an event, in order; and an end.

        An event is an edge that leads to a 1, or that the node is 1, or that it is not scored.
        """
        graph, frames = self._graph, Frames(y, where, self._graph)
        _, neighbours, edges = graph._adjacency
        owners = np.repeat(np.arange(graph.n_nodes), graph._degrees)
        tables = [np.full((1, 2), float(frames.count))]
        for index, (frame, scored) in enumerate(frames):
            links, ones, unscored = map(np.flatnonzero, (frame[neighbours], frame, scored == 0))
            nodes = np.concatenate([owners[links], ones, unscored])
            marks = np.repeat([_IS_ONE, _IS_UNSCORED], [len(ones), len(unscored)])
            rows = np.column_stack([index * graph.n_nodes + nodes, np.append(edges[links], marks)])
            tables.append(rows[np.argsort(nodes, kind="stable")])
        return np.concatenate([*tables, np.full((1, 2), -1.0)])


def _is_plain(array: Any, length: int) -> bool:
    return (
        type(array) is np.ndarray
        and array.dtype is _FLOAT
        and array.shape == (length,)
        and array.strides == (8,)
    )


def _features(xp: Any, x: Any, ones: Any) -> Any:
    """For each frame: 1, then x, then x x' / 2 by rows."""
    frames, count = x.shape
    squares = xp.reshape(0.5 * x[:, :, None] * x[:, None, :], (frames, count**2))
    return xp.concat([ones, x, squares], axis=1)


@compiled_form_of(ConditionalIsing.pack)
def _compiled_pack(field: ConditionalIsing, *args: Any, **kwargs: Any) -> Any:
    return packed(field._shapes(), *Parameters(*args, **kwargs))


@compiled_form_of(ConditionalIsing.unpack)
def _compiled_unpack(field: ConditionalIsing, theta: Any) -> Parameters:
    if np.ndim(theta) != 1 or len(theta) != field._size:
        raise ValueError
    return Parameters(*unpacked(field._shapes(), theta))
