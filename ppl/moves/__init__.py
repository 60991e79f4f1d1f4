"""Private: Metropolis moves of whole runs, and their tuning."""

from ppl.moves._metropolis import ModelTarget, Rejections, Scored, log_gain
from ppl.moves._mover import MOVES, RUNS_PER_PARTICLE, Mover
from ppl.moves._parameters import ParameterNames, ParameterVector, require_sites, weightless
from ppl.moves._random_walk import JOINT, RandomWalk, WalkTuning
from ppl.moves._redrawing import singular_sites, why_singular_blocks
