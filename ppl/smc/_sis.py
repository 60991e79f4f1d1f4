"""Sequential importance sampling."""

from typing import Any

from ppl._checks import check_flag
from ppl.accumulators._plugins import Plugins
from ppl.modeling import Model
from ppl.smc._filter_sampler import FilterSampler, FilterState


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
