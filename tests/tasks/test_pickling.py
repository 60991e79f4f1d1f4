import pickle
import subprocess
import sys
import threading

import cloudpickle
import numpy as np
import pytest

from ppl import TapedTask, TaskError, consume, produce
from tests.speed import slow_if

SIMULATOR = """
import numpy as np
from ppl import *

class Operand:
    def __add__(self, other): return produce(other)

def step(view):
    view += 1
    produce(float(view.base.sum()))

def main(table, deep):
    state = np.zeros(3)
    for _ in range(4):
        step(state[1:])
        if deep: Operand() + table.flags.writeable

def started(deep):
    table = np.ones(2)
    table.flags.writeable = False
    task = TapedTask(main, table, deep)
    consume(task), consume(task)
    return task
"""
LOAD = "import pickle, sys; print(list(pickle.load(open(sys.argv[1], 'rb'))))"


def python(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize(
    ("deep", "rest"), [(False, "[6.0, 8.0]"), (True, "[4.0, False, 6.0, False, 8.0, False]")]
)
@slow_if(lambda deep: not deep)
def test_a_task_resumes_in_another_process(tmp_path, deep, rest):
    (tmp_path / "simulator.py").write_text(SIMULATOR)
    python(
        "-c",
        f"import pickle, simulator; pickle.dump(simulator.started({deep}), open('task', 'wb'))",
        cwd=tmp_path,
    )
    assert python("-c", LOAD, "task", cwd=tmp_path) == rest


def test_cloudpickle_carries_a_script_to_a_process_without_its_source(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        SIMULATOR + "import cloudpickle\ncloudpickle.dump(started(False), open('task', 'wb'))"
    )
    python("script.py", cwd=tmp_path)
    script.unlink()
    assert python("-c", LOAD, "task", cwd=tmp_path) == "[6.0, 8.0]"


def test_closures_and_local_classes():
    class Box:
        total = 0

    def main(scale):
        box = Box()

        def add():
            box.total += scale

        for _ in range(3):
            add()
            produce(box.total)

    task = TapedTask(main, 2)
    consume(task)
    assert list(pickle.loads(cloudpickle.dumps(task))) == list(task) == [4, 6]


def holds_a_lock():
    lock = threading.Lock()
    produce()
    lock.acquire()


def inside_errstate():
    with np.errstate(all="ignore"):
        produce()


@pytest.mark.parametrize(
    ("function", "message"), [(holds_a_lock, "'lock'"), (inside_errstate, "context variable")]
)
def test_what_cannot_be_pickled_is_named(function, message):
    task = TapedTask(function)
    consume(task)
    with pytest.raises(TaskError, match=message):
        pickle.dumps(task)
    assert list(task) == []
