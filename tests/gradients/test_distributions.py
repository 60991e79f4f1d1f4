"""Each distribution has a gradient in its value and in its parameters, and each support a map."""

import math

import numpy as np
import pytest
from scipy import stats

from ppl import LogDensity, ModelError, model, observe, sample
from ppl import distributions as d
from tests.gradients.oracle import assert_density
from tests.speed import slow, slow_if

pytestmark = pytest.mark.filterwarnings("ignore:.*takes finite differences")
ONES = np.ones(3)


def covariance(a, b):
    return np.array([[a + b, b / 2], [b / 2, 2 * b]])


# Of a real number, two positive ones, and a probability.
CONTINUOUS = {
    "Normal": lambda m, a, b, p: d.Normal(m, a),
    "Normal of a vector": lambda m, a, b, p: d.Normal(m * ONES, a),
    "LogNormal": lambda m, a, b, p: d.LogNormal(m, a),
    "HalfNormal": lambda m, a, b, p: d.HalfNormal(a),
    "Cauchy": lambda m, a, b, p: d.Cauchy(m, a),
    "HalfCauchy": lambda m, a, b, p: d.HalfCauchy(a * ONES),
    "StudentT": lambda m, a, b, p: d.StudentT(b, m, a),
    "Laplace": lambda m, a, b, p: d.Laplace(m + 0.1, a),
    "Uniform": lambda m, a, b, p: d.Uniform(m - a, m + b),
    "Uniform of a vector": lambda m, a, b, p: d.Uniform(m - a * np.arange(1, 4), m + b),
    "Exponential": lambda m, a, b, p: d.Exponential(a),
    "Gamma": lambda m, a, b, p: d.Gamma(a, b),
    "InverseGamma": lambda m, a, b, p: d.InverseGamma(a, b),
    "Weibull": lambda m, a, b, p: d.Weibull(a, b),
    "Beta": lambda m, a, b, p: d.Beta(a, b),
    "VonMises": lambda m, a, b, p: d.VonMises(m, a),
    "truncated Normal": lambda m, a, b, p: d.Truncated(d.Normal(m, a), -b, p),
    "far truncated Normal": lambda m, a, b, p: d.Truncated(d.Normal(m, a), 30 + b),
    "truncated Cauchy": lambda m, a, b, p: d.Truncated(d.Cauchy(m, a), high=b),
    "truncated StudentT": lambda m, a, b, p: d.Truncated(d.StudentT(b, m, a), p),
    "truncated Gamma": lambda m, a, b, p: d.Truncated(d.Gamma(a, b), p, 2 + a),
    "truncated Beta": lambda m, a, b, p: d.Truncated(d.Beta(a, b), p / 2, p),
    "truncated LogNormal": lambda m, a, b, p: d.Truncated(d.LogNormal(m, a), high=b),
    "truncated Laplace": lambda m, a, b, p: d.Truncated(d.Laplace(m + 0.1, a), -b, b),
    "truncated Weibull": lambda m, a, b, p: d.Truncated(d.Weibull(a, b), p),
    "Mixture": lambda m, a, b, p: d.Mixture([p, 1 - p], [d.Normal(m, a), d.Cauchy(0.0, b)]),
    "Ordered": lambda m, a, b, p: d.Ordered(d.Normal(m * ONES, a)),
    "Ordered within bounds": lambda m, a, b, p: d.Ordered(d.Beta(a * ONES, b)),
    "MultivariateNormal": lambda m, a, b, p: d.MultivariateNormal([m, p], covariance(a, b)),
    "two of those": lambda m, a, b, p: d.MultivariateNormal([[m, p], [0, a]], covariance(a, b)),
    "SciPy's normal": lambda m, a, b, p: stats.norm(m, a),
    "SciPy's gamma": lambda m, a, b, p: stats.gamma(a, scale=b),
    "SciPy's Gumbel": lambda m, a, b, p: stats.gumbel_r(m, a),
    "SciPy's Pareto": lambda m, a, b, p: stats.pareto(a, scale=b),
}
OBSERVED = {
    "Bernoulli": (lambda m, a, b, p: d.Bernoulli(p), [0, 1, 1]),
    "Bernoulli by logits": (lambda m, a, b, p: d.Bernoulli(logits=m * np.ones(9)), [0, 1, 1] * 3),
    "Binomial": (lambda m, a, b, p: d.Binomial(5, p), [0, 2, 5]),
    "Binomial by logits": (lambda m, a, b, p: d.Binomial(5, logits=m), [0, 2, 5]),
    "large Binomial": (lambda m, a, b, p: d.Binomial(10**6, 0.4 + p / 500), 400_900),
    "BetaBinomial": (lambda m, a, b, p: d.BetaBinomial(5, a, b), [0, 1, 2, 3, 4, 5, 5, 1]),
    "Poisson": (lambda m, a, b, p: d.Poisson(a * np.ones(9)), [0, 1, 7] * 3),
    "Poisson by its log": (lambda m, a, b, p: d.Poisson(log_rate=m), [0, 1, 7]),
    "large Poisson": (lambda m, a, b, p: d.Poisson(1e6 + 1e3 * a), 1_000_500),
    "NegativeBinomial": (lambda m, a, b, p: d.NegativeBinomial(a, p), [0, 1, 7]),
    "by its mean": (lambda m, a, b, p: d.NegativeBinomial(a, mean=b * np.ones(9)), [0, 1, 7] * 3),
    "Geometric": (lambda m, a, b, p: d.Geometric(p), [1, 4]),
    "Categorical": (lambda m, a, b, p: d.Categorical([p / 2, p / 2, 1 - p]), 2),
    "by logits": (lambda m, a, b, p: d.Categorical(logits=[m, a, b]), 1),
    "Multinomial": (lambda m, a, b, p: d.Multinomial(4, [p / 2, p / 2, 1 - p]), [0, 3, 1]),
    "EulerMultinomial": (lambda m, a, b, p: d.EulerMultinomial(9, [a, b], p), [0, 3]),
    "Rounded": (lambda m, a, b, p: d.Rounded(d.Normal(m, a)), [0, 3]),
    "truncated Poisson": (lambda m, a, b, p: d.Truncated(d.Poisson(a), 1), [1, 3]),
    "truncated Binomial": (lambda m, a, b, p: d.Truncated(d.Binomial(9, p), 1, 7), [1, 3]),
    "with gaps": (lambda m, a, b, p: d.Normal(m, a), [0.5, math.nan, 1.0] * 4),
    "Gamma": (lambda m, a, b, p: d.Gamma(a, b), [0.5, 2.0] * 5),
    "Beta": (lambda m, a, b, p: d.Beta(a, b), [0.2, 0.7] * 5),
    "Dirichlet": (lambda m, a, b, p: d.Dirichlet([a, b, p]), [0.2, 0.3, 0.5]),
    "MultivariateNormal": (
        lambda m, a, b, p: d.MultivariateNormal([m, p], covariance(a, b)),
        [[0.0, 1.0], [2.0, 0.5]],
    ),
}


def parameters():
    m = yield sample("m", d.Normal(0.0, 1.0))
    a = yield sample("a", d.Exponential(1.0))
    b = yield sample("b", d.LogNormal(0.0, 1.0))
    p = yield sample("p", d.Uniform(0.0, 1.0))
    return m, a, b, p


@model
def drawn(make):
    m, a, b, p = yield from parameters()
    yield sample("x", make(m, a, b, p))


@model
def seen(make, y):
    m, a, b, p = yield from parameters()
    yield observe(make(m, a, b, p), y)


@pytest.mark.parametrize("name", CONTINUOUS)
@slow_if(lambda name: name != "truncated Gamma")
def test_a_draw(name):
    assert_density(drawn(CONTINUOUS[name]))


@slow
@pytest.mark.parametrize("name", OBSERVED)
@pytest.mark.filterwarnings("ignore:.*are missing")
def test_an_observation(name):
    make, y = OBSERVED[name]
    assert_density(seen(make, np.array(y)[()]))


def below(offset):
    return lambda x: x[np.tri(3, k=offset, dtype=bool)] if np.ndim(x) == 2 else np.ravel(x)


def all_but_last(x):
    return np.ravel(x[..., :-1] if np.ndim(x) else x)


TIED = {
    "Dirichlet": (lambda m, a, b, p: d.Dirichlet([a, b, p, 2.0]), all_but_last),
    "two Dirichlet": (lambda m, a, b, p: d.Dirichlet([[a, b, p], [1.0, 2.0, a]]), all_but_last),
    "SciPy's Dirichlet": (lambda m, a, b, p: stats.dirichlet([a, b, p]), all_but_last),
    "LKJCholesky": (lambda m, a, b, p: d.LKJCholesky(3, a), below(-1)),
    "SciPy's Wishart": (lambda m, a, b, p: stats.wishart(4 + a, b * np.eye(3)), below(0)),
}


@slow
@pytest.mark.parametrize("name", TIED)
def test_a_draw_whose_elements_are_tied(name):
    make, free = TIED[name]
    assert_density(drawn(make), free)


@slow
def test_a_draw_with_no_spread_is_refused():
    with pytest.raises(ModelError, match='"x" has no spread'):
        LogDensity(drawn(lambda m, a, b, p: d.Normal(m, 0.0)))
