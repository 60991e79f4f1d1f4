"""Checks frames and masks, and gives them the one layout that the kernels take."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.ising._graph import Graph
from ppl.numerics import kernel

Bits = NDArray[np.uint8]
_COMPILED_TYPES = {np.dtype(kind) for kind in (np.uint8, np.int64, np.float64)}


class Frames:
    """One binary frame or a batch. They are converted one at a time, so a batch is never copied."""

    def __init__(self, values: Any, graph: Graph, name: str) -> None:
        if np.ma.is_masked(values):
            raise ValueError(f"{name} has masked values; fill them, and leave them out with `where`")
        array = np.asarray(values)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{name} must hold 0 and 1 as bool, int or float; got dtype {array.dtype}")
        size, grid = graph.n_nodes, graph._frame_shape
        self.is_batch = array.shape not in (grid, (size,))
        if self.is_batch and array.shape[1:] not in (grid, (size,)):
            transposed = array.shape[-2:] == grid[::-1]
            raise ValueError(
                f"{name} has shape {array.shape}, but a frame of this graph has shape {grid} or "
                f"({size},), and a batch has one more axis in front" + ("; is it transposed?" if transposed else "")
            )
        self._array, self._name = (array if self.is_batch else array[None]), name

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Bits]:
        return map(self._bits, range(len(self._array)))

    def _bits(self, index: int) -> Bits:
        frame = self._array[index]
        flat = frame.ravel()
        if flat.dtype == np.bool_:
            flat = flat.view(np.uint8)
        elif flat.dtype not in _COMPILED_TYPES:
            flat = flat.astype(np.float64)
        bits = np.empty(len(flat), np.uint8)
        if not _convert(read_only(flat), bits):
            position = np.argwhere((frame != 0) & (frame != 1))[0].tolist()
            place = [index, *position] if self.is_batch else position
            raise ValueError(f"{self._name} must hold only 0 and 1, but has {frame[tuple(position)]} at {place}")
        return bits


def scored_frames(y: Any, where: Any, graph: Graph) -> tuple[Frames, Iterator[Bits]]:
    """The frames, and for each the mask of the nodes that are scored."""
    frames = Frames(y, graph, "the frame")
    if where is None:
        return frames, itertools.repeat(np.ones(graph.n_nodes, np.uint8), len(frames))
    masks = Frames(where, graph, "`where`")
    if not masks.is_batch:
        return frames, itertools.repeat(next(iter(masks)), len(frames))
    if len(masks) != len(frames):
        raise ValueError(f"`where` has {len(masks)} masks for {len(frames)} frames")
    return frames, iter(masks)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Numba compiles anew for writable and for read-only arrays, so its inputs are all made alike."""
    view = array.view()
    view.flags.writeable = False
    return view


@kernel()
def _convert(values: NDArray[Any], bits: Bits) -> bool:
    """Whether every value was 0 or 1."""
    valid = True
    for i in range(len(values)):
        bits[i] = values[i] == 1
        valid &= (values[i] == 0) | (values[i] == 1)
    return valid
