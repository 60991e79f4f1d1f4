"""From log odds to the value and the residuals: the part that all kernels share."""

import math
from typing import Any

import numpy as np

from ppl.ising._graph import Indices
from ppl.ising._jit import address_of, exp_of_minus, ints_at, kernel
from ppl.ising._packing import Bits
from ppl.numerics import Array

# A block of log odds stays in the first-level cache, and 2 ** BLOCK does not overflow. It is a
# whole number of tiles.
BLOCK = 960
# Below this, 1 + e would lose too many digits of e, and four terms of the series are exact.
_SMALL = 2.0**-13
# The bytes of four words.
_STRETCH = 32


@kernel(reorder_sums=True, inline=True)
def node_terms(eta: float, e: float, sign: float, weight: float) -> tuple[float, float, float]:
    """For e = exp(-|eta|) and sign = 2y - 1: `loss`, `factor` and the residual y - p.

    y * eta - log(1 + exp(eta)) is -loss - log(factor), so many nodes can share one call of `log`.
    """
    margin, small = sign * eta, e if e < _SMALL else 0.0
    log1p_small = small * (1.0 - small * (0.5 - small * (1 / 3 - 0.25 * small)))
    return (
        weight * ((-margin if margin < 0.0 else 0.0) + log1p_small),
        1.0 + weight * (e - small),
        weight * sign * (1.0 if margin < 0.0 else e) / (1.0 + e),
    )


@kernel(reorder_sums=True, inline=True)
def score_nodes(eta: Any, y: Any, scored: Any, count: int, lesser_odds: Any) -> tuple[float, float]:
    """The sum of `loss` and the product of `factor`; `eta` becomes the residual."""
    for i in range(count):  # A loop of its own, or the two would run out of registers.
        lesser_odds[i] = exp_of_minus(abs(eta[i]))
    total, product = 0.0, 1.0
    for i in range(count):
        sign, weight = 2.0 * np.float64(y[i]) - 1.0, np.float64(scored[i])
        loss, factor, eta[i] = node_terms(eta[i], lesser_odds[i], sign, weight)
        total += loss
        product *= factor
    return total, product


@kernel(reorder_sums=True)
def score_block(eta: Array, y: Bits, scored: Bits, lesser_odds: Array) -> float:
    """The log pseudo-likelihood of a block of nodes; `eta` becomes the residual."""
    total, product = score_nodes(eta, y, scored, len(eta), lesser_odds)
    return -total - math.log(product)


@kernel(reorder_sums=True)
def add_rows(out: Array, rows: Array, start: int, features: Array) -> None:
    """out += features @ rows[:, start:], four rows at a time to save on loads and stores."""
    stop, whole = start + len(out), len(features) - len(features) % 4
    for f in range(0, whole, 4):
        a, b, c, d = (
            rows[f, start:stop],
            rows[f + 1, start:stop],
            rows[f + 2, start:stop],
            rows[f + 3, start:stop],
        )
        p, q, r, s = features[f], features[f + 1], features[f + 2], features[f + 3]
        for i in range(len(out)):
            out[i] += p * a[i] + q * b[i] + r * c[i] + s * d[i]
    for f in range(whole, len(features)):
        a, p = rows[f, start:stop], features[f]
        for i in range(len(out)):
            out[i] += p * a[i]


@kernel()
def set_offsets(out: Array, offset: Array, start: int) -> None:
    """`offset` has one element for all nodes, or one for each."""
    if len(offset) == 1:
        common = offset[0]
        for i in range(len(out)):
            out[i] = common
    else:
        own = offset[start:]
        for i in range(len(out)):
            out[i] = own[i]


@kernel()
def find_ones(y: Bits, ones: Indices) -> Indices:
    """It skips empty stretches, and has no branch within one, which would be mispredicted."""
    count, whole = np.uint64(0), len(y) - len(y) % _STRETCH
    words = ints_at(address_of(y))
    for start in range(0, len(y), _STRETCH):
        at = start // 8
        if start == whole or words[at] | words[at + 1] | words[at + 2] | words[at + 3]:
            for i in range(np.uint64(start), np.uint64(min(start + _STRETCH, len(y)))):
                ones[count] = i
                count += y[i]
    return ones[:count]
