"""A run that cannot be trusted says so, and a sound one stays quiet."""

import math
import warnings

import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl import SMC, DegeneracyError, DiagnosticWarning, factor, model, observe, record, sample
from ppl.distributions import (
    Bernoulli,
    Binomial,
    Categorical,
    Exponential,
    Gamma,
    Multinomial,
    Normal,
    Poisson,
    Uniform,
)
from tests.compiler.agreement import without_gradients
from tests.models import coin
from tests.resuming import engines, forgetting
from tests.speed import slow, slow_if
from tests.statistics import evidence_agrees, replicates

NO_SIGN = "No sign of trouble"
compiled_is_slow = slow_if(lambda engine: engine == "compiled")


def words(result, *names):
    return " ".join(result.summary(*names).split())


@model
def gauge(y, centre, spread, noise):
    x = yield sample("x", Normal(centre, spread))
    yield record("fixed", centre)
    yield observe(Normal(x, noise), y)


@pytest.mark.parametrize("sampler", [ppl.SIS, SMC, ppl.IslandSMC, ppl.BackwardSmoother])
def test_a_handful_of_particles_warns_once_from_the_run(sampler):
    sampler = sampler(gauge(6.0, 0.0, 1.0, 0.1), particles=300, seed=0)
    with warnings.catch_warnings(record=True, action="always") as caught:
        sampler.run()
    assert "size fell to 1." in str(caught[-1].message) and caught[-1].filename == __file__
    sampler.result()


@pytest.mark.parametrize("history", [True, False])
def test_a_later_feed_warns_of_its_own_outlier(history):
    sampler = SMC(forgetting(ppl.Stream()), particles=300, seed=0, history=history)
    sampler.feed([0.1] * 3)
    with pytest.warns(DiagnosticWarning, match="size fell to 1"):
        sampler.feed([40.0, 0.1])


def test_weights_that_recover_without_resampling_are_sound():
    result = ppl.SIS(coin(), seed=0).run()  # Any warning would be an error.
    assert result.ess.min() < 10 and result.ess[-1] > 100


@model
def saturating(x, z):
    b = yield sample("b", Normal(0.0, 1.0))
    yield observe(Bernoulli(special.expit(b * x)), z)


SATURATING = saturating(np.array([2e4, 5e4, 9e4]), np.array([0, 1, 0]))


@slow
def test_moves_do_not_hide_that_only_a_handful_survived():
    with pytest.warns(DiagnosticWarning, match="effective sample size fell"):
        ppl.SMC2(SATURATING, params=["b"], particles=1500, seed=0, engine="compiled").run()


@slow
def test_tempering_draws_again_if_only_a_handful_have_weight():
    b = np.linspace(-1e-3, 1e-3, 20_001)
    joint = stats.norm.pdf(b) * special.expit(np.outer(b, [-2e4, 5e4, -9e4])).prod(axis=1)
    results = replicates(ppl.TemperedSMC, SATURATING, particles=2000, engine="compiled")
    assert evidence_agrees(results, math.log(np.trapezoid(joint, b)))


@model
def pinned_down(y, noise):
    mu = yield sample("mu", Normal(0.0, 1.0))
    x = yield sample("x", Normal(0.0, 10.0))
    yield observe(Normal(x, noise), y)
    yield observe(Normal(mu, 1.0), y)


def test_a_draw_that_never_moved_is_trouble_for_the_whole_run():
    options = {"params": ["mu"], "particles": 2, "draws": 100, "warmup": 0, "init": {"x": 0.3}}
    with pytest.warns(DiagnosticWarning, match='never moved "x"'):
        result = ppl.ParticleGibbs(pinned_down(0.3, 1e-6), seed=0, engine="tasks", **options).run()
    assert "never moved" in words(result, "mu") and NO_SIGN not in words(result, "mu")


@model
def settled(y):
    mu = yield sample("mu", Normal(0.0, 1.0))
    z = yield sample("z", Bernoulli(0.5))
    yield record("one", 1.0)
    yield observe(Normal(100.0 * z + mu, 1.0), y)


@slow
def test_it_takes_several_chains_to_trust_a_count_that_never_changed():
    def run(chains):
        return ppl.PMMH(settled(0.0), params=["mu"], particles=20, chains=chains, seed=0).run()

    assert "never changed z (!)" in words(run(1)) and NO_SIGN in words(run(2))


@slow
@without_gradients
def test_a_chain_worth_a_handful_of_draws_warns():
    @model
    def ridge():
        a = yield sample("a", Normal(0.0, 1.0))
        yield sample("b", Normal(a, 1e-3))
        yield factor(0.0)

    with pytest.warns(DiagnosticWarning, match='draws of "a" are worth only'):
        ppl.ParticleGibbs(ridge(), params=["a"], particles=3, seed=0).run()


SERIES = np.cumsum(np.random.default_rng(0).normal(size=150))


@model
def walk(y, by_noise=False, has_drift=False):
    x, total, rises, early = (yield sample("start", Normal(0.0, 1.0))), 0, 0, 0.0
    drift = (yield sample("drift", Normal(0.0, 1.0))) if has_drift else 0.0
    for t in range(len(y)):
        if by_noise:
            new = x + (yield sample(("noise", t), Normal(0.0, 1.0)))
        else:
            new = yield sample(("x", t), Normal(x + drift, 1.0))
        x, total, rises = new, total + new, rises + (new > x)
        early = x if t == 20 else early
        yield observe(Normal(x, 1.0), y[t])
    yield record("last", x)
    yield record("is_high", x > y[-1])
    yield record("days", len(y))
    yield record("change", x - early)
    yield record("total", total)
    yield record("rises", rises)


@engines
@slow_if(lambda engine: engine == "tasks")
@pytest.mark.parametrize("by_noise", [False, True])
def test_a_late_record_is_as_good_as_the_draws_behind_it(by_noise, engine):
    result = SMC(walk(SERIES, by_noise), particles=1000, seed=0, engine=engine).run()
    assert "!" not in words(result, ["last", "is_high", "days"])
    assert abs(result.mean("last") - SERIES[-1]) < 2
    for name in ["total", "rises", "change"]:
        with pytest.warns(DiagnosticWarning, match=f'"{name}" depends on draws such as'):
            text = words(result, name)
        assert NO_SIGN not in text and "that resampling has collapsed (!)" in text


@slow
def test_a_collapsed_parameter_is_behind_all_records():
    result = SMC(walk(SERIES, has_drift=True), particles=1000, seed=0, engine="compiled").run()
    with pytest.warns(DiagnosticWarning, match='"last" depends on draws such as "drift"'):
        result.mean("last")
    assert result.mean("days") == pytest.approx(len(SERIES))


def test_values_that_are_no_numbers_are_trouble():
    @model
    def ratio():
        yield record("r", math.inf if (yield sample("z", Bernoulli(0.5))) else 1.0)
        yield factor(0.0)

    assert "values of r are NaN or infinite" in words(ppl.SIS(ratio(), particles=200, seed=0).run())


@model
def clustering(y):
    sizes, centres = [], []
    for i, value in enumerate(y):
        z = yield sample(("z", i), Categorical(np.array([*sizes, 1.0]) / (i + 1)))
        if z == len(sizes):
            centres.append((yield sample(("centre", z), Normal(0.0, 3.0))))
            sizes.append(0)
        sizes[z] += 1
        yield observe(Normal(centres[z], 0.5), value)
    yield record("clusters", len(sizes))


@slow
@pytest.mark.filterwarnings("ignore:the effective sample size fell")
def test_a_count_of_clusters_rests_on_the_first_of_them():
    y = np.sort(np.random.default_rng(0).normal(0, 2, 60))
    result = SMC(clustering(y), particles=2000, seed=0, engine="tasks").run()
    with pytest.warns(DiagnosticWarning, match='"clusters" depends on draws'):
        assert NO_SIGN not in words(result, "clusters")


@pytest.mark.parametrize(
    ("centre", "sd"), [(51.50735, 5e-4), (2459000.3127, 0.002), (-1.7e18, 3e6), (3e-9, 1e-15)]
)
def test_the_summary_has_digits_for_the_spread(centre, sd):
    result = ppl.SIS(gauge(centre, centre, sd, 1e30), particles=200, seed=0).run()
    rows = {line.split()[0]: line.split()[1:6] for line in result.summary().splitlines()}
    exact = [result.mean("x"), result.std("x"), *result.quantile("x", [0.05, 0.5, 0.95])]
    assert list(map(float, rows["x"])) == pytest.approx(exact, rel=0, abs=0.06 * sd)
    assert float(rows["fixed"][0]) == centre


@model
def scored(family, parameters, y, step=True):
    yield observe(Normal(0.0, 1.0), 0.0)
    yield observe(family(*parameters), y, "y", step=step)
    yield factor(0.0)


@pytest.mark.parametrize(
    ("family", "parameters", "y", "reason"),
    [
        (Poisson, [2.0], [2.0, 0.07 * 100], r"7.000000000000001, at index \[1\], is no whole"),
        (Poisson, [2.0], -999, "value -999 is outside the support of Poisson, from 0 to inf"),
        (Binomial, [[5, 3], 0.5], [[1, 1], [4, 4]], r"4, at index \[1, 1\], .* from 0 to 3"),
        (Gamma, [2.0, 1.0], -0.5, "-0.5 is outside the support of Gamma"),
        (Normal, [0.0, 1.0], [np.nan, np.inf], r"inf, at index \[1\], is outside"),
        (Bernoulli, [[0.5, 1.0]], [0, 0], r"0, at index \[1\], .* zero under Bernoulli\(1.0\)"),
        (Categorical, [[0.5, 0.5]], [0, 1, 2], r"2, at index \[2\], .* from 0 to 1"),
        (Multinomial, [3, [0.5, 0.5]], [[1, 2], [1, 1]], r"\[1, 1\], at index \[1\], has prob"),
        (stats.uniform, [0.0, 1.0], 1.5, "1.5 is outside the support .* from 0 to 1"),
    ],
)
@pytest.mark.parametrize("step", [True, False])
def test_zero_weight_is_explained(family, parameters, y, reason, step):
    with pytest.raises(DegeneracyError, match=f'{reason}.*\n  at step 1, site "y", .* line'):
        SMC(scored(family, parameters, y, step), particles=5, seed=0).run()


@model
def thinned(y):
    rate = yield sample("rate", Gamma(2.0, 1.0))
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(0.0, 1.0))
        yield factor(0.0 if x > -1 else -math.inf, step=False)
        yield observe(Poisson(rate), y[t])


@engines
@pytest.mark.parametrize(
    ("sampler", "options"),
    [
        (SMC, {}),
        (SMC, {"history": False}),
        (ppl.IslandSMC, {}),
        (ppl.BackwardSmoother, {}),
        (ppl.TemperedSMC, {}),
        (ppl.SMC2, {"params": ["rate"], "inner_particles": 5}),
        (ppl.PMMH, {"params": ["rate"]}),
    ],
)
@slow_if(lambda engine, sampler: engine == "compiled" or sampler is ppl.PMMH)
def test_every_sampler_names_the_cause_that_all_particles_share(sampler, options, engine):
    with pytest.raises(DegeneracyError, match=r"2.5 is no whole number.*\n  at step 2"):
        sampler(thinned([1.0, 2.0, 2.5]), particles=50, seed=0, engine=engine, **options).run()


def test_a_factor_or_a_proposal_may_be_the_cause():
    @model
    def proposing(low):
        yield sample("x", Exponential(1.0), proposal=Uniform(low, low + 1))
        yield factor(-math.inf)

    for low, cause in ((-2, "proposed value -1.* outside the support"), (1, "a factor is -inf")):
        with pytest.raises(DegeneracyError, match=cause):
            SMC(proposing(low), particles=5, seed=0).run()


@model
def ordered(size):
    c = yield sample("c", Normal(np.zeros(size), 1.0))
    yield factor(0.0 if np.all(c[1:] > c[:-1]) else -math.inf)


@slow
@pytest.mark.filterwarnings("ignore::ppl.DiagnosticWarning")
def test_a_chain_looks_further_for_a_start_and_then_asks_for_init():
    options = {"params": ["c"], "particles": 1, "draws": 5, "warmup": 0, "engine": "compiled"}
    for seed in range(3):
        assert (np.diff(ppl.PMMH(ordered(6), seed=seed, **options).run()["c"]) > 0).all()
    with pytest.raises(DegeneracyError, match="with `init`"):
        ppl.PMMH(ordered(14), seed=0, **options).run()
