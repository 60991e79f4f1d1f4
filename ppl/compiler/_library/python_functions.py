"""Python's built-in functions on objects and iterables."""

import abc
import dataclasses
import functools
import itertools
import operator
import warnings
from types import UnionType
from typing import Any

import numpy as np

from ppl.compiler._heap.tags import WIDTHS
from ppl.compiler._ir import ops
from ppl.compiler._staging import flow, iteration, mutation, operators, read_ahead, scalars
from ppl.compiler._staging.attributes import get_attribute, special_method
from ppl.compiler._staging.calls import LAZY, Calls, built_in
from ppl.compiler._staging.folding import as_known
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.texts import text
from ppl.compiler._standins import classes, values
from ppl.compiler._standins.values import (
    Generated,
    Known,
    Marker,
    Scalar,
    Series,
    Struct,
    Value,
    View,
)
from ppl.numerics import FORMS

LAZY |= {enumerate, zip, map, iter}


@built_in(bool)
def _bool(c: Calls, x: Value) -> Value:
    return operators.truth(c.stage, x)


def _register_operator(function: Any, *others: Any) -> None:
    built_in(function, *others)(
        lambda c, *operands: operators.operate(c.stage, function, *operands)
    )


for _function in {*scalars.BINARY, operator.neg, operator.pos, operator.matmul} - {operator.pow}:
    _register_operator(_function)
_register_operator(operator.abs, abs)
built_in(pow, operator.pow)(lambda c, a, b: operators.operate(c.stage, operator.pow, a, b))


@built_in(str)
def _str(c: Calls, x: Value) -> Value:
    if values.types_of(x) == {str}:
        return x
    if not values.types_of(x) <= {int, np.int64}:
        c.stage.refuse("it makes a string of what is no integer")
    return text(c.stage, "{}", [x])


@built_in(len, raw=True)
def _len(c: Calls, sized: Value) -> Value:
    return operators.length(c.stage, sized)


@built_in(type)
def _type(c: Calls, value: Value) -> Value:
    if isinstance(value, Known):
        return c.stage.fold(getattr, value, Known("__class__"))
    kind, *others = values.types_of(value)
    if others or issubclass(kind, Marker) or getattr(value, "labels", None):
        c.stage.refuse("it asks for the type of what has several; use `isinstance`", is_final=True)
    return Known(kind)


@built_in(range)
def _range(c: Calls, first: Value, stop: Value | None = None, step: Value = values.ONE) -> Value:
    ends = (values.ZERO, first) if stop is None else (first, stop)
    start, stop, step = (scalars.integer(c.stage, value) for value in (*ends, step))
    c.stage.require("a range with a step of 0", ops.NE, step, 0)
    if values.is_literal(step, 1):
        count = c.stage.compute(ops.SUB, stop, start)
    else:
        count = c.stage.compute(
            lambda a, b, by: ops.NEG(ops.FLOOR_DIV(ops.SUB(a, b), by)), start, stop, step
        )
    count = c.stage.compute(lambda n: ops.SELECT(ops.GT(n, 0), n, 0), count)
    return values.struct(range, start=start, step=step, count=count)


@built_in(itertools.count)
def _count(c: Calls, start: Value = values.ZERO, step: Value = values.ONE) -> Value:
    if float in (values.kind_of(scalars.number(c.stage, v)) for v in (start, step)):
        c.stage.refuse("it counts in floats; count in integers")
    return values.struct(range, start=start, step=step)


def _is_lazy(stage: Stage, iterable: Value) -> bool:
    """Whether its items can only be taken one after the other."""
    return values.is_generator(iterable) or (
        isinstance(iterable, Struct) and bool(special_method(stage, iterable, "__iter__"))
    )


@built_in(enumerate)
def _enumerate(c: Calls, iterable: Value, start: Value = values.ZERO) -> Value:
    if _is_lazy(c.stage, iterable):
        return c.stage.call(Known(FORMS[enumerate, "lazy"]), iterable, start)
    return values.struct(enumerate, items=iterable, start=scalars.integer(c.stage, start))


@built_in(zip)
def _zip(c: Calls, *iterables: Value, strict: Value = values.FALSE) -> Value:
    stage = c.stage
    is_strict = stage.rely_on(strict) if isinstance(strict, Known) else True
    lazy = [at for at, own in enumerate(iterables) if _is_lazy(stage, own)]
    if len(lazy) == 1 and not is_strict:
        before, after = map(values.sequence, (iterables[: lazy[0]], iterables[lazy[0] + 1 :]))
        return stage.call(Known(FORMS[zip, "lazy"]), before, iterables[lazy[0]], after)
    if any(not values.is_a(iterables[at], Generated) for at in lazy):
        stage.refuse("it zips generators that may have no end; make lists of them", True)

    def listed(own: Value) -> Value:
        iterator = values.struct(values.ItemIterator, items=stage.call(Known(list), own))
        return read_ahead.marked(stage, iterator, [own])

    parts = [listed(own) if at in lazy else own for at, own in enumerate(iterables)]
    return values.struct(zip, items=values.sequence(parts), strict=Known(bool(is_strict)))


@built_in(itertools.cycle)
def _cycle(c: Calls, items: Value) -> Value:
    return values.struct(itertools.cycle, items=c.stage.call(Known(tuple), items))


@built_in(reversed)
def _reversed(c: Calls, items: Value) -> Value:
    kind = values.type_of(items)
    if classes.is_written_in_python(kind, "__reversed__", "__getitem__", "__iter__"):
        c.stage.refuse(f"it reverses a {kind.__name__}; make a list of that first")
    return values.struct(reversed, items=items)


@built_in(map)
def _map(c: Calls, function: Value, *sources: Value) -> Value:
    if not c.stage.is_trusted:
        return c.stage.call(Known(FORMS[map, "lazy"]), function, *sources)
    results = [c.stage.call(function, item) for item in iteration.unpack(c.stage, *sources)]  # type: ignore[arg-type]
    return values.struct(values.ItemIterator, items=values.sequence(results))


@built_in(iter)
def _iter(c: Calls, items: Value) -> Value:
    if own := special_method(c.stage, items, "__iter__"):
        return items if hasattr(values.type_of(items), "is_cursor") else c.stage.call(own, items)
    if _is_lazy(c.stage, items):
        return items
    return values.struct(
        values.ItemIterator, items=iteration.listed_by_python(c.stage, items) or items
    )


def _has_item(c: Calls, iterable: Value, position: Value) -> Value:
    stage, items = c.stage, iteration.items_of(c.stage, iterable)
    if items.end_before:
        return operators.negate(stage, items.end_before(position))
    return scalars.binary(stage, operator.lt, position, items.count) if items.count else values.TRUE


def _item_at(c: Calls, iterable: Value, position: Value) -> Value:
    return iteration.items_of(c.stage, iterable).at(position)


has_item, item_at = (built_in(own)(own) for own in (_has_item, _item_at))


@built_in(setattr, raw=True)
def _setattr(c: Calls, owner: Value, name: Value, value: Value, is_plain: bool = False) -> Value:
    def one(own: Value) -> None:
        if not isinstance(own, Known):
            c.stage.refuse("it calls `setattr` with a name that changes; use a dict", is_final=True)
        mutation.set_attribute(c.stage, owner, c.stage.rely_on(own), value, is_plain)

    return flow.split(c.stage, [name], one)


built_in(object.__setattr__, raw=True)(
    lambda c, owner, name, value: _setattr(c, owner, name, value, True)
)


@built_in(dataclasses.replace)
def _replace(c: Calls, old: Value, /, **changes: Value) -> Value:
    (kind,) = values.types_of(old)
    names = getattr(kind, "_fields", None) or [f.name for f in dataclasses.fields(kind) if f.init]
    fields = {name: get_attribute(c.stage, old, name) for name in names}
    return c.apply(Known(kind), [], fields | changes)


@built_in(isinstance, raw=True)
def _isinstance(c: Calls, value: Value, kinds: Value) -> Value:
    stage, known = c.stage, as_known(c.stage, kinds)
    if known is None or not isinstance(known.value, type | tuple | UnionType):
        stage.refuse("it calls `isinstance` with types that change during the run")

    def test(option: Value) -> Value:
        if isinstance(option, Known) and not stage.is_trusted:
            return Known(stage.decide(isinstance, option, known))
        is_series = values.is_a(option, Series) or (isinstance(option, View) and option.labels)
        if not stage.is_trusted and (is_series or _tests_instances(known.value)):
            stage.refuse("its `isinstance` may depend on more than the type; test with `if`")
        answers = {issubclass(kind, stage.rely_on(known)) for kind in values.types_of(option)}
        # A number that may be a float is held as one, and for the forms that is all that counts.
        if len(answers) > 1 and not stage.is_trusted:
            stage.refuse("it tests the type of a number that has several; keep it to one type")
        return Known(any(answers))

    return flow.split(stage, [value], test)


def _tests_instances(kinds: Any) -> bool:
    """Whether one of the classes has its own idea of what its instances are."""
    if parts := kinds if isinstance(kinds, tuple) else getattr(kinds, "__args__", ()):
        return any(map(_tests_instances, parts))
    checks = type.__instancecheck__, abc.ABCMeta.__instancecheck__
    return isinstance(kinds, type) and type(kinds).__instancecheck__ not in checks


@built_in(callable, raw=True)
def _callable(c: Calls, value: Value) -> Value:
    if not isinstance(value, Known):
        c.stage.refuse("it calls `callable` on a value that changes; test for None instead")
    return Known(c.stage.decide(callable, value))


@built_in(getattr, raw=True)
def _getattr(c: Calls, owner: Value, name: Value, default: Value | None = None) -> Value:
    if isinstance(name, values.OneOf):
        return flow.split(c.stage, [name], lambda own: _getattr(c, owner, own, default))
    if not isinstance(name, Known) or values.is_pythons(owner):
        c.stage.refuse("it calls `getattr` with a name that changes; use `if`")
    if default is not None and isinstance(owner, Scalar | View) and not c.stage.is_trusted:
        default = None  # Python's object has attributes that its stand-in lacks.
    return get_attribute(c.stage, owner, c.stage.rely_on(name), default)


@built_in(hasattr, raw=True)
def _hasattr(c: Calls, owner: Value, name: Value) -> Value:
    def test(option: Value) -> Value:
        if isinstance(option, Known):
            return Known(c.stage.decide(hasattr, option, name))
        kind = values.type_of(option)
        if values.is_pythons(option):
            c.stage.refuse("its `hasattr` may depend on more than the type; test with `if`")
        if values.is_a(option, values.Held, values.Ref) and kind not in WIDTHS:
            found = get_attribute(c.stage, option, values.literal(name), Known(NotImplemented))
            return operators.negate(
                c.stage, operators.is_identical(c.stage, found, Known(NotImplemented))
            )
        own = isinstance(option, Struct) and not issubclass(option.kind, Marker | dict)
        is_series = values.is_a(option, Series) or (isinstance(option, View) and option.labels)
        if is_series or any(hasattr(k, "__getattr__") for k in values.types_of(option)):
            c.stage.refuse("its `hasattr` may depend on more than the type; test with `if`")
        is_field = own and isinstance(option, Struct) and values.literal(name) in option.fields
        return Known(
            is_field or any(hasattr(kind, values.literal(name)) for kind in values.types_of(option))
        )

    if not values.is_literal(name):
        c.stage.refuse("it calls `hasattr` with a name that changes; use `if`")
    return flow.split(c.stage, [owner], test)


@built_in(functools.partial, raw=True)
def _partial(c: Calls, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    fields = {"func": function, "args": values.sequence(args), "keywords": Struct(dict, kwargs)}
    return Struct(functools.partial, fields)


@built_in(warnings.simplefilter, warnings.filterwarnings, raw=True)
def _filter_warnings(c: Calls, action: Value, *others: Value, **options: Value) -> Value:
    is_ignoring = values.is_literal(action) and action.value == "ignore"
    if c.stage.ignores_warnings is None or not is_ignoring:
        c.stage.refuse("it changes the filters of warnings; do that outside the model", True)
    c.stage.ignores_warnings = True
    return values.NONE
