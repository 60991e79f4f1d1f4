"""Continuous distributions on the positive numbers."""

import math

from numpy.typing import ArrayLike

from ppl.distributions import _variates
from ppl.distributions._base import Rng, Support
from ppl.distributions._edges import FAR, LOG_FAR_WIDTH, LOG_NEAR, NEAR, log_excess
from ppl.distributions._elementwise import Elementwise
from ppl.distributions._parameters import FINITE, POSITIVE
from ppl.distributions._special import (
    HUGE,
    LARGE_COUNT,
    LOG_2,
    LOG_PI,
    LOG_SQRT_2PI,
    LOG_TINY,
    TINY,
    exp,
    log,
    log1p_square,
    log_complement,
    log_poisson,
    positive_exp,
    xlogy,
)
from ppl.numerics import special


class _Positive(Elementwise):
    support = Support(low=0.0)

    def _excess(self, x: float, *parameters: float) -> float:
        if NEAR < x < FAR:
            return 0.0
        below, above = self._log_tails(NEAR if x < 1.0 else FAR, *parameters)
        log_mass, log_width = (below, LOG_NEAR) if x < 1.0 else (above, LOG_FAR_WIDTH)
        return log_excess(log_mass, log_width, self._log_density(x, *parameters))


def _gamma_tails(shape: float, z: float, log_z: float) -> tuple[float, float]:
    """Of Gamma(shape, 1). `z` may have underflowed, with much of the mass still below it."""
    if z < TINY:
        below = min(shape * log_z - math.lgamma(shape + 1.0), 0.0)
        return below, log_complement(below)
    return log(special.gammainc(shape, z)), log(special.gammaincc(shape, z))


class LogNormal(_Positive):
    """The exponential of `Normal(loc, scale)`."""

    _ranges = (FINITE, POSITIVE)

    def __init__(self, loc: ArrayLike, scale: ArrayLike) -> None:
        self._bind(loc, scale)

    @staticmethod
    def _log_density(x: float, loc: float, scale: float) -> float:
        if x <= 0.0:
            return -math.inf
        log_x = math.log(x)
        z = (log_x - loc) / scale
        return -0.5 * z * z - log_x - math.log(scale) - LOG_SQRT_2PI

    @staticmethod
    def _sample(rng: Rng, loc: float, scale: float) -> float:
        return positive_exp(loc + scale * rng.normal())

    @staticmethod
    def _gradient(x: float, loc: float, scale: float) -> float:
        return ((loc - log(x)) / scale / scale - 1.0) / max(x, TINY)

    @staticmethod
    def _log_tails(x: float, loc: float, scale: float) -> tuple[float, float]:
        z = (log(x) - loc) / scale
        return special.log_ndtr(z), special.log_ndtr(-z)


class HalfNormal(_Positive):
    """The absolute value of `Normal(0, scale)`."""

    _ranges = (POSITIVE,)

    def __init__(self, scale: ArrayLike) -> None:
        self._bind(scale)

    @staticmethod
    def _log_density(x: float, scale: float) -> float:
        z = x / scale
        return LOG_2 - 0.5 * z * z - math.log(scale) - LOG_SQRT_2PI if x >= 0.0 else -math.inf

    @staticmethod
    def _sample(rng: Rng, scale: float) -> float:
        return min(scale * abs(rng.normal()), HUGE)

    @staticmethod
    def _gradient(x: float, scale: float) -> float:
        return -x / scale / scale

    @staticmethod
    def _log_tails(x: float, scale: float) -> tuple[float, float]:
        return log(math.erf(x / scale / math.sqrt(2.0))), LOG_2 + special.log_ndtr(-x / scale)


class HalfCauchy(_Positive):
    """The absolute value of `Cauchy(0, scale)`."""

    _ranges = (POSITIVE,)

    def __init__(self, scale: ArrayLike) -> None:
        self._bind(scale)

    @staticmethod
    def _log_density(x: float, scale: float) -> float:
        return LOG_2 - LOG_PI - log1p_square(x / scale) - math.log(scale) if x >= 0.0 else -math.inf

    @staticmethod
    def _sample(rng: Rng, scale: float) -> float:
        return min(scale * math.tan(0.5 * math.pi * rng.uniform()), HUGE)

    @staticmethod
    def _gradient(x: float, scale: float) -> float:
        z = x / scale
        return -2.0 * z / (1.0 + z * z) / scale

    @staticmethod
    def _log_tails(x: float, scale: float) -> tuple[float, float]:
        below, above = math.atan2(x, scale), math.atan2(scale, x)
        return log(below) + LOG_2 - LOG_PI, log(above) + LOG_2 - LOG_PI


class Exponential(_Positive):
    """Mean `1 / rate`."""

    _ranges = (POSITIVE,)

    def __init__(self, rate: ArrayLike) -> None:
        self._bind(rate)

    @staticmethod
    def _log_density(x: float, rate: float) -> float:
        return math.log(rate) - rate * x if x >= 0.0 else -math.inf

    @staticmethod
    def _sample(rng: Rng, rate: float) -> float:
        return min(-math.log(rng.uniform()) / rate, HUGE)

    @staticmethod
    def _gradient(x: float, rate: float) -> float:
        return -rate

    @staticmethod
    def _log_tails(x: float, rate: float) -> tuple[float, float]:
        return log_complement(-rate * x), -rate * x


class Gamma(_Positive):
    """Mean `shape / rate`."""

    _ranges = (POSITIVE, POSITIVE)

    def __init__(self, shape: ArrayLike, rate: ArrayLike) -> None:
        self._bind(shape, rate)

    @staticmethod
    def _log_density(x: float, shape: float, rate: float) -> float:
        if x < 0.0:
            return -math.inf
        if shape > LARGE_COUNT:
            return log_poisson(shape - 1.0, min(rate * x, HUGE)) + math.log(rate)
        return xlogy(shape - 1.0, x) - rate * x + shape * math.log(rate) - math.lgamma(shape)

    @staticmethod
    def _sample(rng: Rng, shape: float, rate: float) -> float:
        return positive_exp(_variates.log_gamma(rng, shape) - math.log(rate))

    @staticmethod
    def _gradient(x: float, shape: float, rate: float) -> float:
        return (shape - 1.0) / max(x, TINY) - rate

    @staticmethod
    def _log_tails(x: float, shape: float, rate: float) -> tuple[float, float]:
        return _gamma_tails(shape, rate * x, math.log(rate) + log(x))


class InverseGamma(_Positive):
    """The reciprocal of `Gamma(shape, rate=scale)`."""

    _ranges = (POSITIVE, POSITIVE)

    def __init__(self, shape: ArrayLike, scale: ArrayLike) -> None:
        self._bind(shape, scale)

    @staticmethod
    def _log_density(x: float, shape: float, scale: float) -> float:
        if x <= 0.0:
            return -math.inf
        if shape > LARGE_COUNT:
            return log_poisson(shape, min(scale / x, HUGE)) + math.log(shape) - math.log(x)
        return (
            shape * math.log(scale) - math.lgamma(shape) - (shape + 1.0) * math.log(x) - scale / x
        )

    @staticmethod
    def _sample(rng: Rng, shape: float, scale: float) -> float:
        return positive_exp(math.log(scale) - _variates.log_gamma(rng, shape))

    @staticmethod
    def _gradient(x: float, shape: float, scale: float) -> float:
        return (scale / max(x, TINY) - shape - 1.0) / max(x, TINY)

    @staticmethod
    def _log_tails(x: float, shape: float, scale: float) -> tuple[float, float]:
        above, below = _gamma_tails(shape, scale / max(x, TINY), math.log(scale) - log(x))
        return below, above


class Weibull(_Positive):
    """It exceeds `x` with probability `exp(-(x / scale)**shape)`."""

    _ranges = (POSITIVE, POSITIVE)

    def __init__(self, shape: ArrayLike, scale: ArrayLike) -> None:
        self._bind(shape, scale)

    @staticmethod
    def _log_density(x: float, shape: float, scale: float) -> float:
        log_z = _log_ratio(x, scale)
        power = exp(shape * log_z)
        if x < 0.0 or power == math.inf:
            return -math.inf
        rise = 0.0 if x == 0.0 and shape == 1.0 else (shape - 1.0) * log_z
        return math.log(shape) - math.log(scale) + rise - power

    @staticmethod
    def _sample(rng: Rng, shape: float, scale: float) -> float:
        return positive_exp(math.log(scale) + math.log(-math.log(rng.uniform())) / shape)

    @staticmethod
    def _gradient(x: float, shape: float, scale: float) -> float:
        inside = max(x, TINY)
        return (shape - 1.0 - shape * exp(shape * _log_ratio(inside, scale))) / inside

    @staticmethod
    def _log_tails(x: float, shape: float, scale: float) -> tuple[float, float]:
        log_power = shape * _log_ratio(x, scale)
        above = -exp(log_power)
        return log_complement(above) if log_power > LOG_TINY else log_power, above


def _log_ratio(x: float, scale: float) -> float:
    """The difference of two logs has fewer digits, which a large power would show."""
    ratio = x / scale
    return math.log(ratio) if TINY < ratio < HUGE else log(x) - math.log(scale)
