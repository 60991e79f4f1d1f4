"""The runs behind the files of format version 1. Neither these models nor those files may change.

`python -m tests.storage.version_1` wrote them, and refuses to write them again.
"""

import collections
import datetime
import itertools
import json
import warnings
from pathlib import Path

import numpy as np

import ppl
from ppl import Stream, model, observe, sample
from ppl.checkpointing import BinomialSchedule
from ppl.distributions import Normal

FOLDER = Path(__file__).with_name("version_1_files")
Y = [0.3, -0.2, 0.8, 1.1, 0.4, -0.5, 0.1, 0.9]


def shrunk(x):
    return 0.5 * x


@model
def level(y, drift=None):
    if drift is None:
        drift = yield sample("drift", Normal(0.0, 0.5))
    lags = np.zeros(2)
    for t, value in enumerate(y):
        x = yield sample(("x", t), Normal(shrunk(lags[0]) + drift, 0.5))
        lags = np.array([x, 0.0])
        yield observe(Normal(x, 0.5), value, name=("y", t))


@model
def collector(y):
    recent, seen = collections.deque(maxlen=2), {(0, "a"): {1, 2}}
    day, twin = datetime.date(2020, 1, 1), recent
    for t, value in zip(itertools.count(), reversed(y)):
        for name, noise in {"near": 0.5, "far": 2.0}.items():
            centre = sum(twin) / 4 + day.day / 10 + len(seen[0, "a"])
            x = yield sample(("x", 2 * t + (name == "far")), Normal(centre, 0.5))
            recent.append(x)
            yield observe(Normal(x, noise), value)
        day += datetime.timedelta(1)


CHAINS = {"params": ["drift"], "particles": 20, "draws": 6, "warmup": 2, "chains": 2}
# The sampler, the model, and the options.
RUNS = {
    "smc": (ppl.SMC, level(Y), {"engine": "compiled", "watch": ["x"]}),
    "sis": (ppl.SIS, level(Y), {"engine": "tasks"}),
    "stream": (ppl.SMC, level(Stream()), {"engine": "tasks"}),
    "no_history_compiled": (ppl.SMC, level(Stream()), {"engine": "compiled", "history": False}),
    "no_history_tasks": (ppl.SMC, level(Y), {"engine": "tasks", "history": False}),
    "containers": (ppl.SMC, collector(Y), {"engine": "tasks", "history": False}),
    "smc2": (ppl.SMC2, level(Y), {"params": ["drift"], "inner_particles": 5}),
    "tempered": (ppl.TemperedSMC, level(Y[:2]), {"ess_threshold": 0.95}),
    "pmmh": (ppl.PMMH, level(Y), CHAINS),
    "particle_gibbs": (ppl.ParticleGibbs, level(Y), CHAINS),
    "smoother": (
        ppl.BackwardSmoother,
        level(Y[:2], 0.1),
        {"paths": 4, "schedule": BinomialSchedule(2)},
    ),
    "islands": (ppl.IslandSMC, level(Y), {"islands": 2}),
}


def stages(sampler):
    """Figures of the result as it was saved, and of that at the end."""

    def figures(result):
        x = result["x"].reshape(len(result.weights), -1)
        return [result.log_evidence or 0.0, *(result.weights @ x)]

    with warnings.catch_warnings(action="ignore", category=ppl.DiagnosticWarning):
        yield figures(sampler.result())
        if sampler._fed:
            sampler.feed(Y[4:])
        yield figures(sampler.finish() if sampler._fed else sampler.run())


if __name__ == "__main__":
    FOLDER.mkdir()
    expected = {}
    for name, (kind, m, options) in RUNS.items():
        sampler = kind(m, **{"particles": 12, "seed": 1} | options)
        sampler.feed(Y[:4]) if sampler._fed else [sampler.step() for _ in range(4)]
        sampler.save(FOLDER / f"{name}.ppl")
        expected[name] = list(stages(sampler))
    (FOLDER / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
