"""The populations of `history=False`, whose memory does not grow with their steps."""

import functools
from collections.abc import Callable, Collection
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators import LogLikelihood
from ppl.accumulators._likelihood import LogPrior
from ppl.accumulators._names import Name, base_of, near_names
from ppl.compiler._compiled import CompiledModel, State
from ppl.engines._compiled.population import CompiledPopulation
from ppl.engines._compiled.present import Reader, Writer
from ppl.engines._tasks.population import NAN_FOR_SOME, TaskPopulation, first_task
from ppl.engines._tasks.present import latest_links, present_of, tasks_of
from ppl.errors import ModelError
from ppl.modeling import ModelTask
from ppl.modeling._inventory import Inventory
from ppl.numerics import Array
from ppl.particles._ancestry import Lineage
from ppl.particles._paths import Column, Slots, TracedPaths, as_array, joined
from ppl.particles._population import Step
from ppl.results._latest_paths import LatestPaths
from ppl.storage._present import Last, Present
from ppl.storage._values import Codec, values_of

_STEPS_BETWEEN_CUTS = 32


class ForgetfulTasks(TaskPopulation):
    def advance(self, watch: Collection[str] = ()) -> Step:
        step = super().advance(watch)
        if self._step % _STEPS_BETWEEN_CUTS == 0:
            for task in self._tasks:
                task._edit(_cut_trace, None)
            self._runs[0].ledger.steps_with_nan.clear()
        return step

    def paths(self) -> LatestPaths:  # type: ignore[override]
        whole = super().paths()
        return LatestPaths(functools.partial(_with_traces_cut, whole), whole.has_pseudo_likelihood)

    def bookmark(self) -> Callable[[], Self]:
        return self.take().take

    def document(self, codec: Codec) -> dict[str, Any]:
        return present_of(self._runs, self._step, codec).document()

    def resume(self, present: Present, codec: Codec) -> None:
        self._step = present.step
        self._seat(tasks_of(present, self._first, codec))


class ForgetfulCompiled(CompiledPopulation):
    def paths(self) -> LatestPaths:  # type: ignore[override]
        compiled = self._compiled
        read = functools.partial(_CompiledSites, compiled, self._state)
        return LatestPaths(read, compiled.ledger.has_pseudo_likelihood)

    def document(self, codec: Codec) -> dict[str, Any]:
        step = self._lineage.end - self._is_over
        return Reader(self._compiled, self._state, codec).present(step).document()

    def resume(self, present: Present, codec: Codec) -> None:
        """Raises `Misfit`."""
        self._state = Writer(self._compiled, present.size, codec).state_of(present)
        self._is_over = not self._running().any()
        self._lineage = Lineage.begin(present.size, self._key, present.step + self._is_over)

    def as_tasks(self) -> TaskPopulation:
        compiled, step = self._compiled, self._lineage.end
        first = first_task(compiled.model, self._plugins, compiled.ledger)
        tasks = ForgetfulTasks(compiled.model, first, 0 if step else len(self), self._key)
        if step:
            codec = Codec(Inventory(compiled.model), keeps_objects=True)
            tasks.resume(Reader(compiled, self._state, codec).present(step - self._is_over), codec)
        tasks.steer(self._offers, self._slots)
        return tasks

    def _branch(self, parents: Slots | None) -> None:
        self._lineage = Lineage.begin(len(self), self._key, self._lineage.end)

    def _refuse_nans(self, pair: Slots) -> None:
        raise ModelError(NAN_FOR_SOME + self.take(pair).describe_step())

    def _check_at_end(self) -> None:
        compiled = self._compiled
        if not all(compiled.ledger.claims_used.values()):
            for name in self.paths().names():
                compiled.ledger.names[name]  # For the hint in the error about an unused name.
        compiled.ledger.close(int(self._read(compiled.program.tallies.missing).max()))


class _CompiledSites:
    """See `Paths` for the meaning of each method."""

    def __init__(self, compiled: CompiledModel, state: State) -> None:
        codec = Codec(Inventory(compiled.model), keeps_objects=True)
        reader, ledger = Reader(compiled, state, codec), compiled.ledger
        tallies = reader.tallies()
        self.observations = int(tallies["scored"].max())
        self.pinned, self.has_pseudo_likelihood = ledger.pinned(), ledger.has_pseudo_likelihood
        self._totals = {name: tallies[name] for name in (LogPrior.name, LogLikelihood.name)}
        self._totals |= {plugin.name: tallies[LogLikelihood.name] for plugin in compiled.plugins}
        self._columns: dict[Name, list[Column]] = {}
        self._returned: list[Any] = [None] * len(state)
        for last in reader.latest():
            if last.name is not None:
                self._add(last.name, last, codec)
                continue
            values = codec.column(last.value, len(last.rows), {})
            for slot, value in zip(last.rows.tolist(), values, strict=True):
                self._returned[slot] = value

    def names(self, base: str | None = None) -> Collection[Name]:
        return [name for name in self._columns if base in (None, base_of(name))]

    def column(self, name: Name) -> Column:
        return joined(self._columns[name])

    def weighted(self, name: Name, weights: Array) -> tuple[Column, Array]:
        return self.column(name), weights

    def ancestors(self, name: Name, weights: Array) -> float:
        return np.inf

    def returned(self) -> NDArray[Any]:
        return as_array(self._returned)

    def accumulated(self, name: str) -> NDArray[Any]:
        if name not in self._totals:
            raise KeyError(f"there is no accumulator {name!r}{near_names(name, self._totals)}")
        return np.array(self._totals[name])

    def _add(self, base: str, last: Last, codec: Codec) -> None:
        node, size = last.value, len(last.rows)
        is_leaf = isinstance(node, dict) and "values" in node
        values = values_of(node, size) if is_leaf else as_array(codec.column(node, size, {}))
        is_alike = (last.indices == last.indices[0]).all()
        for index in last.indices[:1] if is_alike else np.unique(last.indices, axis=0):
            own = (last.indices == index).all(axis=1)
            name: Any = (base, *index.tolist()) if len(index) else base
            self._columns.setdefault(name, []).append(Column(last.rows[own], values[own]))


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
