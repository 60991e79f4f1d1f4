"""The choice of engine, threads, plug-ins, reuse of programs, and what can be seen of them."""

import copy
import logging
import os
import pickle
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from ppl import (
    SIS,
    SMC,
    Accumulator,
    CompileError,
    LogLikelihood,
    PerformanceWarning,
    TemperedLikelihood,
    explain,
    model,
    observe,
    sample,
)
from ppl.compiler import _translation
from ppl.distributions import Normal
from ppl.engines._compiled import runner
from ppl.native import _machine
from ppl.particles import _ancestry
from tests.compiler.agreement import assert_agree, assert_same
from tests.compiler.test_language import Y, jumps, tracking, wandering
from tests.models import linear, linear_posterior, location

SHIFT, settings = 0.0, SimpleNamespace(noise=SimpleNamespace(scale=1.0))
WEIGHTS = np.array([1.0, 2.0])


def test_auto_goes_by_the_size_of_the_job():
    sizes = [(100, 6), (10, 100), (100, 300), (300, 600), (50_000, 1)]
    engines = [SMC(location(np.zeros(t)), particles=n).result().engine for n, t in sizes]
    assert engines == ["tasks", "tasks", "compiled", "compiled", "compiled"]


def test_auto_counts_the_work_on_arrays_and_in_loops_with_no_site():
    @model
    def regression(X, y, turns):
        beta = yield sample("beta", Normal(np.zeros(X.shape[1]), 1.0))
        for _ in range(turns):
            beta = 0.999 * beta
        yield observe(Normal(X @ beta, 1.0), y)

    def engine(rows, columns, turns):
        m = regression(np.ones((rows, columns)), np.zeros(rows), turns)
        return SMC(m, particles=20).result().engine

    assert [engine(20, 9, 1), engine(1000, 50, 1), engine(20, 9, 10**4)] == [
        "tasks",
        "compiled",
        "compiled",
    ]


def test_auto_counts_the_work_on_the_data_that_each_task_would_repeat():
    @model
    def centred(y):
        yield observe(Normal((yield sample("mu", Normal(0.0, 1.0))), 1.0), np.median(y))

    engines = [SMC(centred(np.zeros(size)), particles=100).result().engine for size in (10, 10**5)]
    assert engines == ["tasks", "compiled"]


def test_auto_knows_that_scipys_distributions_are_slow_on_tasks():
    @model
    def frozen():
        yield observe(stats.norm((yield sample("mu", stats.norm(0.0, 1.0))), 1.0), 0.5)

    assert [SMC(frozen(), particles=n).result().engine for n in (5, 100)] == ["tasks", "compiled"]


def test_auto_compiles_a_loop_of_unknown_length():
    @model
    def counting(end):
        t = 0
        while t < end:
            t += 1
        yield observe(Normal(t, 1), 0.0)

    assert SMC(counting(10**9), particles=2).result().engine == "compiled"


def test_auto_warns_once_when_a_large_job_does_not_compile(monkeypatch):
    @model
    def listing(y):
        for t in range(len(y)):
            print(end="")
            yield observe(Normal((yield sample(("x", t), Normal(0, 1))), 1), y[t])

    monkeypatch.setattr("ppl.engines._tasks.engine.LARGE_JOB_STEPS", 200)
    assert SMC(listing(Y), particles=20).run().engine == "tasks"
    with pytest.warns(PerformanceWarning, match=r"`record`(.|\n)*test_engine.py line") as caught:
        assert SMC(listing(Y), particles=100).run().engine == "tasks"
    assert len(caught) == 1 and caught[0].filename == __file__


@pytest.mark.parametrize("make", [jumps, wandering])
@pytest.mark.filterwarnings("ignore:particles that were resampled together")
def test_threads_and_the_way_of_stepping_change_nothing(make, monkeypatch, eager_teams):
    results = [
        SMC(make(Y), particles=3001, seed=1, engine="compiled", threads=n).run() for n in (1, 2, 5)
    ]
    stepped = SMC(make(Y), particles=3001, seed=1, engine="compiled", threads=1)
    while not stepped.done:
        stepped.step()
        stepped = stepped.copy()
    monkeypatch.setattr(runner, "_FUEL", 100)
    monkeypatch.setattr(_ancestry, "_SMALL", 0)
    starved = SMC(make(Y), particles=3001, seed=1, engine="compiled", threads=1).run()
    for other in (*results[1:], stepped.result(), starved):
        assert other.increments.tolist() == results[0].increments.tolist()
        np.testing.assert_equal(other.returned, results[0].returned)


def test_a_large_run_matches_the_kalman_filter():
    result, exact = (
        SMC(linear(Y, noise=1.0), particles=200_000, seed=0).run(),
        linear_posterior(Y, 1.0),
    )
    # The standard errors, from replicates, are below 0.003.
    assert result.log_evidence == pytest.approx(exact.log_evidence, abs=0.012)
    assert result.mean("x") == pytest.approx(exact.smoothed_mean.ravel(), abs=0.012)


class Robust(LogLikelihood):
    def __init__(self, floor):
        self.floor = floor

    def score(self, site):
        if site.dist is None or site.name == ("y", 2) or not isinstance(site.dist, Normal):
            return site.log_prob
        return np.logaddexp(site.log_prob, self.floor - site.dist.scale * abs(site.value))


class Worst(Accumulator):
    name, low = "worst", 0.0

    def on_observe(self, site):
        self.low = min(self.low, site.log_prob)
        return self

    def result(self):
        return self.low


@pytest.mark.parametrize("likelihood", [Robust(-2.0), TemperedLikelihood(0.3)])
def test_plug_ins(likelihood):
    plugins = [Worst(), likelihood, "pointwise_log_likelihood"]
    tasks, compiled = assert_agree(linear(Y), accumulators=plugins)
    for name in ("worst", "pointwise_log_likelihood"):
        assert_same(tasks.accumulated(name), compiled.accumulated(name))
    with pytest.raises(KeyError, match="worst"):
        compiled.accumulated("wurst")


def make_model(gain):
    @model
    def configured(y, rate=1):
        x = yield sample("x", Normal(SHIFT, settings.noise.scale))
        for value in y:
            if rate > 2:
                x = x / 2
            yield observe(Normal(gain * x * WEIGHTS[int(x > 0)], rate), value)

    return configured


def test_new_data_and_constants_never_recompile_and_are_never_stale(monkeypatch):
    assert_agree(make_model(1.0)(Y))
    monkeypatch.setattr(_translation, "_translate", lambda *_: pytest.fail("translated again"))
    monkeypatch.setattr(_machine, "_compile", lambda *_: pytest.fail("compiled again"))
    assert_agree(make_model(-2.0)(Y[:1], rate=3))
    assert_agree(make_model(1.0)(Y[:0]))
    monkeypatch.setitem(globals(), "SHIFT", 4.0)
    monkeypatch.setattr(settings.noise, "scale", 0.1)
    monkeypatch.setitem(globals(), "WEIGHTS", weights := np.array([3.0, 0.5]))
    tasks, _ = assert_agree(make_model(1.0)(np.tile(Y, 3)[::2]))
    result = SMC(make_model(1.0)(np.tile(Y, 3)[::2]), particles=40, seed=0, engine="compiled").run()
    weights[:] = 0.0
    assert_same(result.accumulated("log_likelihood"), tasks.accumulated("log_likelihood"))


def test_a_helper_that_is_defined_anew_is_used():
    @model
    def uses_helper():
        return helper((yield sample("x", Normal(0, 1))))

    for helper in (lambda x: x, lambda x: x > 0, abs):  # noqa: B007 (the model reads it)
        assert_agree(uses_helper())


def test_a_class_attribute_that_is_set_anew_is_used():
    class Settings:
        scale = 1.0

        @classmethod
        def noise(cls):
            return cls.scale

    @model
    def uses_class():
        yield sample("x", Normal(0, Settings().noise()))

    for Settings.scale in (1.0, 100.0):
        assert_agree(uses_class())


def test_a_result_can_be_pickled():
    result = SMC(jumps(Y), engine="compiled", accumulators=[Worst()]).run()
    twin = pickle.loads(pickle.dumps(copy.deepcopy(result)))
    for read in (
        lambda r: r["jump"],
        lambda r: r.mean("x"),
        lambda r: r.returned,
        lambda r: r.accumulated("worst"),
    ):
        np.testing.assert_equal(read(twin), read(result))


def test_an_absurd_state_is_refused_at_once():
    @model
    def wide(size):
        v = yield sample("v", Normal(np.zeros(size), 1))
        yield observe(Normal(0, 1), 0.0)
        return v

    with pytest.raises(ValueError, match="fewer particles"):
        SMC(wide(10_000), particles=1_000_000)
    assert "100,000 elements" in explain(wide(200_000)).reason


def test_explain_shows_the_state():
    assert str(explain(linear(Y))).splitlines()[1:3] == [
        "  kept per particle: x (float)",
        "  shared by all: t (int)",
    ]
    report = explain(tracking(Y.reshape(3, 2), np.eye(4), np.eye(2, 4)))
    assert report.compiles and report.reason is None and "s (float[4])" in str(report)
    assert "different places" in str(explain(wandering(Y)))


def test_stages_are_logged_and_dumped(monkeypatch, tmp_path, caplog):
    @model
    def inspected(y):
        level = yield sample("level", Normal(0, 1))
        yield observe(Normal(level, 1), y)

    monkeypatch.setenv("PPL_DEBUG", "1")
    monkeypatch.setenv("PPL_DUMP_DIR", str(tmp_path / "new"))
    with caplog.at_level(logging.NOTSET, "ppl"):  # It restores the level afterwards.
        assert_agree(inspected(0.5))
    files = [path for path in sorted((tmp_path / "new").iterdir()) if "inspected" in path.name]
    stages = [re.fullmatch(r"\d+-inspected-(.*)\.\w+", path.name)[1] for path in files]
    assert stages == [
        "task-source",
        "task-lowered",
        "source",
        "staged",
        "lowered",
        "types",
        "generated",
        "llvm",
    ]
    assert all("level" in path.read_text() for path in files[:-1])
    assert all(re.search(rf"inspected: {stage} in [\d.]+ ms", caplog.text) for stage in stages)


@pytest.mark.parametrize("part", ["ppl.compiler._program.generate", "ppl.native.machine_code"])
def test_an_internal_failure_leaves_a_report(part, monkeypatch, tmp_path):
    @model
    def unlucky():
        yield sample("x", Normal(0, 1))

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(_translation, "_remembered", {})
    monkeypatch.setattr(part, lambda *_: 1 / 0)
    with pytest.raises(CompileError, match="bug in ppl") as caught:
        SIS(unlucky(), engine="compiled")
    report = Path(re.search(r"attach (\S+)", str(caught.value))[1]).read_text()
    assert "ZeroDivisionError" in report and "def unlucky" in report and "--- lowered" in report


ENDLESS = """
import signal
import numpy as np
import ppl
from ppl.distributions import Normal

signal.signal(signal.SIGINT, signal.default_int_handler)

@ppl.model
def endless(inside_a_step):
    x = yield ppl.sample("x", Normal(0, 1))
    while x < 100:
        x = x / 2
        if not inside_a_step:
            yield ppl.factor(0.0)

@ppl.model
def multiplying(matrix):
    x = np.zeros(len(matrix)) + (yield ppl.sample("x", Normal(0, 1)))
    for _ in range(10**6):
        x = matrix @ x
    yield ppl.factor(x[0])

ppl.SMC(endless(False), particles=10, engine="compiled").step()
jobs = [(endless(False), 1000), (endless(True), 10), (endless(True), 50_000)]
for m, particles in [*jobs, (multiplying(np.eye(1000)), 1)]:
    try:
        sampler = ppl.SMC(m, particles=particles, engine="compiled")
        print("running", flush=True)
        sampler.run()
    except KeyboardInterrupt:
        print("stopped", flush=True)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_stops_even_an_endless_step(tmp_path):
    (script := tmp_path / "endless.py").write_text(ENDLESS)
    with subprocess.Popen(
        [sys.executable, script],
        stdout=subprocess.PIPE,
        text=True,
    ) as child:
        try:
            for _ in range(4):
                assert child.stdout.readline() == "running\n"
                time.sleep(0.5)
                os.kill(child.pid, signal.SIGINT)
                assert child.stdout.readline() == "stopped\n"
        finally:
            child.kill()
