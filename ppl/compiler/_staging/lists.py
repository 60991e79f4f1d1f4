"""Tuples and lists: those with fixed parts, and lists of data that are indexed during the run."""

import dataclasses
import itertools
import math
import operator
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.compiler._heap.objects import Objects, is_value
from ppl.compiler._ir import ops
from ppl.compiler._staging import exactness, flow, strided
from ppl.compiler._staging.precomputation import is_fixed
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import classes, values
from ppl.compiler._standins.values import Known, Opaque, Rows, Scalar, Struct, Unusable, Value, View
from ppl.modeling import Frozen, FrozenDict, FrozenList, Row, Series, Table, attributes_of

# Each turn of an unrolled loop, and each option of a choice, is code of its own.
MOST_UNROLLED = 64


def is_list(value: Value) -> bool:
    return values.is_a(value, Rows) or (
        isinstance(value, Known) and classes.acts_as(type(value.value), list, tuple)
    )


def as_rows(stage: Stage, value: Value) -> Struct:
    if isinstance(value, Struct):
        return value
    assert isinstance(value, Known)
    kind = Known(list if isinstance(value.value, list) else tuple)
    rows = values.struct(
        Rows, items=value, start=values.ZERO, count=stage.fold(len, value), kind=kind
    )
    return Struct(Rows, rows.fields, value.origins)


def item(stage: Stage, rows: Struct, index: Value) -> Value:
    """The index is in range."""
    return flow.split(
        stage,
        [rows["items"]],
        lambda items: _pick(
            stage, items, strided.advanced(stage, rows["start"], index, values.ONE, rows["count"])
        ),
    )


def as_view(stage: Stage, rows: Struct, is_observed: bool = False) -> Value:
    def window(items: Value) -> View:
        whole = strided.view_of(stage, stage.fold(_rectangle, items, Known(is_observed)))
        return _window(stage, whole, rows["start"], rows["count"])

    return flow.split(stage, [rows["items"]], window)


def is_mixed(stage: Stage, value: Value) -> bool:
    """Whether a loop over this list is better unrolled, as over names or over distributions."""
    if not (isinstance(value, Known) and is_list(value)):
        return False
    mixed: bool = stage.decide(_is_mixed, value, Known(stage.plan.is_compact))
    stage.may_shrink |= mixed and not stage.decide(_is_mixed, value, values.TRUE)
    return mixed


def _pick(stage: Stage, items: Value, index: Value) -> Value:
    """`items[index]`, from tables that Python makes of all the items."""
    if isinstance(index, Known):
        return stage.fold(operator.getitem, items, index)
    match stage.decide(_structure, items):
        case ("numbers", types, largest):
            table = stage.fold(_numbers, items, Known(values.widest(types)))
            return Scalar(_look_up(stage, table, index).var, types, largest)
        case ("gaps",):
            position = _look_up(stage, stage.fold(_positions_of_present, items), index)
            return flow.branch(
                stage,
                stage.compute(ops.GE, position, 0),
                lambda: _pick(stage, stage.fold(_present, items), position),
            )
        case ("fields", kind, keys, _):
            columns = {key: stage.fold(_column, items, Known(key)) for key in keys}
            fields = {key: _pick(stage, column, index) for key, column in columns.items()}
            return Struct(kind, fields, values.origins_of(items))
        case ("lists", kind):
            start, count = _extent(stage, items, index)
            flat = stage.fold(_flattened, items)
            fields = {"items": flat, "start": start, "count": count, "kind": Known(kind)}
            return Struct(Rows, fields, values.origins_of(items))
        case ("arrays", are_series):
            whole = strided.view_of(stage, stage.fold(np.concatenate, items))
            window = _window(stage, whole, *_extent(stage, items, index))
            labels = values.unknown_labels(are_series)
            return dataclasses.replace(window, origins=values.origins_of(items), labels=labels)
        case ("empty",):
            stage.fault("an index out of range")
    distinct = stage.fold(_distinct, items)
    stage.may_shrink |= (are_values := stage.decide(_are_values, distinct))
    if stage.plan.is_compact and are_values:
        return _pick_from_many(stage, items, index)
    if (count := stage.decide(_count_if_few, distinct)) is None:
        return _pick_from_many(stage, items, index)
    return flow.switch(
        stage,
        _look_up(stage, stage.fold(_codes, items), index),
        range(count),
        lambda code: stage.fold(operator.getitem, distinct, Known(code)),
    )


def _pick_from_many(stage: Stage, items: Value, index: Value) -> Value:
    """Python keeps them, and there is code for each class."""
    if len(kinds := stage.decide(_classes, items)) == 1:
        numbers = stage.fold(Objects.numbers_of_constants, stage.learned.objects, items)
        return values.typed(
            Opaque, kinds[0], number=stage.copy(_look_up(stage, numbers, index), int)
        )
    if len(kinds) > MOST_UNROLLED:
        reason = f"it picks from objects of over {MOST_UNROLLED} classes; number them"
        return values.struct(Unusable, reason=Known(reason))
    codes, positions = stage.known_items(stage.fold(_by_class, items))
    position = _look_up(stage, positions, index)
    return flow.switch(
        stage,
        _look_up(stage, codes, index),
        kinds,
        lambda kind: _pick(stage, stage.fold(_of_class, items, Known(kind)), position),
    )


def _are_values(items: Sequence[Any]) -> bool:
    """Strings, dates, the rows of a table and the like, which have no code to inline."""
    homes = {type(item).__module__.partition(".")[0] for item in items if not is_value(item)}
    return homes <= {"numpy", "pandas"} or all(isinstance(item, Row | Table) for item in items)


def _count_if_few(items: Sequence[Any]) -> int | None:
    return len(items) if len(items) <= MOST_UNROLLED else None


def _classes(items: Sequence[Any]) -> tuple[type, ...]:
    return tuple(dict.fromkeys(item.__class__ for item in items))


def _of_class(items: Sequence[Any], kind: type) -> list[Any]:
    return [item for item in items if item.__class__ is kind]


def _by_class(items: Sequence[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For each item, the number of its class, and its position among those of that class."""
    counters = {kind: (code, itertools.count()) for code, kind in enumerate(_classes(items))}
    pairs = [(own[0], next(own[1])) for own in (counters[item.__class__] for item in items)]
    return np.array(pairs)[:, 0], np.array(pairs)[:, 1]


def _window(stage: Stage, data: View, first: Value, count: Value) -> View:
    """`data[first : first + count]`."""
    start = strided.add(stage, data.start, strided.multiply(stage, first, data.strides[0]))
    return View(data.kind, None, start, (count, *data.shape[1:]), data.strides)


def _look_up(stage: Stage, table: Value, index: Value) -> Scalar:
    return strided.load(stage, strided.view_of(stage, table), [index])


def _extent(stage: Stage, items: Value, index: Value) -> tuple[Value, Value]:
    """Where an item starts among all their elements, and its length."""
    if stage.decide(lambda parts: len(set(map(len, parts))) == 1, items):
        count = stage.fold(len, stage.fold(operator.getitem, items, values.ZERO))
        return strided.multiply(stage, index, count), count
    starts = stage.fold(_starts, items)
    start, end = (
        _look_up(stage, starts, i) for i in (index, strided.add(stage, index, values.ONE))
    )
    return start, stage.compute(ops.SUB, end, start)


def _structure(items: Sequence[Any]) -> tuple[Any, ...]:
    types = set(map(type, items))
    if not types:
        return ("empty",)
    if types <= values.KINDS.keys():
        if not values.is_mixed(types):
            return "numbers", frozenset(types), math.inf
        largest = max(abs(int(item)) for item in items if not isinstance(item, float))
        return (
            ("numbers", frozenset(types), exactness.rounded_up(largest))
            if largest <= exactness.LIMIT
            else ("mixed",)
        )
    if type(None) in types and len(types) > 1:
        return ("gaps",)
    first = items[0]
    if types <= values.ARRAYS:
        alike = len({(array.dtype, array.shape[1:], array.ndim > 0) for array in items}) == 1
        is_numeric = alike and first.ndim and first.dtype.type in values.KINDS
        return ("arrays", frozenset(kind is Series for kind in types)) if is_numeric else ("mixed",)
    keys = _keys(first) if len(types) == 1 else ()
    outline: Any = len if isinstance(first, tuple) else _keys
    if keys and len(set(map(outline, items))) == 1:
        kind = dict if isinstance(first, dict) else first.__class__
        return "fields", kind, keys, classes.outline(kind)
    if types <= {list, FrozenList} and len(first) <= MOST_UNROLLED:
        # Rows such as `[3, 0.5]`, each of whose columns has a type of its own.
        patterns = {tuple(map(type, row)) for row in items}
        if len(patterns) == 1 and len(set(*patterns)) > 1:
            return "fields", list, tuple(range(len(first))), ()
    if types <= {list, FrozenList} or types == {tuple}:
        return "lists", tuple if tuple in types else list
    return ("mixed",)


def _is_mixed(items: Sequence[Any], is_compact: bool) -> bool:
    if (structure := _structure(items)) == ("mixed",):
        return not (is_compact and _are_values(items))
    keys = structure[2] if structure[0] == "fields" else ()
    return any(_is_mixed(_column(items, key), is_compact) for key in keys)


def _keys(item: Any) -> tuple[Any, ...]:
    """The parts of a short tuple, a dict, or a record of data."""
    if classes.acts_as(type(item), tuple):
        return tuple(range(len(item))) if len(item) <= MOST_UNROLLED else ()
    if type(item) in (dict, FrozenDict):
        return tuple(item) if len(item) <= MOST_UNROLLED else ()
    is_record = isinstance(item, Frozen) and not isinstance(item, list | set | Table | Row)
    is_users = item.__class__ is SimpleNamespace or not is_fixed(item.__class__)
    is_plain = not classes.is_written_in_python(item.__class__, "__getattribute__")
    return tuple(attributes_of(item)) if is_record and is_users and is_plain else ()


def _column(items: Sequence[Any], key: Any) -> list[Any]:
    read: Any = operator.getitem if isinstance(items[0], tuple | list | dict) else getattr
    return [read(item, key) for item in items]


def _numbers(items: Sequence[Any], kind: type) -> NDArray[Any]:
    return np.array(items, kind)


def _rectangle(items: Sequence[Any], is_observed: bool) -> NDArray[Any]:
    """In an observed value, None becomes NaN."""
    array = np.array(items)
    if array.dtype == object and not is_observed:
        raise TypeError
    return array.astype(float) if array.dtype == object else array


def _present(items: Sequence[Any]) -> list[Any]:
    return [item for item in items if item is not None]


def _positions_of_present(items: Sequence[Any]) -> NDArray[np.int64]:
    is_present = np.array([item is not None for item in items])
    return np.where(is_present, np.cumsum(is_present) - 1, -1)


def _flattened(items: Sequence[Any]) -> list[Any]:
    return list(itertools.chain.from_iterable(items))


def _starts(items: Sequence[Any]) -> NDArray[np.int64]:
    return np.cumsum([0, *map(len, items)])


def _identity(item: Any) -> Any:
    return item if type(item) is str else id(item)


def _distinct(items: Sequence[Any]) -> list[Any]:
    return list({_identity(item): item for item in items}.values())


def _codes(items: Sequence[Any]) -> NDArray[np.int64]:
    codes: dict[Any, int] = {}
    return np.array([codes.setdefault(_identity(item), len(codes)) for item in items])
