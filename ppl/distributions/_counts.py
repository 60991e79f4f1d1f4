"""Distributions on the integers. Their supports are SciPy's, and their draws are ints."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppl.distributions import _keyword_forms, _variates
from ppl.distributions._base import Rng, Support
from ppl.distributions._count_masses import binomial_by_odds, drawable, log_negative_binomial
from ppl.distributions._elementwise import Elementwise
from ppl.distributions._keyword_forms import TwoForms
from ppl.distributions._parameters import (
    COUNT,
    INTEGER,
    NON_NEGATIVE,
    POSITIVE,
    POSITIVE_PROBABILITY,
    PROBABILITY,
)
from ppl.distributions._special import (
    LARGE_COUNT,
    LOG_HUGE,
    is_count,
    log,
    log_add,
    log_beta,
    log_complement,
    log_large_binomial,
    log_poisson,
    positive_exp,
    xlog1my,
    xlogy,
)
from ppl.numerics import parameter, special


def _expit(logits: Any) -> Any:
    return parameter(np.exp(-np.logaddexp(0.0, -logits)))


class Bernoulli(TwoForms):
    """1 with probability `p`, else 0. `logits` gives the log odds in place of `p`."""

    support = Support(0, 1, discrete=True)
    _ranges = (PROBABILITY,)

    def __init__(self, p: ArrayLike | None = None, *, logits: ArrayLike | None = None) -> None:
        if logits is None and p is not None:
            self._bind(p)
        else:
            self._require_one_form(p, logits)
            self._take_form(_keyword_forms.Bernoulli(logits))
            self.logits = self._parameters[-1]

    @property
    def p(self) -> Any:
        """The parameter `p`, or what `logits` makes it."""
        given = self._parameters[-1]
        return _expit(given) if self._has_keyword else given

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


class Binomial(TwoForms):
    """The successes in `n` trials. `logits` gives the log odds in place of `p`."""

    _ranges = (COUNT, PROBABILITY)

    def __init__(
        self, n: ArrayLike, p: ArrayLike | None = None, *, logits: ArrayLike | None = None
    ) -> None:
        if logits is None and p is not None:
            self._bind(n, p)
        else:
            self._require_one_form(p, logits)
            self._take_form(_keyword_forms.Binomial(n, logits))
            self.logits = self._parameters[-1]

    @property
    def p(self) -> Any:
        """The parameter `p`, or what `logits` makes it."""
        given = self._parameters[-1]
        return _expit(given) if self._has_keyword else given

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


class Poisson(TwoForms):
    """Mean `rate`, or `exp(log_rate)`."""

    support = Support(0, discrete=True)
    _ranges = (NON_NEGATIVE,)

    def __init__(self, rate: ArrayLike | None = None, *, log_rate: ArrayLike | None = None) -> None:
        if log_rate is None and rate is not None:
            self._bind(rate)
        else:
            self._require_one_form(rate, log_rate)
            self._take_form(_keyword_forms.Poisson(log_rate))
            self.log_rate = self._parameters[-1]

    @property
    def rate(self) -> Any:
        """The parameter `rate`, or what `log_rate` makes it."""
        given = self._parameters[-1]
        return parameter(np.exp(np.minimum(given, LOG_HUGE))) if self._has_keyword else given

    @staticmethod
    def _log_density(x: float, rate: float) -> float:
        return log_poisson(x, rate) if is_count(x) else -math.inf

    @staticmethod
    def _sample(rng: Rng, rate: float) -> int:
        return _variates.poisson(rng, drawable(rate))

    @staticmethod
    def _log_tails(x: float, rate: float) -> tuple[float, float]:
        return log(special.gammaincc(x + 1, rate)), log(special.gammainc(x + 1, rate))


class NegativeBinomial(TwoForms):
    """The failures before the `n`-th success; mean `n * (1 - p) / p`. `n` need not be whole.

    With `mean` in place of `p`, the variance is `mean + mean**2 / n`.
    """

    support = Support(0, discrete=True)
    _ranges = (POSITIVE, POSITIVE_PROBABILITY)

    def __init__(
        self, n: ArrayLike, p: ArrayLike | None = None, *, mean: ArrayLike | None = None
    ) -> None:
        if mean is None and p is not None:
            self._bind(n, p)
        else:
            self._require_one_form(p, mean)
            self._take_form(_keyword_forms.NegativeBinomial(n, mean))
            self.mean = self._parameters[-1]

    @property
    def p(self) -> Any:
        """The parameter `p`, or what `mean` makes it."""
        n, given = self._parameters
        return n / (n + given) if self._has_keyword else given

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
        return _variates.poisson(rng, drawable(rate))

    @staticmethod
    def _log_tails(x: float, n: float, p: float) -> tuple[float, float]:
        return log(special.betainc(n, x + 1, p)), log(special.betaincc(n, x + 1, p))


class BetaBinomial(Elementwise):
    """The successes in `n` trials, whose common chance is drawn from `Beta(a, b)`."""

    _ranges = (COUNT, POSITIVE, POSITIVE)

    def __init__(self, n: ArrayLike, a: ArrayLike, b: ArrayLike) -> None:
        self._bind(n, a, b)

    @property
    def support(self) -> Support:  # type: ignore[override]
        return Support(0, self._parameters[0], discrete=True)

    @staticmethod
    def _log_density(x: float, n: float, a: float, b: float) -> float:
        return _log_beta_binomial(x, n, a, b) if is_count(x) and x <= n else -math.inf

    @staticmethod
    def _sample(rng: Rng, n: float, a: float, b: float) -> int:
        log_odds = _variates.log_gamma(rng, a) - _variates.log_gamma(rng, b)
        return binomial_by_odds(rng, int(n), log_odds)

    @staticmethod
    def _log_tails(x: float, n: float, a: float, b: float) -> tuple[float, float]:
        """They have no closed form. The longer is summed only if it is too small to subtract."""
        is_lower = x < 0.5 * n
        last, own, other = (x, a, b) if is_lower else (n - x - 1.0, b, a)
        short = _log_beta_binomial_up_to(last, n, own, other)
        if short < -0.01:
            long = log_complement(short)
        else:
            long = _log_beta_binomial_up_to(n - last - 1.0, n, other, own)
        return (short, long) if is_lower else (long, short)


def _log_beta_binomial(x: float, n: float, a: float, b: float) -> float:
    """As two negative binomials given their sum, whose terms do not cancel at any size."""
    hits = log_negative_binomial(x, a, n * (a / (a + b)))
    misses = log_negative_binomial(n - x, b, n * (b / (a + b)))
    return hits + misses - log_negative_binomial(n, a + b, n)


def _log_beta_binomial_up_to(last: float, n: float, a: float, b: float) -> float:
    total = term = _log_beta_binomial(0.0, n, a, b)
    for k in range(int(last)):
        term += math.log((n - k) / (k + 1.0)) + math.log(a + k) - math.log(b + (n - k - 1.0))
        total = log_add(total, term)
    return min(total, 0.0)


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
        return 1 + int(drawable(math.log(rng.uniform()) / xlog1my(1.0, p)))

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
