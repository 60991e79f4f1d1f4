"""Classes, tables and helpers that look like plain numbers and arrays, or nearly so."""

import collections
import dataclasses
import enum
import functools
import math
from typing import NamedTuple

import numpy as np
import pandas as pd

EXPOSURE = pd.Series([0.5, 1.5, 1.0])
SHUFFLED = pd.Series([0.25, 0.5, 1.0], index=[2, 0, 1])
GAPPY = pd.Series([1.0, np.nan, 0.5])
DESIGN = pd.DataFrame({"a": [1.0, 0.5, 0.0], "b": [0.0, 1.0, 0.5], "c": [0.25, 0.0, 1.0]})
RECORDS = DESIGN.to_records(index=False)
MASKED = np.ma.array([1.0, 9.0, 0.5], mask=[False, True, False])
MIXED, HUGE_AND_SMALL = [1, 0.5, 3], [0.5, 2**60 + 1, 3]
STAMPS = 1_700_000_000_000_000_000 + np.array([1, 101, 251])


class Point(NamedTuple):
    x: float
    y: float = 0.5

    @property
    def size(self):
        return abs(self.x) + abs(self.y)

    def __add__(self, other):
        return Point(self.x + other, self.y)

    def __rmul__(self, other):
        return self.x * other


class Interval(NamedTuple):
    low: float
    high: float

    def __contains__(self, value):
        return self.low <= value <= self.high

    def __bool__(self):
        return self.low < self.high

    def __eq__(self, other):
        return self.low == other[0]


class Stubborn(Interval):
    def _replace(self, **changes):
        return self


class Backwards(Point):
    def __iter__(self):
        return iter((self.y, self.x))


class Doubled(Point):
    x = property(lambda self: 2 * self[0])


class Drift:
    rate = 0.5

    def __init__(self, level):
        self.level = level

    def __call__(self, x):
        return self.level + self.step(x)

    def step(self, x):
        return self.rate * x


class Damped(Drift):
    rate = 0.25

    def step(self, x):
        return math.tanh(super().step(x))


@dataclasses.dataclass(frozen=True)
class Holder:
    items: object
    scale: float = 2.0


@dataclasses.dataclass
class Floored:
    level: float

    def __setattr__(self, name, value):
        object.__setattr__(self, name, max(value, 0.0))


class Absolute:
    def __set__(self, owner, value):
        vars(owner)["level"] = abs(value)


class Unsigned(Drift):
    level = Absolute()


@dataclasses.dataclass
class UnsignedRecord:
    level: float


UnsignedRecord.level = Absolute()


class Obliging(Drift):
    def __getattr__(self, name):
        return 7.0


class Scaling(Drift):
    def __getattribute__(self, name):
        return 2 * object.__getattribute__(self, name)


class FromOne(list):
    def __getitem__(self, index):
        return super().__getitem__(index - 1)


class Tagged(list):
    tag = "rates"


class Evens(list):
    def __contains__(self, value):
        return value % 2 == 0


class Lenient(dict):
    def __getitem__(self, key):
        return 2 * super().__getitem__(key)


class Halving(functools.partial):
    def __call__(self, *args):
        return super().__call__(*args) / 2


class Level(enum.IntEnum):
    LOW = 1


class Positive(type):
    def __instancecheck__(cls, value):
        return value > 0


class PositiveNumber(metaclass=Positive):
    pass


class Exporting:
    def to_numpy(self):
        return np.zeros(3)

    def __mul__(self, other):
        return np.ones(3)


ONE_BASED, TAGGED, EVENS = FromOne([0.1, 0.2, 0.3]), Tagged([0.1, 0.2, 0.3]), Evens([1])
ROWS, TABLES = [ONE_BASED, FromOne([0.4, 0.5, 0.6])], [Lenient(a=0.1), Lenient(a=0.2)]
POINTS, COUNTS = [Backwards(0.1, 0.2), Backwards(0.3, 0.4)], collections.Counter({0: 2})
MASKED_ROWS, HALF_SINE, EXPORTING = [MASKED, MASKED], Halving(math.sin), Exporting()


@functools.wraps(np.exp)
def capped_exp(x):
    return min(math.exp(x), 1.0)


def mean(items):
    return items


def through_a_helper(x):
    items = [x, 1.0]
    same = mean(items)
    items[0] = 5.0
    return same[0]


def through_max(x):
    items = [x, 1.0]
    same = max(items, [-9.0, 0.0])
    items[0] = 5.0
    return same[0]


def in_place(x):
    series = EXPOSURE * x
    same = series
    series += 1.0
    return same[0]


def into_its_like(x):
    array = np.zeros_like(np.array([max(x, 0), 0]))
    array[0] = x
    return array[0]


def tally(i):
    counts = collections.defaultdict(int)
    counts[i] += 1
    return counts[0]


def congruence(x):
    state = 0.5 if x > 9 else 12345
    for _ in range(4):
        state = (state * 1103515245 + 12345) % 2**31
    return state / 2**31


def gaps(x):
    last = total = 0.0
    for t in range(3):
        total += (STAMPS[t] - last) * (t > 0)
        last = STAMPS[t]
    return total / 250 + x


def first_of_two(pair):
    first, _ = pair
    return first


# Each is a float, given a float `x`, a whole number `i` from 0 to 2, and an array `v` of three.
COMPILED = [
    "(EXPOSURE * v).sum()",
    "(x * EXPOSURE + v)[i]",
    "np.mean(np.tanh(v - SHUFFLED))",
    "np.std(v * EXPOSURE)",
    "(DESIGN @ v).max()",
    "(DESIGN @ v / EXPOSURE).to_numpy()[i]",
    "(SHUFFLED * x).values[i]",
    "np.asarray(SHUFFLED + v)[i]",
    "np.dot(DESIGN, v)[i]",
    "np.asarray(DESIGN * v + 1)[i, 0]",
    "RECORDS.b[i]",
    "((EXPOSURE * v > 0) * x).cumsum().clip(-0.5, 0.5)[i]",
    "np.linalg.norm(SHUFFLED * v) + np.argmax(SHUFFLED * (v + 0.01))",
    "(SHUFFLED @ v)",
    "sum(item for item in SHUFFLED * x)",
    "Point(x).size",
    "Point(x, i)._replace(x=0.25)[i % 2]",
    "Interval(x, 2.0).high",
    "Drift(x)(v[0])",
    "Damped(v[i])(x)",
    "Holder(v).items[i] * Holder(x).scale",
    "getattr(Drift(x), 'absent', 0.5)",
    "TAGGED[i]",
    "MIXED[i] * 3 // 2",
    "(max(x, 0) * 3 + 1) % 2",
    "(i if x > 0 else 0.5) ** 2",
    "-(1 if x > 0 else x) // 2",
    "((x > 0) + min(i, 1.5))",
    "capped_exp(-abs(x) + 0.25)",
    "v.dtype == float and v.dtype.kind == 'f' and (v > 0).dtype == bool",
]
# The compiler may decline these, but must not take them for what they look like.
TRICKY = [
    "(SHUFFLED + v)[i]",
    "(SHUFFLED * x + EXPOSURE).values[i]",
    "(DESIGN @ v).var()",
    "(DESIGN * v).sum().sum()",
    "np.std(DESIGN * x, axis=0)[0:1].sum()",
    "(DESIGN * v).mean().mean()",
    "float(sum(1 for _ in (DESIGN * x)[0:2]))",
    "np.cumsum(SHUFFLED * v)[i]",
    "(GAPPY * v).sum()",
    "np.mean(GAPPY * x)",
    "np.nan_to_num(np.cumsum(GAPPY * x).values)[2]",
    "float(i in SHUFFLED)",
    "float(x * 0 + 0.25 in SHUFFLED)",
    "sum(w * v[0] * k for k, w in enumerate(reversed(SHUFFLED)))",
    "(MASKED * v).sum()",
    "MASKED.copy().sum() * x",
    "MASKED_ROWS[i % 2].sum()",
    "(EXPORTING * v)[0]",
    "HUGE_AND_SMALL[i] % 2",
    "((2**60 + 1) if x > -9 else 0.5) % 2",
    "(STAMPS[i] % (7 if x > -9 else 0.5))",
    "(3 if x > -9 else 0.5) ** 40 % 5",
    "congruence(x)",
    "gaps(x)",
    "(Point(x) + 1.0)[0]",
    "(2 * Point(x))",
    "float(x in Interval(-9.0, 9.0))",
    "(1.0 if Interval(9.0, x) else 0.0)",
    "float(Interval(x, 1.0) == (x, 2.0))",
    "float((x, 2.0) == Interval(x, 1.0))",
    "Stubborn(x, 1.0)._replace(high=3.0).high",
    "first_of_two(Backwards(x))",
    "first_of_two(POINTS[i % 2])",
    "Doubled(x).x",
    "Floored(-abs(x)).level",
    "Unsigned(-abs(x)).level",
    "UnsignedRecord(-abs(x)).level",
    "getattr(Obliging(x), 'absent', 0.5)",
    "float(hasattr(Obliging(x), 'absent'))",
    "Scaling(x).level",
    "ONE_BASED[i + 1]",
    "ROWS[i % 2][1]",
    "float(2 * i in EVENS)",
    "TABLES[i % 2]['a']",
    "COUNTS[i]",
    "HALF_SINE(x)",
    "(Level.LOW * x)",
    "float(isinstance(abs(x) + 1, PositiveNumber))",
    "through_a_helper(x)",
    "through_max(x)",
    "in_place(x)",
    "into_its_like(x)",
    "(np.zeros((2, 3)) + v).T.flatten('A')[1]",
    "np.ravel((np.zeros((2, 3)) + v).T * 2, order='K')[1]",
    "float(np.array([max(x, 0), 0]).dtype == np.float64)",
]
