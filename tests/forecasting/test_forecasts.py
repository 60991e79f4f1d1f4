"""Forecasts against Kalman's, however the fit was made and the model is written."""

import math
import pickle
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ppl
from ppl import SMC, DiagnosticWarning, ModelError, Stream, factor, model, observe, record, sample
from ppl.distributions import Distribution, Normal, Poisson, Uniform
from tests.compiler.agreement import assert_same
from tests.models import linear, linear_posterior, locally_optimal
from tests.resuming import SAMPLERS, Y, engines, every_sampler, forgetting, make
from tests.speed import slow, slow_if
from tests.statistics import agrees

pytestmark = pytest.mark.filterwarnings("ignore:.*missing,")
PAST = np.array([0.3, 0.9, 0.2, 0.6, 1.4])
LONGER = np.append(PAST, [np.nan] * 3)
LEVELS = np.array([0.05, 0.5, 0.95])


def exact_quantiles(y, noise=0.1):
    """Of the missing observations, given all the others."""
    posterior, is_missing = linear_posterior(y, noise), np.isnan(y)
    spread = np.sqrt(posterior.smoothed_cov[is_missing] + noise)
    return stats.norm.ppf(LEVELS[:, None], posterior.smoothed_mean[is_missing], spread)


def quantiles_of(forecast, steps):
    return np.array([forecast.quantile(("y", t), LEVELS) for t in steps]).T


@engines
@pytest.mark.parametrize("history", [True, False])
@slow_if(lambda engine: engine == "tasks")
def test_the_intervals_are_kalmans(engine, history):
    found = []
    for seed in range(12):
        fit = SMC(linear(PAST), seed=seed, engine=engine, history=history).run()
        forecast = fit.predict(linear(LONGER), draws=1000, seed=seed)
        found.append(quantiles_of(forecast, [5, 6, 7]))
    assert forecast.engine == engine and agrees(found, exact_quantiles(LONGER), 0.08)
    assert not agrees(found, exact_quantiles(np.append(PAST[::-1], LONGER[5:])))


def test_a_gap_is_filled_by_each_draw_on_its_own():
    y = np.where(np.arange(8) == 1, np.nan, LONGER)
    fits = [SMC(linear(y[:5]), seed=seed, engine="compiled").run() for seed in range(12)]
    forecasts = [fit.predict(linear(y), draws=1000, seed=k) for k, fit in enumerate(fits)]
    assert len(np.unique(forecasts[0]["y", 1])) == 1000
    assert agrees([quantiles_of(own, [1, 5, 6, 7]) for own in forecasts], exact_quantiles(y), 0.1)


@model
def with_late_news(y, has_news):
    news = (yield sample("news", Uniform(0.0, 1.0))) if has_news else 0.0
    yield from linear(y)
    return news


@engines
@slow_if(lambda engine: engine == "compiled")
def test_a_new_draw_in_the_past_is_not_shared_by_relatives(engine):
    fit = SMC(with_late_news(PAST, False), particles=20, seed=0, engine=engine).run()
    forecast = fit.predict(with_late_news(LONGER, True), draws=200, seed=0)
    assert len(np.unique(forecast["news"])) == 200


def test_the_engines_draw_the_same_forecast():
    fits = [SMC(linear(PAST), particles=50, seed=0, engine=e).run() for e in ("tasks", "compiled")]
    for options in {}, {"redraw_from": 3}, {"keep": [("x", 0)]}:
        a, b = (fit.predict(linear(LONGER), draws=120, seed=1, **options) for fit in fits)
        assert (a.engine, b.engine) == ("tasks", "compiled")
        for name in "x", "y":
            assert_same(a[name], b[name])
        assert_same(a.accumulated("log_likelihood"), b.accumulated("log_likelihood"))


@engines
@every_sampler
@slow_if(lambda name, engine: engine == "compiled" or name not in ("PMMH", "IslandSMC", "SMC2"))
@pytest.mark.filterwarnings("ignore:the (paths|effective|.* draws of)|at step")
def test_each_row_has_the_past_of_one_row_of_the_fit(name, engine):
    fit = make(name, engine)[0].run()
    forecast = fit.predict(SAMPLERS[name][1]([*Y, None]), draws=100, seed=0)
    taken, fitted = forecast["x"].reshape(100, -1), fit["x"].reshape(len(fit.weights), -1)
    taken = taken if taken.shape[1] == 1 else taken[:, -1 - fitted.shape[1] : -1]
    assert np.isclose(taken[:, None], fitted).all(axis=2).any(axis=1).all()
    assert len(np.unique(forecast["observed", len(Y)])) == 100


@engines
@slow_if(lambda engine: engine == "compiled")
def test_the_future_comes_from_the_prior_and_not_from_a_proposal(engine):
    fit = SMC(linear(PAST, propose=locally_optimal), particles=50, seed=0, engine=engine).run()
    wide = lambda *_: Normal(50.0, 1.0)  # noqa: E731
    assert abs(fit.predict(linear(LONGER, propose=wide), draws=50, seed=0)["x"]).max() < 5


@model
def growing_panel(series):
    for name, y in series.items():
        x = 0.0
        for t in range(len(y)):
            x = yield sample(("x", name, t), Normal(x, 1.0))
            yield observe(Normal(x, 1.0), y[t])


@engines
@slow_if(lambda engine: engine == "compiled")
def test_named_draws_are_taken_in_whatever_step_they_come(engine):
    past = {"a": [1.0, 3.0], "b": [2.0, 4.0]}
    fit = SMC(growing_panel(past), particles=30, seed=0, engine=engine, ess_threshold=1).run()
    longer = growing_panel({name: [*y, None] for name, y in past.items()})
    taken = fit.predict(longer, draws=40, seed=0)["x"][:, :, :2].reshape(40, 1, 4)
    assert np.isclose(taken, fit["x"].reshape(30, 4)).all(axis=2).any(axis=1).all()


@model
def autoregression(y):
    rate = yield sample("rate", Uniform(0.0, 1.0))
    last = 0.0
    for t in range(len(y)):
        last = yield observe(Normal(rate * last, 1e-3 if t > 1 else 1.0), y[t], name=("y", t))


@engines
@pytest.mark.parametrize("history", [True, False])
@slow_if(lambda engine: engine == "compiled")
def test_drawn_observations_feed_the_later_ones(engine, history):
    fit = SMC(autoregression([1.0, 2.0]), particles=50, seed=0, engine=engine, history=history)
    forecast = fit.run().predict(autoregression([1.0, 2.0, None, None]), draws=30, seed=0)
    assert forecast["y", 3] == pytest.approx(2 * forecast["rate"] ** 2, abs=0.01)


@model
def by_factors(y):
    x = 0.0
    for t in range(len(y)):
        x = yield record(("x", t), x + (yield sample(None, Normal(0.0, 1.0))))
        yield factor(-((y[t] - x) ** 2))


@engines
@slow_if(lambda engine: engine == "compiled")
def test_a_factor_on_missing_data_is_left_out(engine):
    fit = SMC(by_factors(PAST), particles=30, seed=0, engine=engine).run()
    assert np.isfinite(fit.predict(by_factors(LONGER), draws=5, seed=0)["x"]).sum() == 5 * 8
    with pytest.raises(ModelError, match="NaN"):
        SMC(by_factors(LONGER), particles=2, engine=engine).run()


class OnlyScored(Distribution):
    def log_prob(self, x):
        return -abs(x)


@model
def failing(y):
    x = 1.0
    for t in range(len(y)):
        x = yield observe(Normal(x - 0.5, 1.0) if t < 30 else OnlyScored(), y[t])
        yield sample(("n", t), Poisson(x + 2))


@engines
@slow_if(lambda engine: engine == "compiled")
def test_an_error_in_the_future_has_its_line(engine):
    fit = SMC(failing(np.ones(1)), particles=5, seed=0, engine=engine).run()
    with pytest.raises(ModelError, match=r"(?s)rate >= 0.*test_forecasts.py line"):
        fit.predict(failing(np.append(1, [np.nan] * 20)), draws=50, seed=0)
    with pytest.raises(ModelError, match="defines no draw"):
        fit.predict(failing(np.append(np.ones(30), np.nan)), draws=5, seed=0)


def test_a_model_that_lacks_the_past_is_refused():
    fit = SMC(linear(PAST), particles=5, seed=0).run()
    with pytest.raises(ModelError, match=r'given \("x", 2\).*all its past'):
        fit.predict(linear([None] * 2), draws=5, redraw_from=3)


@engines
@slow_if(lambda engine: engine == "compiled")
def test_a_forecast_can_be_pickled_and_made_from_a_pickle(engine):
    fit = SMC(linear(PAST), particles=30, seed=0, engine=engine).run()
    first = fit.predict(linear(LONGER), draws=100, seed=0)
    second = pickle.loads(pickle.dumps(fit)).predict(linear(LONGER), draws=100, seed=0)
    assert_same(pickle.loads(pickle.dumps(second))["y"], first["y"])
    with pytest.warns(DiagnosticWarning, match="redraw_from"):
        pickle.loads(pickle.dumps(fit)).predict(linear(LONGER + 1), draws=5)


@slow
def test_the_past_takes_little_memory():
    y = np.sin(np.arange(2000.0))
    fit = SMC(linear(y), seed=0, engine="compiled").run()
    longer = linear(np.append(y, [np.nan] * 10))
    fit.predict(longer, draws=10)
    tracemalloc.start()
    forecast = fit.predict(longer, draws=1000, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 2000 * 1000 / 2 and forecast["x", 2005].shape == (1000,)


# With history=False


@dataclass
class Position:
    x: float
    seen: list


@model
def with_data_in_its_state(table, lift=0.0):
    days, scaled = len(table), np.asarray(table.y) * 1.0
    rate = yield sample("rate", Uniform(0.4, 0.6))
    position = Position(0.0, [])
    for t, row in enumerate(table.itertuples()):
        push = row.push + lift * (t >= 3)
        position.x = yield sample(("x", t), Normal(rate * position.x + push, 0.01))
        yield observe(Normal(position.x, 1.0), scaled[t], name=("y", t))
    return days


TABLE = pd.DataFrame({"y": [1.0, 2.0, 1.0, np.nan, np.nan], "push": [1.0, 1.0, 1.0, 5.0, -3.0]})


def test_with_no_history_the_data_and_the_settings_are_the_new_models():
    fit = SMC(with_data_in_its_state(TABLE[:3]), particles=20, seed=0, history=False).run()
    forecast = fit.predict(with_data_in_its_state(TABLE, lift=2.0), draws=30, seed=0)
    x, rate = forecast["x"], forecast["rate"]
    assert np.isin(x[:, 2], fit["x"]).all() and (forecast.returned == 5).all()
    assert x[:, 3:] == pytest.approx(rate[:, None] * x[:, 2:4] + [7.0, -1.0], abs=0.05)


def test_with_no_history_another_past_is_noticed():
    fit = SMC(with_data_in_its_state(TABLE[:3]), particles=20, seed=0, history=False).run()
    with pytest.warns(DiagnosticWarning, match="earlier observations.*redraw_from"):
        fit.predict(with_data_in_its_state(TABLE.assign(y=TABLE.y + 1)), draws=5)
    with pytest.raises(ModelError, match="`position` depends on draws"):
        fit.predict(with_data_in_its_state(TABLE.assign(push=0.0)), draws=5)
    with pytest.raises(ModelError, match="ends after 2 of the 3 steps"):
        fit.predict(with_data_in_its_state(TABLE[:2]), draws=5)
    with pytest.raises(ValueError, match="must be 3 or more"):
        fit.predict(with_data_in_its_state(TABLE), draws=5, redraw_from=1)
    with pytest.raises(ValueError, match="only the latest"):
        fit.predict(with_data_in_its_state(TABLE), draws=5, keep="x")
    with pytest.raises(TypeError, match="not in a pickle"):
        pickle.loads(pickle.dumps(fit)).predict(with_data_in_its_state(TABLE), draws=5)
    kept = fit.predict(with_data_in_its_state(TABLE.assign(push=0.0)), draws=5, keep="rate")
    assert np.isin(kept["rate"], fit["rate"]).all() and abs(kept["x"]).max() < 0.1


@engines
@pytest.mark.parametrize("history", [True, False])
@pytest.mark.parametrize("is_finished", [False, True])
@slow_if(lambda engine: engine == "compiled")
def test_on_a_stream(engine, history, is_finished):
    online = SMC(forgetting(Stream()), particles=50, seed=0, engine=engine, history=history)
    online.feed(Y[:5])
    fit = online.feed(Y[5:])
    fit = online.finish() if is_finished else fit
    whole = SMC(forgetting(Y), particles=50, seed=0, engine=engine)
    for _ in range(len(Y) + is_finished):
        whole.step()
    expected = whole.result().predict(forgetting([*Y, None, None]), draws=100, seed=0)
    for past in [Y] + [[None] * len(Y)] * (not history):
        forecast = fit.predict(forgetting([*past, None, None]), draws=100, seed=0)
        for name in ("x", 11), ("x", 13), ("observed", 13):
            assert_same(forecast[name], expected[name])
    if not history:
        with pytest.raises(ValueError, match=r"\[None\] \* \(12 \+"):
            fit.predict(forgetting([None] * 2), draws=5)


def test_a_saved_run_with_no_history_forecasts_until_it_has_ended(tmp_path):
    sampler = SMC(forgetting(Y), particles=20, seed=0, history=False, engine="tasks")
    for _ in Y:
        sampler.step()
    sampler.save(path := tmp_path / "run.ppl")
    longer = forgetting([*Y, None])
    first, second = (own.run() for own in (sampler, ppl.load(path, forgetting(Y))))
    assert_same(*(fit.predict(longer, draws=5, seed=0)["x", 12] for fit in (first, second)))
    sampler.save(path)
    with pytest.raises(TypeError, match="saved after the end"):
        ppl.load(path, forgetting(Y)).result().predict(longer, draws=5)


@slow
def test_a_state_that_is_as_long_as_the_data_is_refused():
    @model
    def stored(y):
        x = np.zeros(len(y) + 1)
        for t in range(len(y)):
            x[t + 1] = yield sample(("x", t), Normal(x[t], 1.0))
            yield observe(Normal(math.tanh(x[t + 1]), 1.0), y[t])

    for engine in "tasks", "compiled":
        fit = SMC(stored(PAST), particles=20, seed=0, history=False, engine=engine).run()
        with pytest.raises(ModelError, match=r"their `x`.*history=True"):
            fit.predict(stored(LONGER), draws=5)


@model
def skips_blanks(y):
    x = 0.0
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(x, 1))
        if not math.isnan(y[t]):
            yield observe(Normal(x, 1), y[t], name=("y", t))


def test_the_past_does_not_pass_for_a_forecast():
    fit = SMC(skips_blanks(PAST), particles=200, seed=0, engine="tasks").run()
    forecast = fit.predict(skips_blanks(LONGER), draws=5, seed=0)
    assert forecast["x"].shape == (5, 8)
    for read in (forecast.mean, forecast.__getitem__):
        with pytest.warns(DiagnosticWarning, match='"y" has only the data'):
            read("y")


@model
def skips_one_of_two(y, z, groups=1):
    x = yield sample("x", Normal(np.zeros(groups), 1))
    for t in range(len(y)):
        yield observe(Normal(x.sum(), 1), z[t], name=("z", t))
        if not math.isnan(y[t]):
            yield observe(Normal(x.sum(), 1), y[t], name=("y", t))


def test_a_skipped_series_warns_beside_one_that_is_forecast():
    fit = SMC(skips_one_of_two([0.1], [0.2]), particles=200, seed=0, engine="tasks").run()
    forecast = fit.predict(skips_one_of_two([0.1, np.nan], [0.2, np.nan]), draws=5, seed=0)
    assert forecast["z"].shape == (5, 2)
    with pytest.warns(DiagnosticWarning, match='"y" has only the data'):
        forecast["y"]


def test_a_forecast_for_more_groups_points_to_keep():
    fit = SMC(skips_one_of_two([0.1], [0.2]), particles=200, seed=0, engine="tasks").run()
    with pytest.raises(ModelError, match=r"(?s)draws shape \(3,\).*name in `keep`"):
        fit.predict(skips_one_of_two([0.1], [0.2], groups=3), draws=5, seed=0)


@model
def drifts(y, push=0.0):
    x = 0.0
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(x + push * (t >= len(PAST)), 1))
        yield observe(Normal(x, 1), y[t], name=("y", t))


def test_scenarios_with_one_seed_are_paired():
    fit = SMC(drifts(PAST), particles=200, seed=0, engine="tasks").run()
    usual, pushed = (fit.predict(drifts(LONGER, push), draws=20, seed=3)["y"] for push in (0, 1))
    assert np.allclose(pushed - usual, [0, 0, 0, 0, 0, 1, 2, 3])


@model
def constrained():
    x = yield sample("x", Normal(0, 1))
    yield factor(0.0 if x > 0 else -math.inf)


def test_a_model_with_only_constraints_has_no_data_to_check():
    fit = SMC(constrained(), particles=200, seed=0, engine="tasks").run()
    with pytest.warns(DiagnosticWarning, match="replicates draw nothing anew"):
        fit.replicate(draws=5)
    with pytest.warns(DiagnosticWarning, match="only rule runs out"):
        assert not hasattr(fit.to_arviz(), "log_likelihood")
