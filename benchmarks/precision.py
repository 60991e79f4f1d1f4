"""What `quasi=True` gains, and how well `log_evidence_error` covers and what it costs.

Everything runs on one thread. The volatility models have one or more independent states.
"""

import functools
import math
import time
import warnings
from unittest import mock

import numpy as np
from compiled_engine import jumps, returns, volatility
from timing import best_times, print_heading, report

from ppl import SMC, DiagnosticWarning, log_likelihood, model, observe, sample
from ppl.distributions import Normal
from ppl.particles import Families

RUNS, RUNS_FOR_COVERAGE = 30, 400
TARGETS = {(1, 4096): 20, (1, 16_384): 100}


@model
def volatilities(y):
    x = yield sample(("x", 0), Normal(np.zeros(y.shape[1]), 0.178 / math.sqrt(1 - 0.9702**2)))
    for t in range(len(y)):
        if t:
            x = yield sample(("x", t), Normal(0.9702 * x, 0.178))
        yield observe(Normal(0.0, np.exp((x - 1.02) / 2)), y[t])


@model
def level(y):
    x = 0.0
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(x, 0.3))
        yield observe(Normal(x, 1.0), y[t])


def run(m, size, seed=0, **options):
    return SMC(m, particles=size, seed=seed, engine="compiled", threads=1, **options).run()


def compare(m, axes, size):
    """The mean of the quasi-random runs stands for the truth."""
    logs, seconds = np.empty((2, RUNS)), np.empty((2, RUNS))
    for seed in range(RUNS):
        for quasi in (False, True):
            began = time.perf_counter()
            logs[int(quasi), seed] = run(m, size, seed, quasi=quasi).log_evidence
            seconds[int(quasi), seed] = time.perf_counter() - began
    errors, times = ((logs - logs[1].mean()) ** 2).mean(axis=1), np.median(seconds, axis=1)
    label = f"{axes} axes, {size:,} particles: {times[1] / times[0]:.1f} times as long"
    report(
        label, errors[0] * times[0] / errors[1] / times[1], "x", at_least=TARGETS.get((axes, size))
    )


def cover(name, m, size=1000):
    exact = log_likelihood(m, particles=2**15, quasi=True, seed=0)[0]
    results = [run(m, size, seed) for seed in range(RUNS_FOR_COVERAGE)]
    sound = [own for own in results if own.log_evidence_error is not None]
    covers = [abs(own.log_evidence - exact) < 1.96 * own.log_evidence_error for own in sound]
    report(f"{name}: coverage, of {len(sound)} runs", 100 * np.mean(covers), "%", at_least=90)

    def without():
        with mock.patch.object(Families, "begin", lambda _: None):
            run(m, 10_000)

    times = best_times({"with": functools.partial(run, m, 10_000), "without": without}, 15)
    report(
        "  its time, with 10,000 particles",
        100 * (times["with"] / times["without"] - 1),
        "%",
        at_most=10,
    )


def main():
    warnings.simplefilter("ignore", DiagnosticWarning)
    print_heading("Squared error times seconds, plain over quasi")
    y = returns()
    for size in (256, 4096, 16_384):
        compare(volatility(y), 1, size)
    for axes in (2, 4):
        columns = np.column_stack([np.roll(y, 150 * k) for k in range(axes)])[:250]
        for size in (4096, 16_384):
            compare(volatilities(columns), axes, size)
    print("95% intervals from one run, of 1,000 particles unless stated")
    cover("volatility, 750 steps", volatility(y))
    for size in (1000, 16_000):
        cover(f"rare jumps, 200 steps, {size:,} particles", jumps(y[:200]), size)
    cover(
        "a local level, 100 steps", level(np.array(level(np.zeros(100)).simulate(seed=0).observed))
    )


if __name__ == "__main__":
    main()
