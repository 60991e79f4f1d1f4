"""Takes many steps of a filter, or of a bank of them, in one native call."""

from typing import NamedTuple

import numpy as np

from ppl.compiler import ParticleState
from ppl.engines._compiled.bank_driver import Bank, run_bank
from ppl.engines._compiled.bursts import longest_burst, run_unweighted
from ppl.engines._compiled.filter_driver import RESAMPLED, Rule, Weighing, run_leap
from ppl.engines._compiled.offer_table import OfferTable
from ppl.engines._compiled.ordering import ordering_for
from ppl.engines._compiled.runner import DriverCall, Runner, Table, particles_of
from ppl.numerics import Array, Ints, aligned_empty, room_for_sums
from ppl.particles import BankLeap, Families, Leap, Weights

_MOST_STEPS, _NO_FAMILIES = 1024, Families.begin(0)


def _room_for_ancestors(size: int) -> int:
    """In resamplings. A small filter gets little, since fresh pages would slow it."""
    return max(2**16 // size, min(2**21 // size, 16), 1)


class Start(NamedTuple):
    state: ParticleState
    slots: Ints | None
    key: int
    step: int


class End(NamedTuple):
    state: ParticleState
    steps: int
    # The step and the ancestors of each resampling.
    resamplings: list[tuple[int, Ints]]


def leap(
    runner: Runner,
    start: Start,
    weights: Weights,
    least_ess: float,
    steps: int,
    key: int | None,
    table: Table | None = None,
    families: Families | None = None,
) -> tuple[Leap, End] | None:
    """See `Population.leap`."""
    size = len(start.state)
    room = runner.team_size.most_steps(size, min(steps, _MOST_STEPS))
    most = 0 if key is None else min(room - 1, _room_for_ancestors(size))
    particles, figures = particles_of(start.state, start.slots, min(room, 2)), np.empty((room, 3))
    logs = aligned_empty(min(room, 2) + (most > 0), size)
    ancestors = np.empty((most, size), np.int64)
    weighing = Weighing(weights.logs, logs, room_for_sums(size), figures, ancestors)
    rule = Rule(weights.log_total, least_ess, key or 0)
    ordering = ordering_for(runner.compiled, size)
    arguments = particles, weighing, rule, ordering, (families or _NO_FAMILIES).lineage, *start[2:]
    if not (taken := runner.drive(DriverCall(run_leap, arguments, size, room, table))[1]):
        return None
    log_totals, sizes, _ = figures[:taken].T.tolist()
    after = figures[:taken, RESAMPLED].nonzero()[0].tolist()
    last = Weights(logs[(taken - 1) % 2], (log_totals[-1], sizes[-1]))
    resamplings = [*zip(after, _used(ancestors, len(after)), strict=True)]
    end = End(runner.state_after(particles, taken), taken, resamplings)
    return Leap(last, log_totals, sizes), end


def coast(
    runner: Runner, start: Start, steps: int, offers: OfferTable | None, totals: Array | None
) -> tuple[int, End] | None:
    """See `Population.coast`."""
    size, burst = len(start.state), longest_burst(runner.compiled)
    room = min(max(runner.team_size.most_steps(size, min(steps, _MOST_STEPS)), burst), steps)
    particles = particles_of(start.state, start.slots, min(room, 2))
    first = np.empty((0, size)) if totals is None else totals
    later = np.empty((min(room, 2), *first.shape))
    arguments = particles, first, later, *start[2:], room, burst
    call = DriverCall(run_unweighted, arguments, size, room, offers, totals is not None)
    if not (taken := runner.drive(call)[1]):
        return None
    first[:] = later[(taken - 1) % 2]
    return taken, End(runner.state_after(particles, taken), taken, [])


def leap_bank(
    runner: Runner, start: Start, logs: Array, steps: int, key: int, step: int
) -> tuple[BankLeap, End] | None:
    """See `Population.leap_bank`."""
    size, (rows, width) = logs.size, logs.shape
    room = runner.team_size.most_steps(size, min(steps, _MOST_STEPS, 1 + _room_for_ancestors(size)))
    particles = particles_of(start.state, start.slots, min(room, 2))
    gains, ess = np.empty((2, room, rows))
    new_logs, ancestors = aligned_empty(3, rows, width), np.empty((room - 1, size), np.int64)
    sums = np.empty((runner.team_size.for_work(size, room, True), len(room_for_sums(width)) + 8, 3))
    bank = Bank(logs, new_logs, sums, gains, ess, ancestors, key, step)
    call = DriverCall(run_bank, (particles, bank, *start[2:]), size, room)
    if not (taken := runner.drive(call)[1]):
        return None
    resamplings = [*enumerate(_used(ancestors, taken - 1), 1)]
    figures = BankLeap(new_logs[(taken - 1) % 2], gains[:taken], ess[taken - 1])
    return figures, End(runner.state_after(particles, taken), taken, resamplings)


def _used(ancestors: Ints, count: int) -> Ints:
    """A copy of a few, so that the rows that were not used are freed."""
    return ancestors[:count].copy() if 2 * count < len(ancestors) else ancestors[:count]
