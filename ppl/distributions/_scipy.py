"""Lets a SciPy distribution stand wherever a `Distribution` does."""

import functools
import math
import sys
from typing import Any, NamedTuple

import numpy as np

from ppl.distributions._base import Distribution, Rng, Support
from ppl.distributions._edges import FAR, edge_at, log_excess, safe_range
from ppl.distributions._elementwise import Elementwise
from ppl.distributions._scipy_vectors import SciPyMultivariate, generator_from
from ppl.distributions._supports import CIRCLE, OTHER
from ppl.errors import ModelError
from ppl.numerics import SCALARS

_CIRCULAR = ("vonmises", "vonmises_line", "wrapcauchy")
# Steps on the integers seldom cross a wider gap between the values of `rv_discrete(values=)`.
_WIDEST_GAP = 8
# Of a tail beyond the `safe_range`: the least that SciPy gives well, and the least that matters.
_LOG_LEAST_MASS, _LOG_HEAVY_MASS = math.log(1e-9), math.log(1e-3)


def adapted(candidate: Any) -> Distribution[Any]:
    """`candidate` itself, or its adapter. Raises `ModelError` for anything else."""
    if isinstance(candidate, Distribution):
        return candidate
    # By duck typing, since importing `scipy.stats` takes about a second.
    kinds = {k.__name__ for k in type(candidate).__mro__ if k.__module__.startswith("scipy.stats")}
    if kinds & {"rv_sample", "rv_histogram"}:  # These have their parameters already.
        candidate = candidate()
    if kinds and hasattr(candidate, "dist") and hasattr(candidate, "ppf"):
        return SciPyUnivariate(candidate)
    if kinds and hasattr(candidate, "icdf"):
        return SciPyRandomVariable(candidate)
    if kinds and not callable(candidate):
        return SciPyMultivariate(candidate)
    is_class = isinstance(candidate, type) and (
        issubclass(candidate, Distribution) or hasattr(candidate, "icdf")
    )
    hint = (
        "call it with its parameters"
        if (kinds and hasattr(candidate, "random_state")) or is_class
        else "subclass ppl.distributions.Distribution for your own"
    )
    raise ModelError(
        f"expected a distribution or a frozen SciPy distribution, got {candidate!r}; {hint}"
    )


@functools.cache
def _has_only_a_sampler(family: Any) -> bool:
    """Then SciPy finds a quantile by a search, which is slow, and for `zipf` fills the memory."""
    modules = family._ppf.__module__, family._rvs.__module__
    is_general = [module == "scipy.stats._distn_infrastructure" for module in modules]
    return is_general == [True, False] and family.__module__.startswith("scipy.")


class _PowerLaw(NamedTuple):
    """A tail whose mass is a power of the distance from `origin`: a finite bound, or else 0."""

    bound: float
    outward: float
    origin: float
    # The mass beyond a distance, and the power, which is negative for an infinite bound.
    log_mass: float
    log_distance: float
    power: float

    def log_beyond(self, distance: float) -> float:
        return self.log_mass + self.power * (math.log(distance) - self.log_distance)

    def log_density(self, x: float) -> float:
        distance = abs(x - self.origin)
        return self.log_beyond(distance) + math.log(abs(self.power)) - math.log(distance)

    def draw(self, rng: Rng) -> float:
        with np.errstate(over="ignore"):
            distance = np.exp(self.log_distance + math.log(rng.uniform()) / self.power)
        return self.origin - math.copysign(1.0, self.power) * self.outward * float(distance)


class SciPyUnivariate(Elementwise):
    """Its parameters are the ends of the support, and then SciPy's.

    Where a tail with some mass reaches what SciPy cannot resolve, it goes on as a power law.
    """

    _has_fractions = False

    def __init__(self, frozen: Any) -> None:
        self._frozen, family = frozen, frozen.dist
        if family.name == "poisson_binom":  # A copy of it has forgotten how to read its vector.
            family = sys.modules["scipy.stats"].poisson_binom
        self._family, self._discrete = family, hasattr(family, "pmf")
        shapes, loc, scale = family._parse_args(*frozen.args, **frozen.kwds)
        # SciPy calls this support endless, as the density goes round and round.
        a, b = (-math.pi, math.pi) if family.name == "vonmises" else (frozen.a, frozen.b)
        a, b, loc, scale = (v if type(v) in SCALARS else np.asarray(v) for v in (a, b, loc, scale))
        ends = a * scale + loc, b * scale + loc
        self._parameters = (*ends, *shapes, loc, *[scale] * (not self._discrete))
        self._shape = np.broadcast_shapes(*map(np.shape, self._parameters))
        if self._discrete:
            self._has_fractions = bool(
                np.any(np.mod(getattr(family, "xk", 0), 1)) or np.any(np.mod(loc, 1))
            )

    def __repr__(self) -> str:
        return f"scipy.stats.{self._family.name}{self._parameters[2:]}"

    @property
    def support(self) -> Support:  # type: ignore[override]
        return Support(self._parameters[0], self._parameters[1], self._discrete)

    @property
    def _sort_for_moves(self) -> int | None:  # type: ignore[override]
        low, high = self._parameters[:2]
        if self._discrete:
            gaps = np.diff(np.ravel(getattr(self._family, "xk", 0)))
            return OTHER if np.any((gaps % 1 > 0) | (gaps > _WIDEST_GAP)) else None
        if np.size(low) * np.size(high) <= 1 or len(np.unique(low)) == len(np.unique(high)) == 1:
            return CIRCLE if getattr(self._family, "name", "") in _CIRCULAR else None
        # Moves know only the outermost bounds, and could not leave or reach an edge within those.
        bottom, top = (np.broadcast_to(x, self._shape) for x in np.vectorize(safe_range)(low, high))
        below = np.where(low > np.min(low), self._call("logcdf", bottom, self._parameters), -np.inf)
        above = np.where(high < np.max(high), self._call("logsf", top, self._parameters), -np.inf)
        return OTHER if np.maximum(below, above).max() > _LOG_HEAVY_MASS else None

    def _call(self, method: str, x: Any, parameters: tuple[Any, ...]) -> Any:
        end = -1 if self._discrete else -2
        own = *self._joined(parameters[2:end]), *parameters[end:]
        with np.errstate(all="ignore"):
            return getattr(self._family, method)(x, *own)

    def _log_density(self, x: Any, *parameters: Any) -> Any:
        density = self._call("logpmf" if self._discrete else "logpdf", x, parameters)
        if np.ndim(density):
            if self._discrete or np.isfinite(density).all():
                return density
            return np.vectorize(self._mended, otypes=[float])(density, x, *parameters)
        return self._mended(float(density), x, *parameters)

    def _mended(self, density: float, x: float, *parameters: float) -> float:
        is_lost = not math.isfinite(density) and parameters[0] < x < parameters[1]
        return tail.log_density(x) if is_lost and (tail := self._tail(x, parameters)) else density

    def _sample(self, rng: Rng, *parameters: float) -> float:
        value = self._variate(rng, parameters)
        if math.isnan(value):
            raise ModelError(f"{self!r} has invalid parameters")
        if self._discrete:
            return int(value) if value.is_integer() and not self._has_fractions else value
        bottom, top = safe_range(*parameters[:2])
        if bottom < value < top:
            return value
        if tail := self._tail(value, parameters):
            value = tail.draw(rng)
        # As for the built-in ones, a draw that has rounded to an edge stays inside the support.
        return max(edge_at(parameters[0], -1.0).last, min(value, edge_at(parameters[1], 1.0).last))

    def _variate(self, rng: Rng, parameters: tuple[float, ...]) -> float:
        family = self._family
        if not _has_only_a_sampler(family.__class__):
            return float(self._call("ppf", rng.uniform(), parameters))
        *shapes, loc, scale = [*parameters[2:], *[1.0] * self._discrete]
        try:  # Unshifted, or `vonmises` would wrap it to a turn around 0.
            value = family.rvs(*self._joined(shapes), random_state=generator_from(rng))
        except ValueError:
            return math.nan
        return float(loc + scale * np.ravel(value)[0])

    def _joined(self, shapes: Any) -> Any:
        """SciPy splits the one vector of `poisson_binom` into many shapes."""
        is_split = self._family.name == "poisson_binom"
        return [np.stack(shapes, axis=-1)] if is_split else shapes

    def _log_tails(self, x: float, *parameters: float) -> tuple[float, float]:
        return self._call("logcdf", x, parameters), self._call("logsf", x, parameters)

    def _excess(self, x: float, *parameters: float) -> float:
        if not parameters[0] <= x <= parameters[1]:  # An angle counts on one turn alone.
            return -math.inf
        if not (tail := self._tail(x, parameters)):
            return 0.0
        edge, own = edge_at(tail.bound, tail.outward), self._log_density(x, *parameters)
        if tail.outward * x < tail.outward * edge.first:
            return tail.log_density(x) - float(own)
        log_mass = tail.log_beyond(FAR if math.isinf(tail.bound) else edge.width)
        return log_excess(log_mass, math.log(edge.width), own)

    def _tail(self, x: float, parameters: tuple[float, ...]) -> _PowerLaw | None:
        """If `x` is too near an edge, and the density there is steep enough to hold some mass."""
        low, high = float(parameters[0]), float(parameters[1])
        bottom, top = safe_range(low, high)
        if self._discrete or bottom <= x <= top or not bottom < top:
            return None
        outward, bound, anchor = (-1.0, low, bottom) if x < bottom else (1.0, high, top)
        origin, sign = (bound, 1) if math.isfinite(bound) else (0.0, -1)
        log_mass = float(self._call("logcdf" if x < bottom else "logsf", anchor, parameters))
        log_distance = math.log(abs(anchor - origin))
        log_power = float(self._call("logpdf", anchor, parameters)) + log_distance - log_mass
        if not (log_mass > _LOG_LEAST_MASS and -700 < log_power < 0):
            return None
        return _PowerLaw(bound, outward, origin, log_mass, log_distance, sign * math.exp(log_power))

    @staticmethod
    def _over_arrays(formula: Any) -> Any:
        return formula


class SciPyRandomVariable(SciPyUnivariate):
    """Such as `scipy.stats.Normal(mu=0, sigma=1)`. Its third parameter is each element's number."""

    def __init__(self, variable: Any) -> None:
        self._frozen = self._family = variable
        self._discrete = any(k.__name__ == "DiscreteDistribution" for k in type(variable).__mro__)
        low, high = variable.support()
        self._shape = np.shape(low)
        self._parameters = low, high, np.arange(np.size(low)).reshape(self._shape)[()]

    def __repr__(self) -> str:
        return repr(self._frozen)

    def _call(self, method: str, x: Any, parameters: tuple[Any, ...]) -> Any:
        with np.errstate(all="ignore"):
            found = getattr(self._frozen, {"ppf": "icdf", "logsf": "logccdf"}.get(method, method))(
                x
            )
        return found if np.ndim(x) else np.ravel(found)[int(parameters[2])]

    def _variate(self, rng: Rng, parameters: tuple[float, ...]) -> float:
        return float(self._call("ppf", rng.uniform(), parameters))


def is_adapter(dist: Any) -> bool:
    """Whether it leaves its work to SciPy."""
    return isinstance(dist, SciPyUnivariate | SciPyMultivariate)
