import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from ppl import SMC, ModelError, model, observe
from ppl.ising import Autologistic, ConditionalIsing, Graph


def plain_log_pl(graph, fields, couplings, y, where=True):
    eta, y = np.array(fields, float), y.ravel()
    first, second = graph.edges.T
    np.add.at(eta, first, couplings * y[second])
    np.add.at(eta, second, couplings * y[first])
    return -np.sum(np.logaddexp(0, np.where(y, -eta, eta)), where=where), (y - expit(eta)) * where


def plain_conditional(field, theta, y, x, where=True):
    bias, linear, quadratic, link_bias, link_linear = field.unpack(theta)
    fields = bias + linear @ x + 0.5 * np.einsum("ijk,j,k", quadratic, x, x)
    value, residual = plain_log_pl(field.graph, fields, link_bias + link_linear @ x, y, where)
    first, second = field.graph.edges.T
    links = residual[first] * y[second] + residual[second] * y[first]
    squares = 0.5 * residual[:, None, None] * np.outer(x, x)
    return value, field.pack(residual, np.outer(residual, x), squares, links, np.outer(links, x))


def test_grids():
    assert sorted(Graph.grid(2, 3).edges.tolist()) == [
        [0, 1],
        [0, 3],
        [1, 2],
        [1, 4],
        [2, 5],
        [3, 4],
        [4, 5],
    ]
    assert len(Graph.grid(3, 4, neighbours="queen").edges) == 17 + 12
    for neighbours, degree in (("rook", 4), ("queen", 8)):
        assert set(
            np.bincount(Graph.grid(3, 4, neighbours=neighbours, periodic=True).edges.ravel())
        ) == {degree}
    assert Graph.grid(1, 2, periodic=True).edges.tolist() == [[0, 1]] and Graph.grid(
        1, 1
    ).edges.shape == (0, 2)
    assert ConditionalIsing(Graph.grid(1000, 10), 4).size == 304_950


@given(
    rows=st.sampled_from([1, 2, 7, 61]),
    cols=st.sampled_from([1, 3, 41]),
    covariates=st.integers(0, 5),
    rate=st.sampled_from([0, 0.02, 0.5, 1]),
    scale=st.sampled_from([0.1, 3, 300]),
    seed=st.integers(0, 99),
)
def test_conditional_against_numpy(rows, cols, covariates, rate, scale, seed):
    rng = np.random.default_rng(seed)
    field = ConditionalIsing(Graph.grid(rows, cols, neighbours="queen"), covariates)
    theta, x = scale * rng.standard_normal(field.size), rng.standard_normal((2, covariates))
    y, where = rng.random((2, 2, rows * cols)) < [[[rate]], [[0.8]]]
    expected = [plain_conditional(field, theta, y[k], x[k], where[k]) for k in range(2)]
    value, gradient = field.value_and_grad(theta, y[0].reshape(rows, cols), x[0], where=where[0])
    assert (
        value
        == field.log_pl(theta, y[0], x[0], where=where[0])
        == pytest.approx(expected[0][0], rel=1e-10, abs=1e-300)
    )
    np.testing.assert_allclose(gradient, expected[0][1], atol=1e-9)
    value, same = field.value_and_grad(theta, y.astype(float), x, where=where, out=gradient)
    assert same is gradient and value == pytest.approx(expected[0][0] + expected[1][0], rel=1e-10)
    np.testing.assert_allclose(gradient, expected[0][1] + expected[1][1], atol=1e-9)


@pytest.mark.parametrize("covariates", [None, 2])
def test_gradients_against_finite_differences(covariates):
    rng, graph = np.random.default_rng(0), Graph.grid(3, 4)
    field = ConditionalIsing(graph, covariates) if covariates else Autologistic(graph)
    theta, x = rng.standard_normal(field.size), covariates and rng.standard_normal(covariates)
    y, where = rng.random((2, 12)) < 0.6
    slopes = [
        (
            field.log_pl(theta + step, y, x, where=where)
            - field.log_pl(theta - step, y, x, where=where)
        )
        / 2e-6
        for step in 1e-6 * np.eye(field.size)
    ]
    np.testing.assert_allclose(field.value_and_grad(theta, y, x, where=where)[1], slopes, atol=1e-7)
    np.testing.assert_allclose(field(theta, x, where=where).grad_params(y)[0], slopes, atol=1e-7)


@pytest.mark.parametrize("eta", [-1000, -700, -40, -18, -9, 0, 9, 18, 40, 700, 1000])
@pytest.mark.parametrize("value", [0, 1])
def test_extreme_log_odds_keep_their_relative_precision(eta, value):
    graph, y = Graph.grid(50, 50), np.full(2500, value)
    expected, slope = (
        plain_log_pl(graph, np.full(2500, eta), 0, y)[0],
        expit(-eta) if value else -expit(eta),
    )
    own = ConditionalIsing(graph, 0).value_and_grad(np.r_[np.full(2500, eta), np.zeros(4900)], y)
    tied = Autologistic(graph).value_and_grad([eta, 0], y)
    assert [own[0], tied[0]] == pytest.approx([expected] * 2, rel=1e-11, abs=0)
    assert [own[1][0], tied[1][0] / 2500] == pytest.approx([slope] * 2, rel=1e-12, abs=0)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, int, np.float32, float])
def test_autologistic_against_numpy(dtype):
    rng, graph = np.random.default_rng(0), Graph.grid(6, 9, periodic=True)
    y, where = rng.random((3, 6, 9)) < 0.4, rng.random((6, 9)) < 0.7
    expected = sum(
        plain_log_pl(graph, np.full(54, -0.7), 0.3, frame, where.ravel())[0] for frame in y
    )
    frames = np.asfortranarray(y.astype(dtype))
    assert Autologistic(graph).log_pl((-0.7, 0.3), frames, where=where) == pytest.approx(expected)


def test_a_call_makes_no_large_temporary_and_threads_do_not_share_scratch():
    rng, field = (
        np.random.default_rng(0),
        pickle.loads(pickle.dumps(ConditionalIsing(Graph.grid(1000, 10), 4))),
    )
    theta, x, frames = rng.standard_normal(field.size), np.ones(4), rng.random((24, 10_000)) < 0.3
    _, out = field.value_and_grad(theta, frames[0], x)
    tracemalloc.start()
    field.value_and_grad(theta, frames, x, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40_000
    with ThreadPoolExecutor(4) as pool:
        values = list(pool.map(lambda y: field.log_pl(theta, y, x), frames))
    assert values == [field.log_pl(theta, y, x) for y in frames]


def test_the_endive_fit(data_file):
    table = np.loadtxt(data_file("besag_endive.tsv"), str, skiprows=1)
    y = np.zeros((14, 179), bool)
    y[table[:, 1].astype(int) - 1, table[:, 0].astype(int) - 1] = table[:, 2] == "Y"
    fit = Autologistic(Graph.grid(14, 179)).fit(y)
    assert [*fit.theta, fit.log_pl] == pytest.approx([-2.361900, 0.842437, -992.426239], abs=1e-6)
    assert fit.stderr[1] == pytest.approx(0.0878, abs=5e-5)
    assert Autologistic(Graph.grid(14, 179, periodic=True)).fit(y).theta == pytest.approx(
        [-2.351855, 0.821281], abs=1e-6
    )


@pytest.mark.parametrize("prior_scale", [None, 0.1])
def test_a_fit_is_where_the_gradient_vanishes(prior_scale):
    field = Autologistic(Graph.grid(20, 20))
    y, where = np.random.default_rng(0).random((2, 3, 400)) < 0.3
    fit = field.fit(y, where=where, prior_scale=prior_scale)
    value, gradient = field.value_and_grad(fit.theta, y, where=where)
    assert value == fit.log_pl and gradient == pytest.approx(
        fit.theta / (prior_scale or np.inf) ** 2, abs=1e-6
    )


TIED, OWN, FRAME = (
    Autologistic(Graph.grid(2, 3)),
    ConditionalIsing(Graph.grid(2, 3), 2),
    np.eye(2, 3),
)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: TIED.log_pl((0, 0), np.zeros(5)), r"shape \(5,\), but .* \(2, 3\) or \(6,\)"),
        (lambda: TIED.log_pl((0, 0), FRAME.T), "transposed"),
        (lambda: TIED.log_pl((0, 0), 2 * FRAME), r"only 0 and 1, but has 2.0 at \[0, 0\]"),
        (lambda: TIED.log_pl((0, 0), [FRAME, FRAME * np.nan]), r"nan at \[1, 0, 0\]"),
        (lambda: TIED.log_pl((0, 0), np.full(6, 256, np.int16)), "256"),
        (lambda: TIED.log_pl((0, 0), np.ma.masked_equal(FRAME, 1)), "masked"),
        (lambda: TIED.log_pl((0, 0), FRAME, where=[0, 3]), "`where` has shape"),
        (lambda: TIED.log_pl((0, 0, 0), FRAME), r"theta must have shape \(2,\)"),
        (lambda: TIED.log_pl((np.nan, 0), FRAME), "NaN"),
        (lambda: OWN.log_pl(np.full(OWN.size, np.nan), FRAME, [0, 0]), "NaN"),
        (lambda: OWN.log_pl(np.zeros(OWN.size), FRAME), "needs x"),
        (lambda: OWN.log_pl(np.zeros(OWN.size), FRAME, [1.0]), "x must have shape"),
        (lambda: OWN.pack(*[np.zeros(6)] * 5), r"field_linear must have shape \(6, 2\)"),
        (lambda: TIED.value_and_grad((0, 0), FRAME, out=np.zeros(3)), "out must be"),
        (lambda: TIED.fit(np.zeros(6)), "both a 0 and a 1"),
        (lambda: TIED.fit([1, 0, 1, 0, 1, 0]), "separates"),
        (lambda: Graph.grid(0, 3), "rows"),
        (lambda: Graph.grid(10**6, 10**6), "number of nodes"),
        (lambda: ConditionalIsing(Graph.grid(9, 9), 10**6), "number of parameters"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_bad_frame_in_a_model_names_the_step():
    @model
    def survey(frames):
        for frame in frames:
            yield observe(TIED((0.0, 0.1)), frame)

    with pytest.raises(ValueError, match=r"only 0 and 1.*\n  at step 1"):
        SMC(survey([FRAME, 2 * FRAME]), particles=2).run()
    with pytest.raises(ModelError, match="`where`"):
        SMC(survey([np.where(FRAME, np.nan, 0)]), particles=2).run()
