"""The peers must do the same work as `ppl`, or their times mean nothing."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from tests.speed import slow

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
pytestmark = slow


@pytest.fixture
def tuned(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module("tuned_filter")


def test_the_tuned_functions_keep_double_precision(tuned):
    x = np.random.default_rng(0).uniform(-700, 700, 5000)
    np.testing.assert_allclose([*map(tuned.exp, x)], np.exp(x), rtol=2e-15)
    u = np.append(np.exp(-abs(x) / 20), 1 - np.exp(-abs(x) / 20))
    np.testing.assert_allclose([*map(tuned.minus_log, u)], -np.log(u), rtol=2e-15)


def test_the_tuned_normals_are_independent_normals(tuned):
    draws, state = np.empty((1000, tuned.BLOCK)), 0
    for block in draws:
        state = tuned.draw_normals(block, np.uint64(state))
    first, second = (half.ravel() for half in np.split(draws, 2, axis=1))
    for values in (
        first,
        second,
        (first + second) / 2**0.5,
        (first[1:] - first[:-1])[::2] / 2**0.5,
    ):
        assert stats.kstest(values, "norm").pvalue > 1e-4
    assert stats.kstest(first**2 + second**2, stats.chi2(2).cdf).pvalue > 1e-4


def test_the_tuned_filter_against_quadrature(tuned):
    """The outliers make it resample, and the last block of particles is a part of one."""
    y = np.random.default_rng(0).normal(size=60) * np.repeat([0.3, 1.5, 0.3], 20)
    grid, width = np.linspace(-7, 5, 1201, retstep=True)
    moves = width * stats.norm.pdf(
        grid[:, None], tuned.MU + tuned.RHO * (grid - tuned.MU), tuned.SIGMA
    )
    mass = width * stats.norm.pdf(grid, tuned.MU, tuned.SPREAD)
    for seen in y:
        mass = moves @ (mass * stats.norm.pdf(seen, 0, np.exp(grid / 2)))
    ratios = np.exp([*map(tuned.tuned_volatility(y, 1500), range(2000))]) / mass.sum()
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios) < 0.05


def test_the_epidemics_are_near_their_published_likelihoods():
    if not (Path(os.environ.get("PPL_DATA", "")) / "he2010_cases.csv").exists():
        pytest.skip("the measles reports are not in PPL_DATA")
    command = [sys.executable, BENCHMARKS / "epidemics.py", "--particles", "500", "--rounds", "1"]
    environment = os.environ | {"PPL_PYPOMP_PYTHON": ""}
    done = subprocess.run(command, capture_output=True, text=True, check=True, env=environment)
    assert done.stdout.count("log likelihood") == 3 and "`pypomp` is skipped" in done.stdout
