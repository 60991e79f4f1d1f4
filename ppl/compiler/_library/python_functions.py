"""Python's built-in functions on objects and iterables."""

import abc
import dataclasses
import itertools
import operator
from types import UnionType
from typing import Any

import numpy as np

from ppl.compiler._ir import ops
from ppl.compiler._staging import flow, iteration, operators, scalars, values
from ppl.compiler._staging.attributes import get_attribute
from ppl.compiler._staging.calls import Calls, built_in
from ppl.compiler._staging.expressions import text
from ppl.compiler._staging.folding import as_known
from ppl.compiler._staging.values import Known, Marker, Scalar, Series, Struct, Value, View


@built_in(bool)
def _bool(c: Calls, x: Value) -> Value:
    return operators.truth(c.stage, x)


@built_in(abs)
def _abs(c: Calls, x: Value) -> Value:
    return operators.operate(c.stage, operator.abs, x, origin=c.origin)


@built_in(pow)
def _pow(c: Calls, base: Value, exponent: Value) -> Value:
    return operators.operate(c.stage, operator.pow, base, exponent, origin=c.origin)


@built_in(str)
def _str(c: Calls, x: Value) -> Value:
    if not values.types_of(x) <= {int, np.int64}:
        c.stage.refuse('it makes a string of what is no integer; name sites as ("x", t)')
    return text(c.stage, "{}", [x])


@built_in(len, raw=True)
def _len(c: Calls, sized: Value) -> Value:
    def length_of(option: Value) -> Value:
        if isinstance(option, Known):
            length = c.stage.fold(len, option)
            # The forms take apart tuples of parameters and shapes, which are no data.
            is_structure = c.stage.is_trusted and type(option.value) is tuple
            return Known(c.stage.rely_on(length)) if is_structure else length
        is_iterator = values.is_a(option, *iteration.ITERATORS)
        count = None if is_iterator else iteration.items_of(c.stage, option).count
        return count or c.stage.fault("the length of an iterator")

    return flow.split(c.stage, [sized], length_of)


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


@built_in(enumerate)
def _enumerate(c: Calls, iterable: Value, start: Value = values.ZERO) -> Value:
    return values.struct(enumerate, items=iterable, start=scalars.integer(c.stage, start))


@built_in(zip)
def _zip(c: Calls, *iterables: Value, strict: Value = values.FALSE) -> Value:
    is_strict = c.stage.rely_on(strict) if isinstance(strict, Known) else True
    return values.struct(zip, items=values.sequence(iterables), strict=Known(bool(is_strict)))


@built_in(reversed)
def _reversed(c: Calls, items: Value) -> Value:
    return values.struct(reversed, items=items)


@built_in(map)
def _map(c: Calls, function: Value, items: Value) -> Value:
    if not (
        c.stage.is_trusted or values.is_literal(function)
    ):  # This is eager, and Python's is lazy.
        c.stage.refuse("it maps a helper over items; use a list comprehension")
    results = [c.stage.call(function, item) for item in iteration.unpack(c.stage, items)]
    return values.struct(
        reversed, items=values.sequence(results[::-1])
    )  # Any iterator over them would do.


@built_in(tuple)
def _tuple(c: Calls, items: Value) -> Value:
    return values.sequence(iteration.unpack(c.stage, items))


@built_in(list)
def _list(c: Calls, items: Value) -> Value:
    return values.sequence(iteration.unpack(c.stage, items), list)


@built_in(dict)
def _dict(c: Calls, /, **entries: Value) -> Value:
    return Struct(dict, dict(entries))


@built_in(dataclasses.replace)
def _replace(c: Calls, old: Value, /, **changes: Value) -> Value:
    (kind,) = values.types_of(old)
    names = getattr(kind, "_fields", None) or getattr(kind, "__dataclass_fields__", ())
    fields = {name: get_attribute(c.stage, old, name) for name in names}
    return c.call_at(None, Known(kind), [], fields | changes)


@built_in(dict.keys)
def _keys(c: Calls, table: Struct) -> Value:
    return values.sequence(map(Known, table.fields))


@built_in(dict.values)
def _values(c: Calls, table: Struct) -> Value:
    return values.sequence(table.items)


@built_in(dict.items)
def _items(c: Calls, table: Struct) -> Value:
    return values.sequence(
        values.sequence([Known(key), value]) for key, value in table.fields.items()
    )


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
    if not isinstance(name, Known):
        c.stage.refuse("it calls `getattr` with a name that changes; use `if`")
    if default is not None and isinstance(owner, Scalar | View) and not c.stage.is_trusted:
        default = None  # Python's object has attributes that its stand-in lacks.
    return get_attribute(c.stage, owner, c.stage.rely_on(name), default)


@built_in(hasattr, raw=True)
def _hasattr(c: Calls, owner: Value, name: Value) -> Value:
    def test(option: Value) -> Value:
        if isinstance(option, Known):
            return Known(c.stage.decide(hasattr, option, name))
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
