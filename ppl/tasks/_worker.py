"""The greenlets that tasks run on.

A task borrows a worker for one step. It keeps the worker only if it is suspended by a deep
`produce`, beneath code that is not lowered.
"""

import threading
from typing import Any

from greenlet import getcurrent, greenlet

MOST_IDLE_WORKERS = 4


class Returned:
    """The outcome of a step in which the task's function returned."""

    __slots__ = ("values",)

    def __init__(self, value: object) -> None:
        # A list, so that the value can be handed on with no other reference to it.
        self.values = [value]


class Worker(greenlet):
    """Calls `function(argument)` for each pair that is switched to it.

    The outcome comes back in a list, to be popped: a suspended `switch` keeps its argument alive.
    """

    __slots__ = ("is_dropped", "task", "thread")
    is_dropped: bool
    task: Any
    thread: threading.Thread


def _serve() -> None:
    # No variable here holds the worker: a greenlet that its own frames refer to is never collected.
    current: Any = getcurrent
    outcome: list[Any] = []
    while True:
        function, argument = current().parent.switch(outcome)
        try:
            outcome.append(function(argument))
        except StopIteration as stop:
            outcome.append(Returned(stop.value))
        del function, argument


def new_worker() -> Worker:
    worker = Worker(_serve)
    worker.task = None
    worker.thread = threading.current_thread()
    worker.switch()
    return worker


class _Idle(threading.local):
    def __init__(self) -> None:
        self.workers: list[Worker] = []


idle = _Idle()


def current_task() -> Any:
    """The state of the task that is running, or None."""
    return getattr(getcurrent(), "task", None)
