"""Where the data lie among their predictions: the probability integral transform."""

import numpy as np

from ppl.accumulators import Name, base_of, format_name
from ppl.numerics import Array, derive_key
from ppl.results._origin import Kind, Origin
from ppl.results._sites import SiteView


def pit(sites: SiteView, site: Name, origin: Origin) -> Array:
    """The rank of each element of the data among the draws, with ties broken at random.

    It is uniform between 0 and 1 if the data are one more such draw.
    """
    sample, datum = sites.sample(site), sites.data(base_of(site)).get(site)
    if datum is None or datum.values is None or datum.values.shape != sample.values.shape[1:]:
        return np.full(sample.values.shape[1:], np.nan)
    below, ties = (sample.values < datum.values).sum(0), (sample.values == datum.values).sum(0)
    chance = np.random.default_rng(derive_key(origin.key, format_name(site))).random(below.shape)
    ranks = (below + chance * (ties + 1)) / (len(sample.values) + 1)
    # Data that a forecast has kept, and not drawn anew, tie with all their rows.
    is_kept = (ties == len(sample.values)) & (origin.kind is Kind.FORECAST)
    return np.where(np.isnan(datum.values) | is_kept, np.nan, ranks)
