"""NumPy's indexing and broadcasting, as loops over elements."""

import collections
import dataclasses
import operator
from collections.abc import Callable, Sequence

import numpy as np

from ppl.compiler import _arena as arena
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._staging import cells, exactness, flow, heap, held, lists, scalars, strided
from ppl.compiler._staging.sharing import NOT_ITS_OWN
from ppl.compiler._staging.stage import ANY_ARRAY, Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Held, Known, Series, Struct, Value, View

MISMATCH = "arrays whose shapes do not match"
_READ_ONLY = "a write to an array that shares its memory with a copy, or has no fixed `dtype`"


@flow.per_option
def as_operand(stage: Stage, value: Value) -> Value:
    """A number or a view, as `np.asarray` would give."""
    if values.is_array(value):
        view = strided.view_of(stage, value)
        return view if view.shape else strided.load(stage, view, [])
    if lists.is_list(value):
        return lists.as_view(stage, lists.as_rows(stage, value))
    if values.is_sequence(value):
        return flow.split(
            stage,
            [as_operand(stage, item) for item in value.items],
            lambda *p: _stack(stage, p),
        )
    if values.is_a(value, Held):
        return as_operand(stage, held.contents(stage, value))
    if values.is_ref_to(value, list, tuple, collections.deque):
        return _from_heap(stage, value)
    if values.is_a(value, range) and "count" in value.fields:
        stop = strided.add(
            stage, value["start"], strided.multiply(stage, value["step"], value["count"])
        )
        return stage.call(Known(np.arange), value["start"], stop, value["step"])
    if values.is_pythons(value) and not issubclass(values.type_of(value), str):
        array = stage.call_python(Known(np.asarray), value)
        return flow.split(
            stage, [array], lambda v: v if isinstance(v, View) else scalars.number(stage, v)
        )
    if values.is_a(value, Series):
        return value["values"]
    if isinstance(value, Known) and _converts(value.value):
        return as_operand(stage, stage.fold(np.asarray, value))
    return scalars.number(stage, value)


def each(stage: Stage, function: Callable[..., Value], *given: Value) -> Value:
    """`function` of each element of the broadcast values. If it gives tuples, a tuple of arrays."""

    def apply(*operands: Value) -> Value:
        shape = broadcast(stage, operands)
        if not shape:
            return function(*operands)
        stage.emit(allocations := ir.Block())
        results: list[Value] = []

        def one(indices: Sequence[Value], _: Value) -> None:
            value = function(*(_element(stage, operand, indices) for operand in operands))
            items = [
                scalars.number(stage, v)
                for v in (value.items if values.is_sequence(value) else [value])
            ]
            allocations.body.clear()
            with stage.into(allocations.body):
                views = [strided.allocate(stage, values.kind_of(item), shape) for item in items]
                for view, item in zip(views, items, strict=True):
                    note_if_vague(stage, view, [item])
            for view, item in zip(views, items, strict=True):
                strided.store(stage, view, indices, item)
                if views[0].storage in stage.sharing.vague:
                    exactness.require_exact(stage, item)
            results.append(values.sequence(views) if values.is_sequence(value) else views[0])

        visit(stage, shape, one)
        return results[-1] if results else strided.allocate(stage, float, shape)

    return flow.split(stage, [as_operand(stage, value) for value in given], apply)


def copy(stage: Stage, value: Value) -> Value:
    return each(stage, lambda element: element, value)


def reduce(stage: Stage, step: Callable[..., Value], start: Value, *values: Value) -> Value:
    """`start = step(start, *elements)` over the broadcast values. It makes no array."""

    def apply(*operands: Value) -> Value:
        return visit(
            stage,
            broadcast(stage, operands),
            lambda indices, so_far: step(so_far, *(_element(stage, o, indices) for o in operands)),
            start,
        )

    return flow.split(stage, [as_operand(stage, value) for value in values], apply)


def index(stage: Stage, view: View, key: Value) -> View:
    """`view[key]`, for integers, slices and None."""
    keys = key.items if values.is_a(key, tuple) else [key]
    if sum(not values.is_none(part) for part in keys) > len(view.shape):
        stage.fault("too many indices")
    axes = list(zip(view.shape, view.strides, strict=True))
    start, kept = view.start, list[tuple[Value, Value]]()
    for part in keys:
        if values.is_none(part):
            kept.append((values.ONE, values.ZERO))
            continue
        length, stride = axes.pop(0)
        if values.types_of(part) == {slice}:
            first, count, step = resolve_slice(stage, part, length)
            kept.append((count, strided.multiply(stage, stride, step)))
        else:
            if not values.types_of(part).isdisjoint((bool, np.bool_)):
                stage.refuse("it indexes an array with a bool; use `int`, `np.where` or a loop")
            first = position_in(stage, part, length)
        start = strided.advanced(stage, start, first, stride, length)
    kept += axes
    shape, strides = (tuple(axis[i] for axis in kept) for i in (0, 1))
    return dataclasses.replace(view, start=start, shape=shape, strides=strides)


def position_in(stage: Stage, key: Value, length: Value) -> Value:
    """The index from 0, checked."""
    key = scalars.integer(stage, key)
    if isinstance(key, Known) and isinstance(length, Known) and not stage.is_trusted:
        stage.check(stage.fold(_is_inside, key, length), "an index out of range", IndexError)
        if values.is_literal(key) and key.value >= 0:
            return key
        return stage.fold(_from_start, key, length)
    if stage.is_trusted:
        return strided.add(stage, key, length) if values.is_literal(key) and key.value < 0 else key
    is_inside = stage.compute(
        lambda k, n: ops.AND(ops.LT(k, n), ops.GE(k, ops.NEG(n))), key, length
    )
    stage.check(is_inside, "an index out of range", IndexError)
    return stage.compute(lambda k, n: ops.SELECT(ops.LT(k, 0), ops.ADD(k, n), k), key, length)


def resolve_slice(stage: Stage, part: Value, length: Value) -> tuple[Value, Value, Value]:
    """The first index, the number of elements, and the step."""
    step: Value
    if isinstance(part, Known) and isinstance(length, Known):
        chosen = stage.fold(operator.getitem, stage.fold(range, length), part)
        first, step = (stage.fold(getattr, chosen, Known(name)) for name in ("start", "step"))
        return first, stage.fold(len, chosen), step
    names = [Known(name) for name in ("start", "stop", "step")]
    start, stop, step = (
        part.items
        if isinstance(part, Struct)
        else [stage.fold(getattr, part, name) for name in names]
    )
    ends = [end if values.is_none(end) else scalars.integer(stage, end) for end in (start, stop)]
    step = values.ONE if values.is_none(step) else scalars.integer(stage, step)
    resolved = stage.call(Known(_resolve_slice), *ends, step, length)
    assert isinstance(resolved, Struct)
    return resolved[0], resolved[1], step


def assign(stage: Stage, target: View, value: Value) -> None:
    """`target[...] = value`."""
    if target.storage is None:
        if target.origins <= stage.plan.written_origins:
            stage.refuse(NOT_ITS_OWN, is_final=True)
        stage.sharing.written_origins |= target.origins
        return  # This attempt at translation is given up.
    stage.writes += [ANY_ARRAY] * (not stage.is_trusted)
    if target.storage.is_handle and not stage.is_trusted:
        tag = cells.read(stage, int, target.storage)
        stage.check(stage.compute(ops.EQ, tag, arena.RAW), _READ_ONLY)
    elif not stage.is_trusted:
        stage.sharing.writes.setdefault(target.storage, stage.location)

    def write(source: Value) -> None:
        if isinstance(source, View):
            source = copy(stage, source) if strided.may_overlap(stage, source, target) else source
            assert isinstance(source, View)
            if len(source.shape) > len(target.shape):
                stage.fault(MISMATCH)
            for own, other in zip(reversed(target.shape), reversed(source.shape), strict=False):
                if not _is_one(stage, other):
                    stage.check(_stretches(stage, other, own), MISMATCH)

        def one(indices: Sequence[Value], _: Value) -> None:
            element = _element(stage, source, indices)
            element = scalars.to_int(stage, element) if target.kind is int else element
            strided.store(stage, target, indices, element)

        visit(stage, target.shape, one)

    flow.split(stage, [as_operand(stage, value)], write)


def _stack(stage: Stage, items: Sequence[Value]) -> View:
    kinds, shapes = [*map(values.kind_of, items)], [*map(values.shape_of, items)] or [()]
    if len(set(map(len, shapes))) > 1:
        stage.fault(MISMATCH)
    result = strided.allocate(
        stage, values.widest(kinds or [float]), [Known(len(items)), *shapes[0]]
    )
    note_if_vague(stage, result, items)
    for item in filter(values.is_number, items) if result.storage in stage.sharing.vague else ():
        exactness.require_exact(stage, item)
    for position, item in enumerate(items):
        _set_row(stage, result, Known(position), item)
    return result


def _set_row(stage: Stage, new: View, position: Value, item: Value) -> None:
    for own, other in zip(new.shape[1:], values.shape_of(item), strict=True):
        stage.check(scalars.binary(stage, operator.eq, own, other), MISMATCH)
    start = strided.multiply(stage, position, new.strides[0])
    row = View(new.kind, new.storage, start, new.shape[1:], new.strides[1:])
    if isinstance(item, View):
        strided.copy_elements(stage, row, item)
    else:
        strided.store(stage, row, [], item)


def note_if_vague(stage: Stage, array: View, items: Sequence[Value]) -> None:
    """NumPy gives the array a narrower type on the paths where its items have one."""
    possible = [
        strided.element_types(stage, i) if isinstance(i, View) else values.types_of(i)
        for i in items
    ]
    if (
        array.storage
        and items
        and not any({values.KINDS[t] for t in own} == {array.kind} for own in possible)
    ):
        kinds = {values.NUMPY_TYPES[values.KINDS[kind]] for own in possible for kind in own}
        stage.sharing.vague[array.storage] = frozenset(kinds)
        if array.storage.is_handle:
            strided.freeze(stage, array)


def broadcast(stage: Stage, operands: Sequence[Value]) -> list[Value]:
    shapes = [operand.shape for operand in operands if isinstance(operand, View)]
    shape: list[Value] = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        lengths = [own[axis] for own in shapes if len(own) >= -axis]
        if len(lengths) > 1:
            lengths = [length for length in lengths if not _is_one(stage, length)] or [values.ONE]
        first, *others = sorted(lengths, key=lambda length: not isinstance(length, Known))
        for other in others:
            if not isinstance(first, Known):
                first = stage.compute(lambda m, n: ops.SELECT(ops.EQ(m, 1), n, m), first, other)
            stage.check(_stretches(stage, other, first), MISMATCH)
        shape.append(first)
    return shape


def _stretches(stage: Stage, length: Value, wanted: Value) -> Value:
    """Whether an axis broadcasts to another length. A known one of 1 has been seen to."""
    if isinstance(length, Known):
        return scalars.binary(stage, operator.eq, length, wanted)
    return stage.compute(lambda n, m: ops.OR(ops.EQ(n, m), ops.EQ(n, 1)), length, wanted)


def _from_heap(stage: Stage, items: Struct) -> Value:
    count, parts = heap.length(stage, items), list[Value]()

    def part_at(row: Value) -> Value:
        return as_operand(stage, heap.item(stage, items, row))

    env = dict(stage.env)
    with stage.into([]):
        parts += values.options_of(part_at(values.ZERO))
    stage.env = env
    kind = values.widest(map(values.kind_of, parts)) if parts else float
    if len(ranks := {len(values.shape_of(part)) for part in parts} or {0}) > 1:
        stage.refuse("it makes an array of a list that holds both numbers and arrays")

    def put(result: View, row: Value, part: Value) -> None:
        if kind is float and not isinstance(part, View):
            exactness.require_exact(stage, part)
        _set_row(stage, result, row, part)

    def filled(first: Value = values.ZERO) -> Value:
        result = strided.allocate(stage, kind, [count, *values.shape_of(first)])
        flow.count_up(
            stage,
            count,
            lambda row, _: flow.split(stage, [part_at(row)], lambda p: put(result, row, p)),
        )
        note_if_vague(stage, result, parts[:1] if len(parts) == 1 else [])
        return result

    if ranks == {0}:
        return filled()
    return flow.branch(
        stage,
        stage.compute(ops.GT, count, 0),
        lambda: flow.split(stage, [part_at(values.ZERO)], filled),
        lambda: strided.allocate(stage, float, [values.ZERO]),
    )


def _is_one(stage: Stage, length: Value) -> bool:
    return isinstance(length, Known) and bool(stage.decide(operator.eq, length, values.ONE))


def _element(stage: Stage, operand: Value, indices: Sequence[Value]) -> Value:
    if not isinstance(operand, View):
        return operand
    # An axis of length 1 is repeated, by a stride of 0.
    strides = [
        stage.fold(_stride_for, length, stride)
        if isinstance(length, Known) and isinstance(stride, Known)
        else stage.compute(lambda n, step: ops.SELECT(ops.EQ(n, 1), 0, step), length, stride)
        for length, stride in zip(operand.shape, operand.strides, strict=True)
    ]
    repeated = dataclasses.replace(operand, strides=tuple(strides))
    return strided.load(stage, repeated, indices[len(indices) - len(operand.shape) :])


def visit(
    stage: Stage,
    shape: Sequence[Value],
    step: Callable[[Sequence[Value], Value], Value | None],
    carried: Value = values.NONE,
    indices: Sequence[Value] = (),
) -> Value:
    if len(indices) == len(shape):
        return step(indices, carried) or values.NONE
    return flow.count_up(
        stage,
        shape[len(indices)],
        lambda at, so_far: visit(stage, shape, step, so_far, [*indices, at]),
        carried,
    )


def _converts(value: object) -> bool:
    return hasattr(type(value), "__array__") and not isinstance(value, np.generic)


def _stride_for(length: int, stride: int) -> int:
    return 0 if length == 1 else stride


def _is_inside(key: int, length: int) -> bool:
    return -length <= key < length


def _from_start(key: int, length: int) -> int:
    return key + length if key < 0 else key


def _resolve_slice(start: int | None, stop: int | None, step: int, length: int) -> tuple[int, int]:
    """Translated into the model, not called."""
    if step == 0:
        raise ValueError
    low, high = (0, length) if step > 0 else (-1, length - 1)
    first, end = (low, high) if step > 0 else (high, low)
    if start is not None:
        first = min(max(_from_start(start, length), low), high)
    if stop is not None:
        end = min(max(_from_start(stop, length), low), high)
    return first, max(-((first - end) // step), 0)
