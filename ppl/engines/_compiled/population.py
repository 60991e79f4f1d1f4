"""The compiled engine: a population whose particles are the columns of one matrix."""

import contextlib
import functools
import zlib
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ppl.accumulators import Accumulator
from ppl.accumulators._names import base_of
from ppl.compiler._compiled import CompiledModel, State, describe
from ppl.compiler._ir.steps import FINISHED
from ppl.compiler._staging.streams import WAITING
from ppl.engines._compiled.offer_table import table_of
from ppl.engines._compiled.paths import ReplayedPaths
from ppl.engines._compiled.replay import as_tasks, columns_of_visits, replay
from ppl.engines._compiled.runner import Fault
from ppl.engines._compiled.site_buffers import Describer, Tracer, described_choices
from ppl.engines._compiled.traced_genealogy import genealogy_of
from ppl.engines._compiled.workspace import Workspace
from ppl.engines._regrowth import offers_of, regrow
from ppl.engines._tasks.population import TaskPopulation
from ppl.errors import CompileError
from ppl.modeling._choices import Choices
from ppl.modeling._offers import Offers
from ppl.modeling._stream import Waiting
from ppl.particles._ancestry import Lineage
from ppl.particles._past import Genealogy
from ppl.particles._paths import Slots
from ppl.particles._population import Leap, Step
from ppl.particles._weights import Weights
from ppl.storage._values import Codec


class BeyondCompiledCode(CompileError):
    """A particle did what Python allows and compiled code cannot. The step was not taken."""


def beyond_compiled_code(compiled: CompiledModel, fault: int) -> BeyondCompiledCode:
    problem, place = compiled.program.faults[fault]
    reason = f"it meets {problem}, which Python lets pass and compiled code cannot follow"
    return BeyondCompiledCode(describe(reason, place))


class Cargo(NamedTuple):
    lineage: Lineage
    is_over: bool
    # It is of use only to the program with this checksum; the lineage gives it to any.
    state: State | None
    checksum: int


class CompiledPopulation:
    """See `Population` for the meaning of each method."""

    engine = "compiled"

    def __init__(
        self,
        compiled: CompiledModel,
        size: int,
        key: int,
        threads: int | None,
        plugins: list[Accumulator],
    ) -> None:
        """The `plugins` are those that its particles have as tasks."""
        self._compiled, self._key, self._plugins = compiled, key, plugins
        self._is_part = self._was_forgiven = False
        self._workspace = Workspace(compiled, threads)
        self._state, self._lineage = compiled.start(size), Lineage.begin(size, key)
        # Whether all have finished, and whether they had before the last step too.
        self._is_over = self._is_idle = False
        self._offers: Offers | None = None
        self._slots: Slots | None = None
        # The state may hold addresses in the data of the populations that it came from.
        self._sources = frozenset([compiled])

    def __len__(self) -> int:
        return len(self._state)

    def steer(self, offers: Offers | None, slots: Slots | None = None) -> None:
        self._offers, self._slots = offers, slots
        self._branch(None)

    def advance(self, watch: Collection[str] = ()) -> Step:
        if self._is_over:
            self._is_idle = True
            return Step(*np.zeros((3, len(self))), False, {})  # type: ignore[call-arg]
        step = self._take_step(tracer := self._workspace.tracer(watch))
        for name, column in columns_of_visits(tracer.visits()).items() if watch else ():
            if base_of(name) in watch:
                step.watched[name] = column
        return step

    def advance_describing(self) -> tuple[Step, Choices]:
        if self._is_over:
            return self.advance(), Choices(len(self), {})
        step = self._take_step(describer := self._workspace.describer)
        return step, described_choices([describer], len(self))

    def advance_forgiving(self) -> tuple[Step, dict[int, Exception]]:
        if self._is_over:
            return self.advance(), {}
        if not self._was_forgiven:
            with contextlib.suppress(Fault):
                return self._try_step(self._workspace.tracer(())), {}
        before, known = self.take(), self._workspace.errors
        self._state, self._was_forgiven = self._compiled.ruled_out(self._state), True
        step = self.advance()
        health, errors = self._read(self._compiled.program.tallies.health), {}
        for slot in np.flatnonzero((health > 1) & (step.log_correction > -np.inf)).tolist():
            if (fault := int(health[slot]) >> 1) not in known:
                try:
                    beyond = before._rerun(fault, slot)
                except Exception as error:
                    known[fault] = error
                else:
                    raise beyond
            errors[slot] = known[fault]
        return step, errors

    def leap(
        self, weights: Weights, least_ess: float, most_steps: int, key: int | None
    ) -> Leap | None:
        if self._is_over or self._offers or self._slots is not None:
            return None
        start = self._state, self._key, self._lineage.end
        leap = self._workspace.runner.leap(
            *start, weights.logs, weights.log_total, least_ess, most_steps, key
        )
        if leap is None:
            return None
        increments, ess = leap.log_totals, leap.ess
        self._state, first = leap.state, self._lineage.end
        for taken, ancestors in leap.resamplings:
            self._lineage.end = first + taken
            self._branch(ancestors)
        self._lineage.end = first + len(ess)
        return Leap(Weights(leap.logs, (increments[-1], ess[-1])), increments, ess)

    def resample(self, ancestors: Slots) -> None:
        if len(ancestors) != len(self):
            self._slots = None
        self._state = self._state.select(ancestors)
        self._branch(ancestors)

    def take(self, slots: Slots | None = None) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        twin._lineage = self._lineage.copy()
        if slots is not None:
            twin.resample(np.array(slots, np.int64))
            twin._is_part = True
        return twin

    def put(self, slots: Slots, source: Self) -> None:
        arrivals = source._lineage.copy()
        if source._is_over:  # Its particles would have waited.
            arrivals.end = max(arrivals.end, self._lineage.end)
        if arrivals.end != self._lineage.end:
            raise ValueError(
                f"cannot mix particles at steps {arrivals.end} and {self._lineage.end}"
            )
        if source._compiled.model is not self._compiled.model or len(slots) != len(source):
            raise ValueError("put takes one particle of the same model for each slot")
        chosen = np.arange(len(self))
        chosen[slots] = len(self) + np.arange(len(source))
        rows = np.hstack([self._state.gathered(), source._state.gathered()])
        self._state = State(rows, self._state.cells).select(chosen)
        self._lineage = self._lineage.beside(arrivals)
        self._sources |= source._sources
        self._branch(chosen)
        self._lineage.prune()

    def forget(self, recall: Callable[[], Self]) -> None:
        self._lineage = self._lineage.forgotten(self._key, lambda: recall()._lineage)

    def same_state(self, other: Self, peers: Slots | None = None) -> NDArray[np.bool_]:
        program, read = self._compiled.program, self._compiled.read
        own, others = self._state, other._state if peers is None else other._state.select(peers)
        places, same = read(own, program.place)[0], np.empty(len(self), np.bool_)
        same[:] = places == read(others, program.place)[0]
        for place, variables in program.live.items():
            is_elsewhere = places != place
            for var in () if is_elsewhere.all() else variables:
                a, b = read(own, var), read(others, var)
                if not (is_equal := a == b).all():
                    same &= is_elsewhere | (is_equal | ((a != a) & (b != b))).all(axis=0)
        return same

    def signatures(self) -> NDArray[Any]:
        signatures = self._read(self._compiled.program.tallies.signature)
        return np.zeros_like(signatures) if self._is_idle else signatures

    def differences(self) -> list[str]:
        return self.take().as_tasks().differences()

    def paths(self) -> ReplayedPaths:
        return ReplayedPaths(self._compiled, self._lineage.whole(), self._state)

    def items_read(self) -> tuple[int, int] | None:
        if self._is_over or (var := self._compiled.program.items_read) is None:
            return None
        counts = self._compiled.read(self._state, var)[0]
        if len(counts) > 1:
            counts = counts[self._running()]
        return (int(counts.min()), int(counts.max())) if len(counts) else None

    def rekey(self, key: int) -> None:
        self._key = key
        self._branch(None)

    def bookmark(self) -> Callable[[], Self]:
        return self.take().take

    def document(self, codec: Codec) -> dict[str, Any]:
        genealogy, entries = genealogy_of(self._compiled, self._lineage.whole())
        return genealogy.document(codec, entries)

    def regrow(self, genealogy: Genealogy) -> None:
        """These must be the first generation, before its first step. Raises `Misfit`."""
        self._is_part, compiled = True, self._compiled
        regrow(self, genealogy, lambda own: self.steer(own and offers_of(compiled, own)))
        self._is_part = False

    def cargo(self) -> Cargo:
        compiled, lineage = self._compiled, self._lineage.whole()
        lineage.prune()
        state = None if compiled.may_hold_addresses(self._state) else self._state
        return Cargo(lineage, self._is_over, state, zlib.crc32(compiled.program.source.encode()))

    def unload(self, cargo: Cargo) -> None:
        compiled, state = self._compiled, cargo.state
        if state is None or cargo.checksum != zlib.crc32(compiled.program.source.encode()):
            # A last epoch with no step has not been seated by the replay.
            last, state = cargo.lineage.epochs[-1], compiled.start(cargo.lineage.epochs[0].size)
            for _, outcome, _ in replay(compiled, cargo.lineage, ()):
                state = outcome.state
            if last.start == cargo.lineage.end and last.parents is not None:
                state = state.select(last.parents)
        self._state, self._lineage, self._is_over = state, cargo.lineage, cargo.is_over

    def describe_step(self) -> str:
        return self.take(np.array([self._running().argmax()])).as_tasks().describe_step()

    def close(self) -> None:
        """Nothing is suspended."""

    def as_tasks(self) -> TaskPopulation:
        """The same particles on the task engine."""
        (lineage := self._lineage.whole()).prune()
        tasks = as_tasks(self._compiled, lineage, self._key, self._plugins)
        tasks.steer(self._offers, self._slots)
        return tasks

    def _read(self, var: Any) -> NDArray[Any]:
        values: NDArray[Any] = self._compiled.read(self._state, var)[0]
        return values if len(values) == len(self) else values.repeat(len(self))

    def _running(self) -> NDArray[np.bool_]:
        program = self._compiled.program
        places, health = self._read(program.place), self._read(program.tallies.health)
        return np.asarray((places != FINISHED) & (health < 2))

    def _branch(self, parents: Slots | None) -> None:
        self._lineage.branch(parents, self._key, self._slots, self._offers)

    def _take_step(self, buffers: Tracer | Describer) -> Step:
        try:
            return self._try_step(buffers)
        except Fault as fault:
            number, slot = fault.number, fault.slot
        if self._compiled.program.faults[number][0] == WAITING:
            raise Waiting
        raise self._rerun(number, slot)

    def _try_step(self, buffers: Tracer | Describer) -> Step:
        """Raises `Fault`, and then nothing has changed."""
        take_step = functools.partial(
            self._workspace.runner.step,
            self._state,
            [(0, self._key)],
            self._lineage.end,
            slots=self._slots,
            offers=table_of(self._compiled, self._offers),
            wants_gains=True,
        )
        outcome = buffers.fill(take_step, len(self._state))
        self._state, self._is_over = outcome.state, not outcome.is_running
        self._lineage.end += 1
        if outcome.has_nans:
            self._check_missing()
        if self._is_over and not self._is_part:
            self._check_at_end()
        likelihood, correction, prior = outcome.gains
        return Step(prior, likelihood, correction, outcome.is_running, {})

    def _rerun(self, number: int, slot: int | None) -> Exception:
        """Take the step as a task, so that Python raises its own error on the user's line."""
        program = self._compiled.program
        if slot is None:
            slot = int(self._read(program.tallies.health).argmin())
        alone = np.array([slot])
        task = self.take(alone).as_tasks()
        task.steer(task.offers, alone if self._slots is None else self._slots[alone])
        task.advance()
        return beyond_compiled_code(self._compiled, number)

    def _check_missing(self) -> None:
        """Data are missing for everyone. Tasks judge the particles that disagree about it."""
        program = self._compiled.program
        places, nans = self._read(program.place), self._read(program.tallies.nans)
        is_judged = self._read(program.tallies.health) == 0
        for place, variables in program.live.items():
            slots = np.flatnonzero(is_judged & (places == place))
            if not len(slots) or np.ptp(nans[slots]) == 0:
                continue
            turns = [self._read(var)[slots] for var in variables & program.counters]
            order = np.lexsort([nans[slots], *turns])
            clashes = np.diff(nans[slots[order]]) != 0
            for turn in turns:
                clashes &= np.diff(turn[order]) == 0
            if clashes.any():
                self._refuse_nans(slots[order[clashes.argmax() :][:2]])

    def _refuse_nans(self, pair: Slots) -> None:
        self.take(pair).as_tasks()

    def _check_at_end(self) -> None:
        compiled = self._compiled
        has_unused = not all(compiled.ledger.claims_used.values())
        may_repeat = not compiled.program.has_distinct_names and self._lineage.recall is None
        if has_unused or may_repeat:
            # Reading checks all paths in full. Here a sample does, for a small part of the run.
            sample = self.take(np.linspace(0, len(self) - 1, 8).astype(np.int64))
            sample._lineage.prune()
            if not has_unused:
                sample._lineage.truncate(max(100, len(self) * self._lineage.end // 100_000))
            for name in sample.paths().names():
                compiled.ledger.names[name]  # For the hint in the error about an unused name.
        compiled.ledger.close(int(self._read(compiled.program.tallies.missing).max()))
