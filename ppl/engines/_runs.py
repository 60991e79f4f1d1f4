"""Independent runs of a model on offered values: how a sampler scores its proposals."""

import math
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppl.compiler._compiled import CompiledModel
from ppl.engines._compiled.population import beyond_compiled_code
from ppl.engines._compiled.whole_runs import WholeRuns
from ppl.engines._tasks.population import TaskPopulation
from ppl.errors import ModelError
from ppl.modeling._choices import Choices
from ppl.modeling._offers import Offers
from ppl.numerics import Array, Ints

# What a far-fetched value may cause in a sound model. Any other error is the model's own.
NUMERICAL_ERRORS = (ArithmeticError, ModelError, ValueError)


def describe_error(error: Exception) -> str:
    return "\n".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])


class Order(NamedTuple):
    """What to run."""

    size: int
    key: int
    offers: Offers
    most_steps: int = sys.maxsize
    # For a single run: the slot that it counts as in each step.
    slots_by_step: Ints | None = None


class Runs(NamedTuple):
    # The log density of the draws under what they are drawn from, and the rest of the log joint.
    log_base: Array
    log_weight: Array
    # Empty unless the offers describe.
    choices: Choices
    # The runs that met one of the `NUMERICAL_ERRORS`. They have weight zero.
    errors: dict[int, Exception]

    @classmethod
    def of(cls, totals: Array, choices: Choices | None, errors: dict[int, Exception]) -> "Runs":
        """`totals` are the log likelihood, the log correction and the log prior."""
        for error in errors.values():
            if not isinstance(error, NUMERICAL_ERRORS):
                raise error
        with np.errstate(invalid="ignore", over="ignore"):
            base, weight = totals[2] - totals[1], totals[0] + totals[1]
        if errors:
            weight[list(errors)] = -math.inf
        return cls(base, weight, choices or Choices(len(base), {}), errors)

    @property
    def error(self) -> Exception | None:
        return self.errors[min(self.errors)] if self.errors else None


def run_on_tasks(
    start: Callable[[int, int], TaskPopulation],
    order: Order,
    lanes: Ints | None = None,
    count: Callable[[int], object] = int,
) -> Runs:
    """All the runs of the order, or those with the numbers `lanes`. `count` is told of work."""
    tasks = start(order.size if lanes is None else len(lanes), order.key)
    tasks.errors = errors = dict[int, Exception]()
    tasks.steer(order.offers, lanes)
    totals, slots = np.zeros((3, len(tasks))), order.slots_by_step
    for number in range(order.most_steps):
        if slots is not None and number < len(slots):
            tasks.steer(order.offers, slots[number : number + 1])
        count(len(tasks))
        step = tasks.advance()
        with np.errstate(over="ignore"):
            totals += step.log_likelihood, step.log_correction, step.log_prior
        if not step.observed:
            break
    choices = tasks.choices() if order.offers.describes else None
    tasks.close()
    return Runs.of(totals, choices, errors)


class CompiledRuns:
    """Whatever is amiss in compiled code, tasks run again, so that Python has the last word."""

    def __init__(
        self,
        compiled: CompiledModel,
        threads: int | None,
        start_tasks: Callable[[int, int], TaskPopulation],
    ) -> None:
        self._compiled, self._start_tasks = compiled, start_tasks
        self.whole = WholeRuns(compiled, threads)
        self._errors: dict[int, Exception] = {}
        self._has_closed = False

    def run(self, order: Order) -> Runs:
        """Raises `BeyondCompiledCode`."""
        ends = self.whole.apart(*order)
        if isinstance(ends, int):
            runs = run_on_tasks(self._start_tasks, order)
            if not runs.errors and runs.log_weight.max() > -math.inf:
                raise beyond_compiled_code(self._compiled, ends)
            return runs
        compiled, errors = self._compiled, {}
        for lane in np.isnan(ends.totals[0]).nonzero()[0].tolist():
            fault = int(compiled.read(ends.state, compiled.program.tallies.health)[0, lane]) >> 1
            if fault not in self._errors:
                error = run_on_tasks(self._start_tasks, order, np.array([lane])).error
                if error is None:
                    raise beyond_compiled_code(compiled, fault)
                self._errors[fault] = error
            errors[lane] = self._errors[fault]
        runs = Runs.of(ends.totals, ends.choices, errors)
        missing = compiled.read(ends.state, compiled.program.tallies.missing)[0]
        if len(missing) > 1 or not self._has_closed:
            self._check(order, (runs.log_weight > -math.inf).nonzero()[0], missing)
        return runs

    def _check(self, order: Order, alive: Ints, missing: Ints) -> None:
        """Of values that are missing for only some runs, and of names that no site has used."""
        if not len(alive):
            return
        counts = missing[alive] if len(missing) > 1 else missing
        is_closing = not self._has_closed and order.most_steps == sys.maxsize
        ledger, extremes = self._compiled.ledger, [counts.argmin(), counts.argmax()]
        if extremes[0] != extremes[1] or (is_closing and not all(ledger.claims_used.values())):
            run_on_tasks(self._start_tasks, order, alive[extremes])
        if is_closing:
            self._has_closed = True
            ledger.close(int(counts.max()))
