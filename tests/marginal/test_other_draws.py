"""Integrated draws beside others: of the other kind, conditioned, or only predicted."""

import numpy as np
import pytest
from scipy import special, stats

from ppl import SMC, CompileError, model, observe, sample
from ppl.distributions import Bernoulli, Normal, Poisson
from tests.marginal.checks import is_near
from tests.marginal.oracles import by_enumeration
from tests.speed import slow

pytestmark = slow
Y = np.array([2.0, -2.0, 3.0])


@model
def both(y):
    for t in range(len(y)):
        yield observe(Normal((yield sample(("x", t), Normal(0.0, 1.0))), 1.0), y[t])
        yield observe(Normal((yield sample(("z", t), Bernoulli(0.5))), 1.0), y[t])


def test_normal_and_finite_draws_together():
    result = SMC(both(Y).marginalize(["x", "z"]), particles=4000, seed=0).run()
    labels = np.log(stats.norm.pdf(Y) + stats.norm.pdf(Y, 1)) - np.log(2)
    assert result.log_evidence == pytest.approx(sum(labels + stats.norm.logpdf(Y, 0, 2**0.5)))
    assert is_near(result["x"], Y / 2, 0.5**0.5)
    assert is_near(result["z"], special.expit(Y - 0.5))


@model
def generative(steps, memory):
    z, count = 0, 0
    for t in range(steps):
        z = yield sample(("z", t), Bernoulli(0.8 if z else 0.3))
        count = yield sample(("count", t), Poisson(0.5 + 2 * z + memory(count)))


def forgets(count):
    return 0.0


def remembers(count):
    return count / 2


@pytest.mark.parametrize("memory", [forgets, remembers])
def test_data_that_are_given_by_condition(memory):
    m = generative(3, memory).condition({"count": [0, 3, 2]})
    log_evidence, means = by_enumeration(m)
    result = SMC(m.marginalize("z"), particles=4000, seed=0).run()
    assert result.log_evidence == pytest.approx(log_evidence)
    assert is_near(result["z"], [means["z", t] for t in range(3)])


def test_a_draw_that_nothing_observes_is_made_afterwards():
    given = {("count", 0): 4}
    result = SMC(generative(2, forgets).condition(given).marginalize("z"), seed=0).run()
    high = special.expit(special.logit(0.3) + 4 * np.log(5) - 2)
    assert is_near(result["count", 1], 0.5 + 2 * (0.3 + 0.5 * high))
    with pytest.raises(CompileError, match="gives it no value here"):
        SMC(generative(2, remembers).condition(given).marginalize("z")).run()


@model
def skipping(y):
    x = 0.0
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(x, 1.0))
        if y[t] > 0:
            yield observe(Normal(x, 1.0), y[t])


def test_watch_drops_no_value_in_silence():
    with pytest.raises(CompileError, match="in place of skipping"):
        SMC(skipping(Y).marginalize("x"), watch=["x"]).run()
