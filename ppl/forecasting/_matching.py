"""Tells whether a model could have given the draws that a forecast takes from a fit.

Both models run as tasks on the draws of a few rows, so this is only for when their totals differ.

A draw with no name is known only by its step and its turn in that step. On longer data those stay
the same if all that is new comes last, but not, say, if each of several series grows.
"""

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ppl.accumulators import Name, base_of, format_name, indices_of, is_unnamed
from ppl.errors import ModelError
from ppl.forecasting._fit import Fit
from ppl.forecasting._outline import Observation, Outline, Turn
from ppl.modeling import Model, describe_location, reading
from ppl.tasks import same_state

# A model may have a solver in it, whose answers differ by its tolerance.
_TOLERANCE = 1e-3


class Row(NamedTuple):
    """The draws of one row of a fit, and the totals that the fit had for them; or NaN."""

    values: dict[Name, Any]
    log_likelihood: float
    log_prior: float


def outline_of_fit(
    fit: Fit, values: dict[Name, Any], steps: int | None, until: Collection[Name] = ()
) -> Outline:
    assert fit.model is not None
    with reading(fit.fed):
        return Outline().trace(fit.model, values, steps, until)


def changed_since(fit: Fit, outline: Outline, row: Row) -> str | None:
    """If the fit's own model no longer gives the row its totals."""
    pairs = [(outline.log_prior, row.log_prior)]
    pairs += [(outline.log_likelihood, row.log_likelihood)] * (not fit.likelihoods)
    is_same = all(b != b or _is_close(a, b) for a, b in pairs)
    return None if is_same else "something that it reads from outside, such as a global"


@dataclass
class Comparison:
    # What the model changes, as the object of "it changes".
    change: str | None = None
    # Whether it makes named draws in other steps than the fit did.
    has_moved: bool = False
    # The step after all the fit's data, if its draws with no name do not suit the forecast.
    stale_ending: int | None = None
    # Named draws that it did not make.
    unused: set[Name] = field(default_factory=set)

    def add(
        self,
        fit: Fit,
        model: Model[Any],
        row: Row,
        steps: int | None,
        keep: Collection[Name] | None,
    ) -> None:
        """The row has taken so many steps. Raises `ModelError`."""
        values = row.values
        kept = [n for n in values if keep is None or n in keep or base_of(n) in keep]
        if keep is not None and not kept:
            return
        old = outline_of_fit(fit, values, steps, () if keep is None else kept)
        for name in (n for n in kept if n in old.names and n not in old.draws):
            raise ValueError(f"keep names {format_name(name)}, which is recorded and not drawn")
        new = Outline(old).trace(model, values, None, () if keep is None else kept)
        if keep is None and old.scopes:
            self._check_order(old, new)
            kept = [n for n in kept if not self.is_stale(n)]
        both = [name for name in kept if name in old.draws and name in new.draws]
        has_moved = any(old.draws[name][0] != new.draws[name][0] for name in both)
        self.has_moved |= has_moved
        changes = (
            f"the distribution of {format_name(name)}"
            for name in both
            if not _is_close(old.draws[name][1], new.draws[name][1])
        )
        # With parameters alone, other covariates for missing data are an ordinary prediction.
        has_states = not has_moved and any(old.draws[name][0] for name in both)
        last = math.inf if steps is None else steps
        others = _changed_observations(old, new, last, has_states) if keep is None else ()
        self.change = self.change or next(itertools.chain(changes, others), None)
        if keep is None and not self.change:
            self.change = _feedback(old, new, model, values) or changed_since(fit, old, row)
        unmet = {name for name in kept if name not in new.names and not is_unnamed(name)}
        if unmet and isinstance(new.error, ModelError) and not self.change:
            raise new.error
        self.unused |= unmet

    def is_stale(self, name: Name) -> bool:
        return is_unnamed(name) and indices_of(name)[0] == self.stale_ending

    def _check_order(self, old: Outline, new: Outline) -> None:
        turns = [turn for turn in new.scopes if turn in old.scopes]
        last = max(step for step, _ in old.scopes)
        step = min(_departures(old, new, turns), default=last + 1)
        # A value that was meant for another draw may well be the cause of a failure.
        fails_there = step > last and new.error and len(new.points) == last
        if old.ends_unscored and len(old.points) == last and (step == last or fails_there):
            self.stale_ending = last
        elif later := [turn for turn in turns if turn[0] >= step]:
            raise ModelError(
                "the forecast does not make its draws with no name in the order of the fit, so it "
                "cannot tell which is which. Give them names, and fit again; or pass `keep` or "
                "`redraw_from` to draw them anew"
                + describe_location(later[0][0], None, *new.lines[later[0]])
            )


def _departures(old: Outline, new: Outline, turns: list[Turn]) -> Iterator[int]:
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


def _changed_observations(
    old: Outline, new: Outline, last: float, has_states: bool
) -> Iterator[str]:
    """Data may be left out or added, and may change places. They may not be replaced."""
    own = {turn: one for turn, one in new.observations.items() if turn[0] < last}
    for turn, one in own.items() if has_states else ():
        if one.is_borrowed and not _is_close(one.log_prob, old.observations[turn].log_prob):
            yield f"the distribution of {_describe(turn, one)}"
    ours, theirs = (
        sorted((*point, turn) for turn, one in observations.items() for point in one.points)
        for observations in (own, old.observations)
    )
    extra, matched, at = [], 0, 0
    for value, term, turn in ours:
        while (
            at < len(theirs)
            and theirs[at][:2] < (value, term)
            and not _is_same(theirs[at], value, term)
        ):
            at += 1
        if at < len(theirs) and _is_same(theirs[at], value, term):
            at, matched = at + 1, matched + 1
        else:
            extra.append(turn)
    if extra and matched < len(theirs):
        yield f"{_describe(turn := min(extra), own[turn])}, or its distribution"


def _feedback(old: Outline, new: Outline, model: Model[Any], values: dict[Name, Any]) -> str | None:
    """The forecast draws the data that `new` has borrowed. That must not reach anything else."""
    if not (borrowed := [turn for turn, one in new.observations.items() if one.is_borrowed]):
        return None
    drawing = Outline(old, borrows=False).trace(model, values, None, ())
    densities = ((own[1], drawing.draws.get(name, own)[1]) for name, own in new.draws.items())
    pairs = (
        (one, drawing.observations.get(turn, one))
        for turn, one in new.observations.items()
        if not one.is_borrowed
    )
    if all(itertools.starmap(_is_close, densities)) and all(
        _is_close(a.log_prob, b.log_prob) and same_state(a.value, b.value, when_unsure=True)
        for a, b in pairs
    ):
        return None
    last = _describe(borrowed[-1], new.observations[borrowed[-1]])
    return f"data that later steps depend on into missing values, up to {last}"


def _is_same(point: tuple[float, float, Turn], value: float, term: float) -> bool:
    return point[0] == value and _is_close(point[1], term)


def _is_close(a: float | None, b: float | None) -> bool:
    return a is None or b is None or math.isclose(a, b, rel_tol=1e-6, abs_tol=_TOLERANCE)


def _describe(turn: Turn, observation: Observation) -> str:
    kind = "factor" if observation.is_factor else "observation"
    name = "" if observation.name is None else f" {format_name(observation.name)}"
    return f"the {kind}{name} at step {turn[0]}"
