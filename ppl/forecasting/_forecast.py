"""Forecasts, scenarios, replicates and simulations."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from ppl.accumulators import UNNAMED, Name, base_of, format_name
from ppl.compiler import CompilePlan
from ppl.engines import Engine, Kept
from ppl.errors import DiagnosticWarning, ModelError, _warn
from ppl.forecasting._fit import Fit, Machinery
from ppl.forecasting._following import NEVER, Course, Followed, follow
from ppl.forecasting._matching import Comparison
from ppl.forecasting._paths import ForecastPaths
from ppl.forecasting._present import forecast_from_present
from ppl.modeling import Given, Model, Pin, Points, reading
from ppl.particles import LatestPaths, Slots, taken_from

_TAKES_DRAWS = CompilePlan(takes_offers=True, points=Points.DRAWN)
_ROWS_COMPARED = 3
# So many draws take the tasks of a comparison about a tenth of a second.
_LONG_RUN = 3000


class Scenario(NamedTuple):
    """Which draws a forecast takes from its fit."""

    keep: Collection[Name] | None = None
    redraw_from: int | None = None


def simulation(
    model: Model[Any], values: Mapping[Any, Any] | None, size: int, key: int, machinery: Machinery
) -> tuple[ForecastPaths, str]:
    """With the name of the engine, as the others here."""
    if values is not None:
        model = model._with(Pin(Given(values, "simulate", model.__name__), observed=False))
    engine = machinery.engine_for(model, CompilePlan(points=Points.DRAWN), size)
    followed, name = _follow(machinery, engine, Course((), np.arange(size), key, 0, 0))
    return ForecastPaths.of(followed), name


def replicates(fit: Fit, rows: Slots, key: int) -> tuple[ForecastPaths, str]:
    slots, lanes = np.unique(rows, return_inverse=True)
    taken = taken_from(fit.paths, slots, fit.steps, None)
    course = Course(taken, lanes, key, 0, 0, most_steps=NEVER if fit.steps is None else fit.steps)
    with reading(fit.fed):
        engine = fit.own_engine(len(rows), takes_offers=True, points=Points.DRAWN)
        followed, name = _follow(fit.machinery, engine, course)
        return ForecastPaths.of(followed), name


def forecast(
    fit: Fit, model: Model[Any], rows: Slots, key: int, scenario: Scenario
) -> tuple[ForecastPaths, str]:
    if isinstance(fit.paths, LatestPaths) and scenario.keep is None:
        paths, engine, change = forecast_from_present(fit, model, rows, key, scenario.redraw_from)
    else:
        paths, engine, change = _Forecast(fit, model, rows, key, scenario).run()
    if dropped := fit.paths.pinned - paths.pinned:
        _warn(
            f"the fit had {format_name(min(dropped))} conditioned or fixed, and the forecast draws "
            "it from the prior; do the same to this model",
            DiagnosticWarning,
        )
    elif change:
        _warn(
            f"this model could not have given the draws that the forecast takes from the fit: it "
            f"changes {change}. For a scenario, name only the parameters to take in `keep`, or "
            "pass the step of the change as `redraw_from`. For other data, fit those",
            DiagnosticWarning,
        )
    elif (more := paths.observations - fit.paths.observations) > 0:
        _warn(
            f"the model has {more} more observations or factors than the fit had, and the forecast "
            "is not conditioned on them; mark the future as missing, or fit the longer data",
            DiagnosticWarning,
        )
    return paths, engine


def _follow(machinery: Machinery, engine: Engine, course: Course) -> tuple[Followed, str]:
    def job(own: Engine) -> tuple[Followed, str]:
        own.require_room(len(course.rows), Kept.PRESENT)
        return follow(own, course), own.name

    return machinery.run(engine, job)


class _Forecast:
    """From a fit that has the draws."""

    def __init__(
        self, fit: Fit, model: Model[Any], rows: Slots, key: int, scenario: Scenario
    ) -> None:
        self._fit, self._model, self._keep = fit, model, scenario.keep
        self._slots, lanes = np.unique(rows, return_inverse=True)
        limits = [steps for steps in (fit.steps, scenario.redraw_from) if steps is not None]
        self._steps = min(limits, default=None)
        if self._keep is None:
            taken = taken_from(fit.paths, self._slots, self._steps, None)
            end = max(part.ancestry.end for part in taken)
            # The step after the data is the first of the future.
            past = end - (self._steps is None or self._steps > end)
            start = NEVER if scenario.redraw_from is None else scenario.redraw_from
            self._course = Course(taken, lanes, key, 0, start, past, end)
        else:
            bases = set(map(base_of, self._keep))
            taken = taken_from(fit.paths, self._slots, self._steps, bases)
            taken = [part.only(self._is_kept) for part in taken]
            self._course = Course(taken, lanes, key, 0, 0)

    def run(self) -> tuple[ForecastPaths, str, str | None]:
        """It also gives what the model changes, if anything."""
        machinery, course = self._fit.machinery, self._course
        engine = machinery.engine_for(self._model, _TAKES_DRAWS, len(course.rows))
        followed = failure = None
        try:
            followed, name = _follow(machinery, engine, course)
        except Exception as error:  # Draws in the wrong places may be its cause.
            failure = error
        found = self._compare(followed)
        if found.stale_ending is not None:
            taken = [part.only(lambda name: not found.is_stale(name)) for part in course.taken]
            course = course._replace(taken=taken)
        if found.has_moved and course.shared:
            course = course._replace(shared=0)
        if course is not self._course:
            followed, name = _follow(machinery, engine, course)
        elif failure is not None:
            raise failure
        assert followed is not None
        paths = ForecastPaths.of(followed)
        for unused in sorted(found.unused, key=repr):
            if base_of(unused) not in paths.pinned and unused not in paths.runs.names(
                base_of(unused)
            ):
                raise ModelError(
                    f"predict was given {format_name(unused)}, but {self._model.__name__} made no "
                    "such draw. Pass the model with all its past, or name in `keep` what to take"
                )
        return paths, name, found.change

    def _is_kept(self, name: Name) -> bool:
        return self._keep is None or name in self._keep or base_of(name) in self._keep

    def _compare(self, followed: Followed | None) -> Comparison:
        fit, found, course = self._fit, Comparison(), self._course
        suspects, is_prior_changed = np.arange(len(course.rows)), False
        if followed is not None and self._keep is None:
            priors = np.concatenate([part.log_prior for part in course.taken])[course.rows]
            weights = np.concatenate([part.log_likelihood for part in course.taken])[course.rows]
            has_ending = course.shared < course.counted
            scored = followed.log_likelihood if has_ending else followed.whole_log_likelihood
            suspects = np.flatnonzero(~np.isclose(followed.log_taken, priors, 1e-10, 1e-7))
            if not (is_prior_changed := len(suspects) > 0):
                suspects = np.flatnonzero(~np.isclose(scored, weights, 1e-10, 1e-7))
        if fit.model is None:
            return self._compare_totals(followed, len(suspects) > 0, is_prior_changed)
        if not len(suspects) or (self._keep is not None and not self._keep):
            return found
        chosen = suspects[:: -(-len(suspects) // _ROWS_COMPARED)]
        for slot in np.unique(self._slots[course.rows[chosen]]):
            (taken,) = taken_from(fit.paths, np.array([slot]), self._steps, None)
            found.add(fit, self._model, values := taken.values(0), self._steps, self._keep)
            if found.change or len(values) > _LONG_RUN:
                break
        return found

    def _compare_totals(
        self, followed: Followed | None, differs: bool, in_prior: bool
    ) -> Comparison:
        """All that can be done for a fit that has no model."""
        if self._keep is None and self._fit.paths.names(UNNAMED):
            _warn(
                "a result that was pickled cannot check that the forecast makes its draws with no "
                "name in the order of the fit. Forecast from a saved sampler, or name those draws",
                DiagnosticWarning,
            )
        is_telling = followed is not None and self._keep is None and (in_prior or followed.is_alike)
        change = "the density of its draws or of its data" if differs and is_telling else None
        return Comparison(change, has_moved=differs)
