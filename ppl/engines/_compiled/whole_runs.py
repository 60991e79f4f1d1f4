"""Runs the particles of a compiled model from their start to their end, in native code."""

import math
import time
from typing import NamedTuple

import numpy as np

from ppl.compiler import CompiledModel, ParticleState, abi, begin_step
from ppl.engines._compiled import blocks
from ppl.engines._compiled.blocks import Areas, address, work_row
from ppl.engines._compiled.filter_driver import NO_ROOM, choose_path, run_filter
from ppl.engines._compiled.offer_table import OfferTable
from ppl.engines._compiled.runner import NO_INTS, DriverCall, FilterArrays, Runner, first_arrays
from ppl.engines._compiled.site_buffers import DescriptionBuffers, described_choices
from ppl.engines._engine import SweepRule
from ppl.modeling import Choices, Offers
from ppl.numerics import BLOCK, Array, Ints, bits, kernel, memory, room_for_sums, share

# Shorter work is not worth waking a thread for.
_SECONDS_FOR_THREADS = 0.001
# Steps times particles. A sweep takes up to 8 bytes for each.
_MOST_ANCESTORS = 2**26


class Ends(NamedTuple):
    state: ParticleState
    # The log likelihood, which is NaN after a fault, the log correction and the log prior.
    totals: Array
    choices: Choices | None


class WholeRuns:
    """It has working memory, so it serves one caller at a time."""

    def __init__(self, compiled: CompiledModel, threads: int | None) -> None:
        self._compiled, self._runner = compiled, Runner(compiled, threads)
        self._live = compiled.live_rows().astype(np.int64)
        self._describers: list[DescriptionBuffers] = []
        self._seconds_per_particle = 0.0
        self._room = 16
        self._arrays: FilterArrays | None = None

    def apart(
        self, size: int, key: int, offers: Offers, most_steps: int, slots_by_step: Ints | None
    ) -> Ends | int:
        """Independent runs, or else the number of a fault that all of them have."""
        compiled, runner, table = self._compiled, self._runner, OfferTable(self._compiled, offers)
        blank = compiled.start(size)
        state, totals = (
            ParticleState(np.empty((len(blank.rows), size)), blank.cells),
            np.empty((3, size)),
        )
        slots = NO_INTS if slots_by_step is None else slots_by_step
        is_long = self._seconds_per_particle * size > _SECONDS_FOR_THREADS
        team = min(runner.threads, -(-size // BLOCK)) if is_long else 1
        while offers.describes and len(self._describers) < team:
            self._describers.append(DescriptionBuffers(runner))
        describers = self._describers[: team * offers.describes]
        arguments = state.rows, state.cells, totals, slots, key, most_steps
        calls = [
            DriverCall(
                (*arguments, *share(member, team, size, BLOCK)),
                describers[member].table if describers else None,
            )
            for member in range(team)
        ]
        while True:
            for describer in describers:
                describer.clear(size)
            began = time.perf_counter()
            if fault := runner.drive(_run_apart, calls.copy, table, wants_prior=True)[0]:
                return fault
            self._seconds_per_particle = (time.perf_counter() - began) * team / size
            if all([describer.has_had_room() for describer in describers]):  # noqa: C419 (each grows)
                choices = described_choices(describers, size) if describers else None
                return Ends(state, totals, choices)

    def sweep(
        self, rule: SweepRule, keys: tuple[int, int], offers: Offers
    ) -> tuple[float, Ints] | None:
        """The log evidence, and the slots of one path; None if Python must take the steps."""
        # They describe for the sake of the rivals' log priors, as in `Sweeper`.
        table = OfferTable(self._compiled, Offers(*offers.offers, describes=True))
        (key, choosing_key), size = keys, rule.size
        room = np.empty(rule.candidates, np.int64), np.empty(2 * size, np.int64), np.empty(size)
        settings = key, 0, 0, size, math.log(size), rule.least_ess, choosing_key
        while self._room * size <= _MOST_ANCESTORS:
            arrays = self._sweep_arrays(size)
            calls = [DriverCall((*arrays, *settings, (self._live, *room, rule.is_watchful)), None)]
            status, steps, _ = self._runner.drive(run_filter, calls.copy, table, wants_prior=False)
            if status == abi.DONE:
                logs, slots = arrays.new_logs[(steps - 1) % 2], np.empty(steps, np.int64)
                return choose_path(logs, *arrays[-2:], choosing_key, slots), slots
            if status != NO_ROOM:
                break
            self._room *= 2
        return None

    def _sweep_arrays(self, size: int) -> FilterArrays:
        """They are kept, since fresh pages would cost as much as the sweep."""
        if self._arrays is None or self._arrays.ancestors.shape != (self._room, size):
            self._arrays = FilterArrays(
                *first_arrays(self._compiled.start(size), None, np.zeros(size), 2),
                new_logs=np.empty((3, size)),
                sums=room_for_sums(size),
                figures=np.empty((self._room, 3)),
                ancestors=np.empty((self._room, size), np.int64),
            )
        return self._arrays


@kernel()
def _run_apart(
    areas: Areas,
    rows: Array,
    cells: Array,
    totals: Array,
    slots_by_step: Ints,
    key: int,
    most_steps: int,
    start: int,
    stop: int,
) -> tuple[int, int]:
    """Independent runs. Each block stays in the work area until its end, and then goes to `rows`.

    `totals` gets the log likelihood, which is NaN after a fault, the correction and the log prior.
    With `slots_by_step`, a single particle draws as those.
    """
    control, size = memory.ints_at(areas[blocks.CONTROL]), rows.shape[1]
    for first in range(start, stop, BLOCK):
        count = min(BLOCK, stop - first)
        for r in range(len(rows)):
            blocks.clear(
                work_row(areas, memory.ints_at(areas[blocks.PLAN])[blocks.STATE_ROWS + r]), count
            )
        blocks.clear(areas[blocks.SHARED], len(cells))
        blocks.set_slots(areas, 0, first, count)
        for r in range(3):
            blocks.clear(address(totals) + 8 * (r * size + first), count)
        for step in range(most_steps):
            if step < len(slots_by_step):
                blocks.set_slots(areas, 0, slots_by_step[step], 1)
            control[abi.STREAM], control[abi.RUNNING] = bits.branch(key, step), 0
            control[abi.STEP] = step
            begin_step(control[abi.ARENA], step % 2)
            status = blocks.take_step(areas, first, count)
            if status:
                return status, 0
            for r in range(3):
                total = address(totals) + 8 * (r * size + first)
                blocks.add(total, total, 0.0, work_row(areas, abi.LIKELIHOOD + r), count)
            if not control[abi.RUNNING]:
                break
        blocks.store(areas, address(rows), size, first, count)
    if start == 0:
        blocks.copy(address(cells), areas[blocks.SHARED], len(cells))
    return abi.DONE, 1
