"""Forecasts and simulations beside a filter of the same size, and `solve_ode` beside SciPy's.

All run on one thread, and compilation is left out. London's measles is taken from PPL_DATA.
"""

import tracemalloc
import warnings

import epidemic_models as models
import numpy as np
import pandas as pd
from scipy import integrate
from task_engine import returns, volatility
from timing import best_times, print_heading, report

from ppl import SMC, DiagnosticWarning, model, record, sample, simulate, solve_ode
from ppl.distributions import Uniform

SIZE, ROUNDS = 1000, 3


def filtered(m, size=SIZE):
    return SMC(m, particles=size, seed=0, engine="compiled", threads=1).run()


def beside_a_filter(m, programs, targets, size=SIZE, rounds=ROUNDS):
    times = best_times({"filter": lambda: filtered(m, size)} | programs, rounds)
    report("a filter", 1000 * times["filter"], "ms")
    for label in programs:
        report(label, times[label] / times["filter"], "filters", at_most=targets.get(label))


def peak_megabytes(program):
    tracemalloc.start()
    program()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def measles():
    weeks, census, estimates = models.london()
    year = pd.DataFrame({"time": weeks.time.iloc[-1] + 7 * models.DAY * np.arange(1, 53)})
    m = models.measles(weeks, census, estimates)
    longer = models.measles(pd.concat([weeks, year], ignore_index=True), census, estimates)
    fit = filtered(m)

    def forecast():
        return fit.predict(longer, draws=SIZE, seed=0)

    print(f"Measles in London, {SIZE:,} particles or draws")
    programs = {
        "a forecast of a year": forecast,
        "the same, and reading its 782 weeks": lambda: forecast()["reports"],
        "a simulation": lambda: simulate(m, draws=SIZE, seed=0, threads=1),
    }
    beside_a_filter(m, programs, dict.fromkeys(programs, 1))
    report("peak memory of the forecast", peak_megabytes(forecast), "MB")


def volatilities(size):
    m = volatility(y := returns())
    longer, fit = volatility(np.append(y, [np.nan] * 50)), filtered(m, size)

    def simulation():
        return simulate(m, draws=size, seed=0, threads=1)

    print(f"Volatility, 750 steps, {size:,} particles or draws")
    programs = {
        "a simulation": simulation,
        "the same, and reading its observations": lambda: simulation()["observed"],
        "a forecast of 50 steps": lambda: fit.predict(longer, draws=size, seed=0),
        "predictions one step ahead": lambda: fit.one_step_ahead(draws=size, seed=0),
    }
    beside_a_filter(m, programs, {"a simulation": 1}, size, 2 * ROUNDS)


def predation(rate):
    return lambda t, z: [(rate - 0.028 * z[1]) * z[0], (0.024 * z[0] - 0.8) * z[1]]


@model
def hares(times):
    rate = yield sample("rate", Uniform(0.5, 0.6))
    yield record("last", solve_ode(predation(rate), [34.0, 5.9], times)[-1])


def equations():
    m, options = hares(times := np.arange(21.0)), {"t_eval": np.arange(21.0), "rtol": 1e-6}
    programs = {
        "ppl": lambda: filtered(m),
        "SciPy": lambda: integrate.solve_ivp(
            predation(0.55), times[::20], [34.0, 5.9], atol=1e-9, **options
        ),
    }
    seconds = best_times(programs, 2 * ROUNDS)
    print("Lotka and Volterra's equations over 20 years")
    report("one solution, compiled", 1e6 * seconds["ppl"] / SIZE, "us")
    report("speed over solve_ivp", SIZE * seconds["SciPy"] / seconds["ppl"], "x")


def main():
    # A few of London's weeks leave every filter with a handful of particles.
    warnings.filterwarnings("ignore", "the effective sample size", DiagnosticWarning)
    print_heading("Forecasts, one thread")
    try:
        measles()
    except FileNotFoundError as error:
        print(f"Measles is skipped: {error}.")
    volatilities(SIZE)
    volatilities(10 * SIZE)
    equations()


if __name__ == "__main__":
    main()
