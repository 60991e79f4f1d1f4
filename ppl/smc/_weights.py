"""Importance weights, held in logs."""

import math
from typing import Self

import numpy as np

from ppl.numerics import Array


class Weights:
    """Normalised weights. It never changes; `updated` gives the next ones."""

    def __init__(self, log_weights: Array) -> None:
        top = float(log_weights.max())
        with np.errstate(under="ignore"):
            scaled = np.exp(log_weights - top)
            total = float(scaled.sum())
            self.normalised = scaled / total
            self.ess = total * total / float((scaled * scaled).sum())
        #: The log of the sum of the weights as they were given.
        self.log_total = top + math.log(total)
        self._logs = log_weights - self.log_total

    @classmethod
    def equal(cls, size: int) -> Self:
        return cls(np.zeros(size))

    def updated(self, increments: Array) -> Self | None:
        """None if no weight is left. Their `log_total` is one step of the log evidence."""
        with np.errstate(over="ignore"):
            logs = self._logs + increments
        return None if logs.max() == -math.inf else type(self)(logs)
