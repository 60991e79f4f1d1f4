"""What SIS and SMC share: a sampler that is one particle filter."""

from collections.abc import Callable, Iterable
from typing import Any, Self

from ppl._checks import check_flag
from ppl.accumulators._names import format_name, near_names
from ppl.accumulators._plugins import Plugins
from ppl.engines._choice import Engine
from ppl.errors import DiagnosticWarning, _warn
from ppl.filtering._figures import Figures
from ppl.filtering._filter import Filter
from ppl.filtering._watching import Watcher
from ppl.modeling import Model
from ppl.particles._population import Population
from ppl.particles._resampling import Resampler
from ppl.particles._weights import least_ess
from ppl.results import Result
from ppl.results._origin import Kind
from ppl.running._feeding import OnlineSampler
from ppl.storage._section import Section
from ppl.storage._values import Codec


class FilterSampler(OnlineSampler):
    def __init__(
        self,
        model: Model[Any],
        particles: int,
        seed: int | None,
        accumulators: Plugins,
        engine: str,
        threads: int | None,
        *,
        resampler: Resampler | None,
        ess_threshold: float,
        watch: Iterable[str],
        history: bool,
    ) -> None:
        super().__init__(model, particles, seed, accumulators, engine, threads)
        self._resampler, self._least_ess = resampler, least_ess(ess_threshold, self._particles)
        self._ess_threshold, self._watch = float(ess_threshold), Watcher(watch).names
        self._has_history = check_flag("history", history)
        self._launch()

    @property
    def _is_done(self) -> bool:
        return self._filter.is_over

    def _new_engine(self) -> Engine:
        return self._start_engine(self._particles, False, forgets=not self._has_history)

    def _begin(self) -> None:
        population = self._engine.start(self._particles, self._key)
        self._filter, self._figures = Filter(population, self._key, *self._rules()), Figures.begin()

    def _rules(self) -> tuple[Resampler | None, float, Watcher]:
        return self._resampler, self._least_ess, Watcher(self._watch)

    def _step(self, most_steps: int) -> int:
        self._require_items()
        progress = self._filter.advance(most_steps)
        self._figures = self._figures.after(progress)
        if self._filter.is_over:
            self._warn_of_unseen_names()
        return len(progress.ess) * progress.observed

    def _warn_of_unseen_names(self) -> None:
        for name in self._filter.watcher.unseen():
            hint = near_names(name, self._filter.population.paths().names())
            _warn(
                f"watch names {format_name(name)}, but there was no such site{hint}",
                DiagnosticWarning,
            )

    def _scout(self) -> tuple[Population, int]:
        return self._filter.population, int(self._filter.weights.logs.argmax())

    def _open_report(self) -> None:
        if not self._has_history:
            self._figures, self._bookmark = self._figures.cleared(), None
            self._filter.watcher.clear()

    def _result(self) -> Result:
        population = self._filter.population
        return Result(
            population.paths(),
            self._filter.weights.normalised,
            population.engine,
            self._origin(Kind.RESAMPLED if self._resampler else Kind.INDEPENDENT, self._is_done),
            watched=self._filter.watcher.report(counts_from_zero=not self._has_history),
            **self._figures.for_result(),
        )

    def _copy(self) -> Self:
        return self._with_filter(self._filter.copy())

    def _way_back(self) -> Callable[[], Self]:
        rest, recall = self._with_filter(None), self._filter.bookmark()
        return lambda: rest._with_filter(recall())

    def _with_filter(self, own: Any) -> Self:
        twin = self._shallow_copy()
        twin._filter = own
        return twin

    def _close(self) -> None:
        self._filter.close()

    def _state(self, codec: Codec) -> dict[str, Any] | None:
        if not self._position:
            return None
        return {"figures": self._figures.document(), "filter": self._filter.document(codec)}

    def _restore(self, state: Section, codec: Codec) -> None:
        self._figures = Figures.read(state["figures"], is_whole=self._has_history)
        setting = self._engine, self._particles, self._figures.steps, self._key
        self._filter = Filter.read(state["filter"], codec, *setting, *self._rules())
