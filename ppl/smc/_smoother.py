"""Smoothing by forward filtering and backward simulation."""

import math
from typing import Any, Self

import numpy as np

from ppl._checks import MOST_PARTICLES, check_count
from ppl.accumulators._plugins import Plugins
from ppl.checkpointing._reversal import Reversal
from ppl.checkpointing._schedules import KEEP_ALL, Schedule
from ppl.modeling import Model
from ppl.results import Result
from ppl.smc._backward import BackwardPass
from ppl.smc._compiled_population import BeyondCompiledCode
from ppl.smc._filter import ParticleFilter
from ppl.smc._frames import Frame, Refilter
from ppl.smc._population import Population
from ppl.smc._resampling import systematic


class BackwardSmoother(ParticleFilter):
    """Filters as `SMC` does, and then draws `paths` of equal weight from the end to the start.

    Unlike the filter's own paths, they do not collapse onto a few ancestors. With no `schedule`, it
    keeps the particles of every step. With one from `ppl.checkpointing`, it keeps a few steps and
    computes the others again, which gives the same paths. A step is a step of either pass.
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
        paths: int = 1000,
        schedule: Schedule | None = None,
    ) -> None:
        self._paths = check_count("paths", paths, MOST_PARTICLES)
        self._schedule = KEEP_ALL if schedule is None else schedule
        self._frames = Reversal(self._schedule, Frame.copy, Frame.close)
        options: dict[str, Any] = {"resampler": systematic, "ess_threshold": 0.5, "watch": ()}
        super().__init__(model, particles, seed, accumulators, engine, threads, **options)
        self._begin()

    @property
    def done(self) -> bool:
        return self._outcome is not None

    @property
    def _length(self) -> int | None:
        return self._frames.remaining if self._backward else None

    def _start(self, accumulators: Plugins) -> Population:
        self._engine = self._start_engine(accumulators, self._particles + 3 * self._paths)
        return self._new_population()

    def _new_population(self) -> Population:
        # The user's accumulators see the finished paths alone, so no recomputation reaches them.
        return self._engine.start(self._particles, self._key, is_watched=False, may_change=False)

    def _begin(self) -> None:
        first = Frame(self._population, self._weights)
        self._refilter = Refilter(first, self._least_ess, self._resampling_key)
        self._backward: BackwardPass | None = None
        self._outcome: Result | None = None
        # The steps taken in both passes, and those after which the forward pass was cut short.
        self._position, self._horizon = 0, math.inf

    def _step(self, most_steps: int) -> int:
        try:
            return self._step_once()
        except BeyondCompiledCode as error:
            self._engine.change_to_tasks(error)
        # From the start, since each compiled frame would have to be turned into tasks from there.
        position, horizon = self._position, self._horizon
        self._frames = Reversal(self._schedule, Frame.copy, Frame.close)
        self._population, self._weights = self._new_population(), self._equal_weights
        self._ess, self._increments, self._done = [], [], False
        self._begin()
        self._horizon = horizon
        while self._position < position:
            self._step_once()
        return self._step_once()

    def _step_once(self) -> int:
        count = self._step_back(self._backward) if self._backward else self._step_forward()
        self._position += 1
        if self._backward is None and (self._done or self._position == self._horizon):
            self._turn()
        return count

    def _step_back(self, backward: BackwardPass) -> int:
        k = self._frames.remaining - 1
        frame = self._frames.pop(self._refilter.step)
        try:
            backward.step_back(k, frame, self._refilter.ancestors(k, frame.weights))
        finally:
            frame.close()
        if k == 0:
            self._finish(backward)
        return int(k > 0)

    def _step_forward(self) -> int:
        self._frames.offer(Frame(self._population, self._weights))
        count = super()._step(most_steps=1)
        self._refilter.forget(self._frames.remaining, self._population)
        return count

    def _turn(self) -> BackwardPass:
        self._population.close()
        self._horizon = self._position
        self._backward = BackwardPass(self._paths, self._key, self._weights, self._done)
        return self._backward

    def _finish(self, backward: BackwardPass) -> None:
        self._outcome = Result(
            self._engine.retrace(backward.draws(), self._paths),
            np.full(self._paths, 1 / self._paths),
            self._engine.name,
            log_evidence=math.fsum(self._increments),
            ess=self._ess,
            increments=self._increments,
            move="backward",
            acceptance=backward.acceptance[::-1],
        )
        backward.warn_of_collapse()

    def _result(self) -> Result:
        if self._outcome is not None:
            return self._outcome
        # A twin smooths the data so far.
        twin = self._copy()
        backward = twin._backward or twin._turn()
        if not twin._frames.remaining:
            twin._finish(backward)
        return twin.run(progress=False)

    def _copy(self) -> Self:
        twin = self._shallow_copy() if self._backward else super()._copy()
        twin._engine, twin._frames = self._engine.copy(), self._frames.copy()
        twin._backward = self._backward and self._backward.copy()
        return twin

    def _close(self) -> None:
        super()._close()
        self._frames.close()
