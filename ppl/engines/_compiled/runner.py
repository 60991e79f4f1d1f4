"""Calls the native drivers of a compiled model, on one thread or on a team."""

import concurrent.futures
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ppl.compiler import Arena, Chunks, CompiledModel, ParticleState, Refusal, abi, describe
from ppl.engines._compiled.blocks import plan_of
from ppl.engines._compiled.filter_driver import Particles, run_step
from ppl.engines._compiled.offer_table import OfferTable
from ppl.engines._compiled.team_size import TeamSize
from ppl.engines._engine import BeyondCompiledCode
from ppl.numerics import (
    Array,
    Ints,
    address_of,
    aligned_empty,
    aligned_zeros,
    submit,
    team_of,
    thread_budget,
)

# Turns of loops over one particle: a few hundredths of a second, after which Python gets a look in.
_FUEL = 20_000_000
NO_INTS = np.empty(0, np.int64)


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


class Table(Protocol):
    """Of offers, or of parameters."""

    address: int
    drawn: int


class DriverCall(NamedTuple):
    """A call of a driver, which takes a team, its members' areas, and then `arguments`."""

    driver: Callable[..., tuple[int, int]]
    arguments: tuple[Any, ...]
    # The particles that a team can share out, and the most steps that each will take.
    size: int = 1
    steps: int = 1
    offers: Table | None = None
    wants_prior: bool = False
    # For each member, the table of sites to trace into. There are no more members than tables.
    sites: Sequence[Ints] = ()


class _WorkArea(NamedTuple):
    """One thread's memory."""

    work: Array
    shared: Array
    control: Ints


class Runner:
    """It has working memory, so it serves one caller at a time."""

    def __init__(self, compiled: CompiledModel, threads: int | None) -> None:
        self.compiled, self._plan = compiled, plan_of(compiled)
        self.team_size = TeamSize(threads, compiled.host)
        self._areas: list[_WorkArea] = []
        self._members = np.empty((0, 5), np.int64)
        self._heaps: Chunks = ()
        self._no_offers, self._no_sites = OfferTable(compiled, None), self.new_site_table()
        # Once a step has outlasted its fuel, other threads do the work, and this one waits.
        self._is_slow, self._refill = False, np.zeros(1, np.int64)
        self._addresses = address_of(self._refill), address_of(self._no_sites)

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
        offers: Table | None,
        sites: Ints | None = None,
    ) -> StepOutcome:
        """Raises `Fault`."""
        particles, gains = particles_of(state, slots, 1), np.empty((3, len(state)))
        arguments, tables = (particles, gains, key, step), () if sites is None else (sites,)
        status, _ = self.drive(DriverCall(run_step, arguments, len(state), 1, offers, True, tables))
        if status:
            raise self.fault(status)
        control, new = self._areas[0].control, self.state_after(particles, 1)
        return StepOutcome(new, gains, bool(control[abi.RUNNING]), bool(control[abi.NANS]))

    def drive(self, call: DriverCall) -> tuple[int, int]:
        """The status, and the steps taken. Raises `Unforeseen` if the program must be renewed.

        A driver writes only to new arrays, so one that is cut short is just called again.
        """
        team = min(
            self.team_size.for_work(call.size, call.steps, self._is_slow), len(call.sites) or 2**62
        )
        used = [table[:, abi.USED].copy() for table in call.sites]
        while True:
            thread_budget.check()
            status, taken = self._call(call, team)
            if taken or not status or (team == 1 and status != abi.OUT_OF_FUEL):
                return status, taken
            if status in (abi.NO_ROOM, abi.QUADRATIC):
                return status, taken
            if status != abi.OUT_OF_FUEL:
                team = 1  # Which of several faults is met first must not be left to chance.
            elif self.compiled.is_trial:
                raise LongStep
            else:
                self._is_slow = True
                team = min(self.team_size.for_work(call.size, 1, True), len(call.sites) or 2**62)
            for table, before in zip(call.sites, used, strict=True):
                table[:, abi.USED] = before

    def state_after(self, particles: Particles, taken: int) -> ParticleState:
        """After `drive`, from what its last whole step wrote."""
        side, heaps = (taken - 1) % 2, self.heaps_after()
        return ParticleState(particles.new_rows[side], particles.new_cells[side], None, heaps)

    def heaps_after(self) -> Chunks:
        """The caller keeps them for as long as its particles may refer to them."""
        heaps, self._heaps = self._heaps, ()
        return heaps

    def fault(self, status: int) -> Fault:
        if status != abi.FAULT:
            return Fault(status, None)
        (work, _, control), program = self._areas[0], self.compiled.program
        row, column = program.storage.rows[program.tallies.health], int(control[abi.FAULTY])
        health = int(work.view(np.int64)[row * abi.STRIDE + column])
        return Fault(health >> 1, int(control[abi.FIRST]) + column)

    def _call(self, call: DriverCall, team: int) -> tuple[int, int]:
        (answers, items), (refill, no_sites) = self.compiled.supplies(), self._addresses
        arenas = [Arena.borrow(host) for _ in range(team) if (host := self.compiled.host)]
        self._refill[0] = _FUEL * self._is_slow
        for member in range(team):
            self._area(member).control[abi.FULL_FUEL : abi.IS_FINISHED + 1] = (
                _FUEL,
                _FUEL,
                refill,
                call.wants_prior,
                (call.offers or self._no_offers).drawn,
                address_of(call.sites[member]) if call.sites else no_sites,
                arenas[member].begin(answers) if arenas else 0,
                (call.offers or self._no_offers).address,
                *items,
            )
        driver = call.driver.builtin  # type: ignore[attr-defined] # Loading it is not to be timed.
        with team_of(team) as cells:
            began, arguments = time.perf_counter(), (cells, self._members[:team], *call.arguments)
            status, taken = self._waited(driver, arguments) if self._is_slow else driver(*arguments)
            self.team_size.note(time.perf_counter() - began, team, call.size * taken)
        if arenas:
            self._end(arenas, side=(taken - 1) % 2)
        return status, taken

    def _waited(self, driver: Any, arguments: tuple[Any, ...]) -> tuple[int, int]:
        future = submit(driver, *arguments)
        try:
            while not future.done():  # With a timeout, or on Windows no Ctrl-C would get through.
                concurrent.futures.wait([future], 0.1)
                thread_budget.check()
        except BaseException:
            self._refill[0] = 0  # The team then stops when its fuel runs out.
            concurrent.futures.wait([future])
            raise
        return future.result()  # type: ignore[no-any-return]

    def _end(self, arenas: list[Arena], side: int) -> None:
        try:
            self._heaps = tuple(chunk for arena in arenas for chunk in arena.end(side))
        except Refusal as refusal:
            raise BeyondCompiledCode(describe(refusal.reason, refusal.location)) from None
        for arena in arenas:
            arena.give_back()

    def _area(self, member: int) -> _WorkArea:
        if member == len(self._areas):
            work = aligned_zeros(self.compiled.work_rows * abi.STRIDE)
            shared = aligned_zeros(self.compiled.shared_cells)
            control = aligned_zeros(abi.CONTROL_CELLS).view(np.int64)
            control[abi.WORK] = address_of(work)
            areas = work, shared, self.compiled.inputs, control, self._plan
            self._areas.append(_WorkArea(work, shared, control))
            self._members = np.vstack([self._members, [*map(address_of, areas)]])
        return self._areas[member]


def particles_of(state: ParticleState, slots: Ints | None, sides: int) -> Particles:
    rows, cells, order, _ = state
    new = aligned_empty(sides, len(rows), len(state)), np.empty((sides, len(cells)))
    order, slots = (NO_INTS if own is None else np.ascontiguousarray(own) for own in (order, slots))
    return Particles(rows, cells, order, slots, *new)
