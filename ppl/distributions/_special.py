"""Scalar functions that give inf where `math` would raise, in Python as in compiled code."""

import math
import sys

LOG_PI = math.log(math.pi)
LOG_2 = math.log(2.0)
LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
TINY, HUGE = sys.float_info.min, sys.float_info.max
LARGE_COUNT = 1e5
LOG_TINY, LOG_HUGE = math.log(TINY), math.log(HUGE)


def log(x: float) -> float:
    return math.log(x) if x > 0.0 else -math.inf


def exp(x: float) -> float:
    return math.inf if x > LOG_HUGE else math.exp(x)


def times_log(x: float, log_y: float) -> float:
    """x * log_y, which is 0 for x = 0."""
    return 0.0 if x == 0.0 else x * log_y


def log_expit(x: float) -> float:
    """One test decides both terms, so that the slope at 0 is right, as with `abs` it is not."""
    return (0.0 if x > 0.0 else x) - math.log1p(math.exp(-x if x > 0.0 else x))


def log_share(a: float, b: float) -> float:
    """log(a / (a + b)), for two numbers that are not negative; -inf if `a` is 0."""
    if b < 1e300 * a:
        return -math.log1p(b / a)
    return math.log(a) - math.log(b) if a > 0.0 else -math.inf


def xlogy(x: float, y: float) -> float:
    """x * log(y), which is 0 for x = 0."""
    return 0.0 if x == 0.0 else x * log(y)


def xlog1my(x: float, y: float) -> float:
    """x * log(1 - y), which is 0 for x = 0."""
    if x == 0.0:
        return 0.0
    return x * (math.log1p(-y) if y < 1.0 else -math.inf)


def log1p_square(z: float) -> float:
    """log(1 + z**2), also where the square overflows."""
    return math.log1p(z * z) if abs(z) < 1e150 else 2.0 * math.log(abs(z))


def log_gamma_ratio(a: float, b: float) -> float:
    """lgamma(a + b) - lgamma(a). By Stirling's series for large `a`, where the two cancel."""
    if a < LARGE_COUNT:
        return math.lgamma(a + b) - math.lgamma(a)
    return (a - 0.5) * math.log1p(b / a) + b * (math.log(a + b) - 1.0) - b / (a + b) / (12.0 * a)


def log_beta(a: float, b: float) -> float:
    return math.lgamma(min(a, b)) - log_gamma_ratio(max(a, b), min(a, b))


def log_poisson(x: float, rate: float) -> float:
    """log(rate**x * exp(-rate) / x!). For large `x` the terms cancel, so they are regrouped."""
    if x < LARGE_COUNT:
        return xlogy(x, rate) - rate - math.lgamma(x + 1.0)
    return log_large_poisson(x, rate)


def log_large_poisson(x: float, rate: float) -> float:
    if not 0.5 * x < rate < 2.0 * x:
        return xlogy(x, rate) - rate - math.lgamma(x + 1.0)
    deviance = x * math.log1p((x - rate) / rate) - (x - rate)
    return -deviance - 0.5 * math.log(x) - LOG_SQRT_2PI - 1.0 / (12.0 * x)


def log_large_binomial(hits: float, misses: float, p: float) -> float:
    """The binomial mass, where both counts are so large that the usual terms cancel."""
    n = hits + misses
    return log_poisson(hits, n * p) + log_poisson(misses, n * (1.0 - p)) - log_poisson(n, n)


def positive_exp(x: float) -> float:
    """exp(x), kept finite and above 0, so that a draw never leaves an open support."""
    return math.exp(min(max(x, LOG_TINY), LOG_HUGE))


def is_count(x: float) -> bool:
    return x >= 0.0 and x % 1.0 == 0.0


def log_complement(log_p: float) -> float:
    """log(1 - p) from log(p)."""
    return log(-math.expm1(log_p)) if log_p > -LOG_2 else math.log1p(-math.exp(log_p))


def log_add(a: float, b: float) -> float:
    """log(exp(a) + exp(b)), for two finite numbers."""
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))
