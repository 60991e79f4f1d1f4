"""What SIS and SMC share: a sampler that is one particle filter."""

from dataclasses import dataclass

from ppl.accumulators._names import format_name, near_names
from ppl.engines._engine import Engine
from ppl.errors import DiagnosticWarning, _warn
from ppl.filtering._figures import Figures
from ppl.filtering._filter import NEVER, Filter, degeneracy
from ppl.particles._population import Population
from ppl.results import Result
from ppl.results._origin import Kind
from ppl.running._feeding import OnlineSampler
from ppl.running._state import SamplerState


@dataclass
class FilterState(SamplerState):
    figures: Figures
    filter: Filter


class FilterSampler(OnlineSampler[FilterState]):
    _makes_offers = False
    _resampling = NEVER
    _watch: tuple[str, ...] = ()

    def _begin(self, engine: Engine) -> FilterState:
        own = Filter.begin(engine.start(self._particles, self._key), self._resampling, self._watch)
        return FilterState(engine, Figures.begin(), own)

    def _after_load(self, state: FilterState) -> None:
        state.filter.resampling = self._resampling

    def _step(self, state: FilterState, most_steps: int) -> int:
        if (progress := state.filter.advance(most_steps)) is None:
            raise degeneracy(state.filter.population)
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
        return Result(
            state.filter.population.paths(),
            state.filter.weights.normalised,
            state.engine.name,
            self._origin(kind, state.filter.is_over),
            watched=state.filter.watcher.report(counts_from_zero=not self._has_history),
            **state.figures.for_result(),
        )

    def _heaviest(self, state: FilterState) -> tuple[Population, int]:
        return state.filter.population, int(state.filter.weights.logs.argmax())

    def _open_report(self, state: FilterState) -> None:
        if not self._has_history:
            state.figures, self._bookmark = state.figures.cleared(), None
            state.filter.watcher.clear()
