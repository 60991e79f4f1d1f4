"""Distributions on the integers. Their supports are SciPy's, and their draws are ints."""

import math

from numpy.typing import ArrayLike

from ppl.distributions import _variates
from ppl.distributions._base import Rng, Support
from ppl.distributions._elementwise import Elementwise
from ppl.distributions._parameters import (
    COUNT,
    INTEGER,
    LARGEST_COUNT,
    NON_NEGATIVE,
    POSITIVE,
    POSITIVE_PROBABILITY,
    PROBABILITY,
)
from ppl.distributions._special import (
    LARGE_COUNT,
    is_count,
    log,
    log_beta,
    log_complement,
    log_large_binomial,
    log_poisson,
    positive_exp,
    xlog1my,
    xlogy,
)
from ppl.errors import ModelError
from ppl.numerics import special


def _drawable(size: float) -> float:
    if size > LARGEST_COUNT:
        raise ModelError("cannot draw a count beyond 2**53")
    return size


class Bernoulli(Elementwise):
    """1 with probability `p`, else 0."""

    support = Support(0, 1, discrete=True)
    _ranges = (PROBABILITY,)

    def __init__(self, p: ArrayLike) -> None:
        self._bind(p)

    @staticmethod
    def _log_density(x: float, p: float) -> float:
        if x == 1.0:
            return log(p)
        return xlog1my(1.0, p) if x == 0.0 else -math.inf

    @staticmethod
    def _sample(rng: Rng, p: float) -> int:
        return 1 if rng.uniform() < p else 0

    @staticmethod
    def _log_tails(x: float, p: float) -> tuple[float, float]:
        return xlog1my(1.0, p), log(p)


class Binomial(Elementwise):
    """The successes in `n` trials."""

    _ranges = (COUNT, PROBABILITY)

    def __init__(self, n: ArrayLike, p: ArrayLike) -> None:
        self._bind(n, p)

    @property
    def support(self) -> Support:  # type: ignore[override]
        return Support(0, self._parameters[0], discrete=True)

    @staticmethod
    def _log_density(x: float, n: float, p: float) -> float:
        if not is_count(x) or x > n:
            return -math.inf
        if min(x, n - x) >= LARGE_COUNT:
            return log_large_binomial(x, n - x, p)
        ways = -math.log1p(n) - log_beta(n - x + 1.0, x + 1.0) if 0.0 < x < n else 0.0
        return ways + xlogy(x, p) + xlog1my(n - x, p)

    @staticmethod
    def _sample(rng: Rng, n: float, p: float) -> int:
        return _variates.binomial(rng, int(n), p)

    @staticmethod
    def _log_tails(x: float, n: float, p: float) -> tuple[float, float]:
        return log(special.betaincc(x + 1, n - x, p)), log(special.betainc(x + 1, n - x, p))


class Poisson(Elementwise):
    """Mean `rate`."""

    support = Support(0, discrete=True)
    _ranges = (NON_NEGATIVE,)

    def __init__(self, rate: ArrayLike) -> None:
        self._bind(rate)

    @staticmethod
    def _log_density(x: float, rate: float) -> float:
        return log_poisson(x, rate) if is_count(x) else -math.inf

    @staticmethod
    def _sample(rng: Rng, rate: float) -> int:
        return _variates.poisson(rng, _drawable(rate))

    @staticmethod
    def _log_tails(x: float, rate: float) -> tuple[float, float]:
        return log(special.gammaincc(x + 1, rate)), log(special.gammainc(x + 1, rate))


class NegativeBinomial(Elementwise):
    """The failures before the `n`-th success; mean `n * (1 - p) / p`. `n` need not be whole."""

    support = Support(0, discrete=True)
    _ranges = (POSITIVE, POSITIVE_PROBABILITY)

    def __init__(self, n: ArrayLike, p: ArrayLike) -> None:
        self._bind(n, p)

    @staticmethod
    def _log_density(x: float, n: float, p: float) -> float:
        if not is_count(x):
            return -math.inf
        if min(x, n) >= LARGE_COUNT:
            return log_large_binomial(n, x, p) - math.log1p(x / n)
        ways = -math.log(x) - log_beta(n, x) if x > 0.0 else 0.0
        return ways + n * math.log(p) + xlog1my(x, p)

    @staticmethod
    def _sample(rng: Rng, n: float, p: float) -> int:
        rate = positive_exp(_variates.log_gamma(rng, n)) * (1.0 - p) / p
        return _variates.poisson(rng, _drawable(rate))

    @staticmethod
    def _log_tails(x: float, n: float, p: float) -> tuple[float, float]:
        return log(special.betainc(n, x + 1, p)), log(special.betaincc(n, x + 1, p))


class Geometric(Elementwise):
    """The trials up to and including the first success: 1, 2, ..."""

    support = Support(1, discrete=True)
    _ranges = (POSITIVE_PROBABILITY,)

    def __init__(self, p: ArrayLike) -> None:
        self._bind(p)

    @staticmethod
    def _log_density(x: float, p: float) -> float:
        return math.log(p) + xlog1my(x - 1.0, p) if is_count(x - 1.0) else -math.inf

    @staticmethod
    def _sample(rng: Rng, p: float) -> int:
        return 1 + int(_drawable(math.log(rng.uniform()) / xlog1my(1.0, p)))

    @staticmethod
    def _log_tails(x: float, p: float) -> tuple[float, float]:
        return log_complement(xlog1my(x, p)), xlog1my(x, p)


class DiscreteUniform(Elementwise):
    """Each integer from `low` to `high`, both included, with equal probability."""

    _ranges = (INTEGER, INTEGER)
    _is_interval = True

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        self._bind(low, high)

    @property
    def support(self) -> Support:  # type: ignore[override]
        low, high = self._parameters
        return Support(low, high, discrete=True)

    @staticmethod
    def _log_density(x: float, low: float, high: float) -> float:
        return -math.log1p(high - low) if low <= x <= high and x % 1.0 == 0.0 else -math.inf

    @staticmethod
    def _sample(rng: Rng, low: float, high: float) -> int:
        return min(int(low) + int((high - low + 1.0) * rng.uniform()), int(high))

    @staticmethod
    def _log_tails(x: float, low: float, high: float) -> tuple[float, float]:
        return log((x - low + 1) / (high - low + 1)), log((high - x) / (high - low + 1))
