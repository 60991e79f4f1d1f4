import pickle

import numpy as np
import pytest
from scipy import stats

from ppl import PMMH, SIS, model, observe, record, sample
from ppl.distributions import MultivariateNormal, Normal
from ppl.ising import Autologistic, Graph
from ppl.results._arviz import import_arviz
from tests.speed import slow, slow_if

pytestmark = pytest.mark.filterwarnings("ignore:.*missing,")
Y = np.random.default_rng(0).normal(1.0, 1.0, 6)


@model
def laid_out(y):
    x = yield sample("x", Normal(0.0, 0.01))
    yield observe(Normal(x, 1.0), y)
    yield observe(Normal(x, 1.0), y[0], name="one")
    yield observe(Normal(x, 1.0), y.reshape(2, 3), name="cells")
    yield observe(MultivariateNormal([x, x], np.eye(2)), y.reshape(3, 2), name="rows")
    yield observe(Autologistic(Graph.grid(2, 3))((x, 0.1)), (y * 0).reshape(2, 3), name="map")
    for t in range(3):
        yield observe(Normal(x, 1.0), y[t], name="repeated")
        yield observe(Normal(x, 1.0), y[t], name=("year", 2000 - t))
        yield observe(Normal(x, 1.0), y[t : 2 * t + 1], name=("ragged", t))
        yield observe(Normal(x, 1.0), y[t], name=("one_point", t % 2, t))


def test_a_forecast_is_laid_out_like_the_observed_data():
    result = SIS(laid_out(Y), particles=200, seed=0, engine="tasks").run()
    forecast = pickle.loads(pickle.dumps(result.predict(laid_out(Y), draws=3)))
    observed, predicted = result.to_arviz(draws=2).observed_data, forecast.to_arviz()
    assert set(observed) == set(predicted.posterior_predictive) and len(set(observed)) == 9
    for name in observed:
        own = predicted.posterior_predictive[name].sel(chain=0, draw=2, drop=True)
        assert own.equals(observed[name]), name


@model
def location(y):
    x = yield sample("x", Normal(0.0, 1.0))
    for t in range(len(y)):
        yield observe(Normal(x, 1.0), y[t], name=("y", t))


@pytest.mark.parametrize("chains", [None, 2])
@slow_if(lambda chains: chains)
@pytest.mark.filterwarnings("ignore::ppl.DiagnosticWarning")
def test_a_forecast_takes_the_rows_of_the_export(chains):
    m = location(Y[:1])
    options = {"params": ["x"], "particles": 1, "chains": chains, "draws": 150, "warmup": 50}
    sampler = PMMH(m, seed=0, **options) if chains else SIS(m, particles=500, engine="tasks")
    result = sampler.run()
    data = result.to_arviz(draws=100 // (chains or 1), log_likelihood=False)
    forecast = result.predict(location([None]), draws=100).to_arviz()
    assert forecast.posterior["x"].equals(data.posterior["x"])


@slow
@pytest.mark.filterwarnings("ignore:::arviz", "ignore:::xarray")
@pytest.mark.parametrize("has_gap", [False, True])
def test_loo_pit_matches_the_exact_one_and_the_check_is_plotted(has_gap):
    import matplotlib.pyplot as plt

    arviz, y = import_arviz(), [*Y[:2], *[None] * has_gap, *Y[2:]]
    result = SIS(location(y), particles=100_000, seed=0).run()
    forecast = result.predict(location([None] * len(y)), draws=10_000, seed=0)
    data, copies = result.to_arviz(draws=10_000), forecast.to_arviz(draws=10_000)
    copies = copies["posterior_predictive"]
    data["posterior_predictive"] = (
        copies.sel(y_point=data.observed_data["y_point"]) if has_gap else copies
    )
    exact = stats.norm.cdf(Y, (Y.sum() - Y) / 6, np.sqrt(1 + 1 / 6))
    is_old = arviz.__version__.startswith("0.")
    found = arviz.loo_pit(data, y="y") if is_old else arviz.loo_pit(data)["y"]
    # Four standard errors at 10,000 draws.
    assert np.asarray(found) == pytest.approx(exact, abs=0.02)
    plot = arviz.plot_ppc(data, num_pp_samples=9) if is_old else arviz.plot_ppc_dist(data)
    assert plot is not None
    plt.close("all")


CLASHING = ["x_dim_0", "x_dim_0_", "x_point", "x_part_0", "chain", "draw", "draw_", "a/b", "a.b"]
CLASHING += [".", "..", "weight", "weight_", "sample", "posterior", " ", "z[0]"]
RENAMED = {"chain": "chain_", "draw": "draw__", "a/b": "a.b_", ".": "._", "..": ".._"}


@pytest.mark.parametrize("in_file", [False, True])
@slow_if(lambda in_file: in_file)
def test_every_name_survives_the_exports(in_file, tmp_path):
    @model
    def clashing():
        yield sample("x", Normal(np.zeros(2), 1.0))
        yield observe(MultivariateNormal(np.zeros(2), np.eye(2)), np.ones(2), name="x")
        for number, name in enumerate(CLASHING):
            yield record(name, number)
            yield observe(Normal(0.0, 1.0), number, name=name)

    result = SIS(clashing(), particles=200, seed=0, engine="tasks").run()
    table, data = result.to_dataframe(), result.to_arviz(draws=2)
    if in_file:
        result.to_netcdf(tmp_path / "run.nc", draws=2)
        data = import_arviz().from_netcdf(tmp_path / "run.nc")
    assert data.posterior["x"].shape == (1, 2, 2) and data.observed_data["x"].shape == (1, 2)
    for number, name in enumerate(CLASHING):
        own = RENAMED.get(name, name)
        assert data.posterior[own].values.tolist() == [[number] * 2] and table[name][0] == number
        assert data.observed_data[own].values.tolist() == [number]
        assert data.log_likelihood[own].values == pytest.approx(stats.norm.logpdf(number))
