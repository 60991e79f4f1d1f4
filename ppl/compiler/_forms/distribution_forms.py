"""What the built-in distributions do around their formulas: checks, shapes and missing values."""

import math
from typing import Any

import numpy as np

from ppl.compiler._forms.loops import total
from ppl.distributions import EXTENDED_REAL, Distribution, Elementwise, Range, Truncated
from ppl.numerics import (
    broadcast_shape,
    compiled_form_of,
    each,
    numbers,
    parameter,
    pure,
    reduce,
    refuse,
)


def checked(value: Any, allowed: Range) -> Any:
    value = parameter(value)
    if not _is_inside(value, allowed.low, allowed.high, allowed.whole):
        raise ValueError
    return value


@pure
def _is_inside(value: Any, low: float, high: float, whole: bool) -> bool:
    def step(so_far: bool, x: Any) -> bool:
        return so_far & bool((low <= x) & (x <= high) & (x % 1.0 == 0.0 if whole else True))

    return bool(reduce(step, True, value))


@compiled_form_of(Elementwise._common_shape)
def _common_shape(self: Any, *values: Any) -> tuple[int, ...]:
    """One of the values must have it, as broadcasting may not enlarge them all."""
    shape = broadcast_shape(*values)
    arrays = [value for value in values if np.ndim(value)]
    if len(arrays) > 1 and max([np.size(array) for array in arrays]) != math.prod(shape):
        raise ValueError
    return shape


@compiled_form_of(Elementwise._bind)
def _bind(self: Any, *values: Any) -> None:
    self._parameters = tuple([checked(*pair) for pair in zip(values, self._ranges, strict=True)])
    self._shape = self._common_shape(*self._parameters)
    if self._is_interval:
        low, high = self._parameters
        if not np.all(low <= high if self._ranges[0].whole else low < high):
            raise ValueError


def _scored(dist: Any, x: Any, if_nan: float) -> float:
    def one(value: Any, *parameters: Any) -> float:
        if abs(float(value)) < math.inf:
            return float(dist._log_density(float(value), *map(float, parameters)))
        return -math.inf if value == value else if_nan

    x = numbers(x)
    shape = broadcast_shape(x, *dist._parameters)
    if len(shape) != np.ndim(x) or math.prod(shape) != np.size(x):
        raise ValueError
    return float(total(one, x, *dist._parameters))


@compiled_form_of(Elementwise.log_prob)
def _log_prob(self: Any, x: Any) -> float:
    return _scored(self, x, math.nan)


@compiled_form_of(Elementwise._log_prob_of_present)
def _log_prob_of_present(self: Any, x: Any, missing: Any) -> float:
    return _scored(self, x, 0.0)


@compiled_form_of(Distribution._log_prob_of_present)
def _log_prob_of_present_in_general(self: Any, x: Any, missing: Any) -> float:
    terms = self.log_prob(x)
    if np.ndim(terms) != np.ndim(x) or np.size(terms) != np.size(x):
        raise ValueError
    return float(total(lambda term, value: term if value == value else 0.0, terms, x))


@compiled_form_of(Elementwise._edge_excess)
def _edge_excess(self: Any, x: Any) -> float:
    if self._excess is None:
        return 0.0
    return float(total(lambda *items: self._excess(*map(float, items)), x, *self._parameters))


@compiled_form_of(Distribution._count_missing)
def _count_missing(self: Any, x: Any) -> int:
    return int(reduce(lambda count, value: count + int(value != value), 0, x))


@compiled_form_of(Elementwise.draw)
def _draw(self: Any, rng: Any) -> Any:
    return each(lambda *parameters: self._sample(rng, *map(float, parameters)), *self._parameters)


@compiled_form_of(Truncated.__init__)
def _truncate(self: Any, dist: Any, low: Any = -math.inf, high: Any = math.inf) -> None:
    if not isinstance(dist, Elementwise) or not dist._is_built_in:
        refuse("`Truncated` compiles for the elementwise ones of `ppl.distributions`")
    if not dist._has_tails:
        raise ValueError
    inner, a, b = dist, checked(low, EXTENDED_REAL), checked(high, EXTENDED_REAL)
    if isinstance(dist, Truncated):
        inner, a, b = dist.dist, np.maximum(a, dist.low), np.minimum(b, dist.high)
    support = inner.support
    self._inner, self._bounds, self._discrete = inner, (a, b), support.discrete
    self._shape = self._common_shape(a, b, *inner._parameters)
    fixed = (a, b, support.low, support.high, *inner._parameters)
    window = each(lambda *values: self._window(*map(float, values)), *fixed)
    self._parameters = (*window, *inner._parameters)
