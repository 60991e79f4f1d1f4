"""`scipy.stats` in compiled models: its methods, and its frozen forms at sites."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from ppl import SIS, ModelError, factor, model, observe, record, sample
from ppl.distributions import Bernoulli, SciPyUnivariate, Uniform, as_distribution
from tests.compiler.agreement import assert_agree_natively, assert_native
from tests.speed import slow

nan, inf = math.nan, math.inf
# The first shapes are ordinary. The others are at an edge, or invalid.
SHAPES = {
    "norm": [()],
    "cauchy": [()],
    "t": [(3.5,), (inf,), (1e9,), (0,)],
    "laplace": [()],
    "uniform": [()],
    "beta": [(2, 3.5), (0.5, 0.5), (1, 1), (-1, 1)],
    "truncnorm": [(-0.5, 2), (3, inf), (1, 1)],
    "lognorm": [(0.7,), (0,)],
    "halfnorm": [()],
    "halfcauchy": [()],
    "expon": [()],
    "gamma": [(2.5,), (1,), (0.3,), (nan,)],
    "chi2": [(3,), (2,), (0,)],
    "invgamma": [(2.5,), (-1,)],
    "bernoulli": [(0.3,), (0,), (1,), (1.1,)],
    "binom": [(7, 0.3), (0, 0.5), (3, 0), (3, 1), (2.5, 0.5), (900, 0.9)],
    "poisson": [(2.5,), (0,), (-1,), (700,)],
    "nbinom": [(2.5, 0.3), (3, 1), (3, 0)],
    "geom": [(0.3,), (1,), (0,)],
    "randint": [(-1, 4), (2, 2), (0.5, 3)],
}
POINTS = [-inf, -800, -9, -1, 0, 1e-9, 0.25, 0.5, 0.999, 1, 2, 3, 3.5, 7, 40, 800, inf, nan]


def methods_of(name):
    is_discrete = hasattr(getattr(stats, name), "pmf")
    methods = ["logpmf", "pmf"] if is_discrete else ["logpdf", "pdf"]
    methods += ["cdf", "sf", "logcdf", "logsf"]
    return tuple(methods + ["ppf"] * (not is_discrete and name not in ("cauchy", "truncnorm")))


@model
def tabulated(functions, x, rows):
    zero = yield sample("zero", Bernoulli(0.0))  # So that Python cannot work it out beforehand.
    for i in range(len(rows)):
        yield record(("values", i), np.array(functions(x + zero, rows[i])))


@pytest.mark.parametrize("name", SHAPES)
@slow
def test_methods_give_what_scipy_gives(name):
    family, methods = getattr(stats, name), methods_of(name)
    shifts = [(0,), (2,)] if "pmf" in methods else [(0, 1), (-1, 2), (0, 0), (0, -1), (nan, 1)]
    rows = np.array([(*shapes, *shift) for shapes in SHAPES[name] for shift in shifts], float)

    def functions(x, row):
        return [getattr(family, method)(x, *row) for method in methods]

    m = tabulated(functions, np.array(POINTS), rows)
    found = SIS(m, particles=2, seed=0, engine="compiled").run()["values"][0]
    assert_native(m)
    for values, row in zip(found, rows, strict=True):
        with np.errstate(all="ignore"):
            wanted = functions(np.array(POINTS), row)
        for method, own, theirs in zip(methods, values, wanted, strict=True):
            if np.isnan(wanted[0]).all():  # With invalid parameters, SciPy leaves a few 0s.
                theirs[:] = nan
            least = 1e-15 if method.startswith("log") else 0
            assert_allclose(own, theirs, rtol=1e-11, atol=least, err_msg=f"{method} at {row}")


PRIOR, GRID = stats.gamma(2.0, scale=0.5), np.linspace(-1, 1, 3)


@model
def rounded(y, noise):
    level = yield sample("level", PRIOR, proposal=stats.expon(scale=2))
    for t, count in enumerate(y):
        step = stats.norm(level, scale=0.5)
        level = yield sample(("x", t), step)
        upper = stats.norm.cdf(count + 0.5, level, 2.0)
        yield factor(math.log(upper - stats.norm(loc=level, scale=2.0).cdf(count - 0.5)))
        yield observe(stats.poisson(mu=abs(level)), count)
        yield observe(noise, level)
    weights = stats.norm.pdf(GRID)
    weights *= level
    return step.logpdf(0.0), PRIOR.sf(level), noise.logpdf(x=level), weights.sum()


def test_direct_calls_and_frozen_forms_agree():
    assert_agree_natively(rounded([1, 0, 2], stats.t(4, scale=3)))


FROZEN = {
    "real": lambda u: (
        stats.norm(u, 2),
        stats.cauchy(scale=u),
        stats.t(3 * u, u, 2),
        stats.laplace(u, 2),
        stats.uniform(-u, 3),
        stats.beta(u, b=2, loc=0),
        stats.truncnorm(-1, 2 * u, 1, 2),
        stats.norm([u, 1], 2),
    ),
    "positive": lambda u: (
        stats.lognorm(u, scale=3),
        stats.halfnorm(0, u),
        stats.halfcauchy(scale=u),
        stats.expon(scale=u),
        stats.gamma(a=2 * u, scale=3),
        stats.chi2(5 * u, scale=3),
        stats.invgamma.freeze(2 + u, scale=3),
    ),
    "counts": lambda u: (
        stats.bernoulli(u),
        stats.binom([9, 4], u),
        stats.poisson(8 * u),
        stats.nbinom(3 * u, u),
        stats.geom(u),
        stats.randint(-2, int(9 * u)),
    ),
}


@model
def each_of(make):
    u = yield sample("u", Uniform(0.1, 0.9))
    for k, dist in enumerate(make(u)):
        yield sample(f"x{k}", dist)


@pytest.mark.parametrize("group", FROZEN)
@slow
def test_frozen_forms_at_sites_agree(group):
    assert_agree_natively(each_of(FROZEN[group]), particles=10)


@pytest.mark.parametrize("group", FROZEN)
def test_a_counterpart_has_scipys_density_and_support(group):
    for frozen in FROZEN[group](0.4):
        dist, x = as_distribution(frozen), frozen.ppf(0.7)
        log_density = frozen.logpmf if dist.support.discrete else frozen.logpdf
        assert not isinstance(dist, SciPyUnivariate)
        assert dist.log_prob(x) == pytest.approx(np.sum(log_density(x)))
        assert np.all(dist.support.low == frozen.support()[0])
        assert np.all(dist.support.high == frozen.support()[1])


def test_what_a_counterpart_cannot_take_is_left_to_scipy():
    for frozen in stats.gamma(2, loc=1), stats.beta(2, 2, scale=3), stats.t(inf):
        assert as_distribution(frozen).log_prob(2.0) == pytest.approx(frozen.logpdf(2.0))
    with pytest.raises(ModelError, match="invalid parameters"):
        each_of(lambda u: [stats.expon(scale=0)]).evaluate(seed=0)


@slow
def test_an_invalid_parameter_is_an_error_on_the_users_line():
    with pytest.raises(ModelError, match=r"(?s)invalid parameters.*test_scipy_stats"):
        SIS(each_of(lambda u: [stats.norm(0, u - 0.5)]), seed=0, engine="compiled").run()
