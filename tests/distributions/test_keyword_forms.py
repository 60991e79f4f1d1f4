"""`logits=`, `log_rate=` and `mean=`."""

import copy
import math
import pickle

import mpmath
import numpy as np
import pytest
from scipy import special, stats

from ppl import ModelError
from ppl import distributions as d
from ppl.storage._digests import digest
from tests.distributions.drawing import draws, fits

# The keyword form, the same in the usual form, and that form's parameter.
PAIRS = [
    (d.Bernoulli(logits=0.4), d.Bernoulli(special.expit(0.4)), "p"),
    (d.Binomial(30, logits=1.5), d.Binomial(30, special.expit(1.5)), "p"),
    (d.Binomial(n=30, logits=-1.5), d.Binomial(n=30, p=special.expit(-1.5)), "p"),
    (d.Poisson(log_rate=1.2), d.Poisson(rate=math.exp(1.2)), "rate"),
    (d.NegativeBinomial(2.5, mean=7.5), d.NegativeBinomial(2.5, 0.25), "p"),
    (d.NegativeBinomial(9, mean=3), d.NegativeBinomial(9, 0.75), "p"),
    (d.Categorical(logits=np.log([2, 1, 5]) + 800), d.Categorical([0.25, 0.125, 0.625]), "probs"),
]


@pytest.mark.parametrize(("dist", "usual", "name"), PAIRS, ids=repr)
def test_it_is_the_usual_form_on_another_scale(dist, usual, name):
    assert type(dist) is type(usual) and dist.support == usual.support
    assert getattr(dist, name) == pytest.approx(getattr(usual, name))
    assert (draws(dist, 300) == draws(usual, 300)).all()
    for x in (-1, 0, 0.5, 1, 2, 30, 31, math.inf, [0, 1, 1]):
        assert dist.log_prob(x) == pytest.approx(usual.log_prob(x))
    if name != "probs":
        for bounds in ((1, 20), (-1, 0), (1, math.inf)):
            own, expected = (d.Truncated(one, *bounds) for one in (dist, usual))
            assert own.log_prob(bounds[0] + 1) == pytest.approx(expected.log_prob(bounds[0] + 1))
    for twin in (pickle.loads(pickle.dumps(dist)), copy.copy(dist)):
        assert (repr(twin), twin.log_prob(1)) == (repr(dist), dist.log_prob(1))


def test_it_shows_what_it_was_given():
    assert repr(dist := d.Binomial(3, logits=-1)) == "Binomial(3.0, logits=-1.0)"
    assert (dist.n, dist.logits, repr(d.Binomial(3, 0.5))) == (3, -1, "Binomial(3.0, 0.5)")
    assert d.Poisson(log_rate=[0, 1]).rate.tolist() == pytest.approx([1, math.e])
    assert digest(d.Bernoulli(0.3)) != digest(d.Bernoulli(logits=0.3))


def test_a_subclass_may_use_either_form_and_any_attribute():
    class ByMean(d.NegativeBinomial):
        def __init__(self, mean):
            self.mean = mean
            super().__init__(2, 2 / (2 + mean))

    class Shifted(d.Poisson):
        def log_prob(self, x):
            return super().log_prob(x - 1)

    assert ByMean(3).log_prob(4) == pytest.approx(d.NegativeBinomial(2, mean=3).log_prob(4))
    assert Shifted(log_rate=-900).log_prob(2) == -900


@pytest.mark.parametrize("size", 10.0 ** np.arange(12, 20))
def test_a_negative_binomial_of_huge_size_is_the_poisson(size):
    dist, oracle = d.NegativeBinomial(size, mean=12.5), stats.poisson(12.5)
    assert dist.log_prob(9) == dist.log_prob([9]) == pytest.approx(-2.5703, abs=5e-5)
    assert dist.log_prob(9) == pytest.approx(oracle.logpmf(9), abs=1e-10)
    assert fits(draws(dist, 2000), oracle)
    assert d.Truncated(dist, 40).log_prob(41) == pytest.approx(oracle.logpmf(41) - oracle.logsf(39))


def log_ways(hits, misses):
    gamma = mpmath.loggamma
    return gamma(hits + misses + 1) - gamma(hits + 1) - gamma(misses + 1)


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workprec(1200):
        yield


def close(exact):
    return pytest.approx(float(exact), rel=1e-12, abs=1e-7)


@pytest.mark.parametrize("logits", [-1e4, -745.5, -40, -1e-3, 0, 20, 40, 800])
def test_logits_far_out(logits):
    hit, miss = (-mpmath.log1p(mpmath.exp(sign * logits)) for sign in (-1, 1))
    assert d.Bernoulli(logits=logits).log_prob(1) == pytest.approx(float(hit), rel=1e-14, abs=0)
    assert d.Bernoulli(logits=logits).log_prob(0) == pytest.approx(float(miss), rel=1e-14, abs=0)
    assert d.Categorical(logits=[0, logits]).log_prob([1]) == close(hit)
    for n in (7, 10**6, 10**15):
        for x in (0, 3, n // 2, int(n * mpmath.exp(hit)), n):
            exact = log_ways(x, n - x) + x * hit + (n - x) * miss
            assert d.Binomial(n, logits=logits).log_prob(x) == close(exact)


def test_rates_and_means_far_out():
    for log_rate in (-1e4, -720, 0, 30, 700):
        for x in (0, 4, 10**6, int(math.exp(30))):
            exact = x * log_rate - mpmath.exp(log_rate) - mpmath.loggamma(x + 1)
            assert d.Poisson(log_rate=log_rate).log_prob(x) == close(exact)
    assert d.Poisson(log_rate=800).log_prob(3) == -math.inf
    assert d.Truncated(d.Poisson(log_rate=-900), 1).log_prob(1) == pytest.approx(0)
    for n in map(mpmath.mpf, (1e-300, 1e-3, 50, 1e7, 1e19, 1e300)):
        for mean in (1e-300, 12.5, 1e6, 1e14):
            for x in (0, 9, 10**6 + 500, 10**14):
                exact = log_ways(x, n - 1) + n * mpmath.log(n / (n + mean))
                exact += x * mpmath.log(mean / (n + mean))
                assert d.NegativeBinomial(float(n), mean=mean).log_prob(x) == close(exact)


def test_the_failures_are_drawn_where_p_rounds_to_1():
    n = 2**53
    assert fits(n - draws(d.Binomial(n, logits=37.5)), stats.poisson(n * math.exp(-37.5)))


@pytest.mark.parametrize(
    ("dist", "value"),
    [
        (d.Bernoulli(logits=math.inf), 1),
        (d.Binomial(4, logits=-math.inf), 0),
        (d.Poisson(log_rate=-math.inf), 0),
        (d.NegativeBinomial(2, mean=0), 0),
        (d.Categorical(logits=[-math.inf, 3, -math.inf]), 1),
    ],
)
def test_certain_outcomes(dist, value):
    assert (dist.log_prob(value), dist.log_prob(1 - value)) == (0, -math.inf)
    assert set(draws(dist, 20)) == {value}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: d.Bernoulli(), "Bernoulli needs either p.*logits=; got neither"),
        (lambda: d.Poisson(1, log_rate=0), "either rate.*log_rate=; got both"),
        (lambda: d.Categorical([1.0], logits=[0]), "got both"),
        (lambda: d.Binomial(3, logits=math.nan), "Binomial needs a logits that is not NaN"),
        (lambda: d.Poisson(log_rate=math.inf), "finite log_rate"),
        (lambda: d.NegativeBinomial(1, mean=[1, -1]), r"mean >= 0, got -1 at \[1\]"),
        (lambda: d.Categorical(logits=[[0, 0], [-math.inf] * 2]), "one of the logits"),
        (lambda: draws(d.Poisson(log_rate=800), 1), "beyond"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ModelError, match=message):
        make()
