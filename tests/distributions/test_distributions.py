"""Densities, gradients and samplers, with SciPy as the oracle."""

import math
import pickle

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ppl import ModelError
from ppl import distributions as d
from ppl.distributions._scipy import adapted
from tests.distributions.drawing import draws, fits
from tests.statistics import FALSE_ALARM_RATE

REAL, POSITIVE = st.floats(-50, 50), st.floats(0.05, 50)
PROBABILITY, COUNT = st.floats(0.001, 0.999), st.integers(0, 200)

FAMILIES = {
    d.Normal: (stats.norm, REAL, POSITIVE),
    d.LogNormal: (
        lambda m, s: stats.lognorm(s, scale=np.exp(m)),
        st.floats(-3, 3),
        st.floats(0.05, 3),
    ),
    d.HalfNormal: (lambda s: stats.halfnorm(0, s), POSITIVE),
    d.Cauchy: (stats.cauchy, REAL, POSITIVE),
    d.HalfCauchy: (lambda s: stats.halfcauchy(0, s), POSITIVE),
    d.StudentT: (stats.t, st.floats(0.5, 1e7), REAL, POSITIVE),
    d.Laplace: (stats.laplace, REAL, POSITIVE),
    d.Uniform: (lambda a, b: stats.uniform(a, b - a), st.floats(-50, -1), POSITIVE),
    d.Exponential: (lambda r: stats.expon(0, 1 / r), POSITIVE),
    d.Gamma: (lambda a, r: stats.gamma(a, 0, 1 / r), st.floats(0.5, 50), POSITIVE),
    d.InverseGamma: (lambda a, s: stats.invgamma(a, 0, s), st.floats(0.5, 50), POSITIVE),
    d.Weibull: (lambda k, s: stats.weibull_min(k, 0, s), st.floats(0.5, 50), POSITIVE),
    d.BetaBinomial: (stats.betabinom, COUNT, POSITIVE, POSITIVE),
    d.Beta: (stats.beta, st.floats(0.5, 50), st.floats(0.5, 50)),
    d.Bernoulli: (stats.bernoulli, PROBABILITY),
    d.Binomial: (stats.binom, COUNT, PROBABILITY),
    d.Poisson: (stats.poisson, st.floats(0.001, 1e4)),
    d.NegativeBinomial: (stats.nbinom, POSITIVE, PROBABILITY),
    d.Geometric: (stats.geom, PROBABILITY),
    d.DiscreteUniform: (lambda a, b: stats.randint(a, b + 1), st.integers(-9, 0), COUNT),
}


def log_density(oracle, x):
    return oracle.logpmf(x) if hasattr(oracle.dist, "pmf") else oracle.logpdf(x)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
@given(
    data=st.data(),
    level=PROBABILITY,
    smooth_level=st.floats(0.02, 0.48) | st.floats(0.52, 0.98),
    gaps=st.lists(st.floats(0.001, 0.3), min_size=3, max_size=3),
)
def test_formulas(family, data, level, smooth_level, gaps):
    """The checks share each example, which takes longer to make than to check."""
    make_oracle, *strategies = FAMILIES[family]
    parameters = [data.draw(strategy) for strategy in strategies]
    dist, oracle = family(*parameters), make_oracle(*parameters)
    check_density(dist, oracle, parameters, level)
    check_gradient(dist, oracle, smooth_level)
    check_truncated_density(dist, oracle, gaps)


def check_density(dist, oracle, parameters, level):
    x = oracle.ppf(level)
    expected = log_density(oracle, x)
    assert dist.log_prob(float(x)) == pytest.approx(expected, rel=1e-8, abs=1e-8)
    both = type(dist)(*[np.full(2, p) for p in parameters])
    assert both.log_prob(np.full((3, 2), x)) == pytest.approx(6 * expected, rel=1e-8, abs=1e-7)
    low, high = oracle.support()
    assert (dist.support.low, dist.support.high) == pytest.approx((low, high))
    for outside in (low - 1, high + 1, *[x + 0.5] * dist.support.discrete):
        assert dist.log_prob(outside) == dist.log_prob([x, outside]) == -math.inf
    assert math.isnan(dist.log_prob(math.nan)) and math.isnan(dist.log_prob([x, math.nan]))


def check_gradient(dist, oracle, level):
    x = oracle.ppf(level)
    if dist.support.discrete:
        with pytest.raises(NotImplementedError):
            dist.grad_log_prob(x)
        return
    step = 1e-3 * min(abs(oracle.ppf(level + side) - x) for side in (-0.01, 0.01))
    slope = (oracle.logpdf(x + step) - oracle.logpdf(x - step)) / (2 * step)
    assert dist.grad_log_prob(x) == pytest.approx(slope, rel=1e-4, abs=1e-12 / step)
    assert dist.grad_log_prob([x, dist.support.low - 1]).tolist() == [dist.grad_log_prob(x), 0.0]


def check_truncated_density(dist, oracle, gaps):
    low, x, high = oracle.ppf(np.cumsum(gaps))
    mass = oracle.cdf(high) - oracle.cdf(low - dist.support.discrete)
    truncated = d.Truncated(dist, low, high)
    for value in (x, [x]):
        assert truncated.log_prob(value) == pytest.approx(
            log_density(oracle, x) - np.log(mass), abs=1e-6
        )
    assert truncated.log_prob(high + 1) == truncated.log_prob([low - 1]) == -math.inf
    if not dist.support.discrete:
        assert truncated.grad_log_prob(x) == dist.grad_log_prob(x)


SAMPLED = {
    d.Normal: [(1, 2)],
    d.LogNormal: [(0.5, 1.5)],
    d.HalfNormal: [(2,)],
    d.Cauchy: [(1, 3)],
    d.HalfCauchy: [(3,)],
    d.StudentT: [(3, 1, 2), (0.1, 0, 1), (1e9, 0, 1)],
    d.Laplace: [(1, 2)],
    d.Uniform: [(-1, 3)],
    d.Exponential: [(4,)],
    d.Gamma: [(2.5, 3), (1, 1), (0.01, 1), (1e9, 1)],
    d.InverseGamma: [(2, 3), (0.02, 1)],
    d.Weibull: [(1.5, 2), (0.05, 1), (1e6, 3)],
    d.BetaBinomial: [(12, 2, 3), (30, 0.001, 0.002)],
    d.Beta: [(2, 5), (0.02, 0.5), (1e6, 3e6)],
    d.Bernoulli: [(0.3,)],
    d.Binomial: [(10, 0.3), (70, 0.6), (100, 0.99), (10**9, 0.4), (10**12, 1e-11), (10**15, 1e-13)],
    d.Poisson: [(0.01,), (3,), (11.9,), (12,), (29.9,), (31,), (1e6,)],
    d.NegativeBinomial: [(2.5, 0.3), (0.05, 1e-4), (1e5, 0.5)],
    d.Geometric: [(0.3,), (1e-9,)],
    d.DiscreteUniform: [(-2, 3), (0, 10**12)],
}


@pytest.mark.parametrize(("family", "parameters"), [(f, p) for f in SAMPLED for p in SAMPLED[f]])
def test_sampler(family, parameters):
    dist = family(*parameters)
    sample = draws(dist, 20_000)
    assert fits(sample, FAMILIES[family][0](*parameters))
    assert sample.dtype == (np.int64 if dist.support.discrete else np.float64)
    assert math.isfinite(dist.log_prob(sample))


@pytest.mark.parametrize("dist", [d.Poisson(2.0**52), d.Binomial(2**53, 0.5)])
def test_the_largest_counts_are_not_rounded(dist):
    gaps = draws(dist) - 2**52
    spread = 2**26 if isinstance(dist, d.Poisson) else 2**25.5
    assert fits(gaps / spread, stats.norm())
    assert stats.chisquare(np.bincount(gaps % 4)).pvalue > FALSE_ALARM_RATE


def test_the_goodness_of_fit_test_rejects_wrong_samplers():
    assert not fits(draws(d.Normal(0, 1.1), 20_000), stats.norm())
    assert not fits(draws(d.Poisson(3.15), 20_000), stats.poisson(3))


@pytest.mark.parametrize(
    ("dist", "oracle", "low", "high"),
    [
        (d.Normal(1, 2), stats.norm(1, 2), 0, 2),
        (d.Normal(0, 1), stats.norm(), 10, np.inf),
        (d.Normal(0, 1), stats.norm(), -3, -2.99),
        (d.Cauchy(0, 3), stats.cauchy(0, 3), 0, np.inf),
        (d.Gamma(2, 1), stats.gamma(2), 40, np.inf),
        (d.StudentT(4, 0, 1), stats.t(4), -np.inf, -8),
        (d.Poisson(2), stats.poisson(2), 16.5, np.inf),
        (d.Binomial(50, 0.5), stats.binom(50, 0.5), 0, 15),
        (d.Poisson(0.01), stats.poisson(0.01), 1, np.inf),
        (d.Weibull(2, 3), stats.weibull_min(2, 0, 3), 40, np.inf),
        (d.BetaBinomial(9, 0.5, 30), stats.betabinom(9, 0.5, 30), 2, np.inf),
        (stats.logistic(), stats.logistic(), -1, 1),
    ],
)
def test_truncated_sampler(dist, oracle, low, high):
    sample = draws(d.Truncated(dist, low, high), 1500)
    assert low <= sample.min() and sample.max() <= high
    assert fits(sample, oracle, np.ceil(low) if sample.dtype == int else low, high)


def test_truncation_far_beyond_underflow_and_with_arrays():
    far = d.Truncated(d.Normal(0, 1), high=-100)
    assert far.log_prob(-100.01) == pytest.approx(stats.truncnorm(-np.inf, -100).logpdf(-100.01))
    assert draws(far, 100).min() > -100.2
    dist = d.Truncated(d.Truncated(d.Normal([0, 5], 1), low=[-1, 0]), high=1)
    expected = stats.truncnorm([-1, -5], [1, -4], [0, 5]).logpdf([0.5, 0.5]).sum()
    assert dist.log_prob([0.5, 0.5]) == pytest.approx(expected)
    assert draws(dist, 50).shape == (50, 2) and draws(dist, 50).max() <= 1


VECTORS = st.lists(st.floats(0.2, 20), min_size=2, max_size=5).map(np.array)


@given(alpha=VECTORS, n=COUNT, seed=st.integers(0, 99))
def test_vector_densities_and_gradients(alpha, n, seed):
    rng, probs = np.random.default_rng(seed), alpha / alpha.sum()
    point, counts = rng.dirichlet(alpha + 1), rng.multinomial(n, probs)
    root = rng.standard_normal((len(alpha), len(alpha)))
    cov = root @ root.T + np.eye(len(alpha))
    cases = [
        (d.Categorical(probs), 1, np.log(probs[1])),
        (d.Multinomial(n, probs), counts, stats.multinomial(n, probs).logpmf(counts)),
        (d.Dirichlet(alpha), point, stats.dirichlet(alpha).logpdf(point)),
        (
            d.MultivariateNormal(alpha, cov),
            point,
            stats.multivariate_normal(alpha, cov).logpdf(point),
        ),
    ]
    for dist, x, expected in cases:
        assert dist.log_prob(x) == pytest.approx(expected, abs=1e-8)
        assert dist.log_prob([x, x, x]) == pytest.approx(3 * expected, abs=1e-7)
    direction = np.zeros(len(alpha))
    direction[:2] = 1e-4 * point.min() * np.array([1, -1])
    for dist, oracle in (
        (cases[2][0], stats.dirichlet(alpha)),
        (cases[3][0], stats.multivariate_normal(alpha, cov)),
    ):
        change = (oracle.logpdf(point + direction) - oracle.logpdf(point - direction)) / 2
        assert dist.grad_log_prob(point) @ direction == pytest.approx(change, rel=1e-5, abs=1e-11)
    assert (
        cases[0][0].log_prob(len(alpha))
        == cases[0][0].log_prob(0.5)
        == cases[0][0].log_prob(-1)
        == -np.inf
    )
    assert cases[1][0].log_prob(counts + 1) == cases[2][0].log_prob(2 * point) == -np.inf


def test_vector_samplers():
    probs = [0.2, 0.0, 0.5, 0.3]
    counts = np.bincount(draws(d.Categorical(probs)), minlength=4)
    assert (
        counts[1] == 0
        and stats.chisquare(counts[[0, 2, 3]], [1000, 2500, 1500]).pvalue > FALSE_ALARM_RATE
    )
    tables = draws(d.Multinomial(500, probs))
    assert (tables.sum(1) == 500).all() and fits(tables[:, 0] + tables[:, 3], stats.binom(500, 0.5))
    assert fits(tables[:, 2], stats.binom(500, 0.5))
    shares = draws(d.Dirichlet([0.01, 2.0, 3.0]))
    assert fits(shares[:, 0], stats.beta(0.01, 5)) and fits(shares[:, 1], stats.beta(2, 3.01))
    points = draws(d.MultivariateNormal([1, -1], [[2, 1.2], [1.2, 1]]))
    assert fits(points[:, 0], stats.norm(1, 2**0.5)) and fits(
        points @ [1, -2], stats.norm(3, 1.2**0.5)
    )


def test_vector_parameters_in_batches():
    rows = np.array([[0.0, 1.0], [0.25, 0.75]])
    assert d.Categorical(rows).log_prob([1, 0]) == pytest.approx(np.log(0.25))
    assert draws(d.Multinomial([3, 5], rows), 1).sum(-1).tolist() == [[3, 5]]
    batch = d.MultivariateNormal(rows, [np.eye(2), 4 * np.eye(2)])
    assert batch.log_prob(rows) == pytest.approx(-2 * np.log(2 * np.pi) - np.log(4))
    assert draws(batch, 1).shape == draws(d.Dirichlet(rows + 1), 1).shape == (1, 2, 2)


@pytest.mark.parametrize(
    ("dist", "value"),
    [
        (d.Poisson(0), 0),
        (d.Binomial(0, 0.3), 0),
        (d.Binomial(4, 1), 4),
        (d.Bernoulli(0), 0),
        (d.Bernoulli(1), 1),
        (d.Geometric(1), 1),
        (d.NegativeBinomial(2, 1), 0),
        (d.DiscreteUniform(3, 3), 3),
    ],
)
def test_certain_outcomes(dist, value):
    assert (dist.log_prob(value), dist.log_prob(value + 1), set(draws(dist, 20))) == (
        0,
        -math.inf,
        {value},
    )


def test_outside_the_support():
    assert (
        d.Uniform(0.5, 1).log_prob(2)
        == d.Poisson(1).log_prob(-1)
        == d.Poisson(1).log_prob(0.5)
        == -math.inf
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: d.Normal(0.0, -0.3), "Normal needs scale > 0, got -0.3"),
        (lambda: d.Normal(math.nan, 1), "finite loc, got nan"),
        (lambda: d.Normal(0, math.inf), "finite scale, got inf"),
        (lambda: d.Normal(0, [1, -1]), r"scale > 0, got -1 at \[1\]"),
        (lambda: d.Normal("0", 1), "loc of Normal must be a real number"),
        (lambda: d.Normal(None, 1), "real number"),
        (lambda: d.Normal(np.zeros(3), np.ones((3, 1))), "matching shapes"),
        (lambda: d.Normal(np.zeros(3), 1).log_prob(np.zeros((3, 1))), r"\(3,\).*\(3, 1\)"),
        (lambda: d.Normal(np.zeros((3, 1)), 1).log_prob(np.zeros(3)), "shape"),
        (lambda: d.Normal(np.zeros(3), 1).log_prob(0.0), "shape"),
        (lambda: d.Uniform(1, 1), "low < high"),
        (lambda: d.Binomial(2.5, 0.5), "whole number n"),
        (lambda: d.Bernoulli(1.1), "0 <= p <= 1"),
        (lambda: d.Categorical([0.5, 0.6]), "sum to 1"),
        (lambda: d.Categorical(1.0), "vector"),
        (lambda: d.Dirichlet([1, 1]).log_prob([1.0]), "shape"),
        (lambda: d.MultivariateNormal([0, 0], [[1, 2], [2, 1]]), "positive definite"),
        (lambda: d.MultivariateNormal([0, 0], [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: d.MultivariateNormal([0, 0], np.eye(3)), "shape"),
        (lambda: d.Truncated(d.Exponential(1), high=-1), "probability"),
        (lambda: d.Truncated(d.Dirichlet([1, 1])), "elementwise"),
        (lambda: draws(d.Poisson(1e30), 1), "beyond"),
        (lambda: adapted(stats.norm), "call it"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ModelError, match=message):
        make()


def test_a_distribution_keeps_its_own_parameters():
    means = np.zeros(2)
    dist = pickle.loads(pickle.dumps(d.Normal(loc=means, scale=2)))
    means += 1
    assert (dist.loc.tolist(), dist.scale, repr(d.Gamma(2, 3))) == ([0, 0], 2, "Gamma(2.0, 3.0)")


def test_frozen_scipy_distributions():
    gumbel = adapted(stats.gumbel_r(1, scale=2))
    assert fits(draws(gumbel, 500), stats.gumbel_r(1, 2))
    assert gumbel.log_prob([0, 1]) == pytest.approx(stats.gumbel_r(1, 2).logpdf([0, 1]).sum())
    assert draws(adapted(stats.poisson([1, 50])), 3).dtype == np.int64
    with pytest.raises(ModelError, match="shape"):
        adapted(stats.norm(np.zeros(3))).log_prob(np.zeros((3, 1)))
    for frozen in (stats.multivariate_normal([0, 1]), stats.dirichlet([1, 2])):
        first, second = draws(adapted(frozen), 2), draws(adapted(frozen), 2)
        assert first.shape == (2, 2) and (first == second).all()
        assert adapted(frozen).log_prob(first[0]) == frozen.logpdf(first[0])


@pytest.mark.parametrize("size", [10**5 + 7, 10**9, 10**15])
def test_densities_keep_their_precision_at_huge_sizes(size):
    x = size + 3 * math.isqrt(size)
    with mpmath.workprec(200):
        log, log_factorial = mpmath.log, lambda k: mpmath.loggamma(k + 1)
        poisson = float(x * log(size) - size - log_factorial(x))
        ways = log_factorial(2 * size) - log_factorial(x) - log_factorial(2 * size - x)
        binomial = float(ways - 2 * size * log(2))
    assert d.Poisson(size).log_prob(x) == pytest.approx(poisson, abs=1e-7)
    assert d.Gamma(x + 1, 1).log_prob(size) == pytest.approx(poisson, abs=1e-7)
    assert d.Binomial(2 * size, 0.5).log_prob([x]) == pytest.approx(binomial, abs=1e-7)


def test_each_row_of_a_multinomial_is_bounded_by_its_own_total():
    counts, support = np.array([[0, 2], [10, 0]]), d.Multinomial([2, 10], [0.5, 0.5]).support
    assert np.broadcast_to(support.high, counts.shape).tolist() == [[2, 2], [10, 10]]


def test_odd_scipy_distributions():
    halves = adapted(stats.rv_discrete(values=([0.5, 1.5], [0.5, 0.5]))())
    assert set(draws(halves, 30)) == {0.5, 1.5}
    assert np.isfinite(draws(adapted(stats.invgamma(0.001)), 30)).all()
    with pytest.raises(ModelError, match="dimension 3"):
        adapted(stats.multivariate_t(np.zeros(3))).log_prob(np.zeros((3, 1)))
