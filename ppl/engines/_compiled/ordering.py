"""Orders compiled particles by their live state, for sequential quasi-Monte Carlo."""

from typing import NamedTuple

import numpy as np

from ppl.compiler import CompiledModel, ParticleState
from ppl.engines._compiled import blocks
from ppl.engines._compiled.blocks import Areas, Source
from ppl.numerics import Array, Ints, address_of, hilbert, intrinsics, kernel


class Ordering(NamedTuple):
    """With no `kinds`, the particles are not ordered."""

    # For each place, what each row of the state is to the order. The end is last.
    kinds: Ints
    # If particles can be at different places: the row of the state that has those, and room for
    # each one's own live numbers. Else -1.
    place: int
    numbers: Array
    room: hilbert.OrderRoom


NO_ORDERING = Ordering(np.empty((0, 0), np.int64), -1, np.empty((0, 0)), hilbert.OrderRoom.of(0, 0))
_MOST_NUMBERS = 16
_ALL_FLOATS = np.full(_MOST_NUMBERS, hilbert.FLOATS)


def ordering_for(compiled: CompiledModel, size: int) -> Ordering:
    if not compiled.is_quasi:
        return NO_ORDERING
    kinds = np.where(compiled.float_rows, hilbert.FLOATS, hilbert.INTEGERS) * compiled.live_rows
    place = compiled.row_of(compiled.program.place)
    count = min(compiled.live_rows.sum(axis=1).max(), _MOST_NUMBERS) * (place >= 0)
    return Ordering(
        kinds, place, np.empty((count, size)), hilbert.OrderRoom.of(size, kinds.shape[1])
    )


def order_of(compiled: CompiledModel, state: ParticleState) -> Ints:
    ordering, rows = ordering_for(compiled, len(state)), state.gathered()
    _order(ordering, address_of(rows), int(compiled.read(state, compiled.program.place)[0, 0]))
    return np.asarray(ordering.room.slots[0])


def resample(
    ordering: Ordering,
    areas: Areas,
    particles: Source,
    weights: Array,
    offset: float,
    ancestors: Ints,
) -> None:
    """The same in a kernel, and then systematically along that order."""
    cell = intrinsics.ints_at(areas.plan)[blocks.PLACE_CELL]
    _order(ordering, particles.rows, intrinsics.ints_at(particles.cells)[cell] if cell >= 0 else 0)
    hilbert.resample_in_order(ordering.room, weights, offset, ancestors)


@kernel()
def _order(ordering: Ordering, rows: int, shared_place: int) -> None:
    """A variable that is dead where a particle is may hold anything, and must not count."""
    kinds, place_row, numbers, room = ordering
    height, size, cells = kinds.shape[1], room.slots.shape[1], intrinsics.ints_at(rows)
    if place_row < 0:
        first = (shared_place + len(kinds) * (shared_place < 0)) * height
        hilbert.hilbert_order(rows, intrinsics.part_of(kinds, first, height), room)
        return
    for i in range(size):
        place, count = cells[place_row * size + i], 1
        numbers[0, i] = place
        for row in range(height):
            kind = kinds[place + len(kinds) * (place < 0), row]
            if kind != hilbert.IGNORED and row != place_row and count < len(numbers):
                cell = cells[row * size + i]
                numbers[count, i] = (
                    intrinsics.float_of(cell) if kind == hilbert.FLOATS else float(cell)
                )
                count += 1
        for row in range(count, len(numbers)):
            numbers[row, i] = 0.0
    hilbert.hilbert_order(
        address_of(numbers), intrinsics.part_of(_ALL_FLOATS, 0, len(numbers)), room
    )
