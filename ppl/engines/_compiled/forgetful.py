"""The compiled particles of `history=False`, whose memory does not grow with their steps."""

import functools
from collections.abc import Collection
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators import LogLikelihood, LogPrior, Name, base_of, decoded, near_names
from ppl.compiler import CompiledModel, ParticleState
from ppl.engines._compiled.population import CompiledPopulation
from ppl.engines._compiled.present import Reader, Writer
from ppl.engines._engine import BeyondCompiledCode
from ppl.engines._tasks.population import NAN_FOR_SOME, TaskPopulation
from ppl.errors import ModelError
from ppl.particles import (
    Ancestry,
    LatestPaths,
    LiveState,
    Paths,
    SiteColumn,
    Slots,
    Step,
    as_array,
    joined,
)
from ppl.storage import Codec, Last, Misfit, Present, values_of


class ForgetfulCompiled(CompiledPopulation):
    # The particles before the last step, if that took weight from some: only it can tell why.
    _before: "ForgetfulCompiled | None" = None
    # Those before the step in which they ended, for a forecast to go on from.
    _before_end: "ForgetfulCompiled | None" = None

    def advance(self, *args: Any, **options: Any) -> Step:
        self._before = None
        before, step = self.take(), super().advance(*args, **options)
        self._before = before if step.log_weight.min() == -np.inf else None
        if self._is_over and not before._is_over:
            self._before_end = before
        return step

    def paths(self) -> Paths:
        compiled, codec = self._compiled, self._tasks.setup.codec()
        read = functools.partial(_LatestSites, compiled, self._state, codec)
        present = self._before_end if self._is_over else self.take()
        return LatestPaths(read, compiled.common.pseudo, present)

    def load(self, saved: Present, codec: Codec) -> None:
        self._state = Writer(self._compiled, saved.size, codec).state_of(saved)
        self._is_over = not self.live.is_running().any()
        self._ancestry = Ancestry.begin(saved.size, self._key, saved.step + self._is_over)

    def as_tasks(self) -> TaskPopulation:
        if self._ancestry.end:
            codec = self._tasks.setup.codec()
            tasks = self._tasks.load(self._portable(codec), self._key, codec, self._is_watched)
        else:
            tasks = self._tasks.start(len(self), self._key, self._is_watched)
        tasks.steer(self._offers, self._slots)
        return tasks

    def __reduce__(self) -> NoReturn:
        raise TypeError("compiled particles with history=False cannot be pickled; use `save`")

    def _portable(self, codec: Codec) -> Present:
        step = self._ancestry.end - self._is_over
        return Reader(self._compiled, self._state, codec).present(step)

    def _state_under(self, compiled: CompiledModel) -> ParticleState:
        if not self._ancestry.end:
            return compiled.start(len(self))
        codec = self._tasks.setup.codec()
        try:
            return Writer(compiled, len(self), codec).state_of(self._portable(codec))
        except Misfit as misfit:
            raise BeyondCompiledCode(
                f"a call into Python gives a new kind of result: {misfit}"
            ) from None

    def _branch(self, parents: Slots | None) -> None:
        self._ancestry = Ancestry.begin(len(self), self._key, self._ancestry.end)
        self._before = None

    def _refuse_nans(self, pair: Slots) -> None:
        raise ModelError(NAN_FOR_SOME + self.live.describe_step(int(pair[0])))

    def _live_on_tasks(self, slots: Slots | None) -> LiveState:
        if self._before is None or slots is None:
            return super()._live_on_tasks(slots)
        tasks = self._before.take(slots).as_tasks()
        tasks.steer(self._offers, slots if self._slots is None else self._slots[slots])
        tasks.advance()
        return tasks.live

    def _names_to_check(self, has_unused: bool) -> Collection[Name]:
        return self.paths().names() if has_unused else ()


class _LatestSites:
    """What `LatestPaths` reads."""

    def __init__(self, compiled: CompiledModel, state: ParticleState, codec: Codec) -> None:
        reader, common = Reader(compiled, state, codec), compiled.common
        tallies = reader.tallies()
        self.observations = int(tallies["scored"].max())
        self.pinned, self.pseudo = common.pinned(), common.pseudo
        self._totals = {name: tallies[name] for name in (LogPrior.name, LogLikelihood.name)}
        self._totals |= {plugin.name: tallies[LogLikelihood.name] for plugin in compiled.plugins}
        self._columns: dict[Name, list[SiteColumn]] = {}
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

    def column(self, name: Name) -> SiteColumn:
        return joined(self._columns[name])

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
            name = decoded(base, index.tolist())
            self._columns.setdefault(name, []).append(SiteColumn(last.rows[own], values[own]))
