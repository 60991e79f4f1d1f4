"""What a `Mixture` becomes if its components are not elementwise. It keeps the name."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppl.distributions._base import Rng
from ppl.distributions._mixing import Mixed, chosen_index, log_weighted_sum, mixed_excess
from ppl.distributions._vector_family import VectorFamily
from ppl.numerics import Array, fixed

# ruff: noqa: C419 (the compiler unrolls a list, whose items may be of different classes)


class Mixture(Mixed, VectorFamily):
    """Each variate has its own component. Only the weights may have leading axes."""

    _names = ()

    def __init__(self, weights: ArrayLike, parts: list[Any]) -> None:
        self._combine(weights, parts)

    def _combine(self, weights: ArrayLike, parts: list[Any]) -> None:
        self._mix(weights, parts)
        shapes = [getattr(part, "_event_shape", ()) for part in parts]
        if not all([shape == shapes[0] for shape in shapes]):
            raise self._error(f"components whose values have one shape, got {shapes}")
        if any([len(part._shape) > 0 for part in parts]):
            raise self._error("each component of vectors to describe one variate; use a loop")
        if not self._discrete and not all([isinstance(part, type(parts[0])) for part in parts]):
            raise self._error("continuous components of vectors to be of one family")
        self._parameters, self._event_shape = (self._weights,), shapes[0]

    def grad_log_prob(self, x: Any) -> Any:
        return self._mean_gradient(self._as_value(x))

    def _log_density(self, x: Any, weights: Array) -> float:
        return log_weighted_sum(weights, [part.log_prob(x) for part in self._components])

    def _sample(self, rng: Rng, weights: Array) -> Any:
        parts, chosen = self._components, chosen_index(rng, weights)
        nothing: Any = 0
        if len(self._event_shape):
            nothing = np.zeros(self._event_shape, np.int64 if fixed(self._discrete) else np.float64)
        return sum([parts[k].draw(rng) if k == chosen else nothing for k in range(len(parts))])

    def _edge_excess(self, x: Any) -> float:
        return self._sum_over_variates(self._excess, x)

    def _excess(self, x: Any, weights: Array) -> float:
        excesses = [part._edge_excess(x) for part in self._components]
        if not any([excess != 0.0 for excess in excesses]):
            return 0.0
        return mixed_excess(weights, [part.log_prob(x) for part in self._components], excesses)
