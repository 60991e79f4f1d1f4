"""What a few small filters show around one position: the units, the scales and the noise."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np

from ppl.estimation._problem import Problem
from ppl.estimation._scores import step_scores
from ppl.estimation._units import Units, find_units
from ppl.numerics import Array, derive_key
from ppl.storage import Saved

_FEW_PARTICLES, _FEW_STEPS, _MOST_ROUNDS = 256, 8, 8
# This share of a long step may change a step's log likelihood by as much as the steps differ.
_SHARE = 0.2
# A filter that dies counts as so many times that.
_DEATH = 4.0
# Of a cross product of scores, as a share of their squares. Any less is lost in the noise.
_LEAST_SIGNAL = 0.05


@dataclass(frozen=True)
class Survey:
    """The arrays go by coordinate."""

    units: Units
    steps: int
    # A long step, if the data call for a shorter one than the prior does; else infinite.
    limits: Annotated[Array, Saved(None)]
    # After `with_noise`: the inverse variance, if all other parameters were known; the gradient's
    # usual share of noise; and the standard deviation of a filter's log likelihood.
    information: Annotated[Array, Saved(None)]
    noise: float = 1.0
    error: float = 1.0

    @classmethod
    def blank(cls, size: int) -> Self:
        return cls(Units.one(size), 0, np.full(size, math.inf), np.zeros(size))

    def scales(self, problem: Problem, position: Array) -> Array:
        """A long step for each coordinate."""
        return np.minimum(problem.parameters.scales(position), self.limits)

    def again(self, problem: Problem, position: Array, held: float, key: int) -> Self:
        """If no particle survives, this one stands.

        It compares whole filters, since a gradient misses jumps and overrates chaos.
        """
        for size in _sizes(problem):
            if (base := _increments(problem, position, held, size, key)) is not None:
                break
        else:
            return self
        units, longest = (
            find_units(problem, position, held, key),
            problem.parameters.scales(position),
        )
        twins, scales = units.twins(), longest.copy()
        steps = units.spread_out(np.tile(base[:, None], twins.max() + 1))
        counts = np.maximum(np.diff(steps.indptr), 1)
        means = steps.sum(axis=0) / counts
        spreads = np.sqrt(np.maximum((steps * steps).sum(axis=0) / counts - means**2, 0.0))
        usual = np.maximum(np.where(counts < _FEW_STEPS, np.abs(means), spreads), 1.0)
        changes, pending = np.zeros((len(base), twins.max() + 1)), np.unique(twins)
        for _ in range(_MOST_ROUNDS):
            for twin, own in zip(
                pending, units.nudged(position, _SHARE * scales)[1 + pending], strict=True
            ):
                found = _increments(problem, own, held, size, key)
                changes[:, twin] = _DEATH * usual.max() if found is None else 0.0
                if found is not None:  # Where runs differ in length, so may filters.
                    changes[: len(found), twin] = found[: len(base)] - base[: len(found)]
            ratios = np.sqrt(units.spread_out(changes**2).sum(axis=0) / counts) / usual
            is_long = (ratios > 1.5) & np.isin(twins, pending)
            scales[is_long] /= np.clip(np.sqrt(ratios[is_long]), 2.0, 1e3)
            if not len(pending := np.unique(twins[is_long])):
                break
        limits = np.where(scales < longest, scales, math.inf)
        return replace(self, units=units, steps=max(len(base) - 1, 1), limits=limits)

    def with_noise(self, problem: Problem, position: Array, held: float, key: int) -> Self:
        """Two gradients tell their signal from their noise."""
        given = problem, position, held, self.units, self.scales(problem, position)
        for size in _sizes(problem):
            one, two = (step_scores(*given, size, derive_key(key, "twice", k)) for k in range(2))
            if one and two:
                break
        else:
            return self
        steps, share = (
            min(len(one.increments), len(two.increments)),
            size / problem.settings.particles,
        )
        a, b = one.scores[:steps], two.scores[:steps]
        squares = ((a * a).sum(axis=0) + (b * b).sum(axis=0)) / 2
        signal = np.clip((a * b).sum(axis=0), 0.0, squares)
        noise, gaps = (squares - signal) * share, one.increments[:steps] - two.increments[:steps]
        shares = noise[squares > 0] / (noise + signal)[squares > 0]
        return replace(
            self,
            information=np.maximum(signal, _LEAST_SIGNAL * squares),
            noise=float(np.median(shares)) if len(shares) else 1.0,
            error=math.sqrt(share / 2) * math.hypot(*gaps),
        )


def _sizes(problem: Problem) -> list[int]:
    return sorted({min(problem.settings.particles, _FEW_PARTICLES), problem.settings.particles})


def _increments(
    problem: Problem, position: Array, held: float, size: int, key: int
) -> Array | None:
    values = problem.parameters.values(position[None], held)
    found = problem.plain.scores(values, size, key, False, 1.0, math.inf)
    return None if found is None else np.maximum(found.increments, -1e100)
