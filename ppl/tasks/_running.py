"""Starts, resumes and unwinds a task on a worker."""

import enum
import threading
import zlib
from collections.abc import Callable
from contextvars import Context, copy_context
from types import GeneratorType
from typing import Any, Final

from greenlet import GreenletExit, getcurrent

from ppl.errors import TaskError
from ppl.tasks._context import follow, same_context
from ppl.tasks._copier import ATOMS
from ppl.tasks._lowering.scope import Options
from ppl.tasks._program import AnyGenerator, delegation_chain, programs_by_code
from ppl.tasks._runtime import EscapedStop, Runtime, runtime_for
from ppl.tasks._state import TaskState
from ppl.tasks._worker import Returned, Worker, current_task, idle, new_worker, retire

_MOST_PRODUCES_WHILE_CLOSING = 100
_CHECKPOINT = Runtime.CHECKPOINT


class _Done(enum.Enum):
    DONE = "DONE"

    def __repr__(self) -> str:
        return "DONE"

    __str__ = __repr__


DONE: Final = _Done.DONE


class Call:
    """The stack of a task that has not started."""

    __slots__ = ("args", "function", "kwargs")

    def __init__(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs

    def send(self, _: object) -> Any:
        task = current_task()
        if lowered := _runtime(task).callee(self.function, always=True):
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


def _runtime(task: TaskState) -> Runtime:
    return runtime_for(Options(on_task_stack=True, tracks_bindings=bool(task._tracked)))


def advance(task: TaskState, send: Any = None) -> Any:
    """Run `task` to its next `produce`."""
    if task._running or task._worker is not None:
        _check_resumable(task)
    if task._stack is None:
        return DONE
    if task._snapshot is None:
        task._take_snapshot()
    if task._globals_exposed:
        task._globals_exposed = False
        task._record(restore_globals, task._frozen(task._globals))
    if send is not None:
        task._record(None, send if type(send) in ATOMS else task._frozen(send))
    return settle(task, _switch(task, task._stack.send, send))


def settle(task: TaskState, outcome: Any) -> Any:
    """Turn what a worker came back with into what `consume` returns."""
    while type(outcome) is Returned or outcome is _CHECKPOINT:
        if outcome is _CHECKPOINT:
            task._take_snapshot()
        elif type(outcome.values[0]) is GeneratorType:
            # This is also how a generator function starts, and a decorator's wrapper around one.
            task._stack = _runtime(task).delegate(outcome.values.pop())
        else:
            task._stack, result = None, outcome.values[0]
            task._snapshot = task._events = None
            if type(result) is EscapedStop:
                raise result.error
            task._result = result
            return DONE
        outcome = _switch(task, task._stack.send, None)
    task._steps += 1
    if task._digest is not None:
        task._digest = hash(
            (task._digest, outcome if type(outcome) is int else _fingerprint(outcome))
        )
    return outcome


def inherit(task: TaskState, consumer: Context) -> None:
    if not same_context(task._inherited, consumer):
        task._context = follow(task._context, task._inherited, consumer)
    task._inherited = consumer


def fail(task: TaskState) -> None:
    """An exception has ended the task."""
    task._stack = task._worker = task._snapshot = task._events = None


def close(task: TaskState) -> None:
    """Unwind the stack, so that its `finally` blocks run. What they produce is dropped."""
    _check_resumable(task)
    if task._worker is None and not has_cleanup(task._stack):
        fail(task)
        return
    try:
        if task._worker is None:
            outcome = _switch(task, _unwind, task._stack)
        else:
            outcome = _switch(task, None, GeneratorExit(), throw=True)
        for _ in range(_MOST_PRODUCES_WHILE_CLOSING):
            if type(outcome) is Returned:
                return
            outcome = _switch(task, task._stack.send, None)
        raise _ignored_close()
    except GeneratorExit:
        pass
    finally:
        fail(task)


def restore_globals(task: TaskState, saved: Any) -> None:
    """Repeat a change that was made in place, and that the task's variables may see."""
    current = task._globals
    if type(current) is type(saved) and isinstance(current, dict | set):
        current.clear()
        current.update(saved)
    elif type(current) is type(saved) and isinstance(current, list):
        current[:] = saved
    elif type(current) is type(saved) and hasattr(current, "__dict__"):
        vars(current).update(vars(saved))
    else:
        task._globals = saved


def _switch(task: TaskState, function: Any, argument: Any, throw: bool = False) -> Any:
    """Call `function(argument)` on a worker, or give `argument` to the task's deep `produce`."""
    task._running = True
    consumer = copy_context()
    if consumer or task._inherited:
        inherit(task, consumer)
    deep = task._worker
    if deep is None:
        workers = idle.workers
        worker: Worker = workers.pop() if workers else new_worker()
    else:
        worker, task._worker = deep, None
    # A greenlet's parent is its creator unless it is set, and exceptions go to the parent.
    worker.parent, worker.gr_context, worker.task = getcurrent(), task._context, task
    try:
        if deep is None:
            worker.switch(function, argument)
        elif throw:
            worker.throw(argument)
        else:
            worker.switch(argument)
        if not worker:
            raise GreenletExit  # The user's code raised it, and greenlet took that for a return.
    except BaseException:
        fail(task)
        raise
    finally:
        task._running, worker.task = False, None
    outcome, worker.outcome = worker.outcome, None
    if task._worker is None:
        retire(worker)
    return outcome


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
        program = programs_by_code.get(id(stack.gi_code))
        if program is None or program.lowered.has_cleanup:
            return True
        stack = stack.gi_yieldfrom
    return False


def _unwind(stack: AnyGenerator) -> None:
    """Innermost first, because `yield from` would not let an inner `finally` block yield."""
    error: BaseException = GeneratorExit()
    for generator in reversed(delegation_chain(stack)):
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
