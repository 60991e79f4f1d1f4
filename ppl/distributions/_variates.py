"""Exact samplers whose cost stays bounded at extreme parameters."""

import math

from ppl.distributions._base import Rng
from ppl.distributions._special import log_poisson
from ppl.numerics import jitable

# Up to this mean, walking the cumulative distribution is the quickest way.
_SMALL_MEAN = 12.0
# So many factors below 2**53 do not overflow, and take less time than logs of factorials.
_NEAR_MODE = 18
# With a smaller one, the log of a gamma draw could overflow.
_LEAST_SHAPE = 3e-307


@jitable
def log_gamma(rng: Rng, shape: float) -> float:
    """The log of a Gamma(shape, 1) draw, by Marsaglia and Tsang. The draw itself may underflow."""
    boost = 0.0
    if shape < 1.0:
        boost = math.log(rng.uniform()) / max(shape, _LEAST_SHAPE)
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
    rare = min(p, 1.0 - p)
    if n * rare < _SMALL_MEAN:
        count = _binomial_quantile(rng.uniform(), n, rare)
    else:
        count = _by_rejection(rng, n * rare, float(n), rare)
    return count if rare == p else n - count


@jitable
def poisson(rng: Rng, rate: float) -> int:
    if rate < _SMALL_MEAN:
        return _poisson_quantile(rng.uniform(), rate)
    return _by_rejection(rng, rate, math.inf, 0.0)


@jitable
def _by_rejection(rng: Rng, mean: float, n: float, p: float) -> int:
    """A binomial draw, for a mean from 10 and p up to a half, by Hörmann's BTRS (1993).

    Its hat holds in the limit of endless trials too, which is the Poisson distribution.
    """
    spread, mode = math.sqrt(mean * (1.0 - p)), int(mean + p)
    slope = 1.15 + 2.53 * spread
    tail = -0.0873 + 0.0248 * slope + 0.01 * p
    while True:
        u, height = rng.uniform() - 0.5, rng.uniform()
        margin = 0.5 - abs(u)
        # Counted from the mode, so that a mean near 2**53 does not round the draw.
        offset = (2.0 * tail / margin + slope) * u + (mean - mode + 0.5)
        # The mass beyond the second bound underflows, and the offset may not fit an integer.
        if not -mode <= offset < min(n - mode + 1.0, mean + 1000.0):
            continue
        gap = math.floor(offset)
        if margin >= 0.07 and height <= 0.92 - 4.2 / slope:
            return mode + gap
        height *= (2.83 + 5.1 / slope) * spread / (tail / (margin * margin) + slope)
        if height <= _relative_mass(mode, gap, mean, n, p):
            return mode + gap


@jitable
def _relative_mass(mode: int, gap: int, mean: float, n: float, p: float) -> float:
    """The mass at `mode + gap` over that at `mode`."""
    if abs(gap) <= _NEAR_MODE:
        low, above, below = mode + min(gap, 0), 1.0, 1.0
        for step in range(abs(gap)):
            above *= mean - (low + step) * p
            below *= (low + step + 1) * (1.0 - p)
        return above / below if gap > 0 else below / above
    # A binomial's mass is in proportion to a Poisson mass for successes times one for failures.
    change = log_poisson(float(mode + gap), mean) - log_poisson(float(mode), mean)
    if p > 0.0:
        change += log_poisson(n - mode - gap, n - mean) - log_poisson(n - mode, n - mean)
    return math.exp(change)


@jitable
def _binomial_quantile(left: float, n: int, p: float) -> int:
    mass, odds, count = math.exp(n * math.log1p(-p)), p / (1.0 - p), 0
    while left > mass > 0.0 and count < n:
        left -= mass
        mass *= odds * (n - count) / (count + 1)
        count += 1
    return count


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
