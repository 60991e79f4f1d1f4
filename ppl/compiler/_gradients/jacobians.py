"""The Jacobian of a function in Python, by finite differences."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ppl.compiler._heap.objects import Beyond
from ppl.numerics import Array, Ints

# It gives NaN where it fails.
Function = Callable[[Array], Array]
# A step is this share of its argument. Below `_SMALL`, it must change a result by the third figure.
_STEP, _SMALL, _LEAST_CHANGE = 6e-6, 0.1, 1e-7
# The relative error of a result: as from a solver, and as from rounding.
_NOISE, _ROUNDING = 1e-10, 1e-13
_LEAST_BLOCKS, _MOST_SLOPES = 8, 25_000_000


class Jacobian(NamedTuple):
    """Its elements, of which those that are 0 may be left out."""

    outputs: Ints
    inputs: Ints
    slopes: Array


def jacobian(at: Function, x: Array, middle: Array, arguments: Sequence[Ints]) -> Jacobian:
    """`middle` is `at(x)`. `arguments` has the positions in `x` of each array."""
    parts = []
    for own in arguments:
        if (part := _by_blocks(at, x, middle, own)) is not None:
            parts.append(part)
            continue
        if len(own) * len(middle) > _MOST_SLOPES:
            raise Beyond(
                f"has {len(middle):,} results in {len(own):,} numbers, whose finite differences "
                f"are over the limit of {_MOST_SLOPES:,}; write it with what compiles"
            )
        parts += [_along(at, x, middle, np.full(len(middle), k)) for k in own]
    return Jacobian(*map(np.concatenate, zip(*parts, strict=True)))


def agrees(at: Function, x: Array, middle: float, slopes: Array, signs: Array) -> bool | None:
    """Whether those are the slopes of one result, along one line. None if it cannot tell."""
    steps = _steps(np.where(x == 0, _SMALL, x)) * signs
    (change,), terms = _change(at, x, steps), slopes * steps
    size = np.abs(terms).sum() + abs(change)
    return bool(abs(change - terms.sum()) < 1e-3 * size) if size > _NOISE * abs(middle) else None


def _by_blocks(at: Function, x: Array, middle: Array, own: Ints) -> Jacobian | None:
    """For a function of each element or row alone, a few calls serve for all. Or None."""
    if (count := math.gcd(len(own), len(middle))) < _LEAST_BLOCKS:
        return None
    causes = own.reshape(count, -1).repeat(len(middle) // count, axis=0).T
    parts = (_along(at, x, middle, row) for row in causes)
    found = Jacobian(*map(np.concatenate, zip(*parts, strict=True)))
    sizes, steps = np.nan_to_num(np.abs(x[own])), np.zeros(len(x))
    least = min(sizes.mean(), _SMALL) or _SMALL
    steps[own] = _steps(np.maximum(sizes, least)) * np.cos(np.arange(len(own)) ** 2)
    terms = found.slopes * steps[found.inputs]
    expected, size = (np.bincount(found.outputs, t, len(middle)) for t in (terms, np.abs(terms)))
    error = np.abs(_change(at, x, steps) - expected)
    is_near = error <= 1e-6 * size + _ROUNDING * np.abs(middle)
    return found if is_near[np.isfinite(middle)].all() else None


def _along(at: Function, x: Array, middle: Array, causes: Ints) -> Jacobian:
    """The slope of each result in the input that `causes` names, as if it had no other.

    A small number may be a rate, which needs a small step, or only happen to lie near 0.
    """
    narrow, wide = np.zeros((2, len(x)))
    narrow[causes] = _steps(np.where(x[causes] == 0, _SMALL, x[causes]))
    steps = narrow[causes]
    slopes = _change(at, x, narrow, middle) / steps
    is_faint = (steps < _STEP * _SMALL) & ~(np.abs(slopes) * steps > _LEAST_CHANGE * np.abs(middle))
    if (is_faint := is_faint & (steps > 0) & np.isfinite(middle)).any():
        wide[causes[is_faint]] = _STEP * _SMALL
        others = _change(at, x, wide, middle) / (_STEP * _SMALL)
        is_near = np.abs(others - slopes) * steps <= _NOISE * np.abs(middle)
        slopes = np.where(is_faint & is_near, others, slopes)
    (outputs,) = np.nonzero((slopes != 0) & (steps > 0) & np.isfinite(middle))
    return Jacobian(outputs, causes[outputs], slopes[outputs])


def _steps(x: Array) -> Array:
    """A large number may be a place on a fine scale, as a date is. A gap takes no step."""
    size = np.where(np.isfinite(x), np.abs(x), 0.0)
    return np.maximum(_STEP * np.minimum(size, np.sqrt(size)), 1e-10 * size)


def _change(at: Function, x: Array, step: Array, middle: Array | float = np.nan) -> Array:
    """Over one step: by a central difference, or a one-sided one at the edge of the domain."""
    above, below = at(x + step), at(x - step)
    one_sided = np.where(np.isfinite(above), above - middle, middle - below)
    return np.where(np.isfinite(above - below), (above - below) / 2, one_sided)
