"""What lowered code calls, as `RT`, and the cache of lowered functions."""

import contextlib
import dataclasses
import functools
import inspect
import itertools
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, CodeType, FunctionType, GeneratorType, MethodType
from typing import Any

from ppl.syntax import NoSourceError
from ppl.tasks._lowering.scope import LoweringOptions, NotLowerableError
from ppl.tasks._origins import attribute, is_users
from ppl.tasks._produce import produce, seen_producing
from ppl.tasks._program import AnyGenerator, Frame, Program, programs_by_code
from ppl.tasks._reach import Namespace, may_produce
from ppl.tasks._table_loops import COMBINERS, copyable
from ppl.tasks._tracking import Bindings
from ppl.tasks._worker import current_task

_NOT_PLAIN = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_ADOPTED = {GeneratorType, *COMBINERS}
# Each level of `yield from` takes C stack in Python 3.11, and some 20,000 of them crash it.
_DEEPEST_DELEGATION = 4000

# Why a function could not be lowered, by the id of its code; the runtimes keep that code alive.
refusals: dict[int, str] = {}
# The replays under way, in any thread. While there is none, a loop pays one test per turn.
replays: set[object] = set()


class EscapedStop:
    """A `StopIteration` on its way out of a plain function that runs as a generator."""

    __slots__ = ("error",)

    def __init__(self, error: StopIteration) -> None:
        self.error = error


class Runtime:
    """There is one for each set of options; get it from `runtime_for`."""

    # Under names that the user's module cannot hide.
    AssertionError, BaseException, StopIteration = AssertionError, BaseException, StopIteration
    EscapedStop = EscapedStop
    exc_info, exception = staticmethod(sys.exc_info), staticmethod(sys.exception)
    add, append, put = (
        staticmethod(set.add),
        staticmethod(list.append),
        staticmethod(dict.__setitem__),
    )

    CHECKPOINT = object()

    def __init__(self, options: LoweringOptions) -> None:
        self.options = options
        self.replays, self.chain = replays, itertools.chain
        self.discard = options.on_discard
        self._by_content: dict[object, Program | str] = {}
        self._by_identity: dict[tuple[int, int], tuple[Program | None, CodeType, Namespace]] = {}
        self._expected: dict[int, tuple[bool, CodeType]] = {}

    @functools.cached_property
    def for_values(self) -> "Runtime":
        """The runtime for generators that are held as values."""
        return runtime_for(dataclasses.replace(self.options, on_task_stack=False))

    def program(self, code: CodeType, namespace: Namespace) -> Program | None:
        """The lowered form of a function, or None with the reason in `refusals`."""
        identity = id(code), id(namespace)
        if (entry := self._by_identity.get(identity)) is None:
            # Equal code comes from unpickling, and from the functions nested in lowered ones.
            content = code, code.co_filename, code.co_qualname, id(namespace)
            if content not in self._by_content:
                try:
                    self._by_content[content] = Program(code, namespace, self.options, self)
                except (NoSourceError, NotLowerableError, RecursionError) as refusal:
                    self._by_content[content] = str(refusal)
            found = self._by_content[content]
            if isinstance(found, str):
                refusals[id(code)] = found
            program = found if isinstance(found, Program) else None
            entry = self._by_identity[identity] = program, code, namespace
        return entry[0]

    def callee(self, target: Any, always: bool = False) -> Callable[..., AnyGenerator] | None:
        """A generator function to delegate to in place of `target`; None to call it as it is."""
        kind = type(target)
        if kind is BuiltinFunctionType:
            return None
        if kind is FunctionType:
            if target is produce:
                target = _produce
            elif not (always or self._may_produce(target)) or target.__code__.co_flags & _NOT_PLAIN:
                return None
            if sys.getrecursionlimit() > _DEEPEST_DELEGATION and _is_too_deep():
                return None
            program = self.program(target.__code__, target.__globals__)
            return program.starter(target) if program else None
        if kind is MethodType:
            lowered = self.callee(target.__func__, always)
            return lowered and MethodType(lowered, target.__self__)
        if kind is functools.partial:
            lowered = self.callee(target.func, always)
            return lowered and functools.partial(lowered, *target.args, **target.keywords)
        method = attribute(kind, "__call__")
        return (
            self.callee(MethodType(method, target), always)
            if type(method) is FunctionType
            else None
        )

    def adopt(self, value: Any) -> Any:
        """A copyable twin of an unstarted generator that nothing else refers to; else `value`."""
        if type(value) not in _ADOPTED or sys.getrefcount(value) > _SOLE_REFERENCE:
            return value
        if type(value) is GeneratorType and id(value.gi_code) in programs_by_code:
            return value
        value = copyable(value)
        return self.for_values._twin(value) if type(value) is GeneratorType else value

    def delegate(self, source: Any) -> Any:
        """The generator that `yield from source` should run."""
        if type(source) is GeneratorType:
            return source if sys.getrefcount(source) > _SOLE_REFERENCE else self._twin(source)
        box = [iter(source)]
        if type(box[0]) is GeneratorType:
            return self.delegate(box.pop())
        # Re-entry would advance a bare iterator; one that takes `throw` must not be wrapped.
        return box[0] if hasattr(box[0], "throw") else self.delegate(_each(box[0]))

    def iterate(self, iterable: Any) -> Any:
        if type(iterable) in COMBINERS and sys.getrefcount(iterable) <= _SOLE_REFERENCE:
            return copyable(iterable)
        return self.adopt(iter(iterable))

    def context_methods(self, manager: Any) -> tuple[Any, Any]:
        kind = type(manager)
        if not (hasattr(kind, "__enter__") and hasattr(kind, "__exit__")):
            with manager:  # Raises Python's own error.
                pass
        if isinstance(manager, contextlib._GeneratorContextManager):
            manager.gen = self.adopt(vars(manager).pop("gen"))
        methods = attribute(kind, "__enter__"), attribute(kind, "__exit__")
        enter, leave = (m.__get__(manager, kind) if hasattr(m, "__get__") else m for m in methods)
        return enter, leave

    def unstarted_frame(self, generator: Any) -> Frame | None:
        """The state of `generator` for this runtime, if it is unstarted and can be lowered."""
        if generator.gi_suspended or generator.gi_running or generator.gi_frame is None:
            return None
        if (known := programs_by_code.get(id(generator.gi_code))) is None:
            program = self.program(generator.gi_code, generator.gi_frame.f_globals)
            return program.first_frame(generator) if program else None
        frame, program = known.frame_of(generator), self.program(known.code, known.namespace)
        return Frame(program, 0, frame.variables, frame.cells) if program else None

    @staticmethod
    def bindings(closure: FunctionType | None) -> Bindings:
        task = current_task()
        return Bindings(task._tracked if task else (), closure)

    @staticmethod
    def checkpoint_due() -> bool:
        task = current_task()
        return bool(task and task._replay and task._replay.checkpoint_due(task._steps))

    def _twin(self, generator: Any) -> Any:
        known = programs_by_code.get(id(generator.gi_code))
        if known is not None and known.options is self.options:
            return generator
        frame = self.unstarted_frame(generator)
        return generator if frame is None else frame.program.generator(frame)

    def _may_produce(self, function: FunctionType) -> bool:
        code = function.__code__
        if (expected := self._expected.get(key := id(code))) is None:
            tracked = self.options.tracks_bindings and is_users(function)
            expected = self._expected[key] = tracked or may_produce(function), code
        return expected[0] or key in seen_producing


runtime_for = functools.cache(Runtime)


def _is_too_deep() -> bool:
    try:
        sys._getframe(_DEEPEST_DELEGATION)
    except ValueError:
        return False
    return True


def _produce(value: Any = None) -> Any:
    return produce(value)


def _each(iterator: Any) -> AnyGenerator:
    """A plain iterator as a generator. What is sent to it is dropped."""
    while True:
        try:
            item = next(iterator)
        except StopIteration as stop:
            return stop.value
        yield item


class _Probe:
    def count(self, value: object) -> int:
        return sys.getrefcount(value)


_SOLE_REFERENCE = _Probe().count(object())
