"""Masses and draws of counts, from parameters that keep their digits where `p` rounds to 0 or 1."""

import math

from ppl.distributions import _variates
from ppl.distributions._base import Rng
from ppl.distributions._parameters import LARGEST_COUNT
from ppl.distributions._special import (
    LARGE_COUNT,
    LOG_TINY,
    TINY,
    log_beta,
    log_large_binomial,
    log_share,
    times_log,
)
from ppl.errors import ModelError


def drawable(size: float) -> float:
    if size > LARGEST_COUNT:
        raise ModelError("cannot draw a count beyond 2**53")
    return size


def log_binomial(hits: float, misses: float, log_hit: float, log_miss: float) -> float:
    """From the logs of the two chances."""
    if min(hits, misses) >= LARGE_COUNT and min(log_hit, log_miss) > LOG_TINY:
        rare, common = (hits, misses) if log_hit < log_miss else (misses, hits)
        return log_large_binomial(rare, common, math.exp(min(log_hit, log_miss)))
    has_both = min(hits, misses) > 0.0
    ways = -math.log1p(hits + misses) - log_beta(misses + 1.0, hits + 1.0) if has_both else 0.0
    return ways + times_log(hits, log_hit) + times_log(misses, log_miss)


def binomial_by_odds(rng: Rng, n: int, log_odds: float) -> int:
    odds = math.exp(-abs(log_odds))
    count = _variates.binomial(rng, n, odds / (1.0 + odds))
    return n - count if log_odds > 0.0 else count


def log_negative_binomial(x: float, n: float, mean: float) -> float:
    """For a count `x`."""
    chance = min(n, mean) / (n + mean)
    if min(x, n) >= LARGE_COUNT and chance > TINY:
        rare, common = (x, n) if mean < n else (n, x)
        return log_large_binomial(rare, common, chance) - math.log1p(x / n)
    ways = -math.log(x) - log_beta(n, x) if x > 0.0 else 0.0
    return ways + n * log_share(n, mean) + times_log(x, log_share(mean, n))
