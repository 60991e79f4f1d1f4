"""Posteriors and evidence against closed forms, enumeration and quadrature."""

import math

import numpy as np
import pytest
from scipy import stats

from ppl import SIS, SMC, DiagnosticWarning, factor, model, observe, sample
from ppl.distributions import Bernoulli, InverseGamma, Normal, Poisson, Uniform
from tests.models import HMM, coin, hmm, linear, linear_posterior, locally_optimal, location
from tests.speed import slow, slow_if
from tests.statistics import (
    EVIDENCE_CEILING,
    agrees,
    evidence_agrees,
    mean_agrees,
    replicates,
    weighted,
)

each_sampler = pytest.mark.parametrize("sampler", [SIS, SMC])
Y = [0.5, 0.1, 0.6]


@each_sampler
@slow_if(lambda sampler: sampler is SIS)
def test_normal_with_unknown_variance(sampler):
    @model
    def conjugate():
        s = yield sample("s", InverseGamma(2, 3))
        m = yield sample("m", Normal(0, math.sqrt(s)))
        for y in (1.5, 2.0):
            yield observe(Normal(m, math.sqrt(s)), y)

    results = replicates(sampler, conjugate())
    assert evidence_agrees(results, -3.717552) and mean_agrees(results, "m", 7 / 6)
    assert agrees([weighted(r, 1 / r["s"]) for r in results], 36 / 49)


@each_sampler
def test_a_certain_model_has_exact_evidence(sampler):
    @model
    def certain():
        x = yield sample("x", Bernoulli(1))
        yield observe(Bernoulli(x / 2), 1)
        yield observe(Bernoulli(x / 2), 0)

    for result in replicates(sampler, certain(), runs=3, particles=7):
        assert result.log_evidence == pytest.approx(-2 * math.log(2), abs=1e-12)


@pytest.mark.parametrize("threshold", [0, 0.5, 1])
@pytest.mark.parametrize("resampler", ["systematic", "stratified", "residual", "multinomial"])
@slow_if(lambda resampler, threshold: (resampler, threshold) != ("residual", 0.5))
def test_hmm_at_every_threshold(resampler, threshold):
    options = {"resampler": resampler, "ess_threshold": threshold}
    results = replicates(SMC, hmm([0, 0, 1, 2], **HMM), runs=30, particles=120, **options)
    assert evidence_agrees(results, -4.876451)
    # Weighted by the evidence, the estimates are unbiased at any number of particles.
    last = [weighted(r, np.eye(3)[r.returned]) * np.exp(r.log_evidence + 4.876451) for r in results]
    assert agrees(last, [0.790895, 0.100681, 0.108424])


def test_the_tolerance_rejects_a_wrong_resampler():
    def keeps_the_heaviest(weights, rng):
        return np.argsort(-weights)[np.arange(len(weights)) // 4]

    options = {"resampler": keeps_the_heaviest, "ess_threshold": 1, "engine": "compiled"}
    results = replicates(SMC, linear(Y), runs=80, **options)
    assert not agrees(
        [r.std(("x", 2)) for r in results], linear_posterior(Y).smoothed_cov[2] ** 0.5
    )
    assert not evidence_agrees(results, -1.815088)


@pytest.mark.parametrize("propose", [None, locally_optimal, lambda mean, *_: stats.t(4, mean)])
@slow_if(lambda propose: propose is not locally_optimal)
def test_linear_gaussian_with_any_proposal(propose):
    is_scipy = propose not in (None, locally_optimal)
    results = replicates(SMC, linear(Y, propose=propose), particles=400 if is_scipy else 1000)
    assert evidence_agrees(results, -1.815088)
    assert mean_agrees(results, "x", [0.400955, 0.282578, 0.470644])


@slow
@pytest.mark.filterwarnings("ignore:the effective sample size fell")
def test_a_locally_optimal_proposal_cuts_the_variance_tenfold():
    y = linear(np.zeros(10), 0.001).simulate(seed=0).observed
    plain, guided = (
        [r.log_evidence for r in replicates(SMC, linear(y, 0.001, propose), runs=30, particles=100)]
        for propose in (None, locally_optimal)
    )
    assert np.var(plain) > 10 * np.var(guided)
    assert agrees(np.exp(np.array(guided) - linear_posterior(y, 0.001).log_evidence), 1.0)


def test_a_proposal_after_the_last_observation_is_reweighted():
    @model
    def trailing():
        yield observe(Normal(0, 1), 0.0)
        yield sample("x", Normal(0, 1), proposal=Normal(1, 2))

    results = replicates(SMC, trailing())
    assert mean_agrees(results, "x", 0.0) and evidence_agrees(results, -0.918939)
    assert results[0].increments.tolist() == [results[0].log_evidence]


@slow
def test_coin_with_a_hundred_flips():
    results = replicates(SIS, coin(), runs=10, particles=200)
    assert evidence_agrees(results, -70.221009) and mean_agrees(results, "p", 0.5, ceiling=0.01)


@pytest.mark.parametrize("form", ["loop", "array", "factor"])
@slow_if(lambda form: form != "factor")
def test_one_likelihood_in_three_forms(form):
    @model
    def coin(flips):
        p = yield sample("p", Uniform(0, 1))
        if form == "loop":
            for flip in flips:
                yield observe(Bernoulli(p), flip)
        elif form == "array":
            yield observe(Bernoulli(p), flips)
        else:
            yield factor(3 * math.log(p) + math.log1p(-p))

    results = replicates(SMC, coin([1, 1, 1, 0]), particles=300)
    assert evidence_agrees(results, -2.995732) and mean_agrees(results, "p", 2 / 3, ceiling=0.04)


@pytest.mark.parametrize("decorate", [model, lambda helper: helper], ids=["submodel", "helper"])
@pytest.mark.filterwarnings("ignore:the paths have collapsed")  # Few prior draws come near 5.
@slow
def test_an_observation_inside_a_submodel_or_helper(decorate):
    @decorate
    def measure(x, y):
        yield observe(Normal(x, 1), y)

    @model
    def outer(y, n=0):
        x = yield from sample("x", Normal(n, 1))
        yield from measure(x, y)

    results = replicates(SMC, outer(5, n=10), runs=30, particles=2000)
    assert evidence_agrees(results, -7.515512)
    means = [r.mean("x") * np.exp(r.log_evidence + 7.515512) for r in results]
    assert agrees(means, 7.5, ceiling=7.5 * EVIDENCE_CEILING)


@slow
def test_every_summary_is_weighted():
    @model
    def bounded():
        x = yield sample("x", Uniform(0, 1))
        yield observe(Normal(x, 1), 1)

    results, exact = replicates(SIS, bounded(), particles=2000), stats.truncnorm(-1, 0, 1)
    assert mean_agrees(results, "x", 0.540138, ceiling=0.02)
    assert not agrees([r["x"].mean() for r in results], 0.540138)
    assert agrees([r.std("x") for r in results], exact.std(), ceiling=0.02)
    assert agrees(
        [r.quantile("x", [0.25, 0.5]) for r in results], exact.ppf([0.25, 0.5]), ceiling=0.02
    )


@pytest.mark.parametrize("threshold", [0, 1])
@slow
def test_particles_that_observe_different_numbers_of_times(threshold):
    @model
    def maybe(common):
        for _ in range(common):
            yield observe(Normal(0, 1), 0)
        if (yield sample("heads", Bernoulli(0.5))):
            yield observe(Normal(0, 1), 0)

    @model
    def several():
        for _ in range((yield sample("n", Poisson(2)))):
            yield factor(math.log(0.5))

    for common, log_evidence in enumerate([math.log((1 + stats.norm.pdf(0)) / 2), -1.276369]):
        results = replicates(SMC, maybe(common), ess_threshold=threshold)
        assert evidence_agrees(results, log_evidence)
        assert mean_agrees(results, "heads", 0.285174, ceiling=0.1)
    results = replicates(SMC, several(), ess_threshold=threshold)
    assert evidence_agrees(results, -1.0) and mean_agrees(results, "n", 1.0)


@each_sampler
@slow_if(lambda sampler: sampler is SIS)
def test_a_factor_of_minus_infinity_rejects_and_guards_the_code_after_it(sampler):
    @model
    def guarded():
        scale = yield sample("scale", Normal(0, 1))
        if scale < 0:
            yield factor(-math.inf)
        return (yield sample("x", Normal(0, scale)))

    results = replicates(sampler, guarded())
    assert evidence_agrees(results, -math.log(2)) and mean_agrees(
        results, "scale", math.sqrt(2 / math.pi)
    )


@pytest.mark.parametrize("missing", [None, math.nan, np.ma.masked])
@slow_if(lambda missing: missing is not None)
def test_a_missing_observation_adds_nothing(missing):
    data = [missing, 1]
    with pytest.warns(DiagnosticWarning, match="1 observed value is missing") as caught:
        results = replicates(SMC, location(data))
    assert len(caught) == len(results) and data[0] is missing
    assert evidence_agrees(results, -1.515512) and mean_agrees(results, "x", 0.5)
    assert results[0].increments[0] == pytest.approx(0, abs=1e-12)


@slow
def test_filtered_marginals_and_a_forecast_match_the_kalman_filter():
    longer = [*Y, math.nan, math.nan]
    exact = linear_posterior(longer)
    results = replicates(SMC, linear(Y), particles=1000, watch=["x"])
    mean, spread = exact.filtered_mean, np.sqrt(exact.filtered_cov)
    assert agrees([r.filtered("x").mean for r in results], mean[:3])
    assert agrees([r.filtered("x").std for r in results], spread[:3])
    assert agrees(
        [r.filtered("x").quantile(0.8) for r in results], stats.norm(mean, spread).ppf(0.8)[:3]
    )

    forecasts = [r.predict(linear(longer), draws=150, seed=k) for k, r in enumerate(results)]
    assert mean_agrees(forecasts, "x", exact.smoothed_mean)
    assert mean_agrees(forecasts, "y", [*Y, *mean[3:]])
    assert agrees([f.std(("y", 4)) for f in forecasts], math.sqrt(exact.filtered_cov[4] + 0.1))


def test_a_watched_parameter_is_filtered_by_step():
    results = replicates(SMC, location([1.0, 2.0, 3.0]), watch=["x"], ess_threshold=1)
    assert agrees([r.filtered("x").mean for r in results], [1 / 2, 3 / 3, 6 / 4])
