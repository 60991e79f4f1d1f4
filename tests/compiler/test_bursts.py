"""Particles with a long state take many steps for each copy of it, to the same result."""

import numpy as np
import pytest

from ppl import SIS, SMC, model, observe, record, sample, simulate
from ppl.distributions import Normal
from ppl.engines._compiled import bursts, runner
from tests.speed import slow

Y = np.sin(np.arange(90.0))


@model
def grouped(y):
    effects = yield sample("effects", Normal(np.zeros(70), 0.01))
    for t in range(len(y)):
        noise = yield sample(("noise", t), Normal(0.0, 0.2))
        yield record(("level", t), effects[t % 70] + noise)
        yield observe(Normal(effects[t % 70] + noise, 2.0), y[t], name=("y", t))
        if effects[0] > 0.02 and t == 80:
            return


def outputs(sampler):
    result = sampler(grouped(Y), particles=300, seed=0, engine="compiled").run()
    longer = grouped(np.append(Y, [np.nan] * 9))
    made = result.predict(longer, draws=300, seed=0), result.replicate(draws=300, seed=0)
    drawn = simulate(grouped(Y), draws=300, seed=0, engine="compiled")
    totals = [result.accumulated(name) for name in ("log_likelihood", "log_prior")]
    return [result["level"], result["effects"], *totals, *(own["y"] for own in (*made, drawn))]


@pytest.mark.parametrize("sampler", [SIS, SMC])
@pytest.mark.filterwarnings("ignore::ppl.DiagnosticWarning")
@slow
def test_bursts_and_their_fuel_change_nothing(sampler, monkeypatch):
    found = outputs(sampler)
    monkeypatch.setattr(runner, "_FUEL", 3000)
    np.testing.assert_equal(outputs(sampler), found)
    monkeypatch.setattr(bursts, "_LEAST_HEIGHT", 10**9)
    np.testing.assert_equal(outputs(sampler), found)


def test_the_records_and_totals_of_a_long_state():
    result = SIS(grouped(Y[:75]), particles=300, seed=0, engine="compiled").run()
    assert bursts.longest_burst(result._paths._compiled) > 15
    levels = result["effects"][:, np.arange(75) % 70] + result["noise"]
    np.testing.assert_allclose(result["level"], levels)
    expected = Normal(levels, 2.0).log_prob(np.tile(Y[:75], (300, 1)))
    assert result.accumulated("log_likelihood").sum() == pytest.approx(np.sum(expected))
