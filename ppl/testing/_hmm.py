"""The exact posterior of a hidden Markov model."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ppl.numerics import Array


class HMMPosterior(NamedTuple):
    """`filtered` and `smoothed` are `[T, K]`: the probability of each state at each step."""

    log_evidence: float
    filtered: Array
    smoothed: Array


def hmm_posterior(
    symbols: Iterable[int | None], *, start: ArrayLike, transition: ArrayLike, emission: ArrayLike
) -> HMMPosterior:
    """The forward-backward algorithm. Each row of the matrices is one state's; None is missing."""
    belief, move, emit = (np.asarray(part, float) for part in (start, transition, emission))
    states = len(belief)
    if move.shape != (states, states) or emit.ndim != 2 or len(emit) != states:
        raise ValueError(
            f"transition must be [{states}, {states}] and emission [{states}, symbols]"
        )
    if not all(np.allclose(part.sum(-1), 1) and part.min() >= 0 for part in (belief, move, emit)):
        raise ValueError(
            "start, and each row of transition and emission, must be probabilities that sum to 1"
        )

    log_evidence, filtered, ratios = 0.0, [], []
    for step, symbol in enumerate(symbols):
        if symbol is not None and not 0 <= symbol < emit.shape[1]:
            raise ValueError(
                f"the symbol at step {step} is {symbol}, outside 0 to {emit.shape[1] - 1}"
            )
        likelihood = np.ones(states) if symbol is None else emit[:, symbol]
        if not (total := belief @ likelihood):
            raise ValueError(f"the symbol at step {step} is impossible")
        log_evidence += math.log(total)
        ratios.append(likelihood / total)
        filtered.append(belief * ratios[-1])
        belief = filtered[-1] @ move

    smoothed, future = [], np.ones(states)
    for belief, ratio in zip(filtered[::-1], ratios[::-1], strict=True):
        smoothed.append(belief * future)
        future = move @ (ratio * future)
    return HMMPosterior(log_evidence, np.array(filtered), np.array(smoothed[::-1]))
