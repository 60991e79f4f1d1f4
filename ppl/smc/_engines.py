"""Chooses the engine for a model, and runs it on that."""

import contextlib
import copy
import sys
from collections.abc import Collection, Sequence
from typing import Any, Self

import numpy as np

from ppl.accumulators import Accumulator, LogLikelihood
from ppl.accumulators._plugins import Plugins, resolve_plugins
from ppl.compiler._compiled import CompiledModel, describe
from ppl.compiler._staging.stage import Refusal
from ppl.compiler._whole_runs import WholeRuns
from ppl.errors import CompileError, DiagnosticWarning, PerformanceWarning, _warn
from ppl.modeling import Model, ModelTask
from ppl.modeling._choices import Choices
from ppl.modeling._offers import Offer, Offers
from ppl.modeling._run import Ledger, Purpose
from ppl.results._paths import Paths
from ppl.smc._automatic import AutomaticPopulation
from ppl.smc._compiled_population import BeyondCompiledCode, CompiledPopulation
from ppl.smc._population import Population
from ppl.smc._retraced_paths import RetracedPaths
from ppl.smc._runs import CompiledRuns, Order, Runs, describe_error, run_on_tasks
from ppl.smc._task_population import TaskPopulation, first_task

ENGINES = ("auto", "tasks", "compiled")
# Particles times steps. Tasks take about as long over this many as a first compilation does.
LARGE_JOB = 200_000
# A long run makes a few far-fetched proposals. An error near the posterior is met again and again.
_STRAY_ERRORS = 2


class Engine:
    """The source of one sampler's particles. The model is translated, and warned of, only once."""

    def __init__(
        self,
        choice: str,
        model: Model[Any],
        accumulators: Plugins,
        threads: int | None,
        runs: int,
        takes_offers: bool,
    ) -> None:
        self.model, self._threads, self._plugins = model, threads, resolve_plugins(accumulators)
        self._compiled: CompiledModel | None = None
        self._compiled_runs: CompiledRuns | None = None
        self._ledger: Ledger | None = None
        self._first_tasks: dict[bool, ModelTask] = {}
        # Why the model runs on tasks, until the job has proved large enough to say so.
        self._reason: str | None = None
        self._work = self._rejections = 0
        try:
            if choice != "tasks":
                compiled = CompiledModel(model, self._plugins, takes_offers)
                if choice == "compiled" or _is_large(compiled, runs):
                    compiled.plan()
                    self._compiled, self._ledger = compiled, compiled.ledger
                    self.model = compiled.model
        except Refusal as refusal:
            self._reason = describe(refusal.reason, refusal.place)
            if choice == "compiled":
                raise CompileError(
                    f"{model.__name__} does not compile: {self._reason}"
                ) from refusal.__cause__
        self._is_automatic = choice == "auto" and bool(self._compiled or self._reason)

    @property
    def name(self) -> str:
        return "compiled" if self._compiled else "tasks"

    def start(
        self, size: int, key: int, is_watched: bool = True, may_change: bool = True
    ) -> Population:
        """Particles that nobody will look at need no accumulators but that of the likelihood.

        Unless they `may_change` to tasks, compiled ones raise `BeyondCompiledCode`.
        """
        inner: Population
        if self._compiled:
            plugins = self._plugins_for(is_watched)
            inner = CompiledPopulation(self._compiled, size, key, self._threads, plugins)
        else:
            inner, may_change = self._start_tasks(size, key, is_watched), True
        return AutomaticPopulation(inner, self) if self._is_automatic and may_change else inner

    def run(self, order: Order) -> Runs:
        if self._compiled:
            try:
                return self._native().run(order)
            except BeyondCompiledCode as error:
                self.change_to_tasks(error)
        return run_on_tasks(self._start_tasks, order, count=self.count)

    def whole_runs(self) -> WholeRuns | None:
        """The compiled engine's quicker way to do what `Sweeper` does."""
        return self._native().whole if self._compiled else None

    def take(self, population: Population) -> Population:
        """A copy, which answers to this engine."""
        twin = population.take()
        if isinstance(twin, AutomaticPopulation):
            twin.supervisor = self
        return twin

    def follow(self, choices: Choices, key: int, most_steps: int = sys.maxsize) -> Population:
        """Particles that have made these choices, which are still on offer to them."""
        population = self.start(choices.size, key)
        population.steer(Offers(Offer(choices, is_retraced=True)))
        for _ in range(most_steps):
            if not population.advance().observed:
                break
        return population

    def paths(self, choices: Choices) -> Paths:
        return self.follow(choices, 0).paths()

    def retrace(self, steps: Sequence[Offers], size: int) -> Paths:
        """The paths of `size` runs, whose draws are on offer step by step."""
        if self._compiled:
            return RetracedPaths(self._compiled, steps, size)
        with contextlib.closing(self.start(1, 0).take(np.zeros(size, np.intp))) as population:
            for offers in steps:
                population.steer(offers)
                population.advance()
            return population.paths()

    def copy(self) -> Self:
        """With working memory of its own."""
        twin = copy.copy(self)
        twin._compiled_runs = None
        return twin

    def count(self, particle_steps: int) -> None:
        self._work += particle_steps
        if self._reason is not None and self._work >= LARGE_JOB:
            reason, self._reason = self._reason, None
            _warn(
                f"{self.model.__name__} runs on tasks, hundreds of times slower than compiled, "
                f'because {reason}\n  Pass engine="tasks" to accept that.',
                PerformanceWarning,
            )

    def change_to_tasks(self, error: BeyondCompiledCode) -> None:
        if not self._is_automatic:
            raise error
        if self._compiled:
            self._compiled, self._reason = None, str(error)
            self.count(LARGE_JOB)

    def note_rejections(self, errors: Collection[Exception]) -> None:
        """Of proposals that were rejected because the model raised these errors on them."""
        before, self._rejections = self._rejections, self._rejections + len(errors)
        if not before <= _STRAY_ERRORS < self._rejections:
            return
        error = next(iter(errors))
        _warn(
            f"proposals on which {self.model.__name__} raises an error are rejected. That is "
            "harmless only for far-fetched values; otherwise change the prior to rule them out. "
            f"One was {describe_error(error)}",
            DiagnosticWarning,
        )

    def _native(self) -> CompiledRuns:
        assert self._compiled is not None
        if self._compiled_runs is None:
            self._compiled_runs = CompiledRuns(self._compiled, self._threads, self._start_tasks)
        return self._compiled_runs

    def _plugins_for(self, is_watched: bool) -> list[Accumulator]:
        return [p for p in self._plugins if is_watched or isinstance(p, LogLikelihood)]

    def _start_tasks(self, size: int, key: int, is_watched: bool = False) -> TaskPopulation:
        if is_watched not in self._first_tasks:
            plugins = self._plugins_for(is_watched)
            self._first_tasks[is_watched] = first = first_task(self.model, plugins, self._ledger)
            self._ledger = first._attachment.ledger
        return TaskPopulation(self.model, [self._first_tasks[is_watched]] * size, key)


def _is_large(compiled: CompiledModel, runs: int) -> bool:
    needed = LARGE_JOB / runs
    length, is_whole = compiled.length()
    if length >= needed or is_whole:
        return length >= needed
    # One task finds out. A model that compiles has no side effects for it to repeat.
    with compiled.model._start(Purpose.PARTICLE, 0, ()) as task, contextlib.suppress(Exception):
        for steps, _ in enumerate(task, 1):
            if max(steps, len(task._attachment.ledger.names)) >= needed:
                return True
    return len(task._attachment.ledger.names) >= needed
