"""Continuous distributions on the whole line, or on an interval."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppl.distributions import _variates
from ppl.distributions._base import Rng, Support
from ppl.distributions._covariances import MOST_STRAY, ONLY_DRAWS
from ppl.distributions._edges import (
    BELOW_ONE,
    FAR,
    LOG_FAR_WIDTH,
    LOG_NEAR,
    LOG_WIDTH_AT_ONE,
    NEAR,
    POINT_EXCESS,
    log_excess,
)
from ppl.distributions._elementwise import LEAST_LOG_GAP, Elementwise
from ppl.distributions._parameters import FINITE, POSITIVE, Range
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
from ppl.numerics import Array, reduce, special

_ROOT_HALF = math.sqrt(0.5)


class Normal(Elementwise):
    """Mean `loc` and standard deviation `scale`. With a scale of 0 it can only be drawn from."""

    _ranges = (FINITE, Range(0.0, HUGE, POSITIVE.wording))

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
        z = _standardised(x, loc, scale)
        return special.log_ndtr(z), special.log_ndtr(-z)

    @staticmethod
    def _tail_quantile(log_p: float, upper: bool, loc: float, scale: float) -> float:
        return loc + (-scale if upper else scale) * float(special.ndtri_exp(log_p))

    def _log_between(self, low: float, high: float, *parameters: float) -> float:
        loc, scale = parameters
        start, end = _standardised(low, loc, scale), _standardised(high, loc, scale)
        near, far = (start, end) if start > -end else (-end, -start)
        whole, beyond = _log_normal_above(near), _log_normal_above(far)
        if whole == -math.inf:
            return whole
        if whole - beyond > LEAST_LOG_GAP:
            return whole + log_complement(beyond - whole)
        return self._log_integral(low, high, loc, scale)

    @property
    def _is_singular(self) -> bool:  # type: ignore[override]
        scale = self._parameters[1]
        return scale == 0.0 if isinstance(scale, float) else not scale.all()

    def _log_probs(self, values: Array) -> Array:
        densities = self._apply(self._log_density, values)
        if np.isfinite(densities).all():
            return densities
        if (np.isfinite(values) & (self._parameters[1] == 0.0)).any():
            raise self._error(f"scale > 0 to have a density, got 0. {ONLY_DRAWS}")
        return np.where(np.isfinite(values), densities, -np.abs(values))

    def _log_prob_if_singular(self, x: Any) -> float:
        return float(reduce(_add_term, 0.0, x, *self._parameters))

    def _edge_excess(self, x: Any) -> float:
        if not self._is_singular:
            return 0.0
        return float(reduce(_add_point_excess, 0.0, x, self._parameters[1]))


def _standardised(x: float, loc: float, scale: float) -> float:
    """With a scale of 0, all the mass counts as just above `loc`."""
    return (x - loc) / scale if scale > 0.0 else math.inf if x > loc else -math.inf


def _log_normal_above(z: float) -> float:
    if z < 30.0:
        return math.log(0.5 * math.erfc(z * _ROOT_HALF))
    r = 1.0 / (z * z)  # Laplace's series, since `erfc` soon underflows.
    series = 1.0 - r * (1.0 - 3.0 * r * (1.0 - 5.0 * r * (1.0 - 7.0 * r * (1.0 - 9.0 * r))))
    return math.log(series) - 0.5 * z * z - math.log(z) - LOG_SQRT_2PI


def _add_term(so_far: float, x: float, loc: float, scale: float) -> float:
    if scale > 0.0:
        return so_far + Normal._log_density(float(x), float(loc), float(scale))
    # The other engine may round `loc` differently.
    return so_far if abs(x - loc) <= MOST_STRAY * abs(loc) else -math.inf


def _add_point_excess(so_far: float, x: float, scale: float) -> float:
    return so_far if scale > 0.0 else so_far + POINT_EXCESS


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
