"""What code inside a task calls."""

import sys
from types import CodeType, FrameType
from typing import Any

from greenlet import GreenletExit, getcurrent

from ppl.errors import TaskError
from ppl.tasks._native import refuse_native_caller
from ppl.tasks._worker import current_task

# Sent to a deep `produce` to make it unwind.
CLOSE = object()

# By `id`, because hashing a code object reads all of it. The values keep the ids in use.
seen_producing: dict[int, CodeType] = {}


def produce(value: Any = None) -> Any:
    """Suspend the running task and hand `value` to `consume`; return what is sent back.

    It works at any call depth.
    """
    # Lowered code yields instead of coming here, so this is a deep produce.
    task = current_task()
    worker: Any = getcurrent()
    if task is None:
        if getattr(worker, "is_dropped", False):
            # The code has swallowed the end of its greenlet, and would swallow an error for ever.
            worker.parent.switch()
        raise TaskError("produce() was called outside a task; run the function in a TapedTask")
    _learn_stack(sys._getframe())
    task._worker = worker
    consumer = worker.parent
    # A suspended stack that refers to its task or its greenlet would keep them alive for ever.
    del task, worker
    try:
        _, sent = consumer.switch([value])
    except GreenletExit:
        worker = getcurrent()
        worker.is_dropped = True
        raise
    if sent is CLOSE:
        raise GeneratorExit
    return sent


def taped_globals() -> Any:
    """The `taped_globals` of the running task."""
    task = current_task()
    if task is None:
        raise TaskError("taped_globals() was called outside a task; use task.taped_globals")
    return task._globals


def _learn_stack(callee: FrameType) -> None:
    """Note each function on the stack, so that it is lowered from its next call on."""
    while (caller := callee.f_back) is not None:
        refuse_native_caller(caller, callee)
        seen_producing[id(caller.f_code)] = caller.f_code
        callee = caller
