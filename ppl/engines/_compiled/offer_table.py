"""Lays `Offers` out for a kernel."""

from typing import Any

import numpy as np

from ppl.compiler import CompiledModel, abi, hash_tables
from ppl.modeling import Offer, Offers
from ppl.numerics import Array, Ints, address_of, kernel
from ppl.particles import Generation, choices_in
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
        self._cells = hash_tables.new_table(count, spare := count * abi.OFFER_CELLS)
        at = len(self._cells) - spare
        for stem, offer, indices, values, densities in self._parts:
            slots = offer.first, min(offer.group * offer.choices.size, 2**62), offer.group, 0
            if offer.runs is not None:
                slots = 0, len(offer.runs), 0, address_of(offer.runs)
            flat = values.reshape(len(indices), -1)
            flags = abi.PINNED * offer.is_pinned + abi.DESCRIBED * bool(offers and offers.describes)
            at = _add(self._cells, at, stem, indices, flat, densities, *slots, flags)
        self.address, self.drawn = address_of(self._cells), int(offers.drawn if offers else 0)


def table_of(compiled: CompiledModel, offers: Offers | None) -> OfferTable | None:
    """It is made once, and lives as long as the offers do."""
    if offers is None or not (offers.offers or offers.drawn):
        return None
    if (table := compiled.offer_tables.get(offers)) is None:
        table = compiled.offer_tables[offers] = OfferTable(compiled, offers)
    return table


def offers_of(generation: Generation) -> Offers | None:
    """Its draws, for compiled particles to make again. Raises `Misfit`."""
    choices = choices_in(generation)
    for site_type in choices.families:
        if site_type.kind == "O":
            raise Misfit(f"{site_type.base} has drawn an integer beyond 2**53, or no number")
    return Offers(Offer(choices)) if choices.families else None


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
    runs: int,
    flags: int,
) -> int:
    """Write an offer for each site from the cell `at` on, and give the next free cell."""
    for row in range(len(indices)):
        cells[at + abi.VALUES] = address_of(values) + 8 * row * values.shape[1]
        cells[at + abi.DENSITIES] = address_of(densities) + 8 * row * densities.shape[1]
        cells[at + abi.FIRST_SLOT], cells[at + abi.SLOT_COUNT] = first, count
        cells[at + abi.GROUP], cells[at + abi.FLAGS], cells[at + abi.RUNS] = group, flags, runs
        key = hash_tables.site_key(stem, indices, row)
        cells[at + abi.NEXT] = hash_tables.insert(cells, key, address_of(cells) + 8 * at)
        at += abi.OFFER_CELLS
    return at
