"""What the draws of a user's distribution show, though its `support` does not say it.

Small steps would lose an atom, leave a constraint, or miss the mass that has rounded to an edge.
Drawing the site again does none of that.
"""

from collections.abc import Callable

import numpy as np

from ppl.accumulators import Name, format_name
from ppl.distributions import HIGH, LOW, OTHER, REAL, SIMPLEX, SORT, SciPyMultivariate
from ppl.errors import DiagnosticWarning, ModelError, _warn
from ppl.modeling import Choices, Family, SiteType, law_of

# A test of the site in one row of a family.
Sign = Callable[[Family, int], bool]
_KNOWN_LAWS = ("", "atoms", law_of(SciPyMultivariate))


def is_users(site_type: SiteType) -> bool:
    return site_type.kind == "f" and site_type.law not in _KNOWN_LAWS


def is_constrained(family: Family, row: int) -> bool:
    """Whether it has atoms, a fixed sum or length, or is a symmetric matrix."""
    support, values = family.support[row], family.values[row, ~np.isnan(family.log_density[row])]
    if support[SORT] != REAL or not values.size:
        return False
    is_round = (values % 1 == 0) & (np.abs(values) < 2**20)
    if (is_round | (values == support[LOW]) | (values == support[HIGH])).any():
        return True
    if values.ndim < 2 or values.shape[-1] < 2:
        return False
    totals, sizes = values.sum(axis=-1), np.linalg.norm(values, axis=-1)
    gaps = [totals - np.round(totals), sizes - 1]
    if any((np.abs(gap) < 1e-12 * np.minimum(sizes, 1e3)).all() for gap in gaps):
        return True
    is_square = values.ndim > 2 and values.shape[-1] == values.shape[-2]
    return is_square and np.allclose(values, values.swapaxes(-1, -2), 1e-12, 0.0)


def is_at_edge(family: Family, row: int) -> bool:
    return bool(family.is_at_edge(row).any())


def sites_showing(choices: Choices, *signs: Sign) -> list[tuple[Name, SiteType, int]]:
    found = []
    for site_type, family in choices.families.items():
        if not is_users(site_type):
            continue
        for row in np.flatnonzero(np.isin(family.support[:, SORT], (REAL, SIMPLEX))).tolist():
            with np.errstate(all="ignore"):
                if any(sign(family, row) for sign in signs):
                    found.append((site_type.name(family.indices[row]), site_type, row))
    return found


def redrawn(choices: Choices, *signs: Sign) -> Choices:
    """With the sort `OTHER` for the sites that show one of the signs."""
    families = dict(choices.families)
    for _, site_type, row in sites_showing(choices, *signs):
        support = families[site_type].support.copy()
        support[row, SORT] = OTHER
        families[site_type] = families[site_type]._replace(support=support)
    return Choices(choices.size, families)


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


def has_varying_edge_density(family: Family, row: int) -> bool:
    """If so, the distribution's parameters differ between runs, and the mass there is needed."""
    values, runs = family.values[row], np.flatnonzero(family.is_at_edge(row))
    seen: dict[bytes, float] = {}
    pairs = ((values[i].tobytes(), family.log_density[row, i]) for i in runs)
    return any(seen.setdefault(value, density) != density for value, density in pairs)


def warn_of_edge(name: Name) -> None:
    _warn(
        f"draws of {format_name(name)} reach the edge of their support, where floats run out, and "
        "the mass that its distribution has beyond that is unknown, so the result may be biased. "
        "Use a built-in or SciPy distribution, or draw its log or log odds",
        DiagnosticWarning,
    )
