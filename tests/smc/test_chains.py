"""PMMH and particle Gibbs."""

import math
import re

import numpy as np
import pytest

from ppl import (
    PMMH,
    Accumulator,
    DegeneracyError,
    DiagnosticWarning,
    LogLikelihood,
    ModelError,
    ParticleGibbs,
    PerformanceWarning,
    factor,
    model,
    observe,
    sample,
)
from ppl.compiler import _translation
from ppl.distributions import Bernoulli, Exponential, InverseGamma, Normal, Uniform
from ppl.numerics._conditional import resample_around
from tests.models import HMM, hmm, linear, linear_posterior, locally_optimal, location
from tests.smc.exact import CASES, SERIES, autoregression, changes, matches, running_total
from tests.speed import slow
from tests.statistics import agrees, mean_agrees

noisy = pytest.mark.filterwarnings("ignore:.*too noisy")
quadratic = pytest.mark.filterwarnings("ignore:.*quadratic")


def chains(sampler, m, count=8, **options):
    options = {"warmup": 100, "engine": "compiled"} | options
    return [sampler(m, seed=seed, **options).run() for seed in range(count)]


@noisy
@pytest.mark.parametrize(("case", "particles"), list(zip(CASES, [5, 2, 4, 3], strict=True)))
@slow
def test_pmmh_is_exact_with_few_particles(case, particles):
    exact = CASES[case]()
    results = chains(PMMH, exact.model, 16, params=exact.params, particles=particles, draws=2500)
    assert matches(results, exact)


@quadratic
@pytest.mark.parametrize(("case", "particles"), list(zip(CASES, [2, 3, 5, 4], strict=True)))
@pytest.mark.parametrize("has_params", [False, True])
@slow
def test_particle_gibbs_is_exact_with_few_particles(case, particles, has_params):
    exact = CASES[case]()
    options = {"params": exact.params, "draws": 400} if has_params else {"draws": 1000}
    assert matches(chains(ParticleGibbs, exact.model, 24, particles=particles, **options), exact)


@pytest.mark.parametrize("options", [{"ess_threshold": 0.7}, {"ancestor_sampling": False}])
@pytest.mark.parametrize("propose", [None, locally_optimal])
@slow
def test_particle_gibbs_matches_the_kalman_smoother(options, propose):
    y = [0.5, math.nan, 0.6]
    with pytest.warns(DiagnosticWarning, match="missing"):
        m = linear(y, propose=propose and (lambda *a: propose(*a[:2], 0.4, 0.3)))
        results = chains(ParticleGibbs, m, particles=3, draws=800, **options)
    assert mean_agrees(results, "x", linear_posterior(y).smoothed_mean.ravel())


@model
def two_factors():
    x = yield sample("x", Bernoulli(0.5))
    yield factor(math.log(6.0 if x else 1.0))
    yield factor(math.log(1.0 if x else 5.0))


@pytest.mark.parametrize("ancestor_sampling", [False, True])
@slow
def test_a_conditional_sweep_with_three_particles(ancestor_sampling):
    options = {"particles": 3, "ess_threshold": 1, "ancestor_sampling": ancestor_sampling}
    results = chains(ParticleGibbs, two_factors(), 10, draws=8000, **options)
    assert mean_agrees(results, "x", 6 / 11, ceiling=0.05)


def test_conditional_resampling_is_systematic_resampling_given_one_ancestor():
    """With the ancestor drawn by weight, the counts must have the law of the plain scheme."""
    weights, rng = np.array([0.05, 0.5, 0.15, 0.3]), np.random.default_rng(0)

    def counts(ancestor, step, overwrite=None):
        resample_around(weights, ancestor, 1, step, children := np.empty(8, np.intp))
        children[0] = children[0] if overwrite is None else overwrite
        return np.bincount(children[:4], minlength=4)

    drawn = list(enumerate(rng.choice(4, 20_000, p=weights)))
    found = np.array([counts(ancestor, step) for step, ancestor in drawn])
    assert agrees(found, 4 * weights) and np.all(np.abs(found - 4 * weights) < 1)
    assert not agrees([counts(-1, step, ancestor) for step, ancestor in drawn], 4 * weights)


@pytest.mark.parametrize("engine", ["tasks", "compiled"])
def test_with_one_particle_the_draw_never_changes(engine):
    m, options = linear([0.5, 0.1, 0.6]), {"particles": 1, "draws": 20, "warmup": 3}
    result = ParticleGibbs(m, engine=engine, **options).run()
    assert np.ptp(result["x"], axis=0).tolist() == [0, 0, 0] and result.acceptance == 0
    assert "No site has changed" in result.summary()
    started = ParticleGibbs(m, engine=engine, init={"x": [1.0, 2.0, 3.0]}, **options).run()
    assert started["x"].tolist() == [[1, 2, 3]] * 20


@model
def two_levels():
    m = yield sample("m", Normal(0.0, 1.0))
    x = yield sample("x", Normal(m, 1.0))
    yield observe(Normal(x, 1.0), 1.0)


@pytest.mark.parametrize("sampler", [PMMH, ParticleGibbs])
@pytest.mark.parametrize("params", [["m"], ["x"], ["m", "x"]])
@noisy
@slow
def test_a_parameter_and_a_state(sampler, params):
    results = chains(sampler, two_levels(), 20, params=params, particles=4, draws=600)
    assert mean_agrees(results, "m", 1 / 3) and mean_agrees(results, "x", 2 / 3)
    assert agrees([np.mean((r["m"] - 1 / 3) * (r["x"] - 2 / 3)) / (2 / 3) for r in results], 0.5)


@pytest.mark.filterwarnings("ignore:a chain never moved")
def test_ancestor_sampling_keeps_early_states_moving():
    m = linear(np.sin(np.arange(200.0)), noise=0.5)
    with_it, without = (
        ParticleGibbs(m, particles=5, draws=200, warmup=0, seed=0, ancestor_sampling=flag).run()
        for flag in (True, False)
    )
    assert len(np.unique(with_it["x", 0])) > 100 and len(np.unique(without["x", 0])) < 5


def test_a_markov_sweep_takes_steps_in_proportion_to_its_length():
    steps = []

    @model
    def counted(length):
        x = 0.0
        for t in range(length):
            steps.append(t)
            x = yield sample(("x", t), Normal(0.9 * x, 1.0))
            yield observe(Normal(x, 1.0), 0.0)

    sampler = ParticleGibbs(counted(100), particles=4, seed=0, engine="tasks")
    sampler.step()
    steps.clear()
    sampler.step()
    assert len(steps) <= (4 + 4 + 1) * 100


class Forgetful(LogLikelihood):
    """Each observation counts less after a poor fit."""

    last = 0.0

    def on_observe(self, site):
        self._add(site.log_prob / (1 + self.last**2))
        self.last += site.log_prob / 10
        return self


@pytest.mark.parametrize(
    ("m", "options", "name"),
    [
        (running_total(SERIES), {"params": ["drift"], "engine": "compiled"}, "`total`"),
        (running_total(SERIES), {"params": ["drift"], "engine": "tasks"}, "`total`"),
        (autoregression(SERIES), {"engine": "compiled"}, "`a`"),
        (linear(SERIES, 4.0), {"accumulators": [Forgetful()], "engine": "tasks"}, "`Forgetful`"),
    ],
)
def test_a_state_that_never_coincides_is_named_once(m, options, name):
    with pytest.warns(PerformanceWarning, match=f"because of {name}. .* quadratic") as caught:
        ParticleGibbs(m, particles=6, draws=10, warmup=0, seed=0, **options).run()
    assert len(caught) == 1


@pytest.mark.parametrize("engine", ["tasks", "compiled"])
@slow
def test_pmmh_rejects_a_proposal_that_no_particle_survives(engine):
    @model
    def ceiling(y):
        x = yield sample("x", Uniform(0.0, 1.0))
        yield observe(Uniform(0.0, x), y, name="y")

    options = {"params": ["x"], "particles": 2, "engine": engine}
    results = chains(PMMH, ceiling(0.7), 40, draws=150, **options)
    assert mean_agrees(results, "x", 0.3 / -math.log(0.7), ceiling=0.02)
    assert results[0]["x"].min() > 0.7
    with pytest.raises(DegeneracyError, match='site "y"'):
        PMMH(ceiling(5.0), **options).run()


@slow
def test_pmmh_widens_a_bound_that_the_prior_draws_did_not_show_to_move():
    @model
    def ceiling():
        room = yield sample("room", Exponential(1.0))
        x = yield sample("x", Uniform(0.0, max(room, 12.0)))
        yield observe(Normal(room, 0.1), 20.0)
        yield observe(Normal(x, 1.0), 15.0)

    assert mean_agrees(
        chains(PMMH, ceiling(), 16, params=["room", "x"], particles=1, warmup=400), "x", 15
    )


def test_a_chain_climbs_in_from_a_very_vague_prior():
    @model
    def vague():
        variance = yield sample("variance", InverseGamma(0.001, 0.001))
        yield observe(Normal(0.0, math.sqrt(variance)), np.ones(50))

    start = ParticleGibbs(vague(), params=["variance"], chains=4, seed=0).result()
    assert np.all(np.abs(np.log(start["variance"])) < 1.5)


@slow
def test_pmmh_learns_scales_and_correlations():
    @model
    def ridge():
        a = yield sample("a", Normal(0.0, 1000.0))
        b = yield sample("b", Normal(0.0, 1000.0))
        c = yield sample("c", Exponential(1e-3))
        yield observe(Normal(a + b, 0.1), 5.0)
        yield observe(Normal(a - b, 2.0), 1.0)
        yield observe(Normal(c, 1e-4), 0.02)

    options = {"particles": 1, "warmup": 1500, "draws": 2000, "chains": 3, "seed": 0}
    result = PMMH(ridge(), params=["a", "b", "c"], **options).run()
    assert all(result.effective_draws(n) > 200 and result.rhat(n) < 1.03 for n in "abc")
    assert result.chains == 3 and result["a"].shape == (6000,) and result.log_evidence is None
    assert np.all((result.acceptance > 0.1) & (result.acceptance < 0.5))
    assert re.match(r"3 chains of 2,000 draws, acceptance .*\n.*R-hat +ESS", result.summary())


def test_pmmh_says_how_many_particles_would_do():
    m = autoregression(2 * np.sin(np.arange(100.0) / 3))
    options = {"params": ["a"], "draws": 1, "warmup": 200, "seed": 0}
    with pytest.warns(DiagnosticWarning, match="too noisy") as caught:
        PMMH(m, particles=10, **options).run()
    enough = int(re.search(r"particles=(\d+)", str(caught[0].message))[1])
    assert 40 < enough < 1000 and len(caught) == 1
    PMMH(m, particles=enough, **options).run()


def test_a_model_is_translated_once(monkeypatch):
    @model
    def fresh():
        yield from autoregression(SERIES)

    calls, translate = [], _translation._translate
    monkeypatch.setattr(_translation, "_translate", lambda *a: calls.append(a) or translate(*a))
    result = PMMH(fresh(), params=["a"], draws=50, warmup=50, seed=0).run()
    assert len(calls) == 1 and result.engine == "compiled" and result["x"].shape == (50, 5)


def test_a_chain_does_not_depend_on_the_others_and_may_have_its_own_start():
    options = {"params": ["a"], "draws": 30, "warmup": 0, "seed": 0, "engine": "compiled"}
    one, two = (PMMH(autoregression(SERIES), chains=n, **options).run() for n in (1, 2))
    assert one["a"].tolist() == two["a"][:30].tolist() != two["a"][30:].tolist()
    sampler = PMMH(autoregression(SERIES), chains=2, init=[{"a": -0.9}, {"a": 0.5}], **options)
    start = sampler.result()
    assert start["a"].tolist() == [-0.9, 0.5] and "still warming up" in start.summary()


def test_a_result_of_chains_has_records_returns_accumulators_and_forecasts():
    class Observations(Accumulator):
        name, count = "observations", 0

        def on_observe(self, site):
            self.count += 1
            return self

        def result(self):
            return self.count

    symbols = [0, 0, 1, 2]
    options = {"particles": 4, "draws": 400, "accumulators": [Observations()]}
    results = chains(ParticleGibbs, hmm(symbols, **HMM), **options)
    assert agrees([np.bincount(r.returned) / 400 for r in results], [0.790895, 0.100681, 0.108424])
    assert results[0].accumulated("observations").tolist() == [4] * 400
    assert results[0].predict(hmm([*symbols, None], **HMM), draws=5)["state"].shape == (5, 5)


@pytest.mark.parametrize("sampler", [PMMH, ParticleGibbs])
@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"params": "rate"}, TypeError, r'params=\["rate"\]'),
        ({"params": ["rat"]}, ModelError, 'did you mean "rate"'),
        ({"params": ["count"]}, ModelError, "makes no such draw"),
        ({"params": [("level", 1)]}, ModelError, "some runs of the model draw and others do not"),
        ({"init": {"rat": 0.5}}, ModelError, 'init was given "rat".*did you mean "rate"'),
        ({"init": {"rate": 1.0}}, ValueError, "on its edge"),
        ({"init": {"rate": 7.0}}, ValueError, "outside the support"),
        ({"init": [{}, {}]}, ValueError, "2 starting points, for 1 chains"),
        ({"init": 0.5}, TypeError, "init takes a dict"),
        ({"draws": 10**12}, ValueError, "draws must be between"),
        ({"draws": 10**6, "chains": 100}, ValueError, "draws times chains"),
        ({"warmup": -1}, ValueError, "warmup"),
    ],
)
def test_bad_options(sampler, options, error, words):
    with pytest.raises(error, match=words):
        sampler(
            changes(SERIES), **{"params": ["rate"], "engine": "tasks", "seed": 0} | options
        ).run()


def test_pmmh_needs_parameters_and_starts_only_those():
    with pytest.raises(ValueError, match="at least one"):
        PMMH(location([1.0]), params=[])
    with pytest.raises(ValueError, match='"x", which is not among the params'):
        PMMH(two_levels(), params=["m"], init={"x": 0.0}, engine="tasks").run()


def test_a_parameter_that_only_the_posterior_drops_is_refused():
    @model
    def rarely():
        x = yield sample("x", Normal(0.0, 1.0))
        if x < 4:
            yield sample("extra", Normal(0.0, 1.0))
        yield observe(Normal(x, 0.1), 6.0)

    with pytest.raises(ModelError, match='"extra", which some runs'):
        PMMH(rarely(), params=["x", "extra"], particles=1, seed=0, engine="compiled").run()
