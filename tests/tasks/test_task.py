"""The life of a task: consuming, sending, ending, threads and context variables."""

import contextlib
import contextvars
import copy
import decimal
import gc
import sys
import threading
import traceback
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import greenlet
import numpy as np
import pytest

from ppl import DONE, Shared, TapedTask, TaskError, consume, produce, taped_globals
from tests.speed import slow

LEVEL = contextvars.ContextVar("level", default=0)


def counter(n):
    for t in range(n):
        produce(t)
    return "end"


class Operand:
    def __add__(self, other):
        return produce(other)


def deep_counter(n, log=None):
    try:
        for t in range(n):
            Operand() + t
    finally:
        if log is not None:
            log.append("unwound")


def test_consume_to_the_end():
    task = TapedTask(counter, n=2)
    assert (task.done, task.result) == (False, None)
    assert [consume(task) for _ in range(4)] == [0, 1, DONE, DONE]
    assert (task.done, task.result, task.copy().result) == (True, "end", "end")


@pytest.mark.parametrize("fork", [TapedTask.copy, copy.copy, copy.deepcopy])
def test_each_way_to_copy(fork):
    task = TapedTask(counter, 3)
    unstarted = fork(task)
    consume(task)
    assert (list(fork(task)), list(task), list(unstarted)) == ([1, 2], [1, 2], [0, 1, 2])


def test_nothing_runs_before_the_first_consume():
    log = []
    task = TapedTask(log.append, 1)
    assert log == []
    assert (list(task), log) == ([], [1])


def test_sent_values_reach_produce_and_yield():
    def echo():
        first = produce("ready")
        second = yield first
        return second

    task = TapedTask(echo)
    assert [consume(task), consume(task, ()), consume(task, (1,))] == ["ready", (), DONE]
    assert task.result == (1,)


def test_arguments_are_copies_unless_shared():
    def append(own, shared):
        for t in range(2):
            own.append(t)
            shared.append(t)
            produce(list(own))

    own, shared = [], []
    task = TapedTask(append, own, shared=Shared(shared))
    own.append("later")
    consume(task)
    assert (list(task.copy()), list(task)) == ([[0, 1]], [[0, 1]])
    assert (own, shared) == (["later"], [0, 1, 1])


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: TapedTask(3), TypeError, "needs a function"),
        (lambda: TapedTask(counter, threading.Lock()), TaskError, "argument 1.*lock.*Shared"),
        (lambda: consume(iter([])), TypeError, "needs a TapedTask"),
        (lambda: consume(TapedTask(counter)), TypeError, r"counter\(\) missing 1 required"),
        (lambda: produce(1), TaskError, "outside a task"),
        (taped_globals, TaskError, "outside a task"),
    ],
)
def test_misuse(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_running_task_cannot_be_consumed_or_copied():
    def meddle(box):
        for action in (box[0].consume, box[0].copy, box[0].close):
            with pytest.raises(TaskError, match="running"):
                action()
        produce("fine")

    box = []
    box.append(TapedTask(meddle, Shared(box)))
    assert list(box[0]) == ["fine"]


def fails_in_helper(x):
    produce(x)
    return 1 / x


def calls_failing_helper():
    produce(1 + fails_in_helper(0))


def test_an_exception_keeps_its_type_and_lines_in_a_copy():
    task = TapedTask(calls_failing_helper)
    consume(task)
    twin = task.copy()
    with pytest.raises(ZeroDivisionError) as caught:
        consume(twin)
    last = traceback.extract_tb(caught.tb)[-2:]
    assert [(f.name, f.filename, f.line) for f in last] == [
        ("calls_failing_helper", __file__, "produce(1 + fails_in_helper(0))"),
        ("fails_in_helper", __file__, "return 1 / x"),
    ]
    assert twin.done and consume(twin) is DONE and not task.done


def test_stop_iteration_is_never_taken_for_the_end():
    def runs_dry():
        produce(1)
        next(iter(()))

    with pytest.raises(RuntimeError, match="StopIteration"):
        list(TapedTask(runs_dry))
    task = TapedTask(runs_dry)
    consume(task)
    with pytest.raises(StopIteration):
        consume(task)


def test_greenlet_exit_is_an_exception_like_any_other():
    def leave():
        raise greenlet.GreenletExit

    with pytest.raises(greenlet.GreenletExit):
        consume(TapedTask(leave))


def guarded(log, name):
    try:
        try:
            produce("working")
        finally:
            produce("cleaning")
            log.append(f"inner {name}")
    finally:
        log.append(f"outer {name}")


def test_close_runs_finally_blocks_once_for_each_copy():
    def outer(log):
        try:
            guarded(log, "a")
        finally:
            log.append("root")

    log = []
    with TapedTask(outer, Shared(log)) as task:
        consume(task)
        twin = task.copy()
        assert log == []
    assert log == ["inner a", "outer a", "root"] and task.done
    task.close()
    del twin
    assert log == ["inner a", "outer a", "root"] * 2


def test_an_error_while_closing_reaches_the_caller():
    def faulty():
        try:
            produce(1)
        finally:
            raise KeyError("cleanup")

    task = TapedTask(faulty)
    consume(task)
    with pytest.raises(KeyError):
        task.close()
    assert task.done


def test_a_swallowed_close_is_an_error(suspended_greenlets):
    def stubborn():
        for _ in range(150):
            try:
                Operand() + 1
            except GeneratorExit:
                continue

    task = TapedTask(stubborn)
    consume(task)
    with pytest.raises(TaskError, match="swallow"):
        task.close()
    assert task.done and suspended_greenlets() == 0


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_task_that_swallows_everything_cannot_hang_its_consumer():
    def immortal():
        while True:
            with contextlib.suppress(BaseException):
                Operand() + 1

    task = TapedTask(immortal)
    consume(task)
    with pytest.raises(TaskError, match="swallow"):
        task.close()
    assert list(TapedTask(counter, 2)) == [0, 1]


def test_a_dropped_task_unwinds_and_frees_its_greenlet(suspended_greenlets):
    log = []
    task = TapedTask(deep_counter, 5, Shared(log))
    consume(task)
    assert suspended_greenlets() == 1
    reference = weakref.ref(task)
    del task
    assert (reference(), log, suspended_greenlets()) == (None, ["unwound"], 0)


def test_a_task_that_was_never_made_is_dropped_quietly(monkeypatch):
    unraisable = []
    monkeypatch.setattr(sys, "unraisablehook", unraisable.append)
    with pytest.raises(TypeError, match="function"):
        TapedTask(function=counter)
    assert not unraisable


def test_a_lowered_task_holds_no_greenlet(suspended_greenlets):
    tasks = [TapedTask(counter, 3) for _ in range(20)]
    assert [consume(task) for task in tasks] == [0] * 20
    assert suspended_greenlets() == 0


@slow
def test_the_tape_does_not_grow_with_the_values_sent():
    task = TapedTask(counter, 10**9)
    consume(task)
    tracemalloc.start()
    for step in range(20_000):
        consume(task, [float(step)])
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 200_000


def test_taped_globals_are_set_between_steps_and_copied_with_their_aliases():
    def scaled():
        first = taped_globals()
        while True:
            first["calls"] += 1
            produce((taped_globals()["scale"], first["calls"], first is taped_globals()))

    task = TapedTask(scaled)
    task.taped_globals = {"scale": 1, "calls": 0}
    assert consume(task) == (1, 1, True)
    twin = task.copy()
    twin.taped_globals["scale"] = 2
    task.taped_globals = {"scale": 3}
    assert (consume(twin), consume(task)) == ((2, 2, True), (3, 2, False))


def test_nested_tasks_are_copied_with_their_parent():
    def outer():
        inner = TapedTask(counter, 3)
        for value in inner:
            produce((value, list(inner.copy())))

    task = TapedTask(outer)
    consume(task)
    assert list(task.copy()) == list(task) == [(1, [2]), (2, [])]


def test_a_lowered_task_moves_between_threads():
    task = TapedTask(counter, 3)
    consume(task)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(consume, task).result() == 1
    assert list(task) == [2]


def test_a_task_in_a_greenlet_stays_on_its_thread():
    task = TapedTask(deep_counter, 3)
    consume(task)
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(TaskError, match="thread"):
            pool.submit(consume, task).result()
        assert pool.submit(lambda: list(task.copy())).result() == [1, 2]
    assert list(task) == [1, 2]


def test_tasks_run_in_several_threads_at_once():
    def forked_sum(n):
        task = TapedTask(counter, n)
        return sum(consume(task) + sum(task.copy()) for _ in range(n))

    with ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(forked_sum, [60] * 8))
    assert totals == [sum(sum(range(t, 60)) for t in range(60))] * 8


def test_a_task_follows_the_errstate_of_each_consume():
    def divide():
        while True:
            produce(np.float64(1.0) / 0.0)

    task = TapedTask(divide)
    with np.errstate(all="ignore"):
        assert consume(task) == np.inf
    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        consume(task)


def test_what_a_task_sets_stays_in_it_and_in_its_copies():
    def setter():
        with np.errstate(divide="ignore"):
            produce(None)
            produce((np.geterr()["divide"], LEVEL.get()))
        produce((np.geterr()["divide"], LEVEL.get()))

    task = TapedTask(setter)
    token = LEVEL.set(1)
    consume(task)
    LEVEL.reset(token)
    assert np.geterr()["divide"] == "warn"
    assert consume(TapedTask(lambda: produce(np.geterr()["divide"]))) == "warn"
    assert list(task.copy().copy()) == list(task) == [("ignore", 0), ("warn", 0)]


def test_a_variable_set_by_a_library_does_not_cut_the_task_off():
    def uses_decimal():
        decimal.getcontext()
        while True:
            produce(LEVEL.get())

    task = TapedTask(uses_decimal)
    contextvars.Context().run(consume, task)
    context = contextvars.Context()
    context.run(LEVEL.set, 5)
    assert context.run(consume, task) == 5
