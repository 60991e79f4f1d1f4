"""Hands values from compiled code to Python: the trace of a site, and questions about data."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from ppl.compiler import _abi as abi
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._row_layouts import AddressedArray, Constant, Numbers, Parts, Question, RowLayout
from ppl.compiler._staging import arrays, flow, strided, values
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.values import (
    Known,
    Marker,
    OneOf,
    Rows,
    Scalar,
    Series,
    Struct,
    Value,
    View,
)


def constant(known: Value) -> Constant:
    assert isinstance(known, Known)
    return Constant(known.entry, known.value if known.entry is None else None)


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
        lambda o: each_variant(stage, _replaced(value, choice, o), use, may_be_unbound),
    )


def row_layout(
    stage: Stage, value: Value, leaves: list[Value], by_address: bool = False
) -> RowLayout:
    """`leaves` gains the numbers and arrays that fill the cells."""
    if values.is_a(value, Rows, Series):
        value = arrays.as_operand(stage, value)
    if isinstance(value, Known) and (
        by_address or not (values.is_number(value) or _is_numeric_array(value))
    ):
        return constant(value)
    if values.is_number(value):
        leaves.append(value)
        return Numbers(values.kind_of(value))
    if values.is_array(value):
        view = strided.view_of(stage, value)
        if by_address and view.storage is None:
            leaves += [view.start, *view.shape, *view.strides]
            return AddressedArray(view.kind, len(view.shape))
        if not all(isinstance(length, Known) for length in view.shape):
            stage.refuse(
                "it keeps an array whose length changes during the run; give it a fixed one"
            )
        leaves.append(view)
        return Numbers(view.kind, tuple(map(constant, view.shape)))
    assert isinstance(value, Struct)
    stage.require_usable(value)
    is_native = value.kind.__module__.partition(".")[0] in ("builtins", "ppl")
    if issubclass(value.kind, Marker) or (is_native and value.kind not in (tuple, list, dict)):
        stage.refuse(f"it keeps {values.describe(value)}; keep numbers, arrays, tuples and dicts")
    fields = {
        key: row_layout(stage, part, leaves, by_address) for key, part in value.fields.items()
    }
    return Parts(value.kind, fields)


def width(stage: Stage, leaves: list[Value]) -> Value:
    total: Value = values.ZERO
    for leaf in leaves:
        total = strided.add(stage, total, strided.size(stage, leaf))
    return total


def write_cells(stage: Stage, address: ir.Var | ir.Area, first: int, leaves: list[Value]) -> None:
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


def ask(stage: Stage, function: Callable[..., Any], *arguments: Value) -> Value:
    """The address of Python's answer, or `abi.NOTHING`. Python is asked once for each question."""

    def one(given: Value) -> Value:
        leaves, number = list[Value](), len(stage.questions)
        stage.questions.append(
            Question(function, row_layout(stage, given, leaves, by_address=True))
        )
        stage.sharing.asked.update(
            {v.storage: stage.location for v in leaves if isinstance(v, View) and v.storage}
        )
        key = hash_of(stage, number, leaves)
        answer = stage.compute(ops.FIND, stage.read(int, ir.Area.control, abi.ANSWERS), key)
        unasked = ir.If(stage.compute(ops.EQ, answer, abi.UNASKED).var)
        with stage.into(unasked.then):
            write_cells(stage, ir.Area.control, abi.QUESTION, [key, Known(number), *leaves])
            stage.emit(ir.Return(abi.ASKING))
        stage.emit(unasked)
        stage.check(stage.compute(ops.NE, answer, abi.FAILED), "an error in Python")
        return answer

    return each_variant(stage, values.sequence(arguments), one)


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


def _replaced(value: Value, old: Value, new: Value) -> Value:
    if value is old or not isinstance(value, Struct):
        return new if value is old else value
    fields = {key: _replaced(part, old, new) for key, part in value.fields.items()}
    return dataclasses.replace(value, fields=fields)
