"""Searches on models with states, against exact maxima."""

import math
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.linalg

from ppl import (
    PMMH,
    CompileError,
    DegeneracyError,
    DiagnosticWarning,
    MaximumLikelihood,
    ModelError,
    log_likelihood,
    model,
    observe,
    profile,
    sample,
)
from ppl.distributions import (
    Bernoulli,
    Categorical,
    Dirichlet,
    HalfNormal,
    LogNormal,
    Normal,
    Ordered,
    Poisson,
    Uniform,
)
from ppl.estimation import _scores, _survey
from ppl.estimation._survey import Survey
from tests.estimation import models
from tests.estimation.models import PANEL, exact_level, exact_panel, highest, level
from tests.resuming import Y, drifting
from tests.smc.test_every_sampler import exact_drifting
from tests.speed import slow, slow_if
from tests.statistics import agrees

RNG = np.random.default_rng(0)
FLOW = 1000 + np.cumsum(RNG.normal(0, 60, 60)) + RNG.normal(0, 100, 60)
TOP = highest(lambda z: exact_level(FLOW, *np.exp(z)), [4.0, 4.0])
BOTH = ["noise", "drift"]


def problem_of(m, params, **options):
    sampler = MaximumLikelihood(m, params=params, starts=1, seed=0, **options)
    return sampler._problem(sampler._state), sampler


@pytest.fixture(scope="module")
def fitted():
    return MaximumLikelihood(level(FLOW), params=BOTH, starts=2, seed=0).run()


def test_the_maximum_of_a_local_level(fitted):
    exact = exact_level(FLOW, **fitted.estimate)
    assert TOP - 0.1 < exact <= TOP + 1e-6 and fitted.standard_errors is None
    assert abs(fitted.log_likelihood - exact) < 5 * fitted.log_likelihood_error < 1
    assert all(exact_level(FLOW, **start.estimate) > TOP - 0.3 for start in fitted.starts)
    summary = " ".join(fitted.summary().split())
    assert "The 2 starts agree" in summary and "has levelled off" in summary
    assert pickle.loads(pickle.dumps(fitted)).summary() == fitted.summary()


def test_the_result_has_paths_at_the_estimate(fitted):
    assert fitted.mean("noise") == pytest.approx(fitted.estimate["noise"])
    assert fitted["level"].shape == (1000, 60) and "level[59]" in fitted.summary([("level", 59)])
    titles = [axes.get_title() for axes in fitted.plot().axes]
    assert titles == ["log likelihood", *BOTH]


@slow
def test_an_estimate_forecasts_and_starts_a_chain(fitted):
    forecast = fitted.predict(level(np.append(FLOW, np.nan)), draws=4000, seed=0)
    assert (forecast["drift"] == fitted.estimate["drift"]).all()
    variance = fitted.std(("level", 59)) ** 2 + sum(x**2 for x in fitted.estimate.values())
    assert forecast.std(("y", 60)) == pytest.approx(variance**0.5, rel=0.06)
    chain = PMMH(level(FLOW), params=BOTH, init=fitted.estimate, seed=0).result()
    assert chain["drift"] == pytest.approx(fitted.estimate["drift"])


def test_iterated_filtering_gets_near_by_itself():
    far = {"noise": 3.0, "drift": 3000.0}
    options = {"starts": 1, "init": far, "gradient_steps": 0, "seed": 0}
    result = MaximumLikelihood(level(FLOW), params=BOTH, **options).run()
    assert exact_level(FLOW, **result.estimate) > TOP - 0.5


def test_a_search_that_is_still_rising_says_so():
    options = {"init": {"noise": 3e4, "drift": 60.0}, "step_size": 0.002, "gradient_steps": 0}
    sampler = MaximumLikelihood(
        level(FLOW), params=BOTH, iterations=40, starts=1, cooling=1.0, seed=0, **options
    )
    with pytest.warns(DiagnosticWarning, match="still rising"):
        assert sampler.run().estimate["noise"] > 300


@pytest.mark.parametrize("discount", [1.0, 0.0])
def test_the_gradient_through_the_filter(discount, monkeypatch):
    """With all the past forgotten it is wrong, so this can fail."""
    monkeypatch.setattr(_scores, "_DISCOUNT", discount)
    y, z = FLOW[:20], np.log([30.0, 60.0])  # The drift, and the noise.
    (problem, _), units = problem_of(level(y), BOTH), Survey.blank(2).units
    found = [
        _scores.step_scores(problem, z, math.nan, units, np.ones(2), 20_000, key).scores.sum(axis=0)
        for key in range(20)
    ]
    steps = 1e-5 * np.eye(2)
    sides = [[exact_level(y, *np.exp(z + s * h)[::-1]) for h in steps] for s in (1, -1)]
    assert agrees(found, np.subtract(*sides) / 2e-5, ceiling=1.5) == (discount == 1)


@slow
def test_counts_add_their_own_scores(monkeypatch):
    monkeypatch.setattr(_scores, "_DISCOUNT", 1.0)
    y, z = [3.0, 4.0, 9.0, 8.0, 10.0, 2.0, 3.5], np.array([-0.5, 0.3, 4.0, 8.0, 0.7])
    (problem, _), units = (
        problem_of(models.regimes(y), ["leaving", "means", "sd"]),
        Survey.blank(5).units,
    )

    def exact(position):
        return models.exact_regimes(
            y, **problem.parameters.by_name(problem.parameters.values(position[None], 0)[0])
        )

    found = [
        _scores.step_scores(problem, z, math.nan, units, np.ones(5), 5000, key).scores.sum(axis=0)
        for key in range(20)
    ]
    assert agrees(found, [(exact(z + h) - exact(z - h)) / 2e-5 for h in 1e-5 * np.eye(5)], 0.1)


def test_log_likelihood():
    m = drifting(y := [0.6, 0.9])
    found = np.array(
        [log_likelihood(m, particles=200, seed=s, engine="compiled") for s in range(20)]
    )
    assert agrees(np.exp(found[:, 0] - exact_drifting(y)[0]), 1.0, ceiling=0.05)
    assert 0.6 < found[:, 1].mean() / found[:, 0].std() < 1.6


@model
def boxed(y):
    width, x = (yield sample("width", LogNormal(1.0, 1.0))), 0.0
    for t in range(len(y)):
        x = yield sample(None, Normal(x, 0.1))
        yield observe(Uniform(x - width, x + width), y[t])


def test_log_likelihood_where_all_particles_die_or_are_too_few():
    assert log_likelihood(boxed([50.0]).fix({"width": 1.0}), particles=20)[0] == -math.inf
    with pytest.warns(DiagnosticWarning, match="likely too low"):
        log_likelihood(level(FLOW[:9]).fix({"noise": 5.0, "drift": 5.0}), particles=9, seed=0)


@slow
def test_a_start_that_dies_does_not_end_the_others():
    m, inits = boxed(np.linspace(-1, 1, 30) ** 3), [{"width": 1e-9}, {"width": 3.0}]
    with pytest.warns(DiagnosticWarning, match="of the 2 starts, 1 died"):
        result = MaximumLikelihood(m, params=["width"], starts=2, init=inits, seed=0).run()
    assert result.starts[0].log_likelihood == -math.inf < result.log_likelihood
    with pytest.raises(DegeneracyError, match="outside the support of Uniform"):
        MaximumLikelihood(m, params=["width"], init=inits[0], seed=0).run()


@slow
def test_the_profile_of_a_local_level():
    values = np.geomspace(35, 160, 8)
    found = profile(level(FLOW), "drift", values, params=["noise"], starts=1, seed=0)

    def exact(drift):
        return highest(lambda z: exact_level(FLOW, math.exp(z[0]), drift), [4.0])

    np.testing.assert_allclose(found.log_likelihood, [*map(exact, values)], atol=0.6)
    assert all(1.5 < TOP - exact(end) < 2.5 for end in found.interval())
    assert [own["drift"] for own in found.estimates] == values.tolist()


@slow
def test_the_nile(data_file):
    y = pd.read_csv(data_file("nile.csv")).volume.to_numpy()
    result = MaximumLikelihood(level(y), params=BOTH, seed=0).run()
    assert exact_level(y, **result.estimate) > -639.7117 - 0.3
    found = profile(level(y), "drift", [15, 80], params=["noise"], seed=0)
    np.testing.assert_allclose(found.log_likelihood, [-641.904, -641.869], atol=0.5)


@slow
def test_two_regimes_of_interest_rates(data_file):
    rate = pd.read_csv(data_file("fedfunds.csv")).rate
    result = MaximumLikelihood(
        models.regimes(rate), params=["leaving", "means", "sd"], seed=0
    ).run()
    assert -508.636 - 0.3 < models.exact_regimes(rate, **result.estimate) < -508.635


@pytest.mark.parametrize("form", ["panel", "panel_of_arrays", "panel_by_name"])
@pytest.mark.parametrize("size", [(4, 30), (50, 100)])
@slow_if(lambda form, size: form != "panel" or size[0] > 4)
@pytest.mark.filterwarnings("ignore:the starts disagree")
def test_a_panel(form, size):
    y = models.panel_data(*size)
    data = {f"town {u}": row for u, row in enumerate(y)} if form == "panel_by_name" else y
    sampler = MaximumLikelihood(getattr(models, form)(data), params=PANEL, starts=2, seed=0)
    estimate = (result := sampler.run()).estimate
    gap = models.highest_of_panel(y) - exact_panel(y, *(estimate[name] for name in PANEL))
    assert gap < (3 if len(y) == 50 else 1) and f"with {len(y)} units" in result.summary()
    problem, units = sampler._problem(sampler._state), sampler._state.searches[0].survey.units
    assert units.twins().max() == 3 and problem.is_refreshed.all()
    assert len(problem.iterated._compiled.state_rows) < 25


def test_resampling_on_other_units_leaves_a_units_own_parameters_alone(monkeypatch):
    y = models.panel_data(30, 30)

    def error_of_the_means():
        options = {"iterations": 30, "gradient_steps": 0, "particles": 300, "cooling": 0.3}
        estimate = problem_of(models.panel(y), PANEL, **options)[1].run().estimate
        return np.median(np.abs(estimate["mean"] - y.mean(axis=1)))

    with warnings.catch_warnings(action="ignore", category=DiagnosticWarning):
        assert error_of_the_means() < 0.5
        monkeypatch.setattr(_survey, "find_units", lambda *_: Survey.blank(62).units)
        assert error_of_the_means() > 1


@model
def derived(y):
    log_rate = yield sample("log_rate", Normal(0.0, 1.0))
    first = yield sample("first", Normal(0.0, 0.01))
    both = yield sample("both", Normal(0.0, 1.0))
    in_python = yield sample("in_python", LogNormal(0.0, 1.0))
    weights = yield sample("weights", Normal(np.zeros(2), 1.0))
    memory, table = math.exp(-math.exp(log_rate)), np.cumsum(weights)
    scale = scipy.linalg.expm(np.array([[-in_python]]))[0, 0]
    x = first + both
    for t in range(len(y)):
        x = yield sample(None, Normal(memory * x + both, 0.1 * scale))
        yield observe(Normal(x + table[t % 2], 1.0), y[t])


class Changing:
    """A swarm whose particles all take other values in the second step."""

    def __init__(self, before, after):
        self.values, self._after = np.tile(before, (2000, 1)), after

    def ends_unit(self, step):
        return False

    def move(self, step, rows):
        self.values[:] = self._after if step else self.values
        return 1

    def end(self, rows):
        pass


@slow
def test_what_follows_from_a_parameter_is_worked_out_again():
    y = [0.5, 2.0, 1.0]
    problem, _ = problem_of(derived(y), ["log_rate", "first", "both", "in_python", "weights"])
    parameters = problem.parameters
    once = {parameters.label(c) for c in parameters.elements[~problem.is_refreshed]}
    assert once == {"first", "in_python"}
    # In the order both, first, in_python, log_rate, weights. So the state has no noise.
    before, after = np.array([[0.2, 0.3, 50, 0, 1, 2], [0.4, 9, 50, -1, -1, 0.5]])
    states = [math.exp(-1) * 0.5 + 0.2]
    for _ in range(2):
        states.append(math.exp(-math.exp(-1)) * states[-1] + 0.4)
    exact = Normal(np.add(states, [1, -0.5, -1]), 1.0).log_prob(np.array(y))
    assert problem.iterated.iterate(lambda: Changing(before, after), 0, False)[0] == pytest.approx(
        np.sum(exact)
    )


@model
def effects(y):
    mean = yield sample("mean", Normal(0.0, 0.01))
    spread = yield sample("spread", HalfNormal(5.0))
    yield sample("idle", Normal(0.0, 1.0))
    for j in range(len(y)):
        effect = yield sample(("effect", j), Normal(mean, spread))
        yield observe(Normal(effect, 1.0), y[j])


@slow
def test_a_prior_counts_only_if_asked_to_and_a_bound_is_told():
    y = 20 + np.random.default_rng(0).normal(0, 0.5, 50)
    with pytest.warns(DiagnosticWarning, match="does not depend on idle"):
        result = MaximumLikelihood(effects(y), params=["mean", "spread", "idle"], seed=0).run()
    assert result.estimate["mean"] == pytest.approx(y.mean(), abs=0.02)
    assert "spread ran to a bound" in " ".join(result.summary().split())
    y = y[:20] * 4 - 80

    def log_posterior(z):
        prior = Normal(0.0, 0.01).log_prob(z[0] / 100) + HalfNormal(5.0).log_prob(abs(z[1]))
        return prior + np.sum(Normal(z[0] / 100, math.hypot(1, z[1])).log_prob(y))

    mode = (
        MaximumLikelihood(effects(y), params=["mean", "spread"], prior=True, seed=0).run().estimate
    )
    found = log_posterior([100 * mode["mean"], mode["spread"]])
    assert found > highest(log_posterior, [0.0, 1.0]) - 0.05


@model
def chaos(y):
    growth = yield sample("growth", Uniform(2.0, 5.0))
    noise, size = (yield sample("noise", Uniform(0.0, 1.0))), 7.0
    for t in range(len(y)):
        size *= math.exp(growth - size + (yield sample(None, Normal(0.0, noise))))
        yield observe(Poisson(10 * size), y[t])


@model
def hidden(y):
    moves = yield sample("moves", Dirichlet(np.ones((3, 3))))
    means, state = (yield sample("means", Ordered(Normal(np.zeros(3), 3.0)))), 0
    for t in range(len(y)):
        state = yield sample(("state", t), Categorical(moves[state]))
        yield observe(Normal(means[state], 1.0), y[t])


@model
def growing(y):
    weights = yield sample("weights", Normal(np.zeros(2), 1.0))
    noise, past = (yield sample("noise", HalfNormal(1.0))), [0.0, 0.0]
    for t in range(len(y)):
        past.append((yield sample(None, Normal(weights @ np.array(past[-2:]), noise))))
        yield observe(Normal(past[-1], 1.0), y[t])


TRUTHS = {
    chaos: {"growth": 3.8, "noise": 0.3},
    hidden: {"moves": 0.1 + 0.7 * np.eye(3), "means": np.array([-3.0, 0.0, 3.0])},
    growing: {"weights": np.array([0.3, 0.5]), "noise": 1.0},
}


@slow
@pytest.mark.parametrize("function", TRUTHS, ids=lambda function: function.__name__)
def test_the_estimate_is_as_likely_as_the_truth(function):
    truth = TRUTHS[function]
    m = function(np.array(function(np.zeros(100)).simulate(truth, seed=1).observed))
    estimate = MaximumLikelihood(m, params=list(truth), seed=0).run().estimate
    found, least = (
        log_likelihood(m.fix(own), particles=5000, seed=0)[0] for own in (estimate, truth)
    )
    assert found > least - 0.5


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"engine": "tasks"}, CompileError, 'no engine="tasks"'),
        ({"params": ["drif"]}, ModelError, 'did you mean "drift"'),
        ({"init": [{"drift": 0.0}] * 3}, ValueError, "pass starts=3"),
        ({"init": {("x", 0): 0.0}}, ValueError, "not among the params"),
        ({"step_size": {"x": 0.1}}, ValueError, "not among the params"),
        ({"step_size": -1}, ValueError, "step_size must be above 0"),
        ({"cooling": 2}, ValueError, "at most 1"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        MaximumLikelihood(drifting(Y), **{"params": ["drift"]} | options)


def test_what_cannot_be_searched():
    @model
    def switch():
        yield observe(Normal((yield sample("is_on", Bernoulli(0.5))), 1.0), 0.3)

    with pytest.raises(ModelError, match="whole numbers"):
        MaximumLikelihood(switch(), params=["is_on"], particles=1)
    with pytest.raises(ValueError, match=r"noise the value -1.0, which is outside"):
        MaximumLikelihood(level(FLOW), params=BOTH, init={"noise": -1.0})


@model
def buffered(y):
    rate = yield sample("rate", Normal(0.0, 1.0))
    terms = np.array([rate, 0.0])
    for t in range(len(y)):
        terms[1] = yield sample(None, Normal(0.1 * rate, 1.0))
        yield observe(Normal(terms.sum(), 1.0), y[t])


@slow
def test_a_parameter_with_a_copy_that_cannot_follow_is_perturbed_once():
    y = np.random.default_rng(0).normal(1.1, 1.4, 200)
    problem, sampler = problem_of(buffered(y), ["rate"], gradient_steps=0)
    assert not problem.is_refreshed.any()
    assert sampler.run().estimate["rate"] == pytest.approx(y.mean() / 1.1, abs=0.07)


def test_what_a_user_may_take_amiss(fitted):
    with pytest.warns(DiagnosticWarning, match="none of its uncertainty"):
        fitted.quantile("drift", [0.05, 0.95])
    starts = pd.DataFrame({"drift": [0.1, 0.2]})
    sampler = MaximumLikelihood(drifting(Y), params=["drift"], starts=2, init=starts)
    assert [own.estimate["drift"] for own in sampler.result().starts] == [0.1, 0.2]
