"""The Series in a model's data, and what is worked out from them: arrays, with `labels`.

This follows `modeling/_series.py`. Where that notes a difference from pandas as it happens, this
notes one that can happen.
"""

import dataclasses
import operator
from collections.abc import Callable, Container, Sequence
from types import MethodType
from typing import Any

import numpy as np

from ppl.compiler._forms import series_forms
from ppl.compiler._staging import flow, labelled, scalars, strided
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import ANY_LABELS, SOME_LABELS, Known, Struct, Value, View
from ppl.modeling import (
    CALLING_METHODS,
    CONTAINS,
    KEEPING_ROWS,
    PAIRED,
    SKIPPING_NAN,
    ColumnNames,
    DataFrame,
    Labels,
    Positions,
    Row,
    Series,
    by_position,
    pair_with_table,
)

_NAMES = {*CALLING_METHODS.values(), "astype", "copy", "dot", "to_numpy"}
METHODS = {getattr(Series, name): name for name in _NAMES}
# Years and the like get a table of positions, unless it would have more than this for each.
_SPARSEST = 1000


def with_labels(value: Value, labels: Known | None) -> Value:
    if not isinstance(value, View):
        return value
    return dataclasses.replace(value, labels=labels if len(value.shape) == 1 else None)


def is_iloc(value: Value) -> bool:
    return values.types_of(value) == {Positions}


def is_names(value: Value) -> bool:
    return values.types_of(value) == {ColumnNames}


def is_involved(stage: Stage, operands: Sequence[Value]) -> bool:
    options = [option for operand in operands for option in values.options_of(operand)]
    return any(strided.labels_of(stage, option) or _is_table(option) for option in options)


def attribute(stage: Stage, owner: Value, name: str, of_arrays: Container[str]) -> Value | None:
    """None if it is as for any array, or for anything that is known."""
    if not strided.labels_of(stage, owner):
        return None
    if name in _NAMES:
        return values.struct(MethodType, function=Known(getattr(Series, name)), owner=owner)
    if isinstance(owner, Known):
        return None
    if name in ("iloc", "iat"):
        return values.struct(Positions, owner=owner)
    if name == "values":
        return _plain(stage, owner)
    if name not in of_arrays and name not in ("T", "dtype", "ndim", "shape", "size"):
        stage.refuse(f"it reads `.{name}` of a Series that changes during the run")
    return None


def operate(
    stage: Stage, function: Any, operands: Sequence[Value], on_arrays: Callable[..., Value]
) -> Value:
    """An operator or a ufunc."""
    tables = [operand for operand in operands if _is_table(operand)]
    is_numpys = any(
        values.is_array(v) or all(issubclass(kind, np.generic) for kind in values.types_of(v))
        for v in operands
    )
    is_equality = function in (operator.eq, operator.ne)
    if tables and not (is_numpys or is_equality or isinstance(function, np.ufunc)):
        stage.refuse(f"it uses `{function.__name__}` on a table, as pandas does; use `.to_numpy()`")
    if any(_is_special(stage, operand) for operand in operands):
        stage.refuse(
            "it does arithmetic on a Series of one of pandas' own types; use `.to_numpy()`"
        )
    own = [labels for operand in operands if (labels := strided.labels_of(stage, operand))]
    known = [labels for labels in own if labels not in (SOME_LABELS, ANY_LABELS)]
    for labels in known[1:]:
        stage.fold(_pair, known[0], labels)
    is_product = function in (operator.matmul, np.matmul)
    if known and tables:
        is_by_rows = is_product and operands[0] is not tables[0]
        stage.fold(pair_with_table, known[0], tables[0], Known(is_by_rows))
    if own and any(map(labelled.is_labelled, operands)):
        stage.refuse("it does arithmetic on an argument and one of pandas' own objects")
    result = on_arrays(*(_plain(stage, operand) for operand in operands))
    if tables and is_product == (values.types_of(tables[0]) == {DataFrame}):
        own = [stage.fold(getattr, tables[0], Known("_labels"))]
        return _if_as_long(stage, result, stage.fold(len, tables[0]), own[0])
    if tables or is_product:
        return result
    first = next(operand for operand in operands if strided.labels_of(stage, operand))
    labels = SOME_LABELS if own[0] is ANY_LABELS and set(own) != {ANY_LABELS} else own[0]
    return _if_as_long(stage, result, strided.view_of(stage, first).shape[0], labels)


def call(stage: Stage, function: Known, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """Of a method of a Series, or a function of NumPy or SciPy."""
    if any(isinstance(value, values.OneOf) for value in args):
        return flow.split(stage, args, lambda *own: stage.call(function, *own, **kwargs))
    target, labels = function.value, strided.labels_of(stage, args[0])
    if isinstance(target, np.ufunc):
        return operate(stage, target, args, lambda *plain: stage.call(function, *plain, **kwargs))
    plain = [_plain(stage, value) for value in args]
    name = METHODS.get(target) or CALLING_METHODS.get(target)
    if not name or not labels:
        return stage.call(function, *plain, **kwargs)
    if name == "dot":
        return operate(stage, np.matmul, args, lambda *own: stage.call(Known(np.dot), *own))
    if name == "to_numpy":
        return stage.call(
            Known(np.array if kwargs.pop("copy", None) else np.asarray), *plain, **kwargs
        )
    if target in METHODS and name in ("std", "var") and "ddof" not in kwargs:
        if labels is ANY_LABELS:
            stage.refuse(f"it calls `.{name}` of what may be an array or a Series; give it `ddof`")
        kwargs = kwargs | {"ddof": values.ONE}
    if name in SKIPPING_NAN and strided.view_of(stage, args[0]).kind is float:
        if name in series_forms.SUMMARIES and len(args) == 1 and kwargs.keys() <= {"ddof"}:
            return stage.call(Known(series_forms.SUMMARIES[name]), *plain, **kwargs)
        is_complete = stage.call(Known(series_forms.is_complete), plain[0])
        stage.check(is_complete, "a NaN that pandas skips")
    result = stage.call(Known(getattr(np, name)), *plain, **kwargs)
    return with_labels(result, labels) if name in (*KEEPING_ROWS, "astype", "copy") else result


def subscript(stage: Stage, owner: Value, key: Value, of_array: Callable[..., Value]) -> Value:
    """Of a Series, or of its `iloc`."""
    is_by_position = is_iloc(owner)
    if is_by_position:
        owner = (
            owner["owner"]
            if isinstance(owner, Struct)
            else stage.fold(getattr, owner, Known("owner"))
        )
    labels, types = strided.labels_of(stage, owner), values.types_of(key)
    assert labels is not None
    is_known = labels not in (SOME_LABELS, ANY_LABELS)
    if types != {slice} and not is_by_position and is_known:
        key = _position(stage, labels, key, owner)
    if isinstance(owner, Known) and owner.value.dtype.kind in "mM" and types <= {int, np.int64}:
        return of_array(stage, stage.fold(list, owner), key)
    result = of_array(stage, _plain(stage, owner), key)
    if not isinstance(result, View) or types == {tuple}:
        return result
    if is_known and isinstance(key, Known):
        return with_labels(result, stage.fold(Labels.part, labels, key))
    return with_labels(result, ANY_LABELS if labels is ANY_LABELS else SOME_LABELS)


def written_at(stage: Stage, owner: Value, key: Value) -> Value:
    """The position that an assignment to an array goes to."""
    if (labels := strided.labels_of(stage, owner)) is None or values.types_of(key) == {slice}:
        return key
    return key if labels in (SOME_LABELS, ANY_LABELS) else _position(stage, labels, key, owner)


def searched(stage: Stage, owner: Value, labels: Known) -> Value:
    """What `in` looks through."""
    if labels not in (SOME_LABELS, ANY_LABELS):
        stage.fold(Labels.note, labels, Known(CONTAINS))
    return _plain(stage, owner)


def _position(stage: Stage, labels: Known, key: Value, owner: Value) -> Value:
    """A subscript that is no position may be a label."""
    if isinstance(key, Known) and not stage.decide(_is_numeric, key):
        if not stage.decide(lambda own, k: type(k) is str and k in own.positions, labels, key):
            stage.refuse("it looks up a label that pandas must find; use `.iloc`")
        return stage.fold(lambda own, label: own.positions[label], labels, key)
    if values.is_array(key) and strided.view_of(stage, key).kind is bool:
        if (other := strided.labels_of(stage, key)) not in (None, SOME_LABELS, ANY_LABELS):
            stage.fold(_pair, labels, other or labels)
        return key
    name = stage.fold(getattr, owner, Known("name")) if isinstance(owner, Known) else values.NONE
    stage.fold(_note_clash, labels, name, key if isinstance(key, Known) else values.NONE)
    if not values.types_of(key) <= {int, np.int64} or not stage.decide(_has_far_labels, labels):
        return key
    table = stage.fold(_positions_of_labels, labels)
    return stage.call(Known(series_forms.far_position), key, *stage.known_items(table))


def _plain(stage: Stage, value: Value) -> Value:
    if isinstance(value, View):
        return dataclasses.replace(value, labels=None)
    if not isinstance(value, Known) or type(value.value) not in (Series, DataFrame, Row):
        return value
    return dataclasses.replace(stage.fold(np.asarray, value), origins=value.origins)


def _if_as_long(stage: Stage, result: Value, length: Value, labels: Known) -> Value:
    if not isinstance(result, View) or len(result.shape) != 1:
        return result
    if result.shape[0] is length:
        return with_labels(result, labels)
    if isinstance(length, Known) and isinstance(result.shape[0], Known):
        is_as_long = stage.decide(operator.eq, length, result.shape[0])
        return with_labels(result, labels if is_as_long else None)
    is_as_long = scalars.binary(stage, operator.eq, length, result.shape[0])
    stage.check(is_as_long, "a Series of one row that is repeated")
    return with_labels(result, labels)


def _is_table(value: Value) -> bool:
    return isinstance(value, Known) and type(value.value) in (DataFrame, Row)


def _is_special(stage: Stage, value: Value) -> bool:
    is_series = isinstance(value, Known) and type(value.value) is Series
    return is_series and not stage.decide(Series._is_plain, value)


def _is_numeric(key: Any) -> bool:
    return key is None or key is ... or type(key) is tuple or np.asarray(key).dtype.kind in "biu"


def _pair(first: Labels, second: Labels) -> None:
    if len(first.index) == len(second.index) and not first.matches(second):
        first.note(PAIRED)


def _note_clash(labels: Labels, name: Any, key: Any) -> None:
    keys = labels.clashes if key is None else labels.clashes.intersection(np.ravel(key).tolist())
    if keys:
        labels.note(by_position(name, None if key is None else min(keys)))


def _has_far_labels(labels: Labels) -> bool:
    if labels.numbers is None or labels.counts_from_0 or labels.clashes:
        return False
    index = labels.index
    is_simple = len(index) and index.dtype.kind == "i" and index.is_unique
    return bool(is_simple and index.max() - index.min() < _SPARSEST * len(index))


def _positions_of_labels(labels: Labels) -> tuple[int, int, Any]:
    """The number of rows, the least label, and the position of each from there on."""
    numbers = np.asarray(labels.numbers, np.int64)
    positions = np.full(np.ptp(numbers) + 1, len(numbers))
    positions[numbers - numbers.min()] = np.arange(len(numbers))
    return len(numbers), int(numbers.min()), positions
