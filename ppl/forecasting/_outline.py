"""The course of one run on given draws, in enough detail to compare two models by."""

import collections
import copy
import itertools
import math
from collections.abc import Collection, Hashable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from ppl.accumulators import UNNAMED, Accumulator, Name, Site, base_of, canonical_name, links
from ppl.distributions import CIRCLE
from ppl.errors import _holding_warnings
from ppl.modeling import (
    Factor,
    Model,
    Observe,
    Purpose,
    Retraced,
    Run,
    filled,
    find_missing,
    scopes_of,
    suspended_line,
    terms_of,
)
from ppl.numerics import Draws
from ppl.tasks import current_task

# A step, and a turn in it.
Turn = tuple[int, int]


class Observation(NamedTuple):
    """Or a factor."""

    name: Name | None
    is_factor: bool
    value: Any
    # The value and the log density of each of its points that was given.
    points: list[tuple[float, float]]
    log_prob: float | None = None
    # Whether it was missing, and has the value that the other run observed there.
    is_borrowed: bool = False


class Outline(Accumulator):
    """It watches the run as an accumulator, and stands in for missing data as a handler."""

    name = "ppl.outline"

    def __init__(self, other: "Outline | None" = None, borrows: bool = True) -> None:
        """For missing data it draws values, unless it `borrows` them from the `other` run."""
        # Of each draw: its step and its log density.
        self.draws: dict[Name, tuple[int, float]] = {}
        # For each draw with no name: its `yield`, with the calls and loops around; and its line.
        self.scopes: dict[Turn, tuple[Hashable, list[Any]]] = {}
        self.lines: dict[Turn, tuple[str, int]] = {}
        self.observations: dict[Turn, Observation] = {}
        # The step of each site that has an index, and the number of data points in each step.
        self.steps: dict[Name, int] = {}
        self.points: list[int] = []
        self.names: set[Name] = set()
        # The names of the observations that are angles.
        self.angles: set[str] = set()
        self.ends_unscored, self.log_prior, self.log_likelihood = False, 0.0, 0.0
        self.error: Exception | None = None
        self._other, self._turns = other, collections.Counter[int]()
        # The last observation, and its elements that were not given.
        self._turn, self._missing = (0, 0), np.array(False)
        self._stand_ins, self._borrows = 0, borrows

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def trace(
        self, model: Model[Any], values: dict[Name, Any], steps: int | None, until: Collection[Name]
    ) -> Self:
        """As far as the run gets in so many steps, or else `until` it has met those names."""
        task = model._with(self)._start(Purpose.EVALUATE, 0, [self])  # type: ignore[arg-type]
        run, seen, total, left = task._attachment, None, 0, set(until)
        with task, np.errstate(all="ignore"), _holding_warnings():
            run.common.is_quiet = True
            task._give(Retraced(values))
            try:
                for step, _ in enumerate(itertools.islice(task, steps)):
                    for link in itertools.takewhile(lambda own: own is not seen, links(run.trace)):  # noqa: B023
                        left.discard(name := link[1])
                        if isinstance(name, tuple) and name[0] != UNNAMED:
                            self.steps[name] = step
                    count = run.rng.step + run.surplus - self._stand_ins
                    self.points.append(count - total)
                    seen, total = run.trace, count
                    if until and not left:
                        break
                self.ends_unscored = run.body is None and not run.route
            except Exception as error:
                self.error = error
            self.names = {link[1] for link in links(run.trace)}
            self.log_prior, self.log_likelihood = run.log_prior, run.log_likelihood
        return self

    def on_sample(self, site: Site) -> Self:
        run, name = _running(), site.name
        if name is None:
            turn = run.rng.step, run.unnamed - 1
            self.scopes[turn], self.lines[turn] = scopes_of(run), suspended_line(run)
            name = (UNNAMED, *turn)
        self.draws[name] = run.rng.step, site.log_prob
        return self

    def on_observe(self, site: Site) -> Self:
        if getattr(site.dist, "_sort_for_moves", None) == CIRCLE:
            self.angles.add(base_of(site.name or "observed"))
        if isinstance(site.name, tuple):
            self.steps.setdefault(canonical_name(site.name), len(self.points))
        if (own := self.observations.get(self._turn)) is None or own.log_prob is not None:
            self._note(site.name, False, site.value, None)  # It is a conditioned draw.
            own = self.observations[self._turn]
        points = list(_points(site, self._missing))
        self.observations[self._turn] = own._replace(points=points, log_prob=site.log_prob)
        return self

    def announce(self) -> list[Any]:
        return []

    def rewrite(self, request: Any) -> list[Any]:
        if type(request) not in (Observe, Factor):
            return [request]
        value, missing = find_missing(request.value)
        self._note(request.name, type(request) is Factor, value, missing)
        if self._other is None or missing is None:
            return [request]
        own, theirs = self.observations[self._turn], self._other.observations.get(self._turn)
        theirs = theirs if theirs and theirs.name == own.name else None
        fits = theirs and missing.all() and np.shape(value) == _shape_of(theirs.value)
        gaps: Any = theirs and type(request) is Observe and find_missing(theirs.value)[1]
        if np.array_equal(missing, gaps):  # Then the other run has gone on without them too.
            return [request]
        if type(request) is Factor:
            value = 0.0
        elif theirs and fits and self._borrows:
            value = theirs.value
            self.observations[self._turn] = own._replace(is_borrowed=True)
        else:
            value = filled(request.dist, Draws(1, *self._turn), value, missing)
            self.observations[self._turn] = own._replace(value=value)
        self._stand_ins += int(missing.sum()) - _count_missing(value)
        request.pending, request = False, copy.copy(request)
        request.value = value
        return [request]

    def numbered(self, turns: list[Turn]) -> Iterator[list[int]]:
        """Places and scopes by the order first met, so that two runs or functions compare."""
        numbers = collections.defaultdict[Hashable, int](itertools.count().__next__)
        for place, scopes in map(self.scopes.__getitem__, turns):
            yield [numbers[key] for key in (place, *map(id, scopes))]

    def _note(self, name: Any, is_factor: bool, value: Any, missing: Any) -> None:
        step = _running().rng.step
        self._turn, self._missing = (
            (step, self._turns[step]),
            np.asarray(False if missing is None else missing),
        )
        self._turns[step] += 1
        name = name and canonical_name(name)
        self.observations[self._turn] = Observation(name, is_factor, value, [])


def observed_angles(model: Model[Any]) -> set[str]:
    """As far as one run from the prior tells."""
    return Outline().trace(model, {}, None, ()).angles


def _running() -> Run:
    run: Run = current_task()._attachment
    return run


def _count_missing(value: Any) -> int:
    missing = find_missing(value)[1]
    return 0 if missing is None else int(missing.sum())


def _shape_of(value: Any) -> tuple[int, ...]:
    return tuple(getattr(value, "shape", ()))


def _points(site: Site, missing: Any) -> Iterator[tuple[float, float]]:
    """A point that has several numbers goes by their sum, and anything else as 0."""
    if missing.all():
        return iter(())
    terms = np.asarray(terms_of(site.dist, site.value, site.log_prob))
    is_numbers = site.dist is not None and isinstance(site.value, int | float | np.ndarray)
    values = np.asarray(site.value if is_numbers else np.zeros(terms.shape))
    values = np.where(missing, math.nan, values if values.dtype.kind in "biuf" else 0.0)
    values = (
        values.reshape(terms.size, -1).sum(axis=1) if terms.ndim else np.nansum(values).reshape(1)
    )
    return zip(
        values[values == values].tolist(), terms.ravel()[values == values].tolist(), strict=True
    )
