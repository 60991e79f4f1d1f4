"""Steps the particles of a compiled model, on one thread or several."""

import concurrent.futures
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler import (
    Arena,
    Chunks,
    CompiledModel,
    ParticleState,
    Refusal,
    abi,
    address_of,
    describe,
)
from ppl.engines._compiled.blocks import Areas, plan_of
from ppl.engines._compiled.filter_driver import RESAMPLED, run_filter
from ppl.engines._compiled.offer_table import OfferTable
from ppl.engines._engine import BeyondCompiledCode
from ppl.numerics import (
    BLOCK,
    Array,
    Ints,
    aligned_zeros,
    combine_blocks,
    room_for_sums,
    share,
    submit,
    usable_cores,
)
from ppl.particles import Leap, Weights

# Turns of loops over one particle: a few hundredths of a second, after which Python gets a look in.
_FUEL = 20_000_000
# With fewer particles, or less work, waking a thread takes longer than its share of a step.
_LEAST_PER_THREAD, _LEAST_SECONDS_PER_THREAD = 16 * BLOCK * 2, 200e-6
# The first large steps are taken on one thread, and timed. The very first may load code.
_TIMED_STEPS = 2
_MOST_STEPS, _MOST_ANCESTORS = 1024, 2**16
NO_INTS, _NO_FLOATS, _NO_ROWS = np.empty(0, np.int64), np.empty(0), np.empty((0, 0))
_NO_FUEL = np.zeros(1, np.int64)


class Fault(Exception):
    """A particle has done what Python may refuse. With no `slot`, all have."""

    def __init__(self, number: int, slot: int | None) -> None:
        self.number, self.slot = number, slot


class LongStep(Exception):
    """A step of a trial has outlasted its fuel."""


class StepOutcome(NamedTuple):
    state: ParticleState
    # The log likelihood, the log correction and the log prior that the step added.
    gains: Array
    is_running: bool
    has_nans: bool


class FilterArrays(NamedTuple):
    """See `run_filter`."""

    rows: Array
    cells: Array
    order: Ints
    slots: Ints
    logs: Array
    new_rows: Array
    new_cells: Array
    new_logs: Array = _NO_ROWS
    gains: Array = _NO_ROWS
    sums: Array = _NO_ROWS
    figures: Array = _NO_ROWS
    ancestors: Ints = NO_INTS.reshape(0, 0)


class DriverCall(NamedTuple):
    """One thread's part: the last arguments of a driver, and the table of sites to trace into."""

    arguments: tuple[Any, ...]
    sites: Ints | None


class _WorkArea(NamedTuple):
    """One thread's memory."""

    work: Array
    shared: Array
    control: Ints
    addresses: Areas


class Runner:
    """It has working memory, so it serves one caller at a time."""

    def __init__(self, compiled: CompiledModel, threads: int | None) -> None:
        self.compiled, self._plan = compiled, plan_of(compiled)
        self.threads = threads or usable_cores()
        self._areas: list[_WorkArea] = []
        self._heaps: Chunks = ()
        self._no_offers = OfferTable(compiled, None)
        self._no_sites = self.new_site_table()
        self._no_sites_address = address_of(self._no_sites)
        # Once a step has outlasted its fuel, other threads do the work, and this one waits.
        self._is_slow = False
        self._seconds_per_particle: list[float] = []
        self._refill = np.array([_FUEL])
        self._refills = address_of(_NO_FUEL), address_of(self._refill)

    def new_site_table(self) -> NDArray[np.int64]:
        sites = self.compiled.program.sites
        count = 1 + max((site.description or site.number for site in sites), default=0)
        return np.zeros((count, abi.SITE_CELLS), np.int64)

    def step(
        self,
        state: ParticleState,
        key: int,
        step: int,
        slots: Ints | None,
        offers: OfferTable | None,
        sites: Ints | None = None,
    ) -> StepOutcome:
        """Raises `Fault`."""
        gains = np.empty((3, len(state)))
        arrays = FilterArrays(*first_arrays(state, slots, _NO_FLOATS, 1), gains=gains)
        status, _, controls = self._run(arrays, key, step, (0.0, 0.0, 0), (True, sites, offers))
        if status:
            raise self.fault(status, controls[0])
        new = self.state_of(arrays.new_rows[0], arrays.new_cells[0])
        return StepOutcome(new, gains, *_any_running_and_nans(controls))

    def leap(
        self,
        state: ParticleState,
        key: int,
        step: int,
        weights: Weights,
        least_ess: float,
        most_steps: int,
        resampling_key: int | None,
    ) -> tuple[Leap, ParticleState, list[tuple[int, Ints]]] | None:
        """See `Population.leap`. It also gives the step and the ancestors of each resampling."""
        size = len(state)
        is_alone = self._team_size(size) == 1
        room = min(most_steps, _MOST_STEPS) if is_alone and not self._is_timing(size) else 1
        resamplings = 0 if resampling_key is None else min(room - 1, _MOST_ANCESTORS // size)
        figures, sides = np.zeros((room, 3)), min(room, 2)
        arrays = FilterArrays(
            *first_arrays(state, None, weights.logs, sides),
            new_logs=np.empty((sides + (resamplings > 0), size)),
            sums=room_for_sums(size),
            figures=figures if is_alone else _NO_ROWS,
            ancestors=np.empty((resamplings, size + 1), np.int64),
        )
        weighting = weights.log_total, least_ess, resampling_key or 0
        status, taken, controls = self._run(arrays, key, step, weighting, (False, None, None))
        if not is_alone and not status:
            figures[0, :RESAMPLED] = _, ess = combine_blocks(arrays.sums)
            is_running, has_nans = _any_running_and_nans(controls)
            taken = int(ess > 0 and is_running and not has_nans)
        if not taken:
            return None
        side, (log_totals, sizes, _) = (taken - 1) % 2, figures[:taken].T.tolist()
        (after,) = figures[:taken, RESAMPLED].nonzero()
        ancestors = arrays.ancestors[: len(after), :size]
        if 2 * len(after) < resamplings:
            ancestors = ancestors.copy()  # So that the rows that were not used are freed.
        last = Weights(arrays.new_logs[side], (log_totals[-1], sizes[-1]))
        state = self.state_of(arrays.new_rows[side], arrays.new_cells[side])
        return Leap(last, log_totals, sizes), state, [*zip(after.tolist(), ancestors, strict=True)]

    def _team_size(self, size: int) -> int:
        if self._is_slow:
            return max(min(self.threads, size // BLOCK), 1)
        if size < 2 * _LEAST_PER_THREAD or self._is_timing(size):
            return 1
        worth = int(size * min(self._seconds_per_particle, default=0) / _LEAST_SECONDS_PER_THREAD)
        return max(min(self.threads, size // _LEAST_PER_THREAD, worth), 1)

    def _is_timing(self, size: int) -> bool:
        may_share = self.threads > 1 and size >= 2 * _LEAST_PER_THREAD and not self._is_slow
        return may_share and len(self._seconds_per_particle) < _TIMED_STEPS

    def _run(
        self,
        arrays: FilterArrays,
        key: int,
        step: int,
        weighting: tuple[float, float, int],
        settings: tuple[bool, Ints | None, OfferTable | None],
    ) -> tuple[int, int, list[Ints]]:
        (wants_prior, sites, offers), size = settings, arrays.new_rows.shape[2]

        def plan_calls() -> list[DriverCall]:
            team = 1 if len(arrays.figures) or sites is not None else self._team_size(size)
            shares = [share(member, team, size, BLOCK) for member in range(team)]
            return [
                DriverCall((*arrays, key, step, *own, *weighting, None), sites) for own in shares
            ]

        began = time.perf_counter()
        outcome = self.drive(run_filter, plan_calls, offers, wants_prior)
        if self._is_timing(size):
            self._seconds_per_particle.append((time.perf_counter() - began) / size)
        return outcome

    def drive(
        self,
        function: Callable[..., tuple[int, int]],
        plan_calls: Callable[[], list[DriverCall]],
        offers: OfferTable | None,
        wants_prior: bool,
    ) -> tuple[int, int, list[Ints]]:
        """The status, the steps taken, and the control cells of all threads, or of one that failed.

        A driver writes only to new arrays, so one that is cut short is just called again. It
        raises `Unforeseen` if the program must be renewed first.
        """
        answers, items = self.compiled.surroundings()
        while True:
            planned, calls = plan_calls(), []
            traces = [(own, own[:, abi.USED].copy()) for _, own in planned if own is not None]
            arenas = [Arena.borrow(host) for _ in planned if (host := self.compiled.host)]
            for member, (arguments, sites) in enumerate(planned):
                area = self._area(member)
                area.control[abi.FUEL : abi.IS_FINISHED + 1] = (
                    _FUEL,
                    self._refills[self._is_slow or member > 0],
                    wants_prior,
                    self._no_sites_address if sites is None else address_of(sites),
                    arenas[member].begin(answers) if arenas else 0,
                    (offers or self._no_offers).address,
                    *items,
                )
                calls.append((function, area.addresses, *arguments))
            if len(calls) == 1 and not self._is_slow:
                results = [function(*calls[0][1:])]
            else:
                results = self._run_together(calls)
            if arenas:
                self._end(arenas, side=(results[0][1] - 1) % 2)
            failed = next((member for member, result in enumerate(results) if result[0]), None)
            if failed is None:
                return abi.DONE, results[0][1], [f.control for f in self._areas[: len(calls)]]
            (status, taken), control = results[failed], self._areas[failed].control
            if taken or status != abi.OUT_OF_FUEL:
                return status, taken, [control]
            if self.compiled.is_trial:
                raise LongStep
            self._is_slow = True
            for table, used in traces:
                table[:, abi.USED] = used

    def state_of(self, rows: Array, cells: Array) -> ParticleState:
        """After `drive`, from what its last whole step wrote."""
        heaps, self._heaps = self._heaps, ()
        return ParticleState(rows, cells, None, heaps)

    def _end(self, arenas: list[Arena], side: int) -> None:
        try:
            self._heaps = tuple(chunk for arena in arenas for chunk in arena.end(side))
        except Refusal as refusal:
            raise BeyondCompiledCode(describe(refusal.reason, refusal.location)) from None
        for arena in arenas:
            arena.give_back()

    def _run_together(self, calls: list[tuple[Any, ...]]) -> list[tuple[int, int]]:
        own = 0 if self._is_slow else 1
        futures = [submit(*call) for call in calls[own:]]
        try:
            return [call[0](*call[1:]) for call in calls[:own]] + [
                _waited(future) for future in futures
            ]
        except BaseException:
            self._refill[0] = 0  # The others then stop when their fuel runs out.
            concurrent.futures.wait(futures)
            self._refill[0] = _FUEL
            raise

    def _area(self, member: int) -> _WorkArea:
        if member == len(self._areas):
            work = aligned_zeros(self.compiled.work_rows * abi.STRIDE)
            control = np.zeros(abi.CONTROL_CELLS, np.int64)
            shared, control[abi.WORK] = np.zeros(self.compiled.shared_cells), address_of(work)
            addresses: Any = map(
                address_of, (work, shared, self.compiled.inputs, control, self._plan)
            )
            self._areas.append(_WorkArea(work, shared, control, tuple(addresses)))
        return self._areas[member]

    def fault(self, status: int, control: Ints) -> Fault:
        if status != abi.FAULT:
            return Fault(status, None)
        program, column = self.compiled.program, int(control[abi.FAULTY])
        work = next(area.work for area in self._areas if area.control is control)
        row = program.storage.rows[program.tallies.health]
        return Fault(
            int(work.view(np.int64)[row * abi.STRIDE + column]) >> 1,
            int(control[abi.FIRST]) + column,
        )


def _any_running_and_nans(controls: list[Ints]) -> tuple[bool, bool]:
    is_running = has_nans = False
    for control in controls:
        is_running, has_nans = is_running or control[abi.RUNNING], has_nans or control[abi.NANS]
    return bool(is_running), bool(has_nans)


def first_arrays(
    state: ParticleState, slots: Ints | None, logs: Array, sides: int
) -> tuple[Array, Array, Ints, Ints, Array, Array, Array]:
    rows, cells, order, _ = state
    new = np.empty((sides, len(rows), len(state))), np.empty((sides, len(cells)))
    order, slots = NO_INTS if order is None else order, NO_INTS if slots is None else slots
    return rows, cells, order, slots, logs, *new


def _waited(future: "concurrent.futures.Future[tuple[int, int]]") -> tuple[int, int]:
    """With a timeout, since on Windows nothing else lets a Ctrl-C through."""
    while True:
        try:
            return future.result(0.1)
        except TimeoutError:
            continue
