import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ppl.numerics import Draws, derive_key, exp_of_minus, key_from_seed
from ppl.numerics._elementary import exp, log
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
