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
from ppl.particles import Population, Slots, Taken, choices_in

NEVER = sys.maxsize


class Course(NamedTuple):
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

    def drawn_at(self, step: int) -> Drawn:
        return Drawn(2 if step >= self.redraws_from else step >= self.fills_from)


class Followed(NamedTuple):
    population: Population
    # For each counted step but the last; and the log density of the draws that were taken in all.
    log_likelihood: Array
    log_taken: Array
    # The likelihood of the last one too.
    whole_log_likelihood: Array
    # Whether it drew nothing anew in the steps that rows may share.
    is_alike: bool
    # Whether `solve_ode` has ended each run.
    is_failed: Flags


def follow(engine: Engine, course: Course) -> Followed:
    planned = course.shared
    if len(course.taken) != 1:
        course = course._replace(shared=0)
    with progress_bar(None, "running the model") as count_steps:
        while not (run := _Run(engine, course)).share():
            run.population.close()
            course = course._replace(shared=run.step - 1)
        count_steps(run.step)
        run.spread()
        while not run.is_over and run.step < course.most_steps:
            count_steps(run.go_on())
    before, taken, whole, failures = run.totals
    return Followed(run.population, before, taken, whole, course.shared == planned, failures > 0)


class _Run:
    def __init__(self, engine: Engine, course: Course) -> None:
        self._course, self.step, self.is_over = course, 0, False
        size = course.taken[0].ancestry.generations[0].size if course.shared else len(course.rows)
        self.population, self.totals = engine.start(size, course.key), np.zeros((4, size))
        self._generation, self._offers = 0, list[Offer]()
        self._steering: Offers | None = None

    def share(self) -> bool:
        """Take the shared steps. False if the last that it took has drawn anything anew."""
        course = self._course
        spans = course.taken[0].ancestry.spans() if course.shared else ()
        for self._generation, (generation, steps) in enumerate(spans):
            if generation.parents is not None:
                self._resample(generation.parents)
            self._offer([Offer(choices_in(generation), is_pinned=True)])
            for _ in steps:
                if self.step == course.shared:
                    return True
                self._advance()
                if course.fills_from < self.step and self.population.live.has_drawn_anew():
                    return False
        return True

    def spread(self) -> None:
        """Give each row a particle of its own, with the draws that it has yet to take."""
        course, offers, first = self._course, [], 0
        for taken in course.taken:
            is_own = (first <= course.rows) & (course.rows < first + taken.ancestry.size)
            lineages = taken.lineages((course.rows - first) * is_own, self._generation)
            later = taken.ancestry.generations[self._generation :]
            offers += [
                Offer(choices_in(generation), True, runs=np.where(is_own, lanes, -1))
                for generation, lanes in zip(later, lineages, strict=True)
                if generation.draws
            ]
            first += taken.ancestry.size
            if course.shared:
                self._resample(lineages[0])
        self._offer(offers)

    def go_on(self) -> int:
        """By one step, or more if that is quicker."""
        course = self._course
        if self.step >= course.counted:
            self._steer()
            turns = (course.fills_from, course.redraws_from, course.most_steps)
            room = min(turn for turn in turns if turn > self.step) - self.step
            if steps := self.population.coast(room):
                self.step += steps
                return steps
        self._advance()
        return 1

    def _advance(self) -> None:
        self._steer()
        step = self.population.advance()
        self.step, self.is_over = self.step + 1, not step.observed
        self.totals[3, list(step.failed)] = 1
        if (left := self._course.counted - self.step) >= 0:
            with np.errstate(invalid="ignore"):
                self.totals[1:3] += step.log_correction, step.log_likelihood
                self.totals[0] += step.log_likelihood if left else 0.0

    def _resample(self, parents: Slots) -> None:
        self.population.resample(parents)
        self.totals = self.totals[:, parents]

    def _offer(self, offers: list[Offer]) -> None:
        self._offers, self._steering = offers, None
        self._steer()

    def _steer(self) -> None:
        drawn = self._course.drawn_at(self.step)
        if self._steering is None or self._steering.drawn is not drawn:
            self._steering = Offers(*self._offers, drawn=drawn)
            self.population.steer(self._steering)
