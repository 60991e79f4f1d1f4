"""Draws with a location and a scale. The position of one that is not *centred* is its noise.

Either way the density is taken from the noise, which keeps its digits when the scale is tiny.
"""

import math
from typing import Any

import numpy as np

from ppl.compiler._forms.loops import total
from ppl.distributions import (
    LOG_SQRT_2PI,
    Cauchy,
    Laplace,
    LogNormal,
    MultivariateNormal,
    Normal,
    StudentT,
    log,
)
from ppl.numerics import each

# Their last two parameters are the location and the scale.
FAMILIES = Cauchy, Laplace, LogNormal, Normal, StudentT


def constrain(dist: Any, z: Any, is_centred: bool) -> tuple[Any, float]:
    """The value, and the log density of the position."""
    if isinstance(dist, MultivariateNormal):
        return _vector(dist._parameters[0], dist._factor, z, is_centred)

    def one(position: Any, *parameters: Any) -> tuple[float, float]:
        own, loc, scale = float(position), float(parameters[-2]), float(parameters[-1])
        noise = (own - loc) / scale if is_centred else own
        x = own if is_centred else loc + scale * own
        family: Any = Normal if isinstance(dist, LogNormal) else dist
        standard = family._log_density(noise, *map(float, parameters[:-2]), 0.0, 1.0)
        log_density = standard - (log(scale) if is_centred else 0.0)
        return math.exp(x) if isinstance(dist, LogNormal) else x, log_density

    value, terms = each(one, z, *dist._parameters)
    return value, float(total(float, terms))


def unconstrain(dist: Any, x: Any, is_centred: bool) -> Any:
    if isinstance(dist, MultivariateNormal):
        return _vector_position(dist._parameters[0], dist._factor, x, is_centred)

    def one(value: Any, loc: Any, scale: Any) -> float:
        own = math.log(value) if isinstance(dist, LogNormal) else float(value)
        return own if is_centred else float((own - loc) / scale) if scale > 0.0 else 0.0

    return each(one, x, *dist._parameters[-2:])


def _vector(mean: Any, factor: Any, z: Any, is_centred: bool) -> tuple[Any, float]:
    x, noise, log_density = np.empty(len(z)), np.empty(len(z)), 0.0
    for i in range(len(z)):
        loc, scale = float(mean[i]), float(factor[i, i])
        for k in range(i):
            loc += factor[i, k] * noise[k]
        noise[i] = own = (z[i] - loc) / scale if is_centred else z[i]
        x[i] = z[i] if is_centred else loc + scale * z[i]
        log_density -= 0.5 * own * own + LOG_SQRT_2PI + (log(scale) if is_centred else 0.0)
    return x, log_density


def _vector_position(mean: Any, factor: Any, x: Any, is_centred: bool) -> Any:
    z = np.empty(len(x))
    for i in range(len(x)):
        rest = float(x[i] - mean[i])
        for k in range(i):
            rest -= factor[i, k] * z[k]
        z[i] = x[i] if is_centred else rest / factor[i, i] if factor[i, i] > 0.0 else 0.0
    return z
