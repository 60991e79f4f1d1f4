"""Rows of equal weight that stand for a sample."""

import numpy as np

from ppl.numerics import Array, derive_key
from ppl.particles import Slots

_USUAL_DRAWS = 4000
# From so many draws on, a forecast takes the rows that the fit's export has, as `loo_pit` pairs
# the two. Fewer are drawn at random, so that each seed shows other ones.
_LEAST_PAIRED = 100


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


def rows_to_forecast(weights: Array, chains: int | None, draws: int, key: int) -> Slots:
    """As `[chain, draw]`."""
    if draws < _LEAST_PAIRED:
        generator = np.random.default_rng(derive_key(key, "posterior draws"))
        return generator.choice(len(weights), (1, draws), p=weights)
    if chains and draws <= len(weights) and not draws % chains:
        return equal_draws(weights, chains, draws // chains)
    return equal_draws(weights, None, draws)
