import math
import pickle
import sys

import numpy as np
import pytest
from scipy import stats

from ppl import (
    SIS,
    SMC,
    DiagnosticWarning,
    Stream,
    TemperedLikelihood,
    TemperedSMC,
    factor,
    model,
    observe,
    record,
    sample,
)
from ppl.distributions import Bernoulli, Distribution, MultivariateNormal, Normal, Poisson
from ppl.results._arviz import import_arviz
from ppl.results._extras import USES_NETCDF4
from tests.models import linear, location
from tests.resuming import SAMPLERS, Y, engines, every_sampler, forgetting, make
from tests.speed import slow, slow_if
from tests.statistics import agrees

pytestmark = pytest.mark.filterwarnings("ignore:.*(collapsed|missing,|go through|accepted|noisy)")
SETTINGS = {"noise": 1.0}


def table(data, group, name):
    """With the chains one after the other."""
    values = data[group][name].values
    return values.reshape(-1, *values.shape[2:])


def groups(data):
    return set(data.children if hasattr(data, "children") else data.groups())


def test_a_dataframe_has_the_weights_and_a_column_for_each_number():
    @model
    def mixed():
        yield sample("weight", Normal(np.zeros(2), 1.0))
        if (yield sample("on", Bernoulli(0.5))):
            yield sample(("x", 3), Normal(0.0, 1.0))
        yield record("label", "text")
        yield factor((yield sample("draw", Normal(0.0, 1.0))))

    result = SIS(mixed(), particles=30, seed=0).run()
    frame = result.to_dataframe()
    assert set(frame) == {"weight", "weight[0]", "weight[1]", "on", "x[3]", "label", "draw"}
    np.testing.assert_array_equal(frame["x[3]"], result["x", 3])
    assert frame["weight"] @ frame["weight[1]"] == pytest.approx(result.mean("weight")[1])
    assert (frame["label"] == "text").all() and list(result.to_dataframe("on")) == ["weight", "on"]


def test_chains_keep_their_order_and_names_do_not_clash():
    result = make("PMMH", "compiled")[0].run()
    frame = result.to_dataframe("drift")
    by_chain = frame.pivot(index="chain", columns="draw", values="drift")
    np.testing.assert_array_equal(by_chain, result["drift"].reshape(2, 8))
    np.testing.assert_array_equal(
        result.to_arviz(draws=4).posterior["drift"], by_chain.iloc[:, ::2]
    )
    with pytest.raises(ValueError, match="at most the 8 of a chain"):
        result.to_arviz(draws=9)

    @model
    def clash():
        yield record("weight", 70.0)

    frame = SIS(clash(), particles=2).run().to_dataframe()
    assert frame.to_dict("list") == {"weight_": [0.5, 0.5], "weight": [70.0, 70.0]}


def test_each_particle_is_drawn_in_proportion_to_its_weight():
    result = SIS(location([3.0, 3.0]), particles=50, seed=0).run()
    draws = table(result.to_arviz(draws=1000, log_likelihood=False), "posterior", "x")
    counts = (draws[:, None] == result["x"]).sum(axis=0)
    assert np.abs(counts - 1000 * result.weights).max() < 1 and result.ess[-1] < 10


def test_arviz_does_not_take_copies_for_independent_draws():
    result = SIS(location([3.0, 3.0]), particles=2000, seed=0, engine="compiled").run()
    assert import_arviz().ess(result.to_arviz())["x"].item() < 2 * result.ess[-1] < 400


@engines
@every_sampler
@slow_if(lambda name, engine: engine == "tasks" and name in ("SMC2", "PMMH", "ParticleGibbs"))
def test_the_pointwise_log_likelihood_belongs_to_its_draw(name, engine):
    y = [*Y[:3], None, *Y[4:]]
    sampler, present = make(name, engine, y)[0], [0, 1, 2, *range(4, 12)]
    if SAMPLERS[name][2].get("history") is False:
        with pytest.warns(DiagnosticWarning, match="history=False"):
            assert groups(sampler.run().to_arviz()) == {"posterior"}
        return
    data = sampler.run().to_arviz()
    x = table(data, "posterior", "x")
    means, scale = (x[:, None], 1.0) if x.ndim == 1 else (x[:, present], 0.5)
    exact = stats.norm.logpdf(np.array(Y)[present], means, scale)
    assert table(data, "log_likelihood", "observed") == pytest.approx(exact)
    assert data.log_likelihood["observed_point"].values.tolist() == present
    assert data.observed_data["observed"].values.tolist() == np.array(Y)[present].tolist()


@engines
@slow_if(lambda engine: engine == "compiled")
def test_a_run_in_its_middle_has_the_points_so_far(engine):
    stepped, fed = (SMC(forgetting(y), particles=9, seed=0, engine=engine) for y in (Y, Stream()))
    for _ in range(3):
        stepped.step()
    early = fed.feed(Y[:3])
    fed.feed(Y[3:])
    for data in (stepped.result().to_arviz(), early.to_arviz()):
        exact = stats.norm.logpdf(Y[:3], table(data, "posterior", "x"), 0.5)
        assert table(data, "log_likelihood", "observed") == pytest.approx(exact)


@slow
def test_loo_matches_the_exact_one():
    @model
    def at_once(y):
        yield observe(Normal((yield sample("x", Normal(0.0, 1.0))), 1.0), y, name="y")

    y = np.random.default_rng(0).normal(1.0, 1.0, 20)
    exact = stats.norm.logpdf(y, (y.sum() - y) / 20, math.sqrt(1 + 1 / 20)).sum()
    found = []
    for seed in range(10):
        result = TemperedSMC(at_once(y), particles=500, seed=seed, engine="compiled").run()
        loo = import_arviz().loo(result.to_arviz())
        found.append(loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo)
    assert agrees(found, exact) and np.std(found) < 0.2


class Terms(Distribution):
    def log_prob(self, x):
        return -np.abs(x)


class Halved(Normal):
    def log_prob(self, x):
        return 0.5 * super().log_prob(x)


def test_points_are_the_independent_parts_of_each_observation():
    @model
    def shapes(grid):
        m = yield sample("m", Normal(0.0, 1.0))
        yield observe(Normal(m, 1.0), grid, name="cells")
        yield observe(MultivariateNormal([m, m], np.eye(2)), grid, name="rows")
        yield observe(Terms(), grid[0], name="own")
        yield observe(Halved(m, 1.0), grid[0], name="whole")
        yield observe(Normal(0.0, 1.0), grid[0, 0] - m, name="residual")
        yield sample(("given", 7), Poisson(2.0))
        yield factor(-1.0)

    grid = np.array([[1.0, 2.0], [np.nan, np.nan], [3.0, 4.0]])
    m = shapes(grid).condition({("given", 7): 1})
    data = SIS(m, particles=50, seed=0, accumulators=[TemperedLikelihood(0.1)]).run().to_arviz()
    cells = stats.norm.logpdf(grid[[0, 2]], table(data, "posterior", "m")[:, None, None])
    expected = {
        "cells": cells.reshape(50, 4),
        "rows": cells.sum(axis=2),
        "own": np.tile([-1.0, -2.0], (50, 1)),
        "whole": 0.5 * cells[:, :1].sum(axis=2),
        "residual": cells[:, 0, :1],
        "given": np.full((50, 1), math.log(2) - 2),
    }
    assert set(data.log_likelihood) == set(expected) == {*data.observed_data, "residual"}
    for name, values in expected.items():
        assert table(data, "log_likelihood", name) == pytest.approx(values)
    assert data.observed_data["cells_point"].values.tolist() == ["0,0", "0,1", "2,0", "2,1"]
    assert data.observed_data["rows"].values.tolist() == [[1, 2], [3, 4]]
    assert "residual" not in data.observed_data


def test_factors_are_the_points_of_a_model_with_no_observations():
    @model
    def by_hand(y):
        x = yield sample("x", Normal(0.0, 1.0))
        for value in y:
            yield factor(-abs(value - x))

    data = SIS(by_hand([1.0, 2.0]), particles=5, seed=0).run().to_arviz()
    exact = -np.abs(table(data, "posterior", "x")[:, None] - [1, 2])
    assert table(data, "log_likelihood", "factor") == pytest.approx(exact)


@engines
@slow_if(lambda engine: engine == "compiled")
def test_draws_that_observe_different_points_have_no_table(engine):
    @model
    def either():
        if (yield sample("rare", Bernoulli(0.1))):
            yield observe(Normal(0.0, 1.0), 0.0, name="a")
        else:
            yield observe(Normal(0.0, 1.0), 0.0, name="b")

    with pytest.warns(DiagnosticWarning, match="same points"):
        data = SIS(either(), particles=100, seed=0, engine=engine).run().to_arviz()
    assert groups(data) == {"posterior"}


@engines
@slow_if(lambda engine: engine == "compiled")
def test_a_model_that_has_changed_or_gone_is_not_scored(engine, monkeypatch):
    @model
    def reads_global():
        yield observe(Normal((yield sample("x", Normal(0.0, 1.0))), SETTINGS["noise"]), 1.0)

    result = SIS(reads_global(), particles=9, seed=0, engine=engine).run()
    monkeypatch.setitem(SETTINGS, "noise", 2.0)
    with pytest.warns(DiagnosticWarning, match="has changed"):
        assert groups(result.to_arviz()) == {"posterior"}
    with pytest.warns(DiagnosticWarning, match="pickled"):
        assert groups(pickle.loads(pickle.dumps(result)).to_arviz()) == {"posterior"}


def test_a_forecast_is_a_posterior_predictive():
    forecast = SMC(linear([0.1]), particles=20, seed=0).run().predict(linear([0.1, None]), draws=7)
    data = forecast.to_arviz()
    assert groups(data) == {"posterior", "posterior_predictive"}
    np.testing.assert_array_equal(table(data, "posterior_predictive", "y"), forecast["y"])


@pytest.mark.filterwarnings("ignore:::arviz", "ignore:::xarray")
def test_arviz_summarises_and_plots(tmp_path):
    arviz, result = import_arviz(), make("PMMH", "compiled", draws=200, warmup=50)[0].run()
    result.to_netcdf(tmp_path / "run.nc")
    data = arviz.from_netcdf(tmp_path / "run.nc")
    line = arviz.summary(data, round_to="none").loc["drift"]
    assert float(line["mean"]) == pytest.approx(result.mean("drift"))
    assert float(line["r_hat"]) == pytest.approx(result.rhat("drift"))
    assert arviz.plot_trace(data, var_names=["drift"]) is not None
    assert arviz.loo(data).n_data_points == 12


def test_awkward_sites_survive_netcdf(tmp_path):
    @model
    def awkward():
        x = yield sample("draw", Normal(0.0, 1.0))
        yield record("a/b", x > 0)
        yield record(("back", -1), x)
        yield record("text", "left out")
        yield observe(Bernoulli(0.5), True, name="größe")

    result = SIS(awkward(), particles=6, seed=0).run()
    result.to_netcdf(tmp_path / "run.nc")
    data = import_arviz().from_netcdf(tmp_path / "run.nc")
    assert set(data.posterior) == {"draw_", "a.b", "back[-1]"} and "größe" in data.observed_data
    np.testing.assert_array_equal(table(data, "posterior", "a.b"), result["draw"] > 0)
    assert data.posterior.attrs["log_evidence"] == result.log_evidence


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(tree, path, engine):
        path.write_text("half")
        raise OSError("disk full")

    result, path = SIS(location([1.0]), particles=3).run(), tmp_path / "run.nc"
    path.write_text("old")
    monkeypatch.setattr("xarray.DataTree.to_netcdf", fill_the_disk)
    with pytest.raises(OSError, match="disk full"):
        result.to_netcdf(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    with pytest.raises(FileNotFoundError, match="no folder"):
        result.to_netcdf(tmp_path / "absent" / "run.nc")


def test_absurd_sizes_are_refused():
    result = SIS(linear(np.zeros(500)), particles=2, seed=0).run()
    with pytest.raises(ValueError, match="fewer names or draws"):
        result.to_arviz(draws=5_000_000)
    with pytest.raises(ValueError, match="draws must be between"):
        result.to_arviz(draws=10**12)


@pytest.mark.parametrize(
    ("module", "call", "command"),
    [
        ("pandas", lambda r: r.to_dataframe(), "pip install pandas"),
        ("arviz", lambda r: r.to_arviz(), "pip install arviz"),
        (
            "netCDF4" if USES_NETCDF4 else "h5py",
            lambda r: r.to_netcdf("unwritten.nc"),
            "(?i)netcdf",
        ),
        ("matplotlib.pyplot", lambda r: r.plot(), "pip install matplotlib"),
    ],
)
def test_a_missing_extra_gives_its_command(module, call, command, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    result = SIS(location([1.0]), particles=3).run()
    import_arviz()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=command):
        call(result)


@model
def by_id(ids):
    for own in ids:
        yield sample(("a", own), Normal(0, 1))


def test_ids_that_would_be_positions_are_warned_of():
    result = SIS(by_id([1001, 2050, 9021]), particles=3, engine="tasks").run()
    for read in (lambda: result.mean("a"), lambda: result.to_arviz(log_likelihood=False)):
        with pytest.warns(DiagnosticWarning, match="3 indices of .* an array of 9,022"):
            read()
    years = SIS(by_id(range(1990, 2000)), particles=3, engine="tasks").run()
    assert years.mean("a").shape == (2000,)
