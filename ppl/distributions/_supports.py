"""What a sampler's moves need to know of a support. Both engines run this text."""

import math
from typing import Any

import numpy as np

from ppl.numerics import reduce

# The figures of a support.
LOW, HIGH, SORT = range(3)
# Its sorts. With `OTHER`, a value can be drawn again, but not nudged.
REAL, WHOLE, SIMPLEX, OTHER, CIRCLE, POSITIVE_DEFINITE = range(6)
# `SINGULAR` is like `OTHER`, for a distribution that has no spread in some direction.
ORDERED, CORRELATION_FACTOR, SINGULAR = range(6, 9)


def is_in_support(dist: Any, value: Any) -> bool:
    """A user's `log_prob` need not expect a value that its `support` rules out."""
    if getattr(dist, "_is_built_in", False):
        return True
    support = dist.support
    return bool(np.all(value >= support.low)) and bool(np.all(value <= support.high))


def support_figures(dist: Any, is_float: bool) -> tuple[float, float, float]:
    """For a site that draws numbers."""
    support = dist.support
    sort = WHOLE if support.discrete else SIMPLEX if support.simplex else REAL
    sort = SINGULAR if dist._is_singular else dist._sort_for_moves or sort
    if not (is_float or support.discrete):
        sort = OTHER
    low = reduce(_lower, math.inf, support.low) if np.ndim(support.low) else support.low
    high = reduce(_higher, -math.inf, support.high) if np.ndim(support.high) else support.high
    return float(low), float(high), float(sort)


def _lower(a: float, b: Any) -> float:
    return min(a, float(b))


def _higher(a: float, b: Any) -> float:
    return max(a, float(b))
