"""Decides which calls Python may make once before the run, in place of once for each particle."""

import functools
import math
import operator
import re
from collections.abc import Hashable, Iterator, Sequence, ValuesView
from types import BuiltinFunctionType, MethodType
from typing import Any

import numpy as np

from ppl.compiler._heap.functions import call_with_names
from ppl.compiler._heap.iterators import Listed, listed
from ppl.compiler._heap.reading import BUILDERS
from ppl.compiler._staging import arrays, closures, series, strided
from ppl.compiler._staging.precomputation import is_fixed
from ppl.compiler._staging.stage import Stage, can_change
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Closure, Known, Struct, Value
from ppl.distributions import Distribution
from ppl.modeling import Frozen, Row, Table
from ppl.numerics import PURE, read_only
from ppl.tasks import memory_owner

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


def known_arguments(stage: Stage, given: Sequence[Value]) -> list[Known] | None:
    """Also for nested functions, and for iterators, which become lists."""
    known = []
    for value in given:
        if values.is_a(value, Closure):
            value = closures.flattened(stage, value, is_lasting=False)
            if is_fixed(values.literal(value["function"])):  # It is a part of a form.
                return None
        if values.is_a(
            value, Closure, functools.partial, enumerate, zip, reversed, values.ItemIterator
        ):
            names = [key for key in value.fields if type(key) is str]
            if (parts := _known_parts(stage, [value[name] for name in names])) is None:
                return None
            value = stage.fold(_built, Known(value.kind), Known(" ".join(names)), *parts)
        if (own := as_known(stage, value)) is None:
            return None
        known.append(own)
    return known


def _known_parts(stage: Stage, parts: list[Value]) -> list[Known] | None:
    found = []
    for part in parts:
        if values.is_a(part, tuple, dict) and (inner := known_arguments(stage, part.items)):
            part = Struct(part.kind, dict(zip(part.fields, inner, strict=True)))
        if (own := known_arguments(stage, [part])) is None:
            return None
        found += own
    return found


def fold_call(
    stage: Stage, function: Known, args: list[Value], kwargs: dict[str, Value]
) -> Value | None:
    """The result, if the arguments are known, and the function is a library's pure one."""
    target = function.value
    if not _is_pure(target) or {"out", "overwrite_input", "overwrite_a"} & kwargs.keys():
        return None
    if isinstance(target, np.ufunc) and len(args) > target.nin:
        return None
    given = [*args, *kwargs.values()]
    if any(values.is_a(part, Closure) for value in given for part in values.parts(value)):
        return None
    arguments = known_arguments(stage, given)
    if arguments is None or any(_has_effects(known.value) for known in arguments):
        return None
    return fold_known(stage, function, arguments, list(kwargs))


def fold_known(
    stage: Stage, function: Known, arguments: list[Known], names: list[str]
) -> Value | None:
    """The last arguments have these `names`. None for a container that the model changes."""
    result = stage.fold(call_by_names, function, Known(" ".join(names)), *arguments)
    if isinstance(result.value, Listed):
        return values.struct(
            values.ItemIterator, items=stage.fold(operator.getitem, result, values.ZERO)
        )
    if isinstance(result.value, np.ndarray):
        return own(
            stage, Known(result.value, result.entry, _origins(stage, function, arguments, result))
        )
    if stage.is_trusted or not can_change(result.value):
        return result
    if stage.origin in stage.plan.written_origins:
        return None
    return Known(result.value, result.entry, result.origins | {stage.origin})


def own(stage: Stage, array: Known) -> Value:
    """One that the model writes to is copied for each particle."""
    is_written = not array.origins.isdisjoint(stage.plan.written_origins)
    return (
        series.with_labels(arrays.copy(stage, array), strided.labels_of(stage, array))
        if is_written
        else array
    )


def _origins(
    stage: Stage, function: Known, arguments: list[Known], array: Known
) -> frozenset[Hashable]:
    target = function.value
    owner = getattr(target, "__self__", None)
    if isinstance(owner, np.ndarray):
        own = stage.fold(getattr, function, Known("__self__"))
        arguments = [*arguments, Known(owner, own.entry, function.origins)]
    given = (known for known in arguments if isinstance(known.value, np.ndarray))
    viewed = [known for known in given if stage.decide(_is_view_of, array, known)]
    is_part = target in (operator.getitem, getattr) and not _holds_numbers(arguments[0].value)
    if is_part or isinstance(owner, dict | Frozen):
        return array.origins
    if viewed or (not array.value.flags.writeable and not _is_pure(target)):
        return frozenset(origin for known in viewed for origin in known.origins)
    return frozenset([stage.origin])


def _is_view_of(array: Any, whole: Any) -> bool:
    return memory_owner(array) is memory_owner(whole) or np.may_share_memory(array, whole)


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


def call_by_names(function: Any, keywords: str, *arguments: Any) -> Any:
    if function in (math.factorial, math.comb, math.perm) and min(arguments) > _LARGEST_FACTORIAL:
        raise OverflowError
    if _is_pure(function):  # Taken on trust, and perhaps in a branch that is never taken.
        arguments = tuple(
            read_only(a.view()) if isinstance(a, np.ndarray) and a.flags.writeable else a
            for a in arguments
        )
    result = call_with_names(function, keywords.split(), arguments)
    is_listed = isinstance(result, Iterator) and _is_pure(function)
    return list(result) if is_listed or isinstance(result, ValuesView) else listed(result)


def _built(kind: type, names: str, *parts: Any) -> Any:
    made = BUILDERS[kind](dict(zip(names.split(), parts, strict=True)))
    return made if callable(made) else list(made)


def _build(kind: type, *parts: Any) -> Any:
    if kind is dict:
        return dict(zip(parts[: len(parts) // 2], parts[len(parts) // 2 :], strict=True))
    return slice(*parts) if kind is slice else kind(parts)
