"""Python's operators, truth and subscripts, on any stand-in."""

import dataclasses
import functools
import operator
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from types import NoneType, NotImplementedType
from typing import Any, NoReturn

import numpy as np

from ppl.compiler._heap.tags import WIDTHS
from ppl.compiler._ir import ops
from ppl.compiler._staging import (
    arrays,
    cells,
    flow,
    gathering,
    heap,
    held,
    iteration,
    keys,
    labelled,
    lists,
    making,
    scalars,
    series,
    strided,
)
from ppl.compiler._staging.attributes import special_method
from ppl.compiler._staging.folding import as_known, fold_call
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import classes, values
from ppl.compiler._standins.values import (
    Deferred,
    DictView,
    Generated,
    Held,
    Known,
    Opaque,
    Ref,
    Rows,
    Scalar,
    Series,
    Struct,
    Text,
    Unusable,
    Value,
    View,
)
from ppl.modeling import Request, Row, Table
from ppl.numerics import FORMS
from ppl.tasks import attribute

FORGOTTEN_YIELD = "a sample, observe, factor or record does nothing unless it is yielded at once"
_BY_IDENTITY = "it compares values with `is`; use `==`"
_MIRRORS = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


@flow.per_option
def truth(stage: Stage, value: Value) -> Value:
    if values.is_number(value):
        return scalars.with_type(stage, value, bool)
    if isinstance(value, Known):
        return Known(stage.decide(bool, value))
    if isinstance(value, View):
        is_single = scalars.binary(stage, operator.eq, strided.size(stage, value), Known(1))
        stage.check(is_single, "the truth of an array")
        return truth(stage, strided.load(stage, value, [Known(0)] * len(value.shape)))
    if own := special_method(stage, value, "__bool__"):
        return truth(stage, stage.call(own, value))
    kind = values.type_of(value)
    if values.is_a(value, Unusable, Series, Text) or (
        hasattr(kind, "__bool__") and kind is not range
    ):
        _refuse(stage, "a test", value)
    has_length = hasattr(kind, "__len__") or values.is_a(value, DictView)
    return (
        truth(stage, length(stage, value))
        if has_length and not iteration.is_endless(value)
        else values.TRUE
    )


@flow.per_option
def length(stage: Stage, value: Value) -> Value:
    if isinstance(value, Known):
        count = stage.fold(len, value)
        # The forms take apart tuples of parameters and shapes, which are no data.
        is_structure = stage.is_trusted and type(value.value) is tuple
        return Known(stage.rely_on(count)) if is_structure else count
    if own := special_method(stage, value, "__len__"):
        return stage.call(own, value)
    if values.is_ref_to(value, *WIDTHS):
        return heap.length(stage, value)
    if values.is_pythons(value):
        _refuse(stage, "`len`", value)
    is_iterator = values.is_a(value, *values.ITERATORS, Generated)
    counted = None if is_iterator else iteration.items_of(stage, value).count
    return counted or stage.fault("the length of an iterator")


def negate(stage: Stage, value: Value) -> Value:
    test = truth(stage, value)
    return (
        stage.fold(operator.not_, test) if isinstance(test, Known) else stage.compute(ops.NOT, test)
    )


@flow.per_option
def operate(stage: Stage, function: Callable[..., Any], *operands: Value) -> Value:
    """An arithmetic operator or a comparison."""
    if all(map(values.is_number, operands)):
        return _on_numbers(stage, function, *operands)
    if (folded := fold_call(stage, Known(function), list(operands), {})) is not None:
        # A test on strings and the like picks which code to translate.
        is_test = isinstance(folded, Known) and type(folded.value) is bool
        return Known(stage.rely_on(folded)) if is_test and isinstance(folded, Known) else folded
    if (result := _by_special_methods(stage, function, *operands)) is not None:
        return result
    if any(map(values.is_pythons, operands)) and function not in (operator.eq, operator.ne):
        _refuse(stage, "an operator", next(filter(values.is_pythons, operands)))
    if series.is_involved(stage, operands):
        on_arrays = functools.partial(operate, stage, function)
        return series.operate(stage, function, operands, on_arrays)
    if any(map(labelled.is_labelled, operands)):
        on_arrays = functools.partial(operate, stage, function)
        return labelled.operate(stage, function, list(operands), on_arrays)
    _require_built_in(stage, "an operator", operands, *_special_methods(function))
    if function is operator.matmul:
        return stage.call(Known(np.matmul), *operands)
    if any(map(values.is_array, operands)) and not any(map(values.is_pythons, operands)):
        return arrays.each(
            stage,
            lambda *items: _on_numbers(
                stage, function, *(scalars.as_numpy(stage, i) for i in items)
            ),
            *operands,
        )
    return _on_objects(stage, function, *operands)


@flow.per_option
def is_identical(stage: Stage, a: Value, b: Value) -> Value:
    if values.types_of(a).isdisjoint(values.types_of(b)):
        return values.FALSE
    if values.types_of(a) == values.types_of(b) == {bool}:
        return scalars.binary(stage, operator.eq, a, b)
    if any(values.is_a(own, Opaque) for own in (a, b)):
        return _is_same_object(stage, a, b)
    kind = values.type_of(a)
    if (
        values.is_array(a)
        or values.is_a(a, Deferred)
        or values.is_a(b, Deferred)
        or isinstance(a, Scalar)
        or isinstance(b, Scalar)
    ):
        stage.refuse(_BY_IDENTITY, is_final=True)
    for own in (a, b):
        if values.origins_of(own) and not values.is_a(own, Held) and not issubclass(kind, tuple):
            held.make_changeable(stage, own)  # A value has no identity.
    if isinstance(a, Known) and isinstance(b, Known):
        return Known(stage.decide(operator.is_, a, b))
    if values.is_a(a, Ref) and values.is_a(b, Ref):
        return stage.compute(ops.EQ, a["handle"], b["handle"])
    if values.is_a(a, Held) and values.is_a(b, Held):
        return Known(values.literal(a["key"]) is values.literal(b["key"]))
    if values.is_a(a, Held, Ref) or values.is_a(b, Held, Ref):
        return values.FALSE
    stage.refuse(_BY_IDENTITY, is_final=True)


@flow.per_option
def contains(stage: Stage, container: Value, item: Value) -> Value:
    if folded := fold_call(stage, Known(operator.contains), [container, item], {}):
        assert isinstance(folded, Known)
        return folded if values.is_number(item) else Known(stage.rely_on(folded))
    if labels := strided.labels_of(stage, container):
        container = series.searched(stage, container, labels)
    if own := special_method(stage, container, "__contains__"):
        return truth(stage, stage.call(own, container, item))
    if values.is_a(container, DictView) and values.literal(container["method"]) == "keys":
        return contains(stage, container["table"], item)
    _require_built_in(stage, "`in`", [container], "__contains__", "__iter__")
    kind = int if values.is_number(container) else values.type_of(container)
    if issubclass(kind, dict | set | frozenset) and values.is_a(container, Ref):
        return stage.compute(ops.GE, heap.find_row(stage, container, keys.code_of(stage, item)), 0)
    is_large = issubclass(kind, dict | set | frozenset) and isinstance(container, Known)
    if is_large and stage.decide(lambda own: len(own) > lists.MOST_UNROLLED, container):
        _refuse(stage, "`in`", container)
    kinds = *WIDTHS, range, np.ndarray, Table, int, DictView, Generated
    if not issubclass(kind, kinds) or values.is_pythons(container):
        _refuse(stage, "`in`", container)
    return stage.call(Known(list.__contains__), container, item)


@flow.per_option
def subscript(stage: Stage, container: Value, key: Value) -> Value:
    key = as_known(stage, key) or key
    if own := special_method(stage, container, "__getitem__"):
        return stage.call(own, container, key)
    if isinstance(container, Known):
        # A read may add to a defaultdict, and does to an empty one.
        may_grow = values.type_of(container) is defaultdict and container.origins
        if may_grow and (isinstance(key, Known) or not stage.decide(bool, container)):
            held.to_heap(stage, container)
        if isinstance(key, Known) and (
            folded := fold_call(stage, Known(operator.getitem), [container, key], {})
        ):
            return folded
    if strided.labels_of(stage, container) or series.is_iloc(container):
        return series.subscript(stage, container, key, subscript)
    if series.is_names(container):
        container = stage.fold(list, container)
    if labelled.is_series(container) or values.is_a(container, Series):
        return labelled.subscript(stage, container, key)
    if values.is_array(container) and not values.is_array_of_objects(container):
        return gathering.read(stage, strided.view_of(stage, container), key)
    kind = values.type_of(container)
    if values.is_a(container, Ref) and issubclass(kind, dict):
        return stage.call(Known(dict.__getitem__), container, key)
    _require_built_in(stage, "an index", [container], "__getitem__", "__missing__")
    if values.is_pythons(container) or hasattr(kind, "__missing__"):
        _refuse(stage, "an index", container)
    if _base(kind) is dict:
        return _in_dict(stage, held.contents(stage, container), key)
    if values.types_of(key) == {slice}:
        return _sliced(stage, held.contents(stage, container), key)
    is_text = isinstance(container, Known) and kind is str
    if not (_base(kind) in (list, tuple, deque, range) or values.is_array(container) or is_text):
        if values.is_number(container) or values.is_none(container):
            stage.fault("an index into what has no items")
        _refuse(stage, "an index that changes during the run", container)
    items = iteration.items_of(stage, container)
    if items.count is None:
        stage.fault("an index into an iterator")
    if (
        items.unrolls
        and isinstance(container, Struct)
        and isinstance(key, Known)
        and key.entry is not None
    ):
        key = stage.copy(key)  # Any index then suits this program.
    return items.at(arrays.position_in(stage, key, items.count))


def _is_same_object(stage: Stage, a: Value, b: Value) -> Value:
    if not all(isinstance(own, Known) or values.is_a(own, Opaque) for own in (a, b)):
        stage.refuse(_BY_IDENTITY)
    return stage.compute(ops.EQ, cells.number_of(stage, a), cells.number_of(stage, b))


def _by_special_methods(
    stage: Stage, function: Callable[..., Any], *operands: Value
) -> Value | None:
    """None if no class of the user's has code for the operator."""
    name = function.__name__.rstrip("_")
    a, b = operands[0], operands[-1]
    if name == "ne" and not any(special_method(stage, own, "__ne__") for own in operands):
        same = _by_special_methods(stage, operator.eq, a, b)
        return same and negate(stage, same)
    own = special_method(stage, a, f"__{name}__") or _generated(a, name)
    if len(operands) == 1:
        return own and stage.call(own, a)
    mirror = _mirror_of(name)
    other = special_method(stage, b, f"__{mirror}__") or _generated(b, mirror)
    kinds = values.type_of(a), values.type_of(b)
    is_subclass = kinds[0] is not kinds[1] and issubclass(*kinds[::-1])
    is_plain = values.types_of(a) <= {bool, int, float, str, type(None)} or own
    if not (own or other) or is_subclass or not is_plain:
        return None

    def onward(result: Value, methods: list[tuple[Known | None, Value, Value]]) -> Value:
        if not (isinstance(result, Known) and result.value is NotImplemented):
            return result
        if not methods:
            return (
                is_identical(stage, a, b)
                if name == "eq"
                else stage.fault("an operator that is missing")
            )
        (method, *pair), *rest = methods
        answer = stage.call(method, *pair) if method else result
        is_open = any(
            values.types_of(o) == {type(NotImplemented)} for o in values.options_of(answer)
        )
        return flow.split(stage, [answer], lambda own: onward(own, rest)) if is_open else answer

    return onward(Known(NotImplemented), [(own, a, b), (other, b, a)])


def _mirror_of(name: str) -> str:
    return _MIRRORS.get(name, f"r{name}")


def _generated(value: Value, name: str) -> Known | None:
    """A form for a comparison that `dataclasses` has written."""
    kind = values.type_of(value)
    if name not in _MIRRORS or not classes.is_generated(attribute(kind, f"__{name}__")):
        return None
    return Known(FORMS[dataclasses.dataclass, name])


def _on_numbers(stage: Stage, function: Callable[..., Any], *operands: Value) -> Value:
    if len(operands) == 1:
        return scalars.unary(stage, function, *operands)
    if function not in scalars.BINARY:
        stage.fault("an operation that its operands do not have")
    return scalars.binary(stage, function, *operands)


def _on_objects(stage: Stage, function: Callable[..., Any], *operands: Value) -> Value:
    a, b = operands[0], operands[-1]
    kinds, name = [_base(values.type_of(own)) for own in operands], function.__name__.rstrip("_")
    is_equality = function in (operator.eq, operator.ne)
    if function is operator.mul and values.is_number(a) and kinds[1] in (list, tuple):
        return _on_objects(stage, function, b, a)
    is_count = function is operator.mul and values.types_of(b) <= {int, np.int64}
    is_alike = kinds[0] is kinds[-1] or set(kinds) == {set, frozenset}
    method = getattr(kinds[0], f"__{name}__", None)
    has_form = method in FORMS and values.type_of(a) not in (Counter, OrderedDict)
    if (is_alike or is_count) and has_form and not any(map(values.is_pythons, operands)):
        return _fixed_sequence(stage, function, a, b) or stage.call(Known(method), a, b)
    kind = values.type_of(a)
    is_by_identity = all(values.type_of(own).__eq__ is object.__eq__ for own in operands)
    is_interned = (
        kind is str and values.type_of(b) is str and not any(values.is_a(o, Text) for o in operands)
    )
    if (
        is_equality
        and (is_by_identity or is_interned)
        and not any(values.is_a(o, Unusable, DictView) for o in operands)
    ):
        same = is_identical(stage, a, b)
        return same if function is operator.eq else negate(stage, same)
    is_plain = all(
        values.is_number(v)
        or values.is_none(v)
        or values.types_of(v) == {str}
        or values.type_of(v) in WIDTHS
        or values.is_sequence(v)
        or values.type_of(v).__eq__ is object.__eq__
        for v in operands
    )
    # NumPy compares a number with each item of a list.
    broadcasts = any(
        values.is_number(v) and _base(values.type_of(w)) in (list, tuple, deque)
        for v, w in ((a, b), (b, a))
    )
    if (
        is_plain
        and is_equality
        and not is_alike
        and not any(values.is_a(own, Unusable, DictView) for own in operands)
        and not broadcasts
    ):
        return Known(function is operator.ne)
    is_nothing = not {*kinds}.isdisjoint([NoneType, NotImplementedType])
    if is_nothing and not (is_equality or any(map(values.is_pythons, operands))):
        stage.fault("None in place of a number")
    _refuse(stage, "an operator", next(v for v in operands if not values.is_number(v)))


def _fixed_sequence(stage: Stage, function: Callable[..., Any], a: Value, b: Value) -> Value | None:
    """The sum or the multiple of lists or tuples, if it has few and fixed parts."""
    kind = _base(values.type_of(a))
    if function not in (operator.add, operator.mul) or kind not in (list, tuple):
        return None
    left = iteration.fixed_items(stage, a)
    if function is operator.add:
        right = None if left is None else iteration.fixed_items(stage, b)
        return None if left is None or right is None else making.sequence(stage, left + right, kind)
    if left is None or not isinstance(b, Known):
        return None
    is_few = stage.decide(operator.le, b, Known(iteration.most_parts(stage)))
    return making.sequence(stage, left * stage.rely_on(b), kind) if is_few else None


def _in_dict(stage: Stage, table: Value, key: Value) -> Value:
    is_pythons = stage.plan.is_compact and values.is_a(key, Opaque) and isinstance(table, Known)
    if is_pythons and not stage.is_trusted:
        _refuse(stage, "an index", table)
    known = iteration.unpack(stage, table)

    def from_position(position: int) -> Value:
        if position == len(known):
            stage.fault("a missing key", KeyError)
        candidate = known[position]
        return flow.branch(
            stage,
            truth(stage, operate(stage, operator.eq, candidate, key)),
            lambda: (
                table[values.literal(candidate)]
                if isinstance(table, Struct)
                else stage.fold(operator.getitem, table, candidate)
            ),
            lambda: from_position(position + 1),
        )

    if isinstance(table, Struct) and values.is_literal(key) and key.value in table.fields:
        return table[key.value]
    return from_position(0)


def _sliced(stage: Stage, container: Value, key: Value) -> Value:
    if values.is_sequence(container) and isinstance(key, Known):
        return making.sequence(stage, container.items[stage.rely_on(key)], _base(container.kind))
    if lists.is_list(container):
        rows = lists.as_rows(stage, container)
        first, count, step = arrays.resolve_slice(stage, key, rows["count"])
        if values.is_literal(step, 1) and stage.origin not in stage.plan.written_origins:
            start = strided.add(stage, rows["start"], first)
            origins = rows.origins if stage.is_trusted else rows.origins | {stage.origin}
            return Struct(Rows, rows.fields | {"start": start, "count": count}, origins)
    if (kind := _base(values.type_of(container))) not in (list, tuple, range):
        _refuse(stage, "a slice", container)
    first, count, step = arrays.resolve_slice(stage, key, length(stage, container))
    if kind is range:
        at = iteration.items_of(stage, container).at
        gap = strided.add(stage, at(step), strided.multiply(stage, at(values.ZERO), Known(-1)))
        return values.struct(range, start=at(first), step=gap, count=count)
    return stage.call(Known(FORMS[kind, slice]), container, first, count, step)


def _base(kind: type) -> type:
    return next((base for base in (tuple, list, dict) if issubclass(kind, base)), kind)


def _require_built_in(stage: Stage, use: str, operands: Iterable[Value], *methods: str) -> None:
    """That none of their classes has its own code for these."""
    for operand in operands:
        for kind in values.types_of(operand):
            if not issubclass(kind, Table | Row) and classes.is_written_in_python(kind, *methods):
                _refuse(stage, use, operand)


def _special_methods(function: Callable[..., Any]) -> tuple[str, ...]:
    """All that Python may call for an operator, on either operand."""
    name = function.__name__.rstrip("_")
    if name in ("eq", "ne"):
        return "__eq__", "__ne__"
    return f"__{name}__", f"__{_mirror_of(name)}__"


def _refuse(stage: Stage, use: str, value: Value) -> NoReturn:
    stage.require_usable(value)
    if any(issubclass(kind, Request) for kind in values.types_of(value)):
        stage.refuse(FORGOTTEN_YIELD, is_final=True)
    stage.refuse(f"it uses {use} on {values.describe(value)}; use numbers, tuples and arrays")
