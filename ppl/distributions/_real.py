"""Continuous distributions on the whole line, or on an interval."""

import math

from numpy.typing import ArrayLike

from ppl.distributions import _variates
from ppl.distributions._base import Rng, Support
from ppl.distributions._edges import (
    BELOW_ONE,
    FAR,
    LOG_FAR_WIDTH,
    LOG_NEAR,
    LOG_WIDTH_AT_ONE,
    NEAR,
    log_excess,
)
from ppl.distributions._elementwise import Elementwise
from ppl.distributions._parameters import FINITE, POSITIVE
from ppl.distributions._special import (
    HUGE,
    LARGE_COUNT,
    LOG_2,
    LOG_PI,
    LOG_SQRT_2PI,
    TINY,
    log,
    log1p_square,
    log_beta,
    log_complement,
    log_gamma_ratio,
    log_large_binomial,
    positive_exp,
    xlog1my,
    xlogy,
)
from ppl.numerics import special


class Normal(Elementwise):
    """Mean `loc` and standard deviation `scale`."""

    _ranges = (FINITE, POSITIVE)

    def __init__(self, loc: ArrayLike, scale: ArrayLike) -> None:
        self._bind(loc, scale)

    @staticmethod
    def _log_density(x: float, loc: float, scale: float) -> float:
        z = (x - loc) / scale
        return -0.5 * z * z - math.log(scale) - LOG_SQRT_2PI

    @staticmethod
    def _sample(rng: Rng, loc: float, scale: float) -> float:
        return loc + scale * rng.normal()

    @staticmethod
    def _gradient(x: float, loc: float, scale: float) -> float:
        return (loc - x) / scale / scale

    @staticmethod
    def _log_tails(x: float, loc: float, scale: float) -> tuple[float, float]:
        z = (x - loc) / scale
        return special.log_ndtr(z), special.log_ndtr(-z)

    @staticmethod
    def _tail_quantile(log_p: float, upper: bool, loc: float, scale: float) -> float:
        return loc + (-scale if upper else scale) * float(special.ndtri_exp(log_p))


class Cauchy(Elementwise):
    """Median `loc`, and quartiles `scale` away from it."""

    _ranges = (FINITE, POSITIVE)

    def __init__(self, loc: ArrayLike, scale: ArrayLike) -> None:
        self._bind(loc, scale)

    @staticmethod
    def _log_density(x: float, loc: float, scale: float) -> float:
        return -log1p_square((x - loc) / scale) - math.log(scale) - LOG_PI

    @staticmethod
    def _sample(rng: Rng, loc: float, scale: float) -> float:
        return loc + scale * math.tan(math.pi * (rng.uniform() - 0.5))

    @staticmethod
    def _gradient(x: float, loc: float, scale: float) -> float:
        z = (x - loc) / scale
        return -2.0 * z / (1.0 + z * z) / scale

    @staticmethod
    def _log_tails(x: float, loc: float, scale: float) -> tuple[float, float]:
        return log(math.atan2(scale, loc - x)) - LOG_PI, log(math.atan2(scale, x - loc)) - LOG_PI


class StudentT(Elementwise):
    """`loc + scale * t`, for Student's t with `df` degrees of freedom."""

    _ranges = (POSITIVE, FINITE, POSITIVE)

    def __init__(self, df: ArrayLike, loc: ArrayLike, scale: ArrayLike) -> None:
        self._bind(df, loc, scale)

    @staticmethod
    def _log_density(x: float, df: float, loc: float, scale: float) -> float:
        constant = log_gamma_ratio(0.5 * df, 0.5) - 0.5 * (math.log(df) + LOG_PI) - math.log(scale)
        z = (x - loc) / scale / math.sqrt(df)
        if abs(z) > HUGE:
            return constant - (df + 1.0) * (log(abs(x - loc)) - math.log(scale) - 0.5 * log(df))
        return constant - 0.5 * (df + 1.0) * log1p_square(z)

    @staticmethod
    def _sample(rng: Rng, df: float, loc: float, scale: float) -> float:
        log_spread = 0.5 * (math.log(0.5 * df) - _variates.log_gamma(rng, 0.5 * df))
        root = positive_exp(0.5 * log_spread)  # So that it is the draw that overflows.
        return max(-HUGE, min(loc + scale * rng.normal() * root * root, HUGE))

    @staticmethod
    def _gradient(x: float, df: float, loc: float, scale: float) -> float:
        z = (x - loc) / scale
        return -(df + 1.0) * z / (df + z * z) / scale

    @staticmethod
    def _log_tails(x: float, df: float, loc: float, scale: float) -> tuple[float, float]:
        z = (x - loc) / scale
        return log(special.stdtr(df, z)), log(special.stdtr(df, -z))

    def _excess(self, x: float, df: float, loc: float, scale: float) -> float:
        """The tail is a power law, whose mass beyond `x` is its density times `x / df`."""
        if abs(x) < FAR:
            return 0.0
        return math.log(abs(x)) - math.log(df) + df * math.log(abs(x) / FAR) - LOG_FAR_WIDTH


class Laplace(Elementwise):
    """Density proportional to `exp(-|x - loc| / scale)`."""

    _ranges = (FINITE, POSITIVE)

    def __init__(self, loc: ArrayLike, scale: ArrayLike) -> None:
        self._bind(loc, scale)

    @staticmethod
    def _log_density(x: float, loc: float, scale: float) -> float:
        return -abs(x - loc) / scale - math.log(scale) - LOG_2

    @staticmethod
    def _sample(rng: Rng, loc: float, scale: float) -> float:
        u = rng.uniform()
        return loc + scale * math.copysign(math.log(2.0 * min(u, 1.0 - u)), u - 0.5)

    @staticmethod
    def _gradient(x: float, loc: float, scale: float) -> float:
        return 0.0 if x == loc else math.copysign(1.0 / scale, loc - x)

    @staticmethod
    def _log_tails(x: float, loc: float, scale: float) -> tuple[float, float]:
        near = -abs(x - loc) / scale - LOG_2
        return (near, log_complement(near)) if x < loc else (log_complement(near), near)


class Uniform(Elementwise):
    """Flat between `low` and `high`."""

    _ranges = (FINITE, FINITE)
    _is_interval = True

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        self._bind(low, high)

    @property
    def support(self) -> Support:  # type: ignore[override]
        return Support(*self._parameters)

    @staticmethod
    def _log_density(x: float, low: float, high: float) -> float:
        return -math.log(high - low) if low <= x <= high else -math.inf

    @staticmethod
    def _sample(rng: Rng, low: float, high: float) -> float:
        return min(low + (high - low) * rng.uniform(), high)

    @staticmethod
    def _gradient(x: float, low: float, high: float) -> float:
        return 0.0

    @staticmethod
    def _log_tails(x: float, low: float, high: float) -> tuple[float, float]:
        return log((x - low) / (high - low)), log((high - x) / (high - low))

    def _excess(self, x: float, low: float, high: float) -> float:
        """A `high` that was drawn at an edge leaves a part of the cell empty."""
        return math.log(high) - LOG_NEAR if low == 0.0 and high < NEAR else 0.0


class Beta(Elementwise):
    """Density proportional to `x**(a - 1) * (1 - x)**(b - 1)`."""

    support = Support(0.0, 1.0)
    _ranges = (POSITIVE, POSITIVE)

    def __init__(self, a: ArrayLike, b: ArrayLike) -> None:
        self._bind(a, b)

    @staticmethod
    def _log_density(x: float, a: float, b: float) -> float:
        if not 0.0 <= x <= 1.0:
            return -math.inf
        if min(a, b) >= LARGE_COUNT:
            return log_large_binomial(a - 1.0, b - 1.0, x) + math.log(a + b - 1.0)
        return xlogy(a - 1.0, x) + xlog1my(b - 1.0, x) - log_beta(a, b)

    @staticmethod
    def _sample(rng: Rng, a: float, b: float) -> float:
        return min(max(_variates.beta(rng, a, b), TINY), BELOW_ONE)

    @staticmethod
    def _gradient(x: float, a: float, b: float) -> float:
        return (a - 1.0) / max(x, TINY) - (b - 1.0) / max(1.0 - x, TINY)

    @staticmethod
    def _log_tails(x: float, a: float, b: float) -> tuple[float, float]:
        return log(special.betainc(a, b, x)), log(special.betaincc(a, b, x))

    def _excess(self, x: float, a: float, b: float) -> float:
        if NEAR < x < BELOW_ONE:
            return 0.0
        power, log_width = (a, LOG_NEAR) if x < 0.5 else (b, LOG_WIDTH_AT_ONE)
        log_mass = power * log_width - math.log(power) - log_beta(a, b)
        return log_excess(log_mass, log_width, self._log_density(x, a, b))
