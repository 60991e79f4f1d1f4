"""Draws with no name. The same model with names for them is the oracle."""

import concurrent.futures
import itertools
import multiprocessing
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ppl
from ppl import SMC, factor, model, observe, record, sample
from ppl.accumulators import UNNAMED, Accumulator
from ppl.distributions import Bernoulli, Beta, DiscreteUniform, Exponential, Normal, Poisson
from ppl.errors import DiagnosticWarning, ModelError
from ppl.smc._starting import prior_runs
from tests.compiler.agreement import assert_agree, assert_same, without_gradients
from tests.resuming import engines
from tests.smc.test_every_sampler import OPTIONS, exact_drifting
from tests.speed import slow, slow_if
from tests.statistics import FALSE_ALARM_RATE, evidence_agrees, mean_agrees, replicates

Y = [0.6, 0.9, 0.2, 1.1]
SAMPLERS = OPTIONS | {ppl.BackwardSmoother: {"particles": 50, "paths": 30}}
GIBBS = {"particles": 3, "draws": 400, "warmup": 50}
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*too noisy", "ignore:.*quadratic", "ignore:.*are worth only"
)


@model
def noisy(y, has_names=False):
    """The law of `drifting`."""
    drift = yield sample("drift", Normal(0.0, 0.5))
    x = 0.0
    for t in range(len(y)):
        noise = yield sample(("noise", t) if has_names else None, Normal(0.0, 0.5))
        x = 0.5 * x + drift + noise
        yield record(("x", t), x)
        yield observe(Normal(x, 0.5), y[t])
    return x


@model
def jumpy(y):
    """At one place in a step, some particles draw a float, some a count and some a bool."""
    drift = yield sample("drift", Normal(0.0, 0.5))
    for t in range(len(y)):
        x = drift
        while (yield sample(None, Bernoulli(0.4))):
            count = yield sample(None, Poisson(0.7))
            for _ in range(count):
                x += yield sample(None, Exponential(4.0))
        yield record(("x", t), x)
        yield observe(Normal(x, 0.7), y[t])


@pytest.mark.parametrize("sampler", SAMPLERS)
@engines
@slow_if(lambda sampler, engine: sampler is not SMC)
@without_gradients
def test_it_draws_what_a_named_site_would_and_is_in_no_result(sampler, engine):
    options = SAMPLERS[sampler] | {"seed": 1, "engine": engine}
    result = sampler(noisy(Y), **options).run()
    assert list(result.to_dataframe().filter(regex="^(?!weight|chain|draw)")) == [
        "drift",
        *(f"x[{t}]" for t in range(4)),
    ]
    with pytest.raises(KeyError, match='the names are "drift", "x"'):
        result["other"]
    if sampler not in (ppl.TemperedSMC, ppl.SMC2):  # Their moves go through the sites by name.
        named = sampler(noisy(Y, has_names=True), **options | {"engine": "tasks"}).run()
        assert_same(result["x"], named["x"])
        assert_same(result.accumulated("log_prior"), named.accumulated("log_prior"))


@slow
@pytest.mark.parametrize("sampler", OPTIONS)
def test_the_posterior_and_the_evidence(sampler):
    log_evidence, means = exact_drifting(Y[:2])
    results = replicates(sampler, noisy(Y[:2]), 30, engine="compiled", **OPTIONS[sampler])
    assert all(mean_agrees(results, *pair) for pair in means.items())
    assert results[0].log_evidence is None or evidence_agrees(results, log_evidence)


@slow
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_engines_agree_on_a_random_number_of_draws(sampler):
    assert_agree(jumpy(Y), sampler=sampler, **SAMPLERS[sampler])


@slow
@pytest.mark.parametrize("sampler", SAMPLERS)
@engines
def test_a_saved_run_goes_on(sampler, engine, path):
    run = sampler(jumpy(Y), seed=2, engine=engine, **SAMPLERS[sampler])
    run.step()
    run.step()
    run.save(path)
    assert_same(ppl.load(path, jumpy(Y)).run()["x"], run.run()["x"])


@engines
@slow_if(lambda engine: engine == "compiled")
def test_with_no_history(engine, path):
    run = SMC(jumpy(Y), particles=50, seed=2, engine=engine, history=False)
    run.step()
    run.save(path)
    result = ppl.load(path, jumpy(Y)).run()
    assert list(result.to_dataframe()) == ["weight", "drift", "x"]
    whole = SMC(jumpy(Y), particles=50, seed=2, engine="tasks").run()
    assert_same(result["x"], whole["x"][:, -1])


@slow
@engines
@pytest.mark.filterwarnings("ignore:the paths have collapsed")
def test_the_pointwise_log_likelihood_and_a_forecast_take_the_draws_of_the_fit(engine):
    result = SMC(jumpy(Y), particles=200, seed=0, engine=engine).run()
    tree = result.to_arviz()
    x = tree.posterior["x"].values
    assert set(tree.posterior.data_vars) == {"drift", "x"}
    expected = -0.5 * ((x - Y) / 0.7) ** 2 - np.log(0.7 * np.sqrt(2 * np.pi))
    assert_allclose(tree.log_likelihood["observed"].values, expected)
    assert_allclose(result.predict(jumpy([*Y, None]), draws=200, seed=0)["x"][:, :4], x[0])
    with pytest.warns(DiagnosticWarning, match="pickled cannot check"):
        forecast = pickle.loads(pickle.dumps(result)).predict(jumpy([*Y, None]), draws=200, seed=0)
    assert_allclose(forecast["x"][:, :4], x[0])


@pytest.mark.filterwarnings("ignore:the paths have collapsed")
def test_a_forecast_keeps_none_and_so_cannot_be_carried_on():
    result = SMC(jumpy(Y), particles=30, seed=0, engine="tasks").run()
    first = result.predict(jumpy([*Y, None]), draws=100, seed=0)
    assert result._paths.names(UNNAMED) and not first._paths.names(UNNAMED)
    with pytest.raises(TypeError, match="on the result of the fit"):
        first.predict(jumpy([*Y, None, None]), draws=100)


@model
def with_an_ending(y, last, is_scored=False):
    yield from noisy(y)
    yield record("last", (yield sample(None, last)))
    if is_scored:
        yield factor(-1.0, step=False)


@model
def panel(series):
    for y in series:
        x = 0.0
        for value in y:
            x += yield sample(None, Normal(0.0, 1.0))
            yield observe(Normal(x, 2.0), value)


@model
def noise_first(y, kinds):
    noise = np.zeros((kinds, len(y)))
    for kind in range(kinds):
        for t in range(len(y)):
            noise[kind, t] = yield sample(None, Normal(0.0, 1.0))
    for t in range(len(y)):
        yield record(("x", t), noise[:, t].sum())
        yield observe(Normal(noise[:, t].sum(), 2.0), y[t])


@model
def by_town(y, has_records):
    for town, value in y.items():
        x = yield sample(None, Normal(0.0, 1.0))
        if has_records:
            yield record(("x", town), x)
        yield observe(Normal(x, 2.0), value)


@pytest.mark.parametrize("last", [Normal(100.0, 1.0), Normal(np.zeros(2), 1.0)])
@engines
@slow_if(lambda engine: engine == "compiled")
def test_a_draw_after_the_data_does_not_become_the_noise_of_the_future(last, engine):
    result = ppl.SIS(with_an_ending(Y[:1], last), particles=300, seed=0, engine=engine).run()
    forecast = result.predict(with_an_ending([Y[0], None], last), draws=300, seed=0)
    x = forecast["x"]
    assert np.isin(x[:, 0].round(9), result["x"].round(9)).all()
    noise = x[:, 1] - 0.5 * x[:, 0] - forecast["drift"]
    assert stats.kstest(noise, stats.norm(0.0, 0.5).cdf).pvalue > FALSE_ALARM_RATE
    again = result.predict(with_an_ending([None], last), draws=10, seed=0)
    assert np.isin(again["last"], result["last"]).all()


@pytest.mark.parametrize(
    ("fitted", "longer"),
    [
        (panel([[1.0], [2.0]]), panel([[1.0, None], [2.0, None]])),
        (panel([[1.0], [2.0]]), panel([[None, None], [None, None]])),
        (noise_first(Y, 2), noise_first([*Y, None], 2)),
        (by_town({"a": 1.0, "c": 2.0}, False), by_town({"a": 1.0, "b": None, "c": 2.0}, False)),
        (by_town({"a": 1.0, "c": 2.0}, True), by_town(dict.fromkeys("abc"), True)),
        (by_town({"a": 1.0, "c": 2.0}, True), by_town(dict.fromkeys("ca"), True)),
        (with_an_ending(Y, Poisson(1.0), True), with_an_ending([*Y, None], Poisson(1.0), True)),
    ],
)
def test_a_forecast_that_would_mix_them_up_is_refused(fitted, longer):
    result = SMC(fitted, particles=10, seed=0, engine="tasks").run()
    with pytest.raises(ModelError, match=r"(?s)order of the fit.*test_unnamed.py line"):
        result.predict(longer, draws=5)


@pytest.mark.parametrize(
    ("fitted", "longer"),
    [
        (noise_first(Y, 1), noise_first([*Y, None], 1)),
        (noise_first(Y, 2), noise_first([None] * 4, 2)),
        (jumpy(Y), jumpy([None] * 6)),
        (by_town({"a": 1.0, "c": 2.0}, True), by_town({"a": 1.0, "c": 2.0, "b": None}, True)),
    ],
)
def test_a_forecast_that_keeps_their_order_is_not(fitted, longer):
    result = SMC(fitted, particles=10, seed=0, engine="tasks").run()
    x = result["x"]
    for row in result.predict(longer, draws=5, seed=0)["x"]:
        assert (row[: x.shape[1]] == x).all(axis=1).any()


@pytest.mark.parametrize("sampler", [SMC, ppl.SMC2])
@engines
@slow_if(lambda sampler, engine: sampler is not SMC or engine == "compiled")
@pytest.mark.filterwarnings("ignore:the paths have collapsed")
def test_on_a_stream(sampler, engine, path):
    @model
    def fed(stream):
        drift = yield sample("drift", Normal(0.0, 0.5))
        for t, y in enumerate(stream):
            x = drift
            while (yield sample(None, Bernoulli(0.4))):
                x += yield sample(None, Exponential(4.0))
            yield record(("x", t), x)
            yield observe(Normal(x, 0.7), y)

    run = sampler(fed(ppl.Stream()), seed=0, engine=engine, **OPTIONS[sampler])
    run.feed(Y[:2])
    run.save(path)
    result = run.feed(Y[2:])
    assert_same(ppl.load(path, fed(ppl.Stream())).feed(Y[2:])["x"], result["x"])
    forecast = result.predict(fed([*Y, None]), draws=10, seed=0)
    assert np.isin(forecast["x"][:, :4].round(9), result["x"].round(9)).all()


@slow
@pytest.mark.parametrize("sampler", [ppl.IslandSMC, ppl.PMMH, ppl.ParticleGibbs])
@engines
def test_workers_give_the_same_result(sampler, engine):
    options = OPTIONS[sampler] | {"seed": 1, "engine": engine}
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = sampler(jumpy(Y), **options).run(executor=pool)
    assert_same(result["x"], sampler(jumpy(Y), **options).run()["x"])
    forecast = result.predict(jumpy([*Y, None]), draws=10, seed=0)
    assert np.isin(forecast["x"][:, :4].round(9), result["x"].round(9)).all()


@model
def branching(y):
    """The past decides how many draws a step makes, and which is at which turn."""
    p, n = (yield sample("p", Beta(2.0, 2.0))), 1
    for t in range(len(y)):
        born = 0
        if (yield sample(None, Bernoulli(0.5))):
            born = yield sample(None, DiscreteUniform(0, 1))
        for _ in range(n):
            if (yield sample(None, Bernoulli(p))):
                born += 1
                yield factor(-0.3, step=False)
        n = yield record(("n", t), born)
        yield observe(Normal(n, 0.7), y[t])


def exact_branching(y):
    """The log evidence and the means, by all paths and a quadrature that is exact for them."""
    nodes, masses = np.polynomial.legendre.leggauss(12)
    p, paths = (nodes + 1) / 2, np.array(list(itertools.product(range(len(y) + 2), repeat=len(y))))
    joint = masses / 2 * stats.beta(2, 2).pdf(p)
    for before, n, value in zip([1, *paths.T[..., None]], paths.T[..., None], y, strict=False):
        move = sum(
            chance * stats.binom.pmf(n - come, before, p) * np.exp(-0.3 * (n - come))
            for come, chance in enumerate([0.75, 0.25])
        )
        joint = joint * move * stats.norm.pdf(value, n, 0.7)
    total = joint.sum()
    return np.log(total), {"p": joint.sum(0) @ p / total, "n": joint.sum(1) @ paths / total}


@slow
@pytest.mark.parametrize(
    ("sampler", "options"),
    [
        (SMC, {"particles": 2000}),
        (ppl.IslandSMC, {}),
        (ppl.TemperedSMC, {}),
        (ppl.SMC2, {"params": ["p"], "inner_particles": 3}),
        (ppl.PMMH, {"params": ["p"], "particles": 5, "warmup": 50}),
        (ppl.ParticleGibbs, GIBBS),
        (ppl.ParticleGibbs, GIBBS | {"params": ["p"]}),
        (ppl.ParticleGibbs, GIBBS | {"params": ["p"], "ancestor_sampling": False}),
        (ppl.BackwardSmoother, {"paths": 300}),
    ],
)
def test_the_posterior_where_their_number_is_random(sampler, options):
    log_evidence, means = exact_branching(y := [1.7, 0.2, 2.1])
    results = replicates(sampler, branching(y), engine="compiled", **options)
    assert mean_agrees(results, "p", means["p"], 0.05)
    assert mean_agrees(results, "n", means["n"], 0.15)
    assert results[0].log_evidence is None or evidence_agrees(results, log_evidence)


@pytest.mark.parametrize("m", [noisy(Y * 3), jumpy(Y * 3)])
def test_the_runs_that_find_the_parameters_keep_few_draws_with_no_name(m):
    run = ppl.SMC2(m, params=["drift"], particles=2, inner_particles=2, engine="tasks")
    prior = prior_runs(run._state.engine, 0, has_init=False)
    assert all(len(family.indices) < 8 for family in prior.families.values())
    (drift,) = (family for kind, family in prior.families.items() if kind.base == "drift")
    assert {kind.base for kind in prior.families} == {"drift", UNNAMED}
    assert len(np.unique(drift.values)) == 128


class Names(Accumulator):
    name, seen = "names", ()

    def on_sample(self, site):
        self.seen += (site.name,)
        return self

    def result(self):
        return self.seen


def test_a_single_run_scores_it_and_does_not_list_it():
    m = noisy(Y[:1]).prefixed("a").fix({"a.drift": 0.0})
    info = m.evaluate(seed=0, accumulators=[Names()])
    assert list(info.values) == [("a.x", 0)]
    assert info.accumulated("names") == (None,)
    assert info.log_prior == pytest.approx(Normal(0.0, 0.5).log_prob(info["a.x", 0]))
    assert list(m.simulate(seed=0)) == [("a.x", 0)]


def test_errors_say_which_draw_and_do_not_suggest_it():
    @model
    def odd():
        yield sample(None, Normal(0.0, 1.0), proposal=Poisson(1.0))
        yield factor(0.0)

    with pytest.raises(ModelError, match=r"site sample\(None, Normal\(...\)\)"):
        SMC(odd(), particles=2).run()
    with pytest.raises(ModelError, match=r'the names are "drift"$'):
        ppl.PMMH(noisy(Y), params=["other"], engine="tasks").run()


@slow
def test_compiled_code_need_not_look_for_repeats():
    result = SMC(jumpy(Y), particles=10, engine="compiled", seed=0).run()
    assert result._paths._compiled.program.has_distinct_names
