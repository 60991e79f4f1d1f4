"""A population whose particles are model tasks."""

import contextlib
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Self

import numpy as np

from ppl._collector import collector_paused
from ppl.accumulators import Chain, Link, Name, base_of, is_watched
from ppl.compiler import require_state_room
from ppl.engines._replay import replay
from ppl.engines._tasks.live_state import TaskLiveState
from ppl.engines._tasks.sizes import size_of_step
from ppl.errors import ModelError
from ppl.modeling import (
    Choices,
    Model,
    ModelTask,
    Offers,
    Retraced,
    choices_of,
    current,
    describe_location,
    label,
    loop_positions,
    suspended_line,
    take_step,
    watching_global_generators,
)
from ppl.numerics import Array
from ppl.ode import SolverFailure, count_failures
from ppl.particles import (
    Generation,
    Past,
    Population,
    SiteColumn,
    Slots,
    Snapshot,
    Step,
    TracedPaths,
    columns_of,
)
from ppl.tasks import consume_each

NAN_FOR_SOME = (
    "the observed value is NaN for only some particles, so it is not missing data; check how it is "
    "computed"
)

# In a larger population, one particle goes first now and then, to show whether all will fit.
_MOST_UNCHECKED = 64
_PLUGINS = operator.attrgetter("plugins")


class TaskPopulation(Population):
    # The log prior and the log correction of each particle so far.
    _totals: tuple[Array, Array]

    def __init__(
        self,
        model: Model[Any],
        count: Callable[[int], object],
        originals: Sequence[ModelTask],
        key: int,
        step: int,
    ) -> None:
        """Its particles are copies of the `originals`. `count` is told of each step's size."""
        self._model, self._count, self._key, self._step = model, count, key, step
        self._offers: Offers | None = None
        self._slots: Slots | None = None
        self._is_part = False
        self._tasks: list[ModelTask] = []
        self._earlier_draws: list[Link] = []
        with collector_paused():
            self.assign([task.copy() for task in originals])

    def __len__(self) -> int:
        return len(self._tasks)

    def advance(
        self, watch: Collection[str] = (), describes: bool = False, forgives: bool = False
    ) -> Step:
        self._count(len(self))
        self._earlier_draws = [run.draws for run in self._runs] if self._offers else []
        starts = [run.trace for run in self._runs] if watch else []
        were_running, (prior, correction) = self._running, self._totals
        errors, failed = dict[int, Exception](), list[int]()
        try:
            writes = self._runs[0].common.watching_writes(self._model, len(self))
            with collector_paused(), self._watching(), writes:
                increments = self._step_all(errors if forgives else None, failed)
            self._check_missing()
            observed = bool(self._running.any())
            if not observed and were_running.any() and not self._is_part:
                self._runs[0].common.close(max(run.missing for run in self._runs))
        except BaseException:
            self.close()
            raise
        self._step += observed
        self._totals = self._read_totals()
        gains = _gain(prior, self._totals[0]), increments, _gain(correction, self._totals[1])
        watched = self._newest(starts, watch) if watch else {}
        count_failures(len(failed))
        return Step(
            *gains, observed, watched, self.choices() if describes else None, errors, failed
        )

    def steer(
        self, offers: Offers | None, slots: Slots | None = None, key: int | None = None
    ) -> None:
        self._offers, self._slots, self._key = offers, slots, self._key if key is None else key
        self.assign(self._tasks)

    def resample(self, ancestors: Slots) -> None:
        unused: list[ModelTask | None] = list(self._tasks)
        children = []
        with collector_paused():
            for ancestor in ancestors.tolist():
                # The first child of each particle is that particle itself.
                children.append(unused[ancestor] or self._tasks[ancestor].copy())
                unused[ancestor] = None
            _close_deep(filter(None, unused))
            del unused
            if len(children) != len(self):
                self._slots = None
            self.assign(children)

    def take(self, slots: Slots | None = None) -> Self:
        chosen = self._tasks if slots is None else [self._tasks[slot] for slot in slots]
        twin = type(self)(self._model, self._count, chosen, self._key, self._step)
        twin._is_part = self._is_part or slots is not None
        if self._offers or self._slots is not None:
            twin.steer(self._offers, self._slots if len(twin) == len(self) else None)
        return twin

    def put(self, slots: Slots, source: Self) -> None:
        if source._step != self._step and source._running.any():
            raise ValueError(f"cannot mix particles at steps {source._step} and {self._step}")
        tasks = list(self._tasks)
        for slot, task in zip(slots, source._tasks, strict=True):
            tasks[slot].close()
            tasks[slot] = task.copy()
        self.assign(tasks)

    @property
    def live(self) -> TaskLiveState:
        return TaskLiveState(self._runs, self._running, self._step, self._earlier_draws)

    def paths(self) -> TracedPaths:
        with collector_paused():
            return TracedPaths(self._runs)

    def snapshot(self) -> Snapshot:
        traces, steps = [run.trace for run in self._runs], self._step + (not self._running.any())
        with np.errstate(all="ignore"):
            totals = self._totals[0] + [run.log_likelihood for run in self._runs], self._totals[1]
        # With a stream it is restored at every wait, which must not take longer each time.
        twin = None if current.fed is None else self.take()
        steering = self._offers, self._slots, self._key
        return Snapshot(lambda _: Past.of_traces(traces, steps, *totals), twin, steering)

    def close(self) -> None:
        for task in self._tasks:
            # One that fails to unwind must not hide the first error, or keep the rest suspended.
            with contextlib.suppress(Exception):
                task.close()

    def __del__(self) -> None:
        _close_deep(self._tasks)

    def replay(self, past: Past) -> None:
        """These must be the first generation, before its first step. Raises `Misfit`."""
        self._is_part = True
        replay(self, past, self._supply)
        self._is_part = False
        if (totals := past.log_correction) is not None and totals.any():
            for task, total in zip(self._tasks, totals.tolist(), strict=True):
                task._edit(_set_correction, total)
            self.assign(self._tasks)

    def choices(self) -> Choices:
        """The draws that were made while the offers described."""
        return choices_of([Chain(run.draws).rows() for run in self._runs])

    def _newest(self, starts: list[Link], watch: Collection[str]) -> dict[Name, SiteColumn]:
        rows = []
        for run, start in zip(self._runs, starts, strict=True):
            row, link = [], run.trace
            while link is not start:
                if is_watched(base_of(link[1]), watch):
                    row.append(link[1:3])
                link = link[0]
            rows.append(row[::-1])
        return columns_of(rows)

    def _supply(self, generation: Generation) -> None:
        """The particles take its draws as their own. Of two under one name, the first counts."""
        if generation.offers is not self._offers:
            self.steer(generation.offers)
        by_slot: defaultdict[int, dict[Name, Any]] = defaultdict(dict)
        for series in generation.draws:
            for name, (slots, values) in series.by_name():
                own = values.tolist() if values.ndim == 1 else values
                for slot, value in zip(slots.tolist(), own, strict=True):
                    by_slot[slot].setdefault(name, value)
        for slot, (task, run) in enumerate(zip(self._tasks, self._runs, strict=True)):
            if task._stack is not None and (slot in by_slot or run.given is not None):
                task._give(Retraced(by_slot[slot]) if slot in by_slot else None)

    def assign(self, tasks: list[ModelTask]) -> None:
        """One to each slot."""
        self._tasks, self._runs = tasks, [task._attachment for task in tasks]
        key, offers = self._key, self._offers
        slots = range(len(tasks)) if self._slots is None else self._slots.tolist()
        for slot, task in zip(slots, tasks, strict=True):
            run = task._attachment
            if task._stack is not None and (run.rng.slot != slot or run.rng.key != key):
                task._move(key, slot)
            if task._stack is not None and run.offers is not offers:
                task._offer(offers)
        self._running = np.array([task._stack is not None for task in tasks])
        self._totals = self._read_totals()
        self._shortcut = None if any(map(_PLUGINS, self._runs)) else take_step

    def _read_totals(self) -> tuple[Array, Array]:
        guided = bool(self._runs) and self._runs[0].common.has_corrections
        corrections = [run.log_correction for run in self._runs] if guided else np.zeros(len(self))
        priors = [run.log_prior for run in self._runs]
        return np.fromiter(priors, float, len(priors)), np.asarray(corrections)

    def _step_all(self, errors: dict[int, Exception] | None, failed: list[int]) -> Array:
        """The increments of the log likelihood. It also notes which particles are still running."""

        def forgive(task: ModelTask, error: Exception) -> None:
            run = task._attachment
            if isinstance(error, SolverFailure) and not run.is_ruled_out:
                run.fail(error.with_traceback(None))
                failed.append(self._tasks.index(task))
            elif not run.is_ruled_out:  # Or else `factor(-inf)` has guarded the code after it.
                if errors is None:
                    raise error
                errors[self._tasks.index(task)] = error
            run.body = None

        tasks, step, under_way = self._tasks, self._step, math.nan
        if (first := self._first_to_go()) is not None:
            self._go_first(first, lambda: consume_each([self._tasks[first]], forgive))
            tasks = tasks[:first] + tasks[first + 1 :]
        while True:
            reached = consume_each(tasks, forgive, self._shortcut)
            if len(reached) == len(self):  # All have taken a plain step.
                return np.fromiter(reached, float, len(reached))
            reached = [run.increment if run.rng.step > step else under_way for run in self._runs]
            increments = np.array(reached, float)
            behind = np.flatnonzero(self._running & np.isnan(increments)).tolist()
            # A value that a hook or the model produced by itself is passed over.
            tasks = [self._tasks[slot] for slot in behind if not self._tasks[slot].done]
            if not tasks:
                break
        self._running = ~np.isnan(increments)
        increments[~self._running] = 0.0
        increments[behind] = [self._runs[slot].increment for slot in behind]
        return increments

    def _first_to_go(self) -> int | None:
        """The slot of a particle that takes this step before the others, to show what it brings."""
        return None if self._step & (self._step - 1) or len(self) <= _MOST_UNCHECKED else 0

    def _go_first(self, slot: int, take_step: Callable[[], object]) -> None:
        start = self._runs[slot].trace
        take_step()
        if not self._step & (self._step - 1):
            require_state_room(len(self), sum(size_of_step(self._runs[slot], start)))

    def _watching(self) -> contextlib.AbstractContextManager[None]:
        """Reading the global generators costs as much as ten particles, so most steps skip it."""
        if self._step & (self._step - 1) or (self._offers and self._offers.offers):
            return contextlib.nullcontext()
        return watching_global_generators(self._model._warn_of_draws)

    def _check_missing(self) -> None:
        """Data are missing for everyone. A NaN that only some have, at one place, was computed."""
        if self._step not in self._runs[0].common.steps_with_nan:
            return
        counts: dict[object, int] = {}
        for task, run in zip(self._tasks, self._runs, strict=True):
            step, count = run.nans
            count = count if step == self._step else 0
            if (task._stack is not None or run.route) and count >= 0 and not run.is_ruled_out:
                line = suspended_line(run)
                if counts.setdefault((line, loop_positions(run), run.route), count) != count:
                    site = label(run.last_name, run.last_family)
                    place = describe_location(self._step, site, *line)
                    raise ModelError(
                        NAN_FOR_SOME + place + ", or earlier in that step" * bool(run.route)
                    )


def _set_correction(task: ModelTask, total: float) -> None:
    task._attachment.log_correction, task._attachment.common.has_corrections = total, True


def _gain(before: Array, after: Array) -> Array:
    return np.subtract(after, before, out=np.zeros(len(after)), where=np.isfinite(before))


def _close_deep(tasks: Iterable[ModelTask]) -> None:
    """A task that has taken over the shared greenlet is held by it, and is never collected."""
    for task in tasks:
        if task._worker is not None:
            task.__del__()
