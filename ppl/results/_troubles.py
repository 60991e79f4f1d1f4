"""What spoils a whole run, so that its sampler warns without waiting for a summary."""

from collections.abc import Collection

import numpy as np

from ppl.accumulators import Name, format_name
from ppl.distributions import SORT, WHOLE
from ppl.modeling import Choices
from ppl.numerics import Array
from ppl.particles import SiteColumn
from ppl.results._mixing import mixing
from ppl.results._origin import Kind

_HANDFUL = 10
# A smaller run is only a try-out, and no summary calls it sound.
_LEAST_SIZE = 100


def weight_troubles(kind: Kind, ess: Array, first: int, particles: int) -> dict[str, str]:
    if not len(ess := ess[first:]) or not _is_handful(ess.min(), particles):
        return {}
    unit = "temperature" if kind is Kind.TEMPERED else "step"
    return {
        "weights": f"the effective sample size fell to {ess.min():.1f} of {particles:,} particles, "
        f"at {unit} {first + ess.argmin()}, so the evidence and the posterior may be far off. "
        "See summary() for what to change"
    }


def chain_troubles(draws: Choices, chains: int, params: Collection[Name]) -> dict[str, str]:
    """Of any continuous draw that a chain has never moved, or else of the `params`."""
    slowest: tuple[float, Name] = (np.inf, "")
    for site_type, family in draws.families.items():
        if site_type.kind != "f" or not family.values.size:
            continue
        is_present = family.is_present.reshape(len(family.indices), chains, -1, 1)
        values = family.values.reshape(*is_present.shape[:3], -1)
        low = values.min(axis=2, where=is_present, initial=np.inf)
        high = values.max(axis=2, where=is_present, initial=-np.inf)
        is_stuck = (low == high).all(axis=2) & (low != np.floor(low)).any(axis=2)
        is_stuck &= is_present.sum(axis=(2, 3)) >= _LEAST_SIZE
        is_stuck &= family.support[:, SORT, None] != WHOLE
        names = [site_type.name(index) for index in family.indices.tolist()]
        for row in np.flatnonzero(is_stuck.any(axis=1))[:1]:
            return {
                "mixing": f"a chain never moved {format_name(names[row])}, so its draws are no "
                "sample of the posterior. Name it in `params` if it is static, draw it from a "
                "proposal, or use more particles"
            }
        for row, name in enumerate(names):
            if (name in params or site_type.base in params) and is_present[row].all():
                column = SiteColumn(np.arange(draws.size), family.values[row])
                ess = np.fmin.reduce(mixing(column, draws.size, chains)[1], None, initial=np.inf)
                slowest = min(slowest, (ess, name), key=lambda pair: pair[0])
    # Even a sound random walk takes several draws for each that it is worth.
    if not _is_handful(slowest[0], draws.size / 4):
        return {}
    return {
        "mixing": f"the {draws.size:,} draws of {format_name(slowest[1])} are worth only "
        f"{slowest[0]:.0f} independent ones. Use more warmup, draws or particles, or init"
    }


def _is_handful(count: float, size: float) -> bool:
    return size >= _LEAST_SIZE and count < min(_HANDFUL, size / 20)
