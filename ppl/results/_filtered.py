"""Filtering distributions: each site given the observations up to its own step."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ppl.accumulators import Axes, Index, Name, stack_sites
from ppl.numerics import Array
from ppl.results._statistics import Weighted, quantile_levels

_GRID = np.linspace(0.0, 1.0, 1001)


class Marginal(NamedTuple):
    """A weighted sample, kept in a size that does not grow with the number of particles."""

    mean: Array
    std: Array
    quantiles: Array
    # The weight of the particles that have the site.
    probability: float

    @classmethod
    def of(cls, sample: Weighted) -> Self:
        return cls(sample.mean(), sample.std(), sample.quantile(_GRID), sample.probability)

    def quantile(self, levels: Array) -> Array:
        return np.asarray(self.quantiles[np.rint(levels * (len(_GRID) - 1)).astype(np.intp)])


class Filtered:
    """Arrays by the index of the sites `("x", t)`, or by step for a site with no index."""

    def __init__(self, marginals: Mapping[Name, Marginal], labels: Sequence[Index] = ()) -> None:
        self._marginals, self._axes = marginals, Axes(marginals, labels)

    @property
    def mean(self) -> Array:
        return stack_sites({name: m.mean for name, m in self._marginals.items()}, 0, self._axes)

    @property
    def std(self) -> Array:
        return stack_sites({name: m.std for name, m in self._marginals.items()}, 0, self._axes)

    def quantile(self, q: ArrayLike) -> Any:
        """`q` is rounded to three decimals. Several levels give a first axis for them."""
        levels = quantile_levels(q)
        chosen = {name: m.quantile(levels) for name, m in self._marginals.items()}
        return stack_sites(chosen, levels.ndim, self._axes)
