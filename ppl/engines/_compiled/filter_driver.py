"""Runs any kernel over the blocks of a population, for one step or for many."""

import math

from ppl.compiler import _abi as abi
from ppl.compiler._backend import blocks
from ppl.compiler._backend.blocks import address
from ppl.numerics import Array, Ints, kernel
from ppl.numerics._random import branch, uniform_at
from ppl.numerics._weights import BLOCK, combine_blocks, normalise, resample_systematically

# The columns of `figures`.
LOG_TOTAL, ESS, RESAMPLED = range(3)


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
    areas = blocks.areas_of(plan, inputs, work, shared, control)
    old_rows, old_cells, old_logs, picks = (
        address(rows),
        address(cells),
        address(logs),
        address(order),
    )
    resampled = 0
    for taken in range(max(len(figures), 1)):
        side = taken % 2
        next_rows = address(new_rows) + 8 * side * height * size
        next_logs = address(new_logs) + 8 * side * size
        control[abi.STREAM] = branch(key, step + taken)
        control[abi.RUNNING] = control[abi.NANS] = 0
        for first in range(start, stop, BLOCK):
            count = min(BLOCK, stop - first)
            blocks.load(areas, old_rows, width, picks, old_cells, first, count)
            blocks.set_slots(areas, address(slots), first, count)
            status = blocks.take_step(areas, first, count)
            if status:
                return status, taken
            control[abi.FAULTY] = blocks.first_fault(areas, count)
            if control[abi.FAULTY] >= 0:
                return abi.FAULT, taken
            blocks.store(areas, next_rows, size, first, count)
            for r in range(len(gains)):
                gain = blocks.work_row(areas, abi.LIKELIHOOD + r)
                blocks.copy(address(gains) + 8 * (r * size + first), gain, count)
            if old_logs:
                blocks.reweigh(areas, next_logs, old_logs, log_total, address(sums), first, count)
        next_cells = address(new_cells) + 8 * side * len(cells)
        if start == 0:
            blocks.copy(next_cells, areas[blocks.SHARED], len(cells))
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
            old_logs, log_total = address(new_logs[2]), math.log(size)
            blocks.clear(old_logs, size)
            picks, resampled = address(ancestors[resampled]), resampled + 1
    return abi.DONE, len(figures)
