"""The runs behind the files of format version 1. Neither these models nor those files may change.

`python -m tests.storage.version_1` wrote them, and refuses to write them again.
"""

import json
import warnings
from pathlib import Path

import numpy as np

import ppl
from ppl import Stream, model, observe, sample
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


CHAINS = {"params": ["drift"], "particles": 20, "draws": 6, "warmup": 2, "chains": 2}
# The sampler, the model, and the options.
RUNS = {
    "smc": (ppl.SMC, level(Y), {"engine": "compiled", "watch": ["x"]}),
    "sis": (ppl.SIS, level(Y), {"engine": "tasks"}),
    "stream": (ppl.SMC, level(Stream()), {"engine": "tasks"}),
    "no_history_compiled": (ppl.SMC, level(Stream()), {"engine": "compiled", "history": False}),
    "no_history_tasks": (ppl.SMC, level(Y), {"engine": "tasks", "history": False}),
    "smc2": (ppl.SMC2, level(Y), {"params": ["drift"], "inner_particles": 5}),
    "tempered": (ppl.TemperedSMC, level(Y[:2]), {"ess_threshold": 0.95}),
    "pmmh": (ppl.PMMH, level(Y), CHAINS),
    "particle_gibbs": (ppl.ParticleGibbs, level(Y), CHAINS),
    "smoother": (ppl.BackwardSmoother, level(Y[:2], 0.1), {"paths": 4}),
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
