"""Rows of equal weight that stand for a sample."""

import numpy as np

from ppl.numerics import Array
from ppl.particles import Slots

_USUAL_DRAWS = 4000


def equal_draws(weights: Array, chains: int | None, draws: int | None) -> Slots:
    """The rows that stand for the sample, as `[chain, draw]`.

    Particles are resampled at evenly spaced levels and stay in order. Copies and relatives are then
    neighbours, which ArviZ sees as autocorrelation and takes off its effective sample size.
    """
    if chains:
        length = len(weights) // chains
        if draws is not None and draws > length:
            raise ValueError(f"draws must be at most the {length:,} of a chain, got {draws:,}")
        kept = np.arange(draws or length) * length // (draws or length)
        return np.arange(chains)[:, None] * length + kept
    draws, totals = draws or min(len(weights), _USUAL_DRAWS), np.cumsum(weights)
    levels = (np.arange(draws) + 0.5) / draws * totals[-1]
    return np.asarray(np.searchsorted(totals, levels)).reshape(1, draws)
