"""The task engine: a population whose particles are model tasks."""

import contextlib
import functools
import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators._chain import Chain, Link, links
from ppl.accumulators._likelihood import reads_total
from ppl.accumulators._names import Name, base_of
from ppl.accumulators._plugins import Plugins
from ppl.engines._collector import collector_paused
from ppl.engines._regrowth import regrow
from ppl.errors import ModelError
from ppl.modeling import Model, ModelTask
from ppl.modeling._choices import Choices, choices_of
from ppl.modeling._frozen import attributes_of
from ppl.modeling._given import Retraced
from ppl.modeling._ledger import Ledger, Purpose
from ppl.modeling._location import describe_place, label, loop_positions, suspended_line
from ppl.modeling._offers import Offers
from ppl.modeling._randomness import watching_global_generators
from ppl.modeling._run import Run
from ppl.modeling._stream import current
from ppl.numerics import Array
from ppl.particles._past import Genealogy, lanes_and_values
from ppl.particles._paths import Column, Slots, TracedPaths, columns_of
from ppl.particles._population import Step
from ppl.particles._weights import Weights
from ppl.storage._values import Codec
from ppl.tasks._compare import differing_variables, same_state
from ppl.tasks._sweep import sweep

NAN_FOR_SOME = (
    "the observed value is NaN for only some particles, so it is not missing data; check how it is "
    "computed"
)


class TaskPopulation:
    """See `Population` for the meaning of each method."""

    engine = "tasks"
    # The log prior and the log correction of each particle so far.
    _totals: tuple[Array, Array]

    def __init__(
        self,
        model: Model[Any],
        first: ModelTask,
        originals: Sequence[ModelTask] | int,
        key: int,
        step: int = 0,
    ) -> None:
        """Its particles are copies of the `originals`, or so many of the unstarted `first`."""
        self._model, self._first, self._key, self._step = model, first, key, step
        originals = [first] * originals if isinstance(originals, int) else originals
        self.offers: Offers | None = None
        self._slots: Slots | None = None
        # If there is a dict, each particle's error goes there, and that particle just ends.
        self.errors: dict[int, Exception] | None = None
        self._is_part = False
        self._tasks: list[ModelTask] = []
        with collector_paused():
            self._seat([task.copy() for task in originals])

    def __len__(self) -> int:
        return len(self._tasks)

    def steer(self, offers: Offers | None, slots: Slots | None = None) -> None:
        self.offers, self._slots = offers, slots
        self._seat(self._tasks)

    def retrace(self, draws: Mapping[Name, Column]) -> None:
        """From now on, the slots of each column take its values as if they had drawn them."""
        by_slot: defaultdict[int, dict[Name, Any]] = defaultdict(dict)
        for name, column in draws.items():
            for slot, value in lanes_and_values(column):
                by_slot[slot][name] = value
        for slot, (task, run) in enumerate(zip(self._tasks, self._runs, strict=True)):
            if task._stack is not None and (slot in by_slot or run.given is not None):
                task._give(Retraced(by_slot[slot]) if slot in by_slot else None)

    def regrow(self, genealogy: Genealogy) -> None:
        """These must be the first generation, before its first step. Raises `Misfit`."""
        self._is_part = True
        regrow(
            self, genealogy, lambda generation: self.retrace(generation.draws if generation else {})
        )
        self._is_part = False
        if (totals := genealogy.log_correction) is not None and totals.any():
            for task, total in zip(self._tasks, totals.tolist(), strict=True):
                task._edit(_set_correction, total)
            self._seat(self._tasks)

    def advance(self, watch: Collection[str] = ()) -> Step:
        self._last_draws = [run.draws for run in self._runs] if self.offers else []
        starts = [run.trace for run in self._runs] if watch else []
        were_running, (prior, correction) = self._running, self._totals
        try:
            with collector_paused(), self._watching():
                increments = self._sweep()
            self._check_missing()
            observed = bool(self._running.any())
            if not observed and were_running.any() and not self._is_part:
                self._runs[0].ledger.close(max(run.missing for run in self._runs))
        except BaseException:
            self.close()
            raise
        self._step += observed
        self._totals = self._read_totals()
        gains = _gain(prior, self._totals[0]), increments, _gain(correction, self._totals[1])
        return Step(*gains, observed, self._newest(starts, watch) if watch else {})

    def advance_describing(self) -> tuple[Step, Choices]:
        return self.advance(), self.choices()

    def advance_forgiving(self) -> tuple[Step, dict[int, Exception]]:
        self.errors = errors = dict[int, Exception]()
        step, self.errors = self.advance(), None
        return step, errors

    def leap(self, weights: Weights, least_ess: float, most_steps: int, key: int | None) -> None:
        """Tasks have no quicker way."""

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
            self._seat(children)

    def take(self, slots: Slots | None = None) -> Self:
        chosen = self._tasks if slots is None else [self._tasks[slot] for slot in slots]
        twin = type(self)(self._model, self._first, chosen, self._key, self._step)
        twin._is_part = self._is_part or slots is not None
        if self.offers or self._slots is not None:
            twin.steer(self.offers, self._slots if len(twin) == len(self) else None)
        return twin

    def put(self, slots: Slots, source: Self) -> None:
        if source._step != self._step and source._running.any():
            raise ValueError(f"cannot mix particles at steps {source._step} and {self._step}")
        tasks = list(self._tasks)
        for slot, task in zip(slots, source._tasks, strict=True):
            tasks[slot].close()
            tasks[slot] = task.copy()
        self._seat(tasks)

    def forget(self, recall: Callable[[], Self]) -> None:
        """Tasks share their past, and a line that dies out frees its own."""

    def same_state(self, other: Self, peers: Slots | None = None) -> NDArray[np.bool_]:
        others = other._runs if peers is None else [other._runs[slot] for slot in peers]
        pairs = zip(map(_live_state, self._runs), map(_live_state, others), strict=True)
        return np.array([same_state(*pair, when_unsure=False) for pair in pairs], np.bool_)

    def signatures(self) -> NDArray[Any]:
        signatures = np.empty(len(self), object)
        for slot, (run, start) in enumerate(zip(self._runs, self._last_draws, strict=True)):
            newest = itertools.takewhile(
                functools.partial(operator.is_not, start), links(run.draws)
            )
            signatures[slot] = frozenset(link[1:3] for link in newest)
        return signatures

    def differences(self) -> list[str]:
        first, names = self._runs[0], set[str]()
        for run in self._runs[1:]:
            names.update(differing_variables(first.body, run.body))
            if not same_state(_live_state(first)[2], _live_state(run)[2], when_unsure=False):
                names.add(type(run.likelihood_plugin).__name__)
        return sorted(names)

    def choices(self) -> Choices:
        """The draws that were made while the offers described."""
        return choices_of([Chain(run.draws).rows() for run in self._runs])

    def _newest(self, starts: list[Link], watch: Collection[str]) -> dict[Name, Column]:
        rows = []
        for run, start in zip(self._runs, starts, strict=True):
            row, link = [], run.trace
            while link is not start:
                if base_of(link[1]) in watch:
                    row.append(link[1:3])
                link = link[0]
            rows.append(row)
        return columns_of(rows)

    def paths(self) -> TracedPaths:
        with collector_paused():
            return TracedPaths(self._runs)

    def items_read(self) -> tuple[int, int] | None:
        counts = [run.items_read for run in itertools.compress(self._runs, self._running)]
        return (min(counts), max(counts)) if counts else None

    def rekey(self, key: int) -> None:
        self._key = key
        self._seat(self._tasks)

    def bookmark(self) -> Callable[[], "TaskPopulation"]:
        model, first, key, genealogy = self._model, self._first, self._key, self._recorded()
        if current.fed is not None:  # It is used at every wait, and must not take longer each time.
            return self.take().take

        def recall() -> TaskPopulation:
            past = genealogy()
            tasks = TaskPopulation(model, first, past.generations[0].size, key)
            tasks.regrow(past)
            return tasks

        return recall

    def document(self, codec: Codec) -> dict[str, Any]:
        return self._recorded()().document(codec)

    def cargo(self) -> Genealogy:
        return self._recorded()()

    def describe_step(self) -> str:
        run = next((run for run in self._runs if run.body is not None), None)
        if run is None:
            return describe_place(self._step, None, "", 0)
        return describe_place(
            self._step - 1, label(run.last_name, run.last_family), *suspended_line(run)
        )

    def close(self) -> None:
        for task in self._tasks:
            # One that fails to unwind must not hide the first error, or keep the rest suspended.
            with contextlib.suppress(Exception):
                task.close()

    def __del__(self) -> None:
        _close_deep(self._tasks)

    def _recorded(self) -> Callable[[], Genealogy]:
        traces, steps = [run.trace for run in self._runs], self._step + (not self._running.any())
        with np.errstate(all="ignore"):
            log_joint = self._totals[0] + [run.log_likelihood for run in self._runs]
        return functools.partial(Genealogy.of_traces, traces, steps, log_joint, self._totals[1])

    def _seat(self, tasks: list[ModelTask]) -> None:
        self._tasks, self._runs = tasks, [task._attachment for task in tasks]
        # More than one after `put`.
        self._ledgers = {run.ledger for run in self._runs}
        key, offers = self._key, self.offers
        slots = range(len(tasks)) if self._slots is None else self._slots.tolist()
        for slot, task in zip(slots, tasks, strict=True):
            run = task._attachment
            if task._stack is not None and (run.rng.slot != slot or run.rng.key != key):
                task._move(key, slot)
            if task._stack is not None and run.offers is not offers:
                task._offer(offers)
        self._running = np.array([task._stack is not None for task in tasks])
        self._totals = self._read_totals()

    def _read_totals(self) -> tuple[Array, Array]:
        guided = any(ledger.has_corrections for ledger in self._ledgers)
        corrections = [run.log_correction for run in self._runs] if guided else np.zeros(len(self))
        return np.array([run.log_prior for run in self._runs], float), np.asarray(corrections)

    def _sweep(self) -> Array:
        """The increments of the log likelihood. It also notes which particles are still running."""
        tasks, step, under_way = self._tasks, self._step, math.nan
        while tasks:
            sweep(tasks, self._forgive)
            reached = [run.increment if run.rng.step > step else under_way for run in self._runs]
            increments = np.array(reached, float)
            behind = np.flatnonzero(self._running & np.isnan(increments)).tolist()
            # A value that a hook or the model produced by itself is passed over.
            tasks = [self._tasks[slot] for slot in behind if not self._tasks[slot].done]
        self._running = ~np.isnan(increments)
        increments[~self._running] = 0.0
        increments[behind] = [self._runs[slot].increment for slot in behind]
        return increments

    def _forgive(self, task: ModelTask, error: Exception) -> None:
        """A particle of weight zero, so that `factor(-inf)` can guard the code after it."""
        run = task._attachment
        if not run.is_ruled_out:
            if self.errors is None:
                raise error
            self.errors[self._tasks.index(task)] = error
        run.body, run.increment = None, 0.0

    def _watching(self) -> contextlib.AbstractContextManager[None]:
        """Reading the global generators costs as much as ten particles, so most steps skip it."""
        if self._step & (self._step - 1) or (self.offers and self.offers.offers):
            return contextlib.nullcontext()
        return watching_global_generators(self._model._warn_of_draws)

    def _check_missing(self) -> None:
        """Data are missing for everyone. A NaN that only some have, at one place, was computed."""
        if not any(self._step in ledger.steps_with_nan for ledger in self._ledgers):
            return
        counts: dict[object, int] = {}
        for task, run in zip(self._tasks, self._runs, strict=True):
            step, count = run.nans
            count = count if step == self._step else 0
            if task._stack is not None and count >= 0 and not run.is_ruled_out:
                line = suspended_line(run)
                if counts.setdefault((line, loop_positions(run)), count) != count:
                    site = label(run.last_name, run.last_family)
                    raise ModelError(NAN_FOR_SOME + describe_place(self._step, site, *line))


def first_task(model: Model[Any], plugins: Plugins, ledger: Ledger) -> ModelTask:
    """A particle that has not started, to make copies of."""
    task = model._start(Purpose.PARTICLE, 0, plugins)
    task._attachment.ledger = ledger
    return task


def _set_correction(task: ModelTask, total: float) -> None:
    task._attachment.log_correction, task._attachment.ledger.has_corrections = total, True


def _gain(before: Array, after: Array) -> Array:
    return np.subtract(after, before, out=np.zeros(len(after)), where=np.isfinite(before))


def _live_state(run: Run) -> tuple[Any, ...]:
    plugin = run.likelihood_plugin
    scoring = None if plugin is None else attributes_of(plugin)
    if plugin is not None and scoring and not reads_total(plugin):
        scoring.pop("total", None)
    return run.body, run.reply, scoring


def _close_deep(tasks: Iterable[ModelTask]) -> None:
    """A task that has taken over a sweep's greenlet is held by it, and is never collected."""
    for task in tasks:
        if task._worker is not None:
            task.__del__()
