"""Starts, resumes and unwinds a task on a worker."""

import enum
import threading
import zlib
from collections.abc import Callable
from contextvars import Context, copy_context
from types import GeneratorType
from typing import Any, Final

import numpy as np
from greenlet import GreenletExit, getcurrent

from ppl.errors import TaskError
from ppl.tasks._context import NO_CONTEXT, follow, same_context
from ppl.tasks._lowering.scope import LoweringOptions
from ppl.tasks._produce import CLOSE
from ppl.tasks._program import AnyGenerator, codes_without_cleanup, delegate_of, delegation_chain
from ppl.tasks._runtime import EscapedStop, Runtime, runtime_for
from ppl.tasks._sharing import ATOMS
from ppl.tasks._state import TaskState
from ppl.tasks._worker import MOST_IDLE_WORKERS, Returned, current_task, idle, new_worker

_MOST_PRODUCES_WHILE_CLOSING = 100
# The stacks that would not unwind. To collect one would only have it try again.
_undying: list[object] = []
# By whether the task tracks a type.
_RUNTIMES = [
    runtime_for(LoweringOptions(on_task_stack=True, tracks_bindings=tracks))
    for tracks in (False, True)
]


class _Done(enum.Enum):
    """What `consume` gives once the function has returned."""

    DONE = "DONE"

    def __repr__(self) -> str:
        return "DONE"

    __str__ = __repr__


DONE: Final = _Done.DONE


class UnstartedCall:
    """The stack of a task that has not started."""

    __slots__ = ("args", "function", "kwargs")

    def __init__(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs

    def send(self, _: object) -> Any:
        task = current_task()
        if lowered := stack_runtime(task).callee(self.function, always=True):
            task._stack = generator = lowered(*self.args, **self.kwargs)
        else:
            task._stack = generator = _call_plainly(self.function, self.args, self.kwargs)
        del task  # The stack may be suspended beneath this frame, and must not keep its task alive.
        return next(generator)


def _call_plainly(function: Callable[..., Any], args: Any, kwargs: Any) -> AnyGenerator:
    try:
        return function(*args, **kwargs)
    except StopIteration as stop:
        return EscapedStop(stop)
    yield


def stack_runtime(task: TaskState) -> Runtime:
    return _RUNTIMES[bool(task._tracked)]


def advance(task: TaskState, send: Any = None) -> Any:
    """Run to the next `produce` and return its value, or `DONE` once the function has returned.

    The suspended `produce` returns `send`. The first `consume` has none to send to.
    """
    worker, stack = task._worker, task._stack
    if task._running or worker is not None:
        _check_resumable(task)
    if stack is None:
        return DONE
    task._running = True
    try:
        if send is not None or task._globals_exposed or task._snapshot is None:
            _record_inputs(task, send)
        consumer = copy_context()
        if consumer or task._inherited is not NO_CONTEXT:
            inherit(task, consumer or NO_CONTEXT)
        spare, job = idle.workers, task._driver or stack.send
        if worker is None:
            worker = spare.pop() if spare else new_worker()
        # A greenlet's parent is its creator unless it is set, and exceptions go to the parent.
        worker.parent = getcurrent()
        worker.gr_context, worker.task, task._worker = task._context, task, None
        try:
            outcomes = worker.switch(job, send)
            if not worker:
                raise GreenletExit  # The user's code raised it, and greenlet took it for a return.
        except BaseException:
            end(task)
            raise
        finally:
            worker.task = None
    finally:
        task._running = False
    if task._worker is None and len(spare) < MOST_IDLE_WORKERS:
        spare.append(worker)
    outcome = outcomes.pop()
    if type(outcome) is not float and type(outcome) is not int:
        return settle(task, outcome)
    task._steps += 1
    if task._digest is not None:
        task._digest += hash(outcome) if outcome == outcome else 0
    return outcome


def settle(task: TaskState, outcome: Any) -> Any:
    """Turn what a worker came back with into what `consume` returns."""
    if outcome is Runtime.CHECKPOINT:
        task._take_snapshot()
        return advance(task)
    if type(outcome) is not Returned:
        task._steps += 1
        if task._digest is not None:
            task._digest += hash(_fingerprint(outcome))
        return outcome
    if type(outcome.values[0]) is GeneratorType and task._driver is None:
        # This is also how a generator function starts, and a decorator's wrapper around one.
        task._stack = stack_runtime(task).delegate(outcome.values.pop())
        return advance(task)
    end(task)
    (result,) = outcome.values
    if type(result) is EscapedStop:
        raise result.error
    task._result = result
    return DONE


def _record_inputs(task: TaskState, send: Any) -> None:
    task._running = False  # A running task refuses to be copied.
    if task._snapshot is None:
        task._take_snapshot()
    if task._globals_exposed:
        task._globals_exposed = False
        task._record(restore_globals, task._frozen(task._globals))
    if send is not None:
        task._record(None, send if type(send) in ATOMS else task._frozen(send))
    task._running = True


def inherit(task: TaskState, consumer: Context) -> None:
    if not same_context(task._inherited, consumer):
        task._context = follow(task._context, task._inherited, consumer)
    task._inherited = consumer


def end(task: TaskState) -> None:
    task._stack = task._worker = task._snapshot = task._events = None


def close(task: TaskState) -> None:
    """Unwind the stack, so that its `finally` blocks run. What they produce is dropped."""
    _check_resumable(task)
    if task._worker is None and not has_cleanup(task._stack):
        end(task)
        return
    try:
        if task._worker is None:
            task._stack, task._driver = _Unwinding(task._stack), None
        advance(task, CLOSE)
        for _ in range(_MOST_PRODUCES_WHILE_CLOSING):
            advance(task)
        if task._stack is not None:
            _undying.append(task._stack)
            raise _ignored_close()
    except GeneratorExit:
        pass
    finally:
        end(task)


def restore_globals(task: TaskState, saved: Any) -> None:
    """Repeat a change that was made in place, and that the task's variables may see."""
    current = task._globals
    if saved is current:
        return  # It is shared.
    if type(current) is type(saved) and isinstance(current, dict | set):
        current.clear()
        current.update(saved)
    elif type(current) is type(saved) and isinstance(current, list):
        current[:] = saved
    elif isinstance(current, np.ndarray) and current.shape == np.shape(saved):
        current[...] = saved
    elif type(current) is type(saved) and hasattr(current, "__dict__"):
        vars(current).update(vars(saved))
    else:
        task._globals = saved


def _check_resumable(task: TaskState) -> None:
    if task._running:
        raise TaskError("the task is already running")
    if task._worker is not None and task._worker.thread is not threading.current_thread():
        raise TaskError(
            f"the task is suspended in code that is not lowered, on the thread "
            f"{task._worker.thread.name!r}; go on with it there, or use a copy of it here"
        )


def has_cleanup(stack: Any) -> bool:
    while type(stack) is GeneratorType:
        if id(stack.gi_code) not in codes_without_cleanup:
            return True
        stack = delegate_of(stack)
    return False


class _Unwinding:
    """The stack of a task that is being closed."""

    def __init__(self, stack: AnyGenerator) -> None:
        self._chain = delegation_chain(stack)

    def send(self, _: object) -> None:
        """Innermost first, because `yield from` would not let an inner `finally` block yield."""
        error: BaseException = GeneratorExit()
        for generator in reversed(self._chain):
            try:
                generator.throw(error)
                for _ in range(_MOST_PRODUCES_WHILE_CLOSING):
                    next(generator)
            except StopIteration:
                error = GeneratorExit()
            except BaseException as raised:
                error = raised
            else:
                raise _ignored_close()
        if type(error) is GeneratorExit:
            raise StopIteration  # As if the function had returned, which spares the worker.
        try:
            raise error
        finally:
            del error  # Its traceback holds this frame.


def _ignored_close() -> TaskError:
    return TaskError(
        "the task goes on producing after close(); does a bare `except:` swallow GeneratorExit?"
    )


def _fingerprint(value: Any) -> Any:
    """A stand-in for `value` whose hash is the same in every process."""
    if isinstance(value, int | float):
        return value if value == value else 0
    if isinstance(value, str):
        return zlib.crc32(value[:64].encode(errors="replace"))
    if type(value) is tuple:
        return tuple([_fingerprint(item) for item in value[:8] if type(item) is not tuple])
    return 0
