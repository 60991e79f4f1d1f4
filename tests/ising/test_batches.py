import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from ppl.ising import Graph
from tests.ising.plain import KINDS, Case, ragged
from tests.speed import slow, slow_if


def assert_identical(a, b):
    assert a[0] == b[0] and np.array_equal(a[1], b[1])


@given(
    kind=st.sampled_from(KINDS),
    graph=st.sampled_from(
        [
            Graph.grid(1, 1),
            Graph.grid(9, 15, neighbours="queen", periodic=True),
            ragged(70, np.random.default_rng(0)),
            Graph.from_edges(3, []),
        ]
    ),
    frames=st.sampled_from([0, 1, 3, 16, 64, 131]),
    covariates=st.integers(0, 6),
    rate=st.sampled_from([0, 0.01, 0.5, 1]),
    seed=st.integers(0, 99),
)
def test_against_numpy(kind, graph, frames, covariates, rate, seed):
    case = Case(kind, graph, frames, covariates, rate, seed)
    (value, gradient), expected = case.computed(), case.expected()
    assert value == pytest.approx(expected[0], rel=1e-11)
    assert value == case.field.log_pl(
        case.theta, case.y, case.x, where=case.where, offset=case.offset
    )
    np.testing.assert_allclose(gradient, expected[1], rtol=1e-10, atol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_several_chunks_with_one_mask_offset_and_x_for_all(kind):
    case = Case(kind, Graph.grid(2, 3), 1100)
    case.x[:], case.where[:], case.offset = case.x[0], case.where[0], 0.7
    (value, gradient), expected = case.computed(x=case.x[0], where=case.where[0]), case.expected()
    np.testing.assert_allclose([value, *gradient], [expected[0], *expected[1]], atol=1e-9)


def with_split_entries(y):
    row, col = np.nonzero(y)
    starts = np.r_[0, np.cumsum(2 * y.sum(axis=1))]
    return sparse.csr_array((np.full(2 * len(row), 0.5), col.repeat(2), starts), y.shape)


FORMS = {
    "list": np.ndarray.tolist,
    "uint8": lambda y: y.astype(np.uint8),
    "half": lambda y: y.astype(np.float16),
    "big-endian": lambda y: y.astype(">i4"),
    "fortran grids": lambda y: np.asfortranarray(y.reshape(-1, 4, 5), float),
    "csr": lambda y: sparse.csr_matrix(y, dtype=float),
    "nullable": lambda y: pd.DataFrame(y).astype("boolean"),
    "csc": sparse.csc_array,
    "coo": lambda y: sparse.coo_array(y, dtype=int),
    "sparse grids": lambda y: [sparse.csr_array(frame) for frame in y.reshape(-1, 4, 5)],
    "split entries": with_split_entries,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("frames", [1, 3, 70])
@pytest.mark.parametrize("kind", KINDS[:2])
def test_every_form_of_frame_gives_the_same_bits(kind, frames, form):
    case, convert = Case(kind, Graph.grid(4, 5), frames), FORMS[form]
    assert_identical(case.computed(convert(case.y), where=convert(case.where)), case.computed())


@pytest.mark.parametrize("shape", [(4, 5), (20,)])
def test_one_sparse_frame(shape):
    case = Case("conditional", Graph.grid(4, 5), 1)
    assert_identical(case.computed(sparse.coo_array(case.y.reshape(shape))), case.computed())


@pytest.mark.parametrize("rate", [0.01, 0.3])
@pytest.mark.parametrize(
    ("kind", "nodes", "frames"), [("conditional", 90_001, 2), *((k, 2501, 200) for k in KINDS)]
)
@slow_if(lambda rate, nodes: rate == 0.3 or nodes > 10_000)
def test_the_threads_change_no_bit(kind, nodes, frames, rate):
    for graph in (Graph.grid(nodes // 41, 41), ragged(nodes, np.random.default_rng(0))):
        first, *others = (Case(kind, graph, frames, 4, rate, threads=n) for n in (1, 2, 5))
        for case in others:
            assert_identical(case.computed(), first.computed())


@pytest.mark.parametrize("kind", KINDS[:2])
def test_calls_from_several_threads(kind):
    case = Case(kind, Graph.grid(50, 50), 100, threads=3)
    batches = [np.roll(case.y, shift, axis=1) for shift in range(16)]
    with ThreadPoolExecutor(4) as pool:
        for y, result in zip(batches, list(pool.map(case.computed, batches)), strict=True):
            assert_identical(result, case.computed(y))


@pytest.mark.parametrize("form", [sparse.csr_array, np.asarray, np.asfortranarray])
@pytest.mark.parametrize("kind", KINDS[:2])
@slow_if(lambda form: form is np.asfortranarray)
def test_memory_does_not_grow_with_the_frames(kind, form):
    case, peaks = Case(kind, Graph.grid(100, 100), 300, rate=0.001), []
    for repeats in (1, 1, 10):
        y, x = form(np.tile(case.y, (repeats, 1))), np.tile(case.x, (repeats, 1))
        tracemalloc.start()
        case.computed(y, x=x, where=None)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # One byte for each node of the smaller batch would be 3 MB.
    assert peaks[2] < 1.2 * peaks[1] and peaks[1] < 2_000_000


@slow
def test_a_thread_that_outlives_the_main_one():
    script = """
import threading, numpy as np
from ppl.ising import ConditionalIsing, Graph
field = ConditionalIsing(Graph.grid(20, 20), 0, threads=2)
def score():
    print(field.log_pl(np.zeros(field.size), np.ones((20, 400))) / np.log(2))
score()
threading.Thread(target=lambda: (threading.main_thread().join(), score())).start()
"""
    output = subprocess.check_output([sys.executable, "-c", script])
    assert [*map(float, output.split())] == pytest.approx([-8000] * 2)
