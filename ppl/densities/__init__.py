"""Private: a model's log density and its gradient, as functions of a vector."""

from ppl.densities._given import given_row, position_of
from ppl.densities._log_density import LogDensity
from ppl.densities._of_position import PositionDensity
from ppl.densities._of_values import ValueGradient
from ppl.densities._sites import FixedSites
