"""The loop of many small filters in native code. Each has a row of the weights."""

from typing import NamedTuple

from ppl.compiler import abi
from ppl.engines._compiled import blocks
from ppl.engines._compiled.blocks import StepJob
from ppl.engines._compiled.filter_driver import Particles, address_or_0, sources
from ppl.numerics import BLOCK, Array, Ints, address_of, groups, intrinsics, kernel, share_out


class Bank(NamedTuple):
    # The log weights, and room for two more copies and for those after resampling.
    logs: Array
    new_logs: Array
    # Room for the block sums of one filter, for each member of the team, well apart.
    sums: Array
    # For each step that may be taken: each filter's gain and ESS after it, and the ancestors.
    gains: Array
    ess: Array
    ancestors: Ints
    # That of the resamplings, and the number of the first step for them.
    key: int
    step: int


@kernel(releases_gil=True)
def run_bank(
    team: Ints, members: Ints, particles: Particles, bank: Bank, key: int, step: int
) -> tuple[int, int]:
    """It stops short of any step that is not a plain one."""
    control, size = intrinsics.ints_at(blocks.areas_of(members, 0).control), bank.logs.size
    logs, slots, order = address_of(bank.logs), address_or_0(particles.slots), 0
    chunks = (len(bank.logs) + _rows_in_a_chunk(bank) - 1) // _rows_in_a_chunk(bank)
    for taken in range(len(bank.gains)):
        side = taken % 2
        weighting = logs, 0.0, address_of(bank.new_logs) + 8 * side * size, 0
        old, new = sources(particles, side, order, taken)
        job = StepJob(members, old, new, slots, 0, *weighting)
        status = blocks.step_all(team, job, key, step + taken, side)
        if status or not control[abi.RUNNING] or control[abi.NANS]:
            return status, taken
        share_out(team, _settle_rows, intrinsics.stored(_Job(bank, taken)), chunks)  # type: ignore[arg-type]
        if blocks.is_low_on_fuel(members, taken + 1):
            return abi.DONE, taken + 1
        logs = address_of(bank.new_logs) + 16 * size
        order = address_of(bank.ancestors) + 8 * taken * size
    return abi.DONE, len(bank.gains)


class _Job(NamedTuple):
    bank: Bank
    taken: int


def _rows_in_a_chunk(bank: Bank) -> int:
    return max(4 * BLOCK // bank.logs.shape[1], 1)


@kernel()
def _settle_rows(job_address: int, member: int, chunk: int) -> int:
    """Reweigh them, and resample them for the next step."""
    bank, taken = intrinsics.loaded(_Job, job_address)
    rows, width, size = len(bank.logs), bank.logs.shape[1], bank.logs.size
    logs = intrinsics.part_of(bank.new_logs, taken % 2 * size, size)
    resampled = intrinsics.part_of(bank.new_logs, 2 * size, size)
    sums = intrinsics.part_of(
        bank.sums, member * bank.sums.shape[1] * 3, (width + BLOCK - 1) // BLOCK
    )
    ancestors = intrinsics.part_of(bank.ancestors, taken * size, size)
    first = chunk * _rows_in_a_chunk(bank)
    for row in range(first, min(first + _rows_in_a_chunk(bank), rows)):
        bank.gains[taken, row], ess = groups.reweigh_row(logs, width, row, sums)
        bank.ess[taken, row] = ess
        if taken + 1 < len(bank.gains):
            offset = groups.offset_of(bank.key, bank.step + taken + 1, row)
            groups.resample_row(logs, resampled, width, row, ess, offset, ancestors)
    return 0
