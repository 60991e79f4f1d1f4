"""What the tables of `test_distributions.py` cannot hold: far tails, angles, exits and factors."""

import itertools
import math

import mpmath
import numpy as np
import pytest
from scipy import integrate, stats

from ppl import ModelError
from ppl import distributions as d
from tests.distributions.drawing import draws, fits, follows_its_masses

mpf, log_gamma = mpmath.mpf, mpmath.loggamma


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workprec(300):
        yield


def close(exact):
    return pytest.approx(float(exact), rel=1e-12, abs=1e-7)


@pytest.mark.parametrize("n", [5, 10**6, 10**14])
def test_beta_binomial_at_any_size(n):
    for a, b in itertools.product(map(mpf, (1e-9, 2.5, 1e7, 1e18)), repeat=2):
        for x in (0, 2, int(n * a / (a + b)), n // 2, n):
            exact = log_gamma(n + 1) - log_gamma(x + 1) - log_gamma(n - x + 1)
            exact += log_gamma(x + a) + log_gamma(n - x + b) - log_gamma(n + a + b)
            exact -= log_gamma(a) + log_gamma(b) - log_gamma(a + b)
            assert d.BetaBinomial(n, float(a), float(b)).log_prob(x) == close(exact)


def test_a_truncated_beta_binomial_far_out():
    masses = stats.betabinom(400, 3, 2000).logpmf(np.arange(150, 401))
    expected = masses[1] - np.logaddexp.reduce(masses)
    assert d.Truncated(d.BetaBinomial(400, 3, 2000), 150).log_prob(151) == close(expected)
    assert d.Truncated(d.BetaBinomial(400, 2000, 3), high=250).log_prob(249) == close(expected)


def test_weibull_far_out():
    for shape, scale, x in [(0.01, 1e200, 1e-300), (3, 1e-5, 1e20), (1e6, 7, 7.00001), (1, 2, 0)]:
        z = mpf(x) / scale
        exact = mpmath.log(mpf(shape) / scale * z ** (shape - 1)) - z**shape
        assert d.Weibull(shape, scale).log_prob(x) == close(exact)
    assert d.Weibull(400, 1).log_prob(1e9) == d.Weibull(2, 1).log_prob(0) == -math.inf
    assert d.Truncated(d.Weibull(2, 1), 100).log_prob(100) == close(math.log(200))
    assert d.Truncated(d.Weibull(4, 1), high=1e-100).log_prob(1e-100) == close(math.log(4e100))


@pytest.mark.parametrize("concentration", [0, 1e-9, 0.7, 19.99, 20, 300, 1e8, 1e20])
def test_von_mises(concentration):
    dist, width = d.VonMises(0, concentration), 1 / math.sqrt(1 + concentration)
    for x in (0, width, -3.1):
        exact = concentration * mpmath.cos(x)
        exact -= mpmath.log(2 * mpmath.pi * mpmath.besseli(0, concentration))
        assert dist.log_prob(x) == pytest.approx(float(exact), rel=1e-13, abs=1e-13)
    slope = (dist.log_prob(1.0001 * width) - dist.log_prob(0.9999 * width)) / (2e-4 * width)
    assert dist.grad_log_prob(width) == pytest.approx(slope, rel=1e-6, abs=1e-11)
    oracle = stats.vonmises(concentration) if concentration else stats.uniform(-np.pi, 2 * np.pi)
    assert fits(draws(dist), stats.norm(0, width) if concentration > 1e6 else oracle)


def test_angles_go_round():
    dist = d.VonMises(3 + 4 * np.pi, 2)
    angles = draws(dist)
    assert np.abs(angles).max() <= np.pi
    assert fits((angles - 3 + np.pi) % (2 * np.pi) - np.pi, stats.vonmises(2))
    assert dist.log_prob([5, 5 - 2 * np.pi]) == pytest.approx(2 * stats.vonmises(2, 3).logpdf(5))


@pytest.mark.parametrize(
    ("n", "rates", "dt"),
    [
        (9, [0.5, 0, 2], 0.2),
        (6, [3, 1], 1.1),
        (12, [0.7], 1),
        (10**15, [1e-15, 2e-15], 1),
        (10**15, [34, 1e-13], 1),
        (10**9, [2, 1], 0.1),
    ],
)
def test_exits(n, rates, dt):
    dist, total = d.EulerMultinomial(n, rates, dt), sum(map(mpf, rates))
    stay = mpmath.exp(-total * dt)
    chances = [*((1 - stay) * rate / total for rate in rates), stay]
    sample = draws(dist, 2000)
    assert sample.dtype == np.int64 and sample.shape == (2000, len(rates))
    for x in sample[:5].tolist():
        pairs = zip([*x, n - sum(x)], chances, strict=True)
        exact = log_gamma(n + 1) + sum(k * mpmath.log(p) - log_gamma(k + 1) for k, p in pairs if k)
        assert dist.log_prob(x) == close(exact)
    if n == 10**9:
        assert fits(sample[:, 1], stats.binom(n, float(chances[1])))
    else:
        assert follows_its_masses(dist, 2000)


def test_exits_at_the_extremes():
    dist = d.EulerMultinomial(5, [1, 0], 1000)
    assert (dist.log_prob([5, 0]), dist.log_prob([4, 0])) == (0, close(math.log(5) - 1000))
    for impossible in ([6, 0], [4, 1], [-1, 0], [0.5, 0], [0, -1]):
        assert dist.log_prob(impossible) == -math.inf
    for n, rates, dt in ((0, [1, 2], 1), (5, [0, 0], 1), (5, [1, 2], 0)):
        idle = d.EulerMultinomial(n, rates, dt)
        assert idle.log_prob([0, 0]) == 0 and not draws(idle, 9).any()
    rows = d.EulerMultinomial([5, 70], [[1, 2], [3, 4]], 99)
    assert draws(rows, 1).sum(axis=2).tolist() == [[5, 70]]
    assert rows.log_prob([[5, 0], [0, 70]]) == close(5 * math.log(1 / 3) + 70 * math.log(4 / 7))


def exact_lkj(factor, concentration):
    """The matrix's density (Lewandowski, Kurowicka and Joe, 2009), and the factor's Jacobian."""
    size, eta = len(factor), mpf(concentration)
    squares = [1 - sum(mpf(x) ** 2 for x in factor[i, :i]) for i in range(size)]
    result = sum((eta - 1 + mpf(size - i - 1) / 2) * mpmath.log(squares[i]) for i in range(1, size))
    for k in range(1, size):
        half = eta + mpf(size - k - 1) / 2
        log_beta = 2 * log_gamma(half) - log_gamma(2 * half)
        result -= (size - k) * ((2 * eta - 2 + size - k) * mpmath.log(2) + log_beta)
    return result


@pytest.mark.parametrize(("size", "concentration"), [(2, 1), (3, 0.5), (5, 2.5), (4, 1e12)])
def test_correlation_factors(size, concentration):
    factors = draws(dist := d.LKJCholesky(size, concentration), 1500)
    matrices = factors @ factors.swapaxes(1, 2)
    assert np.allclose(matrices.diagonal(0, 1, 2), 1) and not np.triu(factors, 1).any()
    shape = concentration - 1 + size / 2
    for i, j in ((1, 0), (size - 1, size - 2)):
        oracle = (
            stats.beta(shape, shape, -1, 2) if shape < 1e6 else stats.norm(0, (2 * shape) ** -0.5)
        )
        assert fits(matrices[:, i, j], oracle)
    assert dist.log_prob(factors[0]) == close(exact_lkj(factors[0], concentration))
    assert dist.log_prob(factors[:2]) == close(sum(map(dist.log_prob, factors[:2])))
    for wrong in (factors[0].T, 2 * factors[0], -factors[0]):
        assert dist.log_prob(wrong) == -math.inf


def test_a_factor_of_two_rows():
    dist = d.LKJCholesky(2, 3)

    def at(r):
        return np.array([[1, 0], [r, math.sqrt(1 - r * r)]])

    assert integrate.quad(lambda r: math.exp(dist.log_prob(at(r))), -1, 1)[0] == pytest.approx(1)
    above, below = at(0.6001), at(0.5999)
    change = (dist.grad_log_prob(at(0.6)) * (above - below)).sum()
    assert change == pytest.approx(dist.log_prob(above) - dist.log_prob(below), rel=1e-5)
    assert math.isfinite(d.LKJCholesky(3, 1e-3).log_prob(draws(d.LKJCholesky(3, 1e-3), 50)))
    assert (repr(dist), draws(d.LKJCholesky(1, 2), 1).tolist()) == ("LKJCholesky(2, 3.0)", [[[1]]])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: d.BetaBinomial(3, 0, 1), "a > 0"),
        (lambda: d.Weibull(1, -1), "scale > 0"),
        (lambda: d.VonMises(0, -1), "concentration >= 0"),
        (lambda: d.Truncated(d.VonMises(0, 1), 0), "angles"),
        (lambda: d.EulerMultinomial(2.5, [1], 1), "whole number n"),
        (lambda: d.EulerMultinomial(2, 1.0, 1), "rates to be a vector"),
        (lambda: d.EulerMultinomial(2, [1, -1], 1), r"rates >= 0, got -1 at \[1\]"),
        (lambda: d.EulerMultinomial(2, [], 1), "at least one rate"),
        (lambda: d.EulerMultinomial(2, [1, 1], 1).log_prob([0, 0, 2]), r"shape \(2,\)"),
        (lambda: d.LKJCholesky(0, 1), "size of 1 or more"),
        (lambda: d.LKJCholesky([2, 3], 1), "one number as size"),
        (lambda: d.LKJCholesky(2, 0), "concentration > 0"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ModelError, match=message):
        make()
