"""The `LiveState` of compiled particles."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ppl.compiler import DEPTH_BITS, FINISHED, SITE_BITS, CompiledModel, ParticleState, Var
from ppl.modeling import Position
from ppl.numerics import Flags
from ppl.particles import LiveState, Novelty, Slots


class CompiledLiveState(NamedTuple):
    compiled: CompiledModel
    state: ParticleState
    # Whether all had finished before the last step.
    is_idle: bool
    # That of some slots, or of all, on tasks: only those know the source's names and lines.
    on_tasks: Callable[[Slots | None], LiveState]

    def same_as(self, other: Self, peers: Slots | None = None) -> Flags:
        if other.compiled is not self.compiled:  # The program has been renewed in between.
            return np.zeros(len(self.state), np.bool_)
        program, read = self.compiled.program, self.compiled.read
        own, others = self.state, other.state if peers is None else other.state.select(peers)
        places, same = read(own, program.place)[0], np.empty(len(own), np.bool_)
        same[:] = places == read(others, program.place)[0]
        for place, variables in program.live.items():
            is_elsewhere = places != place
            for var in () if is_elsewhere.all() else variables:
                a, b = read(own, var), read(others, var)
                if not (is_equal := a == b).all():
                    same &= is_elsewhere | (is_equal | ((a != a) & (b != b))).all(axis=0)
        return same

    def differences(self) -> list[str]:
        if self.compiled.model._integrated:  # What is known of those draws rests on all others.
            return ["marginalize"]
        return self.on_tasks(None).differences()

    def signatures(self) -> NDArray[Any]:
        signatures = self.read(self.compiled.program.tallies.signature)
        return np.zeros_like(signatures) if self.is_idle else signatures

    def items_read(self) -> tuple[int, int] | None:
        if (var := (program := self.compiled.program).items_read) is None:
            return None
        counts, places = (self.compiled.read(self.state, own)[0] for own in (var, program.place))
        if len(counts) == len(places) == 1:  # The usual case, which each item of a stream meets.
            return None if places[0] == FINISHED else (int(counts[0]),) * 2
        counts = self.read(var)[self.is_running()]
        return (int(counts.min()), int(counts.max())) if len(counts) else None

    def novelty(self) -> Novelty:
        tallies = self.compiled.program.tallies.novelty
        return Novelty(*(self.compiled.read(self.state, var)[0] for var in tallies))

    def positions(self, slots: Slots) -> list[Position | None]:
        some, tallies = self._replace(state=self.state.select(slots)), self.compiled.program.tallies
        turns, sites = np.divmod(some.read(tallies.position), 2**SITE_BITS)
        parts = some.is_running(), sites, turns, some.read(tallies.datum)
        return [
            Position(site, turn or None, site % 2**DEPTH_BITS, datum or None)
            if is_running
            else None
            for is_running, site, turn, datum in zip(*(p.tolist() for p in parts), strict=True)
        ]

    def explain_zero(self, slots: Slots) -> str:
        return self.on_tasks(slots).explain_zero(np.arange(len(slots)))

    def describe_step(self, slot: int) -> str:
        return self.on_tasks(np.array([slot])).describe_step(0)

    def read(self, var: Var) -> NDArray[Any]:
        """A number for each particle."""
        values: NDArray[Any] = self.compiled.read(self.state, var)[0]
        return values if len(values) == len(self.state) else values.repeat(len(self.state))

    def is_running(self) -> Flags:
        program = self.compiled.program
        places, health = self.read(program.place), self.read(program.tallies.health)
        return np.asarray((places != FINISHED) & (health < 2))

    def clashing_nans(self) -> Slots | None:
        """Two particles at one place, for only one of which an observed value was NaN."""
        program = self.compiled.program
        places, nans = self.read(program.place), self.read(program.tallies.nans)
        is_judged = self.read(program.tallies.health) == 0
        routes = {program.tallies.route}.intersection(program.storage.state)
        for place, variables in {**program.live, FINISHED: frozenset[Var]()}.items():
            slots = np.flatnonzero(is_judged & (places == place))
            if not len(slots) or np.ptp(nans[slots]) == 0:
                continue
            turns = [self.read(var)[slots] for var in variables & program.counters | routes]
            order = np.lexsort([nans[slots], *turns])
            clashes = np.diff(nans[slots[order]]) != 0
            for turn in turns:
                clashes &= np.diff(turn[order]) == 0
            if clashes.any():
                return slots[order[clashes.argmax() :][:2]]
        return None
