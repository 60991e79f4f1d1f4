"""The features of `Autologistic`: the same in all frames, or each frame's own."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.ising._frames import as_numbers
from ppl.ising._graph import Graph
from ppl.ising._numbers import LARGEST, with_gaps_as_nan
from ppl.numerics import Array, read_only


class Features:
    """`values` is a copy, as `[1 or frames, F, N]`. It has 0 for a gap."""

    def __init__(self, given: Any, graph: Graph) -> None:
        nodes = graph.n_nodes
        given = np.empty((nodes, 0)) if given is None else given
        array = with_gaps_as_nan(as_numbers(given, graph, "features"), "features")
        self.by_frame = _is_by_frame(array.shape, graph)
        self.width = array.shape[-1] if self.by_frame else array.size // nodes
        array = array.reshape(len(array) if self.by_frame else 1, nodes, self.width)
        if len(bad := np.argwhere(np.abs(array) >= LARGEST)):
            frame, node, feature = bad[0]
            place = f"node {node}" + f" of frame {frame}" * self.by_frame
            raise ValueError(f"feature {feature} is inf or enormous at {place}")
        is_gap = np.isnan(array)
        if len(array) and (is_void := is_gap.all(axis=(0, 1))).any():
            raise ValueError(f"feature {is_void.argmax()} is NaN at every node")
        self.values: Array = read_only(np.where(is_gap, 0.0, array).transpose(0, 2, 1).copy())
        # `[1 or frames, N]`: where any feature is missing.
        self.missing = read_only(np.any(is_gap, axis=2)) if is_gap.any() else None
        # Whether all frames share them and few nodes do, as judged from some.
        some = self.values[:1, :, :: nodes // 256 + 1]
        is_shared = self.width > 0 and not self.by_frame
        self.are_varied = is_shared and 4 * np.unique(some, axis=2).shape[2] > some.shape[2]

    def definition(self) -> Any:
        values = self.values if self.by_frame else self.values[0]
        return values if self.missing is None else (values, self.missing)

    def of(self, frame: Any) -> Any:
        """Of a frame, or as `values` for a slice of them."""
        return self.values[self.index_of(frame)]

    def index_of(self, frame: Any) -> Any:
        """Into `values`, for a frame, a slice or an array of frames."""
        if self.by_frame:
            return frame
        return slice(0, 1) if isinstance(frame, slice) else 0

    def gaps(self, frames: slice) -> NDArray[np.bool_]:
        assert self.missing is not None
        return self.missing[self.index_of(frames)]  # type: ignore[no-any-return]


def _is_by_frame(shape: tuple[int, ...], graph: Graph) -> bool:
    """A shape that can be one frame's is taken as that."""
    shapes = (graph.n_nodes,), graph._frame_shape
    if shape in shapes or shape[:-1] in shapes:
        return False
    if shape[1:-1] in shapes:
        return True
    hint = ""
    if shape[1:] in shapes:
        hint = "; is it transposed? For one feature in each frame, pass features[..., None]"
    elif shape[2:] in shapes:
        hint = "; is it transposed?"
    raise ValueError(
        f"features must have shape ({graph.n_nodes}, F), a row for each node, or (frames, "
        f"{graph.n_nodes}, F); got {shape}{hint}"
    )
