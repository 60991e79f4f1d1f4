"""Turns a family's scalar formulas into a distribution over numbers and arrays."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.distributions._base import Rng
from ppl.distributions._edges import safe_range
from ppl.distributions._parameters import Parametric, Range, as_floats, fits
from ppl.distributions._special import LOG_2, log_complement
from ppl.numerics import SCALARS, Array, elementwise

# Two tails whose logs are closer than this have lost four digits to their difference.
LEAST_LOG_GAP = 1e-4
# SciPy's tails underflow soon after this.
_LEAST_LOG_TAIL = -650.0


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
    _has_tails = True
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
        try:
            if len(parameters) == 2:
                return self._log_density(x, parameters[0], parameters[1])
            return self._log_density(x, *parameters)
        except ZeroDivisionError:
            pass
        return _total(self._log_probs(np.array(x)))  # This says which scale is 0.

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

    def _common_shape(self, *values: Any) -> tuple[int, ...]:
        for value in values:
            if type(value) is not float and not fits(np.shape(value), self._shape):
                self._widen(np.shape(value))
        return self._shape

    def _log_between(self, low: float, high: float, *parameters: float) -> float:
        """The log mass of a short interval within the support of a continuous family."""
        below, from_low = self._log_tails(low, *parameters)
        to_high, above = self._log_tails(high, *parameters)
        whole, beyond = (from_low, above) if below > -LOG_2 else (to_high, below)
        if whole - beyond > LEAST_LOG_GAP and (beyond > -math.inf or whole > _LEAST_LOG_TAIL):
            return float(whole + log_complement(float(beyond - whole)))
        return self._log_integral(low, high, *parameters)

    def _log_integral(self, low: float, high: float, *parameters: float) -> float:
        """Where tails cancel or underflow, the log density is close to a flat parabola."""
        half = 0.5 * (high - low)
        first = float(self._log_density(low + 0.5 * half, *parameters))
        middle = float(self._log_density(low + half, *parameters))
        last = float(self._log_density(high - 0.5 * half, *parameters))
        if min(first, middle, last) == -math.inf:
            return -math.inf
        # Over t from -1 to 1, it is `middle + slope * t + bend * t**2`.
        slope, bend = abs(last - first), 2.0 * (first + last - 2.0 * middle)
        if slope < 1e-3:
            return middle + math.log(high - low) + slope * slope / 6.0 + bend / 3.0
        mean_square = 1.0 - 2.0 * (1.0 / math.tanh(slope) - 1.0 / slope) / slope
        line = slope + log_complement(-2.0 * slope) - math.log(2.0 * slope)
        return middle + math.log(high - low) + line + bend * mean_square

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
