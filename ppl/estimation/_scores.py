"""The gradient of a filter's log likelihood, step by step, and what it says of each parameter."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from ppl.estimation._problem import Problem
from ppl.estimation._units import SHARED, Units, find_units
from ppl.numerics import Array, derive_key
from ppl.storage import Saved

# At each resampling. With none, the noise would grow with the square of the number of steps.
_DISCOUNT = 0.97
# A twin's nudge as a share of its coordinate's scale, and the least difference that is a jump.
_NUDGE, _JUMP = 1e-7, 1e-3
_FEW_PARTICLES, _FEW_STEPS = 256, 8
# Of a cross product of scores, as a share of their squares. Any less is lost in the noise.
_LEAST_SIGNAL = 0.05


class StepScores(NamedTuple):
    increments: Array
    # A sparse matrix, with a row for each step and a column for each coordinate.
    scores: Any


def step_scores(
    problem: Problem, position: Array, held: float, units: Units, scales: Array, size: int, key: int
) -> StepScores | None:
    """None if no particle survives."""
    twins, nudges = units.twins(), (position + _NUDGE * scales) - position
    nudges = np.maximum(nudges, 4096 * np.spacing(np.abs(position)))
    positions = np.tile(position, (2 + twins.max(), 1))
    positions[1 + twins, np.arange(len(twins))] += nudges
    given = problem.parameters.values(positions, held), size, key, problem.settings.has_prior
    found = problem.plain.scores(*given, _DISCOUNT, _JUMP, units.starts.tolist(), units.shared)
    if found is None:
        return None
    count = len(found.increments)
    edges = np.minimum(np.append(units.starts, count), count)
    first = np.where(units.owners == SHARED, 0, edges[units.owners])
    lengths = np.where(units.owners == SHARED, count, edges[units.owners + 1]) - first
    ends, columns = np.cumsum(lengths), np.repeat(np.arange(len(twins)), lengths)
    steps = np.arange(ends[-1]) + (first + lengths - ends)[columns]
    slopes = found.differences[steps, twins[columns]] / nudges[columns]
    matrix = sparse.csc_array((slopes, steps, np.append(0, ends)), (count, len(twins)))
    return StepScores(found.increments, matrix)


@dataclass(frozen=True)
class Survey:
    """What a few small filters show around one position. The arrays go by coordinate."""

    units: Units
    steps: int
    # The change that alters the log likelihood of a step by its usual spread. It may be infinite.
    reach: Annotated[Array, Saved(None)]
    # The inverse variance, if all other parameters were known.
    information: Annotated[Array, Saved(None)]
    # With all the particles: the gradient's usual share of noise, and the log likelihood's sd.
    noise: float
    error: float

    @classmethod
    def blank(cls, size: int) -> Self:
        return cls(Units.one(size), 0, np.full(size, math.inf), np.zeros(size), 1.0, 1.0)

    def scales(self, problem: Problem, position: Array) -> Array:
        """A long step for each coordinate."""
        return np.minimum(problem.parameters.scales(position), 5 * self.reach)

    def again(self, problem: Problem, position: Array, held: float, key: int) -> "Survey":
        """If no particle survives, this one stands."""
        units, particles = find_units(problem, position, held, key), problem.settings.particles
        given = problem, position, held, units, self.scales(problem, position)
        for size in sorted({min(particles, _FEW_PARTICLES), particles}):
            one, two = (step_scores(*given, size, derive_key(key, "twice", k)) for k in range(2))
            if one and two:
                return _compared(units, one, two, size / particles)
        return self


def _compared(units: Units, one: StepScores, two: StepScores, share: float) -> Survey:
    """Two filters, with this `share` of the particles, tell the signal from the noise."""
    steps = min(len(one.increments), len(two.increments))
    a, b = one.scores[:steps], two.scores[:steps]
    squares = ((a * a).sum(axis=0) + (b * b).sum(axis=0)) / 2
    signal = np.clip((a * b).sum(axis=0), 0.0, squares)
    noise, lengths = (squares - signal) * share, np.maximum(np.diff(a.indptr), 1)
    spread = np.maximum(signal - a.sum(axis=0) * b.sum(axis=0) / lengths, _LEAST_SIGNAL * squares)
    misfit = max(float(np.std(one.increments[: steps - 1])), 1.0) if steps > 1 else 1.0
    with np.errstate(divide="ignore", invalid="ignore"):
        reach = np.where(lengths < _FEW_STEPS, math.inf, misfit / np.sqrt(spread / lengths))
        shares = (noise / (noise + signal))[squares > 0]
    gaps = one.increments[:steps] - two.increments[:steps]
    error = math.sqrt(share * float(gaps @ gaps) / 2)
    usual = float(np.median(shares)) if len(shares) else 1.0
    return Survey(
        units, steps - 1, reach, np.maximum(signal, _LEAST_SIGNAL * squares), usual, error
    )
