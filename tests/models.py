"""Models with known answers, which several test files use."""

import math

import numpy as np
from scipy import stats

from examples import regression as example
from ppl import model, observe, sample
from ppl.distributions import Bernoulli, Beta, Categorical, Normal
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


@model
def coin(flips=(1,) * 50 + (0,) * 50):
    p = yield sample("p", Beta(10, 10))
    for flip in flips:
        yield observe(Bernoulli(p), flip)


def regression():
    return example.regression(example.X, example.Y)


def regression_posterior():
    """The log evidence and the means, by quadrature."""
    beta, sigma = np.linspace(-3, 5, 801)[:, None], np.linspace(0.01, 12, 1200)
    pairs = zip(example.X, example.Y, strict=True)
    log_likelihood = sum(stats.norm.logpdf(y, beta * x, sigma) for x, y in pairs)
    mass = np.exp(log_likelihood) * stats.norm.pdf(beta) * stats.halfcauchy.pdf(sigma, 0, 3)
    means = {"beta": (mass * beta).sum() / mass.sum(), "sigma": (mass * sigma).sum() / mass.sum()}
    return np.log(mass.sum() * 0.01**2), means
