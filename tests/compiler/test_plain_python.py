"""Models with heaps, recursion and calls into Python agree with tasks."""

import math

import pytest
from scipy import optimize

from ppl import SMC, CompileError, PPLError, model, record, sample
from ppl.distributions import Normal
from tests.compiler.agreement import assert_agree, assert_native
from tests.compiler.pitfalls import COMPILED, REFUSED
from tests.compiler.plain_python import MODELS
from tests.speed import slow, slow_if

QUICK = "objects", "library_calls", "recursion_that_diverges"


@pytest.mark.parametrize("name", MODELS)
@slow_if(lambda name: name not in QUICK)
def test_the_engines_agree(name):
    assert_agree(MODELS[name]())


@pytest.mark.parametrize("name", ["ragged_arrays", "arrays_in_containers"])
def test_arrays_of_changing_length_need_no_python(name):
    assert_native(MODELS[name]())


@pytest.mark.parametrize("name", COMPILED)
@slow_if(lambda name: name != "nsmallest_writes")
def test_a_pitfall_is_avoided(name):
    assert_agree(COMPILED[name]())


@pytest.mark.parametrize("name", REFUSED)
@slow_if(lambda name: name.startswith(("nan_", "sort", "old", "mixed", "helper_rarely")))
def test_a_pitfall_is_refused_on_its_line(name):
    with pytest.raises(CompileError, match=r"pitfalls.py line \d+"):
        SMC(REFUSED[name](), particles=40, seed=0, engine="compiled").run()


class Settings:
    cut = 9.0


SHIFT = 0.0


def clipped(x):
    return optimize.brentq(lambda z: z - min(x, Settings.cut) - SHIFT, -20, 20)


@slow
def test_a_global_that_changes_before_a_result_is_read(monkeypatch):
    @model
    def reading():
        yield record("z", clipped((yield sample("x", Normal(0.0, 1.0)))))

    first, second = (SMC(reading(), particles=50, seed=0, engine="compiled").run() for _ in "ab")
    monkeypatch.setitem(globals(), "SHIFT", 1.0)
    assert first["z"] == pytest.approx(first["x"])
    monkeypatch.setattr(Settings, "cut", 1.5)
    with pytest.raises(PPLError, match=r"`Settings.cut` has changed"):
        second["z"]


def test_a_call_that_always_fails_ends_a_loop_that_all_share():
    @model
    def hopeless(y):
        x = yield sample("x", Normal(0.0, 1.0))
        for seen in y:
            x += optimize.brentq(math.exp, x, seen)
        return x

    with pytest.raises(ValueError, match="different signs"):
        SMC(hopeless([1.0, 2.0]), particles=3, engine="compiled").run()
