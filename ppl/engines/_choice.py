"""Chooses the engine for a model, here and on a worker."""

import functools
from collections.abc import Callable
from typing import Any

from ppl.accumulators import resolve_plugins
from ppl.compiler import CompiledModel, Refusal, describe
from ppl.engines._compiled.engine import CompiledEngine
from ppl.engines._engine import Engine, Setup
from ppl.engines._tasks.engine import TaskEngine
from ppl.errors import CompileError, PPLError
from ppl.storage import identity

ENGINES = ("auto", "tasks", "compiled")
# Statements of the IR, over all runs. Tasks take about 20 ms over so many, and a first compilation
# ten times that. But it is paid once, whereas a small job may be repeated many times.
TINY_JOB_STATEMENTS = 200_000


def choose_engine(choice: str, setup: Setup, runs: int | None) -> Engine:
    """`runs` is about how often the model will run. None means that it was compiled before."""
    if choice == "tasks":
        return TaskEngine(setup)
    choice = "compiled" if setup.model._integrated else choice
    try:
        compiled = _translate(setup)
        is_worth_it = (
            choice == "compiled" or runs is None or compiled.takes_over(TINY_JOB_STATEMENTS / runs)
        )
        return CompiledEngine(setup, compiled) if is_worth_it else TaskEngine(setup)
    except Refusal as refusal:
        reason = describe(refusal.reason, refusal.location)
        if choice == "compiled" and (runs is not None or setup.model._integrated):
            name = setup.model.__name__
            raise CompileError(f"{name} does not compile: {reason}") from refusal.__cause__
    (engine := TaskEngine(setup)).warn_if_large(reason)
    if runs is None:
        setup.warn_of_tasks(reason)
    return engine


def deferred_engine(setup: Setup) -> Callable[[], Engine]:
    """The model is translated now, and its machine code made at the first call; or else tasks."""
    try:
        compiled = _translate(setup)
    except Refusal:
        return functools.partial(
            choose_engine, "auto" if setup.model._integrated else "tasks", setup, 1
        )
    return functools.cache(functools.partial(CompiledEngine, setup, compiled))


class EngineRecipe:
    """What a worker needs to make the same engine. It can be pickled."""

    def __init__(self, engine: Engine) -> None:
        setup, self._is_compiled = engine.setup, isinstance(engine, CompiledEngine)
        self.model, self.plugins, self._plan = setup.model, setup.plugins, setup.plan
        self._threads = setup.threads or 1  # A worker has one core to itself.
        is_ordered = isinstance(engine, CompiledEngine) and engine.follows_hashes
        self._hash = hash("ppl") if is_ordered else None
        self._findings = setup.common.findings()
        # Compiled code has read them for good, whereas tasks see them as they change.
        self._constants: dict[str, Any] = (
            setup.constants if self._is_compiled else identity.constants_of(setup.model)
        )

    def engine(self) -> Engine:
        setup = Setup(self.model, resolve_plugins(self.plugins), self._threads, self._plan)
        if changed := identity.changed_constant(self._constants, setup.constants):
            raise PPLError(
                f"{changed} has another value on a worker. Either it has changed since the sampler "
                "was made, or its module could not be pickled. Make it an argument of the model"
            )
        if self._hash not in (None, hash("ppl")):
            raise PPLError(
                f"{self.model.__name__} goes through a set of strings, which a worker puts in "
                "another order. Use `sorted` on it"
            )
        try:
            is_compiled = self._is_compiled
            engine = CompiledEngine(setup, _translate(setup)) if is_compiled else TaskEngine(setup)
        except Refusal as refusal:
            raise CompileError(f"{self.model.__name__} does not compile on a worker") from refusal
        setup.common.learn(self._findings)
        return engine


def _translate(setup: Setup) -> CompiledModel:
    return CompiledModel(setup.model, setup.plugins, setup.plan, setup.common)
