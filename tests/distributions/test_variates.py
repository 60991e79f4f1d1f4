"""The samplers that take a block of particles at once, against SciPy and against single draws."""

import math

import numpy as np
import pytest
from scipy import stats

from ppl import SIS, model, record, sample
from ppl.distributions import Categorical
from ppl.distributions._count_variates import _stirling_error, count_from, counts_of_block
from ppl.distributions._variates import log_gamma_from, log_gammas_of_block
from ppl.numerics import BLOCK, bits
from tests.statistics import FALSE_ALARM_RATE

SIZE = 4000 * BLOCK


def in_blocks(function, kind, *operands):
    operands = [np.array(a).reshape(-1, BLOCK) for a in np.broadcast_arrays(*operands)]
    results = np.empty(operands[0].shape, kind)
    for own, *given in zip(results, *operands, strict=True):
        function(BLOCK, own, tuple(given))
    return results.ravel()


def uniforms(size=SIZE):
    return (np.random.default_rng(0).integers(2**52, size=size) + 0.5) / 2**52


def counts(mean, n, p, size=SIZE):
    return in_blocks(counts_of_block, int, uniforms(size), mean, n, p)


def has_the_chances_of(sample, oracle):
    """Each count is a cell, unless there are over a thousand."""
    quantiles = oracle.ppf([2e-5, *np.linspace(0, 1, 1000)[1:-1], 1 - 2e-5])
    is_wide = quantiles[-1] - quantiles[0] > 1000
    ends = np.unique(quantiles) if is_wide else np.arange(quantiles[0], max(quantiles[-1], 1))
    found = np.bincount(np.searchsorted(ends, sample), minlength=len(ends) + 1)
    expected = np.diff([0.0, *oracle.cdf(ends), 1.0]) * len(sample)
    return stats.chisquare(found, expected).pvalue > FALSE_ALARM_RATE


@pytest.mark.parametrize(
    ("n", "p"),
    [
        *((1, 0.5), (3, 0.2), (23, 0.5), (24, 0.5), (61, 0.2), (400, 0.07), (10**4, 0.3)),
        *((10**6, 1e-9), (10**15, 1.1e-14), (10**15, 1.3e-14), (10**9, 0.5), (10**12, 1e-3)),
    ],
)
def test_binomial_counts_have_their_exact_chances(n, p):
    assert has_the_chances_of(counts(n * p, float(n), p), stats.binom(n, p))


@pytest.mark.parametrize("rate", [1e-3, 1.0, 11.99, 12.0, 12.5, 48.0, 700.1, 1e6, 1e10])
def test_poisson_counts_have_their_exact_chances(rate):
    assert has_the_chances_of(counts(rate, math.inf, 0.0), stats.poisson(rate))


@pytest.mark.parametrize("x", range(1, 13))
def test_the_test_of_a_count_has_exact_factorials(x):
    leading = (x - 0.5) * math.log(x) - x + 0.5 * math.log(2 * math.pi)
    exact = math.log(math.factorial(x - 1))
    assert leading + _stirling_error(float(x)) == pytest.approx(exact, rel=0, abs=1e-14)


def test_a_mean_that_is_out_by_a_thousandth_is_rejected():
    assert not has_the_chances_of(counts(100.1, math.inf, 0.0), stats.poisson(100))


@pytest.mark.parametrize("shape", [1e-3, 0.3, 0.999, 1.0, 2.5, 100.0, 1e9, 1e18])
def test_gamma_draws_have_their_exact_law(shape):
    logs = in_blocks(log_gammas_of_block, float, uniforms(SIZE // 4), shape)
    # SciPy's is no good for a huge shape, where the log is normal to within 1e-4.
    oracle = stats.loggamma(shape) if shape < 1e8 else stats.norm(math.log(shape), shape**-0.5)
    assert stats.kstest(logs, oracle.cdf).pvalue > FALSE_ALARM_RATE


@model
def choosing(probs):
    dist = Categorical(probs)
    yield record("log", dist.log_prob((yield sample("k", dist))))


@pytest.mark.parametrize(
    "probs",
    [[0.2, 0.3, 0.5], [0.0, 0.5, 1e-300, 0.5, 0.0], [1 - 1e-3, 1e-3], np.full(1000, 1e-3)],
    ids=["plain", "impossible", "rare", "many"],
)
def test_compiled_categories_have_their_exact_chances(probs):
    probs, size = np.array(probs), 100_000
    result = SIS(choosing(probs), particles=size, seed=0, engine="compiled").run()
    seen, is_possible = np.bincount(result["k"], minlength=len(probs)), probs > 1e-100
    assert not seen[~is_possible].any()
    assert stats.chisquare(seen[is_possible], size * probs[is_possible]).pvalue > FALSE_ALARM_RATE
    law = stats.rv_discrete(values=(np.arange(len(probs)), probs))
    np.testing.assert_allclose(result["log"], law.logpmf(result["k"]), rtol=1e-12)


def test_a_block_gets_what_each_particle_would_alone():
    rng, u = np.random.default_rng(1), uniforms(size := 100 * BLOCK)
    u[:4] = 2.0**-53, 1 - 2.0**-53, 0.5, 1 - 2.0**-53
    n = np.floor(np.exp(rng.uniform(-1, 36, size) * rng.random(size) ** 2))
    p = 0.5 * rng.random(size) ** rng.choice([0, 1, 5, 500], size)
    is_poisson = rng.random(size) < 0.3
    laws = n * p, np.where(is_poisson, math.inf, n), np.where(is_poisson, 0.0, p)
    together = in_blocks(counts_of_block, int, u, *laws)
    assert together.tolist() == [*map(count_from, u, *laws)]
    assert together.min() >= 0 and (together <= laws[1]).all()
    shapes = np.exp(rng.normal(0, 5, size))
    together = in_blocks(log_gammas_of_block, float, u, shapes)
    assert together.tolist() == [*map(log_gamma_from, u, shapes)]
    seeds = rng.integers(-(2**63), 2**63, size)
    together = in_blocks(bits.normals_of_block, float, seeds)
    assert together.tolist() == [*map(bits.normal_from, seeds)]


@pytest.mark.parametrize("rate", [0.0, 1e-300, 0.3, 5.0, 11.99])
def test_the_highest_uniform_gives_a_count_that_could_happen(rate):
    assert stats.poisson(rate).logsf(count_from(1 - 2.0**-53, rate, math.inf, 0.0) - 1) > -50
