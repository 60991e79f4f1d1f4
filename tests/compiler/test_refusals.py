"""What the compiler cannot do exactly, it refuses, with the line and what to change."""

import bisect
import inspect
import random

import numba
import numpy as np
import pytest
from scipy import stats

from ppl import SMC, CompileError, LogLikelihood, explain, model, observe, produce, sample
from ppl.distributions import Normal

ENGINES = "tasks", "compiled"
SEEN, TABLE = [], np.zeros(2)


def appends(x):
    SEEN.append(x)  # record


def prints(x):
    print("hello")  # `print`


def draws_by_itself(x):
    return np.random.default_rng(0).normal()  # sample


def draws_with_python(x):
    return random.random()  # sample


def produces(x):
    produce(1)  # `produce`


def writes_to_a_global(x):
    TABLE[0] = x  # copy


def forgets_a_yield(x):
    observe(Normal(x, 1), 0.0)  # yielded


def writes_to_ints_or_floats(x):
    a = np.array([x if x > 0 else 0])
    a[0] = 0.5  # dtype


def keeps_a_changing_closure(x):
    yield sample("y", Normal(0, 1))
    steps = []
    while x < 1:
        steps.append(lambda: x)  # noqa: B023 # make that a default
        x += 1


def keeps_a_generator(x):
    halves = (x / k for k in (1, 2))  # loop over that
    yield observe(Normal(sum(halves) + sum(halves), 1), 0.0)


def defines_a_class(x):
    class Local:  # outside the model
        pass

    yield observe(Normal(x, 1), 0.0)


def opens_a_file(x):
    with open(__file__) as file:  # outside the model
        return len(file.name)


def draws_with_scipy(x):
    return stats.norm.rvs(x)  # sample


def shuffles_its_argument(x):
    return bisect.insort_left([x, 0.0], x) or x  # changes its argument


@model
def calling(helper, is_generator=False):
    x = yield sample("x", Normal(0, 1))
    return (yield from helper(x)) if is_generator else helper(x)


@pytest.mark.parametrize(
    "helper",
    [
        f
        for f in list(globals().values())
        if inspect.isfunction(f) and f.__code__.co_varnames[:1] == ("x",)
    ],
)
def test_the_reason_has_the_line_and_the_advice(helper):
    lines, first = inspect.getsourcelines(helper)
    ((line, advice),) = [
        (first + i, t.split("# ")[-1].strip()) for i, t in enumerate(lines) if "# " in t
    ]
    report = explain(m := calling(helper, inspect.isgeneratorfunction(helper)))
    assert not report.compiles and report.reason in str(report)
    assert advice in report.reason and report.reason.endswith(f"test_refusals.py line {line}")
    with pytest.raises(CompileError, match="calling does not compile") as caught:
        SMC(m, engine="compiled")
    assert report.reason in str(caught.value) and not SEEN and not TABLE.any()


def test_a_branch_that_the_data_rule_out_may_hold_anything():
    @model
    def chatty(verbose):
        x = yield sample("x", Normal(0, 1))
        if verbose:
            print(x)

    assert [explain(chatty(flag)).compiles for flag in (False, True, False)] == [True, False, True]


def test_a_branch_that_is_not_taken_may_repeat_items_by_none():
    @model
    def padded(is_padded, width):
        x = yield sample("x", Normal(0, 1))
        return sum([x] * width) if is_padded else x

    assert explain(padded(False, None)).compiles


def test_a_branch_that_is_not_taken_changes_nothing():
    @model
    def clipping(is_wanted):
        if is_wanted:
            np.clip(TABLE, 1, 2, TABLE)
        yield sample("x", Normal(0, 1))

    assert explain(clipping(False)).compiles and not TABLE.any()


def test_a_jitted_helper_that_has_frozen_an_old_constant():
    scale = 1.0
    helper = numba.njit(lambda x: scale * x)
    assert helper(1.0) == 1.0 and explain(calling(helper)).compiles
    scale = 2.0
    tasks, compiled = (
        SMC(calling(helper), particles=3, seed=0, engine=engine).run() for engine in ENGINES
    )
    assert compiled.returned == pytest.approx(tasks.returned)
    assert compiled.returned == pytest.approx(compiled["x"])


class Counting(LogLikelihood):
    seen = 0

    def score(self, site):
        self.seen += 1
        return site.log_prob / self.seen


class Capped(LogLikelihood):
    def score(self, site):
        return site.log_prob if self.total > -5 else 0.0


class Hooked(LogLikelihood):
    def on_observe(self, site):
        return self


@pytest.mark.parametrize(
    ("plugin", "why"), [(Counting, "seen"), (Capped, "total"), (Hooked, "score")]
)
def test_a_likelihood_with_state_does_not_compile(plugin, why):
    @model
    def single():
        yield observe(Normal(0, 1), 0.0)

    assert why in explain(single(), accumulators=[plugin()]).reason


def test_a_model_with_no_source():
    exec("def hidden():\n    yield sample('x', Normal(0, 1))", globals(), found := {})
    assert "source" in explain(model(found["hidden"])()).reason
