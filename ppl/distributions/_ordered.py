"""Independent draws, sorted."""

import math
from typing import Any

import numpy as np

from ppl.distributions._base import Rng, Support
from ppl.distributions._parts import definition_of, elementwise_part
from ppl.distributions._supports import ORDERED
from ppl.distributions._vector_family import VectorFamily
from ppl.numerics import Array, pure


class Ordered(VectorFamily):
    """A draw of `dist`, sorted along its last axis, as in `Ordered(Normal(np.zeros(3), 1))`.

    `dist` is elementwise, and the same for all the elements along that axis.
    """

    dist = property(lambda self: self._inner, doc="The distribution before sorting.")

    def __init__(self, dist: Any) -> None:
        inner = elementwise_part("Ordered", dist)
        if not len(inner._shape) or not inner._shape[-1]:
            raise self._error(
                "a distribution of a vector, which gives the length, as in Normal(np.zeros(3), 1)"
            )
        if not all([_is_level(value) for value in inner._parameters]):  # noqa: C419
            raise self._error(
                "elements that are identically distributed, but the parameters of its "
                f"{type(inner).__name__} differ along the last axis. Give all the same ones, or "
                "draw the first element and then positive gaps"
            )
        self._inner, self._discrete = inner, inner.support.discrete
        self._shape, self._event_shape = inner._shape[:-1], inner._shape[-1:]
        self._parameters = tuple([_first(value) for value in inner._parameters])
        self._event_axes = tuple([0 for _ in inner._parameters])

    @property
    def support(self) -> Support:  # type: ignore[override]
        return self._inner.support  # type: ignore[no-any-return]

    @property
    def _sort_for_moves(self) -> int | None:  # type: ignore[override]
        return None if self._discrete else ORDERED

    def grad_log_prob(self, x: Any) -> Array:
        """0 outside the support."""
        values = self._as_value(x)
        inside = self._log_probs(values)[..., None] > -math.inf
        return np.where(inside, self._inner.grad_log_prob(values), 0.0)

    def _definition(self) -> tuple[Any, ...]:
        return (definition_of(self._inner),)

    def _edge_excess(self, x: Any) -> float:
        return float(self._inner._edge_excess(x))

    def _log_density(self, x: Array, *parameters: float) -> float:
        result, ties = math.lgamma(len(x) + 1.0), 1.0
        for k in range(len(x)):
            result += self._inner._log_density(float(x[k]), *map(float, parameters))
        is_sorted = True
        for k in range(1, len(x)):
            is_sorted &= bool(x[k - 1] <= x[k])
            if self._discrete:  # Equal counts have fewer orders to come in.
                ties = ties + 1.0 if x[k - 1] == x[k] else 1.0
                result -= math.log(ties)
        return result if is_sorted else -math.inf

    def _log_probs(self, x: Array) -> Array:
        if self._discrete:
            return super()._log_probs(x)
        terms = self._inner._log_probs(x).sum(axis=-1) + math.lgamma(x.shape[-1] + 1.0)
        return np.where((x[..., :-1] <= x[..., 1:]).all(axis=-1), terms, -math.inf)

    def _sample(self, rng: Rng, *parameters: float) -> Any:
        draws = np.zeros(self._event_shape, np.int64 if self._discrete else np.float64)
        for k in range(len(draws)):
            draws[k] = self._inner._sample(rng, *map(float, parameters))
        return np.sort(draws)


@pure
def _is_level(value: Any) -> bool:
    return bool(np.all(value == value[..., :1])) if np.ndim(value) else True


@pure
def _first(value: Any) -> Any:
    return value[..., 0] if np.ndim(value) > 1 else float(value[0] if np.ndim(value) else value)
