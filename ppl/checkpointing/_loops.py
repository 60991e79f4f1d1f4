"""A loop's states, a task's products and a loop's gradient, each from the end to the start."""

import contextlib
import functools
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from ppl._checks import check_count
from ppl.checkpointing._repeats import RepeatCheck
from ppl.checkpointing._reversal import Reversal
from ppl.checkpointing._schedules import MOST_STEPS, Schedule
from ppl.errors import TaskError
from ppl.tasks import TapedTask, deep_copy

S = TypeVar("S")
A = TypeVar("A")
V = TypeVar("V")


def reverse_states(
    step: Callable[[int, S], S], state: S, n: int, schedule: Schedule
) -> Generator[tuple[int, S], None, None]:
    """Yields `(t, state_t)` for t from `n - 1` down to 0, where `state` is state 0.

    `step(t, state_t)` returns state `t + 1`, and may change its argument. It is called more than
    once for the same `t`, and must give the same state each time. `state` is left as it is.

    >>> from ppl.checkpointing import BinomialSchedule
    >>> list(reverse_states(lambda t, x: 2 * x, 1, 4, BinomialSchedule(2)))
    [(3, 8), (2, 4), (1, 2), (0, 1)]
    """
    _require_function("step", step)
    return _states(step, state, check_count("n", n, MOST_STEPS, least=0), schedule)


def loop_gradient(
    step: Callable[[int, S], S],
    pullback: Callable[[int, S, A], A],
    loss: Callable[[S], tuple[V, A]],
    state: S,
    n: int,
    schedule: Schedule,
) -> tuple[V, A]:
    """The loss after `n` steps, and its adjoint at state 0.

    `loss(state_n)` returns the value and its adjoint. `pullback(t, state_t, adjoint)` takes the
    adjoint after step `t` to the one before it. For `step`, see `reverse_states`.

    >>> from ppl.checkpointing import PeriodicSchedule
    >>> square, slope = lambda t, x: x * x, lambda t, x, adjoint: 2 * x * adjoint
    >>> loop_gradient(square, slope, lambda x: (x, 1), 2, 3, PeriodicSchedule())  # x ** 8
    (256, 1024)
    """
    for name, function in (("step", step), ("pullback", pullback), ("loss", loss)):
        _require_function(name, function)
    states = _states(step, state, check_count("n", n, MOST_STEPS, least=0) + 1, schedule)
    with contextlib.closing(states):
        # The adjoint may be that very state, and the state a buffer that `step` writes again.
        outcome = loss(deep_copy(next(states)[1], "the state"))
        if not isinstance(outcome, tuple | list) or len(outcome) != 2:
            raise TypeError(f"loss must return a pair (value, adjoint), got {outcome!r:.200}")
        value, adjoint = outcome
        for t, earlier in states:
            adjoint = pullback(t, earlier, adjoint)
            if adjoint is None:
                raise TypeError(f"pullback must return the adjoint, but gave None at step {t}")
            del earlier  # Or it would live through the next recomputation.
    return value, adjoint


def reverse_task(task: TapedTask, schedule: Schedule) -> Generator[Any, None, None]:
    """Yields what `task` would produce from here to its end, last first. The task stays as it is.

    >>> from ppl import TapedTask, produce
    >>> from ppl.checkpointing import BinomialSchedule
    >>> def halve(n):
    ...     while n:
    ...         produce(n)
    ...         n //= 2
    >>> list(reverse_task(TapedTask(halve, 20), BinomialSchedule(2)))
    [1, 2, 5, 10, 20]
    """
    if not isinstance(task, TapedTask):
        raise TypeError(f"reverse_task needs a TapedTask, as in TapedTask(f, 1, 2); got {task!r}")
    reversal = Reversal[TapedTask](schedule, lambda own: own.copy(), lambda own: own.close())
    return _products(task.copy(), reversal)


def _states(
    step: Callable[[int, S], S], state: S, n: int, schedule: Schedule
) -> Generator[tuple[int, S], None, None]:
    """Not itself a generator, so that errors and the copy of `state` do not wait for a `next`."""
    reversal = Reversal[S](schedule, functools.partial(deep_copy, what="the state"), length=n)
    repeats = RepeatCheck("state")
    if n:
        reversal.offer(state)

    def checked_step(t: int, before: S) -> S:
        after = step(t, before)
        if after is None and before is not None:
            raise TypeError(f"step must return the next state, but gave None at step {t}")
        repeats.see(t + 1, after)
        return after

    def backwards() -> Generator[tuple[int, S], None, None]:
        with contextlib.closing(reversal):
            for t in reversed(range(n)):
                yield t, reversal.pop(checked_step)

    return backwards()


def _products(first: TapedTask, reversal: Reversal[TapedTask]) -> Generator[Any, None, None]:
    """State t is the task before product t, so a product is fresh even if the task changes it."""
    repeats = RepeatCheck("the task's value number")

    def consume(t: int, task: TapedTask) -> Any:
        product = task.consume()
        if task.done:
            raise TaskError(
                f"the task ended after {t} values when it was run again, but not the first time; "
                "it must depend on nothing but its own variables"
            )
        repeats.see(t, product)
        return product

    def step(t: int, task: TapedTask) -> TapedTask:
        consume(t, task)
        return task

    with contextlib.closing(reversal):
        with first:
            reversal.offer(first)
            for t, product in enumerate(first):
                repeats.see(t, product)
                reversal.offer(first)
        reversal.truncate(reversal.remaining - 1)
        for t in reversed(range(reversal.remaining)):
            with reversal.pop(step) as task:
                yield consume(t, task)


def _require_function(name: str, value: object) -> None:
    if not callable(value):
        raise TypeError(f"{name} must be a function, got {value!r:.200}")
