"""Independent runs of a model on offered values: how a sampler scores its proposals."""

import math
import sys
from typing import NamedTuple

import numpy as np

from ppl.errors import ModelError
from ppl.modeling import Choices, Offers
from ppl.numerics import Array, Ints

# What a far-fetched value may cause in a sound model. Any other error is the model's own.
NUMERICAL_ERRORS = (ArithmeticError, ModelError, ValueError)


def describe_error(error: Exception) -> str:
    return "\n".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])


class Order(NamedTuple):
    """What to run."""

    size: int
    key: int
    offers: Offers
    most_steps: int = sys.maxsize
    # For a single run: the slot that it counts as in each step.
    slots_by_step: Ints | None = None


class Runs(NamedTuple):
    # The log density of the draws under what they are drawn from, and the rest of the log joint.
    log_base: Array
    log_weight: Array
    # Empty unless the offers describe.
    choices: Choices
    # The runs that met one of the `NUMERICAL_ERRORS`. They have weight zero.
    errors: dict[int, Exception]

    @classmethod
    def of(cls, totals: Array, choices: Choices | None, errors: dict[int, Exception]) -> "Runs":
        """`totals` are the log likelihood, the log correction and the log prior."""
        for error in errors.values():
            if not isinstance(error, NUMERICAL_ERRORS):
                raise error
        with np.errstate(invalid="ignore", over="ignore"):
            base, weight = totals[2] - totals[1], totals[0] + totals[1]
        if errors:
            weight[list(errors)] = -math.inf
        return cls(base, weight, choices or Choices(len(base), {}), errors)

    @property
    def error(self) -> Exception | None:
        return self.errors[min(self.errors)] if self.errors else None
