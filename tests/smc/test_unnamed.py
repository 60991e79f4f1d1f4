"""Draws with no name. The same model with names for them is the oracle."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ppl
from ppl import SMC, factor, model, observe, record, sample
from ppl.accumulators import Accumulator
from ppl.distributions import Bernoulli, Exponential, Normal, Poisson
from ppl.errors import ModelError
from tests.compiler.agreement import assert_agree, assert_same
from tests.resuming import engines
from tests.smc.test_every_sampler import OPTIONS, exact_drifting
from tests.speed import slow, slow_if
from tests.statistics import evidence_agrees, mean_agrees, replicates

Y = [0.6, 0.9, 0.2, 1.1]
SAMPLERS = OPTIONS | {ppl.BackwardSmoother: {"particles": 50, "paths": 30}}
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
    for fit in (result, pickle.loads(pickle.dumps(result))):
        forecast = fit.predict(jumpy([*Y, None]), draws=200, seed=0)
        assert_allclose(forecast["x"][:, :4], x[0])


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
