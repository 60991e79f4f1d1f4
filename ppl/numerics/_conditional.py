"""The random choices of a sweep. Both engines call these, and so make the same ones."""

import math

from ppl.native import Array, Ints, kernel
from ppl.numerics._random import uniform_at
from ppl.numerics._resampling import resample_systematically

# The reference's ancestor is chosen among this many particles: one vector of a compiled step.
MOST_CANDIDATES = 16
# In place of the ancestor of the reference.
NO_REFERENCE = -1
# The numbers of a step's draws.
_OFFSET, _CANDIDATE, _WINNER = 1, 2, 3


@kernel()
def pick(log_weights: Array, key: int, step: int) -> int:
    """One index, with a probability in proportion to its weight."""
    top, total = -math.inf, 0.0
    for i in range(len(log_weights)):
        top = max(top, log_weights[i])
    for i in range(len(log_weights)):
        total += math.exp(log_weights[i] - top)
    left, chosen = total * uniform_at(key, step, 0, _WINNER), 0
    for i in range(len(log_weights)):
        if left > 0.0 and log_weights[i] > -math.inf:
            left, chosen = left - math.exp(log_weights[i] - top), i
    return chosen


@kernel()
def draw_candidates(
    weights: Array, key: int, step: int, candidates: Ints, cumulative: Array
) -> None:
    """The reference, which is particle 0, and then independent draws by weight."""
    total = 0.0
    for i in range(len(weights)):
        cumulative[i] = total = total + weights[i]
    candidates[0] = 0
    for i in range(1, len(candidates)):
        point, low, span = total * uniform_at(key, step, i, _CANDIDATE), 0, len(weights)
        while span > 1:  # With no branch to mispredict.
            half = span >> 1
            low, span = low + half * (cumulative[low + half - 1] < point), span - half
        candidates[i] = low


@kernel()
def resample_around(weights: Array, ancestor: int, key: int, step: int, ancestors: Ints) -> None:
    """Systematic resampling, given that particle 0 descends from `ancestor`, if there is one.

    One point of the grid is uniform over the ancestor's share, which fixes the others. They are
    then numbered from that one, since the scheme is the same under a rotation. `ancestors` has
    twice the length of `weights`, and its first half is the result.
    """
    size, uniform = len(weights), uniform_at(key, step, 0, _OFFSET)
    if ancestor == NO_REFERENCE:
        resample_systematically(weights, uniform, ancestors)
        return
    before = 0.0
    for i in range(ancestor):
        before += weights[i]
    point = size * (before + uniform * weights[ancestor])
    own = min(int(point), size - 1)
    resample_systematically(weights, min(point - own, 1.0 - 2.0**-53), ancestors)
    for i in range(own):
        ancestors[size + i] = ancestors[i]
    for i in range(size):
        ancestors[i] = ancestors[own + i]
    ancestors[0] = ancestor


@kernel()
def is_quadratic(step: int, rescored: int) -> bool:
    """Whether rescoring that many steps, up to the end, shows that states do not coincide."""
    return rescored >= max(step, 4)
