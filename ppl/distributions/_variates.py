"""Exact samplers whose cost stays bounded at extreme parameters.

Each takes one uniform number, whose bits seed any further ones. So a particle's later draws do not
depend on how many tries this one took, and a block of particles gets just what each would alone.
"""

import math

from ppl.distributions._base import Rng
from ppl.distributions._count_variates import count_from
from ppl.numerics import bits, elementary, intrinsics, kernel, over_blocks

# With a smaller one, the log of a gamma draw could overflow.
_LEAST_SHAPE = 3e-307


def binomial(rng: Rng, n: int, p: float) -> int:
    rare = min(p, 1.0 - p)
    count = count_from(rng.uniform(), n * rare, float(n), rare)
    return n - count if p > 0.5 else count


def poisson(rng: Rng, rate: float) -> int:
    return count_from(rng.uniform(), rate, math.inf, 0.0)


def log_gamma(rng: Rng, shape: float) -> float:
    """The log of a Gamma(shape, 1) draw. The draw itself may underflow."""
    return log_gamma_from(rng.uniform(), shape)


def beta(rng: Rng, a: float, b: float) -> float:
    log_odds = log_gamma(rng, a) - log_gamma(rng, b)
    odds = math.exp(-abs(log_odds))
    smaller = odds / (1.0 + odds)
    return 1.0 - smaller if log_odds > 0.0 else smaller


def _try_log_gamma(seed: int, attempt: int, z: float, shape: float) -> float:
    """By Marsaglia and Tsang, from the normal draw `z`; NaN if it is rejected."""
    boost = elementary.log_of_usual(bits.uniform_from(bits.branch(seed, 0)))
    boost = boost / max(shape, _LEAST_SHAPE) if shape < 1.0 else 0.0
    centre = shape + (shape < 1.0) - 1.0 / 3.0
    step = z / (3.0 * math.sqrt(centre))
    log_cube = 3.0 * elementary.log1p(step)
    # The log of the cube, less its excess over 1. For a small step the two cancel.
    deficit = log_cube - step * (3.0 + step * (3.0 + step))
    if abs(step) < 1e-4:
        deficit = -step * step * (4.5 + step * step * (0.75 - 0.6 * step))
    height = elementary.log_of_usual(bits.uniform_from(bits.branch(seed, 2 * attempt + 2)))
    is_accepted = height < 0.5 * z * z + centre * deficit
    return elementary.log_of_usual(centre) + log_cube + boost if is_accepted else math.nan


def _usual_log_gamma(uniform: float, shape: float) -> float:
    seed = intrinsics.bits_of(uniform)
    return _try_log_gamma(seed, 0, bits.usual_normal_from(bits.branch(seed, 1)), shape)


@kernel(is_linked=True)
def log_gamma_from(uniform: float, shape: float) -> float:
    seed, attempt, result = intrinsics.bits_of(uniform), 0, math.nan
    while result != result and 0.0 <= shape < math.inf:
        z = bits.normal_from(bits.branch(seed, 2 * attempt + 1))
        attempt, result = attempt + 1, _try_log_gamma(seed, attempt, z, shape)
    return result


log_gammas_of_block = over_blocks(_usual_log_gamma, log_gamma_from)
