"""Models on which a careless compiler would differ from Python. Each says what could go wrong."""

import copy
import fractions
import functools
import heapq
import itertools
import math
from collections import defaultdict, deque
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy import integrate, interpolate, optimize

from ppl import model, observe, sample
from ppl.distributions import Normal
from tests.compiler.plain_python import Y, below, noise

COMPILED, REFUSED = {}, {}


def compiled(function):
    COMPILED[function.__name__] = functools.partial(model(function), Y)


def refused(function):
    REFUSED[function.__name__] = functools.partial(model(function), Y)


class Agent:
    def __init__(self, x):
        self.x, self.dead = x, False


def decay(t, x):
    return -0.5 * x


def solve_into(state, x):
    """The `return` within a `try` with a `finally` leaves it to Python."""
    try:
        state[0] = optimize.brentq(lambda r: r**3 + r - x, -9, 9)
        return True
    finally:
        pass


def maybe_drop(alive, x):
    try:
        if x > 1.5 and alive:
            del alive[0]
        return x
    finally:
        pass


CURVE = interpolate.interp1d([-9, 9], [-3, 3])


@dataclass
class Track:
    x: float
    last: float = math.nan


LONG = np.linspace(0, 1, 200)


RATES = {"a": 1.0, "b": 2.0}


def walker(state, sign):
    while state.n < 8:
        state.n += 1
        yield (sign * state.n)


PREY, HUNTER = (Agent(0.0), Agent(1.0))


class Animal:
    def __init__(self, kind):
        self.kind = kind

    def rate(self, r):
        return r * (2.0 if self.kind is PREY else 0.5)


@dataclass(frozen=True)
class Edge:
    a: object
    w: int


def scaled(theta, x):
    return theta["k"] * x


@compiled
def set_loop_writes(y):
    """A loop over a set of objects writes to copies of them."""
    agents = [Agent(0.0), Agent(1.0)]
    sick = {agents[(yield below(2))]}
    for a in sick:
        a.x += 1
    yield observe(Normal(agents[0].x, 1.0), y[0])


@compiled
def nsmallest_writes(y):
    """Objects that a call into Python gives back are copies."""
    agents = []
    for v in y:
        agents.append(Agent((yield noise())))
        for a in heapq.nsmallest(2, agents, key=lambda a: a.x):
            a.x += 1
        yield observe(Normal(agents[0].x, 1.0), v)


@compiled
def permutations_write(y):
    """The same through `itertools.permutations`."""
    agents = []
    for v in y:
        agents.append(Agent((yield noise())))
        for a, _b in itertools.permutations(agents, 2):
            a.x += 0.1
        yield observe(Normal(agents[0].x, 1.0), v)


@compiled
def held_back(y):
    """A write to the original does not reach what Python gave back."""
    a, b = (Agent((yield noise())), Agent(0.0))
    c = heapq.nsmallest(1, [a, b], key=lambda a: a.x)[0]
    a.x += 1
    yield observe(Normal(c.x, 1.0), y[0])


@compiled
def shallow_list(y):
    """`copy.copy` makes a deep copy."""
    a = SimpleNamespace(log=[])
    for v in y:
        b = copy.copy(a)
        b.log.append((yield noise()))
        yield observe(Normal(len(a.log), 3.0), v)


@refused
def old_parts_late(y):
    """Known objects come back as copies if the checked calls gave none of them."""
    agents = [Agent(i / 100) for i in range(100)]
    for v in y:
        k = int((yield noise()) > 1.3)
        for a in heapq.nsmallest(k, agents, key=lambda a: a.x):
            a.dead = True
        yield observe(Normal(agents[0].dead, 1.0), v)


@refused
def mixed_scalar(y):
    """`+` is a sum for bools, and `or` for NumPy's."""
    x = yield sample("x", Normal(0.0, 1.0))
    a = False
    if x > 0:
        a = y[0] * x > 0
    yield observe(Normal(a + a, 3.0), y[0])


@refused
def mask_list(y):
    """`~` on a NumPy bool in a list that began with `False` gives -1 or -2."""
    flags = [False, False]
    for v in y:
        flags.append(v * (yield noise()) > 0)
        flags.append(v * (yield noise()) > 0)
        yield observe(Normal(1.0 if ~flags[-1] else 0.0, 3.0), v)


@refused
def int_float_piecewise(y):
    """`max(0, x)` reaches Python as 0.0 in place of 0."""
    for v in y:
        x = max(0, (yield noise()))
        a = np.piecewise(x, [x < 1, x >= 1], [0.5, 1.5])
        yield observe(Normal(a, 1.0), v)


@refused
def vague_to_python(y):
    """An array that may hold ints or floats reaches Python as floats."""
    x = yield noise()
    a = np.array([max(0, x), 0])
    b = np.insert(a, 1, 0.5)
    yield observe(Normal(b.sum(), 1.0), y[0])


@refused
def format_mixed(y):
    """`%` writes the int 0 as 0.0."""
    labels = []
    for v in y:
        x = max(0, (yield noise()))
        labels.append(f"{x}")
        yield observe(Normal(labels.count("0"), 1.0), v)


@refused
def counts_to_list(y):
    """`str` of a list writes its ints as floats."""
    counts = [0, 0]
    for v in y:
        counts[(yield below(2))] += 0.5 if (yield below(2)) else 1
        yield observe(Normal(len(str(counts)), 3.0), v)


@compiled
def partial_params(y):
    """A `partial` keeps a copy of a dict that is then changed."""
    theta = {"k": 0.0}
    f = functools.partial(scaled, theta)
    theta["k"] = yield noise()
    yield observe(Normal(f(2.0), 1.0), y[0])


@compiled
def partial_heap(y):
    """The same for a list in the heap."""
    xs = []
    for _v in y:
        xs.append((yield noise()))
    f = functools.partial(sum, xs)
    xs.append(1.0)
    yield observe(Normal(f(), 3.0), 0.0)


@compiled
def partial_closure(y):
    """A `partial` of a lambda keeps the old value of a variable."""
    s = 1.0
    f = functools.partial(lambda k: s * k, 0.5)
    for v in y:
        s = yield noise()
        yield observe(Normal(f(), 1.0), v)


@refused
def vectorize_closure(y):
    """The same for `np.vectorize`."""
    s = 1.0
    f = np.vectorize(lambda k: s * k)
    for v in y:
        s = yield noise()
        yield observe(Normal(f(y).sum(), 1.0), v)


@refused
def defaultdict_factory(y):
    """The same for the factory of a `defaultdict`."""
    s = yield noise()
    d = defaultdict(lambda: s)
    for v in y:
        s = yield noise()
        yield observe(Normal(d[(yield below(4))], 1.0), v)


@refused
def deferred_then_mutate(y):
    """A library's object keeps a copy of an array that it would share."""
    k = np.array([0.0, 1.0, 2.0, 3.0])
    h = np.zeros(4)
    h[1] = yield noise()
    f = interpolate.interp1d(k, h, copy=False, assume_sorted=True)
    for v in y:
        h[2] = yield noise()
        yield observe(Normal(float(f(1.5)), 1.0), v)


@refused
def ode_object(y):
    """All particles share one solver, whose methods change it."""
    x = yield noise()
    solver = integrate.ode(decay).set_initial_value([x], 0.0)
    for t, v in enumerate(y):
        yield observe(Normal(solver.integrate(t + 1.0)[0], 1.0), v)


@refused
def ode_known(y):
    """A method that advances a solver is folded as if it were pure."""
    x = yield noise()
    solver = integrate.ode(lambda t, z: -z).set_initial_value([1.0], 0.0)
    for v in y:
        yield observe(Normal(x + solver.integrate(solver.t + 0.5)[0], 1.0), v)


@compiled
def frozenset_of_objects_as_key(y):
    """A frozenset of objects is a new key each time."""
    agents = [Agent((yield noise())), Agent(0.0), Agent(1.0)]
    contacts = defaultdict(int)
    for v in y:
        pair = frozenset((agents[0], agents[1 + (yield below(2))]))
        contacts[pair] += 1
        yield observe(Normal(len(contacts), 1.0), v)


@compiled
def frozen_key(y):
    """So is a frozen dataclass that holds an object."""
    agents = [Agent((yield noise())), Agent(0.0)]
    seen = set()
    for v in y:
        agents[0].x += 1
        seen.add(Edge(agents[(yield below(2))], 1))
        yield observe(Normal(len(seen), 2.0), v)


@compiled
def tuple_key(y):
    """So is a tuple of objects whose length changes."""
    agents = [Agent((yield noise()))]
    seen = set()
    for v in y:
        agents.append(Agent(v))
        seen.add(tuple(a for a in agents if a.x > 0.5))
        yield observe(Normal(len(seen), 2.0), v)


@compiled
def extend_reads_itself(y):
    """`list.extend` runs its generator before it appends anything."""
    path = [(yield noise())]
    path.extend(0.5 * path[-1] for _ in range(3))
    yield observe(Normal(path[-1], 1.0), y[0])
    return path


@compiled
def dedup_extend(y):
    """The same, with a test on the list."""
    x = yield noise()
    seen = [1]
    seen.extend(k for k in (1, 2, 2, 3) if k not in seen)
    yield observe(Normal(x + len(seen), 1.0), y[0])


@compiled
def update_reads_itself(y):
    """The same for `deque.extend`."""
    seen = deque([(yield noise())], maxlen=4)
    for v in y:
        seen.extend(0.5 * seen[-1] for _ in range(2))
        yield observe(Normal(seen[-1], 1.0), v)


@compiled
def dict_update_reads_itself(y):
    """The same for `dict.update`."""
    d = {0: (yield noise()), 1: 0.0, 2: 0.0}
    d.update((k, d[k - 1] + 1) for k in (1, 2))
    yield observe(Normal(d[2], 1.0), y[0])


@refused
def eager_itertools(y):
    """An iterator that Python makes is read to its end before the loop starts."""
    agents = []
    for _v in y:
        agents.append(Agent((yield noise())))
    n = 0
    for _a in itertools.filterfalse(lambda a: a.dead, agents):
        n += 1
        agents[(yield below(len(agents)))].dead = True
    yield observe(Normal(n, 1.0), 3.0)


@refused
def chain_lazy(y):
    """The same for `chain.from_iterable` of a generator expression."""
    groups = [[(yield noise()), 1.0], [2.0], [3.0]]
    level = 0.0
    for x in itertools.chain.from_iterable(g for g in groups if len(g) > level):
        level += 0.75
        yield observe(Normal(x, 2.0), 0.0)


@refused
def zip_longest_grows(y):
    """The same for a list that grows in the loop."""
    queue = [(yield noise())]
    for a, b in itertools.zip_longest(queue, [1.0], fillvalue=0.0):
        if len(queue) < 3:
            queue.append(a + b)
    yield observe(Normal(len(queue), 1.0), y[0])


@compiled
def pairs_of_a_changing_list(y):
    """`pairwise` copies its list first."""
    xs = [(yield noise()), 1.0, 2.0]
    t = 0.0
    for _a, b in itertools.pairwise(xs):
        xs[2] = 5.0
        t += b
    yield observe(Normal(t, 3.0), y[0])


@refused
def zip_two_genexps(y):
    """`zip` of two generator expressions lists them first."""
    s = yield noise()
    for a, b in zip((s * k for k in (1, 2, 3)), (k for k in (1, 2, 3)), strict=False):
        s = a * 0.5 + b
    yield observe(Normal(s, 3.0), y[0])


@refused
def two_generators(y):
    """`zip` of two generators runs one to its end before the other."""
    s = SimpleNamespace(n=(yield below(3)))
    for a, b in zip(walker(s, 1), walker(s, 2), strict=False):
        yield observe(Normal(a + b, 9.0), 1.0)


@refused
def helper_writes_known_array(y):
    """A helper that is left to Python writes to a known array unnoticed."""
    state = np.zeros(2)
    for v in y:
        ok = solve_into(state, (yield noise()))
        yield observe(Normal(state[0] * ok, 1.0), v)


@refused
def nan_to_num(y):
    """The same for a library's function."""
    a = np.array([1.0, np.nan])
    x = yield noise()
    b = np.nan_to_num(a, copy=False, nan=x)
    yield observe(Normal(b[1], 1.0), y[0])


@refused
def helper_rarely_writes_known_list(y):
    """A write to a known list is missed between the checked calls."""
    alive = list(range(100))
    for v in y:
        x = maybe_drop(alive, (yield noise()))
        yield observe(Normal(x + len(alive) - 100, 1.0), v)


@compiled
def identity_of_global(y):
    """Python compares a copy of a global with the global itself."""
    a = Animal(PREY)
    for v in y:
        x = yield noise()
        r = integrate.quad(lambda t: a.rate(t), 0, x)[0]
        yield observe(Normal(r, 1.0), v)


@compiled
def walrus_in_long_comprehension(y):
    """`:=` in a long comprehension does not reach the model's variable."""
    last = 0.0
    kept = [(last := v) for v in LONG if v < 0.5]
    x = yield noise()
    yield observe(Normal(x + last + kept[0], 1.0), y[0])


@refused
def nan_field(y):
    """An object with a NaN field is not equal to itself."""
    tracks = []
    for v in y:
        tracks.append(Track((yield noise())))
        best = max(tracks, key=lambda t: t.x)
        yield observe(Normal(sum(t.x for t in tracks if t != best), 1.0), v)


@refused
def nan_in(y):
    """`count` and `in` do not find `np.nan`."""
    seen = []
    for v in y:
        seen.append(np.nan if (yield below(2)) else v)
        yield observe(Normal(seen.count(np.nan), 1.0), v)


@refused
def sort_nan(y):
    """`sorted` gives another order than Python's if there are NaNs."""
    xs = []
    for _v in y:
        x = yield noise()
        xs.append(x if x > -0.5 else math.nan)
    m = sorted(xs)[2]
    yield observe(Normal(0.0 if m != m else m, 1.0), 0.0)


@compiled
def keys_equal(y):
    """The keys of a known dict become a list, which equals no set."""
    x = yield noise()
    yield observe(Normal(x + (RATES.keys() == {"a", "b"}), 1.0), y[0])


@compiled
def minus_set_string(y):
    """`set.difference` of a string looks for substrings."""
    s = set()
    for v in y:
        s.add(("ab", "a", "c")[(yield below(3))])
        yield observe(Normal(len(s.difference("abc")), 2.0), v)


@refused
def zero_d(y):
    """An array with no axes becomes a number, so `+=` does not reach its other name."""
    x = CURVE((yield noise()))
    for v in y:
        before = x
        x += yield noise()
        yield observe(Normal(x - before, 1.0), v)


@refused
def nested_cache(y):
    """A nested function's cache is not kept, though a list that it reads has changed."""
    p = [1.0]

    @functools.cache
    def f(n):
        return n * p[0]

    for v in y:
        p[0] = yield noise()
        yield observe(Normal(f(2), 1.0), v)


def centre(d):
    names = []
    for c in list(d.columns):
        d[c] = d[c] - d[c].mean()
        names.append(c)
    return len(names)


@compiled
def helper_centres_table(y):
    """A folded helper writes to the model's table; what was read before stays stale."""
    d = pd.DataFrame({"a": y})
    before = d["a"].mean()
    n = centre(d)
    x = yield noise()
    return before, d["a"].mean() + x, n


def loss(r, df, x):
    df["fit"] = df["a"] * r
    return ((df["fit"] - x) ** 2).sum()


@refused
def objective_writes_table(y):
    """A call into Python writes to a table that it is given, and no guard sees it."""
    x = yield noise()
    df = pd.DataFrame({"a": y, "fit": 0.0})
    optimum = optimize.minimize_scalar(loss, args=(df, x))
    yield observe(Normal(df["fit"].iloc[0], 1.0), y[0])
    return optimum.x


@refused
def groupby_then_write(y):
    """A groupby keeps its table, and does not see a later write."""
    x = yield noise()
    df = pd.DataFrame({"g": [0, 0, 0, 1, 1, 1], "v": y})
    groups = df.groupby("g")
    df["v"] = df["v"] * x
    return groups["v"].sum().iloc[0]


@refused
def rolling_then_write(y):
    """So does a window."""
    x = yield noise()
    s = pd.Series(y.copy())
    window = s.rolling(2)
    s.iloc[3] = x
    return window.mean().iloc[3]


@refused
def series_transpose_is_itself(y):
    """`Series.T` is the Series itself, but is taken for a new one."""
    x = yield noise()
    s = pd.Series(y * x)
    v = s.T
    v.iloc[0] = 5.0
    return s.sum()


@refused
def series_without_copy(y):
    """A write to `Series(a, copy=False)` does not reach `a`."""
    x = yield noise()
    a = np.zeros(3)
    a[1] = x
    s = pd.Series(a, copy=False)
    s.iloc[0] = x
    return a[0]


def find(n, x):
    if n == 0:
        raise KeyError
    try:
        return find(n - 1, x) + 1
    except KeyError:
        return x


@refused
def recursion_backtracks(y):
    """A recursion five deep that catches its own error gives a false RecursionError."""
    k = 1 + (yield below(5))
    return find(k, 1.0)


@compiled
def recursion_with_continuation(y):
    """A lambda that is handed down a recursion trips an assertion in the compiler."""
    k = yield below(5)

    def f(n, then):
        if n == 0:
            return then(1.0)
        return f(n - 1, lambda v: then(v * n))

    return f(k, lambda v: v)


@compiled
def unused_fstring_raises(y):
    """An f-string that is not used is dropped, with the error that a `try` would catch."""
    x = yield noise()
    v = None if x > 0 else x
    try:
        label = f"{v:.2f}"  # noqa: F841
        return 1
    except TypeError:
        return 2


@compiled
def raise_argument_has_effect(y):
    """The arguments of a caught `raise` are not evaluated, so their effect is lost."""
    x = yield noise()
    xs = [1.0, 2.0, x]
    try:
        if x < 0:
            raise ValueError(xs.pop())
    except ValueError:
        pass
    return len(xs)


@compiled
def raise_argument_raises(y):
    """The same for an error in them."""
    k = yield below(3)
    try:
        raise ValueError(1 / k)
    except ValueError:
        return 1
    except ZeroDivisionError:
        return 2


@compiled
def fraction_key(y):
    """A Fraction and the number that it equals are two keys."""
    k = yield below(3)
    d = {}
    d[1] = 1
    d[fractions.Fraction(k, 2)] = 2
    return len(d)


@compiled
def comprehension_writes_to_a_set(y):
    """A long comprehension over the data is left to Python, which writes to a copy."""
    seen = set()
    firsts = [k for k in np.arange(200) % 7 if not (k in seen or seen.add(k))]
    yield observe(Normal((yield noise()) + len(seen) + len(firsts), 9.0), y[0])
