"""One table of programs. Each is copied at every step, and every copy must give the remainder."""

import collections
import contextlib
import contextvars
import dataclasses
import enum
import functools
import itertools
import multiprocessing
import pickle
import random
import sys
import threading
import types
import weakref

import numpy as np
import pytest

import ppl
from ppl import Shared, TapedTask, TaskError, consume, produce
from ppl.tasks import _replay

PROGRAMS = []


def gives(*expected):
    return lambda function: (
        PROGRAMS.append(pytest.param(function, list(expected), id=function.__name__)) or function
    )


@gives(0, 1, 2, 3)
def counter_in_containers():
    by_key, in_list, in_array, in_object = {"n": 0}, [0], np.zeros(1), types.SimpleNamespace(n=0)
    aliases = [by_key, in_list, in_array, in_object]
    for _ in range(4):
        assert aliases[0]["n"] == aliases[1][0] == aliases[2][0] == aliases[3].n
        produce(aliases[0]["n"])
        by_key["n"] += 1
        in_list[0] += 1
        in_array += 1
        in_object.n += 1


@gives(0, 1, 2, 3)
def counter_in_nonlocal():
    count = 0

    def bump():
        nonlocal count
        count += 1

    for _ in range(4):
        produce(count)
        bump()


@gives("try", "except", "finally", "outer", True)
def in_each_part_of_try():
    try:
        try:
            produce("try")
            raise KeyError("first")
        except KeyError as error:
            produce("except")
            raise ValueError from error
        finally:
            produce("finally")
    except ValueError as error:
        produce("outer")
        produce(isinstance(error.__cause__, KeyError) and error.__traceback__ is not None)


@gives(0.0, 8.0, 16.0)
def array_views():
    grid = np.zeros((3, 4), order="F")
    row, backward, mirror = grid[1], grid.T[::-1, 1], np.broadcast_to(grid[1], (2, 4))
    for _ in range(3):
        produce(float(mirror[1].sum()))
        row += 1
        backward += 1


@gives(0, 1, 2)
def record_of_a_structured_array():
    table = np.zeros(2, [("a", int), ("b", float)])
    row = table[1]
    for _ in range(3):
        produce(int(table["a"][1]))
        row["a"] += 1


@gives(1, 2, 3)
def array_of_objects():
    items = np.empty(2, object)
    items[0], items[1] = [], []
    tail = items[1:]
    for _ in range(3):
        tail[0].append(None)
        produce(len(items[1]))


@gives(2, 1, 0)
def masked_array():
    values = np.ma.array([1.0, 2.0, 3.0], mask=False)
    for k in range(3):
        values[k] = np.ma.masked
        produce(int(values.count()))


@gives([0], [0, 1], [0, 1, 2])
def bound_methods():
    items = []
    push = functools.partial(items.append)
    for k in range(3):
        push(k)
        produce(items[:])


@gives(("a", 1), ("b", 20), ("c", 30), 300, 200)
def live_dict_iterators():
    table = {"a": 1, "b": 2, "c": 3}
    view = table.values()
    for key, value in table.items():
        produce((key, value))
        table["b"], table["c"] = 20, 30
    table.update(b=200, c=300)
    for value in itertools.islice(reversed(view), 2):
        produce(value)


@gives(0, 1, 2, 3)
def list_that_grows_under_its_iterator():
    queue = [0]
    for item in queue:
        produce(item)
        if item < 3:
            queue.append(item + 1)


@gives((0, 1), (2, 3))
def one_iterator_in_two_loops():
    numbers = iter(range(4))
    for first in numbers:
        for second in numbers:
            produce((first, second))
            break


def squares(n):
    for k in range(n):
        yield k * k


@gives(0, (0, 1), (1, 4), 0, 1, "a", "b")
def generators_as_values():
    source = squares(3)
    produce(next(source))
    for pair in enumerate(source):
        produce(pair)
    waiting = squares(2)
    yield from waiting
    yield from "ab"


@gives(1, 2, 3)
def standard_containers():
    queue, counts, seen = collections.deque(maxlen=5), collections.defaultdict(list), set()
    for k in range(3):
        queue.append(k)
        counts["k"].append(k)
        seen.add(k)
        assert len(queue) == len(seen)
        produce(len(counts["k"]))


@gives(*np.random.default_rng(0).random(3), random.Random(0).random())
def own_random_generators():
    rng, other = np.random.default_rng(0), random.Random(0)
    for _ in range(3):
        produce(rng.random())
    produce(other.random())


@dataclasses.dataclass(slots=True)
class Node:
    value: int
    next: "Node | None" = None


class Mode(enum.Enum):
    ON = 1


IDLE = Node(0)


class Registry:
    default = Node(1)


def is_idle(state):
    return state is IDLE


@gives(None, True, True, True)
def identity_of_globals():
    state, mode, default = globals()["IDLE"], Mode.ON, Registry.default
    produce()
    produce(is_idle(state))
    produce(mode is Mode.ON)
    produce(default is Registry.default)


@gives(None, True)
def cycles():
    ring = Node(0)
    ring.next = Node(1, ring)

    def recursive():
        return recursive

    produce()
    produce(ring.next.next is ring and recursive() is recursive)


def descend(depth):
    return produce("bottom") if depth == 0 else descend(depth - 1)


@gives("bottom", "top")
def recursion():
    descend(30)
    ppl.produce(value="top")


class Machine:
    def __init__(self):
        self.__count = 0

    def __call__(self, *, by):
        self.tick(by)

    def tick(self, by):
        produce(self.__count)
        self.__count += by

    @staticmethod
    def announce():
        from ppl import produce as emit

        emit("static")
        produce("again")


@gives(0, 2, 4, 9)
def methods_callables_and_callbacks():
    machine = Machine()
    steps = {"call": functools.partial(machine, by=2), "tick": lambda: machine.tick(5)}
    for key in ("call", "call", "tick", "tick"):
        steps[key]()


@contextlib.contextmanager
def logged(log):
    log.append("in")
    yield log
    log.append("out")


@gives(["in"], ["in", "out"])
def generator_context_manager():
    with logged([]) as log:
        produce(log[:])
    produce(log)


def passthrough(function):
    @functools.wraps(function)
    def wrapper():
        return function()

    return wrapper


@gives(1, 2, 3)
@passthrough
def decorated_generator():
    yield 1
    produce(2)
    yield 3


@gives(0, 1)
def dead_locals_are_not_copied():
    lock = threading.Lock()
    with lock:
        pass
    for k in range(2):
        produce(k)


def counted(function):
    calls = 0

    @functools.wraps(function)
    def wrapper():
        nonlocal calls
        calls += 1
        return calls

    return wrapper


TICK = counted(is_idle)


@gives(1, 2, 3, True)
def closure_under_wraps():
    own, shared = counted(squares), TICK
    for _ in range(3):
        produce(own())
    produce(shared is TICK)


@gives(0, "a", 1, "b")
def iterators_inside_a_cycle():
    world = types.SimpleNamespace()
    agents = [Node(k, world) for k in range(2)]
    by_name = {name: Node(name, world) for name in "ab"}
    world.turns, world.names = iter(agents), iter(by_name.values())
    while len(agents) == len(by_name) and (agent := next(world.turns, None)):
        produce(agent.value)
        produce(next(world.names).value)


@gives(1, 12, 22, 31)
def ordered_dict_iterators():
    table = collections.OrderedDict(a=1, b=2)
    for _, value in table.items():
        produce(value)
        table["b"] += 10
    for value in reversed(table.values()):
        produce(value)
        table["a"] += 30


@gives(((0,), 0), ((1,), 5))
def flat_iterators():
    values = np.zeros(2)
    for entry in np.ndenumerate(values):
        produce(entry)
        values[1] = 5


@gives(0, 0, 1, 1)
def generators_made_in_a_comprehension():
    processes = [squares(2) for _ in range(2)]
    for process in processes * 2:
        produce(next(process))


class SlottedError(Exception):
    __slots__ = ("code",)


SENTINEL = object()


@gives(None, 7, True)
def exception_slots_and_sentinels():
    error, marker = SlottedError(), SENTINEL
    error.code = 7
    produce()
    produce(error.code)
    produce(marker is SENTINEL)


@pytest.fixture
def no_replay(monkeypatch):
    monkeypatch.setattr(_replay, "play", lambda _: pytest.fail("a copy needed the tape"))


@pytest.mark.parametrize(("function", "expected"), PROGRAMS)
@pytest.mark.parametrize(
    "fork", [TapedTask.copy, lambda task: pickle.loads(pickle.dumps(task))], ids=["copy", "pickle"]
)
def test_every_copy_gives_the_remainder(function, expected, fork, no_replay):
    task = TapedTask(function)
    for step, value in enumerate(expected):
        assert list(fork(task)) == expected[step:]
        assert consume(task) == value
    assert list(fork(task)) == list(task) == []


def test_a_lambda_is_told_from_its_neighbours(no_replay):
    first, second = (lambda: [produce(1), produce(2)]), (lambda: [produce(3), produce(4)])
    for function, rest in ((first, [2]), (second, [4])):
        task = TapedTask(function)
        consume(task)
        assert list(task.copy()) == rest


LOG, LOGS = [], {"a": []}


def test_module_globals_are_shared(no_replay):
    def writer():
        alias = LOG
        LOGS["a"].append(produce())
        alias.append("alias")

    task = TapedTask(writer)
    consume(task)
    consume(task.copy(), "copy")
    consume(task, "original")
    assert (LOG, LOGS) == (["alias", "alias"], {"a": ["copy", "original"]})


def test_the_original_uses_the_real_closure_and_a_copy_has_its_own():
    log = []

    def logs():
        for k in range(2):
            log.append(k)
            produce(len(log))

    task = TapedTask(logs)
    consume(task)
    assert (list(task.copy()), log) == ([2], [0])
    assert (list(task), log) == ([2], [0, 1])


def holds(value):
    view = value[1:]
    produce()
    produce((value, view))


@pytest.mark.parametrize("owns_memory", [True, False])
def test_read_only_arrays_are_shared(owns_memory):
    array = np.arange(5.0).copy() if owns_memory else np.arange(6.0)[1:]
    array.flags.writeable = False
    task = TapedTask(holds, array)
    consume(task)
    value, view = consume(task.copy())
    assert value is array and np.shares_memory(view, array)


def test_views_of_a_shared_array_are_shared():
    array = np.zeros(6)[1:]
    task = TapedTask(holds, Shared(array))
    consume(task)
    consume(task.copy())[1][:] = 1
    assert array.sum() == 4


def test_deepcopy_methods_are_honoured():
    class Handle:
        def __init__(self, generation=0):
            self.lock, self.generation = threading.Lock(), generation

        def __deepcopy__(self, memo):
            return Handle(self.generation + 1)

    def keeps():
        handle = Handle()
        alias = [handle]
        produce()
        produce((handle.generation, alias[0] is handle))

    task = TapedTask(keeps)
    consume(task)
    assert (consume(task.copy()), consume(task)) == ((1, True), (0, True))


def test_a_long_linked_list_is_copied():
    def linked():
        head, pairs = None, ()
        for k in range(5 * sys.getrecursionlimit()):
            head, pairs = Node(k, head), ([k], pairs)
        produce()
        head.value = pairs[0][0] = head.value + pairs[0][0]
        produce(head.value)

    task = TapedTask(linked)
    consume(task)
    assert consume(task.copy()) == consume(task) == 10 * sys.getrecursionlimit() - 2


def test_an_uncopyable_value_is_named_with_its_line(tmp_path):
    def reads(path):
        with open(path) as source:
            for line in source:
                produce(line)
            produce(source.name)

    (tmp_path / "lines").write_text("a\nb\n")
    with TapedTask(reads, tmp_path / "lines") as task:
        consume(task)
        line = reads.__code__.co_firstlineno + 3
        with pytest.raises(
            TaskError, match=rf"variable 'source' of .*reads .*line {line}\).*TextIOWrapper"
        ):
            task.copy()
        assert consume(task) == "b\n"


def test_a_temporary_does_not_outlive_its_statement(tmp_path):
    class Resource:
        def use(self):
            return self

        def __del__(self):
            log.append("dropped")

    def uses():
        Resource().use().use()
        produce(log[:])

    log = []
    assert list(TapedTask(uses)) == [["dropped"]]


def both_remainders(function, *args):
    task = TapedTask(function, *args)
    consume(task)
    return list(task.copy().copy()), list(task)


def test_an_objects_dict_stays_its_own():
    class Attributes(dict):
        def __init__(self):
            self.__dict__ = self

    def counts():
        machine, bag = Machine(), Attributes()
        fields, bag.n = vars(machine), 0
        produce()
        fields["n"] = bag["n"] = 1
        produce((machine.n, bag.n))

    assert both_remainders(counts) == ([(1, 1)], [(1, 1)])


def test_the_parts_of_a_shared_object_are_shared():
    def writes(holder, table):
        kept = holder.kept
        table["sent"].append(produce())
        kept.append(1)

    holder, table = types.SimpleNamespace(kept=[]), {"sent": []}
    both_remainders(writes, Shared(holder), Shared(table))
    assert (holder.kept, table["sent"]) == ([1, 1], [None, None])


def test_what_a_nested_task_shares_with_its_parent_is_copied_with_them():
    def appends(log):
        while True:
            produce(log.append(1))

    def outer():
        log = []
        inner = TapedTask(appends, Shared(log))
        for _ in range(3):
            consume(inner)
            produce(len(log))

    assert both_remainders(outer) == ([2, 3], [2, 3])


def test_the_value_of_a_context_variable_is_copied():
    variable = contextvars.ContextVar("items")

    def appends():
        variable.set([])
        for _ in range(3):
            variable.get().append(1)
            produce(len(variable.get()))

    assert both_remainders(appends) == ([2, 3], [2, 3])


def test_a_cache_made_inside_the_task_is_rebuilt():
    def memoises():
        calls = []

        @functools.cache
        def number(key):
            calls.append(key)
            return len(calls)

        for key in "abac":
            produce(number(key))

    assert both_remainders(memoises) == ([2, 1, 3], [2, 1, 3])


@pytest.mark.parametrize("make", [multiprocessing.Lock, weakref.WeakValueDictionary])
def test_an_uncopyable_value_stops_only_a_copy(make):
    def holds_it():
        held = make()
        while held is not None:
            produce()

    task = TapedTask(holds_it)
    for step in range(600):
        consume(task, step)
    with pytest.raises(TaskError, match="'held'"):
        task.copy()


def test_a_class_is_copied_by_what_it_is_given_after_its_first_copy(monkeypatch):
    class Box:
        pass

    def holding(box):
        attributes = vars(box)
        produce()
        produce((box, vars(box) is attributes))

    task = TapedTask(holding, Box())
    consume(task)
    (first, is_aliased), (second, _) = consume(task.copy()), consume(task.copy())
    assert first is not second and is_aliased
    monkeypatch.setattr(Box, "__deepcopy__", lambda box, memo: box, raising=False)
    assert consume(task.copy())[0] is consume(task.copy())[0]
