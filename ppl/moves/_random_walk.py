"""The random walk of one chain over its parameters, which learns its steps during warm-up."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np

from ppl.moves import _redrawing
from ppl.moves._parameters import ParameterVector
from ppl.moves._space import nudged, spread_of
from ppl.numerics import Array, Ints
from ppl.storage import ReadContext, Saved, Section

# In place of a coordinate: all the continuous ones together.
JOINT = -1
# The acceptance rates to tune for.
_SINGLE_RATE, _RATES_OF_SHORT_AND_LONG_STEPS = 0.3, (0.15, 0.35)
_LONGEST_JOINT_STEP, _MOST_FAR_DRAWS = 30.0, 0.05


class Candidate(NamedTuple):
    vector: Array
    # The change in the log Jacobian and the depth; -inf for a position that stands for no value.
    log_jacobian: float


def _read_history(section: Section, key: str, known: ReadContext) -> list[Array]:
    return [section.floats(key, None, known["parameters"].real.size)]


@dataclass
class WalkTuning:
    """What a walk has learnt. It is read where the `parameters` are known."""

    # For each coordinate.
    scales: Annotated[Array, Saved(lambda known: known["parameters"].size)]
    tries: Annotated[Array, Saved(lambda known: known["parameters"].size)]
    # The continuous elements of the warm-up's states, in blocks of rows.
    history: Annotated[list[Array], Saved(read=_read_history, write=lambda x, _: np.concatenate(x))]
    next_review: int = 10
    is_settling: bool = False
    # The Cholesky factor of a joint step.
    factor: Annotated[Array | None, Saved(*[lambda k: k["parameters"].transform.size] * 2)] = None
    joint_step: float = 1.0
    joint_tries: int = 0
    # For each probability vector, the element that the others are measured by, if not the last.
    pivots: Annotated[Ints | None, Saved(lambda k: len(k["parameters"].real.simplices))] = None

    @classmethod
    def begin(cls, parameters: ParameterVector, prior_draws: Array) -> Self:
        real = parameters.real.size
        z = parameters.transform.unconstrain(prior_draws[:, :real])[0]
        columns = np.hstack([np.where(np.isfinite(z), z, np.nan), prior_draws[:, real:]])
        scales = 0.5 * np.minimum(spread_of(columns)[1], 2.0)
        return cls(scales, np.zeros(len(scales)), [np.empty((0, real))])


class RandomWalk:
    """Steps in one coordinate find each scale quickly. Joint steps then follow the correlations."""

    def __init__(
        self, parameters: ParameterVector, tuning: WalkTuning, least_joint_step: float
    ) -> None:
        self.parameters, self._tuning, self._least_joint_step = parameters, tuning, least_joint_step
        self.size, self._real_size = parameters.size, parameters.transform.size
        self.transform = parameters.transform.pivoted(tuning.pivots)

    @property
    def has_joint_step(self) -> bool:
        return self._tuning.factor is not None

    def choose(self, rng: np.random.Generator) -> int:
        """A coordinate at random, or most often `JOINT` in place of a continuous one."""
        coordinate = int(rng.random() * self.size)
        share = 0.9 if self._tuning.is_settling else 0.7
        is_joint = self.has_joint_step and coordinate < self._real_size and rng.random() < share
        return JOINT if is_joint else coordinate

    def propose(self, vector: Array, coordinate: int, rng: np.random.Generator) -> Candidate:
        parameters, tuning, moved = self.parameters, self._tuning, vector.copy()
        real = parameters.real.size
        if not self.size:
            return Candidate(moved, 0.0)
        if (whole := coordinate - self._real_size) >= 0:
            own, support = slice(real + whole, real + whole + 1), parameters.whole_support[[whole]]
            # Now and then a long step, as there may be values between that have no mass.
            scale = max(tuning.scales[coordinate], 3.0 * (rng.random() < 0.1))
            moved[own] = nudged(vector[own], np.array([scale]), support, rng)
            return Candidate(moved, 0.0)

        def step(z: Array) -> float:
            if coordinate == JOINT:
                assert tuning.factor is not None
                z[0] += tuning.joint_step * (tuning.factor @ rng.standard_normal(self._real_size))
            else:
                z[0, coordinate] += tuning.scales[coordinate] * rng.standard_normal()
            return 0.0

        return self.moved_by(step, vector, rng)

    def moved_by(
        self, step: Callable[[Array], float], vector: Array, rng: np.random.Generator
    ) -> Candidate:
        """`step` changes a row of positions, and gives its own part of the log acceptance ratio."""
        real, transform, moved = self.parameters.real.size, self.transform, vector.copy()
        z, before = transform.unconstrain(vector[None, :real], rng)
        rest, change = float(transform.rest_of_density(z)[0]), step(z)
        moved[:real] = (x := transform.constrain(z))[0]
        change += float(transform.unconstrain(x)[1].sum()) - float(before.sum())
        change += float(transform.rest_of_density(z)[0]) - rest
        is_valid = math.isfinite(change) and np.isfinite(x).all()
        return Candidate(moved, change if is_valid else -math.inf)

    def learn(self, coordinate: int, log_ratio: float) -> None:
        """From the acceptance ratio of a proposal, with a gain that dies away."""
        tuning, chance = self._tuning, math.exp(min(log_ratio, 0.0))
        if coordinate == JOINT:
            tuning.joint_tries += 1
            # A noisy target accepts less at any step, so only a clear sign changes the usual one.
            wanted = _RATES_OF_SHORT_AND_LONG_STEPS[tuning.joint_step > 1]
            step = tuning.joint_step * math.exp((chance - wanted) * _gain(tuning.joint_tries) / 2)
            least = self._least_joint_step * (1.0 if tuning.is_settling else 0.1)
            tuning.joint_step = min(max(step, least), _LONGEST_JOINT_STEP)
        elif self.size:
            tuning.tries[coordinate] += 1
            scale = tuning.scales[coordinate] * math.exp(
                (chance - _SINGLE_RATE) * _gain(tuning.tries[coordinate])
            )
            is_whole = coordinate >= self._real_size
            tuning.scales[coordinate] = min(max(scale, 0.3 * is_whole), 1e9 if is_whole else 1e100)

    def note(self, vector: Array, iteration: int, warmup: int) -> None:
        """The state after an iteration of the warm-up."""
        tuning, count = self._tuning, iteration + 1
        tuning.history.append(vector[None, : self.parameters.real.size])
        if count < tuning.next_review and count < warmup:
            return
        tuning.next_review = count + max(count // 16, 10)
        tuning.is_settling = count > 0.7 * warmup
        if not tuning.is_settling:  # What was learnt on the way in may not suit where it now is.
            tuning.tries, tuning.joint_tries = (
                np.minimum(tuning.tries, 5),
                min(tuning.joint_tries, 20),
            )
        recent = np.concatenate(tuning.history)[count // 2 :]
        if self.parameters.real.simplices and not tuning.is_settling:
            self._learn_pivots(recent)
        if self._real_size and count >= max(min(warmup // 4, 30 * self.size), 20):
            self._learn_covariance(recent)
        if count == warmup:
            self._warn_of_edges(recent)
            tuning.history = [np.empty((0, self.parameters.real.size))]

    def _warn_of_edges(self, draws: Array) -> None:
        """A chain seldom lands on an edge that is not weighed, so going half way is the sign."""
        z = self.transform.unconstrain(draws)[0]
        is_far = (self.transform.depths(2 * z) > 0).mean(axis=0) > _MOST_FAR_DRAWS
        for (name, site_type), columns in self.parameters.real.sites.items():
            if _redrawing.is_users(site_type) and is_far[columns].any():
                _redrawing.warn_of_edge(name)
                break

    def _learn_pivots(self, draws: Array) -> None:
        self._tuning.pivots = self.transform.largest(draws)
        self.transform = self.parameters.transform.pivoted(self._tuning.pivots)

    def _learn_covariance(self, draws: Array) -> None:
        tuning, transform = self._tuning, self.transform
        z = transform.unconstrain(transform.gathered(draws), np.random.default_rng(0))[0]
        moves = np.count_nonzero(np.diff(draws, axis=0).any(axis=1))
        # Until the chain has moved often, the single steps are the better guide.
        guess, weight = np.diag((tuning.scales[: self._real_size] / 4) ** 2), self._real_size
        covariance = (moves * np.cov(z.T) + weight * guess) / (moves + weight)
        covariance += 1e-10 * np.diag(np.diag(covariance))
        if tuning.is_settling and moves > 20:
            # One step need not span more than the whole posterior.
            real = tuning.scales[: self._real_size]
            np.minimum(real, 2.4 * np.sqrt(np.diag(covariance)), out=real)
        tuning.factor = 2.38 / math.sqrt(self._real_size) * np.linalg.cholesky(covariance)


def _gain(tries: float) -> float:
    return float(2.0 / (1 + tries / 20) ** 0.8)
