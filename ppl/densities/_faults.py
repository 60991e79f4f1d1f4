"""What a fault in a density's kernel means: a point with no density, or an error to raise."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ppl.accumulators import UNNAMED
from ppl.compiler import describe, error_for
from ppl.compiler.gradients import (
    FEWER_NANS,
    MORE_NANS,
    NO_SPREAD,
    NOT_CONTINUOUS,
    CompiledDensity,
    controls,
)
from ppl.densities._kernels import OTHER_SAMPLERS
from ppl.engines import Order, Runs, Setup, choose_engine, follow
from ppl.errors import CompileError, DiagnosticWarning, ModelError, _warn
from ppl.modeling import Choices, Offer, Offers
from ppl.numerics import Flags

# The draws of a point that is moved by so much, as far as it came, and whether they are all finite.
Draws = Callable[[float], tuple[Choices, bool]]
# The engines round differently, so a task may get past where a matrix is all but singular.
_NUDGES = (1e-9, -1e-9, 1e-7, -1e-7, 1e-5, -1e-5, 1e-3, -1e-3, 0.01, -0.01, 0.1, -0.1)
# A log density below this is of no account.
_FAR = -1e12
_COMPUTED_NAN = (
    "an observed value is NaN for only some draws, so it is not missing data; check how it is "
    "computed, and give those draws priors that keep it a number"
)


class Faults:
    def __init__(self, setup: Setup, compiled: CompiledDensity) -> None:
        self._setup, self._compiled, self._lock = setup, compiled, threading.RLock()
        # For each that only rules a point out, its error. Their numbers change with the program.
        self.errors: dict[tuple[str, Any], Exception] = {}

    def harmless(self) -> Flags:
        """For each number, whether that fault is known only to rule a point out."""
        return np.array(
            [False, *(f in self.errors for f in self._compiled.program.faults.values())]
        )

    def error(self, status: int, draws: Draws) -> Exception:
        """The one that rules the point out. Any that is the model's own mistake is raised."""
        with self._lock:
            self.require_suitable(status)
            if (fault := self._compiled.program.faults[status]) not in self.errors:
                self.errors[fault] = self._replayed(*fault, draws)
            return self.errors[fault]

    def has_no_spread(self, status: int) -> bool:
        return self._compiled.program.faults[status][0].startswith(NO_SPREAD)

    def require_suitable(self, status: int) -> None:
        if status == controls.OTHER_SITES:
            self._refuse("which sites it draws depends on the draws")
        problem, location = self._compiled.program.faults[status]
        if (error := error_for(problem, location)) and not isinstance(error, ModelError):
            raise error
        if problem == FEWER_NANS:
            raise ModelError(_COMPUTED_NAN)
        if problem.startswith(NOT_CONTINUOUS):
            self._refuse(f"{_shown(problem, NOT_CONTINUOUS)} is discrete", location)

    def everywhere(self, status: int) -> Exception:
        """For a model that has met a fault at each point."""
        reason = describe(*(fault := self._compiled.program.faults[status]))
        if error := error_for(*fault):
            return error
        return self.on_tasks(Offers()).error or ModelError(
            f"{self._setup.model.__name__} fails at every point that was tried, with {reason}"
        )

    def why_zero(self, choices: Choices) -> str | None:
        """If the data are impossible under these draws."""
        runs = self.on_tasks(Offers(Offer(choices)))
        if runs.error or runs.log_weight[0] > -np.inf or not np.isfinite(runs.log_base[0]):
            return None
        with contextlib.closing(follow(choose_engine("tasks", self._setup, 1), choices, 0)) as run:
            return run.live.explain_zero(np.zeros(1, np.int64))

    def on_tasks(self, offers: Offers) -> Runs:
        return choose_engine("tasks", self._setup, 1).run(Order(1, 0, offers))

    def _replayed(self, problem: str, at: Any, draws: Draws) -> Exception:
        if error := error_for(problem, at):
            return error
        if problem == MORE_NANS:
            return ModelError(_COMPUTED_NAN)
        if problem.startswith(NO_SPREAD):
            reason = f"{_shown(problem, NO_SPREAD)} has no spread, and so no density"
            return ModelError(describe(reason, at))
        for nudge in (0.0, *_NUDGES):
            choices, is_finite = draws(nudge)
            runs = self.on_tasks(Offers(Offer(choices)))
            log_joint = float(runs.log_weight[0]) + float(runs.log_base[0])
            if runs.error or not (is_finite and log_joint > _FAR):
                reason = describe("a draw or a density is beyond the range of floats", at)
                return runs.error or ModelError(self.why_zero(choices) or reason)
        reason = (
            f"at some points {self._setup.model.__name__} meets {problem}, where compiled code "
            "cannot follow Python. They count as having no density, which may cut the "
            "posterior short"
        )
        _warn(describe(reason, at), DiagnosticWarning)
        return CompileError(describe(problem, at))

    def _refuse(self, reason: str, location: Any = None) -> NoReturn:
        need = "a gradient needs sites that are fixed and continuous"
        name = self._setup.model.__name__
        raise ModelError(describe(f"{need}, but in {name} {reason}. {OTHER_SAMPLERS}", location))


def _shown(problem: str, start: str) -> str:
    template = problem.removeprefix(start)
    return "a draw with no name" if template == UNNAMED else f'"{template}"'
