"""Searches on models with no latent draws, and profiles, against closed forms."""

import math

import numpy as np
import pytest
from scipy import stats

from ppl import NUTS, DiagnosticWarning, MaximumLikelihood, load, model, observe, profile, sample
from ppl.distributions import (
    Bernoulli,
    Beta,
    Binomial,
    Dirichlet,
    DiscreteUniform,
    HalfNormal,
    Laplace,
    LogNormal,
    Multinomial,
    Normal,
    Poisson,
    Uniform,
)
from ppl.estimation import Axis, Profile
from tests.speed import slow

YEARS = np.arange(1990.0, 2021)
X = np.column_stack([YEARS**0, YEARS, YEARS**2])
Y = 3 + 0.01 * (YEARS - 2000) ** 2 + np.random.default_rng(0).normal(size=31)


@model
def regression(x, y):
    slopes = yield sample("slopes", Normal(np.zeros(x.shape[1]), 1.0))
    noise = yield sample("noise", HalfNormal(1.0))
    yield observe(Normal(x @ slopes, noise), y)


def test_least_squares_on_columns_that_are_not_scaled():
    result = MaximumLikelihood(regression(X, Y), params=["slopes", "noise"], seed=0).run()
    slopes = (inverse := np.linalg.pinv(X)) @ Y
    noise = np.std(Y - X @ slopes)
    errors = {"slopes": noise * np.linalg.norm(inverse, axis=1), "noise": noise / math.sqrt(62)}
    for name, exact in {"slopes": slopes, "noise": noise}.items():
        np.testing.assert_allclose(result.estimate[name], exact, rtol=1e-5)
        np.testing.assert_allclose(result.standard_errors[name], errors[name], rtol=1e-3)
    assert result.log_likelihood == pytest.approx(stats.norm.logpdf(Y, X @ slopes, noise).sum())
    assert result.log_likelihood_error == 0 and result["noise"] == result.estimate["noise"]


def test_columns_that_are_the_same_have_no_standard_errors():
    m = regression(X[:, [0, 1, 1]], Y)
    with pytest.warns(DiagnosticWarning, match=r"do not determine slopes\[1\], slopes\[2\]"):
        result = MaximumLikelihood(m, params=["slopes", "noise"], seed=0).run()
    assert np.isnan(result.standard_errors["slopes"]).tolist() == [False, True, True]


def test_an_exact_profile(tmp_path):
    slope, error = (inverse := np.linalg.pinv(X))[2] @ Y, np.linalg.norm(inverse[2])
    noise, values = np.std(Y - X @ inverse @ Y), np.linspace(0.004, 0.018, 8)
    options = {"params": ["noise"], "starts": 1, "seed": 0, "autosave": tmp_path / "run.ppl"}
    found = profile(m := regression(X, Y), ("slopes", 2), values, **options)
    reach = noise * error * math.sqrt(31 * math.expm1(stats.chi2.ppf(0.9, 1) / 31))
    np.testing.assert_allclose(found.interval(0.9), [slope - reach, slope + reach], atol=5e-5)
    assert load(options["autosave"], m).run().interval() == found.interval()
    assert found.plot().axes[0].get_xlabel() == "slopes[2]"
    with pytest.warns(DiagnosticWarning, match="profile lower values too"):
        assert (
            profile(m, "noise", [0.8, 0.9, 1.2, 1.5], params=["slopes"], seed=0).interval()[0] == 0
        )
    for name, wrong, message in [
        ("slopes", [1], r'name one, as in \("slopes", 0\)'),
        ("noise", [-1], "outside the support"),
        ("noise", [np.nan], "finite numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            profile(m, name, wrong, params=["noise", "slopes"])


@pytest.mark.parametrize("error", [0.05, 1.0])
@pytest.mark.filterwarnings("ignore::ppl.DiagnosticWarning")
def test_intervals_allow_for_monte_carlo_error(error):
    rng, values, covers = np.random.default_rng(0), np.linspace(-4.5, 4.5, 12), []
    for estimate in rng.normal(size=150):
        logs = -0.5 * (values - estimate) ** 2 + rng.normal(0, error, 12)
        axis = Axis("x", (-math.inf, math.inf), False)
        low, high = Profile(axis, values.copy(), logs, np.full(12, error), [], False).interval(0.8)
        covers.append(low < 0 < high)
    assert stats.binomtest(sum(covers), 150, 0.8).pvalue > 1e-4


@model
def shares(x):
    slope = yield sample("slope", Normal(0.0, 1.0), proposal=Normal(3.0, 2.0))
    chance = yield sample("chance", Beta(2.0, 2.0))
    weights = yield sample("weights", Dirichlet(np.ones(3)))
    yield observe(Bernoulli(logits=slope * x), x > 0)
    yield observe(Binomial(10, chance), 10)
    yield observe(Multinomial(100, weights), np.array([20, 30, 50]))


@slow
def test_bounds_separation_and_the_mode():
    m, params = shares(np.linspace(-1, 1, 20)), ["slope", "chance", "weights"]
    with pytest.warns(DiagnosticWarning, match="slope"):
        result = MaximumLikelihood(m, params=params, seed=0).run()
    weights = np.array([0.2, 0.3, 0.5])
    np.testing.assert_allclose(result.estimate["weights"], weights, rtol=1e-5)
    errors = np.sqrt(weights * (1 - weights) / 100)
    np.testing.assert_allclose(result.standard_errors["weights"], errors, rtol=1e-3)
    assert "chance ran to a bound" in " ".join(result.summary().split())
    assert NUTS(m, init=result.estimate, chains=1).result()["chance"] > 0.999
    mode = MaximumLikelihood(m, params=params, prior=True, seed=0).run()
    assert mode.estimate["chance"] == pytest.approx(11 / 12)
    assert mode.log_likelihood == pytest.approx(m.evaluate(mode.estimate).log_likelihood)


@slow
def test_a_profile_over_whole_numbers():
    @model
    def trials(y):
        n = yield sample("n", DiscreteUniform(1, 30))
        yield observe(Binomial(n, (yield sample("chance", Beta(1.0, 1.0)))), y)

    y, values = np.tile([7, 8, 8, 9, 10, 8, 7, 9], 4), np.arange(9, 18)
    with pytest.warns(DiagnosticWarning, match="at n = 9, every start died"):
        found = profile(trials(y), "n", values, params=["chance"], seed=0)
    exact = np.array([stats.binom.logpmf(y, n, y.mean() / n).sum() for n in values])
    np.testing.assert_allclose(found.log_likelihood, exact)
    assert found.interval() == tuple(values[exact > exact.max() - 1.92][[0, -1]])


@model
def awkward(kind, x, y):
    a = yield sample("a", Uniform(0.0, 100.0) if kind in ("edge", "threshold") else LogNormal(0, 1))
    b = yield sample(
        "b", {"edge": Uniform(0.0, a), "product": LogNormal(0, 1)}.get(kind, Normal(0, 10))
    )
    if kind == "median":
        yield observe(Laplace(a + b * x, 1.0), y)
    elif kind == "edge":
        yield observe(Normal(np.array([a, b]), 1.0), y)
    elif kind == "threshold":
        yield observe(Normal(b * (x < a), 1.0), y)
    elif kind == "product":
        yield observe(Normal(a * b, 1.0), y)
    else:
        yield observe(Poisson(a * np.exp(b * x)), y)


def fit_awkward(*data, seed=0):
    return MaximumLikelihood(awkward(*data), params=["a", "b"], seed=seed).run()


@slow
@pytest.mark.parametrize("seed", range(4))
def test_the_standard_errors_of_a_median_regression(seed):
    x = (rng := np.random.default_rng(seed)).normal(size=400)
    errors = fit_awkward("median", x, 2 + x + rng.laplace(size=400)).standard_errors
    assert all(0.03 < error < 0.08 for error in errors.values())  # They tend to 0.05.


@slow
def test_where_a_gradient_stops_short():
    x, noise = np.arange(100.0), np.random.default_rng(0).normal(size=100)
    with pytest.warns(DiagnosticWarning, match="stopped at an edge"):
        result = fit_awkward("edge", x, np.array([3.0, 5.0]))
    assert list(result.estimate.values()) == pytest.approx([4, 4], abs=0.01)
    with pytest.warns(DiagnosticWarning, match="with a only by jumps"):
        result = fit_awkward("threshold", x, 5 * (x < 80) + noise)
    assert 79 < result.estimate["a"] <= 80
    assert result.standard_errors["b"] == pytest.approx(80**-0.5, rel=1e-3)
    with pytest.warns(DiagnosticWarning, match="do not determine a, b"):
        fit_awkward("product", x, 1.4 + noise)


@slow
def test_a_model_that_overflows_in_every_run_from_the_prior():
    x, y = np.array([-5e4, 5e4]), np.array([3, 12])
    estimate = fit_awkward("counts", x, y).estimate
    assert list(estimate.values()) == pytest.approx([6, math.log(2) / 5e4])
