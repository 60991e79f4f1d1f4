"""The translations of Python's built-in functions, and of `math`."""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable
from types import UnionType
from typing import Any

import numpy as np

from ppl.compiler._staging import flow, iteration, operators, scalars
from ppl.compiler._staging.attributes import get_attribute
from ppl.compiler._staging.calls import Calls, built_in
from ppl.compiler._staging.expressions import Generated, text
from ppl.compiler._staging.folding import as_known
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.tape import Known
from ppl.compiler._staging.values import (
    FALSE,
    NONE,
    ONE,
    ZERO,
    Marker,
    Record,
    Scalar,
    Value,
    View,
    is_a,
    is_literal,
    is_sequence,
    kind_of,
    literal,
    record,
    sequence,
    types_of,
)

REAL_FUNCTIONS = [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "copysign",
    "cos",
    "cosh",
    "erf",
    "erfc",
    "exp",
    "expm1",
    "fabs",
    "gamma",
    "hypot",
    "lgamma",
    "log10",
    "log1p",
    "log2",
    "pow",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
]
_ROUNDINGS: dict[Any, str] = {
    int: "",
    math.trunc: "",
    math.floor: "np.floor",
    math.ceil: "np.ceil",
    round: "np.rint",
}
_TESTS = {math.isnan: "{0} != {0}", math.isinf: "abs({0}) == inf", math.isfinite: "abs({0}) < inf"}


def _test_number(text: str, stage: Stage, x: Value) -> Value:
    return stage.compute(bool, text, scalars.widened(stage, x, float))


def _register_real_function(name: str) -> None:
    def translate(c: Calls, *arguments: Value) -> Value:
        numbers = [scalars.number(c.stage, argument) for argument in arguments]
        if len(numbers) != (2 if name in ("atan2", "copysign", "hypot", "pow") else 1):
            c.stage.refuse(f"it calls `math.{name}` with {len(numbers)} arguments; use fewer")
        return scalars.real_function(c.stage, name, *numbers, raises=True)

    built_in(getattr(math, name))(translate)


def _register_on_number(function: Any, translate: Callable[[Any, Value], Value]) -> None:
    built_in(function)(lambda c, x: translate(c.stage, scalars.number(c.stage, x)))


for _name in REAL_FUNCTIONS:
    _register_real_function(_name)
for _function, _rounding in _ROUNDINGS.items():
    _register_on_number(_function, functools.partial(scalars.to_int, rounding=_rounding))
for _function, _test in _TESTS.items():
    _register_on_number(_function, functools.partial(_test_number, _test))
_register_on_number(float, lambda stage, x: scalars.with_type(stage, x, float))


@built_in(math.log)
def _log(c: Calls, x: Value, base: Value | None = None) -> Value:
    result = scalars.real_function(c.stage, "log", scalars.number(c.stage, x), raises=True)
    if base is None:
        return result
    return scalars.binary(c.stage, operator.truediv, result, c.stage.call(Known(math.log), base))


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
    if not types_of(x) <= {int, np.int64}:
        c.stage.refuse('it makes a string of what is no integer; name sites as ("x", t)')
    return text(c.stage, "{}", [x])


@built_in(len, raw=True)
def _len(c: Calls, sized: Value) -> Value:
    def count(option: Value) -> Value:
        if isinstance(option, Known):
            length = c.stage.fold(len, option)
            # The forms take apart tuples of parameters and shapes, which are no data.
            is_structure = c.stage.is_trusted and type(option.value) is tuple
            return Known(c.stage.tape.pin(length)) if is_structure else length
        if is_a(option, *iteration.ITERATORS):
            c.stage.fault("the length of an iterator")
        return iteration.items_of(c.stage, option).count or c.stage.fault(
            "the length of an iterator"
        )

    return flow.split(c.stage, [sized], count)


@built_in(range)
def _range(c: Calls, first: Value, stop: Value | None = None, step: Value = ONE) -> Value:
    ends = (ZERO, first) if stop is None else (first, stop)
    start, stop, step = (scalars.integer(c.stage, value) for value in (*ends, step))
    c.stage.require("a range with a step of 0", "{0} != 0", step)
    text = "{1} - {0}" if is_literal(step, 1) else "-(({0} - {1}) // {2})"
    count = c.stage.compute(
        int, "{0} if {0} > 0 else 0", c.stage.compute(int, text, start, stop, step)
    )
    return record(range, start=start, step=step, count=count)


@built_in(itertools.count)
def _count(c: Calls, start: Value = ZERO, step: Value = ONE) -> Value:
    if float in (kind_of(scalars.number(c.stage, v)) for v in (start, step)):
        c.stage.refuse("it counts in floats; count in integers")
    return record(range, start=start, step=step)


@built_in(enumerate)
def _enumerate(c: Calls, iterable: Value, start: Value = ZERO) -> Value:
    return record(enumerate, items=iterable, start=scalars.integer(c.stage, start))


@built_in(zip)
def _zip(c: Calls, *iterables: Value, strict: Value = FALSE) -> Value:
    is_strict = c.stage.tape.pin(strict) if isinstance(strict, Known) else True
    return record(zip, items=sequence(iterables), strict=Known(bool(is_strict)))


@built_in(reversed)
def _reversed(c: Calls, items: Value) -> Value:
    return record(reversed, items=items)


@built_in(map)
def _map(c: Calls, function: Value, items: Value) -> Value:
    if not (c.stage.is_trusted or is_literal(function)):  # This is eager, and Python's is lazy.
        c.stage.refuse("it maps a helper over items; use a list comprehension")
    results = [c.stage.call(function, item) for item in iteration.unpack(c.stage, items)]
    return record(reversed, items=sequence(results[::-1]))  # Any iterator over them would do.


@built_in(tuple)
def _tuple(c: Calls, items: Value) -> Value:
    return sequence(iteration.unpack(c.stage, items))


@built_in(list)
def _list(c: Calls, items: Value) -> Value:
    return sequence(iteration.unpack(c.stage, items), list)


@built_in(dict)
def _dict(c: Calls, /, **entries: Value) -> Value:
    return Record(dict, dict(entries))


@built_in(dataclasses.replace)
def _replace(c: Calls, old: Value, /, **changes: Value) -> Value:
    (kind,) = types_of(old)
    names = getattr(kind, "_fields", None) or getattr(kind, "__dataclass_fields__", ())
    fields = {name: get_attribute(c.stage, old, name) for name in names}
    return c.call_at(None, Known(kind), [], fields | changes)


@built_in(dict.keys)
def _keys(c: Calls, table: Record) -> Value:
    return sequence(map(Known, table.fields))


@built_in(dict.values)
def _values(c: Calls, table: Record) -> Value:
    return sequence(table.items)


@built_in(dict.items)
def _items(c: Calls, table: Record) -> Value:
    return sequence(sequence([Known(key), value]) for key, value in table.fields.items())


@built_in(isinstance, raw=True)
def _isinstance(c: Calls, value: Value, kinds: Value) -> Value:
    stage, known = c.stage, as_known(c.stage, kinds)
    if known is None or not isinstance(known.value, type | tuple | UnionType):
        stage.refuse("it calls `isinstance` with types that change during the run")

    def test(option: Value) -> Value:
        answers = {issubclass(kind, stage.tape.pin(known)) for kind in types_of(option)}
        # A number that may be a float is held as one, and for the forms that is all that counts.
        if len(answers) > 1 and not stage.is_trusted:
            stage.refuse("it tests the type of a number that has several; keep it to one type")
        return Known(any(answers))

    return flow.split(stage, [value], test)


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
    return get_attribute(c.stage, owner, c.stage.tape.pin(name), default)


@built_in(hasattr, raw=True)
def _hasattr(c: Calls, owner: Value, name: Value) -> Value:
    def test(option: Value) -> Value:
        if isinstance(option, Known):
            return Known(c.stage.decide(hasattr, option, name))
        own = isinstance(option, Record) and not issubclass(option.kind, Marker | dict)
        is_field = own and isinstance(option, Record) and literal(name) in option.fields
        return Known(is_field or any(hasattr(kind, literal(name)) for kind in types_of(option)))

    if not is_literal(name):
        c.stage.refuse("it calls `hasattr` with a name that changes; use `if`")
    return flow.split(c.stage, [owner], test)


def _accumulate(
    c: Calls, items: Value, start: Value, step: Callable[[Value, Value, flow.Label], Value]
) -> Value:
    """A generator expression becomes a loop, so that its length need not be known."""
    stage, key = c.stage, (object(), "")

    def add(item: Value, end: flow.Label) -> None:
        stage.env[key] = step(stage.env[key], item, end)

    def generate(frame: Any, node: Any, clauses: list[Any], outer: Any, end: flow.Label) -> None:
        if not clauses:
            return add(c.evaluate(frame, node.elt), end)

        def passes(tests: list[Any]) -> None:
            if not tests:
                return generate(frame, node, clauses[1:], frame, end)
            flow.branch(stage, c.test(frame, tests[0]), lambda: passes(tests[1:]))

        def turn(item: Value, _: flow.Label) -> None:
            c.assign(frame, clauses[0].target, item)
            passes(clauses[0].ifs)

        c.for_each(c.evaluate(outer, clauses[0].iter), turn, changing=frozenset([key]))

    def run() -> None:
        if not is_a(items, Generated):
            return c.for_each(items, lambda item, _: add(item, end), changing=frozenset([key]))
        frame, node = literal(items["frame"]), literal(items["node"])
        generate(c.scope_of(frame, node), node, node.generators, frame, end)

    stage.env[key] = start
    flow.block(stage, end := flow.Label(), run)
    return stage.env.pop(key)


def _register_total(function: Any, combine: Any, first: Value) -> None:
    def translate(c: Calls, items: Value, start: Value = first) -> Value:
        known = [as_known(c.stage, value) for value in (items, start)]
        if known[0] and known[1] and hasattr(known[0].value, "__len__"):
            return c.stage.fold(lambda a, b: function(a, start=b), known[0], known[1])
        return _accumulate(
            c,
            items,
            start,
            lambda a, b, _: operators.operate(c.stage, combine, a, b, origin=c.origin),
        )

    built_in(function, raw=True)(translate)


def _register_search(function: Any, decisive: bool) -> None:
    def translate(c: Calls, items: Value) -> Value:
        stage, found = c.stage, (object(), "")

        def step(_: Value, item: Value, end: flow.Label) -> Value:
            def stop() -> None:
                stage.env[found] = Known(decisive)
                flow.leave(stage, end)

            arms: list[Any] = [stop, lambda: None]
            return flow.branch(
                stage, operators.truth(stage, item), *(arms if decisive else arms[::-1])
            )

        stage.env[found] = Known(not decisive)
        _accumulate(c, items, NONE, step)
        return stage.env.pop(found)

    built_in(function, raw=True)(translate)


_register_total(sum, operator.add, ZERO)
_register_total(math.prod, operator.mul, ONE)
_register_search(any, decisive=True)
_register_search(all, decisive=False)


def _register_extreme(function: Any, beats: Any) -> None:
    def translate(c: Calls, first: Value, *others: Value) -> Value:
        stage = c.stage

        def better(best: Value, item: Value, _: object = None) -> Value:
            if isinstance(best, Known) and isinstance(item, Known):
                return stage.fold(function, best, item)
            test = operators.truth(stage, operators.operate(stage, beats, item, best, origin=None))
            return flow.branch(stage, test, lambda: item, lambda: best)

        if not others and is_sequence(first) and first.fields:
            return functools.reduce(better, first.items)
        if not others:
            items = iteration.items_of(stage, first)
            stage.check(operators.truth(stage, items.count or ONE), "the extreme of no items")
            return _accumulate(c, first, items.at(ZERO), better)
        return functools.reduce(better, others, first)

    built_in(function)(translate)


_register_extreme(min, operator.lt)
_register_extreme(max, operator.gt)
