"""The kinds of number that every layer speaks of."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.native import Array, address_of


def _element_type(base: type) -> Any:
    """NumPy crashes if a number has a second base, so these share no class."""
    values = property(np.array)
    members = {"values": values, "data": values, "to_numpy": lambda number: np.array(number)}
    members["__reduce__"] = lambda number: (as_element, (base(number),))
    return type(base.__name__, (base,), members)


def as_element(value: Any) -> Any:
    """A number that also has `values`, as an element of an xarray does."""
    return ELEMENTS[type(value)](value) if type(value) in ELEMENTS else value


ELEMENTS = {base: _element_type(base) for base in (np.float64, np.int64)}
# Tested with `type(x) in SCALARS`, which is much quicker than `isinstance`.
SCALARS = {float, int, bool, np.float64, np.int64, np.bool_, *ELEMENTS.values()}


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """`array` itself, which nothing else should refer to."""
    array.setflags(write=False)
    return array


def aligned_empty(*shape: int) -> Array:
    """On cache lines of its own. Vector loads that straddle two take twice as long."""
    room = np.empty(math.prod(shape) + 16)
    return np.ndarray(shape, buffer=room, offset=-address_of(room) % 64)


def aligned_zeros(*shape: int) -> Array:
    (array := aligned_empty(*shape)).fill(0)
    return array
