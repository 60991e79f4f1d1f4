"""The user's operators, subscripts and calls: compiled if they can be, or else left to Python."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from ppl.compiler._heap.functions import indexing_by
from ppl.compiler._staging import operators, own_tables
from ppl.compiler._staging.attributes import get_attribute
from ppl.compiler._staging.python_calls import attempt, leave_to_python
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Value


def operate(stage: Stage, function: Callable[..., Any], *operands: Value) -> Value:
    native = functools.partial(operators.operate, stage, function)
    return attempt(stage, native, Known(function), operands)


def truth(stage: Stage, value: Value) -> Value:
    test = attempt(stage, functools.partial(operators.truth, stage), Known(bool), [value])
    return stage.compute(lambda: False) if values.is_poisoned(test) else test


def contains(stage: Stage, container: Value, item: Value) -> Value:
    native = functools.partial(operators.contains, stage)
    return attempt(stage, native, Known(operator.contains), [container, item])


def subscript(stage: Stage, container: Value, key: Value) -> Value:
    if values.is_a(container, values.Indexer):
        function = Known(indexing_by(values.literal(container["name"])))
        return leave_to_python(stage, function, [container["table"], key])
    native = functools.partial(operators.subscript, stage)
    return attempt(stage, native, Known(operator.getitem), [container, key])


def attribute(stage: Stage, owner: Value, name: str) -> Value:
    if name in own_tables.INDEXERS and all(map(own_tables.is_table, values.options_of(owner))):
        return values.struct(values.Indexer, table=owner, name=Known(name))

    def native(option: Value, _: Value) -> Value:
        return get_attribute(stage, option, name)

    return attempt(stage, native, Known(getattr), [owner, Known(name)])


def call(stage: Stage, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    return attempt(stage, lambda *own: stage.call(function, *own, **kwargs), function, args, kwargs)
