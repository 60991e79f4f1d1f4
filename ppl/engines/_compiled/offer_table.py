"""Lays `Offers` out for a kernel."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.compiler import CompiledModel, abi
from ppl.modeling import Choices, Family, Offer, Offers, SiteType
from ppl.numerics import Array, Ints, address_of, bits, kernel
from ppl.particles import Generation
from ppl.storage import Misfit


class OfferTable:
    """A hash table for `support.find`. It keeps alive all that its addresses point to."""

    def __init__(self, compiled: CompiledModel, offers: Offers | None) -> None:
        # From the last to the first, since each goes to the head of its site's chain.
        self._parts: list[Any] = [
            (stem, offer, *map(np.ascontiguousarray, family[:3]))
            for offer in reversed(offers.offers if offers else ())
            for site_type, family in offer.choices.families.items()
            for stem in compiled.stems_of(site_type)
        ]
        count = sum(len(part[2]) for part in self._parts)
        capacity = 2 << count.bit_length()
        self._cells = np.zeros(1 + 2 * capacity + count * abi.OFFER_CELLS, np.int64)
        self._cells[0], at = capacity - 1, 1 + 2 * capacity
        for stem, offer, indices, values, densities in self._parts:
            slots = offer.first, min(offer.group * offer.choices.size, 2**62), offer.group
            flat = values.reshape(len(indices), -1)
            flags = abi.PINNED * offer.is_pinned + abi.DESCRIBED * bool(offers and offers.describes)
            at = _add(self._cells, at, stem, indices, flat, densities, *slots, flags)
        self.address = address_of(self._cells)


def table_of(compiled: CompiledModel, offers: Offers | None) -> OfferTable | None:
    """It is made once, and lives as long as the offers do."""
    if offers is None or not offers.offers:
        return None
    if (table := compiled.offer_tables.get(offers)) is None:
        table = compiled.offer_tables[offers] = OfferTable(compiled, offers)
    return table


def offers_of(compiled: CompiledModel, generation: Generation) -> Offers | None:
    """Its draws, for compiled particles to make again. Raises `Misfit`."""
    found: defaultdict[tuple[Any, ...], list[Family]] = defaultdict(list)
    for base, indices, counts, lanes, whole in generation.draws:
        places = (generation.size * np.arange(len(counts))).repeat(counts) + lanes
        for own, values in _by_type(whole):
            if values.dtype.kind == "i" and np.abs(values).max(initial=0) > 2**53:
                raise Misfit(f"{base} has drawn an integer beyond 2**53")
            family = Family.blank(indices, generation.size, values)
            # One index is quicker than a row and a lane.
            family.values.reshape(family.log_density.size, *values.shape[1:])[places[own]] = values
            family.log_density.reshape(-1)[places[own]] = 0.0
            found[base, indices.shape[1], values.shape[1:], values.dtype.kind].append(family)
    # A site may so have several rows. The table chains them, and a lane finds the one that it has.
    joined = {
        key: own[0] if len(own) == 1 else Family(*map(np.concatenate, zip(*own, strict=True)))
        for key, own in found.items()
    }
    families = {SiteType._make((*k, law)): v for k, v in joined.items() for law in compiled.laws}
    return Offers(Offer(Choices(generation.size, families))) if families else None


def _by_type(values: NDArray[Any]) -> list[tuple[Any, NDArray[Any]]]:
    """The positions of the values of each type and shape, and those as an array."""
    if values.dtype != object:
        return [(slice(None), values)]
    found: defaultdict[Any, list[int]] = defaultdict(list)
    for position, value in enumerate(values):
        found[np.asarray(value).dtype, np.shape(value)].append(position)
    return [(own, np.array(values[own].tolist())) for own in found.values()]


@kernel()
def _add(
    cells: Ints,
    at: int,
    stem: int,
    indices: Ints,
    values: Array,
    densities: Array,
    first: int,
    count: int,
    group: int,
    flags: int,
) -> int:
    """Write an offer for each site from the cell `at` on, and give the next free cell."""
    for row in range(len(indices)):
        key = stem
        for axis in range(indices.shape[1]):
            key = bits.branch(key, indices[row, axis])
        place = key & cells[0]
        while cells[2 * place + 2] != 0 and cells[2 * place + 1] != key:
            place = (place + 1) & cells[0]
        cells[at + abi.VALUES] = address_of(values) + 8 * row * values.shape[1]
        cells[at + abi.DENSITIES] = address_of(densities) + 8 * row * densities.shape[1]
        cells[at + abi.FIRST_SLOT], cells[at + abi.SLOT_COUNT] = first, count
        cells[at + abi.GROUP], cells[at + abi.FLAGS] = group, flags
        cells[at + abi.NEXT] = cells[2 * place + 2]
        cells[2 * place + 1], cells[2 * place + 2] = key, address_of(cells) + 8 * at
        at += abi.OFFER_CELLS
    return at
