"""Lets a frozen SciPy distribution stand wherever a `Distribution` does."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.distributions._base import Distribution, Rng, Support
from ppl.distributions._elementwise import Elementwise
from ppl.distributions._special import HUGE, TINY
from ppl.errors import ModelError
from ppl.numerics import Array


def as_distribution(candidate: Any) -> Distribution[Any]:
    """`candidate` itself, or its adapter. Raises `ModelError` for anything else."""
    if isinstance(candidate, Distribution):
        return candidate
    # By duck typing, since importing `scipy.stats` takes about a second.
    from_scipy = any(kind.__module__.startswith("scipy.stats") for kind in type(candidate).__mro__)
    if from_scipy and hasattr(candidate, "dist") and hasattr(candidate, "ppf"):
        return SciPyUnivariate(candidate)
    if from_scipy and hasattr(candidate, "rvs") and not callable(candidate):
        return SciPyMultivariate(candidate)
    if from_scipy and hasattr(candidate, "icdf"):
        raise ModelError(
            f"use a frozen SciPy distribution, such as scipy.stats.norm(0, 1), not {candidate!r}"
        )
    uncalled = from_scipy or (isinstance(candidate, type) and issubclass(candidate, Distribution))
    hint = (
        "call it with its parameters"
        if uncalled
        else "subclass ppl.distributions.Distribution for your own"
    )
    raise ModelError(
        f"expected a distribution or a frozen SciPy distribution, got {candidate!r}; {hint}"
    )


def _log_density_of(source: Any) -> Any:
    return source.logpmf if hasattr(source, "logpmf") else source.logpdf


class SciPyUnivariate(Elementwise):
    def __init__(self, frozen: Any) -> None:
        self._frozen, self._keywords = frozen, tuple(frozen.kwds)
        self._names, self._parameters = (), (*frozen.args, *frozen.kwds.values())
        self._shape = np.broadcast_shapes(*map(np.shape, self._parameters))

    def __repr__(self) -> str:
        return f"scipy.stats.{self._frozen.dist.name}{self._parameters}"

    @property
    def support(self) -> Support:  # type: ignore[override]
        low, high = self._frozen.support()
        return Support(low, high, discrete=hasattr(self._frozen.dist, "pmf"))

    def _call(self, method: Callable[..., Any], x: Any, parameters: tuple[Any, ...]) -> Any:
        split = len(parameters) - len(self._keywords)
        keywords = dict(zip(self._keywords, parameters[split:], strict=True))
        with np.errstate(all="ignore"):
            return method(x, *parameters[:split], **keywords)

    def _log_density(self, x: Any, *parameters: Any) -> Any:
        density = self._call(_log_density_of(self._frozen.dist), x, parameters)
        return density if np.ndim(density) else float(density)

    def _sample(self, rng: Rng, *parameters: float) -> float:
        value = float(self._call(self._frozen.dist.ppf, rng.uniform(), parameters))
        if math.isnan(value):
            raise ModelError(f"{self!r} has invalid parameters")
        if hasattr(self._frozen.dist, "pmf"):
            has_fractions = np.any(np.mod(getattr(self._frozen.dist, "xk", 0), 1))
            return int(value) if value.is_integer() and not has_fractions else value
        # As for the built-in ones, a draw that has rounded to 0 or inf stays inside the support.
        return max(-HUGE, min(value, HUGE)) if value or np.any(self.support.low) else TINY

    def _log_tails(self, x: float, *parameters: float) -> tuple[float, float]:
        family = self._frozen.dist
        return self._call(family.logcdf, x, parameters), self._call(family.logsf, x, parameters)

    @staticmethod
    def _over_arrays(formula: Any) -> Any:
        return formula


class SciPyMultivariate(Distribution[Any]):
    def __init__(self, frozen: Any) -> None:
        self.frozen = frozen

    def log_prob(self, x: Any) -> float:
        size = getattr(self.frozen, "dim", 1)
        if size > 1 and np.shape(x)[-1:] != (size,):
            raise ModelError(
                f"the distribution has dimension {size}, got a value of shape {np.shape(x)}"
            )
        return float(np.sum(_log_density_of(self.frozen)(x)))

    def _log_prob_of_present(self, x: Array, missing: NDArray[np.bool_]) -> float:
        absent = missing.any(axis=-1)
        if x.ndim != 2 or not missing[absent].all():
            raise ModelError(
                "the value is partly missing (NaN), and the distribution is not elementwise"
            )
        return math.fsum(map(self.log_prob, x[~absent]))

    def draw(self, rng: Rng) -> Any:
        # SciPy offers no quantile here, so its own sampler runs on a seed from `rng`.
        value = self.frozen.rvs(random_state=np.random.default_rng(int(rng.uniform() * 2**52)))
        return value[0] if np.ndim(value) > 1 and len(value) == 1 else value
