"""A driver that takes known lines of particles through many steps, to trace their sites."""

from ppl.compiler import _abi as abi
from ppl.compiler._backend import blocks
from ppl.compiler._backend.blocks import address, work_row
from ppl.numerics import Array, Ints, kernel
from ppl.numerics._random import branch
from ppl.numerics._weights import BLOCK


@kernel()
def run_lines(
    plan: Ints,
    inputs: Ints,
    work: Array,
    shared: Array,
    control: Ints,
    rows: Array,
    cells: Array,
    totals: Array,
    new_rows: Array,
    new_cells: Array,
    new_totals: Array,
    sites: Ints,
    stretches: Ints,
    slots: Ints,
    slot_rows: Ints,
    step: int,
) -> tuple[int, int]:
    """The status, and the number of whole steps. The `new_` arrays have two copies, used in turn.

    `totals` is the log joint density. A row of `stretches` has a first lane, a last one and a key.
    Each step draws by the row of `slots` that `slot_rows` names. A step after the first that is
    cut short, or outgrows a buffer of `sites`, leaves no trace.
    """
    areas, size = blocks.areas_of(plan, inputs, work, shared, control), len(totals)
    old_rows, old_cells, old_totals = address(rows), address(cells), address(totals)
    used = sites[:, abi.USED].copy()
    for taken in range(len(slot_rows)):
        side, status = taken % 2, abi.DONE
        next_rows = address(new_rows) + 8 * side * len(rows) * size
        next_totals = address(new_totals) + 8 * side * size
        own_slots = address(slots) + 8 * slot_rows[taken] * size
        for stretch in range(len(stretches)):
            first, stop = stretches[stretch, 0], stretches[stretch, 1] + 1
            control[abi.STREAM] = branch(stretches[stretch, 2], step + taken)
            while first < stop and not status:
                count, total = min(BLOCK, stop - first), next_totals + 8 * first
                blocks.load(areas, old_rows, size, 0, old_cells, first, count)
                blocks.set_slots(areas, own_slots, first, count)
                status = blocks.take_step(areas, first, count)
                control[abi.FAULTY] = blocks.first_fault(areas, count)
                status = abi.FAULT if not status and control[abi.FAULTY] >= 0 else status
                blocks.store(areas, next_rows, size, first, count)
                blocks.add(
                    total, old_totals + 8 * first, 0.0, work_row(areas, abi.LIKELIHOOD), count
                )
                blocks.add(total, total, 0.0, work_row(areas, abi.PRIOR), count)
                first += count
        is_full = False
        for site in range(len(sites)):
            is_full |= sites[site, abi.USED] > sites[site, abi.CAPACITY]
        if status or (is_full and taken):
            for site in range(len(sites)):
                sites[site, abi.USED] = used[site]
            return status, taken
        next_cells = address(new_cells) + 8 * side * len(cells)
        blocks.copy(next_cells, areas[blocks.SHARED], len(cells))
        if is_full:
            return abi.DONE, 1
        for site in range(len(sites)):
            used[site] = sites[site, abi.USED]
        old_rows, old_cells, old_totals = next_rows, next_cells, next_totals
    return abi.DONE, len(slot_rows)
