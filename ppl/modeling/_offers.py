"""Values that a sampler offers to the sites of its particles, in place of their own draws.

A site still makes its draw, so that later draws keep their numbers. It takes an offer of its own
name and type. An offer outside its support gives the particle weight zero, and the site then
keeps its draw: so the model never goes on with an impossible value.
"""

import enum
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from ppl.accumulators import Name, format_name
from ppl.modeling._choices import ANY_LAW, Choices, SiteType
from ppl.modeling._frozen import Frozen
from ppl.numerics import Ints
from ppl.tasks import deep_copy

# As a `group`: one run for all slots.
EVERY_SLOT = 2**62


class Drawn(enum.IntEnum):
    """The observations that a run draws. If it draws any, it ignores proposals and its weight."""

    NONE, MISSING = 0, 1
    # All that the model observes; and with those, the draws that were conditioned.
    OBSERVED, ALL = 2, 3


class Offer(NamedTuple):
    """Each run of `choices` goes to `group` slots in a row, from the slot `first` on."""

    choices: Choices
    # Whether the density of each value goes into the particle's weight, as for an observation.
    is_pinned: bool = False
    group: int = 1
    first: int = 0
    # Whether the particle retraces the run that made these choices, and so must take them all.
    is_retraced: bool = False
    # In place of `group` and `first`: the run for each slot, or -1.
    runs: Ints | None = None

    def run_for(self, slot: int) -> int | None:
        run = (slot - self.first) // self.group if self.runs is None else int(self.runs[slot])
        return run if 0 <= run < self.choices.size else None


class Offers(Frozen):
    """Where several have a value for a site, the first counts."""

    def __init__(self, *offers: Offer, describes: bool = False, drawn: Drawn = Drawn.NONE) -> None:
        """With `describes`, a task notes each draw's density and support.

        That density, and then the log prior too, includes the excess of a draw at an edge. So does
        the weight of a pinned value.
        """
        self.offers, self.describes, self.drawn = offers, describes, drawn

    def __deepcopy__(self, memo: object) -> "Offers":
        return self

    def passes_over(self, name: Name, slot: int) -> bool:
        """Whether the site can just draw."""
        for offer, _, _ in self._sites.get(name, ()):
            if offer.run_for(slot) is not None:
                return False
        return not self.describes

    def look_up(
        self, name: Name, site_type: SiteType, drawn: Any, slot: int
    ) -> tuple[Any, bool] | None:
        """The value, in the type of the site's own draw, and whether it is pinned."""
        for offer, own_type, row in self._sites.get(name, ()):
            run, family = offer.run_for(slot), offer.choices.families[own_type]
            if run is None or math.isnan(family.log_density[row, run]):
                continue
            if own_type.law == ANY_LAW and (own_type.kind, site_type.kind) != ("O", "O"):
                if "O" in (own_type.kind, site_type.kind) or own_type.shape == site_type.shape:
                    return _like(drawn, family.values[row, run], own_type.kind), offer.is_pinned
                continue
            if own_type == site_type or own_type.law == ANY_LAW:
                value = family.values[row, run]
                if site_type.kind == "O":
                    return deep_copy(value), offer.is_pinned
                is_array = type(drawn) is np.ndarray
                typed = np.array(value, drawn.dtype) if is_array else type(drawn)(value)
                return typed, offer.is_pinned
            if offer.is_retraced:
                raise TypeError(
                    f"the distribution of {format_name(name)} draws values of varying shape or "
                    "type, which this sampler cannot move; have it draw a tuple, or always a float"
                )
        return None

    @functools.cached_property
    def _sites(self) -> dict[Name, list[tuple[Offer, SiteType, int]]]:
        sites: dict[Name, list[tuple[Offer, SiteType, int]]] = {}
        for offer in self.offers:
            for name, site_type, row in offer.choices.sites():
                sites.setdefault(name, []).append((offer, site_type, row))
        return sites


def _like(drawn: Any, value: Any, kind: str) -> Any:
    """A value of this `kind`, in the type of the site's own draw if that holds it."""
    if kind == "O":
        return deep_copy(value)
    own = np.asarray(drawn).dtype if isinstance(drawn, int | float | np.ndarray) else None
    fits = own is not None and own.kind in "bif" and (np.array(value, own) == value).all()
    array = np.array(value, own if fits else {"b": bool, "i": int, "f": float}[kind])
    return array if array.ndim or type(drawn) is np.ndarray else array.item()
