"""`LogDensity`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppl.accumulators import UNNAMED, base_of, format_name, near_names
from ppl.checkpointing import Schedule, check_schedule
from ppl.compiler import CompilePlan
from ppl.densities._of_position import PositionDensity
from ppl.engines import Setup
from ppl.modeling import Given, Model, Offer, Offers, require_model
from ppl.numerics import Array, Flags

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
        row = row_of(self._density, values, "to_vector")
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


def row_of(density: PositionDensity, values: Mapping[Any, Any], method: str) -> Array:
    """The values in their places, and NaN for those that are not given."""
    named = (
        {k: v for k, v in values.items() if k is not None}
        if isinstance(values, Mapping)
        else values
    )
    given, row = Given(named, method, density.name), np.full(density.sites.size, np.nan)
    unused, unnamed = dict.fromkeys(given.claims()), list[int]()
    for name, columns, shape in density.sites:
        if base_of(name) == UNNAMED:
            unnamed += range(columns.start, columns.stop)
            continue
        claims, value = given.look_up(name)
        for claim in claims:
            unused.pop(claim, None)
        if value is not None:
            row[columns] = _elements(value, shape, f"{method} gives {format_name(name)}")
    if None in values:
        row[unnamed] = _elements(values[None], (len(unnamed),), f"{method} gives None")
    for claim in unused:
        hint = near_names(claim.name, [name for name, _, _ in density.sites])
        shown = format_name(claim.name)
        raise ValueError(f"{method} gives {shown}, but {density.name} makes no such draw{hint}")
    return row


def _elements(value: Any, shape: tuple[int, ...], subject: str) -> Array:
    if (array := np.asarray(value, float)).shape != shape:
        raise ValueError(
            f"{subject} a value of shape {array.shape}, but its draw has shape {shape}"
        )
    return array.ravel()


def position_of(
    density: PositionDensity, row: Array, centred: Flags, method: str, is_given: Any = True
) -> Array:
    """Raises unless each value that is given is inside its support."""
    position = density.positions(row[None], centred)
    is_off = ~np.isclose(density.values(position, centred)[0], row, 1e-6, 1e-9)
    if is_off.any() or not np.isfinite(position).all():
        sites = list(density.sites)
        name, columns, shape = next((s for s in sites if is_off[s[1]].any()), sites[-1])
        if np.broadcast_to(is_given, row.shape)[columns].any():
            raise ValueError(
                f"{method} gives {format_name(name)} the value {row[columns].reshape(shape)}, "
                "which is outside the support of its distribution, or on its edge, or one that the "
                "model refuses"
            )
    return np.asarray(position[0])


def starting_values(density: PositionDensity, init: Mapping[Any, Any]) -> Array:
    """As `row_of`."""
    return row_of(density, init, "init") if init else np.full(density.sites.size, np.nan)
