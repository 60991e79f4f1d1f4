"""The paths of runs that have drawn their observations."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators import HIDDEN, VALUE, Index, Name, base_of, format_name, indices_of
from ppl.errors import ModelError
from ppl.forecasting._following import FinishedRuns
from ppl.forecasting._points import Datum, by_name, data_in, places_in
from ppl.numerics import Array
from ppl.particles import Paths, SiteColumn, Slots, distinct_draws, families_of

_FEW = 8


def few_of(size: int) -> Slots:
    """Enough rows to tell what all have in common."""
    return np.linspace(0, size - 1, min(size, _FEW)).astype(np.intp)


class ForecastPaths:
    """The observations are sites too. See `Paths` for the meaning of each method."""

    def __init__(
        self, runs: Paths, few: Paths, size: int, few_size: int, earlier: Mapping[Name, int] = {}
    ) -> None:
        """`few` has `few_size` of the rows. `earlier` counts observations before the runs began."""
        self.runs, self.few, self.size, self._earlier = runs, few, size, earlier
        self._few_size = few_size
        self.pinned, self.pseudo = runs.pinned, runs.pseudo
        # The runs may come from the draws of so many chains, one chain after the other.
        self.chains: int | None = None
        # Whether `solve_ode` has ended each run.
        self.is_failed = np.zeros(size, np.bool_)

    @classmethod
    def of(cls, finished: FinishedRuns) -> Self:
        population, sound = finished.population, np.flatnonzero(~finished.is_failed)
        few = sound[few_of(len(sound))] if len(sound) else np.zeros(1, np.intp)
        paths = cls(population.paths(), population.take(few).paths(), len(population), len(few))
        paths.is_failed = finished.is_failed
        return paths

    @property
    def observations(self) -> int:
        return self.runs.observations

    @functools.cached_property
    def observed(self) -> dict[Name, SiteColumn]:
        return by_name(places_in(self.runs, VALUE), self.size, earlier=self._earlier)

    @functools.cached_property
    def data(self) -> dict[Name, Datum]:
        """Of the observations that the few rows have."""
        return data_in(self.few, self._few_size, self._earlier)

    @functools.cached_property
    def incomplete(self) -> set[str]:
        """The bases of the observations that have a missing value, or whose data vary."""
        return {
            base_of(name)
            for name, datum in self.data.items()
            if datum.values is None or np.isnan(datum.values).any()
        }

    def point_shape(self, name: Name) -> tuple[int, ...]:
        """The leading axes of an observation's value, along which its data points lie."""
        shape, datum = self.observed[name].values.shape[1:], self.data.get(name)
        return shape if datum is None else tuple(datum.is_missing.shape)

    def is_observed(self, base: str) -> bool:
        return not self.runs.names(base) and base in self._families

    def names(self, base: str | None = None) -> Collection[Name]:
        if base is None:
            self._refuse_clash(set(map(base_of, self.runs.names())) & self._families.keys())
            return dict.fromkeys([*self.runs.names(), *self.observed])
        if base in HIDDEN:
            return ()
        if latent := self.runs.names(base):
            self._refuse_clash({base} & self._observed_bases)
        return latent or self._families.get(base, {})

    def labels(self, base: str) -> Sequence[Index]:
        if not self.is_observed(base):
            return self.runs.labels(base)
        return list({index: None for name in self._families[base] for index in indices_of(name)})

    def column(self, name: Name) -> SiteColumn:
        return self.observed[name] if self.is_observed(base_of(name)) else self.runs.column(name)

    def weighted(self, name: Name, weights: Array) -> tuple[SiteColumn, Array]:
        if self.is_observed(base_of(name)):
            return self.observed[name], weights
        return self.runs.weighted(name, weights)

    def ancestors(self, name: Name, weights: Array) -> float:
        return distinct_draws(*self.weighted(name, weights)) or np.inf

    def is_recorded(self, base: str) -> bool:
        return self.runs.is_recorded(base)

    def returned(self) -> NDArray[Any]:
        return self.runs.returned()

    def accumulated(self, name: str) -> NDArray[Any]:
        return self.runs.accumulated(name)

    def __getstate__(self) -> dict[str, Any]:
        """With the observations worked out, since the model does not go along."""
        names = "observed", "data", "_observed_bases"
        return {name: getattr(self, name) for name in names} | vars(self) | {"few": None}

    @functools.cached_property
    def _families(self) -> dict[str, dict[Name, None]]:
        return families_of(self.observed)

    @functools.cached_property
    def _observed_bases(self) -> set[str]:
        """As far as the few rows tell, so that reading a draw does not cost all observations."""
        return set(map(base_of, by_name(places_in(self.few, VALUE), self._few_size)))

    def _refuse_clash(self, bases: set[str]) -> None:
        if bases:
            raise ModelError(
                f"{format_name(min(bases))} names both a draw and an observation; rename one"
            )
