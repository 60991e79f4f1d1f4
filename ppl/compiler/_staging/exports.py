"""Hands values from compiled code to Python: the trace of a site, and the answers to questions."""

import dataclasses
import functools
from collections.abc import Callable

from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._row_layouts import Kept, Numbers, Parts, RowLayout
from ppl.compiler._staging import arrays, flow, held, iteration, strided
from ppl.compiler._staging.slots import constant
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import (
    Closure,
    Held,
    Known,
    OneOf,
    Opaque,
    Rows,
    Scalar,
    Series,
    Struct,
    Value,
    View,
)


def as_it_is(stage: Stage, value: Value) -> Value:
    """With what each held object in it holds now."""
    if not any(values.is_a(part, Held) for part in values.parts(value)):
        return value
    if isinstance(value, OneOf):
        return flow.switch(stage, value.position, value.options, functools.partial(as_it_is, stage))
    record = held.contents(stage, value)
    assert isinstance(record, Struct)
    return Struct(record.kind, {key: as_it_is(stage, own) for key, own in record.fields.items()})


def each_variant(
    stage: Stage, value: Value, use: Callable[[Value], Value | None], may_be_unbound: bool = False
) -> Value:
    """`use(value)`, once for each combination of the options inside it."""
    choice = next((part for part in values.parts(value) if isinstance(part, OneOf)), None)
    if choice is None:
        return (use(value) or values.NONE) if may_be_unbound else flow.split(stage, [value], use)
    return flow.switch(
        stage,
        choice.position,
        choice.options,
        lambda o: each_variant(stage, values.replaced(value, choice, o), use, may_be_unbound),
    )


def row_layout(stage: Stage, value: Value, leaves: list[Value]) -> RowLayout:
    """`leaves` gains the numbers and arrays that fill the cells."""
    if values.is_a(value, Series):
        value = arrays.as_operand(stage, value)
    if isinstance(value, Known) and not (values.is_number(value) or _is_numeric_array(value)):
        return constant(value)
    if values.is_number(value):
        leaves.append(value)
        return Numbers(values.kind_of(value))
    if values.is_a(value, Opaque):
        leaves.append(value["number"])
        return Kept(constant(stage.learned.objects), is_exported=False)
    view = strided.view_of(stage, value) if values.is_array(value) else None
    if view and all(isinstance(length, Known) for length in view.shape):
        leaves.append(view)
        return Numbers(view.kind, tuple(map(constant, view.shape)))
    stage.require_usable(value)
    if isinstance(value, Struct) and _is_plain(value.kind):
        return Parts(
            value.kind, {k: row_layout(stage, own, leaves) for k, own in value.fields.items()}
        )
    if values.is_a(value, *values.ITERATORS, Closure) or iteration.is_endless(value):
        stage.refuse(f"it keeps {values.describe(value)}; keep numbers, arrays, tuples and dicts")
    export = stage.fold(getattr, stage.learned.objects, Known("export"))
    leaves.append(stage.call_python(export, value, gives=int, is_remembered=False))
    return Kept(constant(stage.learned.objects), is_exported=True)


def _is_plain(kind: type) -> bool:
    is_native = kind.__module__.partition(".")[0] in ("builtins", "ppl")
    return not is_native or kind in (tuple, list, dict)


def width(stage: Stage, leaves: list[Value]) -> Value:
    total: Value = values.ZERO
    for leaf in leaves:
        total = strided.add(stage, total, strided.size(stage, leaf))
    return total


def write_cells(stage: Stage, address: ir.Var, first: int, leaves: list[Value]) -> None:
    def write(cell: Value, number: Value) -> Value:
        stage.emit(ir.Write(address, stage.atom(cell), stage.atom(number)))
        return strided.add(stage, cell, values.ONE)

    cell: Value = Known(first)
    for leaf in leaves:
        arrays.reduce(stage, write, cell, leaf)
        cell = strided.add(stage, cell, strided.size(stage, leaf))


def hash_of(stage: Stage, number: int, leaves: list[Value]) -> Value:
    def mixed(key: ir.Atom, x: ir.Atom) -> ir.Expr:
        return ops.BRANCH(key, ops.BITS_OF(x) if ir.kind_of(x) is float else x)

    key: Value = stage.compute(ops.BRANCH, 1, number)
    for leaf in leaves:
        key = arrays.reduce(stage, functools.partial(stage.compute, mixed), key, leaf)
    return key


def answered_array(stage: Stage, answer: Value, axes: int) -> View:
    def header(cell: int) -> Scalar:
        return stage.copy(stage.read(float, answer, cell), int)

    stage.check(stage.compute(ops.EQ, header(0), axes), "a value of another shape")
    shape = tuple(header(1 + axis) for axis in range(axes))
    return strided.floats_from(stage, strided.add(stage, answer, Known(8 * (1 + axes))), shape)


def without_addresses(stage: Stage, value: Value) -> Value:
    """With a copy of each part of the data that it picks in the run, which may then be dropped."""

    def moves(part: Value) -> bool:
        return isinstance(part, View) and part.storage is None and not stays_put(part)

    if not any(map(moves, values.parts(value))):
        return value
    return each_variant(stage, value, lambda one: copied(stage, one, moves), True)


def copied(stage: Stage, value: Value, is_wanted: Callable[[Value], bool]) -> Value:
    if values.is_a(value, Rows) and is_wanted(value):
        value = arrays.as_operand(stage, value)
    if isinstance(value, Struct):
        fields = {key: copied(stage, part, is_wanted) for key, part in value.fields.items()}
        return dataclasses.replace(value, fields=fields)
    if isinstance(value, Scalar) and is_wanted(value):
        return stage.copy(value)
    if not (isinstance(value, View) and is_wanted(value)):
        return value
    twin = strided.allocate(stage, value.kind, value.shape)
    assert twin.storage is not None
    strided.copy_elements(stage, twin, value)
    stage.sharing.sources[twin.storage].append(value)  # So that a write to it is still refused.
    return dataclasses.replace(twin, labels=value.labels)


def stays_put(view: View) -> bool:
    return all(isinstance(part, Known) for part in (view.start, *view.shape, *view.strides))


def _is_numeric_array(value: Known) -> bool:
    return values.is_array(value) and value.value.dtype.kind in "bif" and value.value.ndim > 0
