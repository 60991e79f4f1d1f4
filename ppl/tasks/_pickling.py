"""Pickles a task.

The state goes through a pickler of our own, which keeps the aliasing that `pickle` loses. Classes
and module-level functions are handed to the caller's pickler instead, so that `pickle` sends them
by name and `cloudpickle` by value, as each does elsewhere.
"""

import importlib
import inspect
import io
import marshal
import pickle
import sys
from contextvars import Context
from types import CellType, CodeType, FunctionType, GeneratorType, ModuleType
from typing import Any

import numpy as np

from ppl.errors import TaskError
from ppl.syntax import remember_source
from ppl.tasks._arrays import make_view, memory_owner, view_recipe
from ppl.tasks._copier import Copier
from ppl.tasks._copy_errors import NeedsReplayError
from ppl.tasks._duplicate import duplicate
from ppl.tasks._lowering.scope import LoweringOptions
from ppl.tasks._origins import MISSING, Path, content_of, is_named_function, resolve
from ppl.tasks._program import Program
from ppl.tasks._reach import Namespace
from ppl.tasks._reducers import reduce
from ppl.tasks._replay import Recording, play, recording_of
from ppl.tasks._runtime import refusals, runtime_for
from ppl.tasks._sharing import ATOMS
from ppl.tasks._state import EVENTS_PER_SNAPSHOT, TaskSnapshot, TaskState


def reduce_task(task: TaskState) -> tuple[Any, ...]:
    """Raises `UncopyableError`, `TaskError`."""
    try:
        recording, programs = _portable(task, [], task._steps, task._digest)
    except NeedsReplayError:
        snapshot, *tape = recording_of(task)
        recording, programs = _portable(snapshot.image, *tape)
    buffer = io.BytesIO()
    pickler = _TaskPickler(buffer, programs)
    try:
        pickler.dump(recording)
    except RecursionError as error:
        raise TaskError("cannot pickle the task: its state is nested too deeply") from error
    except (TypeError, pickle.PicklingError) as error:
        raise TaskError(f"cannot pickle the task: {error}") from error
    return _load, (sys.version_info[:2], buffer.getvalue(), pickler.externals)


def _portable(state: TaskState, *tape: Any) -> tuple[Recording, tuple[Program, ...]]:
    def freeze(copier: Copier) -> tuple[Recording, tuple[Program, ...]]:
        snapshot = TaskSnapshot(state._copy_with(copier), EVENTS_PER_SNAPSHOT)
        return Recording(snapshot, *tape), copier.programs

    return duplicate(freeze, state._shared, inert=True)


def _load(version: tuple[int, int], data: bytes, externals: list[Any]) -> Any:
    if tuple(version) != sys.version_info[:2]:
        raise TaskError(
            "a task pickled by Python {}.{} needs that version to load".format(*version)
        )
    unpickler = _TaskUnpickler(io.BytesIO(data))
    unpickler.externals = externals
    return play(unpickler.load())


class _TaskUnpickler(pickle.Unpickler):
    externals: list[Any]

    def persistent_load(self, index: int) -> Any:
        return self.externals[index]


class _TaskPickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, programs: tuple[Program, ...]) -> None:
        super().__init__(file, protocol=4)
        self.externals: list[Any] = []
        self._positions: dict[int, int] = {}
        self._globals = {
            id(value): (_NamespaceReference(space), path)
            for program in programs
            for space, path in program.data_globals
            if type(value := resolve(space, path)) not in ATOMS
            or (type(value) is object and value is not MISSING)
        }

    def persistent_id(self, value: Any) -> int | None:
        """Externals are the only way to intercept a plain list or dict that is a global."""
        if id(value) not in self._positions:
            if id(value) in self._globals:
                external = _GlobalReference(*self._globals[id(value)])
            elif _is_unimportable_class(value) or is_named_function(value):
                external = value
            else:
                return None
            self._positions[id(value)] = len(self.externals)
            self.externals.append(external)
        return self._positions[id(value)]

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, TaskState):
            return _reduce_state(value)
        if isinstance(value, np.ndarray | np.void):
            return _reduce_array(value)
        if kind is Program:
            source = _NamespaceReference(value.namespace, value.code), value.code, value.file_text
            return _load_program, (*source, value.options, value.lowered.fingerprint)
        if kind is FunctionType:
            return _reduce_function(value)
        if kind is CellType:
            return _reduce_cell(value)
        if kind is CodeType:
            return marshal.loads, (marshal.dumps(value),)
        if kind is GeneratorType:
            return _finished_generator, ()  # An inert copy holds no other kind.
        if isinstance(value, ModuleType):
            return importlib.import_module, (value.__name__,)
        return NotImplemented if isinstance(value, type) else reduce(value)


class _NamespaceReference:
    """Pickles to the globals of a function: those of its module, or those sent along with it."""

    def __init__(self, namespace: Namespace, code: CodeType | None = None) -> None:
        self.namespace, self.code = namespace, code

    def __reduce__(self) -> tuple[Any, ...]:
        if self.code is not None:
            path = tuple(self.code.co_qualname.partition(".<locals>")[0].split("."))
            anchor = resolve(self.namespace, path)
            if type(anchor) is FunctionType and _globals_of(anchor) is self.namespace:
                return _globals_of, (anchor,)
        name = self.namespace.get("__name__")
        if getattr(sys.modules.get(str(name)), "__dict__", None) is not self.namespace:
            raise pickle.PicklingError(
                f"it uses code from the namespace {name!r}, which is no module"
            )
        return _module_globals, (name,)


class _GlobalReference:
    def __init__(self, namespace: _NamespaceReference, path: Path) -> None:
        self.namespace, self.path = namespace, path

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_global, (self.namespace, self.path)


def _load_global(namespace: Namespace, path: Path) -> Any:
    if (value := resolve(namespace, path)) is MISSING:
        raise TaskError(f"the task holds the global {'.'.join(path)}, which this process lacks")
    return value


def _globals_of(function: FunctionType) -> Namespace:
    namespace: Namespace = getattr(inspect.unwrap(function), "__globals__", {})
    return namespace


def _module_globals(name: str) -> Namespace:
    return vars(importlib.import_module(name))


def _is_unimportable_class(value: Any) -> bool:
    if not isinstance(value, type):
        return False
    module, name = sys.modules.get(value.__module__), value.__qualname__
    # As are the rows of `itertuples`.
    is_loose = hasattr(value, "_fields") and getattr(module, name, None) is not value
    return is_loose or value.__module__ == "__main__" or "<" in name


def _load_program(
    namespace: Namespace, code: CodeType, text: str, options: LoweringOptions, fingerprint: str
) -> Program:
    remember_source(code.co_filename, text)
    code = _loaded_codes.setdefault((code, code.co_filename), code)
    program = runtime_for(options).program(code, namespace)
    if program is None or program.lowered.fingerprint != fingerprint:
        why = refusals.get(id(code), "the globals that it calls are different here")
        raise TaskError(f"cannot resume {code.co_qualname} in this process, as {why}")
    return program


# Programs are cached by the identity of their code, and each load makes a new code object.
_loaded_codes: dict[tuple[CodeType, str], CodeType] = {}


def _reduce_state(state: TaskState) -> tuple[Any, ...]:
    if state._own_settings():
        raise pickle.PicklingError("it has set a context variable, as `with np.errstate(...)` does")
    skipped = ("__weakref__", "_context", "_inherited")
    fields = {name: getattr(state, name) for name in TaskState.__slots__ if name not in skipped}
    return _blank_state, (type(state),), (None, fields)


def _blank_state(kind: type[TaskState]) -> TaskState:
    state = object.__new__(kind)
    state._stack = state._worker = None
    state._context, state._inherited = Context(), Context()
    return state


def _reduce_array(array: Any) -> Any:
    owner = memory_owner(array)
    is_plain_view = owner is not array and type(array) in (np.ndarray, np.void)
    if is_plain_view and type(owner) is np.ndarray and owner.flags.forc:
        return make_view, (owner, *view_recipe(array, owner))
    if array.flags.writeable or type(array) is np.void:
        return NotImplemented
    recipe = array.__reduce_ex__(4)
    # A subclass may be made from a plain array instead, which then comes here.
    return recipe if len(recipe) == 2 else (*recipe, None, None, _set_read_only_state)


def _set_read_only_state(array: Any, state: Any) -> None:
    array.__setstate__(state)
    array.flags.writeable = False


def _reduce_function(function: FunctionType) -> tuple[Any, ...]:
    """The cells are made empty and filled later, as they may lead back to the function."""
    code = function.__code__
    arguments = code, _NamespaceReference(function.__globals__, code), function.__closure__
    names = "__name__", "__qualname__", "__defaults__", "__kwdefaults__", "__dict__"
    return _make_function, arguments, (None, {name: getattr(function, name) for name in names})


def _make_function(code: CodeType, namespace: Namespace, closure: Any) -> FunctionType:
    code = _loaded_codes.setdefault((code, code.co_filename), code)
    return FunctionType(code, namespace, None, None, closure)


def _reduce_cell(cell: CellType) -> tuple[Any, ...]:
    if (content := content_of(cell)) is MISSING:
        return _empty_cell, ()
    return _empty_cell, (), (None, {"cell_contents": content})


def _empty_cell() -> CellType:
    return CellType()


def _finished_generator() -> Any:
    generator = (None for _ in ())
    generator.close()
    return generator
