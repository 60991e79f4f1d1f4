"""The two models in plain NumPy, and graphs and data to try them on."""

import copy

import numpy as np
from scipy.special import expit

from ppl.ising import Autologistic, ConditionalIsing, Graph


def plain_log_pl(graph, fields, couplings, y, where=True):
    """The value and the residuals."""
    eta, y = np.array(fields, float), y.ravel()
    first, second = graph.edges.T
    np.add.at(eta, first, couplings * y[second])
    np.add.at(eta, second, couplings * y[first])
    return -np.sum(np.logaddexp(0, np.where(y, -eta, eta)), where=where), (y - expit(eta)) * where


def plain_conditional(field, theta, y, x, where=True, offset=0):
    bias, linear, quadratic, link_bias, link_linear = field.unpack(theta)
    fields = bias + linear @ x + 0.5 * np.einsum("ijk,j,k", quadratic, x, x) + offset
    value, residual = plain_log_pl(field.graph, fields, link_bias + link_linear @ x, y, where)
    first, second = field.graph.edges.T
    links = residual[first] * y[second] + residual[second] * y[first]
    squares = 0.5 * residual[:, None, None] * np.outer(x, x)
    return value, field.pack(residual, np.outer(residual, x), squares, links, np.outer(links, x))


def adjacency(graph):
    matrix = np.zeros((graph.n_nodes, graph.n_nodes))
    matrix[*graph.edges.T] = 1
    return matrix + matrix.T


def tied_design(graph, features, spins, y, x):
    sums = adjacency(graph) @ (2.0 * y - 1 if spins else y)
    return (1 + spins) * np.column_stack([np.ones(len(y)), features, np.tile(x, (len(y), 1)), sums])


def ragged(nodes, rng):
    """With a hub, edges in no order, and an isolated last node."""
    pairs = np.r_[rng.integers(0, nodes - 1, (nodes, 2)), [(0, i) for i in range(1, nodes // 2)]]
    return Graph.from_edges(nodes, pairs[pairs[:, 0] != pairs[:, 1]])


class Case:
    """A model with random parameters and data, and their value and gradient."""

    def __init__(self, kind, graph, frames, covariates=2, rate=0.3, seed=0, threads=None):
        rng, nodes, spins = np.random.default_rng(seed), graph.n_nodes, kind == "spins"
        self.kind, self.features = kind, rng.integers(-1, 2, (nodes, 2)).astype(float)
        if kind == "conditional":
            self.field = ConditionalIsing(graph, covariates, threads=threads)
        else:
            self.field = Autologistic(
                graph, self.features, covariates=covariates, spins=spins, threads=threads
            )
        self.theta, self.offset = 0.4 * rng.normal(size=self.field.size), rng.normal(size=nodes)
        self.y, self.where = rng.random((2, frames, nodes)) < [[[rate]], [[0.8]]]
        self.x = rng.normal(size=(frames, covariates))

    def computed(self, y=None, **changes):
        options = {"x": self.x, "where": self.where, "offset": self.offset} | changes
        return self.field.value_and_grad(self.theta, self.y if y is None else y, **options)

    def expected(self):
        each = [self._one(*frame) for frame in zip(self.y, self.x, self.where, strict=True)]
        return sum(one[0] for one in each), sum((one[1] for one in each), 0 * self.theta)

    def _one(self, y, x, where):
        if self.kind == "conditional":
            return plain_conditional(self.field, self.theta, y, x, where, self.offset)
        graph, spins = self.field.graph, self.kind == "spins"
        design = tied_design(graph, self.features, spins, y, x)
        eta = design @ self.theta + (1 + spins) * self.offset
        value, residual = plain_log_pl(graph, eta, 0, y, where)
        return value, residual @ design


class ChangingCase(Case):
    """Each frame has its own features and offsets. With `gaps`, they are NaN where not scored."""

    def __init__(self, kind, graph, frames, covariates=2, gaps=False):
        super().__init__(kind, graph, frames, covariates)
        rng, unknown = np.random.default_rng(1), gaps & ~self.where
        self.features = rng.integers(-1, 2, (*self.y.shape, 2)).astype(float)
        # Exact in single precision too.
        self.offset = np.where(unknown, np.nan, rng.integers(-8, 9, self.y.shape) / 8)
        if kind != "conditional":
            given = np.where(unknown[..., None], np.nan, self.features)
            self.field = Autologistic(graph, given, covariates=covariates, spins=kind == "spins")

    def expected(self):
        own, total = copy.copy(self), np.zeros(1 + self.field.size)
        for t, frame in enumerate(zip(self.y, self.x, self.where, strict=True)):
            own.features, own.offset = self.features[t], np.nan_to_num(self.offset[t])
            total += np.append(*own._one(*frame))
        return total[0], total[1:]


KINDS = ["conditional", "tied", "spins"]
