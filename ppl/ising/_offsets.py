"""Checks an offset, and gives it the layout that the kernels take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.ising._frames import Frames, as_input, as_numbers, is_sparse
from ppl.ising._graph import Graph
from ppl.ising._numbers import LARGEST, first_unusable, with_gaps_as_nan
from ppl.numerics import Array

_CELLS_AT_ONCE = 100_000
_UNUSABLE = "offset holds NaN, inf or an enormous value; leave nodes out with `where`"


class Offsets:
    """A number, a frame or a batch. A gap reads as 0, and must not be at a node that is scored.

    A batch is converted a few frames at a time, so a sparse one is never made dense.
    """

    is_batch = has_gaps = False
    count = 1

    def __init__(self, values: Any, graph: Graph | None) -> None:
        """A number needs no graph."""
        if type(values) is np.ndarray and not values.ndim:
            values = values.item()
        if graph is None or isinstance(values, float):
            if not abs(values) < LARGEST:
                raise ValueError(_UNUSABLE)
            self._array: Any = as_input(np.array(values, float, ndmin=2))
            return
        array = values
        if type(array) is not np.ndarray or array.dtype.hasobject:
            array = as_numbers(values, graph, "offset")
        self.is_batch = is_batch_of_offsets(array.shape, graph)
        self.count = array.shape[0] if self.is_batch else 1
        self._array = array.reshape(self.count, graph._n_nodes if array.ndim else 1)
        if is_sparse(array):
            self._array = self._array.tocsr()
        if self.count == 1:
            self._array = self._read(slice(None))
            self._check(self._array, may_have_gaps=array.ndim > 0)
            return
        step = max(_CELLS_AT_ONCE // graph._n_nodes, 1)
        for first in range(0, self.count, step):
            self._check(self._read(slice(first, first + step)), may_have_gaps=True)

    def rows(self, frames: slice) -> Array:
        """One row for all those frames or one for each, of one number or one for each node."""
        rows = self._array if self.count == 1 else self._read(frames)
        return as_input(np.where(np.isnan(rows), 0.0, rows)) if self.has_gaps else rows

    def row(self, index: int) -> Array:
        row: Array = self.rows(slice(index, index + 1))[0]
        return row

    def gaps(self, frames: slice) -> NDArray[np.bool_]:
        return np.isnan(self._array if self.count == 1 else self._read(frames))

    def suited_to(self, frames: Frames) -> "Offsets":
        require_offsets_for(frames.count, self.count)
        if self.has_gaps:
            frames.require_unscored(self.gaps, "offset")
        return self

    def _read(self, frames: slice) -> Array:
        return as_input(with_gaps_as_nan(self._array[frames], "offset"))

    def _check(self, rows: Array, may_have_gaps: bool) -> None:
        if first_unusable(rows) >= 0:
            if not may_have_gaps:
                raise ValueError(_UNUSABLE)
            if (np.abs(rows) >= LARGEST).any():
                raise ValueError(
                    "offset holds inf or an enormous value; write NaN there, and leave those "
                    "nodes out with `where`"
                )
            self.has_gaps = True


NO_OFFSETS = Offsets(0.0, None)


def is_batch_of_offsets(shape: tuple[int, ...], graph: Graph) -> bool:
    grid, flat = shapes = graph._frame_shape, (graph._n_nodes,)
    if not shape or shape in shapes:
        return False
    if shape[1:] in shapes:
        return True
    hint = ""
    if shape[::-1] == grid or shape[:-1] in shapes:
        hint = "; is it transposed?"
    elif set(shape[1:]) <= {1}:
        hint = f"; repeat a number for each frame along its nodes, to ({shape[0]}, {flat[0]})"
    raise ValueError(
        f"offset must be a number or have the shape of a frame, "
        f"{grid if grid == flat else f'{grid} or {flat}'}, or of a batch of them; got shape "
        f"{shape}{hint}"
    )


def require_offsets_for(frames: int, offsets: int) -> None:
    if offsets not in (1, frames):
        raise ValueError(
            f"offset is a batch of {offsets} frames, but is used for {frames}; give one frame of "
            "offsets for all, or one for each"
        )
