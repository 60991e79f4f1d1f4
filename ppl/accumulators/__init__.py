"""What a run of a model keeps, and how to plug in more."""

from ppl.accumulators._contract import Accumulator, Site
from ppl.accumulators._likelihood import LogLikelihood, TemperedLikelihood
from ppl.accumulators._varinfo import VarInfo
from ppl.accumulators._watchers import PointwiseLogLikelihood, SiteCounts

__all__ = [
    "Accumulator",
    "LogLikelihood",
    "PointwiseLogLikelihood",
    "Site",
    "SiteCounts",
    "TemperedLikelihood",
    "VarInfo",
]
