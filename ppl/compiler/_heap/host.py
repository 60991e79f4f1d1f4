"""Python's side of a running kernel: it answers calls."""

import collections
import itertools
import threading
import time
import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ppl.compiler import _abi as abi
from ppl.compiler import _arena as arena
from ppl.compiler._heap import tags
from ppl.compiler._heap.changes import are_alike, parts_in_both, reachable, refers_to
from ppl.compiler._heap.functions import call_with_names
from ppl.compiler._heap.iterators import listed
from ppl.compiler._heap.objects import Beyond, Objects
from ppl.compiler._heap.purity import CHANGES, VARIES
from ppl.compiler._heap.reading import Memory, Reader
from ppl.compiler._heap.writing import HasNoForm, Writer
from ppl.compiler._refusals import Location
from ppl.compiler._row_layouts import Constant
from ppl.errors import PPLError
from ppl.numerics import address_of
from ppl.ode import SolverFailure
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
    ignores_warnings: bool = False
    runs_users_code: bool = False
    # The positions of the `parts` that the model has made, and the user's classes in its messages.
    own_parts: tuple[int, ...] = ()
    classes: set[type] = field(default_factory=set)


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

    # Whether a call is being made with other arguments than the model gave, for a derivative.
    is_nudged = False

    def __init__(self, plan: HeapPlan, known: Sequence[Any]) -> None:
        self.plan, self.table = plan, plan.table
        self.objects: Objects = plan.objects.value(known)
        self._known, snapshots = known, self.objects.snapshots
        self._constants: dict[int, Any] = {}
        self._parts = {
            call: [snapshots.of(part.value(known)) if part else call for part in call.parts]
            for call in plan.calls.values()
        }
        for kind in {kind for call in plan.calls.values() for kind in call.classes}:
            snapshots.watch_class(kind)
        # How often each call has been made, and about how long it takes, all told.
        self.counts, self.seconds = collections.Counter[Call](), dict[Call, float]()
        self.total_seconds = 0.0
        self._cache = collections.OrderedDict[int, Any]()
        # A library's function may not be safe in threads, as `odeint` is not.
        self._lock = threading.RLock()

    def original(self, number: int) -> Any:
        """What a `KnownTag` stands for."""
        return self.plan.constants[number].value(self._known)

    def constant(self, number: int) -> Any:
        """The same, as it was when Python was first given it."""
        if number not in self._constants:
            self._constants[number] = self.objects.snapshots.of(self.original(number))
        return self._constants[number]

    def make(self, call: Call, given: Sequence[Any]) -> Any:
        rest = iter(given)
        if call not in self._parts:  # A deferred one, of which only the result is used.
            raise Unforeseen
        parts: list[Any] = [next(rest) if p is call else p for p in self._parts[call]]
        function, *arguments = parts
        if not (call.keywords or call.ignores_warnings):
            return listed(function(*arguments))
        with warnings.catch_warnings(action="ignore") if call.ignores_warnings else nullcontext():
            return listed(call_with_names(function, call.keywords, arguments))

    def recall(self, serial: int, make: Callable[[], Any]) -> Any:
        """The result of a deferred call."""
        if (value := self._cache.pop(serial, self)) is self:
            value = make()
        self._cache[serial] = value
        if len(self._cache) > _CACHED:
            self._cache.popitem(last=False)
        return value

    def require_unchanged(self) -> None:
        """Before particles are run again."""
        with self._lock:
            if changed := self.objects.snapshots.changed():
                raise PPLError(
                    f"{changed} has changed since the model ran, so its particles cannot be worked "
                    "out again. Pass it as an argument, or read the result before you change it"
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
                is_caught |= isinstance(error, SolverFailure)  # It only ends the particle.
                if is_caught and (cell, number) not in self.plan.foreseen:
                    raise Unforeseen from None
                return number if is_caught else arena.UNSET
            number = self._written(memory, call, value, writer)
            self.total_seconds += (taken := time.perf_counter() - began)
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
            if self.counts[call] in _CHECKED and refers_to(value, writer.read.changeable):
                writer.found.add((tags.Cell(call, "keeps"), arena.INTEGER))
        if writer.has_views:
            writer.found.add((tags.Cell(call, "views"), arena.INTEGER))
        if not writer.found <= self.plan.foreseen:
            for pair in writer.found:
                self.table.note(*pair)
            raise Unforeseen
        return number

    def _checked(self, call: Call, memory: Memory, message: int, read: Reader, to: Writer) -> Any:
        self.counts[call] = count = self.counts[call] + 1
        is_checked = count in _CHECKED and bool(call.description)
        read.watch.skips_tables = not (is_checked or call.runs_users_code)
        arguments, parts = read.slots(message), self._parts[call]
        if is_checked or call.own_parts:
            bound = parts if is_checked else [parts[position] for position in call.own_parts]
            for part in (*bound, *reachable(*bound)):
                read.watch.add(part)
        generators = is_checked and global_random_state()
        with np.errstate(all="ignore"):
            if read.is_ambiguous and call.description:
                narrow = Reader(memory, self, is_narrow=True).slots(message)
                value, to.is_ambiguous = self._either_way(call, arguments, narrow)
            else:
                value = self.make(call, arguments)
            if read.watch.has_changed():
                raise Beyond(CHANGES)
            if (is_checked or call.gives_old) and not read.is_ambiguous:
                again = self.make(call, Reader(memory, self).slots(message))
                if is_checked and (
                    global_random_state() != generators or not are_alike(value, again)
                ):
                    raise Beyond(VARIES)
                to.old = parts_in_both(value, again)
                call.gives_old |= bool(to.old)
        return value

    def _either_way(self, call: Call, wide: list[Any], narrow: list[Any]) -> tuple[Any, bool]:
        """The result, and whether its type depends on which of these Python would have had."""
        try:
            other = self.make(call, narrow)
        except Exception:
            return self.make(call, wide), False
        try:
            value = self.make(call, wide)
        except Exception:
            return other, False
        if not are_alike(value, other):
            raise Beyond(
                "depends on the type of a number that has several; convert it with `float`"
            )
        return value, type(value) is not type(other)

    def _address(self, call: Call, read: Reader, message: int, key: int, answers: Answers) -> int:
        if key not in answers:
            if (array := self.make(call, read.slots(message))) is not None:
                array = np.concatenate([[array.ndim, *array.shape], array.ravel()], dtype=float)
            answers[key] = array
        return abi.NOTHING if answers[key] is None else address_of(answers[key])


_serials = itertools.count(1)
