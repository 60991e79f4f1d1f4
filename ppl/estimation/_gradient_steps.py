"""Newton steps on a filter's noisy gradient.

The curvature is taken from the products of the steps' scores, as Berndt, Hall, Hall and Hausman
(1974) do. Noise makes successive gradients disagree, which shortens the steps.
"""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from ppl.estimation._problem import Problem
from ppl.estimation._scores import step_scores
from ppl.estimation._survey import Survey
from ppl.numerics import Array
from ppl.storage import Saved

_FIRST_GAIN, _MOST_GAIN, _LEAST_DAMPING = 0.5, 4.0, 0.1


@dataclass(frozen=True)
class Ascent:
    """The last position that was accepted, and the way on from it."""

    position: Annotated[Array, Saved(None)]
    log_likelihood: float
    direction: Annotated[Array, Saved(None)]
    # That of the log likelihood along it, and the share of it to go.
    slope: float
    gain: float

    @classmethod
    def begin(cls, position: Array) -> "Ascent":
        return cls(position, -math.inf, np.zeros(len(position)), 0.0, _FIRST_GAIN)

    def stepped(self, problem: Problem, survey: Survey, held: float, key: int) -> "Ascent":
        parameters, size = problem.parameters, problem.settings.particles
        position = parameters.inside(self.position + self.gain * self.direction)
        scales = survey.scales(problem, position)
        found = step_scores(problem, position, held, survey.units, scales, size, key)
        slack = 1 + 5 * survey.error
        if not found or (value := found.increments.sum()) < self.log_likelihood - slack:
            # The last one may have been lucky, so the bar comes down.
            return replace(self, gain=self.gain / 2, log_likelihood=self.log_likelihood - slack / 4)
        gradient, gain = found.scores.sum(axis=0), self.gain
        if self.slope > 0:
            left = float(np.clip(gradient @ self.direction / self.slope, -1.0, 1.0))
            gain = min(gain * 1.5**left, _MOST_GAIN)
        direction = _newton_step(problem, survey, position, found.scores, gain) / gain
        return Ascent(position, float(value), direction, float(gradient @ direction), gain)


def _newton_step(
    problem: Problem, survey: Survey, position: Array, scores: Any, gain: float
) -> Array:
    """It is damped, and at most a long step, in each unit and in what they share.

    Near a bound the position's scale flattens the likelihood. So a step away from one is taken on
    the value's own scale, or it would never get away.
    """
    parameters, scales = problem.parameters, survey.scales(problem, position)
    scaled = scores @ sparse.diags_array(scales)
    gradient = scaled.sum(axis=0)
    is_leaving = parameters.is_near_bound(position) & (
        gradient * (position - parameters.middle) < 0
    )
    curvature = scaled.T @ scaled
    damping = np.where(is_leaving, _LEAST_DAMPING * curvature.diagonal(), 1.0) + 1e-200
    steps = gain * spsolve(sparse.csc_array(curvature + sparse.diags_array(damping)), gradient)
    away = np.sign(gradient) * np.minimum(np.log1p(np.maximum(steps * np.sign(gradient), 0)), 3.0)
    longest, groups = np.ones(len(survey.units.starts) + 1), survey.units.owners
    np.maximum.at(longest, groups, np.abs(steps) * ~is_leaving)
    return np.asarray(scales * np.where(is_leaving, away, steps / longest[groups]))
