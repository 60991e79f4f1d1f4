import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ppl.numerics import Draws, derive_key, exp_of_minus, key_from_seed, resample_systematically
from ppl.numerics._elementary import exp, expm1, lgamma, lgamma_of_block, log, log1p
from ppl.numerics._weights import BLOCK, room_for_sums, sum_weights
from tests.statistics import FALSE_ALARM_RATE

AXES = {
    "seed": lambda n: Draws(key_from_seed(n)),
    "step": lambda n: Draws(1, step=n),
    "slot": lambda n: Draws(1, slot=n),
    "number": lambda n: Draws(1, count=n),
}


@pytest.mark.parametrize("axis", AXES)
def test_draws_are_uniform_and_unrelated_along_each_axis(axis):
    draws = np.array([AXES[axis](n).uniform() for n in range(40_000)])
    assert draws.min() > 0 and draws.max() < 1
    pairs = np.histogram2d(draws[::2], draws[1::2], bins=16, range=[[0, 1]] * 2)[0]
    assert stats.chisquare(pairs.ravel()).pvalue > FALSE_ALARM_RATE


def test_normals_fit_in_the_body_and_in_the_tails():
    rng = Draws(key_from_seed(0))
    draws = np.array([rng.normal() for _ in range(2_000_000)])
    edges = np.r_[-np.inf, np.linspace(-4.2, 4.2, 169), np.inf]
    expected = len(draws) * np.diff(stats.norm.cdf(edges))
    assert stats.chisquare(np.histogram(draws, edges)[0], expected).pvalue > FALSE_ALARM_RATE


def test_a_draw_depends_on_its_counters_alone():
    rng = Draws(7, step=2, slot=3)
    rng.uniform()
    assert rng.normal() == Draws(7, 2, 3, count=1).normal()


def test_keys():
    assert key_from_seed(np.int64(3)) == key_from_seed(3) != key_from_seed(3 + 2**64)
    assert key_from_seed(None) != key_from_seed(None)
    assert (
        len({derive_key(1, "a"), derive_key(1, "b"), derive_key(1, "a", 1), derive_key(2, "a")})
        == 4
    )
    for seed, error in ((-1, ValueError), (1.5, TypeError), (True, TypeError)):
        with pytest.raises(error, match="seed"):
            key_from_seed(seed)


@given(st.floats(0, 708))
def test_exp_of_minus_is_within_one_ulp(a):
    with mpmath.workprec(100):
        assert abs(exp_of_minus(a) - mpmath.exp(-a)) <= np.spacing(np.exp(-a))


@pytest.mark.parametrize(
    ("function", "exact", "points"),
    [
        (exp, mpmath.exp, lambda rng: rng.uniform(-746, 709.7, 3000)),
        (exp, mpmath.exp, lambda rng: rng.normal(size=3000)),
        (log, mpmath.log, lambda rng: np.exp(rng.uniform(-744, 709.7, 3000))),
        (log, mpmath.log, lambda rng: rng.uniform(0.5, 2, 3000)),
        (log1p, mpmath.log1p, lambda rng: np.exp(rng.uniform(-80, 80, 3000))),
        (log1p, mpmath.log1p, lambda rng: rng.uniform(-1, 1, 3000) ** 3),
    ],
)
def test_exp_and_log_are_within_one_ulp(function, exact, points):
    with mpmath.workprec(100):
        for x in points(np.random.default_rng(0)).tolist():
            assert abs(function(x) - exact(x)) <= np.spacing(abs(float(exact(x)))), x


def test_exp_and_log_at_special_values():
    points = [0.0, -0.0, 1.0, -1.0, 5e-324, 710.0, -746.0, 1e308, -1e308, np.inf, -np.inf, np.nan]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose([exp(x) for x in points], np.exp(points), rtol=3e-16)
        np.testing.assert_allclose([log(x) for x in points], np.log(points), rtol=3e-16)


def test_expm1_is_within_two_ulp():
    rng = np.random.default_rng(0)
    with mpmath.workprec(100):
        for x in [*rng.uniform(-50, 709.7, 1000), *rng.uniform(-1.5, 1.5, 3000) ** 5]:
            assert abs(expm1(x) - mpmath.expm1(x)) <= 2 * np.spacing(abs(np.expm1(x))), x


@pytest.mark.parametrize(("function", "oracle"), [(expm1, np.expm1), (log1p, np.log1p)])
def test_expm1_and_log1p_at_special_values(function, oracle):
    points = [
        0.0,
        -0.0,
        -1.0,
        -2.0,
        5e-324,
        -1e-310,
        709.78,
        710.0,
        1.7e308,
        np.inf,
        -np.inf,
        np.nan,
    ]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose([*map(function, points)], oracle(points), rtol=5e-16)
    assert repr(function(-0.0)) == "-0.0"


def test_lgamma_alone_and_in_a_block():
    rng, results = np.random.default_rng(0), np.empty(BLOCK)
    special = [1.0, 2.0, 8.0, 5e-324, 1e-305, 1e305, -2.5, -0.1]
    points = np.r_[special, rng.uniform(0, 10, 148), np.exp(rng.uniform(-600, 600, 100))]
    lgamma_of_block(BLOCK, results, (points,))
    assert results.tolist() == [*map(lgamma, points)] and results[0] == results[1] == 0
    exact = [float(mpmath.loggamma(x).real) for x in points]
    np.testing.assert_allclose(results, exact, rtol=1e-15, atol=1e-14)
    assert lgamma(0.0) == lgamma(-3.0) == lgamma(np.inf) == np.inf and np.isnan(lgamma(np.nan))


@pytest.mark.parametrize("size", [1, 5, BLOCK, BLOCK + 1, 3000])
@pytest.mark.parametrize("offset", [2.0**-53, 0.37, 1 - 2.0**-53])
@pytest.mark.parametrize("spread", [0, 1, 30])
def test_systematic_resampling_gives_each_its_share_of_children(size, offset, spread):
    rng, ancestors = np.random.default_rng(size), np.full(size, -1)
    weights = np.exp(spread * rng.normal(size=size))
    weights[1:] *= rng.random(size - 1) < 0.7
    resample_systematically(weights := weights / weights.sum(), offset, ancestors)
    children = np.bincount(ancestors, minlength=size)
    assert (np.diff(ancestors) >= 0).all() and not children[weights == 0].any()
    ahead = children.cumsum() - (size * weights.cumsum() - offset)
    assert ahead.min() > -1e-9 and ahead.max() < 1 + 1e-9


def test_exp_of_minus_at_the_ends():
    assert (exp_of_minus(0.0), exp_of_minus(709.0), exp_of_minus(np.inf)) == (1.0, 0.0, 0.0)
    assert np.isnan(exp_of_minus(np.nan))


@pytest.mark.parametrize("count", [1, 7, 8, 20, 100, BLOCK - 1, BLOCK])
def test_weights_are_summed_in_one_fixed_order(count):
    logs = np.random.default_rng(count).normal(size=count)
    sum_weights(logs, sums := room_for_sums(count))
    weights = np.array([exp_of_minus(logs.max() - value) for value in logs])
    rows = np.pad(weights, (0, -count % 8)).reshape(-1, 8)
    lanes = [terms.cumsum(axis=0)[-1].reshape(2, 2, 2) for terms in (rows, rows * rows)]
    in_order = [own.sum(axis=0).sum(axis=0).sum() for own in lanes]
    assert sums.tolist() == [[logs.max(), *in_order]]
