"""Gradients through the Python that people write, and through calls that stay in Python."""

import collections
import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, interpolate, linalg, ndimage, optimize, special, stats

from ppl import (
    CompileError,
    LogDensity,
    PerformanceWarning,
    factor,
    model,
    observe,
    record,
    sample,
    solve_ode,
)
from ppl.distributions import Distribution, Normal
from tests.gradients.oracle import assert_density, assert_gradient, differences
from tests.gradients.random_models import random_model
from tests.speed import slow, slow_if

GRID = np.linspace(0.0, 1.0, 40)
TALL = np.cos(np.arange(210.0)).reshape(70, 3)
GROUPS = np.arange(40) % 3


@model
def through(function):
    x = yield sample("x", Normal(np.zeros(3), 1.0))
    yield factor(function(x))


def spd(x):
    return np.outer(x, x) + np.diag(2 + np.tanh(x))


def overwritten(x):
    a = np.zeros(20)
    for t in range(60):
        a[t % 20] = math.sin(a[(t + 7) % 20] + x[t % 3]) * 0.9
        a[:3] += 0.1 * a[3:6] * x
    return a @ a


def recurrence(x):
    level, previous, total = x[0], 0.0, 0.0
    for y in GRID:
        level, previous = 0.7 * level + x[1] * previous / 9 + y, level
        total += math.exp(-level * level) / (2 + x[2])
    return total


def early_exits(x):
    total, step = 0.0, 1.7
    while True:
        step = step * 0.6 + 0.01 * x[0]
        if step > 0.5:
            continue
        for k in range(9):
            if k * step > 1.05:
                break
            total += math.cos(k * step * x[1]) + x[2] * step
        if step < 0.2:
            return total


def fibonacci(n, x):
    return x[n] if n < 2 else math.tanh(fibonacci(n - 1, x)) + x[2] * fibonacci(n - 2, x)


def tree(depth, x):
    return (
        (x * depth,) if not depth else (tree(depth - 1, x * 0.7 + 0.1), x, tree(depth - 1, x * x))
    )


def leaves(node):
    return math.exp(node[0]) if len(node) == 1 else leaves(node[0]) * node[1] + leaves(node[2])


def lists(x):
    items, queue = [x[0] + 0.3], collections.deque([x[1]])
    while len(items) < 12:
        items.insert(len(items) // 2, math.sin(items[0] + x[2] + len(items)))
        queue.append(items[-1] * queue.popleft() + 1.0)
    rest = sorted(items[1:] + items[:3])
    del rest[2]
    return sum(k * own for k, own in enumerate(rest)) + queue[0]


@dataclass
class Tank:
    level: float


def objects(x):
    tanks, totals = [], {}
    for k in range(7):
        tanks.append(Tank(x[k % 3]))
        for tank in tanks:
            tank.level = math.cos(tank.level) + x[0]
        totals[k % 2] = totals.get(k % 2, 0.0) + tanks[k // 2].level
    return totals[0] * totals[1]


def decay(x):
    rows = solve_ode(
        lambda t, y: [x[0] * y[1], -y[0]], [1.0, x[1]], [0.0, 0.5, 2 + x[2]], rtol=1e-10
    )
    return rows[1, 0] + rows[2, 1]


def matern(x):
    distances = np.sqrt((GRID[:5, None] - GRID[:5]) ** 2 * np.exp(x[0]))
    return np.sum((1 + distances) * np.exp(-distances * (2 + x[1])))


def flagged(x):
    i, total = 0, 0.0
    while True:
        is_done = i >= 10
        if is_done:
            break
        total, i = total + x[0] * i, i + 1
    return math.sin(total) if is_done else 0.0


def triangle(x):
    return sum(math.exp(x[0] * GRID[j] + x[1] * GRID[i]) for i in range(40) for j in range(i))


NATIVE = {
    "a loop's test that is read later": flagged,
    "a triangle": triangle,
    "near a pole": lambda x: (
        1e-5 * special.digamma(1e-5 * math.exp(x[0])) + special.j0(1e-9 * x[1])
    ),
    "overwritten": overwritten,
    "recurrence": recurrence,
    "early exits": early_exits,
    "recursion": lambda x: fibonacci(6, x),
    "a tree": lambda x: leaves(tree(3, x[0] + x[1])),
    "lists": lists,
    "objects": objects,
    "solve_ode": decay,
    "a distance of 0": matern,
    "a tall matrix": lambda x: np.sum(np.sin(TALL @ x + 1)),
    "a wide matrix": lambda x: np.sum(np.sin(TALL.T @ np.cos(TALL @ x + 1))),
    "groups": lambda x: np.sum(np.exp(x[GROUPS] * GRID)),
    "neighbours": lambda x: np.sum(np.diff(np.sin(x[0] * GRID + x[1])) ** 2 * GRID[1:]),
    "an arm that is NaN": lambda x: np.sum(np.where(x > 2, np.log(x - 2) * x, np.exp(x))),
    "softplus": lambda x: max(x[0], 0) + max(0, x[1]) + np.log1p(np.exp(-abs(x[:2]))).sum(),
    "sigmoid": lambda x: sum(
        (1 if v >= 0 else math.exp(-abs(v))) / (1 + math.exp(-abs(v))) for v in x
    ),
    "a special case": lambda x: 1.0 if x[0] == x[1] else math.expm1(x[0] - x[1]) / (x[0] - x[1]),
    "logaddexp": lambda x: np.logaddexp(x[0], x[1]) + special.logsumexp(x) + special.softmax(x)[0],
    "powers": lambda x: (
        (2 + x[0]) ** x[1] + x[2] ** 3 + 2 ** x[0] + np.cbrt(3 + x[1]) + (x[0] + 7.3) % 2
    ),
    "cholesky": lambda x: np.sum(np.linalg.cholesky(spd(x)) * TALL[:3]),
    "solve": lambda x: np.linalg.solve(spd(x) + TALL[:3] / 9, x + 1) @ TALL[0],
    "inverse": lambda x: np.linalg.inv(spd(x))[0, 1] + np.linalg.slogdet(spd(x))[1],
    "triangular": lambda x: linalg.solve_triangular(np.tril(spd(x)), x + 1, lower=True).sum(),
    "statistics": lambda x: np.std(x + TALL[0]) + np.median(x + TALL[1]) + np.cumprod(x + 2)[-1],
    "interp": lambda x: np.interp(0.31 + x[0] / 9, GRID, np.sin(GRID * x[1])),
    "trigonometry": lambda x: math.atan2(x[0], 2 + x[1]) + math.asinh(x[2]) + math.acos(x[0] / 2),
    "gamma below 0": lambda x: math.lgamma(x[0] / 4 - 2.5) + math.gamma(x[1] / 4 - 0.5),
    "special": lambda x: special.ndtr(x[0]) + special.ndtri(0.5 + x[1] / 3) + special.erf(x[2]),
    "special with no formula": lambda x: (
        special.jv(1.5 + x[0], 3 + x[1]) + special.digamma(1e-3 * (2 + x[2])) * 1e-3
    ),
    "scipy.stats": lambda x: (
        stats.t.logcdf(x[0], 3 + x[1]) + stats.gamma.logpdf(2 + x[2], 2 + x[0])
    ),
}
GAPPED = np.array([1.0, np.nan, 2.0])


def solved(x, **options):
    return integrate.solve_ivp(lambda t, u: x[0] * u, (0, 1), 1 + x[1:], rtol=1e-10, **options)


IN_PYTHON = {
    "an array of a result": lambda x: solved(x, t_eval=GRID[::9]).y.sum(),
    "an object of a result": lambda x: solved(x, dense_output=True).sol(GRID[::9]).sum(),
    "complex numbers": lambda x: np.sum(np.fft.ifft(np.fft.fft(x + 1) ** 2).real),
    "a gap": lambda x: np.nansum(stats.gumbel_r.logpdf(GAPPED - x[0])),
    "far from 0": lambda x: stats.gumbel_r.logpdf(1e6 + 1, 1e6 + x[0]),
    "as many results, all mixed": lambda x: np.sum(np.fft.hfft(np.sin(GRID + x[0]), 40) ** 2) / 99,
    "as many results, barely mixed": lambda x: np.sum(
        np.sin(ndimage.convolve1d(np.sin(9 * GRID * x[0] + x[1]), np.array([3e-4, 1, 0])))
    ),
    "a tiny result beside others": lambda x: np.polynomial.polynomial.polyfromroots(
        np.array([x[0] + 1e-12, 1.0])
    )[1],
    "quad": lambda x: integrate.quad(lambda t: math.exp(x[0] * t), 0, 2 + x[1])[0],
    "brentq": lambda x: optimize.brentq(lambda t: t**3 + t - x[0], -3, 3, xtol=1e-14) * x[1],
    "a spline": lambda x: interpolate.CubicSpline(GRID[::13], np.r_[x, 1.0])(0.4 + x[0] / 9) ** 2,
    "an array": lambda x: np.sum(np.fft.irfft(x * x + x) ** 3),
    "a tuple": lambda x: stats.linregress(GRID[:3], x**3 + x + TALL[0])[0],
    "within a heap": lambda x: lists(x) * np.fft.irfft(x + 1)[0],
}


@pytest.mark.parametrize("name", NATIVE)
@pytest.mark.filterwarnings("ignore:invalid value")
@slow_if(lambda name: name not in ("recurrence", "lists"))
def test_what_compiles(name):
    assert_density(through(NATIVE[name]))


@pytest.mark.parametrize("name", IN_PYTHON)
@slow_if(lambda name: name != "a spline")
def test_a_call_into_python_takes_differences_and_says_so(name):
    with pytest.warns(PerformanceWarning, match=r"(?s)finite differences.*test_language.py line"):
        assert_density(through(IN_PYTHON[name]), tolerance=1e-4)


@model
def by_groups(table):
    slope = yield sample("slope", Normal(0.0, 1.0))
    for name, rows in table.groupby("group"):
        yield observe(Normal(slope * rows["x"], 1.0), rows["y"], name=("y", name))


@slow
def test_differences_through_pandas_name_the_cure():
    x = np.linspace(0, 1, 70)  # A loop over few groups would be unrolled, and need no differences.
    table = pd.DataFrame({"group": [f"g{row % 20}" for row in range(70)], "x": x, "y": x / 2})
    with pytest.warns(PerformanceWarning, match=r"Series.*call `.to_numpy\(\)`"):
        assert_density(by_groups(table), tolerance=1e-4)


@model
def by_elements(form):
    x = yield sample("x", Normal(np.zeros(3), 1.0))
    line = x[0] + x[1] * GRID
    if form == "elements":
        yield factor(stats.weibull_min.logsf(GRID + 1, 2 + x[2], scale=np.exp(line)).sum())
    elif form == "rows":
        yield factor(np.sin(np.einsum("ij,ij->i", np.outer(line, x), TALL[:40])).sum())
    else:
        yield observe(stats.gumbel_r(line), GRID)


@pytest.mark.parametrize("form", ["elements", "rows", "terms"])
@slow
def test_a_function_of_each_element_takes_few_calls(form):
    with pytest.warns(PerformanceWarning, match=r"of it: 1?\d more calls"):
        assert_density(by_elements(form), tolerance=1e-5)


@slow
def test_a_draw_that_becomes_text_is_refused():
    with pytest.raises(CompileError, match="`str` turns a draw into text"):
        LogDensity(through(lambda x: float(str(x[0]))))


@slow
def test_a_call_on_the_data_or_for_a_record_takes_no_differences():
    @model
    def calling(y):
        x = yield sample("x", Normal(0.0, 1.0))
        yield record("extra", np.fft.irfft(x * GRID[:3])[0])
        for t in range(len(y)):
            yield observe(Normal(x * np.fft.irfft(y[: t + 2])[0], 1.0), y[t])

    assert_density(calling(GRID[:5]))


class Opaque(Distribution):
    """A normal law, whose density only Python can work out."""

    def __init__(self, loc, scale):
        self.loc, self.scale = loc, scale

    def log_prob(self, x):
        log_height = integrate.quad(lambda t: -t, 0, (x - self.loc[0] - self.loc[1]) / self.scale)[
            0
        ]
        return log_height - math.log(self.scale)

    def grad_params(self, x):
        z = (x - self.loc[0] - self.loc[1]) / self.scale
        return np.full(2, z / self.scale), (z * z - 1) / self.scale


class Hidden(Opaque):
    def __init__(self, loc, scale, *, shift):
        self.loc, self.scale, self.shift = loc, scale, shift

    def log_prob(self, x):
        return super().log_prob(x) + self.shift**2


@model
def own_distribution(make):
    x = yield sample("x", Normal(np.zeros(3), 1.0))
    for y in (0.3, 1.2):
        yield observe(make(x), y)


@slow
def test_a_users_grad_params_is_chained_in():
    assert_density(own_distribution(lambda x: Opaque(np.sin(x[:2]), math.exp(x[2] + x[0]))))


@slow
def test_a_parameter_that_grad_params_leaves_out_is_not_lost():
    with pytest.warns(PerformanceWarning, match="finite differences"):
        assert_density(own_distribution(lambda x: Hidden(x[:2], 1.0, shift=x[2])), tolerance=1e-4)


class Mistaken(Opaque):
    def grad_params(self, x):
        return super().grad_params(x)[0], 0.0


@slow
def test_a_wrong_grad_params_is_noticed_and_set_aside():
    with pytest.warns(PerformanceWarning, match="does not match its log_prob"):
        assert_density(own_distribution(lambda x: Mistaken(x[:2], math.exp(x[2]))), tolerance=1e-4)


@pytest.mark.parametrize("first", range(0, 1000, 50))
@pytest.mark.filterwarnings("ignore::ppl.DiagnosticWarning")
@slow
def test_random_models(first):
    for seed in range(first, first + 50):
        m, source = random_model(seed)
        density = LogDensity(m)
        try:
            assert_gradient(density, np.random.default_rng(seed).uniform(-1, 1, density.size))
        except AssertionError as error:
            error.add_note(source)
            raise


def test_the_check_rejects_a_wrong_gradient():
    class Wrong:
        def value_and_grad(self, z):
            return z @ z, 2.001 * z

    np.testing.assert_allclose(differences(np.sum, np.ones(2)), 1.0)
    with pytest.raises(AssertionError):
        assert_gradient(Wrong(), np.ones(2))
