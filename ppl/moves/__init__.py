"""Private: Metropolis moves of whole runs, and their tuning."""

from ppl.moves._gradient import automatic_gradient, compiled_gradient, shortcomings
from ppl.moves._hamiltonian import HamiltonianStep
from ppl.moves._metropolis import ModelTarget, Rejections, Scored, log_gain
from ppl.moves._mover import MOVES, RUNS_PER_PARTICLE, Mover
from ppl.moves._no_u_turn import ACCEPTANCE, FIGURES
from ppl.moves._nuts_chain import NutsChain, Settings, after_meeting, meetings
from ppl.moves._parameters import ParameterNames, ParameterVector, require_sites, weightless
from ppl.moves._random_walk import JOINT, Candidate, RandomWalk, WalkTuning
from ppl.moves._redrawing import singular_sites, why_singular_blocks
from ppl.moves._space import spread_of
from ppl.moves._transform import Transform
