"""A distribution restricted to an interval."""

import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppl.distributions._base import Rng, Support
from ppl.distributions._elementwise import Elementwise
from ppl.distributions._parameters import EXTENDED_REAL
from ppl.distributions._scipy import adapted
from ppl.distributions._special import HUGE, LOG_2, TINY, log_complement
from ppl.numerics import Array

# With at least this much of the mass inside, drawing until a value lands there is quickest.
_LOG_MASS_FOR_REJECTION = math.log(0.1)


class Truncated(Elementwise):
    """`dist`, given that its value lies between `low` and `high`, both included.

    `dist` is an elementwise built-in distribution or a univariate frozen SciPy one.
    """

    dist = property(lambda self: self._inner, doc="The distribution before truncation.")
    low = property(lambda self: self._bounds[0], doc="The lower bound.")
    high = property(lambda self: self._bounds[1], doc="The upper bound.")

    def __init__(self, dist: Any, low: ArrayLike = -math.inf, high: ArrayLike = math.inf) -> None:
        inner = adapted(dist)
        if not isinstance(inner, Elementwise) or not inner._is_built_in:
            raise self._error(
                f"a built-in or SciPy elementwise distribution, got {type(inner).__name__}"
            )
        if getattr(inner, "_has_fractions", False):
            raise self._error("a discrete distribution to have whole values")
        if not inner._has_tails:
            raise self._error("a distribution on the line, and not one of angles")
        self._shape = inner._shape
        a, b = self._check("low", low, EXTENDED_REAL), self._check("high", high, EXTENDED_REAL)
        if isinstance(inner, Truncated):
            inner, a, b = inner.dist, np.maximum(a, inner.low), np.minimum(b, inner.high)
        support = inner.support
        self._inner, self._bounds, self._discrete = inner, (a, b), support.discrete

        # Both tails at both ends, worked out once for each element.
        fixed = (a, b, support.low, support.high, *inner._parameters)
        if self._shape:
            window = np.vectorize(self._window, otypes=[float] * 5)(*fixed)
        else:
            window = self._window(*map(float, fixed))
        self._parameters = (*window, *inner._parameters)

    @property
    def support(self) -> Support:  # type: ignore[override]
        return Support(self._parameters[0], self._parameters[1], self._discrete)

    def _definition(self) -> tuple[Any, ...]:
        """For a save file to know it by. The window's last digits vary with the processor."""
        return getattr(self._inner, "_frozen", self._inner), *self._bounds

    def _window(
        self, low: float, high: float, bottom: float, top: float, *parameters: float
    ) -> tuple[float, ...]:
        """The ends, the log mass between, which tail is nearer, and the log mass beyond in it."""
        asked = f"low={low:g} and high={high:g}"
        low, high = max(low, bottom), min(high, top)
        if self._discrete:
            low, high = float(np.ceil(low)), float(np.floor(high))
        if low > high or (low == high and not self._discrete):
            raise self._error(f"low < high with some probability between them, got {asked}")
        tails = self._inner._log_tails
        below, from_low = (
            tails(low - self._discrete, *parameters) if low > bottom else (-math.inf, 0.0)
        )
        to_high, above = tails(high, *parameters) if high < top else (0.0, -math.inf)
        upper = below > -LOG_2
        whole, beyond = map(float, (from_low, above) if upper else (to_high, below))
        if not beyond < whole:
            raise self._error(f"bounds with some probability between them, got {asked}")
        return low, high, whole + log_complement(beyond - whole), float(upper), beyond

    def _log_density(
        self, x: float, low: float, high: float, log_mass: float, *rest: float
    ) -> float:
        return self._inner._log_density(x, *rest[2:]) - log_mass if low <= x <= high else -math.inf

    def _log_tails(
        self,
        x: float,
        low: float,
        high: float,
        log_mass: float,
        upper: float,
        beyond: float,
        *parameters: float,
    ) -> tuple[float, float]:
        below, above = self._inner._log_tails(x, *parameters)
        own, whole = float(above if upper else below), float(np.logaddexp(beyond, log_mass))
        outward = _log_difference(own, beyond) - log_mass
        inward = _log_difference(whole, own) - log_mass
        return (inward, outward) if upper else (outward, inward)

    def _log_between(self, start: float, end: float, *parameters: float) -> float:
        return self._inner._log_between(start, end, *parameters[5:]) - parameters[2]

    def _excess(self, x: float, *parameters: float) -> float:
        excess = self._inner._excess
        return 0.0 if excess is None else excess(x, *parameters[5:])

    def _log_probs(self, values: Array) -> Array:
        low, high, log_mass = self._parameters[:3]
        outside = (values < low) | (values > high)
        return np.where(outside, -math.inf, self._inner._log_probs(values) - log_mass)

    def grad_log_prob(self, x: Any) -> Any:
        """The derivative at each element; 0 outside the support."""
        values = self._as_value(x)
        slopes = self._inner.grad_log_prob(values)
        return np.where(self._log_probs(values) == -math.inf, 0.0, slopes)[()]

    def _sample(
        self,
        rng: Rng,
        low: float,
        high: float,
        log_mass: float,
        upper: float,
        beyond: float,
        *parameters: float,
    ) -> Any:
        inner = self._inner
        if log_mass > _LOG_MASS_FOR_REJECTION:
            while not low <= (value := inner._sample(rng, *parameters)) <= high:
                pass
            return value
        # Inversion in logs, in the nearer tail, holds where probabilities would round to 0 or 1.
        target = float(np.logaddexp(beyond, log_mass + math.log(rng.uniform())))
        if quantile := getattr(inner, "_tail_quantile", None):
            return min(max(quantile(target, upper, *parameters), low), high)

        def reached(x: float) -> bool:
            log_cdf, log_sf = inner._log_tails(x // 1 if self._discrete else x, *parameters)
            return log_sf <= target if upper else log_cdf >= target

        value = _first_float(reached, max(low, -HUGE), min(high, HUGE))
        if self._discrete:
            return int(value)
        # Like the draws of `inner`, it stays off 0 and the top, where the density may be infinite.
        value = TINY if low == 0.0 and value < TINY < high else value
        return float_at_rank(rank_of(high) - 1) if value == high < HUGE else value


def _log_difference(larger: float, smaller: float) -> float:
    return larger + log_complement(smaller - larger) if smaller < larger else -math.inf


def _first_float(reached: Callable[[float], bool], low: float, high: float) -> float:
    """The least float in the interval that is `reached`, or `high`; at most 64 halvings."""
    first, last = rank_of(low), rank_of(high)
    while first < last:
        middle = (first & last) + ((first ^ last) >> 1)  # The mean, within 64 bits.
        first, last = (first, middle) if reached(float_at_rank(middle)) else (middle + 1, last)
    return float_at_rank(first)


def rank_of(x: float) -> int:
    rank: int = struct.unpack("q", struct.pack("d", abs(x)))[0]
    return -rank if x < 0 else rank


def float_at_rank(rank: int) -> float:
    return math.copysign(struct.unpack("d", struct.pack("q", abs(rank)))[0], rank)
