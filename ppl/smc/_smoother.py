"""Smoothing by forward filtering and backward simulation."""

import contextlib
import dataclasses
from typing import Annotated, Any

import numpy as np

from ppl._checks import MOST_PARTICLES, check_count
from ppl.accumulators import Plugins
from ppl.checkpointing import KEEP_ALL, Schedule, check_schedule, schedule_from, schedule_options
from ppl.engines import Engine, Kept
from ppl.errors import DegeneracyError, DiagnosticWarning, _warn
from ppl.filtering import Figures, Filter, Resampling
from ppl.modeling import Model
from ppl.numerics import derive_key
from ppl.results import Kind, Result
from ppl.running import Sampler, SamplerState, copied
from ppl.smc._backward import BackwardPass
from ppl.smc._forward import ForwardPass
from ppl.storage import Unsaved


@dataclasses.dataclass
class SmootherState(SamplerState):
    figures: Figures
    backward: BackwardPass | None = None
    # In a bookmark, its filters would count against the schedule's budget. To make them from a
    # file would take as long as to compute them.
    forward: Annotated[ForwardPass | None, Unsaved.RECOMPUTED] = None
    troubles: Annotated[dict[str, str], Unsaved.KEPT] = dataclasses.field(default_factory=dict)
    outcome: Annotated[Result | None, Unsaved.KEPT] = None


class BackwardSmoother(Sampler[SmootherState]):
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
        self._schedule = check_schedule(schedule) or KEEP_ALL
        self._backward_key = derive_key(self._key, "smoothing")
        runs, fields = self._particles + 3 * self._paths, schedule_options(schedule)
        self._launch(SmootherState, runs, paths=self._paths, schedule=fields)

    @classmethod
    def _arguments_from(cls, options: dict[str, Any]) -> dict[str, Any]:
        return options | {"schedule": schedule_from(options["schedule"])}

    def _begin(self, engine: Engine) -> SmootherState:
        kept = Kept.EVERY_STEP if self._schedule is KEEP_ALL else Kept.PRESENT
        engine.require_room(self._particles, kept)
        # The user's accumulators see the finished paths alone, so no recomputation reaches them.
        population = engine.start(self._particles, self._key, is_watched=False)
        first = Filter.begin(population, Resampling.of(self._key, self._particles / 2))
        forward = ForwardPass.begin(first, self._schedule)
        return SmootherState(engine, Figures.begin(), forward=forward)

    def _after_load(self, state: SmootherState) -> None:
        if not self._filter_again(state):
            _warn(
                "the filter gives other numbers here than when it was saved, as it may on another "
                "processor or release; so the backward pass starts anew",
                DiagnosticWarning,
            )

    def _step(self, state: SmootherState, most_steps: int) -> int:
        forward = self._forward(state)
        if state.backward is not None:
            k, past = forward.pop()
            try:
                state.backward.step_back(k, past, self._backward_key)
            finally:
                past.population.close()
            self._finish_if_back(state)
            return int(k > 0)
        newest = forward.newest
        assert newest is not None
        if (progress := forward.advance()) is None:
            raise newest.degeneracy()
        state.figures = state.figures.after(progress)
        if newest.is_over:
            self._turn(state)
        return int(progress.observed)

    def _steps_left(self, state: SmootherState) -> int | None:
        return self._forward(state).remaining if state.backward else None

    def _is_done(self, state: SmootherState) -> bool:
        return state.outcome is not None

    def _result(self, state: SmootherState) -> Result:
        if state.outcome is None:  # A twin smooths the data so far.
            self._forward(state := copied(state))
            if state.backward is None:
                self._turn(state)
        while state.outcome is None:
            self._step(state, 1)
        return state.outcome

    def _turn(self, state: SmootherState) -> None:
        last = self._forward(state).stop()
        state.troubles = last.alignment.troubles
        state.backward = BackwardPass.begin(self._paths, last, self._backward_key)
        self._finish_if_back(state)

    def _finish_if_back(self, state: SmootherState) -> None:
        if (backward := state.backward) is None or self._forward(state).remaining:
            return
        findings = {"narrowest": backward.narrowest, "troubles": state.troubles}
        state.outcome = Result(
            state.engine.paths(backward.ancestry()),
            np.full(self._paths, 1 / self._paths),
            state.engine.name,
            self._origin(Kind.SMOOTHED, backward.is_whole, **findings),
            move="backward",
            acceptance=backward.acceptance[::-1],
            **state.figures.for_result(),
        )
        backward.warn_of_collapse()

    def _forward(self, state: SmootherState) -> ForwardPass:
        if state.forward is None:
            self._filter_again(state)
        assert state.forward is not None
        return state.forward

    def _filter_again(self, state: SmootherState) -> bool:
        """Whether it gives the numbers that it gave. If not, the backward pass starts anew.

        Paths that are whole stand as they are, and want the filter only for its diagnostics.
        """
        fresh, backward = self._begin(state.engine), state.backward
        with contextlib.suppress(*[DegeneracyError] * _is_back(state)):
            while fresh.position < state.figures.steps + bool(backward) and not fresh.backward:
                self._take_step(fresh, 1)
        if _is_back(state):
            state.forward, state.troubles = self._forward(fresh), fresh.troubles
            state.forward.truncate(0)
            self._finish_if_back(state)
            return True
        now, then = fresh.figures.increments.values, state.figures.increments.values
        # Rounding may differ. One other ancestor would move the evidence by far more.
        is_same = len(now) == len(then) and np.allclose(now, then, rtol=1e-12, atol=1e-12)
        is_same = is_same and bool(backward) == bool(fresh.backward)
        if is_same and backward:
            self._forward(fresh).truncate(max(fresh.position - backward.steps, 0))
            fresh.backward, fresh.position = backward, fresh.position + backward.steps
        vars(state).update(vars(fresh))
        return is_same


def _is_back(state: SmootherState) -> bool:
    """Whether the paths have come all the way from the model's end to its start."""
    return state.backward is not None and state.backward.steps > state.figures.steps
