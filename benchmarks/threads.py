"""Two threads against one, for each kind of sampler, and what they cost when cores are busy."""

import functools
import os
import subprocess
import sys
import warnings

import numpy as np
from compiled_engine import returns
from timing import best_times, print_heading, report
from volatility import volatility as known_volatility
from volatility_parameters import volatility
from weak_spots import regression

from ppl import PMMH, SMC, SMC2, DiagnosticWarning, IslandSMC, TemperedSMC

PARAMS = ["mu", "rho", "sigma"]


def jobs(y):
    rng = np.random.default_rng(0)
    X, values = rng.standard_normal((2000, 10)), rng.standard_normal(2000)
    known, unknown, job = known_volatility(y), volatility(y), functools.partial
    return {
        "SMC, 100,000 particles": job(SMC, known, particles=100_000),
        "SMC, 10,000 particles": job(SMC, known, particles=10_000),
        "SMC2, 500 x 100, 200 steps": job(SMC2, volatility(y[:200]), params=PARAMS),
        "TemperedSMC, 2,000 rows": job(TemperedSMC, regression(X, values), particles=2000),
        "PMMH, 2 chains": job(PMMH, unknown, params=PARAMS, chains=2, draws=400, warmup=100),
        "IslandSMC, 4 x 2,000": job(IslandSMC, known_volatility(np.tile(y, 20)), particles=2000),
    }


def gain(make, rounds=3):
    def run(threads):
        return lambda: make(seed=0, threads=threads).run()

    times = best_times({"one": run(1), "two": run(2)}, rounds)
    return times["one"], times["one"] / times["two"]


def main() -> None:
    print_heading("Two threads over one")
    warnings.simplefilter("ignore", DiagnosticWarning)
    all_jobs = jobs(returns())
    for name, make in all_jobs.items():
        seconds, ratio = gain(make)
        target = 1.7 if name == "SMC, 100,000 particles" else None
        report(f"{name} ({seconds:.2f} s on one)", ratio, "x", at_least=target)
    print("With an endless loop on every core")
    loops = [
        subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(os.cpu_count())
    ]
    try:
        for name in ("SMC, 100,000 particles", "SMC, 10,000 particles"):
            report(name, gain(all_jobs[name])[1], "x")
    finally:
        for loop in loops:
            loop.kill()


if __name__ == "__main__":
    main()
