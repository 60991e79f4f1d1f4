"""Finds the sites that must be drawn again, though their `support` allows small steps.

The draws of a user's distribution may show an atom, a constraint, or mass that has rounded to an
edge. Small steps would lose those, and a fresh draw does not.
"""

from collections.abc import Callable, Iterator

import numpy as np

from ppl.accumulators import Name, format_name
from ppl.distributions import (
    HIGH,
    LOW,
    OTHER,
    REAL,
    SIMPLEX,
    SINGULAR,
    SORT,
    WHOLE,
    SciPyMultivariate,
)
from ppl.errors import DiagnosticWarning, ModelError, _warn
from ppl.modeling import Choices, Family, SiteType, law_of
from ppl.moves._space import REDRAWN
from ppl.numerics import Array, Flags

# A test of the site in one row of a family.
_Sign = Callable[[Family, int], bool]
_KNOWN_LAWS = ("", "atoms", law_of(SciPyMultivariate))
# As a share of the particles.
_LEAST_DISTINCT = 0.1


def is_users(site_type: SiteType) -> bool:
    return site_type.law not in _KNOWN_LAWS


def examined(choices: Choices, may_redraw: bool, warned: set[str]) -> tuple[Choices, Choices]:
    """With the sort `OTHER` for good where there is a constraint; and for now at an edge too."""
    require_finite_densities(choices)
    for site_type, family, row in _showing(choices, _is_at_edge):
        if "edge" not in warned and not (may_redraw and _has_fixed_law(choices, family, row)):
            warned.add("edge")
            warn_of_edge(site_type.name(family.indices[row]))
    if not may_redraw:
        return choices, choices
    return (choices := with_constraints(choices)), _marked(choices, _is_at_edge)


def with_constraints(choices: Choices) -> Choices:
    return _marked(choices, _is_constrained)


def singular_sites(choices: Choices) -> list[Name]:
    return [
        site_type.name(family.indices[row])
        for site_type, family in choices.families.items()
        for row in np.flatnonzero(family.support[:, SORT] == SINGULAR).tolist()
    ]


def why_singular_blocks(name: Name) -> str:
    return (
        f"{format_name(name)} is drawn with a scale of 0 or a singular covariance, so it has no "
        "density by which to move what it depends on. Draw standard normal noise, and compute the "
        "value from that; or use PMMH or SMC2"
    )


def _takes_steps(family: Family) -> Flags:
    return ~np.isin(family.support[:, SORT], REDRAWN)


def _showing(choices: Choices, sign: _Sign) -> Iterator[tuple[SiteType, Family, int]]:
    for site_type, family in choices.families.items():
        if is_users(site_type):
            for row in np.flatnonzero(_takes_steps(family)).tolist():
                if sign(family, row):
                    yield site_type, family, row


def _marked(choices: Choices, sign: _Sign) -> Choices:
    families = dict(choices.families)
    for site_type, _, row in _showing(choices, sign):
        support = families[site_type].support.copy()
        support[row, SORT] = OTHER
        families[site_type] = families[site_type]._replace(support=support)
    return Choices(choices.size, families)


def _values_of(family: Family, row: int) -> Array:
    return np.asarray(family.values[row, ~np.isnan(family.log_density[row])])


@np.errstate(all="ignore")
def _is_constrained(family: Family, row: int) -> bool:
    """Whether it has atoms, a fixed sum or length, or is a symmetric matrix."""
    support, values = family.support[row], _values_of(family, row)
    if support[SORT] == SIMPLEX or not values.size:
        return False
    is_round = (values % 1 == 0) & (np.abs(values) < 2**20)
    is_atom = is_round | (values == support[LOW]) | (values == support[HIGH])
    if support[SORT] == REAL and is_atom.any():
        return True
    # Counts that are all alike show nothing.
    if values.ndim < 2 or values.shape[-1] < 2 or (support[SORT] == WHOLE and _are_alike(values)):
        return False
    totals, sizes = values.sum(axis=-1), np.linalg.norm(values, axis=-1)
    gaps = totals - np.round(totals[0]), sizes - 1
    if any((np.abs(gap) < 1e-12 * np.minimum(sizes, 1e3)).all() for gap in gaps):
        return True
    is_square = values.ndim > 2 and values.shape[-1] == values.shape[-2]
    return is_square and np.allclose(values, values.swapaxes(-1, -2), 1e-12, 0.0)


def _are_alike(values: Array) -> bool:
    return bool((values == values[0]).all())


def _is_at_edge(family: Family, row: int) -> bool:
    return bool(family.support[row, SORT] != WHOLE and family.is_at_edge(row).any())


def _has_fixed_law(choices: Choices, family: Family, row: int) -> bool:
    """As far as the runs at the edge show. If not, other sites' moves need the mass there."""
    if family.values[row, 0].size > 1:  # No two are alike, so only a lone site is sure to.
        return len(list(choices.sites())) == 1
    seen: dict[bytes, float] = {}
    return all(
        seen.setdefault(family.values[row, run].tobytes(), density) == density
        for run in np.flatnonzero(family.is_at_edge(row))
        for density in [family.log_density[row, run]]
    )


def require_finite_densities(choices: Choices) -> None:
    """A site takes no offer at which its density is infinite, so such a draw could not be kept."""
    for site_type, family in choices.families.items():
        if (is_infinite := family.log_density == np.inf).any():
            row, run = np.argwhere(is_infinite)[0]
            raise ModelError(
                f"{format_name(site_type.name(family.indices[row]))} has drawn "
                f"{family.values[row, run]}, where its log_prob is +inf; have `draw` keep strictly "
                "inside the support, or use a built-in distribution"
            )


def warn_of_edge(name: Name) -> None:
    _warn(
        f"draws of {format_name(name)} reach the edge of their support, where floats run out, and "
        "the mass that its distribution has beyond that is unknown, so the result may be biased. "
        "Use a built-in or SciPy distribution, or draw its log or log odds",
        DiagnosticWarning,
    )


def warn_of_few_values(choices: Choices, warned: set[str]) -> None:
    """For continuous sites that have no move but a fresh draw, which data seldom accept."""
    for site_type, family in choices.families.items():
        is_continuous = site_type.kind == "f" and site_type.law != "atoms"
        for row in np.flatnonzero(~_takes_steps(family) * is_continuous).tolist():
            values = _values_of(family, row)[~family.is_at_edge(row)[family.is_present[row]]]
            values = values[(values % 1 != 0).any(axis=tuple(range(1, values.ndim)))]
            distinct = len({value.tobytes() for value in values})
            if distinct < _LEAST_DISTINCT * len(values) and "redrawn" not in warned:
                warned.add("redrawn")
                _warn(
                    f"{format_name(site_type.name(family.indices[row]))} can be moved only by "
                    f"drawing it again, and {len(values):,} particles have just {distinct} "
                    "distinct values of it. Use more particles, or build it from free numbers, "
                    "such as a direction from a vector of normal draws",
                    DiagnosticWarning,
                )
