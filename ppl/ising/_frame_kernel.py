"""`ConditionalIsing` on one frame, where the time goes into reading and writing parameters.

They are feature-major, so every inner loop runs along memory. Each thread owns a range of nodes and
a range of edges, and every sum has a fixed order.

A tile of nodes goes through all its rows at once, with its sums in registers, so that memory stays
busy during the arithmetic. Tiles are reached by address: Numba counts the references to an array
with atomic instructions, which wait for all earlier stores.
"""

import math
import threading
from typing import Any

import numpy as np

from ppl.ising._graph import Graph, Indices
from ppl.ising._jit import address_of, bytes_at, floats_at, ints_at, jitable, kernel
from ppl.ising._numbers import first_unusable
from ppl.ising._packing import Bits
from ppl.ising._scoring import BLOCK, add_rows, find_ones, score_nodes, set_offsets
from ppl.ising._threads import run_as_team, share
from ppl.ising._vectors import (
    LINE,
    TILE,
    load_bytes,
    load_line,
    load_tile,
    multiply_add,
    prefetch,
    room_for_tile,
    store,
)
from ppl.numerics import Array, aligned_zeros

_SPARSE_BELOW_ONE_IN = 16
_ONE = np.uint32(1)
# Each stage reads what other threads wrote in the last.
_COUPLINGS, _NODES, _EDGES = range(3)
_DENSE = -1
# The columns of a graph's runs.
_EDGE, _FIRST_NODE, _SECOND_NODE = range(3)
# Adding it changes no bit, so `multiply_add` becomes a product.
_NOTHING = -0.0
# Of rows of parameters: their features, their number, and the bytes from one to the next.
Layout = tuple[Any, int, int]


class FrameKernel(threading.local):
    """Its scratch memory is reused by every call, and separate for each calling thread."""

    def __init__(self, graph: Graph) -> None:
        nodes, self._graph = graph.n_nodes, graph
        # In one array, as each that is passed to a kernel takes time.
        floats = aligned_zeros(nodes + len(graph.edges) + -(-nodes // BLOCK))
        self._ones, self._values = np.empty(nodes, np.uint32), _parts(floats, nodes)[2]
        # Of the last frame that this thread scored.
        self.residuals = floats[:nodes]
        self._scratch = floats, self._ones, graph._runs, *graph._adjacency

    def __call__(
        self,
        theta: Array,
        x: Array,
        offset: Array,
        frame: tuple[Bits, Bits],
        gradient: Array,
        accumulate: bool,
        team: int,
    ) -> float:
        """The log pseudo-likelihood. Unless `gradient` is empty, it is set or added to."""
        job = offset, *frame, self._scratch, gradient, accumulate
        if team == 1:
            return _run_alone(theta, x, *job)
        count, features = _list_ones(frame[0], self._ones), _features(x)
        for stage in range(*_stages(count, gradient)):
            run_as_team(_run_stages, team, stage, stage + 1, count, theta, features, *job)
        return _total(self._values)

    def unchecked(self, theta: Array, x: Array, offset: Array, y: Bits, gradient: Array) -> float:
        """With all nodes scored. NaN if `x` is unusable, or if `gradient` overlaps `theta`."""
        frame = y, self._graph._all_nodes
        return _run_alone(theta, x, offset, *frame, self._scratch, gradient, False)

    def __reduce__(self) -> tuple[Any, ...]:
        return FrameKernel, (self._graph,)


@kernel()
def _list_ones(y: Bits, ones: Indices) -> int:
    """Their number, unless they are so many that a pass over all edges is quicker."""
    return _DENSE if y.sum() * _SPARSE_BELOW_ONE_IN > len(y) else len(find_ones(y, ones))


@jitable
def _parts(work: Array, nodes: int) -> tuple[Array, Array, Array]:
    """A number for each node, one for each edge, and the value of each block."""
    last = len(work) + -nodes // BLOCK
    return work[:nodes], work[nodes:last], work[last:]


@jitable
def _stages(count: int, gradient: Array) -> tuple[int, int]:
    return _COUPLINGS if count == _DENSE else _NODES, 1 + (_EDGES if len(gradient) else _NODES)


@kernel()
def _total(values: Array) -> float:
    return float(values.sum())


@kernel()
def _features(x: Array) -> tuple[Array, Array]:
    """Of a node: 1, then x, then x x' / 2 by rows. Of an edge: the first two parts."""
    count = len(x)
    features = np.ones(1 + count + count * count)
    for j in range(count):
        features[1 + j] = x[j]
        for k in range(count):
            features[1 + count + j * count + k] = 0.5 * x[j] * x[k]
    return features, features[: 1 + count]


@kernel(inline=True)
def _layout(features: Array, length: int) -> Layout:
    return floats_at(address_of(features)), len(features), 8 * length


@kernel(inline=True)
def _fetch_next(tile: int) -> None:
    """The processor cannot follow so many rows by itself."""
    for last in range(TILE + LINE - 1, 2 * TILE, LINE):
        prefetch(tile + 8 * last)


@kernel(inline=True)
def _weigh_tile(eta: int, rows: int, count: int, layout: Layout) -> None:
    """eta += features @ rows, on the first `count` numbers. A whole tile needs no masks."""
    if count >= TILE:
        _weigh(eta, rows, TILE, layout)
    elif count > 0:
        _weigh(eta, rows, count, layout)


@kernel(inline=True)
def _weigh(eta: int, rows: int, count: int, layout: Layout) -> None:
    (features, height, stride), sums = layout, load_tile(eta, count)
    for f in range(height):
        sums = multiply_add(features[f], load_tile(rows + f * stride, count), sums)
        _fetch_next(rows + f * stride)
    store(eta, count, sums)


@kernel(inline=True)
def _write_tile(values: int, slopes: int, count: int, layout: Layout, accumulate: bool) -> None:
    """slopes = outer(features, values), or +=, in the same way."""
    if count >= TILE:
        _write(values, slopes, TILE, layout, accumulate)
    elif count > 0:
        _write(values, slopes, count, layout, accumulate)


@kernel(inline=True)
def _write(values: int, slopes: int, count: int, layout: Layout, accumulate: bool) -> None:
    (features, height, stride), residuals = layout, load_tile(values, count)
    for f in range(height):
        row = slopes + f * stride
        if accumulate:
            store(row, count, multiply_add(features[f], residuals, load_tile(row, count)))
        else:
            store(row, count, multiply_add(features[f], residuals, _NOTHING))
        _fetch_next(row)


@kernel(inline=True)
def _weigh_and_write(eta: int, rows: int, values: int, slopes: int, layout: Layout) -> None:
    """Two whole tiles in one loop, so that the loads and the stores overlap."""
    features, height, stride = layout
    sums, residuals = load_tile(eta, TILE), load_tile(values, TILE)
    for f in range(height):
        sums = multiply_add(features[f], load_tile(rows + f * stride, TILE), sums)
        store(slopes + f * stride, TILE, multiply_add(features[f], residuals, _NOTHING))
        _fetch_next(rows + f * stride)
        _fetch_next(slopes + f * stride)
    store(eta, TILE, sums)


@kernel(inline=True)
def _tile_on_line(row: int, start: int, own: tuple[int, int]) -> tuple[int, int]:
    """The byte at which a tile begins, moved on to a cache line, and its length in the range."""
    start += -(row // 8 + start) % LINE
    first = max(start, own[0])
    return 8 * first, min(start + TILE, own[1]) - first


@kernel(reorder_sums=True)
def _score_range(
    eta: Array,
    own: tuple[int, int],
    features: Array,
    theta: Array,
    y: Bits,
    scored: Bits,
    gradient: Array,
    accumulate: bool,
    values: Array,
) -> None:
    """Add the fields to `eta`, which becomes the residual, and write the nodes' gradient.

    Reading runs ahead of scoring, and writing behind. Only scoring sums over nodes, so the others
    can follow the cache lines and still change no bit.
    """
    at, layout = address_of, _layout(features, len(y))
    total, product, room = 0.0, 1.0, room_for_tile()
    for start in range(own[0] - 2 * TILE, own[1] + 3 * TILE, TILE):
        ahead, to_read = _tile_on_line(at(theta), start + TILE, own)
        behind, to_write = _tile_on_line(at(gradient), start - 3 * TILE, own)
        sums, rows = at(eta) + ahead, at(theta) + ahead
        residuals, slopes = at(eta) + behind, at(gradient) + behind
        if to_read == to_write == TILE and len(gradient) and not accumulate:
            _weigh_and_write(sums, rows, residuals, slopes, layout)
        else:
            _weigh_tile(sums, rows, to_read, layout)
            if len(gradient):
                _write_tile(residuals, slopes, to_write, layout, accumulate)
        if own[0] <= start < own[1]:
            bits = bytes_at(at(y) + start), bytes_at(at(scored) + start)
            tile, count = floats_at(at(eta) + 8 * start), own[1] - start
            if count >= TILE:
                loss, factor = score_nodes(tile, *bits, TILE, room)
            else:
                loss, factor = score_nodes(tile, *bits, count, room)
            total, product = total + loss, product * factor
            if count <= TILE or (start + TILE) % BLOCK == 0:
                values[start // BLOCK], total, product = -total - math.log(product), 0.0, 1.0


@kernel()
def _couple_sparse(
    eta: Array, own: tuple[int, int], links: Array, features: Array, ones: Indices, adjacency: Any
) -> None:
    """Add the couplings along the edges that leave a 1."""
    starts, neighbours, edges = adjacency
    for node in ones:
        for k in range(starts[node], starts[node + _ONE]):
            if own[0] <= neighbours[k] < own[1]:
                coupling = 0.0
                for f in range(len(features)):
                    coupling += features[f] * links[f, edges[k]]
                eta[neighbours[k]] += coupling


@kernel(inline=True)
def _step_along(end: int, edge: int, u: int, v: int, count: int, addresses: Any) -> None:
    """On `count` edges in a row, which join the nodes from `u` on to those from `v` on."""
    eta, y, per_edge = addresses
    at_u, at_v, own = eta + 8 * u, eta + 8 * v, per_edge + 8 * edge
    if end == _EDGE:
        sums = multiply_add(load_line(at_u, count), load_bytes(y + v, count), _NOTHING)
        store(own, count, multiply_add(load_line(at_v, count), load_bytes(y + u, count), sums))
    else:
        here, there = (at_u, y + v) if end == _FIRST_NODE else (at_v, y + u)
        factors = load_line(own, count), load_bytes(there, count)
        store(here, count, multiply_add(*factors, load_line(here, count)))


@kernel(inline=True)
def _pass_along_runs(end: int, runs: Any, own: tuple[int, int], addresses: Any) -> None:
    """Add each coupling to one of its nodes, or sum the residuals of an edge, if it is `own`."""
    for run in range(len(runs)):
        row = ints_at(address_of(runs) + 32 * run)
        j, stop = max(own[0] - row[end], 0), min(own[1] - row[end], row[3])
        edge, u, v = row[_EDGE], row[_FIRST_NODE], row[_SECOND_NODE]
        while j < stop:
            # The rest goes one by one, as a load would wait for the last run's masked store.
            if stop - j >= LINE:
                _step_along(end, edge + j, u + j, v + j, LINE, addresses)
                j += LINE
            else:
                _step_along(end, edge + j, u + j, v + j, 1, addresses)
                j += 1


@kernel()
def _add_edge_gradient_sparse(
    rows: Array,
    own: tuple[int, int],
    features: Array,
    residuals: Array,
    ones: Indices,
    adjacency: Any,
) -> None:
    starts, neighbours, edges = adjacency
    for node in ones:
        for k in range(starts[node], starts[node + _ONE]):
            if own[0] <= edges[k] < own[1]:
                for f in range(len(features)):
                    rows[f, edges[k]] += features[f] * residuals[neighbours[k]]


@kernel()
def _clear(values: Array) -> None:
    """This loop becomes `memset`, which need not read the memory that it writes."""
    for i in range(len(values)):
        values[i] = 0.0


@kernel()
def _run_stages(
    member: int,
    team: int,
    first_stage: int,
    stop_stage: int,
    count: int,
    theta: Array,
    all_features: tuple[Array, Array],
    offset: Array,
    y: Bits,
    scored: Bits,
    scratch: Any,
    gradient: Array,
    accumulate: bool,
) -> None:
    (work, indices, runs), (features, edge_features) = scratch[:3], all_features
    residuals, couplings, values = _parts(work, len(y))
    ones, adjacency = indices[: max(count, 0)], scratch[3:]
    split, edge_shape = len(features) * len(y), (len(edge_features), len(couplings))
    own_nodes = share(member, team, len(y), BLOCK)
    own_edges = share(member, team, len(couplings), BLOCK)
    at, layout = address_of, _layout(edge_features, len(couplings))
    links_at, slopes_at = at(theta) + 8 * split, at(gradient) + 8 * split
    dense = at(residuals), at(y), at(couplings)

    if first_stage == _COUPLINGS:
        for start in range(own_edges[0], own_edges[1], TILE):
            tile, rows, left = at(couplings) + 8 * start, links_at + 8 * start, own_edges[1] - start
            store(tile, left, load_tile(tile, 0))  # Zeros.
            _weigh_tile(tile, rows, left, layout)

    if first_stage <= _NODES < stop_stage:
        set_offsets(residuals[own_nodes[0] : own_nodes[1]], offset, own_nodes[0])
        if count == _DENSE:
            _pass_along_runs(_FIRST_NODE, runs, own_nodes, dense)
            _pass_along_runs(_SECOND_NODE, runs, own_nodes, dense)
        else:
            links = theta[split:].reshape(edge_shape)
            _couple_sparse(residuals, own_nodes, links, edge_features, ones, adjacency)
        _score_range(residuals, own_nodes, features, theta, y, scored, gradient, accumulate, values)

    if stop_stage > _EDGES:
        if count == _DENSE:
            _pass_along_runs(_EDGE, runs, own_edges, dense)
            for start in range(own_edges[0], own_edges[1], TILE):
                tile, rows = at(couplings) + 8 * start, slopes_at + 8 * start
                _write_tile(tile, rows, own_edges[1] - start, layout, accumulate)
        else:
            slopes = gradient[split:].reshape(edge_shape)
            for f in range(0 if accumulate else len(slopes)):
                _clear(slopes[f, own_edges[0] : own_edges[1]])
            _add_edge_gradient_sparse(slopes, own_edges, edge_features, residuals, ones, adjacency)


@kernel()
def _run_alone(
    theta: Array,
    x: Array,
    offset: Array,
    y: Bits,
    scored: Bits,
    scratch: Any,
    gradient: Array,
    accumulate: bool,
) -> float:
    """In one call, as a small frame's time goes mostly into calls."""
    distance = abs(address_of(theta) - address_of(gradient))
    if distance < 8 * len(gradient) or first_unusable(x) >= 0:
        return math.nan
    count = _list_ones(y, scratch[1])
    first, stop = _stages(count, gradient)
    # Not literals, for which Numba would compile the stages a second time.
    member, team = int(0), int(1)  # noqa: RUF046, UP018
    job = offset, y, scored, scratch, gradient, accumulate
    _run_stages(member, team, first, stop, count, theta, _features(x), *job)
    return _total(_parts(scratch[0], len(y))[2])


@kernel()
def set_log_odds(out: Array, thetas: Array, x: Array, y: Bits, adjacency: Any) -> None:
    """A row of `out` for each row of `thetas`, with no offset."""
    (features, edge_features), nodes = _features(x), len(y)
    ones, split = find_ones(y, np.empty(nodes, np.uint32)), len(features) * nodes
    out[:] = 0.0
    for k in range(len(thetas)):
        add_rows(out[k], thetas[k, :split].reshape(len(features), nodes), 0, features)
        links = thetas[k, split:].reshape(len(edge_features), len(adjacency[2]) // 2)
        _couple_sparse(out[k], (0, nodes), links, edge_features, ones, adjacency)
