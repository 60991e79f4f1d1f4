"""Filters that read their parameters from a table, for maximum likelihood.

An error in the model, as at a far-fetched value, only takes the weight of its particle.
"""

import math
import sys
import threading
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from ppl.compiler import CompiledModel, ParameterPlan
from ppl.engines._compiled import leaps, twin_driver
from ppl.engines._compiled.parameter_table import Columns, ParameterTable, column_table, places
from ppl.engines._compiled.renewal import renewing
from ppl.engines._compiled.runner import DriverCall, Fault, Runner
from ppl.engines._compiled.twin_driver import TwinRule, Twins, run_twins
from ppl.engines._engine import Setup
from ppl.numerics import Array, Flags, Ints, aligned_zeros, derive_key, room_for_sums
from ppl.particles import Weights, choose_ancestors, systematic

_MOST_STEPS = 1024


class Swarm(Protocol):
    """Parameters that differ between particles, and change as the filter goes."""

    # A row for each particle.
    values: Array

    def ends_unit(self, step: int) -> bool:
        """Whether the weights must be equal before this step."""

    def move(self, step: int, rows: Ints | None) -> int:
        """Give each particle one of the old `rows`, or its own, and change `values`.

        Gives the number of steps until the next move.
        """

    def end(self, rows: Ints) -> None: ...


class Scores(NamedTuple):
    """A row for each step, the way to the model's end included."""

    increments: Array
    # See `_purposes/parameters.py`.
    levels: Ints
    # A column for each twin: how much more the step adds to its log likelihood.
    differences: Array


class _OfThread(threading.local):
    runner: Runner | None = None


class ParameterFilter:
    """Threads share it. Raises `Refusal`."""

    def __init__(
        self, setup: Setup, columns: Columns, drawn: Collection[str], are_shared: bool
    ) -> None:
        """`drawn` has the names, without their indices, of the draws that are no parameters."""
        given = frozenset(site_type.base for _, site_type in columns)
        own = ParameterPlan(given, frozenset(drawn), are_shared)
        plan = replace(setup.plan, takes_offers=False, parameters=own)
        self._compiled = CompiledModel(setup.model, setup.plugins, plan, setup.common)
        self._compiled.program.kernel  # noqa: B018 (the back end may refuse too)
        self._threads, self._columns, self._own = setup.threads, columns, _OfThread()
        self._tables: dict[CompiledModel, Ints] = {}

    def columns_where(self, test: Callable[..., bool], width: int) -> Flags:
        """Those of the draws in the source, as `ParameterSite`s, that pass the test."""
        found = np.zeros(width, np.bool_)
        for _, site, own in places(self._compiled, self._columns):
            found[own] |= test(site)
        return found

    @property
    def has_heap(self) -> bool:
        return self._compiled.program.segment is not None

    def work_of_a_step(self, steps: int) -> float:
        return self._compiled.work_of_a_step(steps)

    @renewing
    def log_likelihood(self, values: Array, size: int, key: int, has_prior: bool) -> float:
        return self._filter(self._table(values[None], has_prior), size, key, None)

    @renewing
    def iterate(self, begin: Callable[[], Swarm], key: int, has_prior: bool) -> tuple[float, Swarm]:
        """The log likelihood of the filter with such a swarm, and that swarm at its end."""
        swarm = begin()
        table = self._table(swarm.values, has_prior)
        return self._filter(table, len(swarm.values), key, swarm), swarm

    @renewing
    def scores(
        self,
        values: Array,
        size: int,
        key: int,
        has_prior: bool,
        discount: float,
        tolerance: float,
        fresh_starts: Collection[int] = (),
        lasting: int = 0,
    ) -> Scores | None:
        """The rows of `values` after the first are the twins'. None if no weight is left.

        All but the first `lasting` twins forget their differences at the `fresh_starts`.
        """
        runner, table, count = self._runner(), self._table(values, has_prior), len(values)
        compiled, height = runner.compiled, len(runner.compiled.state_rows)
        weights = aligned_zeros(4, size)
        weights[0], weights[1] = -math.log(size), 1 / size
        twins = Twins(
            aligned_zeros(2 * count, height, size),
            np.zeros((2 * count, compiled.state_cells)),
            aligned_zeros(3 * count, size),
            aligned_zeros(count, size),
            weights,
            room_for_sums(size),
            np.zeros(size, np.int64),
            np.zeros(2, np.int64),
        )
        keys = key, derive_key(key, "resampling")
        signature = compiled.row_of(compiled.program.tallies.signature)
        rule = TwinRule(keys, table.address, signature, discount, tolerance)
        step, stops, parts, heaps = 0, sorted({*fresh_starts, sys.maxsize})[::-1], [], ()
        while not twins.progress[twin_driver.IS_OVER]:
            if step == stops[-1]:
                twins.carried[1 + lasting :] = 0.0
                stops.pop()
            room = runner.team_size.most_steps(size, min(stops[-1] - step, _MOST_STEPS))
            figures = np.zeros((room, twin_driver.FIRST_SCORE + count - 1))
            call = DriverCall(run_twins, (twins, rule, figures, step), size, room, table, True)
            if not (taken := runner.drive(call)[1]):
                return None
            step, heaps = step + taken, runner.heaps_after()  # type: ignore[assignment]
            parts.append(figures[:taken])
        del heaps
        increments, levels, *_ = (figures := np.concatenate(parts)).T
        if increments[-1] == -math.inf:
            return None
        return Scores(increments, levels.astype(np.int64), figures[:, twin_driver.FIRST_SCORE :])

    def _filter(self, table: ParameterTable, size: int, key: int, swarm: Swarm | None) -> float:
        runner = self._runner()
        compiled, choosing_key = runner.compiled, derive_key(key, "resampling")
        assert compiled.program.parameters
        state, weights, row = compiled.start(size), Weights.equal(size), None
        step, next_move, total, is_over = 0, 0 if swarm else sys.maxsize, 0.0, False
        while True:
            if weights.ess < size / 2 or (swarm and (is_over or swarm.ends_unit(step))):
                ancestors = choose_ancestors(systematic, weights.normalised, choosing_key, step)
                state, weights = state.select(ancestors), Weights.equal(size)
            if swarm and (is_over or step == next_move):
                rows = row and compiled.read(state, row)[0]
                if is_over:
                    swarm.end(rows)  # type: ignore[arg-type]
                else:
                    next_move, row = step + swarm.move(step, rows), compiled.program.parameters.row
                    table.renew(step)
            if is_over:
                return total
            start = leaps.Start(state, None, key, step)
            rule = size / 2, next_move - step, choosing_key
            if outcome := leaps.leap(runner, start, weights, *rule, table):
                (weights, increments, _), (state, taken, _) = outcome
                step, total = step + taken, total + sum(increments)
                continue
            try:
                state, gains, is_running, _ = runner.step(state, key, step, None, table)
            except Fault:
                return -math.inf
            if (updated := weights.updated(gains[0] + gains[1])) is None:
                return -math.inf
            weights, is_over = updated, not is_running
            step, total = step + 1, total + weights.log_total

    def _runner(self) -> Runner:
        if self._own.runner is None or self._own.runner.compiled is not self._compiled:
            self._own.runner = Runner(self._compiled, self._threads)
        return self._own.runner

    def _table(self, values: Array, has_prior: bool) -> ParameterTable:
        if (compiled := self._runner().compiled) not in self._tables:
            self._tables[compiled] = column_table(compiled, self._columns)
        return ParameterTable(self._tables[compiled], values, has_prior)

    def _catch_up(self) -> None:
        self._compiled = self._compiled.latest()
