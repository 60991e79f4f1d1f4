"""`LogDensity`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppl.accumulators import UNNAMED, base_of, format_name
from ppl.checkpointing import Schedule, check_schedule
from ppl.compiler import CompilePlan
from ppl.densities._given import given_row, position_of
from ppl.densities._of_position import PositionDensity
from ppl.engines import Setup
from ppl.modeling import Model, Offer, Offers, require_model
from ppl.numerics import Array

# How far to either side of a point the gradient is taken, if the model's branches meet there.
_NUDGE = 1e-8
# In statements. A task takes about a second over so many.
_MOST_WORK_ON_TASKS = 5_000_000


class LogDensity:
    """The log joint of a model whose sites are fixed and continuous, over an unconstrained vector.

    The Jacobian is included. A `schedule`, from `ppl.checkpointing`, bounds the memory of long
    loops.
    """

    def __init__(self, model: Model[Any], *, schedule: Schedule | None = None) -> None:
        self._model, self._schedule = require_model(model)._on_its_own(), check_schedule(schedule)
        if self._model._data and self._model._data.streams:
            raise TypeError("LogDensity needs all the data at once, in a list or an array")
        setup = Setup(self._model, [], 1, CompilePlan())
        self._density = density = PositionDensity(setup, schedule, is_for_chains=False)
        self._centred = np.ones(len(density.families), np.bool_)
        rng = np.random.default_rng(0)
        self._nudge = _NUDGE * rng.uniform(0.5, 1, self.size) * rng.choice([-1, 1], self.size)
        self._try_out(rng.uniform(-1, 1, (3, self.size)))

    @property
    def size(self) -> int:
        """The length of the vector."""
        return self._density.size

    def value_and_grad(self, z: ArrayLike) -> tuple[float, Array]:
        """Where the density is 0, or the model fails on a far-fetched value, -inf and NaN."""
        density = self._density
        logs, gradients, _ = density.evaluate(row := self._as_row(z), self._centred)
        if (ties := density.ties) and logs[0] > -math.inf:
            nudge = self._nudge * (1 + np.abs(row))
            above = density.evaluate(row + nudge, self._centred).gradients
            if density.ties < ties:  # Or else they hold all around, as for a value that is clipped.
                mean = (above + density.evaluate(row - nudge, self._centred).gradients) / 2
                gradients = mean if np.isfinite(mean).all() else gradients
        return float(logs[0]), gradients[0]

    def to_values(self, z: ArrayLike) -> dict[Any, Any]:
        """The draws by name. Those with no name are one vector, under None."""
        (row,) = self._density.values(position := self._as_row(z), self._centred)
        if np.isnan(row).any() and (
            status := self._density.evaluate(position, self._centred)[2][0]
        ):
            raise self._density.error_at(status, position[0], self._centred)
        values: dict[Any, Any] = {}
        unnamed = []
        for name, columns, shape in self._density.sites:
            if base_of(name) == UNNAMED:
                unnamed.append(row[columns])
            else:
                values[name] = (
                    row[columns].reshape(shape).copy() if shape else float(row[columns.start])
                )
        return values | ({None: np.concatenate(unnamed)} if unnamed else {})

    def to_vector(self, values: Mapping[Any, Any]) -> Array:
        """The inverse of `to_values`. A bare `"x"` may hold all the sites `("x", t)`."""
        row = given_row(self._density.sites, values, "to_vector", self._density.name)
        for name, columns, _ in self._density.sites:
            if np.isnan(row[columns]).any():
                shown = (
                    "None, the draws with no name"
                    if base_of(name) == UNNAMED
                    else format_name(name)
                )
                raise ValueError(f"to_vector needs a value for {shown}")
        return position_of(self._density, row, self._centred, "to_vector")

    def __reduce__(self) -> tuple[Any, ...]:
        return _made_again, (self._model, self._schedule)

    def __repr__(self) -> str:
        return f"<LogDensity of {self._density.name}, of size {self.size}>"

    def _try_out(self, points: Array) -> None:
        """It compiles, and raises now what every point would."""
        density = self._density
        for point in points:
            if not (status := int(density.evaluate(point[None], self._centred).statuses[0])):
                break
        if status and density.faults.has_no_spread(status):
            raise density.error_at(status, point, self._centred)
        # A task also finds a name that is conditioned on and never drawn, and missing data.
        if not status and density.work < _MOST_WORK_ON_TASKS:
            values = density.values(point[None], self._centred)
            density.faults.on_tasks(Offers(Offer(density.sites.choices(values))))

    def _as_row(self, z: ArrayLike) -> Array:
        if (vector := np.asarray(z, float)).shape != (self.size,):
            raise ValueError(f"z must have shape ({self.size},), got {vector.shape}")
        return vector[None]


def _made_again(model: Model[Any], schedule: Schedule | None) -> LogDensity:
    return LogDensity(model, schedule=schedule)
