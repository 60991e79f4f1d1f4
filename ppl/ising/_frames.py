"""Checks frames and masks, and gives them the layouts that the kernels take."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.ising import _packing
from ppl.ising._graph import Graph
from ppl.ising._packing import WORD, Bits, Words
from ppl.ising._threads import run_as_team
from ppl.ising._tied_kernel import neighbour_sums
from ppl.modeling import find_missing, is_missing
from ppl.numerics import read_only

_COMPILED_TYPES = {np.dtype(kind) for kind in ["?", "i1", "u1", "i2", "i4", "i8", "f4", "f8"]}
_NUMBERS = {bool, int, float}
# A chunk has about this many words, so that waking the threads is a small part of its time.
_CHUNK_WORDS, _MOST_CHUNK_ROWS = 40_000, 16


class Chunk(NamedTuple):
    """Some frames of a batch. Bit `b` of `ones[row, node]` is from their number `64 * row + b`."""

    frames: slice
    ones: Words
    # Never set past the last frame.
    scored: Words


class Frames:
    """One frame or a batch, with the masks of the scored nodes. A batch is read bit by bit.

    A gap, a missing value in a frame, reads as 0. Neither it nor its neighbours are scored.
    """

    def __init__(self, y: Any, where: Any, graph: Graph) -> None:
        self._values, self._graph = _FrameArray(y, graph, "the frame"), graph
        self.count = self._values.count
        self._mask, self._masks = graph._all_nodes, None
        if where is not None:
            masks = _FrameArray(where, graph, "`where`")
            require_masks_for(self.count, masks.count)
            if masks.count == 1:
                self._mask = masks.picks(0)
            else:
                self._masks = masks

    def __getitem__(self, index: int) -> tuple[Bits, Bits]:
        bits, gaps = self._values.read(index)
        scored = self._picked(index)
        if gaps is not None:
            scored = scored & (neighbour_sums(gaps, self._graph._adjacency) + gaps == 0)
        return bits, scored

    def __iter__(self) -> Iterator[tuple[Bits, Bits]]:
        return map(self.__getitem__, range(self.count))

    def chunks(self, team: int, room: Words | None = None) -> Iterator[Chunk]:
        """Each overwrites the last."""
        buffers = room_for_chunks(self._graph._n_nodes) if room is None else room
        most_rows = buffers.shape[1]
        for first in range(0, self.count, WORD * most_rows):
            count = min(WORD * most_rows, self.count - first)
            frames, (ones, scored) = slice(first, first + count), buffers[:, : -(-count // WORD)]
            if not self._pack_at_once(chunk := Chunk(frames, ones, scored), team):
                ones[:] = scored[:] = 0
                for number in range(count):
                    for bits, words in zip(self[first + number], (ones, scored), strict=True):
                        _packing.add_frame(bits, number, words)
            yield chunk

    def require_unscored(self, gaps: Callable[[slice], NDArray[np.bool_]], name: str) -> None:
        """`gaps` marks where `name` is missing, in one row for all those frames or one for each."""
        for frames, _, scored in self.chunks(1):
            marks = as_input(np.ascontiguousarray(gaps(frames)))
            frame, node = _packing.first_scored(marks, scored, frames.stop - frames.start)
            if frame >= 0:
                raise ValueError(
                    f"{name} is NaN or masked at node {node} of frame {frames.start + frame}, "
                    "which is scored; leave such nodes out, as with where=~np.isnan(...)"
                )

    def picks_all_gaps(self) -> bool:
        return not any((gaps > self._picked(index)).any() for index, gaps in self._gaps())

    def beside_gaps(self) -> NDArray[np.int64]:
        """For each node, the frames that do not score it only because a neighbour is a gap."""
        counts = np.zeros(self._graph._n_nodes, np.int64)
        for index, gaps in self._gaps():
            counts += self._picked(index) > (gaps | self[index][1])
        return counts

    def _gaps(self) -> Iterator[tuple[int, Bits]]:
        """Of the frames that have any."""
        for index in range(self.count if self._values.may_have_gaps else 0):
            if (gaps := self._values.read(index)[1]) is not None:
                yield index, gaps

    def _picked(self, index: int) -> Bits:
        return self._masks.picks(index) if self._masks else self._mask

    def _pack_at_once(self, chunk: Chunk, team: int) -> bool:
        gaps = None
        if not self._values.pack(chunk.frames, chunk.ones, team):
            gaps = np.zeros_like(chunk.ones)
            if not self._values.pack_gaps(chunk.frames, gaps):
                return False
        if not self._masks:
            _packing.repeat(self._mask, chunk.frames.stop - chunk.frames.start, chunk.scored)
        elif not self._masks.pack(chunk.frames, chunk.scored, team):
            return False
        if gaps is not None:
            _packing.leave_out_gaps(gaps, self._graph._adjacency, chunk.scored)
        return True


class _FrameArray:
    """Frames as the user holds them. Only one at a time is ever converted."""

    def __init__(self, values: Any, graph: Graph, name: str) -> None:
        self._name, self._nodes = name, graph._n_nodes
        is_plain = type(values) is np.ndarray and not values.dtype.hasobject
        array: Any = values if is_plain else as_frames(values, graph, name)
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
        self.may_have_gaps = array.dtype.kind == "f" or isinstance(array, np.ma.MaskedArray)

    def read(self, index: int) -> tuple[Bits, Bits | None]:
        """The ones of a frame, and its missing values if it has any."""
        flat = self._flat(index)
        if flat.dtype.kind == "b":
            return flat.astype(np.uint8), None
        bits = np.empty(self._nodes, np.uint8)
        if _packing.convert(as_input(_compilable(flat)), bits):
            return bits, None
        gaps = np.isnan(flat)
        if (is_bad := (flat != bits) & ~gaps).any():
            hint = "; write -1 as 0, also with spins=True" if flat[is_bad][0] == -1 else ""
            raise self._bad_value(index, is_bad, flat[is_bad][0], hint)
        return bits, gaps.view(np.uint8)

    def picks(self, index: int) -> Bits:
        """As a mask, which has no gaps."""
        bits, gaps = self.read(index)
        if gaps is not None:
            hint = "; it must say of every node whether it is scored"
            raise self._bad_value(index, gaps, "NaN or a masked value", hint)
        return bits

    def _bad_value(self, index: int, is_bad: NDArray[Any], shown: object, hint: str) -> ValueError:
        node = np.unravel_index(is_bad.argmax(), self._shape)
        place = [index] * self._is_batch + [*map(int, node)]
        return ValueError(f"{self._name} must hold only 0 and 1, but has {shown} at {place}{hint}")

    def pack(self, frames: slice, words: Words, team: int) -> bool:
        """False for an unusual type or layout, and for a gap or a bad value."""
        array = self._array
        if array.dtype not in _COMPILED_TYPES or isinstance(array, np.ma.MaskedArray):
            return False
        if self._is_sparse:
            parts = array.indptr[frames.start : frames.stop + 1], array.indices, array.data
            starts, nodes, values = map(as_input, parts)
            return _packing.pack_sparse(starts, nodes, values, words)
        if not array.flags.c_contiguous:
            return False
        rows = as_input(array.reshape(self.count, self._nodes)[frames])
        return all(run_as_team(_packing.pack_dense, team, rows, words))

    def pack_gaps(self, frames: slice, words: Words) -> bool:
        """After `pack` gave False. Whether NaN was the only cause, so that its ones are right."""
        array = self._array
        is_plain = type(array) is np.ndarray and array.flags.c_contiguous
        if not (is_plain and array.dtype.kind == "f" and array.dtype in _COMPILED_TYPES):
            return False
        return _packing.pack_gaps(as_input(array.reshape(self.count, self._nodes)[frames]), words)

    def _flat(self, index: int) -> NDArray[Any]:
        array = self._array
        if not self._is_sparse:
            flat: NDArray[Any] = (array[index] if self._is_batch else array).ravel()
            return flat if type(flat) is np.ndarray else _dense(flat)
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


def as_frames(values: Any, graph: Graph, name: str) -> Any:
    """An array, a sparse one or a masked one. In the first, what was missing is NaN."""
    return _as_array(values, graph, name, "0 and 1")


def as_numbers(values: Any, graph: Graph, name: str) -> Any:
    """As `as_frames`, for real numbers."""
    if not (isinstance(values, list | tuple | np.ndarray) or is_sparse(values)):
        with contextlib.suppress(TypeError, ValueError):  # As with `pandas.NA`.
            return np.asarray(values, np.float64)
    return _as_array(values, graph, name, "numbers")


def _as_array(values: Any, graph: Graph, name: str, holds: str) -> Any:
    if is_sparse(values) or (np.ma.is_masked(values) and values.dtype != object):
        return values
    items = values if isinstance(values, list | tuple) else []
    if items and is_sparse(items[0]):
        for shape in {item.shape for item in items}:
            is_batch(shape, graph, name)
        rows = [item.reshape(-1, graph._n_nodes) for item in items]
        return sys.modules["scipy.sparse"].vstack(rows)
    array = _dense(values)
    try:
        return array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError):
        raise ValueError(f"{name} must hold only {holds}, but has other objects") from None


def _dense(values: Any) -> NDArray[Any]:
    """Lists go item by item, as NumPy would drop the masks of their arrays."""
    if not isinstance(values, list | tuple):
        is_plain = isinstance(values, np.ndarray) and values.dtype != object
        if is_plain and not np.ma.is_masked(values):
            return np.asarray(values)
        return np.asarray(np.nan if is_missing(values) else find_missing(values)[0])
    if _NUMBERS.issuperset(map(type, values)):
        return np.array(values)
    parts = list(map(_dense, values))
    if len({part.shape for part in parts}) > 1:
        raise ValueError("the frames or rows differ in shape; a missing one is an array of NaN")
    return np.array(parts)


def _compilable(flat: NDArray[Any]) -> NDArray[Any]:
    return flat if flat.dtype in _COMPILED_TYPES else flat.astype(np.float64)
