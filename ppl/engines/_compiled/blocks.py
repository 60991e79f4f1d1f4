"""Moves one block of particles into a kernel's work area, through a step, and out again."""

from typing import NamedTuple

import numpy as np

from ppl.compiler import FINISHED, CompiledModel, abi, begin_step
from ppl.numerics import (
    BLOCK,
    Ints,
    address_of,
    bits,
    clear_cells,
    copy_cells,
    intrinsics,
    kernel,
    share_out,
    sum_block,
    vector_range,
)

# The cells of a `plan`. The work rows that hold the state follow them.
(
    KERNEL,
    PLACE_ROW,
    PLACE_CELL,
    NANS_ROW,
    HEALTH_ROW,
    SIGNATURE_ROW,
    HAS_CORRECTION,
    HEIGHT,
    CELLS,
    STATE_ROWS,
) = range(10)


class Areas(NamedTuple):
    """One thread's addresses of the kernel's four arguments, and of the plan."""

    work: int
    shared: int
    inputs: int
    control: int
    plan: int


class Source(NamedTuple):
    """The addresses in a `ParticleState`; `order` may be 0."""

    rows: int
    width: int
    order: int
    cells: int


_ROW, _ZEROS = 8 * abi.STRIDE, np.zeros(BLOCK)


def plan_of(compiled: CompiledModel) -> Ints:
    """What the drivers need to know. This compiles the kernel, or loads it."""
    program, storage = compiled.program, compiled.program.storage
    header = {
        KERNEL: program.kernel,
        PLACE_ROW: storage.rows.get(program.place, -1),
        PLACE_CELL: storage.cells.get(program.place, -1),
        NANS_ROW: storage.rows.get(program.tallies.nans, -1),
        HEALTH_ROW: storage.rows[program.tallies.health],
        SIGNATURE_ROW: storage.rows.get(program.tallies.signature, -1),
        HEIGHT: len(compiled.state_rows),
        CELLS: compiled.state_cells,
        HAS_CORRECTION: program.has_corrections,
    }
    return np.array([*(header[cell] for cell in range(STATE_ROWS)), *compiled.state_rows], np.int64)


def areas_of(members: Ints, member: int) -> Areas:
    """`members` has a row for each thread of a team."""
    return intrinsics.loaded(Areas, address_of(members) + 8 * members.shape[1] * member)


def work_row(areas: Areas, row: int) -> int:
    return areas.work + row * _ROW


def set_slots(areas: Areas, slots: int, first: int, count: int) -> None:
    """From the array at `slots`, or else counting."""
    to = intrinsics.ints_at(work_row(areas, abi.SLOT))
    for i in vector_range(count if slots else 0):
        to[i] = intrinsics.ints_at(slots)[first + i] * bits.SLOT_SPACING
    spaced = first * bits.SLOT_SPACING
    for i in vector_range(0 if slots else count):
        to[i] = spaced
        spaced += bits.SLOT_SPACING


@kernel()
def _count_other(row: int, value: int, count: int) -> int:
    cells, others = intrinsics.ints_at(row), 0
    for i in vector_range(count):
        others += cells[i] != value
    return others


def fault(areas: Areas, count: int) -> int:
    """`FAULT` if a particle of the block has one, and then the first is noted."""
    cells, has_nan = intrinsics.floats_at(work_row(areas, abi.LIKELIHOOD)), False
    for i in vector_range(count):
        has_nan |= cells[i] != cells[i]
    for i in range(count if has_nan else 0):
        if cells[i] != cells[i]:
            intrinsics.ints_at(areas.control)[abi.FAULTY] = i
            return abi.FAULT
    return abi.DONE


@kernel()
def add(target: int, source: int, shift: float, gain: int, count: int) -> None:
    to, old, gains = (
        intrinsics.floats_at(target),
        intrinsics.floats_at(source),
        intrinsics.floats_at(gain),
    )
    for i in vector_range(count):
        to[i] = (old[i] - shift) + gains[i]


def load(areas: Areas, source: Source, first: int, count: int) -> None:
    """The particles from `first` on."""
    plan, picks = intrinsics.ints_at(areas.plan), intrinsics.ints_at(source.order + 8 * first)
    for r in range(plan[HEIGHT]):
        row, old = work_row(areas, plan[STATE_ROWS + r]), source.rows + 8 * r * source.width
        if source.order:
            for i in range(count):
                intrinsics.ints_at(row)[i] = intrinsics.ints_at(old)[picks[i]]
        else:
            copy_cells(row, old + 8 * first, count)
    copy_cells(areas.shared, source.cells, plan[CELLS])


def store(areas: Areas, target: Source, first: int, count: int) -> None:
    """The first block writes what all share."""
    plan = intrinsics.ints_at(areas.plan)
    for r in range(plan[HEIGHT]):
        row = work_row(areas, plan[STATE_ROWS + r])
        copy_cells(target.rows + 8 * (r * target.width + first), row, count)
    copy_cells(target.cells, areas.shared, 0 if first else plan[CELLS])


def begin(areas: Areas, key: int, step: int, side: int) -> None:
    """Before a thread's first block of a step."""
    control = intrinsics.ints_at(areas.control)
    control[abi.STREAM], control[abi.STEP] = bits.branch(key, step), step
    control[abi.RUNNING] = control[abi.NANS] = 0
    begin_step(control[abi.ARENA], side)


def take_step(areas: Areas, first: int, count: int) -> int:
    """The kernel's status. It adds to the counts of running particles and of NaNs."""
    plan, control = intrinsics.ints_at(areas.plan), intrinsics.ints_at(areas.control)
    for r in range(3 if control[abi.WANTS_PRIOR] or plan[HAS_CORRECTION] else 1):
        clear_cells(work_row(areas, abi.LIKELIHOOD + r), count)
    control[abi.COUNT], control[abi.FIRST] = count, first
    arguments = areas.work, areas.shared, areas.inputs, areas.control
    status = intrinsics.call_for_int(plan[KERNEL], arguments)
    if plan[PLACE_ROW] >= 0:
        control[abi.RUNNING] += _count_other(work_row(areas, plan[PLACE_ROW]), FINISHED, count)
    else:
        control[abi.RUNNING] += intrinsics.ints_at(areas.shared)[plan[PLACE_CELL]] != FINISHED
    if plan[NANS_ROW] >= 0:
        control[abi.NANS] += _count_other(work_row(areas, plan[NANS_ROW]), 0, count)
    return status


class StepJob(NamedTuple):
    """One step of a population, for a team. An address of 0 leaves that part out."""

    members: Ints
    old: Source
    new: Source
    # The slots whose numbers are drawn.
    slots: int
    # Three rows, for the step's gains in likelihood, correction and prior.
    gains: int
    # The log weights before it, which are equal if left out, their log total, and those after it.
    logs: int
    log_total: float
    new_logs: int
    # A row for each block; see `sum_block`.
    sums: int


@kernel(is_linked=True)
def step_block(job_address: int, member: int, first: int, count: int) -> int:
    job = intrinsics.loaded(StepJob, job_address)
    areas, size = areas_of(job.members, member), job.new.width
    likelihood = work_row(areas, abi.LIKELIHOOD)
    load(areas, job.old, first, count)
    set_slots(areas, job.slots, first, count)
    status = take_step(areas, first, count) or fault(areas, count)
    if status:
        return status
    store(areas, job.new, first, count)
    for r in range(3 if job.gains else 0):
        copy_cells(job.gains + 8 * (r * size + first), work_row(areas, abi.LIKELIHOOD + r), count)
    if job.new_logs:
        if intrinsics.ints_at(areas.plan)[HAS_CORRECTION]:
            add(likelihood, likelihood, 0.0, work_row(areas, abi.CORRECTION), count)
        logs = job.logs + 8 * first if job.logs else address_of(_ZEROS)
        add(job.new_logs + 8 * first, logs, job.log_total, likelihood, count)
    if job.sums:
        sum_block(job.new_logs + 8 * first, count, job.sums + 24 * (first // BLOCK))
    return abi.DONE


@kernel()
def _step_chunk(job_address: int, member: int, block: int) -> int:
    size = intrinsics.loaded(StepJob, job_address).new.width
    return step_block(job_address, member, block * BLOCK, min(BLOCK, size - block * BLOCK))


def step_all(team: Ints, job: StepJob, key: int, step: int, side: int) -> int:
    """The status. The leader's control cells get the counts of the whole team."""
    begin_all(job.members, key, step, side)
    status = step_blocks(team, job)
    gather_counts(job.members)
    return status


def step_blocks(team: Ints, job: StepJob) -> int:
    blocks = (job.new.width + BLOCK - 1) // BLOCK
    return share_out(team, _step_chunk, intrinsics.stored(job), blocks)  # type: ignore[arg-type]


def begin_all(members: Ints, key: int, step: int, side: int) -> None:
    for member in range(len(members)):
        begin(areas_of(members, member), key, step, side)


def gather_counts(members: Ints) -> None:
    total = intrinsics.ints_at(areas_of(members, 0).control)
    for member in range(1, len(members)):
        own = intrinsics.ints_at(areas_of(members, member).control)
        total[abi.RUNNING] += own[abi.RUNNING]
        total[abi.NANS] += own[abi.NANS]


def is_low_on_fuel(members: Ints, taken: int) -> bool:
    """Whether one more step like those that were `taken` might be cut short, and so be wasted."""
    is_low = False
    for member in range(len(members)):
        control = intrinsics.ints_at(areas_of(members, member).control)
        is_low |= control[abi.FUEL] * taken < 2 * (control[abi.FULL_FUEL] - control[abi.FUEL])
    return is_low
