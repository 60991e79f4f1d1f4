"""The draws of many runs as a matrix, to propose new values in."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators import Name
from ppl.distributions import (
    CIRCLE,
    CORRELATION_FACTOR,
    HIGH,
    LOW,
    ORDERED,
    OTHER,
    POSITIVE_DEFINITE,
    REAL,
    SIMPLEX,
    SINGULAR,
    SORT,
)
from ppl.modeling import Choices, Family, SiteType, rows_of
from ppl.moves._transform import Transform
from ppl.numerics import Array, Ints

CONTINUOUS = (REAL, SIMPLEX, CIRCLE, POSITIVE_DEFINITE, ORDERED, CORRELATION_FACTOR)
# The sorts that can only be drawn again.
REDRAWN = (OTHER, SINGULAR)


class _Columns(NamedTuple):
    site_type: SiteType
    indices: Ints
    columns: slice


def sorts_of(site_type: SiteType, family: Family) -> Array:
    """For each site. A user's distribution that draws only whole floats is no continuous one."""
    sorts = family.support[:, SORT]
    if site_type.kind != "f" or not family.values.size:
        return sorts
    values = family.values.reshape(len(sorts), -1)
    is_whole = (np.floor(values) == values) & (np.abs(values) < 2**40)
    return np.where((sorts == REAL) & is_whole.all(axis=1), OTHER, sorts)


class Layout:
    """A column for each element of the sites of some sorts, and a row for each run."""

    def __init__(self, choices: Choices, sorts: Collection[int]) -> None:
        chosen = choices.only(
            lambda site_type, family: np.isin(sorts_of(site_type, family), list(sorts))
        )
        self._blocks: list[_Columns] = []
        # The columns of each site, and of each vector or matrix whose elements are tied together.
        self.sites: dict[tuple[Name, SiteType], range] = {}
        self.simplices: list[range] = []
        self.matrices: list[range] = []
        self.ordered: list[range] = []
        self.correlations: list[range] = []
        self.size = 0
        for site_type, family in chosen.families.items():
            start, width = self.size, math.prod(site_type.shape)
            for index, support in zip(family.indices.tolist(), family.support, strict=True):
                self.sites[site_type.name(index), site_type] = own = range(
                    self.size, self.size + width
                )
                self._note_ties(own, support[SORT], site_type.shape)
                self.size += width
            self._blocks.append(_Columns(site_type, family.indices, slice(start, self.size)))
        self.support = self.supports_in(chosen)

    def _note_ties(self, site: range, sort: float, shape: tuple[int, ...]) -> None:
        for own, groups, axes in (
            (SIMPLEX, self.simplices, 1),
            (ORDERED, self.ordered, 1),
            (POSITIVE_DEFINITE, self.matrices, 2),
            (CORRELATION_FACTOR, self.correlations, 2),
        ):
            if sort == own:
                width = math.prod(shape[-axes:])
                groups.extend(site[i : i + width] for i in range(0, len(site), width))

    def transform(self, support: Array) -> Transform:
        return Transform(support, *self.ties)

    @property
    def ties(self) -> list[list[range]]:
        """In the order that `Transform` takes them."""
        return [self.simplices, self.matrices, self.ordered, self.correlations]

    def supports_in(self, choices: Choices) -> Array:
        """A row for each column."""
        supports = [np.empty((0, 3))]
        for site_type, indices, _ in self._blocks:
            family = choices.families[site_type]
            own = family.support[rows_of(indices, family)].repeat(
                math.prod(site_type.shape), axis=0
            )
            if site_type.kind == "b":  # Any other number would be taken as True.
                own[:, :SORT] = own[:, :SORT].clip(0, 1)
            supports.append(own)
        return np.concatenate(supports)

    def columns_in(self, choices: Choices, starts: dict[SiteType, int]) -> Ints:
        """Its own, in a matrix that has each family of `choices` from its start on."""
        columns = [np.empty(0, np.int64)]
        for site_type, indices, _ in self._blocks:
            family, width = choices.families[site_type], math.prod(site_type.shape)
            rows = np.arange(len(family.indices))[rows_of(indices, family)]
            columns.append((starts[site_type] + width * rows[:, None] + np.arange(width)).ravel())
        return np.concatenate(columns)

    def read(self, choices: Choices) -> Array:
        """NaN where a run has no such site. The choices must have a row for each site."""
        matrix = np.empty((choices.size, self.size))
        for site_type, indices, columns in self._blocks:
            family = choices.families[site_type]
            rows = rows_of(indices, family)
            values = family.values[rows].reshape(len(indices), choices.size, -1)
            values = np.where(np.isnan(family.log_density[rows])[..., None], np.nan, values)
            matrix[:, columns] = values.swapaxes(0, 1).reshape(choices.size, -1)
        return matrix

    def written(self, choices: Choices, matrix: Array, shifts: Array | None = None) -> Choices:
        """With these values, and with the `shifts` of a site's elements added to its density."""
        families, size = dict(choices.families), choices.size
        for site_type, indices, columns in self._blocks:
            family = families[site_type]
            rows = rows_of(indices, family)
            values, densities = family.values.copy(), family.log_density
            values[rows] = (
                matrix[:, columns].reshape(size, len(indices), *site_type.shape).swapaxes(0, 1)
            )
            if shifts is not None:
                densities = densities.copy()
                densities[rows] += shifts[:, columns].reshape(size, len(indices), -1).sum(axis=2).T
            families[site_type] = Family(family.indices, values, densities, family.support)
        return Choices(size, families)


class Space:
    """The continuous draws of a population, unconstrained."""

    def __init__(self, choices: Choices) -> None:
        self.layout = layout = Layout(choices, CONTINUOUS)
        self.transform = layout.transform(layout.support)
        if layout.simplices:
            self.transform = self.transform.pivoted(self.transform.largest(layout.read(choices)))
        self.size = self.transform.size

    def positions(self, choices: Choices, rng: np.random.Generator | None = None) -> Array:
        z = self.transform.unconstrain(self.transform.gathered(self.layout.read(choices)), rng)[0]
        return np.where(np.isfinite(z), z, np.nan)

    def moved(self, choices: Choices, positions: Array) -> tuple[Choices, NDArray[np.bool_]]:
        """The choices at other positions, with the Jacobian in their densities, for `log_gain`.

        A run whose positions stand for no values keeps its own, and is flagged as not valid.
        """
        old, new = self.layout.read(choices), self.transform.constrain(positions)
        before, after = (self.transform.unconstrain(x)[1] for x in (old, new))
        is_moving = np.isfinite(before) & np.isfinite(old)
        is_valid = np.asarray(((np.isfinite(after) & np.isfinite(new)) | ~is_moving).all(axis=1))
        is_moving &= is_valid[:, None]
        shifts = np.subtract(before, after, out=np.zeros(old.shape), where=is_moving)
        return self.layout.written(choices, np.where(is_moving, new, old), shifts), is_valid


def nudged(values: Array, scales: Array, support: Array, rng: np.random.Generator) -> Array:
    """A symmetric step on the integers, of at least 1. Between two bounds it wraps around."""
    noise = rng.standard_normal(len(values))
    steps = np.copysign(1 + np.floor(np.abs(noise) * scales), noise)
    low, high = support[:, LOW], support[:, HIGH]
    with np.errstate(invalid="ignore"):
        wrapped = low + (values - low + steps) % (high - low + 1)
    is_inside = (low <= values) & (values <= high)
    return np.where(
        is_inside, np.where(np.isfinite(wrapped + high), wrapped, values + steps), values
    )


def spread_of(z: Array) -> tuple[Array, Array]:
    """Each column's middle and a scale that far outliers do not change. NaN is left out."""
    ordered, counts = np.sort(z, axis=0), np.count_nonzero(z == z, axis=0)
    ranks = (np.array([[0.1], [0.5], [0.9]]) * np.maximum(counts - 1, 0)).round().astype(np.intp)
    low, middle, high = np.nan_to_num(np.take_along_axis(ordered, ranks, axis=0))
    # Between those quantiles a normal law has 2.56 standard deviations.
    return middle, np.where(high > low, (high - low) / 2.56, 0.1)
