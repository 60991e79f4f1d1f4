"""Tolerances from replicates. The seeds are 0, 1, 2, ..., and were never tuned."""

import numpy as np
from scipy import stats

# For each figure that is compared.
FALSE_ALARM_RATE = 1e-4


def agrees(estimates, exact):
    """Whether the mean of independent estimates is within a t interval of `exact`."""
    estimates = np.asarray(estimates, float)
    count = len(estimates)
    margin = (
        stats.t.isf(FALSE_ALARM_RATE / 2, count - 1) * estimates.std(0, ddof=1) / np.sqrt(count)
    )
    return bool(np.all(np.abs(estimates.mean(0) - exact) <= margin + 1e-6))


def replicates(sampler, model, runs=20, particles=500, **options):
    return [sampler(model, particles=particles, seed=seed, **options).run() for seed in range(runs)]


def evidence_agrees(results, log_evidence):
    """The estimate is unbiased for Z, not for log Z."""
    return agrees([np.exp(result.log_evidence - log_evidence) for result in results], 1.0)


def mean_agrees(results, name, exact):
    return agrees([result.mean(name) for result in results], exact)


def weighted(result, values):
    return np.tensordot(result.weights, values, 1)
