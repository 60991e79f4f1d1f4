"""What a run of a model keeps, and how to plug in more."""

from ppl.accumulators._chain import Chain, Link, links
from ppl.accumulators._contract import Accumulator, Site
from ppl.accumulators._index_codes import (
    code_of,
    decoded,
    encoded,
    index_of,
    learn_texts,
    may_have_codes,
    reduced_with_texts,
    texts_in,
)
from ppl.accumulators._likelihood import LogLikelihood, LogPrior, TemperedLikelihood, reads_total
from ppl.accumulators._names import (
    DATA,
    EVERY_NAME,
    HIDDEN,
    TERMS,
    UNNAMED,
    VALUE,
    Index,
    Name,
    base_of,
    canonical_name,
    format_index,
    format_name,
    indices_of,
    is_hidden,
    is_unnamed,
    is_watched,
    near_names,
)
from ppl.accumulators._plugins import Plugins, resolve_plugins
from ppl.accumulators._stacking import MOST_STACKED_ELEMENTS, Axes, stack_sites, with_room_for_nan
from ppl.accumulators._values import Values, Withheld
from ppl.accumulators._varinfo import VarInfo
from ppl.accumulators._watchers import PointwiseLogLikelihood, SiteCounts
