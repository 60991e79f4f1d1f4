"""Binomial draws, one at a time or for a block of particles, which gives the same.

A law is its `mean`, its trials `n`, and its chance `p`, which is at most a half. With endless
trials and a chance of 0 it is Poisson's. Small means go by inversion. The others go by Hörmann's
BTRS (1993), whose hat holds in that limit too.
"""

import math
from typing import NamedTuple

import numpy as np

from ppl.numerics import (
    BLOCK,
    PADDING,
    Array,
    Ints,
    bits,
    elementary,
    intrinsics,
    kernel,
    vector_range,
)

# BTRS needs a mean of 10.
_SMALL_MEAN = 12.0
# Far out in the tail, a walk that has missed by rounding ends here.
_LEAST_MASS = 2.0**-64
_REJECTED, _ROOM = -1, BLOCK + PADDING
# In place of Stirling's series, these are exact at the whole numbers from 1 to 7. With a table, the
# loop would not vectorise on AVX2.
_SMALL_STIRLING = (
    0.08333333329266104,
    -0.002777771944451276,
    0.0007933272011213445,
    -0.0005863174268023653,
    0.0007093795588132846,
    -0.0008068220450939844,
    0.0003963381590792157,
)
# For each particle of a block: its uniform number, its mean, `n` and `p`.
_Laws = tuple[Array, Array, Array, Array]


class _Walk(NamedTuple):
    """Along the cumulative distribution. Once `left` is used up it stays so."""

    passed: float
    left: float
    mass: float


def _exponent(mean: float, n: float, p: float) -> float:
    """Minus the log of the mass at 0."""
    return -n * elementary.log1p(-p) if p > 0.0 else mean


def _begin_walk(uniform: float, exponent: float, rate: float, odds: float) -> _Walk:
    return _four_steps(_Walk(0.0, uniform, elementary.exp_of_minus(exponent)), 0.0, rate, odds)


def _goes_on(walk: _Walk) -> bool:
    return (walk.left > walk.mass) & (walk.mass > _LEAST_MASS)


def _step(walk: _Walk, k: float, rate: float, odds: float) -> _Walk:
    """From the mass of `k` to the next. `rate` and `odds` are the mean and `p`, over `1 - p`."""
    factor = intrinsics.multiply_add(-k, odds, rate) * (1.0 / (k + 1.0))
    return _Walk(
        walk.passed + (1.0 if _goes_on(walk) else 0.0), walk.left - walk.mass, walk.mass * factor
    )


def _four_steps(walk: _Walk, k: float, rate: float, odds: float) -> _Walk:
    walk = _step(_step(walk, k, rate, odds), k + 1.0, rate, odds)
    return _step(_step(walk, k + 2.0, rate, odds), k + 3.0, rate, odds)


def _over_failure(mean: float, p: float) -> tuple[float, float]:
    scale = 1.0 / (1.0 - p)
    return mean * scale, p * scale


def _stirling_error(x: float) -> float:
    inverse = 1.0 / x
    small = inverse * intrinsics.polynomial(inverse * inverse, _SMALL_STIRLING)
    return float(intrinsics.select(x < 8.0, small, elementary.stirling_error(x)))


def _log_factorial_ratio(mode: float, gap: float) -> float:
    """log(mode! / (mode + gap)!) + gap * log(mode + 1) - gap, with no huge terms to cancel."""
    after = mode + 1.0  # Above `_SMALL_MEAN`, so the series holds.
    errors = elementary.stirling_error(after) - _stirling_error(after + gap)
    return errors - (mode + gap + 0.5) * elementary.log1p(gap / after)


def _try(uniform: float, attempt: int, mean: float, n: float, p: float, is_whole: bool) -> int:
    """A draw, or `_REJECTED`. Unless it `is_whole`, so is any outside the squeeze."""
    seed = intrinsics.bits_of(uniform)
    u = (bits.uniform_from(bits.branch(seed, 2 * attempt)) if attempt else uniform) - 0.5
    height = bits.uniform_from(bits.branch(seed, 2 * attempt + 1))
    spread, mode = math.sqrt(mean * (1.0 - p)), np.floor(mean + p)
    slope = 1.15 + 2.53 * spread
    tail, margin = -0.0873 + 0.0248 * slope + 0.01 * p, 0.5 - abs(u)
    # Counted from the mode, so that a mean near 2**53 does not round the draw.
    bulge = tail / margin
    gap = np.floor((2.0 * bulge + slope) * u + (mean - mode + 0.5))
    # The mass beyond the last bound underflows, and the gap may not fit an integer.
    is_inside = (-mode <= gap) & (gap <= n - mode) & (gap < mean + 1000.0)
    gap = gap if is_inside else 0.0
    is_accepted = (margin >= 0.07) & (height * slope <= 0.92 * slope - 4.2)
    if is_whole:
        height *= (2.83 * slope + 5.1) * spread * margin / ((bulge + slope * margin) * slope)
        # A binomial's mass is in proportion to a Poisson mass for successes times one for failures.
        failures = n - mode if p > 0.0 else 1e100
        odds = mean / (mode + 1.0) * ((failures + 1.0) / (n - mean) if p > 0.0 else 1.0)
        log_mass = _log_factorial_ratio(mode, gap) + _log_factorial_ratio(failures, -gap)
        log_mass += gap * elementary.log_of_usual(odds)
        is_accepted |= elementary.log_of_usual(height) <= log_mass
    return int(mode) + int(gap) if is_accepted & is_inside else _REJECTED


@kernel(is_linked=True)
def count_from(uniform: float, mean: float, n: float, p: float) -> int:
    if not mean >= _SMALL_MEAN:
        rate, odds = _over_failure(mean, p)
        walk, k = _begin_walk(uniform, _exponent(mean, n, p), rate, odds), 4.0
        while _goes_on(walk):
            walk, k = _four_steps(walk, k, rate, odds), k + 4.0
        return int(min(walk.passed, n))
    count, attempt = _REJECTED, 0
    while count == _REJECTED:
        count = _try(uniform, attempt, mean, n, p, False)
        count = _try(uniform, attempt, mean, n, p, True) if count == _REJECTED else count
        attempt += 1
    return count


@kernel(is_linked=True)
def counts_of_block(count: int, results: Ints, laws: _Laws) -> None:
    count, large, binomials = count & -PADDING, 0, 0
    for i in vector_range(count):
        large += laws[1][i] >= _SMALL_MEAN
        binomials += laws[3][i] > 0.0
    if large < count:
        _invert_block(count, results, laws, binomials > 0)
    if large:
        _reject_in_block(count, results, laws)


def _invert_block(count: int, results: Ints, laws: _Laws, has_binomials: bool) -> None:
    """All walk together, until the last has arrived."""
    uniforms, means, trials, chances = laws
    counts, lefts = intrinsics.floats_on_stack(BLOCK), intrinsics.floats_on_stack(BLOCK)
    masses, exponents, rates, odds = intrinsics.floats_on_stack(BLOCK), means, means, chances
    if has_binomials:
        exponents, rates, odds = (
            masses,
            intrinsics.floats_on_stack(BLOCK),
            intrinsics.floats_on_stack(BLOCK),
        )
        for i in vector_range(count, is_long=True):
            exponents[i] = _exponent(means[i], trials[i], chances[i])
            rates[i], odds[i] = _over_failure(means[i], chances[i])
    k, walking = 4.0, 0
    for i in vector_range(count, is_long=True):
        uniform = uniforms[i] if means[i] < _SMALL_MEAN else 0.0
        walk = _begin_walk(uniform, exponents[i], rates[i], odds[i])
        counts[i], lefts[i], masses[i] = walk
        walking += _goes_on(walk)
    while walking:
        walking = 0
        for i in vector_range(count, is_long=True):
            walk = _four_steps(_Walk(counts[i], lefts[i], masses[i]), k, rates[i], odds[i])
            counts[i], lefts[i], masses[i] = walk
            walking += _goes_on(walk)
        k += 4.0
    for i in vector_range(count):
        results[i] = int(min(counts[i], trials[i]))


def _reject_in_block(count: int, results: Ints, laws: _Laws) -> None:
    """The squeeze settles most. Those that are left are packed together for each further try."""
    for i in vector_range(count, is_long=True):
        uniform, mean, n, p = intrinsics.items_at(laws, i, False)
        drawn = _try(uniform, 0, max(_SMALL_MEAN, mean), n, p, False)
        results[i] = drawn if mean >= _SMALL_MEAN else results[i]
    lanes, draws, left = intrinsics.ints_on_stack(_ROOM), intrinsics.ints_on_stack(_ROOM), 0
    uniforms, means = intrinsics.floats_on_stack(_ROOM), intrinsics.floats_on_stack(_ROOM)
    trials, chances = intrinsics.floats_on_stack(_ROOM), intrinsics.floats_on_stack(_ROOM)
    for i in range(count):
        lanes[left] = i
        left += results[i] == _REJECTED
    attempt = 0
    while left:
        padded = (left + intrinsics.LANES - 1) & -intrinsics.LANES
        for j in range(padded):
            law = intrinsics.items_at(laws, lanes[min(j, left - 1)], False)
            uniforms[j], means[j], trials[j], chances[j] = law
        for j in vector_range(padded):
            draws[j] = _try(uniforms[j], attempt, means[j], trials[j], chances[j], True)
        tried, left, attempt = left, 0, attempt + 1
        for j in range(tried):
            results[lanes[j]], lanes[left] = draws[j], lanes[j]
            left += draws[j] == _REJECTED
