"""Where the data lie among their predictions: the probability integral transform."""

import functools
from collections.abc import Callable

import numpy as np

from ppl.accumulators import Name, base_of, format_name
from ppl.forecasting import observed_angles
from ppl.numerics import Array, derive_key
from ppl.results._origin import Kind, Origin
from ppl.results._sites import SiteView


def ranker(sites: SiteView, base: str, origin: Origin) -> Callable[[Name], Array]:
    """For the observations of this base. Angles may be given on any turn, but are drawn on one."""
    given = (own.values for name, own in sites.data(base).items() if base_of(name) == base)
    is_beyond = any(own is not None and np.any(np.abs(own) > np.pi) for own in given)
    draws = (sites.sample(site).values for site in sites.named(base))
    turns = is_beyond and all(np.all(np.abs(own) <= np.pi) for own in draws)
    turns = turns and origin.model is not None and base in observed_angles(origin.model)
    return functools.partial(_pit, sites, origin, turns)


def _pit(sites: SiteView, origin: Origin, turns: bool, site: Name) -> Array:
    """The rank of each element of the data among the draws, with ties broken at random.

    It is uniform between 0 and 1 if the data are one more such draw.
    """
    sample, datum = sites.sample(site), sites.data(base_of(site)).get(site)
    if datum is None or datum.values is None or datum.values.shape != sample.values.shape[1:]:
        return np.full(sample.values.shape[1:], np.nan)
    values = (datum.values + np.pi) % (2 * np.pi) - np.pi if turns else datum.values
    below, ties = (sample.values < values).sum(0), (sample.values == values).sum(0)
    chance = np.random.default_rng(derive_key(origin.key, format_name(site))).random(below.shape)
    ranks = (below + chance * (ties + 1)) / (len(sample.values) + 1)
    # Data that a forecast has kept, and not drawn anew, tie with all their rows.
    is_kept = (ties == len(sample.values)) & (origin.kind is Kind.FORECAST)
    return np.where(np.isnan(datum.values) | is_kept, np.nan, ranks)
