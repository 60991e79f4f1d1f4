"""Finds a task's own state where a plain copy would share it: in classes, tables and callbacks."""

import datetime
import dis
import enum
import functools
import itertools
from collections.abc import Iterator
from types import BuiltinMethodType, CodeType, FunctionType
from typing import Any

import numpy as np

from ppl.syntax import ANNOTATORS, nested_codes
from ppl.tasks._copy_errors import NeedsReplayError
from ppl.tasks._origins import attribute, content_of, is_users
from ppl.tasks._program import programs_by_code
from ppl.tasks._reach import reached
from ppl.tasks._reducers import CACHE, Recipe, reduce
from ppl.tasks._sharing import ATOMS
from ppl.tasks._writes import Scope, writes_in

_CALLABLES = (FunctionType, BuiltinMethodType, CACHE, np.ufunc, np.vectorize, functools.partial)


def table_recipe(value: Any) -> Recipe | None:
    """For an object of pandas, xarray or polars that may hold objects. Raises `TypeError`."""
    package = str(getattr(type(value).__deepcopy__, "__module__", "")).partition(".")[0]
    if package == "polars":
        kinds = value.dtypes if hasattr(value, "columns") else [getattr(value, "dtype", None)]
        if "Object" in map(str, kinds):
            raise TypeError("its columns hold objects")
    if package == "xarray":
        return tuple(reduce(value))
    if package != "pandas":
        return None
    attributes = getattr(value, "attrs", None)
    if not attributes and not holds_objects(value):
        return None
    # From a copy, since pandas alone knows which of its objects share their memory.
    twin = value.__deepcopy__({})
    if attributes:
        twin.attrs = attributes
    return tuple(reduce(twin))


def holds_objects(table: Any) -> bool:
    """Whether something of pandas' has cells or labels that are not plain values."""
    return any(map(_holds_objects, _arrays_of(table)))


def _arrays_of(table: Any) -> list[Any]:
    """The public way to a DataFrame's columns takes longer than to copy it."""
    if hasattr(type(table), "axes"):
        return [*(block.values for block in table._mgr.blocks), *table.axes]
    return [table] if hasattr(table, "dtype") else []


def _holds_objects(array: Any) -> bool:
    array = getattr(array, "categories", array)
    if levels := getattr(array, "levels", None):
        return any(map(_holds_objects, levels))
    kinds = set(map(type, np.ravel(array))) - ATOMS if array.dtype == object else ()
    return not all(
        issubclass(kind, datetime.date | datetime.timedelta) and not is_users(kind)
        for kind in kinds
    )


def callables_in(value: Any) -> Iterator[Any]:
    """Those that an object of the user's holds, directly or in plain containers and objects."""
    method = type(value).__deepcopy__
    pending, seen = [value] * (type(method) is FunctionType and is_users(method)), set()
    for part in pending:
        if type(part) in ATOMS or id(part) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, _CALLABLES):
            yield part
        elif isinstance(part, dict | list | tuple):
            pending += part.values() if isinstance(part, dict) else part
        elif not isinstance(part, type) and is_users(type(part)):
            pending += getattr(part, "__dict__", {}).values()


def with_copied_callables(twin: Any, memo: dict[int, Any]) -> Any:
    """From Python 3.14 on, `deepcopy` takes a function as it is, whatever the `memo` says."""
    made, seen = set(map(id, memo.values())), {id(twin)}

    def mended(part: Any) -> Any:
        if isinstance(part, _CALLABLES):
            return memo.get(id(part), part)
        if type(part) is tuple:
            return tuple(map(mended, part)) if any(map(callable, part)) else part
        if id(part) in made and id(part) not in seen:
            seen.add(id(part))
            mend(part)
        return part

    def mend(holder: Any) -> None:
        if not isinstance(holder, dict | list) and is_users(type(holder)):
            holder = None if isinstance(holder, type) else getattr(holder, "__dict__", None)
        if isinstance(holder, dict | list):
            for key, part in list(
                holder.items() if isinstance(holder, dict) else enumerate(holder)
            ):
                if (new := mended(part)) is not part:
                    holder[key] = new

    mend(twin)
    return twin


def require_stateless(kind: type) -> None:
    """A class cannot be copied. One that the task has made, and that can change, needs a replay."""
    for base in kind.__mro__:
        maker = base.__qualname__.rpartition(".<locals>")[0]
        code = _task_codes(len(programs_by_code)).get(maker)
        if code and (
            _is_assigned_to(code, base.__name__) or any(map(_can_change, _state_of(base)))
        ):
            raise NeedsReplayError(f"the class {base.__qualname__} has a state of its own")


@functools.lru_cache(maxsize=1)
def _task_codes(programs: int) -> dict[str, CodeType]:
    """By name, the functions that tasks may run, when there are this many `programs`."""
    return {
        inner.co_qualname: inner
        for program in set(programs_by_code.values())
        for inner in _codes_reached(program)
    }


@functools.cache
def _codes_reached(program: Any) -> list[CodeType]:
    found = reached(program.code, program.namespace, with_enclosing=False)
    return [inner for code, _ in found for inner in nested_codes(code)]


@functools.lru_cache(maxsize=256)
def _is_assigned_to(maker: CodeType, name: str) -> bool:
    """Whether the function that defines the class may set its attributes, or its methods' cells."""
    own = [code for code in nested_codes(maker) if f".<locals>.{name}." in code.co_qualname]
    scopes = {write.scope for code in own for write in writes_in(code) if write.how == "name"}
    pairs = itertools.pairwise(
        s for code in nested_codes(maker) for s in dis.get_instructions(code)
    )
    # `K.n = ...` loads the class and stores; `K.n += ...` loads it and copies it.
    is_set = any(a.argval == name and b.opname in ("STORE_ATTR", "COPY") for a, b in pairs)
    return is_set or bool(scopes & {Scope.CLASS, Scope.CLOSURE})


def _state_of(kind: type) -> Iterator[Any]:
    for name, member in vars(kind).items():
        function = attribute(member, "__wrapped__") if type(member) is not FunctionType else member
        if type(member) in (property, staticmethod, classmethod):
            function = member.fget if type(member) is property else member.__func__
        if type(function) is FunctionType and name not in ANNOTATORS:
            is_written = function.__code__.co_filename != "<string>" and is_users(function)
            yield from map(content_of, (function.__closure__ or ()) if is_written else ())
        elif not name[0] == name[-1] == "_" and name not in ("_abc_impl", "_field_defaults"):
            yield member


def _can_change(value: Any) -> bool:
    if type(value) in (tuple, frozenset):
        return any(map(_can_change, value))
    if type(value) is FunctionType:
        return bool(value.__closure__) and is_users(value)
    if isinstance(value, np.ndarray):
        return bool(value.flags.writeable)
    is_fixed = isinstance(value, type | enum.Enum | BuiltinMethodType) or hasattr(
        type(value), "__get__"
    )
    return not is_fixed and type(value) not in ATOMS
