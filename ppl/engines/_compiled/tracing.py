"""Computes the draws along known lines of particles, in bulk."""

from collections.abc import Iterator

import numpy as np

from ppl.compiler import _abi as abi
from ppl.compiler._compiled import CompiledModel, State
from ppl.engines._compiled.offer_table import OfferTable
from ppl.engines._compiled.runner import Job, Runner
from ppl.engines._compiled.site_buffers import Series, Tracer
from ppl.engines._compiled.trace_driver import run_lines
from ppl.numerics import Ints

# Cells to trace in one call: enough to make Python's part small, and few enough for the cache.
_CELLS = 2**17


class Retracer:
    """Particles that start anew, with the log joint density of each in `totals`."""

    def __init__(self, compiled: CompiledModel, size: int) -> None:
        self._runner = Runner(compiled, threads=1)
        self._tracer = Tracer(self._runner, [s for s in compiled.program.sites if s.is_draw])
        self._state, self._step, self.totals = compiled.start(size), 0, np.zeros(size)

    def select(self, parents: Ints) -> None:
        self._state, self.totals = self._state.select(parents), self.totals[parents]

    def advance(
        self, keys: list[tuple[int, int]], slots: Ints, slot_rows: Ints, offers: OfferTable | None
    ) -> Iterator[Series]:
        """A step for each of `slot_rows`. `keys` is as for `Runner.step`. Raises `Fault`."""
        size, tracer = len(self.totals), self._tracer
        lasts = [*(first - 1 for first, _ in keys[1:]), size - 1]
        stretches = np.array([(f, last, key) for (f, key), last in zip(keys, lasts, strict=True)])
        most_steps = max(_CELLS // (size * tracer.width), 1)
        while len(slot_rows):
            old = self._state.gathered(), self._state.cells, self.totals
            new = [np.empty((2, *array.shape)) for array in old]
            lines = stretches, slots, slot_rows[:most_steps], self._step
            jobs = [Job((*old, *new, tracer.table, *lines), tracer.table)]
            tracer.clear(size * most_steps)
            status, taken, controls = self._runner.drive(run_lines, jobs.copy, offers, True)
            if status > 0 or status == abi.FAULT:
                raise self._runner.fault(status, controls[0])
            if tracer.has_had_room():
                rows, cells, self.totals = (array[(taken - 1) % 2] for array in new)
                self._state, self._step = State(rows, cells), self._step + taken
                slot_rows = slot_rows[taken:]
                yield from tracer.series()
