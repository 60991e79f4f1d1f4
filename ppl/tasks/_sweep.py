"""Steps many tasks at the cost of one greenlet switch."""

from collections.abc import Callable, Iterator, Sequence
from contextvars import Context, copy_context
from typing import Any

from greenlet import getcurrent

from ppl.tasks._context import same_context
from ppl.tasks._running import DONE, advance, end, inherit, settle
from ppl.tasks._state import TaskState
from ppl.tasks._worker import Returned, new_worker


def sweep(tasks: Sequence[TaskState], forgive: Callable[[Any, Exception], Any]) -> list[Any]:
    """What `consume` would give for each task. The tasks keep no digest of what they produce.

    If a task raises, `forgive(task, error)` gives its outcome, or raises in turn.
    """
    consumer = copy_context()
    if tasks and same_context(consumer, tasks[0]._inherited):
        consumer = tasks[0]._inherited  # So that one test of identity settles it for each task.
    outcomes: list[Any] = []
    pending = iter(tasks)
    while len(outcomes) < len(tasks):
        worker = new_worker()
        try:
            outcome = worker.switch(_step_each, (pending, outcomes, consumer, forgive))
        finally:
            task, worker.task = worker.task, None
        if task is not None:
            # A deep `produce` has taken the worker over, and the rest go on with a new one.
            outcomes.append(settle(task, outcome.pop()))
    return outcomes


def _step_each(
    job: tuple[Iterator[TaskState], list[Any], Context, Callable[[Any, Exception], Any]],
) -> Any:
    pending, outcomes, consumer, forgive = job
    worker: Any = getcurrent()
    for task in pending:
        stack = task._stack
        if stack is None:
            outcomes.append(DONE)
            continue
        count = len(outcomes)
        try:
            if task._worker is not None or task._snapshot is None:
                worker.gr_context = consumer
                outcomes.append(advance(task))
                continue
            if task._inherited is not consumer:
                inherit(task, consumer)
            worker.task, worker.gr_context = task, task._context
            try:
                outcome = stack.send(None)
            except StopIteration as stop:
                outcome = Returned(stop.value)
            if len(outcomes) != count:
                return outcome  # Taken over: this step was resumed by a later `consume`.
            worker.task = None
            if type(outcome) is Returned:
                worker.gr_context = consumer
                outcome = settle(task, outcome)
            else:
                task._steps += 1
        except Exception as error:
            if len(outcomes) != count:
                raise
            worker.task = None
            end(task)
            outcome = forgive(task, error)
        outcomes.append(outcome)
    return None
