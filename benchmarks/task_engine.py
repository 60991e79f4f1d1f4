"""`volatility` under SMC on the task engine, in greenlet round trips for each particle-step."""

import math

import numpy as np
from timing import best_times, data_file, print_heading, report, round_trips

from ppl import SMC, model, observe, sample
from ppl.distributions import Normal

PARTICLES, TRIPS = 500, 500_000


@model
def volatility(y, mu=-1.02, rho=0.9702, sigma=0.178):
    x = yield sample("x0", Normal(mu, sigma / math.sqrt(1 - rho**2)))
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(mu + rho * (x - mu), sigma))
        yield observe(Normal(0.0, math.exp(x / 2)), y[t])
    return x


def returns() -> np.ndarray:
    if path := data_file("gbp_usd_1997_1999.txt"):
        return 100 * np.diff(np.log(np.loadtxt(path, skiprows=2, usecols=3, comments="(C)")))
    print("  (simulated returns, since PPL_DATA does not hold the GBP/USD rates)")
    return np.array(volatility(np.zeros(750)).simulate(seed=0).observed)


def main() -> None:
    print_heading(f"SMC on tasks, {PARTICLES} particles")
    y = returns()
    best = best_times(
        {
            "unit": round_trips(TRIPS),
            "short": lambda: SMC(volatility(y), particles=PARTICLES, seed=1, engine="tasks").run(),
            "long": lambda: SMC(
                volatility(np.tile(y, 10)), particles=PARTICLES, seed=1, engine="tasks"
            ).run(),
        },
        rounds=4,
    )
    unit, short = best["unit"] / TRIPS, best["short"] / (PARTICLES * len(y))
    report("a greenlet round trip", 1e6 * unit, "us")
    report(f"a particle-step at T = {len(y)}", short / unit, "round trips", at_most=10)
    report(
        "the same at ten times the length", best["long"] / best["short"] / 10, "times", at_most=1.3
    )


if __name__ == "__main__":
    main()
