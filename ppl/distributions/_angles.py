"""Distributions on the circle."""

import math

from numpy.typing import ArrayLike

from ppl.distributions._base import Rng, Support
from ppl.distributions._elementwise import Elementwise
from ppl.distributions._parameters import FINITE, NON_NEGATIVE
from ppl.distributions._special import LOG_SQRT_2PI
from ppl.distributions._supports import CIRCLE

# Where the two series for the Bessel function meet, and the terms that each needs there.
_LARGE_CONCENTRATION, _POWER_TERMS, _ASYMPTOTIC_TERMS = 20.0, 34, 20


class VonMises(Elementwise):
    """An angle in radians, with density proportional to `exp(concentration * cos(x - loc))`.

    A draw lies between -pi and pi. `loc` and an observed angle may be on any turn.
    """

    support = Support(-math.pi, math.pi)
    _ranges = (FINITE, NON_NEGATIVE)
    _sort_for_moves = CIRCLE
    _has_tails = False

    def __init__(self, loc: ArrayLike, concentration: ArrayLike) -> None:
        self._bind(loc, concentration)

    @staticmethod
    def _log_density(x: float, loc: float, concentration: float) -> float:
        half = math.sin(0.5 * x - 0.5 * loc)  # Near `loc`, the cosine would round to 1.
        return -2.0 * half * half * concentration - _log_normaliser(concentration)

    @staticmethod
    def _sample(rng: Rng, loc: float, concentration: float) -> float:
        """By Best and Fisher (1979), in half angles, so that it holds at any concentration."""
        least = 0.5 + 0.25 / (math.hypot(0.5, concentration) + concentration)
        width = math.sqrt(0.5 * least) / math.sqrt(0.5 * least + concentration)
        while True:
            tangent = width * math.tan(math.pi * (rng.uniform() - 0.5))
            ratio = least + 2.0 * tangent * tangent / (1.0 + tangent * tangent) * concentration
            if rng.uniform() < ratio * math.exp(1.0 - ratio):
                break
        angle = loc + 2.0 * math.atan(tangent)
        return angle if abs(angle) <= math.pi else math.atan2(math.sin(angle), math.cos(angle))

    @staticmethod
    def _gradient(x: float, loc: float, concentration: float) -> float:
        return concentration * math.sin(loc - x)

    def _excess(self, x: float, loc: float, concentration: float) -> float:
        """A drawn angle counts on one turn alone."""
        return 0.0 if abs(x) <= math.pi else -math.inf


def _log_normaliser(concentration: float) -> float:
    """log(2 pi I0(c)) - c."""
    series = 1.0
    if concentration < _LARGE_CONCENTRATION:
        square = 0.25 * concentration * concentration
        for k in range(_POWER_TERMS, 0, -1):
            series = 1.0 + series * square * (1.0 / (k * k))
        return math.log(series) - concentration + 2.0 * LOG_SQRT_2PI
    inverse = 0.5 / concentration
    for k in range(_ASYMPTOTIC_TERMS, 0, -1):
        series = 1.0 + series * inverse * ((k - 0.5) * (k - 0.5) / k)
    return math.log(series) - 0.5 * math.log(concentration) + LOG_SQRT_2PI
