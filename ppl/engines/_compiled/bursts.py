"""Takes each block through a *burst* of steps at a time, where nothing is resampled.

A particle that holds a long vector would otherwise spend each step on copying it. A burst has an
odd length, so that the side that it writes is that of its last step.
"""

from typing import NamedTuple

from ppl.compiler import CompiledModel, abi
from ppl.engines._compiled import blocks
from ppl.engines._compiled.blocks import Source
from ppl.engines._compiled.filter_driver import Particles, address_or_0, sources
from ppl.numerics import BLOCK, Array, Ints, address_of, bits, intrinsics, kernel, share_out

# With fewer numbers in a particle's state, its copies cost little beside a step.
_LEAST_HEIGHT = 64


def longest_burst(compiled: CompiledModel) -> int:
    """A heap outlasts only one more step of its thread, so those go step by step."""
    height = len(compiled.state_rows)
    return 1 if compiled.host or height < _LEAST_HEIGHT else height // 4 | 1


def burst_within(longest: int, steps: int) -> int:
    return (min(longest, steps) - 1) | 1


class Totals(NamedTuple):
    """The addresses of two rows to add to, and of two for the sums; or 0."""

    old: int
    new: int
    # The work row that goes into the second. The first gets the log likelihood.
    gain: int


class BurstJob(NamedTuple):
    members: Ints
    old: Source
    new: Source
    slots: int
    totals: Totals
    key: int
    step: int
    length: int


@kernel(is_linked=True)
def burst_block(job_address: int, member: int, first: int, count: int) -> int:
    """The counts of running particles and of NaNs are those after the last step."""
    members, old, new, slots, totals, key, step, length = intrinsics.loaded(BurstJob, job_address)
    areas, before = blocks.areas_of(members, member), totals.old
    control = intrinsics.ints_at(areas.control)
    running, nans = control[abi.RUNNING], control[abi.NANS]
    blocks.load(areas, old, first, count)
    blocks.set_slots(areas, slots, first, count)
    for own in range(step, step + length):
        control[abi.STREAM], control[abi.STEP] = bits.branch(key, own), own
        control[abi.RUNNING], control[abi.NANS] = running, nans
        status = blocks.take_step(areas, first, count) or blocks.fault(areas, count)
        if status:
            return status
        for r in range(2 if totals.new else 0):
            at, gain = 8 * (r * new.width + first), totals.gain if r else abi.LIKELIHOOD
            blocks.add(totals.new + at, before + at, 0.0, blocks.work_row(areas, gain), count)
        before = totals.new
    blocks.store(areas, new, first, count)
    return abi.DONE


def totals_after(first: Array, later: Array, taken: int, gain: int) -> Totals:
    """`later` has two copies to write in turn, as `sources` has for the particles."""
    if not len(first):
        return Totals(0, 0, gain)
    side, size = taken % 2, 8 * first.size
    old = address_of(later) + (1 - side) * size if taken else address_of(first)
    return Totals(old, address_of(later) + side * size, gain)


@kernel()
def _burst_chunk(job_address: int, member: int, block: int) -> int:
    size = intrinsics.loaded(BurstJob, job_address).new.width
    return burst_block(job_address, member, block * BLOCK, min(BLOCK, size - block * BLOCK))


@kernel(releases_gil=True)
def run_unweighted(
    team: Ints,
    members: Ints,
    particles: Particles,
    totals: Array,
    new_totals: Array,
    key: int,
    step: int,
    most_steps: int,
    longest: int,
) -> tuple[int, int]:
    """It stops short of a step that has a fault, or in which all the particles end.

    `totals` has the log likelihood and the log correction, or no rows.
    """
    control, taken = intrinsics.ints_at(blocks.areas_of(members, 0).control), 0
    while taken < most_steps:
        length, side = burst_within(longest, most_steps - taken), taken % 2
        old, new = sources(particles, side, 0, taken)
        sums = totals_after(totals, new_totals, taken, abi.CORRECTION)
        slots = address_or_0(particles.slots)
        job = intrinsics.stored(BurstJob(members, old, new, slots, sums, key, step + taken, length))
        blocks.begin_all(members, key, step + taken, side)
        status = share_out(team, _burst_chunk, job, (new.width + BLOCK - 1) // BLOCK)  # type: ignore[arg-type]
        blocks.gather_counts(members)
        if not status and control[abi.RUNNING]:
            taken += length
            if blocks.is_low_on_fuel(members, max(taken // length, 1)):
                break
        elif length == 1 or status == abi.OUT_OF_FUEL:
            return status, taken
        else:
            longest = length // 2
    return abi.DONE, taken
