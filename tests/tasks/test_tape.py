"""Copies through code that is not lowered: right, or refused, and never silently slow."""

import ctypes
import itertools
import random
import runpy
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import integrate, optimize

from ppl import PerformanceWarning, Shared, TapedTask, TaskError, consume, produce, taped_globals
from tests.speed import slow

STEPS_RUN = []
TICKS = itertools.count()


def without_source(source):
    namespace = {
        "produce": produce,
        "taped_globals": taped_globals,
        "random": random,
        "TICKS": TICKS,
    }
    exec(compile(source, "<no source>", "exec"), namespace)
    return namespace["main"]


class Noisy:
    def __add__(self, other):
        return produce(other)

    @property
    def value(self):
        return produce("property")


def test_operators_and_properties_replay_only_from_the_last_turn_of_the_loop():
    def loop():
        total = 0
        for t in itertools.islice(range(10**6), 202):
            STEPS_RUN.append(t)
            total += Noisy() + total
        produce(Noisy().value)

    task = TapedTask(loop)
    for _ in range(200):
        consume(task, 1)
    task.copy()
    STEPS_RUN.clear()
    twin = task.copy()
    assert STEPS_RUN == [199]
    sends = [2, 3, 4, "last"]
    assert (
        [consume(twin, v) for v in sends]
        == [consume(task, v) for v in sends]
        == [201, 204, "property", "last"]
    )


def test_a_helper_that_was_not_foreseen_is_lowered_from_its_next_call():
    class Hidden:
        def __getattr__(self, name):
            return lambda value: emitters[0](value)

    def emit(value):
        globals()["produce"](value)

    def loop():
        for t in range(100):
            STEPS_RUN.append(t)
            Hidden().anything(t)

    emitters = [emit]
    task = TapedTask(loop)
    assert [consume(task) for _ in range(50)] == list(range(50))
    STEPS_RUN.clear()
    twin = task.copy()
    assert STEPS_RUN == [] and list(twin) == list(range(50, 100))


def test_a_function_without_source_warns_once_and_replays_its_inputs():
    main = without_source(
        "def main(xs):\n    settings = taped_globals()\n"
        "    while True: xs.append(produce((sum(map(len, xs)), settings['k'], "
        "taped_globals()['k'])))"
    )
    task = TapedTask(main, [])
    task.taped_globals = {"k": 0}
    consume(task)
    sent = [1]
    consume(task, sent)
    task.taped_globals["k"] = 1
    consume(task, "ab")
    task.taped_globals = {"k": 2}
    with pytest.warns(
        PerformanceWarning, match=r"O\(steps\): main .* source is not available"
    ) as caught:
        twins = [task.copy(), task.copy().copy()]
    assert len(caught) == 1 and caught[0].filename == __file__
    assert [consume(t, "c") for t in (task, *twins)] == [(4, 1, 2)] * 3


def test_a_callback_under_a_builtin_is_right_and_warns():
    def sorts():
        produce(sorted(range(6), key=lambda k: produce(k)))

    task = TapedTask(sorts)
    for step in range(5):
        consume(task, -step)
    with pytest.warns(PerformanceWarning, match="lambda.* native code"):
        twin = task.copy()
    for each in (task, twin):
        assert [consume(each, -5), consume(each, -6)] == [5, [5, 4, 3, 2, 1, 0]]


def test_a_generator_expression_in_a_variable_is_replayed():
    def lazy():
        for value in (k * k for k in range(6)):
            produce(value)

    task = TapedTask(lazy)
    assert [consume(task) for _ in range(4)] == [0, 1, 4, 9]
    with pytest.warns(PerformanceWarning, match="genexpr"):
        assert list(task.copy()) == list(task) == [16, 25]


@pytest.mark.parametrize(
    ("body", "symptom"),
    [
        ("x = random.random(); produce(0); produce(x)", "global generator"),
        ("x = next(TICKS); produce(0); produce(x)", "variable 'x'"),
        ("produce(next(TICKS))", "other values"),
    ],
)
def test_an_unfaithful_replay_is_refused(body, symptom):
    task = TapedTask(without_source(f"def main(): {body}"))
    consume(task)
    with pytest.raises(TaskError, match=symptom):
        task.copy()
    assert not task.done


def test_the_thread_that_a_closed_dask_cluster_leaves_does_not_hide_a_global_draw():
    task = TapedTask(without_source("def main(): random.random(); produce(0); produce(1)"))
    consume(task)
    with ThreadPoolExecutor(1, thread_name_prefix="Dask-Offload") as leftover:
        leftover.submit(int).result()
        with pytest.raises(TaskError, match="global generator"):
            task.copy()


def test_outside_randomness_is_faithful_in_lowered_code():
    def helper():
        x = random.random()
        produce(0)
        produce(x)

    task = TapedTask(lambda: helper())
    consume(task)
    assert list(task.copy()) == list(task)


def test_an_uncopyable_sent_value_stops_only_a_replay(tmp_path):
    task = TapedTask(without_source("def main():\n while True: produce(1)"))
    consume(task)
    with open(tmp_path / "file", "w") as file:
        assert consume(task, file) == 1
    with pytest.raises(TaskError, match="TextIOWrapper"):
        task.copy()


def test_a_class_that_closes_over_the_task_is_copied_by_replay():
    def defines():
        total = 0

        class Adder:
            def add(self):
                nonlocal total
                total += 1

        for _ in range(3):
            Adder().add()
            produce(total)

    task = TapedTask(defines)
    consume(task)
    with pytest.warns(PerformanceWarning, match="class Adder"):
        assert list(task.copy()) == list(task) == [2, 3]


def test_an_edited_file_is_not_trusted(tmp_path):
    path = tmp_path / "edited.py"
    source = (
        "from ppl import produce\ndef main():\n    for t in range(3):\n        produce(t + 1)\n"
    )
    path.write_text(source)
    main = runpy.run_path(str(path))["main"]
    main.__globals__.update(produce=produce)
    path.write_text(source.replace("t + 1", "t - 1"))
    task = TapedTask(main)
    consume(task)
    with pytest.warns(PerformanceWarning, match="changed"):
        assert list(task.copy()) == [2, 3]


def test_a_function_that_reads_its_own_frame_is_left_as_it_is():
    def inspects(a):
        for _ in range(2):
            produce(sorted(locals()))

    task = TapedTask(inspects, 1)
    consume(task)
    with pytest.warns(PerformanceWarning, match="locals"):
        assert list(task.copy()) == [["_", "a"]]


def test_deeply_nested_blocks_fall_back_to_the_tape(tmp_path):
    nest = "".join(" " * depth + "with contextlib.nullcontext():\n" for depth in range(1, 10))
    path = tmp_path / "nested.py"
    path.write_text(
        f"import contextlib\ndef main():\n{nest}{' ' * 10}[produce(k) for k in (1, 2)]\n"
    )
    namespace = {"produce": produce}
    exec(compile(path.read_text(), str(path), "exec"), namespace)
    task = TapedTask(namespace["main"])
    consume(task)
    with warnings.catch_warnings(action="ignore", category=PerformanceWarning):
        assert list(task.copy()) == [2]


def emit_zero(x, *_):
    produce(x)
    return 0.0 * x


def through_ufunc():
    ufunc = np.frompyfunc(emit_zero, 1, 1)
    ufunc([1.0])


def through_ctypes():
    callback = ctypes.pythonapi.PyObject_CallOneArg
    callback(ctypes.py_object(emit_zero), ctypes.py_object(1.0))


@pytest.mark.parametrize(
    "solve",
    [
        lambda: integrate.quad(emit_zero, 0, 1),
        lambda: integrate.odeint(emit_zero, 1.0, [0, 1]),
        lambda: optimize.brentq(emit_zero, -1, 1),
        lambda: np.vectorize(emit_zero, otypes=[float])([1.0]),
        through_ufunc,
        through_ctypes,
    ],
)
def test_produce_beneath_native_code_is_refused(solve):
    with pytest.raises(TaskError, match="beneath native code"):
        list(TapedTask(solve))


def test_produce_beneath_fsolve_is_refused():
    with pytest.raises(TaskError, match="beneath native code"):
        list(TapedTask(lambda: optimize.fsolve(emit_zero, 1.0)))


def test_produce_beneath_a_library_written_in_python_works():
    task = TapedTask(
        lambda: integrate.solve_ivp(lambda t, y: emit_zero(t) - y, (0, 1), [1.0]).success
    )
    assert len(list(task)) > 3 and task.result


def test_a_task_may_run_whole_beneath_native_code():
    total, _ = integrate.quad(lambda x: sum(TapedTask(lambda: Noisy() + x)), 0, 1)
    assert total == pytest.approx(0.5)


NOTEBOOK = """
import warnings
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
warnings.simplefilter("error")
for cell in [
    "import math\\nfrom ppl import *\\ndef emit(x):\\n    produce(math.floor(x))",
    "%time pass\\ndef main():\\n    for t in range(9):\\n        emit(t)\\ntask = TapedTask(main)",
    "[task.consume() for _ in range(7)]; print('rest', list(task.copy()))",
]:
    shell.run_cell(cell, store_history=True).raise_error()
"""


def test_notebook_cells_are_lowered(tmp_path, monkeypatch):
    pytest.importorskip("IPython")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", NOTEBOOK], capture_output=True, text=True)
    assert "rest [7, 8]" in done.stdout, done.stdout + done.stderr


def test_code_given_on_the_command_line_is_lowered():
    code = "from ppl import *\ndef f():\n for t in range(5): produce(t)\n"
    code += "t = TapedTask(f)\nnext(t)\nprint(list(t.copy()))"
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", code], capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("[1, 2, 3, 4]\n", "")


def test_a_replay_repeats_side_effects_on_shared_objects():
    log = []
    task = TapedTask(without_source("def main(log): log.append(1); produce(0)"), Shared(log))
    consume(task)
    with pytest.warns(PerformanceWarning, match="Side effects are repeated"):
        task.copy()
    assert log == [1, 1]


@pytest.mark.parametrize(("wrap", "first"), [(Shared, 7), (lambda settings: settings, 0)])
def test_a_replay_sees_taped_globals_that_were_changed_in_place(wrap, first):
    def reads():
        settings = taped_globals()
        while True:
            Noisy() + None
            produce(settings["k"])

    task, settings = TapedTask(reads), {"k": first}
    task.taped_globals = wrap(settings)
    for _ in range(3):
        consume(task)
        assert task.taped_globals is settings
    settings["k"] = 7
    assert (consume(task.copy()), consume(task), settings) == (7, 7, {"k": 7})


@slow
def test_very_deep_recursion_does_not_crash():
    code = (
        "import sys; from ppl import *; sys.setrecursionlimit(10**5)\n"
        "def f(n): return f(n - 1) if n else produce('bottom')\n"
        "try: print(list(TapedTask(f, 50_000)))\n"
        "except RecursionError: print('refused')"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout in ("['bottom']\n", "refused\n")
