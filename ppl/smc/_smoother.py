"""Smoothing by forward filtering and backward simulation."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ppl._checks import MOST_PARTICLES, check_count
from ppl.accumulators._plugins import Plugins
from ppl.checkpointing._reversal import Reversal
from ppl.checkpointing._schedules import (
    KEEP_ALL,
    BinomialSchedule,
    PeriodicSchedule,
    Schedule,
    plan_of,
)
from ppl.engines._choice import Engine
from ppl.engines._compiled.population import BeyondCompiledCode
from ppl.errors import DiagnosticWarning, _warn
from ppl.filtering._figures import Figures
from ppl.filtering._filter import Filter
from ppl.modeling import Model
from ppl.particles._resampling import systematic
from ppl.results import Result
from ppl.results._origin import Kind
from ppl.running._sampler import Sampler
from ppl.smc._backward import BackwardPass
from ppl.smc._refilter import Refilter
from ppl.storage._section import Section
from ppl.storage._values import Codec


class BackwardSmoother(Sampler):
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
        super().__init__(model, particles, seed, accumulators, engine, threads)
        self._paths = check_count("paths", paths, MOST_PARTICLES)
        self._schedule = KEEP_ALL if schedule is None else schedule
        plan_of(self._schedule, None)
        self._launch()

    @property
    def _is_done(self) -> bool:
        return self._outcome is not None

    @property
    def _length(self) -> int | None:
        return self._frames.remaining if self._backward else None

    def _new_engine(self) -> Engine:
        return self._start_engine(self._particles + 3 * self._paths)

    def _begin(self) -> None:
        size, key = self._particles, self._key
        # The user's accumulators see the finished paths alone, so no recomputation reaches them.
        population = self._engine.start(size, key, is_watched=False, may_change=False)
        self._filter, self._figures = Filter(population, key, systematic, size / 2), Figures.begin()
        self._frames = Reversal(self._schedule, Filter.copy, Filter.close)
        self._refilter = Refilter(self._filter)
        self._backward: BackwardPass | None = None
        self._outcome: Result | None = None
        # The steps taken in both passes, and those after which the forward pass was cut short.
        self._taken, self._horizon = 0, math.inf

    def _step(self, most_steps: int) -> int:
        try:
            return self._step_once()
        except BeyondCompiledCode as error:
            self._engine.change_to_tasks(error)
        # From the start, since each compiled frame would have to be turned into tasks from there.
        taken, horizon = self._taken, self._horizon
        self._begin()
        self._horizon = horizon
        while self._taken < taken:
            self._step_once()
        return self._step_once()

    def _step_once(self) -> int:
        count = self._step_back(self._backward) if self._backward else self._step_forward()
        self._taken += 1
        if self._backward is None and (self._filter.is_over or self._taken == self._horizon):
            self._turn()
        return count

    def _step_back(self, backward: BackwardPass) -> int:
        k = self._frames.remaining - 1
        frame = self._frames.pop(self._refilter.step)
        try:
            backward.step_back(k, frame)
        finally:
            frame.close()
        if k == 0:
            self._finish(backward)
        return int(k > 0)

    def _step_forward(self) -> int:
        self._frames.offer(self._filter)
        progress = self._filter.advance(most_steps=1)
        self._figures = self._figures.after(progress)
        self._refilter.forget(self._frames.remaining, self._filter)
        return int(progress.observed)

    def _turn(self) -> BackwardPass:
        self._filter.close()
        self._horizon, weights = self._taken, self._filter.weights
        self._backward = BackwardPass(self._paths, self._key, weights, self._filter.is_over)
        return self._backward

    def _finish(self, backward: BackwardPass) -> None:
        self._outcome = Result(
            self._engine.retrace(backward.draws(), self._paths),
            np.full(self._paths, 1 / self._paths),
            self._engine.name,
            replace(
                self._origin(Kind.SMOOTHED, self._filter.is_over), narrowest=backward.narrowest
            ),
            move="backward",
            acceptance=backward.acceptance[::-1],
            **self._figures.for_result(),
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
        while twin._outcome is None:
            twin._step(most_steps=1)
        return twin._outcome

    def _copy(self) -> Self:
        twin = self._shallow_copy()
        twin._engine, twin._frames = self._engine.copy(), self._frames.copy()
        twin._filter = self._filter if self._backward else self._filter.copy()
        twin._backward = self._backward and self._backward.copy()
        return twin

    def _way_back(self) -> Callable[[], Self]:
        """It holds no frames, since those count against the schedule's budget."""
        rest, backward = self._shallow_copy(), self._backward and self._backward.copy()
        del rest._frames, rest._filter, rest._backward

        def recall() -> Any:
            twin = rest._shallow_copy()
            twin._retrace(rest._figures, rest._taken, backward and backward.copy())
            return twin

        return recall

    def _retrace(self, figures: Figures, taken: int, backward: BackwardPass | None) -> None:
        """The frames are computed again, which takes no longer than making them from a file."""
        self._begin()
        while self._taken < taken and self._backward is None:
            self._step(most_steps=1)
        now, then = self._figures.increments.values, figures.increments.values
        # Rounding may differ. One other ancestor would move the evidence by far more.
        if len(now) != len(then) or not np.allclose(now, then, rtol=1e-12, atol=1e-12):
            self._position = self._taken
            _warn(
                "the filter gives other numbers here than when it was saved, as it may on another "
                "processor or release; so the backward pass starts anew",
                DiagnosticWarning,
            )
        elif backward is not None:
            self._frames.truncate(self._taken - backward.steps)
            self._backward, self._taken = backward, self._taken + backward.steps
            if not self._frames.remaining:
                self._finish(backward)

    def _close(self) -> None:
        self._filter.close()
        self._frames.close()

    def _settings(self) -> dict[str, Any]:
        schedule = None if self._schedule is KEEP_ALL else dataclasses.asdict(self._schedule)
        return {"paths": self._paths, "schedule": schedule}

    @classmethod
    def _options_from(cls, settings: dict[str, Any]) -> dict[str, Any]:
        fields = settings["schedule"]
        kind = BinomialSchedule if fields and "snapshots" in fields else PeriodicSchedule
        return settings | {"schedule": fields and kind(**fields)}

    def _state(self, codec: Codec) -> dict[str, Any]:
        backward = self._backward and self._backward.document(codec)
        return {"figures": self._figures.document(), "backward": backward}

    def _restore(self, state: Section, codec: Codec) -> None:
        figures, backward = Figures.read(state["figures"]), None
        state.require("position", self._position <= 2 * figures.steps + 2)
        if state.has("backward"):
            sizes = self._paths, self._particles
            backward = BackwardPass.read(
                state["backward"], codec, *sizes, self._key, figures.steps + 1
            )
        self._retrace(figures, self._position, backward)
