"""Runs calls on an executor, and brings their warnings and errors home."""

import concurrent.futures
import contextlib
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from ppl.engines._choice import Engine
from ppl.errors import PPLError, _held, _warn
from ppl.running._autosave import Autosaver
from ppl.running._shipping import Job, Parcel, dumps, loads

# Each trip to the workers costs a little. Progress, autosave and Ctrl-C see only whole ones.
_SECONDS_PER_TRIP = 4.0
_MOST_GROWTH = 16


class Voyage(Protocol):
    """A sampler's run on workers. The sampler is intact at all times, but may lag behind."""

    @property
    def is_over(self) -> bool: ...

    def step(self) -> int:
        """One trip. Gives the number to show as progress."""

    def come_home(self) -> None:
        """Bring the sampler up to date."""


def travel(voyage: Voyage, count_steps: Callable[[int], object], autosaver: Autosaver) -> None:
    try:
        while not voyage.is_over:
            count_steps(voyage.step())
            if autosaver.is_due and not voyage.is_over:
                voyage.come_home()
                autosaver.save()
    except BaseException:
        with contextlib.suppress(Exception):  # The workers may be gone, which the first error says.
            voyage.come_home()
        raise
    voyage.come_home()


class Pace:
    """How many steps take about so many seconds."""

    def __init__(self, seconds: float, steps: int = 1) -> None:
        self._seconds, self.steps = seconds, steps

    def note(self, steps: int, began: float) -> None:
        fitting = steps * self._seconds / max(time.monotonic() - began, 1e-9)
        self.steps = max(min(int(fitting), _MOST_GROWTH * self.steps), 1)


class WorkerTraceback(Exception):
    """The cause of an error that was raised on a worker."""


class _Failure:
    """An error, with its traceback as text once it has left its process."""

    def __init__(self, error: Exception, text: str | None = None) -> None:
        self.error, self.text = error, text

    def __reduce__(self) -> tuple[Any, ...]:
        error, text = self.error, self.text or "".join(traceback.format_exception(self.error))
        try:
            loads(dumps(error))
        except Exception:
            error = PPLError(f"a worker raised {type(error).__name__}: {error}")
        return _Failure, (error, text)


class _Report(NamedTuple):
    value: Any
    warnings: list[tuple[str, type[Warning]]]
    failure: _Failure | None


class _Outcome:
    """No tuple, since Dask would look inside."""

    def __init__(self, kept: Any, report: Parcel) -> None:
        self.kept, self.report = kept, report

    def __sizeof__(self) -> int:
        return sys.getsizeof(self.kept)


def require_executor(executor: Any) -> None:
    is_known = isinstance(executor, concurrent.futures.Executor) or _is_dask(executor)
    if not (executor is None or is_known):
        raise TypeError(
            "executor must be a concurrent.futures.Executor, such as ProcessPoolExecutor(), or a "
            f"Dask Client; got {executor!r}"
        )


class Workers:
    def __init__(self, executor: Any, most_seconds: float) -> None:
        self._executor, self._is_dask = executor, _is_dask(executor)
        self.seconds_per_trip = min(_SECONDS_PER_TRIP, most_seconds)
        self._job: Any = None
        self._warned: set[str] = set()

    def brief(self, engine: Engine) -> None:
        """The calls from now on get a copy of this engine."""
        self._job = Job(engine)
        if self._is_dask:  # Not scattered: the scheduler can make this again if a worker is lost.
            self._job = self._executor.submit(_same, self._job, pure=False)

    def call(
        self, function: Callable[..., Any], arguments: Sequence[Any], held: Sequence[Any]
    ) -> tuple[list[Any], list[Any]]:
        """`function(engine, kept, argument)` gives something to keep, and a value to report.

        What is kept stays on a Dask worker. Pass it on in `held`, or `fetch` it. The function must
        not change it, since Dask makes a call again if it loses the outcome.
        """
        calls = zip(held, arguments, self._places(len(held)), strict=True)
        outcomes = [
            self._executor.submit(_serve, self._job, function, kept, Parcel(argument), **place)
            for kept, argument, place in calls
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
        return outcomes if self._is_dask else [future.result() for future in outcomes], values

    def fetch(self, held: Sequence[Any]) -> list[Any]:
        held = self._executor.gather(list(held)) if self._is_dask else held
        return [each.kept if isinstance(each, _Outcome) else each for each in held]

    def _places(self, count: int) -> list[dict[str, Any]]:
        """Dask would put every call on the worker that has the job."""
        if not self._is_dask:
            return [{}] * count
        threads = sorted(self._executor.nthreads().items())
        most = max((own for _, own in threads), default=0)
        seats = [address for turn in range(most) for address, own in threads if turn < own]
        if not seats:
            return [{"pure": False}] * count
        return [
            {"pure": False, "workers": [seats[i % len(seats)]], "allow_other_workers": True}
            for i in range(count)
        ]

    def _wait(self, future: Any) -> _Report:
        outcome = future.result()
        report: _Report = (outcome if self._is_dask else outcome.report).open()
        return report

    def _value(self, report: _Report) -> Any:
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


def _serve(job: Job, function: Callable[..., Any], held: Any, argument: Parcel) -> _Outcome:
    outer, kept, value, failure = _held.warnings, None, None, None
    _held.warnings = warnings = list[Any]()
    try:
        held = held.kept if isinstance(held, _Outcome) else held
        kept, value = function(job.engine(), held, argument.open())
    except Exception as error:
        failure = _Failure(error)
    finally:
        _held.warnings = outer
    return _Outcome(kept, Parcel(_Report(value, warnings, failure)))


def _report_of(outcome: _Outcome) -> Parcel:
    return outcome.report


def _same(job: Job) -> Job:
    return job
