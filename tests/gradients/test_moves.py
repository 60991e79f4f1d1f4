"""The particle samplers follow the gradient of any compiled model, and stay exact."""

import math

import numpy as np
import pytest
from scipy import optimize, stats

from ppl import SMC2, ParticleGibbs, PerformanceWarning, Stream, TemperedSMC, model, observe, sample
from ppl.distributions import Bernoulli, Normal
from ppl.moves import _mover
from tests.speed import slow
from tests.statistics import agrees, evidence_agrees, mean_agrees, replicates

X = np.random.default_rng(0).normal(size=(12, 8))
Y = X.sum(axis=1) / 2
ROWS = list(zip(X, Y, strict=True))


def exact(noise, X=X):
    """The log evidence, and the mean and the sd of the weights."""
    cov = np.linalg.inv(np.eye(X.shape[1]) + X.T @ X / noise**2)
    law = stats.multivariate_normal(cov=X @ X.T + noise**2 * np.eye(len(X)))
    return law.logpdf(Y), cov @ X.T @ Y / noise**2, np.sqrt(np.diag(cov))


@model
def weighed(rows):
    w = yield sample("w", Normal(np.zeros(8), 1.0))
    for x, y in rows:
        yield observe(Normal(x @ w, 0.1), y)


@pytest.fixture
def rates(monkeypatch):
    """Of the moves at a small step. All are accepted then, but only if the gradient is right."""
    monkeypatch.setattr(_mover, "quarter_turn", lambda step: (0.05, 16))
    monkeypatch.setattr(_mover, "_LEAP_BUDGET", 0)
    return lambda result: np.array(result.acceptance)


@slow
def test_tempering_is_exact():
    results = replicates(TemperedSMC, weighed(ROWS), 16, 1000)
    log_evidence, mean, sd = exact(0.1)
    assert results[0].move == "hmc" and evidence_agrees(results, log_evidence)
    assert mean_agrees(results, "w", mean, ceiling=0.2 * sd.min())


def test_the_gradient_is_that_of_each_power(rates):
    result = TemperedSMC(weighed(ROWS), particles=200, seed=0).run()
    assert result.move == "hmc" and rates(result).min() > 0.98


@pytest.mark.parametrize("is_fed", [False, pytest.param(True, marks=slow)])
def test_that_of_smc2_is_of_the_data_so_far(is_fed, rates):
    m = weighed(Stream() if is_fed else ROWS)
    sampler = SMC2(m, params=["w"], particles=200, seed=0, engine="compiled")
    if is_fed:
        sampler.feed(ROWS[:5]), sampler.feed(ROWS[5:]), sampler.finish()
    assert (result := sampler.run()).move == "hmc"
    assert len(rates(result)) > 8 and rates(result).min() > 0.97


@model
def part(y):
    x = yield sample("x", Normal(0.0, 1.0), proposal=Normal(0.5, 2.0))
    yield observe(Normal(x, 0.1), y)


@model
def with_any_names(y):
    for k, town in enumerate(["Ely", "Hull"]):
        yield from part(y[k]).prefixed(town)
        a = yield sample(("a", town), Normal(0.0, 1.0))
        b = yield sample(f"b{k}", Normal(0.0, 1.0))
        c = yield sample(None, Normal(0.0, 1.0))
        yield observe(Normal(a + 2 * b - c, 0.1), y[k])


@slow
def test_each_kind_of_name_finds_its_part_of_the_gradient(rates):
    result = TemperedSMC(with_any_names([0.3, -1.0]), particles=200, seed=0).run()
    assert result.move == "hmc" and rates(result).min() > 0.98


@slow
def test_smc2_is_exact():
    results = replicates(SMC2, weighed(ROWS), 30, 2000, params=["w"])
    log_evidence, mean, sd = exact(0.1)
    assert results[0].move == "hmc" and evidence_agrees(results, log_evidence)
    assert mean_agrees(results, "w", mean, ceiling=0.2 * sd.min())


@model
def with_states(rows):
    w = yield sample("w", Normal(np.zeros(8), 1.0))
    for t, (x, y) in enumerate(rows):
        level = yield sample(("level", t), Normal(0.0, 0.06))
        yield observe(Normal(x @ w + level, 0.08), y)


@slow
def test_particle_gibbs_moves_many_parameters_at_once():
    options = {"params": ["w"], "particles": 10, "draws": 200, "warmup": 300, "seed": 0}
    result = ParticleGibbs(with_states(ROWS), **options).run()
    assert np.median(result.effective_draws("w")) > 40  # With no gradient, about 15.


@slow
def test_particle_gibbs_is_exact():
    results = replicates(ParticleGibbs, with_states(ROWS), 16, 10, params=["w"])
    _, mean, sd = exact(0.1)
    assert agrees([(r.mean("w") - mean) / sd for r in results], 0.0)
    assert agrees([np.mean(((r["w"] - mean) / sd) ** 2) for r in results], 1.0)


@model
def with_a_switch(X, y):
    w = yield sample("w", Normal(np.zeros(8), 1.0))
    is_noisy = yield sample("is_noisy", Bernoulli(0.5))
    yield observe(Normal(X @ w, 0.55 if is_noisy else 0.5), y)


@slow
def test_beside_a_discrete_site():
    results = replicates(TemperedSMC, with_a_switch(X, Y), 16, 500)
    quiet, noisy = exact(0.5)[0], exact(0.55)[0]
    assert results[0].move == "hmc"
    assert evidence_agrees(results, np.logaddexp(quiet, noisy) - math.log(2))
    assert mean_agrees(results, "is_noisy", 1 / (1 + math.exp(quiet - noisy)), ceiling=0.05)


def cube_root(a):
    return optimize.brentq(lambda x: x**3 - a, -50, 50)


@model
def with_a_root():
    a = yield sample("a", Normal(8.0, 1.0))
    yield observe(Normal(cube_root(a), 0.02), 2.0)


@slow
def test_differences_are_taken_only_if_asked_for():
    options = {"particles": 50, "seed": 0, "engine": "compiled"}
    assert TemperedSMC(with_a_root(), **options).run().move == "random_walk"
    with pytest.warns(PerformanceWarning, match="finite differences"):
        assert TemperedSMC(with_a_root(), move="hmc", **options).run().move == "hmc"
