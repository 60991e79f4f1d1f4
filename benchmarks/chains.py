"""PMMH and particle Gibbs on the volatility of the GBP/USD returns, with 200 particles.

Set PPL_PARTICLES_PYTHON to a Python that has `particles` to compare with that too.
"""

import functools
import warnings

import filters
import numpy as np
from compiled_engine import particles_peer, returns
from timing import best_times, print_heading, report
from volatility import volatility as known_volatility
from volatility_parameters import volatility

from ppl import PMMH, SMC, DiagnosticWarning, ParticleGibbs

PARTICLES, PARAMS, WARMUP = 200, ["mu", "rho", "sigma"], 500
# Each timing covers this many iterations, so that it has its share of accepted ones.
BATCH = 25


def iterations(sampler):
    """Of a sampler that has warmed up."""
    for _ in range(WARMUP + 1):
        sampler.step()
    return lambda: [sampler.step() for _ in range(BATCH)]


def repeated(program):
    return lambda: [program() for _ in range(BATCH)]


def main() -> None:
    print_heading("Chains")
    warnings.simplefilter("ignore", DiagnosticWarning)
    y = returns()
    options = {"particles": PARTICLES, "warmup": WARMUP, "draws": 1000, "seed": 0}
    programs = {
        "NumPy filter": repeated(filters.numpy_volatility(y, PARTICLES)),
        "ppl filter": repeated(
            lambda: SMC(known_volatility(y), particles=PARTICLES, engine="compiled").run()
        ),
        "PMMH": iterations(PMMH(volatility(y), params=PARAMS, **options)),
        "sweep": iterations(ParticleGibbs(known_volatility(y), **options)),
        "sweep, ten times the length": iterations(
            ParticleGibbs(known_volatility(np.tile(y, 10)), **options)
        ),
        "sweep and parameters": iterations(ParticleGibbs(volatility(y), params=PARAMS, **options)),
    }
    if peer := particles_peer(y):
        programs["particles PMMH"] = functools.partial(peer, PARTICLES, "pmmh", BATCH)
        programs["particles sweep"] = functools.partial(peer, PARTICLES, "sweep", BATCH)
    times = {name: seconds / BATCH for name, seconds in best_times(programs, rounds=8).items()}
    for name, seconds in times.items():
        report(f"{name} ({1e3 * seconds:.2f} ms)", 1 / seconds, "per second")
    report("PMMH over one NumPy filter", times["NumPy filter"] / times["PMMH"], "x", at_least=6)
    report("a sweep", times["sweep"] / times["ppl filter"], "ppl filters", at_most=4)
    longer = times["sweep, ten times the length"] / times["sweep"] / 10
    report("its cost per step at ten times the length", longer, "x", at_most=1.3)


if __name__ == "__main__":
    main()
