"""Lays the sites `("x", i, j)` out as one array `x[i, j]`."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators._names import Index, Name, base_of, format_name, indices_of

MOST_STACKED_ELEMENTS = 2_000_000_000


class Axes:
    """Those of the sites of one base. On an axis that has a string, all indices are labels."""

    def __init__(self, names: Collection[Name], order: Iterable[Index] = ()) -> None:
        """Labels that are not in `order` follow in the order of the `names`."""
        rows = list(map(indices_of, names))
        axes = sorted({axis for row in rows for axis, i in enumerate(row) if type(i) is str})
        pairs = [(axis, row[axis]) for row in rows for axis in axes if axis < len(row)]
        # One order for all axes, so that the diagonal of a table of pairs is in its place.
        met = dict.fromkeys([*order, *(label for _, label in pairs)])
        ranks = {label: rank for rank, label in enumerate(met)}
        self.labels: dict[int, dict[Index, int]] = {axis: {} for axis in axes}
        for axis, label in sorted(set(pairs), key=lambda pair: ranks[pair[1]]):
            self.labels[axis][label] = len(self.labels[axis])

    def position(self, name: Name) -> tuple[int, ...]:
        indices: Any = indices_of(name)
        labels = self.labels
        return tuple(labels[axis][i] if axis in labels else i for axis, i in enumerate(indices))

    def labels_of(self, name: Name) -> list[Index]:
        return [index for axis, index in enumerate(indices_of(name)) if axis in self.labels]


def stack_sites(
    sites: Mapping[Name, NDArray[Any]], leading_axes: int, axes: Axes | None = None
) -> NDArray[Any]:
    """The index axes come after the `leading_axes` of each array. Gaps hold NaN."""
    base = format_name(base_of(next(iter(sites))))
    indices = list(map((axes or Axes(sites)).position, sites))
    shapes = {array.shape for array in sites.values()}
    advice = "read them one at a time, by their full names"
    if len(shapes) > 1 or len(set(map(len, indices))) > 1:
        raise ValueError(f"the sites {base} differ in shape or number of indices; {advice}")
    if min(map(min, indices)) < 0:
        raise ValueError(f"the sites {base} have a negative index; {advice}")
    (shape,) = shapes
    extent = tuple(max(axis) + 1 for axis in zip(*indices, strict=True))
    if math.prod(extent) * math.prod(shape) > MOST_STACKED_ELEMENTS:
        raise ValueError(
            f"the sites {base} would fill over {MOST_STACKED_ELEMENTS:,} elements; {advice}"
        )
    dtypes = {array.dtype for array in sites.values()}
    full_shape = shape[:leading_axes] + extent + shape[leading_axes:]
    if len(sites) == math.prod(extent):
        stacked = np.empty(full_shape, np.result_type(*dtypes))
    else:
        stacked = np.full(full_shape, np.nan, with_room_for_nan(np.result_type(*dtypes)))
    for index, array in zip(indices, sites.values(), strict=True):
        place: Any = (*[slice(None)] * leading_axes, *index, ...)
        stacked[place] = array
    return stacked


def with_room_for_nan(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.result_type(dtype, np.float64) if dtype.kind in "biufc" else np.dtype(object)
