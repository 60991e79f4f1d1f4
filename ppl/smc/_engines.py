"""Chooses the engine of a population."""

import contextlib
import copy
from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators._names import Name
from ppl.accumulators._plugins import Plugins, resolve_plugins
from ppl.compiler._compiled import CompiledModel, describe
from ppl.compiler._staging.stage import Refusal
from ppl.errors import CompileError, PerformanceWarning, _warn
from ppl.modeling import Model
from ppl.modeling._run import Purpose
from ppl.results._paths import Column, Paths, Slots
from ppl.smc._compiled_population import BeyondCompiledCode, CompiledPopulation
from ppl.smc._population import Leap, Population, Step
from ppl.smc._task_population import TaskPopulation
from ppl.smc._weights import Weights

ENGINES = ("auto", "tasks", "compiled")
# Particles times steps. Tasks take about as long over this many as a first compilation does.
LARGE_JOB = 200_000


def start_population(
    engine: str, model: Model[Any], size: int, key: int, accumulators: Plugins, threads: int | None
) -> Population:
    plugins, reason = resolve_plugins(accumulators), None
    if engine != "tasks":
        try:
            compiled = CompiledModel(model, plugins)
            if engine == "compiled":
                return CompiledPopulation(compiled, size, key, threads)
            if _is_large(compiled, size):
                return _Automatic(CompiledPopulation(compiled, size, key, threads), model, None)
        except Refusal as refusal:
            reason = describe(refusal.reason, refusal.place)
            if engine == "compiled":
                raise CompileError(
                    f"{model.__name__} does not compile: {reason}"
                ) from refusal.__cause__
    tasks = TaskPopulation.start(model, size, key, plugins)
    return tasks if reason is None else _Automatic(tasks, model, reason)


def _is_large(compiled: CompiledModel, size: int) -> bool:
    needed = LARGE_JOB / size
    length, is_whole = compiled.length()
    if length >= needed or is_whole:
        return length >= needed
    # One task finds out. A model that compiles has no side effects for it to repeat.
    with compiled.model._start(Purpose.PARTICLE, 0, ()) as task, contextlib.suppress(Exception):
        for steps, _ in enumerate(task, 1):
            if max(steps, len(task._attachment.ledger.names)) >= needed:
                return True
    return len(task._attachment.ledger.names) >= needed


class _Automatic:
    """A population that may change to tasks, and says why once the job has proved to be large."""

    def __init__(self, inner: Any, model: Model[Any], reason: str | None) -> None:
        self._inner, self._name, self._reason, self._work = inner, model.__name__, reason, 0
        self.engine: str = inner.engine

    def __len__(self) -> int:
        return len(self._inner)

    def advance(
        self, given: Mapping[Name, Column] | None = None, watch: Collection[str] = ()
    ) -> Step:
        self._work += len(self)
        if self._reason is not None and self._work >= LARGE_JOB:
            self._warn(self._reason)
        try:
            step: Step = self._inner.advance(given, watch)
        except BeyondCompiledCode as error:
            self._warn(str(error))
            self._change_to_tasks()
            step = self._inner.advance(given, watch)
        return step

    def leap(
        self, weights: Weights, least_ess: float, most_steps: int, key: int | None
    ) -> Leap | None:
        leap: Leap | None = self._inner.leap(weights, least_ess, most_steps, key)
        return leap

    def resample(self, ancestors: Slots) -> None:
        self._inner.resample(ancestors)

    def take(self, slots: Slots | None = None) -> Self:
        twin = copy.copy(self)
        twin._inner = self._inner.take(slots)
        return twin

    def put(self, slots: Slots, source: Self) -> None:
        self._match(source)
        self._inner.put(slots, source._inner)

    def same_state(self, slots: Slots, other: Self, other_slots: Slots) -> NDArray[np.bool_]:
        self._match(other)
        return np.asarray(self._inner.same_state(slots, other._inner, other_slots))

    def paths(self) -> Paths:
        paths: Paths = self._inner.paths()
        return paths

    def describe_step(self) -> str:
        return str(self._inner.describe_step())

    def close(self) -> None:
        self._inner.close()

    def _match(self, other: Self) -> None:
        if self.engine != other.engine:
            (self if self.engine == "compiled" else other)._change_to_tasks()

    def _change_to_tasks(self) -> None:
        self._inner, self.engine = self._inner.as_tasks(), "tasks"

    def _warn(self, reason: str) -> None:
        self._reason = None
        _warn(
            f"{self._name} runs on tasks, hundreds of times slower than compiled, because {reason}"
            '\n  Pass engine="tasks" to accept that.',
            PerformanceWarning,
        )
