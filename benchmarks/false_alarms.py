"""How often sound runs get a `DiagnosticWarning`: the examples and the tests' models, by seed.

python benchmarks/false_alarms.py [WORD]
"""

import collections
import contextlib
import functools
import io
import os
import runpy
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "examples")]
os.environ["MPLBACKEND"] = "Agg"

import ppl  # noqa: E402
from ppl.numerics import key_from_seed  # noqa: E402
from tests import models, resuming  # noqa: E402
from tests.smc import exact, test_steps  # noqa: E402

SEEDS = range(20)
# Those that run a sampler, at their own sizes, but for the detector: its fit takes a minute.
EXAMPLES = [
    "detector.py maps.png --rows 2",
    "endive.py",
    "online_filter.py",
    "outbreak.py",
    "regression.py",
    "robust_filter.py",
    "smoothed_volatility.py",
    "volatility.py",
    "volatility_parameters.py",
]
Y = resuming.Y
FILTERS = [(ppl.SMC, {}), (ppl.IslandSMC, {}), (ppl.BackwardSmoother, {})]


def learners(*params):
    return [(sampler, {"params": params}) for sampler in (ppl.SMC2, ppl.PMMH, ppl.ParticleGibbs)]


# Each under the samplers that suit it, with their default sizes.
MODELS = [
    (models.hmm([0, 2, 1, 1, 0, 2] * 5, **models.HMM), FILTERS),
    (models.linear(Y, propose=models.locally_optimal), FILTERS),
    (resuming.forgetting(Y), FILTERS),
    (exact.changes(exact.SERIES), learners("rate")),
    (exact.autoregression(exact.SERIES), learners("a")),
    (test_steps.doubling(50), FILTERS),
    (test_steps.either_way(Y), FILTERS),
    (test_steps.segments(Y), FILTERS[:2]),
    (test_steps.until_it_stops(Y), FILTERS[:2]),
    (models.location(Y), [(ppl.SIS, {}), (ppl.TemperedSMC, {}), *learners("x")]),
    (models.coin(), [(ppl.SIS, {}), (ppl.TemperedSMC, {}), *learners("p")]),
    (models.regression(), [(ppl.TemperedSMC, {}), *learners("beta", "sigma")]),
    (resuming.drifting(Y), [(ppl.TemperedSMC, {}), *learners("drift")]),
    (test_steps.two_gauges(*test_steps.GAUGES), [(ppl.TemperedSMC, {}), *learners("mu")]),
]


def run_example(command, seed):
    name = command.split()[0]
    with (
        mock.patch("ppl.running._sampler.key_from_seed", lambda _: key_from_seed(seed)),
        mock.patch("sys.argv", command.split()),
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


def run_model(m, sampler, options, seed):
    sampler(m, seed=seed, engine="compiled", **options).run().summary()


def main():
    jobs = {command: functools.partial(run_example, command) for command in EXAMPLES}
    for m, samplers in MODELS:
        for sampler, options in samplers:
            job = functools.partial(run_model, m, sampler, options)
            jobs[f"{m.__name__}, {sampler.__name__}"] = job
    alarms = runs = 0
    for name in (name for name in jobs if "".join(sys.argv[1:]) in name):
        messages = collections.Counter()
        for seed in SEEDS:
            with warnings.catch_warnings(record=True, action="always") as caught:
                jobs[name](seed)
            own = [str(w.message)[:70] for w in caught if w.category is ppl.DiagnosticWarning]
            messages.update(own[:1])
        alarms, runs = alarms + messages.total(), runs + len(SEEDS)
        print(f"{name:40}{messages.total():3} of {len(SEEDS)}", *list(messages)[:1], flush=True)
    print(f"{alarms} of {runs} runs: {alarms / runs:.1%}")


if __name__ == "__main__":
    main()
