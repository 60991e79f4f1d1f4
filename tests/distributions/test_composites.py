"""`Rounded`, `Mixture` and `Ordered`."""

import itertools
import math
import pickle

import mpmath
import numpy as np
import pytest
from scipy import stats

from ppl import ModelError
from ppl import distributions as d
from ppl.numerics import Draws
from ppl.storage._digests import digest
from tests.distributions.drawing import draws, fits, follows_its_masses
from tests.statistics import FALSE_ALARM_RATE


@pytest.mark.parametrize(
    ("inner", "oracle"),
    [
        (d.Normal(1.2, 3), stats.norm(1.2, 3)),
        (d.Truncated(d.Normal(1, 2), low=0), stats.truncnorm(-0.5, np.inf, 1, 2)),
        (d.Truncated(d.Normal(0, 9), 10.2, 14.5), stats.truncnorm(10.2 / 9, 14.5 / 9, 0, 9)),
        (d.Gamma(0.5, 0.3), stats.gamma(0.5, 0, 1 / 0.3)),
        (d.Uniform(-0.5, 2.7), stats.uniform(-0.5, 3.2)),
        (stats.logistic(2), stats.logistic(2)),
    ],
)
def test_rounded(inner, oracle):
    dist, x = d.Rounded(inner), np.arange(-3, 16)
    masses = oracle.cdf(x + 0.5) - oracle.cdf(x - 0.5)
    assert np.exp([dist.log_prob(k) for k in x]) == pytest.approx(masses, abs=1e-13)
    assert np.exp(dist._log_prob_terms(x)) == pytest.approx(masses, abs=1e-13)
    assert dist.log_prob(1.5) == dist.log_prob([math.inf]) == -math.inf
    assert ((dist.support.low <= x) & (x <= dist.support.high) == (masses > 0)).all()
    assert follows_its_masses(dist, 1500) and type(dist.draw(Draws(0))) is int
    low = x[masses > 0][1]
    tail = d.Truncated(dist, low)
    assert math.exp(tail.log_prob(low)) == pytest.approx(masses[x == low][0] / oracle.sf(low - 0.5))


def test_the_chi_squared_test_rejects_a_wrong_sampler():
    class Floored(d.Rounded):
        def draw(self, rng):
            return math.floor(self.dist.draw(rng))

    assert not follows_its_masses(Floored(d.Normal(1.2, 3)))


@mpmath.workprec(300)
def test_rounded_far_out_and_very_wide():
    def check(inner, x, above):
        x = mpmath.mpf(x)
        exact = float(mpmath.log(above(x - 0.5) - above(x + 0.5)))
        assert d.Rounded(inner).log_prob(int(x)) == pytest.approx(exact, rel=1e-10, abs=1e-9)

    for scale in (1e-3, 1, 300, 5e3, 1e5, 1e14):
        for z in (0, 0.7, 9, 29.9, 38, 1e4):
            x = min(round(z * scale) + 1, 2**52)
            check(d.Normal(0, scale), x, lambda at, scale=scale: mpmath.ncdf(-at / scale))
            assert d.Rounded(d.Normal(0, scale)).log_prob(-x) == d.Rounded(
                d.Normal(0, scale)
            ).log_prob(x)
    for rate, x in ((1, 30), (1, 690), (1, 724), (1, 5000), (1e-9, 10**9), (9, 400)):
        check(d.Gamma(3, rate), x, lambda at, r=rate: mpmath.gammainc(3, at * r, regularized=True))
    check(d.Cauchy(0, 1), 10**12, lambda at: mpmath.acot(at) / mpmath.pi)


def test_a_rounded_normal_of_scale_0_is_certain():
    for loc, value in ((0, 0), (2.4, 2), (2.5, 3), (-2.5, -2)):
        for inner in (d.Normal(loc, 0), d.Truncated(d.Normal(loc, 0), low=min(loc, 0))):
            dist = d.Rounded(inner)
            assert [dist.log_prob(value + k) for k in (-1, 0, 1)] == [-math.inf, 0, -math.inf]
            assert dist.draw(Draws(0)) == value


BLEND = d.Mixture([0.2, 0.5, 0.3], [d.Normal(-2, 0.5), d.Gamma(3, 2), stats.laplace(4)])
ORACLES = (0.2, stats.norm(-2, 0.5)), (0.5, stats.gamma(3, 0, 0.5)), (0.3, stats.laplace(4))


def blended(method, x):
    return sum(weight * getattr(oracle, method)(x) for weight, oracle in ORACLES)


def test_a_mixture_of_different_families():
    x = np.array([-2.5, 0.0, 1.0, 40.0])
    expected = np.log(blended("pdf", x))
    assert [BLEND.log_prob(one) for one in x] == pytest.approx(expected)
    assert BLEND.log_prob(x) == pytest.approx(expected.sum())
    slopes = np.log(blended("pdf", x + 1e-7) / blended("pdf", x - 1e-7)) / 2e-7
    assert BLEND.grad_log_prob(x) == pytest.approx(slopes, abs=1e-4)
    assert BLEND.grad_log_prob(1.0) == pytest.approx(slopes[2], abs=1e-4)
    assert stats.kstest(blended("cdf", draws(BLEND, 1500)), "uniform").pvalue > FALSE_ALARM_RATE
    mass = blended("cdf", 2) - blended("cdf", -1)
    assert d.Truncated(BLEND, -1, 2).log_prob(1) == pytest.approx(expected[2] - math.log(mass))
    cell = blended("cdf", 0.5) - blended("cdf", -0.5)
    assert d.Rounded(BLEND).log_prob(0) == pytest.approx(math.log(cell))


def test_a_mixture_far_from_its_modes():
    dist = d.Mixture([0.5, 0.5], [d.Normal(-50, 1), d.Normal(50, 1)])
    assert dist.log_prob(0.0) == dist.log_prob([0.0]) == pytest.approx(stats.norm.logpdf(50))
    assert d.Rounded(dist).log_prob(0) == pytest.approx(stats.norm.logsf(49.5))
    unused = d.Mixture([0, 1], [d.Gamma(0.5, 1), d.Exponential(2)])
    assert unused.log_prob(0.0) == unused.log_prob([0.0]) == pytest.approx(math.log(2))
    assert unused.log_prob(-1.0) == -math.inf and unused.grad_log_prob(-1.0) == 0


def test_counts_with_extra_zeros():
    shares, rates = np.array([0.1, 0.4, 0.7]), np.array([1.0, 5.0, 20.0])
    dist = d.Mixture(np.stack([shares, 1 - shares], axis=-1), [d.Poisson(0), d.Poisson(rates)])
    y = np.array([[0, 3, 0], [2, np.nan, 18]])
    terms = np.log(shares * (y == 0) + (1 - shares) * stats.poisson.pmf(y, rates))
    assert dist.log_prob(y[0]) == pytest.approx(terms[0].sum())
    assert dist._log_prob_of_present(y, np.isnan(y)) == pytest.approx(np.nansum(terms))
    filled = dist._draw_missing(Draws(0), y, np.isnan(y))
    assert (filled == y).sum() == 5 and filled[1, 1] % 1 == 0
    assert dist._draw_like(Draws(0), (4, 3)).dtype == np.int64
    single = d.Mixture([0.3, 0.7], [d.Poisson(0), d.NegativeBinomial(2, mean=4)])
    assert follows_its_masses(single) and follows_its_masses(d.Truncated(single, 1, 5), 1000)
    assert single._draw_like(Draws(0), (200,)).std() > 0


def test_a_mixture_of_vectors():
    means, x = np.array([[0.0, 0.0], [3.0, 1.0]]), np.array([[0.5, 0.2], [2.0, 2.0], [9.0, 0.0]])
    dist = d.Mixture([0.25, 0.75], [d.MultivariateNormal(mean, np.eye(2)) for mean in means])
    terms = np.array([0.25, 0.75]) * stats.norm.pdf(x[:, None], means).prod(axis=2)
    assert dist._log_prob_terms(x) == pytest.approx(np.log(terms.sum(axis=1)))
    assert dist.log_prob(x[0]) == pytest.approx(np.log(terms[0].sum()))
    assert dist.grad_log_prob(x) == pytest.approx(terms @ means / terms.sum(1, keepdims=True) - x)
    sums = draws(dist, 1500).sum(axis=1)
    levels = stats.norm.cdf(sums[:, None], [0, 4], 2**0.5) @ [0.25, 0.75]
    assert stats.kstest(levels, "uniform").pvalue > FALSE_ALARM_RATE


def test_ordered():
    dist, x = d.Ordered(d.Gamma(np.full(3, 2.0), 1)), np.array([0.5, 1.0, 4.0])
    assert dist.log_prob(x) == pytest.approx(math.log(6) + stats.gamma(2).logpdf(x).sum())
    assert dist.log_prob(x[::-1]) == dist.log_prob(x - 1) == -math.inf
    assert dist.grad_log_prob([x, x[::-1]]) == pytest.approx(np.array([1 / x - 1, 0 * x]))
    levels = stats.gamma(2).cdf(draws(dist, 1500))
    assert all(fits(levels[:, k], stats.beta(k + 1, 3 - k)) for k in range(3))
    rows = d.Ordered(d.Normal([[0, 0], [50, 50]], 1))
    assert np.abs(draws(rows, 1)[0] - [[0], [50]]).max() < 6
    assert rows.log_prob([[0, 0], [50, 50]]) == pytest.approx(-2 * math.log(math.pi))


def test_ordered_counts_allow_for_ties():
    dist = d.Ordered(d.Binomial(3, np.full(4, 0.3)))
    everything = list(itertools.product(range(4), repeat=4))
    assert np.exp(dist._log_prob_terms(everything)).sum() == pytest.approx(1)
    assert follows_its_masses(dist, 2000)


def test_each_is_known_by_its_parts():
    def some(scale):
        part = d.Normal(np.zeros(2), scale)
        vector = d.MultivariateNormal([0, 0], scale * np.eye(2))
        return d.Rounded(part), d.Mixture([1], [part]), d.Mixture([1], [vector]), d.Ordered(part)

    for dist, other in zip(some(1), some(2), strict=True):
        twin = pickle.loads(pickle.dumps(dist))
        assert digest(twin) == digest(dist) != digest(other) and repr(twin) == repr(dist)
        assert twin.log_prob([0, 1]) == dist.log_prob([0, 1])
    assert digest(d.Rounded(d.Normal(0, 1))) != digest(d.Rounded(d.Cauchy(0, 1)))
    assert repr(d.Rounded(d.Normal(0, 1))) == "Rounded(Normal(0.0, 1.0))"


class Own(d.Distribution):
    pass


PAIR = [d.Normal(0, 1), d.Normal(1, 1)]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: d.Rounded(d.Poisson(1)), "Rounded needs a continuous"),
        (lambda: d.Rounded(d.VonMises(0, 1)), "angles"),
        (lambda: d.Rounded(d.Dirichlet([1, 1])), "elementwise"),
        (lambda: d.Rounded(Own()), "built-in.*got Own"),
        (lambda: draws(d.Rounded(d.Normal(1e30, 1)), 1), "beyond"),
        (lambda: d.Mixture([0.5, 0.5], [d.Poisson(0), d.Gamma(1, 1)]), "all discrete or all"),
        (lambda: d.Mixture([0.5, 0.6], PAIR), "Mixture needs weights that sum to 1"),
        (lambda: d.Mixture([1.0], PAIR), "a weight for each of its 2"),
        (lambda: d.Mixture(0.5, PAIR), "weights to be a vector"),
        (lambda: d.Mixture([[1], [0, 1]], PAIR), "weights of Mixture must be a real number"),
        (lambda: d.Mixture([], []), "at least one component"),
        (lambda: d.Mixture([0.5, 0.5], d.Normal([0, 1], 1)), "a list of distributions"),
        (lambda: d.Mixture([1, 0], [d.Normal([0, 0], 1), d.Normal([0] * 3, 1)]), "matching"),
        (lambda: d.Mixture([1, 0], [d.Normal(0, 1), d.Dirichlet([1, 1])]), "one shape"),
        (
            lambda: d.Mixture([1, 0], [d.Dirichlet([1, 1]), d.Ordered(d.Normal([0, 0], 1))]),
            "one family",
        ),
        (lambda: d.Mixture([1, 0], [d.Normal(0, 1), d.Normal(0, 0)]).log_prob(0.0), "scale > 0"),
        (lambda: d.Ordered(d.Normal(0, 1)), "gives the length"),
        (lambda: d.Ordered(d.Normal([0, 1], 1)), "identically distributed"),
        (lambda: d.Ordered(d.Truncated(d.Normal(0, 1), [0, 1])), "identically distributed"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ModelError, match=message):
        make()
