"""`SIS` and `SMC`: the samplers that are one particle filter."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ppl._checks import check_flag
from ppl.accumulators import Plugins, format_name, near_names
from ppl.engines import Engine, Kept
from ppl.errors import DiagnosticWarning, _warn
from ppl.filtering import NEVER, Figures, Filter, Recipe, Resampling, check_watch, one_step_ahead
from ppl.modeling import Model
from ppl.particles import (
    Families,
    Population,
    Resampler,
    describe_resampler,
    least_ess,
    resolve_resampler,
    systematic,
)
from ppl.results import Kind, Result
from ppl.running import OnlineSampler, SamplerState


@dataclass
class FilterState(SamplerState):
    figures: Figures
    filter: Filter


class FilterSampler(OnlineSampler[FilterState]):
    _makes_offers = False
    _resampling = NEVER

    def _begin(self, engine: Engine) -> FilterState:
        has_paths = self._resampling is NEVER and self._has_history
        engine.require_room(self._particles, Kept.PATH if has_paths else Kept.PRESENT)
        own = Filter.begin(engine.start(self._particles, self._key), self._resampling, self._watch)
        if self._resampling.least_ess and not self._is_quasi:
            own.families = Families.begin(self._particles)
        return FilterState(engine, Figures.begin(), own)

    def _after_load(self, state: FilterState) -> None:
        state.filter.resampling = self._resampling

    def _step(self, state: FilterState, most_steps: int) -> int:
        if (progress := state.filter.advance(most_steps)) is None:
            raise state.filter.degeneracy()
        state.figures = state.figures.after(progress)
        for name in state.filter.watcher.unseen() if state.filter.is_over else ():
            hint = near_names(name, state.filter.population.paths().names())
            _warn(
                f"watch names {format_name(name)}, but there was no such site{hint}",
                DiagnosticWarning,
            )
        return len(progress.ess) * progress.observed

    def _is_done(self, state: FilterState) -> bool:
        return state.filter.is_over

    def _result(self, state: FilterState) -> Result:
        kind = Kind.INDEPENDENT if self._resampling is NEVER else Kind.RESAMPLED
        ess = None if self._is_quasi else state.filter.weights.ess
        checks = ess, state.engine.setup.changed_constant
        recipe = Recipe(self._particles, self._key, self._resampling, *checks)
        findings: dict[str, Any] = {"look_ahead": functools.partial(one_step_ahead, recipe)}
        findings["troubles"], setup = state.filter.alignment.troubles, state.engine.setup
        if not self._has_history:  # No path could then show that a constant has changed.
            setup.constants  # noqa: B018
            findings["changed_constant"] = setup.changed_constant
        return Result(
            state.filter.population.paths(),
            state.filter.weights.normalised,
            state.engine.name,
            self._origin(kind, state.filter.is_over, **findings),
            watched=state.filter.watcher.report(counts_from_zero=not self._has_history),
            log_evidence_error=state.filter.error(),
            **state.figures.for_result(),
        )

    def _heaviest(self, state: FilterState) -> tuple[Population, int]:
        return state.filter.population, int(state.filter.weights.logs.argmax())

    def _open_report(self, state: FilterState) -> None:
        if not self._has_history:
            state.figures, self._bookmark = state.figures.cleared(), None
            state.filter.watcher.clear()


class SIS(FilterSampler):
    """Independent runs of the model, each weighted by its likelihood. It never resamples.

    `history` is as for `SMC`.
    """

    def __init__(
        self,
        model: Model[Any],
        *,
        particles: int = 1000,
        seed: int | None = None,
        accumulators: Plugins = (),
        engine: str = "auto",
        threads: int | None = None,
        history: bool = True,
    ) -> None:
        super().__init__(model, particles, seed, accumulators, engine, threads)
        self._launch(FilterState, self._particles, history=check_flag("history", history))


class SMC(FilterSampler):
    """A particle filter: one step for each observation, with resampling between steps.

    It resamples when the effective sample size falls below `ess_threshold * particles`, and always
    for a threshold of 1. `resampler` is "systematic", "stratified", "residual", "multinomial", or a
    function of the weights and a NumPy `Generator` that returns the ancestors' indices. The names
    in `watch` get filtering distributions, under `result.filtered(name)`.

    With `history=False` its memory does not grow: a result has only the latest value under each
    name, and the figures of the steps since the last `feed`.

    `quasi=True` is sequential quasi-Monte Carlo, which is far more precise for a small state.
    """

    def __init__(
        self,
        model: Model[Any],
        *,
        particles: int = 1000,
        seed: int | None = None,
        accumulators: Plugins = (),
        engine: str = "auto",
        threads: int | None = None,
        resampler: str | Resampler = "systematic",
        ess_threshold: float = 0.5,
        watch: Iterable[str] = (),
        history: bool = True,
        quasi: bool = False,
    ) -> None:
        resampler = resolve_resampler(resampler)
        super().__init__(model, particles, seed, accumulators, engine, threads)
        if self._take_quasi(quasi) and (
            resampler is not systematic or ess_threshold not in (0.5, 1)
        ):
            raise ValueError(
                "quasi=True resamples systematically at every step; leave out `resampler` and "
                "`ess_threshold`"
            )
        least = least_ess(1 if quasi else ess_threshold, self._particles)
        self._resampling, self._watch = (
            Resampling.of(self._key, least, resampler),
            check_watch(watch),
        )
        self._launch(
            FilterState,
            self._particles,
            resampler=describe_resampler(resampler),
            ess_threshold=float(ess_threshold),
            watch=self._watch,
            history=check_flag("history", history),
        )
