"""The draws of a model whose sites are fixed, and their places in a vector of values."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.accumulators import Name, format_name
from ppl.compiler.gradients import DensitySite
from ppl.distributions import REAL
from ppl.errors import ModelError
from ppl.modeling import Choices, Family, SiteType
from ppl.numerics import Array, Ints


class _Places(NamedTuple):
    """Of the sites of one type, in the order of their indices."""

    indices: Ints
    starts: Ints


class FixedSites:
    def __init__(self, rows: Ints, sites: Sequence[DensitySite], known: Sequence[Any]) -> None:
        """`rows` are as a kernel that `LISTS_SITES` writes them."""
        found = defaultdict[SiteType, list[Ints]](list)
        self.size = 0
        for number, site in enumerate(sites):
            own = rows[rows[:, 0] == number]
            shape = site.layout.shape(known)
            split = site.pattern.fields
            self.size += len(own) * math.prod(shape)
            for fields in np.unique(own[:, 3 : 3 + split], axis=0).tolist() if split else [[]]:
                part = own[(own[:, 3 : 3 + split] == fields).all(axis=1)]
                rank = site.pattern.indices
                site_type = SiteType(site.pattern.base(fields), rank, shape, "f", site.law)
                found[site_type].append(part[:, [2, *range(3 + split, 3 + split + rank)]])
        self._places: dict[SiteType, _Places] = {}
        for site_type, parts in sorted(found.items()):
            if len(table := np.concatenate(parts)):
                table = table[np.lexsort(table.T[::-1][:-1])] if site_type.rank else table
                self._places[site_type] = _Places(table[:, 1:].copy(), table[:, 0].copy())
        self._require_distinct()

    def __iter__(self) -> Iterator[tuple[Name, slice, tuple[int, ...]]]:
        """The name, the columns and the shape of each, in the order of the draws."""
        sites = [
            (start, site_type.name(index), site_type.shape)
            for site_type, places in self._places.items()
            for index, start in zip(places.indices.tolist(), places.starts.tolist(), strict=True)
        ]
        for start, name, shape in sorted(sites, key=lambda site: site[0]):
            yield name, slice(start, start + math.prod(shape)), shape

    def name_of(self, column: int) -> Name:
        return next(name for name, columns, _ in self if column < columns.stop)

    def choices(self, values: Array) -> Choices:
        """From a row for each run. A site with a NaN is absent. The densities are left at 0."""
        families = {}
        for site_type, (indices, starts) in self._places.items():
            columns = starts[:, None] + np.arange(math.prod(site_type.shape))
            own = np.ascontiguousarray(values.T[columns].swapaxes(1, 2))
            densities = np.where(np.isnan(own).any(axis=2), math.nan, 0.0)
            support = np.tile([-math.inf, math.inf, REAL], (len(indices), 1))
            shaped = own.reshape(*densities.shape, *site_type.shape)
            families[site_type] = Family(indices, shaped, densities, support)
        return Choices(len(values), families)

    def _require_distinct(self) -> None:
        tables = defaultdict[tuple[str, int], list[Ints]](list)
        for site_type, places in self._places.items():
            tables[site_type.base, site_type.rank].append(places.indices)
        for site_type in self._places:
            table = np.concatenate(tables[site_type.base, site_type.rank])
            table = table[np.lexsort(table.T)] if site_type.rank else table
            for row in table[1:][(table[1:] == table[:-1]).all(axis=1)][:1].tolist():
                raise ModelError(
                    f"the name {format_name(site_type.name(row))} is used twice in one run; give "
                    'each draw its own, as in ("x", t)'
                )
