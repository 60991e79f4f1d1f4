"""Models that need a heap, recursion or pandas, compiled, on one thread.

The kingfisher tree is taken from PPL_DATA, if it is there.
"""

import math
import os
import resource
import sys
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numba
import numpy as np
import pandas as pd
from scipy import optimize, special, stats
from timing import best_times, data_file, print_heading, report

from ppl import SMC, DiagnosticWarning, factor, model, observe, sample
from ppl.distributions import Binomial, Categorical, DiscreteUniform, Normal

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
import phylogeny
import tracker

BIRTH, DEATH = 0.2, 0.1


def run(m, particles, engine="compiled"):
    return lambda: SMC(m, particles=particles, seed=0, engine=engine, threads=1).run()


@dataclass
class Town:
    healthy: int
    ill: int


@model
def epidemic_in_pandas(reports, census, rates):
    town = Town(healthy=round(census["people"].iloc[0] / 2), ill=500)
    for week in reports.itertuples():
        for day in range(-7, 0):
            people = np.interp(week.day + day, census.day, census.people)
            risk = 1 - math.exp(-rates["contact"] * (town.ill + 1) / people)
            new = yield sample(None, Binomial(town.healthy, risk))
            town.ill += new - (yield sample(None, Binomial(town.ill, rates["recovery"])))
            town.healthy += 100 - new
        yield factor(stats.norm.logcdf(week.cases, town.ill, 200.0))


@model
def epidemic_in_arrays(cases, people, healthy, contact, recovery):
    ill = 500
    for week in range(len(cases)):
        for day in range(7):
            risk = 1 - math.exp(-contact * (ill + 1) / people[week, day])
            new = yield sample(None, Binomial(healthy, risk))
            ill += new - (yield sample(None, Binomial(ill, recovery)))
            healthy += 100 - new
        yield factor(special.log_ndtr((cases[week] - ill) / 200.0))


def epidemics():
    reports = pd.DataFrame({"day": 7 * np.arange(1, 501), "cases": 500})
    census = pd.DataFrame({"day": [0, 2000, 4000], "people": [1e6, 1.1e6, 1.05e6]})
    people = np.interp(
        reports.day.to_numpy()[:, None] + np.arange(-7, 0), census.day, census.people
    )
    return (
        epidemic_in_pandas(reports, census, pd.Series({"contact": 0.4, "recovery": 0.2})),
        epidemic_in_arrays(reports.cases.to_numpy(), people, 500_000, 0.4, 0.2),
    )


@model
def mixture(y):
    """A Dirichlet process."""
    sizes, means = [], []
    for t, seen in enumerate(y):
        z = yield sample(("z", t), Categorical(np.array([*sizes, 1.0]) / (t + 1)))
        if z == len(sizes):
            sizes.append(0)
            means.append((yield sample(("mean", z), Normal(0.0, 3.0))))
        sizes[z] += 1
        yield observe(Normal(means[z], 0.5), seen)


def formula():
    kind = yield sample(None, Categorical([0.3, 0.3, 0.2, 0.2]))
    if kind > 1:
        return "+" if kind == 2 else "*", (yield from formula()), (yield from formula())
    return (yield sample(None, DiscreteUniform(1, 3))) if kind else "x"


def evaluate(tree, x):
    match tree:
        case (sign, left, right):
            a, b = evaluate(left, x), evaluate(right, x)
            return a + b if sign == "+" else a * b
    return x if tree == "x" else float(tree)


@model
def formulas(y):
    tree = yield from formula()
    for x, seen in enumerate(y):
        yield observe(Normal(evaluate(tree, float(x)), 0.5), seen)


@model
def roots(y):
    x = 0.0
    for seen in y:
        x = yield sample(None, Normal(0.5 * x, 1.0))
        yield observe(Normal(optimize.brentq(lambda z, x=x: z + z**3 - x, -9, 9), 1.0), seen)


@model
def memory_of(length):
    """Each step changes one item of a list."""
    items = [0.0] * length
    for t in range(50):
        items[t] = yield sample(None, Normal(items[t - 1], 1.0))
        yield observe(Normal(items[t], 1.0), 0.0)


@numba.njit
def by_hand(rng, branches, rho, particles):
    """The phylogeny at known rates. Its branches are then independent, so none is resampled."""
    total, waiting = 0.0, np.empty(10_000)
    for start, end in branches:
        weights = 0.0
        for _ in range(particles):
            hidden, count = rng.poisson(BIRTH * (start - end)), 0
            weight = 2.0**hidden
            while weight and (count or hidden):
                if not count:
                    waiting[0], count, hidden = rng.uniform(end, start), 1, hidden - 1
                age, count = waiting[count - 1] - rng.exponential(1 / (BIRTH + DEATH)), count - 1
                if age < 0:
                    weight *= rng.random() >= rho
                elif rng.random() < BIRTH / (BIRTH + DEATH):
                    waiting[count], waiting[count + 1], count = age, age, count + 2
            weights += weight
        total += math.log(weights / particles)
    return total


def branches_of(node):
    for child in (node[side] for side in ("left", "right") if side in node):
        yield node["age"], child["age"]
        yield from branches_of(child)


def compile_times(models):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PPL_CACHE_DIR"] = folder
        for name, m in models.items():
            start = time.perf_counter()
            run(m, 1000)()
            report(f"{name}: the first run", time.perf_counter() - start, "s", at_most=10)


def heap_sizes():
    """It comes first, since a process knows only its highest use of memory so far."""
    run(memory_of(100), 10)()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for length in (100, 1000, 10_000):
        seconds = best_times({"": run(memory_of(length), 1000)}, 3)[""]
        added = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
        report(f"A list of {length:,}: a step of one particle", seconds / 50e3 * 1e6, "µs")
        report(f"A list of {length:,}: memory for 1,000 particles", added / 1024, "MB")


def main():
    warnings.simplefilter("ignore", DiagnosticWarning)
    print_heading("Plain Python, compiled")
    heap_sizes()
    path, y = data_file("alcedinidae.json"), np.random.default_rng(0).normal(0, 2, 80)
    tree, rho = phylogeny.read_tree(path) if path else (phylogeny.simulate_tree(), 0.6)
    in_pandas, in_arrays = epidemics()
    known = phylogeny.phylogeny(tree, rho).fix({"birth": BIRTH, "turnover": DEATH / BIRTH})
    models = {
        "Mixture": mixture(y),
        "Formulas": formulas([1.1, 1.8, 5.2, 9.9]),
        "Tracker": tracker.tracker(tracker.simulate_scans(40)[0]),
    }
    compile_times({**models, "Phylogeny": known, "Epidemic": in_pandas})
    for name, m in (models | {"Root finder": roots(y[:5])}).items():
        times = best_times({e: run(m, 5000, e) for e in ("tasks", "compiled")}, 1)
        target = 50 if name in models else None
        report(
            f"{name}: speed over tasks",
            times["tasks"] / times["compiled"],
            "times",
            at_least=target,
        )
    times = best_times({"pandas": run(in_pandas, 2000), "arrays": run(in_arrays, 2000)}, 3)
    report("Epidemic: time over that in arrays", times["pandas"] / times["arrays"], "times", 1.2)
    rng, branches = np.random.Generator(np.random.SFC64(0)), np.array([*branches_of(tree)])
    for size in (10_000, 100_000):
        peer = {"numba": lambda size=size: by_hand(rng, branches, rho, size)}
        times = best_times({"ppl": run(known, size), **peer}, 3)
        report(
            f"Phylogeny, {size:,} particles: time over Numba's",
            times["ppl"] / times["numba"],
            "times",
        )


if __name__ == "__main__":
    main()
