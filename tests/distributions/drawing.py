"""Draws from a distribution, and tests of their fit."""

import numpy as np
from scipy import stats

from ppl.numerics import Draws, key_from_seed
from tests.statistics import FALSE_ALARM_RATE


def draws(dist, count=5000):
    rng = Draws(key_from_seed(0))
    return np.array([dist.draw(rng) for _ in range(count)])


def fits(sample, oracle, low=-np.inf, high=np.inf):
    """Kolmogorov-Smirnov; a count is spread evenly over its own step of the distribution."""
    discrete = hasattr(oracle.dist, "pmf")
    above = oracle.sf(sample)
    if discrete:
        above = above + np.random.default_rng(0).random(len(sample)) * oracle.pmf(sample)
    levels = (above - oracle.sf(high)) / (oracle.sf(low - discrete) - oracle.sf(high))
    return stats.kstest(levels, "uniform").pvalue > FALSE_ALARM_RATE


def follows_its_masses(dist, count=5000):
    """Chi-squared, for a discrete distribution whose `log_prob` has an oracle elsewhere."""
    values, seen = np.unique(draws(dist, count), axis=0, return_counts=True)
    expected = count * np.exp([dist.log_prob(value) for value in values])
    is_common = expected > 10
    seen, expected = (np.append(x[is_common], count - x[is_common].sum()) for x in (seen, expected))
    statistic = ((seen - expected) ** 2 / np.maximum(expected, 1)).sum()
    return stats.chi2.sf(statistic, len(seen) - 1) > FALSE_ALARM_RATE
