"""The filter loop in native code: advance, reweight, resample if due."""

import math

from ppl.compiler import LOOKING_AHEAD, abi, begin_step
from ppl.engines._compiled import blocks
from ppl.engines._compiled.blocks import Areas, address, work_row
from ppl.numerics import (
    BLOCK,
    Array,
    Ints,
    bits,
    combine_blocks,
    conditional,
    kernel,
    memory,
    normalise,
    resample_systematically,
)

# The columns of `figures`.
LOG_TOTAL, ESS, RESAMPLED = range(3)
# Beside the statuses of `abi`: a sweep has more steps than there is room for; it `is_quadratic`.
NO_ROOM, QUADRATIC = -4, -5
# The state's live rows at each place; room for the candidates, for the children and for sums of
# weights; and whether to stop if it `is_quadratic`.
SweepMemory = tuple[Ints, Ints, Ints, Array, bool]


@kernel()
def run_filter(
    areas: Areas,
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
    sweep: SweepMemory | None,
) -> tuple[int, int]:
    """The status, and the number of whole steps. The `new_` arrays have two copies, used in turn.

    Empty arrays are left out: the columns to read in `order`, the `slots` whose numbers are drawn,
    the weights in `logs`, and the `gains` in likelihood, correction and prior.

    With no room for `figures` it takes one step. Otherwise it goes on, and stops short of any step
    that is not a plain one. When the ESS falls below `least_ess` it resamples, if there is a row of
    `ancestors` left to say how, and stops if there is none.

    A `sweep` takes all the steps or none, and resamples as `Sweeper` does. Numba leaves that code
    out for a filter, which so compiles sooner.
    """
    control, size = memory.ints_at(areas[blocks.CONTROL]), new_rows.shape[2]
    old, old_logs = (address(rows), rows.shape[1], address(order), address(cells)), address(logs)
    resampled, weights = 0, new_logs[2]  # A third copy: the others may yet be the result.
    for taken in range(max(len(figures), 1)):
        side, later = taken % 2, step + taken + 1
        next_rows = address(new_rows) + 8 * side * len(rows) * size
        next_logs = address(new_logs) + 8 * side * size
        control[abi.STREAM], control[abi.STEP] = bits.branch(key, step + taken), step + taken
        control[abi.RUNNING] = control[abi.NANS] = 0
        begin_step(control[abi.ARENA], side)
        for first in range(start, stop, BLOCK):
            count = min(BLOCK, stop - first)
            blocks.load(areas, old, first, count)
            blocks.set_slots(areas, address(slots), first, count)
            status = blocks.take_step(areas, first, count) or blocks.fault(areas, count)
            if status:
                return status, taken if sweep is None else 0
            blocks.store(areas, next_rows, size, first, count)
            for r in range(len(gains)):
                gain = work_row(areas, abi.LIKELIHOOD + r)
                blocks.copy(address(gains) + 8 * (r * size + first), gain, count)
            if old_logs:
                blocks.reweigh(areas, next_logs, old_logs, log_total, address(sums), first, count)
        next_cells = address(new_cells) + 8 * side * len(cells)
        if start == 0:
            blocks.copy(next_cells, areas[blocks.SHARED], len(cells))
        if not len(figures):
            return abi.DONE, 1
        log_total, ess = combine_blocks(sums)
        figures[taken, LOG_TOTAL], figures[taken, ESS] = log_total, ess
        figures[taken, RESAMPLED] = old[2] != 0 and taken > 0
        if ess == 0 or not control[abi.RUNNING] or (sweep is None and control[abi.NANS] != 0):
            return abi.DONE, taken if sweep is None else taken + 1
        old, old_logs = (next_rows, size, 0, next_cells), next_logs
        if ess >= least_ess:
            continue
        if resampled == len(ancestors):
            return abi.DONE, taken + 1
        normalise(new_logs[side], log_total, weights)
        if sweep is None:
            offset = bits.uniform_at(resampling_key, later, 0, 1)
            resample_systematically(weights, offset, ancestors[resampled])
        else:
            live, candidates, spare, scratch, is_watchful = sweep
            ancestor, count = 0 if len(candidates) else conditional.NO_REFERENCE, len(candidates)
            if count > 1:
                conditional.draw_candidates(weights, resampling_key, later, candidates, scratch)
                blocks.load(areas, (next_rows, size, address(candidates), next_cells), 0, count)
                status = _rescore(areas, live, scratch[:count], key, later)
                if status and (is_watchful or status != QUADRATIC):
                    return status, 0
                ancestor = candidates[conditional.pick(scratch[:count], resampling_key, later)]
            conditional.resample_around(weights, ancestor, resampling_key, later, spare)
            blocks.copy(address(ancestors) + 8 * resampled * size, address(spare), size)
        picks = address(ancestors) + 8 * resampled * ancestors.shape[1]
        old, resampled = (next_rows, size, picks, next_cells), resampled + 1
        old_logs, log_total = address(weights), math.log(size)
        blocks.clear(old_logs, size)
    return (abi.DONE, len(figures)) if sweep is None else (NO_ROOM, 0)


@kernel()
def choose_path(
    logs: Array, figures: Array, ancestors: Ints, key: int, slots_by_step: Ints
) -> float:
    """After a sweep, one particle by weight, and its ancestors' slots. Gives the log evidence."""
    steps, log_evidence, row = len(slots_by_step), 0.0, 0
    for step in range(steps):
        log_evidence += figures[step, LOG_TOTAL]
        row += figures[step, RESAMPLED] != 0
    slot = conditional.pick(logs, key, steps)
    for step in range(steps - 1, -1, -1):
        slots_by_step[step] = slot
        if figures[step, RESAMPLED]:
            row -= 1
            slot = ancestors[row, slot]
    return log_evidence


@kernel()
def _rescore(areas: Areas, live: Ints, scores: Array, key: int, first_step: int) -> int:
    """Score the reference's future from each candidate in the work area, while that matters."""
    plan, control, count = (
        memory.ints_at(areas[blocks.PLAN]),
        memory.ints_at(areas[blocks.CONTROL]),
        len(scores),
    )
    likelihood, prior = work_row(areas, abi.LIKELIHOOD), work_row(areas, abi.PRIOR)
    correction = memory.floats_at(work_row(areas, abi.CORRECTION))
    health = memory.ints_at(work_row(areas, plan[blocks.HEALTH_ROW]))
    signatures = memory.ints_at(work_row(areas, max(plan[blocks.SIGNATURE_ROW], abi.SLOT)))
    blocks.clear(address(scores), count)
    blocks.clear(work_row(areas, abi.SLOT), count)  # The slot to which the reference is offered.
    control[abi.WANTS_PRIOR], step, is_open, place = 1, first_step, True, 0
    while is_open:
        control[abi.STREAM], control[abi.STEP] = bits.branch(key, step), step
        step, is_open = step + 1, False
        begin_step(control[abi.ARENA], LOOKING_AHEAD + step % 2)
        if status := blocks.take_step(areas, 0, count) or blocks.fault(areas, count):
            return status
        if plan[blocks.PLACE_ROW] >= 0:
            place = memory.ints_at(work_row(areas, plan[blocks.PLACE_ROW]))[0]
        else:
            place = memory.ints_at(areas[blocks.SHARED])[plan[blocks.PLACE_CELL]]
        for i in range(count):
            scores[i] += memory.floats_at(likelihood)[i] + memory.floats_at(prior)[i]
            is_possible = scores[i] > -math.inf and correction[i] > -math.inf
            if not is_possible or signatures[i] != signatures[0]:
                scores[i], health[i] = -math.inf, health[i] | 1
        for r in range(live.shape[1]):
            row = memory.ints_at(work_row(areas, plan[blocks.STATE_ROWS + r]))
            for i in range(count if live[place, r] else 0):
                is_open |= (row[i] != row[0]) & (scores[i] > -math.inf)
    control[abi.WANTS_PRIOR] = 0
    return (
        QUADRATIC
        if place < 0 and conditional.is_quadratic(first_step, step - first_step)
        else abi.DONE
    )
