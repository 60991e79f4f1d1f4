"""Models with heaps, recursion and calls into Python agree with tasks."""

import math

import numpy as np
import pytest
from scipy import optimize

from ppl import SMC, CompileError, PPLError, model, record, sample
from ppl.distributions import Normal
from tests.compiler.agreement import assert_agree, assert_native
from tests.compiler.pitfalls import COMPILED, REFUSED
from tests.compiler.plain_python import MODELS
from tests.speed import slow, slow_if

QUICK = "objects", "library_calls"


@pytest.mark.parametrize("name", MODELS)
@slow_if(lambda name: name not in QUICK)
def test_the_engines_agree(name):
    assert_agree(MODELS[name]())


@pytest.mark.parametrize("name", ["ragged_arrays", "arrays_in_containers"])
def test_arrays_of_changing_length_need_no_python(name):
    assert_native(MODELS[name]())


@pytest.mark.parametrize("name", COMPILED)
@slow
def test_a_pitfall_is_avoided(name):
    assert_agree(COMPILED[name]())


@pytest.mark.parametrize("name", REFUSED)
@slow_if(lambda name: not name.startswith(("ode", "zip", "format", "groupby", "vectorize")))
def test_a_pitfall_is_refused_on_its_line(name):
    with pytest.raises(CompileError, match=r"pitfalls.py line \d+"):
        SMC(REFUSED[name](), particles=40, seed=0, engine="compiled").run()


class Settings:
    _cut = 9.0


SHIFT = 0.0


def gap(z, x):
    return z - min(x, Settings._cut) - SHIFT


GAPS, VECTORISED = {"plain": gap}, np.vectorize(gap)


@pytest.mark.parametrize("f", [gap, VECTORISED, lambda z, x: GAPS["plain"](z, x)])
@slow
def test_a_global_that_changes_before_a_result_is_read(f, monkeypatch):
    @model
    def reading():
        x = yield sample("x", Normal(0.0, 1.0))
        yield record("z", optimize.brentq(f, -20, 20, args=(x,)))

    first, second = (SMC(reading(), particles=50, seed=0, engine="compiled").run() for _ in "ab")
    monkeypatch.setitem(globals(), "SHIFT", 1.0)
    assert first["z"] == pytest.approx(first["x"])
    monkeypatch.setattr(Settings, "_cut", 1.5)
    with pytest.raises(PPLError, match=r"`Settings._cut` has changed"):
        second["z"]


def drop_outliers(items):
    dropped = [item for item in list(items) if item > 5 and items.remove(item) is None]
    return len(dropped)


@slow
def test_new_data_are_checked_anew():
    @model
    def cleaning(y, start):
        means, items = np.zeros(3), sorted(y)
        means[start:][:] = yield sample("x", Normal(0.0, 1.0))
        return means.sum(), len(items), drop_outliers(items), len(items)

    for arguments in (([1.0, 2.0], 3), ([1.0, 2.0], 1), ([1.0, 9.0], 1)):
        assert_agree(cleaning(*arguments))


def test_a_call_that_always_fails_ends_a_loop_that_all_share():
    @model
    def hopeless(y):
        x = yield sample("x", Normal(0.0, 1.0))
        for seen in y:
            x += optimize.brentq(math.exp, x, seen)
        return x

    with pytest.raises(ValueError, match="different signs"):
        SMC(hopeless([1.0, 2.0]), particles=3, engine="compiled").run()
