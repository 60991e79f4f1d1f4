"""A table of pandas that the model makes and then writes to.

A box stands for it under all its names. Each write puts a changed copy into that.
"""

import operator
import sys
from collections.abc import Sequence
from typing import Any, TypeGuard

from ppl.compiler._heap.functions import changed, is_users_function
from ppl.compiler._staging import flow
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Deferred, Known, Struct, Value, View
from ppl.modeling import TableMethod, is_pandas_2

INDEXERS = "loc", "iloc", "at", "iat"
# The objects of these read their table when they are used.
_READING_LATER = (
    "pandas.core.groupby",
    "pandas.core.window",
    "pandas.core.resample",
    "pandas.api.typing",
)


class Box:
    value: Any


def is_table(value: Value) -> bool:
    """A real one, or else one that Python keeps."""
    pandas = sys.modules.get("pandas")
    is_real = values.is_pythons(value) or (
        isinstance(value, Known) and type(value.value) is value.value.__class__
    )
    return bool(
        is_real and pandas and issubclass(values.type_of(value), (pandas.Series, pandas.DataFrame))
    )


def _is_boxed(value: Value) -> TypeGuard[Struct]:
    return values.is_a(value, Deferred) and "box" in value.fields


def contents(stage: Stage, value: Value) -> Value:
    """Any other value is given back as it is."""
    if not _is_boxed(value):
        return value
    return stage.call(Known(getattr), value["box"], Known("value"))


def result(stage: Stage, value: Value, given: Sequence[Value]) -> Value:
    """Of a call that was `given` this function and these arguments."""
    origin = Box, stage.origin

    def one(own: Value) -> Value:
        if not is_table(own):
            return own
        if origin not in stage.plan.written_origins:
            stage.tables[_identity(own)] = origin
            return own
        with stage.with_position(origin=origin):
            box = stage.call(Known(Box))
            stage.call(Known(setattr), box, Known("value"), own)
        return values.typed(Deferred, values.type_of(own), Box, box=box)

    options = values.options_of(value)
    if any(map(_is_boxed, given)):
        stage.tables |= {
            own.storage: None
            for own in options
            if isinstance(own, View) and _names(given) & {"values", "to_numpy", "asarray"}
        }
    return (
        flow.split(stage, [value], one) if any(map(is_table, options)) and _is_new(given) else value
    )


def write(stage: Stage, table: Value, how: Value, /, *operands: Value, **named: Value) -> None:
    """See `changed`."""
    if not _is_boxed(table):
        if (origin := stage.tables.get(_identity(table))) is None:
            stage.refuse("it changes a table that may not be its own; copy that first", True)
        stage.promote(frozenset([origin]), "a table that changes", to_heap=False)
    arrays = (own for value in stage.env.values() for own in values.parts(value))
    if any(isinstance(own, View) and own.storage in stage.tables for own in arrays):
        stage.refuse("it changes a table whose values it holds as an array; copy those", True)
    names = (value for key, value in stage.env.items() if flow.name_of(key))
    homes = (kind.__module__ for value in names for kind in values.types_of(value))
    if any(home.startswith(_READING_LATER) for home in homes):
        stage.refuse(
            "it changes a table while it holds a `groupby` or a window; call that again", True
        )
    words = f"a write to a `{values.type_of(table).__name__}`"
    new = stage.call_python(Known(changed), table, how, *operands, kwargs=named, description=words)
    stage.call(Known(setattr), table["box"], Known("value"), new)


def _identity(table: Value) -> Any:
    return table.origins if values.is_a(table, Deferred) else values.constant_key(table)


def _names(given: Sequence[Value]) -> set[str]:
    """Of the function, and of the attribute that it reads."""
    known = (own.value for own in given if isinstance(own, Known))
    names = (
        vars(own).get("name") if type(own) is TableMethod else getattr(own, "__name__", own)
        for own in known
    )
    return {name for name in names if isinstance(name, str)}


def _is_new(given: Sequence[Value]) -> bool:
    """From version 3 on, a write to a table that pandas has given reaches no other."""
    function, *operands = given
    target = function.value if isinstance(function, Known) else None
    is_operator = (
        getattr(target, "__module__", None) == "_operator" and target is not operator.getitem
    )
    kinds = [values.type_of(own) for own in (function, *operands[: 1 + is_operator])]
    homes = (getattr(own, "__module__", None) for own in (target, *kinds))
    is_pandas = any(str(home).startswith(("pandas", "ppl.modeling")) for home in homes)
    if not is_pandas or is_users_function(target):
        return False
    if isinstance(target, type):  # With `copy=False`, or before version 3, it keeps an array.
        may_keep = is_pandas_2() or any(values.is_literal(own, False) for own in operands)
        return not (may_keep and any(values.is_array(own) or is_table(own) for own in operands))
    if is_pandas_2():
        return "copy" in _names(given[:1])
    return _names(given[:1]).isdisjoint(["pipe", "squeeze", "transpose"]) and "T" not in _names(
        given
    )
