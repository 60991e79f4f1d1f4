"""Runs the particles of a compiled model from their start to their end."""

import contextlib
import time
from typing import NamedTuple

import numpy as np

from ppl.compiler import _abi as abi
from ppl.compiler._compiled import CompiledModel, State
from ppl.engines._compiled.offer_table import OfferTable
from ppl.engines._compiled.run_drivers import NO_ROOM, run_apart, run_sweep
from ppl.engines._compiled.runner import Fault, Job, Runner
from ppl.engines._compiled.site_buffers import Describer, described_choices
from ppl.modeling._choices import Choices
from ppl.modeling._offers import Offers
from ppl.numerics import Array, Ints
from ppl.numerics._threads import share
from ppl.numerics._weights import BLOCK, room_for_sums

# Shorter work is not worth waking a thread for.
_SECONDS_FOR_THREADS = 0.001
# Steps times particles. A sweep takes 4 bytes for each.
_MOST_ANCESTORS = 2**26
_NO_SLOTS = np.empty(0, np.int64)


class Ends(NamedTuple):
    state: State
    # The log likelihood, which is NaN after a fault, the log correction and the log prior.
    totals: Array
    choices: Choices | None


class WholeRuns:
    """It has working memory, so it serves one caller at a time."""

    def __init__(self, compiled: CompiledModel, threads: int | None) -> None:
        self._compiled, self._runner = compiled, Runner(compiled, threads)
        self._live = compiled.live_rows().astype(np.int64)
        self._describers: list[Describer] = []
        self._seconds_per_particle = 0.0
        self._room, self._memory = 16, (0, 0, ())
        self._has_asked = False

    def apart(
        self, size: int, key: int, offers: Offers, most_steps: int, slots_by_step: Ints | None
    ) -> Ends | int:
        """Independent runs, or else the number of a fault that all of them have."""
        compiled, runner, table = self._compiled, self._runner, OfferTable(self._compiled, offers)
        blank = compiled.start(size)
        state, totals = State(np.empty((len(blank.rows), size)), blank.cells), np.empty((3, size))
        slots = _NO_SLOTS if slots_by_step is None else slots_by_step
        is_long = self._seconds_per_particle * size > _SECONDS_FOR_THREADS
        team = min(runner.threads, -(-size // BLOCK)) if is_long else 1
        while offers.describes and len(self._describers) < team:
            self._describers.append(Describer(runner))
        describers = self._describers[: team * offers.describes]
        arguments = state.rows, state.cells, totals, slots, key, most_steps
        jobs = [
            Job(
                (*arguments, *share(member, team, size, BLOCK)),
                describers[member].table if describers else None,
            )
            for member in range(team)
        ]
        self._ask_step_by_step(key, table, most_steps)
        while True:
            for describer in describers:
                describer.clear(size)
            began = time.perf_counter()
            if fault := runner.drive(run_apart, jobs.copy, table, wants_prior=True)[0]:
                return fault
            self._seconds_per_particle = (time.perf_counter() - began) * team / size
            if all([describer.has_had_room() for describer in describers]):  # noqa: C419 (each grows)
                choices = described_choices(describers, size) if describers else None
                return Ends(state, totals, choices)

    def sweep(
        self,
        size: int,
        keys: tuple[int, int],
        offers: Offers,
        least_ess: float,
        candidates: int,
        is_watchful: bool,
    ) -> tuple[float, Ints] | None:
        """The log evidence, and the slots of one path; None if Python must take the steps."""
        table, log_evidence = OfferTable(self._compiled, offers), np.empty(1)
        while self._room * size <= _MOST_ANCESTORS:
            memory = self._sweep_memory(size)
            settings = *keys, least_ess, candidates, is_watchful
            jobs = [Job((self._live, *memory, log_evidence, *settings), None)]
            status, steps, _ = self._runner.drive(run_sweep, jobs.copy, table, wants_prior=False)
            if status != NO_ROOM:
                is_done = status == abi.DONE
                return (float(log_evidence[0]), memory[-1][:steps].copy()) if is_done else None
            self._room *= 2
        return None

    def _sweep_memory(self, size: int) -> tuple[Ints, ...]:
        """It is kept, since fresh pages would cost as much as the sweep."""
        if self._memory[:2] != (size, self._room):
            blank, room = self._compiled.start(size), self._room
            state = np.empty((2, len(blank.rows), size)), np.empty((2, len(blank.cells)))
            weights = np.empty((3, size)), room_for_sums(size)
            history = np.empty((room, size), np.int32), *np.empty((2, room), np.int64)
            self._memory = size, room, (*state, *weights, *history)  # type: ignore[assignment]
        return self._memory[2]

    def _ask_step_by_step(self, key: int, table: OfferTable, most_steps: int) -> None:
        """A whole run starts again after each question to Python, so most are asked beforehand."""
        if self._has_asked or not self._compiled.program.questions:
            return
        self._has_asked, state = True, self._compiled.start(16)
        with contextlib.suppress(Fault):
            for step in range(most_steps):
                outcome = self._runner.step(state, [(0, key)], step, offers=table)
                if not outcome.is_running:
                    return
                state = outcome.state
