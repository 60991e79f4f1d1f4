"""A model's task whose hooks produce: it is copied, closed and tracked like any other task."""

import math
import pickle

import numpy as np
import pytest

from ppl import DONE, Accumulator, TaskError, factor, model, observe, produce, sample
from ppl.distributions import Normal

unwound = []


@model
def walk(shape=()):
    x = 0.0
    for t in range(3):
        x = yield sample(("x", t), Normal(x, 1.0))
        yield observe(Normal(x, 1.0), np.zeros(shape) + t if shape else t)
    yield factor(-1.0, step=False)
    return x


class Asking(Accumulator):
    name = "asking"

    def __init__(self):
        self.answers = []

    def on_observe(self, site):
        try:
            self.answers.append((produce("?"), site.log_prob))
        finally:
            unwound.append(len(self.answers))
        return self

    def result(self):
        return self.answers


class BeneathAnOperator(Asking):
    name = "beneath"

    def __neg__(self):
        return produce("!")

    def on_sample(self, site):
        self.answers.append((-self, site.value))
        return self


def remainder(task):
    values = []
    while (value := task.consume(len(values))) is not DONE:
        values.append(value)
    info = task.varinfo
    return values, task.result, info.log_likelihood, info.accumulated("asking")


@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize("others", [[], [BeneathAnOperator()]])
def test_a_copy_or_a_pickle_from_any_pause_gives_the_remainder(shape, others):
    def after(steps):
        task = walk(shape).task(seed=1, accumulators=[Asking(), *others])
        for step in range(steps):
            task.consume(step)
        return task

    count = len(remainder(after(0))[0])
    assert count == (15 if others else 8)
    for steps in range(count + 1):
        task, expected = after(steps), remainder(after(steps))
        twins = [task.copy().copy(), pickle.loads(pickle.dumps(task))]
        assert [remainder(each) for each in (*twins, task)] == [expected] * 3


def test_a_hook_gets_what_is_sent_and_unwinds_once_in_each_copy():
    task = walk().task(seed=1, accumulators=[Asking()])
    assert task.consume() == "?"
    unwound.clear()
    closed, dropped = task.copy(), task.copy()
    closed.close()
    del dropped
    assert closed.done and unwound == [0, 0]
    increment = task.consume("yes")
    assert task.varinfo.accumulated("asking") == [("yes", increment)] and unwound == [0, 0, 1]


class Stopping(Accumulator):
    name = "stopping"

    def on_observe(self, site):
        return next(iter(()))


class StoppingLater(Stopping):
    def on_observe(self, site):
        produce(0.0)
        return next(iter(()))


@pytest.mark.parametrize("plugin", [Stopping(), StoppingLater()])
def test_a_stop_iteration_from_a_hook_is_no_end_of_the_run(plugin):
    with pytest.raises(RuntimeError, match="raised StopIteration"):
        walk().evaluate(seed=1, accumulators=[plugin])


def test_a_generator_that_a_model_returns_is_its_result():
    @model
    def squares():
        yield factor(math.pi)
        return (k * k for k in range(3))

    task = squares().task()
    assert list(task) == [math.pi] and list(task.result) == [0, 1, 4]


def test_only_the_variables_of_the_model_and_its_hooks_are_tracked():
    task = walk().task(seed=1, accumulators=[Asking()])
    task.track(float)
    for _ in range(2):
        task.consume()
        assert task.copy().latest(float) == task.varinfo["x", 0]
    with pytest.raises(TaskError, match="before the first consume"):
        task.copy().track(int)
