import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.special import expit

from ppl import SMC, model, observe
from ppl.ising import Autologistic, ConditionalIsing, Graph
from tests.ising.plain import plain_conditional, plain_log_pl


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


@pytest.mark.parametrize("rate", [0.01, 0.3])
@pytest.mark.parametrize("shape", [(1, 1), (5, 13), (97, 21)])
def test_where_the_arrays_lie_changes_no_bit_and_nothing_beside_them(shape, rate):
    rng, field = np.random.default_rng(0), ConditionalIsing(Graph.grid(*shape), 2)
    theta, x, y = rng.normal(size=field.size), rng.normal(size=2), rng.random(shape) < rate
    value, gradient = field.value_and_grad(theta.tolist(), y.astype(int), x.tolist())
    expected = plain_conditional(field, theta, y.ravel(), x)
    assert value == pytest.approx(expected[0], rel=1e-12)
    np.testing.assert_allclose(gradient, expected[1], atol=1e-12)
    for shift in range(1, 9):
        parameters, slopes = np.full((2, field.size + 32), np.nan)
        moved, out = parameters[shift:][: field.size], slopes[3 * shift :][: field.size]
        moved[:] = theta
        assert field.value_and_grad(moved, y, x, out=out)[0] == field.log_pl(moved, y, x) == value
        assert out.tolist() == gradient.tolist() and np.isnan(slopes).sum() == 32
    strided = np.repeat(theta, 2)[::2], np.asfortranarray(y), np.repeat(x, 2)[::2]
    assert field.log_pl(*strided) == field.log_pl(theta, np.asfortranarray(y), x) == value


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
    _, out = field.value_and_grad(theta, frames, x)
    tracemalloc.start()
    field.value_and_grad(theta, frames, x, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40_000
    with ThreadPoolExecutor(4) as pool:
        values = list(pool.map(lambda y: field.log_pl(theta, y, x), frames))
    assert values == [field.log_pl(theta, y, x) for y in frames]


TIED, OWN, FRAME = (
    Autologistic(Graph.grid(2, 3)),
    ConditionalIsing(Graph.grid(2, 3), 2),
    np.eye(2, 3),
)
THETA, BITS, X = np.zeros(OWN.size + 1)[1:], FRAME == 1, np.ones(2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: TIED.log_pl((0, 0), np.zeros(5)), r"shape \(5,\), but .* \(2, 3\) or \(6,\)"),
        (lambda: TIED.log_pl((0, 0), FRAME.T), "transposed"),
        (lambda: TIED.log_pl((0, 0), 2 * FRAME), r"only 0 and 1, but has 2.0 at \[0, 0\]"),
        (lambda: TIED.log_pl((0, 0), [FRAME, FRAME + np.inf]), r"inf at \[1, 0, 0\]"),
        (lambda: TIED.log_pl((0, 0), [np.nan, 2, 0, 0, 0, 0]), r"2.0 at \[1\]"),
        (lambda: TIED.log_pl((0, 0), [None, {}, 0, 0, 0, 0]), "other objects"),
        (lambda: TIED.log_pl((0, 0), FRAME, where=FRAME * np.nan), "`where` .* NaN"),
        (lambda: TIED.log_pl((0, 0), np.full(6, 256, np.int16)), "256"),
        (lambda: TIED.log_pl((0, 0), FRAME, where=np.ma.masked_equal(FRAME, 1)), "masked"),
        (lambda: TIED.log_pl((0, 0), FRAME, where=[0, 3]), "`where` has shape"),
        (lambda: TIED.log_pl((0, 0, 0), FRAME), r"theta must have shape \(2,\)"),
        (lambda: TIED.log_pl((np.nan, 0), FRAME), "NaN"),
        (lambda: OWN.log_pl(np.full(OWN.size, np.nan), FRAME, [0, 0]), "NaN"),
        (lambda: OWN.log_pl(np.zeros(OWN.size), FRAME), "needs x"),
        (lambda: OWN.log_pl(np.zeros(OWN.size), FRAME, [1.0]), "x must have shape"),
        (lambda: OWN.log_pl(THETA + np.nan, BITS, X), "theta holds NaN"),
        (lambda: OWN.log_pl(THETA, BITS, 1e60 * X), "x is not finite, or enormous"),
        (lambda: OWN.log_pl(THETA, BITS.T, X), "transposed"),
        (lambda: OWN.value_and_grad(THETA, BITS, X, out=THETA.base[:-1]), "overlap"),
        (lambda: OWN.value_and_grad(THETA, BITS, X, out=THETA.astype("f4")), "out must be"),
        (lambda: OWN.value_and_grad(THETA, BITS, X, out=np.frombuffer(bytes(THETA))), "writable"),
        (lambda: OWN.pack(*[np.zeros(6)] * 5), r"field_linear must have shape \(6, 2\)"),
        (lambda: TIED.value_and_grad((0, 0), FRAME, out=np.zeros(3)), "out must be"),
        (lambda: TIED.log_pl((0, 0), np.zeros((6, 40))), "transposed"),
        (lambda: TIED.log_pl((0, 0), csr_array(FRAME.T)), "transposed"),
        (lambda: TIED.log_pl((0, 0), [csr_array(FRAME.T)] * 2), "transposed"),
        (lambda: TIED.log_pl((0, 0), 2 * FRAME - 1), "write -1 as 0"),
        (lambda: TIED.log_pl((0, 0), csr_array(np.diag([1, 1, 2, 0, 0, 0]))), r"2 at \[2, 2\]"),
        (lambda: TIED.log_pl((0, 0), csr_array(([1, 1], [4, 4], [0, 0, 2]), (2, 6))), "has 2"),
        (lambda: TIED.fit(FRAME * np.nan), "every node is a gap"),
        (lambda: TIED.log_pl((0, 0), [FRAME] * 3, where=[FRAME] * 2), "2 masks for 3 frames"),
        (lambda: TIED.log_pl((0, 0), FRAME, [1.0]), "takes no x"),
        (lambda: TIED.log_pl((0, 0), FRAME, offset=FRAME.T), "offset must be"),
        (lambda: TIED.log_pl((0, 0), FRAME, offset=np.nan), "NaN"),
        (lambda: OWN.log_pl(np.ones(OWN.size), [FRAME] * 20, [np.inf, 0]), "not finite"),
        (lambda: OWN.simulate(np.ones(OWN.size), [np.nan, 0]), "not finite"),
        (lambda: OWN.log_pl(OWN.unpack(OWN.pack(0, 0, 0, 0, 0)), FRAME, [0, 0]), "`pack`"),
        (lambda: TIED.simulate((0, 0), sweeps=0), "sweeps"),
        (lambda: Autologistic(TIED.graph, np.zeros((2, 6))), "transposed"),
        (lambda: Autologistic(TIED.graph, np.full((6, 2), np.nan)), "feature 0 is NaN"),
        (lambda: Autologistic(TIED.graph, covariates=10**9), "covariates"),
        (lambda: Autologistic(TIED.graph, threads=0), "threads"),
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
    with pytest.raises(ValueError, match=r"only 0 and 1.*\n  at step 0"):
        SMC(survey([np.where(FRAME, np.nan, 2)]), particles=2).run()
