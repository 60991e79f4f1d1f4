"""How well chains have mixed: split R-hat and the bulk effective sample size.

Both are on normalised ranks, as in Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), so that
heavy tails do not fool them.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.numerics import Array, special
from ppl.particles import SiteColumn


class Chains(NamedTuple):
    """The draws of a result are those of the first chain, then those of the second, and so on."""

    number: int
    # If so, the result has each chain's present state in place of draws.
    is_warming_up: bool
    # For NUTS: the figures of each iteration, as `[chain, draw]`, by ArviZ's names.
    figures: dict[str, Array] | None = None

    @property
    def divergences(self) -> int | None:
        return None if self.figures is None else int(self.figures["diverging"].sum())


def mixing(column: SiteColumn, size: int, chains: int) -> Array:
    """R-hat and the effective sample size of each element, along a first axis.

    They are NaN for a site that never changes, or that has too few draws. One that some draws lack
    has the score 0 in those, which is the mean, and its size counts only the others.
    """
    if column.values.dtype.kind not in "biuf":
        raise TypeError("only real numbers of one shape can be summarised")
    figures, half = np.full((2, *column.values.shape[1:]), np.nan), size // chains // 2
    if half < 2:
        return figures
    rows = np.full((chains, size // chains), -1)
    rows.flat[column.slots] = np.arange(len(column.slots))
    rows = np.vstack([rows[:, :half], rows[:, -half:]])
    has_it = rows >= 0
    for element in np.ndindex(figures.shape[1:]):
        # Sums of the largest floats would overflow, and only ranks matter.
        draws = np.moveaxis(column.values, 0, -1)[element][rows[has_it]].astype(float) / 2
        if len(draws) and np.isfinite(draws).all() and np.ptp(draws) > 0:
            bulk, folded = np.zeros((2, *rows.shape))
            bulk[has_it] = _normal_scores(draws)
            folded[has_it] = _normal_scores(np.abs(draws - np.median(draws)))
            rhat = np.fmax(_rhat(bulk), _rhat(folded))
            figures[:, *element] = rhat, _effective_size(bulk) * has_it.mean()
    return figures


def _normal_scores(values: NDArray[Any]) -> Array:
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = np.cumsum(counts) - (counts - 1) / 2
    return np.asarray(
        special.ndtri((ranks - 0.375) / (values.size + 0.25))[inverse].reshape(values.shape)
    )


def _variances(chains: Array) -> tuple[float, float]:
    """Within the chains, and of all of them together."""
    length, within = chains.shape[1], float(chains.var(axis=1, ddof=1).mean())
    return within, within * (length - 1) / length + float(chains.mean(axis=1).var(ddof=1))


def _rhat(chains: Array) -> float:
    within, total = _variances(chains)
    return math.sqrt(total / within) if within > 1e-20 else math.inf if total > 1e-20 else math.nan


def _effective_size(chains: Array) -> float:
    """By Geyer's initial monotone sequence of sums of two autocorrelations."""
    length, (within, total) = chains.shape[1], _variances(chains)
    spectra = np.fft.rfft(chains - chains.mean(axis=1, keepdims=True), 2 * length)
    covariances = np.fft.irfft((spectra.real**2 + spectra.imag**2).mean(axis=0))[:length] / length
    correlations = 1 - (within - covariances) / total
    correlations[0] = 1.0
    pairs = correlations[: length // 2 * 2].reshape(-1, 2).sum(axis=1)
    time = 2 * np.maximum(np.minimum.accumulate(pairs), 0.0).sum() - 1
    return float(chains.size / max(time, 1 / math.log10(chains.size)))
