"""The tasks of `history=False`, whose memory does not grow with their steps."""

import functools
from typing import Any

from ppl.engines._tasks.population import TaskPopulation
from ppl.engines._tasks.present import latest_links, present_of
from ppl.modeling import ModelTask
from ppl.particles import Snapshot, Step, TracedPaths
from ppl.results import LatestPaths

_STEPS_BETWEEN_CUTS = 32


class ForgetfulTasks(TaskPopulation):
    def advance(self, *args: Any, **options: Any) -> Step:
        step = super().advance(*args, **options)
        if self._step % _STEPS_BETWEEN_CUTS == 0:
            for task in self._tasks:
                task._edit(_cut_trace, None)
            self._runs[0].common.steps_with_nan.clear()
        return step

    def paths(self) -> LatestPaths:  # type: ignore[override]
        whole = super().paths()
        return LatestPaths(functools.partial(_with_traces_cut, whole), whole.pseudo)

    def snapshot(self) -> Snapshot:
        twin = self.take()
        return Snapshot(functools.partial(present_of, twin._runs, self._step), twin)


def _cut_trace(task: ModelTask, _: None) -> None:
    task._attachment.trace = _cut(task._attachment.trace)


def _cut(trace: Any) -> Any:
    kept = None
    for link in latest_links(trace):
        kept = (kept, *link[1:])
    return kept


def _with_traces_cut(paths: TracedPaths) -> TracedPaths:
    for run in paths._runs:
        run.trace = _cut(run.trace)
    return paths
