"""Newton steps on a filter's noisy gradient.

The curvature is taken from the products of the steps' scores, as Berndt, Hall, Hall and Hausman
(1974) do. Noise makes successive gradients disagree, which shortens the steps.
"""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from ppl.estimation._problem import Problem
from ppl.estimation._scores import Survey, step_scores
from ppl.numerics import Array
from ppl.storage import Saved

_FIRST_GAIN, _MOST_GAIN = 0.5, 4.0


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
        scaled = found.scores @ sparse.diags_array(scales)
        curvature = sparse.csc_array(scaled.T @ scaled + sparse.eye_array(len(scales)))
        steps = spsolve(curvature, gradient * scales)
        direction = scales * steps / max(gain * np.abs(steps).max(), 1.0)
        return Ascent(position, float(value), direction, float(gradient @ direction), gain)
