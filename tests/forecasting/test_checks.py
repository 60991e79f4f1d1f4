"""Replicates and one-step-ahead predictions, with their PIT values and their plots."""

import numpy as np
import pytest
from scipy import stats

from ppl import SIS, SMC, Stream, TemperedSMC, model, observe, sample
from ppl.distributions import Gamma, Poisson
from tests.compiler.agreement import assert_same
from tests.forecasting.test_forecasts import PAST, by_factors
from tests.models import linear, linear_posterior, locally_optimal, location
from tests.resuming import Y, engines, forgetting
from tests.speed import slow, slow_if
from tests.statistics import FALSE_ALARM_RATE, agrees

pytestmark = pytest.mark.filterwarnings("ignore:.*missing,")
GAPPED = np.array([0.3, 0.9, np.nan, 0.6, 1.1])


def exact_predictions(y, noise=0.1):
    posterior = linear_posterior(y, noise)
    means = np.append(0.0, 0.5 * posterior.filtered_mean[:-1] + 0.2)
    variances = np.append(1.0, 0.25 * posterior.filtered_cov[:-1] + 0.1) + noise
    return stats.norm(means, np.sqrt(variances))


@pytest.mark.parametrize("propose", [None, locally_optimal])
@slow_if(lambda propose: propose)
def test_predictions_and_their_pit_values_are_kalmans(propose):
    y = PAST if propose else GAPPED
    fits = [SMC(linear(y, propose=propose), particles=4000, seed=k).run() for k in range(12)]
    runs = [fit.one_step_ahead(draws=4000, seed=k) for k, fit in enumerate(fits)]
    exact, is_there, levels = exact_predictions(y), y == y, np.array([[0.05], [0.95]])
    assert agrees([own.quantile("y", levels[:, 0]) for own in runs], exact.ppf(levels), 0.08)
    ranks = np.array([own.pit("y") for own in runs])
    assert agrees(ranks[:, is_there], exact.cdf(y)[is_there], 0.02)
    assert not agrees(ranks[:, is_there], exact_predictions(y, 0.2).cdf(y)[is_there])
    assert np.isnan(ranks[:, ~is_there]).all()


@model
def counts(y):
    rate = yield sample("rate", Gamma(50.0, 100.0))
    for t in range(len(y)):
        yield observe(Poisson(rate), y[t], name="y")


@slow
def test_the_pit_values_of_counts_are_uniform_only_under_the_right_model():
    def p_value(y):
        ranks = SMC(counts(y), seed=0).run().one_step_ahead(draws=200, seed=0).pit("y")
        assert ranks.min() > 0 and ranks.max() < 1
        return stats.kstest(ranks, "uniform").pvalue

    rng = np.random.default_rng(0)
    assert p_value(rng.poisson(0.5, 1500)) > FALSE_ALARM_RATE > p_value(2 * rng.poisson(0.25, 1500))


def test_the_engines_predict_alike():
    fits = [
        SMC(linear(GAPPED), particles=40, seed=0, engine=e).run() for e in ("tasks", "compiled")
    ]
    a, b = (fit.one_step_ahead(draws=30, seed=0) for fit in fits)
    assert (a.engine, b.engine) == ("tasks", "compiled")
    assert_same(a["y"], b["y"])
    assert_same(a.pit("y"), b.pit("y"))


@engines
@slow_if(lambda engine: engine == "compiled")
def test_a_stream_and_a_run_with_no_history_are_checked_as_the_whole(engine):
    options = {"particles": 30, "seed": 0, "engine": engine}
    online = SMC(forgetting(Stream()), **options)
    early = online.feed(Y[:4])
    online.feed(Y[4:])
    whole = SMC(forgetting(Y), history=False, **options).run().one_step_ahead(draws=9, seed=0)
    assert_same(early.one_step_ahead(draws=9, seed=0)["observed"], whole["observed"][:, :4])
    assert early.replicate(draws=9)["observed"].shape == (9, 4)


def test_replicates_have_the_posterior_predictive_distribution():
    fits = [SMC(linear(GAPPED), particles=2000, seed=k, engine="compiled").run() for k in range(12)]
    runs = [fit.replicate(seed=k) for k, fit in enumerate(fits)]
    exact = linear_posterior(GAPPED)
    assert agrees([own.mean("y") for own in runs], exact.smoothed_mean, 0.05)
    assert agrees([own.std("y") for own in runs], np.sqrt(exact.smoothed_cov + 0.1), 0.05)
    assert len(np.unique(runs[0]["y", 0])) == 1000


def test_replicates_are_exported_beside_the_data_and_the_rows_of_the_fit():
    fit = SMC(linear(GAPPED), particles=200, seed=0, engine="tasks").run()
    data, copies = fit.to_arviz(draws=100), fit.replicate(draws=100, seed=0).to_arviz()
    assert copies.observed_data["y"].equals(data.observed_data["y"])
    assert copies.posterior["x"].equals(data.posterior["x"])
    assert copies.posterior_predictive["y_point"].values.tolist() == [0, 1, 3, 4]


def test_the_data_are_drawn_over_the_fan():
    y = np.sin(np.arange(30.0)) / 2
    fit = SMC(linear(y), particles=90, seed=0, engine="tasks").run()
    band, histogram = fit.one_step_ahead(draws=50, seed=0).plot().axes
    assert_same(next(own for own in band.lines if own.get_label() == "data").get_ydata(), y)
    assert len(band.collections) == 2 and "PIT" in histogram.get_title()
    assert sum(bar.get_height() for bar in histogram.containers[0]) == 30
    (lone,) = SIS(location([0.7]), particles=9).run().replicate(draws=9).plot("observed").axes
    assert lone.lines[0].get_xdata()[0] == 0.7


@slow
def test_what_cannot_be_checked_says_why():
    fit = SMC(linear(PAST), particles=20, seed=0).run()
    assert np.isnan(fit.predict(linear(PAST), draws=5).pit("y")).all()
    for message, call in {
        "a fit has no predictions": lambda: fit.pit("y"),
        "a fit has no pred": lambda: fit.plot(kind="pit"),
        "is no observation": lambda: fit.replicate(draws=5).pit("x"),
        "on the result of the fit": lambda: fit.replicate(draws=5).replicate(),
        "a factor cannot": lambda: SMC(by_factors(PAST), particles=5).run().one_step_ahead(draws=2),
        "only SMC and SIS": lambda: (
            TemperedSMC(location([0.0]), particles=20).run().one_step_ahead()
        ),
    }.items():
        with pytest.raises(TypeError, match=message):
            call()
