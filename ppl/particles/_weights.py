"""Importance weights, held in logs."""

import functools
import math
import numbers
from typing import Any, Self

import numpy as np

from ppl.numerics import Array, normalise, room_for_sums, sum_weights
from ppl.storage import Codec, ReadContext, Section


class Weights:
    """It never changes; `updated` gives the next ones."""

    def __init__(self, logs: Array, figures: tuple[float, float] | None = None) -> None:
        """`figures` are the log of the sum and the effective sample size, if they are known."""
        if figures is None:
            figures = sum_weights(logs := np.ascontiguousarray(logs), room_for_sums(len(logs)))
        self.logs, (self.log_total, self.ess) = logs, figures

    @classmethod
    def equal(cls, size: int) -> Self:
        return cls(_zeros(size), (math.log(size), float(size)))

    def document(self, codec: Codec) -> dict[str, Any]:
        return {"logs": self.logs, "log_total": self.log_total, "ess": self.ess}

    @classmethod
    def read(cls, section: Section, known: ReadContext) -> Self:
        logs = section.floats("logs", known["particles"])
        figures = float(section.get("log_total", float)), float(section.get("ess", float))
        fresh = cls(logs)
        section.require("logs", fresh.ess and np.allclose(figures, (fresh.log_total, fresh.ess)))
        return cls(logs, figures)

    def __reduce__(self) -> tuple[Any, ...]:
        return Weights, (self.logs, (self.log_total, self.ess))

    @functools.cached_property
    def normalised(self) -> Array:
        normalise(self.logs, self.log_total, weights := np.empty(len(self.logs)))
        return weights

    def updated(self, increments: Array) -> Self | None:
        """None if no weight is left. Their `log_total` is one step of the log evidence."""
        with np.errstate(over="ignore"):
            weights = type(self)((self.logs - self.log_total) + increments)
        return weights if weights.ess else None


@functools.lru_cache(maxsize=1)
def _zeros(size: int) -> Array:
    """Fresh pages at each resampling would cost a tenth of a large filter's time."""
    return np.zeros(size)


def least_ess(threshold: float, size: int) -> float:
    """The effective sample size below which to resample, for the option `ess_threshold`."""
    if not isinstance(threshold, numbers.Real):
        raise TypeError(f"ess_threshold must be a number, got {threshold!r}")
    if not 0 <= threshold <= 1:
        raise ValueError(
            f"ess_threshold is a fraction of the particles, from 0 to 1; got {threshold}"
        )
    return math.inf if threshold == 1 else float(threshold) * size


def next_power(logs: Array, gains: Array, power: float, share: float) -> float:
    """The highest power of `exp(gains)`, from `power` up to 1, that keeps this share of the ESS.

    The share is of the particles that have any gain, as no power saves the others. It bisects in
    logs, since a vague prior may need a first power of 1e-100.
    """
    is_alive = (gains > -math.inf) & (logs > -math.inf)
    logs, gains = logs[is_alive], gains[is_alive] - gains[is_alive].max()
    least = share * Weights(logs).ess
    if Weights(logs + (1 - power) * gains).ess >= least:
        return 1.0
    low, high = math.log(1e-305), math.log(1 - power)
    for _ in range(24):
        middle = (low + high) / 2
        is_enough = Weights(logs + math.exp(middle) * gains).ess >= least
        low, high = (middle, high) if is_enough else (low, middle)
    return min(max(power + math.exp(low), math.nextafter(power, 1)), 1.0)


def mean_of_logs(logs: Array) -> tuple[float, float]:
    """The log of the mean of their exponentials, and its standard error by the jackknife."""
    count, totals = len(logs), np.logaddexp.accumulate(logs)
    value = float(totals[-1] - math.log(count))
    if count < 2 or value == -math.inf:
        return value, math.nan
    after = np.append(np.logaddexp.accumulate(logs[::-1])[-2::-1], -math.inf)
    if np.isinf(without := np.logaddexp(np.append(-math.inf, totals[:-1]), after)).any():
        return value, math.inf
    return value, math.sqrt((count - 1) * np.var(without))
