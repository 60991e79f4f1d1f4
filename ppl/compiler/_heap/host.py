"""Python's side of a running kernel: it answers calls."""

import collections
import itertools
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppl.compiler import _abi as abi
from ppl.compiler._backend.tables import address_of
from ppl.compiler._heap import arena, tags
from ppl.compiler._heap.objects import Beyond, Objects
from ppl.compiler._heap.purity import are_alike, contents, listed, parts_in_both
from ppl.compiler._heap.reading import Memory, Reader
from ppl.compiler._heap.writing import HasNoForm, Writer
from ppl.compiler._refusals import Location
from ppl.compiler._row_layouts import Constant
from ppl.errors import PPLError
from ppl.tasks import global_random_state

# A block of particles may each make a deferred object before the first of them uses its own.
_CACHED = 1024
# Beyond so many results of one call, those that Python would have to keep are deferred.
_MOST_KEPT = 4096
# Each call is checked for purity the first time, and then ever more rarely.
_CHECKED = frozenset(16**power for power in range(16))
# For each question, its answer.
Answers = dict[int, Any]


@dataclass(eq=False)
class Call:
    """A call into Python, at one place in a model."""

    number: int
    # The function and its arguments, with None for those that come in the message.
    parts: tuple[Constant | None, ...]
    keywords: tuple[str, ...]
    origin: Hashable
    location: Location | None
    # For `explain`; empty for a call that ppl itself makes, which is known to be pure.
    description: str
    # Whether it has few enough results for Python to keep those that have no compiled form.
    keeps_objects: bool = False
    # Whether it gives an array or None, for which the kernel gets what `_abi.py` calls an answer.
    is_question: bool = False
    # Whether what it gives is known without a trial.
    is_foreseen: bool = False
    # Whether it has been seen to give something that was there before.
    gives_old: bool = False


class HeapPlan(NamedTuple):
    """What a program needs of a host."""

    table: tags.Tags
    # What the table held when the program was made.
    foreseen: frozenset[tuple[tags.Cell, int]]
    constants: dict[int, Constant]
    calls: dict[int, Call]
    objects: Constant
    stack_cells: int


class Unforeseen(Exception):
    """A call has given a kind of result for which the program has no code."""


class Host:
    """For one program and one model's data. Threads share it."""

    def __init__(self, plan: HeapPlan, known: Sequence[Any]) -> None:
        self.plan, self.table = plan, plan.table
        self.objects: Objects = plan.objects.value(known)
        snapshot = self.objects.snapshots.of if plan.calls else lambda value: value
        self.constants = {n: snapshot(own.value(known)) for n, own in plan.constants.items()}
        self._parts = {
            call: [snapshot(part.value(known)) if part else call for part in call.parts]
            for call in plan.calls.values()
        }
        # How often each call has been made, and about how long it takes, all told.
        self.counts, self.seconds = collections.Counter[Call](), dict[Call, float]()
        self._firsts: dict[Call, tuple[list[Any], Any]] = {}
        self._cache = collections.OrderedDict[int, Any]()
        # A library's function may not be safe in threads, as `odeint` is not.
        self._lock = threading.RLock()

    def make(self, call: Call, given: Sequence[Any]) -> Any:
        rest = iter(given)
        if call not in self._parts:  # A deferred one, of which only the result is used.
            raise Unforeseen
        parts: list[Any] = [next(rest) if p is call else p for p in self._parts[call]]
        function, *arguments = parts
        split = len(arguments) - len(call.keywords)
        named = dict(zip(call.keywords, arguments[split:], strict=True))
        return listed(function(*arguments[:split], **named))

    def recall(self, serial: int, make: Callable[[], Any]) -> Any:
        """The result of a deferred call."""
        if (value := self._cache.pop(serial, self)) is self:
            value = make()
        self._cache[serial] = value
        if len(self._cache) > _CACHED:
            self._cache.popitem(last=False)
        return value

    def require_unchanged(self) -> None:
        """Before particles are run again: a method may read a global that has been changed."""
        with self._lock, np.errstate(all="ignore"):
            for call, (arguments, value) in self._firsts.items():
                if not are_alike(value, self.make(call, arguments)):
                    raise PPLError(
                        f"{call.description} no longer gives what it gave when the model ran, so "
                        "its particles cannot be worked out again. Pass what it reads as an "
                        "argument, or read the result before you change that"
                    )

    def answer(self, memory: Memory, call: Call, message: int, answers: Answers) -> int:
        """The tag of the result. Raises `Beyond` and `Unforeseen`."""
        with self._lock:
            began, cell = time.perf_counter(), tags.Cell(call, "result")
            # What ppl's own calls are given may outlive the model's data.
            reader = Reader(memory, self, not (call.description or call.is_question))
            keeps_objects = call.keeps_objects and self.counts[call] < _MOST_KEPT
            writer = Writer(memory, self, reader, call.keeps_objects, keeps_objects)
            try:
                if call.is_question:
                    key = memory.ints[arena.KEY]
                    memory.ints[arena.RESULT] = self._address(call, reader, message, key, answers)
                    return arena.INTEGER
                value = self._checked(call, memory, message, reader, writer)
            except (Beyond, Unforeseen):
                raise
            except Exception as error:  # Unless the model catches it, a task raises it again.
                self.table.note(cell, number := self.table.number(tags.RaisedTag(type(error))))
                is_caught = (tags.Cell(call, "caught"), arena.INTEGER) in self.plan.foreseen
                if is_caught and (cell, number) not in self.plan.foreseen:
                    raise Unforeseen from None
                return number if is_caught else arena.UNSET
            number = self._written(memory, call, value, writer)
            taken = time.perf_counter() - began
            self.seconds[call] = min(taken, 0.9 * self.seconds.get(call, taken) + 0.1 * taken)
            return number

    def _written(self, memory: Memory, call: Call, value: Any, writer: Writer) -> int:
        cell, top = tags.Cell(call, "result"), memory.ints[arena.TOP]
        try:
            number = writer.put(arena.RESULT, cell, value, (call.origin,))
        except HasNoForm:
            memory.ints[arena.TOP], memory.ints[arena.RESULT] = top, (serial := next(_serials))
            self.recall(serial, lambda: value)
            number = self.table.number(tags.DeferredTag(value.__class__))
            writer.found = {(cell, number)}
        if writer.has_views:
            writer.found.add((tags.Cell(call, "views"), arena.INTEGER))
        if not writer.found <= self.plan.foreseen:
            for pair in writer.found:
                self.table.note(*pair)
            raise Unforeseen
        return number

    def _checked(self, call: Call, memory: Memory, message: int, read: Reader, to: Writer) -> Any:
        arguments = read.slots(message)
        self.counts[call] = count = self.counts[call] + 1
        is_checked = count in _CHECKED and bool(call.description)
        if is_checked:
            read.watch(part for part in self._parts[call] if contents(part) is not None)
        generators = is_checked and global_random_state()
        with np.errstate(all="ignore"):
            value = self.make(call, arguments)
            if read.has_changed():
                raise Beyond("changes its argument")
            if is_checked or call.gives_old:
                again = self.make(call, Reader(memory, self).slots(message))
                if is_checked and (
                    global_random_state() != generators or not are_alike(value, again)
                ):
                    raise Beyond("gives different results for the same arguments")
                to.old = parts_in_both(value, again)
                call.gives_old |= bool(to.old)
                self._firsts.setdefault(call, (arguments, value))
        return value

    def _address(self, call: Call, read: Reader, message: int, key: int, answers: Answers) -> int:
        if key not in answers:
            if (array := self.make(call, read.slots(message))) is not None:
                array = np.concatenate([[array.ndim, *array.shape], array.ravel()], dtype=float)
            answers[key] = array
        return abi.NOTHING if answers[key] is None else address_of(answers[key])


_serials = itertools.count(1)
