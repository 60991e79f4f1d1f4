"""Drivers that take particles from their start to their end, with no return to Python."""

import math

import numpy as np

from ppl.compiler import _abi as abi
from ppl.compiler._backend import blocks
from ppl.compiler._backend.blocks import Areas, address, work_row
from ppl.numerics import Array, Ints, kernel
from ppl.numerics._conditional import (
    NO_REFERENCE,
    draw_candidates,
    is_quadratic,
    pick,
    resample_around,
)
from ppl.numerics._memory import floats_at, ints_at
from ppl.numerics._random import branch
from ppl.numerics._weights import BLOCK, combine_blocks, normalise

# Beside those of `abi`: the run has more steps than there is room for; it is `is_quadratic`.
NO_ROOM, QUADRATIC = -4, -5


@kernel()
def run_apart(
    plan: Ints,
    inputs: Ints,
    work: Array,
    shared: Array,
    control: Ints,
    rows: Array,
    cells: Array,
    totals: Array,
    slots_by_step: Ints,
    key: int,
    most_steps: int,
    start: int,
    stop: int,
) -> tuple[int, int]:
    """Independent runs. Each block stays in the work area until its end, and then goes to `rows`.

    `totals` gets the log likelihood, which is NaN after a fault, the correction and the log prior.
    With `slots_by_step`, a single particle draws as those.
    """
    areas, size = blocks.areas_of(plan, inputs, work, shared, control), rows.shape[1]
    for first in range(start, stop, BLOCK):
        count = min(BLOCK, stop - first)
        for r in range(len(rows)):
            blocks.clear(work_row(areas, plan[blocks.STATE_ROWS + r]), count)
        blocks.clear(areas[blocks.SHARED], len(cells))
        blocks.set_slots(areas, 0, first, count)
        for r in range(3):
            blocks.clear(address(totals) + 8 * (r * size + first), count)
        for step in range(most_steps):
            if step < len(slots_by_step):
                blocks.set_slots(areas, 0, slots_by_step[step], 1)
            control[abi.STREAM], control[abi.RUNNING] = branch(key, step), 0
            status = blocks.take_step(areas, first, count)
            if status:
                return status, 0
            for r in range(3):
                total = address(totals) + 8 * (r * size + first)
                blocks.add(total, total, 0.0, work_row(areas, abi.LIKELIHOOD + r), count)
            if not control[abi.RUNNING]:
                break
        blocks.store(areas, address(rows), size, first, count)
    if start == 0:
        blocks.copy(address(cells), areas[blocks.SHARED], len(cells))
    return abi.DONE, 1


@kernel()
def run_sweep(
    plan: Ints,
    inputs: Ints,
    work: Array,
    shared: Array,
    control: Ints,
    live: Ints,
    rows: Array,
    cells: Array,
    logs: Array,
    sums: Array,
    ancestors: Ints,
    resamplings: Ints,
    slots_by_step: Ints,
    log_evidence: Array,
    key: int,
    choosing_key: int,
    least_ess: float,
    candidate_count: int,
    is_watchful: bool,
) -> tuple[int, int]:
    """`smc/_sweep.py` says what it does, and takes over after any status but `DONE`.

    Gives the status and the number of steps. `rows` and `cells` have two copies, used in turn.
    `resamplings` has, for each step, its row of `ancestors` or -1.
    """
    areas, size = blocks.areas_of(plan, inputs, work, shared, control), rows.shape[2]
    own_logs, weights, scratch = logs[0], logs[1], logs[2]
    children = np.empty(2 * size, np.int64)
    candidates, scores = np.empty(candidate_count, np.int64), np.empty(candidate_count)
    row_bytes, cell_bytes = 8 * rows.shape[1] * size, 8 * cells.shape[1]
    blocks.clear(address(rows), row_bytes // 8)
    blocks.clear(address(cells), cell_bytes // 8)
    blocks.clear(address(logs), size)
    log_total, picks, used, log_evidence[0], resamplings[0] = math.log(size), 0, 0, 0.0, -1
    for step in range(len(resamplings) - 1):
        old, new = step % 2, 1 - step % 2
        old_rows, old_cells = address(rows) + old * row_bytes, address(cells) + old * cell_bytes
        new_rows, new_cells = address(rows) + new * row_bytes, address(cells) + new * cell_bytes
        control[abi.STREAM] = branch(key, step)
        control[abi.RUNNING] = control[abi.WANTS_PRIOR] = 0
        for first in range(0, size, BLOCK):
            count = min(BLOCK, size - first)
            blocks.load(areas, old_rows, size, picks, old_cells, first, count)
            blocks.set_slots(areas, 0, first, count)
            status = blocks.take_step(areas, first, count)
            if status or blocks.first_fault(areas, count) >= 0:
                return status or abi.FAULT, 0
            blocks.store(areas, new_rows, size, first, count)
            blocks.reweigh(
                areas, address(logs), address(logs), log_total, address(sums), first, count
            )
        blocks.copy(new_cells, areas[blocks.SHARED], cell_bytes // 8)
        log_total, ess = combine_blocks(sums)
        log_evidence[0] += log_total
        if ess == 0 or not control[abi.RUNNING]:
            slot = pick(own_logs, choosing_key, step + 1)
            for earlier in range(step, -1, -1):
                slots_by_step[earlier] = slot
                if resamplings[earlier] >= 0:
                    slot = ancestors[resamplings[earlier], slot]
            return abi.DONE, step + 1
        picks, resamplings[step + 1] = 0, -1
        if ess >= least_ess:
            continue
        normalise(own_logs, log_total, weights)
        ancestor = 0 if candidate_count else NO_REFERENCE
        if candidate_count > 1:
            draw_candidates(weights, choosing_key, step + 1, candidates, scratch)
            blocks.load(areas, new_rows, size, address(candidates), new_cells, 0, candidate_count)
            status = _rescore(areas, live, scores, key, step + 1)
            if status and (is_watchful or status != QUADRATIC):
                return status, 0
            ancestor = candidates[pick(scores, choosing_key, step + 1)]
        resample_around(weights, ancestor, choosing_key, step + 1, children)
        for i in range(size):
            ancestors[used, i] = children[i]
        blocks.clear(address(logs), size)
        log_total, picks, resamplings[step + 1] = math.log(size), address(children), used
        used += 1
    return NO_ROOM, 0


@kernel()
def _rescore(areas: Areas, live: Ints, scores: Array, key: int, first_step: int) -> int:
    """Score the reference's future from each candidate in the work area, while that matters."""
    plan, control, count = ints_at(areas[blocks.PLAN]), ints_at(areas[blocks.CONTROL]), len(scores)
    likelihood, prior = work_row(areas, abi.LIKELIHOOD), work_row(areas, abi.PRIOR)
    correction = floats_at(work_row(areas, abi.CORRECTION))
    health = ints_at(work_row(areas, plan[blocks.HEALTH_ROW]))
    signatures = ints_at(work_row(areas, max(plan[blocks.SIGNATURE_ROW], abi.SLOT)))
    blocks.clear(address(scores), count)
    blocks.clear(work_row(areas, abi.SLOT), count)  # The slot to which the reference is offered.
    control[abi.WANTS_PRIOR], step, is_open, place = 1, first_step, True, 0
    while is_open:
        control[abi.STREAM], step, is_open = branch(key, step), step + 1, False
        status = blocks.take_step(areas, 0, count)
        if status or blocks.first_fault(areas, count) >= 0:
            return status or abi.FAULT
        if plan[blocks.PLACE_ROW] >= 0:
            place = ints_at(work_row(areas, plan[blocks.PLACE_ROW]))[0]
        else:
            place = ints_at(areas[blocks.SHARED])[plan[blocks.PLACE_CELL]]
        for i in range(count):
            scores[i] += floats_at(likelihood)[i] + floats_at(prior)[i]
            is_possible = scores[i] > -math.inf and correction[i] > -math.inf
            if not is_possible or signatures[i] != signatures[0]:
                scores[i], health[i] = -math.inf, health[i] | 1
        for r in range(live.shape[1]):
            row = ints_at(work_row(areas, plan[blocks.STATE_ROWS + r]))
            for i in range(count if live[place, r] else 0):
                is_open |= (row[i] != row[0]) & (scores[i] > -math.inf)
    return QUADRATIC if place < 0 and is_quadratic(first_step, step - first_step) else abi.DONE
