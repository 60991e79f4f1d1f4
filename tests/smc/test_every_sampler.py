"""Each sampler, on each engine, against an exact answer. The models are small, for tasks' sake."""

import numpy as np
import pytest
from scipy import stats

import ppl
from tests.models import linear, linear_posterior
from tests.resuming import drifting, engines
from tests.speed import slow_if
from tests.statistics import evidence_agrees, mean_agrees, replicates

Y = [0.6, 0.9]
CHAIN = {"params": ["drift"], "init": {"drift": 0.0}, "warmup": 10}
OPTIONS = {
    ppl.SIS: {"particles": 500},
    ppl.SMC: {"particles": 300},
    ppl.IslandSMC: {"particles": 80, "islands": 4},
    ppl.TemperedSMC: {"particles": 80},
    ppl.SMC2: {"particles": 100, "params": ["drift"], "inner_particles": 2},
    ppl.PMMH: CHAIN | {"particles": 5, "draws": 150},
    ppl.ParticleGibbs: CHAIN | {"particles": 3, "draws": 50},
}


def exact_drifting(y):
    """The log evidence and the means. The drift and the states are jointly normal."""
    spread = 0.5 * np.array([[1, 0, 0], [1, 1, 0], [1.5, 0.5, 1]])[: 1 + len(y)]
    prior = spread @ spread.T
    cov = prior[1:, 1:] + 0.25 * np.eye(len(y))
    drift, *x = prior[:, 1:] @ np.linalg.solve(cov, y)
    return stats.multivariate_normal(cov=cov).logpdf(y), {"drift": drift, "x": x}


@engines
@pytest.mark.parametrize(("steps", "runs"), [(1, 14), (2, 30)])
@pytest.mark.parametrize("sampler", OPTIONS)
@pytest.mark.filterwarnings("ignore:.*too noisy")
@slow_if(lambda steps, engine: steps != (1 if engine == "tasks" else 2))
@slow_if(lambda sampler, engine: engine == "tasks" and sampler not in (ppl.SIS, ppl.SMC))
def test_the_posterior_and_the_evidence(sampler, steps, runs, engine):
    log_evidence, means = exact_drifting(y := Y[:steps])
    results = replicates(sampler, drifting(y), runs, engine=engine, **OPTIONS[sampler])
    assert results[0].engine == engine
    assert all(mean_agrees(results, *pair) for pair in means.items())
    if sampler not in (ppl.PMMH, ppl.ParticleGibbs):
        assert evidence_agrees(results, log_evidence)


@engines
def test_the_smoother(engine):
    y, options = [0.5, 0.1], {"particles": 200, "paths": 50, "engine": engine}
    results = replicates(ppl.BackwardSmoother, linear(y), runs=24, **options)
    assert results[0].engine == engine
    assert mean_agrees(results, "x", linear_posterior(y).smoothed_mean, ceiling=0.06)
