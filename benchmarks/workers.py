"""Chains and islands on two workers against one, and what an exchange of islands sends."""

import concurrent.futures
import contextlib
import functools
import multiprocessing
import pickle

import numpy as np
from compiled_engine import returns, volatility
from distributed import Client, LocalCluster
from timing import best_times, print_heading, report
from volatility_parameters import volatility as unknown_volatility

from ppl import PMMH, IslandSMC
from ppl.running import _workers

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}


def chains(y):
    params = ["mu", "rho", "sigma"]
    return PMMH(unknown_volatility(y), params=params, draws=1500, chains=2, seed=0, threads=1)


def islands(y, count=2, particles=50_000, repeats=12):
    m = volatility(np.tile(y, repeats))
    return IslandSMC(m, islands=count, particles=particles, seed=0, threads=1)


def spin(turns=60_000_000):
    for _ in range(turns):
        pass


@contextlib.contextmanager
def executor_of(kind, workers):
    if kind == "Dask":
        with LocalCluster(n_workers=workers, **LOOPBACK) as cluster, Client(cluster) as client:
            yield client
    else:
        context = multiprocessing.get_context("spawn")
        with concurrent.futures.ProcessPoolExecutor(workers, context) as pool:
            yield pool


def scaling(y, kind):
    with executor_of(kind, 1) as one, executor_of(kind, 2) as two:
        if kind != "Dask":
            pools = {"one": one, "two": two}
            idle = {n: lambda p=p: list(p.map(spin, [60_000_000] * 2)) for n, p in pools.items()}
            times = best_times(idle, rounds=4)
            report("the machine: two empty loops on two workers", times["one"] / times["two"], "x")
        for make in (chains, islands):
            places = {"here": None, "one": one, "two": two}
            programs = {n: functools.partial(run, make, y, place) for n, place in places.items()}
            times = best_times(programs, rounds=4)
            print(f"{make.__name__}, {kind}: {times['here']:.1f} s in this process, on one thread")
            report("two workers against one", times["one"] / times["two"], "x", at_least=1.7)
            report("two workers against this process", times["here"] / times["two"], "x")


def run(make, y, executor):
    make(y).run(executor=executor)


def traffic(y, count, particles):
    """By pickling all that would be sent. On Dask an island travels only to take another's slot."""
    call, batches = _workers.Workers.call, []

    def measured(workers, function, orders, held):
        kept, logs = call(workers, function, orders, held)
        moves = len(held) - len(set(map(id, held))) if batches else 0
        messages = sum(len(pickle.dumps(pair)) for pair in zip(orders, logs, strict=True))
        batches.append(
            (orders[0].steps, messages / count, moves, len(pickle.dumps(kept[0].outcome.part)))
        )
        return kept, logs

    _workers.Workers.call = measured
    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        islands(y, count, particles, repeats=4).run(executor=threads)
    _workers.Workers.call = call
    steps, messages, moves, sizes = np.transpose(batches)
    print(f"{count} islands of {particles:,}, {4 * len(y):,} steps: {len(batches)} batches")
    report("steps in the longest batch", steps.max(), "")
    report("messages for each island and step", messages.sum() / steps.sum(), "bytes")
    report("islands copied, in all", moves.sum(), "")
    report("one island at the end", sizes[-1] / 1e6, "MB")


def empty_batch(y):
    """Four steps of one particle are next to no work."""
    with executor_of("Dask", 2) as client:
        samplers = [IslandSMC(volatility(y[:3]), islands=100, particles=1) for _ in range(6)]
        times = best_times({"batch": lambda: samplers.pop().run(executor=client)}, rounds=5)
    report("Dask: a batch of 100 empty islands, there and back", times["batch"], "s")


def main():
    print_heading("Workers")
    y = returns()
    for kind in ("processes", "Dask"):
        scaling(y, kind)
    for particles in (100, 1000, 10_000):
        traffic(y, 100, particles)
    empty_batch(y)


if __name__ == "__main__":
    main()
