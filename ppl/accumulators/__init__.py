"""What a run of a model keeps, and how to plug in more."""

from ppl.accumulators._chain import Chain, Link, links
from ppl.accumulators._contract import Accumulator, Site
from ppl.accumulators._likelihood import LogLikelihood, LogPrior, TemperedLikelihood, reads_total
from ppl.accumulators._names import (
    UNNAMED,
    Name,
    base_of,
    canonical_name,
    format_name,
    is_unnamed,
    near_names,
)
from ppl.accumulators._plugins import Plugins, resolve_plugins
from ppl.accumulators._stacking import MOST_STACKED_ELEMENTS, stack_sites, with_room_for_nan
from ppl.accumulators._values import Values, Withheld
from ppl.accumulators._varinfo import VarInfo
from ppl.accumulators._watchers import PointwiseLogLikelihood, SiteCounts
