"""The fit of `ConditionalIsing`, by L-BFGS in coordinates where the curvature is about 1.

Hit rates differ by orders of magnitude between nodes, and a coupling has far less data than a
bias. Without that scaling, the optimiser takes many times as many steps.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.errors import DiagnosticWarning, _warn
from ppl.ising._fitting import Search, listed, no_maximum, require_data, whitening
from ppl.ising._frames import Frames
from ppl.ising._graph import Graph
from ppl.ising._offsets import Offsets
from ppl.numerics import Array

# After a push of about 1, a parameter that the data determine comes back closer than this.
_CLOSE = 0.01
_COLLINEAR = (
    "the data cannot identify the terms in x, as the covariates and their products are collinear: "
    "the frames are too few, or a covariate takes fewer than three values or needs centring"
)
_OPTIONS = {"ftol": 1e-14, "maxfun": np.inf}


class ConditionalFit(NamedTuple):
    theta: Array
    # Without the penalty of a prior.
    log_pl: float


class _Counts(NamedTuple):
    """Frames in which a node is scored, and in which it is also 1.

    For an edge, a column for each end, over the frames in which the other end is 1.
    """

    trials: NDArray[np.int64]
    hits: NDArray[np.int64]
    edge_trials: NDArray[np.int64]
    edge_hits: NDArray[np.int64]


class _Basis(NamedTuple):
    """The parameters of the nodes or of the edges, as `axes @ (scales * z)`."""

    axes: Array
    scales: Array


def maximise(
    value_and_grad: Callable[[Array], tuple[float, Array]],
    graph: Graph,
    frames: Frames,
    offsets: Offsets,
    features: Array,
    count: int,
    search: Search,
) -> Array:
    """`features` has a row for each frame, made from its `count` covariates."""
    counts, n_nodes = _count(graph, frames), graph.n_nodes
    gram = features.T @ features / max(len(features), 1)
    # Q[j, k] and Q[k, j] multiply one feature.
    distinct = np.append(np.ones(1 + count, bool), np.tri(count, dtype=bool))
    require_data(bool(counts.trials.any()))
    if not search.has_prior:
        _require_maximum(graph, counts, gram[np.ix_(distinct, distinct)])
    if (
        not counts.trials.all()
        and (is_lost := (counts.trials == 0) & (frames.beside_gaps() > 0)).any()
    ):
        _warn(
            f"no frame scores {_named(graph, is_lost)}, for a gap among the neighbours, so the fit "
            "has only the prior there. Leave a dead or hot pixel out by `where`, and not as a gap",
            DiagnosticWarning,
        )
    split = len(gram) * n_nodes
    precision = np.broadcast_to(search.precision, split + (1 + count) * len(graph.edges))
    rates = (counts.hits + 0.5) / (counts.trials + 1.0)
    weights = counts.trials * rates * (1.0 - rates)
    # An edge's curvature is as at the start, or as at the maximum if that is more.
    edge_rates = np.maximum(rates[graph.edges], counts.edge_hits / (counts.edge_trials + 1.0))
    edge_weights = counts.edge_trials * edge_rates * (1.0 - edge_rates)
    bases = (
        _basis(gram, distinct, weights, precision[:split]),
        _basis(
            gram[: 1 + count, : 1 + count],
            distinct[: 1 + count],
            edge_weights.sum(axis=1),
            precision[split:],
        ),
    )
    start = np.zeros(len(precision))
    biases = np.log(rates / (1.0 - rates)) - _mean_offsets(frames, offsets, counts.trials)
    start[:n_nodes] = biases * weights / (weights + precision[:n_nodes])

    def theta_at(z: Array) -> Array:
        pieces = zip(bases, np.split(z, [bases[0].scales.size]), strict=True)
        steps = [(b.axes @ (b.scales * own.reshape(b.scales.shape))).ravel() for b, own in pieces]
        return start + np.concatenate(steps)

    def loss(z: Array) -> tuple[float, Array]:
        theta = theta_at(z)
        (value, gradient), pull = value_and_grad(theta), precision * theta
        pieces = zip(bases, np.split(pull - gradient, [split]), strict=True)
        slope = np.concatenate(
            [(b.scales * (b.axes.T @ own.reshape(len(b.axes), -1))).ravel() for b, own in pieces]
        )
        return 0.5 * float(np.sum(pull * theta)) - value, slope

    size = sum(basis.scales.size for basis in bases)
    z, has_converged = search.minimise(loss, np.zeros(size), "L-BFGS-B", _OPTIONS)
    if has_converged and not search.has_prior:
        # Counts do not show every flat direction, but a second search from elsewhere does.
        pushed = z + np.random.default_rng(0).standard_normal(size)
        again, has_converged = search.minimise(loss, pushed, "L-BFGS-B", _OPTIONS)
        _warn_if_apart(graph, bases, has_converged & (np.abs(again - z) > _CLOSE))
    return theta_at(z)


def _count(graph: Graph, frames: Frames) -> _Counts:
    counts = _Counts(*np.zeros((2, graph.n_nodes), int), *np.zeros((2, *graph.edges.shape), int))
    for chunk in frames.chunks(1):
        for ones, scored in zip(chunk.ones, chunk.scored, strict=True):
            beside = scored[graph.edges] & ones[graph.edges[:, ::-1]]
            found = scored, scored & ones, beside, beside & ones[graph.edges]
            for total, words in zip(counts, found, strict=True):
                total += np.bitwise_count(words)
    return counts


def _mean_offsets(frames: Frames, offsets: Offsets, trials: NDArray[np.int64]) -> Array:
    """Of each node, over the frames that score it."""
    if offsets.count == 1:
        return offsets.row(0)
    total = sum(offsets.row(index) * scored for index, (_, scored) in enumerate(frames))
    return np.asarray(total / np.maximum(trials, 1))


def _basis(gram: Array, distinct: NDArray[np.bool_], weights: Array, precision: Array) -> _Basis:
    """For a curvature of about `weights[i] * gram`, plus the prior's."""
    precision = precision.reshape(len(gram), len(weights))
    if not precision.any():
        axes = whitening(gram)[0]
        return _Basis(axes, np.outer(np.ones(axes.shape[1]), weights**-0.5))
    # Whitened first, as the eigenvalues of features on very different scales are lost to rounding.
    total = weights.max() * gram + np.diag(np.exp(np.log(precision).mean(axis=1)))
    if whitening(total[np.ix_(distinct, distinct)])[1].any():
        raise ValueError(f"{_COLLINEAR}; pass a smaller prior_scale")
    transform = whitening(total)[0]
    values, vectors = np.linalg.eigh(transform.T @ gram @ transform)
    axes = transform @ vectors
    return _Basis(axes, (np.outer(np.abs(values), weights) + (axes**2).T @ precision) ** -0.5)


def _require_maximum(graph: Graph, counts: _Counts, gram: Array) -> None:
    edge_trials, edge_hits = counts.edge_trials.sum(axis=1), counts.edge_hits.sum(axis=1)
    if not counts.trials.all():
        nodes = _named(graph, counts.trials == 0)
        raise no_maximum(f"the data cannot identify the field of {nodes}, which no frame scores")
    if (is_constant := (counts.hits == 0) | (counts.hits == counts.trials)).any():
        raise no_maximum(f"there is separation at {_named(graph, is_constant)}, which never varies")
    if whitening(gram)[1].any():
        raise no_maximum(_COLLINEAR)
    if not edge_trials.all():
        edges = _named(graph, edge_trials == 0, of_edges=True)
        raise no_maximum(f"the data cannot identify the coupling of {edges}, which never acts")
    if (is_constant := (edge_hits == 0) | (edge_hits == edge_trials)).any():
        raise no_maximum(
            f"there is separation at {_named(graph, is_constant, of_edges=True)}, where a 1 at one "
            "end decides the other"
        )


def _warn_if_apart(
    graph: Graph, bases: tuple[_Basis, _Basis], has_moved: NDArray[np.bool_]
) -> None:
    pieces = zip(bases, np.split(has_moved, [bases[0].scales.size]), strict=True)
    masks = [own.reshape(basis.scales.shape).any(axis=0) for basis, own in pieces]
    if places := [_named(graph, mask, bool(side)) for side, mask in enumerate(masks) if mask.any()]:
        _warn(
            f"the data do not determine the parameters of {', and of '.join(places)}: there is "
            "separation by a covariate, or x has too few values there, or an outlier. Pass "
            "prior_scale",
            DiagnosticWarning,
        )


def _named(graph: Graph, mask: Any, of_edges: bool = False) -> str:
    (found,) = mask.nonzero()
    names = [str(tuple(graph.edges[i].tolist()) if of_edges else i) for i in found[:6]]
    return f"{'edge' if of_edges else 'node'}{'s' * (len(found) > 1)} {listed(names, len(found))}"
