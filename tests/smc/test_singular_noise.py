"""A `Normal` of scale 0 and a singular covariance: a sampler is exact, or else says so."""

import math

import numpy as np
import pytest
from scipy import stats

from ppl import (
    PMMH,
    SMC,
    SMC2,
    BackwardSmoother,
    DiagnosticWarning,
    ModelError,
    ParticleGibbs,
    TemperedSMC,
    load,
    model,
    observe,
    sample,
)
from ppl.distributions import Bernoulli, MultivariateNormal, Normal, Uniform
from tests.compiler.agreement import assert_agree_natively
from tests.distributions.drawing import draws, fits
from tests.speed import slow, slow_if
from tests.statistics import agrees, evidence_agrees, mean_agrees, replicates, weighted


def engines(test):
    test = slow_if(lambda engine: engine == "compiled")(test)
    return pytest.mark.parametrize("engine", ["tasks", "compiled"])(test)


@pytest.mark.parametrize("size", [2, 3, 6, 25])
def test_the_rank_depends_on_neither_luck_nor_units(size):
    rng = np.random.default_rng(0)
    for rank in rng.integers(1, size, 100):
        units = 10.0 ** rng.uniform(-60, 60, size)
        loadings = rng.standard_normal((size, rank))
        plain, scales = loadings @ loadings.T, np.outer(units, units)
        dist = MultivariateNormal(np.zeros(size), plain * scales)
        assert dist._is_singular
        assert dist._factor @ dist._factor.T / scales == pytest.approx(plain, abs=1e-12)
        assert math.isfinite(dist._log_prob_if_singular(draws(dist, 1)[0]))
        nudge = 1e-8 * np.diag(plain.diagonal())
        assert not MultivariateNormal(np.zeros(size), (plain + 1e-3 * nudge) * scales)._is_singular
        with pytest.raises(ModelError, match="positive definite"):
            MultivariateNormal(np.zeros(size), (plain - nudge) * scales)


@pytest.mark.parametrize(
    "cov", [[[0, 1e-30], [1e-30, 1]], [[-1e-30, 0], [0, 1]], [[1, 1, 1], [1, 1, -1], [1, -1, 1]]]
)
def test_no_variance_allows_no_covariance(cov):
    with pytest.raises(ModelError, match="positive definite"):
        MultivariateNormal(np.zeros(len(cov)), cov)


def test_draws_keep_to_the_subspace():
    loadings, mean = np.array([[0, 0], [1, 0.5], [2, 1], [0.3, 2]]), np.arange(4.0)
    dist = MultivariateNormal(mean, cov := loadings @ loadings.T)
    x = draws(dist, 2000)
    assert (x[:, 0] == 0).all() and x[:, 2] == pytest.approx(2 * x[:, 1])
    assert fits(x.sum(axis=1), stats.norm(6, math.sqrt(cov.sum())))
    expected = stats.multivariate_normal(mean, cov, allow_singular=True).logpdf(x[0])
    assert dist._log_prob_if_singular(x[0]) == pytest.approx(expected)
    assert dist._log_prob_if_singular(x[0] + [0, 0, 1e-9, 0]) == -math.inf
    both = draws(MultivariateNormal(mean, [np.eye(4), 0 * cov]), 1)[0]
    assert (both[0] != mean).all() and (both[1] == mean).all()


@model
def site(make, make_proposal=None, y=None):
    u = yield sample("u", Uniform(0.0, 1.0))
    if y is not None:
        yield observe(make(u), y)
    else:
        yield sample("x", make(u), proposal=make_proposal(u))


def some_zero(u):
    return Normal(0.0, max(u - 0.5, 0.0))


def flat(u):
    return MultivariateNormal(np.zeros(2), u * np.ones((2, 2)))


@engines
@pytest.mark.parametrize(
    "m",
    [
        site(some_zero, y=0.0),
        site(lambda u: Normal(u, [1.0, 0.0]), y=np.zeros(2)),
        site(flat, y=np.zeros(2)),
        site(some_zero, lambda u: Normal(0.0, 1.0)),
        site(lambda u: Normal(0.0, 1.0), some_zero),
        site(flat, flat),
    ],
)
def test_what_needs_the_density_says_so(m, engine):
    with pytest.raises(ModelError, match=r"to have a density.*can be drawn from"):
        SMC(m, particles=50, seed=0, engine=engine).run()


STEP, KICK = np.array([[1.0, 0.7], [0.0, 1.0]]), np.array([0.245, 0.7])
PLACES = np.array([0.3, 1.1, 1.0, 2.9])


@model
def tracker(y, is_known=False):
    noise = 1.0 if is_known else (yield sample("noise", Uniform(0.2, 3.0)))
    x = np.zeros(2)
    for t in range(len(y)):
        x = yield sample(("x", t), MultivariateNormal(STEP @ x, noise * np.outer(KICK, KICK)))
        yield observe(Normal(x[0], 0.7), y[t])


def exact_tracker(noise):
    """The evidence, and the mean of the first place."""
    lags = np.subtract.outer(np.arange(4), np.arange(4))
    effects = np.tril(KICK[0] + 0.7 * KICK[1] * lags)
    cov = (prior := noise * effects @ effects.T) + 0.49 * np.eye(4)
    return stats.multivariate_normal(cov=cov).pdf(PLACES), prior[0] @ np.linalg.solve(cov, PLACES)


NOISES = np.linspace(0.2, 3.0, 401)[:-1] + 0.0035


def test_a_filter_with_singular_noise():
    assert_agree_natively(tracker(PLACES))
    evidence = np.mean([exact_tracker(noise)[0] for noise in NOISES])
    results = replicates(SMC, tracker(PLACES), particles=2000, engine="compiled")
    assert evidence_agrees(results, math.log(evidence))


@slow
@pytest.mark.parametrize(
    ("sampler", "options"),
    [
        (PMMH, {"particles": 30, "draws": 1000, "warmup": 200}),
        (ParticleGibbs, {"particles": 10, "draws": 1000, "warmup": 100}),
        (SMC2, {"particles": 300, "inner_particles": 20}),
    ],
)
def test_the_scale_of_singular_noise_is_learnt(sampler, options):
    weights = [exact_tracker(noise)[0] for noise in NOISES]
    results = replicates(
        sampler, tracker(PLACES), 10, params=["noise"], engine="compiled", **options
    )
    assert mean_agrees(results, "noise", np.average(NOISES, weights=weights), 0.15)


@slow
@pytest.mark.parametrize(
    ("sampler", "options"),
    [(BackwardSmoother, {"particles": 2000}), (ParticleGibbs, {"particles": 20, "warmup": 20})],
)
def test_a_path_takes_no_past_that_could_not_have_led_to_it(sampler, options):
    results = replicates(sampler, tracker(PLACES, True), 10, engine="compiled", **options)
    assert agrees([result.mean(("x", 0))[0] for result in results], exact_tracker(1.0)[1], 0.04)
    x = results[0]["x"]
    kicks = x[:, 1:] - x[:, :-1] @ STEP.T
    assert kicks[..., 0] == pytest.approx(0.35 * kicks[..., 1], abs=1e-9)


@slow
@pytest.mark.parametrize("history", [True, False])
def test_a_saved_filter_goes_on_alike(history, tmp_path):
    sampler = SMC(m := tracker(PLACES), particles=50, seed=0, engine="compiled", history=history)
    sampler.step(), sampler.step()
    sampler.save(tmp_path / "run.ppl")
    resumed = load(tmp_path / "run.ppl", m)
    assert resumed.run().log_evidence == sampler.run().log_evidence


@model
def spike_and_slab():
    is_on = yield sample("is_on", Bernoulli(0.5))
    yield observe(Normal(0.0, 1.0), 0.0)
    x = yield sample("x", Normal(0.0, 0.2 * is_on))
    yield observe(Normal(x, 0.2), np.full(2, 0.3))


@slow
@pytest.mark.parametrize(
    ("sampler", "options"),
    [
        (TemperedSMC, {"particles": 1000}),
        (BackwardSmoother, {"particles": 1000}),
        (ParticleGibbs, {"particles": 10, "warmup": 20}),
        (PMMH, {"particles": 10, "params": ["is_on"], "draws": 2000}),
    ],
)
def test_a_point_mass_is_not_taken_for_a_density(sampler, options):
    off = stats.norm.pdf(0.3, 0, 0.2) ** 2
    on = stats.multivariate_normal(cov=0.04 * (1 + np.eye(2))).pdf([0.3, 0.3])
    results = replicates(sampler, spike_and_slab(), 10, engine="compiled", **options)
    assert all(((result["x"] == 0) == (result["is_on"] == 0)).all() for result in results)
    assert agrees([weighted(r, r["is_on"]) for r in results], on / (on + off), 0.06)


@engines
@pytest.mark.parametrize("is_on", [0, 1])
@pytest.mark.filterwarnings("ignore:the .* draws|a chain never")
def test_particle_gibbs_says_when_the_path_holds_a_parameter(is_on, engine):
    options = {"particles": 3, "draws": 10, "warmup": 0, "seed": 0, "engine": engine}
    with pytest.warns(DiagnosticWarning, match='"x" is drawn with a scale of 0'):
        ParticleGibbs(spike_and_slab(), params=["is_on"], init={"is_on": is_on}, **options).run()


@engines
def test_moves_say_what_holds_them(engine):
    @model
    def copied():
        mean = yield sample("mean", Normal(0.0, 1.0))
        x = yield sample("x", Normal(mean, 0.0))
        yield observe(Normal(x, 1.0), 0.5)

    with pytest.warns(DiagnosticWarning, match='"x" is drawn with a scale of 0'):
        TemperedSMC(copied(), particles=20, seed=0, engine=engine).run()
    with pytest.raises(ModelError, match='"x" cannot be in params'):
        PMMH(copied(), params=["x"], engine=engine).run()
