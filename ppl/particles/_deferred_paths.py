"""Paths that have some sites at hand, and run the model again for all else."""

import abc
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Self

from numpy.typing import NDArray

from ppl.accumulators import Index, Name
from ppl.particles._paths import Paths, SiteColumn, Slots
from ppl.particles._taken import taken_from


class DeferredPaths(abc.ABC):
    """See `Paths` and `Replayable` for the meaning of each public method."""

    @abc.abstractmethod
    def column(self, name: Name) -> SiteColumn: ...

    @abc.abstractmethod
    def _whole(self) -> Paths:
        """Those of the later run, which is made at the first call."""

    @abc.abstractmethod
    def _source(self, base: str | None) -> Paths:
        """The cheapest that know these sites."""

    def names(self, base: str | None = None) -> Collection[Name]:
        return self._source(base).names(base)

    def labels(self, base: str) -> Sequence[Index]:
        return self._source(base).labels(base)

    def is_recorded(self, base: str) -> bool:
        return self._source(base).is_recorded(base)

    def returned(self) -> NDArray[Any]:
        return self._whole().returned()

    def accumulated(self, name: str) -> NDArray[Any]:
        return self._whole().accumulated(name)

    def taken(self, slots: Slots, steps: int | None, bases: Collection[str] | None) -> list[Any]:
        return taken_from(self._whole(), slots, steps, bases)

    def picked(self, names: Sequence[Name], slots: Slots) -> Iterator[SiteColumn]:
        return (self.column(name).pick(slots) for name in names)

    def __deepcopy__(self, memo: object) -> Self:
        return self
