"""Takes new particles along the draws of a fit, and on from there.

Rows that share an ancestor share its run too, up to the first step in which anything is drawn anew.
So the past of a filter costs little more than one path.
"""

import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl._progress import progress_bar
from ppl.engines import Engine
from ppl.modeling import Drawn, Offer, Offers
from ppl.numerics import Array, Flags
from ppl.particles import Novelty, Population, Slots, Taken, choices_in

NEVER = sys.maxsize


class RunPlan(NamedTuple):
    taken: Sequence[Taken]
    # For each particle, its lane in those, counted through all of them.
    rows: Slots
    key: int
    # The steps from which it draws the missing observations, and all of them.
    fills_from: int = 0
    redraws_from: int = NEVER
    # The steps that rows may share, those whose totals are wanted, and the most to take.
    shared: int = 0
    counted: int = 0
    most_steps: int = NEVER
    redrawn: Drawn = Drawn.OBSERVED

    def drawn_at(self, step: int) -> Drawn:
        if step >= self.redraws_from:
            return self.redrawn
        return Drawn.MISSING if step >= self.fills_from else Drawn.NONE


class FinishedRuns(NamedTuple):
    population: Population
    # The steps that they took, without the one in which they ended.
    steps: int
    # Over the counted steps: the log density of the draws that were taken, and that of the data
    # that were given, before the last of those steps and after it.
    log_taken: Array
    earlier_log_likelihood: Array
    log_likelihood: Array
    # Whether `solve_ode` has ended each run.
    is_failed: Flags


def follow(engine: Engine, plan: RunPlan) -> FinishedRuns:
    if len(plan.taken) != 1 or not _has_kin(plan):
        plan = plan._replace(shared=0)
    with progress_bar(None, "running the model") as count_steps:
        while not (run := _Run(engine, plan)).share():
            run.population.close()
            plan = plan._replace(shared=run.step - 1)
        count_steps(run.step)
        run.spread()
        while not run.is_over and run.step < plan.most_steps:
            count_steps(run.go_on())
    _, taken, earlier, given, failures = run.totals
    return FinishedRuns(run.population, run.step - run.is_over, taken, earlier, given, failures > 0)


def _has_kin(plan: RunPlan) -> bool:
    """Whether it may pay for the rows to share their steps."""
    first, *later = plan.taken[0].ancestry.generations
    return bool(later) or 2 * first.size <= len(plan.rows)


class _Run:
    def __init__(self, engine: Engine, plan: RunPlan) -> None:
        self._plan, self.step, self.is_over = plan, 0, False
        size = plan.taken[0].ancestry.generations[0].size if plan.shared else len(plan.rows)
        self.population, self.totals = engine.start(size, plan.key), np.zeros((5, size))
        self._generation, self._offers = 0, list[Offer]()
        self._steering: Offers | None = None

    def share(self) -> bool:
        """Take the shared steps. False if the last that it took has drawn anything anew."""
        plan = self._plan
        spans = plan.taken[0].ancestry.spans() if plan.shared else ()
        for self._generation, (generation, steps) in enumerate(spans):
            if generation.parents is not None:
                self._resample(generation.parents)
            self._offer([Offer(choices_in(generation), is_pinned=True)])
            for _ in steps:
                if self.step == plan.shared:
                    return True
                self._advance()
                if (new := self._novelty()) and (new.fresh.any() or new.refused.any()):
                    return False
        return True

    def spread(self) -> None:
        """Give each row a particle of its own, with the draws that it has yet to take."""
        plan, offers, first = self._plan, [], 0
        for taken in plan.taken:
            is_own = (first <= plan.rows) & (plan.rows < first + taken.ancestry.size)
            lineages = taken.lineages((plan.rows - first) * is_own, self._generation)
            later = taken.ancestry.generations[self._generation :]
            offers += [
                Offer(choices_in(generation), True, runs=np.where(is_own, lanes, -1))
                for generation, lanes in zip(later, lineages, strict=True)
                if generation.draws
            ]
            first += taken.ancestry.size
            if plan.shared:
                self._resample(lineages[0])
        self._offer(offers)

    def go_on(self) -> int:
        """By one step, or more if that is quicker."""
        plan = self._plan
        # The totals are wanted after each of the last two steps that are counted.
        is_counted = self.step < plan.counted
        if not is_counted or self.step < plan.counted - 2:
            self._steer()
            turns = plan.fills_from, plan.redraws_from, plan.most_steps, plan.counted - 2
            room = min(turn for turn in turns if turn > self.step) - self.step
            if steps := self.population.coast(room, self.totals[:2] if is_counted else None):
                self.step += steps
                return steps
        self._advance()
        return 1

    def _advance(self) -> None:
        self._steer()
        step = self.population.advance()
        self.step, self.is_over = self.step + 1, not step.observed
        scored, taken, earlier, given, failures = self.totals
        failures[list(step.failed)] = 1
        if self.step <= self._plan.counted:
            with np.errstate(invalid="ignore"):
                taken += step.log_correction
                scored += step.log_likelihood
                if self.step >= self._plan.counted - 1 or self.is_over:
                    new = self._novelty()
                    earlier[:], given[:] = given, scored - (new.log_drawn if new else 0.0)

    def _novelty(self) -> Novelty | None:
        return self.population.live.novelty() if self._plan.fills_from < self.step else None

    def _resample(self, parents: Slots) -> None:
        self.population.resample(parents)
        self.totals = self.totals.take(parents, axis=1)

    def _offer(self, offers: list[Offer]) -> None:
        self._offers, self._steering = offers, None
        self._steer()

    def _steer(self) -> None:
        drawn = self._plan.drawn_at(self.step)
        if self._steering is None or self._steering.drawn is not drawn:
            self._steering = Offers(*self._offers, drawn=drawn)
            self.population.steer(self._steering)
