"""Chains and islands side by side in one process."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from ppl import PMMH, SMC, DiagnosticWarning, IslandSMC, ParticleGibbs, PerformanceWarning
from ppl.errors import _warn
from ppl.modeling import _shared_writes
from ppl.numerics import thread_budget
from ppl.running import _threaded
from tests.smc.exact import SERIES, autoregression

CHAINS = {"params": ["a"], "particles": 30, "draws": 20, "warmup": 20, "chains": 3}


@pytest.mark.filterwarnings("ignore::ppl.DiagnosticWarning")
@pytest.mark.parametrize(
    ("kind", "options"), [(PMMH, CHAINS), (ParticleGibbs, CHAINS), (IslandSMC, {"islands": 5})]
)
def test_threads_change_no_bit(kind, options, monkeypatch):
    def run(threads):
        m = autoregression(SERIES)
        return kind(m, seed=0, engine="compiled", threads=threads, **options).run()

    alone, batches = run(1), []
    monkeypatch.setattr(
        _threaded.ThreadedJobs, "_uses_threads", lambda _: batches.append(1) or True
    )
    together = run(4)
    assert batches
    assert alone.log_evidence == together.log_evidence
    assert all(alone[name].tobytes() == together[name].tobytes() for name in ("a", "x"))


def test_jobs_share_the_threads_and_report_in_their_order():
    second_is_done = threading.Event()

    def first():
        assert second_is_done.wait(30)
        _warn("first", DiagnosticWarning)
        raise KeyError(thread_budget.threads)

    def second():
        _warn("second", DiagnosticWarning)
        second_is_done.set()
        raise IndexError

    with pytest.warns(DiagnosticWarning) as caught, pytest.raises(KeyError, match="3"):
        _threaded._side_by_side([first, second], 6)
    assert [str(warning.message) for warning in caught] == ["first"]
    assert thread_budget.threads is None


SCRIPT = """
import os, signal, sys, warnings
import ppl
from ppl.distributions import Normal
from ppl.running import _threaded

signal.signal(signal.SIGINT, signal.default_int_handler)
warnings.simplefilter("ignore")
_threaded.ThreadedJobs._uses_threads = lambda _: True

@ppl.model
def walk(steps, limit):
    x = 0.0
    for t in range(steps):
        x = yield ppl.sample(("x", t), Normal(x, 1.0))
        while abs(x) < limit:
            x = x / 2
        yield ppl.observe(Normal(x, 1.0), 0.0)

def evidence():
    big = ppl.SMC(walk(30, 0.0), particles=50_000, seed=0, threads=3)
    islands = ppl.IslandSMC(walk(30, 0.0), seed=0, threads=3)
    return big.run().log_evidence, islands.run().log_evidence

before = evidence()
if not (child := os.fork()):
    os._exit(evidence() != before)
print(os.waitpid(child, 0)[1], flush=True)
try:
    sampler = ppl.IslandSMC(walk(30, 100.0), seed=0, threads=3)
    print("running", flush=True)
    sampler.run()
except KeyboardInterrupt:
    print(evidence() == before, flush=True)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="forks, and sends SIGINT")
def test_a_forked_child_has_its_own_team_and_ctrl_c_stops_every_thread(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen(
        [sys.executable, script],
        stdout=subprocess.PIPE,
        text=True,
    ) as child:
        try:
            assert [child.stdout.readline() for _ in range(2)] == ["0\n", "running\n"]
            time.sleep(0.5)
            os.kill(child.pid, signal.SIGINT)
            assert child.communicate(timeout=60)[0] == "True\n" and not child.returncode
        finally:
            child.kill()


def test_the_warning_of_tasks_is_not_lost_with_a_job_that_is_dropped(monkeypatch):
    monkeypatch.setattr("ppl.engines._tasks.engine.LARGE_JOB_STEPS", 1)
    engine = SMC(autoregression(SERIES), particles=2, engine="tasks")._intact().engine
    engine.warn_if_large("of a reason")
    has_stepped = threading.Event()

    def failing():
        assert has_stepped.wait(30)
        raise KeyError

    def stepping():
        engine.start(2, 0).advance()
        has_stepped.set()

    with pytest.raises(KeyError):
        _threaded._side_by_side([failing, stepping], 2)
    with pytest.warns(PerformanceWarning, match="because of a reason"):
        stepping()


def test_a_watch_for_shared_writes_may_begin_while_another_is_being_set_up(monkeypatch):
    writes, m = _shared_writes.SharedWrites(), autoregression(SERIES)
    with contextlib.ExitStack() as other:

        def cut_in(*_):
            monkeypatch.setattr(_shared_writes, "_may_change", lambda *_: True)
            other.enter_context(writes.watching(m))
            return True

        monkeypatch.setattr(_shared_writes, "_may_change", cut_in)
        with writes.watching(m):
            assert writes._watched
    assert not writes.seen
