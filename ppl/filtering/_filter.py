"""One particle filter: resample if due, advance, reweight."""

import copy
from collections.abc import Callable
from typing import Any, Self

from ppl.engines._choice import Engine
from ppl.filtering._figures import Progress
from ppl.filtering._watching import Watcher
from ppl.numerics import derive_key
from ppl.particles._paths import Slots
from ppl.particles._population import Population
from ppl.particles._resampling import Resampler, choose_ancestors, systematic
from ppl.particles._weights import Weights, degeneracy
from ppl.storage._section import Section
from ppl.storage._values import Codec


class Filter:
    def __init__(
        self,
        population: Population,
        key: int,
        resampler: Resampler | None,
        least_ess: float,
        watcher: Watcher | None = None,
    ) -> None:
        self.population, self.watcher = population, watcher or Watcher(())
        self._resampler, self._least_ess = resampler, least_ess
        self._resampling_key = derive_key(key, "resampling")
        self.weights = Weights.equal(len(population))
        self.steps, self.is_over, self.has_died = 0, False, False

    def advance(self, most_steps: int) -> Progress:
        # Resampling opens a step, so that a result between steps has its weights.
        self._resample_if_due()
        population, names = self.population, self.watcher.names
        key = self._resampling_key if self._resampler is systematic else None
        if not names and (leap := population.leap(self.weights, self._least_ess, most_steps, key)):
            self.weights, self.steps = leap.weights, self.steps + len(leap.ess)
            return Progress(leap.increments, leap.ess, True)
        step = population.advance(watch=names)
        weights = self.weights.updated(step.log_weight)
        if weights is None:
            self.has_died = True
            raise degeneracy(population.describe_step())
        self.weights, self.steps = weights, self.steps + step.observed
        self.is_over = not step.observed
        self.watcher.observe(step.watched, weights.normalised, max(self.steps - 1, 0))
        if step.observed or step.log_likelihood.any() or step.log_correction.any():
            return Progress([weights.log_total], [weights.ess], step.observed)
        return Progress([], [], False)

    def next_ancestors(self) -> Slots | None:
        """The parent of each particle in the next step; None if no resampling is due."""
        if self._resampler is None or not self.steps or self.weights.ess >= self._least_ess:
            return None
        weights, key = self.weights.normalised, self._resampling_key
        return choose_ancestors(self._resampler, weights, key, self.steps)

    def close(self) -> None:
        self.population.close()

    def rekey(self, key: int) -> None:
        self._resampling_key = derive_key(key, "resampling")
        self.population.rekey(key)

    def copy(self) -> Self:
        return self.with_population(self.population.take())

    def with_population(self, population: Any) -> Self:
        twin = copy.copy(self)
        twin.population, twin.watcher = population, self.watcher.copy()
        return twin

    def bookmark(self) -> Callable[[], Self]:
        rest, recall = self.with_population(None), self.population.bookmark()
        return lambda: rest.with_population(recall())

    def document(self, codec: Codec) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "is_over": self.is_over,
            "weights": self.weights.document(),
            "particles": self.population.document(codec),
            "watched": self.watcher.document(codec),
        }

    @classmethod
    def read(
        cls,
        section: Section,
        codec: Codec,
        engine: Engine,
        size: int,
        most_steps: int,
        key: int,
        *settings: Any,
    ) -> Self:
        """`settings` are the constructor's arguments after the key."""
        weights, steps = Weights.read(section["weights"], size), section.count("steps", most_steps)
        population = engine.revive(section["particles"], size, key, steps + 1, codec)
        loaded = cls(population, key, *settings)
        loaded.weights, loaded.steps, loaded.is_over = weights, steps, section.get("is_over", bool)
        loaded.watcher.restore(section["watched"], size, codec)
        return loaded

    def _resample_if_due(self) -> None:
        if (ancestors := self.next_ancestors()) is not None:
            self.population.resample(ancestors)
            self.watcher.resample(ancestors)
            self.weights = Weights.equal(len(ancestors))
