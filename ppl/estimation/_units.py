"""Finds the units of a panel, and the parameters that belong to each."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from scipy import sparse

from ppl.estimation._problem import Problem
from ppl.numerics import Array, Ints
from ppl.storage import Saved

SHARED = -1
_PARTICLES, _TWINS_AT_ONCE, _MOST_LEVELS = 64, 128, 6
# As shares of a long step. It must be large enough to change a count.
_NUDGES = 0.1, 1e-4


@dataclass(frozen=True)
class Units:
    # The first step of each.
    starts: Annotated[Ints, Saved(None)]
    # For each coordinate, the one unit whose likelihood it affects, or `SHARED`.
    owners: Annotated[Ints, Saved(None)]

    @classmethod
    def one(cls, size: int) -> Self:
        return cls(np.zeros(1, np.int64), np.full(size, SHARED))

    @property
    def are_sound(self) -> bool:
        is_known = (self.owners >= SHARED) & (self.owners < len(self.starts))
        is_ordered = self.starts[:1].tolist() == [0] and (np.diff(self.starts) > 0).all()
        return bool(is_known.all() and is_ordered)

    @property
    def shared(self) -> int:
        return int((self.owners == SHARED).sum())

    def twins(self) -> Ints:
        """The twin for each coordinate. One serves a coordinate of every unit."""
        order = np.argsort(self.owners, kind="stable")
        ordered = self.owners[order]
        ranks = np.arange(len(order)) - np.searchsorted(ordered, ordered)
        twins = np.empty(len(order), np.int64)
        twins[order] = ranks + self.shared * (ordered != SHARED)
        return twins

    def spread_out(self, matrix: Array) -> Any:
        """From a row for each step and a column for each twin, to a column for each coordinate.

        It is sparse: a unit's own coordinates have only its steps.
        """
        count, is_shared = len(matrix), self.owners == SHARED
        edges = np.minimum(np.append(self.starts, count), count)
        first = np.where(is_shared, 0, edges[self.owners])
        lengths = np.where(is_shared, count, edges[self.owners + 1]) - first
        ends, columns = np.cumsum(lengths), np.repeat(np.arange(len(lengths)), lengths)
        steps = np.arange(ends[-1]) + (first + lengths - ends)[columns]
        entries = matrix[steps, self.twins()[columns]], steps, np.append(0, ends)
        return sparse.csc_array(entries, (count, len(lengths)))

    def nudged(self, position: Array, nudges: Array) -> Array:
        """A row for the position itself, and one for each twin."""
        positions = np.tile(position, (2 + (twins := self.twins()).max(), 1))
        positions[1 + twins, np.arange(len(twins))] += nudges
        return positions

    def of_steps(self, count: int) -> Ints:
        return np.searchsorted(self.starts, np.arange(count), "right") - 1


def find_units(problem: Problem, position: Array, held: float, key: int) -> Units:
    """It nudges each parameter, and sees which steps' weights change.

    The turns of each loop of the model are tried as units. Most must have a parameter of their own,
    since one can also seem to lose its effect, as when an epidemic has died out.
    """
    best = Units.one(size := problem.parameters.size)
    if size < 2 or not (probed := _probe(problem, position, held, key)):
        return best
    levels, matters = probed
    for level in range(_MOST_LEVELS):
        starts = np.flatnonzero((levels <= level) | (np.arange(len(levels)) == 0))
        units = Units(starts, best.owners).of_steps(len(levels))
        first, last = (units[steps] for steps in matters)
        owners = np.where((first == last) & (matters[0] <= matters[1]), first, SHARED)
        count, found = len({*owners} - {SHARED}), Units(starts, owners)
        if count >= max(2, (len(starts) - 1) / 2) and found.twins().max() < best.twins().max():
            best = found
    return best


def _probe(problem: Problem, position: Array, held: float, key: int) -> tuple[Ints, Ints] | None:
    """The level of each step, and for each coordinate the first and last steps that it affects."""
    parameters, settings = problem.parameters, problem.settings
    spans, scales = np.empty((2, parameters.size), np.int64), parameters.scales(position)
    for first in range(0, parameters.size, _TWINS_AT_ONCE):
        own = np.arange(first, min(first + _TWINS_AT_ONCE, parameters.size))
        for size, nudge in zip((_PARTICLES, settings.particles), _NUDGES, strict=True):
            positions = np.tile(position, (1 + len(own), 1))
            positions[1 + own - first, own] += nudge * scales[own]
            values = parameters.values(positions, held)
            if scores := problem.plain.scores(values, size, key, settings.has_prior, 1.0, math.inf):
                break
        else:
            return None
        differs, last = scores.differences != 0, len(levels := scores.levels) - 1
        spans[0, own] = np.where(differs.any(axis=0), differs.argmax(axis=0), last)
        spans[1, own] = np.where(differs.any(axis=0), last - differs[::-1].argmax(axis=0), 0)
    return levels, parameters.widest(spans)
