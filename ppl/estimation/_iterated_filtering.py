"""One iteration of iterated filtering: IF2, of Ionides and others (2015).

In a panel, a unit's own parameters are perturbed and resampled only while that unit is filtered.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from ppl.estimation._parameters import Part
from ppl.estimation._problem import Problem
from ppl.estimation._survey import Survey
from ppl.estimation._units import SHARED
from ppl.numerics import Array, Ints, bits, derive_key, kernel, vector_range

# For each step, as a share of a long one. A short series needs more, to get anywhere.
_STEP, _LEAST_WALK = 0.02, 0.5
# An initial value takes one step in a pass, which is as long as this many others.
_STEPS_AT_ONCE = 50
# In statements of a model: perturbing a coordinate of a particle, and the return to Python.
_WORK_OF_A_COORDINATE, _WORK_OF_A_MOVE = 200, 1_500_000
_SHARE_OF_MOVES, _MOST_STEPS_BETWEEN_MOVES = 0.15, 40
# Of uniform noise with a standard deviation of 1.
_RANGE = math.sqrt(12)


class Pass(NamedTuple):
    log_likelihood: float
    # A position for each particle, and their mean over the pass.
    swarm: Array
    mean: Array


def step_sizes(problem: Problem, survey: Survey, position: Array) -> Array:
    """Before cooling. For an initial value, that of its one step."""
    parameters, owners = problem.parameters, survey.units.owners
    lengths = max(survey.steps, 1) / np.where(owners == SHARED, 1, len(survey.units.starts))
    each = np.maximum(_STEP, _LEAST_WALK / np.sqrt(lengths))
    at_once = np.sqrt(np.minimum(lengths, _STEPS_AT_ONCE))
    sizes = each * survey.scales(problem, position) * np.where(problem.is_refreshed, 1.0, at_once)
    # Other units' resampling leaves these little choice, so their steps are mostly noise.
    sizes[(owners != SHARED) & ~problem.is_refreshed & ~problem.is_late] /= len(survey.units.starts)
    for name, size in problem.settings.step_sizes:
        columns = parameters.elements if name is None else parameters.columns_of(name)
        sizes[np.isin(parameters.elements, columns)] = size
    return sizes


def iterate(
    problem: Problem, survey: Survey, swarm: Array, held: float, sizes: Array, key: int
) -> Pass | None:
    """None if no particle survives."""
    begin = functools.partial(_Swarm, problem, survey, swarm, held, sizes, key)
    log_likelihood, moved = problem.iterated.iterate(begin, key, problem.settings.has_prior)
    if log_likelihood == -math.inf:
        return None
    assert isinstance(moved, _Swarm)
    return Pass(log_likelihood, problem.parameters.inside(moved.positions), moved.mean())


class _Swarm:
    """Where a model's step is cheap, several share one perturbation, which is so much larger."""

    def __init__(
        self, problem: Problem, survey: Survey, swarm: Array, held: float, sizes: Array, key: int
    ) -> None:
        self._problem, self._key = problem, derive_key(key, "perturbing")
        is_free = problem.is_refreshed | problem.is_late
        self._owners = np.where(is_free, survey.units.owners, SHARED)
        self._starts = [*survey.units.starts.tolist(), math.inf]
        self._unit, self._step, self._steps = -1, 0, survey.steps
        self._sizes, self._slots = sizes * problem.is_refreshed, np.arange(len(swarm))
        self.positions = self._perturbed(swarm, self._slots, sizes - self._sizes, -1)[0]
        self.values = problem.parameters.values(self.positions, held)
        self._sums, self._counts = np.zeros((2, len(sizes)))
        # The coordinates of the present unit, and their positions.
        self._part: Part = problem.parameters.whole
        self._own, self._interval = self.positions, 1

    def ends_unit(self, step: int) -> bool:
        return step > 0 and step == self._starts[self._unit + 1]

    def move(self, step: int, rows: Ints | None) -> int:
        if step == self._starts[self._unit + 1]:
            if rows is not None:
                self.end(rows)
            self._enter(self._unit + 1)
            rows = None
        count = int(min(self._interval, self._starts[self._unit + 1] - step))
        self._follow(rows, step, math.sqrt(count))
        self.values[:, self._part.columns] = self._part.transform.constrain(self._own)
        return count

    def end(self, rows: Ints) -> None:
        self._follow(rows, self._step, 0.0)
        self.positions[:, self._part.coordinates] = self._own

    def mean(self) -> Array:
        """What only starts a unit is judged by all of it, and so at its end."""
        is_moving = self._problem.is_refreshed & (self._counts > 0)
        over_time = self._sums / np.maximum(self._counts, 1)
        return np.where(is_moving, over_time, self.positions.mean(axis=0))

    def _follow(self, rows: Ints | None, step: int, factor: float) -> None:
        coordinates, self._step = self._part.coordinates, step
        given = self._slots if rows is None else rows, self._sizes[coordinates] * factor
        self._own, sums = self._perturbed(self._own, *given, step)
        if rows is not None:
            self._sums[coordinates] += sums
            self._counts[coordinates] += len(rows)

    def _enter(self, unit: int) -> None:
        self._unit, is_active = unit, (self._owners == SHARED) | (self._owners == unit)
        self._part = part = self._problem.parameters.part(is_active)
        self._own = self.positions.take(part.coordinates, axis=1)
        moving = _WORK_OF_A_COORDINATE * len(part.columns) + _WORK_OF_A_MOVE / len(self._own)
        stepping = self._problem.plain.work_of_a_step(self._steps)
        most = min(_MOST_STEPS_BETWEEN_MOVES, -(-self._steps // len(self._starts[1:]) // 3))
        self._interval = max(min(math.ceil(moving / stepping / _SHARE_OF_MOVES), most), 1)

    def _perturbed(self, old: Array, rows: Ints, sizes: Array, step: int) -> tuple[Array, Array]:
        """And the sum of those rows before it."""
        new, sums = np.empty(old.shape), np.zeros(len(sizes))
        _perturb(old, rows, sizes, self._key, step, new, sums)
        return new, sums


@kernel()
def _perturb(
    old: Array, rows: Ints, sizes: Array, key: int, step: int, new: Array, sums: Array
) -> None:
    """By uniform noise, which is quicker than normal and serves as well."""
    stream, width = bits.branch(key, step), len(sizes)
    for at in vector_range(len(new) * width):
        new[at] = bits.uniform_from(bits.branch(stream, at)) - 0.5
    for i in range(len(new)):
        for j in range(width):
            sums[j] += old[rows[i], j]
            new[i, j] = old[rows[i], j] + _RANGE * sizes[j] * new[i, j]
