"""A mixture of elementwise distributions."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from ppl.distributions import _vector_mixture
from ppl.distributions._base import Rng
from ppl.distributions._elementwise import Elementwise
from ppl.distributions._mixing import Mixed, chosen_index, log_weighted_sum, mixed_excess
from ppl.distributions._parts import built_in_part, elementwise_part, with_ends
from ppl.errors import ModelError
from ppl.numerics import fixed, parameter, pure

# ruff: noqa: C419 (the compiler unrolls a list, whose items may be of different classes)


class Mixture(Mixed, Elementwise):
    """A draw of `components[k]`, with probability `weights[k]`.

    The components are built-in or SciPy distributions, all discrete or all continuous. In an array,
    each element has its own `k`.
    """

    _names = ()

    def __init__(self, weights: ArrayLike, components: Sequence[Any]) -> None:
        parts = parts_of(components)
        if self._is_built_in and not are_elementwise(parts):
            self.__class__ = _vector_mixture.Mixture  # type: ignore[assignment]
        self._combine(weights, parts)

    def _combine(self, weights: ArrayLike, parts: list[Any]) -> None:
        """The parameters are each weight, and then those of each component `with_ends`."""
        blocks = [with_ends(elementwise_part("Mixture", part)) for part in parts]
        self._mix(weights, parts)
        columns = [parameter(self._weights[..., k]) for k in range(len(parts))]
        self._parameters = (*columns, *[value for block in blocks for value in block])
        self._shape = self._common_shape(*self._parameters)
        self._starts = _starts_of(*[len(block) for block in blocks])

    @property
    def _has_tails(self) -> bool:  # type: ignore[override]
        return all([part._has_tails for part in self._components])

    def grad_log_prob(self, x: Any) -> Any:
        """The derivative at each element; 0 outside the support."""
        return self._mean_gradient(self._as_value(x))

    def _split(self, parameters: tuple[float, ...]) -> list[tuple[Any, Any]]:
        """Each component, with its ends and its parameters."""
        parts, starts = self._components, fixed(self._starts)
        return [(parts[k], parameters[starts[k] : starts[k + 1]]) for k in range(len(parts))]

    def _log_densities(self, x: float, parameters: tuple[float, ...]) -> list[float]:
        return [part._log_density(x, *own[2:]) for part, own in self._split(parameters)]

    def _log_density(self, x: float, *parameters: float) -> float:
        return log_weighted_sum(parameters, self._log_densities(x, parameters))

    def _sample(self, rng: Rng, *parameters: float) -> Any:
        pairs, nothing = self._split(parameters), 0 if self._discrete else 0.0
        chosen = chosen_index(rng, parameters[: len(pairs)])
        draws = [
            pairs[k][0]._sample(rng, *pairs[k][1][2:]) if k == chosen else nothing
            for k in range(len(pairs))
        ]
        return sum(draws)

    def _log_tails(self, x: float, *parameters: float) -> tuple[float, float]:
        tails = [_log_tails_of(part, x, *own) for part, own in self._split(parameters)]
        below, above = [pair[0] for pair in tails], [pair[1] for pair in tails]
        return log_weighted_sum(parameters, below), log_weighted_sum(parameters, above)

    def _log_between(self, low: float, high: float, *parameters: float) -> float:
        """Between two modes, the tails of the whole would cancel."""
        masses = [_log_within(part, low, high, *own) for part, own in self._split(parameters)]
        return log_weighted_sum(parameters, masses)

    def _excess(self, x: float, *parameters: float) -> float:
        excesses = [
            0.0 if part._excess is None else part._excess(x, *own[2:])
            for part, own in self._split(parameters)
        ]
        if not any([excess != 0.0 for excess in excesses]):
            return 0.0
        return mixed_excess(parameters, self._log_densities(x, parameters), excesses)


class OfNumbers(Mixture):
    """What compiled models make, since there a call of `Mixture` chooses between two classes."""


OfNumbers.__name__ = "Mixture"


def _log_tails_of(part: Any, x: float, bottom: float, top: float, *parameters: float) -> Any:
    if x < bottom:
        return -math.inf, 0.0
    return part._log_tails(x, *parameters) if x < top else (0.0, -math.inf)


def _log_within(
    part: Any, low: float, high: float, bottom: float, top: float, *parameters: float
) -> float:
    low, high = max(low, bottom), min(high, top)
    return float(part._log_between(low, high, *parameters)) if low < high else -math.inf


def parts_of(components: Any) -> list[Any]:
    if not isinstance(components, (list, tuple)):
        raise ModelError(f"Mixture needs a list of distributions, got {components!r:.200}")
    return [built_in_part("Mixture", part) for part in components]


def are_elementwise(parts: list[Any]) -> bool:
    return all([isinstance(part, Elementwise) for part in parts])


@pure
def _starts_of(*lengths: int) -> tuple[int, ...]:
    return tuple(itertools.accumulate(lengths, initial=len(lengths)))
