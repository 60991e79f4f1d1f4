"""Makes an instance of a plain class, a dataclass or a named tuple."""

import dataclasses
import inspect
from collections.abc import Hashable
from types import SimpleNamespace
from typing import Any

from ppl.compiler._staging import heap, held, making, mutation
from ppl.compiler._staging.attributes import get_attribute
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import classes, values
from ppl.compiler._standins.values import Known, Struct, Value
from ppl.syntax import signature_of


def construct(stage: Stage, kind: Any, args: list[Value], kwargs: dict[str, Value]) -> Value:
    origin = stage.origin
    if kind is SimpleNamespace and not args:
        return making.made(stage, Struct(kind, dict(sorted(kwargs.items()))), origin)
    if classes.is_named_tuple(kind):
        given = _bound(stage, kind, args, kwargs)
        fields = (given.get(name) or _default(stage, kind, name) for name in kind._fields)
        return making.sequence(stage, fields, kind)
    is_generated = classes.is_generated(kind.__init__)
    if not classes.is_plain(kind) or inspect.isabstract(kind):
        stage.refuse(f"it makes a {kind.__name__}, which is no plain class; use a tuple")
    origins = frozenset[Hashable]() if stage.is_trusted else frozenset([origin])
    if origins & stage.plan.heap_origins:
        instance = heap.new_instance(stage, kind, origin)
    else:
        instance = held.hold(stage, Struct(kind, {}, origins))
    if is_generated:
        _fill(stage, instance, _bound(stage, kind, args, kwargs))
    elif kind.__init__ is not object.__init__ or args or kwargs:
        stage.call(get_attribute(stage, instance, "__init__"), *args, **kwargs)
    return instance if origins & stage.plan.written_origins else held.release(stage, instance)


def _fill(stage: Stage, instance: Struct, given: dict[str, Value]) -> None:
    """As the `__init__` that `dataclasses` writes does."""
    kind, origin = values.type_of(instance), stage.origin
    fields = {field.name: field for field in dataclasses.fields(kind)}
    for name, field in fields.items():
        if name in given:
            value = given[name]
        elif field.default_factory is not dataclasses.MISSING:
            factory = stage.fold(_factory_of, Known(kind), Known(name), record=True)
            with stage.with_position(origin=(origin, name)):
                value = stage.call(factory)
        elif field.default is not dataclasses.MISSING:
            read = _default_of if field.init else _field_default
            value = stage.fold(read, Known(kind), Known(name), record=True)
        else:
            continue
        mutation.set_attribute(stage, instance, name, value, is_plain=True)
    if hasattr(kind, "__post_init__"):
        others = [name for name in signature_of(kind).parameters if name not in fields]
        arguments = [given.get(name) or _default(stage, kind, name) for name in others]
        stage.call(get_attribute(stage, instance, "__post_init__"), *arguments)


def _bound(
    stage: Stage, kind: type, args: list[Value], kwargs: dict[str, Value]
) -> dict[str, Value]:
    try:
        return dict(signature_of(kind).bind(*args, **kwargs).arguments)
    except TypeError:
        stage.fault("a call with the wrong arguments")


def _default(stage: Stage, kind: type, name: str) -> Known:
    return stage.fold(_default_of, Known(kind), Known(name), record=True)


def _default_of(kind: type, name: str) -> Any:
    return signature_of(kind).parameters[name].default


def _field_default(kind: Any, name: str) -> Any:
    return kind.__dataclass_fields__[name].default


def _factory_of(kind: Any, name: str) -> Any:
    return kind.__dataclass_fields__[name].default_factory
