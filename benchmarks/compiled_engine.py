"""The compiled engine against hand-written filters, on the GBP/USD returns.

Set PPL_PARTICLES_PYTHON to a Python that has `particles` to compare with that too.
"""

import functools
import json
import math
import sys
from pathlib import Path

import filters
import numpy as np
from filters import MU, NOISE, PUSH, RHO, SIGMA, TRANSITION
from peers import start_peer
from timing import best_times, data_file, print_heading, report
from tuned_filter import tuned_volatility

from ppl import SMC, model, observe, sample
from ppl.distributions import Bernoulli, Normal, Poisson

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
from volatility import read_returns, volatility


@model
def jumps(y):
    x, hot = MU, False
    for t in range(len(y)):
        if (yield sample(("flip", t), Bernoulli(0.1 if hot else 0.02))):
            hot = not hot
        x = yield sample(("x", t), Normal(MU + RHO * (x - MU), SIGMA))
        count = yield sample(("count", t), Poisson(1.0 if hot else 0.2))
        shift = 0.0
        for j in range(count):
            shift += yield sample(("jump", t, j), Normal(0.0, 0.5))
        yield observe(Normal(shift, math.exp(x / 2)), y[t])


@model
def tracking(y, F=TRANSITION):
    s = np.zeros(4)
    for t in range(len(y)):
        s = yield sample(("s", t), Normal(F @ s, PUSH))
        yield observe(Normal(s[:2], NOISE), y[t])


def returns() -> np.ndarray:
    if path := data_file("gbp_usd_1997_1999.txt"):
        return read_returns(path)
    print("The GBP/USD rates are not in PPL_DATA, so these are simulated returns.")
    return np.array(volatility(np.zeros(750)).simulate(seed=0).observed)


def particles_peer(y):
    """A function of a line for `particles_peer.py`; None if there is no environment for it."""
    return start_peer("particles", json.dumps(y.tolist()))


def compare(make, y, size, peers, limit=None, two_over_one=None):
    """The model is bound, and the sampler made, inside the timed call.

    `peers` have a program and a target each. `limit` is a program that is tuned for one thread.
    """

    def ours(threads):
        return SMC(make(y), particles=size, seed=0, threads=threads).run().log_evidence

    teams = {"default threads": None, "1 thread": 1, "2 threads": 2}
    programs = {name: functools.partial(ours, threads) for name, threads in teams.items()}
    programs |= {name: program for name, (program, _) in peers.items()}
    if limit:
        programs["tuned Numba"] = limit
    times = best_times(programs, rounds=30 if size <= 1000 else 3)
    print(f"{make.__name__}, {size:,} particles")
    for name, seconds in times.items():
        label = f"{name} (log evidence {programs[name]():.1f})"
        report(label, 1e9 * seconds / size / len(y), "ns/particle-step")
    for name, (_, target) in peers.items():
        report(f"speed over {name}", times[name] / times["default threads"], "x", at_least=target)
        report(f"speed over {name}, 1 thread", times[name] / times["1 thread"], "x")
    if limit:
        report("time over tuned Numba, 1 thread", times["1 thread"] / times["tuned Numba"], "x")
    report("2 threads over 1", times["1 thread"] / times["2 threads"], "x", at_least=two_over_one)


def main() -> None:
    print_heading("The compiled engine")
    y = returns()
    positions = np.array(tracking(np.zeros((len(y), 2))).simulate(seed=0).observed)
    particles = particles_peer(y)
    for size, is_small in ((1000, True), (100_000, False)):
        peers = {
            "NumPy": (filters.numpy_volatility(y, size), 4.5 if is_small else 5),
            "JAX": (filters.jax_volatility(y, size), 4 if is_small else 3),
        }
        if particles:
            peers["particles"] = functools.partial(particles, size), 12 if is_small else 8
        compare(volatility, y, size, peers, tuned_volatility(y, size), None if is_small else 1.7)
        compare(jumps, y, size, {"NumPy": (filters.numpy_jumps(y, size), 4 if is_small else 2)})
        compare(tracking, positions, size, {"NumPy": (filters.numpy_tracking(positions, size), 2)})


if __name__ == "__main__":
    main()
