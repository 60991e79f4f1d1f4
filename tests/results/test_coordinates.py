"""Dates and other labels in summaries, plots and exports."""

import datetime
import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib import dates

from ppl import SIS, model, observe, sample
from ppl.distributions import MultivariateNormal, Normal
from ppl.results._arviz import import_arviz
from tests.speed import slow

pytestmark = pytest.mark.filterwarnings("ignore:.*(missing,|effective|position)")
DAYS = pd.to_datetime(["2020-03-01", "2020-03-02", "2020-03-09"])
TEXTS = ["2020-03-01", "2020-03-02", "2020-03-09"]
FLOW = pd.Series([0.3, 0.1, 0.2], DAYS)


@model
def river(flow, first=0):
    yield sample("effects", Normal(np.zeros(3), 1.0))
    for t in range(first, len(flow)):
        level = yield sample(("level", t), Normal(0.0, 1.0))
        yield sample(("pair", t), Normal(np.zeros(2), 1.0))
        yield observe(Normal(level, 2.0), flow[t], name=("flow", t))


def fit(m):
    return SIS(m, particles=20, seed=0, engine="tasks").run()


def labels_in(result, name):
    return list(result.to_dataframe(name))[1:]


@pytest.mark.parametrize(
    ("labels", "texts"),
    [
        (DAYS, TEXTS),
        (DAYS.to_numpy(), TEXTS),
        (pd.Series(DAYS, [7, 8, 9]), TEXTS),
        (list(DAYS.date), TEXTS),
        (DAYS + datetime.timedelta(hours=6), [f"{text} 06:00" for text in TEXTS]),
        (DAYS.tz_localize("UTC"), [f"{text} 00:00:00+00:00" for text in TEXTS]),
        (pd.period_range("2020-01", periods=3, freq="M"), ["2020-01", "2020-02", "2020-03"]),
        (range(1871, 1874), ["1871", "1872", "1873"]),
        ([0.5, 0.25, 2.0], ["0.5", "0.25", "2.0"]),
        (["York", "<b>$x$", "1"], ["York", "<b>$x$", '"1"']),
        (pd.Categorical(["a", "c", "b"]), ["a", "c", "b"]),
        (
            pd.MultiIndex.from_arrays([["a", "a", "b"], DAYS]),
            [f"{a}, {b}" for a, b in zip("aab", TEXTS, strict=True)],
        ),
    ],
)
def test_each_kind_of_label_reaches_each_output(labels, texts):
    plain = fit(river(np.zeros(3)))
    result = plain.with_coords({"level": labels}).with_coords({"effects": labels, "pair": labels})
    for name in "level", "effects":
        assert labels_in(result, name) == [f"{name}[{text}]" for text in texts]
        assert f"{name}[{texts[2]}]" in result.summary(name)
    assert labels_in(result, ("pair", 1)) == [f"pair[{texts[1]}, {k}]" for k in (0, 1)]
    assert labels_in(plain, "level")[0] == "level[0]"
    assert np.array_equal(result.mean("level"), plain.mean("level"))
    posterior = result.to_arviz(log_likelihood=False).posterior
    assert len({tuple(posterior[f"{name}_dim_0"].values) for name in ("level", "effects")}) == 1
    assert posterior["level_dim_0"].values.tolist() != [0, 1, 2]
    assert "<b>" not in result.summary()._repr_html_()


def test_dates_are_coordinates_and_places_on_the_axis():
    result = fit(river(np.zeros(3))).with_coords({"level": DAYS, "flow": DAYS, "pair": list("abc")})
    data = result.to_arviz(draws=5)
    assert data.posterior["level"].sel(level_dim_0="2020-03-09").shape == (1, 5)
    assert (data.log_likelihood["flow_point"].values == DAYS).all()
    level, pair = result.plot(["level", "pair"]).axes
    assert level.lines[0].get_xdata() == pytest.approx(dates.date2num(DAYS))
    assert pair.get_legend().get_texts()[0].get_text() == "[a, :]"


def test_a_family_may_start_later():
    result = fit(river(np.zeros(3), first=1))
    for labels in DAYS, DAYS[1:]:
        own = result.with_coords({"level": labels})
        assert labels_in(own, "level") == [f"level[{text}]" for text in TEXTS[1:]]
        assert (own.to_arviz(draws=2).posterior["level_dim_0"].values == DAYS[1:]).all()


def test_labels_that_do_not_fit_are_refused():
    result = fit(river(np.zeros(3)))
    for error, message, coords in [
        (ValueError, '"level" has 3 entries.*given 2 labels', {"level": DAYS[:2]}),
        (ValueError, '"flow" has 3 entries.*given 4 labels', {"flow": range(4)}),
        (ValueError, "have a twice", {"level": list("aba")}),
        (KeyError, 'did you mean "flow"', {"flows": DAYS}),
        (TypeError, "must be a list", {"level": "abc"}),
        (TypeError, "takes a dict", DAYS),
    ]:
        with pytest.raises(error, match=message):
            result.with_coords(coords)


@model
def by_column(table):
    for row in table.itertuples():
        yield observe(Normal(0.0, 1.0), row.flow)


@model
def at_once(flow):
    yield observe(Normal(0.0, 1.0), flow)


@model
def by_rows(table):
    yield observe(MultivariateNormal(np.zeros(2), np.eye(2)), table, name="observed")


TABLE = pd.DataFrame({"flow": FLOW, "rain": 1.0})


@pytest.mark.parametrize("m", [by_column(TABLE), at_once(FLOW), by_rows(TABLE)])
def test_an_observation_brings_its_index(m):
    data, copies = fit(m).to_arviz(draws=2), fit(m).replicate(draws=5)
    assert (data.observed_data["observed_point"].values == DAYS).all()
    assert (copies.to_arviz().posterior_predictive["observed_point"].values == DAYS).all()
    assert labels_in(pickle.loads(pickle.dumps(copies)), "observed")[0].startswith(
        "observed[2020-03-01"
    )
    assert copies.plot("observed", kind="band").axes[0].get_xlim()[0] > 18_000


def test_a_forecast_has_the_dates_of_its_longer_data():
    result = fit(river(FLOW)).with_coords({"level": DAYS, "effects": list("abc")})
    longer = FLOW.reindex([*DAYS, pd.Timestamp("2020-03-10")])
    forecast = result.predict(river(longer), draws=5)
    assert labels_in(forecast, "flow") == [f"flow[{text}]" for text in [*TEXTS, "2020-03-10"]]
    assert labels_in(forecast, "effects")[0] == "effects[a]"
    assert labels_in(forecast, "level")[3] == "level[2020-03-10]"
    assert labels_in(result.one_step_ahead(draws=2), "flow")[0] == "flow[2020-03-01]"


def test_an_index_goes_only_with_its_own_values():
    @model
    def doubled(flow):
        yield from river(2 * flow.to_numpy())

    assert labels_in(fit(doubled(FLOW)).replicate(draws=2), "flow")[0] == "flow[0]"
    later = pd.Series([0.0, 0.3, np.nan, 0.2, 0.1], range(1871, 1876))
    data = fit(river(later, first=1)).to_arviz(draws=2)
    assert data.observed_data["flow_point"].values.tolist() == [1872, 1874, 1875]


@slow
@pytest.mark.parametrize("labels", [DAYS, DAYS.tz_localize("Asia/Tokyo"), list("abc")])
def test_they_survive_a_file(labels, tmp_path):
    fit(river(FLOW)).with_coords({"level": labels}).to_netcdf(tmp_path / "run.nc", draws=2)
    data = import_arviz().from_netcdf(tmp_path / "run.nc")
    assert (data.observed_data["flow_point"].values == DAYS).all()
    assert (data.posterior["level_dim_0"].values == (labels if labels[0] == "a" else DAYS)).all()
