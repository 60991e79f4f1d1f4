"""Runs calls on an executor, and brings their warnings and errors home."""

import concurrent.futures
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from ppl.engines import Engine, EngineRecipe
from ppl.errors import PPLError, _holding_warnings, _warn
from ppl.ode import count_failures, counting_failures
from ppl.particles import Population
from ppl.running._shipping import LazyPickle, ShippedEngine, dumps, loads
from ppl.running._state import bookmarked, copied, leaves, replaced, restored

T = TypeVar("T")


class WorkerTraceback(Exception):
    """The cause of an error that was raised on a worker."""


class _WorkerError:
    """An error, with its traceback as text once it has left its process."""

    def __init__(self, error: Exception, text: str | None = None) -> None:
        self.error, self.text = error, text

    def __reduce__(self) -> tuple[Any, ...]:
        error, text = self.error, self.text or "".join(traceback.format_exception(self.error))
        try:
            loads(dumps(error))
        except Exception:
            error = PPLError(f"a worker raised {type(error).__name__}: {error}")
        return _WorkerError, (error, text)


class _Report(NamedTuple):
    value: Any
    warnings: list[tuple[str, type[Warning]]]
    failure: _WorkerError | None
    solver_failures: int


class _Part:
    """A part of a state, with its particles' engine. It is packed only to change processes."""

    def __init__(self, value: Any, engine: Engine | None, packed: LazyPickle | None = None) -> None:
        self._value, self._engine, self._packed = value, engine, packed

    def open(self, engine: Engine) -> tuple[Any, Engine]:
        """A copy, which is on this engine if it has come from another process."""
        if self._engine is not None:
            engine.setup.common.learn(self._engine.setup.common.findings())
            return copied(self._value), self._engine
        bookmark, findings = self._packed.open()  # type: ignore[union-attr]
        engine.setup.common.learn(findings)
        return restored(bookmark, engine), engine

    def __sizeof__(self) -> int:
        """An estimate, so that Dask moves the work to the part."""
        return 100 * sum(len(x) for x in leaves(self._value) if Population in type(x).__mro__)

    def __reduce__(self) -> tuple[Any, ...]:
        if (engine := self._engine) is None:
            return _Part, (None, None, self._packed)
        packed = LazyPickle((bookmarked(self._value), engine.setup.common.findings()))
        return _Part, (None, None, packed)


class _Outcome:
    """No tuple, since Dask would look inside."""

    def __init__(self, part: _Part | None, report: LazyPickle) -> None:
        self.part, self.report = part, report

    def __sizeof__(self) -> int:
        return sys.getsizeof(self.part)


class Remote:
    """Stands in a state for a part that is on a worker."""

    def __init__(self, outcome: Any) -> None:
        self.outcome = outcome


def require_executor(executor: Any) -> None:
    is_known = isinstance(executor, concurrent.futures.Executor) or _is_dask(executor)
    if not (executor is None or is_known):
        raise TypeError(
            "executor must be a concurrent.futures.Executor, such as ProcessPoolExecutor(), or a "
            f"Dask Client; got {executor!r}"
        )


class Workers:
    def __init__(self, executor: Any) -> None:
        self._executor, self._is_dask = executor, _is_dask(executor)
        self._engine: Any = None
        self._shipped: Any = None
        self._warned: set[str] = set()

    def brief(self, engine: Engine) -> None:
        """The calls from now on get a copy of this engine."""
        if engine is self._engine:
            return
        self._engine, self._shipped = engine, ShippedEngine(EngineRecipe(engine))
        if self._is_dask:  # Not scattered: the scheduler can make this again if a worker is lost.
            self._shipped = self._executor.submit(_same, self._shipped, pure=False)

    def call(
        self, function: Callable[..., Any], arguments: Sequence[Any], parts: Sequence[Any]
    ) -> tuple[list[Any], list[Any]]:
        """`function(engine, part, argument)` gives a new part of a state, and a value to report.

        It gets a copy of its part, which may be None or `Remote`. The new parts are `Remote`: on
        Dask, they stay on their workers. A call whose worker is lost is made again.
        """
        held = [
            p.outcome if isinstance(p, Remote) else None if p is None else _Part(p, self._engine)
            for p in parts
        ]
        outcomes = [
            self._executor.submit(_serve, self._shipped, function, own, LazyPickle(given), **place)
            for own, given, place in zip(held, arguments, self._places(len(held)), strict=True)
        ]
        futures = outcomes
        if self._is_dask:
            futures = [self._executor.submit(_report_of, each, pure=False) for each in outcomes]
        try:
            values = [self._value(self._wait(future)) for future in futures]
        except BaseException:
            for future in (*futures, *outcomes):
                future.cancel()
            raise
        return [Remote(each if self._is_dask else each.result()) for each in outcomes], values

    def fetch(self, state: T) -> T:
        """A copy, with all its parts in this process."""
        remote = [part for part in leaves(state) if isinstance(part, Remote)]
        outcomes = [part.outcome for part in remote]
        outcomes = self._executor.gather(outcomes) if self._is_dask else outcomes
        found = dict(zip(remote, outcomes, strict=True))
        return replaced(state, Remote, lambda part: found[part].part.open(self._engine)[0], True)

    def _places(self, count: int) -> list[dict[str, Any]]:
        """Dask would put every call on the worker that has the engine."""
        if not self._is_dask:
            return [{}] * count
        threads = sorted(self._executor.nthreads().items())
        most = max((own for _, own in threads), default=0)
        places = [address for turn in range(most) for address, own in threads if turn < own]
        if not places:
            return [{"pure": False}] * count
        return [
            {"pure": False, "workers": [places[i % len(places)]], "allow_other_workers": True}
            for i in range(count)
        ]

    def _wait(self, future: Any) -> _Report:
        outcome = future.result()
        report: _Report = (outcome if self._is_dask else outcome.report).open()
        return report

    def _value(self, report: _Report) -> Any:
        count_failures(report.solver_failures)
        for message, category in report.warnings:
            if (gist := message[:50]) not in self._warned:  # Each worker has its own to give.
                self._warned.add(gist)
                _warn(message, category)
        if report.failure is None:
            return report.value
        if report.failure.text is None:
            raise report.failure.error
        raise report.failure.error from WorkerTraceback(f"\n{report.failure.text}")


def _is_dask(executor: Any) -> bool:
    module = sys.modules.get("distributed")
    return module is not None and isinstance(executor, module.Client)


def _serve(
    shipped: ShippedEngine, function: Callable[..., Any], held: Any, argument: LazyPickle
) -> _Outcome:
    kept, value, failure = None, None, None
    with _holding_warnings() as warnings, counting_failures() as failures:
        try:
            held, engine = held.part if isinstance(held, _Outcome) else held, shipped.engine()
            part, engine = (None, engine) if held is None else held.open(engine)
            part, value = function(engine, part, argument.open())
            kept = None if part is None else _Part(part, engine)
        except Exception as error:
            failure = _WorkerError(error)
    return _Outcome(kept, LazyPickle(_Report(value, warnings, failure, failures.count)))


def _report_of(outcome: _Outcome) -> LazyPickle:
    return outcome.report


def _same(value: T) -> T:
    return value
