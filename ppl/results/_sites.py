"""The sites of a weighted sample, by the names that users give."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators import (
    Axes,
    Index,
    Name,
    base_of,
    canonical_name,
    format_index,
    format_name,
    indices_of,
    near_names,
    stack_sites,
)
from ppl.errors import DiagnosticWarning, _warn
from ppl.forecasting import LONE, Datum, ForecastPaths
from ppl.numerics import Array
from ppl.particles import Paths, SiteColumn
from ppl.results._coordinates import Coordinate, Coordinates, first_indices
from ppl.results._statistics import Weighted

# One name, several, or None for all.
Names = Name | list[Name] | None
# A site is rare if it is this much less probable than another of its base. Where their number is
# random, more particles only bring more such sites.
_RARE = 0.01
# Indices that lie further apart, and span more in all, hardly count anything.
_SPARSEST, _SHORT_SPAN = 20, 1000


class Element(NamedTuple):
    """One number of a site's value."""

    site: Name
    within: tuple[int, ...] = ()

    @property
    def indices(self) -> tuple[Index, ...]:
        return (*indices_of(self.site), *self.within)

    @property
    def label(self) -> str:
        indices = ", ".join(map(format_index, self.indices))
        return base_of(self.site) + (f"[{indices}]" if indices else "")

    def of(self, column: SiteColumn) -> SiteColumn:
        return SiteColumn(column.slots, np.moveaxis(column.values, 0, -1)[self.within])


@dataclass(frozen=True)
class SiteView:
    paths: Paths
    weights: Array
    coordinates: Coordinates = field(default_factory=Coordinates)
    _found: dict[str, Coordinate | None] = field(default_factory=dict)
    _axes: dict[str, Axes] = field(default_factory=dict)
    _probabilities: dict[Name, float] = field(default_factory=dict)

    def named(self, name: Name) -> list[Name]:
        """The site of this name, or else all the sites `(name, t)`."""
        name = canonical_name(name)
        family = self.paths.names(base_of(name))
        if name in family:
            return [name]
        if not family or not isinstance(name, str):
            hint = near_names(name, self.paths.names())
            raise KeyError(f"there is no site {format_name(name)}{hint}")
        return list(family)

    def chosen(self, names: Names) -> dict[str, list[Name]]:
        """By their names without indices, each in the order of its indices."""
        if names is None:
            sites = list(self.paths.names())
        else:
            asked = names if isinstance(names, list) else [names]
            sites = [site for name in asked for site in self.named(name)]
        families: dict[str, list[Name]] = {}
        for site in dict.fromkeys(sites):
            families.setdefault(base_of(site), []).append(site)
        return {
            base: sorted(family, key=self.axes(base).position) for base, family in families.items()
        }

    def axes(self, base: str) -> Axes:
        if base not in self._axes:
            self._axes[base] = Axes(self.paths.names(base), self.paths.labels(base))
        return self._axes[base]

    def data(self, base: str) -> Mapping[Name, Datum]:
        """If these sites are observations, it has what they were given."""
        is_observed = isinstance(self.paths, ForecastPaths) and self.paths.is_observed(base)
        return self.paths.data if is_observed else {}  # type: ignore[attr-defined]

    def is_only_data(self, base: str) -> bool:
        """Whether these sites are observations, none of which was missing."""
        return bool(self.data(base)) and base not in self.paths.incomplete  # type: ignore[attr-defined]

    def indices(self, element: Element) -> tuple[Index, ...]:
        """The number of a lone observation with no name is no axis."""
        is_lone = element.site == LONE and len(self.paths.names(LONE[0])) == 1
        return element.within if is_lone and self.data(LONE[0]) else element.indices

    def first_indices(self, base: str) -> list[Index]:
        family = self.paths.names(base)
        rows = [self.indices(e) for site in family for e in self._edge(site, len(family))]
        return first_indices(rows, self.axes(base).labels.get(0, ()))

    def coordinate(self, base: str) -> Coordinate | None:
        if base not in self._found:
            may_have = base in self.coordinates.given or (
                self.coordinates.columns and self.data(base)
            )
            indices = self.first_indices(base) if may_have else []
            self._found[base] = (
                self.coordinates.find(base, indices, self.data(base)) if indices else None
            )
        return self._found[base]

    def label(self, element: Element) -> str:
        base, own = base_of(element.site), self.indices(element)
        if not own or (coordinate := self.coordinate(base)) is None:
            return element.label
        return f"{base}[{', '.join([coordinate.text(own[0]), *map(format_index, own[1:])])}]"

    def labels_among(self, names: Collection[Name]) -> Sequence[Index]:
        """The order for sites of one base. With no string in them, the paths are not traced."""
        return self.paths.labels(base_of(next(iter(names)))) if Axes(names).labels else ()

    def numeric(self, names: Names) -> dict[str, list[Name]]:
        """Like `chosen`, for sites that hold real numbers. To ask for another is an error."""
        families = {}
        for base, family in self.chosen(names).items():
            if real := [site for site in family if self._values(site).dtype.kind in "biuf"]:
                families[base] = real
            elif names is not None:
                raise TypeError(f"{format_name(base)} does not hold real numbers of one shape")
        return families

    def elements(self, site: Name) -> Iterator[Element]:
        return (Element(site, within) for within in np.ndindex(self._values(site).shape[1:]))

    def width(self, site: Name) -> int:
        """The number of its elements."""
        return int(np.prod(self._values(site).shape[1:]))

    def sample(self, site: Name) -> Weighted:
        return Weighted(*self.paths.weighted(site, self.weights))

    def sample_of(self, element: Element) -> Weighted:
        column, weights = self.paths.weighted(element.site, self.weights)
        return Weighted(element.of(column), weights)

    def probability(self, site: Name) -> float:
        if site not in self._probabilities:
            column, weights = self.paths.weighted(site, self.weights)
            self._probabilities[site] = float(weights[column.slots].sum())
        return self._probabilities[site]

    def rare(self, names: Collection[Name]) -> set[Name]:
        return rare_among({name: self.probability(name) for name in names})

    def gather(
        self, name: Name, measure: Callable[[Name], NDArray[Any]], leading_axes: int = 0
    ) -> NDArray[Any]:
        """The measure of one site, or those of a family in one array."""
        sites = self.named(name)
        if sites == [canonical_name(name)]:
            return measure(sites[0])
        self.warn_if_sparse(base_of(name))
        arrays = {site: measure(site) for site in reversed(sites)}
        return stack_sites(arrays, leading_axes, self.axes(base_of(name)))

    def warn_if_sparse(self, base: str) -> None:
        """An integer is a position in the array of its family, also if it is meant as a label."""
        firsts: set[Any] = {indices_of(site)[0] for site in self.paths.names(base) if site != base}
        if firsts and 0 not in self.axes(base).labels:
            span = max(firsts) - min(firsts)
            if span > max(_SPARSEST * len(firsts), _SHORT_SPAN):
                _warn(
                    f"the {len(firsts):,} indices of {format_name(base)} are positions in an array "
                    f"of {max(firsts) + 1:,}, which is NaN elsewhere. If they are labels, such as "
                    "IDs, make them strings",
                    DiagnosticWarning,
                )

    def _edge(self, site: Name, sites: int) -> Iterator[Element]:
        """Enough of its elements to meet all the first indices."""
        return self.elements(site) if sites == 1 or isinstance(site, str) else iter([Element(site)])

    def _values(self, site: Name) -> NDArray[Any]:
        return self.paths.weighted(site, self.weights)[0].values


def is_optional(probability: Any) -> Any:
    """Whether some particles with weight lack a site."""
    return probability < 1 - 1e-9


def rare_among(probabilities: Mapping[Name, float]) -> set[Name]:
    """They include those that only particles of weight zero have."""
    highest: dict[str, float] = {}
    for name, own in probabilities.items():
        highest[base_of(name)] = max(own, highest.get(base_of(name), 0.0))
    return {n for n, own in probabilities.items() if not own or own < _RARE * highest[base_of(n)]}
