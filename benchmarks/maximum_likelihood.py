"""The cost of an iteration of `MaximumLikelihood`, and its searches on Dhaka's cholera.

The data are taken from PPL_DATA. Set PPL_PYPOMP_PYTHON to a Python that has pypomp to compare with
it. Everything runs on one thread, and compilation is left out on every side.
"""

import argparse
import functools
import time
import warnings

import epidemic_models as models
import numpy as np
from peers import start_peer
from timing import best_times, print_heading, report

from ppl import SMC, DiagnosticWarning, MaximumLikelihood, log_likelihood, model, observe, sample
from ppl.distributions import HalfNormal, LogNormal, Normal, Uniform

PUBLISHED, RECORD = -3748.6, -3745.8
# pypomp's search has so many iterations, and as many gradient steps, with so many particles.
PEERS_STEPS, PEERS_PARTICLES = 175, 5000
# Where the published searches start from.
BOX = {
    "gamma": (10, 40),
    "epsilon": (0.2, 30),
    "lethality": (0.03, 0.6),
    "drift": (-0.01, 0),
    "sigma": (1, 5),
    "tau": (0.1, 0.5),
    "log_contact": ([-4, 0, -4, 0, 0, 0], [4, 8, 4, 8, 8, 8]),
    "log_water": ([-10] * 6, [0] * 6),
}
RATES = ["R0", "sigma", "gamma", "iota", "sigmaSE", "psi"]
SHARES = ["rho", "cohort", "amplitude", *models.SHARES]


@model
def level(y):
    noise = yield sample("noise", HalfNormal(3.0))
    drift = yield sample("drift", HalfNormal(1.0))
    x = 0.0
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(x, drift))
        yield observe(Normal(x, noise), y[t])


@model
def panel(y):
    noise = yield sample("noise", HalfNormal(3.0))
    drift = yield sample("drift", HalfNormal(1.0))
    means = yield sample("means", Normal(np.zeros(len(y)), 10.0))
    for unit in range(len(y)):
        x = 0.0
        for t in range(y.shape[1]):
            x = yield sample(("x", unit, t), Normal(0.8 * x, drift))
            yield observe(Normal(means[unit] + x, noise), y[unit, t])


@model
def free_measles(weeks, census, known):
    estimates = {"mu": known["mu"], "alpha": known["alpha"]}
    for name in tuple(RATES):
        estimates[name] = yield sample(name, LogNormal(np.log(known[name]), 0.1))
    for name in tuple(SHARES):
        estimates[name] = yield sample(name, Uniform(0.0, 1.0))
    yield from models.measles(weeks, census, estimates)


def iteration(m, values, size):
    """A function that takes one, with the work at the start of a search behind it."""
    options = {"particles": size, "starts": 1, "seed": 0, "threads": 1}
    search = MaximumLikelihood(m, params=list(values), init=values, iterations=10_000, **options)
    search.step()
    return search.step


def compare_iterations(label, m, values, size, peer=None, target=2):
    def plain():
        SMC(m.fix(values), particles=size, seed=0, engine="compiled", threads=1).run()

    programs = {"iteration": iteration(m, values, size), "filter": plain}
    times = best_times(programs | ({"pypomp": peer} if peer else {}), 3)
    print(f"{label}, {size:,} particles")
    report("an iteration", 1000 * times["iteration"], "ms")
    report("in plain filters", times["iteration"] / times["filter"], "x", at_most=target)
    if peer:
        speed = times["pypomp"] / times["iteration"]
        report("speed over pypomp", speed, "x", at_least=1.5 if target else None)


def search_cholera(m, count, pypomp):
    logs, seconds = [], []
    for seed in range(count):
        rng = np.random.default_rng(seed)
        init = {name: rng.uniform(*bounds) for name, bounds in BOX.items()}
        began = time.perf_counter()
        result = MaximumLikelihood(
            m, params=list(BOX), init=init, starts=1, seed=seed, threads=1
        ).run()
        seconds.append(time.perf_counter() - began)
        logs.append(log_likelihood(m.fix(result.estimate), particles=10_000, seed=seed)[0])
    print(f"Cholera from {count} starts, at the defaults: {np.sort(logs)[::-1].round(1)}")
    report("median log likelihood", np.median(logs), "", at_least=PUBLISHED)
    report("over the median of the record", np.median(logs) - RECORD, "", at_least=0)
    report("the longest search", max(seconds), "s")
    if pypomp:
        jobs = {
            job: functools.partial(pypomp, "cholera", PEERS_PARTICLES, 0, job)
            for job in ("mif", "train")
        }
        theirs = PEERS_STEPS * sum(best_times(jobs, 2).values())
        report(f"pypomp's, as {PEERS_STEPS} times one step of each kind", theirs, "s")
        report("speed over pypomp", theirs / max(seconds), "x", at_least=4)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--particles", type=int, default=2000, help="of the timed iterations")
    parser.add_argument("--searches", type=int, default=10, help="on cholera; a minute each")
    options = parser.parse_args()
    size = options.particles
    warnings.simplefilter("ignore", DiagnosticWarning)
    print_heading("Maximum likelihood, one thread")
    values = {"noise": 1.0, "drift": 0.3}
    y = level(np.zeros(750)).simulate(values, seed=0).observed
    compare_iterations("A local level, 750 steps", level(np.array(y)), values, size)
    values |= {"means": np.linspace(-3, 3, 50)}
    y = np.reshape(panel(np.zeros((50, 100))).simulate(values, seed=0).observed, (50, 100))
    compare_iterations("A panel of 50 units by 100 steps", panel(y), values, size)
    try:
        (weeks, census, known), cholera = models.london(), models.cholera(*models.dhaka())
    except FileNotFoundError as error:
        print(f"Skipped: {error}.")
        return
    pypomp = start_peer("pypomp")

    def peer(name):
        return pypomp and functools.partial(pypomp, name, size, 0, "mif")

    values = {name: float(known[name]) for name in RATES + SHARES}
    measles = free_measles(weeks, census, known.to_dict())
    compare_iterations("Measles in London", measles, values, size, peer("measles"))
    compare_iterations(
        "Cholera in Dhaka", cholera, models.DHAKA_ESTIMATES, size, peer("cholera"), None
    )
    if options.searches:
        search_cholera(cholera, options.searches, pypomp)


if __name__ == "__main__":
    main()
