"""The families of `_counts.py` as a keyword gives them, as in `Bernoulli(logits=)`.

Each lends its formulas to an instance of the public class, whose name it has for its errors.
"""

import math
from typing import Any

from numpy.typing import ArrayLike

from ppl.distributions import _variates
from ppl.distributions._base import Rng
from ppl.distributions._count_masses import (
    binomial_by_odds,
    drawable,
    log_binomial,
    log_negative_binomial,
)
from ppl.distributions._elementwise import Elementwise
from ppl.distributions._parameters import COUNT, EXTENDED_REAL, LOGARITHM, NON_NEGATIVE, POSITIVE
from ppl.distributions._special import (
    LARGE_COUNT,
    LOG_HUGE,
    LOG_TINY,
    exp,
    is_count,
    log,
    log_expit,
    log_large_poisson,
    positive_exp,
    times_log,
)
from ppl.numerics import special


class TwoForms(Elementwise):
    """A family whose last parameter may be given on another scale, by keyword."""

    def _take_form(self, form: Any) -> None:
        """The instance's own formulas hide those of its class, which so stay as quick."""
        self._parameters, self._shape, self._has_keyword = form._parameters, form._shape, True
        self._log_density, self._sample = form._log_density, form._sample
        self._log_tails = form._log_tails


class Bernoulli(Elementwise):
    _ranges = (EXTENDED_REAL,)

    def __init__(self, logits: Any) -> None:
        self._bind(logits)

    @staticmethod
    def _log_density(x: float, logits: float) -> float:
        return log_expit(logits if x == 1.0 else -logits) if x == 1.0 or x == 0.0 else -math.inf

    @staticmethod
    def _sample(rng: Rng, logits: float) -> int:
        return 1 if rng.uniform() * (1.0 + exp(-logits)) < 1.0 else 0

    @staticmethod
    def _log_tails(x: float, logits: float) -> tuple[float, float]:
        return log_expit(-logits), log_expit(logits)


class Binomial(Elementwise):
    _ranges = (COUNT, EXTENDED_REAL)

    def __init__(self, n: ArrayLike, logits: Any) -> None:
        self._bind(n, logits)

    @staticmethod
    def _log_density(x: float, n: float, logits: float) -> float:
        if not is_count(x) or x > n:
            return -math.inf
        return log_binomial(x, n - x, log_expit(logits), log_expit(-logits))

    @staticmethod
    def _sample(rng: Rng, n: float, logits: float) -> int:
        return binomial_by_odds(rng, int(n), logits)

    @staticmethod
    def _log_tails(x: float, n: float, logits: float) -> tuple[float, float]:
        return _beta_tails(x + 1.0, n - x, logits)


class Poisson(Elementwise):
    _ranges = (LOGARITHM,)

    def __init__(self, log_rate: Any) -> None:
        self._bind(log_rate)

    @staticmethod
    def _log_density(x: float, log_rate: float) -> float:
        if not is_count(x) or log_rate > LOG_HUGE:
            return -math.inf
        if x >= LARGE_COUNT and log_rate > LOG_TINY:
            return log_large_poisson(x, math.exp(log_rate))
        return times_log(x, log_rate) - math.exp(log_rate) - math.lgamma(x + 1.0)

    @staticmethod
    def _sample(rng: Rng, log_rate: float) -> int:
        return _variates.poisson(rng, drawable(exp(log_rate)))

    @staticmethod
    def _log_tails(x: float, log_rate: float) -> tuple[float, float]:
        if log_rate < LOG_TINY:  # The next count has all of the upper tail.
            return 0.0, (x + 1.0) * log_rate - math.lgamma(x + 2.0)
        rate = exp(log_rate)
        return log(special.gammaincc(x + 1, rate)), log(special.gammainc(x + 1, rate))


class NegativeBinomial(Elementwise):
    _ranges = (POSITIVE, NON_NEGATIVE)

    def __init__(self, n: ArrayLike, mean: Any) -> None:
        self._bind(n, mean)

    @staticmethod
    def _log_density(x: float, n: float, mean: float) -> float:
        return log_negative_binomial(x, n, mean) if is_count(x) else -math.inf

    @staticmethod
    def _sample(rng: Rng, n: float, mean: float) -> int:
        rate = positive_exp(_variates.log_gamma(rng, n) - math.log(n)) * mean
        return _variates.poisson(rng, drawable(rate))

    @staticmethod
    def _log_tails(x: float, n: float, mean: float) -> tuple[float, float]:
        return _beta_tails(x + 1.0, n, log(mean) - math.log(n))


def _beta_tails(a: float, b: float, log_odds: float) -> tuple[float, float]:
    """The log masses of `Beta(a, b)` above and below a point, from its smaller side."""
    rare = math.exp(log_expit(-abs(log_odds)))
    if log_odds > 0.0:
        return log(special.betainc(b, a, rare)), log(special.betaincc(b, a, rare))
    return log(special.betaincc(a, b, rare)), log(special.betainc(a, b, rare))
