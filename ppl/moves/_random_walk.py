"""The random walk of one chain over its parameters, which learns its steps during warm-up."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np

from ppl.moves._parameters import Parameters
from ppl.moves._space import nudged, spread_of
from ppl.numerics import Array
from ppl.storage._section import Section

# In place of a coordinate: all the continuous ones together.
JOINT = -1
# The acceptance rates to tune for.
_SINGLE_RATE, _RATES_OF_SHORT_AND_LONG_STEPS = 0.3, (0.15, 0.35)
_LONGEST_JOINT_STEP = 30.0


class Candidate(NamedTuple):
    vector: Array
    # The change in the log Jacobian; -inf for a value that has rounded to a bound.
    log_jacobian: float


class Walker:
    """Steps in one coordinate find each scale quickly. Joint steps then follow the correlations."""

    def __init__(self, parameters: Parameters, prior_draws: Array, least_joint_step: float) -> None:
        self.parameters, self._least_joint_step = parameters, least_joint_step
        real, self._real_size = parameters.real.size, parameters.transform.size
        z = parameters.transform.unconstrain(prior_draws[:, :real])[0]
        spreads = spread_of(
            np.hstack([np.where(np.isfinite(z), z, np.nan), prior_draws[:, real:]])
        )[1]
        self._scales, self._tries = 0.5 * np.minimum(spreads, 2.0), np.zeros(len(spreads))
        self._history: list[Array] = []
        self._next_review, self._is_settling = 10, False
        self._factor: Array | None = None
        self._joint_step, self._joint_tries = 1.0, 0

    @property
    def size(self) -> int:
        return len(self._scales)

    @property
    def has_joint_step(self) -> bool:
        return self._factor is not None

    def copy(self) -> "Walker":
        twin = copy.copy(self)
        twin._scales, twin._tries = self._scales.copy(), self._tries.copy()
        twin._history = list(self._history)
        return twin

    def document(self) -> dict[str, Any]:
        return {
            "scales": self._scales,
            "tries": self._tries,
            "history": np.reshape(self._history, (len(self._history), self.parameters.real.size)),
            "next_review": self._next_review,
            "is_settling": self._is_settling,
            "factor": self._factor,
            "joint_step": self._joint_step,
            "joint_tries": self._joint_tries,
        }

    def restore(self, section: Section) -> None:
        size, real = self.size, self._real_size
        self._scales, self._tries = section.floats("scales", size), section.floats("tries", size)
        self._history = list(section.floats("history", None, self.parameters.real.size))
        self._next_review = section.count("next_review")
        self._is_settling = section.get("is_settling", bool)
        self._factor = section.optional("factor", section.floats, real, real)
        self._joint_step = section.get("joint_step", float)
        self._joint_tries = section.count("joint_tries")

    def choose(self, rng: np.random.Generator) -> int:
        """A coordinate at random, or most often `JOINT` in place of a continuous one."""
        coordinate = int(rng.random() * self.size)
        share = 0.9 if self._is_settling else 0.7
        is_joint = self.has_joint_step and coordinate < self._real_size and rng.random() < share
        return JOINT if is_joint else coordinate

    def propose(self, vector: Array, coordinate: int, rng: np.random.Generator) -> Candidate:
        parameters, moved = self.parameters, vector.copy()
        real, transform = parameters.real.size, parameters.transform
        if not self.size:
            return Candidate(moved, 0.0)
        if (whole := coordinate - self._real_size) >= 0:
            own, support = slice(real + whole, real + whole + 1), parameters.whole_support[[whole]]
            # Now and then a long step, as there may be values between that have no mass.
            scale = max(self._scales[coordinate], 3.0 * (rng.random() < 0.1))
            moved[own] = nudged(vector[own], np.array([scale]), support, rng)
            return Candidate(moved, 0.0)
        z, before = transform.unconstrain(vector[None, :real])
        if coordinate == JOINT:
            assert self._factor is not None
            z[0] += self._joint_step * (self._factor @ rng.standard_normal(self._real_size))
        else:
            z[0, coordinate] += self._scales[coordinate] * rng.standard_normal()
        moved[:real] = (x := transform.constrain(z))[0]
        change = float(transform.unconstrain(x)[1].sum()) - float(before.sum())
        return Candidate(moved, change if math.isfinite(change) else -math.inf)

    def learn(self, coordinate: int, log_ratio: float) -> None:
        """From the acceptance ratio of a proposal, with a gain that dies away."""
        chance = math.exp(min(log_ratio, 0.0))
        if coordinate == JOINT:
            self._joint_tries += 1
            # A noisy target accepts less at any step, so only a clear sign changes the usual one.
            wanted = _RATES_OF_SHORT_AND_LONG_STEPS[self._joint_step > 1]
            step = self._joint_step * math.exp((chance - wanted) * _gain(self._joint_tries) / 2)
            least = self._least_joint_step * (1.0 if self._is_settling else 0.1)
            self._joint_step = min(max(step, least), _LONGEST_JOINT_STEP)
        elif self.size:
            self._tries[coordinate] += 1
            scale = self._scales[coordinate] * math.exp(
                (chance - _SINGLE_RATE) * _gain(self._tries[coordinate])
            )
            is_whole = coordinate >= self._real_size
            self._scales[coordinate] = min(max(scale, 0.3 * is_whole), 1e9 if is_whole else 1e100)

    def note(self, vector: Array, iteration: int, warmup: int) -> None:
        """The state after an iteration of the warm-up."""
        self._history.append(vector[: self.parameters.real.size])
        count = iteration + 1
        if count < self._next_review and count < warmup:
            return
        self._next_review = count + max(count // 16, 10)
        self._is_settling = count > 0.7 * warmup
        if not self._is_settling:  # What was learnt on the way in may not suit where it now is.
            self._tries, self._joint_tries = np.minimum(self._tries, 5), min(self._joint_tries, 20)
        if self._real_size and count >= max(min(warmup // 4, 30 * self.size), 20):
            self._learn_covariance(np.array(self._history[count // 2 :]))
        if count == warmup:
            self._history = []

    def _learn_covariance(self, draws: Array) -> None:
        z = self.parameters.transform.unconstrain(draws)[0]
        moves = np.count_nonzero(np.diff(z, axis=0).any(axis=1))
        # Until the chain has moved often, the single steps are the better guide.
        guess, weight = np.diag((self._scales[: self._real_size] / 4) ** 2), self._real_size
        covariance = (moves * np.cov(z.T) + weight * guess) / (moves + weight)
        covariance += 1e-10 * np.diag(np.diag(covariance))
        if self._is_settling and moves > 20:
            # One step need not span more than the whole posterior.
            real = self._scales[: self._real_size]
            np.minimum(real, 2.4 * np.sqrt(np.diag(covariance)), out=real)
        self._factor = 2.38 / math.sqrt(self._real_size) * np.linalg.cholesky(covariance)


def _gain(tries: float) -> float:
    return float(2.0 / (1 + tries / 20) ** 0.8)
