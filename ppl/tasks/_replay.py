"""Rebuilds a task whose stack cannot be read, by running it again from its last snapshot."""

import contextlib
import pickle
import random
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import PerformanceWarning, TaskError, _warn
from ppl.tasks._compare import common_variables, same_state
from ppl.tasks._duplicate import duplicate
from ppl.tasks._origins import is_ours
from ppl.tasks._program import delegation_chain, programs_by_code
from ppl.tasks._running import DONE, UnstartedCall, advance, restore_globals
from ppl.tasks._runtime import refusals, replays
from ppl.tasks._state import TaskSnapshot, TaskState, Unrecorded

# An operator that produces once or twice per call costs no more with time, and earns no warning.
_STEPS_WITHOUT_WARNING = 2


class Recording(NamedTuple):
    snapshot: TaskSnapshot
    # (step, edit, payload)
    events: list[tuple[Any, ...]]
    steps: int
    digest: int | None


def recording_of(task: TaskState) -> Recording:
    """The tape, oldest event first. Raises `TaskError` if part of it is missing."""
    assert task._snapshot is not None
    events = []
    event = task._events
    while event is not None:
        events.append(event[2:])
        event = event[0]
    _require_recorded(task._snapshot.image, *(payload for _, _, payload in events))
    return Recording(task._snapshot, events[::-1], task._steps, task._digest)


def _require_recorded(*parts: object) -> None:
    for part in parts:
        if isinstance(part, Unrecorded):
            raise TaskError(f"this task can only be copied by running it again, but {part.reason}")


def copy_by_replay(task: TaskState, obstacle: str) -> Any:
    twin = play(recording_of(task))
    if not same_state(task._globals, twin._globals, when_unsure=True):
        # They have been changed in place from outside since the last step.
        current = task._frozen(task._globals)
        _require_recorded(current)
        twin._record(restore_globals, current)
        restore_globals(twin, twin._thawed(current))
    for mine, theirs in _matching_frames(task, twin):
        for name, pair in common_variables(mine.f_locals, theirs.f_locals).items():
            if not same_state(*pair, when_unsure=True):
                raise _diverged(
                    f"the variable {name!r} of {mine.f_code.co_qualname} came out differently"
                )
    if not same_state(task._attachment, twin._attachment, when_unsure=True):
        raise _diverged("its state came out differently")
    # The replay has left a later snapshot, so the next copy of either task starts from there.
    task._snapshot, task._events = twin._snapshot, twin._events
    _warn_if_slow(twin, obstacle)
    return twin


def play(recording: Recording) -> Any:
    """A live task at the end of `recording`."""
    image = recording.snapshot.image
    task = duplicate(image._copy_with, image._shared, inert=False)
    task._snapshot, task._globals_exposed = recording.snapshot, False
    events = recording.events[::-1]
    with _replaying(task, recording.steps) as replay:
        while True:
            send = None
            while events and events[-1][0] == task._steps:
                _, edit, payload = events.pop()
                if edit is None:
                    send = task._thawed(payload)
                else:
                    task._record(edit, payload)
                    edit(task, task._thawed(payload))
            if task._steps == recording.steps:
                break
            try:
                ended = advance(task, send) is DONE and task._stack is None
            except Exception as error:
                raise _diverged(f"it raised {error!r}") from error
            if ended:
                raise _diverged("it ended early")
            if task._worker is None and replay.checkpoint_due(task._steps):
                task._take_snapshot()
    if task._digest != recording.digest:
        raise _diverged("it produced other values")
    return task


def suspended_frames(task: TaskState) -> list[FrameType]:
    """The frames of the task's call stack, innermost first."""
    if task._worker is None:
        return [generator.gi_frame for generator in reversed(delegation_chain(task._stack))]
    frames = []
    frame = task._worker.gr_frame
    while frame is not None:
        if not is_ours(frame.f_code.co_filename):
            frames.append(frame)
        frame = frame.f_back
    return frames


class _Replay:
    """Asks for a snapshot each time that the way left has halved, so only log(steps) are taken."""

    def __init__(self, start: int, end: int) -> None:
        self._next, self._end = (start + end) // 2, end

    def checkpoint_due(self, step: int) -> bool:
        if step < self._next:
            return False
        self._next = step + max((self._end - step) // 2, 1)
        return True


def global_random_state() -> tuple[Any, bytes]:
    """The states of the global generators of `random` and NumPy, in a form that `==` compares."""
    # The event loop of a Dask client or worker draws from `random` at any moment. These two threads
    # end with it; the one named "Dask-Offload" never does.
    names = [thread.name for thread in threading.enumerate()]
    has_dask = any(name == "IO loop" or "Dask-Default-Threads" in name for name in names)
    python = None if has_dask else random.getstate()
    return python, pickle.dumps(np.random.get_state(legacy=False))  # noqa: NPY002


@contextlib.contextmanager
def _replaying(task: TaskState, end: int) -> Iterator[_Replay]:
    before = global_random_state()
    task._replay = replay = _Replay(task._steps, end)
    replays.add(replay)
    try:
        yield replay
    finally:
        task._replay = None
        replays.discard(replay)
    if global_random_state() != before:
        raise _diverged("it drew from the global generator of `random` or `numpy.random`")


def _matching_frames(task: TaskState, twin: TaskState) -> Iterator[tuple[FrameType, FrameType]]:
    """Lowering adds and removes some frames, so the two stacks are matched by function."""
    theirs = suspended_frames(twin)
    for mine in reversed(suspended_frames(task)):
        names = [frame.f_code.co_qualname for frame in theirs]
        if mine.f_code.co_qualname in names:
            index = len(names) - 1 - names[::-1].index(mine.f_code.co_qualname)
            yield mine, theirs[index]
            del theirs[index:]


def _diverged(symptom: str) -> TaskError:
    return TaskError(
        f"this task can only be copied by running it again, and then {symptom}. It depends on "
        "something outside itself, such as a clock, a global, a random generator that it does "
        "not own, or the order of a set; pass that in as an argument, or send it with "
        "consume(task, value)"
    )


def _warn_if_slow(twin: TaskState, obstacle: str) -> None:
    assert twin._snapshot is not None
    image = twin._snapshot.image
    frames = suspended_frames(twin)
    never_lowered = (
        isinstance(image._stack, UnstartedCall) and id(twin._stack.gi_code) not in programs_by_code
    )
    is_slow = never_lowered or twin._steps - image._steps > _STEPS_WITHOUT_WARNING
    if not is_slow or "replay" in twin._warnings:
        return
    twin._warnings.add("replay")
    if twin._worker is not None and frames:
        plain = [frame.f_code for frame in frames if id(frame.f_code) not in programs_by_code]
        code = plain[-1] if plain else frames[0].f_code
        why = refusals.get(
            id(code), "it is called by an operator, a generator or other native code"
        )
        where = f"{code.co_filename} line {code.co_firstlineno}"
        obstacle = f"{code.co_qualname} ({where}) is not lowered, as {why}"
    _warn(
        f"each copy of this task runs its steps again, so it costs O(steps): {obstacle}. Side "
        "effects are repeated, and a copy can be trusted only if the code takes nothing from "
        "outside the task, such as a clock or a global random generator",
        PerformanceWarning,
    )
