"""Each model uses a part of the language that the compiler takes, and must agree with tasks."""

import dataclasses
import functools
import itertools
import math
import re
from types import SimpleNamespace
from typing import NamedTuple

import numba
import numpy as np
import pandas as pd
import pytest
from scipy import special

from ppl import SIS, DiagnosticWarning, factor, model, observe, record, sample
from ppl.distributions import Bernoulli, Categorical, Distribution, Normal, Poisson, Uniform
from tests.compiler.agreement import assert_agree, assert_same
from tests.models import HMM, hmm, linear, locally_optimal

Y = np.array([0.3, -0.8, 1.1, 0.4, -0.2, 1.6])
SCALE = 0.7
config = SimpleNamespace(noise=SimpleNamespace(scale=0.9))


@model
def jumps(y):
    x, hot = -1.0, False
    for t in range(len(y)):
        if (yield sample(("flip", t), Bernoulli(0.4 if hot else 0.2))):
            hot = not hot
        x = yield sample(("x", t), Normal(-1 + 0.9 * (x + 1), 0.3))
        shift = 0
        for j in range((yield sample(("count", t), Poisson(1.0 if hot else 0.2)))):
            shift += yield sample(("jump", t, j), Normal(0.0, 0.5))
        yield observe(Normal(shift, math.exp(x / 2)), y[t])
    return x, hot


@model
def wandering(y):
    """Particles end their steps at different places, and finish at different times."""
    t, total = 0, 0.0
    while True:
        u = yield sample(("u", t), Uniform(0, 1))
        t += 1
        if u < 0.1:
            return -total
        if u < 0.25:
            continue
        for k, value in enumerate(y[:3], start=1):
            if u * k > 1.5:
                break
            total += u * (yield observe(Normal(u, 1), value))
        else:
            yield factor(-u)
        if t > 4:
            break
    yield record("total", total)


def plain_helper(x, *, gain=2.0):
    if x < 0:
        return -x * gain
    for _ in range(3):
        x = x / 2
        if x < 0.2:
            return x
    return math.sqrt(x)


@numba.njit
def jitted_helper(x, weights):
    total = 0.0
    for i in range(len(weights)):
        total += weights[i] * np.tanh(x + i)
    return total


def noisy(name, centre):
    return centre + (yield from sample(name, Normal(0, SCALE)))


@model
def side(value, centre=0.0):
    x = yield from noisy("x", centre)
    yield observe(Normal(x, config.noise.scale), value, name="y")
    return x


def make_nested(offset):
    @model
    def nested(y, weights, transform):
        def shifted(x, by=offset):
            return transform(x) + by + level

        level = 0.0
        for k, (value, weight) in enumerate(zip(y, weights, strict=False)):
            level = yield from side(value, centre=shifted(level) * 0.1).prefixed(f"group{k}")
            yield record(("h", k), (jitted_helper(level, weights), (lambda v: v * weight)(level)))
        return {"level": level, "tag": "high" if level > 0 else "low"}

    return nested


@model
def tracking(y, transition, emission):
    s, previous = np.zeros(4), np.ones(4)
    for t, reading in enumerate(y):
        s, previous = (yield sample(("s", t), Normal(transition @ s + 0.1 * previous, 0.5))), s
        yield observe(Normal(emission @ s, np.array([1.0, 2.0])), reading)
    return s


@model
def in_place(y, groups):
    counts, window = np.zeros(3, int), np.array([0.5, 0.25, 0.0])
    effects = yield sample("effects", Normal(np.zeros(3), 1))
    for t in range(len(y)):
        k = yield sample(("k", t), Categorical(special.softmax(effects)))
        counts[k] += 1
        window[1:] = window[:-1]
        window[0] = effects[k]
        window *= 0.9
        yield observe(Normal(window.sum() + counts.max() / 10, 1), y[t])
    yield observe(Normal(effects[groups], 2), y)
    return counts


@model
def array_functions(matrix):
    v = yield sample("v", Normal(np.arange(3.0), 1))
    yield record(
        "a", np.concatenate([np.cumsum(v), np.roll(v, 1), np.append(v[::-1], 2), v @ matrix])
    )
    yield record("b", [v.mean(), np.std(v, ddof=1), v.prod(), v.min(), np.argmax(v), v.argmin()])
    yield record("c", np.where(v > 1, np.clip(v, 0, 1.5), np.abs(v) ** 0.5) + np.sum(matrix * v, 0))
    yield record("d", np.diag(np.outer(v, v) @ matrix.T + np.diag(v)))
    yield record("f", np.linalg.solve(matrix + np.diag(v), v) @ np.linalg.inv(np.diag(v) - matrix))
    yield record("e", (np.linalg.norm(v), special.logsumexp(v), (v > 0).all(), np.any(v > 2)))


@model
def scalar_functions():
    x, n = (yield sample("x", Uniform(0.1, 3))), (yield sample("n", Poisson(3))) - 3
    yield record(
        "math", [math.log(x, 3), math.lgamma(x), math.atan2(x, n), math.erf(x), x**n, 2**x]
    )
    yield record(
        "ints", [n // 2, n % 4, -n, abs(n), n**2, round(x), int(-x), math.floor(-x), n << 2]
    )
    yield record("mixed", [x // 0.4, -x % 0.7, min(x, n), max(n, x, 1), n / 4, *divmod(n, 3)])
    yield record(
        "numpy", [np.logaddexp(x, n), np.maximum(x, n), np.sign(n), np.log(x), np.floor(x)]
    )
    yield record("scipy", [special.expit(x), special.gammaln(x), special.ndtr(n)])
    yield record("tests", [0 < n <= 2, n in (1, 2), not n, (x > 1) + (x > 2), n and x, n or x])
    yield record("sums", [sum(x * i for i in range(n) if i != 1), any(v > x for v in (1, 2))])


class Point(NamedTuple):
    x: float
    y: float = 1.0


@dataclasses.dataclass
class Settings:
    rate: float

    def scaled(self, x):
        return self.rate * x


class Logistic(Distribution):
    def __init__(self, loc):
        super().__init__()
        self.loc = loc

    def log_prob(self, x):
        return self.loc - x - 2 * math.log1p(math.exp(self.loc - x))

    def draw(self, rng):
        u = rng.uniform()
        return self.loc + math.log(u / (1 - u))


@model
def objects(rows, settings):
    previous, point, weather = None, Point(0.0), "dry"
    for t, row in enumerate(rows):
        dist = Normal(0, 1) if previous is None else Logistic(settings.scaled(previous))
        previous = yield sample(("x", t), dist)
        point = Point(point.y, Settings(previous).scaled(0.5))
        weather = "wet" if previous > 0 else weather
        for value in row["values"]:
            yield observe(Normal(point.x + {"dry": 0, "wet": 0.5}[weather], row["scale"]), value)
    return point


@model
def table(frame):
    slope = yield sample("slope", Normal(frame["y"].mean(), 1))
    for t in reversed(range(1, len(frame))):
        yield observe(Normal(slope * frame.x.iloc[t], 1), frame["y"][t])
    for row in frame.itertuples():
        yield observe(Normal(slope * row.x, 2), row.y)
    for t in itertools.count(2):
        if t >= len(frame):
            return
        yield observe(Normal(slope * (frame.x[t - 2 : t] @ [0.5, 0.2]), 3), frame.y[t])


@model
def guarded(y):
    """A particle of weight zero may go on to raise an error."""
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(1, 1))
        yield factor(0.0 if x > 0 else -math.inf)
        yield observe(Normal(math.log(x), x), y[t])


@numba.njit("int64(float64)")
def truncated(x):
    return 3 * x


@numba.njit
def unchecked(x):
    return 1 / (1 + math.exp(1000 * x))


@model
def compartments(rows, options):
    state, recent, point = {"S": 50, "I": 2}, [0] * 3, Point(0.0)
    for t, (lag, value) in enumerate(rows):
        new = yield sample(("new", t), Poisson(0.02 * state["S"] * 2**-t))
        state["S"] -= new
        recent[t % 3] = new
        shift = yield sample(("shift", t), Normal(**options["wide" if new else "narrow"]))
        point = point._replace(x=truncated(shift) + unchecked(shift))
        yield from side(value).condition({"x": point.x / 9 + recent[-lag]}).prefixed(f"t{t}")
    return state, recent


@model
def corners():
    x = yield sample("x", Normal(0, 1))
    v, w = np.zeros(3), np.eye(2) * x
    diagonal, same = np.diag(w), np.float64(v)
    for position in np.ndindex(2):
        v[position] += x + v[(1,)]
    w[0] *= 2
    yield record("views", np.concatenate([diagonal, same]))
    yield record("bools", np.maximum(x > 0, True) + np.where(x > 0, True, False))
    u = yield sample("u", Normal(np.zeros(4), 1))
    yield record("more", np.stack([np.sort(u), u.cumprod(), u.round(1), u.clip(min=0)]))
    yield record("axes", special.logsumexp(u.reshape(2, -1), axis=1) + u.reshape(2, 2).argmax(0))


MODELS = {
    "compartments": lambda: compartments(
        [[1, 0.5], [2, -0.2], [0, 1.0], [1, 0.1]],
        {"wide": {"loc": 0, "scale": 2.0}, "narrow": {"loc": 1, "scale": 0.5}},
    ),
    "corners": corners,
    "jumps": lambda: jumps(Y),
    "wandering": lambda: wandering(Y),
    "nested": lambda: make_nested(0.2)(
        Y, np.array([0.5, 1.5, -1]), functools.partial(plain_helper, gain=1.5)
    ),
    "tracking": lambda: tracking(Y.reshape(3, 2), np.eye(4) + np.eye(4, k=2) / 2, np.eye(2, 4)),
    "in place": lambda: in_place(Y, np.array([0, 1, 2, 2, -1, 0])),
    "array functions": lambda: array_functions(np.arange(9).reshape(3, 3)),
    "scalar functions": scalar_functions,
    "objects": lambda: objects(
        [
            {"values": [0.1, 2], "scale": 1},
            {"values": [], "scale": 2.0},
            {"values": [0.5], "scale": 1.5},
        ],
        Settings(0.8),
    ),
    "table": lambda: table(pd.DataFrame({"x": range(6), "y": Y}, index=list("abcdef"))),
    "hmm": lambda: hmm([0, 2, 1, 1, 0, 2], **HMM),
    "proposal": lambda: linear(Y, propose=locally_optimal),
    "guarded": lambda: guarded(Y),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_engines_agree(name):
    assert_agree(MODELS[name]())


def test_without_resampling_and_over_several_blocks():
    assert_agree(jumps(Y[:3]), particles=700, sampler=SIS)
    assert_agree(guarded(Y[:2]), sampler=SIS)


@pytest.mark.parametrize("resampler", ["stratified", "residual", "multinomial"])
def test_resampling_at_every_step(resampler):
    assert_agree(jumps(Y), resampler=resampler, ess_threshold=1)


def test_condition_and_fix():
    x = np.array([0.1, np.nan, -0.4, np.nan, np.nan, 0.3])
    assert_agree(
        jumps(Y).condition({"x": x}).fix({("count", 1): 2, ("jump", 1, 0): 1}).prefixed("a")
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: jumps(np.array([0.3, np.nan, 1.1])),
        lambda: linear([0.3, None, 1]),
        lambda: tracking(
            np.array([[0.3, np.nan], [np.nan, np.nan], [1, 2]]), np.eye(4), np.eye(2, 4)
        ),
    ],
)
def test_missing_data(make):
    with pytest.warns(DiagnosticWarning, match="missing") as caught:
        assert_agree(make())
    assert len(caught) == 2 and str(caught[0].message) == str(caught[1].message)


def test_watch_and_summaries():
    tasks, compiled = assert_agree(jumps(Y), watch=["x", "jump"])
    for name in ("x", "jump"):
        assert_same(tasks.filtered(name).quantile(0.3), compiled.filtered(name).quantile(0.3))
        for measure in ("mean", "std", "probability"):
            assert_same(getattr(tasks, measure)(name), getattr(compiled, measure)(name))
        assert_same(tasks.quantile(name, [0.2, 0.7]), compiled.quantile(name, [0.2, 0.7]))
    means = [
        sorted(line.split()[:3] for line in r.summary().splitlines() if re.match(r"x\S+  ", line))
        for r in (tasks, compiled)
    ]
    assert means[0] == means[1] and len(means[0]) == len(Y)
    future = jumps(np.append(Y, np.nan))
    assert_same(*(result.predict(future, draws=5, seed=1)["x"] for result in (tasks, compiled)))
