"""Private: `solve_ode`, and the count of its failures."""

from ppl.ode._failures import SolverFailure, count_failures, counting_failures
from ppl.ode._solver import solve_ode
