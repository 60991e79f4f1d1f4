"""The jobs that suit hand-written NumPy best, on one thread and at the default engine."""

import math
import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import filters
import numpy as np
from compiled_engine import returns, volatility
from timing import best_times, print_heading, report

from ppl import SIS, SMC, model, observe, sample
from ppl.distributions import Binomial, Normal, Poisson

PEOPLE, CONTACT, RECOVERY, REPORTED = 10_000, 0.3, 0.14, 0.6


@model
def epidemic(cases):
    well, ill = PEOPLE - 10, 10
    for t in range(len(cases)):
        new = yield sample(("new", t), Binomial(well, 1 - math.exp(-CONTACT * ill / PEOPLE)))
        gone = yield sample(("gone", t), Binomial(ill, RECOVERY))
        well, ill = well - new, ill + new - gone
        yield observe(Poisson(REPORTED * new + 0.1), cases[t])


def numpy_epidemic(cases, size):
    def advance(rng, particles, logs, step):
        well, ill = particles
        new = rng.binomial(well, -np.expm1(ill * (-CONTACT / PEOPLE)))
        rate = REPORTED * new + 0.1
        logs += cases[step] * np.log(rate) - rate
        return well - new, ill + new - rng.binomial(ill, RECOVERY)

    start = np.full(size, PEOPLE - 10), np.full(size, 10)
    constant = -np.mean([math.lgamma(count + 1) for count in cases])
    return filters.in_numpy(lambda rng: start, advance, len(cases), size, constant)


@model
def regression(X, y):
    beta = yield sample("beta", Normal(np.zeros(X.shape[1]), 0.01))
    yield observe(Normal(X @ beta, 1.0), y)


def numpy_regression(X, y, size):
    def advance(rng, particles, logs, step):
        errors = particles[0].T @ X.T
        errors -= y
        logs -= 0.5 * np.einsum("ij,ij->i", errors, errors)
        return particles

    def begin(rng):
        return (rng.normal(0.0, 0.01, (X.shape[1], size)),)

    return filters.in_numpy(begin, advance, 1, size, -len(y) * filters.HALF_LOG_2PI)


def compare(title, sampler, peer, target=None):
    programs = {"ppl": lambda: sampler().run().log_evidence, "NumPy": peer}
    times = best_times(programs, rounds=5)
    print(f"{title} (log evidence {programs['ppl']():.1f} and {peer():.1f})")
    report("ppl", 1e3 * times["ppl"], "ms")
    report("speed over NumPy", times["NumPy"] / times["ppl"], "x", at_least=target)


def main() -> None:
    print_heading("Where NumPy is close or ahead")
    cases = np.array(epidemic(np.zeros(100)).simulate(seed=0).observed)
    compare(
        "An epidemic, 100 days, 10,000 particles",
        lambda: SMC(epidemic(cases), particles=10_000, seed=0, threads=1),
        numpy_epidemic(cases, 10_000),
    )
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((1000, 50)), rng.standard_normal(1000)
    for size in (1000, 10_000):
        compare(
            f"A regression, 1,000 rows by 50 columns, {size:,} particles",
            lambda size=size: SIS(regression(X, y), particles=size, seed=0, threads=1),
            numpy_regression(X, y, size),
            target=1,
        )
    series = returns()
    compare(
        "Volatility on tasks, 1,000 particles",
        lambda: SMC(volatility(series), particles=1000, seed=0, engine="tasks"),
        filters.numpy_volatility(series, 1000),
    )


if __name__ == "__main__":
    main()
