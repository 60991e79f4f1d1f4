"""Computes the sites of compiled particles again, from the random numbers in their ancestry."""

import itertools
import sys
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Self

import numpy as np

from ppl.compiler import CompiledModel, TracedSite, abi
from ppl.engines._compiled import blocks, bursts
from ppl.engines._compiled.filter_driver import Particles, sources
from ppl.engines._compiled.offer_table import table_of
from ppl.engines._compiled.runner import NO_INTS, DriverCall, Runner, particles_of
from ppl.engines._compiled.site_buffers import ValueBuffers
from ppl.engines._tasks.engine import TaskEngine
from ppl.engines._tasks.population import TaskPopulation
from ppl.modeling import Points
from ppl.numerics import BLOCK, Array, Ints, address_of, intrinsics, kernel
from ppl.particles import Ancestry, Generation, Past, SiteSeries, Span, Taken, as_array

# Cells to trace in one call: enough to make Python's part small, and few enough for the cache.
_CELLS = 2**17


class Tracing:
    """Runs once through what `Ancestry.merged` gave. Raises `Fault`."""

    def __init__(
        self,
        compiled: CompiledModel,
        groups: list[list[Span]],
        sites: Sequence[TracedSite] = (),
        has_totals: bool = False,
        most_steps: int = sys.maxsize,
    ) -> None:
        self._compiled, self._groups, self._most_steps = compiled, groups, most_steps
        self._runner, size = Runner(compiled, threads=1), groups[0][0][0].size
        if compiled.host:
            compiled.host.require_unchanged()
        self._buffers, self.state = ValueBuffers(self._runner, sites), compiled.start(size)
        # The log likelihood and the log prior of each lane so far, if it `has_totals`.
        self.totals = np.zeros((2 * has_totals, size))

    def __iter__(self) -> Iterator[tuple[int, list[SiteSeries]]]:
        """After every few steps: the number of their group, and the sites that they reached."""
        for number, group in enumerate(self._groups):
            if (parents := group[0][0].parents) is not None:
                self.state, self.totals = self.state.select(parents), self.totals.take(parents, 1)
            for (stretches, _), alike in itertools.groupby(group, _source_of_draws):
                for series in self._advance(np.array(stretches), *zip(*alike, strict=True)):
                    yield number, series

    def finished(self) -> Self:
        for _ in self:
            pass
        return self

    def _advance(
        self, stretches: Any, generations: Sequence[Generation], steps: Sequence[range]
    ) -> Iterator[list[SiteSeries]]:
        runner, buffers, size = self._runner, self._buffers, len(self.state)
        offers, step = table_of(self._compiled, generations[0].offers), steps[0].start
        slots = NO_INTS.reshape(0, 0)
        if any(own.slots is not None for own in generations):
            slots = np.array([np.arange(size) if g.slots is None else g.slots for g in generations])
        slot_rows = np.arange(len(steps)).repeat(list(map(len, steps)))
        usual = max(_CELLS // (size * buffers.width), 1)
        burst = bursts.longest_burst(self._compiled)
        while count := min(len(slot_rows), max(usual, burst), self._most_steps):
            particles = particles_of(self.state, None, min(count, 2))
            totals = np.empty((min(count, 2), *self.totals.shape))
            first_steps, used = np.full((2, len(buffers.table)), count)
            lines = stretches, slots, slot_rows[:count], step, burst
            arguments = particles, self.totals, totals, buffers.table, first_steps, used, *lines
            buffers.clear(size * min(count, usual))
            call = DriverCall(
                _run_lines, arguments, 1, 1, offers, len(self.totals) > 0, [buffers.table]
            )
            status, taken = runner.drive(call)
            if status > 0 or status == abi.FAULT:
                raise runner.fault(status)
            if buffers.has_had_room():
                self.state = runner.state_after(particles, taken)
                self.totals = totals[(taken - 1) % 2]
                step, slot_rows = step + taken, slot_rows[taken:]
                yield list(buffers.series(first_steps.tolist()))


def taken_along(
    compiled: CompiledModel,
    ancestry: Ancestry,
    bases: Collection[str] | None = None,
    most_steps: int = sys.maxsize,
) -> Taken:
    """With its draws worked out: all, or those under these `bases`."""
    groups, sites = ancestry.merged(), [site for site in compiled.program.sites if site.is_draw]
    if bases is not None:
        sites = [site for site in sites if site.pattern and site.pattern.may_be_among(bases)]
    draws: list[list[SiteSeries]] = [[] for _ in groups]
    for number, found in (tracing := Tracing(compiled, groups, sites, True, most_steps)):
        wanted = (series for series in found if bases is None or series.base in bases)
        draws[number] += [_as_arrays(series) for series in wanted if series.values is not None]
    firsts = (group[0][0] for group in groups)
    generations = [Generation(*g[:3], draws=own) for g, own in zip(firsts, draws, strict=True)]
    return Taken(Ancestry(generations, ancestry.end), *tracing.totals)


def past_of(compiled: CompiledModel, ancestry: Ancestry, most_steps: int = sys.maxsize) -> Past:
    taken = taken_along(compiled, ancestry, None, most_steps)
    with np.errstate(all="ignore"):
        return Past(taken.ancestry, taken.log_likelihood + taken.log_prior)


def tasks_along(
    compiled: CompiledModel, ancestry: Ancestry, tasks: TaskEngine, key: int, is_watched: bool
) -> TaskPopulation:
    """Tasks that are given the compiled draws. An ancestor that they share runs once."""
    if compiled.common.points is Points.DRAWN:
        return _tasks_that_draw_alike(ancestry, tasks, key)
    # A name that is used twice must get its first value, for the task to reach its error.
    past = past_of(compiled, ancestry, sys.maxsize if compiled.program.has_distinct_names else 1)
    # The engines round differently, which a chaotic model may magnify.
    unchecked = past._replace(log_joint=np.full(ancestry.size, np.nan))
    return tasks.load(unchecked, key, tasks.setup.codec(), is_watched)


def _tasks_that_draw_alike(ancestry: Ancestry, tasks: TaskEngine, key: int) -> TaskPopulation:
    """Observations cannot be given, so these take the same offers and random numbers."""
    ancestry.prune()
    size = ancestry.generations[0].size
    population = tasks.start(1, key, False).take(np.zeros(size, np.intp))
    for generation, steps in ancestry.spans():
        if generation.parents is not None:
            population.resample(generation.parents)
        population.steer(generation.offers, generation.slots, generation.stretches()[0][2])
        for _ in steps:
            population.advance()
    population.steer(None, None, key)
    return population


def _source_of_draws(span: Span) -> tuple[list[tuple[int, int, int]], int]:
    return span[0].stretches(), id(span[0].offers)


def _as_arrays(series: SiteSeries) -> SiteSeries:
    is_list = isinstance(series.values, list)
    return series._replace(values=as_array(series.values)) if is_list else series


@kernel(releases_gil=True)
def _run_lines(
    team: Ints,
    members: Ints,
    particles: Particles,
    totals: Array,
    new_totals: Array,
    sites: Ints,
    first_steps: Ints,
    used: Ints,
    stretches: Ints,
    slots: Ints,
    slot_rows: Ints,
    step: int,
    longest: int,
) -> tuple[int, int]:
    """A driver for a team of one. `new_totals` has two copies, used in turn.

    `totals` has the log likelihood and the log prior, or no rows. Each step draws by the row of
    `slots` that `slot_rows` names, if there are any. `first_steps` gets the steps taken before each
    site is reached. A burst after the first that is cut short, or outgrows a buffer of `sites`,
    leaves no trace.
    """
    areas, taken = blocks.areas_of(members, 0), 0
    for site in range(len(sites)):
        used[site] = sites[site, abi.USED]
    while taken < len(slot_rows):
        side = taken % 2
        status = abi.DONE
        length = bursts.burst_within(longest, len(slot_rows) - taken)
        while len(slots) and slot_rows[taken + length - 1] != slot_rows[taken]:
            length -= 2
        own_slots = address_of(slots) + 8 * slot_rows[taken] * slots.shape[1] if len(slots) else 0
        old, new = sources(particles, side, 0, taken)
        sums = bursts.totals_after(totals, new_totals, taken, abi.PRIOR)
        blocks.begin(areas, 0, step + taken, side)
        for stretch in range(len(stretches)):
            first, stop, key = stretches[stretch, 0], stretches[stretch, 1], stretches[stretch, 2]
            job = bursts.BurstJob(members, old, new, own_slots, sums, key, step + taken, length)
            while first < stop and not status:
                count = min(BLOCK, stop - first)
                status = bursts.burst_block(intrinsics.stored(job), 0, first, count)
                first += count
        is_full = False
        for site in range(len(sites)):
            is_full |= sites[site, abi.USED] > sites[site, abi.CAPACITY]
        if status or (is_full and taken):
            for site in range(len(sites)):
                sites[site, abi.USED] = used[site]
            return status, taken
        if is_full:
            return abi.DONE, 1
        for site in range(len(sites)):
            first_steps[site] = first_steps[site] if used[site] else taken
            used[site] = sites[site, abi.USED]
        taken += length
    return abi.DONE, len(slot_rows)
