"""Linear-Gaussian draws that are integrated out, in the ways that people write them."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import optimize, stats

from ppl import SMC, ModelError, model, observe, record, sample
from ppl.distributions import MultivariateNormal, Normal
from ppl.testing import kalman_posterior
from tests.marginal.checks import check_gradient, is_near
from tests.marginal.oracles import by_quadratic
from tests.speed import slow, slow_if

pytestmark = pytest.mark.filterwarnings("ignore:.*missing")
Y = np.array([0.3, -0.8, np.nan, 1.4, 0.9])
PAIRS = np.array([[0.3, 1.0], [np.nan, 0.2], [np.nan, np.nan], [1.1, -0.4]])
X = np.random.default_rng(0).normal(size=(40, 8))
A, Q = np.array([[0.9, 0.3], [-0.2, 0.7]]), np.array([[0.5, 0.2], [0.2, 0.4]])


def parameter():
    return sample("a", Normal(0.5, 1.0))


@model
def autoregression(y):
    a, x = (yield parameter()), 0.0
    for t, value in enumerate(y):
        x = yield sample(("x", t), Normal(0.2 + a * x, 0.7))
        yield record(("twice", t), 2 * x)
        yield observe(Normal(x, math.exp(a) / 2), value)


@model
def regression(x, y):
    a = yield parameter()
    beta = yield sample("x", Normal(np.zeros(x.shape[1]), math.exp(a)))
    yield observe(Normal(a + x @ beta, 0.5), y)


@model
def hierarchy(groups):
    a = yield parameter()
    mu = yield sample("mu", Normal(a, 2.0))
    for name, values in groups.items():
        theta = yield sample(("x", name), Normal(mu, math.exp(a)))
        for value in values:
            yield observe(Normal(theta, 1.0), value)


@model
def vectors(y):
    a = yield parameter()
    x = yield sample(("x", 0), MultivariateNormal(np.ones(2), np.eye(2)))
    for t in range(1, len(y) + 1):
        x = yield sample(("x", t), MultivariateNormal(a * (A @ x), Q * math.exp(a)))
        yield observe(Normal(x, np.array([0.5, 0.8])), y[t - 1])


@model
def by_matrix(transition, y):
    a = yield parameter()
    x = yield sample("start", Normal(np.zeros(3), 1.0))
    for t in range(len(y)):
        x = transition @ x
        x[0] += yield sample(("x", t), Normal(0.0, math.exp(a)))
        yield observe(Normal(x[0] + x[2], 0.5), y[t])


@model
def whole_path(y):
    a, x = (yield parameter()), np.full(len(y), np.nan)
    for t in range(len(y)):
        x[t] = yield sample(("x", t), Normal(a * x[t - 1] if t else 0.0, 1.0))
    yield observe(Normal(x, 0.5), y)


@model
def noise_first(y):
    a = yield parameter()
    noise = yield sample("x", Normal(np.zeros(len(y)), 1.0))
    path = np.cumsum(a * noise)
    for t in range(len(y)):
        yield observe(Normal(path[t] - path.mean(), 0.5), y[t])


@model
def lags(y):
    a = yield parameter()
    past = yield sample("start", Normal(np.zeros(8), 1.0))
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(a * past[0] + (a - 0.5) * past[7] / 4, 0.6))
        past = np.concatenate([[x], past[:-1]])
        yield observe(Normal(x - a * past[1], 0.5), y[t])


@dataclass
class Body:
    place: float
    speed: float

    def move(self, push):
        self.place, self.speed = self.place + self.speed, self.speed + push


def pushed(body, t, scale):
    body.move((yield sample(("x", t), Normal(0.0, scale))))


@model
def objects(y):
    a = yield parameter()
    body, state, t = Body(0.0, 1.0), {"bias": (yield sample("bias", Normal(0, 1)))}, 0
    while True:
        yield from pushed(body, t, math.exp(a))
        if t % 2:
            yield observe(Normal(0.0, 0.4), y[t] - body.place - state["bias"])
        elif t:
            yield observe(Normal(body.speed, 0.3), y[t], step=False)
        if (t := t + 1) == len(y):
            return body.place


@model
def panel(y):
    a = yield parameter()
    common = yield sample("common", Normal(0.0, 1.0))
    for unit in range(y.shape[1]):
        x = common
        for t in range(len(y)):
            x = yield sample(("x", unit, t), Normal(a * x, 1.0))
            yield observe(Normal(x + common, 0.5), y[t, unit])


@model
def correlated(y):
    a = yield parameter()
    x = yield sample("x", Normal(np.zeros(2), 1.0))
    for row in y:
        yield observe(MultivariateNormal(a * x, Q), row)


@model
def with_python(y):
    a, x = (yield parameter()), 0.0
    root = optimize.brentq(lambda r: r**3 + r - a, -9.0, 9.0, xtol=1e-14)
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(root * x, 1.0))
        yield record(("half", t), optimize.brentq(lambda r, x=x: 2 * r - x, -99.0, 99.0))
        yield observe(Normal(x, 0.5), y[t])


@model
def with_a_heap(y):
    a, x, seen = (yield parameter()), 0.0, []
    for t in range(len(y)):
        seen.append(a * t)
        x = yield sample(("x", t), Normal(0.5 * x + sum(seen), 1.0))
        yield observe(Normal(x, 0.5), y[t])


CASES = {
    "autoregression": (autoregression(Y), ["x"]),
    "regression": (regression(X, X[:, 0] + X[::-1, 1]), ["x"]),
    "hierarchy": (hierarchy({"a": [0.1, 0.4], "b": [2.0], "c": [-1.0, 0.0, 0.5]}), ["x", "mu"]),
    "vectors": (vectors(PAIRS), ["x"]),
    "a matrix": (by_matrix(np.eye(3, k=-1), Y), ["x", "start"]),
    "a matrix with other zeros": (by_matrix(np.triu(X[:3, :3]).T, Y), ["x", "start"]),
    "whole path": (whole_path(Y), ["x"]),
    "noise first": (noise_first(Y), ["x"]),
    "lags": (lags(Y), ["x", "start"]),
    "objects": (objects(np.nan_to_num(Y)), ["x", "bias"]),
    "panel": (panel(PAIRS), ["x", "common"]),
    "correlated": (correlated(PAIRS[[0, 2, 3]]), ["x"]),
    "with Python": (with_python(Y), ["x"]),
    "with a heap": (with_a_heap(Y), ["x"]),
}


@pytest.fixture(params=[True, False])
def is_unrolled(request, monkeypatch):
    """If not, the filter keeps its loops, as a large one does."""
    if not request.param:
        monkeypatch.setattr("ppl.compiler._integration.unrolling._MOST_WIDTH", 0)
        monkeypatch.setattr("ppl.compiler._translation._remembered", {})


@pytest.mark.parametrize("case", CASES)
@slow_if(lambda case, is_unrolled: case != "autoregression" or not is_unrolled)
def test_the_evidence_and_the_draws_are_exact(case, is_unrolled):
    m, names = CASES[case]
    log_evidence, means, sds = by_quadratic(m := m.fix({"a": 0.7}))
    result = SMC(m.marginalize(names), particles=4000, seed=0).run()
    assert result.log_evidence == pytest.approx(log_evidence, abs=1e-8)
    assert [n for n in means if n != "a" and not is_near(result[n], means[n], sds[n])] == []


@slow
@pytest.mark.filterwarnings("ignore::ppl.PerformanceWarning")
@pytest.mark.parametrize("case", CASES)
def test_the_gradient(case, is_unrolled):
    """At 0 and at 0.5, slopes vanish whose derivatives do not."""
    m, names = CASES[case]
    check_gradient(m.marginalize(names), 0.0, 0.5, 1.0)


@model
def tracked(y, noise, error):
    x = yield sample(("x", 0), MultivariateNormal(np.zeros(2), np.eye(2)))
    for t in range(len(y)):
        yield observe(MultivariateNormal(x, error), y[t])
        x = yield sample(("x", t + 1), MultivariateNormal(A @ x, noise))


@slow
@pytest.mark.parametrize(
    ("noise", "error"), [(Q, Q[::-1, ::-1]), (np.ones((2, 2)), Q), (Q, np.diag([0.0, 1.0]))]
)
def test_gaps_and_singular_noise_against_a_kalman_filter(noise, error):
    settings = {"transition": A, "transition_cov": noise, "emission_cov": error}
    exact = kalman_posterior(PAIRS, initial_mean=np.zeros(2), initial_cov=np.eye(2), **settings)
    m = tracked(PAIRS, noise, error).marginalize("x")
    result = SMC(m, particles=4000, seed=0).run()
    assert result.log_evidence == pytest.approx(exact.log_evidence, abs=1e-9)
    sds = np.abs(np.einsum("tii->ti", exact.smoothed_cov)) ** 0.5
    assert is_near(result["x"][:, :-1], exact.smoothed_mean, sds)


@model
def moving_average(y):
    last = yield sample(("e", 0), Normal(0.0, 1.0))
    for t in range(len(y)):
        e = yield sample(("e", t + 1), Normal(0.0, 1.0))
        yield observe(Normal(e + 0.6 * last, 0.0), y[t])
        last = e


@slow
def test_observations_with_no_noise():
    y = np.nan_to_num(Y)
    cov = 1.36 * np.eye(5) + 0.6 * (np.eye(5, k=1) + np.eye(5, k=-1))
    result = SMC(moving_average(y).marginalize("e"), particles=10, seed=0).run()
    assert result.log_evidence == pytest.approx(stats.multivariate_normal(cov=cov).logpdf(y))
    assert np.allclose(result["e"][:, 1:] + 0.6 * result["e"][:, :-1], y)


@model
def constant(y, prior, noise):
    x = yield sample("x", Normal(0.0, prior))
    for value in y:
        yield observe(Normal(x, noise), value)


@model
def nearly_constant(y, prior):
    x = yield sample(("x", 0), Normal(0.0, prior))
    for t, value in enumerate(y, 1):
        yield observe(Normal(x, 0.01), value)
        yield observe(Normal((yield sample(("other", t), Normal(0.0, 1.0))), 500.0), 0.0)
        x = yield sample(("x", t), Normal(x, 1e-4))


@slow
def test_a_vague_prior_on_a_constant_loses_nothing():
    y = np.array([1.0, 1.02, 0.99])
    result = SMC(constant(y, 1e7, 0.01).marginalize("x"), particles=4000, seed=0).run()
    exact = stats.norm(y.mean(), 0.01).logpdf(y).sum() + math.log(0.01 / 3**0.5 / 1e7)
    assert result.log_evidence == pytest.approx(exact, abs=1e-5)
    assert is_near(result["x"], y.mean(), 0.01 / 3**0.5)


@slow
def test_what_has_no_accurate_density_is_an_error():
    y = np.array([1.0, 1.02, 0.99])
    with pytest.raises(ModelError, match=r"(?s)leave no doubt of it.*test_normal.py line"):
        SMC(constant(y, 1.0, 0.0).marginalize("x")).run()
    with pytest.raises(ModelError, match="lost to rounding"):
        SMC(nearly_constant(y, 1e6).marginalize(["x", "other"])).run()


@slow
def test_a_prediction_of_a_vector_is_joint():
    result = SMC(constant(np.zeros((1, 2)), 1.0, 0.1).marginalize("x"), seed=0).run()
    drawn = result.one_step_ahead(draws=4000, seed=0)["observed"][:, 0]
    assert is_near(drawn @ [[1, 1], [1, -1]], 0.0, np.sqrt([4.02, 0.02]))


@model
def steered(y):
    x = np.zeros(2)
    for t in range(len(y)):
        x = yield sample(("x", t), Normal((A + np.eye(2)) @ x + 1.0, 1.0))
        yield observe(Normal(x, 0.5), y[t])


@slow
def test_unstable_dynamics_over_a_long_series():
    y = np.random.default_rng(0).normal(size=(2000, 2))
    settings = {"transition": A + np.eye(2), "transition_cov": np.eye(2), "drift": 1.0}
    exact = kalman_posterior(
        y, initial_mean=np.ones(2), initial_cov=np.eye(2), emission_cov=np.eye(2) / 4, **settings
    )
    result = SMC(steered(y).marginalize("x"), particles=1000, seed=0, watch=["x"]).run()
    assert result.log_evidence == pytest.approx(exact.log_evidence, abs=1e-6)
    assert np.abs(result.filtered("x").mean - exact.filtered_mean).max() < 0.1
    with pytest.raises(ModelError, match="drift off by rounding"):
        result.mean("x")
