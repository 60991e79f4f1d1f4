"""Draws a frame by Gibbs sampling."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.ising._graph import Graph
from ppl.ising._jit import branch, kernel, uniform_from
from ppl.numerics import Array

SWEEPS = 200
# Python gets to see a Ctrl-C after this many visits to nodes.
_VISITS = 5_000_000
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
    y, at_once = np.zeros(graph.n_nodes, np.bool_), max(_VISITS // graph.n_nodes, 1)
    _sweep(y, odds.alone, np.zeros_like(odds.couplings), graph._adjacency, key, 0, 1)
    for first in range(1, sweeps + 1, at_once):
        stop = min(first + at_once, sweeps + 1)
        _sweep(y, odds.fields, odds.couplings, graph._adjacency, key, first, stop)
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
