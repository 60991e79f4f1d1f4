import math

import numpy as np
import pytest

from ppl import SIS, SMC, DiagnosticWarning, ModelError, factor, model, observe, record, sample
from ppl.distributions import Bernoulli, DiscreteUniform, MultivariateNormal, Normal
from tests.models import location
from tests.speed import slow
from tests.statistics import agrees


@model
def ragged():
    values = {}
    for t in range(3):
        count = yield sample(("count", t), DiscreteUniform(0, 2))
        for j in range(count):
            values[t, j] = yield sample(("jump", t, j), Normal(np.zeros(2), 1))
        yield factor(0.5 * count)
    return values


@pytest.fixture(scope="module")
def result():
    return SMC(ragged(), particles=200, seed=1, ess_threshold=0.9).run()


def test_sites_are_stacked_with_nan_where_a_particle_has_none(result):
    expected = np.full((200, 3, 2, 2), np.nan)
    for slot, values in enumerate(result.returned):
        for index, value in values.items():
            expected[(slot, *index)] = value
    np.testing.assert_array_equal(result["jump"], expected)
    np.testing.assert_array_equal(result["jump", 1, 0], expected[:, 1, 0])
    assert result["count"].dtype == np.int64 and "jump" in result and "jum" not in result


def test_summaries_are_over_the_particles_that_have_the_site(result):
    has = result["count", 2] == 2
    weights, values = result.weights[has], result["jump", 2, 1][has]
    assert (
        result.probability(("jump", 2, 1))
        == result.probability("jump")[2, 1]
        == pytest.approx(weights.sum())
    )
    assert result.probability(("jump", 2, 9)) == 0
    assert result.mean("jump")[2, 1] == pytest.approx(np.average(values, 0, weights))
    assert result.std("jump")[2, 1] ** 2 == pytest.approx(
        np.diag(np.cov(values.T, aweights=weights, ddof=0))
    )
    assert result.quantile("jump", [0, 0.5, 1]).shape == (3, 3, 2, 2)
    assert result.quantile(("jump", 2, 1), 1).tolist() == values.max(0).tolist()


def test_a_result_cannot_be_changed(result):
    result["count", 0][:] = 9
    assert result["count"].max() == 2 and not result.weights.flags.writeable


def test_bad_requests(result):
    with pytest.raises(KeyError, match='did you mean "count"'):
        result.mean("cuont")
    with pytest.raises(KeyError, match="watch"):
        result.filtered("count")
    with pytest.raises(ValueError, match="between 0 and 1"):
        result.quantile("count", 95)


@pytest.mark.parametrize(("index", "message"), [(-1, "negative"), (10**12, "would fill")])
def test_indices_that_cannot_be_stacked(index, message):
    @model
    def odd():
        yield record(("x", index), 1.5)

    result = SIS(odd(), particles=2).run()
    assert result.mean(("x", index)) == 1.5
    with pytest.raises(ValueError, match=message):
        result["x"]


def test_a_particle_of_weight_zero_does_not_spoil_a_summary():
    @model
    def spoiled():
        bad = yield sample("bad", Bernoulli(0.5))
        yield record("value", math.inf if bad else 2.0)
        yield record("label", "text")
        yield factor(-math.inf if bad else 0.0)

    result = SIS(spoiled(), particles=20, seed=1).run()
    assert (result.mean("value"), result.std("value")) == pytest.approx(
        (2, 0)
    ) and "label" not in result.summary()


@slow
def test_a_forecast_numbers_unnamed_observations():
    fits = [SMC(location([2.0]), particles=300, seed=seed).run() for seed in range(30)]
    forecasts = [
        fit.predict(location([2.0, None]), draws=100, seed=k) for k, fit in enumerate(fits)
    ]
    assert agrees([f.mean("observed") for f in forecasts], [2.0, 1.0])
    again = fits[0].predict(location([2.0, None]), draws=100, seed=0)
    assert (
        np.array_equal(again["observed"], forecasts[0]["observed"]) and again.log_evidence is None
    )


def test_a_forecast_fills_only_the_missing_elements():
    @model
    def vector(y):
        yield observe(Normal((yield sample("x", Normal(0, 1))), 1), y, name="y")

    fit = SMC(vector([1.0]), particles=20, seed=1).run()
    assert (fit.predict(vector([1.0, None]), draws=9, seed=1).std("y") > 1e-9).tolist() == [
        False,
        True,
    ]


def test_a_forecast_with_other_data_or_another_model_says_so():
    fit = SMC(location([2.0]), particles=20, seed=1).run()
    with pytest.warns(DiagnosticWarning, match="not conditioned"):
        fit.predict(location([2.0, 3.0]), draws=2)
    with pytest.raises(ModelError, match='"x"'):
        fit.predict(ragged(), draws=2)


def test_a_forecast_follows_what_was_fixed_and_keeps_names_apart():
    @model
    def both(y):
        yield sample("x", Normal(0, 1))
        yield sample(("x", 0), Normal(0, 1))
        yield observe(Normal((yield sample("m", Normal(0, 1))), 0.01), y)

    fit = SMC(both([1.0]).fix({"m": 1.0}), particles=5, seed=1).run()
    with pytest.warns(DiagnosticWarning, match='"m" conditioned or fixed'):
        fit.predict(both([1.0, None]), draws=2)
    with pytest.warns(DiagnosticWarning, match="1 more observations"):
        fit.predict(both([1.0, 1.0]).fix({"m": 1.0}), draws=2)
    what_if = (
        SMC(both(1.0), particles=5, seed=1)
        .run()
        .predict(both(None).fix({"m": 9.0}), draws=3, seed=1)
    )
    assert what_if.mean("observed") == pytest.approx([9.0], abs=0.1)


def test_a_forecast_does_not_fill_part_of_a_correlated_row():
    @model
    def row(y):
        yield observe(MultivariateNormal([0, 0], [[1, 0.9], [0.9, 1]]), y)

    with pytest.raises(ModelError, match="not elementwise"):
        SMC(row([0, 0]), particles=2).run().predict(row([3, None]), draws=2)
