"""Models whose maxima are known, from Kalman's filter or the forward algorithm."""

import math

import numpy as np
from scipy import optimize, stats

from ppl import model, observe, sample
from ppl.distributions import Bernoulli, HalfNormal, Normal, Uniform
from ppl.testing import kalman_posterior


@model
def level(y):
    noise = yield sample("noise", HalfNormal(300.0))
    drift = yield sample("drift", HalfNormal(100.0))
    x = 1000.0
    for t in range(len(y)):
        x = yield sample(("level", t), Normal(x, drift if t else 500.0))
        yield observe(Normal(x, noise), y[t], name=("y", t))


def exact_level(y, noise, drift):
    start = {"initial_mean": 1000.0, "initial_cov": 500.0**2, "transition": 1.0}
    return kalman_posterior(y, **start, transition_cov=drift**2, emission_cov=noise**2).log_evidence


@model
def regimes(rate):
    leaving = yield sample("leaving", Uniform(np.zeros(2), 0.5))
    means = yield sample("means", Normal(np.array([3.0, 9.0]), 2.0))
    sd = yield sample("sd", HalfNormal(5.0))
    chance = leaving[0] / leaving.sum()
    for t in range(len(rate)):
        high = yield sample(("high", t), Bernoulli(chance))
        yield observe(Normal(means[int(high)], sd), rate[t])
        chance = 1 - leaving[1] if high else leaving[0]


def exact_regimes(rate, leaving, means, sd):
    move = np.array([[1 - leaving[0], leaving[0]], [leaving[1], 1 - leaving[1]]])
    belief, total = np.array(leaving[::-1]) / np.sum(leaving), 0.0
    for densities in stats.norm.pdf(np.asarray(rate)[:, None], means, sd):
        total += math.log(belief @ densities)
        belief = (belief * densities / (belief @ densities)) @ move
    return total


def unit(series, mean, memory, drift, noise):
    x = 0.0
    for value in series:
        x = yield sample(None, Normal(memory * x, drift))
        yield observe(Normal(mean + x, noise), value)


@model
def panel(y):
    drift = yield sample("drift", HalfNormal(2.0))
    noise = yield sample("noise", HalfNormal(2.0))
    for u in range(len(y)):
        mean = yield sample(("mean", u), Normal(0.0, 10.0))
        memory = yield sample(("memory", u), Uniform(-1.0, 1.0))
        yield from unit(y[u], mean, memory, drift, noise)


@model
def panel_of_arrays(y):
    drift = yield sample("drift", HalfNormal(2.0))
    noise = yield sample("noise", HalfNormal(2.0))
    mean = yield sample("mean", Normal(np.zeros(len(y)), 10.0))
    memory = yield sample("memory", Uniform(-np.ones(len(y)), 1.0))
    for u in range(len(y)):
        yield from unit(y[u], mean[u], memory[u], drift, noise)


@model
def panel_by_name(y):
    drift = yield sample("drift", HalfNormal(2.0))
    noise = yield sample("noise", HalfNormal(2.0))
    for town, series in y.items():
        mean = yield sample(("mean", town), Normal(0.0, 10.0))
        memory = yield sample(("memory", town), Uniform(-1.0, 1.0))
        yield from unit(series, mean, memory, drift, noise)


PANEL = ["drift", "noise", "mean", "memory"]


def panel_data(units, times):
    rng = np.random.default_rng(0)
    mean, memory, x = rng.normal(0, 2, units), rng.uniform(0.3, 0.9, units), np.zeros(units)
    y = np.empty((units, times))
    for t in range(times):
        x = memory * x + rng.normal(size=units)
        y[:, t] = mean + x + rng.normal(0, 0.7, units)
    return y


def exact_panel(y, drift, noise, mean, memory):
    x = variance = total = 0.0
    for column in y.T:
        x, variance = memory * x, memory**2 * variance + drift**2
        spread, gap = variance + noise**2, column - mean - x
        total = total - 0.5 * (np.log(2 * np.pi * spread) + gap**2 / spread)
        x, variance = x + variance / spread * gap, variance * noise**2 / spread
    return total.sum()


def highest(function, start):
    options = {"maxfun": 10**6}
    return -optimize.minimize(lambda z: -function(z), start, method="L-BFGS-B", options=options).fun


def highest_of_panel(y):
    def at(z):
        mean, memory = np.split(z[2:], 2)
        return exact_panel(y, *np.exp(z[:2]), mean, np.tanh(memory))

    return highest(at, np.r_[0, 0, y.mean(axis=1), np.full(len(y), 0.6)])
