"""The numbers that leave a compartment in one step of time."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ppl.distributions import _variates
from ppl.distributions._base import Rng, Support
from ppl.distributions._count_masses import log_binomial
from ppl.distributions._parameters import COUNT, NON_NEGATIVE
from ppl.distributions._special import HUGE, LOG_2, is_count, log_complement, log_share
from ppl.distributions._vector_family import VectorFamily
from ppl.numerics import Array


class EulerMultinomial(VectorFamily):
    """How many of `n` leave by each exit within the time `dt`, if the exits have these `rates`.

    Each leaves with probability `1 - exp(-sum(rates) * dt)`, and takes an exit in proportion to its
    rate. Those who stay are not part of the value.
    """

    _event_axes = (0, 1, 0)

    def __init__(self, n: ArrayLike, rates: ArrayLike, dt: ArrayLike) -> None:
        self._parameters = (
            self._check("n", n, COUNT),
            self._check("rates", rates, NON_NEGATIVE, 1),
            self._check("dt", dt, NON_NEGATIVE),
        )
        self._event_shape = np.shape(self._parameters[1])[-1:]
        if not self._event_shape[0]:
            raise self._error("at least one rate")

    @property
    def support(self) -> Support:  # type: ignore[override]
        n = self._parameters[0]
        return Support(0, n[..., None] if np.ndim(n) else n, discrete=True)

    @staticmethod
    def _log_density(x: Array, n: float, rates: Array, dt: float) -> float:
        """From the last exit back, each is a binomial share of those who take it or a later one."""
        last = len(x) - 1
        gone, later = float(x[last]), float(rates[last])
        result = 0.0 if is_count(gone) else -math.inf
        for k in range(last - 1, -1, -1):
            count, rate = float(x[k]), float(rates[k])
            if is_count(count) and result > -math.inf:
                result += log_binomial(count, gone, log_share(rate, later), log_share(later, rate))
            else:
                result = -math.inf
            gone, later = gone + count, min(later + rate, HUGE)
        if result == -math.inf or gone > n:
            return -math.inf
        hazard = later * float(dt)
        return result + log_binomial(gone, float(n) - gone, log_complement(-hazard), -hazard)

    @staticmethod
    def _sample(rng: Rng, n: float, rates: Array, dt: float) -> NDArray[np.int64]:
        last, counts = len(rates) - 1, np.zeros(len(rates), np.int64)
        hazard = _sum_from(rates, 0) * float(dt)
        # The rarer outcome is drawn, since the other's chance may round to 1.
        most_leave = hazard > LOG_2
        rare = math.exp(-hazard) if most_leave else -math.expm1(-hazard)
        count = _variates.binomial(rng, int(n), rare)
        left = int(n) - count if most_leave else count
        for k in range(last):
            rate, later = float(rates[k]), _sum_from(rates, k + 1)
            rare = min(rate, later) / (rate + later) if rate > 0.0 else 0.0
            count = _variates.binomial(rng, left, rare)
            counts[k] = taken = left - count if rate > later else count
            left -= taken
        counts[last] = left
        return counts


def _sum_from(rates: Array, first: int) -> float:
    """Not by subtraction, which would lose a small rate beside a large one."""
    total = 0.0
    for k in range(first, len(rates)):
        total += float(rates[k])
    return min(total, HUGE)
