"""Moves of users' distributions whose `support` does not tell all."""

import math

import numpy as np
import pytest
from scipy import stats

from ppl import PMMH, DiagnosticWarning, ModelError, TemperedSMC, factor, model, sample
from ppl.distributions import Distribution, Normal, Support, Uniform
from tests.speed import slow
from tests.statistics import agrees, evidence_agrees, replicates

TINY = np.finfo(float).tiny


class Own(Distribution):
    def __init__(self, draw, log_prob, support=Support()):  # noqa: B008 (it is frozen)
        self.draw, self.log_prob, self.support = draw, log_prob, support


def power_law(a, least=TINY):
    def log_prob(x):
        return math.log(a) + (a - 1) * math.log(x) if x else math.inf

    return Own(lambda rng: max(rng.uniform() ** (1 / a), least), log_prob, Support(0.0, 1.0))


def direction(rng):
    angle = 2 * math.pi * rng.uniform()
    return np.array([math.cos(angle), math.sin(angle)])


@model
def tilted(prior, figure):
    x = yield sample("x", prior)
    yield factor(2.0 * figure(x))


SLAB = stats.norm.cdf(-1) / 2
# A prior, an event, and its prior probability.
UNDECLARED = {
    "edge": (power_law(0.001), lambda x: x < 1e-307, 1e-307**0.001),
    "spike": (
        Own(
            lambda rng: rng.normal() * (rng.uniform() < 0.5),
            lambda x: math.log(0.5) + (Normal(0, 1).log_prob(x) if x else 0.0),
        ),
        lambda x: x < -1,
        SLAB,
    ),
    "circle": (Own(direction, lambda x: 0.0), lambda x: x.T[0] > 0.5, 1 / 3),
    "order": (
        Own(
            lambda rng: np.argsort([rng.uniform() for _ in range(4)]),
            lambda x: -math.log(24),
            Support(0, 3, discrete=True),
        ),
        lambda x: (x.T[0] == 0) & (x.T[1] < 2),
        1 / 12,
    ),
    "bounds": (Uniform([0.0, 100.0], [0.01, 300.0]), lambda x: x.T[0] < 0.002, 0.2),
}


@pytest.mark.parametrize("case", UNDECLARED)
@slow
def test_what_a_support_does_not_say(case):
    prior, event, chance = UNDECLARED[case]
    evidence = 1 + chance * math.expm1(2)
    results = replicates(TemperedSMC, tilted(prior, event), 12, 150, engine="tasks")
    assert evidence_agrees(results, math.log(evidence))
    assert agrees([np.mean(event(r["x"])) for r in results], chance * math.exp(2) / evidence, 0.1)


@pytest.mark.parametrize("case", ["spike", "circle", "order"])
def test_a_site_that_must_be_drawn_again_is_no_parameter(case):
    with pytest.raises(ModelError, match="cannot be in params"):
        PMMH(tilted(*UNDECLARED[case][:2]), params=["x"], engine="tasks").run()


@slow
def test_an_edge_of_your_own_that_cannot_be_weighed_is_told():
    @model
    def nested():
        a = yield sample("a", Uniform(0.0005, 0.002))
        yield sample("x", power_law(a))

    options = {"particles": 30, "seed": 0, "engine": "tasks"}
    flat = tilted(power_law(0.001), lambda x: 0.0)
    for sampler in TemperedSMC(nested(), **options), PMMH(flat, params=["x"], draws=1, **options):
        with pytest.warns(DiagnosticWarning, match="reach the edge"):
            sampler.run()
    with pytest.raises(ModelError, match=r"has drawn 0\.0, where its log_prob is \+inf"):
        TemperedSMC(tilted(power_law(0.001, 0.0), lambda x: 0.0), **options).run()
