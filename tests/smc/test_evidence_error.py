"""`log_evidence_error` against the spread of replicate runs and the exact evidence."""

import numpy as np
import pytest
from scipy import stats

from ppl import SIS, SMC, TemperedSMC, load
from ppl.testing import hmm_posterior
from tests.models import HMM, hmm, linear, linear_posterior, location
from tests.resuming import drifting
from tests.speed import slow_if
from tests.statistics import FALSE_ALARM_RATE, replicates
from tests.storage import version_1

pytestmark = pytest.mark.filterwarnings("ignore::ppl.DiagnosticWarning")


def case(name, steps):
    if name == "hmm":
        symbols = hmm([0] * steps, **HMM).simulate(seed=0).observed
        return hmm(symbols, **HMM), hmm_posterior(symbols, **HMM).log_evidence
    y = np.array(linear(np.zeros(steps), 0.5).simulate(seed=0).observed)
    return linear(y, 0.5), linear_posterior(y, 0.5).log_evidence


@pytest.mark.parametrize(
    ("sampler", "name", "steps", "options"),
    [
        (SMC, "linear", 40, {}),
        (SIS, "linear", 4, {}),
        (SMC, "linear", 750, {}),
        (SMC, "hmm", 100, {}),
        (SMC, "linear", 60, {"ess_threshold": 1}),
        (SMC, "linear", 60, {"resampler": "multinomial", "ess_threshold": 1}),
    ],
)
@slow_if(lambda steps: steps > 40)
def test_intervals_cover(sampler, name, steps, options):
    m, exact = case(name, steps)
    results = replicates(sampler, m, runs=300, particles=1000, engine="compiled", **options)
    misses = np.array([r.log_evidence - exact for r in results])
    errors = np.array([r.log_evidence_error for r in results], float)  # With none, it is a miss.
    assert stats.binomtest(sum(np.abs(misses) < 1.96 * errors), 300, 0.95).pvalue > FALSE_ALARM_RATE
    assert 0.8 < np.nanmean(errors) / misses.std() < 1.25


@pytest.mark.parametrize("engine", ["tasks", "compiled"])
def test_it_is_the_same_however_the_steps_are_taken(engine, tmp_path):
    m, options = drifting(np.sin(np.arange(30.0))), {"particles": 100, "seed": 0}
    whole = SMC(m, engine="compiled", **options).run()
    sampler = SMC(m, engine=engine, **options)
    for _ in range(17):
        sampler.step()
    sampler.save(tmp_path / "run.ppl")
    for result in (sampler.copy().run(), load(tmp_path / "run.ppl", m).run(), sampler.run()):
        assert result.log_evidence_error == pytest.approx(whole.log_evidence_error, rel=1e-6)
    heading = whole.summary().splitlines()[0]
    assert heading.endswith(f"(standard error {whole.log_evidence_error:.2g})")


def test_where_there_is_no_sound_one():
    assert SMC(linear([0.0, 30.0], 0.01), seed=0).run().log_evidence_error is None
    assert SMC(linear([0.1]), particles=5, seed=0).run().log_evidence_error is None
    assert TemperedSMC(location([0.1]), particles=30, seed=0).run().log_evidence_error is None
    assert (
        load(version_1.FOLDER / "smc.ppl", version_1.RUNS["smc"][1]).run().log_evidence_error
        is None
    )
