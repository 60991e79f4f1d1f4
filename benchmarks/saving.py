"""What saving costs, and that a stream's cost for each observation does not grow."""

import functools
import math
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from compiled_engine import returns, volatility
from online_filter import volatility as online_volatility
from timing import best_times, print_heading, report
from volatility_parameters import volatility as unknown_volatility

import ppl
from ppl import PMMH, SMC, Stream


def files(y, path):
    for history in (True, False):
        for length in (len(y), 10 * len(y)):
            m = volatility(np.resize(y, length))
            sampler = SMC(m, particles=10_000, seed=0, engine="compiled", history=history)
            for _ in range(length):
                sampler.step()
            programs = {
                "save": functools.partial(sampler.save, path),
                "load": functools.partial(ppl.load, path, m),
                "run": lambda m=m, history=history: SMC(
                    m, particles=10_000, engine="compiled", history=history
                ).run(),
            }
            times = best_times(programs, rounds=3)
            print(f"10,000 particles, {length:,} steps, history={history}")
            report("file", path.stat().st_size / 1e6, "MB")
            for name, seconds in times.items():
                report(name, 1000 * seconds, "ms")


def autosave_share(name, sampler, path):
    """The saves are timed within one run: two runs differ by more than they take."""
    spent, save = [], sampler.save

    def timed(target):
        began = time.perf_counter()
        save(target)
        spent.append(time.perf_counter() - began)

    path.unlink(missing_ok=True)
    sampler.save, began = timed, time.perf_counter()
    sampler.run(autosave=path)
    total = time.perf_counter() - began
    print(f"{name}: {total:.0f} s, {len(spent)} saves, {path.stat().st_size / 1e6:.0f} MB")
    report("autosave's share of the run", 100 * sum(spent) / total, "%", at_most=3)
    report("the share of the save at its end", 100 * spent[-1] / total, "%")


def stream(y, path, history, chunks, length):
    sampler = SMC(online_volatility(Stream()), particles=1000, seed=0, history=history)
    print(f"A stream of 1,000 particles, history={history}")
    for chunk in range(1, chunks + 1):
        began = time.perf_counter()
        sampler.feed(np.resize(y, length))
        in_bulk, alone = (time.perf_counter() - began) / length, math.inf
        for value in y[:100]:
            began = time.perf_counter()
            sampler.feed([value])
            alone = min(alone, time.perf_counter() - began)
        if chunk in (2, chunks):
            print(f"  after {sampler.items_fed:,} observations")
            report("an observation of a long feed", 1e6 * in_bulk, "µs")
            report("a feed of one", 1e6 * alone, "µs")
            report("peak memory", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, "MB")
            if not history:
                sampler.save(path)
                report("file", path.stat().st_size / 1e3, "kB")


def main(path):
    print_heading("Saving and streams")
    y = returns()
    stream(y, path, False, 100, 10_000)
    stream(y, path, True, 100, 10_000)
    files(y, path)
    for particles, repeats in ((10_000, 2000), (100_000, 200), (1_000_000, 20)):
        long_filter = SMC(volatility(np.tile(y, repeats)), particles=particles, seed=0)
        name = f"SMC, {particles:,} particles, {repeats * len(y):,} steps"
        autosave_share(name, long_filter, path)
    chain = PMMH(unknown_volatility(y), params=["mu", "rho", "sigma"], draws=50_000, seed=0)
    autosave_share("PMMH, 50,000 draws of 750 states", chain, path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder) / "run.ppl")
