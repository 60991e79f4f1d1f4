"""The paths of NUTS. Its draws are all at hand, so the model runs again only for the rest."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.accumulators import Name, base_of
from ppl.densities import FixedSites
from ppl.engines import Engine, deferred_engine, follow
from ppl.numerics import Array
from ppl.particles import DeferredPaths, Paths, SiteColumn, effective_number


class PathMaker:
    """It reads the model's constants now, and compiles it only if a result needs that."""

    def __init__(self, tasks: Engine, sites: FixedSites, has_records: bool, row: Array) -> None:
        """One run on the values in `row` finds the names, and makes the checks at a run's end."""
        self._engine = deferred_engine(tasks.setup)
        self._sites = sites
        self._has_records = has_records
        engine = self._engine() if tasks.setup.model._integrated else tasks
        with contextlib.closing(follow(engine, sites.choices(row[None]), 0)) as run:
            self._example = run.paths()

    def paths(self, values: Array) -> Paths:
        """From a row for each draw."""

        @functools.cache
        def whole() -> Paths:
            return follow(self._engine(), self._sites.choices(values), 0).paths()

        return DrawPaths(self._sites, values, self._example, whole, self._has_records)


class DrawPaths(DeferredPaths):
    """See `Paths` for the meaning of each method."""

    def __init__(
        self,
        sites: FixedSites,
        values: Array,
        example: Paths,
        whole: Callable[[], Paths],
        has_records: bool,
    ) -> None:
        self._values, self._example, self._make_whole = values, example, whole
        self._places = {name: (columns, shape) for name, columns, shape in sites}
        self._drawn, self._has_records = set(map(base_of, self._places)), has_records
        self._slots = np.arange(len(values))
        self.observations, self.pinned = example.observations, example.pinned
        self.pseudo = example.pseudo

    def column(self, name: Name) -> SiteColumn:
        if name not in self._places:
            return self._whole().column(name)
        columns, shape = self._places[name]
        return SiteColumn(self._slots, self._values[:, columns].reshape(len(self._slots), *shape))

    def weighted(self, name: Name, weights: Array) -> tuple[SiteColumn, Array]:
        return (column := self.column(name)), weights[column.slots]

    def ancestors(self, name: Name, weights: Array) -> float:
        return effective_number(weights[self.column(name).slots])

    def __reduce__(self) -> tuple[Any, ...]:
        return _same, (self._whole(),)

    def _whole(self) -> Paths:
        return self._make_whole()

    def _source(self, base: str | None) -> Paths:
        """Only some runs may have a record."""
        is_drawn = base in self._drawn and not self._example.is_recorded(base or "")
        return self._example if is_drawn or not self._has_records else self._whole()


def _same(paths: Paths) -> Paths:
    return paths
