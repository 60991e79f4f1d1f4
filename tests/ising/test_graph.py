import pickle

import numpy as np
import pytest
from scipy import sparse

from ppl import DiagnosticWarning
from ppl.ising import ConditionalIsing, Graph
from tests.ising.plain import adjacency


def test_grids():
    expected = [[0, 1], [0, 3], [1, 2], [1, 4], [2, 5], [3, 4], [4, 5]]
    assert sorted(Graph.grid(2, 3).edges.tolist()) == expected
    assert len(Graph.grid(3, 4, neighbours="queen").edges) == 17 + 12
    for neighbours, degree in (("rook", 4), ("queen", 8)):
        torus = Graph.grid(3, 4, neighbours=neighbours, periodic=True)
        assert set(np.bincount(torus.edges.ravel())) == {degree}
    assert Graph.grid(1, 2, periodic=True).edges.tolist() == [[0, 1]]
    assert Graph.grid(1, 1).edges.shape == (0, 2)
    assert ConditionalIsing(Graph.grid(1000, 10), 4).size == 304_950


def test_listed_edges_keep_their_order_and_count_once():
    listed = np.array([(3, 2), (0, 1), (2, 3), (1, 0), (0, 3), (0, 1)])
    for edges in (listed, listed.astype(float), listed.astype(np.uint8), iter(listed.tolist())):
        graph = pickle.loads(pickle.dumps(Graph.from_edges(5, edges)))
        assert (graph.n_nodes, graph.edges.tolist()) == (5, [[2, 3], [0, 1], [0, 3]])
    assert listed[0].tolist() == [3, 2] and listed.flags.writeable
    assert Graph.from_edges(3, []).edges.shape == (0, 2)


@pytest.mark.parametrize(("neighbours", "norm"), [("rook", 1), ("queen", np.inf)])
@pytest.mark.parametrize("origin", [-4, 10**9 - 8])
def test_a_map_joins_the_cells_that_touch(neighbours, norm, origin):
    cells = origin + np.transpose(np.divmod(np.random.default_rng(0).permutation(81)[:40], 9))
    graph = Graph.from_coordinates(*cells.T.astype(float), neighbours=neighbours)
    distances = np.linalg.norm(cells[:, None] - cells, norm, axis=2)
    np.testing.assert_array_equal(adjacency(graph), distances == 1)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.coo_array, sparse.lil_array, np.array])
@pytest.mark.parametrize("dtype", [bool, int, float])
def test_a_matrix(form, dtype):
    matrix = adjacency(Graph.from_edges(6, [(0, 4), (1, 2), (2, 4)])).astype(dtype)
    np.testing.assert_array_equal(adjacency(Graph.from_sparse(form(matrix))), matrix)


def test_stored_zeros_are_no_edges_and_weights_get_a_warning():
    matrix = sparse.csr_array(([0, 1, 1], ([0, 1, 2], [0, 2, 1])))
    assert Graph.from_sparse(matrix).edges.tolist() == [[1, 2]] and matrix.nnz == 3
    assert not len(Graph.from_sparse(sparse.csr_array((3, 3))).edges)
    with pytest.warns(DiagnosticWarning, match="weights"):
        Graph.from_sparse([[0, 1, 2], [1, 0, 0], [2, 0, 0]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Graph.grid(0, 3), "rows"),
        (lambda: Graph.grid(10**6, 10**6), "number of nodes"),
        (lambda: Graph.grid(2, 2, neighbours="king"), "rook"),
        (lambda: Graph.from_edges(3, [(0, 1), (2, 2)]), "edge 1 is a self-loop"),
        (lambda: Graph.from_edges(3, [(1, 2), (2, 3)]), "out of range.*numbered from 1"),
        (lambda: Graph.from_edges(3, [(-1, 2)]), "out of range"),
        (lambda: Graph.from_edges(3, [(0, 1.5)]), "whole numbers"),
        (lambda: Graph.from_edges(3, [(0, np.nan)]), "whole numbers"),
        (lambda: Graph.from_edges(4, [(0, 1, 2), (1, 2, 3)]), "transposed"),
        (lambda: Graph.from_edges(10**12, []), "number of nodes"),
        (lambda: Graph.from_coordinates([0, 1, 0], [5, 5, 5]), "0 and 2 are duplicates"),
        (lambda: Graph.from_coordinates([0, 1], [0]), "one length"),
        (lambda: Graph.from_coordinates([0.5], [0]), "whole numbers"),
        (lambda: Graph.from_coordinates([1e300], [0]), "within"),
        (lambda: Graph.from_sparse(sparse.eye_array(3, k=1)), r"asymmetric: \[0, 1\]"),
        (lambda: Graph.from_sparse(sparse.eye_array(3)), "self-loop"),
        (lambda: Graph.from_sparse(np.zeros((2, 3))), "square"),
        (lambda: Graph.from_sparse([[0, np.nan], [np.nan, 0]]), "NaN"),
        (lambda: Graph.from_sparse(sparse.coo_array((10**12, 10**12))), "number of nodes"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_coordinates_that_are_not_in_cells():
    rows, cols = np.divmod(np.arange(9), 3)
    with pytest.warns(DiagnosticWarning, match="cols are at least 10 apart"):
        Graph.from_coordinates(rows, 10 * cols)
    with pytest.raises(ValueError, match="round them"):
        Graph.from_coordinates(rows, cols * 0.1 / 0.1 + 1e-14)
