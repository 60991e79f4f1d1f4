"""The public face of a task."""

import inspect
import sys
import threading
from collections.abc import Callable
from contextvars import Context
from types import FrameType, GeneratorType
from typing import Any, Self, TypeVar, cast

import numpy as np

from ppl.errors import TaskError
from ppl.tasks._context import NO_CONTEXT
from ppl.tasks._copier import Copier
from ppl.tasks._copy_errors import CopyError, NeedsReplayError, UncopyableError
from ppl.tasks._duplicate import duplicate
from ppl.tasks._pickling import reduce_task
from ppl.tasks._program import codes_without_cleanup, delegate_of
from ppl.tasks._replay import copy_by_replay, suspended_frames
from ppl.tasks._running import DONE, UnstartedCall, advance, close, has_cleanup
from ppl.tasks._scalar_copy import copy_scalar_stack
from ppl.tasks._sharing import ATOMS, Shared, SharedObjects
from ppl.tasks._state import TaskState
from ppl.tasks._tracking import latest

T = TypeVar("T")
_NOTHING_SHARED = SharedObjects()


class TapedTask(TaskState):
    """A call of `function` that stops at each `produce`, and can be copied wherever it has stopped.

    Nothing runs until the first `consume`. Each argument is the task's own copy, unless it is a
    read-only array or wrapped in `Shared`.

    >>> from ppl import produce
    >>> def counter(n):
    ...     for t in range(n):
    ...         produce(t)
    >>> task = TapedTask(counter, 3)
    >>> task.consume()
    0
    >>> twin = task.copy()
    >>> list(task), list(twin)
    ([1, 2], [1, 2])
    """

    __slots__ = ()

    def __init__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        self._stack = self._worker = self._snapshot = self._events = self._replay = None
        self._result = self._globals = self._attachment = self._driver = None
        self._running = self._globals_exposed = False
        self._steps = self._digest = 0
        self._tracked, self._warnings = (), set()
        self._context, self._inherited = Context(), NO_CONTEXT
        if not callable(function):
            raise TypeError(
                "TapedTask needs a function and its arguments, as in TapedTask(f, 1, 2); got "
                f"{function!r}"
            )
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("TapedTask cannot run an `async def` function")
        self._shared, values = _own_arguments({**dict(enumerate(args, 1)), **kwargs})
        self._stack = UnstartedCall(
            function,
            tuple(values[: len(args)]),
            dict(zip(kwargs, values[len(args) :], strict=True)),
        )

    consume = advance

    def copy(self) -> Self:
        """An independent task at the same point."""
        stack = self._stack
        if self._snapshot is None and stack is not None and not self._running:
            self._take_snapshot()  # One for this task and all its copies.
        is_bare = self._attachment is None and self._globals is None
        if (
            is_bare
            and type(stack) is GeneratorType
            and not (self._context and self._own_settings())
        ):
            stack = copy_scalar_stack(stack, self._shared)
            if stack is not None:
                stack.send(None)
                twin = self._twin()
                twin._stack = stack
                return twin
        try:
            return duplicate(self._copy_with, self._shared, False)
        except NeedsReplayError as error:
            obstacle = str(error)
        except UncopyableError as error:
            raise _cannot("copy", error) from error.__cause__
        if self._stack is None:
            raise TaskError(f"cannot copy the result of the task: {obstacle}")
        return cast(Self, copy_by_replay(self, obstacle))

    def close(self) -> None:
        """Unwind the task now: its `finally` blocks run, and it is done."""
        close(self)

    @property
    def done(self) -> bool:
        """Whether the function has returned, raised or been closed."""
        return self._stack is None

    @property
    def result(self) -> Any:
        """What the function returned; None until then."""
        return self._result

    @property
    def taped_globals(self) -> Any:
        """One value per task, which the function reads with `taped_globals()`."""
        self._globals_exposed = type(self._globals) not in ATOMS
        return self._globals

    @taped_globals.setter
    def taped_globals(self, value: Any) -> None:
        if isinstance(value, Shared):
            self._edit(_share_globals, value)
        else:
            self._record(_set_globals, self._frozen(value))
            self._globals = value

    def track(self, kind: type) -> None:
        """Before the start: follow the instances of `kind`, for `latest`."""
        if not isinstance(kind, type):
            raise TypeError(f"track needs a class, got {kind!r}")
        if self._steps or self._running or self._stack is None:
            raise TaskError("track() must be called before the first consume")
        self._tracked, self._snapshot, self._events = (*self._tracked, kind), None, None

    def latest(self, kind: type[T]) -> T | None:
        """The instance of `kind` most recently bound to a name of the suspended call stack."""
        if not issubclass(kind, self._tracked):
            raise TaskError(f"call track({kind.__name__}) before the first consume")
        if self._running:
            raise TaskError("latest() needs a task that is suspended")
        found: T | None = latest(self._frames(), kind)
        return found

    def _frames(self) -> list[FrameType]:
        return suspended_frames(self)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            value = advance(self)
        except StopIteration as error:
            # It would pass for the end of the task.
            raise RuntimeError("the task raised StopIteration") from error
        if value is DONE and self._stack is None:
            raise StopIteration(self._result)
        return value

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            return reduce_task(self)
        except UncopyableError as error:
            raise _cannot("pickle", error) from error.__cause__

    def __repr__(self) -> str:
        state = "done" if self.done else "suspended"
        return f"<{type(self).__name__} {state} after {self._steps} steps>"

    def __del__(self) -> None:
        try:
            stack, worker = self._stack, self._worker
        except AttributeError:
            return  # The call of `__init__` had the wrong arguments.
        if worker is not None:
            # Only its own thread can switch to a greenlet; that thread ends it once it is dropped.
            can_unwind = worker.thread is threading.current_thread()
        elif type(stack) is GeneratorType:
            is_tidy = id(stack.gi_code) in codes_without_cleanup and delegate_of(stack) is None
            can_unwind = not is_tidy and has_cleanup(stack)
        else:
            return
        if can_unwind and not sys.is_finalizing():
            close(self)


def consume(task: TapedTask, send: Any = None) -> Any:
    """The same as `task.consume(send)`."""
    if not isinstance(task, TapedTask):
        raise TypeError(f"consume needs a TapedTask, got {task!r}")
    return advance(task, send)


def _own_arguments(arguments: dict[Any, Any]) -> tuple[SharedObjects, list[Any]]:
    """The objects that the task shares, and its own copies of the others."""
    values = list(arguments.values())
    if ATOMS.issuperset(map(type, values)) and Shared not in map(type, values):
        return _NOTHING_SHARED, values
    shared = [value.value for value in values if isinstance(value, Shared)]
    shared += [
        part for task in values if isinstance(task, TaskState) for part in task._shared.whole
    ]
    read_only = [v for v in values if isinstance(v, np.ndarray) and not v.flags.writeable]

    def copy_each(copier: Copier) -> list[Any]:
        copier.memo.update({id(array): array for array in read_only})
        copies = []
        for name, value in arguments.items():
            try:
                copies.append(value.value if isinstance(value, Shared) else copier.copy(value))
            except CopyError as error:
                raise TaskError(
                    f"cannot copy the argument {name!r}: {error}. "
                    "Pass it as Shared(value) if all copies of the task may use the same one"
                ) from error.__cause__
        return copies

    copies = duplicate(copy_each, SharedObjects(whole=shared), inert=False)
    return SharedObjects(read_only, shared), copies


def _set_globals(task: TaskState, value: Any) -> None:
    task._globals = value


def _share_globals(task: TaskState, shared: Shared[Any]) -> None:
    task._globals = shared.value
    task._shared = SharedObjects(task._shared.values(), [*task._shared.whole, shared.value])


def _cannot(verb: str, error: UncopyableError) -> TaskError:
    return TaskError(
        f"cannot {verb} the task: {error}. Let go of it before producing or, "
        "if all copies may use the same one, pass it in as Shared(value)"
    )
