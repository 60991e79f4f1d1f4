"""`simulate`, and each kind of observation on both engines."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ppl import SIS, CompileError, ModelError, factor, model, observe, record, sample, simulate
from ppl.distributions import (
    Bernoulli,
    Categorical,
    Dirichlet,
    Distribution,
    EulerMultinomial,
    LKJCholesky,
    Mixture,
    Multinomial,
    MultivariateNormal,
    Normal,
    Ordered,
    Poisson,
    Rounded,
    Truncated,
)
from ppl.ising import Autologistic, Graph
from tests.compiler.agreement import assert_same
from tests.models import linear, linear_posterior, location
from tests.resuming import drifting, engines
from tests.speed import slow, slow_if
from tests.statistics import FALSE_ALARM_RATE

pytestmark = pytest.mark.filterwarnings("ignore:.*missing,")
NAN = np.nan


def test_the_observations_have_their_exact_distribution():
    runs = simulate(linear(np.zeros(4)), draws=20_000, seed=0)
    prior = linear_posterior([NAN] * 4)
    standard = (runs["y"] - prior.filtered_mean) / np.sqrt(prior.filtered_cov + 0.1)
    assert runs.engine == "compiled" and runs.log_evidence is None
    assert stats.kstest(standard, "norm").pvalue.min() > FALSE_ALARM_RATE
    assert stats.kstest(runs["y", 3] - runs["x", 3], "norm").pvalue < FALSE_ALARM_RATE
    assert runs.summary().startswith("20,000 simulated runs")


@engines
@slow_if(lambda engine: engine == "compiled")
def test_values_are_given_as_for_one_run(engine):
    m = drifting([0.0] * 3)
    runs = simulate(m, draws=9, values={"drift": 2, "x": [1.0, NAN, 3.0]}, engine=engine)
    assert (runs["drift"] == 2).all() and (runs["twice"][:, ::2] == [2, 6]).all()
    assert runs.std("x").round(9).astype(bool).tolist() == [False, True, False]
    info = m.simulate(seed=0)
    assert_same(simulate(m, draws=2, values=info.values, engine=engine).mean("x"), info["x"])
    for values, message in ({"drif": 1.0}, 'mean "drift"'), ({"x": np.ones(4)}, r'\("x", 3\)'):
        with pytest.raises(ModelError, match=f"simulate was given.*{message}"):
            simulate(m, draws=2, values=values, engine=engine)


def test_it_is_unrelated_to_a_sampler_with_the_same_seed():
    m = location([0.0])
    assert not np.isin(
        simulate(m, draws=9, seed=1)["x"], SIS(m, particles=9, seed=1).run()["x"]
    ).any()
    assert_same(*(simulate(m, draws=9, seed=1)["observed"] for _ in range(2)))


def test_it_is_exported_as_the_prior():
    data = simulate(linear(np.zeros(3)), draws=5, seed=0).to_arviz()
    assert data.prior["x"].shape == data.prior_predictive["y"].shape == (1, 5, 3)


def test_bad_arguments_are_named():
    @model
    def noisy():
        print(end="")
        yield factor(0.0)

    with pytest.raises(TypeError, match="has not been called"):
        simulate(location)
    with pytest.raises(ValueError, match="draws must be between"):
        simulate(location([0.0]), draws=10**9)
    with pytest.raises(CompileError, match="print"):
        simulate(noisy(), engine="compiled")


class Logistic(Distribution):
    def __init__(self, centre):
        self.centre = centre

    def log_prob(self, x):
        return -(x - self.centre) - 2 * np.log1p(np.exp(-(x - self.centre)))

    def draw(self, rng):
        return self.centre - math.log(1 / rng.uniform() - 1)


FIELD = Autologistic(Graph.grid(2, 2))
ROWS = np.array([[1.0, 2.0], [NAN, NAN], [0.5, 0.0]])
CASES = {
    "elements": (lambda x: Normal(x, np.array([1.0, 2.0])), np.array([[1.0, NAN], [2.0, 3.0]])),
    "counts": (lambda x: Poisson(math.exp(x)), np.array([1, 0, 4])),
    "counts with gaps": (lambda x: Poisson(math.exp(x)), np.array([1, NAN, 4])),
    "none": (lambda x: Poisson(np.full(2, math.exp(x))), None),
    "list": (lambda x: Truncated(Normal(x, 1.0), 0.0), [1.0, None]),
    "tuple": (lambda x: Normal(x, 1.0), (1.0, 2.0)),
    "series": (lambda x: Normal(x, 1.0), pd.Series([1.0, NAN], ["a", "b"])),
    "rows": (lambda x: MultivariateNormal(np.full(2, x), np.eye(2) + 1), ROWS),
    "own rows": (lambda x: MultivariateNormal(x * np.arange(6.0).reshape(3, 2), np.eye(2)), ROWS),
    "labels": (lambda x: Categorical([0.2, 0.3, 0.5]), np.array([0, NAN, 2])),
    "table": (lambda x: Multinomial(3, [0.5, 0.5]), np.array([[1, 2], [3, 0]])),
    "shares": (lambda x: Dirichlet(np.full(2, math.exp(x))), np.array([0.4, 0.6])),
    "exits": (lambda x: EulerMultinomial(9, [math.exp(x), 1.0], 0.5), np.array([[1, 2], [0, 3]])),
    "logits": (lambda x: Bernoulli(logits=x * np.arange(3.0)), np.array([1, NAN, 0])),
    "rounded": (lambda x: Rounded(Normal(x, 2.0)), np.array([1, NAN])),
    "mixture": (lambda x: Mixture([0.4, 0.6], [Poisson(0), Poisson(math.exp(x))]), [0, None, 2]),
    "mixed rows": (
        lambda x: Mixture([0.5, 0.5], [MultivariateNormal([m, x], np.eye(2)) for m in (0, 3)]),
        ROWS,
    ),
    "ordered": (lambda x: Ordered(Normal(np.full(2, x), 1.0)), ROWS[:2]),
    "correlations": (lambda x: LKJCholesky(2, math.exp(x)), np.eye(2)),
    "own class": (Logistic, np.array([1.0, NAN])),
    "scipy": (lambda x: stats.gumbel_r(x), np.array([1.0, NAN])),
    "frame": (lambda x: FIELD((x, 0.1)), np.array([[1.0, 0.0], [NAN, 1.0]])),
}


@model
def observing(make, data):
    x = yield sample("x", Normal(0.0, 0.5))
    seen = yield observe(make(x), data, name="y")
    yield record("total", 0.0 if seen is None else np.nansum(seen))
    yield sample("later", Normal(0.0, 1.0))


@pytest.mark.parametrize("case", CASES)
@slow_if(lambda case: case != "elements")
@pytest.mark.filterwarnings("ignore:the effective", 'ignore:"y" has only the data')
def test_the_engines_draw_and_score_alike(case):
    m, found = observing(*CASES[case]), []
    for engine in "tasks", "compiled":
        fit = SIS(m, particles=6, seed=0, engine=engine).run()
        runs = fit.predict(m, draws=4, seed=0), fit.replicate(draws=4, seed=0)
        assert case == "frame" or {own.engine for own in runs} == {engine}
        found.append([own[name] for own in runs for name in ("y", "total", "later")])
        if case != "none":
            terms = fit.to_arviz().log_likelihood["y"]
            found[-1] += [terms.values, terms["y_point"].values.astype(object)]
    for a, b in zip(*found, strict=True):
        assert_same(a, b)


@engines
@slow_if(lambda engine: engine == "compiled")
def test_an_observation_with_no_noise_can_be_drawn(engine):
    m = observing(lambda x: Normal(np.array([x, 1.0]), 0.0), np.zeros(2))
    runs = simulate(m, draws=4, seed=0, engine=engine)
    assert_same(runs["y"], np.column_stack([runs["x"], np.ones(4)]))
    assert runs.to_arviz().prior_predictive["y"].shape[:2] == (1, 4)


@model
def by_chance(y):
    for _ in range((yield sample("n", Poisson(1.0)))):
        yield observe(Normal(0.0, 1.0), y, name="y", step=False)
    for town in "York", "Bath":
        for t in range(2):
            yield observe(Normal(0.0, 1.0), y, name=(f"z{t}{{", town))


@slow
def test_observations_are_numbered_in_each_run():
    a, b = (simulate(by_chance(0.0), draws=50, seed=0, engine=e) for e in ("tasks", "compiled"))
    assert list(a.to_dataframe()) == list(b.to_dataframe())
    assert_same(a.to_dataframe(), b.to_dataframe())
    assert (np.isfinite(a["y"]) == (a["n"] == 1)).all()
    assert (np.isfinite(a["y", 1]) == (a["n"] > 1)).all()
    assert list(b.to_dataframe("z1{"))[1:] == ["z1{[York]", "z1{[Bath]"]
