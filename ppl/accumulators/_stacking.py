"""Lays the sites `("x", i, j)` out as one array `x[i, j]`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators._names import Name, base_of, format_name

MOST_STACKED_ELEMENTS = 2_000_000_000


def stack_sites(sites: Mapping[Name, NDArray[Any]], leading_axes: int) -> NDArray[Any]:
    """The index axes come after the `leading_axes` of each array. Gaps hold NaN."""
    base = format_name(base_of(next(iter(sites))))
    indices = [name[1:] if isinstance(name, tuple) else () for name in sites]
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
