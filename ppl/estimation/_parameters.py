"""The parameters of a search, as values by name and as a position on the whole real line."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ppl.accumulators import Name, base_of, canonical_name, format_name, indices_of
from ppl.densities import given_row
from ppl.errors import ModelError
from ppl.modeling import Choices
from ppl.moves import ParameterVector, Transform, spread_of
from ppl.numerics import Array, Flags, Ints
from ppl.results import Element

# A value stays so far from a bound, as a share of that, so that a chain can start at it.
_MARGIN, _TINY = 1e-12, 1e-100
_FAR_OUT = 3.0


class Part(NamedTuple):
    """Some coordinates of the position, and the columns of the values that they give."""

    coordinates: Ints
    columns: Ints
    transform: Transform


class Parameters:
    """The values have a column for each element. A profile holds one, which has no coordinate."""

    def __init__(self, prior: Choices, held: Name | None = None) -> None:
        """`prior` has runs from the prior, at just these sites."""
        self.vector = vector = ParameterVector(prior)
        self.columns = dict(vector.real.sites)
        for site, own in vector.whole.sites.items():
            self.columns[site] = range(vector.real.size + own.start, vector.real.size + own.stop)
        self.width = vector.real.size + vector.whole.size
        self._support = vector.real.supports_in(prior)
        self._ties = [own for kind in vector.real.ties for own in kind]
        self.held = -1 if held is None else self._column_of(held)
        is_free = np.arange(self.width) != self.held
        for column in (np.flatnonzero(is_free[vector.real.size :]) + vector.real.size).tolist():
            raise ModelError(
                f"{self.label(column)} takes whole numbers, which a search cannot step through. "
                "Leave it out of params, and `fix` it or `profile` over it"
            )
        self.whole = self._part(np.flatnonzero(is_free), None)
        self._parts: dict[bytes, Part] = {}
        self.size = self.whole.transform.size
        # The column that each coordinate stands for.
        self.elements = self.whole.columns[self.whole.transform.elements]
        self.bounds = self.whole.transform.bounds
        self.is_bounded = np.asarray(np.isfinite(self.bounds).any(axis=0))
        self.prior = self.positions(vector.read(prior))
        self.middle, self.spread = spread_of(self.prior)

    def values(self, positions: Array, held: float) -> Array:
        """A row for each."""
        values = np.full((len(positions), self.width), held, float)
        values[:, self.whole.columns] = self.whole.transform.constrain(positions)
        return values

    def row(self, position: Array, held: float) -> Array:
        return np.asarray(self.values(position[None], held)[0])

    def positions(self, values: Array) -> Array:
        return self.inside(self.whole.transform.unconstrain(values[:, self.whole.columns])[0])

    def inside(self, positions: Array) -> Array:
        """Moved to where the values can be told from their bounds."""
        low, high = self.bounds
        with np.errstate(invalid="ignore"):
            width = np.where(high - low < math.inf, high - low, 1.0)
        gaps = np.where(np.isinf(self.bounds), _TINY, _MARGIN * np.abs(self.bounds) / width + _TINY)
        reach = np.where(self.is_bounded, -np.log(np.minimum(gaps, 1e-3)), math.inf)
        return np.asarray(np.clip(positions, -reach[0], reach[1]))

    def scales(self, position: Array) -> Array:
        """A long step for each coordinate, before the data have said anything."""
        free = np.maximum(np.maximum(self.spread, 1.0), np.abs(position - self.middle) / 2)
        return np.where(self.is_bounded, 1.0, free)

    def nearer_bounds(self, position: Array) -> Array:
        """For each coordinate, the one on its side of the prior's middle."""
        return np.asarray(np.where(position > self.middle, *self.bounds[::-1]))

    def is_near_bound(self, position: Array) -> Flags:
        is_far_out = np.abs(position - self.middle) > _FAR_OUT
        return np.asarray(is_far_out & np.isfinite(self.nearer_bounds(position)))

    def part(self, is_chosen: Flags) -> Part:
        """Coordinates that are tied together must be chosen together."""
        if (key := is_chosen.nonzero()[0].tobytes()) in self._parts:
            return self._parts[key]
        is_wanted = np.zeros(self.width, np.bool_)
        is_wanted[self.elements] = is_chosen
        for own in self._ties:
            is_wanted[own] = is_wanted[own].any()
        part = self._part(np.flatnonzero(is_wanted), np.flatnonzero(is_chosen))
        return self._parts.setdefault(key, part)

    def widest(self, spans: Ints) -> Ints:
        """The least and the greatest among the coordinates that each is tied to."""
        spans = spans.copy()
        for own in self._ties:
            tied = slice(*np.searchsorted(self.elements, [own.start, own.stop]))
            if tied.start < tied.stop:
                spans[0, tied], spans[1, tied] = spans[0, tied].min(), spans[1, tied].max()
        return spans

    def by_name(self, row: Array) -> dict[Name, Any]:
        shaped = {name: row[own].reshape(shape).copy() for name, own, shape in self._sites()}
        return {name: value if value.ndim else value.item() for name, value in shaped.items()}

    def starts(self, init: Mapping[Any, Any], candidates: Array, model_name: str) -> Array:
        """The candidate positions, with what `init` gives."""
        given = given_row(self._sites(), init, "init", model_name, "which is not among the params")
        rows = np.where(np.isnan(given), self.values(candidates, 0.0), given)
        positions = self.positions(rows)
        is_off = ~np.isclose(self.values(positions, 0.0), rows, 1e-6, 1e-9)
        is_off[:, self.elements] |= (rows[:, self.elements, None] == self.bounds.T).any(axis=2)
        for column in np.flatnonzero(is_off.any(axis=0) & ~np.isnan(given)).tolist():
            if column != self.held:
                raise ValueError(
                    f"init gives {self.label(column)} the value {given[column]}, which is outside "
                    "the support of its distribution, or on its edge"
                )
        return np.unique(positions, axis=0)

    def support_of(self, column: int) -> tuple[float, float]:
        low, high, _ = np.vstack([self._support, self.vector.whole_support])[column].tolist()
        return low, high

    def _sites(self) -> Iterator[tuple[Name, slice, tuple[int, ...]]]:
        for (name, site_type), own in self.columns.items():
            yield name, slice(own.start, own.stop), site_type.shape

    def element(self, column: int) -> Element:
        (name, site_type), own = next(pair for pair in self.columns.items() if column in pair[1])
        return Element(name, tuple(map(int, np.unravel_index(column - own.start, site_type.shape))))

    def label(self, column: int) -> str:
        return self.element(column).label

    def columns_of(self, name: Name) -> list[int]:
        """Of a site, of all the sites `(name, j)`, or of a part of an array."""
        name, found = canonical_name(name), []
        wanted = indices_of(name)
        for (site, site_type), own in self.columns.items():
            start, rest = wanted[: site_type.rank], wanted[site_type.rank :]
            is_inside = len(rest) <= len(site_type.shape) and all(
                isinstance(i, int) and 0 <= i < n
                for i, n in zip(rest, site_type.shape, strict=False)
            )
            if (
                base_of(site) == base_of(name)
                and indices_of(site)[: len(start)] == start
                and is_inside
            ):
                found += np.reshape(own, site_type.shape)[rest].ravel().tolist()  # type: ignore[index]
        return found

    def _column_of(self, name: Name) -> int:
        if len(columns := self.columns_of(name)) != 1:
            element = self.element(columns[0]) if columns else None
            shown = element and format_name((base_of(element.site), *element.indices))
            hint = f"; name one, as in {shown}" * bool(columns)
            raise ValueError(
                f"a profile is over one number, but {format_name(name)} has {len(columns)}{hint}"
            )
        if any(columns[0] in own for own in self._ties):
            raise ValueError(
                f"{format_name(name)} cannot be held while the other elements of its site vary, "
                "as they constrain each other; draw it on its own"
            )
        return columns[0]

    def _part(self, columns: Ints, coordinates: Ints | None) -> Part:
        place = dict(zip(columns.tolist(), range(len(columns)), strict=True))
        ties = (
            [
                range(place[own.start], place[own.start] + len(own))
                for own in kind
                if own.start in place
            ]
            for kind in self.vector.real.ties
        )
        transform = Transform(self._support[columns], *ties)
        return Part(
            np.arange(transform.size) if coordinates is None else coordinates, columns, transform
        )
