"""Built-in accumulators that only watch."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators._chain import Chain
from ppl.accumulators._contract import Accumulator, Site


class PointwiseLogLikelihood(Accumulator):
    """The log probability of each observation and factor, in order, as an array."""

    name = "pointwise_log_likelihood"
    _chain = Chain()

    def on_observe(self, site: Site) -> Self:
        return self._extended([(site.log_prob,)])

    def combine(self, other: Self) -> Self:
        return self._extended(other._chain.rows())

    def result(self) -> NDArray[np.float64]:
        return np.array([log_prob for (log_prob,) in self._chain.rows()], np.float64)

    def _extended(self, rows: list[tuple[float]]) -> Self:
        twin = type(self)()
        twin._chain = self._chain.extended(rows)
        return twin


class SiteCounts(Accumulator):
    """How many sites a run has had, as `{"sample": ..., "observe": ...}`."""

    name = "site_counts"

    def __init__(self, samples: int = 0, observations: int = 0) -> None:
        self._samples, self._observations = samples, observations

    def on_sample(self, site: Site) -> "SiteCounts":
        return SiteCounts(self._samples + 1, self._observations)

    def on_observe(self, site: Site) -> "SiteCounts":
        return SiteCounts(self._samples, self._observations + 1)

    def combine(self, other: Self) -> "SiteCounts":
        return SiteCounts(self._samples + other._samples, self._observations + other._observations)

    def result(self) -> dict[str, int]:
        return {"sample": self._samples, "observe": self._observations}
