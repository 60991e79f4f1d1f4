"""Checks that a forecast takes each draw with no name at the place where the fit made it.

Such a draw is known only by its step and its turn in that step. On longer data those stay the same
if all that is new comes last, but not, say, if each of several series grows.
"""

import collections
import contextlib
import itertools
from collections.abc import Hashable, Iterator
from typing import Any, Self

import numpy as np

from ppl.accumulators import UNNAMED, Accumulator, Name, Site, canonical_name, links
from ppl.errors import DiagnosticWarning, ModelError, _holding_warnings, _warn
from ppl.modeling import (
    Model,
    Purpose,
    Retraced,
    describe_location,
    reading,
    scopes_of,
    suspended_line,
)
from ppl.particles import Paths, Slots, values_along
from ppl.results._origin import Origin
from ppl.tasks import current_task

_RUNS_CHECKED = 3


class _Outline(Accumulator):
    """The course of one run."""

    name = "ppl.outline"

    def __init__(self) -> None:
        # For each draw with no name, by step and turn: its `yield`, and the calls and loops around.
        self.draws: dict[tuple[int, int], tuple[Hashable, list[Any]]] = {}
        self.lines: dict[tuple[int, int], tuple[str, int]] = {}
        # The step of each site that has an index, and the number of data points in each step.
        self.steps: dict[Name, int] = {}
        self.points: list[int] = []
        self.ends_unscored, self.has_failed = False, True

    def on_sample(self, site: Site) -> Self:
        if site.name is None:
            run = current_task()._attachment
            turn = run.rng.step, run.unnamed - 1
            self.draws[turn], self.lines[turn] = scopes_of(run), suspended_line(run)
        return self

    def on_observe(self, site: Site) -> Self:
        if isinstance(site.name, tuple):
            self.steps.setdefault(canonical_name(site.name), len(self.points))
        return self

    def numbered(self, turns: list[tuple[int, int]]) -> Iterator[list[int]]:
        """Places and scopes by the order first met, so that two runs or functions compare."""
        numbers = collections.defaultdict[Hashable, int](itertools.count().__next__)
        for place, scopes in map(self.draws.__getitem__, turns):
            yield [numbers[key] for key in (place, *map(id, scopes))]


def unnamed_to_redraw(
    model: Model[Any], origin: Origin, fitted: Paths, steps: int, parents: Slots
) -> list[Name]:
    """Those that the fit made after all its data, if the forecast goes another way from there.

    Raises `ModelError` if it goes another way before.
    """
    names: Any = fitted.names(UNNAMED)
    if origin.model is None:
        _warn(
            "a result that was pickled cannot check that the forecast makes its draws with no name "
            "in the order of the fit. Forecast from a saved sampler, or name those draws",
            DiagnosticWarning,
        )
        return []
    last = max(name[1] for name in names)
    slots = np.append(parents[:: -(-len(parents) // _RUNS_CHECKED)], _maker(fitted, last))
    redraws = False
    for values in values_along(fitted, np.unique(slots)):
        with reading(origin.fed):
            old = _outline(
                origin.model, Purpose.EVALUATE, values, None if origin.is_whole else steps
            )
        new = _outline(model, Purpose.PREDICT, values, None)
        turns = [turn for turn in new.draws if turn in old.draws]
        step = min(_differences(old, new, turns), default=last + 1)
        # A value that was meant for another draw may well be the cause of a failure.
        fails_there = step > last and new.has_failed and len(new.points) == last
        if old.ends_unscored and len(old.points) == last and (step == last or fails_there):
            redraws = True
        elif later := [turn for turn in turns if turn[0] >= step]:
            raise ModelError(
                "the forecast does not make its draws with no name in the order of the fit, so it "
                "cannot tell which is which. Give them names, and fit again"
                + describe_location(later[0][0], None, *new.lines[later[0]])
            )
    return [name for name in names if redraws and name[1] == last]


def _maker(paths: Paths, step: int) -> int:
    """A particle that has made a draw with no name in this step."""
    return int(paths.column((UNNAMED, step, 0)).slots[0])


def _differences(old: _Outline, new: _Outline, turns: list[tuple[int, int]]) -> Iterator[int]:
    """Steps at which the two runs are not at the same point of the model or of the data."""
    for (step, _), a, b in zip(turns, old.numbered(turns), new.numbered(turns), strict=True):
        if a != b:
            yield step
    for name, step in old.steps.items():
        if new.steps.get(name, step) != step:
            yield min(step, new.steps[name])
    # Data may be left out or added. Both at once mean that they have moved.
    gains = [b - a for a, b in itertools.zip_longest(old.points, new.points, fillvalue=0)]
    if gains and min(gains) < 0 < max(gains) and not sum(gains):
        yield int(np.flatnonzero(gains)[0])


def _outline(
    model: Model[Any], purpose: Purpose, values: dict[Name, Any], steps: int | None
) -> _Outline:
    """As far as the run gets. The forecast itself reports errors and gives warnings."""
    task = model._start(purpose, 0, [_Outline()])
    run, seen, total = task._attachment, None, 0
    (outline,) = run.plugins
    assert isinstance(outline, _Outline)
    with task, contextlib.suppress(Exception), np.errstate(all="ignore"), _holding_warnings():
        run.common.is_quiet = True
        task._give(Retraced(values))
        for step, _ in enumerate(itertools.islice(task, steps)):
            for link in links(run.trace):
                if link is seen:
                    break
                if isinstance(name := link[1], tuple) and name[0] != UNNAMED:
                    outline.steps[name] = step
            outline.points.append(run.rng.step + run.surplus - total)
            seen, total = run.trace, run.rng.step + run.surplus
        outline.ends_unscored, outline.has_failed = run.body is None and not run.route, False
    return outline
