"""Every built-in distribution, with parameters that differ between particles."""

import numpy as np
import pytest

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
from tests.compiler.agreement import assert_agree
from tests.speed import slow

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
