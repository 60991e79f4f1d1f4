"""NUTS against exact answers, and what it says when it cannot give one."""

import math
import pickle

import numpy as np
import pytest
from scipy import integrate, special, stats

import ppl
from examples.volatility import read_returns
from ppl import NUTS, CompileError, DiagnosticWarning, ModelError, factor, model, observe, sample
from ppl.checkpointing import BinomialSchedule
from ppl.distributions import (
    Bernoulli,
    Beta,
    Dirichlet,
    Gamma,
    HalfCauchy,
    InverseGamma,
    LKJCholesky,
    Multinomial,
    MultivariateNormal,
    Normal,
    Ordered,
    Poisson,
    Truncated,
    Uniform,
    VonMises,
)
from tests.resuming import Y, assert_identical, drifting
from tests.smc.test_every_sampler import exact_drifting
from tests.speed import slow, slow_if
from tests.statistics import agrees, mean_agrees

EFFECTS, ERRORS = np.array([[28.0, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
SHORT = {"draws": 20, "warmup": 120, "seed": 0}


def runs(m, count=12, **options):
    return [NUTS(m, seed=seed, **{"chains": 1} | options).run() for seed in range(count)]


def forms(sampler):
    """Whether each chain centres the one family that it may choose for."""
    is_nested = sampler._density(sampler._state.engine).is_nested
    return [bool(chain.centred[is_nested].item()) for chain in sampler._state.chains]


def test_a_normal_posterior():
    means = exact_drifting(y := [0.6, 0.9])[1]
    results = runs(drifting(y), draws=4000)
    assert all(mean_agrees(results, *pair, ceiling=0.03) for pair in means.items())
    assert mean_agrees(results, "twice", 2 * np.array(means["x"]), ceiling=0.06)
    slopes, noise = np.array([1, 1.5]), 0.25 * np.array([[2, 0.5], [0.5, 2.25]])
    variance = 1 / (4 + slopes @ np.linalg.solve(noise, slopes))
    assert agrees([r.std("drift") ** 2 for r in results], variance, ceiling=0.015)
    first = results[0]
    assert (first.engine, first.log_evidence, first.divergences) == ("compiled", None, 0)
    np.testing.assert_allclose(first.returned, first["x", 1])


@model
def schools(y, errors):
    mu = yield sample("mu", Normal(0.0, 5.0))
    tau = yield sample("tau", HalfCauchy(5.0))
    for j in range(len(y)):
        effect = yield sample(("effect", j), Normal(mu, tau))
        yield observe(Normal(effect, errors[j]), y[j])


def exact_schools(function):
    """The posterior mean of a function of tau."""

    def density(tau):
        cov = np.diag(ERRORS**2 + tau**2) + 25
        return stats.halfcauchy.pdf(tau, scale=5) * stats.multivariate_normal.pdf(EFFECTS, cov=cov)

    def total(f):
        return integrate.quad(lambda t: f(t) * density(t), 0, 300, epsabs=0, points=[1 / math.e])[0]

    return total(function) / total(lambda _: 1.0)


def test_a_funnel_that_is_written_centred():
    results = runs(schools(EFFECTS, ERRORS), 16, draws=2000)
    logs = [np.log(r["tau"]) for r in results]
    assert agrees([own.mean() for own in logs], exact_schools(math.log), ceiling=0.08)
    assert agrees(
        [(own < -1).mean() for own in logs], exact_schools(lambda t: t < 1 / math.e), 0.02
    )
    assert max(r.rhat("tau") for r in results) < 1.05


@pytest.mark.parametrize(("shrinkage", "is_centred"), [(1, False), (0.02, True)])
def test_the_form_follows_the_data(shrinkage, is_centred):
    result = (sampler := NUTS(schools(EFFECTS, shrinkage * ERRORS), seed=0)).run()
    assert forms(sampler) == [is_centred] * 4
    assert result.effective_draws("tau") > 500 and result.rhat("tau") < 1.01


@model
def volatility(y):
    mu = yield sample("mu", Normal(0.0, 2.0))
    rho = yield sample("rho", Beta(9.0, 1.0))
    sigma = yield sample("sigma", Gamma(2.0, 2.0))
    x = yield sample(("x", 0), Normal(mu, sigma / math.sqrt(1 - rho**2)))
    for t in range(len(y)):
        if t:
            x = yield sample(("x", t), Normal(mu + rho * (x - mu), sigma))
        yield observe(Normal(0.0, math.exp(x / 2)), y[t])


@slow
def test_centred_volatility_mixes(data_file):
    result = NUTS(volatility(read_returns(data_file("gbp_usd_1997_1999.txt"))), seed=0).run()
    assert max(np.max(result.rhat(name)) for name in ("mu", "rho", "sigma", "x")) < 1.05


@model
def collinear(X, y):
    beta = yield sample("beta", Normal(np.zeros(X.shape[1]), 10.0))
    yield observe(Normal(X @ beta, 1.0), y)


@slow
def test_a_narrow_ridge_takes_few_steps():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 1)) + 0.01 * rng.normal(size=(200, 6))
    y = X.sum(axis=1) + rng.normal(size=200)
    cov = np.linalg.inv(X.T @ X + 0.01 * np.eye(6))
    results = runs(collinear(X, y))
    assert mean_agrees(results, "beta", cov @ X.T @ y, ceiling=0.2 * cov[0, 0] ** 0.5)
    assert agrees([r.std("beta") / np.sqrt(np.diag(cov)) for r in results], 1.0, ceiling=0.1)
    assert max(r._chains.figures["n_steps"].mean() for r in results) < 16  # Diagonal: over 100.


@model
def bounded():
    s = yield sample("s", InverseGamma(4.0, 3.0))
    yield observe(Normal(0.0, math.sqrt(s)), np.array([1.5, 2.0]))
    shares = yield sample("shares", Dirichlet(np.array([0.5, 1.0, 2.0])))
    yield observe(Multinomial(10, shares), np.array([7, 2, 1]))
    debt = yield sample("debt", Truncated(Normal(0.0, 1.0), high=0.0))
    top = yield sample("top", Uniform(0.0, 2.0))
    yield sample("under", Uniform(0.0, top))
    yield factor(2 * math.log(top) + debt)
    yield sample("pair", Ordered(Normal(np.zeros(2), 1.0)))
    root = yield sample("root", LKJCholesky(3, 2.0))
    yield ppl.record("square", (root @ root.T)[2, 1] ** 2)
    yield ppl.record("cosine", math.cos((yield sample("angle", VonMises(3.0, 4.0))) - 3.0))


@slow
def test_every_kind_of_support():
    exact = {
        "s": 6.125 / 4,
        "shares": np.array([7.5, 3, 3]) / 13.5,
        "debt": stats.truncnorm(-np.inf, -1, loc=1).mean(),
        "top": 1.5,
        "under": 0.75,
        "pair": np.array([-1, 1]) / math.sqrt(math.pi),
        "square": 1 / 6,
        "cosine": special.i1(4) / special.i0(4),
    }
    results = runs(bounded(), 16, draws=4000)
    assert [name for name in exact if not mean_agrees(results, name, exact[name], 0.03)] == []
    assert min(r.effective_draws("angle") for r in results) > 400  # It crosses the cut at pi.


def test_batches_and_threads_change_nothing():
    m = drifting(Y)
    whole, stepped = NUTS(m, threads=2, **SHORT).run(), NUTS(m, threads=1, **SHORT)
    while not stepped.done:
        stepped.step()
    assert_identical(stepped.result(), whole)
    assert_identical(pickle.loads(pickle.dumps(whole)), whole)


@slow
def test_a_schedule_is_saved(tmp_path):
    sampler = NUTS(m := drifting(Y), schedule=BinomialSchedule(3), **SHORT)
    sampler.step(), sampler.save(tmp_path / "run.ppl")
    loaded = ppl.load(tmp_path / "run.ppl", m)
    assert loaded._schedule == BinomialSchedule(3)
    assert_identical(loaded.run(), sampler.run())


def test_init_gives_any_of_the_draws():
    inits = [{"drift": 0.25}, {"drift": -2.0, "x": np.arange(12.0)}]
    result = NUTS(drifting(Y), chains=2, init=inits, seed=0).result()
    np.testing.assert_allclose(result["drift"], [0.25, -2.0])
    np.testing.assert_allclose(result["x"][1], np.arange(12.0), atol=1e-12)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"init": {"tau": -1.0}}, ValueError, '"tau" the value -1.0'),
        ({"init": {"tao": 1.0}}, ValueError, "makes no such draw.*tau"),
        ({"init": {"mu": [1.0, 2.0]}}, ValueError, r"shape \(2,\)"),
        ({"init": [{}, {}]}, ValueError, "chain"),
        ({"target_accept": 1.0}, ValueError, "target_accept"),
        ({"draws": 0}, ValueError, "draws"),
        ({"schedule": 20}, TypeError, "schedule"),
        ({"engine": "tasks"}, CompileError, "tasks"),
    ],
)
def test_a_wrong_option_is_named(options, error, words):
    with pytest.raises(error, match=words):
        NUTS(schools(EFFECTS, ERRORS), **options)


@model
def with_a_coin():
    p = yield sample("p", Beta(1.0, 1.0))
    yield sample("heads", Bernoulli(p))


@model
def with_a_branch():
    if (yield sample("x", Normal(0.0, 1.0))) > 0:
        yield sample("more", Normal(0.0, 1.0))


@model
def with_a_rare_branch():
    x = yield sample("x", Normal(0.0, 10.0))
    yield observe(Normal(x, 1.0), 30.0)
    if x > 25:
        yield sample("more", Normal(0.0, 1.0))


@model
def with_no_spread():
    x = yield sample("x", Normal(0.0, 1.0))
    yield sample("same", Normal(x, 0.0))
    yield sample("fixed", Normal(2.0, 0.0))
    yield sample("flat", MultivariateNormal(np.zeros(2), np.ones((2, 2))))


@slow
def test_draws_with_no_spread():
    results = runs(with_no_spread())
    assert agrees([[r.std("x"), *r.std("flat")] for r in results], 1.0, ceiling=0.1)
    np.testing.assert_allclose(*results[0]["flat"].T)
    assert np.all(results[0]["same"] == results[0]["x"]) and np.all(results[0]["fixed"] == 2)
    with pytest.raises(ModelError, match='"same" has no spread'):
        ppl.LogDensity(with_no_spread())


@model
def with_no_draw():
    yield observe(Normal(0.0, 1.0), 0.5)


@model
def with_a_side_effect():
    print((yield sample("x", Normal(0.0, 1.0))))


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (with_a_coin, ModelError, '"heads" is discrete. Use TemperedSMC'),
        (with_a_branch, ModelError, "depends on the draws. Use TemperedSMC"),
        (with_a_rare_branch, ModelError, "depends on the draws. Use TemperedSMC"),
        (with_no_draw, ModelError, "draws nothing"),
        (with_a_side_effect, CompileError, "(?s)does not compile.*Use TemperedSMC"),
    ],
)
@slow_if(lambda function: function not in (with_a_coin, with_a_side_effect))
def test_a_model_that_does_not_suit_is_told_so(function, error, words):
    with pytest.raises(error, match=words):
        NUTS(function(), seed=0).run()


@model
def shaped(wall, gap, odds):
    """Two modes, of which the second has these log odds, and nothing below the wall."""
    x = yield sample("x", Normal(0.0, 100.0))
    yield factor(np.logaddexp(-0.5 * (x + gap) ** 2, odds - 0.5 * (x - gap) ** 2))
    yield factor(0.0 if x > wall else -math.inf)


def test_a_wall_gives_divergences_that_all_can_see():
    with pytest.warns(DiagnosticWarning, match="draws diverged"):
        result = NUTS(shaped(0.5, 0.01, 0.1), seed=0).run()
    assert abs(result.mean("x") - stats.truncnorm(0.5, np.inf).mean()) < 0.1
    assert f"{result.divergences:,} of the 4,000 draws diverged" in result.summary()


def test_arviz_has_the_figures_of_each_iteration():
    figures = NUTS(drifting(Y), **SHORT).run().to_arviz().sample_stats
    assert figures["diverging"].shape == (4, 20) and figures["diverging"].dtype == bool
    assert {"energy", "lp", "acceptance_rate", "step_size", "n_steps", "tree_depth"} < set(figures)
    assert np.all(figures["n_steps"] < 2 ** figures["tree_depth"])


@slow
def test_arviz_has_the_divergences():
    with pytest.warns(DiagnosticWarning, match="draws diverged"):
        result = NUTS(shaped(0.5, 0.01, 0.1), seed=0).run()
    assert result.to_arviz().sample_stats["diverging"].sum() == result.divergences > 80


def test_chains_in_two_modes_warn_unless_one_has_no_mass():
    inits = [{"x": -20.0}, {"x": 20.0}] * 2
    with pytest.warns(DiagnosticWarning, match='disagree on "x"'):
        NUTS(shaped(-1e3, 20.0, 0.1), init=inits, seed=0).run()
    assert NUTS(shaped(-1e3, 20.0, -60.0), init=inits, seed=0).run()["x"].max() < 0


def test_a_model_with_no_density_anywhere():
    with pytest.raises(ModelError, match="no finite density and gradient at any starting point"):
        NUTS(shaped(1e9, 20.0, 0.1), seed=0)


@model
def with_residuals(y):
    a = yield sample("a", Normal(1.0, 1.0))
    yield observe(Normal(0.0, 1.0), y - np.sqrt(a))


@pytest.mark.parametrize("gaps", [0, pytest.param(2, marks=slow)])
@pytest.mark.filterwarnings("ignore:.*(values are missing|diverged|invalid value)")
def test_a_value_that_is_computed_as_nan_is_no_gap(gaps):
    grid, y = np.linspace(0, 5, 5001), np.append(np.ones(30), [np.nan] * gaps)
    weights = stats.norm.pdf(grid, 1) * np.exp(-15 * (1 - np.sqrt(grid)) ** 2)
    assert mean_agrees(runs(with_residuals(y)), "a", np.average(grid, weights=weights), 0.06)


@model
def with_counts(y):
    yield observe(Poisson((yield sample("rate", Gamma(0.001, 0.001)))), y)


@slow
def test_impossible_data_are_named():
    with pytest.raises(ModelError, match=r"value 2.5, at index \[1\], is no whole number"):
        NUTS(with_counts([1.0, 2.5, 0.0]))


@slow
def test_mass_beyond_the_last_float_is_pointed_out():
    with pytest.warns(DiagnosticWarning) as caught:
        NUTS(with_counts([0.0, 0.0, 0.0]), seed=0).run()
    assert any("leaves out the mass beyond. Use TemperedSMC" in str(w.message) for w in caught)


@model
def with_incomes(x, y):
    slope = yield sample("slope", Normal(0.0, 1.0))
    yield observe(Bernoulli(1 / (1 + np.exp(-slope * x))), y)


@slow
def test_it_finds_a_start_on_any_scale():
    m = with_incomes(np.linspace(-5e6, 5e6, 40), np.arange(40) % 2)
    assert all(abs(own.mean("slope")) < 1e-6 for own in runs(m, draws=100))


def test_a_mistake_in_the_model_is_not_blamed_on_the_compiler():
    @model
    def forgetful():
        x = sample("x", Normal(0.0, 1.0))
        yield observe(Normal(x, 1.0), 0.5)

    with pytest.raises(ModelError, match="yield"):
        NUTS(forgetful())
