"""Exact samplers whose cost stays bounded, or logarithmic, at extreme parameters."""

import math

from ppl.distributions._base import Rng
from ppl.numerics import jitable

# Up to this mean, walking the cumulative distribution is the quickest way.
_SMALL_MEAN = 30.0


@jitable
def log_gamma(rng: Rng, shape: float) -> float:
    """The log of a Gamma(shape, 1) draw, by Marsaglia and Tsang. The draw itself may underflow."""
    boost = 0.0
    if shape < 1.0:
        boost = math.log(rng.uniform()) / shape
        shape += 1.0
    centre = shape - 1.0 / 3.0
    spread = 1.0 / math.sqrt(9.0 * centre)
    while True:
        z = rng.normal()
        step = spread * z
        if step > -1.0:
            log_cube = 3.0 * math.log1p(step)
            if math.log(rng.uniform()) < 0.5 * z * z + centre * (log_cube - math.expm1(log_cube)):
                return math.log(centre) + log_cube + boost


@jitable
def beta(rng: Rng, a: float, b: float) -> float:
    log_odds = log_gamma(rng, a) - log_gamma(rng, b)
    odds = math.exp(-abs(log_odds))
    smaller = odds / (1.0 + odds)
    return 1.0 - smaller if log_odds > 0.0 else smaller


@jitable
def binomial(rng: Rng, n: int, p: float) -> int:
    """The middle one of n uniforms is a beta draw, and settles half of the trials at once."""
    successes = 0
    while n * min(p, 1.0 - p) > _SMALL_MEAN:
        rank = (n + 1) // 2
        middle = beta(rng, float(rank), float(n + 1 - rank))
        if middle < p:
            successes, n, p = successes + rank, n - rank, (p - middle) / (1.0 - middle)
        else:
            n, p = rank - 1, p / middle
    rare = min(p, 1.0 - p)
    mass, left, count = math.exp(n * math.log1p(-rare)), rng.uniform(), 0
    while left > mass > 0.0 and count < n:
        left -= mass
        mass *= (n - count) / (count + 1) * rare / (1.0 - rare)
        count += 1
    return successes + (count if rare == p else n - count)


@jitable
def poisson(rng: Rng, rate: float) -> int:
    """The time of a late arrival is a gamma draw, and settles most of the count at once."""
    count = 0
    while rate > _SMALL_MEAN:
        rank = int(0.875 * rate)
        arrival = math.exp(log_gamma(rng, float(rank)))
        if arrival > rate:
            return count + binomial(rng, rank - 1, rate / arrival)
        count, rate = count + rank, rate - arrival
    return count + _poisson_quantile(rng.uniform(), rate)


@jitable
def _poisson_quantile(left: float, rate: float) -> int:
    # The first terms have no branch to mispredict. Once `left` is used up it stays so.
    mass, count = math.exp(-rate), 0
    for rank in range(1, 5):
        count += 1 if left > mass else 0
        left -= mass
        mass *= rate / rank
    while left > mass > 0.0:
        left -= mass
        count += 1
        mass *= rate / count
    return count
