"""The draws of many runs, as a few arrays. Both engines give them and take them in this form."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ppl import numerics
from ppl.accumulators import Name, decoded, encoded, reduced_with_texts
from ppl.distributions import OTHER, SIMPLEX, safe_range
from ppl.numerics import Array, Ints, bits, kernel

# Sites times runs times elements. Each takes up to 100 bytes during a move.
MOST_NUMBERS = 200_000_000
# The largest integer up to which floats hold all.
MOST_EXACT = 2**53
# As the law of values that are known only by their names. Those suit a site of any kind of number.
ANY_LAW = "*"


class SiteType(NamedTuple):
    """Sites that differ only in their indices. With another type, it is another site."""

    base: str
    rank: int
    shape: tuple[int, ...]
    # "f", "i" or "b" for numbers, which are all held as floats, and "O" for anything else.
    kind: str
    # Densities compare only within one law: a point mass must not pass its value to a `Normal`.
    law: str

    def name(self, index: Sequence[int]) -> Name:
        return decoded(self.base, list(map(int, index)))

    def suits(self, site: "SiteType") -> bool:
        return self == site or (self.law == ANY_LAW and self.kind != "O" and self[:3] == site[:3])


class Family(NamedTuple):
    """The sites of one type along the first axis, in order, and the runs along the second."""

    indices: Ints
    values: NDArray[Any]
    # Under the distribution that the site draws from; NaN where a run has no such site.
    log_density: Array
    # For each site, the `support_figures` that all runs agree on. A disputed end is infinite.
    support: Array

    @classmethod
    def from_rows(cls, size: int, runs: Ints, indices: Ints, values: Any, figures: Array) -> Self:
        """A row for each draw. Its last four `figures` are its log density and its support."""
        if values.dtype.kind in "iu" and np.abs(values).max(initial=0) > MOST_EXACT:
            raise ValueError("this sampler takes no integer draws beyond 2**53; draw two smaller")
        distinct, sites = _distinct_rows(indices)
        family = cls.blank(distinct, size, values)
        runs = np.array(runs)
        family.values[sites if len(distinct) > 1 else 0, runs] = values
        _place_figures(
            np.ascontiguousarray(figures), sites, runs, family.log_density, family.support
        )
        return family

    @classmethod
    def blank(cls, indices: Ints, size: int, like: NDArray[Any]) -> Self:
        """`like` has a value in each row."""
        shape = (len(indices), size, *like.shape[1:])
        require_room(math.prod(shape))
        values = np.zeros(shape, object if like.dtype == object else float)
        return cls(indices, values, np.full(shape[:2], np.nan), np.full((shape[0], 3), np.nan))

    def at(self, rows: Any) -> "Family":
        return Family._make(part[rows] for part in self)

    @property
    def is_present(self) -> NDArray[np.bool_]:
        return np.asarray(self.log_density == self.log_density)

    def is_at_edge(self, row: int) -> NDArray[np.bool_]:
        """For each run, whether a continuous site has an element outside the `safe_range`."""
        low, high, sort = self.support[row].tolist()
        bottom, top = safe_range(low, math.inf if sort == SIMPLEX else high)
        values = self.values[row].reshape(self.values.shape[1], -1)
        is_present = ~np.isnan(self.log_density[row])
        return np.asarray(((values < bottom) | (values > top)).any(axis=1) & is_present)


_DISPUTED = np.array([-math.inf, math.inf, OTHER])


class Choices:
    """The draws of `size` runs, as one family for each type. It never changes."""

    def __init__(self, size: int, families: dict[SiteType, Family]) -> None:
        self.size, self.families = size, families

    def __reduce__(self) -> tuple[Any, ...]:
        tables = (family.indices for family in self.families.values())
        return reduced_with_texts(Choices, (self.size, self.families), *tables)

    @property
    def numbers(self) -> int:
        return sum(family.values.size for family in self.families.values())

    def sites(self) -> Iterator[tuple[Name, SiteType, int]]:
        """The name of each, its type, and its row in that family."""
        for site_type, family in self.families.items():
            for row, index in enumerate(family.indices.tolist()):
                yield site_type.name(index), site_type, row

    def select(self, runs: Ints) -> "Choices":
        return Choices(
            len(runs),
            {
                site_type: Family(
                    f.indices, f.values.take(runs, 1), f.log_density.take(runs, 1), f.support
                )
                for site_type, f in self.families.items()
            },
        )

    def only(self, is_kept: Callable[[SiteType, Family], Any]) -> "Choices":
        """`is_kept` gives a flag for each site of a family."""
        masks = {
            site_type: is_kept(site_type, family) for site_type, family in self.families.items()
        }
        families = {
            site_type: self.families[site_type].at(mask)
            for site_type, mask in masks.items()
            if mask.any()
        }
        return Choices(self.size, families)

    def replaced(self, is_replaced: NDArray[np.bool_], others: "Choices") -> "Choices":
        chosen = np.arange(self.size) + self.size * is_replaced
        return side_by_side([self, others]).select(chosen)

    def log_density(self) -> Array:
        """Of each run's draws, under what they were drawn from."""
        totals = (np.nansum(family.log_density, axis=0) for family in self.families.values())
        with np.errstate(all="ignore"):
            return sum(totals, np.zeros(self.size))

    def has_same_sites(self, others: "Choices") -> NDArray[np.bool_]:
        same = np.ones(self.size, np.bool_)
        for _, (own, other) in aligned([self, others]):
            same &= (own.is_present == other.is_present).all(axis=0)
        return same


def require_room(numbers: int, options: str = "particles or draws") -> None:
    if numbers > MOST_NUMBERS:
        raise ValueError(
            f"the draws of all particles together are over the limit of {MOST_NUMBERS:,} numbers; "
            f"use fewer {options}"
        )


def aligned(parts: Sequence[Choices]) -> Iterator[tuple[SiteType, list[Family]]]:
    """For each type, the family of each part, with a row for every site of any part."""
    for site_type in sorted({site_type for part in parts for site_type in part.families}):
        found = [part.families.get(site_type) for part in parts]
        present = [family for family in found if family]
        indices = present[0].indices
        if len(present) == len(parts) and all(_equal(f.indices, indices) for f in present[1:]):
            yield site_type, present
            continue
        indices, rows = _distinct_rows(np.concatenate([family.indices for family in present]))
        families, at = [], 0
        for part, family in zip(parts, found, strict=True):
            families.append(whole := Family.blank(indices, part.size, present[0].values[0]))
            if family:
                own, at = rows[at : at + len(family.indices)], at + len(family.indices)
                for target, source in zip(whole[1:], family[1:], strict=True):
                    target[own] = source
        yield site_type, families


def side_by_side(parts: Sequence[Choices]) -> Choices:
    """The runs of all the parts."""
    families = {}
    for site_type, pieces in aligned(parts):
        indices, values, densities, supports = zip(*pieces, strict=True)
        least, most = np.fmin.reduce(supports), np.fmax.reduce(supports)
        families[site_type] = Family(
            indices[0],
            np.concatenate(values, axis=1),
            np.concatenate(densities, axis=1),
            np.where(least == most, least, _DISPUTED),
        )
    return Choices(sum(part.size for part in parts), families)


def rows_of(indices: Ints, family: Family) -> Ints | slice:
    """Where in `family` these sites are. If it lacks some, other rows stand in for them."""
    if _equal(indices, family.indices):
        return slice(None)
    rows = _distinct_rows(np.concatenate([indices, family.indices]))[1][: len(indices)]
    return np.minimum(rows, len(family.indices) - 1)


def site_type_of(name: Name, value: Any, dist: Any) -> SiteType:
    base, rank = (name, 0) if isinstance(name, str) else (name[0], len(name) - 1)
    shape, kind, law = (), "f" if type(value) is float else "O", law_of(type(dist))
    if isinstance(value, int | np.number | np.bool_) or type(value) is np.ndarray:
        array = np.asarray(value)
        if (own := array.dtype.kind.replace("u", "i")) in "fib":
            shape, kind = array.shape, own
    is_from_scipy = kind == "f" and not law and dist.support.discrete
    return SiteType(base, rank, shape, kind, "atoms" if is_from_scipy else law)


def law_of(family: type) -> str:
    """The built-in distributions share one, since their kinds tell densities from masses."""
    return "" if getattr(family, "_is_built_in", False) else family.__qualname__


def choices_of(runs: Sequence[Iterable[tuple[Any, ...]]]) -> Choices:
    """From the name, the type, the value and the figures of each draw of each run."""
    found: defaultdict[SiteType, list[Any]] = defaultdict(list)
    for run, draws in enumerate(runs):
        for name, site_type, value, figures in draws:
            found[site_type].append((run, encoded(name), value, figures))
    families = {}
    for site_type in sorted(found):
        owners, indices, values, figures = zip(*found[site_type], strict=True)
        families[site_type] = Family.from_rows(
            len(runs),
            np.array(owners),
            np.array(indices, np.int64),
            np.fromiter(values, object, len(values)) if site_type.kind == "O" else np.array(values),
            np.array(figures),
        )
    return Choices(len(runs), families)


def _equal(a: Ints, b: Ints) -> bool:
    return a is b or (a.shape == b.shape and a.tobytes() == b.tobytes())


def _distinct_rows(indices: Ints) -> tuple[Ints, Ints]:
    """`np.unique` with its inverse, which sorts rows a hundred times more slowly."""
    if not indices.shape[1]:
        return indices[:1].copy(), np.zeros(len(indices), np.int64)
    indices, kinds = np.ascontiguousarray(indices), np.empty(len(indices), np.int64)
    firsts = np.empty(len(indices), np.int64)
    if (cells := _code_in_a_box(indices, kinds)) > 0:
        codes, kinds = numerics.distinct(kinds, cells)
        firsts[kinds] = np.arange(len(kinds))
        return indices[firsts[: len(codes)]], kinds
    table = np.zeros(4 << len(indices).bit_length(), np.int64)
    firsts = firsts[: _distinct_by_hash(indices, table, firsts, kinds)]
    order = np.lexsort(indices[firsts].T[::-1])
    return indices[firsts[order]], np.argsort(order)[kinds]


@kernel()
def _distinct_by_hash(indices: Ints, table: Ints, firsts: Ints, kinds: Ints) -> int:
    """Writes the first row of each kind, and the kind of each row. Gives the number of kinds."""
    count = 0
    for i in range(len(indices)):
        place = 1
        for axis in range(indices.shape[1]):
            place = bits.branch(place, indices[i, axis])
        while True:
            place = (place + 1) & (len(table) - 1)
            if not table[place]:
                firsts[count], count = i, count + 1
                table[place] = count
            kinds[i], is_same = table[place] - 1, True
            for axis in range(indices.shape[1]):
                is_same &= indices[firsts[kinds[i]], axis] == indices[i, axis]
            if is_same:
                break
    return count


@kernel()
def _code_in_a_box(indices: Ints, codes: Ints) -> int:
    """Each row's cell in the box that holds them. Gives its size; 0 if it is mostly empty."""
    cells = 1
    for axis in range(indices.shape[1]):
        low = high = indices[0, axis] if len(indices) else 0
        for i in range(len(indices)):
            low, high = min(low, indices[i, axis]), max(high, indices[i, axis])
        if cells * (float(high) - float(low) + 1) > 16 * len(indices):
            return 0
        for i in range(len(indices)):
            codes[i] = (codes[i] if axis else 0) * (high - low + 1) + (indices[i, axis] - low)
        cells *= high - low + 1
    return cells


@kernel()
def _place_figures(
    figures: Array, sites: Ints, runs: Ints, densities: Array, supports: Array
) -> None:
    first = figures.shape[1] - 4
    for i in range(len(figures)):
        densities[sites[i], runs[i]] = figures[i, first]
        for k in range(3):
            known, figure = supports[sites[i], k], figures[i, first + 1 + k]
            if known != figure:
                supports[sites[i], k] = figure if known != known else _DISPUTED[k]
