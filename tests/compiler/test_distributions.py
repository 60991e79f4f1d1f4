"""Every built-in distribution, with parameters that differ between particles."""

import numpy as np
import pytest
from scipy import stats

from ppl import DiagnosticWarning, distributions, model, observe, sample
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
from tests.compiler.agreement import assert_agree, assert_agree_natively
from tests.distributions.drawing import draws
from tests.speed import slow, slow_if

d = distributions
FLAT = np.array([[1.25, 1.3, 1.5], [1.3, 4.09, 2.3], [1.5, 2.3, 2.0]])  # Of rank 2.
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
    "keywords": lambda u: (
        d.Bernoulli(logits=u) if u > 0.5 else d.Bernoulli(u),
        d.Binomial(40, logits=50 * u - 25),
        d.Poisson(log_rate=5 * u),
        d.NegativeBinomial(10 ** (20 * u), mean=d.Poisson(log_rate=u).rate),
        Categorical(logits=[u, -np.inf, 1]),
    ),
    "shapes": lambda u: (
        d.BetaBinomial(20, u, 2),
        d.Weibull(u, 2),
        d.VonMises(5 * u, 40 * u),
        d.EulerMultinomial(100, [u, 0, 1], 2 * u),
        d.LKJCholesky(3, u),
    ),
    "composites": lambda u: (
        d.Rounded(Truncated(Normal(u, 9 * max(u - 0.3, 0)), low=0)),
        d.Mixture([u, 1 - u], [Poisson(0), Poisson(9 * u)]),
        d.Ordered(Normal(np.zeros(3), u)),
    ),
    "truncated_keywords": lambda u: (
        Truncated(Poisson(log_rate=u), 6),
        Truncated(d.Binomial(9, logits=u), high=2),
        Truncated(d.NegativeBinomial(2, mean=u), 1),
        Truncated(d.BetaBinomial(10, u, 9), 1),
        Truncated(d.Weibull(2, u), 1),
    ),
    "nested": lambda u: (
        Truncated(d.Rounded(Gamma(u, 0.2)), 3),
        Truncated(d.Mixture([u, 1 - u], [Normal(u, 1), Gamma(2, u)]), 2),
        d.Rounded(d.Mixture([u, 1 - u], [Normal(u, 1), stats.gamma(2, scale=u)])),
        d.Mixture(np.ones(3) / 3, [Normal(u * k, 1) for k in range(3)]),
        d.Mixture([u, 1 - u], [Dirichlet([u, 1]), Dirichlet([2, 2])]),
        d.Mixture([u, 1 - u], [Categorical([0.5, 0.5]), Poisson(u)]),
    ),
    "batches": lambda u: (
        d.Binomial([3, 20], logits=[u, -u]),
        Categorical(logits=[[u, 0, 1], [0, 0, u]]),
        d.EulerMultinomial([100, 5], [u, 1], 0.5),
        d.Rounded(Normal(u, [3, 0])),
        d.Mixture([[u, 1 - u], [0, 1]], [Normal([u, 0], 1), d.VonMises(u, 1)]),
        d.Ordered(Poisson(np.full((2, 3), u))),
        d.LKJCholesky(2, [u, 2]),
    ),
    "singular": lambda u: (
        Normal(u, max(u - 0.5, 0)),
        Normal(u, [0, 1]),
        MultivariateNormal([u, 0, 1], FLAT),
        MultivariateNormal([u, 0, 1], u * FLAT + (u > 0.5) * np.eye(3)),
    ),
    "vectors": lambda u: (
        Categorical([u / 2, 0, 1 - u / 2]),
        Multinomial(7, [u / 2, 0.5, (1 - u) / 2]),
        Dirichlet([u, 1, 3]),
        MultivariateNormal([u, 0], [[1, u], [u, 2]]),
    ),
}


@model
def huge():
    u = yield sample("u", Uniform(1e12, 2e12))
    shares = np.array([0.25, 0.75])
    for k, dist in enumerate(
        (d.Beta(u, u), d.InverseGamma(u, u), d.NegativeBinomial(u, 0.5), Dirichlet(u * shares))
    ):
        yield sample(f"x{k}", dist)
    yield sample("counts", Multinomial(int(u), shares))


@slow
def test_huge_parameters_agree():
    assert_agree(huge())


@model
def each_of(make):
    u = yield sample("u", Uniform(0.1, 0.9))
    for k, dist in enumerate(make(u)):
        yield sample(f"x{k}", dist)


@slow_if(lambda family: family in ("truncated_keywords", "nested", "batches", "singular"))
@pytest.mark.parametrize("family", FAMILIES)
def test_draws_and_densities_agree(family):
    assert_agree_natively(each_of(FAMILIES[family]))


@model
def observing(make, y):
    u = yield sample("u", Uniform(0.1, 0.9))
    yield observe(make(u), y)


OBSERVED = {
    "zeros": lambda u: d.Mixture([u, 1 - u], [Poisson(0), d.NegativeBinomial(2, mean=[u, 5])]),
    "reports": lambda u: d.Rounded(Truncated(Normal([u, 9], 3 * u), low=0)),
    "logits": lambda u: d.Bernoulli(logits=[u, -u]),
    "classes": lambda u: Categorical(logits=[u, 0, 1]),
    "exits": lambda u: d.EulerMultinomial(30, [u, 1], 0.5),
    "sorted": lambda u: d.Ordered(Gamma(np.ones(3), u)),
    "factors": lambda u: d.LKJCholesky(3, u),
    "clusters": lambda u: d.Mixture(
        [u, 1 - u], [MultivariateNormal([u, 0], np.eye(2)), MultivariateNormal([0, 0], np.eye(2))]
    ),
}


@slow
@pytest.mark.parametrize("case", OBSERVED)
def test_arrays_with_gaps_agree(case):
    y = draws(OBSERVED[case](0.5), 4).astype(float)
    y[1] = np.nan
    with pytest.warns(DiagnosticWarning, match="missing"):
        tasks, _ = assert_agree_natively(observing(OBSERVED[case], y))
    expected = OBSERVED[case](tasks["u"][0]).log_prob(y[[0, 2, 3]])
    assert tasks.accumulated("log_likelihood")[0] == pytest.approx(expected)


def test_rows_of_vectors_may_be_missing():
    @model
    def rows(y, cov):
        mean = yield sample("mean", MultivariateNormal(np.zeros(2), cov))
        yield observe(MultivariateNormal(mean, cov), y)

    y = np.array([[0.1, 0.2], [np.nan, np.nan], [1.0, -0.5]])
    with pytest.warns(DiagnosticWarning, match="2 observed values"):
        assert_agree(rows(y, np.array([[1.0, 0.3], [0.3, 2.0]])))
