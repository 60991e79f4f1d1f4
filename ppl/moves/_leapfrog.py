"""The leapfrog integrator, in coordinates whose momentum is standard normal.

The caller maps those to the model's, and works out the force between the two halves of a leap.
"""

import math
from collections.abc import Callable

import numpy as np

from ppl.numerics import Array, intrinsics, kernel, vector_range

_MOST_LEAPS = 32


@kernel(inline=True)
def begin_leap(size: int, step: float, offset: Array, momentum: Array, force: Array) -> None:
    for i in vector_range(size):
        momentum[i] += 0.5 * step * force[i]
        offset[i] += step * momentum[i]


@kernel(inline=True)
def end_leap(size: int, step: float, momentum: Array, force: Array) -> float:
    """Gives the kinetic energy."""
    total = 0.0
    for i in vector_range(size):
        momentum[i] += 0.5 * step * force[i]
        total = intrinsics.add_in_any_order(total, momentum[i] * momentum[i])
    return 0.5 * total


def quarter_turn(step: float) -> tuple[float, int]:
    """The step, and the leaps that make a draw of a standard normal law independent of the last."""
    leaps = min(math.ceil(math.pi / 2 / step), _MOST_LEAPS)
    return min(step, math.pi / 2 / leaps), leaps


def leapfrog(
    momentum: Array, steps: Array, leaps: int, force_at: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """For a row of each particle: the offset from its start, and the kinetic energy it lost."""
    offset, energy = np.zeros(momentum.shape), np.empty(len(momentum))
    moving, force = np.array(momentum, order="C"), np.ascontiguousarray(force_at(offset))
    for _ in range(leaps):
        _begin_leaps(steps, offset, moving, force)
        _end_leaps(steps, moving, force := np.ascontiguousarray(force_at(offset)), energy)
    return offset, 0.5 * np.einsum("ij,ij->i", momentum, momentum) - energy


def row_of(matrix: Array, row: int) -> Array:
    """For a kernel."""
    return intrinsics.part_of(matrix, row * matrix.shape[1], matrix.shape[1])


@kernel()
def _begin_leaps(steps: Array, offset: Array, momentum: Array, force: Array) -> None:
    for i in range(len(steps)):
        begin_leap(
            force.shape[1], steps[i], row_of(offset, i), row_of(momentum, i), row_of(force, i)
        )


@kernel()
def _end_leaps(steps: Array, momentum: Array, force: Array, energy: Array) -> None:
    for i in range(len(steps)):
        energy[i] = end_leap(force.shape[1], steps[i], row_of(momentum, i), row_of(force, i))
