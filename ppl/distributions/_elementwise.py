"""Turns a family's scalar formulas into a distribution over numbers and arrays."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.distributions._base import Rng
from ppl.distributions._edges import safe_range
from ppl.distributions._parameters import Parametric, Range, as_floats
from ppl.numerics import SCALARS, Array, elementwise


class Elementwise(Parametric[Any]):
    """A family is a few static functions of one value and scalar parameters.

    `_log_density`, `_sample` and `_gradient` keep to the Python that a kernel may hold, so that the
    same text serves single values, arrays and compiled models. They see finite values only.
    """

    _ranges: tuple[Range, ...] = ()
    # Whether the two parameters are the ends of an interval, and must be in order.
    _is_interval = False
    _log_density: Callable[..., float]
    _sample: Callable[..., Any]
    _gradient: Callable[..., float] | None = None
    # (log P(X <= x), log P(X > x)), for truncation; `x` is within the support, below its top.
    _log_tails: Callable[..., tuple[float, float]]
    # For a family that can have mass at its edges: `_edge_excess` of one value.
    _excess: Callable[..., float] | None = None

    # Two parameters, the usual case, are passed one by one: a call with `*` is much slower.

    def log_prob(self, x: Any) -> float:
        if self._shape or type(x) not in SCALARS:
            return _total(self._log_probs(self._as_value(x)))
        if type(x) is not float:
            x = float(x)
        if x - x != 0.0:
            return -math.inf if x == x else math.nan
        parameters = self._parameters
        if len(parameters) == 2:
            return self._log_density(x, parameters[0], parameters[1])
        return self._log_density(x, *parameters)

    def draw(self, rng: Rng) -> Any:
        if self._shape:
            return self._draw_array(rng, self._shape)
        parameters = self._parameters
        if len(parameters) == 2:
            return self._sample(rng, parameters[0], parameters[1])
        return self._sample(rng, *parameters)

    def grad_log_prob(self, x: Any) -> Any:
        """The derivative at each element; 0 outside the support."""
        if self._gradient is None:
            return super().grad_log_prob(x)
        values = self._as_value(x)
        outside = self._log_probs(values) == -math.inf
        return np.where(outside, 0.0, self._apply(self._gradient, values))[()]

    def _bind(self, *values: Any) -> None:
        for value, allowed in zip(values, self._ranges):  # noqa: B905 (a keyword costs 100 ns)
            if (
                type(value) is not float
                or not allowed.low <= value <= allowed.high
                or allowed.whole
            ):
                values = tuple(map(self._check, self._names, values, self._ranges))
                break
        self._parameters = values
        if self._is_interval:
            (low, high), whole = values, self._ranges[0].whole
            in_order = low <= high if whole else low < high
            if not (in_order.all() if self._shape else in_order):
                raise self._error(f"low {'<=' if whole else '<'} high, got {low} and {high}")

    def _log_prob_of_present(self, x: Array, missing: NDArray[np.bool_]) -> float:
        return _total(self._log_probs(self._as_value(x))[~missing])

    def _log_prob_terms(self, x: Any) -> Array:
        return self._log_probs(self._as_value(x))

    def _edge_excess(self, x: Any) -> float:
        if self._excess is None:
            return 0.0
        if type(x) is float:
            return self._excess(x, *self._parameters)
        values, support = self._as_value(x), self.support
        if values.size and type(support.low) is type(support.high) is float:
            bottom, top = safe_range(support.low, support.high)
            if bottom < values.min() and values.max() < top:
                return 0.0
        return sum(map(self._excess, values.ravel().tolist(), *self._columns(values.shape)))

    def _draw_like(self, rng: Rng, shape: tuple[int, ...]) -> Any:
        return self._draw_array(rng, shape) if shape else self.draw(rng)

    def _draw_array(self, rng: Rng, shape: tuple[int, ...]) -> Any:
        self._require_fit(shape)
        columns = self._columns(shape)
        rows = zip(*columns, strict=True) if columns else [()] * math.prod(shape)
        return np.reshape([self._sample(rng, *row) for row in rows], shape)

    def _columns(self, shape: tuple[int, ...]) -> list[list[float]]:
        return [np.broadcast_to(p, shape).ravel().tolist() for p in self._parameters]

    def _as_value(self, x: Any) -> Array:
        values = as_floats(x, f"a value of {type(self).__name__}")
        self._require_fit(values.shape)
        return values

    def _log_probs(self, values: Array) -> Array:
        densities = self._apply(self._log_density, values)
        finite = np.isfinite(values)
        return densities if finite.all() else np.where(finite, densities, -np.abs(values))

    def _apply(self, formula: Callable[..., float], values: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self._over_arrays(formula)(values, *self._parameters))

    @staticmethod
    def _over_arrays(formula: Any) -> Any:
        return elementwise(formula)


def _total(log_probs: Array) -> float:
    with np.errstate(invalid="ignore", over="ignore"):
        return float(log_probs.sum())
