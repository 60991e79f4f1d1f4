"""Ways in which a later run may silently depart from its fit."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ppl import (
    SIS,
    SMC,
    DiagnosticWarning,
    ModelError,
    Stream,
    factor,
    model,
    observe,
    record,
    sample,
)
from ppl.distributions import Bernoulli, Normal, Poisson, Uniform, VonMises
from tests.forecasting.test_forecasts import autoregression
from tests.resuming import engines
from tests.speed import slow, slow_if
from tests.statistics import FALSE_ALARM_RATE

pytestmark = pytest.mark.filterwarnings("ignore:.*missing,")
warns_of = functools.partial(pytest.warns, DiagnosticWarning)
SETTINGS = {"drift": 0.0}
DATA = [0.3, 1.1, 0.9, 1.6]


def fit(m, engine="tasks", **options):
    return SMC(m, particles=200, seed=1, engine=engine, **options).run()


@model
def walk(y):
    x, scale = 0.0, (yield sample("scale", Uniform(0.5, 1.0)))
    for t, own in enumerate(y):
        x = yield sample(("x", t), Normal(x + SETTINGS["drift"], scale))
        yield observe(Normal(x, 1.0), own, name="y")


@slow
@engines
@pytest.mark.parametrize("history", [True, False])
def test_a_global_that_has_changed_is_noticed(engine, history, monkeypatch):
    result = fit(walk(DATA), engine, history=history)
    result.predict(walk([*DATA, None]), draws=50, seed=1)
    monkeypatch.setitem(SETTINGS, "drift", 2.0)
    with warns_of(match="could not have given"):
        result.predict(walk([*DATA, None]), draws=50, seed=1)
    if history:
        with warns_of(match="such as a global"):
            result.replicate(draws=50, seed=1)


@pytest.mark.filterwarnings("ignore:the effective sample size")
def test_a_past_that_feeds_the_future_may_not_be_blanked():
    with warns_of(match="later steps depend on"):
        fit(autoregression(DATA)).predict(autoregression([None] * 6), draws=20, seed=1)
    fit(walk(DATA)).predict(walk([None] * 6), draws=20, seed=1)


def test_a_step_outside_the_model_is_noticed():
    result = fit(walk(DATA))
    with warns_of(match="only 4 steps"):
        result.predict(walk(DATA), draws=5, redraw_from=1967)
    with warns_of(match="takes nothing from the fit"):
        result.predict(walk(DATA), draws=5, redraw_from=0)
    with pytest.raises(ValueError, match="not drawn before step 0"):
        result.predict(walk(DATA), draws=5, redraw_from=0, keep=["scale"])


def test_observations_with_one_name_are_numbered_alike_without_history():
    online = SMC(walk(Stream()), particles=50, history=False, seed=1, engine="tasks")
    forecast = online.feed(DATA).predict(walk([None] * 6), draws=20, seed=1)
    assert [t for t in range(8) if ("y", t) in forecast] == [4, 5]


@engines
@slow_if(lambda engine: engine == "compiled")
def test_a_conditioned_site_keeps_its_value_in_a_replicate(engine):
    copies = fit(walk(DATA).condition({"scale": 0.7}), engine).replicate(draws=20, seed=1)
    assert (copies["scale"] == 0.7).all() and np.ptp(copies["y"][:, 0]) > 0


@model
def nested(y):
    top = yield sample("top", Uniform(0.0, 1.0))
    yield observe(Normal((yield sample("below", Uniform(0.0, top))), 1.0), y)


def test_a_kept_draw_that_becomes_impossible_is_counted():
    with warns_of(match=r"in \d+ of the 100 rows, a draw from the fit is impossible"):
        runs = fit(nested(0.5)).predict(nested(0.5), draws=100, keep=["below"], seed=1)
    assert (runs["below"] <= runs["top"]).all()


@model
def levels(y, size=2):
    means = yield sample("means", Normal(np.zeros(size), 1.0))
    for own in y:
        yield observe(Normal(means[0], 1.0), own)


def test_a_pickled_fit_checks_what_it_can():
    result = pickle.loads(pickle.dumps(fit(levels([0.3, None, 1.0]))))
    result.predict(levels([0.3, None, 1.0, None]), draws=20, seed=1)
    with warns_of(match="could not have given"):
        result.predict(levels([5.0, None, 1.0, None]), draws=20, seed=1)
    with pytest.raises(ModelError, match=r"shape \(2,\) in the fit, and \(3,\)"):
        result.predict(levels([0.3, None, 1.0], 3), draws=20, seed=1)


@model
def nothing_yet(y):
    for own in y:
        yield observe(Poisson(1e-9), own, name="y")


@slow
def test_data_that_tie_with_every_draw_have_uniform_pit_values():
    ranks = fit(nothing_yet([0] * 60)).replicate(draws=30, seed=1).pit("y")
    assert stats.kstest(ranks, "uniform").pvalue > FALSE_ALARM_RATE


@model
def bearings(y):
    mean = yield sample("mean", VonMises(np.pi, 50.0))
    yield record("turned", mean % (2 * np.pi))
    yield observe(VonMises(mean, 2.0), y, name="y")


def test_angles_on_both_sides_of_pi():
    y = np.random.default_rng(0).vonmises(np.pi, 2.0, 100)
    result = SIS(bearings(y), particles=500, seed=1, engine="tasks").run()
    with warns_of(match="seems to be an angle"):
        result.mean("mean")
    assert "seems to be an angle" in result.summary()
    assert abs(result.mean("turned") - stats.circmean(y)) < 0.1
    other = SIS(bearings(y % (2 * np.pi)), particles=500, seed=1, engine="tasks").run()
    ours, theirs = (own.replicate(draws=200, seed=1).pit("y") for own in (result, other))
    assert np.allclose(ours, theirs)


@model
def censored(y):
    mean = yield sample("mean", Normal(0.0, 1.0))
    yield observe(Normal(mean, 1.0), y)
    yield factor(float(stats.norm.logsf(2.0, mean)))


@slow
def test_the_export_says_that_it_leaves_factors_out():
    with warns_of(match=r"leaves out the model's factors \(1\)"):
        fit(censored(0.3)).to_arviz()


@model
def curve(times, y):
    slope = yield sample("slope", Normal(0.0, 1.0))
    yield observe(Normal((yield record("mean", slope * times)), 1.0), y, name="y")


def test_labels_go_into_a_forecast_only_where_they_hold():
    times, blank = np.array([1.0, 2.0, 4.0]), np.full(3, np.nan)
    result = fit(curve(times, times)).with_coords({"mean": times})
    assert "mean[4.0]" in result.predict(curve(times, times), draws=5, keep=["slope"]).summary()
    assert "mean[2]" in result.predict(curve(3 * times, blank), draws=5).summary()

    y = pd.Series(DATA, range(1901, 1905))
    result = fit(walk(y)).with_coords({"x": y.index})
    assert "x[1906]" in result.predict(walk(y.reindex(range(1901, 1907))), draws=5).summary()
    later = result.predict(walk(y.set_axis(y.index + 50)), draws=5, keep=[]).summary()
    assert "x[1951]" in later and "1901" not in later


@model
def gated(y, effect):
    lift = effect * (yield sample("on", Bernoulli(0.001)))
    for own in y:
        yield observe(Normal(lift, 0.1), own, name="y")


@engines
@slow_if(lambda engine: engine == "compiled")
@pytest.mark.filterwarnings("ignore:the effective sample size")
def test_with_no_history_a_change_that_the_prior_seldom_meets_is_noticed(engine):
    result = SMC(
        gated([1.0, 1.0], 1.0), particles=10_000, seed=1, engine=engine, history=False
    ).run()
    with warns_of(match="changes earlier observations"):
        result.predict(gated([1.0, 1.0, None], 5.0), draws=20, seed=1)
