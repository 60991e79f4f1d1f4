"""The gradient of a filter's log likelihood, step by step."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ppl.estimation._problem import Problem
from ppl.estimation._units import Units
from ppl.numerics import Array

# At each resampling. With none, the noise would grow with the square of the number of steps.
_DISCOUNT = 0.9
# A twin's nudge as a share of a long step, and the least difference that is a jump.
_NUDGE, _JUMP = 1e-7, 1e-3


class StepScores(NamedTuple):
    increments: Array
    # A sparse matrix, with a row for each step and a column for each coordinate.
    scores: Any


def step_scores(
    problem: Problem, position: Array, held: float, units: Units, scales: Array, size: int, key: int
) -> StepScores | None:
    """None if no particle survives."""
    nudges = np.maximum(_NUDGE * scales, 4096 * np.spacing(np.abs(position)))
    values = problem.parameters.values(units.nudged(position, nudges), held)
    rule = _DISCOUNT, _JUMP, units.starts.tolist(), units.shared
    found = problem.plain.scores(values, size, key, problem.settings.has_prior, *rule)
    if found is None:
        return None
    scores = units.spread_out(found.differences) @ sparse.diags_array(1 / nudges)
    return StepScores(found.increments, sparse.csc_array(scores))
