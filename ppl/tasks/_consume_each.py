"""Steps many tasks at the cost of one greenlet switch."""

from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any

from greenlet import getcurrent

from ppl.tasks._context import same_context
from ppl.tasks._running import advance, end, inherit, settle
from ppl.tasks._state import TaskState
from ppl.tasks._worker import Returned, new_worker

OnError = Callable[[Any, Exception], None]
Shortcut = Callable[[Any], Any]


def consume_each(
    tasks: Sequence[TaskState], on_error: OnError, shortcut: Shortcut | None = None
) -> list[float]:
    """Consume once from each task, and drop the values. The tasks must keep no digest.

    If a task raises, the rest go on unless `on_error(task, error)` raises too.

    `shortcut(attachment)` goes before the task's driver. It gives the float that the driver would,
    or None to leave the rest of the step to the driver. Those floats are returned.
    """
    consumer = _Consumer(tasks, on_error, shortcut)
    consumer.run()
    return consumer.values


class _Consumer:
    def __init__(
        self, tasks: Sequence[TaskState], on_error: OnError, shortcut: Shortcut | None
    ) -> None:
        self.pending, self.on_error, self.shortcut = iter(tasks), on_error, shortcut
        self.values: list[float] = []
        self.context = copy_context()
        if tasks and same_context(self.context, tasks[0]._inherited):
            # So that one test of identity settles it for each task.
            self.context = tasks[0]._inherited
        self.worker: Any = None

    def run(self) -> None:
        while True:
            self.worker = worker = new_worker()
            try:
                outcomes = worker.switch(_Consumer.step_each, self)
            finally:
                task, worker.task, self.worker = worker.task, None, None
            if task is None:
                worker.throw()  # Ends it; as the parent of an idle worker it would live on.
                return
            # A deep `produce` has taken the worker over, and the rest go on with a new one.
            settle(task, outcomes.pop())

    def step_each(self) -> Any:
        worker: Any = getcurrent()
        context, shortcut, values = self.context, self.shortcut, self.values
        for task in self.pending:
            try:
                if task._worker is not None or task._snapshot is None:
                    worker.task, worker.gr_context = None, context
                    advance(task)
                    continue
                if task._inherited is not context:
                    inherit(task, context)
                worker.task, worker.gr_context = task, task._context
                outcome = None if shortcut is None else shortcut(task._attachment)
                if outcome is None:
                    try:
                        outcome = (task._driver or task._stack.send)(None)
                    except StopIteration as stop:
                        outcome = Returned(stop.value)
                elif self.worker is worker:
                    task._steps += 1
                    values.append(outcome)
                    continue
                if self.worker is not worker:
                    return outcome  # Taken over: this step was resumed by a later `consume`.
                if type(outcome) is float:
                    task._steps += 1
                else:
                    worker.task, worker.gr_context = None, context
                    settle(task, outcome)
            except Exception as error:
                if self.worker is not worker:
                    raise
                end(task)
                self.on_error(task, error)
        worker.task = None
        return None
