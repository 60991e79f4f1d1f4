"""Processes that are killed while they save: 16 times for each kind of sampler."""

import os
import random
import select
import signal
import subprocess
import sys
import time

import pytest

import ppl
from tests.resuming import SAMPLERS, assert_identical, make
from tests.speed import slow

KILLS, ON_TASKS = 16, ("SIS", "SMC-no-history", "SMC2-static", "BackwardSmoother-scheduled")
# It forks a victim for each line that it reads, which spares each the seconds of a start. The
# victim saves at every step, says how far it has saved, and starts again when it is done.
VICTIMS = """
import os, signal, sys, warnings
import ppl
from tests.resuming import make

signal.signal(signal.SIGINT, signal.default_int_handler)
warnings.simplefilter("ignore")
name, engine, path = sys.argv[1:]
fresh, m = make(name, engine, threads=1)
fresh.copy().run()

def save(sampler, target, save=type(fresh).save):
    save(sampler, target)
    os.write(1, b"saved %d\\n" % sampler._state.position)

def copy_of_the_run():
    (twin := fresh.copy())._run_id = fresh._run_id
    return twin

type(fresh).save = save
while sys.stdin.readline():
    if victim := os.fork():
        print("ended", os.waitstatus_to_exitcode(os.waitpid(victim, 0)[1]), flush=True)
        continue
    print("running", os.getpid(), flush=True)
    while True:
        if (sampler := ppl.load(path, m) if os.path.exists(path) else None) and sampler.done:
            os.write(1, b"saved 0\\n")
            os.remove(path)
        else:
            (sampler or copy_of_the_run()).run(autosave=path, autosave_seconds=0)
"""


def line_from(process):
    assert select.select([process.stdout], [], [], 120)[0], "it hangs"
    word, number = process.stdout.readline().split()
    return word.decode(), int(number)


@slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends signals")
@pytest.mark.filterwarnings("ignore::ppl.DiagnosticWarning")
@pytest.mark.parametrize("name", SAMPLERS)
def test_a_kill_loses_nothing(name, tmp_path):
    engine = "tasks" if name in ON_TASKS else "compiled"
    (sampler, m), path = make(name, engine, threads=1), tmp_path / "run.ppl"
    whole, moments = sampler.run(), random.Random(0)
    command = [sys.executable, "-c", VICTIMS, name, engine, path]
    with subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as own:
        for ending in [signal.SIGKILL] * KILLS + [signal.SIGINT]:
            own.stdin.write(b"\n")
            (_, victim), (word, saved) = line_from(own), line_from(own)
            time.sleep(moments.uniform(0.0, 0.05))
            os.kill(victim, ending)
            while (said := line_from(own))[0] == word:
                saved = said[1]
            assert said == ("ended", -ending)
            if saved or path.exists():
                resumed = ppl.load(path, m)
                assert resumed._state.position >= saved
                assert_identical(resumed.run(), whole)
    if path.exists():  # The next save clears away what the kills have left.
        ppl.load(path, m).save(path)
        assert os.listdir(tmp_path) == [path.name]
