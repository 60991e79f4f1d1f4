"""The model whose parameters are shared by the whole graph."""

import copy
import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit

from ppl._checks import check_count, check_flag
from ppl.errors import DiagnosticWarning, _warn
from ppl.ising import _tied_fit, _tied_kernel
from ppl.ising._device import Device, Part
from ppl.ising._features import Features
from ppl.ising._field import Field, require_graph
from ppl.ising._fitting import STEPS, Search, require_data
from ppl.ising._forms import flat_covariates, log_pl_of_counts, offset_at, offset_stride
from ppl.ising._frames import Frames, as_input
from ppl.ising._gibbs import LogOdds
from ppl.ising._graph import Graph
from ppl.ising._offsets import Offsets
from ppl.ising._tally import (
    FRAME,
    NODE,
    ONES,
    SUM,
    ZEROS,
    Tally,
    first_alike,
    rows_by_value,
    sums_of,
)
from ppl.ising._threads import run_as_team
from ppl.ising._tied_fit import Fit, Regression
from ppl.numerics import Array, Pseudo, is_differentiated, prepared, pseudo_likelihood, read_only

MOST_PARAMETERS = 1000
# Nodes times frames. With fewer, waking a thread takes longer than its share.
_LEAST_PER_THREAD = 50_000
# As when over two fifths of a grid are missing at random.
_LEAST_SCORED = 0.1


class Autologistic(Field):
    """`theta = (bias, *feature coefficients, *covariate coefficients, coupling)`.

    `features` is `[N, F]`, or `[frames, N, F]` for a model of one batch. `x` has a row for each
    frame. With `spins`, a neighbour counts as -1 or +1, and the log odds are twice `eta`.
    """

    _pseudo = Pseudo.ADJUSTABLE

    def __init__(
        self,
        graph: Graph,
        features: ArrayLike | None = None,
        *,
        covariates: int = 0,
        spins: bool = False,
        threads: int | None = None,
    ) -> None:
        self._features = Features(features, require_graph(graph))
        count = check_count("covariates", covariates, MOST_PARAMETERS, least=0)
        size = 2 + self._features.width + count
        check_count("the number of parameters", size, MOST_PARAMETERS)
        super().__init__(graph, size, count, threads)
        self._spins, self._scale = check_flag("spins", spins), 2.0 if spins else 1.0
        # An adjusted model scores `_shift + _stretch @ theta`.
        self._shift: Any = None
        self._stretch: Any = None

    def _definition(self) -> tuple[Any, ...]:
        # The adjustment is rounded, since another processor finds it with other last digits.
        shift = None if self._shift is None else [f"{x:.3g}" for x in self._shift]
        return *super()._definition(), self._features.definition(), self._spins, shift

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
    ) -> Fit:
        """Maximise the pseudo-likelihood, times a `Normal(0, prior_scale)` prior if given."""
        search = Search(self._size, prior_scale, max_steps, progress)
        theta, *matrices = self._estimate(*self._as_data(y, x, where, offset), search)
        value = self.log_pl(theta, y, x, where=where, offset=offset)
        return Fit(theta, value, *_tied_fit.sandwich(*matrices))

    def adjusted(
        self, y: Any, x: ArrayLike | None = None, *, where: Any = None, offset: Any = 0
    ) -> Self:
        """The same model, with its curvature at the maximum for these data set to the sandwich's.

        A posterior from it, on the same data, has intervals that allow for dependent neighbours.
        """
        twin = copy.copy(self)
        twin._shift = twin._stretch = None
        data = self._as_data(y, x, where, offset)
        try:
            theta, *matrices = twin._estimate(*data, Search(self._size, None, STEPS, False))
        except ValueError as error:
            error.add_note(
                "  `adjusted` needs a maximum, and takes no prior_scale; only `fit` does"
            )
            raise
        twin._stretch = read_only(_tied_fit.stretch_for(*matrices))
        twin._shift = read_only(theta - twin._stretch @ theta)
        return twin

    def __repr__(self) -> str:
        options = {"features": self._features.width, "covariates": self._covariates}
        options["frames"] = self._own_frames() or 0
        shown = "".join(
            f", {name}={n}" for name, n in (options | {"spins": self._spins}).items() if n
        )
        return f"Autologistic({self._graph!r}{shown})" + ".adjusted(...)" * (
            self._shift is not None
        )

    def _stretched(self, theta: Any) -> Any:
        return theta if self._stretch is None else self._shift + self._stretch @ theta

    def _own_frames(self) -> int | None:
        return len(self._features.values) if self._features.by_frame else None

    def _gaps(self, offsets: Offsets, frames: slice) -> list[tuple[str, NDArray[np.bool_]]]:
        own = [] if self._features.missing is None else [("a feature", self._features.gaps(frames))]
        return own + super()._gaps(offsets, frames)

    def _as_frames(self, y: Any, where: Any) -> Frames:
        frames = Frames(y, where, self._graph)
        self._require_count(frames.count)
        if self._features.missing is not None:
            frames.require_unscored(self._features.gaps, "a feature")
        return frames

    def _evaluate(
        self, theta: Array, frames: Frames, x: Array, offsets: Offsets, gradient: Array
    ) -> float:
        graph, theta = self._graph, as_input(self._stretched(theta))
        field, total = (graph._degrees, self._spins, graph._adjacency), np.zeros(1 + self._size)
        if frames.count == 1:
            given = as_input(self._features.of(0)), x[0], offsets.row(0)
            _tied_kernel.score_frame(theta, *given, *frames[0], field, total)
        else:
            team = self._team(frames.count * graph.n_nodes // _LEAST_PER_THREAD)
            for part, ones, scored in frames.chunks(team):
                own = as_input(np.ascontiguousarray(x[part]))
                out = np.empty((len(own), len(total)))
                given = as_input(self._features.of(part)), own, offsets.rows(part)
                job = theta, *given, ones, scored, field, out
                run_as_team(_tied_kernel.score_chunk, min(team, len(own)), *job)
                with np.errstate(all="ignore"):  # The caller reports a value that is not finite.
                    total += out.sum(axis=0)
        if len(gradient):
            gradient[:] = total[1:] if self._stretch is None else total[1:] @ self._stretch
        return float(total[0])

    def _evaluate_on(
        self, on: Device, theta: Any, part: Part, wants_gradient: bool
    ) -> tuple[Any, Any]:
        xp, graph, split = on.xp, self._graph, 1 + self._features.width
        (_, y, x, scored, offset), own = part, self._features.index_of(part.frames)
        features = on.constant(self, "features", self._features.values.view)[own, ...]
        if self._stretch is not None:
            stretch = on.constant(self, "stretch", self._stretch.view)
            theta = on.constant(self, "shift", self._shift.view) + stretch @ theta
        coded = 2.0 * y - 1.0 if self._spins else y
        sums = on.into_nodes(graph, on.at_ends(graph, coded, 1), on.at_ends(graph, coded, 0))
        by_node = theta[:1] + theta[1:split] @ features + offset
        eta = by_node + (x @ theta[split:-1])[:, None] + theta[-1:] * sums
        if (missing := self._features.missing) is not None:
            gaps = on.constant(self, "gaps", lambda: 1.0 * missing)[own, ...]
            eta = eta + xp.where(gaps * scored > 0.0, on.floats(np.nan), on.floats(0.0))
        value, residuals = on.score(self._scale * eta, y, scored)
        if not wants_gradient:
            return value, None
        of_frames = xp.sum(residuals, axis=1)
        of_nodes = residuals if self._features.by_frame else xp.sum(residuals, axis=0)[None, :]
        of_features = xp.sum(features @ of_nodes[:, :, None], axis=(0, 2))
        bias, coupling = xp.sum(of_frames)[None], xp.sum(residuals * sums)[None]
        gradient = self._scale * xp.concat([bias, of_features, of_frames @ x, coupling])
        return value, gradient if self._stretch is None else gradient @ stretch

    def _compiled_log_pl(self, theta: Any, y: Any, x: Any, where: Any, offset: Any) -> float:
        nodes, features = self._graph._n_nodes, self._features
        by_frame = np.size(offset) > nodes or (x is not None and np.size(x) > self._covariates)
        rows = prepared(Autologistic._distinct_rows, self, y, where, by_frame, np.ndim(offset) > 0)
        covariates, stride = flat_covariates(x, self._covariates, rows[0, FRAME])
        step = offset_stride(offset, nodes, rows[0, FRAME])
        value, split, theta = 0.0, 1 + features.width, self._stretched(theta)
        # One run has no other particles to fill its vectors with, so it takes all nodes at once.
        is_product = is_differentiated() and features.are_varied
        linear = np.asarray(theta)[1:split] @ features.values[0] if is_product else 0.0
        for row in rows[1:]:
            frame, node = int(row[FRAME]), int(row[NODE])
            eta = (
                theta[0] + theta[self._size - 1] * row[SUM] + offset_at(offset, frame * step + node)
            )
            if is_product:
                eta += offset_at(linear, node)
            for k in range(0 if is_product else split - 1):
                eta += theta[1 + k] * features.values[frame if features.by_frame else 0, k, node]
            for k in range(0 if x is None else self._covariates):
                eta += theta[split + k] * covariates[frame * stride + k]
            value += log_pl_of_counts(self._scale * eta, row[ZEROS], row[ONES])
        return value

    @pseudo_likelihood(_pseudo)
    def _distinct_rows(self, y: Any, where: Any, by_frame: bool, by_node: bool) -> Array:
        """The number of frames, and then the rows of a `Tally`."""
        frames, graph, features = self._as_frames(y, where), self._graph, self._features
        if features.by_frame and not by_node:
            rows = rows_by_value(frames, graph, self._spins, features.of, by_frame)[:, : ONES + 1]
        else:
            kinds = np.arange(graph.n_nodes) if by_node else self._kinds
            rows = Tally(graph, kinds, self._spins).rows(frames, by_frame or features.by_frame)
        return np.vstack([np.full(rows.shape[1], float(frames.count)), rows])

    @functools.cached_property
    def _kinds(self) -> NDArray[np.intp]:
        """For each node, the first one that has the same features, if all frames share them."""
        return first_alike(self._features.of(0), self._graph.n_nodes)

    def _log_odds(self, theta: Array, x: Array, offset: Array, frame: int) -> LogOdds:
        split, graph = 1 + self._features.width, self._graph
        alone = self._scale * (
            theta[0] + theta[1:split] @ self._features.of(frame) + theta[split:-1] @ x + offset
        )
        fields = alone - 2.0 * theta[-1] * graph._degrees if self._spins else alone
        return LogOdds(fields, np.full(len(graph.edges), self._scale**2 * theta[-1]), alone)

    def _estimate(
        self, frames: Frames, x: Array, offsets: Offsets, search: Search
    ) -> tuple[Array, Array, Array]:
        """The maximum, the curvature there, and the covariance of the score."""
        data = self._regression(frames, x, offsets)
        require_data(len(data.design) > 0)
        scored, lost = int(data.zeros.sum() + data.ones.sum()), int(frames.beside_gaps().sum())
        if scored < _LEAST_SCORED * (scored + lost):
            _warn(
                f"only {scored:,} of the {scored + lost:,} surveyed nodes are scored, as all the "
                "others have a gap among their neighbours",
                DiagnosticWarning,
            )
        names = [
            "the bias",
            *(f"feature {k}" for k in range(self._features.width)),
            *(f"covariate {k}" for k in range(self._covariates)),
            "the coupling" + " (the graph has no edges)" * (not len(self._graph.edges)),
        ]
        theta = _tied_fit.maximise(data, names, search)
        curvature = data.curvature(theta)
        # The adjustment has already made the two equal.
        covariance = (
            self._score_covariance(theta, frames, x, offsets)
            if self._stretch is None
            else curvature
        )
        # In both, or a parameter that the data say nothing of would look the most certain.
        prior = search.precision * np.eye(self._size)
        return theta, curvature + prior, covariance + prior

    def _regression(self, frames: Frames, x: Array, offsets: Offsets) -> Regression:
        rows, offset = self._rows_and_offsets(frames, offsets, by_frame=bool((x != x[:1]).any()))
        nodes, own_frames = rows[:, [NODE, FRAME]].astype(np.intp).T
        features = self._features.values[self._features.index_of(own_frames), :, nodes]
        design, base = self._design(features, x[own_frames], rows[:, SUM]), self._scale * offset
        if self._stretch is not None:
            design, base = design @ self._stretch, base + design @ self._shift
        return Regression(design, base, rows[:, ZEROS], rows[:, ONES])

    def _rows_and_offsets(
        self, frames: Frames, offsets: Offsets, by_frame: bool
    ) -> tuple[Array, Array]:
        """The rows of a `Tally` in which only nodes with one offset are alike, and that offset."""
        graph, nodes = self._graph, self._graph.n_nodes

        def values_of(frame: int) -> Array:
            return np.vstack([self._features.of(frame), np.broadcast_to(offsets.row(frame), nodes)])

        if self._features.by_frame or offsets.count != 1:
            rows = rows_by_value(frames, graph, self._spins, values_of, by_frame, self._size)
            return rows, rows[:, -1]
        offset = offsets.row(0)
        kinds = self._kinds if len(offset) == 1 else first_alike(values_of(0), nodes)
        rows = Tally(graph, kinds, self._spins).rows(frames, by_frame, self._size)
        return rows, np.broadcast_to(offset, nodes)[rows[:, NODE].astype(np.intp)]

    def _gradients_on(self, y: Any, x: Any, where: Any, offset: Any) -> Callable[[Array], Array]:
        return self._regression(*self._as_data(y, x, where, offset)).slopes

    def _score_covariance(self, theta: Array, frames: Frames, x: Array, offsets: Offsets) -> Array:
        """The scores of two nodes are uncorrelated unless they are neighbours in one frame."""
        (first, second), total = self._graph.edges.T, np.zeros((self._size, self._size))
        for index, (frame, scored) in enumerate(frames):
            sums = sums_of(frame, self._graph, self._spins)
            design = self._design(self._features.of(index).T, x[index], sums)
            chances = expit(design @ theta + self._scale * offsets.row(index))
            scores = design * (scored * (frame - chances))[:, None]
            across = scores.take(first, axis=0).T @ scores.take(second, axis=0)
            total += scores.T @ scores + across + across.T
        return total

    def _design(self, features: Array, x: Array, sums: NDArray[Any]) -> Array:
        """Rows whose product with `theta` is the log odds."""
        design, split = np.ones((len(sums), self._size)), 1 + self._features.width
        design[:, 1:split], design[:, split:-1], design[:, -1] = features, x, sums
        return self._scale * design
