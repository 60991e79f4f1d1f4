"""Small models, each with one family of Python's constructs. Tasks give the right answers."""

import bisect
import contextlib
import copy
import dataclasses
import datetime
import enum
import functools
import heapq
import itertools
import math
import warnings
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import integrate, interpolate, linalg, optimize, stats

from ppl import factor, model, observe, record, sample
from ppl.distributions import Bernoulli, Categorical, DiscreteUniform, Normal, Poisson, Uniform

Y = np.array([0.3, -0.4, 1.1, 0.6, -0.2, 0.9])
MODELS = {}


def case(function):
    MODELS[function.__name__] = functools.partial(model(function), Y)
    return function


def noise():
    return sample(None, Normal(0.0, 1.0))


def below(n):
    return sample(None, DiscreteUniform(0, n - 1))


@case
def lists(y):
    items, alias = [], None
    for t, seen in enumerate(y):
        items.append((yield noise()))
        alias = items
        items.insert((yield below(3)), float(t))
        if (yield below(2)):
            items += [items.pop(0), alias[-1]]
        if len(items) > 4:
            del items[1:3]
            items[:1] = [0.5, 0.25]
            items.remove(0.25)
            items[::2] = items[::-2]
        first, *rest = items
        items.reverse()
        extra = items.count(first) + items.index(first) + (0.5 in items) + len(rest * 2 + items)
        yield observe(Normal(sum(alias[::2]) / 5 + extra / 20, 2.0), seen)
    return items


@case
def sorting(y):
    events, ordered = [], []
    for t, seen in enumerate(y):
        for _ in range((yield below(3)) + 1):
            heapq.heappush(events, ((yield noise()), t))
        when, source = heapq.heappop(events)
        bisect.insort(ordered, when)
        ranked = sorted(events, key=lambda event: abs(event[0]), reverse=True)
        best = max(events, key=lambda event: event[1], default=(0.0, 0))
        place = bisect.bisect(ordered, 0.0)
        yield observe(Normal(when + best[0] + (source + place) / 10, 2.0), seen)
    return ordered, ranked


@case
def dicts(y):
    sizes, groups, counts = {}, defaultdict(list), Counter()
    for seen in y:
        key = yield below(4)
        sizes[key] = sizes.get(key, 0) + 1
        groups["odd" if key % 2 else "even"].append((yield noise()))
        counts[key % 2, "k"] += 1
        if sizes[key] == 2:
            del sizes[key]
        shares = {k: n / (1 + len(sizes)) for k, n in sizes.items() if k}
        total = sum(shares.values()) + sum(max(own) for own in groups.values())
        yield observe(Normal(total + counts.most_common(1)[0][1] / 10, 2.0), seen)
    return sizes, dict(groups), sizes.pop(9, None)


@case
def sets_and_deques(y):
    visited, recent, cache = set(), deque(maxlen=3), OrderedDict()
    for seen in y:
        place = (yield below(3)), (yield below(2))
        is_new = place not in visited
        visited.add(place)
        visited.discard((0, 0))
        recent.append((yield noise()))
        recent.rotate(1)
        cache[place[0]] = seen
        cache.move_to_end(place[0])
        rows = {row for row, _ in visited} | {7}
        mean = np.mean(recent) + is_new + len(rows & {1, 2}) / 5 + next(iter(cache)) / 5
        yield observe(Normal(mean, 2.0), seen)
    return sorted(visited), list(recent)


@case
def loop_over_a_set(y):
    """Of numbers so small that their order is the same in a copy."""
    ill = {0}
    for seen in y:
        for person in list(ill):
            if (yield below(2)):
                ill.add((yield below(8)))
            elif len(ill) > 1:
                ill.remove(person)
        yield observe(Normal(sum(ill) / 9, 2.0), seen)
    return sorted(ill)


class Stage(enum.Enum):
    YOUNG, OLD, DEAD = range(3)


@dataclass
class Animal:
    size: float
    stage: Stage = Stage.YOUNG
    young: list = field(default_factory=list)
    mother: "Animal | None" = None

    @property
    def weight(self):
        return self.size + len(self.young)

    def grow(self, amount):
        self.size += amount
        self.stage = Stage.OLD if self.stage is Stage.YOUNG else Stage.DEAD


@case
def objects(y):
    herd = [Animal(1.0)]
    for seen in y:
        for animal in herd[:]:
            animal.grow((yield noise()))
            if (yield below(3)):
                animal.young.append(calf := Animal(0.1, mother=animal))
                herd.append(calf)
        herd = [animal for animal in herd if animal.stage != Stage.DEAD] or [Animal(2.0)]
        inherited = sum(a.mother.size for a in herd if a.mother is not None)
        yield observe(Normal(sum(a.weight for a in herd) / 9 + inherited / 9, 2.0), seen)
    return [(animal.size, animal.stage.name) for animal in herd]


class Vector:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, scale):
        return Vector(scale * self.x, scale * self.y)

    def __abs__(self):
        return math.hypot(self.x, self.y)


@dataclass(frozen=True, order=True)
class Cell:
    row: int
    column: int


Pair = namedtuple("Pair", "cell value")


@case
def special_methods(y):
    path, scores, marks = [Vector(0.0, 0.0)], {}, {}
    for seen in y:
        path.append(path[-1] + 0.5 * Vector((yield noise()), 1.0))
        chosen = path[(yield below(len(path)))]
        scores[chosen] = scores.get(chosen, 0) + 1
        cell = dataclasses.replace(Cell(0, 0), row=(yield below(3)))
        marks[cell] = Pair(cell, abs(chosen))._replace(value=seen)
        yield observe(Normal(abs(path[-1]) + len(scores) / 5 + max(marks).row / 5, 2.0), seen)


@case
def copies(y):
    state = {"levels": [0.0], "animal": Animal(1.0)}
    for seen in y:
        trial = copy.deepcopy(state)
        trial["levels"].append((yield noise()))
        trial["animal"].grow(0.5)
        if (yield below(2)):
            state = trial
        twin = copy.copy(state["animal"])
        twin.size = 0.0
        yield observe(Normal(sum(state["levels"]) + state["animal"].size + twin.size, 2.0), seen)


@case
def strings(y):
    word, state = "", "dry"
    for t, seen in enumerate(y):
        word += "ACGT"[(yield below(4))]
        state = {"dry": "wet", "wet": "dry"}[state] if (yield below(2)) else state
        yield record(("label", t), f"{state}-{len(word):02d}")
        mean = word.count("A") + word.endswith("C") + (state == "wet") + (word[0] in "AG")
        yield observe(Normal(mean / 2, 2.0), seen)
    return word.lower(), state


@case
def ragged_arrays(y):
    places = np.zeros(1)
    for t, seen in enumerate(y):
        new = yield sample(("new", t), Normal(np.zeros((yield below(3)) + 1), 1.0))
        places = np.concatenate([places[places > -0.5], new])
        places[places > 1] *= 0.5
        near = np.where(np.abs(places) < 1)[0]
        mean = np.sort(places)[-1] + np.diff(places).sum() + len(near) + np.arange(t).sum() / 9
        yield observe(Normal(mean, 3.0), seen)
    return len(places), places.sum()


@case
def arrays_in_containers(y):
    history, state = [], np.zeros(2)
    for seen in y:
        state = 0.5 * state + (yield sample(None, Normal(np.zeros(2), 1.0)))
        history.append(state)
        history[(yield below(len(history)))][0] += 1.0
        yield observe(Normal(np.array(history).mean(axis=0)[0] + state[0], 2.0), seen)
    return np.vstack(history)


def tree_of(depth):
    if depth == 0 or (yield below(3)) == 0:
        return {"value": (yield noise())}
    children = []
    for _ in range((yield below(2)) + 1):
        children.append((yield from tree_of(depth - 1)))
    return {"children": children}


def leaves(tree):
    if "value" in tree:
        yield tree["value"]
    for child in tree.get("children", ()):
        yield from leaves(child)


def height(tree):
    return 1 + max(map(height, tree["children"])) if "children" in tree else 0


@case
def random_trees(y):
    tree = yield from tree_of(3)
    for seen in y:
        yield observe(Normal(sum(leaves(tree)) + height(tree), 2.0), seen)
    return tree


def is_even(n):
    return n == 0 or is_odd(n - 1)


def is_odd(n):
    return n != 0 and is_even(n - 1)


def halve(y, low, high, level):
    if high - low == 1:
        yield observe(Normal(level + is_even((yield below(9))), 2.0), y[low])
        return level
    middle = (low + high) // 2
    left = yield from halve(y, low, middle, level + (yield noise()))
    return left + (yield from halve(y, middle, high, level))


@case
def observations_in_a_recursion(y):
    return (yield from halve(y, 0, len(y), 0.0))


def stop_at_random(y, t, level):
    yield observe(Normal(level, 2.0), y[t])
    if t + 1 < len(y) and (yield below(5)):
        return level + (yield from stop_at_random(y, t + 1, level + (yield noise())))
    return level


@case
def recursion_that_diverges(y):
    return (yield from stop_at_random(y, 0, 0.0))


@case
def closures(y):
    def scaled(by):
        return lambda x: by * x

    def bump():
        nonlocal count
        count += 1

    def depth_of(n):
        bump()
        return n and 1 + depth_of(n - 1)

    count, steps = 0, []
    for seen in y:
        steps.append(scaled((yield noise())) if (yield below(2)) else math.tanh)
        depth_of((yield below(3)))
        value = functools.reduce(lambda x, step: step(x), steps, 1.0)
        yield observe(Normal(value + count / 9, 2.0), seen)


def decays(rate):
    level = 1.0
    while True:
        yield (level := level * rate)


@case
def iterators(y):
    rate, ticks = (yield sample("rate", Uniform(0.0, 1.0))), itertools.count(3)
    for seen, level in zip(y, decays(rate), strict=False):
        steps = list(itertools.islice(decays(rate), (yield below(3)) + 2))
        gaps = [b - a for a, b in itertools.pairwise(steps)]
        first = next((x for x in steps if x < 0.1), 0.0)
        sums = list(itertools.accumulate(filter(lambda x: x > 0.01, steps)))
        pairs = sum(a * b for a, b in itertools.combinations(steps, 2))
        mean = level + sum(gaps) + first + len(sums) + pairs + next(ticks) / 9
        yield observe(Normal(mean, 2.0), seen)


@case
def patterns(y):
    for seen in y:
        options = [("move", (yield noise())), [1, 2, 3], {"size": 2.0}, Cell(1, 2), None, "rest"]
        match options[(yield below(6))]:
            case ("move", far) if far > 0:
                mean = far
            case [first, *rest] if first == 1:
                mean = sum(rest) / 5
            case {"size": size}:
                mean = size
            case Cell(1, column=column):
                mean = column / 3
            case None | "rest":
                mean = -1.0
            case _:
                mean = 0.0
        yield observe(Normal(mean, 2.0), seen)


def checked(x):
    if x > 1:
        raise ValueError(f"{x} is too large")
    return x


@case
def exceptions(y):
    table, tries = {0: 1.0, 1: 2.0}, 0
    for seen in y:
        x, k = (yield noise()), (yield below(3))
        try:
            mean = math.log(checked(x)) + 1 / k
        except (ValueError, ZeroDivisionError):
            mean = 0.0
        else:
            mean += 1
        finally:
            tries += 1
        with contextlib.suppress(KeyError):
            mean += table[k]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            mean += np.nan_to_num(np.nanmedian([x if k else np.nan]))
        with np.errstate(divide="ignore"):
            mean += np.exp(np.log(k))
        try:
            mean += optimize.brentq(lambda z, x=x: z - x, 0.0, 1.0)
        except ValueError:
            mean -= 1
        yield observe(Normal(mean + tries / 9, 2.0), seen)


def decline(state, _, rate):
    return -rate * state


@case
def library_calls(y):
    rate = yield sample("rate", Uniform(0.1, 1.0))
    curve = integrate.odeint(decline, [1.0], np.arange(len(y)), args=(rate,))[:, 0]
    spline = interpolate.CubicSpline(np.arange(len(y)), curve)
    solved = integrate.solve_ivp(lambda t, z: -rate * z, (0.0, 1.0), [1.0])
    for t, seen in enumerate(y):
        x = yield sample(("x", t), Normal(0.0, 1.0))
        root = optimize.brentq(lambda z: z**3 + z - x, -9.0, 9.0)  # noqa: B023
        moved = linalg.expm(np.array([[-rate, rate], [1.0, -1.0]]) * t)[0, 1]
        mean = curve[t] + root + moved + float(spline(t / 2)) + solved.y[0, -1]
        yield observe(Normal(mean, 2.0), seen)


@case
def scipy_distributions(y):
    skew = yield sample("skew", stats.logistic(0.0, 1.0))
    for t, seen in enumerate(y):
        level = yield sample(("level", t), stats.skewnorm(skew))
        yield observe(stats.gumbel_r(level, 2.0), seen)
        yield factor(stats.johnsonsu.logpdf(level, 0.0, 1.0), step=False)


HEAT = interpolate.PchipInterpolator([0, 2, 5], [1.0, 3.0, 2.0])
HOLIDAYS = {datetime.date(2024, 1, 2): 1.0}
PRICES = pd.Series(np.arange(9.0), pd.date_range("2024-01-01", periods=9))


@case
def shared_work(y):
    day = datetime.date(2024, 1, 1)
    for t, seen in enumerate(y):
        day += datetime.timedelta(days=1)
        mean = float(HEAT(t)) + HOLIDAYS.get(day, 0.0) + (day.weekday() > 4)
        mean += PRICES.loc[pd.Timestamp(day)] + PRICES.iloc[: t + 1].median()
        yield observe(Normal(mean / 9 + (yield noise()), 2.0), seen)


def sometimes_none(x):
    return optimize.brentq(lambda z: z - x, -9.0, 9.0) if x < 2.6 else None


RARE = np.vectorize(sometimes_none, otypes=[object])


@case
def a_rare_kind_of_result(y):
    kept = []
    for seen in y:
        found = RARE((yield noise()) + len(kept) / 3).item()
        kept.append(0.0 if found is None else found)
        yield observe(Normal(sum(kept) / 9, 2.0), seen)


@case
def sites_in_a_growing_list(y):
    means = []
    for t, seen in enumerate(y):
        z = yield sample(("z", t), Categorical(np.ones(len(means) + 1) / (len(means) + 1)))
        if z == len(means):
            means.append((yield sample(("mean", z), Normal(0.0, 1.0))))
        yield observe(Normal(means[z], 0.5), seen)
    yield record("means", means)
    yield observe(Normal(np.array(means), 3.0), np.zeros(len(means)))
    yield observe(Poisson(len(means)), 2)
    yield observe(Bernoulli(0.5), len(means) > 2)


@case
def tables_that_change(y):
    table = pd.DataFrame(0.0, index=["a", "b"], columns=["level"])
    same = table
    for seen in y:
        table.loc["ab"[(yield below(2))], "level"] += yield noise()
        table["twice"] = 2 * table["level"]
        table.update(table * 0.5)
        seen += len(table.query("level > @seen"))
        yield observe(Normal(same.at["a", "twice"] + same["level"].sum(), 2.0), seen)


@case
def objects_made_from_the_last(y):
    phase, day = 1 + 0j, datetime.datetime(2024, 1, 1)
    for seen in y:
        phase *= np.exp(1j * (yield noise()))
        day += datetime.timedelta(hours=9 * abs((yield noise())))
        yield observe(Normal(phase.real + day.day / 3, 2.0), seen)


def inverse_sum(tree):
    return sum(map(inverse_sum, tree)) if isinstance(tree, tuple) else 1 / tree


@case
def an_error_leaves_a_recursion(y):
    tree = 1
    for seen in y:
        tree = tree, (yield below(9))
        try:
            mean = inverse_sum(tree)
        except ZeroDivisionError:
            mean, tree = 0.0, 2
        yield observe(Normal(mean, 2.0), seen)


@case
def names_from_any_string(y):
    levels = {}
    for t, seen in enumerate(y):
        label = f"{(yield below(2)) / 2:.1f}" + "ab"[t % 2]
        if label not in levels:
            levels[label] = yield sample("level " + label, Normal(0.0, 1.0))
        yield observe(Normal(levels[label], 2.0), seen)
