"""The `Paths` of particles with no history: the latest value under each name."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators import Index, Name, base_of
from ppl.numerics import Array, Pseudo
from ppl.particles._paths import Paths, SiteColumn, distinct_draws, joined
from ppl.particles._population import Population


class LatestPaths:
    """`"x"` is the latest of all the sites `("x", t)`. That one also keeps its own name."""

    def __init__(self, read: Callable[[], Any], pseudo: Pseudo, present: Population | None) -> None:
        """What it reads has one site at most under each name, for each particle.

        `present` has the same particles at their last observation, if those are at hand.
        """
        self._read, self.pseudo, self.present = read, pseudo, present

    @functools.cached_property
    def sites(self) -> Paths:
        sites: Paths = self._read()
        return sites

    @property
    def observations(self) -> int:
        return self.sites.observations

    @property
    def pinned(self) -> set[str]:
        return self.sites.pinned

    def names(self, base: str | None = None) -> Collection[Name]:
        if base is None:
            return dict.fromkeys(map(base_of, self.sites.names()))
        family = self.sites.names(base)
        return dict.fromkeys([base, *family] if family else [])

    def labels(self, base: str) -> Sequence[Index]:
        return ()  # Its sites are never stacked.

    def column(self, name: Name) -> SiteColumn:
        names = self.sites.names(name) if isinstance(name, str) else [name]
        return joined([self.sites.column(own) for own in names])

    def weighted(self, name: Name, weights: Array) -> tuple[SiteColumn, Array]:
        return self.column(name), weights

    def ancestors(self, name: Name, weights: Array) -> float:
        return distinct_draws(self.column(name), weights) or np.inf

    def is_recorded(self, base: str) -> bool:
        return False

    def returned(self) -> NDArray[Any]:
        return self.sites.returned()

    def accumulated(self, name: str) -> NDArray[Any]:
        return self.sites.accumulated(name)

    def __getstate__(self) -> dict[str, Any]:
        return {"sites": self.sites, "pseudo": self.pseudo, "present": None}
