"""The kernels of a density over the position, with memory for each thread that runs them."""

import threading
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from ppl.checkpointing import Schedule
from ppl.compiler import Refusal, describe
from ppl.compiler.gradients import CompiledDensity, Density, Evaluator, KernelPlan, controls
from ppl.engines import Order, Setup, choose_engine
from ppl.errors import CompileError, ModelError, PerformanceWarning, _warn
from ppl.modeling import Offers

T = TypeVar("T")
OTHER_SAMPLERS = (
    "Use TemperedSMC for a static model, and ParticleGibbs, PMMH or SMC2 for one with states or "
    "random trees."
)


class _Made(threading.local):
    def __init__(self) -> None:
        self.evaluators: dict[object, Evaluator] = {}


class Kernels:
    """Each method raises `CompileError`."""

    def __init__(self, setup: Setup, schedule: Schedule | None, is_for_chains: bool) -> None:
        self.name = setup.model.__name__
        self._others = "" if setup.model._integrated else f"\n  {OTHER_SAMPLERS}"
        self._schedule = schedule
        self._is_for_chains = is_for_chains
        self._made, self._warned = _Made(), set[object]()
        given = setup.model, setup.plugins, setup.common, Density.OF_POSITION
        try:
            self.compiled = self._attempt(CompiledDensity, *given)
        except CompileError:  # A mistake in the model would stop the other samplers too.
            with warnings.catch_warnings(action="ignore"):
                error = choose_engine("tasks", setup, 1).run(Order(1, 0, Offers())).error
            if isinstance(error, ModelError) and not setup.model._integrated:
                raise error from None
            raise

    def evaluator(self, job: Any) -> Evaluator:
        """This thread's, for one of the options `LISTS_SITES`, `CONVERTS` and `SCORES`."""
        if (made := self._made.evaluators.get(job)) is None:
            is_settled = job is controls.LISTS_SITES or self.compiled.program.lists_without_position
            options = [controls.IS_REAL, job, *[controls.CHECKS_SITES] * (not is_settled)]
            options += [controls.HAS_RINGS] * self._is_for_chains
            plan = KernelPlan(frozenset(options))
            if job is controls.SCORES:
                plan = KernelPlan(plan.options, True, bool(self._schedule), not self._is_for_chains)
            made = self._attempt(Evaluator, self.compiled, plan, self._schedule)
            self._made.evaluators[job] = made
        return made

    def drive(self, evaluator: Evaluator, driver: Callable[..., int], *arguments: Any) -> int:
        status = self._attempt(evaluator.drive, driver, *arguments)
        for call, cost in evaluator.differenced.items():
            self._warn_once(call.location, lambda: describe(cost, call.location))  # noqa: B023
        if evaluator.kernel.falls_short:
            self._warn_once("schedule", self._on_schedule)
        return status

    def _on_schedule(self) -> str:
        return (
            f"the schedule does not bound the memory of a loop in {self.name} that has lists or "
            "objects that change, a recursion, or a call into Python on the draws"
        )

    def _warn_once(self, key: object, message: Callable[[], str]) -> None:
        if key not in self._warned:
            self._warned.add(key)
            _warn(message(), PerformanceWarning)

    def _attempt(self, work: Callable[..., T], *arguments: Any) -> T:
        try:
            return work(*arguments)
        except Refusal as refusal:
            raise CompileError(
                f"{self.name} has no gradient, since it does not compile: "
                f"{describe(refusal.reason, refusal.location)}{self._others}"
            ) from refusal.__cause__
