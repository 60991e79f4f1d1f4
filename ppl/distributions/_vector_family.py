"""Turns the formulas for one vector or matrix into a distribution over rows of them."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.distributions._base import Rng
from ppl.distributions._parameters import Parametric, as_floats
from ppl.errors import ModelError
from ppl.numerics import Array


class VectorFamily(Parametric[Any]):
    """`_sample` draws one variate, and `_log_density` scores a finite one, in both engines.

    A family that tasks should score with whole arrays has its own `_log_probs`.
    """

    _sample: Callable[..., Any]
    _log_density: Callable[..., float]
    # The shape of one variate, and the number of axes that belong to one in each parameter.
    _event_shape: tuple[int, ...]
    _event_axes: tuple[int, ...] = (1,)

    def log_prob(self, x: Any) -> float:
        values = self._as_value(x)
        if not np.isfinite(values).all():
            return math.nan if np.isnan(values).any() else -math.inf
        with np.errstate(all="ignore"):
            return float(self._log_probs(values).sum())

    def draw(self, rng: Rng) -> Any:
        if not self._shape:
            return self._sample(rng, *self._for_sampling())
        draws = [self._sample(rng, *own) for _, own in self._variates(self._shape)]
        return np.reshape(draws, self._shape + self._event_shape)

    def _for_sampling(self) -> tuple[Any, ...]:
        return self._parameters

    def _variates(self, rows: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], list[Any]]]:
        """The index and the parameters of each."""
        spread = [
            np.broadcast_to(p, rows + np.shape(p)[np.ndim(p) - axes :])
            for p, axes in zip(self._for_sampling(), self._event_axes, strict=True)
        ]
        return ((index, [p[index] for p in spread]) for index in np.ndindex(rows))

    def _log_probs(self, x: Array) -> Array:
        return self._of_each_variate(self._log_density, x)

    def _of_each_variate(self, formula: Callable[..., float], x: Array) -> Array:
        if not (rows := x.shape[: x.ndim - len(self._event_shape)]):
            return np.array(formula(x, *self._for_sampling()))
        return np.reshape([formula(x[index], *own) for index, own in self._variates(rows)], rows)

    def _sum_over_variates(self, formula: Callable[..., float], x: Any) -> float:
        """`formula` takes a variate and its parameters."""
        return float(self._of_each_variate(formula, self._as_value(x)).sum())

    def _log_prob_of_present(self, x: Array, missing: NDArray[np.bool_]) -> float:
        """Whole variates may be missing, but not parts of one."""
        values, axes = self._as_value(x), tuple(range(-len(self._event_shape), 0))
        absent = missing.all(axes)
        if (absent != missing.any(axes)).any():
            return super()._log_prob_of_present(x, missing)
        if np.isinf(values).any():
            return -math.inf
        with np.errstate(all="ignore"):
            return float(self._log_probs(np.where(missing, 0.0, values))[~absent].sum())

    def _log_prob_terms(self, x: Any) -> Array:
        return self._log_probs(np.nan_to_num(self._as_value(x)))

    def _as_value(self, x: Any) -> Array:
        values = as_floats(x, f"a value of {type(self).__name__}")
        split = max(values.ndim - len(self._event_shape), 0)
        if values.shape[split:] != self._event_shape:
            raise ModelError(
                f"{type(self).__name__} has values of shape {self._event_shape} here, "
                f"got shape {values.shape}"
            )
        self._require_fit(values.shape[:split])
        return values
