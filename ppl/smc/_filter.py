"""The loop that SIS and SMC share: resample if due, advance, reweight."""

import math
from collections.abc import Iterable
from typing import Any, Self

from ppl.accumulators._names import format_name, near_names
from ppl.accumulators._plugins import Plugins
from ppl.errors import DiagnosticWarning, _warn
from ppl.modeling import Model
from ppl.numerics import derive_key
from ppl.results import Result
from ppl.smc._population import Population
from ppl.smc._resampling import Resampler, choose_ancestors, systematic
from ppl.smc._sampler import Sampler
from ppl.smc._watching import Watcher
from ppl.smc._weights import Weights, degeneracy, least_ess


class ParticleFilter(Sampler):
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
    ) -> None:
        super().__init__(model, particles, seed, engine, threads)
        self._resampler, self._resampling_key = resampler, derive_key(self._key, "resampling")
        self._least_ess = least_ess(ess_threshold, self._particles)
        self._watcher = Watcher(watch)
        self._weights = self._equal_weights = Weights.equal(self._particles)
        self._ess: list[float] = []
        self._increments: list[float] = []
        self._done = False
        self._population = self._start(accumulators)

    @property
    def done(self) -> bool:
        return self._done

    def _start(self, accumulators: Plugins) -> Population:
        engine = self._start_engine(accumulators, self._particles, takes_offers=False)
        return engine.start(self._particles, self._key)

    def _step(self, most_steps: int) -> int:
        # Resampling opens a step, so that a result between steps has its weights.
        self._resample_if_due()
        key = self._resampling_key if self._resampler is systematic else None
        if not self._watcher.marginals and (
            leap := self._population.leap(self._weights, self._least_ess, most_steps, key)
        ):
            self._weights = leap.weights
            self._increments += leap.increments
            self._ess += leap.ess
            return len(leap.ess)
        step = self._population.advance(watch=self._watcher.marginals)
        weights = self._weights.updated(step.log_weight)
        if weights is None:
            raise degeneracy(self._population.describe_step())
        self._weights = weights
        reweighted = step.log_likelihood.any() or step.log_correction.any()
        if step.observed or (reweighted and not self._ess):
            self._ess.append(weights.ess)
            self._increments.append(weights.log_total)
        elif reweighted:
            # A proposal after the last observation counts too, as part of the last step.
            self._increments[-1] += weights.log_total
        self._watcher.observe(step.watched, weights.normalised, max(len(self._ess) - 1, 0))
        self._done = not step.observed
        if self._done:
            self._warn_of_unseen_names()
        return int(step.observed)

    def _resample_if_due(self) -> None:
        if self._resampler is not None and self._ess and self._weights.ess < self._least_ess:
            weights, key = self._weights.normalised, self._resampling_key
            ancestors = choose_ancestors(self._resampler, weights, key, len(self._ess))
            self._population.resample(ancestors)
            self._watcher.resample(ancestors)
            self._weights = self._equal_weights

    def _warn_of_unseen_names(self) -> None:
        for name, marginals in self._watcher.marginals.items():
            if not marginals:
                hint = near_names(name, self._population.paths().names())
                _warn(
                    f"watch names {format_name(name)}, but there was no such site{hint}",
                    DiagnosticWarning,
                )

    def _result(self) -> Result:
        return Result(
            self._population.paths(),
            self._weights.normalised,
            self._population.engine,
            log_evidence=math.fsum(self._increments),
            ess=self._ess,
            increments=self._increments,
            may_collapse=self._resampler is not None,
            watched=self._watcher.copy().marginals,
        )

    def _copy(self) -> Self:
        twin = self._shallow_copy()
        twin._ess, twin._increments = list(self._ess), list(self._increments)
        twin._watcher, twin._population = self._watcher.copy(), self._population.take()
        return twin

    def _close(self) -> None:
        self._population.close()
