"""Python's operators, truth and subscripts, on any stand-in."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np

from ppl.compiler._ir import ops
from ppl.compiler._staging import (
    arrays,
    classes,
    flow,
    gathering,
    iteration,
    labelled,
    lists,
    scalars,
    series,
    strided,
    values,
)
from ppl.compiler._staging.folding import as_known, fold_call
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.values import Known, Rows, Series, Struct, Unusable, Value, View
from ppl.modeling import Request, Row, Table
from ppl.tasks import attribute

FORGOTTEN_YIELD = "a sample, observe, factor or record does nothing unless it is yielded at once"
_ORDER = "lt", "le", "gt", "ge"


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
    _require_built_in(stage, "a test", [value], "__bool__")
    if values.is_sequence(value) or values.is_a(value, dict, Rows, range):
        return truth(stage, iteration.items_of(stage, value).count or values.TRUE)
    assert isinstance(value, Struct)
    if values.is_a(value, Unusable, Series) or any(
        hasattr(value.kind, n) for n in ("__bool__", "__len__")
    ):
        _refuse(stage, "a test", value)
    return values.TRUE


def negate(stage: Stage, value: Value) -> Value:
    test = truth(stage, value)
    return (
        stage.fold(operator.not_, test) if isinstance(test, Known) else stage.compute(ops.NOT, test)
    )


@flow.per_option
def operate(stage: Stage, function: Callable[..., Any], *operands: Value, origin: object) -> Value:
    """An arithmetic operator or a comparison."""
    if all(map(values.is_number, operands)):
        return _on_numbers(stage, function, *operands)
    if (folded := fold_call(stage, Known(function), list(operands), {}, origin)) is not None:
        # A test on strings and the like picks which code to translate.
        is_test = type(folded.value) is bool
        return Known(stage.rely_on(folded)) if is_test else own(stage, folded)
    if series.is_involved(stage, operands):
        on_arrays = functools.partial(operate, stage, function, origin=origin)
        return series.operate(stage, function, operands, on_arrays)
    if any(map(labelled.is_labelled, operands)):
        on_arrays = functools.partial(operate, stage, function, origin=origin)
        return labelled.operate(stage, function, list(operands), on_arrays)
    _require_built_in(stage, "an operator", operands, *_special_methods(function))
    if function is operator.matmul:
        return stage.call(Known(np.matmul), *operands)
    if any(map(values.is_array, operands)):
        return arrays.each(
            stage,
            lambda *items: _on_numbers(
                stage, function, *(scalars.as_numpy(stage, i) for i in items)
            ),
            *operands,
        )
    return _on_objects(stage, function, *operands)


def own(stage: Stage, known: Known) -> Value:
    """An array that the model writes to is copied for each particle."""
    if known.origins.isdisjoint(stage.plan.written_origins):
        return known
    return series.with_labels(arrays.copy(stage, known), strided.labels_of(stage, known))


@flow.per_option
def is_identical(stage: Stage, a: Value, b: Value) -> Value:
    if (
        isinstance(a, Known)
        and isinstance(b, Known)
        and not (values.is_array(a) and values.is_array(b))
    ):
        return Known(stage.decide(operator.is_, a, b))
    if values.types_of(a).isdisjoint(values.types_of(b)):
        return values.FALSE
    if values.types_of(a) == values.types_of(b) == {bool}:
        return scalars.binary(stage, operator.eq, a, b)
    stage.refuse("it compares values with `is`; use `==`")


@flow.per_option
def contains(stage: Stage, container: Value, item: Value, origin: object) -> Value:
    if folded := fold_call(stage, Known(operator.contains), [container, item], {}, origin):
        return folded if values.is_number(item) else Known(stage.rely_on(folded))
    if labels := strided.labels_of(stage, container):
        container = series.searched(stage, container, labels)
    _require_built_in(stage, "`in`", [container], "__contains__", "__iter__")
    (kind,) = values.types_of(container) if not values.is_number(container) else (int,)
    if not issubclass(
        kind, tuple | list | dict | set | frozenset | range | np.ndarray | Table | int
    ):
        _refuse(stage, "`in`", container)
    return stage.call(Known(_contains), container, item)


@flow.per_option
def subscript(stage: Stage, container: Value, key: Value, origin: object) -> Value:
    key = as_known(stage, key) or key
    if isinstance(container, Known) and isinstance(key, Known):
        if not stage.is_trusted and _is_users_method(container, "__getitem__"):
            _refuse(stage, "an index", container)
        folded = fold_call(stage, Known(operator.getitem), [container, key], {}, origin)
        if folded is not None:
            return own(stage, folded)
    if strided.labels_of(stage, container) or series.is_iloc(container):
        return series.subscript(stage, container, key, functools.partial(subscript, origin=origin))
    if series.is_names(container):
        container = stage.fold(list, container)
    if labelled.is_series(container) or values.is_a(container, Series):
        return labelled.subscript(stage, container, key)
    if values.is_array(container) and not values.is_array_of_objects(container):
        return gathering.read(stage, strided.view_of(stage, container), key)
    _require_built_in(stage, "an index", [container], "__getitem__")
    if dict in map(_base, values.types_of(container)):
        return _in_dict(stage, container, key)
    if values.types_of(key) == {slice}:
        return _sliced(stage, container, key)
    if not (
        values.is_sequence(container) or lists.is_list(container) or values.is_array(container)
    ):
        if values.is_number(container) or values.is_none(container):
            stage.fault("an index into what has no items")
        if values.types_of(container) != {range}:
            _refuse(stage, "an index that changes during the run", container)
    items = iteration.items_of(stage, container)
    if items.count is None:
        stage.fault("an index into an iterator")
    if values.is_sequence(container) and isinstance(key, Known) and key.entry is not None:
        key = stage.copy(key)  # Any index then suits this program.
    return items.at(arrays.position_in(stage, key, items.count))


def _on_numbers(stage: Stage, function: Callable[..., Any], *operands: Value) -> Value:
    if len(operands) == 1:
        return scalars.unary(stage, function, *operands)
    if function not in scalars.BINARY:
        stage.fault("an operation that its operands do not have")
    return scalars.binary(stage, function, *operands)


def _on_objects(stage: Stage, function: Callable[..., Any], *operands: Value) -> Value:
    a, b = operands[0], operands[-1]
    kinds = [{_base(kind) for kind in values.types_of(operand)} for operand in operands]
    is_equality = function in (operator.eq, operator.ne)
    if kinds in ([{tuple}] * 2, [{list}] * 2) and (is_equality or function is operator.add):
        left, right = iteration.unpack(stage, a), iteration.unpack(stage, b)
        if not is_equality:
            return values.sequence([*left, *right], *kinds[0])
        same = values.FALSE if len(left) != len(right) else stage.call(Known(_equal), a, b)
        return same if function is operator.eq else negate(stage, same)
    is_count = values.is_number(b) and values.kind_of(b) is int
    if function is operator.mul and values.is_sequence(a) and isinstance(b, Known) and is_count:
        if stage.rely_on(b) > lists.MOST_UNROLLED:
            stage.refuse(f"it repeats items over {lists.MOST_UNROLLED} times; use `np.full`")
        return values.sequence(a.items * b.value, *kinds[0])
    is_plain = all(
        values.is_number(v)
        or values.is_none(v)
        or values.types_of(v) == {str}
        or values.is_sequence(v)
        for v in operands
    )
    # NumPy compares a number with each item of a list.
    broadcasts = any(values.is_number(v) and values.is_sequence(w) for v, w in ((a, b), (b, a)))
    if (
        is_plain
        and is_equality
        and values.types_of(a).isdisjoint(values.types_of(b))
        and not broadcasts
    ):
        return Known(function is operator.ne)
    if any(map(values.is_none, operands)):
        stage.fault("None in place of a number")
    _refuse(stage, "an operator", next(v for v in operands if not values.is_number(v)))


def _in_dict(stage: Stage, table: Value, key: Value) -> Value:
    keys = iteration.unpack(stage, table)

    def from_position(position: int) -> Value:
        if position == len(keys):
            stage.fault("a missing key")
        candidate = keys[position]
        return flow.branch(
            stage,
            truth(stage, operate(stage, operator.eq, candidate, key, origin=None)),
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
        return values.sequence(container.items[stage.rely_on(key)], _base(container.kind))
    if lists.is_list(container):
        rows = lists.as_rows(stage, container)
        first, count, step = arrays.resolve_slice(stage, key, rows["count"])
        if values.is_literal(step, 1):
            start = strided.add(stage, rows["start"], first)
            return Struct(Rows, rows.fields | {"start": start, "count": count})
    stage.refuse("it takes a changing slice of a list or a tuple; use an array")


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
    return (
        (f"__{name}__", f"__r{name}__") if name not in _ORDER else tuple(f"__{n}__" for n in _ORDER)
    )


def _is_users_method(owner: Known, name: str) -> bool:
    module = getattr(attribute(type(owner.value), name), "__module__", None)
    return module is not None and not module.startswith(("ppl.", "pandas", "numpy", "collections"))


def _refuse(stage: Stage, use: str, value: Value) -> NoReturn:
    stage.require_usable(value)
    if any(issubclass(kind, Request) for kind in values.types_of(value)):
        stage.refuse(FORGOTTEN_YIELD)
    stage.refuse(f"it uses {use} on {values.describe(value)}; use numbers, tuples and arrays")


def _contains(container: Any, item: Any) -> bool:
    for candidate in container:  # noqa: SIM110 (translated, not called)
        if candidate == item:
            return True
    return False


def _equal(a: Any, b: Any) -> bool:
    for left, right in zip(a, b):  # noqa: B905, SIM110 (translated, not called)
        if left != right:
            return False
    return True
