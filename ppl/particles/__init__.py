"""Private: what samplers and engines both speak of: populations, weights, ancestry, paths."""

from ppl.particles._ancestry import Ancestry, Generation, SiteSeries, Span, ancestor_lanes
from ppl.particles._deferred_paths import DeferredPaths
from ppl.particles._families import Families, error_without_resampling
from ppl.particles._joined_paths import JoinedPaths
from ppl.particles._labels import labels_in_order
from ppl.particles._latest_paths import LatestPaths
from ppl.particles._past import Past
from ppl.particles._paths import (
    Paths,
    SiteColumn,
    Slots,
    TracedPaths,
    as_array,
    columns_of,
    concatenated,
    distinct_draws,
    effective_number,
    families_of,
    joined,
    values_along,
)
from ppl.particles._population import BankLeap, Leap, LiveState, Novelty, Population, Snapshot, Step
from ppl.particles._resampling import (
    Resampler,
    choose_ancestors,
    describe_resampler,
    resolve_resampler,
    systematic,
)
from ppl.particles._taken import Taken, choices_in, draws_in, taken_from, taken_from_columns
from ppl.particles._weights import Weights, least_ess, mean_of_logs, next_power
