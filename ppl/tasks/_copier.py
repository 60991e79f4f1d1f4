"""Deep copies that keep aliasing, where `copy.deepcopy` loses it or gives up."""

import contextlib
import contextvars
import operator
import random
import weakref
from collections.abc import Callable
from types import CellType, FunctionType, GeneratorType, MethodType
from typing import Any

import numpy as np

from ppl.errors import TaskError
from ppl.tasks._arrays import copy_array
from ppl.tasks._copy_errors import CopyError, NeedsReplayError, UncopyableError
from ppl.tasks._hidden_state import (
    callables_in,
    require_stateless,
    table_recipe,
    with_copied_callables,
)
from ppl.tasks._lowering.pipeline import Point
from ppl.tasks._lowering.scope import CELLS, POINT, LoweringOptions
from ppl.tasks._origins import MISSING, content_of, is_named_function, resolve
from ppl.tasks._program import Frame, Program, delegate_of, programs_by_code
from ppl.tasks._reducers import CACHE, is_only_attributes, reduce
from ppl.tasks._runtime import refusals, runtime_for
from ppl.tasks._sharing import ATOMS, SharedObjects, share, share_attributes
from ppl.tasks._table_loops import is_of_pandas

RANGE_ITERATOR = type(iter(range(0)))
_FEW = 3
_new, _set_attribute = object.__new__, object.__setattr__
_PANDAS_LOOP = "an iterator of pandas cannot be copied here; give the loop `list(...)` of it"
_WEAK = (
    *weakref.ProxyTypes,
    weakref.ref,
    weakref.WeakKeyDictionary,
    weakref.WeakValueDictionary,
    weakref.WeakSet,
)


class Copier:
    """One copy operation. Everything copied through one copier keeps its aliasing.

    An inert copy has a `Frame` in the place of each generator, so that dropping it runs nothing.
    A class with a method `_copy_with(copier)` copies itself; it must enter its twin in `memo`.
    """

    # Most copies need none of these, so they start out on the class.
    array_bytes = 0
    # The context in which tokens were made anew, if any were.
    context: contextvars.Context | None = None
    # Those whose globals have been entered in the memo.
    programs: tuple[Program, ...] = ()
    # Pairs of an exception and its twin; the ids of the generators whose globals are shared.
    _exceptions: Any = None
    _scanned: Any = ()
    # Whether it has met a call, so that a replay could rebuild what it cannot copy.
    _is_in_task = False

    def __init__(self, shared: dict[int, Any], inert: bool) -> None:
        self.shared, self.memo = shared, {**shared}
        if shared and isinstance(shared, SharedObjects) and shared.whole:
            share_attributes(self.memo, shared.whole)
        self.inert = inert
        self._originals: list[Any] = []  # Keeps their ids in use.
        self._unprimed: list[Any] = []

    def copy(self, value: Any) -> Any:
        kind = type(value)
        if kind in ATOMS:
            return value
        memo, key = self.memo, id(value)
        if key in memo:
            return memo[key]
        self._originals.append(value)
        return memo.setdefault(key, _HANDLERS.get(kind, _ANY_OBJECT)(self, value))

    def finish(self) -> None:
        """Bring each new generator to its point. Until now a cycle may have been half built."""
        for generator in self._unprimed:
            next(generator)
        for original, twin in self._exceptions or ():
            # Last, because re-entering a handler raises its exception again.
            twin.__traceback__ = original.__traceback__ or twin.__traceback__
            twin.__context__ = self.memo.get(id(original.__context__), original.__context__)

    def share_globals(self, program: Program) -> None:
        """A variable that holds one of the program's module globals goes on holding it."""
        if program.data_globals and program not in self.programs:
            self.programs += (program,)
            for namespace, path in program.data_globals:
                share(self.memo, resolve(namespace, path))

    def share_globals_of(self, stack: Any) -> None:
        while type(stack) is GeneratorType:
            program = programs_by_code.get(id(stack.gi_code))
            if program is not None and program.data_globals:
                self.share_globals(program)
            # Down a chain of delegation only once, not once for each of its frames.
            if (inner := delegate_of(stack)) is None or id(stack) in self._scanned:
                return
            self._scanned = self._scanned or set()
            self._scanned.add(id(stack))
            stack = inner

    def _generator(self, generator: Any) -> Any:
        program = programs_by_code.get(id(generator.gi_code))
        if program is not None and generator.gi_suspended:
            variables = generator.gi_frame.f_locals
            cells = variables[CELLS].__closure__ if program.cells else ()
            return self._call(generator, program, variables[POINT], variables, cells)
        if generator.gi_frame is None:
            return generator  # Finished, so it cannot change.
        runtime = runtime_for(program.options if program else LoweringOptions())
        if (frame := runtime.unstarted_frame(generator)) is None:
            why = refusals.get(id(generator.gi_code), "it was made by code that is not lowered")
            if is_of_pandas(generator):
                raise NeedsReplayError(_PANDAS_LOOP)
            raise NeedsReplayError(
                f"the generator {generator.__qualname__} cannot be copied, as {why}; "
                "loop over a `list` of it"
            )
        return self._call(generator, frame.program, 0, frame.variables, frame.cells)

    def _frame(self, frame: Frame) -> Any:
        return self._call(frame, frame.program, frame.point, frame.variables, frame.cells)

    def _call(
        self,
        original: Any,
        program: Program,
        number: int,
        variables: dict[str, Any],
        cells: tuple[CellType, ...],
    ) -> Any:
        """The twin of a suspended call, from its live variables alone."""
        point, self._is_in_task = program.points[number], True
        if program.data_globals:
            self.share_globals(program)
        if delegate := point.delegate:
            # First, as a caller may hold a global that only its callee names.
            self.share_globals_of(variables[delegate])
        if point.parts:
            self._share_parts(point, variables)
        unfilled: list[CellType] = []
        twin_cells = cells and self._live_shells(program, point, cells, unfilled)
        copied: dict[str, Any] = {}
        if self.inert:
            twin: Any = Frame(program, number, copied, twin_cells)
        else:
            twin = (program.resume or program.resumer(twin_cells))(number, copied)
            if number:
                self._unprimed.append(twin)
        self.memo[id(original)] = twin
        try:
            for name in point.variables:
                if name in variables:
                    value = variables[name]
                    if type(value) in ATOMS:
                        copied[name] = value
                    elif type(value) is RANGE_ITERATOR and name in program.counters:
                        copied[name] = copy_range_iterator(value)
                    else:
                        copied[name] = self.copy(value)
            for cell in unfilled:
                name = program.cells[list(map(id, cells)).index(id(cell))]
                self._fill(cell)
        except UncopyableError as error:
            what = program.lowered.descriptions.get(name, f"the variable {name!r}")
            where = f"{program.code.co_filename} line {point.line}"
            error.holder = error.holder or f"{what} of {program.code.co_qualname} ({where})"
            raise
        if delegate and not self.inert:
            # The delegate is primed by the `yield from` that re-enters it.
            try:
                self._unprimed.remove(copied[delegate])
            except ValueError:
                raise NeedsReplayError(
                    f"{program.code.co_qualname} delegates to an iterator that it does not own"
                ) from None
        return twin

    def _share_parts(self, point: Point, variables: dict[str, Any]) -> None:
        for name, root in point.parts:
            whole, part = variables.get(root or ""), variables.get(name)
            if root is None or (whole is not None and self.memo.get(id(whole)) is whole):
                share(self.memo, getattr(part, "__self__", part))

    def _live_shells(
        self, program: Program, point: Point, cells: tuple[CellType, ...], unfilled: list[CellType]
    ) -> tuple[CellType, ...]:
        named = zip(program.cells, cells, strict=True)
        return tuple(
            self._shell(c, unfilled) if name in point.cells else CellType() for name, c in named
        )

    def _shell(self, cell: CellType, unfilled: list[CellType]) -> CellType:
        """The twin of a cell. It is filled later, since its content may lead back to its owner."""
        if id(cell) not in self.memo:
            self._originals.append(cell)
            self.memo[id(cell)] = CellType()
            unfilled.append(cell)
        twin: CellType = self.memo[id(cell)]
        return twin

    def _fill(self, cell: CellType) -> None:
        if (content := content_of(cell)) is not MISSING:
            self.memo[id(cell)].cell_contents = self.copy(content)

    def _cell(self, cell: CellType) -> CellType:
        twin = self._shell(cell, [])
        self._fill(cell)
        return twin

    def _function(self, function: FunctionType) -> FunctionType:
        parts = function.__closure__, function.__defaults__, function.__kwdefaults__, vars(function)
        is_local = "<locals>" in function.__code__.co_qualname
        if not (is_local and any(parts)) or is_named_function(function):
            return function
        unfilled: list[CellType] = []
        closure = tuple(self._shell(cell, unfilled) for cell in function.__closure__ or ())
        twin = FunctionType(
            function.__code__, function.__globals__, function.__name__, None, closure
        )
        twin.__qualname__ = function.__qualname__
        self.memo[id(function)] = twin
        for cell in unfilled:
            self._fill(cell)
        twin.__defaults__, twin.__kwdefaults__, twin.__dict__ = map(self.copy, parts[1:])
        return twin

    def _list(self, items: list[Any]) -> list[Any]:
        if len(items) > _FEW and ATOMS.issuperset(map(type, items)):
            return items[:]
        # At full length from the start, as an item may lead to an iterator over this list.
        twin = self.memo[id(items)] = items[:]
        index = 0
        for item in items:
            if type(item) not in ATOMS:
                twin[index] = self.copy(item)
            index += 1  # noqa: SIM113 (most lists are too short to repay an `enumerate`)
        return twin

    def _tuple(self, items: tuple[Any, ...]) -> tuple[Any, ...]:
        if ATOMS.issuperset(map(type, items)):
            return items
        copies = [self.copy(item) for item in items]
        return items if all(map(operator.is_, copies, items)) else tuple(copies)

    def _dict(self, mapping: dict[Any, Any]) -> dict[Any, Any]:
        for key in mapping:
            if type(key) not in ATOMS:
                break
        else:
            twin = self.memo[id(mapping)] = mapping.copy()
            for key, value in mapping.items():
                if type(value) not in ATOMS:
                    twin[key] = self.copy(value)
            return twin
        twin = self.memo[id(mapping)] = {}
        keys = [key if type(key) is str else self.copy(key) for key in mapping]
        twin.update(dict.fromkeys(keys))
        for key, value in zip(keys, mapping.values(), strict=True):
            twin[key] = value if type(value) in ATOMS else self.copy(value)
        return twin

    def _set(self, items: set[Any]) -> set[Any]:
        if ATOMS.issuperset(map(type, items)):
            return items.copy()
        twin = self.memo[id(items)] = set()
        twin.update([self.copy(item) for item in items])
        return twin

    def _method(self, method: MethodType) -> MethodType:
        function, owner = method.__func__, method.__self__
        name = getattr(function, "__name__", "")
        of_class = isinstance(owner, type) or any(
            vars(base).get(name) is function for base in type(owner).__mro__
        )
        return MethodType(function if of_class else self.copy(function), self.copy(owner))

    def _class(self, kind: type) -> type:
        if "<locals>" in kind.__qualname__ and self._is_in_task:
            require_stateless(kind)
        return kind

    def _token(self, token: contextvars.Token[Any]) -> Any:
        """A token works in one context only, so the twin's context gets one of its own."""
        if self.context is None:
            self.context = contextvars.Context()
        run, variable = self.context.run, token.var
        if token.old_value is token.MISSING:
            return run(variable.set, None)
        scaffold = run(variable.set, token.old_value)
        twin = run(variable.set, None)
        run(variable.reset, scaffold)
        return twin

    def _instance(self, value: Any) -> Any:
        """What `_rebuild` would make of an object that is only its attributes, but quicker."""
        kind, attributes = type(value), value.__dict__
        if "<locals>" in kind.__qualname__:
            self.copy(kind)  # It may have a state.
        twin = self.memo[id(value)] = _new(kind)
        # The very same dict, since a variable may hold `vars(value)`.
        is_new = type(attributes) is dict and id(attributes) not in self.memo
        _set_attribute(twin, "__dict__", (self._dict if is_new else self.copy)(attributes))
        return twin

    def _object(self, value: Any) -> Any:
        kind = type(value)
        if is_only_attributes(value):
            return self._instance(value)
        if hasattr(kind, "_copy_with"):
            return value._copy_with(self)
        # Its twin would refer to the original's objects. First, as a proxy passes for its target.
        if isinstance(value, _WEAK):
            raise UncopyableError(_described(kind))
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, np.dtype) or value is random._inst:
            return value
        if isinstance(value, np.ndarray):
            return copy_array(self, value)
        if isinstance(value, np.random.RandomState) and value is np.random.mtrand._rand:
            return value
        try:
            if hasattr(kind, "__deepcopy__") and kind is not CACHE:
                return self._self_copying(value)
            recipe = reduce(value)
            return value if isinstance(recipe, str) else self._rebuild(value, *recipe)
        except (CopyError, TaskError, RecursionError, MemoryError):
            raise
        except Exception as error:
            if kind.__module__ == "itertools" or kind is np.nditer or kind.__name__ == "generator":
                name = f"{kind.__module__}.{kind.__qualname__}"
                raise NeedsReplayError(
                    f"`{name}` cannot be copied; loop over a `list` of it"
                ) from error
            raise UncopyableError(_described(kind)) from error

    def _self_copying(self, value: Any) -> Any:
        """`__deepcopy__` shares closures, and that of a table shares the objects in its cells."""
        if recipe := table_recipe(value):
            return self._rebuild(value, *recipe)
        changed = [part for part in callables_in(value) if self.copy(part) is not part]
        if id(value) in self.memo:  # One of those has led back to it.
            return self.memo[id(value)]
        twin = value.__deepcopy__(self.memo)
        return with_copied_callables(twin, self.memo) if changed else twin

    def _rebuild(
        self,
        value: Any,
        make: Callable[..., Any],
        arguments: tuple[Any, ...],
        state: Any = None,
        items: Any = None,
        pairs: Any = None,
        set_state: Callable[[Any, Any], None] | None = None,
    ) -> Any:
        arguments = tuple([self.copy(argument) for argument in arguments])
        if id(value) in self.memo:
            return self.memo[id(value)]  # The arguments led back to it.
        twin = self.memo[id(value)] = make(*arguments)
        if state is not None:
            (set_state or _set_state)(twin, self.copy(state))
            is_own_dict = state is getattr(value, "__dict__", None)
            if is_own_dict and not hasattr(type(value), "__setstate__"):
                # The very same dict, since a variable may hold `vars(value)`.
                with contextlib.suppress(AttributeError, TypeError):
                    _set_attribute(twin, "__dict__", self.copy(state))
        for item in items or ():
            twin.append(self.copy(item))
        for key, item in pairs or ():
            twin[self.copy(key)] = self.copy(item)
        if isinstance(value, BaseException):
            self._exceptions = self._exceptions or []
            self._exceptions.append((value, twin))
        return twin


def _described(kind: type) -> str:
    return f"a {kind.__module__}.{kind.__qualname__}"


def copy_range_iterator(iterator: Any) -> Any:
    _, (numbers,), position = iterator.__reduce__()
    twin = iter(numbers)
    if position:
        twin.__setstate__(position)
    return twin


def _set_state(twin: Any, state: Any) -> None:
    if hasattr(type(twin), "__setstate__"):
        twin.__setstate__(state)
        return
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(twin).update(attributes)
    for name, value in slots.items():
        object.__setattr__(twin, name, value)


_HANDLERS: dict[type, Callable[[Copier, Any], Any]] = {
    GeneratorType: Copier._generator,
    Frame: Copier._frame,
    CellType: Copier._cell,
    type: Copier._class,
    FunctionType: Copier._function,
    MethodType: Copier._method,
    list: Copier._list,
    tuple: Copier._tuple,
    dict: Copier._dict,
    set: Copier._set,
    RANGE_ITERATOR: lambda _, iterator: copy_range_iterator(iterator),
    np.ndarray: copy_array,
    np.void: copy_array,
    contextvars.Token: Copier._token,
}
_ANY_OBJECT = Copier._object
