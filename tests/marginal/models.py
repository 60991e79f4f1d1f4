"""Models with draws that can be integrated out."""

import math

import numpy as np

from ppl import model, observe, record, sample
from ppl.distributions import Bernoulli, Beta, HalfNormal, Normal, Ordered


@model
def seasonal(ppm):
    """A level, a slope and a monthly pattern: 13 states, of which three take noise."""
    sd = yield sample("sd", HalfNormal(np.array([0.5, 0.5, 0.02, 0.05])))
    level = yield sample("level", Normal(319.0, 1.0))
    slope = yield sample("slope", Normal(0.1, 0.1))
    months = yield sample("months", Normal(np.zeros(11), 2.0))
    for t in range(len(ppm)):
        yield observe(Normal(level + months[0], sd[0]), ppm[t], name=("ppm", t))
        shock = yield sample(("shock", t), Normal(np.zeros(3), sd[1:]))
        level, slope = level + slope + shock[0], slope + shock[1]
        months = np.append(shock[2] - months.sum(), months[:-1])


SEASONAL_STATES = ["level", "slope", "months", "shock"]
SEASONAL_SD = np.sqrt([0.03, 0.04, 4e-6, 1e-5])


def seasonal_matrices(sd):
    """As `kalman_posterior` takes them."""
    transition = np.eye(13, k=-1)
    transition[:3] = 0.0
    transition[0, :2], transition[1, 1], transition[2, 2:] = 1.0, 1.0, -1.0
    return {
        "initial_mean": np.r_[319.0, 0.1, np.zeros(11)],
        "initial_cov": np.diag(np.r_[1.0, 0.01, np.full(11, 4.0)]),
        "transition": transition,
        "transition_cov": np.diag(np.r_[sd[1:] ** 2, np.zeros(10)]),
        "emission": np.r_[1.0, 0.0, 1.0, np.zeros(10)][None],
        "emission_cov": np.array([[sd[0] ** 2]]),
    }


@model
def labelled_mixture(y):
    mu = yield sample("mu", Ordered(Normal(np.zeros(2), 2.0)))
    sigma = yield sample("sigma", HalfNormal(np.full(2, 2.0)))
    theta = yield sample("theta", Beta(5.0, 5.0))
    for i in range(len(y)):
        label = int((yield sample(("label", i), Bernoulli(1 - theta))))
        yield observe(Normal(mu[label], sigma[label]), y[i])


@model
def switching(y):
    """A regime sets how far the state moves. It stays with the particles."""
    drift, x, is_wild = (yield sample("drift", Normal(0.0, 0.5))), 0.0, 0
    for t, value in enumerate(y):
        is_wild = yield sample(("wild", t), Bernoulli(0.7 if is_wild else 0.2))
        x = yield sample(("x", t), Normal(0.8 * x + drift, 2.0 if is_wild else 0.3))
        yield record(("size", t), math.exp(x / 2))
        yield observe(Normal(x, 0.5), value, name=("y", t))
    return x
