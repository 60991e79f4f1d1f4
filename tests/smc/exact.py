"""Models with unknown parameters, each with its exact posterior."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from ppl import model, observe, record, sample
from ppl.distributions import Bernoulli, Beta, DiscreteUniform, Normal, Uniform
from ppl.testing import kalman_posterior
from tests.statistics import evidence_agrees, mean_agrees

SERIES = np.array([0.5, 1.2, 2.0, 1.4, -0.9])


class Exact(NamedTuple):
    model: object
    params: list
    log_evidence: float
    means: dict


def matches(results, exact):
    """Whether the means agree, and the evidence where there is one."""
    has_evidence = results[0].log_evidence is not None
    return all(mean_agrees(results, *pair) for pair in exact.means.items()) and (
        not has_evidence or evidence_agrees(results, exact.log_evidence)
    )


def mixture(log_weights, **means):
    """The log of the total weight, and the weighted means."""
    total = special.logsumexp(log_weights)
    weights = np.exp(np.asarray(log_weights) - total)
    return total, {name: np.tensordot(weights, values, 1) for name, values in means.items()}


@model
def autoregression(y):
    a = yield sample("a", Uniform(-1.0, 1.0))
    yield record("a2", a * a)
    x = 0.0
    for t in range(len(y)):
        x = yield sample(("x", t), Normal(a * x, 1.0))
        yield observe(Normal(x, 0.7), y[t])


@functools.cache
def exact_autoregression(steps=None):
    """Kalman's posterior, under a quadrature over the coefficient."""
    y, (grid, widths) = SERIES[:steps], np.polynomial.legendre.leggauss(40)
    noises = {"initial_mean": 0, "initial_cov": 1, "transition_cov": 1, "emission_cov": 0.49}
    fits = [kalman_posterior(y, transition=a, **noises) for a in grid]
    logs = [fit.log_evidence for fit in fits] + np.log(widths / 2)
    states = [fit.smoothed_mean.ravel() for fit in fits]
    return Exact(autoregression(y), ["a"], *mixture(logs, a=grid, a2=grid**2, x=states))


@model
def running_total(y):
    drift = yield sample("drift", Normal(0.0, 1.0))
    total = 0.0
    for t in range(len(y)):
        total += yield sample(("step", t), Normal(drift, 0.6))
        yield observe(Normal(total, 1.0), y[t])


def exact_running_total():
    size = len(SERIES)
    steps, sums = 1 + 0.36 * np.eye(size), np.tri(size)
    cov = sums @ steps @ sums.T + np.eye(size)
    pull = sums.T @ np.linalg.solve(cov, SERIES)
    log_evidence = stats.multivariate_normal(cov=cov).logpdf(SERIES)
    means = {"drift": pull.sum(), "step": steps @ pull}
    return Exact(running_total(SERIES), ["drift"], log_evidence, means)


def _levels(segments):
    """The log evidence of the series, and its mean levels, where each segment has its own."""
    shared = 2.25 * np.equal.outer(segments, segments)
    cov = shared + 0.49 * np.eye(len(SERIES))
    return stats.multivariate_normal(cov=cov).logpdf(SERIES), shared @ np.linalg.solve(cov, SERIES)


@model
def changes(y):
    """The name of a level depends on how many changes came before it."""
    rate = yield sample("rate", Beta(2.0, 3.0))
    count = 0
    level = yield sample(("level", 0), Normal(0.0, 1.5))
    for t in range(len(y)):
        if t and (yield sample(("change", t), Bernoulli(rate))):
            count += 1
            level = yield sample(("level", count), Normal(0.0, 1.5))
        yield record(("mean", t), level)
        yield observe(Normal(level, 0.7), y[t])
    yield record("count", count)


def exact_changes():
    flags = np.array(list(itertools.product([0, 1], repeat=len(SERIES) - 1)))
    counts, gaps = flags.sum(axis=1), flags.shape[1]
    logs, levels = zip(*(_levels(np.cumsum([0, *own])) for own in flags), strict=True)
    logs = logs + special.betaln(2 + counts, 3 + gaps - counts) - special.betaln(2, 3)
    means = {"rate": (2 + counts) / (5 + gaps), "count": counts, "mean": levels}
    return Exact(changes(SERIES), ["rate"], *mixture(logs, **means))


@model
def change_times(y):
    """The number of changes comes first, and decides which sites there are."""
    count = yield sample("count", DiscreteUniform(0, 2))
    times = np.full(2, len(y))
    for j in range(count):
        times[j] = yield sample(("time", j), DiscreteUniform(1, len(y) - 1))
    level = 0.0
    for t in range(len(y)):
        if t == 0 or t == times[0] or t == times[1]:
            level = yield sample(("level", t), Normal(0.0, 1.5))
        yield record(("mean", t), level)
        yield observe(Normal(level, 0.7), y[t])


def exact_change_times():
    size = len(SERIES)
    cases = [own for count in range(3) for own in itertools.product(range(1, size), repeat=count)]
    segments = [np.isin(np.arange(size), own).cumsum() for own in cases]
    logs, levels = zip(*map(_levels, segments), strict=True)
    counts = np.array([len(own) for own in cases])
    logs = np.array(logs) - math.log(3) - counts * math.log(size - 1)
    return Exact(change_times(SERIES), ["count"], *mixture(logs, count=counts, mean=levels))


CASES = {
    "autoregression": exact_autoregression,
    "running_total": exact_running_total,
    "changes": exact_changes,
    "change_times": exact_change_times,
}
