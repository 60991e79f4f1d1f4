import threading

import numpy as np
import pytest

from ppl import DiagnosticWarning, Shared, TapedTask, TaskError, produce
from ppl.checkpointing import (
    BinomialSchedule,
    PeriodicSchedule,
    loop_gradient,
    reverse_states,
    reverse_task,
)

SCHEDULES = [BinomialSchedule(1), BinomialSchedule(3), BinomialSchedule(99), PeriodicSchedule()]
STARTS = [1, 2, 7]
schedules = pytest.mark.parametrize("schedule", SCHEDULES, ids=repr)


@schedules
def test_a_step_may_change_nested_state_in_place(schedule):
    def step(t, state):
        state["walk"] += state["rng"].normal(size=2)
        state["log"].append(t)
        return state

    def fresh():
        return {"walk": np.zeros(2), "rng": np.random.default_rng(1), "log": []}

    state, expected = fresh(), []
    for t in range(17):
        expected.append((t, state["walk"].tolist(), list(state["log"])))
        step(t, state)
    first = fresh()
    states = reverse_states(step, first, 17, schedule)
    first["log"].append("too late to matter")
    assert [(t, s["walk"].tolist(), s["log"]) for t, s in list(states)] == expected[::-1]
    assert not first["walk"].any()


@schedules
def test_a_step_may_reuse_one_buffer_and_the_caller_may_change_what_it_gets(schedule):
    buffer, seen = np.empty(3), []
    for _, state in reverse_states(lambda t, x: np.add(x, 1, out=buffer), np.zeros(3), 9, schedule):
        seen.append(state[0])
        state[:] = -1
    assert seen == list(range(8, -1, -1))


@schedules
@pytest.mark.parametrize("n", [0, 1, 30])
def test_the_gradient_of_a_pendulum(schedule, n):
    def step(t, state):
        state[1] -= 0.1 * np.sin(state[0] + t)
        state[0] += 0.1 * state[1]
        return state

    def pullback(t, state, adjoint):
        speed = adjoint[1] + 0.1 * adjoint[0]
        return np.array([adjoint[0] - 0.1 * np.cos(state[0] + t) * speed, speed])

    def energy(state):
        for t in range(n):
            step(t, state)
        return state @ state

    start = np.array([0.7, -0.2])
    value, gradient = loop_gradient(step, pullback, lambda x: (x @ x, 2 * x), start, n, schedule)
    assert value == energy(start.copy())
    # A complex step gives the derivative to the last digits.
    assert gradient == pytest.approx([energy(start + 1e-30j * e).imag / 1e-30 for e in np.eye(2)])


def collatz(n):
    seen = []
    while n != 1:
        seen.append(n)
        produce(seen)
        n = 3 * n + 1 if n % 2 else n // 2


@schedules
@pytest.mark.parametrize("start", STARTS)
def test_a_task_gives_each_product_as_it_was_when_produced(schedule, start):
    task = TapedTask(collatz, start)
    expected = [list(seen) for seen in task.copy()]
    assert list(reverse_task(task, schedule)) == expected[::-1]
    assert [list(seen) for seen in task] == expected


def test_a_finished_reversal_leaves_no_task_behind(suspended_greenlets):
    """All in one test, since each count of the greenlets reads the whole heap."""
    reversals = [reverse_task(TapedTask(collatz, n), s) for s in SCHEDULES for n in STARTS]
    for reversal in reversals:
        list(reversal)
    assert suspended_greenlets() == 0


def test_a_task_is_reversed_from_where_it_is():
    task = TapedTask(collatz, 8)
    task.consume()
    assert list(reverse_task(task, BinomialSchedule(2))) == [[8, 4, 2], [8, 4]]
    list(task)
    assert list(reverse_task(task, BinomialSchedule(2))) == []


def test_a_reversal_that_is_dropped_or_fails_leaves_no_task_behind(suspended_greenlets):
    def fails_at(last):
        for t in range(20):
            produce(1 / (last - t))

    products = reverse_task(TapedTask(fails_at, 50), BinomialSchedule(4))
    assert next(products) == 1 / 31
    products.close()
    with pytest.raises(ZeroDivisionError):
        next(reverse_task(TapedTask(fails_at, 10), BinomialSchedule(4)))
    assert suspended_greenlets() == 0


def test_a_loop_that_does_not_repeat_is_reported():
    rng = np.random.default_rng(0)
    with pytest.warns(DiagnosticWarning, match="state . came out differently") as caught:
        list(reverse_states(lambda t, x: x + rng.random(2), np.zeros(2), 20, BinomialSchedule(3)))
    assert [warning.filename for warning in caught] == [__file__]


def test_a_task_that_does_not_repeat_is_reported():
    def drain(queue):
        while queue:
            produce(queue.pop())

    with pytest.raises(TaskError, match="when it was run again"):
        list(reverse_task(TapedTask(drain, Shared([1, 2, 3])), BinomialSchedule(2)))

    def draw(rng):
        for _ in range(3):
            produce(rng.random())

    with pytest.warns(DiagnosticWarning, match="value number . came out differently"):
        list(reverse_task(TapedTask(draw, Shared(np.random.default_rng(0))), PeriodicSchedule()))


def test_bad_arguments_are_refused_at_the_call():
    schedule, step = BinomialSchedule(2), lambda t, x: x
    with pytest.raises(ValueError, match="n must be between 0"):
        reverse_states(step, 0, -1, schedule)
    with pytest.raises(TypeError, match="schedule must be a BinomialSchedule"):
        reverse_states(step, 0, 3, 10)
    with pytest.raises(TypeError, match="step must be a function"):
        reverse_states(0, step, 3, schedule)
    with pytest.raises(TaskError, match="cannot copy the state"):
        reverse_states(step, [threading.Lock()], 3, schedule)
    with pytest.raises(TypeError, match="needs a TapedTask"):
        reverse_task(collatz, schedule)


def test_a_forgotten_return_is_named():
    schedule, same = BinomialSchedule(2), lambda t, x: x
    with pytest.raises(TypeError, match="step must return the next state"):
        list(reverse_states(lambda t, x: x.append(t), [], 3, schedule))
    with pytest.raises(TypeError, match="loss must return a pair"):
        loop_gradient(same, lambda t, x, a: a, lambda x: 1.0, 0.0, 3, schedule)
    with pytest.raises(TypeError, match="pullback must return the adjoint"):
        loop_gradient(same, lambda t, x, a: None, lambda x: (x, 1.0), 0.0, 3, schedule)


@schedules
def test_the_adjoint_may_be_a_buffer_that_the_steps_reuse(schedule):
    buffer = np.empty(1)

    def step(t, x):
        return np.multiply(x, 2, out=buffer)

    outcome = loop_gradient(step, lambda t, x, a: 2 * a, lambda x: (0, x), np.ones(1), 5, schedule)
    assert outcome[1] == 1024
