"""Moves one block of particles into a kernel's work area, through a step, and out again.

All of it works on addresses: Numba counts the references to each slice of an array, which for a
plain model would take half as long as the model itself.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.compiler import FINISHED, CompiledModel, abi
from ppl.numerics import BLOCK, Ints, bits, kernel, memory, sum_block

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
# The addresses of the kernel's four arguments, and of the plan.
Areas = tuple[int, int, int, int, int]
WORK, SHARED, INPUTS, CONTROL, PLAN = range(5)
# Of a `ParticleState`: the address and the width of its rows, the address of its order or 0, and
# that of its cells.
StateAddresses = tuple[int, int, int, int]
_ROW = 8 * abi.STRIDE


def plan_of(compiled: CompiledModel) -> Ints:
    """What the drivers need to know. This compiles the kernel, or loads it."""
    program, storage = compiled.program, compiled.program.storage
    header = {
        KERNEL: program.kernel.address,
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


@kernel(inline=True)
def address(array: NDArray[Any]) -> int:
    """0 for an empty array."""
    return int(memory.start_of(array)) if array.size else 0


@kernel(inline=True)
def work_row(areas: Areas, row: int) -> int:
    return areas[WORK] + row * _ROW


@kernel()
def copy(target: int, source: int, count: int) -> None:
    to, old = memory.ints_at(target), memory.ints_at(source)
    for i in range(count):
        to[i] = old[i]


@kernel()
def _gather(target: int, source: int, order: int, count: int) -> None:
    to, old, ancestors = memory.ints_at(target), memory.ints_at(source), memory.ints_at(order)
    for i in range(count):
        to[i] = old[ancestors[i]]


@kernel()
def clear(target: int, count: int) -> None:
    to = memory.ints_at(target)
    for i in range(count):
        to[i] = 0


@kernel()
def set_slots(areas: Areas, slots: int, first: int, count: int) -> None:
    """From the array at `slots`, or else counting. In unsigned arithmetic, which may overflow."""
    to, spacing = memory.ints_at(work_row(areas, abi.SLOT)), np.uint64(bits.SLOT_SPACING)
    for i in range(count if slots else 0):
        to[i] = np.uint64(memory.ints_at(slots)[first + i]) * spacing
    spaced = np.uint64(first) * spacing
    for i in range(0 if slots else count):
        to[i] = spaced
        spaced += spacing


@kernel()
def _count_other(row: int, value: int, count: int) -> int:
    cells, others = memory.ints_at(row), 0
    for i in range(count):
        others += cells[i] != value
    return others


@kernel()
def fault(areas: Areas, count: int) -> int:
    """`FAULT` if a particle of the block has one, and then the first is noted."""
    cells, nans = memory.floats_at(work_row(areas, abi.LIKELIHOOD)), 0
    for i in range(count):
        nans += cells[i] != cells[i]
    for i in range(count if nans else 0):
        if cells[i] != cells[i]:
            memory.ints_at(areas[CONTROL])[abi.FAULTY] = i
            return abi.FAULT
    return abi.DONE


@kernel()
def add(target: int, source: int, shift: float, gain: int, count: int) -> None:
    to, old, gains = memory.floats_at(target), memory.floats_at(source), memory.floats_at(gain)
    for i in range(count):
        to[i] = (old[i] - shift) + gains[i]


@kernel()
def load(areas: Areas, source: StateAddresses, first: int, count: int) -> None:
    """The particles from `first` on."""
    rows, width, picks, cells = source
    plan = memory.ints_at(areas[PLAN])
    for r in range(plan[HEIGHT]):
        row, old = work_row(areas, plan[STATE_ROWS + r]), rows + 8 * r * width
        if picks:
            _gather(row, old, picks + 8 * first, count)
        else:
            copy(row, old + 8 * first, count)
    copy(areas[SHARED], cells, plan[CELLS])


@kernel()
def store(areas: Areas, rows: int, width: int, first: int, count: int) -> None:
    plan = memory.ints_at(areas[PLAN])
    for r in range(plan[HEIGHT]):
        copy(rows + 8 * (r * width + first), work_row(areas, plan[STATE_ROWS + r]), count)


@kernel()
def take_step(areas: Areas, first: int, count: int) -> int:
    """The kernel's status. It adds to the counts of running particles and of NaNs."""
    plan, control = memory.ints_at(areas[PLAN]), memory.ints_at(areas[CONTROL])
    for r in range(3 if control[abi.WANTS_PRIOR] or plan[HAS_CORRECTION] else 1):
        clear(work_row(areas, abi.LIKELIHOOD + r), count)
    control[abi.COUNT], control[abi.FIRST] = count, first
    arguments = areas[WORK], areas[SHARED], areas[INPUTS], areas[CONTROL]
    status: int = memory.call_for_int(plan[KERNEL], arguments)
    if plan[PLACE_ROW] >= 0:
        control[abi.RUNNING] += _count_other(work_row(areas, plan[PLACE_ROW]), FINISHED, count)
    else:
        control[abi.RUNNING] += memory.ints_at(areas[SHARED])[plan[PLACE_CELL]] != FINISHED
    if plan[NANS_ROW] >= 0:
        control[abi.NANS] += _count_other(work_row(areas, plan[NANS_ROW]), 0, count)
    return status


@kernel()
def reweigh(
    areas: Areas, new: int, old: int, log_total: float, sums: int, first: int, count: int
) -> None:
    """Add the step's gains to the log weights, and write the block's row of `sums`."""
    likelihood = work_row(areas, abi.LIKELIHOOD)
    if memory.ints_at(areas[PLAN])[HAS_CORRECTION]:
        add(likelihood, likelihood, 0.0, work_row(areas, abi.CORRECTION), count)
    add(new + 8 * first, old + 8 * first, log_total, likelihood, count)
    sum_block(new + 8 * first, count, sums + 24 * (first // BLOCK))
