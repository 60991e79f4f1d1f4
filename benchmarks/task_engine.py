"""`volatility` under SMC on the task engine, in greenlet round trips for each particle-step."""

import sys
from pathlib import Path

import numpy as np
from timing import best_times, data_file, print_heading, report, round_trips

from ppl import SMC

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
from volatility import read_returns, volatility

PARTICLES, TRIPS = 500, 500_000


def returns() -> np.ndarray:
    if path := data_file("gbp_usd_1997_1999.txt"):
        return read_returns(path)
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
