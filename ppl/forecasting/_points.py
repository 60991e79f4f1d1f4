"""Gives the hidden records of observations and factors the names that results have."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ppl.accumulators import DATA, TERMS, Name, base_of, indices_of
from ppl.compiler import Pattern
from ppl.modeling import find_missing
from ppl.particles import Paths, SiteColumn, joined

# A record's step and its turn in that step, and the rest of its indices.
Place = tuple[Any, ...]
# The name of the first observation that has none.
LONE = "observed", 0


def places_in(paths: Paths, base: str) -> dict[Place, SiteColumn]:
    """The records under one hidden base, in the order of a run."""
    names = sorted(paths.names(base), key=lambda name: indices_of(name)[:2], reverse=True)
    return dict(reversed([(indices_of(name), paths.column(name)) for name in names]))


def by_name(
    records: dict[Place, SiteColumn],
    size: int,
    default: str = "observed",
    earlier: Mapping[Name, int] = {},
) -> dict[Name, SiteColumn]:
    """One with no name, or whose name repeats in its run, gets its number as a last index.

    `earlier` counts those under each name that came before these records.
    """
    groups: defaultdict[Name, list[tuple[Place, SiteColumn]]] = defaultdict(list)
    for place, column in records.items():
        groups[own_name(place) or default].append((place, column))
    pieces: defaultdict[Any, list[SiteColumn]] = defaultdict(list)
    for name, group in groups.items():
        if not (first := earlier.get(name, 0)) and len(group) == 1 and group[0][0][2]:
            pieces[name].append(group[0][1])
            continue
        stem = base_of(name), *indices_of(name)
        if all(len(column.slots) == size for _, column in group):
            pieces |= {(*stem, n): [column] for n, (_, column) in enumerate(group, first)}
            continue
        totals = np.bincount(np.concatenate([column.slots for _, column in group]))
        seen = np.full(size, first)
        for place, (slots, values) in group:
            numbers = np.where((first + totals[slots] > 1) | (not place[2]), seen[slots], -1)
            for number in np.unique(numbers).tolist():
                own = SiteColumn(slots[numbers == number], values[numbers == number])
                pieces[name if number < 0 else (*stem, number)].append(own)
            seen[slots] += 1
    return {name: joined(own) for name, own in pieces.items()}


class Datum(NamedTuple):
    """What an observation was given."""

    # With NaN for what is missing. None unless they are numbers that no draw changes.
    values: Any
    # The leading axes, along which its data points lie, and whether each of those is missing.
    is_missing: Any


def data_in(few: Paths, size: int, earlier: Mapping[Name, int] = {}) -> dict[Name, Datum]:
    """From so many runs."""
    name_all = functools.partial(by_name, size=size, earlier=earlier)
    given, terms = places_in(few, DATA), places_in(few, TERMS)
    named = name_all(given), name_all({place: terms[place] for place in given}).values()
    return {
        name: _datum(column.values, np.shape(own.values[0]))
        for (name, column), own in zip(named[0].items(), named[1], strict=True)
    }


def _datum(rows: Iterable[Any], shape: tuple[int, ...]) -> Datum:
    first, *others = (find_missing(np.nan if row is None else row) for row in rows)
    try:
        values = np.asarray(first[0])
    except ValueError:  # It is ragged.
        values = np.empty(0, object)
    is_fixed = values.dtype.kind in "biuf"
    is_fixed = is_fixed and all(np.array_equal(values, own, equal_nan=True) for own, _ in others)
    is_missing: Any = np.zeros(shape, np.bool_)
    if (mask := first[1]) is not None and mask.all():
        is_missing[...] = True
    elif mask is not None and shape:
        is_missing = mask.reshape(*shape, -1).any(axis=-1)
    return Datum(values if is_fixed else None, is_missing)


def own_name(place: Place) -> Name | None:
    _, _, template, *numbers = place
    if "{" not in template and "}" not in template:
        return ((template, *numbers) if numbers else template) if template else None
    return Pattern(template, len(numbers) - Pattern(template, 0).fields).name(numbers)
