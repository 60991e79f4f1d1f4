"""The built-in distribution that a frozen SciPy one is, where there is one. Both engines use it."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.distributions import _counts as counts
from ppl.distributions import _positive as positive
from ppl.distributions import _real as real
from ppl.distributions._base import Distribution
from ppl.distributions._scipy import adapted
from ppl.distributions._truncated import Truncated
from ppl.errors import ModelError
from ppl.numerics import parameter

# From SciPy's parameters. A `loc` or a `scale` that is not listed must have its default.
_COUNTERPARTS: dict[str, Callable[..., Distribution[Any]]] = {
    "norm": real.Normal,
    "cauchy": real.Cauchy,
    "t": real.StudentT,
    "laplace": real.Laplace,
    "uniform": lambda loc, scale: real.Uniform(loc, loc + scale),
    "beta": real.Beta,
    "truncnorm": lambda a, b, loc, scale: Truncated(
        real.Normal(loc, scale), a * scale + loc, b * scale + loc
    ),
    "lognorm": lambda s, scale: positive.LogNormal(np.log(scale), s),
    "halfnorm": positive.HalfNormal,
    "halfcauchy": positive.HalfCauchy,
    "expon": lambda scale: positive.Exponential(1 / scale),
    "gamma": lambda a, scale: positive.Gamma(a, 1 / scale),
    "chi2": lambda df, scale: positive.Gamma(df / 2, 0.5 / scale),
    "invgamma": positive.InverseGamma,
    "bernoulli": counts.Bernoulli,
    "binom": counts.Binomial,
    "poisson": counts.Poisson,
    "nbinom": counts.NegativeBinomial,
    "geom": counts.Geometric,
    "randint": lambda low, high: counts.DiscreteUniform(low, high - 1),
}
_PARAMETERS = {name: inspect.signature(make).parameters for name, make in _COUNTERPARTS.items()}


def as_distribution(candidate: Any) -> Distribution[Any]:
    """`candidate` itself, its counterpart or its adapter. Raises `ModelError` for anything else."""
    is_scipys = type(candidate).__module__.startswith("scipy.stats")
    if is_scipys and (name := family_name(getattr(candidate, "dist", None))):
        parsed = candidate.dist._parse_args(*candidate.args, **candidate.kwds)
        if arguments := arguments_for(name, parsed, is_default):
            # SciPy takes more, such as an infinite `df`, and has its own errors for the rest.
            errors = ModelError, ArithmeticError, TypeError, ValueError
            with contextlib.suppress(*errors), np.errstate(all="ignore"):
                return counterpart(name, *arguments)
    return adapted(candidate)


def family_name(family: Any) -> str:
    """Its name in `scipy.stats`; empty unless it has a counterpart."""
    name = type(family).__name__.removesuffix("_gen")
    return name if name in _COUNTERPARTS and family.__module__.startswith("scipy.stats.") else ""


def arguments_for(name: str, parsed: Any, is_default: Callable[[Any, int], bool]) -> list[Any]:
    """For `counterpart`, from SciPy's shapes, `loc` and `scale`. Empty if it cannot take those."""
    shapes, loc, scale = parsed
    arguments = list(shapes)
    for key, value, default in ("loc", loc, 0), ("scale", scale, 1):
        if key in _PARAMETERS[name]:
            arguments.append(value)
        elif not is_default(value, default):
            return []
    return arguments


def is_default(value: Any, default: int) -> bool:
    return np.ndim(value) == 0 and bool(value == default)


def counterpart(name: str, *arguments: Any) -> Distribution[Any]:
    return _COUNTERPARTS[name](*map(parameter, arguments))
