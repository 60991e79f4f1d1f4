"""The likelihood of a model with no latent draws."""

import functools
import math
import sys

import numpy as np

from ppl.estimation._problem import Problem
from ppl.numerics import Array


class ExactLikelihood:
    """As a function of the position. It serves one thread."""

    def __init__(self, problem: Problem, held: float) -> None:
        self.parameters, self.held = problem.parameters, held
        vector, self._has_prior = self.parameters.vector, problem.settings.has_prior
        runs = vector.choices(self.parameters.row(self.parameters.middle, held))
        columns = functools.partial(vector.real.columns_in, runs)
        self._around = problem.gradient.around(runs, columns, sys.maxsize)

    def __call__(self, position: Array, has_prior: bool | None = None) -> tuple[float, Array]:
        """With its gradient. It is -inf where the model fails."""
        _, columns, transform = self.parameters.whole
        values = self.parameters.values(self.parameters.inside(position[None]), self.held)
        power, value = float(self._has_prior if has_prior is None else has_prior), np.empty(1)
        slopes = self._around(values[:, : self.parameters.vector.real.size], 1.0, 1.0, power, value)
        own = values[:, columns]
        # The first also has the slope of the Jacobian, which a likelihood has no use for.
        gradient = transform.pull_back(own, slopes[:, columns]) - transform.pull_back(own, 0 * own)
        if not (math.isfinite(value[0]) and np.isfinite(gradient).all()):
            return -math.inf, np.zeros(len(position))
        return float(value[0]), gradient[0]
