"""Checks frames and masks, and gives them the one layout that the kernels take."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.ising._graph import Graph
from ppl.numerics import kernel

Bits = NDArray[np.uint8]
_COMPILED_TYPES = {np.dtype(kind) for kind in (np.uint8, np.int64, np.float64)}


class ScoredFrames:
    """One frame or a batch. Each item is a flat frame and the mask of its scored nodes.

    Frames are converted one at a time, so a batch is never copied.
    """

    def __init__(self, y: Any, where: Any, graph: Graph) -> None:
        self._frames, self._is_batch = _shaped(y, graph, "the frame")
        self.count = len(self._frames) if self._is_batch else 1
        self._mask, self._masks = graph._all_nodes, None
        if where is not None:
            masks, is_batch = _shaped(where, graph, "`where`")
            if not is_batch:
                self._mask = _bits(masks, None, "`where`")
            elif len(masks) == self.count:
                self._masks = masks
            else:
                raise ValueError(f"`where` has {len(masks)} masks for {self.count} frames")

    def __getitem__(self, index: int) -> tuple[Bits, Bits]:
        frame = _bits(self._frames, index if self._is_batch else None, "the frame")
        return frame, self._mask if self._masks is None else _bits(self._masks, index, "`where`")

    def __iter__(self) -> Iterator[tuple[Bits, Bits]]:
        return map(self.__getitem__, range(self.count))


def _shaped(values: Any, graph: Graph, name: str) -> tuple[NDArray[Any], bool]:
    """`values` as an array, and whether it is a batch."""
    if type(values) is not np.ndarray and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values; fill them, and leave them out with `where`")
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold 0 and 1 as bool, int or float; got dtype {array.dtype}")
    grid, flat = shapes = graph._frame_shape, (graph._n_nodes,)
    if array.shape in shapes:
        return array, False
    if array.shape[1:] in shapes:
        return array, True
    hint = "; is it transposed?" if array.shape[-2:] == grid[::-1] else ""
    raise ValueError(
        f"{name} has shape {array.shape}, but a frame of this graph has shape {grid} or {flat}, "
        f"and a batch has one more axis in front{hint}"
    )


def _bits(array: NDArray[Any], index: int | None, name: str) -> Bits:
    frame = array if index is None else array[index]
    if frame.dtype.kind == "b":
        return frame.ravel().astype(np.uint8)
    bits = np.empty(frame.size, np.uint8)
    flat = frame.ravel() if frame.dtype in _COMPILED_TYPES else frame.ravel().astype(np.float64)
    if not _convert(as_input(flat), bits):
        position = np.argwhere((frame != 0) & (frame != 1))[0].tolist()
        place = position if index is None else [index, *position]
        raise ValueError(
            f"{name} must hold only 0 and 1, but has {frame[tuple(position)]} at {place}"
        )
    return bits


def as_input(array: NDArray[Any]) -> NDArray[Any]:
    """Numba compiles anew for writable and read-only arrays, so inputs are made alike."""
    view = array.view()
    view.setflags(write=False)
    return view


@kernel()
def _convert(values: NDArray[Any], bits: Bits) -> bool:
    """Whether every value was 0 or 1."""
    valid = True
    for i in range(len(values)):
        bits[i] = values[i] == 1
        valid &= (values[i] == 0) | (values[i] == 1)
    return valid
