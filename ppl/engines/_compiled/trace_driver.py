"""Takes known lines of particles through many steps, to trace their sites."""

from ppl.compiler import _abi as abi
from ppl.engines._compiled import blocks
from ppl.engines._compiled.blocks import Areas, address, work_row
from ppl.numerics import Array, Ints, kernel
from ppl.numerics._memory import ints_at
from ppl.numerics._random import branch
from ppl.numerics._weights import BLOCK


@kernel()
def run_lines(
    areas: Areas,
    rows: Array,
    cells: Array,
    order: Ints,
    totals: Array,
    new_rows: Array,
    new_cells: Array,
    new_totals: Array,
    sites: Ints,
    first_steps: Ints,
    stretches: Ints,
    slots: Ints,
    slot_rows: Ints,
    step: int,
) -> tuple[int, int]:
    """The status, and the number of whole steps. The `new_` arrays have two copies, used in turn.

    `totals` has the log likelihood and the log prior, or no rows. Each step draws by the row of
    `slots` that `slot_rows` names, if there are any. `first_steps` gets the steps taken before each
    site is reached. A step after the first that is cut short, or outgrows a buffer of `sites`,
    leaves no trace.
    """
    control, size = ints_at(areas[blocks.CONTROL]), new_rows.shape[2]
    old, old_totals = (
        (address(rows), rows.shape[1], address(order), address(cells)),
        address(totals),
    )
    used = sites[:, abi.USED].copy()
    for taken in range(len(slot_rows)):
        side, status = taken % 2, abi.DONE
        next_rows = address(new_rows) + 8 * side * len(rows) * size
        next_totals = address(new_totals) + 8 * side * totals.size
        own_slots = address(slots) + 8 * slot_rows[taken] * slots.shape[1]
        for stretch in range(len(stretches)):
            first, stop = stretches[stretch, 0], stretches[stretch, 1]
            control[abi.STREAM] = branch(stretches[stretch, 2], step + taken)
            while first < stop and not status:
                count = min(BLOCK, stop - first)
                status = blocks.advance(areas, old, own_slots, next_rows, size, first, count)
                for r in range(len(totals)):
                    at, gain = 8 * (r * size + first), abi.PRIOR if r else abi.LIKELIHOOD
                    blocks.add(next_totals + at, old_totals + at, 0.0, work_row(areas, gain), count)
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
            first_steps[site] = first_steps[site] if used[site] else taken
            used[site] = sites[site, abi.USED]
        old, old_totals = (next_rows, size, 0, next_cells), next_totals
    return abi.DONE, len(slot_rows)
