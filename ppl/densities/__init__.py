"""Private: a model's log density and its gradient, as functions of a vector."""

from ppl.densities._log_density import LogDensity, position_of, starting_values
from ppl.densities._of_position import Evaluations, PositionDensity
from ppl.densities._of_values import ValueGradient
from ppl.densities._sites import FixedSites
