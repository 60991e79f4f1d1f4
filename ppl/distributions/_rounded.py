"""A continuous distribution, rounded to whole numbers."""

import math
from typing import Any

import numpy as np

from ppl.distributions._base import Rng, Support
from ppl.distributions._count_masses import drawable
from ppl.distributions._elementwise import Elementwise
from ppl.distributions._parts import definition_of, elementwise_part, with_ends
from ppl.numerics import Array

# From here on, no float lies between two whole numbers.
_NO_HALVES = 2.0**52


class Rounded(Elementwise):
    """The whole number that is nearest to a draw of `dist`.

    `dist` is a continuous elementwise built-in distribution or a univariate frozen SciPy one.
    """

    dist = property(lambda self: self._inner, doc="The distribution before rounding.")

    def __init__(self, dist: Any) -> None:
        inner = elementwise_part("Rounded", dist)
        if inner.support.discrete:
            raise self._error(f"a continuous distribution, got {type(inner).__name__}")
        if not inner._has_tails:
            raise self._error("a distribution on the line, and not one of angles")
        self._inner, self._shape = inner, inner._shape
        self._parameters = with_ends(inner)

    @property
    def support(self) -> Support:  # type: ignore[override]
        low, high = self._parameters[0], self._parameters[1]
        return Support(np.floor(low + 0.5), np.ceil(high - 0.5), discrete=True)

    def _definition(self) -> tuple[Any, ...]:
        return (definition_of(self._inner),)

    def _log_density(self, x: float, bottom: float, top: float, *parameters: float) -> float:
        low, high = max(x - 0.5, bottom), min(x + 0.5, top)
        if abs(x) >= _NO_HALVES:
            return float(self._inner._log_density(x, *parameters))
        if x % 1.0 != 0.0 or not low < high:
            return -math.inf
        return float(self._inner._log_between(low, high, *parameters))

    def _log_probs(self, values: Array) -> Array:
        """One by one in Python, since no kernel can hold a method."""
        rows = zip(values.ravel().tolist(), *self._columns(values.shape), strict=True)
        terms = [self._log_density(*row) if math.isfinite(row[0]) else -abs(row[0]) for row in rows]
        return np.reshape(np.array(terms, float), values.shape)

    def _sample(self, rng: Rng, bottom: float, top: float, *parameters: float) -> int:
        value = self._inner._sample(rng, *parameters)
        drawable(abs(value))
        whole = math.floor(value)
        return int(whole + (value - whole >= 0.5 and whole + 0.5 < top))

    def _log_tails(self, x: float, bottom: float, top: float, *parameters: float) -> Any:
        return self._inner._log_tails(x + 0.5, *parameters)
