"""Densities whose terms cancel at huge parameters, with mpmath as the oracle."""

import math

import mpmath
import numpy as np
import pytest
from scipy import stats

from ppl import distributions as d


def exact_log_density(dist, x):
    log, log_gamma = mpmath.log, mpmath.loggamma
    x, *parameters = (
        [mpmath.mpf(float(item)) for item in value] if np.ndim(value) else mpmath.mpf(float(value))
        for value in (x, *dist._parameters)
    )
    match dist, parameters:
        case d.NegativeBinomial(), (n, p):
            ways = log_gamma(x + n) - log_gamma(n) - log_gamma(x + 1)
            return ways + n * log(p) + x * log(1 - p)
        case d.InverseGamma(), (shape, scale):
            return shape * log(scale / x) - scale / x - log(x) - log_gamma(shape)
        case d.Multinomial(), (n, probs):
            pairs = zip(x, probs, strict=True)
            return log_gamma(n + 1) + sum(k * log(p) - log_gamma(k + 1) for k, p in pairs)
        case d.Beta(), alpha:
            x = [x, 1 - x]
        case d.Dirichlet(), (alpha,):
            pass
    pairs = zip(x, alpha, strict=True)
    return log_gamma(sum(alpha)) + sum((a - 1) * log(share) - log_gamma(a) for share, a in pairs)


@pytest.mark.parametrize("size", [10**5 + 7, 10**9, 10**12, 10**15])
def test_densities_with_two_huge_terms_keep_their_precision(size):
    root, shares = math.isqrt(size), np.array([0.25, 0.25, 0.5])
    cases = [
        (d.NegativeBinomial(size, 0.5), size + root),
        (d.InverseGamma(size, size), 1 + 1 / root),
        (d.Beta(size, 3 * size), 0.25 + 0.25 / root),
        (d.Multinomial(4 * size, shares), [size + root, size - root, 2 * size]),
        (d.Dirichlet(size * shares + [root, 0, 0]), shares),
    ]
    for dist, x in cases:
        with mpmath.workprec(200):
            assert dist.log_prob(x) == pytest.approx(float(exact_log_density(dist, x)), abs=1e-7)


@pytest.mark.parametrize("size", [1e12, 1e14, 1e16, 1e17])
def test_a_negative_binomial_tends_to_the_poisson(size):
    """Near 1, `p` has few digits for the mean; so it is chosen first, and the size from it."""
    p = size / (size + 12.5)
    dist = d.NegativeBinomial(12.5 * p / (1 - p), p)
    assert dist.log_prob(9) == pytest.approx(stats.poisson.logpmf(9, 12.5), abs=1e-9)
