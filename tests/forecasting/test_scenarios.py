"""`keep` and `redraw_from`, and the warning for a model that could not have given the fit."""

import functools
import math

import numpy as np
import pytest

from ppl import SIS, SMC, DiagnosticWarning, ModelError, model, observe, record, sample, simulate
from ppl.distributions import Bernoulli, Binomial, Normal, Poisson, Uniform
from tests.compiler.agreement import assert_same
from tests.models import linear, location
from tests.resuming import engines
from tests.speed import slow, slow_if
from tests.statistics import agrees

pytestmark = pytest.mark.filterwarnings("ignore:.*missing,")
warns_of = functools.partial(pytest.warns, DiagnosticWarning)
BOTH_OPTIONS = "`keep`.*`redraw_from`"


@model
def epidemic(y, lockdown=99):
    beta = yield sample("beta", Uniform(0.0, 1.0))
    s, i = 990, 10
    for t in range(len(y)):
        contact = beta * (0.1 if t >= lockdown else 1.0)
        new = yield sample(("new", t), Binomial(s, 1 - math.exp(-contact * i / 1000)))
        s, i = s - new, i + new - (yield sample(("out", t), Binomial(i, 0.2)))
        yield observe(Poisson(new + 0.1), y[t], name=("y", t))
    yield record("size", 990 - s)


BLANK = np.full(30, np.nan)


@functools.cache
def outbreak():
    y = np.array(epidemic(BLANK).simulate({"beta": 0.6}, seed=1).observed, float)
    return y, SMC(epidemic(y), particles=10_000, seed=1).run()


def sizes_by_hand(betas, lockdown):
    rng, s, i = np.random.default_rng(0), np.full(len(betas), 990), np.full(len(betas), 10)
    for t in range(30):
        new = rng.binomial(s, 1 - np.exp(-betas * (0.1 if t >= lockdown else 1) * i / 1000))
        s, i = s - new, i + new - rng.binomial(i, 0.2)
    return 990 - s


def test_a_lockdown_with_the_parameters_of_the_fit():
    y, fit = outbreak()
    for data in BLANK, y:
        runs = [fit.predict(epidemic(data, 3), draws=500, seed=k, keep=["beta"]) for k in range(8)]
        exact = sizes_by_hand(runs[0]["beta"].repeat(1000), 3).mean()
        assert agrees([run.mean("size") for run in runs], exact, 3) and 30 < exact < 42
        assert np.isin(runs[0]["beta"], fit["beta"]).all()
        assert runs[0].mean("y")[10:].sum() < 10 < y[10:].sum()


@slow
def test_a_parameter_that_is_fixed_is_not_taken():
    scenario = epidemic(BLANK).fix({"beta": 0.0})
    assert not outbreak()[1].predict(scenario, draws=100, keep=["beta"])["size"].any()
    with warns_of(match=BOTH_OPTIONS):
        outbreak()[1].predict(scenario, draws=100, seed=0)


def test_a_lockdown_from_the_fitted_state():
    y, fit = outbreak()
    with warns_of(match=rf'distribution of \("new", 3\).*{BOTH_OPTIONS}'):
        fit.predict(epidemic(BLANK, lockdown=3), draws=100, seed=0)
    with warns_of(match=r'\("new", 3\)'):
        fit.predict(epidemic(y, lockdown=3), draws=100, seed=0, redraw_from=4)
    plain = fit.predict(epidemic(y), draws=200, seed=0)
    changed = fit.predict(epidemic(y, lockdown=3), draws=200, seed=0, redraw_from=3)
    assert_same(changed["new"][:, :3], plain["new"][:, :3])
    assert (changed["y"][:, :3] == y[:3]).all() and changed.std("y")[3:10].all()
    assert changed.mean("size") < 60 < plain.mean("size")


@model
def by_states(y, end=99):
    x = 0.0
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(x + (t < end), 0.5))
        yield observe(Normal(x, 0.5), y[t], name=("y", t))


@model
def by_noise(y, end=99):
    x = 0.0
    for t in range(len(y)):
        x = yield record(("x", t), x + (t < end) + (yield sample(("e", t), Normal(0.0, 0.5))))
        yield observe(Normal(x, 0.5), y[t], name=("y", t))


@model
def by_unnamed_noise(y, end=99):
    x = 0.0
    for t in range(len(y)):
        x = yield record(("x", t), x + (t < end) + (yield sample(None, Normal(0.0, 0.5))))
        yield observe(Normal(x, 0.5), y[t], name=("y", t))


WALK = [1.2, 1.9, 3.4, 4.1, 4.8, 6.3]
WALKS = by_states, by_noise, by_unnamed_noise


@engines
@slow_if(lambda engine: engine == "compiled")
def test_redraw_from_means_the_same_however_the_model_is_written(engine):
    fits = [SMC(walk(WALK), particles=100, seed=0, engine=engine).run() for walk in WALKS]
    first, *others = (
        fit.predict(walk([*WALK, None], end=3), draws=300, seed=0, redraw_from=3)
        for fit, walk in zip(fits, WALKS, strict=True)
    )
    for other in others:
        assert_same(other["x"], first["x"])
        assert_same(other["y"], first["y"])
    assert agrees(first["x", 6] - first["x", 2], 0.0, 0.3)


@pytest.mark.parametrize("walk", WALKS)
@pytest.mark.parametrize("past", [WALK, [None] * 6])
def test_a_change_in_the_past_is_noticed_however_the_model_is_written(walk, past):
    fit = SMC(walk(WALK), particles=20, seed=0, engine="tasks").run()
    with warns_of(match=BOTH_OPTIONS):
        fit.predict(walk([*past, None], end=3), draws=5, seed=0)
    assert fit.predict(walk([*past, None], end=6), draws=5, seed=0)["y"].shape == (5, 7)


@pytest.mark.parametrize("m", [*WALKS, location])
def test_a_rolling_window_is_noticed(m):
    fit = SMC(m(WALK[:4]), particles=20, seed=0, engine="tasks").run()
    for window in [*WALK[2:], None], [*WALK[:3], 0.0]:
        with warns_of(match=f"the observation.* at step .*{BOTH_OPTIONS}"):
            fit.predict(m(window), draws=5, seed=0)


@model
def regression(x, y, scale=1.0):
    slope = yield sample("slope", Normal(0.0, scale))
    level = yield sample("level", Normal(0.0, 1.0))
    yield observe(Normal(level + slope * np.array(x), 1.0), y, name="y")


@pytest.mark.filterwarnings('ignore:"y" has only the data')
def test_other_covariates_for_missing_data_are_no_change():
    fit = SIS(regression([1.0, 2.0], [1.0, 3.0]), particles=20, seed=0).run()
    for x, y in ([5.0, 7.0], [None] * 2), ([1.0, 2.0, 7.0], [1.0, 3.0, None]), ([2.0], [3.0]):
        assert fit.predict(regression(x, y), draws=5)["y"].shape == (5, len(x))
    with warns_of(match='the observation "y"'):
        fit.predict(regression([1.0, 2.5, 7.0], [1.0, 3.0, None]), draws=5)


def test_the_prior_of_what_is_kept_must_not_change():
    fit = SIS(regression([1.0], [1.0]), particles=20, seed=0).run()
    other = regression([1.0], [None], scale=9.0)
    assert np.isin(fit.predict(other, draws=5, keep="level")["level"], fit["level"]).all()
    with warns_of(match='the distribution of "slope"'):
        fit.predict(other, draws=5, keep=("level", "slope"))


@model
def seldom(y, shift):
    if (yield sample("is_rare", Bernoulli(0.02))):
        yield sample("z", Normal(shift, 1.0))
    yield observe(Normal(0.0, 1.0), y)


@engines
@slow_if(lambda engine: engine == "compiled")
def test_a_change_that_few_draws_meet_is_noticed(engine):
    fit = SIS(seldom(0.0, 0.0), particles=300, seed=0, engine=engine).run()
    with warns_of(match='"z"'):
        fit.predict(seldom(0.0, 1.0), draws=300, seed=0)


def test_nothing_kept_is_the_prior():
    fit = SMC(linear([5.0, 5.0]), particles=20, seed=0).run()
    a = fit.predict(linear([5.0, 5.0]), draws=400, seed=0, keep=[])
    with warns_of(match="takes nothing from the fit"):
        b = fit.predict(linear([5.0, 5.0]), draws=400, seed=0, redraw_from=0)
    assert_same(a["y"], b["y"])
    assert agrees(a["y"], [0.0, 0.2], 0.25) and agrees(simulate(linear([0.0]), seed=0)["y"], 0.0)


def test_bad_options_are_named():
    fit = SMC(by_noise(WALK), particles=5, seed=0).run()
    predict = functools.partial(fit.predict, by_noise(WALK), draws=5)
    with pytest.raises(KeyError, match='no site "ee"; did you mean "e"'):
        predict(keep=["ee"])
    with pytest.raises(ValueError, match='"x", which is recorded'):
        predict(keep=["x"])
    with pytest.raises(ValueError, match="redraw_from must be between 0"):
        predict(redraw_from=-1)
    with pytest.raises(TypeError, match="redraw_from must be a whole number"):
        predict(redraw_from="2020-03-01")


@engines
@slow_if(lambda engine: engine == "compiled")
def test_a_draw_that_grows_with_the_data_is_refused(engine):
    @model
    def at_once(y):
        x = yield sample("x", Normal(np.zeros(len(y)), 1.0))
        yield observe(Normal(x, 1.0), y)

    fit = SIS(at_once(np.ones(2)), particles=5, seed=0, engine=engine).run()
    with pytest.raises(ModelError, match=r"shape \(2,\)"):
        fit.predict(at_once(np.array([1, 1, np.nan])), draws=5)
