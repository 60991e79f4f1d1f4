"""What a sampler returns."""

from ppl.results._collapse import are_few
from ppl.results._extras import require
from ppl.results._filtered import Marginal
from ppl.results._mixing import Chains
from ppl.results._origin import Kind, Origin
from ppl.results._result import Result
from ppl.results._simulation import simulate
from ppl.results._sites import Element, Names
from ppl.results._statistics import Weighted
from ppl.results._summary import Summary, ends, rounded
from ppl.results._trajectories import gradient_troubles
from ppl.results._troubles import chain_troubles
