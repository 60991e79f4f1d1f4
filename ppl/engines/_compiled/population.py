"""A population whose particles are the columns of one matrix."""

import contextlib
import functools
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from ppl.accumulators import Name, base_of, is_watched
from ppl.compiler import WAITING, CompiledModel, ParticleState, describe, error_for
from ppl.engines._compiled import leaps
from ppl.engines._compiled.live_state import CompiledLiveState
from ppl.engines._compiled.offer_table import offers_of, table_of
from ppl.engines._compiled.ordering import order_of
from ppl.engines._compiled.paths import CompiledPaths
from ppl.engines._compiled.renewal import renewing
from ppl.engines._compiled.runner import Fault
from ppl.engines._compiled.site_buffers import SiteBuffers, described_choices
from ppl.engines._compiled.tracing import Tracing, past_of, tasks_along
from ppl.engines._compiled.workspace import Workspace
from ppl.engines._engine import BeyondCompiledCode
from ppl.engines._replay import replay
from ppl.engines._tasks.engine import TaskEngine
from ppl.engines._tasks.population import TaskPopulation
from ppl.modeling import Choices, Offers, Waiting
from ppl.numerics import Array
from ppl.ode import count_failures
from ppl.particles import (
    Ancestry,
    BankLeap,
    Families,
    Leap,
    LiveState,
    Paths,
    Population,
    SiteColumn,
    Slots,
    Snapshot,
    Step,
    Weights,
    joined,
)
from ppl.storage import Codec

T = TypeVar("T")


def beyond_compiled_code(compiled: CompiledModel, fault: int) -> BeyondCompiledCode:
    problem, location = compiled.program.faults[fault]
    reason = f"it meets {problem}, which Python lets pass and compiled code cannot follow"
    return BeyondCompiledCode(describe(reason, location))


class Shipped(NamedTuple):
    """What a population is in another process, until an engine there restores it."""

    ancestry: Ancestry
    key: int
    steering: tuple[Offers | None, Slots | None]
    is_over: bool
    # It is of use only to the program with this checksum; the ancestry gives it to any.
    state: ParticleState | None
    checksum: int


class CompiledPopulation(Population):
    def __init__(
        self, workspace: Workspace, tasks: TaskEngine, size: int, key: int, is_watched: bool
    ) -> None:
        self._workspace, self._compiled, self._key = workspace, workspace.compiled, key
        self._tasks, self._is_watched = tasks, is_watched
        self._is_part = False
        self._state, self._ancestry = self._compiled.start(size), Ancestry.begin(size, key)
        # Whether all have finished, and whether they had before the last step too.
        self._is_over = self._is_idle = False
        self._offers: Offers | None = None
        self._slots: Slots | None = None

    @property
    def may_diverge(self) -> bool:  # type: ignore[override]
        return self._compiled.program.tallies.position in self._compiled.program.storage.state

    def __len__(self) -> int:
        return len(self._state)

    @renewing
    def advance(
        self, watch: Collection[str] = (), describes: bool = False, forgives: bool = False
    ) -> Step:
        if self._is_over:
            self._is_idle, (prior, likelihood, correction) = True, np.zeros((3, len(self)))
            return Step(prior, likelihood, correction, False, draws=Choices(len(self), {}))
        take_step = self._forgiving_step if forgives else self._take_step
        if describes:
            step = take_step(descriptions := self._workspace.descriptions)
            return step._replace(draws=described_choices([descriptions], len(self)))
        step = take_step(values := self._workspace.values(watch))
        if not watch:
            return step
        pieces: defaultdict[Name, list[SiteColumn]] = defaultdict(list)
        for series in values.series():
            is_wanted = is_watched(series.base, watch) and series.values is not None
            for name, column in series.by_name() if is_wanted else ():
                pieces[name].append(column)
        return step._replace(watched={name: joined(own) for name, own in pieces.items()})

    @renewing
    def leap(
        self,
        weights: Weights,
        least_ess: float,
        most_steps: int,
        key: int | None,
        families: Families | None = None,
    ) -> Leap | None:
        settings = weights, least_ess, most_steps, key, None, families
        return None if self._offers else self._leap(leaps.leap, *settings)

    def order(self) -> Slots | None:
        return order_of(self._compiled, self._state) if self._compiled.is_quasi else None

    @renewing
    def leap_bank(self, logs: Array, most_steps: int, key: int, step: int) -> BankLeap | None:
        return None if self._offers else self._leap(leaps.leap_bank, logs, most_steps, key, step)

    @renewing
    def coast(self, most_steps: int, totals: Array | None = None) -> int:
        offers = table_of(self._compiled, self._offers)
        return self._leap(leaps.coast, most_steps, offers, totals) or 0

    def _leap(self, leap: Callable[..., tuple[T, leaps.End] | None], *settings: Any) -> T | None:
        # The failures of a solver are counted step by step.
        if self._is_over or self._compiled.program.tallies.failure:
            return None
        start = leaps.Start(self._state, self._slots, self._key, first := self._ancestry.end)
        if (outcome := leap(self._workspace.runner, start, *settings)) is None:
            return None
        figures, (self._state, steps, resamplings) = outcome
        for taken, ancestors in resamplings:
            self._ancestry.end = first + taken
            self._branch(ancestors)
        self._ancestry.end = first + steps
        return figures

    def steer(
        self, offers: Offers | None, slots: Slots | None = None, key: int | None = None
    ) -> None:
        self._offers, self._slots, self._key = offers, slots, self._key if key is None else key
        self._branch(None)

    def resample(self, ancestors: Slots) -> None:
        if len(ancestors) != len(self):
            self._slots = None
        self._state = self._state.select(ancestors)
        self._branch(ancestors)

    def take(self, slots: Slots | None = None) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        twin._ancestry = self._ancestry.copy()
        if slots is not None:
            twin.resample(np.array(slots, np.int64))
            twin._is_part = True
        return twin

    def put(self, slots: Slots, source: Self) -> None:
        if source._compiled is not self._compiled:
            self._follow()
            (source := source.take())._follow()
        arrivals, end = source._ancestry.copy(), self._ancestry.end
        if source._is_over:  # Its particles would have waited.
            arrivals.end = max(arrivals.end, end)
        if arrivals.end != end:
            raise ValueError(f"cannot mix particles at steps {arrivals.end} and {end}")
        if source._compiled is not self._compiled or len(slots) != len(source):
            raise ValueError("put takes one particle of the same engine for each slot")
        chosen = np.arange(len(self))
        chosen[slots] = len(self) + np.arange(len(source))
        rows = np.hstack([self._state.gathered(), source._state.gathered()])
        heaps = {id(own): own for own in (*self._state.heaps, *source._state.heaps)}
        self._state = ParticleState(rows, self._state.cells, chosen, tuple(heaps.values()))
        arrivals.prune()
        self._ancestry = self._ancestry.beside(arrivals)
        self._branch(chosen)
        self._ancestry.prune()

    def forget(self, recall: Callable[[], Self]) -> None:
        self._ancestry = self._ancestry.forgotten(self._key, lambda: recall()._ancestry)

    @property
    def live(self) -> CompiledLiveState:
        return CompiledLiveState(self._compiled, self._state, self._is_idle, self._live_on_tasks)

    def paths(self) -> Paths:
        return CompiledPaths(self._compiled, self._tasks, self._ancestry.whole(), self._state)

    def snapshot(self) -> Snapshot:
        return Snapshot((twin := self.take())._portable, twin)

    def load(self, saved: Any, codec: Codec) -> None:
        """In place of these particles, which have not started. Raises `Misfit`."""
        self.resample(np.zeros(saved.ancestry.generations[0].size, np.int64))
        self._is_part = True
        replay(self, saved, lambda own: self.steer(offers_of(own)))
        self._is_part = False

    def as_tasks(self) -> TaskPopulation:
        """The same particles on the task engine."""
        ancestry, key = self._ancestry.whole(), self._key
        tasks = tasks_along(self._compiled, ancestry, self._tasks, key, self._is_watched)
        tasks.steer(self._offers, self._slots)
        return tasks

    def __reduce__(self) -> tuple[Any, ...]:
        (ancestry := self._ancestry.whole()).prune()
        state = None if self._compiled.may_hold_addresses(self._state) else self._state
        steering = self._offers, self._slots
        return Shipped, (ancestry, self._key, steering, self._is_over, state, self._checksum())

    def receive(self, shipped: Shipped) -> None:
        """In place of these particles."""
        self._ancestry, _, (self._offers, self._slots), self._is_over, state, checksum = shipped
        if state is None or checksum != self._checksum():
            self._retrace()
        else:
            self._state = state

    @renewing
    def _retrace(self) -> None:
        self._state = self._state_under(self._compiled)

    @renewing
    def _follow(self) -> None:
        self._catch_up()

    def _catch_up(self) -> None:
        """Go over to the newest program. If that is `Unforeseen` too, nothing has changed."""
        if (workspace := self._workspace.latest()).compiled is not self._compiled:
            self._state = self._state_under(workspace.compiled)
            self._workspace, self._compiled = workspace, workspace.compiled

    def _state_under(self, compiled: CompiledModel) -> ParticleState:
        try:
            return Tracing(compiled, self._ancestry.whole().merged()).finished().state
        except Fault as fault:  # One that was forgiven.
            raise beyond_compiled_code(compiled, fault.number) from None

    def _checksum(self) -> int:
        return zlib.crc32(self._compiled.program.source.encode())

    def _portable(self, codec: Codec) -> Any:
        return past_of(self._compiled, self._ancestry.whole())

    def _live_on_tasks(self, slots: Slots | None) -> LiveState:
        return self.take(slots).as_tasks().live

    def _branch(self, parents: Slots | None) -> None:
        self._ancestry.branch(parents, self._key, self._slots, self._offers)

    def _take_step(self, buffers: SiteBuffers) -> Step:
        try:
            return self._try_step(buffers)
        except Fault as fault:
            number, slot = fault.number, fault.slot
        if self._compiled.program.faults[number][0] == WAITING:
            raise Waiting
        raise self._rerun(number, slot)

    def _forgiving_step(self, buffers: SiteBuffers) -> Step:
        with contextlib.suppress(Fault):
            return self._try_step(buffers)
        before, known, errors = self.take(), self._workspace.errors, {}
        old = self.live.read(health_of := self._compiled.program.tallies.health)
        # With all marked as of weight zero, a fault just ends a particle. Then the marks go again.
        self._state = self._compiled.with_health(self._state, old | 1)
        step = self._take_step(buffers)
        health, is_zero = self.live.read(health_of), step.log_weight == -np.inf
        self._state = self._compiled.with_health(
            self._state, np.where(health > 1, health, old | is_zero)
        )
        is_new = (health > 1) & (old < 2) & (step.log_correction > -np.inf)
        for slot in np.flatnonzero(is_new).tolist():
            if (fault := int(health[slot]) >> 1) not in known:
                try:
                    beyond = before._rerun(fault, slot)
                except Exception as error:
                    known[fault] = error
                else:
                    raise beyond
            errors[slot] = known[fault]
        return step._replace(errors=errors)

    def _try_step(self, buffers: SiteBuffers) -> Step:
        """Raises `Fault`, and then nothing has changed."""
        start = self._state, self._key, self._ancestry.end
        steering = self._slots, table_of(self._compiled, self._offers)
        take_step = functools.partial(self._workspace.runner.step, *start, *steering)
        outcome = buffers.fill(take_step, len(self._state))
        failed: list[int] = []
        if self._compiled.program.tallies.failure:
            now, before = map(self._compiled.failed, (outcome.state, self._state))
            count_failures(len(failed := np.flatnonzero(now & ~before).tolist()))
        self._state, self._is_over = outcome.state, not outcome.is_running
        self._ancestry.end += 1
        # Data are missing for everyone. A NaN that only some have was computed.
        if outcome.has_nans and (pair := self.live.clashing_nans()) is not None:
            self._refuse_nans(pair)
        if self._is_over and not self._is_part:
            common, missing = self._compiled.common, self._compiled.program.tallies.missing
            for name in self._names_to_check(not all(common.claims_used.values())):
                common.names[name]  # For the hint in the error about an unused name.
                common.recorded.update(self._recorded_among(base_of(name)))
            common.close(int(self.live.read(missing).max()))
        likelihood, correction, prior = outcome.gains
        return Step(prior, likelihood, correction, outcome.is_running, failed=failed)

    def _rerun(self, number: int, slot: int | None) -> Exception:
        """Take the step as a task, so that Python raises its own error on the user's line."""
        if error := error_for(*self._compiled.program.faults[number]):
            raise error
        if slot is None:
            slot = int(self.live.read(self._compiled.program.tallies.health).argmin())
        task = self.take(alone := np.array([slot])).as_tasks()
        task.steer(self._offers, alone if self._slots is None else self._slots[alone])
        task.advance()
        return beyond_compiled_code(self._compiled, number)

    def _recorded_among(self, base: str) -> list[str]:
        sites = (s for s in self._compiled.program.sites if s.layout and not s.is_draw)
        return [base] * any(site.pattern and site.pattern.has_base(base) for site in sites)

    def _refuse_nans(self, pair: Slots) -> None:
        self.take(pair).as_tasks()

    def _names_to_check(self, has_unused: bool) -> Collection[Name]:
        """Reading names checks that none is used twice. Here a sample of the paths is read."""
        is_safe = self._compiled.program.has_distinct_names or self._ancestry.recall is not None
        if is_safe and not has_unused:
            return ()
        sample = self.take(np.linspace(0, len(self) - 1, 8).astype(np.int64))
        sample._ancestry.prune()
        if not has_unused:
            sample._ancestry.truncate(max(100, len(self) * self._ancestry.end // 100_000))
        return sample.paths().names()
