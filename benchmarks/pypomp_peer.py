"""Serves other benchmarks from an environment that has pypomp, on one core.

Each line has "measles" or "cholera", a number of particles and a seed. It runs a filter on pypomp's
own model and data, and prints the log likelihood. With a fourth word, "mif" or "train", it takes
one iteration or one gradient step from the published estimates. pypomp keeps its defaults: single
precision, its own samplers of counts, and resampling at every step.
"""

import functools
import os
import sys

# Before JAX starts its threads.
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
else:
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
os.environ["JAX_PLATFORMS"] = "cpu"

import jax
from pypomp import LearningRate, PompParameters, RWSigma
from pypomp.models import UKMeasles, dhaka


@functools.cache
def build(name):
    if name == "cholera":
        return dhaka()
    # Variant "001" is the paper's, and its table of estimates leaves these two out. `clean` drops
    # the report of one week, which is a wrong 0 in its data and 76 in ours.
    estimates = UKMeasles.AK_mles()["London"].to_dict() | {"mu": 0.02, "alpha": 0.976}
    return UKMeasles.pomp("London", PompParameters(estimates), model="001", clean=True)


HELD = {"measles": {"mu", "alpha"}, "cholera": {"rho", "c", "alpha", "delta"}}


def serve(name, size, seed, job="filter"):
    pomp, options = build(name), {"J": int(size), "key": jax.random.key(int(seed))}
    if job == "filter":
        pomp.pfilter(**options)
        return float(pomp.theta.logLik[0])
    start = dict(pomp.theta[0])
    initial = [own for own in start if own.endswith("_0")]
    held = HELD[name] | set(initial if name == "cholera" else ())
    sizes = {own: 0.02 * (own not in held) for own in start}
    if job == "mif":
        pomp.mif(M=1, rw_sd=RWSigma(sizes, initial), **options)
    else:
        pomp.train(M=1, eta=LearningRate(sizes), **options)
    moved, pomp.theta = dict(pomp.theta[0]), PompParameters(start)
    return float(moved["gamma"])


for line in sys.stdin:
    print(serve(*line.split()), flush=True)
