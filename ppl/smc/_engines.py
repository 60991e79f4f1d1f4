"""Chooses the engine for a model, and runs it on that."""

import contextlib
import functools
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any, Self

import numpy as np

from ppl.accumulators import Accumulator, LogLikelihood
from ppl.accumulators._plugins import Plugins, resolve_plugins
from ppl.compiler._compiled import CompiledModel, describe
from ppl.compiler._staging.stage import CompilePlan, Refusal
from ppl.compiler._whole_runs import WholeRuns
from ppl.errors import CompileError, DiagnosticWarning, PerformanceWarning, PPLError, _warn
from ppl.modeling import Model, ModelTask
from ppl.modeling._choices import Choices
from ppl.modeling._inventory import Inventory
from ppl.modeling._ledger import Findings, Ledger, Purpose
from ppl.modeling._offers import Offer, Offers
from ppl.results._paths import Paths
from ppl.smc._automatic import AutomaticPopulation
from ppl.smc._compiled_population import BeyondCompiledCode, Cargo, CompiledPopulation
from ppl.smc._forgetful import ForgetfulCompiled, ForgetfulTasks
from ppl.smc._genealogy import Genealogy
from ppl.smc._population import Population
from ppl.smc._retraced_paths import RetracedPaths
from ppl.smc._runs import CompiledRuns, Order, Runs, describe_error, run_on_tasks
from ppl.smc._task_population import TaskPopulation, first_task
from ppl.storage._identity import changed_constant, constants_of
from ppl.storage._present import Misfit, Present
from ppl.storage._section import Section
from ppl.storage._values import Codec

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
        runs: int | None,
        plan: CompilePlan,
        ledger: Ledger | None = None,
    ) -> None:
        """`runs` is about how often the model will run. None means that it was compiled before."""
        self.model, self._threads = model._on_its_own(), threads
        self._plugins, self._plan = resolve_plugins(accumulators), plan
        assert self.model._data is not None
        self.ledger = ledger or Ledger(self.model._data, Purpose.PARTICLE, plan.forgets)
        # It outlasts a change to tasks, for the particles that have not changed.
        self._program: CompiledModel | None = None
        self._compiled_runs: CompiledRuns | None = None
        self._first_tasks: dict[bool, ModelTask] = {}
        # Why the model runs on tasks, until the job has proved large enough to say so.
        self._reason: str | None = None
        self._work = self._rejections = 0
        try:
            if choice != "tasks":
                compiled = CompiledModel(self.model, self._plugins, plan, self.ledger)
                if choice == "compiled" or runs is None or _is_large(compiled, runs):
                    compiled.driver_plan()
                    self._program = compiled
        except Refusal as refusal:
            self._reason = describe(refusal.reason, refusal.place)
            if runs is None:
                self.count(LARGE_JOB)
            elif choice == "compiled":
                raise CompileError(
                    f"{model.__name__} does not compile: {self._reason}"
                ) from refusal.__cause__
        self._compiled = self._program
        if self._program:  # It has read them for good, whereas tasks see them as they change.
            self.constants = constants_of(self.inventory)
        self._is_automatic = choice == "auto" and bool(self._compiled or self._reason)

    @property
    def name(self) -> str:
        return "compiled" if self._compiled else "tasks"

    @property
    def plugins(self) -> list[Accumulator]:
        return self._plugins

    @functools.cached_property
    def inventory(self) -> Inventory:
        return Inventory(self.model)

    @functools.cached_property
    def constants(self) -> dict[str, str]:
        return constants_of(self.inventory)

    def start(
        self, size: int, key: int, is_watched: bool = True, may_change: bool = True
    ) -> Population:
        """Particles that nobody will look at need no accumulators but that of the likelihood.

        Unless they `may_change` to tasks, compiled ones raise `BeyondCompiledCode`.
        """
        if not self._compiled:
            return self._supervised(self._start_tasks(size, key, is_watched))
        inner = self._start_compiled(size, key, is_watched)
        return self._supervised(inner) if may_change else inner

    def revive(self, section: Section, size: int, key: int, steps: int, codec: Codec) -> Population:
        """From `Population.document`, after that many `steps` at most. Raises `Misfit`."""
        past = (
            Present.read(section, size)
            if self._plan.forgets
            else Genealogy.read(section, size, steps, codec)
        )
        if self._compiled:
            try:
                return self._revived(self._start_compiled, past, key, codec)
            except (Misfit, BeyondCompiledCode) as error:
                reason = f"it could not be loaded into compiled code: {error}"
            population = self._revived(self._start_tasks, past, key, codec)
            self._compiled, self._reason = None, reason
            self.count(LARGE_JOB)
            return population
        return self._revived(self._start_tasks, past, key, codec)

    def receive(self, cargo: Cargo | Genealogy, key: int) -> Population:
        """From `Population.cargo`."""
        if isinstance(cargo, Genealogy):
            return self._revived(self._start_tasks, cargo, key, None)
        population = self._start_compiled(cargo.lineage.size, key, True)
        population.unload(cargo)
        return self._supervised(population)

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
        twin = object.__new__(type(self))  # `copy.copy` would make a worker's, by `__reduce__`.
        vars(twin).update(vars(self), _compiled_runs=None)
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """For a worker, which has one core to itself."""
        choice = "tasks" if not self._program else "auto" if self._is_automatic else "compiled"
        recipe = choice, self.model, self._plugins, self._threads or 1, None, self._plan
        constants = self.constants if self._program else constants_of(Inventory(self.model))
        return Engine, recipe, (self.ledger.findings(), self.name, constants)

    def __setstate__(self, state: tuple[Findings, str, dict[str, str]]) -> None:
        if changed := changed_constant(state[2], self.constants):
            raise PPLError(
                f"{changed} has another value on a worker. Either it has changed since the sampler "
                "was made, or its module could not be pickled. Make it an argument of the model"
            )
        self.ledger.learn(state[0])
        if self._reason is not None or (state[1] == "compiled" and not self._program):
            raise CompileError(f"{self.model.__name__} does not compile on a worker")
        self._compiled = self._program if state[1] == "compiled" else None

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
            self._first_tasks[is_watched] = first_task(self.model, plugins, self.ledger)
        kind = ForgetfulTasks if self._plan.forgets else TaskPopulation
        return kind(self.model, self._first_tasks[is_watched], size, key)

    def _start_compiled(self, size: int, key: int, is_watched: bool) -> CompiledPopulation:
        assert self._program is not None
        kind = ForgetfulCompiled if self._plan.forgets else CompiledPopulation
        return kind(self._program, size, key, self._threads, self._plugins_for(is_watched))

    def _revived(
        self, start: Callable[..., Any], past: Genealogy | Present, key: int, codec: Codec | None
    ) -> Population:
        if isinstance(past, Present):
            (population := start(1, key, True)).resume(past, codec)
        else:
            (population := start(past.generations[0].size, key, True)).regrow(past)
        return self._supervised(population)

    def _supervised(self, inner: Population) -> Population:
        return AutomaticPopulation(inner, self) if self._is_automatic else inner


def _is_large(compiled: CompiledModel, runs: int) -> bool:
    if compiled.program.items_read is not None:  # A stream may go on for ever.
        return True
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
