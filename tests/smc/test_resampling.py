import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppl import PMMH, SMC, SMC2, factor, model, sample
from ppl.distributions import Bernoulli, Uniform
from ppl.particles._resampling import multinomial, residual, stratified, systematic
from ppl.particles._weights import Weights
from tests.speed import slow
from tests.statistics import agrees

each_resampler = pytest.mark.parametrize(
    "resampler", [systematic, stratified, residual, multinomial]
)


class Constant:
    def __init__(self, value):
        self.value = value

    def random(self, size=None):
        return self.value if size is None else np.full(size, self.value)


@each_resampler
@pytest.mark.parametrize("weights", [[0.7, 0.3], [0.05, 0.0, 0.6, 0.35]])
def test_counts_are_unbiased(resampler, weights):
    rng, weights = np.random.default_rng(0), np.array(weights)
    counts = [np.bincount(resampler(weights, rng), minlength=len(weights)) for _ in range(3000)]
    assert agrees(counts, len(weights) * weights)


@each_resampler
@pytest.mark.parametrize("uniform", [0.0, np.nextafter(1, 0)])
def test_extreme_uniforms_never_pick_a_weight_of_zero(resampler, uniform):
    assert set(resampler(np.array([0.1] * 10 + [0.0]), Constant(uniform))) <= set(range(10))
    assert 0 not in resampler(np.array([0.0] + [0.1] * 10), Constant(uniform))


@given(st.lists(st.floats(-800, 0), min_size=1, max_size=40), st.integers(0, 99))
def test_low_variance_schemes_stay_near_the_expected_counts(logs, seed):
    weights = Weights(np.array(logs)).normalised
    for resampler, below, above in ((systematic, 1, 1), (stratified, 2, 2), (residual, 1, np.inf)):
        counts = np.bincount(resampler(weights, np.random.default_rng(seed)), minlength=len(logs))
        excess = counts - len(logs) * weights
        assert (
            counts.sum() == len(logs)
            and -below - 1e-9 < excess.min()
            and excess.max() < above + 1e-9
        )


def test_weights_far_below_underflow():
    weights = Weights.equal(2).updated(np.array([-1000.0, -1001.0]))
    assert weights.normalised == pytest.approx([0.731059, 0.268941], abs=1e-6)
    assert weights.log_total == pytest.approx(-1000 + np.log((1 + np.exp(-1)) / 2))
    assert weights.ess == pytest.approx(1 / (weights.normalised**2).sum())
    assert weights.updated(np.full(2, -np.inf)) is None


@model
def far_off(steps, cost):
    yield sample("idle", Uniform(0.0, 1.0))
    for t in range(steps):
        is_better = yield sample(("is_better", t), Bernoulli(0.2))
        yield factor(-cost * (2 - is_better))


@pytest.mark.parametrize("engine", ["tasks", pytest.param("compiled", marks=slow)])
def test_weights_too_small_for_their_total_to_count_them(engine):
    """Log weights of -1e30 all equal their log total, so each seemed to have all the weight."""
    m, options = far_off(3, 1e30), {"seed": 0, "engine": engine}
    with warnings.catch_warnings(action="ignore"):
        results = [
            SMC(m, particles=1500, **options).run(),
            SMC2(m, params=["idle"], particles=8, inner_particles=100, **options).run(),
            PMMH(m, params=["idle"], particles=100, draws=3, warmup=0, **options).run(),
        ]
    for result in results:
        assert result.weights.sum() == pytest.approx(1)
        np.testing.assert_allclose(result.weights @ result["is_better"], 1)
