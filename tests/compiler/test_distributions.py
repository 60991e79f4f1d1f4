"""Every built-in distribution, with parameters that differ between particles."""

import numpy as np
import pytest

from ppl import DiagnosticWarning, distributions, factor, model, observe, sample
from ppl.distributions import (
    Categorical,
    Dirichlet,
    Gamma,
    Multinomial,
    MultivariateNormal,
    Normal,
    Poisson,
    Truncated,
    Uniform,
)
from ppl.ising import Autologistic, ConditionalIsing, Graph
from tests.compiler.agreement import assert_agree

d = distributions
FAMILIES = {
    "real": lambda u: (
        d.Normal(u, u),
        d.Cauchy(u, u),
        d.StudentT(3 * u, u, u),
        d.Laplace(u, u),
        d.Uniform(-u, u),
        d.Beta(u, 2 + u),
    ),
    "positive": lambda u: (
        d.LogNormal(u, u),
        d.HalfNormal(u),
        d.HalfCauchy(u),
        d.Exponential(u),
        d.Gamma(2 * u, u),
        d.InverseGamma(2 + u, u),
    ),
    "counts": lambda u: (
        d.Bernoulli(u),
        d.Binomial(int(300 * u), u),
        d.Poisson(80 * u),
        d.NegativeBinomial(3 * u, u),
        d.Geometric(u),
        d.DiscreteUniform(-2, int(9 * u)),
    ),
    "truncated": lambda u: (
        Truncated(Normal(0, 1), low=5 * u),
        Truncated(Truncated(Gamma(2, u), high=9), 8 * u),
        Truncated(Poisson(3 * u), 3, 9),
    ),
    "arrays": lambda u: (
        Poisson([u, 4]),
        Truncated(Normal(u, [1, 2]), [0, 1]),
        Categorical([[u, 1 - u], [0.5, 0.5]]),
    ),
    "vectors": lambda u: (
        Categorical([u / 2, 0, 1 - u / 2]),
        Multinomial(7, [u / 2, 0.5, (1 - u) / 2]),
        Dirichlet([u, 1, 3]),
        MultivariateNormal([u, 0], [[1, u], [u, 2]]),
    ),
}


@model
def each_of(make):
    u = yield sample("u", Uniform(0.1, 0.9))
    for k, dist in enumerate(make(u)):
        yield sample(f"x{k}", dist)


@pytest.mark.parametrize("family", FAMILIES)
def test_draws_and_densities_agree(family):
    assert_agree(each_of(FAMILIES[family]))


def test_rows_of_vectors_may_be_missing():
    @model
    def rows(y, cov):
        mean = yield sample("mean", MultivariateNormal(np.zeros(2), cov))
        yield observe(MultivariateNormal(mean, cov), y)

    y = np.array([[0.1, 0.2], [np.nan, np.nan], [1.0, -0.5]])
    with pytest.warns(DiagnosticWarning, match="2 observed values"):
        assert_agree(rows(y, np.array([[1.0, 0.3], [0.3, 2.0]])))


GRAPH = Graph.grid(3, 4)
FRAMES = np.random.default_rng(0).random((4, 3, 4)) < 0.4


@pytest.mark.parametrize("dtype", [bool, float])
def test_autologistic(dtype):
    @model
    def outbreak(field, frames, at_risk):
        coupling, bias = (yield sample("coupling", Normal(0.0, 0.5))), -1.0
        for t in range(len(frames)):
            bias = yield sample(("bias", t), Normal(bias, 0.7))
            yield observe(field((bias, coupling), where=at_risk[t]), frames[t])
            yield observe(field((coupling, bias), where=~frames[t - 1].astype(bool)), frames[t])
        yield factor(0.1 * field.log_pl([bias, 30 * coupling], frames))

    assert_agree(outbreak(Autologistic(GRAPH), FRAMES.astype(dtype), ~FRAMES[::-1]))


def test_conditional_ising():
    @model
    def detector(field, frames, x):
        theta = yield sample("theta", Normal(np.zeros(field.size), 0.2))
        for t, frame in enumerate(frames):
            yield observe(field(theta, x[t], where=frames[0]), frame)
        yield observe(field(theta, x), frames)

    assert_agree(detector(ConditionalIsing(GRAPH, 2), FRAMES, np.arange(8.0).reshape(4, 2) / 8))
