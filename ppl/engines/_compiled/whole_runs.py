"""Runs the particles of a compiled model from their start to their end, in native code."""

from typing import NamedTuple

import numpy as np

from ppl.compiler import CompiledModel, ParticleState, abi
from ppl.engines._compiled import blocks
from ppl.engines._compiled.blocks import Source, work_row
from ppl.engines._compiled.filter_driver import Particles, Weighing
from ppl.engines._compiled.offer_table import OfferTable
from ppl.engines._compiled.ordering import ordering_for
from ppl.engines._compiled.runner import NO_INTS, DriverCall, Runner, particles_of
from ppl.engines._compiled.site_buffers import DescriptionBuffers, described_choices
from ppl.engines._compiled.sweep_driver import SweepMemory, choose_path, run_sweep
from ppl.engines._engine import SweepRule
from ppl.modeling import Choices, Offers
from ppl.numerics import (
    BLOCK,
    Array,
    Ints,
    address_of,
    clear_cells,
    intrinsics,
    kernel,
    room_for_sums,
    share_out,
)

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
        # Each kind of work takes its own time, and so has its own runner.
        self._compiled, self._runner = compiled, Runner(compiled, threads)
        self._sweeper = Runner(compiled, threads)
        self._live = compiled.live_rows.astype(np.int64)
        self._describers: list[DescriptionBuffers] = []
        self._room = 16
        self._arrays: tuple[Particles, Weighing] | None = None

    def apart(
        self, size: int, key: int, offers: Offers, most_steps: int, slots_by_step: Ints | None
    ) -> Ends | int:
        """Independent runs, or else the number of a fault that all of them have."""
        compiled, runner, table = self._compiled, self._runner, OfferTable(self._compiled, offers)
        blank, totals = compiled.start(size), np.empty((3, size))
        state = ParticleState(np.empty((len(blank.rows), size)), blank.cells)
        slots = NO_INTS if slots_by_step is None else np.ascontiguousarray(slots_by_step)
        team = runner.team_size.for_work(size, 1) * offers.describes
        while len(self._describers) < team:
            self._describers.append(DescriptionBuffers(runner))
        describers = self._describers[:team]
        arguments = state.rows, state.cells, totals, slots, key, most_steps
        sites = [own.table for own in describers]
        call = DriverCall(_run_apart, arguments, size, 1, table, True, sites)
        while True:
            for describer in describers:
                describer.clear(size)
            if fault := runner.drive(call)[0]:
                return fault
            if all([describer.has_had_room() for describer in describers]):  # noqa: C419 (each grows)
                choices = described_choices(describers, size) if describers else None
                return Ends(state, totals, choices)

    def sweep(
        self, rule: SweepRule, keys: tuple[int, int], offers: Offers
    ) -> tuple[float, Ints] | None:
        """The log evidence, and the slots of one path; None if Python must take the steps."""
        # They describe for the sake of the rivals' log priors, as in `Sweeper`.
        table, size = OfferTable(self._compiled, Offers(*offers.offers, describes=True)), rule.size
        room = np.empty(rule.candidates, np.int64), np.empty(2 * size, np.int64), np.empty(size)
        memory = SweepMemory(self._live, *room, rule.is_watchful)
        settings = memory, ordering_for(self._compiled, size), rule.least_ess, keys
        while self._room * size <= _MOST_ANCESTORS:
            particles, weighing = self._sweep_arrays(size)
            call = DriverCall(
                run_sweep, (particles, weighing, *settings), size, self._room // 2, table
            )
            status, steps = self._sweeper.drive(call)
            if status == abi.DONE:
                logs, slots = weighing.new_logs[(steps - 1) % 2], np.empty(steps, np.int64)
                evidence = choose_path(logs, weighing.figures, weighing.ancestors, keys[1], slots)
                return evidence, slots
            if status != abi.NO_ROOM:
                break
            self._room *= 2
        return None

    def _sweep_arrays(self, size: int) -> tuple[Particles, Weighing]:
        """They are kept, since fresh pages would cost as much as the sweep."""
        if self._arrays is None or self._arrays[1].ancestors.shape != (self._room, size):
            logs = np.zeros(size), np.empty((3, size)), room_for_sums(size)
            history = np.empty((self._room, 3)), np.empty((self._room, size), np.int64)
            self._arrays = (
                particles_of(self._compiled.start(size), None, 2),
                Weighing(*logs, *history),
            )
        return self._arrays


class _Job(NamedTuple):
    members: Ints
    ends: Source
    totals: int
    slots_by_step: Ints
    key: int
    most_steps: int


@kernel(releases_gil=True)
def _run_apart(
    team: Ints,
    members: Ints,
    rows: Array,
    cells: Array,
    totals: Array,
    slots_by_step: Ints,
    key: int,
    most_steps: int,
) -> tuple[int, int]:
    """Independent runs. Each block stays in the work area until its end, and then goes to `rows`.

    `totals` gets the log likelihood, which is NaN after a fault, the correction and the log prior.
    With `slots_by_step`, a single particle draws as those.
    """
    ends = Source(address_of(rows), rows.shape[1], 0, address_of(cells))
    job = intrinsics.stored(_Job(members, ends, address_of(totals), slots_by_step, key, most_steps))
    status = share_out(team, _run_block, job, (ends.width + BLOCK - 1) // BLOCK)  # type: ignore[arg-type]
    return status, not status


@kernel()
def _run_block(job_address: int, member: int, block: int) -> int:
    members, ends, totals, slots_by_step, key, most_steps = intrinsics.loaded(_Job, job_address)
    areas, first, size = blocks.areas_of(members, member), block * BLOCK, ends.width
    plan, count = intrinsics.ints_at(areas.plan), min(BLOCK, size - first)
    for r in range(plan[blocks.HEIGHT]):
        clear_cells(work_row(areas, plan[blocks.STATE_ROWS + r]), count)
    clear_cells(areas.shared, plan[blocks.CELLS])
    blocks.set_slots(areas, 0, first, count)
    for r in range(3):
        clear_cells(totals + 8 * (r * size + first), count)
    for step in range(most_steps):
        if step < len(slots_by_step):
            blocks.set_slots(areas, 0, slots_by_step[step], 1)
        blocks.begin(areas, key, step, step % 2)
        status = blocks.take_step(areas, first, count)
        if status:
            return status
        for r in range(3):
            total = totals + 8 * (r * size + first)
            blocks.add(total, total, 0.0, work_row(areas, abi.LIKELIHOOD + r), count)
        if not intrinsics.ints_at(areas.control)[abi.RUNNING]:
            break
    blocks.store(areas, ends, first, count)
    return abi.DONE
