"""The sites that the option `params` names, and the runs from the prior that find them."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ppl.accumulators import Name, canonical_name, encoded, format_name, near_names
from ppl.distributions import WHOLE
from ppl.errors import ModelError
from ppl.modeling import EVERY_SLOT, Choices, Family, Offer, SiteType, rows_of, side_by_side
from ppl.moves import _redrawing
from ppl.moves._space import CONTINUOUS, REDRAWN, Layout, sorts_of
from ppl.numerics import Array


class ParameterNames:
    """A bare `"b"` stands for all the sites `("b", j)`."""

    def __init__(self, params: Iterable[Name], may_be_empty: bool = False) -> None:
        is_one_name = isinstance(params, str) or (
            isinstance(params, tuple) and len(params) > 1 and isinstance(params[1], int)
        )
        if is_one_name or not isinstance(params, Iterable):
            shown = format_name(params) if is_one_name else '"mu"'
            raise TypeError(f"params must be a list of names, as in params=[{shown}]")
        self.names = list(dict.fromkeys(map(canonical_name, params)))
        if not self.names and not may_be_empty:
            raise ValueError('params must name at least one `sample` site, as in params=["mu"]')

    def marks(
        self, site_type: SiteType, family: Family, names: Iterable[Name] | None = None
    ) -> Any:
        """Which sites of the family are named."""
        marks = np.zeros(len(family.indices), np.bool_)
        for name in self.names if names is None else names:
            if name == site_type.base:
                marks[:] = True
            elif not isinstance(name, str) and (name[0], len(name) - 1) == site_type[:2]:
                marks |= (family.indices == encoded(name)).all(axis=1)
        return marks

    def require_drawn(self, choices: Choices, model_name: str, option: str = "params") -> None:
        for name in self.names:
            if not any(self.marks(*pair, [name]).any() for pair in choices.families.items()):
                hint = near_names(name, [site for site, _, _ in choices.sites()])
                raise ModelError(
                    f"{option} names {format_name(name)}, but {model_name} makes no such draw"
                    + (hint or ", or it is fixed")
                )

    def lasting(self, choices: Choices) -> Choices:
        """The named sites that every run has. Those that come and go are left to the particles."""
        found = choices.only(lambda *pair: self.marks(*pair) & pair[1].is_present.all(axis=1))
        for name in self.names:
            if not any(self.marks(*pair, [name]).any() for pair in found.families.items()):
                raise _comes_and_goes(name)
        _redrawing.require_finite_densities(choices)
        for site_type, family in _redrawing.with_constraints(found).families.items():
            if np.isin(sorts_of(site_type, family), REDRAWN).any():
                raise ModelError(
                    f"{format_name(site_type.base)} cannot be in params, as it cannot take small "
                    "steps: that needs free elements, from a continuous distribution with no "
                    "atoms or one whose `support` has discrete=True. Leave it out, and the "
                    "particles draw it"
                )
        return found


class ParameterVector:
    """A fixed set of sites as one vector, the continuous elements first. It never changes."""

    def __init__(self, sites: Choices, layouts: tuple[Layout, Layout] | None = None) -> None:
        self.real, self.whole = layouts or (Layout(sites, CONTINUOUS), Layout(sites, [WHOLE]))
        self.sites = weightless(sites.select(np.zeros(1, np.int64)))
        self.transform = self.real.transform(self.real.supports_in(sites))
        self.whole_support = self.whole.supports_in(sites)
        # Free coordinates: a probability vector has one fewer than it has elements.
        self.size = self.transform.size + self.whole.size

    def read(self, choices: Choices) -> Array:
        return np.hstack([self.real.read(choices), self.whole.read(choices)])

    def choices(self, vector: Array) -> Choices:
        real, whole = vector[None, : self.real.size], vector[None, self.real.size :]
        return self.whole.written(self.real.written(self.sites, real), whole)

    def pinned(self, vector: Array) -> tuple[Offer, ...]:
        return (Offer(self.choices(vector), True, EVERY_SLOT),) if len(vector) else ()

    def seen_in(self, runs: Choices) -> "ParameterVector":
        """The same, or with wider bounds if those of the `runs` are not the ones seen so far."""
        own = require_sites(self.sites, runs)
        pairs = zip(self.sites.families.values(), own.families.values(), strict=True)
        if all(((a.support == b.support) | np.isinf(a.support)).all() for a, b in pairs):
            return self
        return ParameterVector(side_by_side([self.sites, own]), (self.real, self.whole))


def weightless(choices: Choices) -> Choices:
    """With densities of 0, for sites whose priors are in their weights."""
    families = {
        site_type: family._replace(log_density=np.zeros(family.log_density.shape))
        for site_type, family in choices.families.items()
    }
    return Choices(choices.size, families)


def require_sites(wanted: Choices, runs: Choices) -> Choices:
    """The runs at just those sites, which all must have."""
    families = {}
    for site_type, known in wanted.families.items():
        found = runs.families.get(site_type)
        rows = rows_of(known.indices, found) if found else slice(0)
        own = found and found.at(rows)
        is_whole = own and np.array_equal(own.indices, known.indices)
        if not own or not is_whole or not math.isfinite(own.log_density.sum()):
            raise _comes_and_goes(site_type.base)
        families[site_type] = own
    return Choices(runs.size, families)


def _comes_and_goes(name: Name) -> ModelError:
    return ModelError(
        f"params names {format_name(name)}, which some runs of the model draw and others do not, "
        "or draw in another shape. Leave it out of params, and the particles draw it"
    )
