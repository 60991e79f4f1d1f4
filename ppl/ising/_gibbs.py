"""Draws a frame by Gibbs sampling."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.errors import DiagnosticWarning, _warn
from ppl.ising._graph import Graph
from ppl.ising._jit import branch, kernel, uniform_from
from ppl.numerics import Array

SWEEPS = 200
# Python gets to see a Ctrl-C after this many visits to nodes.
_VISITS = 5_000_000
# Log odds within the first of 0 favour neither phase. The second is a share of the drawn nodes.
_NEARLY_EVEN, _MOST_APART = 0.1, 0.1
_ONE = np.uint32(1)


class LogOdds(NamedTuple):
    """Those of a node are its field, plus the couplings of its edges that lead to a 1."""

    fields: Array
    couplings: Array
    # Those with no interaction, from which the first frame is drawn.
    alone: Array

    def given(self, frame: Array) -> "LogOdds":
        """With the nodes that are not NaN held at their values, by odds that are certain."""
        certain = np.where(np.isnan(frame), 0.0, np.where(frame == 1, np.inf, -np.inf))
        return LogOdds(self.fields + certain, self.couplings, self.alone + certain)


def draw_frame(graph: Graph, odds: LogOdds, key: int, sweeps: int) -> NDArray[np.bool_]:
    """It warns if the frame still depends on where its chain started.

    Under a strong coupling, a chain can stay for long in a phase that the odds do not favour. So a
    second one starts in the favoured phase, and takes the same random numbers until the two meet.
    """
    y, at_once = np.zeros(graph.n_nodes, np.bool_), max(_VISITS // graph.n_nodes, 1)
    _sweep(y, odds.alone, np.zeros_like(odds.couplings), graph._adjacency, key, 0, 1)
    pulls = np.bincount(graph.edges.ravel(), odds.couplings.repeat(2), graph.n_nodes)
    chains, first = [y, odds.fields + pulls / 2 > -_NEARLY_EVEN], 1
    while first <= sweeps:
        stop = min(first + (min(first, at_once) if len(chains) > 1 else at_once), sweeps + 1)
        for own in chains:
            _sweep(own, odds.fields, odds.couplings, graph._adjacency, key, first, stop)
        chains, first = [y] if np.array_equal(y, chains[-1]) else chains, stop
    if abs(int(y.sum()) - int(chains[-1].sum())) > _MOST_APART * np.isfinite(odds.fields).sum():
        _warn(
            f"the coupling is so strong that after {sweeps:,} sweeps a drawn frame still depends "
            "on its start; pass more `sweeps` to `simulate`, or in a model to `field(theta)`",
            DiagnosticWarning,
        )
    return y


@kernel()
def _sweep(
    y: Any, fields: Array, couplings: Array, adjacency: Any, key: int, first: int, stop: int
) -> None:
    """A node's chance is kept until a neighbour flips, which in a sparse frame is seldom."""
    starts, neighbours, edges = adjacency
    chances = np.full(len(y), -1.0)
    for sweep in range(first, stop):
        stream = branch(key, sweep)
        for node in range(np.uint32(len(y))):
            if chances[node] < 0.0:
                eta = fields[node]
                for k in range(starts[node], starts[node + _ONE]):
                    eta += couplings[edges[k]] * y[neighbours[k]]
                chances[node] = 1.0 / (1.0 + math.exp(-eta))
            if (uniform_from(branch(stream, int(node))) < chances[node]) != y[node]:
                y[node] = not y[node]
                for k in range(starts[node], starts[node + _ONE]):
                    chances[neighbours[k]] = -1.0
