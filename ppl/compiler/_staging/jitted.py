"""Inlines an `njit` helper, with Numba's meaning wherever that is not Python's.

Calling its machine code would hide an index out of range, a random draw, or an endless loop.
"""

import importlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.compiler._staging import scalars
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Value

_NUMBERS = {"bool": bool, "int64": int, "float64": float}


def is_jitted(function: Any) -> bool:
    if "numba" not in sys.modules:
        return False
    return bool(importlib.import_module("numba.extending").is_jitted(function))


def call_jitted(
    stage: Stage, helper: Known, args: list[Value], inline: Callable[..., Value]
) -> Value:
    name = helper.value.__name__
    if changed := stage.decide(_changed_constant, helper):
        stage.refuse(f"`{name}` was jitted with an older `{changed}`; pass that as an argument")
    kinds = stage.decide(_declared_types, helper)
    if kinds and (None in kinds or len(kinds) != len(args) + 1):
        stage.refuse(f"`{name}` declares its types; leave them to Numba")
    if kinds:
        args = [_converted(stage, *pair) for pair in zip(args, kinds[1:], strict=True)]
    was_jitted, stage.is_jitted = stage.is_jitted, True
    try:
        result = inline(stage.fold(getattr, helper, Known("py_func")), args)
    finally:
        stage.is_jitted = was_jitted
    return _converted(stage, result, kinds[0]) if kinds else result


def _converted(stage: Stage, value: Value, kind: type) -> Value:
    if kind is np.ndarray:
        return value if values.is_array(value) else stage.fault("an argument of another type")
    number = scalars.number(stage, value)
    return scalars.to_int(stage, number) if kind is int else scalars.with_type(stage, number, kind)


def _declared_types(helper: Any) -> tuple[type | None, ...]:
    """Of the result and the arguments, with None for one that has no compiled form."""
    if helper.locals or (not helper._can_compile and len(helper.nopython_signatures) != 1):
        return (None,)
    if helper._can_compile:
        return ()
    (signature,) = helper.nopython_signatures
    return tuple(
        np.ndarray
        if isinstance(kind, sys.modules["numba"].types.Array)
        else _NUMBERS.get(str(kind))
        for kind in (signature.return_type, *signature.args)
    )


def _changed_constant(helper: Any) -> str | None:
    """Numba freezes the numbers that a function reads from outside when it first compiles it."""
    function = helper.py_func
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    present = function.__globals__ | {name: cell.cell_contents for name, cell in cells}
    for compiled in helper.overloads.values():
        for block in getattr(compiled.type_annotation, "blocks", {}).values():
            for statement in block.body:
                read: Any = getattr(statement, "value", None)
                if type(read).__name__ in ("Global", "FreeVar") and read.name in present:
                    old, new = read.value, present[read.name]
                    is_data = isinstance(old, int | float | tuple | np.generic | np.ndarray)
                    if is_data and old is not new and not np.array_equal(old, new):
                        return str(read.name)
    return None
