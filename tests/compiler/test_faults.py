"""Compiled code raises what Python would, on the user's line, and otherwise says that it cannot."""

import math
import traceback

import numpy as np
import pytest

from ppl import (
    SMC,
    CompileError,
    DegeneracyError,
    ModelError,
    PerformanceWarning,
    factor,
    model,
    observe,
    sample,
)
from ppl.distributions import Bernoulli, DiscreteUniform, Normal
from ppl.engines import _choice
from tests.compiler.agreement import assert_same

Y = np.linspace(-1, 1, 6)


@model
def faulty(y, mistake):
    """One program for all the mistakes. A few particles make one, at the fourth step."""
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(0, 1))
        k = yield sample(("k", t), DiscreteUniform(0, 9))
        if t == 3 and k == 7:
            if mistake == 0:
                x = y[k]
            elif mistake == 1:
                x = 1 / (k - 7)
            elif mistake == 2:
                x = k % (k - 7)
            elif mistake == 3:
                x = math.exp(1000 + x)
            elif mistake == 4:
                x = math.log(-abs(x))
            elif mistake == 5:
                x = (1e200 + x) ** 2
            elif mistake == 6:
                x = int(x * math.inf)
            elif mistake == 7:
                yield sample("bad", Normal(x, -0.3))
            elif mistake == 8:
                x = later  # noqa: F821
            elif mistake == 9:
                raise LookupError("mine")
            elif mistake == 10:
                assert x > 100
            elif mistake == 11:
                x = x + None
            elif mistake == 12:
                x, _ = y
        yield observe(Normal(x, 1), y[t])
    later = 0.0
    return later


@model
def unnamed_in_a_loop(y):
    for value in y:
        x = yield sample("x", Normal(0, 1))
        yield observe(Normal(x, 1), value)


@model
def past_the_end(y):
    x = yield sample("x", Normal(0, 1))
    for t in range(len(y)):
        yield observe(Normal(x, 1), y[t + 1])


@model
def weighted(bad):
    x = yield sample("x", Normal(0, 1))
    yield factor(0.0)
    yield factor(bad if x > -1 or bad < 0 else 0.0, name="w")


@model
def sometimes_nan(y):
    x = yield sample("x", Normal(0, 1))
    yield observe(Normal(0, 1), y[0] if x > 0 else math.nan)


@model
def random_slice(y, weights):
    k = yield sample("k", DiscreteUniform(0, 2))
    return y[:k] @ weights


@model
def narrowing():
    counts = np.array([1, 2, 3])
    counts[:2] += yield sample("x", Normal(0, 1))


CASES = {
    "shapes that differ by far": random_slice(Y, np.zeros(5_000_000)),
    "a float added to ints": narrowing(),
    **{f"mistake {n}": faulty(Y, n) for n in range(13)},
    "a repeated name": unnamed_in_a_loop(Y),
    "an index that is the same for all": past_the_end(Y),
    "a NaN weight": weighted(math.nan),
    "an infinite weight": weighted(math.inf),
    "no weight left": weighted(-math.inf),
    "a NaN for some": sometimes_nan(Y),
    "an unused name": faulty(Y, -1).condition({"xx": 0.0}),
    "too few values": faulty(Y, -1).fix({"x": [0.0, 1.0]}),
}


def failure(m, engine):
    with pytest.raises(Exception) as caught:
        SMC(m, particles=60, seed=0, engine=engine).run()
    frames = [f for f in traceback.extract_tb(caught.tb) if f.filename == __file__]
    notes = getattr(caught.value, "__notes__", [])
    return caught.type, str(caught.value), notes, frames[-1].lineno


@pytest.mark.parametrize("case", CASES)
def test_the_error_is_the_one_that_tasks_give(case):
    expected = failure(CASES[case], "tasks")
    assert failure(CASES[case], "compiled") == expected
    assert case != "no weight left" or expected[0] is DegeneracyError


def test_a_repeat_that_the_sample_of_paths_misses_is_found_on_reading():
    @model
    def late_repeat(steps):
        for t in range(steps):
            yield sample(("x", min(t, steps - 2)), Normal(0, 1))
            yield factor(0.0)

    result = SMC(late_repeat(150), particles=5, engine="compiled").run()
    with pytest.raises(ModelError, match=r'\("x", 148\) is used twice(.|\n)*line'):
        result.mean("x")


@model
def growing(y):
    big = 1
    for t in range(len(y)):
        big *= 10**5 + (yield sample(("b", t), Bernoulli(0.5)))
        yield observe(Normal(math.log(big) % 1, 1), y[t])
    return math.log(big)


def test_an_integer_beyond_64_bits_is_never_wrapped(monkeypatch):
    with pytest.raises(CompileError, match=r"beyond 64 bits(.|\n)*test_faults.py line \d+"):
        SMC(growing(Y), particles=30, seed=0, engine="compiled").run()
    monkeypatch.setattr(_choice, "TINY_JOB_STATEMENTS", 100)
    monkeypatch.setattr("ppl.engines._tasks.engine.LARGE_JOB_STEPS", 1)
    options = {"particles": 30, "seed": 0, "ess_threshold": 1}
    with pytest.warns(PerformanceWarning, match="beyond 64 bits") as caught:
        result = SMC(growing(Y), **options).run()
    expected = SMC(growing(Y), engine="tasks", **options).run()
    assert len(caught) == 1 and result.engine == "tasks"
    assert_same(result.increments, expected.increments)
    assert_same(result.returned, expected.returned)


def test_numpy_divides_by_zero_as_it_does_in_python():
    @model
    def ratio(y):
        x = yield sample("x", Normal(0, 1))
        return x / y[0]

    assert np.isinf(SMC(ratio(np.zeros(1)), particles=5, engine="compiled").run().returned).all()
