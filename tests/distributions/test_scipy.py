"""Every distribution in SciPy: as a prior, under moves, as an observation, and in simulations."""

import math

import numpy as np
import pytest
from scipy import stats

from ppl import (
    PMMH,
    SIS,
    SMC,
    DiagnosticWarning,
    ModelError,
    TemperedSMC,
    factor,
    model,
    observe,
    sample,
)
from ppl.distributions import MultivariateNormal, Normal, Truncated, Uniform, as_distribution
from ppl.numerics import Draws, key_from_seed
from tests.distributions.scipy_cases import (
    COV,
    MULTIVARIATE,
    MULTIVARIATE_NAMES,
    REFUSED,
    UNIVARIATE,
    VARIABLES,
    frozen_of,
    scipy_draws,
)
from tests.speed import slow, slow_if
from tests.statistics import FALSE_ALARM_RATE, agrees, evidence_agrees, replicates

# SciPy takes up to a second for each of their quantiles.
COSTLY = ("levy_stable", "studentized_range", "kstwo", "gausshyper", "ksone")


@model
def tilted(prior, log_likelihood=lambda value: 0.0):
    value = yield sample("value", prior)
    yield factor(log_likelihood(value))


@model
def seen(dist, value):
    return (yield observe(dist, value))


def simulated_like(dist, value):
    return seen(dist, value).simulate(seed=0).returned


def log_likelihood(dist, value):
    return seen(dist, value).evaluate().log_likelihood


def draws(dist, count):
    rng, dist = Draws(key_from_seed(0)), as_distribution(dist)
    return np.array([dist.draw(rng) for _ in range(count)])


def check_observations(dist, rows, logs):
    """`logs` are the right log densities of the three `rows`."""
    assert log_likelihood(dist, rows[0]) == pytest.approx(logs[0])
    assert log_likelihood(dist, rows) == pytest.approx(sum(logs))
    assert as_distribution(dist)._log_prob_terms(rows) == pytest.approx(logs)
    gappy = rows.astype(float)
    gappy[1] = math.nan
    with pytest.warns(DiagnosticWarning, match="missing"):
        assert log_likelihood(dist, gappy) == pytest.approx(logs[0] + logs[2])
    filled = as_distribution(dist)._draw_missing(Draws(0), gappy, np.isnan(gappy))
    assert (filled[::2] == rows[::2]).all() and math.isfinite(log_likelihood(dist, filled))
    for value in rows[0], rows:
        simulated = simulated_like(dist, value)
        assert np.shape(simulated) == np.shape(value)
        assert math.isfinite(log_likelihood(dist, simulated))


@pytest.mark.parametrize("case", UNIVARIATE | VARIABLES)
@slow_if(lambda case: case not in ("poisson_binom", "vonmises"))
def test_a_univariate_distribution(case):
    if case in VARIABLES and not hasattr(stats, "Logistic"):
        pytest.skip("this SciPy has fewer random variables")
    source = (UNIVARIATE | VARIABLES)[case]()
    dist, values = as_distribution(source), draws(source, 4 if case in COSTLY else 60)
    support = dist.support
    log_density = source.logpmf if support.discrete else source.logpdf
    assert values.ndim == 1 and (support.low <= values).all() and (values <= support.high).all()
    jitter = np.random.default_rng(0).random(len(values))
    levels = source.cdf(values) - (jitter * source.pmf(values) if support.discrete else 0)
    assert stats.kstest(levels, "uniform").pvalue > FALSE_ALARM_RATE
    if case != "vonmises":
        assert (support.low, support.high) == pytest.approx(source.support())
    check_observations(source, values[:3], log_density(values[:3]))
    if case in COSTLY:
        return
    # With a flat likelihood, the moves must leave the prior as it is.
    moved = TemperedSMC(tilted(source), particles=60, seed=0, engine="tasks").run()["value"]
    assert (support.low <= moved).all() and (moved <= support.high).all()
    levels = source.cdf(moved) - (jitter * source.pmf(moved) if support.discrete else 0)
    assert stats.kstest(levels, "uniform").pvalue > FALSE_ALARM_RATE


def test_every_multivariate_family_is_listed():
    assert set(MULTIVARIATE_NAMES) <= {*MULTIVARIATE, *REFUSED}


def listed(case):
    if not hasattr(stats, case.split()[0]):
        pytest.skip("this SciPy lacks it")
    return frozen_of(case)


def scipy_log_density(case, value):
    frozen = frozen_of(case)
    if case == "normal_inverse_gamma":
        return frozen.logpdf(*value)
    if case == "uniform_direction":
        return -math.log(4 * math.pi)
    if case == "multivariate_t that is singular":
        basis = np.linalg.eigh(frozen.shape)[1][:, 1:]
        within = stats.multivariate_t(frozen.loc @ basis, basis.T @ frozen.shape @ basis, frozen.df)
        return within.logpdf(value @ basis)
    method = getattr(frozen, "logpdf", None) or getattr(frozen, "logpmf", None)
    return float(method(value)) if method else 0.0


def figures(values):
    """Bounded functions of the first element that varies, the last, and their product."""
    flat = np.reshape(values, (len(values), -1))
    flat = flat[:, flat.std(axis=0) > 1e-6]
    return np.tanh(np.column_stack([flat[:, 0], flat[:, -1], flat[:, 0] * flat[:, -1]]) / 2)


@pytest.mark.parametrize("case", MULTIVARIATE)
@slow_if(lambda case: case not in ("dirichlet", "dirichlet_multinomial", "wishart"))
def test_a_multivariate_distribution(case):
    frozen, values = listed(case), draws(listed(case), 300)
    assert values.shape[1:] == MULTIVARIATE[case][1]
    test = stats.ttest_ind(figures(values), figures(scipy_draws(case, 3000)), equal_var=False)
    assert not (test.pvalue < FALSE_ALARM_RATE).any()
    check_observations(frozen, values[:3], [scipy_log_density(case, v) for v in values[:3]])
    if values.ndim > 1:
        with pytest.raises(ModelError, match="shape"):
            log_likelihood(frozen, np.ones(7))
        with pytest.raises(ModelError, match="partly missing"):
            log_likelihood(frozen, np.where(values[0] == values[0].max(), math.nan, values[0]))
    is_free = "matrix" in case or case.startswith(("multivariate_n", "multivariate_t"))
    if "singular" in case or not is_free:
        assert log_likelihood(frozen, -0.37 - np.abs(values[0])) == -math.inf


@pytest.mark.parametrize("case", MULTIVARIATE)
@slow
def test_moves_keep_to_a_multivariate_distribution(case):
    frozen, prior = listed(case), scipy_draws(case, 20_000)

    def tilt(value):
        return 2 * math.tanh(np.ravel(value)[min(1, np.size(value) - 1)] - 0.5)

    weights = np.exp([tilt(value) for value in prior])
    results = replicates(TemperedSMC, tilted(frozen, tilt), 18, 80, engine="tasks")
    assert evidence_agrees(results, math.log(weights.mean()))
    exact = weights @ figures(prior) / weights.sum()
    assert agrees([figures(r["value"]).mean(axis=0) for r in results], exact)
    assert math.isfinite(log_likelihood(frozen, results[0]["value"]))


@model
def covariance(y):
    cov = yield sample("cov", stats.invwishart(4, np.eye(2)))
    yield observe(MultivariateNormal(np.zeros(2), cov), y)


@pytest.mark.parametrize("sampler", [TemperedSMC, PMMH])
@slow
def test_a_covariance_matrix_takes_small_steps(sampler):
    y = np.random.default_rng(0).multivariate_normal(np.zeros(2), COV, 40)
    options = {"params": ["cov"], "init": {"cov": np.eye(2)}, "warmup": 200, "draws": 700}
    options = options if sampler is PMMH else {}
    size = 1 if sampler is PMMH else 60
    results = replicates(sampler, covariance(y), 10, size, engine="tasks", **options)
    assert agrees([r.mean("cov") for r in results], (np.eye(2) + y.T @ y) / 41)
    assert (results[0]["cov"] == results[0]["cov"].swapaxes(1, 2)).all()


@slow
def test_an_angle_moves_across_the_end_of_its_turn():
    m = tilted(stats.vonmises(0.5), lambda angle: -20 * math.cos(angle))
    results = replicates(PMMH, m, 12, 1, params=["value"], draws=2000, engine="tasks")
    assert max(np.abs(r["value"]).max() for r in results) <= math.pi
    assert agrees([np.mean(r["value"] > 0) for r in results], 0.5, ceiling=0.1)


@slow
def test_an_angle_keeps_to_the_turn_around_a_drawn_centre():
    @model
    def around():
        centre = yield sample("centre", Uniform(0.0, 2.0))
        yield sample("angle", stats.vonmises(0.1, centre))

    result = TemperedSMC(around(), particles=40, seed=0, engine="tasks").run()
    assert np.abs(result["angle"] - result["centre"]).max() <= math.pi
    assert log_likelihood(stats.vonmises(2.0), 7.0) == pytest.approx(stats.vonmises(2.0).logpdf(7))


@slow
def test_poor_mixing_of_a_redrawn_site_is_told():
    m = tilted(stats.uniform_direction(3), lambda direction: 1e5 * direction[0])
    with pytest.warns(DiagnosticWarning, match="only by drawing it again"):
        TemperedSMC(m, particles=100, seed=0, engine="tasks").run()
    with pytest.raises(ModelError, match="cannot be in params"):
        PMMH(m, params=["value"], engine="tasks").run()


@slow
def test_mass_at_the_edges_of_elements_with_different_bounds():
    m = tilted(stats.gamma(0.01, loc=[0, 5]))
    results = replicates(TemperedSMC, m, 10, 80, engine="tasks")
    assert agrees(
        [np.mean(r["value"] - [0, 5] < 1e-12, 0) for r in results], stats.gamma.cdf(1e-12, 0.01)
    )
    with pytest.raises(ModelError, match="cannot be in params"):
        PMMH(m, params=["value"], engine="tasks").run()


def test_the_layouts_that_scipy_itself_takes():
    shares, matrices = frozen_of("dirichlet"), frozen_of("wishart")
    for count in 3, 5:
        columns = scipy_draws("dirichlet", count).T
        assert log_likelihood(shares, columns) == pytest.approx(shares.logpdf(columns).sum())
    assert log_likelihood(shares, [0.2, 0.3]) == pytest.approx(shares.logpdf([0.2, 0.3, 0.5]))
    assert simulated_like(shares, columns).sum(axis=0) == pytest.approx(np.ones(5))
    for count in 2, 5:
        stack = np.moveaxis(scipy_draws("wishart", count), 0, -1)
        assert log_likelihood(matrices, stack) == pytest.approx(matrices.logpdf(stack).sum())


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: stats.poisson_binom([[0.1, 0.5, 0.9], [0.9, 0.9, 0.9]]), (2,)),
        (lambda: stats.uniform([0, 100], scale=[[1], [2]]), (2, 2)),
        (lambda: stats.Normal(mu=[0.0, 100.0]), (2,)),
        (lambda: stats.multinomial([3, 9], [0.2, 0.3, 0.5]), (2, 3)),
        (lambda: stats.dirichlet_multinomial([[1, 2, 3], [3, 1, 1]], [3, 9]), (2, 3)),
        (lambda: stats.multivariate_hypergeom([[1, 2, 3], [3, 9, 1]], [3, 9]), (2, 3)),
    ],
)
def test_arrays_of_parameters(make, shape):
    source = make()
    value = tilted(source).evaluate(seed=0)["value"]
    method = source.logpmf if value.dtype.kind == "i" else source.logpdf
    assert value.shape == shape and np.isfinite(method(value)).all()
    assert log_likelihood(source, value) == pytest.approx(method(value).sum())
    assert simulated_like(source, [value] * 4).shape == (4, *shape)


def test_what_is_not_known_is_refused():
    class Skewed(type(stats.dirichlet([1, 1]))):
        pass

    others = [getattr(stats, name)(*arguments) for name, arguments in REFUSED.items()]
    for source in *others, Skewed([1, 1]), stats.gaussian_kde([1.0, 2.0, 4.0]):
        with pytest.raises(ModelError, match="subclass"):
            as_distribution(source)
    with pytest.raises(ModelError, match="whole values"):
        Truncated(stats.poisson(3, loc=0.5), 1, 4)


@slow
def test_filters_copy_particles_that_hold_these():
    @model
    def held():
        priors = [frozen_of("wishart"), stats.poisson_binom([0.2, 0.7]), stats.Normal()]
        for t, prior in enumerate(priors):
            value = yield sample(f"x{t}", prior)
            yield observe(Normal(np.sum(value), 3.0), 1.0)

    result = SMC(held(), particles=50, seed=0, ess_threshold=1).run()
    assert result["x0"].shape == (50, 2, 2) and set(result["x1"]) <= {0, 1, 2}


@slow
def test_a_proposal_or_a_start_may_put_an_angle_on_another_turn():
    @model
    def heading(proposal=None):
        yield sample("a", stats.vonmises(2.0), proposal=proposal)
        yield factor(0.0)

    m = heading(Uniform(0.0, 2 * np.pi))
    for engine in ("tasks", "compiled"):
        assert evidence_agrees(replicates(SIS, m, runs=10, particles=500, engine=engine), 0.0)
    tempered = [TemperedSMC(m, particles=50, seed=0, engine=e).run() for e in ("tasks", "compiled")]
    assert tempered[1]["a"] == pytest.approx(tempered[0]["a"])
    chain = PMMH(heading(), params=["a"], particles=1, init={"a": 4.0}, engine="tasks")
    assert chain.result()["a"] == pytest.approx([4.0 - 2 * np.pi])


def test_shapes_that_set_the_support_may_be_lists():
    assert as_distribution(stats.binom([3, 4], [0.2, 0.3])).support.high.tolist() == [3, 4]
