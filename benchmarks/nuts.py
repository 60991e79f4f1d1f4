"""`NUTS` on one core, beside NumPyro, nutpie and Stan, each at its defaults.

The speed is the least bulk ESS of any parameter, by ArviZ, over the seconds of four chains of 1,000
draws. Warm-up counts, and compilation does not. The start is the time from a new process with an
empty cache to its first draws, with imports and compilation.

A peer that this Python lacks is skipped. Stan needs cmdstanpy, and CmdStan in the folder CMDSTAN.
The GBP/USD returns are taken from PPL_DATA. The exit status is 1 if the samplers disagree.
"""

import argparse
import contextlib
import importlib.util
import math
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from nuts_peers import PARAMETERS, side_by_side
from timing import data_file, print_heading, report

import ppl
from ppl import model, observe, sample
from ppl.distributions import Bernoulli, Beta, Gamma, HalfCauchy, Normal

HERE = Path(__file__).resolve().parent
PACKAGES = {"ppl": "ppl", "numpyro": "numpyro", "nutpie": "nutpie", "stan": "cmdstanpy"}
SPEED_TARGETS, START_TARGETS = {"numpyro": 2}, {"numpyro": 3}
ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
    "JAX_PLATFORMS": "cpu",
}


@model
def schools(y, errors):
    mu = yield sample("mu", Normal(0.0, 5.0))
    tau = yield sample("tau", HalfCauchy(5.0))
    z = yield sample("z", Normal(np.zeros(len(y)), 1.0))
    yield observe(Normal(mu + tau * z, errors), y)


@model
def logistic(X, y):
    beta = yield sample("beta", Normal(np.zeros(X.shape[1]), 1.0))
    yield observe(Bernoulli(logits=X @ beta), y)


@model
def volatility(y):
    mu = yield sample("mu", Normal(0.0, 2.0))
    rho = yield sample("rho", Beta(9.0, 1.0))
    sigma = yield sample("sigma", Gamma(2.0, 2.0))
    z = yield sample("z", Normal(np.zeros(len(y)), 1.0))
    h = sigma * z[0] / math.sqrt(1 - rho**2)
    for t in range(len(y)):
        if t > 0:
            h = rho * h + sigma * z[t]
        yield observe(Normal(0.0, math.exp((mu + h) / 2)), y[t])


MODELS = {"schools": schools, "logistic": logistic, "volatility": volatility}


def prepare_ppl(name, data, folder):
    warnings.simplefilter("ignore", ppl.DiagnosticWarning)
    m = MODELS[name](**data)

    def run(seed):
        result = ppl.NUTS(m, seed=seed, threads=1).run()
        draws = {site: result[site] for site in PARAMETERS[name]}
        return lambda: side_by_side(name, draws)

    return run


def data_of(name):
    if name == "schools":
        y, errors = [28.0, 8, -3, 7, -1, 1, 18, 12], [15.0, 10, 16, 11, 9, 11, 10, 18]
        return {"y": y, "errors": errors}
    if name == "logistic":
        rng = np.random.default_rng(0)
        X = rng.normal(size=(1000, 25))
        return {"X": X, "y": (X @ rng.normal(0, 0.3, 25) > rng.logistic(size=1000)).astype(int)}
    sys.path.append(str(HERE.parent / "examples"))
    import volatility as example

    if path := data_file("gbp_usd_1997_1999.txt"):
        return {"y": example.read_returns(path)}
    print("The GBP/USD rates are not in PPL_DATA, so these are simulated returns.")
    return {"y": example.volatility(np.zeros(750)).simulate(seed=0).observed}


def is_installed(sampler):
    if not importlib.util.find_spec(PACKAGES[sampler]):
        print(f"{sampler} is absent: this Python does not have `{PACKAGES[sampler]}`.")
        return False
    if sampler == "stan":
        import cmdstanpy

        try:
            cmdstanpy.cmdstan_path()
        except ValueError:
            print("stan is absent: set CMDSTAN to the folder of CmdStan.")
            return False
    return True


@contextlib.contextmanager
def started(sampler, name, data):
    """A new process that has sampled once. Gives the seconds for that, and a function of a seed."""
    module = "nuts" if sampler == "ppl" else "nuts_peers"
    code = f"import {module}, nuts_peers; nuts_peers.serve({module}.prepare_{sampler})"
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "data.npz"), **data)
        caches = dict.fromkeys(["PPL_CACHE_DIR", "NUMBA_CACHE_DIR"], str(Path(folder, "cache")))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command, start = [sys.executable, "-c", code, name, folder], time.time()
        environment = os.environ | ONE_THREAD | caches
        with subprocess.Popen(command, cwd=HERE, env=environment, **pipes) as process:

            def ask(seed):
                print(seed, file=process.stdin, flush=True)
                if not (answer := process.stdout.readline()):
                    raise SystemExit(f"{sampler} stopped on the model {name}.")
                return [*map(float, answer.split())]

            def run(seed):
                return ask(seed)[0], np.load(Path(folder, "draws.npy"))

            yield ask(0)[1] - start, run


def measure(seconds, draws):
    with warnings.catch_warnings(action="ignore"):
        import arviz

    ess = np.array([arviz.ess(column, method="bulk") for column in np.moveaxis(draws, 2, 0)])
    return {
        "seconds": seconds,
        "ess": ess.min(),
        "speed": ess.min() / seconds,
        "means": draws.mean(axis=(0, 1)),
        "errors": draws.std(axis=(0, 1)) / np.sqrt(ess),
    }


def agree(first, second):
    margin = 6 * np.hypot(first["errors"], second["errors"])
    return bool(np.all(abs(first["means"] - second["means"]) < margin))


def compare(name, samplers, seeds, starts):
    """Whether all samplers find the same means. They take turns, so noise slows them alike."""
    data, running = data_of(name), {}
    delays, runs = ({sampler: [] for sampler in samplers} for _ in range(2))
    with contextlib.ExitStack() as stack:
        for _ in range(starts):
            stack.close()
            for sampler in samplers:
                delay, running[sampler] = stack.enter_context(started(sampler, name, data))
                delays[sampler].append(delay)
        for seed in range(1, seeds + 1):
            for sampler, run in running.items():
                runs[sampler].append(measure(*run(seed)))
    medians = {
        sampler: {key: np.median([one[key] for one in own], axis=0) for key in own[0]}
        for sampler, own in runs.items()
    }
    start = {sampler: np.median(own) for sampler, own in delays.items()}
    is_near = {sampler: agree(own, medians[samplers[0]]) for sampler, own in medians.items()}
    print(f"{name.capitalize()}, {len(medians[samplers[0]]['means'])} unknowns")
    for sampler, own in medians.items():
        remark = "" if is_near[sampler] else ", OTHER MEANS"
        label = f"{sampler} (ESS {own['ess']:,.0f} in {own['seconds']:.3f} s{remark})"
        report(label, own["speed"], "ESS/s")
        report("  start", start[sampler], "s")
    for peer in samplers if "ppl" in samplers else ():
        if peer != "ppl":
            speed = medians["ppl"]["speed"] / medians[peer]["speed"]
            report(f"speed over {peer}", speed, "x", at_least=SPEED_TARGETS.get(peer))
            lead = start[peer] / start["ppl"]
            report("  from the start", lead, "x", at_least=START_TARGETS.get(peer))
    return all(is_near.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=[*MODELS], default=[*MODELS])
    parser.add_argument("--samplers", nargs="+", choices=[*PACKAGES], default=[*PACKAGES])
    parser.add_argument("--seeds", type=int, default=5, help="of which the median counts")
    parser.add_argument("--starts", type=int, default=1, help="of which the median counts")
    options = parser.parse_args()
    if min(options.seeds, options.starts) < 1:
        parser.error("--seeds and --starts must be at least 1")
    if hasattr(os, "sched_setaffinity"):  # The samplers' processes inherit it.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print_heading("NUTS, one core")
    if not (samplers := [*filter(is_installed, dict.fromkeys(options.samplers))]):
        return 0
    are_near = [compare(name, samplers, options.seeds, options.starts) for name in options.models]
    return 0 if all(are_near) else 1


if __name__ == "__main__":
    sys.exit(main())
