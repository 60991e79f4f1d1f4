"""Long loops in bounded memory."""

import math
import tracemalloc

import numpy as np
import pytest

from ppl import NUTS, LogDensity, PerformanceWarning, factor, model, observe, sample, solve_ode
from ppl.checkpointing import BinomialSchedule, PeriodicSchedule
from ppl.distributions import Normal
from tests.gradients.oracle import assert_gradient
from tests.speed import slow, slow_if

Z = np.array([0.3, -0.4])
SCHEDULES = [BinomialSchedule(3), BinomialSchedule(1), PeriodicSchedule(), PeriodicSchedule(2)]


@model
def through(function, steps):
    x = yield sample("x", Normal(np.zeros(2), 1.0))
    yield factor(function(x, steps))


def pendulum(x, steps):
    angle, speed, total = x[0], 0.0, 0.0
    for _ in range(steps):
        speed -= 5 / steps * (2 + x[1]) * math.sin(angle)
        angle += 5 / steps * speed
        total += angle * angle / steps
    return total + speed


def until_done(x, steps):
    time, level = 0.0, x[0]
    while time < 1 - 0.5 / steps:
        level, time = level + math.cos(level * x[1]) / steps, time + 1 / steps
    return level


def rod(x, steps):
    """An array that the loop changes, and one that it only reads but that changes later."""
    heat, source = np.sin(np.arange(30) * x[0]), np.cos(np.arange(30) * x[1])
    for _ in range(steps // 10):
        heat[1:-1] += 1e-3 * (np.diff(heat, 2) + source[1:-1] * np.cos(heat[1:-1]))
    source[:] = heat * x[1]
    return source @ heat


def twice(x, steps):
    total = 0.0
    for turn in range(5):
        total += pendulum(x + total / 9 + turn / 9, steps * 2)
    return total


def history(x, steps):
    path = np.zeros(steps)
    for t in range(1, steps):
        path[t] = path[t - 1] + (x[0] - math.sin(path[t - 1]) * x[1]) / steps
    return np.mean(path**2)


def ode(x, steps):
    rows = solve_ode(lambda t, y: [y[1], -(2 + x[1]) * y[0]], x, np.linspace(0, 9, steps // 50))
    return np.mean(rows**2)


@pytest.mark.parametrize("function", [pendulum, until_done, rod, twice, history, ode])
@slow_if(lambda function: function is not rod)
def test_the_gradient_is_the_same(function):
    assert_gradient(plain := LogDensity(m := through(function, 20_000)), Z)
    value, gradient = plain.value_and_grad(Z)
    for schedule in SCHEDULES:
        scheduled = LogDensity(m, schedule=schedule)
        for _ in range(2):
            found = scheduled.value_and_grad(Z)
            assert found[0] == pytest.approx(value, rel=1e-12)
            np.testing.assert_allclose(found[1], gradient, rtol=1e-10)


@model
def observed(y):
    x = yield sample("x", Normal(np.zeros(2), 1.0))
    level = x[0]
    for t in range(len(y)):
        level = 0.9 * level + math.tanh(x[1] + level / 9)
        yield observe(Normal(level, 30.0), y[t])


def peak_and_gradient(m, schedule):
    LogDensity(m, schedule=schedule)  # Compiling takes memory too.
    tracemalloc.start()
    try:
        gradient = LogDensity(m, schedule=schedule).value_and_grad(Z)[1]
        return tracemalloc.get_traced_memory()[1], gradient
    finally:
        tracemalloc.stop()


@slow
@pytest.mark.parametrize("make", [lambda n: through(pendulum, n), lambda n: observed(np.ones(n))])
def test_a_million_steps_take_flat_memory(make):
    short, _ = peak_and_gradient(make(250_000), BinomialSchedule(20))
    long, gradient = peak_and_gradient(m := make(1_000_000), BinomialSchedule(20))
    whole, expected = peak_and_gradient(m, None)
    np.testing.assert_allclose(gradient, expected, rtol=1e-9)
    assert long < short + 100_000
    assert long < whole / 10


@slow
def test_nuts_takes_a_schedule():
    options = {"draws": 3, "warmup": 3, "chains": 1, "seed": 1}
    plain = NUTS(m := through(pendulum, 20_000), **options).run()
    scheduled = NUTS(m, schedule=BinomialSchedule(3), **options).run()
    np.testing.assert_allclose(scheduled["x"], plain["x"], rtol=1e-6)


@slow
def test_a_loop_that_it_cannot_bound_is_pointed_out():
    def queue(x, steps):
        items = [x[0]]
        while len(items) < steps:
            items.append(math.sin(items[len(items) // 2] + x[1]))
        return items[-1]

    with pytest.warns(PerformanceWarning, match="does not bound the memory"):
        assert_gradient(LogDensity(through(queue, 5000), schedule=BinomialSchedule(3)), Z)


def test_a_schedule_must_be_one():
    with pytest.raises(TypeError, match="BinomialSchedule"):
        LogDensity(through(pendulum, 9), schedule=20)
