"""Runs any kernel over the blocks of a population, for one step or for many."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.compiler import _abi as abi
from ppl.compiler._ir.steps import FINISHED
from ppl.numerics import Array, kernel
from ppl.numerics._memory import bits_of, call_for_int
from ppl.numerics._random import branch
from ppl.numerics._weights import BLOCK, combine_blocks, sum_block

Ints = NDArray[np.int64]

# The cells of a `plan`. The work rows that hold the state follow them.
ADDRESS, PLACE_ROW, PLACE_CELL, NANS_ROW, HAS_CORRECTION, STATE_ROWS = range(6)


@kernel(inline=True)
def _copy(target: Array, source: Array) -> None:
    """Slice assignment checks for overlap and broadcasts, which takes longer than the copy."""
    for i in range(len(source)):
        target[i] = source[i]


@kernel(inline=True)
def _row(work: Array, row: int, count: int) -> Array:
    return work[row * abi.STRIDE : row * abi.STRIDE + count]


@kernel()
def _take_block(
    plan: Ints, inputs: Ints, frame: Any, source: Any, order: Ints, slots: Ints, first: int, count: int
) -> int:
    """Bring in a block's state, and run the kernel. The state after it is left in the frame."""
    work, shared, control = frame
    rows, cells = source
    for r in range(len(rows)):
        row, old = _row(work, plan[STATE_ROWS + r], count), rows[r]
        if len(order):
            ancestors = order[first : first + count]
            for i in range(count):
                row[i] = old[np.uint64(ancestors[i])]
        else:
            _copy(row, old[first : first + count])
    _copy(shared, cells)
    numbers = _row(work, abi.SLOT, count).view(np.int64)
    if len(slots):
        _copy(numbers, slots[first : first + count])
    else:
        for i in range(count):
            numbers[i] = first + i
    for r in range(abi.LIKELIHOOD, abi.PRIOR + 1):
        if r == abi.LIKELIHOOD or control[abi.WANTS_PRIOR] or plan[HAS_CORRECTION]:
            _row(work, r, count)[:] = 0.0
    control[abi.COUNT], control[abi.FIRST] = count, first
    areas = work.ctypes.data, shared.ctypes.data, inputs.ctypes.data, control.ctypes.data
    status: int = call_for_int(plan[ADDRESS], areas)
    return status


@kernel()
def _inspect_block(plan: Ints, frame: Any, first: int, count: int) -> int:
    work, shared, control = frame
    likelihood, faults = _row(work, abi.LIKELIHOOD, count), 0
    for i in range(count):
        faults += likelihood[i] != likelihood[i]
    if faults:
        faulty = 0
        while likelihood[faulty] == likelihood[faulty]:
            faulty += 1
        control[abi.FAULTY] = first + faulty
        return abi.FAULT
    if plan[PLACE_ROW] < 0:
        control[abi.RUNNING] += count * (bits_of(shared[plan[PLACE_CELL]]) != FINISHED)
    else:
        for place in _row(work, plan[PLACE_ROW], count):
            control[abi.RUNNING] += bits_of(place) != FINISHED
    if plan[NANS_ROW] >= 0:
        for nans in _row(work, plan[NANS_ROW], count):
            control[abi.NANS] += bits_of(nans) != 0
    return abi.DONE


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
    key: int,
    step: int,
    start: int,
    stop: int,
    log_total: float,
    least_ess: float,
) -> tuple[int, int]:
    """The status, and the number of whole steps. The `new_` arrays have two copies, used in turn.

    Empty arrays are left out: the ancestors in `order`, the `slots` whose numbers are drawn, the
    weights in `logs`, and the `gains` in likelihood, correction and prior. With no room for
    `figures` it takes one step. Otherwise it goes on until the ESS is below `least_ess`, and stops
    short of any step that is not a plain one.
    """
    frame = work, shared, control
    for taken in range(max(len(figures), 1)):
        side = taken % 2
        control[abi.STREAM] = branch(key, step + taken)
        control[abi.RUNNING] = control[abi.NANS] = 0
        for first in range(start, stop, BLOCK):
            count = min(BLOCK, stop - first)
            status = _take_block(plan, inputs, frame, (rows, cells), order, slots, first, count)
            status = status or _inspect_block(plan, frame, first, count)
            if status:
                return status, taken
            for r in range(len(rows)):
                _copy(new_rows[side, r, first:], _row(work, plan[STATE_ROWS + r], count))
            for r in range(len(gains)):
                _copy(gains[r, first:], _row(work, abi.LIKELIHOOD + r, count))
            if len(logs):
                old, new = logs[first : first + count], new_logs[side, first : first + count]
                gain, correction = _row(work, abi.LIKELIHOOD, count), _row(work, abi.CORRECTION, count)
                for i in range(count if plan[HAS_CORRECTION] else 0):
                    gain[i] += correction[i]
                for i in range(count):
                    new[i] = (old[i] - log_total) + gain[i]
                sum_block(new, sums[first // BLOCK])
        if start == 0:
            _copy(new_cells[side], shared[: len(cells)])
        if not len(figures):
            return abi.DONE, 1
        log_total, ess = combine_blocks(sums)
        if ess == 0 or control[abi.NANS] or not control[abi.RUNNING]:
            return abi.DONE, taken
        figures[taken, 0], figures[taken, 1] = log_total, ess
        if ess < least_ess:
            return abi.DONE, taken + 1
        rows, cells, logs, order = new_rows[side], new_cells[side], new_logs[side], order[:0]
    return abi.DONE, len(figures)
