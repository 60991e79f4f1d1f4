"""Chains and islands give the same result wherever they run."""

import concurrent.futures
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import traceback
import warnings

import numpy as np
import pytest
from distributed import Client, LocalCluster

import ppl
from ppl import IslandSMC, model, observe, sample
from ppl.distributions import Normal
from ppl.running import _workers
from tests.resuming import Y, assert_identical, drifting, engines, make, unbroken
from tests.smc import worker_settings
from tests.speed import slow, slow_if

spread = pytest.mark.parametrize(
    "name", ["PMMH", "ParticleGibbs", "NUTS", "MaximumLikelihood", "IslandSMC"]
)
# Dask leaves sockets and threads to the collector.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)


@pytest.fixture(scope="module")
def processes():
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(2, context) as pool:
        yield pool


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None}
    with warnings.catch_warnings(action="ignore"):
        with (
            LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as local,
            Client(local) as client,
        ):
            yield client
        gc.collect()  # Or what Dask leaves could give its warnings in some later test.


@pytest.fixture
def threads():
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        yield pool


@pytest.fixture(params=["threads", "processes", "cluster"])
def executor(request):
    return request.getfixturevalue(request.param)


@engines
@spread
@slow_if(lambda name, engine: engine == "tasks" and name != "IslandSMC")
@slow_if(lambda name, executor: name not in ("PMMH", "IslandSMC") and executor == "cluster")
def test_the_result_does_not_depend_on_the_executor(name, engine, executor, tmp_path):
    sampler, m = make(name, engine, y := Y * 2 if name == "IslandSMC" else Y[:3])
    whole, halfway = unbroken(name, engine, len(y)), sampler.copy()
    assert_identical(sampler.run(executor=executor), whole)
    for _ in range(6):
        halfway.step()
    halfway.save(path := tmp_path / "run.ppl")
    assert_identical(ppl.load(path, m).run(executor=executor, autosave=path), whole)
    assert_identical(ppl.load(path, m).result(), whole)


@model
def lagged(y):
    """Its state holds an address in the data, which means nothing in another process."""
    x, before = 0.0, y[0]
    for t, row in enumerate(y):
        x = yield sample(("x", t), Normal(0.5 * x + before[0], 1.0))
        yield observe(Normal(x, 1.0), row[1])
        before = row


def test_a_state_that_points_into_the_data_travels(processes):
    m = lagged(np.sin(np.arange(60.0)).reshape(30, 2))
    sampler = IslandSMC(m, particles=5, seed=1, engine="compiled")
    assert_identical(sampler.copy().run(executor=processes), sampler.run())


class Oddity(Exception):
    def __init__(self, a, b):
        super().__init__(f"{a} and {b}")


@model
def brittle(y, is_odd):
    drift = yield sample("drift", Normal(0.0, 1.0))
    for value in y:
        yield observe(Normal(drift, 1.0), value)
    if is_odd:
        raise Oddity(1, 2)
    return y[len(y)]


@engines
def test_an_error_on_a_worker_comes_with_its_traceback(engine, executor):
    sampler = IslandSMC(brittle(Y, False), particles=5, seed=1, engine=engine)
    with pytest.raises(IndexError) as caught:
        sampler.run(executor=executor)
    text = "".join(traceback.format_exception(caught.value))
    assert "in brittle\n    return y[len(y)]" in text and "at step 12" in text
    assert not sampler.done and sampler.result().weights.shape == (20,)


def test_an_error_keeps_its_class_and_leaves_it_as_it_was(processes):
    method = Oddity.__init__
    with pytest.raises(Oddity, match="1 and 2"):
        IslandSMC(brittle(Y, True), particles=5).run(executor=processes)
    assert Oddity.__init__ is method


@model
def locked():
    yield observe(Normal(0.0, 1.0), 0.0)
    raise ValueError(threading.Lock())


def test_an_error_that_cannot_be_pickled_is_described(processes):
    with pytest.raises(ppl.PPLError, match="a worker raised ValueError: <unlocked") as caught:
        IslandSMC(locked(), particles=5).run(executor=processes)
    assert "raise ValueError(threading.Lock())" in str(caught.value.__cause__)


@model
def configured(y):
    for t, value in enumerate(y):
        x = yield sample(("x", t), Normal(0.0, 1.0))
        yield observe(Normal(x, worker_settings.NOISE), value)


@engines
def test_workers_get_a_module_as_it_is_here(engine, processes, monkeypatch):
    monkeypatch.setattr(worker_settings, "NOISE", 3.0)
    sampler = IslandSMC(configured(Y), particles=5, seed=1, engine=engine)
    assert_identical(sampler.copy().run(executor=processes), sampler.run())


def test_a_constant_that_changed_after_compiling_is_refused(processes, monkeypatch):
    sampler = IslandSMC(configured(Y), particles=5, engine="compiled")
    monkeypatch.setattr(worker_settings, "NOISE", 3.0)
    with pytest.raises(ppl.PPLError, match=r"`worker_settings\.NOISE` in the model has another"):
        sampler.run(executor=processes)


def test_a_warning_on_the_workers_is_given_once(executor):
    with pytest.warns(ppl.DiagnosticWarning, match="1 observed value is missing") as caught:
        IslandSMC(drifting([*Y, None]), particles=5).run(executor=executor)
    assert sum(w.category is ppl.DiagnosticWarning for w in caught) == 1


def test_other_samplers_say_that_they_do_not_use_one(threads):
    with pytest.warns(ppl.PerformanceWarning, match="SMC makes no use of an executor"):
        assert make("SMC", "tasks")[0].run(executor=threads).engine == "tasks"


def before_batch(monkeypatch, number, action):
    call, batches = _workers.Workers.call, []

    def counted(*arguments):
        batches.append(1)
        if len(batches) == number:
            action()
        return call(*arguments)

    monkeypatch.setattr(_workers.Workers, "call", counted)
    return batches


@spread
@pytest.mark.parametrize("error", [KeyboardInterrupt, concurrent.futures.BrokenExecutor])
@slow_if(lambda error, executor: error is KeyboardInterrupt and executor != "threads")
def test_a_stop_keeps_the_work_of_the_workers(name, error, executor, monkeypatch, tmp_path):
    def interrupt():
        raise error

    sampler, m = make(name, "compiled", Y * 2)
    whole = unbroken(name, "compiled", 2 * len(Y))
    before_batch(monkeypatch, 3, interrupt)
    with pytest.raises(error):
        sampler.run(executor=executor, autosave=tmp_path / "run.ppl")
    resumed = ppl.load(tmp_path / "run.ppl", m)
    assert resumed._state.position == sampler._state.position > 2
    assert_identical(resumed.run(), whole)
    assert_identical(sampler.run(executor=executor), whole)


def test_islands_stay_on_their_dask_workers(cluster, monkeypatch):
    arrivals, unpack = [], _workers._Part.open
    monkeypatch.setattr(_workers._Part, "open", lambda *a: arrivals.append(1) or unpack(*a))
    batches = before_batch(monkeypatch, 0, None)
    sampler = IslandSMC(drifting(Y * 10), islands=2, particles=5000, seed=1, engine="compiled")
    sampler.run(executor=cluster)
    assert len(batches) > 3 and len(arrivals) == 2


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGKILL")
@pytest.mark.parametrize("name", ["IslandSMC", "PMMH"])
@slow
def test_a_cluster_that_loses_a_worker_gives_the_same_result(name, cluster, monkeypatch):
    cluster.wait_for_workers(2)
    sampler, _ = make(name, "compiled", Y * 3)
    whole, before = sampler.copy().run(), cluster.run(os.getpid)
    batches = before_batch(monkeypatch, 3, lambda: os.kill(before[min(before)], signal.SIGKILL))
    assert_identical(sampler.run(executor=cluster), whole)
    assert len(batches) >= 3 and before[min(before)] not in cluster.run(os.getpid).values()


NOTEBOOK = '''
import concurrent.futures, dataclasses, math, multiprocessing, os, sys
import numpy as np
from IPython import InteractiveShell

CELL = """
import ppl
from helpers import shrink
from ppl.distributions import Distribution, Normal

SCALE = 0.5

class Logistic(Distribution):
    def __init__(self, loc):
        self.loc = loc
    def log_prob(self, x):
        return self.loc - x - 2 * math.log1p(math.exp(self.loc - x))

@ppl.model
def move(x, t, scale=SCALE):
    return (yield ppl.sample(("x", t), Normal(shrink(x), scale)))

@ppl.model
def level(y):
    x = yield ppl.sample("start", Normal(0, 1))
    for t in range(len(y)):
        x = yield from move(x, t)
        yield ppl.observe(Logistic(x), y[t])
"""

if __name__ == "__main__":
    folder = sys.argv[1]
    pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    pool.submit(int).result()
    sys.path.append(folder)
    cells = InteractiveShell(user_ns={"math": math})
    cells.run_cell(CELL).raise_error()
    ppl, m = cells.user_ns["ppl"], cells.user_ns["level"](np.sin(np.arange(15)))
    for engine in ("compiled", "tasks"):
        sampler = ppl.IslandSMC(m, particles=20, seed=1, engine=engine)
        here = sampler.copy().run()
        if os.path.exists(folder + "/helpers.py"):
            os.remove(folder + "/helpers.py")
        there = sampler.run(executor=pool)
        print(there.engine, np.array_equal(here["x"], there["x"]))
    pool.shutdown()
'''


@slow
def test_a_model_from_a_notebook_runs_on_workers_that_lack_its_source(tmp_path):
    (folder := tmp_path / "own").mkdir()
    (folder / "helpers.py").write_text("def shrink(x):\n    return 0.9 * x\n")
    (script := tmp_path / "notebook.py").write_text(NOTEBOOK)
    command = [sys.executable, "-W", "error::UserWarning", script, folder]
    environment = os.environ | {"IPYTHONDIR": str(tmp_path)}
    outcome = subprocess.run(command, capture_output=True, text=True, timeout=200, env=environment)
    assert outcome.stdout.split() == ["compiled", "True", "tasks", "True"], outcome.stderr
