"""The Metropolis-Hastings step on whole runs, whose sites may come and go.

A proposal offers values to some sites. The run takes those that it asks for and draws the rest from
their priors, as the reverse move would for the sites that it drops. The densities of both kinds
cancel against the proposal's, which leaves the sites that are in the offer and in the new run.
"""

import math
import sys
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from ppl.engines import Engine, Order, Runs, describe_error
from ppl.errors import DiagnosticWarning, _warn
from ppl.modeling import Choices, Offer, Offers, aligned
from ppl.numerics import Array, Flags, Ints

# A long run makes a few far-fetched proposals. An error near the posterior is met again and again.
_STRAY_ERRORS = 2


class Scored(NamedTuple):
    choices: Choices
    log_weight: Array

    def select(self, runs: Ints) -> "Scored":
        return Scored(self.choices.select(runs), self.log_weight[runs])

    def replaced(self, is_replaced: Flags, others: "Scored") -> "Scored":
        return Scored(
            self.choices.replaced(is_replaced, others.choices),
            np.where(is_replaced, others.log_weight, self.log_weight),
        )


@dataclass
class Rejections:
    """Counts the proposals that were rejected because the model raised an error on them."""

    count: int = 0

    def note(self, errors: Collection[Exception], engine: Engine) -> None:
        before, self.count = self.count, self.count + len(errors)
        if before <= _STRAY_ERRORS < self.count:
            _warn(
                f"proposals on which {engine.setup.model.__name__} raises an error are rejected. "
                "That is harmless only for far-fetched values; otherwise change the prior to rule "
                f"them out. One was {describe_error(next(iter(errors)))}",
                DiagnosticWarning,
            )


class Target(Protocol):
    # Whether it estimates its weights, and draws no sites itself.
    is_noisy: bool

    def score(self, offered: Choices, key: int) -> Scored: ...

    def accept(self, is_accepted: Flags) -> None:
        """Which of the runs that were last scored take the place of the old ones."""


class ModelTarget:
    """The posterior of all of a model's draws, given its first `most_steps` observations."""

    is_noisy = False
    # The power of the last of those.
    last_power = 1.0

    def __init__(
        self, engine: Engine, rejections: Rejections, most_steps: int = sys.maxsize
    ) -> None:
        self.engine, self.rejections, self.most_steps = engine, rejections, most_steps

    def run(self, offered: Choices, key: int, describes: bool) -> Runs:
        offers = Offers(Offer(offered), describes=describes)
        return self.engine.run(Order(offered.size, key, offers, self.most_steps))

    def score(self, offered: Choices, key: int) -> Scored:
        runs = self.run(offered, key, describes=True)
        self.rejections.note(runs.errors.values(), self.engine)
        return Scored(runs.choices, runs.log_weight)

    def accept(self, is_accepted: Flags) -> None:
        """The choices are all that it has."""


def log_gain(old: Scored, offered: Choices, new: Scored, power: float) -> Array:
    """The log acceptance ratio of a symmetric proposal. The offer has the old densities."""
    with np.errstate(invalid="ignore", over="ignore"):
        gain = power * (new.log_weight - old.log_weight)
        for _, (before, after) in aligned([offered, new.choices]):
            changes = after.log_density - before.log_density
            gain += np.where(changes == changes, changes, 0.0).sum(axis=0)
    return np.where((new.log_weight > -math.inf) & (gain == gain), gain, -math.inf)
