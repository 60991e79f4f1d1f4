"""The tasks of `history=False`, whose memory does not grow with their steps."""

import functools
from collections.abc import Callable
from typing import Any, Self

from ppl.engines._tasks.population import TaskPopulation
from ppl.engines._tasks.present import latest_links, present_of
from ppl.modeling import ModelTask
from ppl.particles import LatestPaths, Slots, Snapshot, Step, TracedPaths

_STEPS_BETWEEN_CUTS = 32


class ForgetfulTasks(TaskPopulation):
    # The particles before the step in which they ended, for a forecast to go on from.
    _before_end: "ForgetfulTasks | None" = None

    def advance(self, *args: Any, **options: Any) -> Step:
        step = super().advance(*args, **options)
        if self._step % _STEPS_BETWEEN_CUTS == 0:
            for task in self._tasks:
                task._edit(_cut_trace, None)
            self._runs[0].common.steps_with_nan.clear()
        return step

    def paths(self) -> LatestPaths:  # type: ignore[override]
        whole = super().paths()
        present = self.take() if self._running.any() else self._before_end
        return LatestPaths(functools.partial(_with_traces_cut, whole), whole.pseudo, present)

    def snapshot(self) -> Snapshot:
        twin = self.take()
        return Snapshot(functools.partial(present_of, twin._runs, self._step), twin)

    def take(self, slots: Slots | None = None) -> Self:
        (twin := super().take(slots))._before_end = self._before_end
        return twin

    def _first_to_go(self) -> int | None:
        return int(self._running.argmax()) if self._running.any() and not self._is_part else None

    def _go_first(self, slot: int, take_step: Callable[[], object]) -> None:
        """The others need a copy only if this one ends."""
        with self._tasks[slot].copy() as before:
            super()._go_first(slot, take_step)
            if self._runs[slot].body is None:
                tasks = [*self._tasks[:slot], before, *self._tasks[slot + 1 :]]
                self._before_end = type(self)(
                    self._model, self._count, tasks, self._key, self._step
                )


def _cut_trace(task: ModelTask, _: None) -> None:
    task._attachment.trace = _cut(task._attachment.trace)


def _cut(trace: Any) -> Any:
    kept = None
    for link in latest_links(trace):
        kept = (kept, *link[1:])
    return kept


def _with_traces_cut(paths: TracedPaths) -> TracedPaths:
    for run in paths.runs:
        run.trace = _cut(run.trace)
    return paths
