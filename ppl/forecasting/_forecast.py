"""Forecasts, scenarios, replicates and simulations."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ppl.accumulators import DATA, UNNAMED, Name, base_of, format_name
from ppl.compiler import CompilePlan
from ppl.engines import Engine, Kept
from ppl.errors import DiagnosticWarning, ModelError, _warn
from ppl.forecasting._fit import EngineOptions, Fit
from ppl.forecasting._following import NEVER, FinishedRuns, RunPlan, follow
from ppl.forecasting._matching import Comparison, Row, changed_since, outline_of_fit
from ppl.forecasting._paths import ForecastPaths
from ppl.forecasting._present import from_present
from ppl.modeling import Drawn, Given, Model, Pin, Points, ShapeError, reading
from ppl.particles import LatestPaths, Population, Slots, taken_from

_TAKES_DRAWS = CompilePlan(takes_offers=True, points=Points.DRAWN)
# The most rows to compare on tasks, and their draws in all, which take a few tenths of a second.
_ROWS_COMPARED, _DRAWS_COMPARED = 40, 4000


class Scenario(NamedTuple):
    """Which draws a forecast takes from its fit."""

    keep: Collection[Name] | None = None
    redraw_from: int | None = None


def simulation(
    model: Model[Any], values: Mapping[Any, Any] | None, size: int, key: int, options: EngineOptions
) -> tuple[ForecastPaths, str]:
    """With the name of the engine, as the others here."""
    if values is not None:
        model = model._with(Pin(Given(values, "simulate", model.__name__), observed=False))
    engine = options.engine_for(model, CompilePlan(points=Points.DRAWN), size)
    finished, name = _follow(
        options, engine, RunPlan((), np.arange(size), key, 0, 0, redrawn=Drawn.ALL)
    )
    return ForecastPaths.of(finished), name


def replicates(fit: Fit, rows: Slots, key: int) -> tuple[ForecastPaths, str]:
    slots, lanes = np.unique(rows, return_inverse=True)
    taken = taken_from(fit.paths, slots, fit.steps, None)
    plan = RunPlan(taken, lanes, key, 0, 0, most_steps=NEVER if fit.steps is None else fit.steps)
    with reading(fit.fed):
        engine = fit.own_engine(len(rows), takes_offers=True, points=Points.DRAWN)
        finished, name = _follow(fit.options, engine, plan)
        paths = ForecastPaths.of(finished)
        if not paths.few.names(DATA):
            _warn("the model has no `observe`, so replicates draw nothing anew", DiagnosticWarning)
    row = next(_rows(fit, slots[:1], fit.steps))
    if change := changed_since(fit, outline_of_fit(fit, row.values, fit.steps), row):
        _warn(f"the model is no longer that of the fit: it changes {change}", DiagnosticWarning)
    elif trouble := _refusals(finished.population):
        _warn(
            f"{trouble}. Later draws depend on the data, so use one_step_ahead", DiagnosticWarning
        )
    return paths, name


def forecast(
    fit: Fit, model: Model[Any], rows: Slots, key: int, scenario: Scenario
) -> tuple[ForecastPaths, str]:
    refusals = None
    if isinstance(fit.paths, LatestPaths) and scenario.keep is None:
        paths, engine, change, steps = from_present(fit, model, rows, key, scenario.redraw_from)
    else:
        try:
            finished, paths, engine, change = _Forecast(fit, model, rows, key, scenario).run()
        except ShapeError as error:
            error.add_note("  If that value is the fit's, name in `keep` only what to take.")
            raise
        steps, refusals = finished.steps, _refusals(finished.population)
    more = paths.observations - fit.paths.observations
    if scenario != Scenario() and paths.few.observations != paths.observations:
        more = 0  # Their number is random.
    if dropped := fit.paths.pinned - paths.pinned:
        trouble = (
            f"the fit had {format_name(min(dropped))} conditioned or fixed, and the forecast draws "
            "it from the prior; do the same to this model"
        )
    elif change and scenario.redraw_from:
        trouble = (
            f"this model could not have given the draws before step {scenario.redraw_from:,}, "
            f"which the forecast takes from the fit: it changes {change}. The change must start "
            "at that step, counted by calls of `observe` and `factor`; a `fix` acts from step 0"
        )
    elif change:
        trouble = (
            f"this model could not have given the draws that the forecast takes from the fit: it "
            f"changes {change}. For a scenario, name only the parameters to take in `keep`, or "
            "pass the step of the change, if above 0, as `redraw_from`. For other data, fit those"
        )
    elif refusals:
        trouble = f"{refusals}. Name in `keep` what those depend on too, or use `redraw_from`"
    elif scenario.redraw_from == 0:
        trouble = (
            "redraw_from=0 takes nothing from the fit, since even the parameters are drawn in step "
            "0. Name them in `keep`; or for the prior, pass keep=[]"
        )
    elif (scenario.redraw_from or 0) > steps:
        trouble = (
            f"redraw_from is {scenario.redraw_from:,}, but the model has only {steps:,} steps, so "
            "it has no effect. It counts the model's calls of `observe` and `factor`"
        )
    elif more > 0:
        trouble = (
            f"the model has {more} more observations or factors than the fit had, and the forecast "
            "is not conditioned on them; mark the future as missing, or fit the longer data"
        )
    else:
        return paths, engine
    _warn(trouble, DiagnosticWarning)
    return paths, engine


def _refusals(population: Population) -> str | None:
    refused = np.broadcast_to(population.live.novelty().refused, len(population))
    if count := np.count_nonzero(refused):
        return (
            f"in {count:,} of the {len(refused):,} rows, a draw from the fit is impossible beside "
            "what was drawn anew, and so was drawn anew too"
        )
    return None


def _rows(fit: Fit, slots: Slots, steps: int | None) -> Iterator[Row]:
    for taken in taken_from(fit.paths, slots, steps, None):
        for lane in range(taken.ancestry.size):
            yield Row(taken.values(lane), taken.log_likelihood[lane], taken.log_prior[lane])


def _follow(options: EngineOptions, engine: Engine, plan: RunPlan) -> tuple[FinishedRuns, str]:
    def job(own: Engine) -> tuple[FinishedRuns, str]:
        own.require_room(len(plan.rows), Kept.PRESENT)
        return follow(own, plan), own.name

    return options.run(engine, job)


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
            self._plan = RunPlan(taken, lanes, key, 0, start, past, end)
        else:
            bases = set(map(base_of, self._keep))
            taken = taken_from(fit.paths, self._slots, self._steps, bases)
            taken = [part.only(self._is_kept) for part in taken]
            self._plan = RunPlan(taken, lanes, key, 0, 0)
            found = {own.base for part in taken for own in part.series()}
            if scenario.redraw_from is not None and (absent := bases - found):
                raise ValueError(
                    f"keep names {format_name(min(absent))}, which is not drawn before step "
                    f"{scenario.redraw_from}; leave out one of the two options"
                )

    def run(self) -> tuple[FinishedRuns, ForecastPaths, str, str | None]:
        """It also gives what the model changes, if anything."""
        options, plan = self._fit.options, self._plan
        engine = options.engine_for(self._model, _TAKES_DRAWS, len(plan.rows))
        finished = failure = None
        try:
            finished, name = _follow(options, engine, plan)
        except Exception as error:  # Draws in the wrong places may be its cause.
            failure = error
        found = self._compare(finished)
        if found.stale_ending is not None:
            taken = [part.only(lambda name: not found.is_stale(name)) for part in plan.taken]
            plan = plan._replace(taken=taken)
        if found.has_moved and plan.shared:
            plan = plan._replace(shared=0)
        if plan is not self._plan:
            finished, name = _follow(options, engine, plan)
        elif failure is not None:
            raise failure
        assert finished is not None
        paths = ForecastPaths.of(finished)
        for unused in sorted(found.unused, key=repr):
            base = base_of(unused)
            if base not in paths.pinned and unused not in paths.runs.names(base):
                raise ModelError(
                    f"predict was given {format_name(unused)}, but {self._model.__name__} made no "
                    "such draw. Pass the model with all its past, or name in `keep` what to take, "
                    "with the indices of any family that it has only a part of"
                )
        if self._fit.model is None:
            self._require_shapes(paths)
        return finished, paths, name, found.change

    def _is_kept(self, name: Name) -> bool:
        return self._keep is None or name in self._keep or base_of(name) in self._keep

    def _suspects(self, finished: FinishedRuns) -> tuple[Slots, bool]:
        """The rows whose totals are not those of the fit, and whether that is in their draws."""
        plan = self._plan
        priors = np.concatenate([part.log_prior for part in plan.taken])[plan.rows]
        weights = np.concatenate([part.log_likelihood for part in plan.taken])[plan.rows]
        has_ending = plan.shared < plan.counted <= finished.steps
        scored = finished.earlier_log_likelihood if has_ending else finished.log_likelihood
        if len(rows := np.flatnonzero(~np.isclose(finished.log_taken, priors, 1e-10, 1e-7))):
            return rows, True
        return np.flatnonzero(~np.isclose(scored, weights, 1e-10, 1e-7)), False

    def _compare(self, finished: FinishedRuns | None) -> Comparison:
        fit, found, plan = self._fit, Comparison(), self._plan
        if fit.model is None:
            return self._compare_totals(finished) if finished and self._keep is None else found
        suspects = np.arange(len(plan.rows))
        if finished is not None and self._keep is None:
            suspects = self._suspects(finished)[0]
        if not len(suspects) or (self._keep is not None and not self._keep):
            return found
        slots, draws = np.unique(self._slots[plan.rows[suspects]]), 0
        # The first shows how long a run is.
        for row in _rows(fit, slots[:1], self._steps):
            found.add(fit, self._model, row, self._steps, self._keep)
            draws = len(row.values) + fit.paths.observations + 1
        count = min(len(slots) - 1, _ROWS_COMPARED, _DRAWS_COMPARED // draws)
        others = slots[np.linspace(len(slots) - 1, 1, count).astype(np.intp)[::-1]]
        for row in _rows(fit, others, self._steps) if count and not found.change else ():
            found.add(fit, self._model, row, self._steps, self._keep)
            if found.change:
                break
        return found

    def _compare_totals(self, finished: FinishedRuns) -> Comparison:
        """All that can be done for a fit that has no model."""
        fit, (suspects, in_draws) = self._fit, self._suspects(finished)
        if fit.paths.names(UNNAMED):
            _warn(
                "a result that was pickled cannot check that the forecast makes its draws with no "
                "name in the order of the fit. Forecast from a saved sampler, or name those draws",
                DiagnosticWarning,
            )
        is_known = not any(np.isnan(part.log_prior).any() for part in self._plan.taken)
        has_data = finished.population.paths().observations >= fit.paths.observations
        is_telling = is_known and (in_draws or (has_data and not fit.likelihoods))
        is_changed = is_telling and len(suspects) > 0
        change = "the density of its draws or of its data" if is_changed else None
        return Comparison(change, has_moved=len(suspects) > 0)

    def _require_shapes(self, paths: ForecastPaths) -> None:
        """A draw of another shape takes no value."""
        firsts = {own.base: own for part in self._plan.taken for own in part.series()}
        for base, series in firsts.items():
            (name,) = series.names(series.indices[:1])
            if base != UNNAMED and name in paths.few.names(base):
                old, new = np.shape(series.values[0]), np.shape(paths.few.column(name).values[0])
                if old != new:
                    raise ModelError(
                        f"{format_name(name)} has shape {old} in the fit, and {new} in this model"
                    )
