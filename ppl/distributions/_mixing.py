"""What mixtures of numbers and mixtures of vectors have in common."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppl.distributions._base import Rng, Support
from ppl.distributions._parameters import Parametric
from ppl.distributions._parts import definition_of
from ppl.distributions._special import log
from ppl.numerics import Array, fixed

# ruff: noqa: C419 (the compiler unrolls a list, whose items may be of different classes)


class Mixed(Parametric[Any]):
    @property
    def weights(self) -> Any:
        """The probability of each component, along the last axis."""
        return self._weights

    @property
    def components(self) -> tuple[Any, ...]:
        """The distributions that are mixed."""
        return self._components

    @property
    def support(self) -> Support:  # type: ignore[override]
        supports = [part.support for part in self._components]
        low, high = supports[0].low, supports[0].high
        for own in supports[1:]:
            low, high = np.minimum(low, own.low), np.maximum(high, own.high)
        return Support(low, high, supports[0].discrete, supports[0].simplex)

    @property
    def _sort_for_moves(self) -> int | None:  # type: ignore[override]
        """A special one only if all the components have it."""
        sorts = [fixed(part._sort_for_moves) for part in self._components]
        return sorts[0] if all([sort == sorts[0] for sort in sorts]) else None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._weights!r}, {list(self._components)!r})"

    def _arguments(self) -> tuple[Any, ...]:
        """It cannot be made anew for many particles at once, so gradient moves take it as it is."""
        return ()

    def _definition(self) -> tuple[Any, ...]:
        return self._weights, *map(definition_of, self._components)

    def _mix(self, weights: ArrayLike, parts: list[Any]) -> None:
        if not parts:
            raise self._error("at least one component")
        kinds = [part.support.discrete for part in parts]
        if any(kinds) and not all(kinds):
            raise self._error(
                "components that are all discrete or all continuous, since a mass and a density "
                "cannot be added. Draw which one applies from a Categorical, and use `if`"
            )
        self._weights = self._check_probabilities(weights, "weights")
        if (count := np.shape(self._weights)[-1]) != len(parts):
            raise self._error(f"a weight for each of its {len(parts)} components, got {count}")
        self._components, self._discrete = tuple(parts), kinds[0]

    def _log_terms(self, values: Array) -> Array:
        """The log of each component's part of the density, along a new last axis."""
        with np.errstate(all="ignore"):
            terms = np.stack([part._log_probs(values) for part in self._components], axis=-1)
            return np.where(self._weights > 0, terms + np.log(self._weights), -math.inf)

    def _log_probs(self, values: Array) -> Array:
        with np.errstate(invalid="ignore"):
            return np.asarray(np.logaddexp.reduce(self._log_terms(values), axis=-1))

    def _mean_gradient(self, values: Array) -> Any:
        """Of the components, each by its share of the density."""
        if self._discrete:
            return Parametric.grad_log_prob(self, values)
        with np.errstate(all="ignore"):
            terms = self._log_terms(values)
            shares = np.exp(terms - np.logaddexp.reduce(terms, axis=-1, keepdims=True))
            shares = np.expand_dims(shares, tuple(range(terms.ndim - 1, values.ndim)))
            slopes = np.stack([part.grad_log_prob(values) for part in self._components], axis=-1)
            return np.where(shares > 0, shares * slopes, 0.0).sum(axis=-1)[()]


def chosen_index(rng: Rng, weights: Any) -> int:
    target, cumulative, index = rng.uniform() * sum(weights), 0.0, 0
    for weight in weights:
        cumulative += weight
        index += int(cumulative < target)
    return index


def log_weighted_sum(weights: Any, logs: Sequence[float]) -> float:
    """Any further `weights` are not read."""
    terms = [logs[k] + log(weights[k]) if weights[k] > 0.0 else -math.inf for k in range(len(logs))]
    top = max(terms)
    if abs(top) == math.inf:
        return float(top)
    return float(top + math.log(sum([math.exp(term - top) for term in terms])))


def mixed_excess(weights: Any, logs: Sequence[float], excesses: Sequence[float]) -> float:
    """`_edge_excess` of a mixture, from the log densities and the excesses of its components."""
    cells = [logs[k] + excesses[k] for k in range(len(logs))]
    point = log_weighted_sum(weights, logs)
    return log_weighted_sum(weights, cells) - point if abs(point) < math.inf else 0.0
