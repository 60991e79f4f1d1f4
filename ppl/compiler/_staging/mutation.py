"""Writes to an item or an attribute, and the operators that change an object in place."""

import operator
from collections import Counter
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ppl.compiler._heap.tags import WIDTHS
from ppl.compiler._staging import (
    arrays,
    dispatch,
    flow,
    gathering,
    heap,
    held,
    labelled,
    own_tables,
    scalars,
    series,
    strided,
)
from ppl.compiler._staging.attributes import class_member, special_method
from ppl.compiler._staging.folding import as_known
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import classes, values
from ppl.compiler._standins.values import Held, Known, Ref, Series, Struct, Value
from ppl.numerics import FORMS

# In a longer list, a write at an index that changes is quicker in the heap.
_LONGEST_HELD = 64


def set_item(stage: Stage, container: Value, key: Value, value: Value) -> None:
    def store(whole: Value, key: Value) -> None:
        kind = values.type_of(whole)
        if values.is_a(whole, values.Indexer):
            flow.split(
                stage,
                [whole["table"]],
                lambda own: own_tables.write(stage, own, whole["name"], key, value),
            )
        elif own_tables.is_table(whole):
            own_tables.write(stage, whole, Known(operator.setitem), key, value)
        elif values.is_array(whole):
            key = series.written_at(stage, whole, key)
            gathering.write(stage, strided.view_of(stage, whole), key, value)
        elif own := special_method(stage, whole, "__setitem__"):
            stage.call(own, whole, key, value)
        elif not hasattr(kind, "__setitem__"):
            stage.fault("a write to an item of what cannot be changed")
        elif values.is_a(whole, Ref) and issubclass(kind, dict):
            stage.call(Known(dict.__setitem__), whole, key, value)
        elif values.is_a(whole, Ref) and values.types_of(key) == {slice}:
            stage.call(Known(list.__setitem__), whole, key, value)
        elif values.is_a(whole, Ref):
            heap.set_item(
                stage, whole, arrays.position_in(stage, key, heap.length(stage, whole)), value
            )
        elif values.is_a(whole, Held):
            _set_held_item(stage, whole, key, value)
        else:
            _require_changeable(stage, whole)
            held.make_changeable(stage, whole)

    flow.split(stage, [container, key], store)


def delete_item(stage: Stage, container: Value, key: Value) -> None:
    def delete(whole: Value, key: Value) -> None:
        if own_tables.is_table(whole):
            return own_tables.write(stage, whole, Known(operator.delitem), key)
        _require_changeable(stage, whole)
        stage.call(
            Known(
                dict.__delitem__ if issubclass(values.type_of(whole), dict) else list.__delitem__
            ),
            whole,
            key,
        )

    flow.split(stage, [container, key], delete)


def set_attribute(
    stage: Stage, owner: Value, name: str, value: Value, is_plain: bool = False
) -> None:
    """If it `is_plain`, as `object.__setattr__` would."""

    def store(instance: Value) -> None:
        kind = values.type_of(instance)
        if values.is_none(instance) or values.is_number(instance):
            stage.fault("a missing attribute", AttributeError)
        if own_tables.is_table(instance):
            return own_tables.write(stage, instance, Known(setattr), Known(name), value)
        member = class_member(stage, kind, name)
        if member and isinstance(member.value, property) and member.value.fset:
            stage.call(stage.fold(getattr, member, Known("fset")), instance, value)
            return
        is_guarded = (
            classes.redefines(kind, object, ["__setattr__"]) and kind is not SimpleNamespace
        )
        is_guarded &= isinstance(instance, Struct)
        if classes.intercepts(kind, name) or (is_guarded and not is_plain) or kind in WIDTHS:
            stage.refuse(f"it sets `.{name}`, which its class guards; use a plain attribute", True)
        if values.is_a(instance, Ref):
            heap.set_attribute(stage, instance, name, value)
        elif values.is_a(instance, Held):
            flow.split(stage, [held.states(stage, instance)], lambda own: _with(instance, own))
        elif values.is_array(instance):
            stage.refuse(f"it sets `.{name}` of an array; make a new one", is_final=True)
        else:
            held.make_changeable(stage, instance, part=f"`.{name}` of ")

    def _with(instance: Struct, state: Struct) -> None:
        held.replace(stage, instance, dict(sorted((state.fields | {name: value}).items())))

    flow.split(stage, [owner], store)


def update(stage: Stage, function: Callable[..., Any], old: Value, change: Value) -> Value:
    """`old += change` and the like."""

    def one(old: Value) -> Value:
        kind, in_place = values.type_of(old), f"__i{function.__name__.rstrip('_')}__"
        if own := special_method(stage, old, in_place):
            return stage.call(own, old, change)
        if own_tables.is_table(old):
            own_tables.write(stage, old, Known(getattr(operator, in_place)), change)
            return old
        if values.ZeroAxes in values.types_of(old) and _has_two_names(stage, old):
            stage.refuse("it changes an array with no axes that has two names; use `float`", True)
        if (
            kind in WIDTHS
            and kind is not Counter
            and (
                (kind is list and in_place == "__iadd__") or getattr(kind, in_place, None) in FORMS
            )
        ):
            stage.call(Known(getattr(kind, in_place)), old, change)
            return old
        if (hasattr(kind, in_place) and not values.is_array(old)) or values.is_a(old, Series):
            stage.refuse(f"it changes {values.describe(old)} in place; write `a = a + b`", True)
        new = dispatch.operate(stage, function, old, change)
        if values.is_array(old):
            flow.split(stage, [new], lambda own: _write_back(stage, old, own))
        return old if values.is_array(old) else new

    return flow.split(stage, [old], one)


def _has_two_names(stage: Stage, value: Value) -> bool:
    return sum(part is value for own in stage.env.values() for part in values.parts(own)) > 1


def _write_back(stage: Stage, array: Value, new: Value) -> None:
    view, new = strided.view_of(stage, array), labelled.unlabelled(stage, new)
    is_array = values.is_array(new)
    if is_array and values.widest([strided.view_of(stage, new).kind, view.kind]) is not view.kind:
        stage.fault("a result that does not fit the type of its array")
    arrays.assign(stage, view, new)


def _require_changeable(stage: Stage, container: Value) -> None:
    if values.type_of(container) not in WIDTHS:
        stage.require_usable(container)
        advice = "use a list, a dict or an array of its own"
        stage.refuse(f"it changes {values.describe(container)}; {advice}", is_final=True)


def _set_held_item(stage: Stage, container: Struct, key: Value, value: Value) -> None:
    state = held.contents(stage, container)
    assert isinstance(state, Struct)
    if state.kind is dict and (known := as_known(stage, key)):
        return held.replace(stage, container, state.fields | {stage.rely_on(known): value})
    if state.kind is dict or not values.is_number(key) or len(state.fields) > _LONGEST_HELD:
        held.to_heap(stage, container)
    at = arrays.position_in(stage, key, Known(len(state.fields)))

    def item_at(position: int, old: Value) -> Value:
        is_there = scalars.binary(stage, operator.eq, at, Known(position))
        return flow.branch(stage, is_there, lambda: value, lambda: old)

    held.replace(stage, container, {i: item_at(i, old) for i, old in state.fields.items()})
