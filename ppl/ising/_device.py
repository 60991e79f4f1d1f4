"""Arrays of other libraries, which are scored on their own device by whole-array operations."""

import contextlib
import functools
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.ising._frames import as_frames, as_numbers, is_batch, is_sparse, require_masks_for
from ppl.ising._graph import Graph
from ppl.ising._offsets import is_batch_of_offsets, require_offsets_for

# Nodes and ends of edges, times frames: a temporary array takes at most 128 MB, or one frame.
_MOST_AT_ONCE = 2**24
_ON_HOST = {np.ndarray, type(None), int, float, np.float64, tuple, list}
_CONSTANTS: "weakref.WeakKeyDictionary[object, dict[Any, Any]]" = weakref.WeakKeyDictionary()


class Device(NamedTuple):
    xp: Any
    # None while JAX traces a function.
    device: Any
    dtype: Any

    def floats(self, values: Any) -> Any:
        if not _is_foreign(values):
            return self.xp.asarray(np.array(values, float), dtype=self.dtype, device=self.device)
        return self.xp.astype(values, self.dtype, copy=False)

    def constant(self, owner: object, name: Any, make: Callable[[], NDArray[Any]]) -> Any:
        """An array of a graph or a model, which goes to the device once."""
        import array_api_compat

        known = _CONSTANTS.setdefault(owner, {})
        if (key := (self.xp, str(self.device), str(self.dtype), name)) in known:
            return known[key]
        array = np.array(make())
        # Every index fits 32 bits, which JAX has whatever its settings.
        dtype = self.dtype if array.dtype.kind == "f" else self.xp.int32
        move = functools.partial(self.xp.asarray, array, dtype=dtype, device=self.device)
        if array_api_compat.is_torch_namespace(self.xp):
            # A tensor keeps a mark of its thread's mode, such as inference or `torch.func.hessian`.
            with ThreadPoolExecutor(1) as fresh:
                moved = fresh.submit(move).result()
        else:
            moved = move()
        if array_api_compat.device(moved) is not None:  # A tracer must not outlive its trace.
            known[key] = moved
        return moved

    def at_ends(self, graph: Graph, values: Any, side: int) -> Any:
        """From `[frames, nodes]` to `[frames, edges]`."""
        nodes = self.constant(graph, side, lambda: graph.edges[:, side])
        return self.xp.take(values, nodes, axis=1)

    def into_nodes(self, graph: Graph, for_first: Any, for_second: Any) -> Any:
        """For each node, the sum of what its edges hold for it. The standard has no scatter."""
        xp, frames = self.xp, for_first.shape[0]
        zero = xp.zeros((frames, 1), dtype=self.dtype, device=self.device)
        ends = xp.concat([for_first, for_second, zero], axis=1)
        (tables, order), sums = graph._ends_by_degree, []
        for table in tables:
            taken = xp.take(ends, self.constant(graph, table.shape, table.ravel), axis=1)
            sums.append(xp.sum(xp.reshape(taken, (frames, *table.shape)), axis=1))
        return xp.take(xp.concat(sums, axis=1), self.constant(graph, "order", order.view), axis=1)

    def score(self, eta: Any, y: Any, scored: Any) -> tuple[Any, Any]:
        """The log pseudo-likelihood, and the residuals y - p."""
        xp, sign = self.xp, 2.0 * y - 1.0
        is_wrong = (margin := sign * eta) < 0.0
        size = xp.where(is_wrong, -margin, margin)  # With `abs`, autodiff would be wrong at 0.
        lesser_odds = xp.exp(-size)
        losses = xp.where(is_wrong, size, xp.zeros_like(size)) + xp.log1p(lesser_odds)
        miss = xp.where(is_wrong, xp.ones_like(size), lesser_odds) / (1.0 + lesser_odds)
        return -xp.sum(scored * losses), scored * sign * miss


class Part(NamedTuple):
    """Some frames of a batch. The arrays have a row for each, or broadcast to that."""

    frames: slice
    y: Any
    x: Any
    scored: Any
    offset: Any


def device_of(**arguments: Any) -> Device | None:
    """Where the arrays are; None for NumPy's. Numbers, lists and tuples go anywhere."""
    if _ON_HOST.issuperset(map(type, arguments.values())):
        return None
    foreign = {name: value for name, value in arguments.items() if _is_foreign(value)}
    if not foreign:
        return None
    import array_api_compat

    (first, array), *_ = foreign.items()
    xp = array_api_compat.array_namespace(array)
    devices = {name: array_api_compat.device(value) for name, value in foreign.items()}
    placed = [name for name in foreign if devices[name] is not None]
    for name, value in arguments.items():
        if name not in foreign:
            is_apart = hasattr(value, "shape") and not isinstance(value, np.generic)
        elif array_api_compat.array_namespace(value) is not xp:
            is_apart = True
        elif is_apart := name in placed and devices[name] != devices[placed[0]]:
            first = placed[0]
        if is_apart:
            raise ValueError(
                f"the arrays must be of one library and on one device, but {first} is "
                f"{_place(foreign[first])} and {name} is {_place(value)}"
            )
    device = devices[first] if len(placed) == len(foreign) else None
    is_precise = xp.isdtype(array.dtype, "real floating") and xp.finfo(array.dtype).bits >= 32
    return Device(xp, device, array.dtype if is_precise and first != "y" else _widest(xp, device))


def working_on(on: Device | None) -> contextlib.AbstractContextManager[Any]:
    """CuPy computes on its current device, wherever the arrays are. Others follow the arrays."""
    if on is None:
        return contextlib.nullcontext()
    import array_api_compat

    return on.device if array_api_compat.is_cupy_namespace(on.xp) else contextlib.nullcontext()


def evaluate_on(
    on: Device,
    field: Any,
    theta: Any,
    y: Any,
    x: Any,
    where: Any,
    offset: Any,
    out: Any,
    wants_gradient: bool,
) -> tuple[Any, Any]:
    xp, graph = on.xp, field.graph
    if isinstance(offset, list | tuple):
        offset = as_numbers(offset, graph, "offset")
    theta, offset, x = on.floats(theta), on.floats(offset), x if x is None else on.floats(x)
    field._check_theta(tuple(theta.shape))
    offsets = offset.shape[0] if is_batch_of_offsets(tuple(offset.shape), graph) else 1
    if out is not None and (out.shape != theta.shape or out.dtype != on.dtype or out is theta):
        raise ValueError("out must be another array of the shape and type of theta")
    frames = _Stack(on, y, graph, "the frame", may_have_gaps=True)
    masks = None if where is None else _Stack(on, where, graph, "`where`")
    require_masks_for(frames.count, masks.count if masks else 1)
    require_offsets_for(frames.count, offsets)
    field._require_count(frames.count)
    shape = field._covariate_shape(x if x is None else tuple(x.shape), frames.count)
    rows = xp.reshape(on.floats(()) if x is None else x, shape)
    rows, may_have_gaps = xp.broadcast_to(rows, (frames.count, shape[1])), offset.ndim > 0
    offset = xp.reshape(offset, (offsets, graph.n_nodes if offset.ndim else 1))

    value, gradient = on.floats(0.0), xp.zeros_like(theta) if wants_gradient else None
    at_once = max(_MOST_AT_ONCE // (graph.n_nodes + 2 * len(graph.edges)), 1)
    for first in range(0, frames.count, at_once):
        part = slice(first, min(first + at_once, frames.count))
        (ones, gaps), scored = frames.read(part), masks.read(part)[0] if masks else 1.0
        if gaps is not None:
            near = on.into_nodes(graph, on.at_ends(graph, gaps, 1), on.at_ends(graph, gaps, 0))
            scored = scored * on.floats(gaps + near == 0.0)
        own = offset if offsets == 1 else offset[part, ...]
        if may_have_gaps and (masks or gaps is not None):
            own = xp.where(xp.isnan(own) & (scored == 0.0), xp.zeros_like(own), own)
        own_value, own_gradient = field._evaluate_on(
            on, theta, Part(part, ones, rows[part, ...], scored, own), wants_gradient
        )
        value, gradient = value + own_value, gradient + own_gradient if wants_gradient else None
    if out is not None:
        out[...], gradient = gradient, out
    return value, gradient


class _Stack:
    def __init__(
        self, on: Device, values: Any, graph: Graph, name: str, may_have_gaps: bool = False
    ) -> None:
        self._on, self._name, self._nodes = on, name, graph.n_nodes
        self._may_have_gaps = may_have_gaps
        self._array = values if _is_foreign(values) else on.floats(as_frames(values, graph, name))
        shape = tuple(self._array.shape)
        self.count = shape[0] if is_batch(shape, graph, name) else 1

    def read(self, frames: slice) -> tuple[Any, Any]:
        """The ones, and the gaps or None. Unless they are bool, a check reads a flag or two."""
        xp = self._on.xp
        part = xp.reshape(
            self._array[frames, ...] if self.count > 1 else self._array, (-1, self._nodes)
        )
        floats = self._on.floats(part)
        if part.dtype == xp.bool:
            return floats, None
        is_valid, gaps = (part == 0) | (part == 1), None
        if _is_true(xp.all(is_valid)):
            return floats, None
        if self._may_have_gaps:
            is_gap = xp.isnan(floats)
            floats = xp.where(is_gap, xp.zeros_like(floats), floats)
            is_valid, gaps = is_valid | is_gap, self._on.floats(is_gap)
        if _is_true(xp.any(~is_valid)):
            found = "NaN" if xp.any(xp.isnan(floats)) else "other values"
            raise ValueError(f"{self._name} must hold only 0 and 1, but has {found}")
        # Nothing can be raised from a traced function, so its result is NaN.
        return xp.where(is_valid, floats, xp.full_like(floats, xp.nan)), gaps


def _is_true(flag: Any) -> bool:
    """False while JAX traces a function, when it cannot be known."""
    try:
        return bool(flag)
    except TypeError:
        return False


def _is_foreign(value: Any) -> bool:
    if type(value) in _ON_HOST or isinstance(value, np.ndarray | np.generic) or is_sparse(value):
        return False
    import array_api_compat

    return bool(array_api_compat.is_array_api_obj(value))


def _widest(xp: Any, device: Any) -> Any:
    kinds = xp.__array_namespace_info__().dtypes(device=device, kind="real floating")
    return kinds.get("float64", kinds["float32"])


def _place(value: Any) -> str:
    import array_api_compat

    library = type(value).__module__.partition(".")[0]
    where = array_api_compat.device(value) if _is_foreign(value) else "the host"
    return f"a {library} array on {where}"
