"""What compiled models run in place of a field's methods, and the parts that both fields use."""

import math
from typing import Any

import numpy as np

from ppl.ising._distribution import PseudoLikelihood
from ppl.ising._field import Field
from ppl.ising._frames import as_numbers
from ppl.ising._graph import Graph
from ppl.ising._numbers import LARGEST, with_gaps_as_nan
from ppl.numerics import compiled_form_of, parameter, pure, refuse


@compiled_form_of(Field.__call__)
def _compiled_call(
    field: Field, theta: Any, x: Any = None, *, where: Any = None, offset: Any = 0, sweeps: int = 0
) -> Any:
    vector, offsets = parameter(theta), _as_offset(offset, field._graph)
    if np.ndim(vector) != 1 or len(vector) != field._size:
        raise ValueError
    graph = field._graph
    if np.ndim(offsets) == 1 and len(offsets) != graph._n_nodes:
        raise ValueError
    if np.ndim(offsets) == 2:
        if np.shape(offsets) != graph._frame_shape and np.shape(offsets)[1] != graph._n_nodes:
            raise ValueError
    elif np.ndim(offsets) > 2 and np.shape(offsets)[1:] != graph._frame_shape:
        raise ValueError
    return PseudoLikelihood(field, vector, x if x is None else parameter(x), where, offsets, sweeps)


@compiled_form_of(PseudoLikelihood._draw)
def _compiled_draw(dist: PseudoLikelihood, rng: Any, shape: Any, given: Any) -> Any:
    refuse("it draws an Ising frame, which only tasks do")


@compiled_form_of(Field.log_pl)
def _compiled_value(
    field: Field, theta: Any, y: Any, x: Any = None, *, where: Any = None, offset: Any = 0
) -> float:
    return field(theta, x, where=where, offset=offset).log_prob(y)


@compiled_form_of(PseudoLikelihood.log_prob)
def _compiled_log_prob(dist: PseudoLikelihood, x: Any) -> float:
    value: float = dist._field._compiled_log_pl(dist._theta, x, dist._x, dist._where, dist._offset)
    if dist._x is not None and not np.all(np.abs(dist._x) < LARGEST):
        raise ValueError
    # A gap in an array of offsets is a fault only where it is scored, and then the value is NaN.
    if not math.isfinite(value) or np.any(np.abs(dist._offset) >= LARGEST):
        raise ValueError
    if np.ndim(dist._offset) == 0 and math.isnan(dist._offset):
        raise ValueError
    return value


@pure
def _as_offset(offset: Any, graph: Graph) -> Any:
    """Python converts one that is known before the run, which may have any form."""
    return parameter(with_gaps_as_nan(as_numbers(offset, graph, "offset"), "offset"))


@compiled_form_of(_as_offset)
def _compiled_as_offset(offset: Any, graph: Graph) -> Any:
    return parameter(offset)


@pure
def packed(shapes: Any, *given: Any) -> Any:
    """The axis of nodes or edges runs fastest."""
    parts = [parameter(part) for part in given]
    parts = [p if np.ndim(p) else np.full(shape, p) for p, shape in zip(parts, shapes, strict=True)]
    if any(np.shape(part) != shape for part, shape in zip(parts, shapes, strict=True)):
        raise ValueError
    return np.concatenate([np.moveaxis(part, 0, -1) for part in parts], None)


def unpacked(shapes: Any, theta: Any) -> list[Any]:
    sizes = [math.prod(shape) for shape in shapes]
    pieces = [parameter(theta)[sum(sizes[:k]) : sum(sizes[: k + 1])] for k in range(len(sizes))]
    return [
        np.array(np.moveaxis(np.reshape(piece, (*shape[1:], shape[0])), -1, 0))
        for piece, shape in zip(pieces, shapes, strict=True)
    ]


def flat_covariates(x: Any, count: int, frames: Any) -> tuple[Any, int]:
    """The elements of `x`, and how far apart those of two frames are."""
    if x is None:
        if count:
            raise ValueError
        return np.zeros(1), 0
    if np.ndim(x) == 0:
        if count != 1:
            raise ValueError
        return np.array([x]), 0
    if np.ndim(x) == 1:
        if len(x) != count and (count != 1 or len(x) != frames):
            raise ValueError
        return x, int(len(x) != count)
    if np.ndim(x) > 2 or len(x) != frames or np.shape(x)[1] != count:
        raise ValueError
    return np.ravel(x), count


def offset_stride(offset: Any, nodes: int, frames: Any) -> int:
    """How far apart the offsets of two frames are."""
    if np.ndim(offset) == 0:
        return 0
    if np.size(offset) != nodes and np.size(offset) != frames * nodes:
        raise ValueError
    return nodes if np.size(offset) > nodes else 0


def offset_at(offset: Any, position: int) -> float:
    return float(np.ravel(offset)[position] if np.ndim(offset) else offset)


def log_pl_of_counts(eta: float, zeros: float, ones: float) -> float:
    """One comparison decides both terms. With `abs` or `max`, the slope at 0 would be wrong."""
    is_positive = eta > 0.0
    size = eta if is_positive else -eta
    return -(zeros if is_positive else ones) * size - (zeros + ones) * math.log1p(math.exp(-size))
