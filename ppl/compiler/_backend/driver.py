"""Runs any kernel over the blocks of a population, for one step or for many.

It works on addresses: Numba counts the references to each slice of an array, which for a plain
model would take half as long as the model itself.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.compiler import _abi as abi
from ppl.compiler._ir.steps import FINISHED
from ppl.numerics import Array, kernel
from ppl.numerics._memory import call_for_int, floats_at, ints_at, start_of
from ppl.numerics._random import SLOT_SPACING, branch, uniform_at
from ppl.numerics._weights import (
    BLOCK,
    combine_blocks,
    normalise,
    resample_systematically,
    sum_block,
)

Ints = NDArray[np.int64]

# The cells of a `plan`. The work rows that hold the state follow them.
KERNEL, PLACE_ROW, PLACE_CELL, NANS_ROW, HAS_CORRECTION, STATE_ROWS = range(6)
# The columns of `figures`.
LOG_TOTAL, ESS, RESAMPLED = range(3)
_ROW = 8 * abi.STRIDE


@kernel(inline=True)
def _address(array: NDArray[Any]) -> int:
    """0 for an empty array."""
    return int(start_of(array)) if array.size else 0


@kernel()
def _copy(target: int, source: int, count: int) -> None:
    to, old = ints_at(target), ints_at(source)
    for i in range(count):
        to[i] = old[i]


@kernel()
def _gather(target: int, source: int, order: int, count: int) -> None:
    to, old, ancestors = ints_at(target), ints_at(source), ints_at(order)
    for i in range(count):
        to[i] = old[ancestors[i]]


@kernel()
def _clear(target: int, count: int) -> None:
    to = ints_at(target)
    for i in range(count):
        to[i] = 0


@kernel()
def _space_slots(target: int, slots: int, first: int, count: int) -> None:
    """In unsigned arithmetic, which may overflow."""
    to, spacing = ints_at(target), np.uint64(SLOT_SPACING)
    for i in range(count if slots else 0):
        to[i] = np.uint64(ints_at(slots)[first + i]) * spacing
    spaced = np.uint64(first) * spacing
    for i in range(0 if slots else count):
        to[i] = spaced
        spaced += spacing


@kernel()
def _count_other(row: int, value: int, count: int) -> int:
    cells, others = ints_at(row), 0
    for i in range(count):
        others += cells[i] != value
    return others


@kernel()
def _first_nan(row: int, count: int) -> int:
    cells, nans = floats_at(row), 0
    for i in range(count):
        nans += cells[i] != cells[i]
    for i in range(count if nans else 0):
        if cells[i] != cells[i]:
            return i
    return -1


@kernel()
def _add(target: int, source: int, shift: float, gain: int, count: int) -> None:
    to, old, gains = floats_at(target), floats_at(source), floats_at(gain)
    for i in range(count):
        to[i] = (old[i] - shift) + gains[i]


@kernel()
def run_steps(
    plan: Ints,
    inputs: Ints,
    work: Array,
    shared: Array,
    control: Ints,
    rows: Array,
    cells: Array,
    order: Ints,
    slots: Ints,
    logs: Array,
    new_rows: Array,
    new_cells: Array,
    new_logs: Array,
    gains: Array,
    sums: Array,
    figures: Array,
    ancestors: Ints,
    key: int,
    step: int,
    start: int,
    stop: int,
    log_total: float,
    least_ess: float,
    resampling_key: int,
) -> tuple[int, int]:
    """The status, and the number of whole steps. The `new_` arrays have two copies, used in turn.

    Empty arrays are left out: the columns to read in `order`, the `slots` whose numbers are drawn,
    the weights in `logs`, and the `gains` in likelihood, correction and prior.

    With no room for `figures` it takes one step. Otherwise it goes on, and stops short of any step
    that is not a plain one. When the ESS falls below `least_ess` it resamples, if there is a row of
    `ancestors` left to say how, and stops if there is none.
    """
    height, width, size = len(rows), rows.shape[1], new_rows.shape[2]
    areas = _address(work), _address(shared), _address(inputs), _address(control)
    likelihood, correction = areas[0] + abi.LIKELIHOOD * _ROW, areas[0] + abi.CORRECTION * _ROW
    old_rows, old_cells, old_logs, picks = (
        _address(rows),
        _address(cells),
        _address(logs),
        _address(order),
    )
    resampled = 0
    control[abi.WORK] = areas[0]
    for taken in range(max(len(figures), 1)):
        side = taken % 2
        next_rows = _address(new_rows) + 8 * side * height * size
        next_logs = _address(new_logs) + 8 * side * size
        control[abi.STREAM] = branch(key, step + taken)
        control[abi.RUNNING] = control[abi.NANS] = 0
        for first in range(start, stop, BLOCK):
            count, offset = min(BLOCK, stop - first), 8 * first
            for r in range(height):
                row, old = areas[0] + plan[STATE_ROWS + r] * _ROW, old_rows + 8 * r * width
                if picks:
                    _gather(row, old, picks + offset, count)
                else:
                    _copy(row, old + offset, count)
            _copy(areas[1], old_cells, len(cells))
            _space_slots(areas[0] + abi.SLOT * _ROW, _address(slots), first, count)
            for r in range(3 if control[abi.WANTS_PRIOR] or plan[HAS_CORRECTION] else 1):
                _clear(likelihood + r * _ROW, count)

            control[abi.COUNT], control[abi.FIRST] = count, first
            status = call_for_int(plan[KERNEL], areas)
            if status:
                return status, taken
            control[abi.FAULTY] = _first_nan(likelihood, count)
            if control[abi.FAULTY] >= 0:
                return abi.FAULT, taken
            if plan[PLACE_ROW] >= 0:
                control[abi.RUNNING] += _count_other(
                    areas[0] + plan[PLACE_ROW] * _ROW, FINISHED, count
                )
            else:
                control[abi.RUNNING] += ints_at(areas[1])[plan[PLACE_CELL]] != FINISHED
            if plan[NANS_ROW] >= 0:
                control[abi.NANS] += _count_other(areas[0] + plan[NANS_ROW] * _ROW, 0, count)

            for r in range(height):
                _copy(
                    next_rows + 8 * r * size + offset, areas[0] + plan[STATE_ROWS + r] * _ROW, count
                )
            for r in range(len(gains)):
                _copy(_address(gains) + 8 * r * size + offset, likelihood + r * _ROW, count)
            if old_logs:
                if plan[HAS_CORRECTION]:
                    _add(likelihood, likelihood, 0.0, correction, count)
                _add(next_logs + offset, old_logs + offset, log_total, likelihood, count)
                sum_block(next_logs + offset, count, _address(sums) + 24 * (first // BLOCK))
        next_cells = _address(new_cells) + 8 * side * len(cells)
        if start == 0:
            _copy(next_cells, areas[1], len(cells))
        if not len(figures):
            return abi.DONE, 1
        log_total, ess = combine_blocks(sums)
        if ess == 0 or control[abi.NANS] or not control[abi.RUNNING]:
            return abi.DONE, taken
        figures[taken, LOG_TOTAL], figures[taken, ESS] = log_total, ess
        figures[taken, RESAMPLED] = picks != 0 and taken > 0
        old_rows, old_cells, old_logs, width, picks = next_rows, next_cells, next_logs, size, 0
        if ess < least_ess:
            if resampled == len(ancestors):
                return abi.DONE, taken + 1
            # Into a third copy of the weights: those of this step may yet be the result.
            normalise(new_logs[side], log_total, new_logs[2])
            offset_of_points = uniform_at(resampling_key, step + taken + 1, 0, 1)
            resample_systematically(new_logs[2], offset_of_points, ancestors[resampled])
            old_logs, log_total = _address(new_logs[2]), math.log(size)
            _clear(old_logs, size)
            picks, resampled = _address(ancestors[resampled]), resampled + 1
    return abi.DONE, len(figures)
