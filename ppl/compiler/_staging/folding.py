"""Decides which calls Python may make once before the run, in place of once for each particle."""

import math
import operator
import re
from collections.abc import ItemsView, Iterator, KeysView, ValuesView
from types import BuiltinFunctionType, MethodType
from typing import Any

import numpy as np

from ppl.compiler._staging.precomputation import is_fixed
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.values import Known, Struct, Value
from ppl.distributions import Distribution
from ppl.modeling import Frozen, Row, Table
from ppl.numerics import PURE, read_only

_BUILTINS = {abs, all, any, bool, dict, divmod, float, frozenset, int, len, list, max, min, pow}
_BUILTINS |= {range, round, set, slice, sorted, str, sum, tuple}
_PURE_MODULES = ("math", "operator", "_operator", "numpy", "scipy.special", "scipy.linalg")
_IMPURE_MODULES = ("numpy.random", "numpy.testing")
# Parts of the names of NumPy's functions and methods that write, or read the world outside.
_IMPURE = re.compile(
    "save|load|file|txt|set|put|fill|place|copyto|memmap|dump|resize|info|show|test|call|delitem|iter|errstate"
)
# Beyond this one takes seconds, perhaps for a branch that is never taken. It is left to tasks.
_LARGEST_FACTORIAL = 20_000
_READING_METHODS = {"copy", "count", "get", "index", "items", "keys", "values", "to_numpy"}
_READING_METHODS |= {"itertuples"}


def as_known(stage: Stage, value: Value) -> Known | None:
    """Also for a tuple, a list, a dict or a slice whose parts are all known."""
    if isinstance(value, Known):
        return value
    if not isinstance(value, Struct) or value.kind not in (tuple, list, dict, slice):
        return None
    items = [as_known(stage, item) for item in value.items]
    if any(item is None for item in items):
        return None
    keys = [Known(key) for key in value.fields] if value.kind is dict else []
    return stage.fold(_build, Known(value.kind), *keys, *filter(None, items))


def fold_call(
    stage: Stage, function: Known, args: list[Value], kwargs: dict[str, Value], origin: object
) -> Known | None:
    """The result, if the function is pure and its arguments are known. `origin` is the call."""
    target = function.value
    if not _is_pure(target) or {"out", "overwrite_input", "overwrite_a"} & kwargs.keys():
        return None
    if isinstance(target, np.ufunc) and len(args) > target.nin:
        return None
    arguments = []
    for value in (*args, *kwargs.values()):
        if (known := as_known(stage, value)) is None or _has_effects(known.value):
            return None
        arguments.append(known)
    result = stage.fold(_call, function, Known(" ".join(kwargs)), *arguments)
    if not isinstance(result.value, np.ndarray):
        return result
    owner = getattr(target, "__self__", None)
    inputs = [Known(owner, None, function.origins), *arguments]
    viewed = [
        known
        for known in inputs
        if isinstance(known.value, np.ndarray) and np.may_share_memory(known.value, result.value)
    ]
    is_item = target is operator.getitem and not _holds_numbers(arguments[0].value)
    is_new = not viewed and not is_item and not isinstance(owner, dict | Frozen)
    origins = frozenset([origin] if is_new else (o for known in viewed for o in known.origins))
    return Known(result.value, result.entry, origins)


def _holds_numbers(container: Any) -> bool:
    return isinstance(container, np.ndarray) and not container.dtype.hasobject


def _is_pure(function: Any) -> bool:
    name = getattr(function, "__name__", "")
    owner = getattr(function, "__self__", None)
    if isinstance(function, BuiltinFunctionType | MethodType) and owner is not None:
        if isinstance(function, MethodType) and not is_fixed(function.__func__):
            return False
        if isinstance(owner, np.ndarray | np.generic):
            return name not in ("sort", "partition", "byteswap") and not _sounds_impure(name)
        if isinstance(owner, str | int | float):
            return True
        if isinstance(owner, list | tuple | dict) or type(owner).__module__.startswith(
            "ppl.modeling"
        ):
            return name in _READING_METHODS and (
                isinstance(owner, Table | Row) or is_fixed(owner.__class__)
            )
    if not is_fixed(function):
        return False
    if isinstance(function, type) and issubclass(function, Distribution):
        return True
    if isinstance(function, np.ufunc) or function in _BUILTINS or function in PURE or owner is math:
        return True
    module = str(function.__module__)
    is_listed = module.startswith(_PURE_MODULES) and not module.startswith(_IMPURE_MODULES)
    writes = (
        module.endswith("operator") and name.startswith("i") and name not in ("invert", "index")
    )
    return is_listed and not writes and not _sounds_impure(name)


def _sounds_impure(name: str) -> bool:
    return _IMPURE.search(name) is not None


def _has_effects(argument: Any) -> bool:
    """Whether a pure function could use it up, or run the user's code through it."""
    is_users = callable(argument) and not isinstance(argument, type) and not is_fixed(argument)
    return is_users or isinstance(argument, Iterator)


def _call(function: Any, keywords: str, *arguments: Any) -> Any:
    if function in (math.factorial, math.comb, math.perm) and min(arguments) > _LARGEST_FACTORIAL:
        raise OverflowError
    # The call may be in a branch that is never taken, so it must not be able to write.
    arguments = tuple(
        read_only(a.view()) if isinstance(a, np.ndarray) and a.flags.writeable else a
        for a in arguments
    )
    names = keywords.split()
    split = len(arguments) - len(names)
    result = function(*arguments[:split], **dict(zip(names, arguments[split:], strict=True)))
    return (
        list(result) if isinstance(result, KeysView | ValuesView | ItemsView | Iterator) else result
    )


def _build(kind: type, *parts: Any) -> Any:
    if kind is dict:
        return dict(zip(parts[: len(parts) // 2], parts[len(parts) // 2 :], strict=True))
    return slice(*parts) if kind is slice else kind(parts)
