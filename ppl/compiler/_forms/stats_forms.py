"""The methods of the families in `scipy.stats` that have a built-in counterpart.

The formulas are SciPy's own, since a difference of two values of `cdf` shows their last digits.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy
from scipy import special as sp

from ppl.distributions import LOG_SQRT_2PI, Normal, Truncated
from ppl.numerics import compiled_form_of, each, pure, refuse

Formula = Callable[..., Any]
_INF, _PI, _LOG_2 = math.inf, math.pi, math.log(2)


def _from_0(*shapes: Any) -> tuple[float, float]:
    return 0, _INF


def _are_positive(*shapes: float) -> bool:
    return all(shape > 0 for shape in shapes)


def _is_probability(p: float) -> bool:
    return 0 <= p <= 1


def _log_normal_mass(low: Any, high: Any) -> Any:
    """From the left tail, where floats are finest."""
    low, high = (-high, -low) if low > 0 else (low, high)
    if high > 0:
        return np.log1p(-sp.ndtr(low) - sp.ndtr(-high))
    return sp.log_ndtr(high) + np.log1p(-np.exp(sp.log_ndtr(low) - sp.log_ndtr(high)))


def _log_share(z: Any, end: Any, other: Any) -> Any:
    """Of a truncated normal's mass, that between `z` and one end."""
    whole = _log_normal_mass(min(end, other), max(end, other))
    own = _log_normal_mass(min(z, end), max(z, end)) - whole
    if own < -0.1:
        return own
    return np.log1p(-np.exp(_log_normal_mass(min(z, other), max(z, other)) - whole))


class Family(NamedTuple):
    """Functions of the shapes, most after a value within the support at `loc=0` and `scale=1`."""

    logpdf: Formula
    cdf: Formula | None = None
    sf: Formula | None = None
    ppf: Formula | None = None
    # Where these reach further into the tail than the two above.
    logcdf: Formula | None = None
    logsf: Formula | None = None
    support: Formula = lambda *shapes: (-_INF, _INF)
    is_valid: Formula = _are_positive
    is_discrete: bool = False


FAMILIES = {
    "norm": Family(
        lambda z: -0.5 * z * z - LOG_SQRT_2PI,
        sp.ndtr,
        lambda z: sp.ndtr(-z),
        sp.ndtri,
        sp.log_ndtr,
        lambda z: sp.log_ndtr(-z),
    ),
    "cauchy": Family(
        lambda z: -np.log(_PI) - 2 * np.log(np.hypot(1.0, z)),
        lambda z: np.atan2(1.0, -z) / _PI,
        lambda z: np.atan2(1.0, z) / _PI,
    ),
    "t": Family(
        lambda z, df: (
            np.log(sp.poch(df / 2, 0.5) / np.sqrt(df * _PI)) - (df + 1) / 2 * np.log1p(z * z / df)
            if df < _INF
            else -0.5 * z * z - LOG_SQRT_2PI
        ),
        lambda z, df: sp.stdtr(df, z),
        lambda z, df: sp.stdtr(df, -z),
        lambda q, df: sp.stdtrit(df, q),
    ),
    "laplace": Family(
        lambda z: np.log(0.5 * np.exp(-abs(z))),
        lambda z: 1 - 0.5 * np.exp(-z) if z > 0 else 0.5 * np.exp(z),
        lambda z: 1 - 0.5 * np.exp(z) if z < 0 else 0.5 * np.exp(-z),
        lambda q: -np.log(2 * (1 - q)) if q > 0.5 else np.log(2 * q),
    ),
    "uniform": Family(
        lambda z: 0.0, lambda z: z, lambda z: 1 - z, lambda q: q, support=lambda: (0, 1)
    ),
    "beta": Family(
        lambda z, a, b: sp.xlog1py(b - 1, -z) + sp.xlogy(a - 1, z) - sp.betaln(a, b),
        lambda z, a, b: sp.betainc(a, b, z),
        lambda z, a, b: sp.betaincc(a, b, z),
        lambda q, a, b: sp.betaincinv(a, b, q),
        support=lambda a, b: (0, 1),
    ),
    "truncnorm": Family(
        lambda z, a, b: Truncated(Normal(0.0, 1.0), a, b).log_prob(z),
        lambda z, a, b: np.exp(_log_share(z, a, b)),
        lambda z, a, b: np.exp(_log_share(z, b, a)),
        logcdf=_log_share,
        logsf=lambda z, a, b: _log_share(z, b, a),
        support=lambda a, b: (a, b),
        is_valid=lambda a, b: a < b,
    ),
    "lognorm": Family(
        lambda z, s: -0.5 * (np.log(z) / s) ** 2 - np.log(s * z) - LOG_SQRT_2PI if z else -_INF,
        lambda z, s: sp.ndtr(np.log(z) / s),
        lambda z, s: sp.ndtr(-np.log(z) / s),
        lambda q, s: np.exp(s * sp.ndtri(q)),
        lambda z, s: sp.log_ndtr(np.log(z) / s),
        lambda z, s: sp.log_ndtr(-np.log(z) / s),
        support=_from_0,
    ),
    "halfnorm": Family(
        lambda z: _LOG_2 - 0.5 * z * z - LOG_SQRT_2PI,
        lambda z: sp.erf(z / np.sqrt(2)),
        lambda z: 2 * sp.ndtr(-z),
        lambda q: sp.ndtri((1 + q) / 2),
        support=_from_0,
    ),
    "halfcauchy": Family(
        lambda z: np.log(2 / _PI) - np.log1p(z * z),
        lambda z: 2 / _PI * np.atan(z),
        lambda z: 2 / _PI * np.atan2(1.0, z),
        lambda q: np.tan(_PI / 2 * q),
        support=_from_0,
    ),
    "expon": Family(
        lambda z: -z,
        lambda z: -sp.expm1(-z),
        lambda z: np.exp(-z),
        lambda q: -sp.log1p(-q),
        logsf=lambda z: -z,
        support=_from_0,
    ),
    "gamma": Family(
        lambda z, a: sp.xlogy(a - 1, z) - z - sp.gammaln(a),
        lambda z, a: sp.gammainc(a, z),
        lambda z, a: sp.gammaincc(a, z),
        lambda q, a: sp.gammaincinv(a, q),
        support=_from_0,
    ),
    "chi2": Family(
        lambda z, df: sp.xlogy(df / 2 - 1, z) - z / 2 - sp.gammaln(df / 2) - _LOG_2 * df / 2,
        lambda z, df: sp.chdtr(df, z),
        lambda z, df: sp.chdtrc(df, z),
        lambda q, df: 2 * sp.gammaincinv(df / 2, q),
        support=_from_0,
    ),
    "invgamma": Family(
        lambda z, a: -(a + 1) * np.log(z) - sp.gammaln(a) - 1 / z if z else -_INF,
        lambda z, a: sp.gammaincc(a, 1 / z),
        lambda z, a: sp.gammainc(a, 1 / z),
        lambda q, a: 1 / sp.gammainccinv(a, q),
        support=_from_0,
    ),
    "bernoulli": Family(
        lambda k, p: np.log(p) if k else np.log1p(-p),
        lambda k, p: 1 - p,
        lambda k, p: p,
        support=lambda p: (0, 1),
        is_valid=_is_probability,
        is_discrete=True,
    ),
    "binom": Family(
        lambda k, n, p: (
            sp.gammaln(n + 1)
            - (sp.gammaln(k + 1) + sp.gammaln(n - k + 1))
            + sp.xlogy(k, p)
            + sp.xlog1py(n - k, -p)
        ),
        lambda k, n, p: sp.betaincc(k + 1, n - k, p),
        lambda k, n, p: sp.betainc(k + 1, n - k, p),
        support=lambda n, p: (0, n),
        is_valid=lambda n, p: n >= 0 and n % 1 == 0 and _is_probability(p),
        is_discrete=True,
    ),
    "poisson": Family(
        lambda k, mu: sp.xlogy(k, mu) - sp.gammaln(k + 1) - mu,
        sp.pdtr,
        sp.pdtrc,
        support=_from_0,
        is_valid=lambda mu: mu >= 0,
        is_discrete=True,
    ),
    "nbinom": Family(
        lambda k, n, p: (
            (sp.gammaln(n + k) - sp.gammaln(k + 1) - sp.gammaln(n) + n * np.log(p))
            + sp.xlog1py(k, -p)
        ),
        lambda k, n, p: sp.betainc(n, k + 1, p),
        lambda k, n, p: sp.betaincc(n, k + 1, p),
        support=_from_0,
        is_valid=lambda n, p: n > 0 and 0 < p <= 1,
        is_discrete=True,
    ),
    "geom": Family(
        lambda k, p: sp.xlog1py(k - 1, -p) + np.log(p),
        lambda k, p: -np.expm1(k * np.log1p(-p)),
        lambda k, p: np.exp(k * np.log1p(-p)),
        logsf=lambda k, p: k * np.log1p(-p),
        support=lambda p: (1, _INF),
        is_valid=lambda p: 0 < p <= 1,
        is_discrete=True,
    ),
    "randint": Family(
        lambda k, low, high: -np.log(high - low),
        lambda k, low, high: (k - low + 1) / (high - low),
        lambda k, low, high: 1 - (k - low + 1) / (high - low),
        support=lambda low, high: (low, np.subtract(high, 1)),
        is_valid=lambda low, high: low < high and low % 1 == 0 and high % 1 == 0,
        is_discrete=True,
    ),
}


@pure
def evaluate(name: str, method: str, x: Any, loc: Any, scale: Any, *shapes: Any) -> Any:
    scales = () if FAMILIES[name].is_discrete else (scale,)
    return getattr(getattr(scipy.stats, name), method)(x, *shapes, loc, *scales)


@compiled_form_of(evaluate)
def _evaluate(name: str, method: str, *arguments: Any) -> Any:
    family: Any = FAMILIES[name]
    is_density = method.endswith(("pdf", "pmf"))
    if not is_density and getattr(family, method.removeprefix("log")) is None:
        refuse("this method of a SciPy distribution has no compiled form")

    def one(x: Any, loc: Any, scale: Any, *shapes: Any) -> Any:
        z, (low, high) = (x - loc) / scale, family.support(*shapes)
        if not (scale > 0 and family.is_valid(*shapes)):
            return math.nan
        if method == "ppf":
            z = family.ppf(x, *shapes) if 0 < x < 1 else low if x == 0 else high
            return z * scale + loc if 0 <= x <= 1 else math.nan
        if z != z:
            return math.nan
        if is_density:
            is_inside = low <= z <= high and (not family.is_discrete or np.floor(z) == z)
            density = family.logpdf(z, *shapes) - np.log(scale) if is_inside else -_INF
            return density if method.startswith("log") else np.exp(density)
        if z < high and (low <= z if family.is_discrete else low < z):
            return _tail(family, method, np.floor(z) if family.is_discrete else z, *shapes)
        mass = float(z < high if method.endswith("sf") else z >= high)
        return np.log(mass) if method.startswith("log") else mass

    return each(lambda *items: np.float64(one(*map(np.float64, items))), *arguments)


def _tail(family: Any, method: str, *arguments: Any) -> Any:
    if getattr(family, method) is not None:
        return getattr(family, method)(*arguments)
    own, other = (family.sf, family.cdf) if method == "logsf" else (family.cdf, family.sf)
    mass = own(*arguments)
    return np.log(mass) if mass < 0.5 else np.log1p(-other(*arguments))
