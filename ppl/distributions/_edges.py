"""The last float before the edge of a support, which stands for all that lies beyond it.

Half of the draws of `Gamma(0.001, 1)` are too small for a float, and land on the last one. Its
density says little of that mass. So a sampler weighs a draw there by the mean density of its
*cell*: the whole tail's mass, over the width that `edge_at` gives.
"""

import math
from typing import NamedTuple

from ppl.distributions._special import HUGE, TINY

# Where the cells at 0 and at infinity begin. They are wide enough for the rounding in a draw.
NEAR, FAR = 1.5 * TINY, HUGE / 1.5
LOG_NEAR, LOG_FAR_WIDTH = math.log(NEAR), math.log(HUGE - FAR)
BELOW_ONE, LOG_WIDTH_AT_ONE = 1.0 - 2.0**-53, math.log(1.5 * 2.0**-53)
# The excess of a draw for each direction in which it has no spread. It outweighs any true density,
# so that no move hands such a value to a distribution that would never have drawn it.
POINT_EXCESS = 1000.0
_UNSAFE_FLOATS, _SMALLEST, _LARGEST = 1024, 1e-280, 1e280


class Edge(NamedTuple):
    last: float
    # The innermost float of the cell.
    first: float
    width: float


def edge_at(bound: float, outward: float) -> Edge:
    """`outward` is -1 for a lower bound and 1 for an upper one."""
    if math.isinf(bound):
        return Edge(outward * HUGE, outward * FAR, HUGE - FAR)
    last = math.nextafter(bound, -outward * math.inf)
    if abs(last - bound) < TINY:
        return Edge(bound - outward * TINY, bound - outward * NEAR, NEAR)
    return Edge(last, last, 1.5 * abs(last - bound))


def safe_range(low: float, high: float) -> tuple[float, float]:
    """Nearer the edges than this, a distribution that shifts and scales may lose all its digits."""
    size = max(abs(high), high - low if low > -math.inf else 0.0)
    return (
        low + max(_UNSAFE_FLOATS * math.ulp(low), _SMALLEST) if low > -math.inf else -_LARGEST,
        high - max(_UNSAFE_FLOATS * math.ulp(size), _SMALLEST) if high < math.inf else _LARGEST,
    )


def log_excess(log_mass: float, log_width: float, log_density: float) -> float:
    """The log of a cell's mean density over that of a point; 0 if either has underflowed."""
    excess = min(log_mass, 0.0) - log_width - log_density
    return excess if abs(excess) < math.inf else 0.0
