"""Draws with finitely many values that are integrated out, against enumeration."""

import math

import numpy as np
import pytest
from scipy import optimize, special, stats

from ppl import SMC, factor, log_likelihood, model, observe, record, sample
from ppl.distributions import (
    Bernoulli,
    Binomial,
    Categorical,
    DiscreteUniform,
    Multinomial,
    Normal,
    Poisson,
    Truncated,
)
from ppl.testing import hmm_posterior
from tests.marginal.checks import check_gradient, is_near
from tests.marginal.oracles import by_enumeration
from tests.models import HMM, hmm
from tests.speed import slow, slow_if

pytestmark = pytest.mark.filterwarnings("ignore:.*missing")
Y = np.array([0.3, -0.8, np.nan, 1.4, 0.9])
MOVES = np.array([[0.7, 0.3, 0.0], [0.0, 0.6, 0.4], [0.2, 0.3, 0.5]])


def parameter():
    return sample("a", Normal(0.5, 1.0))


@model
def regimes(y):
    a, chance = (yield parameter()), 0.3
    for t in range(len(y)):
        high = yield sample(("z", t), Bernoulli(chance))
        yield record(("level", t), math.exp(high))
        yield observe(Normal(1.0 if high else -a, 0.7), y[t])
        chance = special.expit(a) if high else special.expit(-a)


@model
def markov(y):
    a = yield parameter()
    z, means = (yield sample(("z", 0), Categorical([0.5, 0.5, 0.0]))), np.array([-a, 0.0, 1.0])
    for t in range(1, len(y)):
        z = yield sample(("z", t), Categorical(MOVES[z]))
        yield observe(Normal(means[z], 0.7), y[t])


@model
def mixture(y):
    a = yield parameter()
    for i, value in enumerate(y):
        if (yield sample(("z", i), Bernoulli(logits=a))):
            yield observe(Normal(a, 0.5), value)
        else:
            yield observe(Normal(0.0, 2.0), value)


@model
def second_order(y):
    a, last, before = (yield parameter()), 0, 0
    for t in range(len(y)):
        z = yield sample(("z", t), Bernoulli(logits=a * last - before))
        yield observe(Normal(z + a * last, 0.7), y[t])
        last, before = z, last


@model
def two_chains(y):
    a, z = (yield parameter()), np.zeros(2, int)
    for t in range(len(y)):
        for j in range(2):
            z[j] = yield sample(("z", t, j), Bernoulli(logits=a * z[j] - 0.5 * z[1 - j]))
        yield observe(Normal(z[0] - a * z[1], 0.7), y[t])


@model
def survival(seen):
    a, alive = (yield parameter()), True
    for t in range(len(seen)):
        if alive:
            alive = yield sample(("z", t), Bernoulli(logits=a))
        yield observe(Bernoulli(special.expit(a) * alive), seen[t])


@model
def occupancy(counts):
    a = yield parameter()
    for site in range(len(counts)):
        if (yield sample(("z", site), Bernoulli(logits=a))):
            for count in counts[site]:
                yield observe(Poisson(math.exp(a)), count)
        else:
            yield factor(0.0 if counts[site].sum() == 0 else -math.inf)


@model
def abundance(counts):
    a = yield parameter()
    for site in range(len(counts)):
        n = yield sample(("z", site), Truncated(Poisson(math.exp(a)), 0, 3))
        yield observe(Binomial(n, special.expit(a)), counts[site])


@model
def change_point(y):
    a = yield parameter()
    change = yield sample("z", DiscreteUniform(1, 3))
    for t in range(len(y)):
        yield observe(Normal(a if t >= change else 0.0, 0.7), y[t])


@model
def urn(y):
    a, count = (yield parameter()), 0
    for t in range(len(y)):
        count += yield sample(("z", t), Bernoulli(logits=a - count))
        yield observe(Normal(count / 2, 1.0), y[t])


@model
def subsets(y):
    a = yield parameter()
    z = yield sample("z", Bernoulli(np.full(3, special.expit(a))))
    shares = yield sample("shares", Multinomial(2, [0.3, 0.7]))
    for t in range(len(y)):
        yield observe(Normal(z @ np.array([1.0, a, -t / 2]) + shares[0], 0.7), y[t])


@model
def waiting(y):
    a, delay = (yield parameter()), 0
    for t in range(3):
        if (yield sample(("z", t), Bernoulli(logits=a))):
            break
        delay += 1
    yield observe(Normal(delay, 1.0), y)


@model
def nested(y):
    a = yield parameter()
    for t in range(len(y)):
        loc = 0.0
        if (yield sample(("z", t), Bernoulli(logits=a))):
            loc = a * (yield sample(("shares", t), Binomial(2, 0.4)))
        yield observe(Normal(loc, 0.7), y[t])


@model
def with_python(y):
    a = yield parameter()
    for t in range(len(y)):
        z = yield sample(("z", t), Bernoulli(0.3))
        root = optimize.brentq(lambda r, z=z: r**3 + r - a * z, -9.0, 9.0, xtol=1e-14)
        yield observe(Normal(root, 0.7), y[t])


@model
def with_distributions(y):
    a, z = (yield parameter()), 0
    components = [Normal(a, 0.5), Normal(0.0, 2.0)]
    for t in range(len(y)):
        z = yield sample(("z", t), Categorical([[0.8, 0.2], [0.4, 0.6]][z]))
        weather = "wet" if z else "dry"
        yield observe(components[z], y[t] - {"wet": a, "dry": 0.0}[weather])


@model
def weighted_sum(y):
    a, total, weights = (yield parameter()), 0, np.array([1, 3, 5, 9])
    for t in range(4):
        total += weights[t] * (yield sample(("z", t), Bernoulli(logits=a)))
        yield observe(Normal(total / 9, 1.0), y[t])


@model
def held_in_floats(y):
    a, state, both = (yield parameter()), 0.0, np.zeros(2)
    levels, level = np.array([a, 0.0]), 0.0
    for t in range(len(y)):
        z = yield sample(("z", t), Bernoulli(logits=a * state - both[0]))
        state, both[t % 2] = 1.0 if z else 0.0, z
        yield observe(Normal(level, 0.7), y[t])
        for k in range(2):
            own = levels[k]
            level = own if z == k else level


@model
def spike_and_slab(y):
    a, mean = (yield parameter()), np.zeros(len(y))
    for j in range(3):
        mean = mean + (yield sample(("z", j), Bernoulli(0.3))) * a * np.sin(np.arange(len(y)) + j)
    yield observe(Normal(mean, 1.0), y)


@model
def absorbed(y):
    a, z = (yield parameter()), 0
    for t in range(len(y)):
        if (z := (yield sample(("z", t), Categorical(MOVES[z])))) == 2:
            return
        yield observe(Normal(a * z, 1.0), y[t])


COUNTS = np.array([[0, 0], [2, 0], [0, 0], [1, 1]])
CASES = {
    "regimes": regimes(Y),
    "markov": markov(Y),
    "mixture": mixture(Y),
    "second order": second_order(Y),
    "two chains": two_chains(Y[:4]),
    "survival": survival([1, 0, 1, 0, 0]),
    "occupancy": occupancy(COUNTS),
    "abundance": abundance(COUNTS),
    "change point": change_point(Y),
    "urn": urn(Y),
    "subsets": subsets(Y),
    "waiting": waiting(1.2),
    "with Python": with_python(Y),
    "with distributions": with_distributions(Y),
    "a weighted sum": weighted_sum(Y),
    "held in floats": held_in_floats(Y),
    "spike and slab": spike_and_slab(Y),
    "absorbed": absorbed(Y),
    "nested": nested(Y[:4]),
}


def marginal(case):
    return CASES[case].marginalize(["z", *["shares"] * (case in ("subsets", "nested"))])


@pytest.mark.parametrize("case", CASES)
@slow_if(lambda case: case != "regimes")
def test_the_evidence_and_the_draws_are_exact(case):
    log_evidence, means = by_enumeration(CASES[case].fix({"a": 0.7}))
    result = SMC(marginal(case).fix({"a": 0.7}), particles=10_000, seed=0).run()
    assert result.log_evidence == pytest.approx(log_evidence, abs=1e-9)
    assert [n for n in means if n != "a" and not is_near(result[n], means[n])] == []


@slow
@pytest.mark.filterwarnings("ignore::ppl.PerformanceWarning")
@pytest.mark.parametrize("case", CASES)
def test_the_gradient(case):
    """At 0, rows hold equal floats that have other derivatives."""
    check_gradient(marginal(case), 0.0, 0.7)


@slow
def test_a_long_chain_against_the_forward_backward_algorithm():
    symbols = hmm([0] * 300, **HMM).simulate(seed=0).observed
    exact, m = hmm_posterior(symbols, **HMM), hmm(symbols, **HMM).marginalize("state")
    result = SMC(m, particles=2000, seed=0, watch=["state"]).run()
    states = np.arange(exact.smoothed.shape[1])
    assert result.log_evidence == pytest.approx(exact.log_evidence, abs=1e-9)
    assert is_near(result["state"][:, ::10], (exact.smoothed @ states)[::10])
    assert np.abs(result.filtered("state").mean - exact.filtered @ states).max() < 0.1


@model
def either(y):
    z = yield sample("z", Bernoulli(0.5))
    for value in y:
        yield observe(Normal(z, 0.1), value)


@slow
def test_a_value_comes_back_from_far_below_the_smallest_float():
    y = np.repeat([0.0, 1.0], [100, 101])
    exact = special.logsumexp([stats.norm(z, 0.1).logpdf(y).sum() for z in (0, 1)]) - math.log(2)
    result = SMC(either(y).marginalize("z"), particles=10, seed=0).run()
    assert result.log_evidence == pytest.approx(exact)
    assert result.mean("z") == pytest.approx(1)


@model
def counted(y):
    count = 0
    for t in range(len(y)):
        count += (z := (yield sample(("z", t), Bernoulli(0.5))))
        yield observe(Normal(z, 0.1), y[t])
    return count


@slow
def test_what_is_only_returned_takes_no_room_in_the_table():
    result = SMC(counted(np.arange(6000.0) % 2).marginalize("z"), particles=2, seed=0).run()
    assert result.returned.tolist() == [3000, 3000]


@model
def spells(y):
    z, left = 0, 0
    for t in range(len(y)):
        if not left:
            z, left = 1 - z, (yield sample(("z", t), DiscreteUniform(1, 3)))
        left -= 1
        yield observe(Normal(z, 0.1), y[t])


@slow
def test_a_counter_that_stays_small_over_a_long_series():
    y = 1.0 - np.arange(6000) // 3 % 2
    exact = 6000 * stats.norm(0, 0.1).logpdf(0) - 2000 * math.log(3)
    assert log_likelihood(spells(y).marginalize("z"))[0] == pytest.approx(exact)
