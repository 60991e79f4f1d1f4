"""The kinds of number that every layer speaks of."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

# Tested with `type(x) in SCALARS`, which is much quicker than `isinstance`.
SCALARS = {float, int, bool, np.float64, np.int64, np.bool_}


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """`array` itself, which nothing else should refer to."""
    array.setflags(write=False)
    return array


def aligned_zeros(size: int) -> Array:
    """Starting on a cache line: vector loads that straddle two take twice as long."""
    room = np.zeros(size + 8)
    return room[-room.ctypes.data % 64 // 8 :][:size]
