"""The comparisons that the statistical tests rest on, against made-up samplers."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from tests import statistics
from tests.statistics import TooNoisy, agrees, evidence_agrees, margin_of, mean_agrees


def results_with(log_evidences):
    return [SimpleNamespace(log_evidence=value) for value in log_evidences]


def passes(comparison, *arguments, **options):
    try:
        return comparison(*arguments, **options)
    except TooNoisy:
        return False


@pytest.mark.parametrize("error", [100, 1.5, -100])
@pytest.mark.parametrize("runs", [8, 20])
def test_noise_does_not_hide_a_wrong_evidence(error, runs):
    trials = np.random.default_rng(0).normal(error, 1.5, (200, runs))
    assert not any(passes(evidence_agrees, results_with(logs), 0.0) for logs in trials)


def test_without_a_ceiling_it_would():
    trials = np.random.default_rng(0).normal(100, 1.5, (200, 20))
    assert np.mean([evidence_agrees(results_with(logs), 0.0, np.inf) for logs in trials]) > 0.9


def test_noise_does_not_hide_a_wrong_mean():
    means = np.random.default_rng(0).normal(1.0, 3.0, 20)
    results = [SimpleNamespace(mean={"x": mean}.get) for mean in means]
    with pytest.raises(TooNoisy, match=r"margin of 20 replicates .* ceiling of 0\.2"):
        mean_agrees(results, "x", 0.0)
    assert mean_agrees(results, "x", 0.0, ceiling=5)


def test_each_figure_has_its_own_margin_and_ceiling():
    estimates = np.random.default_rng(0).normal(0.0, [0.01, 10.0], (20, 2))
    assert agrees(estimates, 0.0, ceiling=[0.02, 20]) and not agrees(estimates, [0.1, 0], 20)
    with pytest.raises(TooNoisy):
        agrees(estimates, 0.0, ceiling=[20, 0.02])


def test_an_exact_estimate_agrees_and_a_nan_does_not():
    assert agrees([0.5] * 5, 0.5) and not agrees([0.5] * 5, 0.501)
    assert not agrees([0.5, 0.5, np.nan], 0.5) and not agrees([0.5] * 5, np.nan)


def is_usual_count(count, trials, rate):
    low, high = stats.binom(trials, rate).interval(1 - 1e-4)
    return low <= count <= high


@pytest.mark.parametrize("runs", [6, 20])
def test_a_right_sampler_is_outside_the_margin_at_the_declared_rate(runs):
    estimates = np.random.default_rng(0).standard_normal((runs, 500_000))
    alarms = np.sum(np.abs(estimates.mean(0)) > margin_of(estimates))
    assert is_usual_count(alarms, 500_000, statistics.FALSE_ALARM_RATE)


def test_a_right_evidence_passes_at_the_declared_rate(monkeypatch):
    """At a rate that is high enough to see in a few trials."""
    monkeypatch.setattr(statistics, "FALSE_ALARM_RATE", 0.05)
    trials = np.random.default_rng(0).normal(-(0.1**2) / 2, 0.1, (1000, 20))
    alarms = sum(not passes(evidence_agrees, results_with(logs), 0.0) for logs in trials)
    assert is_usual_count(alarms, 1000, 0.05)
