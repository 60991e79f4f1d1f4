"""What it costs to copy a task and to hold one."""

import tracemalloc
from collections.abc import Callable

import numpy as np
from timing import best_times, print_heading, report, round_trips

from ppl import Accumulator, TapedTask, model, observe, produce, sample
from ppl.distributions import Normal

COPIES, TRIPS, FAR = 300, 3000, 10_000


def direct(steps):
    total = 0.0
    for t in range(steps):
        total += t
        produce(total)


def emit(value):
    produce(value)
    return value + 1


def through_helper(steps):
    total = 0
    for _ in range(steps):
        total = emit(total)


def reading(table):
    for t in range(len(table)):
        produce(table[t])


class Pausing(Accumulator):
    name = "pausing"
    seen = 0

    def on_observe(self, site):
        produce(self.seen)
        self.seen += 1
        return self


class Worst(Accumulator):
    name = "worst"

    def __init__(self):
        self.low = 0.0

    def on_observe(self, site):
        self.low = min(self.low, site.log_prob)
        return self


@model
def walk(steps):
    x = 0.0
    for t in range(steps):
        x = yield sample(("x", t), Normal(x, 1.0))
        yield observe(Normal(x, 1.0), 0.0)


def forking(task: TapedTask, step: int) -> Callable[[], None]:
    for _ in range(step):
        task.consume()

    def program() -> None:
        for _ in range(COPIES):
            task.copy().consume()

    return program


def bytes_per_task(count: int) -> float:
    tracemalloc.start()
    tasks = [TapedTask(direct, 1000) for _ in range(count)]
    for task in tasks:
        task.consume()
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return used / count


def main() -> None:
    print_heading("A copy and its first consume")
    table = np.ones(12_500_000)
    table.flags.writeable = False
    # With the target of each. The first consume of a model between steps takes a whole step.
    cases = {
        "scalar state": (12, lambda: TapedTask(direct, 2 * FAR)),
        "through a helper": (None, lambda: TapedTask(through_helper, 2 * FAR)),
        "100 MB read-only argument": (None, lambda: TapedTask(reading, table)),
        "model": (40, lambda: walk(2 * FAR).task(seed=0)),
        "model with an accumulator": (
            None,
            lambda: walk(2 * FAR).task(seed=0, accumulators=[Worst()]),
        ),
        "model, paused in a hook": (40, lambda: walk(FAR).task(seed=0, accumulators=[Pausing()])),
    }
    for name, (target, make) in cases.items():
        programs = {
            "unit": round_trips(TRIPS),
            "near": forking(make(), 11),
            "far": forking(make(), FAR + 1),
        }
        best = best_times(programs, rounds=200)
        cost = best["near"] / COPIES / (best["unit"] / TRIPS)
        report(f"{name}, at step 10", cost, "round trips", at_most=target)
        report(f"{name}, at step {FAR:,}", best["far"] / best["near"], "times", at_most=1.5)
    report("each of 100,000 suspended tasks", bytes_per_task(100_000) / 1000, "kB", at_most=2)


if __name__ == "__main__":
    main()
