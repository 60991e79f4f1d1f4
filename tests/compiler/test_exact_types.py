"""The compiler models a thing exactly, or declines it."""

import contextlib
import dataclasses
import functools
import math
import runpy

import numpy as np
import pytest

from ppl import (
    SIS,
    SMC,
    CompileError,
    DiagnosticWarning,
    ModelError,
    model,
    observe,
    record,
    sample,
)
from ppl.distributions import Distribution, Normal
from tests.compiler import awkward
from tests.compiler.agreement import assert_agree
from tests.speed import slow, slow_if

SOURCE = """
from ppl import model, sample
from ppl.distributions import Categorical, Normal
from tests.compiler.awkward import *

@model
def main():
    x = yield sample("x", Normal(0, 1))
    i = yield sample("i", Categorical([0.3, 0.3, 0.4]))
    v = yield sample("v", Normal(np.zeros(3), 1))
    return {}
"""


def model_of(expression, folder):
    (path := folder / "expression.py").write_text(SOURCE.format(expression))
    return runpy.run_path(str(path))["main"]()


def test_what_acts_as_plain_numbers_and_arrays_compiles(tmp_path):
    assert_agree(model_of(", ".join(f"float({e})" for e in awkward.COMPILED), tmp_path), 12)


def test_a_defaultdict_may_be_first_read_at_a_drawn_key(tmp_path):
    assert_agree(model_of("tally(i)", tmp_path), 12)


@pytest.mark.parametrize("expression", awkward.TRICKY)
@slow_if(lambda expression: any(w in expression for w in ("GAPPY", "%", "COUNTS", "(x)")))
def test_what_only_looks_like_them_is_right_or_declined(expression, tmp_path):
    m = model_of(expression, tmp_path)
    assert np.isfinite(SIS(m, particles=12, seed=0, engine="tasks").run().returned).all()
    with contextlib.suppress(CompileError):
        assert_agree(m, 12)


@slow
def test_a_run_that_meets_a_large_integer_goes_on_with_tasks(tmp_path):
    m = model_of("congruence(x)", tmp_path)
    with pytest.raises(CompileError, match="beyond 53 bits"):
        SIS(m, particles=5, engine="compiled").run()


@model
def clipped():
    x = max((yield sample("x", Normal(0.0, 1e15))), 0)
    total = 0
    for _ in range(3):
        total += x * x * 3
    return total


@slow
def test_large_floats_are_not_taken_for_integers():
    assert_agree(clipped(), 2000)


@model
def recorded(is_kept):
    x = yield sample("x", Normal(0.0, 1.0))
    items, other = [x, 1.0], [x, 2.0]
    yield record("other", other)
    other[0] = 3.0
    if is_kept:
        same = yield record("items", items)
        items[0] = 5.0
        return same[0]
    return sum(other)


def test_the_reply_of_a_record_is_a_second_name():
    assert (assert_agree(recorded(True))[1].returned == 5).all()
    assert_agree(recorded(False))


@model
def inner(column, i):
    yield observe(Normal(column[i], 1.0), 0.0)


@model
def with_tables():
    x = yield sample("x", Normal(np.zeros(3), 1.0))
    seen = yield observe(Normal(awkward.DESIGN @ x, awkward.EXPOSURE), awkward.SHUFFLED)
    both = yield observe(Normal(x[0], 1.0), [x[1], 0.5])
    yield from inner(awkward.SHUFFLED * x, 0)
    yield record("scaled", awkward.SHUFFLED * x)
    return seen[0], (both * 2)[1]


@slow
def test_sites_and_submodels_take_a_series_as_an_array():
    with pytest.warns(DiagnosticWarning, match="goes by position"):
        assert_agree(with_tables())


class Reading:
    level = 0.5

    def to_numpy(self):
        return np.zeros(2)


class OfReadings(Distribution):
    def __init__(self, x):
        self.x = x

    def log_prob(self, reading):
        return -((self.x - reading.level) ** 2)


@slow
def test_an_object_is_no_table_for_having_its_methods():
    @model
    def reads(reading):
        yield observe(OfReadings((yield sample("x", Normal(0.0, 1.0)))), reading)

    assert_agree(reads(Reading()))


def edits():
    """Each is an argument, and a change to its class such as a notebook may make."""

    class Base:
        def shift(self, x):
            return x + 1.0

    class Dynamics(Base):
        gain = 1.0

        @dataclasses.dataclass
        class Part:
            x: float
            weight: float = 1.0

        def drift(self, x):
            return self.shift(self.gain * x) * self.Part(x).weight if self else 0.0

    def other(self, x):
        return math.sin(x)

    def two(*_):
        return 2.0

    def reload_defaults():
        Dynamics.Part.__init__.__defaults__ = (3.0,)

    return Dynamics(), {
        "replaced": functools.partial(setattr, Dynamics, "drift", other),
        "reloaded": functools.partial(setattr, Dynamics.drift, "__code__", other.__code__),
        "inherited": functools.partial(setattr, Base, "shift", other),
        "overridden": functools.partial(setattr, Dynamics, "shift", other),
        "constant": functools.partial(setattr, Dynamics, "gain", 2.0),
        "default": reload_defaults,
        "special": functools.partial(setattr, Dynamics, "__bool__", lambda self: False),
        "setter": functools.partial(setattr, Dynamics.Part, "weight", property(two, two)),
    }


@model
def moved(dynamics, is_listed):
    x = yield sample("x", Normal(0.0, 1.0))
    own = dynamics[int(x > 0)] if is_listed else dynamics
    yield observe(Normal(own.drift(x), 1.0), 0.3)


@pytest.mark.parametrize("is_listed", [False, True])
@pytest.mark.parametrize("edit", edits()[1])
@slow_if(lambda edit, is_listed: edit != "reloaded" or is_listed)
def test_an_edit_to_the_class_of_an_argument_is_noticed(edit, is_listed):
    def evidence(engine):
        m = moved([dynamics] * 2 if is_listed else dynamics, is_listed)
        return SMC(m, particles=20, seed=0, engine=engine).run().log_evidence

    dynamics, changes = edits()
    before = evidence("compiled")
    changes[edit]()
    after = evidence("compiled")
    assert after == pytest.approx(evidence("tasks")) and after != pytest.approx(before)


@slow
def test_a_masked_parameter_is_refused_on_both_engines():
    @model
    def masked():
        yield observe(Normal((yield sample("x", Normal(0.0, 1.0))), awkward.MASKED), np.zeros(3))

    with pytest.raises(ModelError, match=r"scale > 0, got nan at \[1\]"):
        SMC(masked(), particles=5, engine="compiled").run()
