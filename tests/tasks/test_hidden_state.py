"""However a task reaches its own objects, a copy reaches the copy's."""

import collections
import copy
import dataclasses
import enum
import functools
import pickle
import types
import weakref

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import integrate
from scipy.sparse.linalg import LinearOperator

from ppl import PerformanceWarning, TapedTask, TaskError, consume, produce


class Agent:
    level = 0.0

    def get(self, *_):
        return self.level


class Careful:
    def __deepcopy__(self, memo):
        twin = memo[id(self)] = Careful()
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin


def holding(holder, **attributes):
    vars(holder).update(attributes)
    return holder


def read_only(array):
    array.flags.writeable = False
    return array


def rebound(agent):
    def get(self):
        return agent.level

    return types.MethodType(get, Agent())


def called(function, t):
    return function(t)


def first(items, _):
    return items[0].level


# How to hold an agent, and how to read its level from that at step t.
WAYS = {
    "lru_cache": (lambda a: functools.lru_cache(a.get), called),
    "cache of a closure": (lambda a: functools.cache(lambda t: a.level), called),
    "cache of a partial": (lambda a: functools.cache(functools.partial(Agent.get, a)), called),
    "cache in a cycle": (lambda a: holding(a, f=functools.cache(a.get)).f, called),
    "frompyfunc": (lambda a: np.frompyfunc(a.get, 1, 1), called),
    "frompyfunc in a cycle": (lambda a: holding(a, f=np.frompyfunc(a.get, 1, 1)).f, called),
    "method of a ufunc": (lambda a: np.frompyfunc(a.get, 2, 1).outer, lambda f, t: f(t, t)),
    "vectorize": (lambda a: np.vectorize(a.get, otypes=[float]), called),
    "partial": (lambda a: functools.partial(a.get, 0), called),
    "built-in method": (lambda a: vars(a).get, lambda f, _: f("level")),
    "function attribute": (lambda a: holding(lambda: 0, a=a), lambda f, _: f.a.level),
    "method of a closure": (rebound, lambda f, _: f()),
    "own deepcopy": (lambda a: holding(Careful(), f=[lambda: a.level]), lambda c, _: c.f[0]()),
    "Series": (lambda a: pd.Series([a]), first),
    "DataFrame": (lambda a: pd.DataFrame({"n": [1], "a": [a]}), lambda d, _: d["a"][0].level),
    "DataFrame in a cycle": (lambda a: holding(a, s=pd.Series([a])).s, first),
    "list in a cell": (lambda a: pd.Series([[a]]), lambda s, _: s[0][0].level),
    "Index": (lambda a: pd.Index([a]), first),
    "index of a Series": (lambda a: pd.Series([1], [a]), lambda s, _: s.index[0].level),
    "columns": (lambda a: pd.DataFrame({a: [1]}), lambda d, _: d.columns[0].level),
    "MultiIndex": (lambda a: pd.MultiIndex([[1], [a]], [[0], [0]]), lambda i, _: i[0][1].level),
    "categories": (lambda a: pd.Series([a], dtype="category"), first),
    "pandas array": (lambda a: pd.array([a], object), first),
    "values of a Series": (lambda a: pd.Series([a]).to_numpy(), first),
    "iloc": (lambda a: pd.Series([a]).iloc, first),
    "attrs": (lambda a: holding(pd.Series([1]), _attrs={0: a}), lambda s, _: s.attrs[0].level),
    "DataArray": (lambda a: xr.DataArray(np.array([a.get])), lambda x, _: x.item()()),
    "coordinate": (lambda a: xr.Dataset(coords={"a": [a]}), lambda x, _: x.a.item().level),
    "masked array": (lambda a: np.ma.array([a, a], mask=[0, 1]), first),
    "read-only array": (lambda a: read_only(np.array([a]))[:], first),
    "structured array": (lambda a: np.array([(a, 1)], "O,i8")[0], first),
    "record": (lambda a: np.array([(a, 1)], "O,i8")[0].copy(), first),
    "operator": (lambda a: LinearOperator((1, 1), lambda v: v * a.level), lambda m, _: m([1])[0]),
    "solver": (lambda a: integrate.RK45(a.get, 0, [0.0], 1), lambda s, t: s.fun(t, s.y)),
}  # fmt: skip


def rising(hold, read):
    held = hold(agent := Agent())
    for t in range(4):
        agent.level += 1
        produce(float(read(held, t)))


@pytest.mark.parametrize("way", WAYS)
def test_a_copy_reads_its_own_agent(way):
    task = TapedTask(rising, *WAYS[way])
    assert (consume(task), consume(task)) == (1, 2)
    twin = task.copy()
    assert list(task) == list(twin.copy()) == list(twin) == [3, 4]


@pytest.mark.parametrize("way", [weakref.ref, weakref.proxy, lambda a: weakref.WeakMethod(a.get)])
def test_a_weak_reference_is_refused(way):
    consume(task := TapedTask(rising, way, lambda *_: 0))
    with pytest.raises(TaskError, match=r"'held' .* holds a weakref"):
        task.copy()


def remembering(options):
    seen = []
    number = functools.lru_cache(**options)(lambda *a, **k: seen.append(a) or [len(seen)])
    for _ in range(2):
        for args, named in [((1,), {}), ((1.0,), {}), ((), {}), ((1,), {"b": 2, "c": ()})]:
            (entry := number(*args, **named)).append(0)
            produce((entry[0], len(entry), number(((1, 2),))[0]))


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("maxsize", [None, 0, 2, 3, 128])
def test_a_cache_keeps_its_entries_and_their_order(maxsize, typed):
    options = {"maxsize": maxsize, "typed": typed}
    whole, task = list(TapedTask(remembering, options)), TapedTask(remembering, options)
    for step in range(1, len(whole)):
        consume(task)
        assert list(task.copy()) == list(pickle.loads(pickle.dumps(task))) == whole[step:]


@functools.cache
def squared(x):
    return x * x


def test_a_cache_or_a_ufunc_of_a_module_is_shared():
    def holds(things):
        produce()
        produce(things)

    consume(task := TapedTask(holds, things := [squared, np.exp, Agent]))
    assert consume(task.copy()) == things


def with_class_attribute():
    class Total:
        level = 0

    for _ in range(4):
        Total.level += 1
        produce(Total.level)


def with_class_list():
    class Member:
        everyone = []  # noqa: RUF012

        def __init__(self):
            self.everyone.append(self)

    for _ in range(4):
        produce(len(Member().everyone))


def counter_from_a_factory():
    count = 0

    class Counter:
        def next(self):
            nonlocal count
            count += 1
            return count

    return Counter()


def with_factory():
    counter = counter_from_a_factory()
    for _ in range(4):
        produce(counter.next())


@pytest.mark.parametrize("function", [with_class_attribute, with_class_list, with_factory])
def test_a_class_with_a_state_is_made_again(function):
    task = TapedTask(function)
    assert [consume(task) for _ in range(3)] == [1, 2, 3]
    with pytest.warns(PerformanceWarning, match="has a state of its own"):
        twin = task.copy()
    assert list(task) == list(twin) == [4]


def test_a_class_with_no_state_needs_no_replay():
    def with_records():
        @dataclasses.dataclass
        class Record:
            levels: list = dataclasses.field(default_factory=list)
            step: int = 1

            def rise(self):
                self.step += 0
                self.levels.append(self.step)

        class Colour(enum.Enum):
            RED = 1

        own = collections.namedtuple("Pair", "record colour")(Record(), Colour.RED)
        for _ in range(5):
            own.record.rise()
            produce(len(own.record.levels) * Colour.RED.value)

    task = TapedTask(with_records)
    assert [consume(task) for _ in range(4)] == [1, 2, 3, 4]
    assert list(task.copy()) == list(task) == [5]


ABSOLUTE = functools.cache(abs)


def test_a_global_cache_under_another_name_is_shared():
    def holds():
        own = ABSOLUTE
        produce()
        produce(own is ABSOLUTE)

    (task := TapedTask(holds)).consume()
    assert task.copy().consume()
