"""The filter loop in native code: advance, reweight, resample if due. A team does each part."""

import math
from typing import NamedTuple

from ppl.compiler import abi
from ppl.engines._compiled import blocks
from ppl.engines._compiled.blocks import Source, StepJob
from ppl.engines._compiled.ordering import Ordering, resample
from ppl.numerics import (
    BLOCK,
    Array,
    Ints,
    address_of,
    bits,
    combine_blocks,
    intrinsics,
    kernel,
    lineages,
    mass_of,
    normalise,
    place_children,
    resample_systematically,
    share_out,
    shares_of,
)

# The columns of `figures`.
LOG_TOTAL, ESS, RESAMPLED = range(3)
# Beyond it, shares of a log total may not sum to 1.
_LARGEST_EXACT_LOG = 1e8


class Particles(NamedTuple):
    """The parts of a `ParticleState`, and two copies of each to write in turn."""

    rows: Array
    cells: Array
    # These two may be empty: the columns to read, and the slots whose numbers are drawn.
    order: Ints
    slots: Ints
    new_rows: Array
    new_cells: Array


class Weighing(NamedTuple):
    # The log weights, and room for two more copies and for the weights themselves.
    logs: Array
    new_logs: Array
    sums: Array
    # It has a row for each step that may be taken, and `ancestors` one for each resampling.
    figures: Array
    ancestors: Ints


class Rule(NamedTuple):
    log_total: float
    least_ess: float
    # That of the resamplings.
    key: int
    # For a sweep, the address of a kernel that resamples in its own way, and that of its memory.
    resampler: int = 0
    memory: int = 0


class Extras(NamedTuple):
    ordering: Ordering
    # The address of a `Lineage` in which to note the resamplings, or 0.
    lineage: int


class ResamplingJob(NamedTuple):
    """A job. `masses` gets the mass before each block, and then the total."""

    members: Ints
    particles: Source
    logs: Array
    log_total: float
    weights: Array
    masses: Ints
    ancestors: Ints
    # The keys of the particles and of the resamplings, and the step that comes next.
    keys: tuple[int, int]
    step: int


def sources(particles: Particles, side: int, order: int, taken: int) -> tuple[Source, Source]:
    """To read and to write. After the first step it reads what the last wrote, in this `order`."""
    rows, cells, first_order, _, new_rows, new_cells = particles
    size, at_rows, at_cells = new_rows.shape[2], address_of(new_rows), address_of(new_cells)
    spans = 8 * len(rows) * size, 8 * len(cells)
    old = Source(at_rows + (1 - side) * spans[0], size, order, at_cells + (1 - side) * spans[1])
    if not taken:
        old = Source(address_of(rows), rows.shape[1], address_or_0(first_order), address_of(cells))
    return old, Source(at_rows + side * spans[0], size, 0, at_cells + side * spans[1])


def address_or_0(array: Ints) -> int:
    return address_of(array) if len(array) else 0


@kernel(releases_gil=True)
def run_step(
    team: Ints, members: Ints, particles: Particles, gains: Array, key: int, step: int
) -> tuple[int, int]:
    """The status, and the number of whole steps, as every driver gives."""
    job = StepJob(
        members,
        *sources(particles, 0, 0, 0),
        address_or_0(particles.slots),
        address_of(gains),
        0,
        0.0,
        0,
        0,
    )
    status = blocks.step_all(team, job, key, step, 0)
    return status, not status


@kernel(releases_gil=True)
def run_leap(
    team: Ints,
    members: Ints,
    particles: Particles,
    weighing: Weighing,
    rule: Rule,
    ordering: Ordering,
    lineage: lineages.Lineage,
    key: int,
    step: int,
) -> tuple[int, int]:
    """The lineage may be empty."""
    extras = Extras(ordering, intrinsics.stored(lineage) if lineage.sums.shape[1] else 0)
    return run_filter(team, members, particles, weighing, rule, extras, key, step)


@kernel(is_linked=True)
def run_filter(
    team: Ints,
    members: Ints,
    particles: Particles,
    weighing: Weighing,
    rule: Rule,
    extras: Extras,
    key: int,
    step: int,
) -> tuple[int, int]:
    """It stops short of any step that is not a plain one, and at a resampling that has no room.

    A sweep goes on to the end, or until no weight is left.
    """
    control = intrinsics.ints_at(blocks.areas_of(members, 0).control)
    first_logs, new_logs, sums, figures, ancestors = weighing
    size, logs, log_total = len(first_logs), address_of(first_logs), rule.log_total
    slots, order, resampled = address_or_0(particles.slots), 0, 0
    weights = intrinsics.part_of(new_logs, 2 * size, size)
    for taken in range(len(figures)):
        side, later = taken % 2, step + taken + 1
        own_logs = intrinsics.part_of(new_logs, side * size, size)
        weighting = logs, log_total, address_of(own_logs), address_of(sums)
        old, new = sources(particles, side, order, taken)
        job = StepJob(members, old, new, slots, 0, *weighting)
        status = blocks.step_all(team, job, key, step + taken, side)
        if status:
            return status, 0 if rule.resampler else taken
        log_total, ess = combine_blocks(sums)
        figures[taken, LOG_TOTAL], figures[taken, ESS] = log_total, ess
        figures[taken, RESAMPLED] = order != 0
        if ess == 0 or not control[abi.RUNNING] or (control[abi.NANS] and not rule.resampler):
            return abi.DONE, taken + (rule.resampler != 0)
        if order and extras.lineage:  # Only now is it certain that the resampling stands.
            lineage = intrinsics.loaded(lineages.Lineage, extras.lineage)
            lineages.note_generation(
                lineage, weights, intrinsics.part_of(intrinsics.ints_at(order), 0, size)
            )
        order, logs = 0, address_of(own_logs)
        if not rule.resampler and blocks.is_low_on_fuel(members, taken + 1):
            return abi.DONE, taken + 1
        # Once the room is used up it stops at once, so that the next call can resample in turn.
        if resampled == len(ancestors) and (resampled or ess < rule.least_ess):
            return abi.DONE, taken + 1
        if ess >= rule.least_ess:
            continue
        chosen = intrinsics.part_of(ancestors, resampled * size, size)
        masses = intrinsics.part_of(intrinsics.ints_at(address_of(sums)), 0, len(sums) + 1)
        resampling = ResamplingJob(
            members, job.new, own_logs, log_total, weights, masses, chosen, (key, rule.key), later
        )
        if len(extras.ordering.kinds):
            normalise(own_logs, log_total, weights)
            areas, offset = blocks.areas_of(members, 0), bits.uniform_at(rule.key, later, 0, 1)
            resample(extras.ordering, areas, job.new, weights, offset, chosen)
        elif rule.resampler:
            status = intrinsics.call_for_int(
                rule.resampler, (intrinsics.stored(resampling), rule.memory)
            )
            if status:
                return status, 0
        else:
            _resample(team, resampling)
        order, logs, log_total, resampled = address_of(chosen), 0, math.log(size), resampled + 1
    return (abi.NO_ROOM, 0) if rule.resampler else (abi.DONE, len(figures))


def _resample(team: Ints, job: ResamplingJob) -> None:
    """As `resample_systematically` does."""
    if abs(job.log_total) > _LARGEST_EXACT_LOG:
        normalise(job.logs, job.log_total, job.weights)
        offset = bits.uniform_at(job.keys[1], job.step, 0, 1)
        resample_systematically(job.weights, offset, job.ancestors)
        return
    count, total, address = len(job.masses) - 1, 0, intrinsics.stored(job)
    share_out(team, _weigh_block, address, count)  # type: ignore[arg-type]
    for block in range(count + 1):
        job.masses[block], total = total, total + job.masses[block]
    share_out(team, _resample_block, address, count)  # type: ignore[arg-type]


@kernel()
def _weigh_block(job_address: int, member: int, block: int) -> int:
    job, first = intrinsics.loaded(ResamplingJob, job_address), block * BLOCK
    count = min(BLOCK, len(job.logs) - first)
    weights = intrinsics.part_of(job.weights, first, count)
    shares_of(intrinsics.part_of(job.logs, first, count), job.log_total, weights)
    job.masses[block] = mass_of(weights)
    return 0


@kernel()
def _resample_block(job_address: int, member: int, block: int) -> int:
    job = intrinsics.loaded(ResamplingJob, job_address)
    offset, total = bits.uniform_at(job.keys[1], job.step, 0, 1), job.masses[len(job.masses) - 1]
    place_children(job.weights, block * BLOCK, job.masses[block], total, offset, job.ancestors)
    return 0
