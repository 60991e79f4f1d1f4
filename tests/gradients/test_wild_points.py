"""A trajectory can reach any point. No point may take a kernel out of its memory, or hold it."""

import math
import signal

import numpy as np
import pytest

import ppl
from ppl import LogDensity, ModelError, TemperedSMC, model, observe, sample
from ppl.distributions import Beta, LKJCholesky, Normal
from tests.gradients.test_language import GRID, through
from tests.speed import slow, slow_if


def scattered(x):
    bins, total = np.zeros(48), 0.0
    for t in GRID:
        bins[int(abs(x[0]) * t)] += x[0]
        total += math.exp(x[1] * t)
    return total + bins @ bins


def steady(x):
    table, total = GRID * x[1], 0.0
    for j in range(20 + int(abs(x[2]))):
        total += table[int(abs(x[0]))] * math.exp(GRID[j])
    return total


def of_a_growing_view(x):
    table, total, k = GRID * x[1], 0.0, int(abs(x[0]))
    for j in range(5, 40):
        total += table[:j][k]
    return total


@pytest.mark.parametrize("function", [scattered, steady, of_a_growing_view])
@slow_if(lambda function: function is not scattered)
def test_an_index_is_checked_before_it_is_used(function):
    density, z = LogDensity(through(function)), np.array([0.5, 0.3, 0.1])
    before = density.value_and_grad(z)
    for far in (60.0, 1e5, 1e13):
        with pytest.raises(IndexError):
            density.value_and_grad([far, 0.3, 0.1])
    np.testing.assert_equal(density.value_and_grad(z), before)


@model
def with_substeps(y):
    a = yield sample("a", Normal(0.0, 1.0))
    for value in y:
        span, x = math.exp(a) * value, 1.0
        yield observe(Beta(1.0, 11.0 - span), 0.5)
        for _ in range(int(10 * span)):
            x = math.cos(x)
        yield observe(Normal(x, math.exp(a * value)), value)


@slow
def test_a_check_comes_before_the_loop_that_it_guards():
    assert LogDensity(with_substeps(GRID + 0.1)).value_and_grad([30.0])[0] == -math.inf


def endless(x):
    y = 1.0
    for _ in range(int(math.exp(x[0]))):
        y = math.cos(y)
    return y * x[1]


def endless_sum(x):
    return x[1] * sum(math.exp(-k / 9) for k in range(int(math.exp(x[0]))))


@slow
@pytest.mark.parametrize("function", [endless, endless_sum])
def test_ctrl_c_stops_a_long_loop(function):
    density, z = LogDensity(through(function)), np.array([3.5, 0.3, 0.1])
    before = density.value_and_grad(z)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        with pytest.raises(KeyboardInterrupt):
            density.value_and_grad([30.0, 0.3, 0.1])
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    np.testing.assert_equal(density.value_and_grad(z), before)


@model
def with_more_values():
    if (yield sample("a", Normal(0.0, 1.0))) > 2.5:
        yield sample("root", LKJCholesky(10, 1.0))
    else:
        yield sample("vector", Normal(np.zeros(45), 1.0))


@slow
def test_other_sites_stay_within_the_row_of_values():
    density, memory = LogDensity(with_more_values()), np.full(200, 7.0)
    with pytest.raises(ModelError, match="depends on the draws"):
        density._density._convert(np.full((1, 46), 3.0), memory[None, :46], density._centred, False)
    assert np.all(memory[46:] == 7)


@model
def with_a_call_in_its_tail(y):
    a = yield sample("a", Normal(0.0, 1.0))
    mean = np.fft.irfft(np.array([a, a]))[0] if a > -0.5 else a
    yield observe(Normal(mean, 0.1), y)


@slow
def test_the_choice_of_move_is_the_same_after_loading(tmp_path):
    m = with_a_call_in_its_tail(np.full(20, -1.0))
    sampler = TemperedSMC(m, particles=200, seed=1, engine="compiled")
    sampler.step(), sampler.step(), sampler.save(tmp_path / "run.ppl")
    assert ppl.load(tmp_path / "run.ppl", m).run().log_evidence == sampler.run().log_evidence
