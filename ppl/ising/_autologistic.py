"""The model whose parameters are shared by the whole graph."""

import copy
import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit

from ppl._checks import check_count, check_flag
from ppl.ising import _tied_fit, _tied_kernel
from ppl.ising._device import Device
from ppl.ising._field import LARGEST, Field, as_floats, require_graph
from ppl.ising._fitting import STEPS, Search, require_data
from ppl.ising._forms import flat_covariates, log1p_exp_of_minus, offset_at
from ppl.ising._frames import Frames, as_input
from ppl.ising._gibbs import LogOdds
from ppl.ising._graph import Graph
from ppl.ising._tally import FRAME, NODE, ONES, SUM, ZEROS, Tally
from ppl.ising._threads import run_as_team
from ppl.ising._tied_fit import Fit, Regression
from ppl.numerics import Array, Pseudo, prepared, pseudo_likelihood, read_only

MOST_PARAMETERS = 1000
# Nodes times frames. With fewer, waking a thread takes longer than its share.
_LEAST_PER_THREAD = 50_000


class Autologistic(Field):
    """`theta = (bias, *feature coefficients, *covariate coefficients, coupling)`.

    `features` has a row for each node, and `x` one for each frame. With `spins`, a neighbour counts
    as -1 or +1, and the log odds are twice `eta`.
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
        self._features = _as_features(features, require_graph(graph))
        count = check_count("covariates", covariates, MOST_PARAMETERS, least=0)
        size = 2 + len(self._features) + count
        check_count("the number of parameters", size, MOST_PARAMETERS)
        super().__init__(graph, size, count, threads)
        self._spins, self._scale = check_flag("spins", spins), 2.0 if spins else 1.0
        # An adjusted model scores `_shift + _stretch @ theta`.
        self._shift: Any = None
        self._stretch: Any = None

    def _definition(self) -> tuple[Any, ...]:
        # The adjustment is rounded, since another processor finds it with other last digits.
        shift = None if self._shift is None else [f"{x:.3g}" for x in self._shift]
        return *super()._definition(), self._features, self._spins, shift

    def fit(
        self,
        y: Any,
        x: ArrayLike | None = None,
        *,
        where: Any = None,
        prior_scale: ArrayLike | None = None,
        max_steps: int = STEPS,
        progress: bool | None = None,
    ) -> Fit:
        """Maximise the pseudo-likelihood, times a `Normal(0, prior_scale)` prior if given."""
        search = Search(self._size, prior_scale, max_steps, progress)
        theta, *matrices = self._estimate(y, x, where, search)
        return Fit(theta, self.log_pl(theta, y, x, where=where), *_tied_fit.sandwich(*matrices))

    def adjusted(self, y: Any, x: ArrayLike | None = None, *, where: Any = None) -> Self:
        """The same model, with its curvature at the maximum for these data set to the sandwich's.

        A posterior from it, on the same data, has intervals that allow for dependent neighbours.
        """
        twin = copy.copy(self)
        twin._shift = twin._stretch = None
        theta, *matrices = twin._estimate(y, x, where, Search(self._size, None, STEPS, False))
        twin._stretch = read_only(_tied_fit.stretch_for(*matrices))
        twin._shift = read_only(theta - twin._stretch @ theta)
        return twin

    def __repr__(self) -> str:
        options = {"features": len(self._features), "covariates": self._covariates}
        shown = "".join(
            f", {name}={n}" for name, n in (options | {"spins": self._spins}).items() if n
        )
        return f"Autologistic({self._graph!r}{shown})" + ".adjusted(...)" * (
            self._shift is not None
        )

    def _stretched(self, theta: Any) -> Any:
        return theta if self._stretch is None else self._shift + self._stretch @ theta

    def _evaluate(
        self, theta: Array, frames: Frames, x: Array, offset: Array, gradient: Array
    ) -> float:
        graph, theta = self._graph, as_input(self._stretched(theta))
        field = as_input(self._features), graph._degrees, self._spins, graph._adjacency
        total = np.zeros(1 + self._size)
        if frames.count == 1:
            _tied_kernel.score_frame(theta, x[0], offset, *frames[0], field, total)
        else:
            team = self._team(frames.count * graph.n_nodes // _LEAST_PER_THREAD)
            for chunk in frames.chunks(team):
                own = as_input(np.ascontiguousarray(x[chunk.frames]))
                out = np.empty((len(own), len(total)))
                job = theta, own, offset, chunk.ones, chunk.scored, field, out
                run_as_team(_tied_kernel.score_chunk, min(team, len(own)), *job)
                with np.errstate(all="ignore"):  # The caller reports a value that is not finite.
                    total += out.sum(axis=0)
        if len(gradient):
            gradient[:] = total[1:] if self._stretch is None else total[1:] @ self._stretch
        return float(total[0])

    def _evaluate_on(
        self, on: Device, theta: Any, y: Any, x: Any, scored: Any, offset: Any, wants_gradient: bool
    ) -> tuple[Any, Any]:
        xp, graph, split = on.xp, self._graph, 1 + len(self._features)
        features = on.constant(self, "features", self._features.view)
        if self._stretch is not None:
            stretch = on.constant(self, "stretch", self._stretch.view)
            theta = on.constant(self, "shift", self._shift.view) + stretch @ theta
        coded = 2.0 * y - 1.0 if self._spins else y
        sums = on.into_nodes(graph, on.at_ends(graph, coded, 1), on.at_ends(graph, coded, 0))
        by_node = theta[:1] + theta[1:split] @ features + offset
        eta = by_node + (x @ theta[split:-1])[:, None] + theta[-1:] * sums
        value, residuals = on.score(self._scale * eta, y, scored)
        if not wants_gradient:
            return value, None
        of_nodes, of_frames = xp.sum(residuals, axis=0), xp.sum(residuals, axis=1)
        bias, coupling = xp.sum(of_frames)[None], xp.sum(residuals * sums)[None]
        gradient = self._scale * xp.concat([bias, features @ of_nodes, of_frames @ x, coupling])
        return value, gradient if self._stretch is None else gradient @ stretch

    def _compiled_log_pl(self, theta: Any, y: Any, x: Any, where: Any, offset: Any) -> float:
        by_frame = x is not None and np.size(x) > self._covariates
        rows = prepared(Autologistic._distinct_rows, self, y, where, by_frame, np.ndim(offset) > 0)
        covariates, stride = flat_covariates(x, self._covariates, rows[0, FRAME])
        value, split, theta = 0.0, 1 + len(self._features), self._stretched(theta)
        for row in rows[1:]:
            node = int(row[NODE])
            eta = theta[0] + theta[self._size - 1] * row[SUM] + offset_at(offset, node)
            for k in range(split - 1):
                eta += theta[1 + k] * self._features[k, node]
            for k in range(0 if x is None else self._covariates):
                eta += theta[split + k] * covariates[int(row[FRAME]) * stride + k]
            size, zeros, ones = self._scale * abs(eta), row[ZEROS], row[ONES]
            value -= (zeros if eta > 0.0 else ones) * size + (zeros + ones) * log1p_exp_of_minus(
                size
            )
        return value

    @pseudo_likelihood(_pseudo)
    def _distinct_rows(self, y: Any, where: Any, by_frame: bool, by_node: bool) -> Array:
        """The number of frames, and then the rows of a `Tally`."""
        frames = Frames(y, where, self._graph)
        kinds = np.arange(self._graph.n_nodes) if by_node else self._kinds
        rows = Tally(self._graph, kinds, self._spins).rows(frames, by_frame)
        return np.vstack([np.full(rows.shape[1], float(frames.count)), rows])

    @functools.cached_property
    def _kinds(self) -> NDArray[np.intp]:
        """For each node, the first one that has the same features."""
        kinds = np.zeros(self._graph.n_nodes, np.intp)
        for feature in self._features:
            keys = kinds * len(kinds) + np.unique(feature, return_inverse=True)[1]
            _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
            kinds = firsts[inverse]
        return kinds

    def _log_odds(self, theta: Array, x: Array, offset: Array) -> LogOdds:
        split, graph = 1 + len(self._features), self._graph
        alone = self._scale * (
            theta[0] + theta[1:split] @ self._features + theta[split:-1] @ x + offset
        )
        fields = alone - 2.0 * theta[-1] * graph._degrees if self._spins else alone
        return LogOdds(fields, np.full(len(graph.edges), self._scale**2 * theta[-1]), alone)

    def _estimate(self, y: Any, x: Any, where: Any, search: Search) -> tuple[Array, Array, Array]:
        """The maximum, the curvature there, and the covariance of the score."""
        frames = Frames(y, where, self._graph)
        x = self._as_covariates(x, frames.count)
        tally = Tally(self._graph, self._kinds, self._spins)
        data = self._regression(tally, frames, x, np.zeros(1))
        require_data(len(data.design) > 0)
        names = [
            "the bias",
            *(f"feature {k}" for k in range(len(self._features))),
            *(f"covariate {k}" for k in range(self._covariates)),
            "the coupling" + " (the graph has no edges)" * (not len(self._graph.edges)),
        ]
        theta = _tied_fit.maximise(data, names, search)
        curvature = data.curvature(theta)
        # The adjustment has already made the two equal.
        covariance = (
            self._score_covariance(theta, tally, frames, x) if self._stretch is None else curvature
        )
        # In both, or a parameter that the data say nothing of would look the most certain.
        prior = search.precision * np.eye(self._size)
        return theta, curvature + prior, covariance + prior

    def _regression(self, tally: Tally, frames: Frames, x: Array, offset: Array) -> Regression:
        rows = tally.rows(frames, by_frame=bool((x != x[:1]).any()), width=self._size)
        nodes, own_frames = rows[:, [NODE, FRAME]].astype(np.intp).T
        design = self._design(nodes, x[own_frames], rows[:, SUM])
        base = self._scale * np.broadcast_to(offset, self._graph.n_nodes)[nodes]
        if self._stretch is not None:
            design, base = design @ self._stretch, base + design @ self._shift
        return Regression(design, base, rows[:, ZEROS], rows[:, ONES])

    def _gradients_on(self, y: Any, x: Any, where: Any, offset: Any) -> Callable[[Array], Array]:
        frames, offsets = Frames(y, where, self._graph), self._as_offset(offset)
        kinds = self._kinds if len(offsets) == 1 else np.arange(self._graph.n_nodes)
        tally = Tally(self._graph, kinds, self._spins)
        return self._regression(tally, frames, self._as_covariates(x, frames.count), offsets).slopes

    def _score_covariance(self, theta: Array, tally: Tally, frames: Frames, x: Array) -> Array:
        """The scores of two nodes are uncorrelated unless they are neighbours."""
        (first, second), total = self._graph.edges.T, np.zeros((self._size, self._size))
        for (frame, scored), row in zip(frames, x, strict=True):
            design = self._design(slice(None), row, tally.sums(frame))
            scores = design * (scored * (frame - expit(design @ theta)))[:, None]
            across = scores.take(first, axis=0).T @ scores.take(second, axis=0)
            total += scores.T @ scores + across + across.T
        return total

    def _design(self, nodes: Any, x: Array, sums: NDArray[Any]) -> Array:
        """Rows whose product with `theta` is the log odds."""
        design, split = np.ones((len(sums), self._size)), 1 + len(self._features)
        design[:, 1:split], design[:, split:-1], design[:, -1] = self._features.T[nodes], x, sums
        return self._scale * design


def _as_features(features: ArrayLike | None, graph: Graph) -> Array:
    """A copy, with a row for each feature."""
    if features is None:
        return read_only(np.empty((0, graph.n_nodes)))
    array, shapes = as_floats(features, "features"), ((graph.n_nodes,), graph._frame_shape)
    if array.shape not in shapes and array.shape[:-1] not in shapes:
        hint = "; is it transposed?" if array.shape[1:] in shapes else ""
        raise ValueError(
            f"features must have shape ({graph.n_nodes}, F), a row for each node; got "
            f"{array.shape}{hint}"
        )
    array = array.reshape(graph.n_nodes, array.size // graph.n_nodes)
    if len(bad := np.argwhere(~(np.abs(array) < LARGEST))):
        raise ValueError(f"feature {bad[0, 1]} is NaN, inf or enormous at node {bad[0, 0]}")
    return read_only(array.T.copy())
