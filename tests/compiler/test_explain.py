import math
import random
import re
import warnings

import pytest
from scipy import optimize

from ppl import explain, model, observe, sample
from ppl.distributions import Normal
from tests.compiler.plain_python import MODELS

SEEN = []


def test_all_obstacles_and_calls_are_listed_with_their_lines():
    @model
    def untidy(y):
        x = yield sample("x", Normal(0, 1))
        print(x)
        root = optimize.brentq(lambda z: z - x, -9, 9)
        jitter = random.random()
        SEEN.append(root)
        yield observe(Normal(root + jitter, 1), y)

    report, first = explain(untidy(0.5)), untidy.__wrapped__.__code__.co_firstlineno
    lines = [int(line) - first for line in re.findall(r"test_explain.py line (\d+)", str(report))]
    assert not report.compiles and "`print`" in report.reason and not SEEN
    assert lines == [3, 5, 6, 4] and "`brentq`" in str(report).splitlines()[-1]


def test_calls_into_python_have_counts_and_costs():
    text = str(explain(MODELS["library_calls"]()))
    count, cost = re.search(
        r"`brentq` at plain_python.py line \d+: (\d+) . ([\d,]+) µs", text
    ).groups()
    assert "32 particles over 6 steps" in text and int(count) == 32 * 6
    assert float(cost.replace(",", "")) > 0


def test_a_heap_is_shown_by_its_names():
    text = str(explain(MODELS["objects"]()))
    assert "has a heap" in text and "herd (in the heap)" in text


@model
def troubled(kind):
    x, n = (yield sample("x", Normal(0, 1))), 1
    for t in range(80):
        n *= 1 + (kind == 1)
        while kind == 2 and x < 99:
            x = math.sin(x)
        yield observe(Normal(x / (kind != 3 or t != 70), math.sqrt(x if kind == 4 else 1)), 0.0)
    return n


@pytest.mark.parametrize(("kind", "words"), [(1, "beyond 64 bits"), (3, "ZeroDivisionError")])
def test_a_model_that_cannot_run_is_not_said_to_compile(kind, words):
    report = explain(troubled(kind))
    assert not report.compiles and words in report.reason and " compiles" not in str(report)


@pytest.mark.parametrize("kind", [0, 2, 4], ids=["sound", "endless", "some fail"])
def test_the_trial_ends_and_forgives_what_a_sampler_may(kind):
    with warnings.catch_warnings(action="error"):
        assert explain(troubled(kind)).compiles
