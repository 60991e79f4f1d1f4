"""Files whose densities come from a fault of the first release.

It moved a covariance matrix as four free numbers, and gave a Series the `std` of an array.
They were written by 32c3413, which ran this file as a script.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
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


@ppl.model
def scaled(y):
    for t in range(len(y)):
        x = yield ppl.sample(("x", t), Normal(0.0, y.std()))
        yield ppl.observe(Normal(x, 1.0), y[t])


SCALED = scaled(pd.Series([1.0, 2.0, 4.0]))


def test_it_opens_and_names_the_summary_that_has_changed():
    with pytest.warns(ppl.DiagnosticWarning, match="took `std` of a Series as NumPy does"):
        sampler = ppl.load(FOLDER / "series_std.ppl", SCALED)
    assert len(sampler.result().increments) == 1


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name, (kind, options) in RUNS.items():
        sampler = kind(covariance(), particles=12, seed=1, engine="tasks", **options)
        sampler.step(), sampler.step()
        sampler.save(FOLDER / f"{name}.ppl")
    (sampler := ppl.SMC(SCALED, particles=12, seed=1, engine="tasks")).step()
    sampler.save(FOLDER / "series_std.ppl")
