"""What a gradient costs, on one thread: beside the value alone, the chain rule by hand, and with a
schedule. The models of posteriordb need their data in PPL_DATA.
"""

import functools
import math
import os
import sys
import tracemalloc
from pathlib import Path

import numpy as np
from nuts import MODELS, data_of
from timing import best_times, data_file, print_heading, report

from ppl import LogDensity, model, observe, sample
from ppl.checkpointing import BinomialSchedule
from ppl.compiler.gradients import NO_ROWS, Evaluator, KernelPlan, controls, evaluate_rows
from ppl.distributions import Normal
from ppl.ising import ConditionalIsing, Graph

sys.path.append(str(Path(__file__).resolve().parents[1]))

POINTS = 50


def beside_the_value(name, m):
    """Both are native loops over points, as in NUTS, with a kernel that does nothing else."""
    density = LogDensity(m)._density
    points = np.random.default_rng(0).uniform(-0.5, 0.5, (POINTS, density.size))
    options, programs = frozenset([controls.IS_REAL, controls.SCORES]), {}
    logs, statuses = np.empty(POINTS), np.empty(POINTS, np.int64)
    for job, out in (("value", NO_ROWS), ("gradient", np.empty(points.shape))):
        evaluator = Evaluator(density._kernels.compiled, KernelPlan(options, job == "gradient"))
        evaluator.control[controls.SIZE] = density.size
        rows = points, NO_ROWS, out, logs, statuses
        programs[job] = functools.partial(evaluator.drive, evaluate_rows, *rows)
    times = best_times(programs, 30)
    assert not statuses.any()
    label = f"{name}, {1e6 * times['gradient'] / POINTS:.2f} us"
    report(label, times["gradient"] / times["value"], "evaluations", at_most=4)


@model
def change(detector, basis, frames, x):
    w = yield sample("w", Normal(np.zeros(basis.shape[1]), 1.0))
    yield observe(detector(basis @ w, x), frames)


def beside_the_chain_rule(count, columns):
    rng, detector = np.random.default_rng(0), ConditionalIsing(Graph.grid(1000, 10), 4, threads=1)
    basis, w = rng.normal(0, 0.05, (detector.size, columns)), rng.normal(size=columns)
    frames, x = rng.random((count, 10_000)) < 0.03, rng.normal(size=(count, 4))
    density = LogDensity(change(detector, basis, frames, x))

    def by_hand():
        value, gradient = detector.value_and_grad(basis @ w, frames, x)
        return value - w @ w / 2, basis.T @ gradient - w

    np.testing.assert_allclose(density.value_and_grad(w)[1], by_hand()[1], rtol=1e-8)
    times = best_times({"ppl": lambda: density.value_and_grad(w), "hand": by_hand}, 30)
    label = f"{count} frames, {columns} columns, {1e3 * times['ppl']:.2f} ms"
    report(label, times["ppl"] / times["hand"], "x by hand", at_most=1.3)


@model
def pendulum(steps):
    damping = yield sample("damping", Normal(0.0, 1.0))
    angle, speed = 1.0, 0.0
    for _ in range(steps):
        speed -= 10 / steps * (math.sin(angle) + damping * speed)
        angle += 10 / steps * speed
    yield observe(Normal(angle, 0.1), 0.1)


def with_a_schedule(steps):
    programs, peaks = {}, {}
    for name, schedule in (("all kept", None), ("20 snapshots", BinomialSchedule(20))):
        density = LogDensity(pendulum(steps), schedule=schedule)
        programs[name] = functools.partial(density.value_and_grad, [0.3])
        tracemalloc.start()
        LogDensity(pendulum(steps), schedule=schedule).value_and_grad([0.3])
        peaks[name] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    np.testing.assert_allclose(*(program()[1] for program in programs.values()), rtol=1e-10)
    for name, seconds in best_times(programs, 3).items():
        report(f"{steps:,} steps, {name}, {1e3 * seconds:.0f} ms", peaks[name] / 1e6, "MB")


def main():
    print_heading("Gradients")
    models = {name: function(**data_of(name)) for name, function in MODELS.items()}
    if "PPL_DATA" in os.environ and data_file("posteriordb"):
        from tests.gradients.posteriors import POSTERIORS

        models |= {name: posterior.model() for name, posterior in POSTERIORS.items()}
    for pair in models.items():
        beside_the_value(*pair)
    print("A detector of 304,950 parameters, with theta = basis @ w")
    for sizes in ((1, 5), (1, 20), (64, 20)):
        beside_the_chain_rule(*sizes)
    print("A long loop")
    for steps in (1_000_000, 10_000_000):
        with_a_schedule(steps)


if __name__ == "__main__":
    main()
