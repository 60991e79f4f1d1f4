"""Everything that a task consists of, and how it is duplicated."""

import contextlib
import operator
from collections.abc import Callable
from contextvars import Context, ContextVar
from typing import Any, NamedTuple, Self

from ppl.errors import TaskError
from ppl.tasks._context import refill
from ppl.tasks._copier import Copier
from ppl.tasks._copy_errors import CopyError, NeedsReplayError, UncopyableError
from ppl.tasks._duplicate import duplicate
from ppl.tasks._sharing import SharedObjects
from ppl.tasks._worker import Worker

# A tape may hold this many events, plus what a snapshot costs, before a snapshot replaces it.
EVENTS_PER_SNAPSHOT = 256
# It is itself in every copy and pickle.
NO_STACK: Any = ...


# One input from outside, on a tape that is a linked list so that copies share it: (previous event,
# number on the tape, step, edit, payload). `edit` is None for a value that was sent; otherwise
# `edit(task, payload)` repeats a change.
Event = tuple[Any, int, int, Callable[[Any, Any], None] | None, Any]


class TaskSnapshot(NamedTuple):
    """An inert copy of a task, or why there is none, and how long a tape may grow from it."""

    image: Any
    tape_limit: int


class TaskState:
    """The fields of a task. The functions of this package that drive a task work on these."""

    __slots__ = (
        "__weakref__",
        "_attachment",
        "_context",
        "_digest",
        "_driver",
        "_events",
        "_globals",
        "_globals_exposed",
        "_inherited",
        "_replay",
        "_result",
        "_running",
        "_shared",
        "_snapshot",
        "_stack",
        "_steps",
        "_tracked",
        "_warnings",
        "_worker",
    )

    # The root generator; an `UnstartedCall` before the start; None after the end.
    _stack: Any
    # If set, a step is `driver(sent)` in place of `stack.send(sent)`. It gives what is produced, or
    # a `Returned`. It puts each call that may produce in `_stack`, which is otherwise `NO_STACK`.
    _driver: Callable[[Any], Any] | None
    # Set while the task is suspended by a deep `produce`.
    _worker: Worker | None
    _running: bool
    _result: Any
    _globals: Any
    _globals_exposed: bool
    # State of a subclass, copied together with the stack by its own `_copy_with`.
    _attachment: Any
    _shared: SharedObjects
    _tracked: tuple[type, ...]
    _context: Context
    _inherited: Context
    # The warnings given so far, in one set for a task and all its copies.
    _warnings: set[str]
    # Replaying `_events` from `_snapshot` for the rest of `_steps` rebuilds the task.
    _snapshot: TaskSnapshot | None
    _events: Event | None
    _steps: int
    # A running hash of the values produced, to check a replay; None if it is not kept.
    _digest: int | None
    _replay: Any

    def _twin(self) -> Self:
        """A task like this one, with no stack and none of the values that a copier must copy."""
        twin = object.__new__(type(self))
        twin._stack = twin._worker = twin._replay = None
        twin._attachment = twin._globals = twin._result = None
        twin._running, twin._globals_exposed = False, self._globals_exposed
        twin._shared, twin._tracked, twin._warnings = self._shared, self._tracked, self._warnings
        twin._snapshot, twin._events = self._snapshot, self._events
        twin._steps, twin._digest, twin._driver = self._steps, self._digest, self._driver
        twin._context, twin._inherited = self._context.copy(), self._inherited
        return twin

    def _copy_with(self, copier: Copier) -> Self:
        if self._running:
            raise TaskError("cannot copy a task while it is running")
        if self._worker is not None:
            raise NeedsReplayError("a task inside it is suspended in code that is not lowered")
        twin = copier.memo[id(self)] = self._twin()
        if copier.inert:
            twin._snapshot = twin._events = None
        if self._shared and self._shared is not copier.shared:
            # A nested task: what it shares may be its parent's own.
            parts = [copier.copy(part) for part in self._shared.values()]
            if not all(map(operator.is_, parts, self._shared.values())):
                twin._shared = SharedObjects(parts, map(copier.copy, self._shared.whole))
                twin._snapshot = twin._events = None
        outer_context, copier.context = copier.context, None
        stack = self._stack if self._stack is NO_STACK else copier.copy(self._stack)
        if (attachment := self._attachment) is not None:
            twin._attachment = copier.memo.get(id(attachment)) or attachment._copy_with(copier)
        if self._globals is not None or self._result is not None:
            twin._globals, twin._result = copier.copy(self._globals), copier.copy(self._result)
        if copier.context is not None:
            twin._context = refill(copier.context, self._context)
        copier.context = outer_context
        if self._context:
            for variable, value in self._own_settings():
                # One that cannot be copied is shared, such as NumPy's immutable error state.
                with contextlib.suppress(UncopyableError):
                    twin._context.run(variable.set, copier.copy(value))
        twin._stack = stack  # Last, so that a half-made twin has nothing to unwind.
        return twin

    def _own_settings(self) -> list[tuple[ContextVar[Any], Any]]:
        """The context variables that the task itself has set."""
        inherited = self._inherited
        return [
            (v, value) for v, value in self._context.items() if inherited.get(v, v) is not value
        ]

    def _take_snapshot(self) -> bool:
        """Start a new tape from the present state, if that can be copied."""

        def snapshot(copier: Copier) -> TaskSnapshot:
            image = self._copy_with(copier)
            cost = len(copier.memo) + copier.array_bytes // 1024
            return TaskSnapshot(image, EVENTS_PER_SNAPSHOT + cost)

        try:
            self._snapshot, self._events = duplicate(snapshot, self._shared, inert=True), None
        except (CopyError, TaskError) as error:
            # Only a later replay needs the snapshot, so only that may fail for the lack of it.
            self._snapshot = self._snapshot or TaskSnapshot(Unrecorded(error), EVENTS_PER_SNAPSHOT)
            return False
        return True

    def _record(self, edit: Callable[[Any, Any], None] | None, payload: Any) -> None:
        """Put an input on the tape, before it takes effect. `payload` must never change."""
        if self._snapshot is None:
            return  # The first snapshot will include it.
        events = self._events
        if events and events[1] % self._snapshot.tape_limit == 0 and self._take_snapshot():
            events = None
        self._events = (events, events[1] + 1 if events else 1, self._steps, edit, payload)

    def _edit(self, edit: Callable[[Any, Any], None], payload: Any) -> None:
        """Change the task from outside, in a way that a replay repeats."""
        self._record(edit, payload)
        edit(self, payload)

    def _frozen(self, value: Any) -> Any:
        """A copy of `value` for the tape."""
        try:
            return self._copy_input(value, inert=True)
        except (CopyError, TaskError) as error:
            return Unrecorded(error)

    def _thawed(self, payload: Any) -> Any:
        """A copy of `payload`, from the tape, for the task to use."""
        return self._copy_input(payload, inert=False)

    def _copy_input(self, value: Any, inert: bool) -> Any:
        def job(copier: Copier) -> Any:
            copier.share_globals_of(self._stack)
            return copier.copy(value)

        return duplicate(job, self._shared, inert)


class Unrecorded:
    """Stands on the tape for something that could not be copied."""

    def __init__(self, error: Exception) -> None:
        self.reason = str(error)
