import gc
import math
import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from ppl import (
    SIS,
    SMC,
    DegeneracyError,
    DiagnosticWarning,
    ModelError,
    PerformanceWarning,
    PPLError,
    factor,
    model,
    observe,
    produce,
    record,
    sample,
)
from ppl.distributions import Normal, Uniform
from tests.models import linear, location
from tests.speed import slow


def same(first, second):
    return (
        first.log_evidence == second.log_evidence
        and np.array_equal(first["x"], second["x"])
        and np.array_equal(first.weights, second.weights)
    )


SEEDED = """
import random, sys, numpy as np
from ppl import SMC
from tests.models import linear
random.seed(sys.argv[1]), np.random.seed(int(sys.argv[1]))
before = random.getstate(), str(np.random.get_state())
result = SMC(linear([0.5, 0.1, 0.6]), particles=50, seed=1).run()
assert before == (random.getstate(), str(np.random.get_state()))
print(result.log_evidence, result["x"].tolist())
"""


@slow
def test_one_seed_gives_one_result_whatever_the_global_state(pytestconfig):
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", SEEDED, n],
            env={**os.environ, "PYTHONHASHSEED": n},
            cwd=pytestconfig.rootpath,
        )
        for n in "12"
    }
    assert len(outputs) == 1
    assert not same(*(SMC(linear([0.5]), particles=50, seed=seed).run() for seed in (1, 2)))


def test_stepping_and_copying_end_as_one_run():
    def make():
        return SMC(linear([0.5, 0.1, 0.6]), particles=50, seed=1, ess_threshold=1, watch=["x"])

    whole, sampler = make().run(), make()
    assert (sampler.result().log_evidence, len(sampler.result().ess)) == (0, 0)
    sampler.step()
    early, twin = sampler.result(), sampler.copy()
    assert same(sampler.run(), whole) and same(twin.run(), whole) and same(sampler.run(), whole)
    assert sampler.done and early["x"].shape == (50, 1) and len(early.filtered("x").mean) == 1
    assert early.log_evidence == whole.increments[0] and whole.engine == "tasks"
    assert whole.increments.sum() == pytest.approx(whole.log_evidence) and len(whole.ess) == 3


def test_the_short_and_the_general_way_to_write_a_site_draw_alike():
    @model
    def spelled_out(y):
        prior = Normal(0.0, 1.0)
        x = yield from sample(name="x", dist=prior)
        for value in y:
            yield from observe(Normal(loc=x, scale=1), value)

    assert same(*(SMC(m([1.0, 3]), particles=100, seed=1).run() for m in (location, spelled_out)))


@pytest.mark.filterwarnings("ignore:the effective sample size fell")
def test_the_children_of_one_particle_are_independent():
    @model
    def bottleneck():
        history = [(yield sample("u", Uniform(0, 1)))]
        yield factor(1e6 * history[0])
        history.append((yield sample("x", Normal(0, 1))))
        return history

    result = SMC(bottleneck(), particles=200, seed=1).run()
    assert len(set(result["u"])) == 1 and len(set(result["x"])) == 200
    assert np.array_equal(result.returned, np.c_[result["u"], result["x"]])


class Paused(Normal):
    def log_prob(self, x):
        produce("not a weight")
        return super().log_prob(x)


def test_a_value_produced_by_the_model_is_passed_over(suspended_greenlets):
    @model
    def noisy(y):
        x = yield sample("x", Normal(0.0, 1.0))
        for value in y:
            produce(-50.0)
            yield observe(Paused(x, 1.0), value)

    options = {"particles": 20, "seed": 1, "ess_threshold": 1}
    assert same(SMC(noisy([1.0, 2.0]), **options).run(), SMC(location([1.0, 2.0]), **options).run())
    assert suspended_greenlets() == 0


def test_a_model_without_source_is_right_and_warns_once():
    namespace = {"sample": sample, "observe": observe, "Normal": Normal}
    exec(
        "def m(y):\n x = yield sample('x', Normal(0.0, 1.0))\n for v in y: yield observe(Normal(x, "
        "1.0), v)",
        namespace,
    )
    options, y = {"particles": 20, "seed": 1, "ess_threshold": 1}, [1.0, 2.0, 0.0, 1.0, 2.0]
    with pytest.warns(PerformanceWarning, match="source") as caught:
        result = SMC(model(namespace["m"])(y), **options).run()
    assert len(caught) == 1 and same(result, SMC(location(y), **options).run())


def test_an_error_midway_unwinds_every_particle(suspended_greenlets):
    entered, left = [], []

    @model
    def fails():
        entered.append(1)
        try:
            x = yield sample("x", Normal(0, 1))
            yield observe(Paused(x, 1), 0.0)
            yield observe(Paused(x, {True: 1}[x < 1]), 0.0)
        finally:
            left.append(1)

    sampler = SIS(fails(), particles=50, seed=1)
    with pytest.raises(KeyError) as caught:
        sampler.run()
    assert "at step 1, test_samplers.py line" in caught.value.__notes__[0]
    assert suspended_greenlets() == 0 and len(entered) == len(left) == 50
    assert gc.isenabled() and gc.get_freeze_count() < 5000
    with pytest.raises(PPLError, match=r"stopped .* KeyError"):
        sampler.run()


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_one_bad_weight_names_the_step_and_site(bad):
    @model
    def spoiled():
        u = yield sample("u", Uniform(0, 1))
        yield factor(0.0)
        yield factor(bad if u > 0.9 else 0.0, name=("penalty", 1))

    with pytest.raises(
        ModelError,
        match=r'is (NaN|\+inf).*\n  at step 1, site \("penalty", 1\), test_samplers.py line',
    ):
        SMC(spoiled(), particles=100, seed=1).run()


def test_every_weight_zero_names_the_step_and_site():
    @model
    def impossible():
        x = yield sample("x", Uniform(0, 1))
        yield observe(Uniform(0, x), 5, name="y")

    with pytest.raises(DegeneracyError, match=r'at step 0, site "y", test_samplers.py line'):
        SMC(impossible(), particles=10).run()


def test_a_value_that_is_nan_for_only_some_particles_is_an_error():
    @model
    def computed():
        x = yield sample("x", Normal(0, 1))
        yield observe(Normal(0, 1), x if x > 0 else math.nan)

    with pytest.raises(ModelError, match=r"only some particles.*\n  at step 0"):
        SMC(computed(), particles=20, seed=1).run()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"particles": 0}, ValueError, "particles must be between 1 and"),
        ({"particles": 10**12}, ValueError, "5,000,000"),
        ({"particles": 1e3}, TypeError, "whole number"),
        ({"ess_threshold": 50}, ValueError, "fraction"),
        ({"ess_threshold": math.nan}, ValueError, "fraction"),
        ({"resampler": "sytematic"}, ValueError, 'systematic, stratified.*mean "systematic"'),
        ({"resampler": lambda w, rng: [0], "ess_threshold": 1}, ValueError, "integer indices"),
        ({"resampler": lambda w, rng: [-1] * len(w), "ess_threshold": 1}, ValueError, "from 0 to"),
        ({"engine": "gpu"}, ValueError, "engine must be one of auto, tasks, compiled; got 'gpu'$"),
        ({"engine": "compile"}, ValueError, 'did you mean "compiled"'),
        ({"threads": 0}, ValueError, "threads"),
        ({"watch": "x"}, TypeError, r'watch=\["x"\]'),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        SMC(location([1.0]), **{"particles": 5, **options}).run()


def test_a_misspelt_watch_warns():
    @model
    def records():
        yield record("level", 1.0)

    with pytest.warns(DiagnosticWarning, match='did you mean "level"'):
        SMC(records(), particles=2, watch=["levl"]).run()


def test_progress_is_shown_only_where_it_is_wanted(capsys):
    SMC(location([1.0, 2.0]), particles=2).run()
    assert capsys.readouterr().err == ""
    SMC(location([1.0, 2.0]), particles=2).run(progress=True)
    assert "SMC: 2 steps" in capsys.readouterr().err


@pytest.mark.filterwarnings("error")
def test_draws_in_the_function_around_a_model_are_not_the_models():
    y = np.random.default_rng(0).normal()

    @model
    def inner():
        yield observe(Normal(0.0, 1.0), y)

    def helper():
        return np.random.default_rng().normal()

    @model
    def drawing():
        yield observe(Normal(helper(), 1.0), y)

    assert inner().evaluate().log_likelihood == pytest.approx(Normal(0.0, 1.0).log_prob(y))
    with pytest.warns(DiagnosticWarning, match="numpy.random"):
        drawing().evaluate()


def test_a_model_that_draws_for_itself_is_warned_of():
    from scipy import stats

    generator = np.random.default_rng(0)
    for draw in (lambda: random.random(), lambda: stats.norm.rvs(), generator.random):

        @model
        def leaky(draw):
            yield factor(draw())

        with pytest.warns(DiagnosticWarning, match="leaky draws from") as caught:
            SMC(leaky(draw), particles=3).run()
        assert len(caught) == 1


def test_ctrl_c_that_lands_in_a_finalizer_is_raised_again():
    outcomes = []

    class Lingering:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)
            wait()

    @model
    def slow():
        Lingering()
        wait()
        outcomes.append("the step was not cut short")
        yield factor(0.0)

    def wait():
        for _ in range(2000):
            time.sleep(0.01)

    hook, earlier = sys.unraisablehook, signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            SMC(slow(), particles=1, engine="tasks").run()
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert not outcomes and sys.unraisablehook is hook


ENDLESS = """
from ppl import *
from ppl.distributions import Normal
@model
def endless():
    print("running", flush=True)
    t = 0
    while True:
        t += 1
        yield sample(("x", t), Normal(0, 1))
SMC(endless(), particles=10).run()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="no SIGINT")
@slow
def test_ctrl_c_stops_a_model_that_never_observes():
    command = [
        sys.executable,
        "-c",
        "import signal; signal.signal(2, signal.default_int_handler)" + ENDLESS,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
