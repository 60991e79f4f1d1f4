"""What a sweep adds to the native filter loop: its way to resample, and its choice of a path."""

import math
from typing import NamedTuple

from ppl.compiler import LOOKING_AHEAD, abi
from ppl.engines._compiled import blocks
from ppl.engines._compiled.blocks import Areas, Source, work_row
from ppl.engines._compiled.filter_driver import (
    LOG_TOTAL,
    RESAMPLED,
    Extras,
    Particles,
    ResamplingJob,
    Rule,
    Weighing,
    run_filter,
)
from ppl.engines._compiled.ordering import Ordering
from ppl.numerics import (
    Array,
    Ints,
    address_of,
    clear_cells,
    conditional,
    copy_cells,
    intrinsics,
    kernel,
    normalise,
)


class SweepMemory(NamedTuple):
    # The state's live rows at each place.
    live: Ints
    # Room for the candidates, for the children and for sums of weights.
    candidates: Ints
    spare: Ints
    scratch: Array
    # Whether to stop if it `is_quadratic`.
    is_watchful: bool


@kernel(releases_gil=True)
def run_sweep(
    team: Ints,
    members: Ints,
    particles: Particles,
    weighing: Weighing,
    own: SweepMemory,
    ordering: Ordering,
    least_ess: float,
    keys: tuple[int, int],
) -> tuple[int, int]:
    """It takes all the steps or none."""
    log_total = math.log(len(weighing.logs))
    rule = Rule(log_total, least_ess, keys[1], _resample, intrinsics.stored(own))  # type: ignore[arg-type]
    return run_filter(team, members, particles, weighing, rule, Extras(ordering, 0), keys[0], 0)


@kernel()
def _resample(job_address: int, memory_address: int) -> int:
    """As `Sweeper` does."""
    job = intrinsics.loaded(ResamplingJob, job_address)
    live, candidates, spare, scratch, is_watchful = intrinsics.loaded(SweepMemory, memory_address)
    (key, choosing_key), count = job.keys, len(candidates)
    ancestor = 0 if count else conditional.NO_REFERENCE
    normalise(job.logs, job.log_total, job.weights)
    if count > 1:
        conditional.draw_candidates(job.weights, choosing_key, job.step, candidates, scratch)
        areas, scores = blocks.areas_of(job.members, 0), intrinsics.part_of(scratch, 0, count)
        rows, width, _, cells = job.particles
        blocks.load(areas, Source(rows, width, address_of(candidates), cells), 0, count)
        status = _rescore(areas, live, scores, key, job.step)
        if status and (is_watchful or status != abi.QUADRATIC):
            return status
        ancestor = candidates[conditional.pick(scores, choosing_key, job.step)]
    conditional.resample_around(job.weights, ancestor, choosing_key, job.step, spare)
    copy_cells(address_of(job.ancestors), address_of(spare), len(job.ancestors))
    return abi.DONE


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
        intrinsics.ints_at(areas.plan),
        intrinsics.ints_at(areas.control),
        len(scores),
    )
    likelihood, prior = work_row(areas, abi.LIKELIHOOD), work_row(areas, abi.PRIOR)
    correction = intrinsics.floats_at(work_row(areas, abi.CORRECTION))
    health = intrinsics.ints_at(work_row(areas, plan[blocks.HEALTH_ROW]))
    signatures = intrinsics.ints_at(work_row(areas, max(plan[blocks.SIGNATURE_ROW], abi.SLOT)))
    clear_cells(address_of(scores), count)
    clear_cells(work_row(areas, abi.SLOT), count)  # The slot to which the reference is offered.
    control[abi.WANTS_PRIOR], step, is_open, place = 1, first_step, True, 0
    while is_open:
        blocks.begin(areas, key, step, LOOKING_AHEAD + step % 2)
        step, is_open = step + 1, False
        status = blocks.take_step(areas, 0, count) or blocks.fault(areas, count)
        if status:
            return status
        if plan[blocks.PLACE_ROW] >= 0:
            place = intrinsics.ints_at(work_row(areas, plan[blocks.PLACE_ROW]))[0]
        else:
            place = intrinsics.ints_at(areas.shared)[plan[blocks.PLACE_CELL]]
        for i in range(count):
            scores[i] += intrinsics.floats_at(likelihood)[i] + intrinsics.floats_at(prior)[i]
            is_possible = scores[i] > -math.inf and correction[i] > -math.inf
            if not is_possible or signatures[i] != signatures[0]:
                scores[i], health[i] = -math.inf, health[i] | 1
        for r in range(live.shape[1]):
            row = intrinsics.ints_at(work_row(areas, plan[blocks.STATE_ROWS + r]))
            for i in range(count if live[place + len(live) * (place < 0), r] else 0):
                is_open |= (row[i] != row[0]) & (scores[i] > -math.inf)
    control[abi.WANTS_PRIOR] = 0
    return (
        abi.QUADRATIC
        if place < 0 and conditional.is_quadratic(first_step, step - first_step)
        else abi.DONE
    )
