"""Backward simulation on the GBP/USD returns: what a schedule saves and costs, and `particles`.

Set PPL_PARTICLES_PYTHON to a Python that has `particles` to compare with that too. With `--all`,
it also times the slower backward samplers of `particles`, once, which takes minutes.
"""

import functools
import subprocess
import sys
import time
from pathlib import Path

from compiled_engine import particles_peer, returns, volatility
from timing import best_times, print_heading, report

from ppl import BackwardSmoother
from ppl.checkpointing import BinomialSchedule

PARTICLES, PATHS = 20_000, 1000


def smooth(y, snapshots=None, particles=PARTICLES, paths=PATHS):
    """From the model to the array of all paths."""
    schedule = BinomialSchedule(snapshots) if snapshots else None
    options = {"particles": particles, "paths": paths, "schedule": schedule}
    return BackwardSmoother(volatility(y), seed=0, engine="compiled", **options).run()["x"]


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def print_memory(snapshots):
    """The resident memory of this process before the run, and at its peak."""
    y = returns()
    smooth(y, snapshots, particles=16, paths=16)  # Loads the machine code.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = megabytes("VmRSS")
    smooth(y, snapshots)
    print(before, megabytes("VmHWM"))


def memory(snapshots):
    command = [sys.executable, __file__, "--memory", str(snapshots)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    before, peak = map(float, output.split()[-2:])
    return before, peak - before


def main():
    y = returns()
    print_heading(f"Smoothing: {PARTICLES:,} particles, {PATHS:,} paths, {len(y)} steps")
    peer = particles_peer(y)
    programs = {"all": lambda: smooth(y), "ten": lambda: smooth(y, 10)}
    if peer:
        programs["peer"] = lambda: peer(PARTICLES, "mcmc", PATHS)
    times = best_times(programs, rounds=7)
    report("every step kept", times["all"], "s")
    report("10 snapshots, against that", times["ten"] / times["all"], "x time", at_most=5)
    if sys.platform == "linux":
        (idle, whole), (_, part) = memory(0), memory(10)
        report("the process before the run", idle, "MB")
        report("the run's peak on top of that, every step kept", whole, "MB")
        report("10 snapshots, against that", part / whole, "x memory", at_most=0.1)
    if not peer:
        return
    report("against `particles`, MCMC", times["peer"] / times["all"], "x faster", at_least=3)
    for paths in (100, PARTICLES):
        own = functools.partial(smooth, y, paths=paths)
        pair = best_times(
            {"own": own, "peer": functools.partial(peer, PARTICLES, "mcmc", paths)}, 3
        )
        report(f"the same with {paths:,} paths", pair["peer"] / pair["own"], "x faster", at_least=3)
    for method, paths in (("reject", PATHS), ("ON2", 100)) if "--all" in sys.argv else ():
        start = time.perf_counter()
        peer(PARTICLES, method, paths)
        report(f"`particles`, {method}, {paths:,} paths", time.perf_counter() - start, "s")


if __name__ == "__main__":
    print_memory(int(sys.argv[2])) if "--memory" in sys.argv else main()
