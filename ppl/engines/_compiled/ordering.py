"""Orders compiled particles by their live state, for sequential quasi-Monte Carlo."""

from typing import NamedTuple

import numpy as np

from ppl.compiler import CompiledModel, ParticleState
from ppl.engines._compiled import blocks
from ppl.engines._compiled.blocks import Areas, Source
from ppl.numerics import Array, Ints, address_of, hilbert, intrinsics


class Ordering(NamedTuple):
    """With no `kinds`, the particles are not ordered."""

    # For each place, what each row of the state is to the order. The end is last.
    kinds: Ints
    # The row of the state that has each particle's place; -1 if they share one.
    place: int
    room: hilbert.OrderRoom


NO_ORDERING = Ordering(np.empty((0, 0), np.int64), -1, hilbert.OrderRoom.of(0, 0))


def ordering_for(compiled: CompiledModel, size: int) -> Ordering:
    if not compiled.is_quasi:
        return NO_ORDERING
    kinds = np.where(compiled.float_rows, hilbert.FLOATS, hilbert.INTEGERS) * compiled.live_rows
    room = hilbert.OrderRoom.of(size, kinds.shape[1])
    return Ordering(kinds, compiled.row_of(compiled.program.place), room)


def order_of(compiled: CompiledModel, state: ParticleState) -> Ints:
    """By the variables that are live where the first particle is."""
    kinds, _, room = ordering_for(compiled, len(state))
    rows, place = state.gathered(), compiled.read(state, compiled.program.place)[0, 0]
    hilbert.hilbert_order(address_of(rows), kinds[place], room)
    return np.asarray(room.slots[0])


def resample(
    ordering: Ordering,
    areas: Areas,
    particles: Source,
    weights: Array,
    offset: float,
    ancestors: Ints,
) -> None:
    """The same in a kernel, and then systematically along that order."""
    kinds, height = ordering.kinds, ordering.kinds.shape[1]
    if ordering.place < 0:
        place = intrinsics.ints_at(particles.cells)[
            intrinsics.ints_at(areas.plan)[blocks.PLACE_CELL]
        ]
    else:
        place = intrinsics.ints_at(particles.rows)[ordering.place * particles.width]
    own = intrinsics.part_of(kinds, (place + len(kinds) * (place < 0)) * height, height)
    hilbert.hilbert_order(particles.rows, own, ordering.room)
    hilbert.resample_in_order(ordering.room, weights, offset, ancestors)
