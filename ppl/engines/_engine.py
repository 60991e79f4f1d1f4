"""What a sampler asks of an engine."""

import functools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from ppl.accumulators import Accumulator
from ppl.compiler import CompilePlan
from ppl.engines._runs import Order, Runs
from ppl.errors import CompileError, PerformanceWarning, _warn
from ppl.modeling import Choices, CommonState, Inventory, ItemType, Model, Offer, Offers, Purpose
from ppl.numerics import Ints
from ppl.particles import Ancestry, Past, Paths, Population, Snapshot
from ppl.storage import Codec, Present, identity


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
        self.common = CommonState(self.model._data, Purpose.PARTICLE, plan.forgets)

    @functools.cached_property
    def inventory(self) -> Inventory:
        return Inventory(self.model)

    @functools.cached_property
    def constants(self) -> dict[str, str]:
        return identity.constants_of(self.inventory)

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

    def start(self, size: int, key: int, is_watched: bool = True) -> Population:
        """Particles that nobody will look at need no accumulators but that of the likelihood."""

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


def follow(engine: Engine, choices: Choices, key: int, most_steps: int = sys.maxsize) -> Population:
    """Particles that have made these choices, which are still on offer to them."""
    population = engine.start(choices.size, key)
    population.steer(Offers(Offer(choices, is_retraced=True)))
    for _ in range(most_steps):
        if not population.advance().observed:
            break
    return population
