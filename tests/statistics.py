"""Tolerances from replicates. The seeds are 0, 1, 2, ..., and were never tuned.

The margin of a comparison grows with the noise of the replicates, so a fault that adds noise could
hide in it. Each comparison therefore has a ceiling on its margin. If a right sampler is above the
ceiling, give it more particles or more replicates.
"""

import numpy as np
from scipy import stats

# For each figure that is compared.
FALSE_ALARM_RATE = 1e-4
# For a figure whose scale is about 1. For another, state about a fifth of its posterior sd.
MEAN_CEILING = 0.2
# As a share of the evidence.
EVIDENCE_CEILING = 0.25


class TooNoisy(AssertionError):
    """Raised, and not returned as False, so that `assert not agrees(...)` fails too."""


def margin_of(estimates):
    """Half the width of the t interval around the mean of independent estimates."""
    count = len(estimates)
    quantile = stats.t.isf(FALSE_ALARM_RATE / 2, count - 1)
    return quantile * np.std(estimates, axis=0, ddof=1) / np.sqrt(count)


def agrees(estimates, exact, ceiling=MEAN_CEILING):
    """Whether the mean of independent estimates is within a t interval of `exact`.

    Raises `TooNoisy` if it is, but only within a margin that is above the `ceiling`.
    """
    estimates = np.asarray(estimates, float)
    margin = margin_of(estimates)
    if not np.all(np.abs(estimates.mean(0) - exact) <= margin + 1e-6):
        return False
    if np.any(margin > ceiling):
        raise TooNoisy(
            f"the margin of {len(estimates)} replicates is {margin}, above the ceiling of "
            f"{ceiling}: the sampler has a fault, or needs more particles or replicates"
        )
    return True


def replicates(sampler, model, runs=20, particles=500, **options):
    return [sampler(model, particles=particles, seed=seed, **options).run() for seed in range(runs)]


def evidence_agrees(results, log_evidence, ceiling=EVIDENCE_CEILING):
    """The estimate is unbiased for Z, not for log Z."""
    return agrees([np.exp(result.log_evidence - log_evidence) for result in results], 1.0, ceiling)


def mean_agrees(results, name, exact, ceiling=MEAN_CEILING):
    return agrees([result.mean(name) for result in results], exact, ceiling)


def weighted(result, values):
    return np.tensordot(result.weights, values, 1)
