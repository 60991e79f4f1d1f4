"""What the compiler cannot do exactly, it refuses, with the line and what to change."""

import dataclasses
import inspect
import random
from typing import NamedTuple

import numba
import numpy as np
import pytest
from scipy import stats

from ppl import SMC, CompileError, LogLikelihood, explain, model, observe, produce, sample
from ppl.distributions import Normal

SEEN, TABLE = [], np.zeros(2)


def appends(x):
    SEEN.append(x)  # record


def grows(x):
    items = ()
    for _ in range(int(x)):  # fixed number
        items += (x,)


def prints(x):
    print("hello")  # `print`


def draws_by_itself(x):
    return np.random.default_rng(0).normal()  # sample


def draws_with_python(x):
    return random.random()  # sample


def produces(x):
    produce(1)  # `produce`


def tries(x):
    try:  # `try`
        return 1 / x
    except ZeroDivisionError:
        return 0


def recurses(x):
    return recurses(x - 1) if x > 0 else 0  # loop


def writes_to_a_global(x):
    TABLE[0] = x  # copy


def writes_through_an_alias(x):
    a, b = np.zeros(2), np.ones(2)
    c = a if x > 0 else b
    c[0] = x  # second name
    return a[0]


def forgets_a_yield(x):
    observe(Normal(x, 1), 0.0)  # yielded


def uses_an_iterator_twice(x):
    pairs = zip((1, 2), (3, 4), strict=True)  # iterator
    return [sum(a for a, _ in pairs) for _ in range(2)]


def uses_scipy(x):
    return stats.skew([x, 0, 1])  # no compiled form


def has_a_random_length(x):
    return np.zeros(int(abs(x)))  # fixed length


def writes_to_a_list_with_two_names(x):
    first = [0.0, 0.0]
    second = first
    first[0] = x  # second name
    return second


def writes_to_what_it_loops_over(x):
    a = np.ones(2) * x
    for value in a:
        a = a if value > 0 else a + 1
        a[1] = value  # second name


def writes_to_ints_or_floats(x):
    a = np.array([x if x > 0 else 0])
    a[0] = 0.5  # dtype


def passes_a_generator(x):
    return has_a_random_length(x * k for k in range(2))  # pass a list


def gives_an_unknown_option(x):
    return np.sum(np.ones(2) * x, initial=1.0)  # initial


class Vector(NamedTuple):
    size: float

    def __add__(self, other):
        return Vector(self.size + other.size)


def adds_its_own_way(x):
    return Vector(x) + Vector(x)  # operator


@dataclasses.dataclass
class Basket:
    items: list = dataclasses.field(default_factory=list)


def needs_a_factory(x):
    return x if Basket().items else 0  # plain class


@model
def calling(helper):
    x = yield sample("x", Normal(0, 1))
    return helper(x)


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
        (first + i, t.split("# ")[1].strip()) for i, t in enumerate(lines) if "# " in t
    ]
    report = explain(calling(helper))
    assert not report.compiles and report.reason in str(report)
    assert advice in report.reason and report.reason.endswith(f"test_refusals.py line {line}")
    with pytest.raises(CompileError, match="calling does not compile") as caught:
        SMC(calling(helper), engine="compiled")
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
    assert "older `scale`" in explain(calling(helper)).reason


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


def test_a_scipy_distribution_and_a_model_with_no_source():
    @model
    def frozen(dist):
        yield sample("x", dist)

    assert "ppl.distributions" in explain(frozen(stats.gumbel_r())).reason
    exec("def hidden():\n    yield sample('x', Normal(0, 1))", globals(), found := {})
    assert "source" in explain(model(found["hidden"])()).reason
