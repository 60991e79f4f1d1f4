"""The jobs of the other benchmarks, in this checkout beside another: `regressions.py OTHER [WORD]`.

Each job runs in a new process for each checkout, and the two take turns. `WORD` picks by name.
"""

import contextlib
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from timing import print_heading, report

HERE = Path(__file__).resolve().parent
SECONDS_PER_JOB, LEAST_ROUNDS, MOST_ROUNDS = 6.0, 5, 60
Program = Callable[[], object]


def jobs(folder: Path) -> Iterator[tuple[str, Callable[[], Program]]]:
    """For each name, a function that prepares the program to time."""
    import chains
    import compiled_engine as models
    import gradient_moves
    import numpy as np
    import smoothing
    import task_copy
    import weak_spots
    from online_filter import volatility as online

    import ppl
    from ppl.ising import Autologistic, ConditionalIsing, Graph

    y, rng, path = models.returns(), np.random.default_rng(0), folder / "run.ppl"
    known, unknown = models.volatility(y), chains.volatility(y)

    def run(kind, m, **options):
        return lambda: lambda: kind(m, **{"seed": 0, "engine": "compiled"} | options).run()

    def chain(kind, m, **options):
        return lambda: chains.iterations(kind(m, particles=200, draws=5000, seed=0, **options))

    def read():
        done = ppl.SMC(known, particles=100_000, seed=0)
        done.run()
        return lambda: done.result().mean("x")

    def file(history, action):
        sampler = ppl.SMC(known, particles=10_000, seed=0, history=history)
        for _ in y:
            sampler.step()
        sampler.save(path)
        return lambda: sampler.save(path) if action == "save" else ppl.load(path, known)

    def feed(history, items):
        sampler = ppl.SMC(online(ppl.Stream()), seed=0, history=history)
        return lambda: [sampler.feed(part) for part in np.split(y[:300], 300 // items)]

    def ising(frames):
        field = ConditionalIsing(Graph.grid(1000, 10), 4)
        theta, x = rng.normal(0, 0.1, field.size), rng.normal(size=(frames, 4))
        hits = rng.random((frames, 10_000)) < 0.3
        return lambda: [field.value_and_grad(theta, hits, x) for _ in range(256 // frames)]

    def start(*fresh):
        def program():
            caches = {name: tempfile.mkdtemp(dir=folder) for name in fresh}
            command = [sys.executable, HERE / "compiled_costs.py", "1000", ""]
            subprocess.check_output(
                command, input=str(y.tolist()), text=True, env=os.environ | caches
            )

        return lambda: program

    tracking = models.tracking(rng.normal(size=(len(y), 2)))
    for name, m in {"volatility": known, "jumps": models.jumps(y), "tracking": tracking}.items():
        yield f"SMC, {name}, 1,000 particles", run(ppl.SMC, m, particles=1000)
        yield f"SMC, {name}, 30,000 particles", run(ppl.SMC, m, particles=30_000)
    cases = np.array(weak_spots.epidemic(np.zeros(100)).simulate(seed=0).observed)
    yield "SMC, epidemic", run(ppl.SMC, weak_spots.epidemic(cases), particles=10_000)
    regression = weak_spots.regression(rng.normal(size=(1000, 50)), rng.normal(size=1000))
    yield "SIS, regression", run(ppl.SIS, regression, particles=10_000)
    yield "SMC, 200 particles", run(ppl.SMC, known, particles=200)
    yield "SMC, watching", run(ppl.SMC, known, watch=["x"])
    yield "SMC on tasks", run(ppl.SMC, known, particles=100, engine="tasks")
    yield "SMC, the mean of 100,000 paths", read
    yield "IslandSMC", run(ppl.IslandSMC, known, islands=2, particles=20_000, threads=1)
    yield "PMMH", chain(ppl.PMMH, unknown, params=chains.PARAMS)
    yield "ParticleGibbs", chain(ppl.ParticleGibbs, known)
    yield "ParticleGibbs with parameters", chain(ppl.ParticleGibbs, unknown, params=chains.PARAMS)
    short = chains.volatility(y[:100])
    yield "SMC2", run(ppl.SMC2, short, params=chains.PARAMS, particles=200)
    field = Autologistic(Graph.grid(20, 20), rng.normal(size=(400, 10)))
    posterior = gradient_moves.posterior(field, field.simulate(np.full(12, 0.1), seed=0))
    for move in ("random_walk", "hmc"):
        yield f"TemperedSMC, {move}", run(ppl.TemperedSMC, posterior, particles=200, move=move)
    yield "BackwardSmoother", lambda: lambda: smoothing.smooth(y)
    yield "BackwardSmoother, 10 snapshots", lambda: lambda: smoothing.smooth(y, 10)
    for history in (True, False):
        for action in ("save", "load"):
            yield f"{action}, history={history}", functools.partial(file, history, action)
        for items in (1, 300):
            yield f"feeds of {items}, history={history}", functools.partial(feed, history, items)
    for frames in (1, 256):
        yield f"Ising, {frames} at a time", functools.partial(ising, frames)
    yield "task copy", lambda: task_copy.forking(ppl.TapedTask(task_copy.direct, 100), 11)
    yield "start, a cached model", start()
    yield "start, a new model", start("PPL_CACHE_DIR")
    yield "start, after installing", start("PPL_CACHE_DIR", "NUMBA_CACHE_DIR")


def serve() -> None:
    """Names its jobs. A line with a name then prepares that one, and any line times it."""
    warnings.simplefilter("ignore")
    answers, sys.stdout = sys.stdout, sys.stderr
    with tempfile.TemporaryDirectory() as folder:
        makers = dict(jobs(Path(folder)))
        print(*makers, sep="\t", file=answers, flush=True)
        for line in sys.stdin:
            if name := line.strip():
                program = makers[name]()
            began = time.perf_counter()
            program()
            print(time.perf_counter() - began, file=answers, flush=True)


def ask(server: subprocess.Popen[str], line: str = "") -> float:
    print(line, file=server.stdin, flush=True)
    return float(server.stdout.readline())


@contextlib.contextmanager
def servers_of(other: str) -> Iterator[tuple[list[subprocess.Popen[str]], list[str]]]:
    """A process for this checkout and one for the other, and the names of the jobs."""
    command, pipes = [sys.executable, __file__], dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    own, theirs = servers = [
        subprocess.Popen(command, text=True, env=os.environ | {"PYTHONPATH": str(root)}, **pipes)
        for root in (HERE.parent, Path(other).resolve())
    ]
    with own, theirs:
        names, _ = (server.stdout.readline().strip().split("\t") for server in servers)
        yield servers, names


def compare(name: str, servers: list[subprocess.Popen[str]]) -> None:
    for server in servers:
        ask(server, name)
    pairs, end = [], time.monotonic() + SECONDS_PER_JOB
    while len(pairs) < (MOST_ROUNDS if time.monotonic() < end else LEAST_ROUNDS):
        order = (-1) ** len(pairs)  # Neither is always first.
        pairs.append([ask(server) for server in servers[::order]][::order])
    best, other_best = map(min, zip(*pairs, strict=True))
    median = statistics.median(a / b for a, b in pairs)
    report(f"{name} ({1e3 * best:.1f} ms)", best / other_best, f"x, {median:.2f}", at_most=1.05)


def main(other: str, word: str = "") -> None:
    print_heading(f"Time in this checkout over time in {other}: best runs, and the median pair")
    with servers_of(other) as (_, names):
        chosen = [name for name in names if word in name]
    for name in chosen:
        # What earlier jobs leave in a process can change a time by half.
        with servers_of(other) as (servers, _):
            compare(name, servers)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else serve()
