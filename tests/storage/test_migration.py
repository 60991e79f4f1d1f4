"""Files in which the first release moved a covariance matrix as four free numbers.

They were written by 32c3413, which ran this file as a script.
"""

import warnings
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl.distributions import Normal

FOLDER = Path(__file__).parent / "version_1_files"
RUNS = {
    "wishart_tempered": (ppl.TemperedSMC, {}),
    "wishart_smc2": (ppl.SMC2, {"params": ["s"], "inner_particles": 2}),
}


@ppl.model
def covariance():
    s = yield ppl.sample("s", stats.wishart(4, np.eye(2)))
    for _ in range(3):
        yield ppl.observe(Normal(np.tanh(s[0, 1]), 0.15), 0.3)


@pytest.mark.parametrize("name", RUNS)
def test_it_opens_whole_and_says_that_the_run_is_wrong(name):
    with pytest.warns(ppl.DiagnosticWarning, match='moved "s" off its support'):
        sampler = ppl.load(FOLDER / f"{name}.ppl", covariance())
    assert len(sampler.result().increments) == 2


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name, (kind, options) in RUNS.items():
        sampler = kind(covariance(), particles=12, seed=1, engine="tasks", **options)
        sampler.step(), sampler.step()
        sampler.save(FOLDER / f"{name}.ppl")
