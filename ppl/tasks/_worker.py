"""The greenlets that tasks run on.

A task borrows a worker for one step. It keeps the worker only if it is suspended by a deep
`produce`, beneath code that is not lowered.
"""

import threading
from typing import Any

from greenlet import getcurrent, greenlet

_MOST_IDLE_WORKERS = 4


class Returned:
    """The outcome of a step in which the task's function returned."""

    __slots__ = ("values",)

    def __init__(self, value: object) -> None:
        # A list, so that the value can be handed on with no other reference to it.
        self.values = [value]


class Worker(greenlet):
    """Calls `function(argument)` for each pair that is switched to it."""

    __slots__ = ("outcome", "task", "thread")
    outcome: Any
    task: Any
    thread: threading.Thread


def _serve() -> None:
    # No variable here holds the worker: a greenlet that its own frames refer to is never collected.
    current: Any = getcurrent
    while True:
        function, argument = current().parent.switch()
        try:
            current().outcome = function(argument)
        except StopIteration as stop:
            current().outcome = Returned(stop.value)
        del function, argument


def new_worker() -> Worker:
    worker = Worker(_serve)
    worker.task = worker.outcome = None
    worker.thread = threading.current_thread()
    worker.switch()
    return worker


class _Idle(threading.local):
    def __init__(self) -> None:
        self.workers: list[Worker] = []


idle = _Idle()


def retire(worker: Worker) -> None:
    """Keep a worker that has finished its step for the next one."""
    workers = idle.workers
    if len(workers) < _MOST_IDLE_WORKERS:
        workers.append(worker)


def current_task() -> Any:
    """The state of the task that is running, or None."""
    return getattr(getcurrent(), "task", None)
