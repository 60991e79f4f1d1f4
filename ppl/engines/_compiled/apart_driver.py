"""Takes independent particles from their start to their end, with no return to Python."""

from ppl.compiler import _abi as abi
from ppl.engines._compiled import blocks
from ppl.engines._compiled.blocks import Areas, address, work_row
from ppl.numerics import Array, Ints, kernel
from ppl.numerics._memory import ints_at
from ppl.numerics._random import branch
from ppl.numerics._weights import BLOCK


@kernel()
def run_apart(
    areas: Areas,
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
    control, size = ints_at(areas[blocks.CONTROL]), rows.shape[1]
    for first in range(start, stop, BLOCK):
        count = min(BLOCK, stop - first)
        for r in range(len(rows)):
            blocks.clear(work_row(areas, ints_at(areas[blocks.PLAN])[blocks.STATE_ROWS + r]), count)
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
