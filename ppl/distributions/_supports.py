"""What a sampler's moves need to know of a support. Both engines run this text."""

from typing import Any

import numpy as np

# The figures of a support.
LOW, HIGH, SORT = range(3)
# Its sorts. With `OTHER`, a value can be drawn again, but not nudged.
REAL, WHOLE, SIMPLEX, OTHER = range(4)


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
    low = np.min(support.low) if np.ndim(support.low) else support.low
    high = np.max(support.high) if np.ndim(support.high) else support.high
    return float(low), float(high), float(sort if is_float or support.discrete else OTHER)
