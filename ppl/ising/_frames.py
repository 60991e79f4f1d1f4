"""Checks frames and masks, and gives them the layouts that the kernels take."""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.ising import _packing
from ppl.ising._graph import Graph
from ppl.ising._packing import WORD, Bits, Words
from ppl.numerics import read_only, run_as_team

_COMPILED_TYPES = {np.dtype(kind) for kind in ["?", "i1", "u1", "i2", "i4", "i8", "f4", "f8"]}
# A chunk has about this many words, so that waking the threads is a small part of its time.
_CHUNK_WORDS, _MOST_CHUNK_ROWS = 40_000, 16


class Chunk(NamedTuple):
    """Some frames of a batch. Bit `b` of `ones[row, node]` is from their number `64 * row + b`."""

    frames: slice
    ones: Words
    # Never set past the last frame.
    scored: Words


class Frames:
    """One frame or a batch, with the masks of the scored nodes. A batch is read bit by bit."""

    def __init__(self, y: Any, where: Any, graph: Graph) -> None:
        self._values, self._nodes = _FrameArray(y, graph, "the frame"), graph._n_nodes
        self.count = self._values.count
        self._mask, self._masks = graph._all_nodes, None
        if where is not None:
            masks = _FrameArray(where, graph, "`where`")
            require_masks_for(self.count, masks.count)
            if masks.count == 1:
                self._mask = masks.bits(0)
            else:
                self._masks = masks

    def __getitem__(self, index: int) -> tuple[Bits, Bits]:
        return self._values.bits(index), self._masks.bits(index) if self._masks else self._mask

    def __iter__(self) -> Iterator[tuple[Bits, Bits]]:
        return map(self.__getitem__, range(self.count))

    def chunks(self, team: int, room: Words | None = None) -> Iterator[Chunk]:
        """Each overwrites the last."""
        buffers = room_for_chunks(self._nodes) if room is None else room
        most_rows = buffers.shape[1]
        for first in range(0, self.count, WORD * most_rows):
            count = min(WORD * most_rows, self.count - first)
            frames, (ones, scored) = slice(first, first + count), buffers[:, : -(-count // WORD)]
            self._values.pack(frames, ones, team)
            if self._masks:
                self._masks.pack(frames, scored, team)
            else:
                _packing.repeat(self._mask, count, scored)
            yield Chunk(frames, ones, scored)


class _FrameArray:
    """Frames as the user holds them. Only one at a time is ever converted."""

    def __init__(self, values: Any, graph: Graph, name: str) -> None:
        self._name, self._nodes = name, graph._n_nodes
        array: Any = values if type(values) is np.ndarray else _as_array(values, graph, name)
        if array.dtype.kind not in "biuf":
            raise TypeError(
                f"{name} must hold 0 and 1 as bool, int or float; got dtype {array.dtype}"
            )
        self._is_batch = is_batch(array.shape, graph, name)
        self.count: int = array.shape[0] if self._is_batch else 1
        self._shape = array.shape[self._is_batch :]
        self._is_sparse = self._is_batch and not isinstance(array, np.ndarray)
        if self._is_sparse:
            array = (array.reshape(self.count, -1) if array.ndim > 2 else array).tocsr()
        elif not isinstance(array, np.ndarray):
            array = array.toarray()
        self._array: Any = array

    def bits(self, index: int) -> Bits:
        flat = self._flat(index)
        if flat.dtype.kind == "b":
            return flat.astype(np.uint8)
        bits = np.empty(self._nodes, np.uint8)
        if not _packing.convert(as_input(_compilable(flat)), bits):
            node = np.flatnonzero((flat != 0) & (flat != 1))[0]
            place = [index] * self._is_batch + [*map(int, np.unravel_index(node, self._shape))]
            shown = "NaN" if flat[node] != flat[node] else flat[node]
            hint = "; write -1 as 0, also with spins=True" if flat[node] == -1 else ""
            raise ValueError(
                f"{self._name} must hold only 0 and 1, but has {shown} at {place}{hint}"
            )
        return bits

    def pack(self, frames: slice, words: Words, team: int) -> None:
        if not self._pack_at_once(frames, words, team):
            words[:] = 0
            for number, index in enumerate(range(frames.start, frames.stop)):
                _packing.add_frame(self.bits(index), number, words)

    def _pack_at_once(self, frames: slice, words: Words, team: int) -> bool:
        """False for an unusual type or layout, and for a bad value."""
        array = self._array
        if array.dtype not in _COMPILED_TYPES:
            return False
        if self._is_sparse:
            parts = array.indptr[frames.start : frames.stop + 1], array.indices, array.data
            starts, nodes, values = map(as_input, parts)
            return _packing.pack_sparse(starts, nodes, values, words)
        if not array.flags.c_contiguous:
            return False
        rows = as_input(array.reshape(self.count, self._nodes)[frames])
        return all(run_as_team(_packing.pack_dense, team, rows, words))

    def _flat(self, index: int) -> NDArray[Any]:
        array = self._array
        if not self._is_sparse:
            flat: NDArray[Any] = (array[index] if self._is_batch else array).ravel()
            return flat
        # An entry may be stored more than once, and is then the sum.
        flat, own = np.zeros(self._nodes, array.dtype), slice(*array.indptr[index : index + 2])
        np.add.at(flat, array.indices[own], array.data[own])
        return flat


def room_for_chunks(nodes: int) -> Words:
    return np.empty((2, min(max(_CHUNK_WORDS // nodes, 1), _MOST_CHUNK_ROWS), nodes), np.uint64)


def is_batch(shape: tuple[int, ...], graph: Graph, name: str) -> bool:
    grid, flat = shapes = graph._frame_shape, (graph._n_nodes,)
    if shape in shapes or shape[1:] in shapes:
        return shape not in shapes
    is_reversed = any(own[::-1] in (shape[-len(own) :], shape[:-1]) for own in shapes)
    hint = "; is it transposed?" if is_reversed or shape[:-1] == grid else ""
    raise ValueError(
        f"{name} has shape {shape}, but a frame of this graph has shape "
        f"{grid if grid == flat else f'{grid} or {flat}'}, and a batch has one more axis in "
        f"front{hint}"
    )


def require_masks_for(frames: int, masks: int) -> None:
    if masks not in (1, frames):
        raise ValueError(f"`where` has {masks} masks for {frames} frames")


def is_sparse(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(value))


def as_input(array: NDArray[Any]) -> NDArray[Any]:
    """Numba compiles anew for writable and read-only arrays, so inputs are made alike."""
    return read_only(array.view())


def _as_array(values: Any, graph: Graph, name: str) -> Any:
    if is_sparse(values):
        return values
    items = values if isinstance(values, list | tuple) and len(values) else [values]
    if isinstance(items[0], np.ndarray) and any(map(np.ma.is_masked, items)):
        raise ValueError(f"{name} has masked values; fill them, and leave them out with `where`")
    if not is_sparse(items[0]):
        array = np.asarray(values)
        try:  # A table of pandas' nullable types gives objects.
            return array.astype(np.float64) if array.dtype == object else array
        except (TypeError, ValueError):
            raise ValueError(
                f"{name} must hold only 0 and 1, but has NA or other objects"
            ) from None
    for shape in {item.shape for item in items}:
        is_batch(shape, graph, name)
    return sys.modules["scipy.sparse"].vstack([item.reshape(-1, graph._n_nodes) for item in items])


def _compilable(flat: NDArray[Any]) -> NDArray[Any]:
    return flat if flat.dtype in _COMPILED_TYPES else flat.astype(np.float64)
