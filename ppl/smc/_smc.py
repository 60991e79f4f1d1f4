"""Sequential Monte Carlo."""

from collections.abc import Iterable
from typing import Any

from ppl._checks import check_flag
from ppl.accumulators._plugins import Plugins
from ppl.filtering._filter import Resampling
from ppl.filtering._watching import check_watch
from ppl.modeling import Model
from ppl.particles._resampling import Resampler, describe_resampler, resolve_resampler
from ppl.particles._weights import least_ess
from ppl.smc._filter_sampler import FilterSampler, FilterState


class SMC(FilterSampler):
    """A particle filter: one step for each observation, with resampling between steps.

    It resamples when the effective sample size falls below `ess_threshold * particles`, and always
    for a threshold of 1. `resampler` is "systematic", "stratified", "residual", "multinomial", or a
    function of the weights and a NumPy `Generator` that returns the ancestors' indices. The names
    in `watch` get filtering distributions, under `result.filtered(name)`.

    With `history=False` its memory does not grow: a result has only the latest value under each
    name, and the figures of the steps since the last `feed`.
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
    ) -> None:
        resampler = resolve_resampler(resampler)
        super().__init__(model, particles, seed, accumulators, engine, threads)
        least = least_ess(ess_threshold, self._particles)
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
