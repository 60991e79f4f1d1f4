"""Models with known answers, which several test files use."""

import math

from ppl import model, observe, sample
from ppl.distributions import Categorical, Normal
from ppl.testing import kalman_posterior

HMM = {
    "start": [0.2, 0.3, 0.5],
    "transition": [[0.4, 0.4, 0.2], [0.2, 0.3, 0.5], [0.9, 0.05, 0.05]],
    "emission": [[0.1, 0.2, 0.7], [0.2, 0.7, 0.1], [0.7, 0.2, 0.1]],
}


@model
def hmm(symbols, start, transition, emission):
    probs = start
    for t, symbol in enumerate(symbols):
        state = yield sample(("state", t), Categorical(probs))
        yield observe(Categorical(emission[state]), symbol)
        probs = transition[state]
    return state


@model
def linear(y, noise=0.1, propose=None):
    mean, variance = 0.0, 1.0
    for t in range(len(y)):
        proposal = propose and propose(mean, variance, y[t], noise)
        x = yield sample(("x", t), Normal(mean, math.sqrt(variance)), proposal=proposal)
        yield observe(Normal(x, math.sqrt(noise)), y[t], name=("y", t))
        mean, variance = 0.5 * x + 0.2, 0.1


def locally_optimal(mean, variance, y, noise):
    combined = 1 / (1 / variance + 1 / noise)
    return Normal(combined * (mean / variance + y / noise), math.sqrt(combined))


def linear_posterior(y, noise=0.1):
    return kalman_posterior(
        y,
        initial_mean=0,
        initial_cov=1,
        transition=0.5,
        drift=0.2,
        transition_cov=0.1,
        emission_cov=noise,
    )


@model
def location(y):
    x = yield sample("x", Normal(0.0, 1.0))
    for value in y:
        yield observe(Normal(x, 1.0), value)
    return x
