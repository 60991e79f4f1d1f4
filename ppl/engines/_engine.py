"""What a sampler asks of an engine."""

import enum
import functools
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ppl.accumulators import Accumulator
from ppl.compiler import CompilePlan
from ppl.errors import CompileError, ModelError, PerformanceWarning, _warn
from ppl.modeling import (
    Choices,
    CommonState,
    Inventory,
    ItemType,
    Model,
    Offer,
    Offers,
    Purpose,
    require_room,
)
from ppl.numerics import Array, Ints
from ppl.particles import Ancestry, Past, Paths, Population, Snapshot
from ppl.storage import Codec, Present, identity

# What a far-fetched value may cause in a sound model. Any other error is the model's own.
NUMERICAL_ERRORS = (ArithmeticError, ModelError, ValueError)
_MOST_KEPT = 50_000_000_000
_FEW_RUNS = 256


def describe_error(error: Exception) -> str:
    return "\n".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])


class Kept(enum.Enum):
    """What a sampler keeps of each particle."""

    PRESENT = enum.auto()
    # With no resampling, no two share a past.
    PATH = enum.auto()
    EVERY_STEP = enum.auto()

    def require_room(self, size: int, numbers: int) -> None:
        """`numbers` is for one particle, over all its steps."""
        if size * numbers > _MOST_KEPT:
            advice = "a `schedule`" if self is Kept.EVERY_STEP else "history=False"
            raise ValueError(
                f"the past of {size:,} particles would be over the limit of {_MOST_KEPT:,} "
                f"numbers; use fewer particles, or {advice}"
            )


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


class BeyondCompiledCode(CompileError):
    """A particle did what Python allows and compiled code cannot. Its step was not taken."""


class Setup:
    """What an engine runs. An engine and its fallback have the same."""

    def __init__(
        self,
        model: Model[Any],
        plugins: Sequence[Accumulator],
        threads: int | None,
        plan: CompilePlan,
    ) -> None:
        self.model, self.plugins = model._on_its_own(), list(plugins)
        self.threads, self.plan, self._has_warned = threads, plan, False
        assert self.model._data is not None
        self.common = CommonState(self.model._data, Purpose.PARTICLE, plan.forgets, plan.points)

    @functools.cached_property
    def inventory(self) -> Inventory:
        return Inventory(self.model)

    @functools.cached_property
    def constants(self) -> dict[str, str]:
        return identity.constants_of(self.model)

    def changed_constant(self) -> str | None:
        """One that is no longer as in `constants`, other than by the model's own writes."""
        before = identity.without_changed(
            self.constants, self.model, self.common.shared_writes.seen
        )
        now = identity.constants_of(self.model)
        return identity.changed_constant(before, {label: now.get(label, "") for label in before})

    def codec(self) -> Codec:
        """For particles that stay in this process."""
        return Codec(self.inventory, keeps_objects=True)

    def warn_of_tasks(self, reason: str) -> None:
        """Once, for a sampler and all its copies."""
        if not self._has_warned:
            self._has_warned = True
            _warn(
                f"{self.model.__name__} runs on tasks, hundreds of times slower than compiled, "
                f'because {reason}\n  Pass engine="tasks" to accept that.',
                PerformanceWarning,
            )


class SweepRule(NamedTuple):
    size: int
    least_ess: float
    # How many particles the reference may take as its ancestor; 0 if there is no reference.
    candidates: int
    # Whether to give up if scoring the candidates turns out to be quadratic.
    is_watchful: bool


class Engine(Protocol):
    """Makes and runs the particles of one model. It holds none, so samplers' copies share it."""

    name: str
    setup: Setup
    # The engine to go on with after `BeyondCompiledCode`.
    fallback: "Engine | None" = None
    # The stream items that it is limited to, if it is.
    item_type: ItemType | None = None
    # Whether other threads can run while it does.
    releases_gil: bool = False

    def warn_if_large(self, reason: str) -> None:
        """Of why this engine is used, once it has done enough work for its slowness to matter."""
        return None

    def start(self, size: int, key: int, is_watched: bool = True) -> Population:
        """Particles that nobody will look at need no accumulators but that of the likelihood."""

    def require_room(self, size: int, kept: Kept) -> None:
        """For so many particles in all, as far as can be told before they start."""

    def load(self, saved: Past | Present, key: int, codec: Codec) -> Population:
        """From any engine. Raises `Misfit`."""

    def restore(self, snapshot: Snapshot) -> Population:
        """From this engine, perhaps in another process, or from one that falls back on it."""

    def run(self, order: Order) -> Runs: ...

    def paths(self, ancestry: Ancestry) -> Paths:
        """Of runs whose draws are all on offer, one generation for each step."""

    def sweep(
        self, rule: SweepRule, keys: tuple[int, int], offers: Offers
    ) -> tuple[float, Ints] | None:
        """A quicker way to do what `Sweeper` does. None means: take the steps one by one."""
        return None


def require_room_for_runs(engine: Engine, size: int) -> None:
    """For the draws of so many whole runs. One run shows at once what many would after hours."""
    if size > _FEW_RUNS:
        require_room(size * engine.run(Order(1, 0, Offers(describes=True))).choices.numbers)


def follow(engine: Engine, choices: Choices, key: int, most_steps: int = sys.maxsize) -> Population:
    """Particles that have made these choices, which are still on offer to them."""
    population = engine.start(choices.size, key)
    population.steer(Offers(Offer(choices, is_retraced=True)))
    while most_steps and (steps := population.coast(most_steps) or population.advance().observed):
        most_steps -= steps
    return population
