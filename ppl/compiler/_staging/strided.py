"""Where an array's elements are, and how to read and write one of them. Nothing here checks."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.compiler import _arena as arena
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._staging import cells
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Scalar, Value, View
from ppl.modeling import ForeignColumn, Labels, Series, methods_unlike_numpys
from ppl.numerics import address_of
from ppl.tasks import memory_owner


def add(stage: Stage, a: Value, b: Value) -> Value:
    if values.is_literal(a, 0) or values.is_literal(b, 0):
        return b if values.is_literal(a, 0) else a
    if isinstance(a, Known) and isinstance(b, Known):
        return stage.fold(operator.add, a, b)
    return stage.compute(ops.ADD, a, b)


def multiply(stage: Stage, a: Value, b: Value) -> Value:
    if values.is_literal(a, 0) or values.is_literal(b, 1):
        return a
    if values.is_literal(b, 0) or values.is_literal(a, 1):
        return b
    if isinstance(a, Known) and isinstance(b, Known):
        return stage.fold(operator.mul, a, b)
    return stage.compute(ops.MUL, a, b)


def advanced(stage: Stage, start: Value, index: Value, stride: Value, length: Value) -> Value:
    """`start + index * stride`. It varies if `length` does: so will the check that guards it."""
    at = add(stage, start, multiply(stage, index, stride))
    if isinstance(length, Known):
        return at
    return stage.compute(lambda same, n: ops.ADD(same, ops.MUL(0, n)), at, length)


def view_of(stage: Stage, array: Value) -> View:
    if isinstance(array, View):
        return array
    assert isinstance(array, Known)
    if type(array.value) not in values.ARRAYS or array.value.dtype.type not in values.KINDS:
        stage.refuse(
            f"it uses a {type(array.value).__name__} of {array.value.dtype}; use a plain array of "
            "bool, int64 or float64"
        )
    if type(array.value) is ForeignColumn:
        stage.foreign_methods |= stage.decide(methods_unlike_numpys, array)
    held = stage.fold(_settled, array, record=True)
    axes = [Known(axis) for axis in range(array.value.ndim)]
    stage.data_at[(start := stage.fold(address_of, held)).entry] = held
    return View(
        values.KINDS[array.value.dtype.type],
        None,
        start,
        tuple(stage.fold(np.size, array, axis) for axis in axes),
        tuple(stage.fold(_stride, held, axis) for axis in axes),
        array.origins,
    )


def labels_of(stage: Stage, value: Value) -> Known | None:
    """None unless it may be a Series of the data, or one that is worked out from those."""
    if isinstance(value, Known) and type(value.value) is Series:
        return stage.fold(getattr, value, Known("_labels"), record=True)
    return value.labels if isinstance(value, View) else None


def common_labels(stage: Stage, arrays: Sequence[Value]) -> Known | None:
    first, *others = every = [labels_of(stage, array) for array in arrays]
    if all(own is first for own in others):
        return first
    if None in every or values.ANY_LABELS in every:
        return values.ANY_LABELS
    is_known = values.SOME_LABELS not in every
    is_same = is_known and all(stage.decide(Labels.matches, first, own) for own in others)  # type: ignore[arg-type]
    return first if is_same else values.SOME_LABELS


def holds_numbers(array: Value) -> bool:
    if not isinstance(array, Known):
        return True
    return type(array.value) in values.ARRAYS and array.value.dtype in (
        np.bool_,
        np.int64,
        np.float64,
    )


def reserve(stage: Stage, kind: type, shape: Sequence[Value], name: str = "") -> View:
    """An array of the particle's own, in row-major order."""
    if not all(isinstance(length, Known) for length in shape):
        stage.require_heap("an array whose length changes; give it a fixed one")
    total, *strides = row_major(stage, shape, values.ONE)
    size = None if stage.plan.has_heap else stage.atom(total)
    storage = ir.Var(kind if size is not None else int, name, size=size, is_handle=size is None)
    return View(kind, storage, values.ZERO, tuple(shape), tuple(strides))


def floats_from(stage: Stage, address: Value, shape: Sequence[Value]) -> View:
    """Data in row-major order."""
    _, *strides = row_major(stage, shape, Known(8))
    return View(float, None, address, tuple(shape), tuple(strides))


def allocate(stage: Stage, kind: type, shape: Sequence[Value]) -> View:
    view = reserve(stage, kind, shape)
    assert view.storage is not None
    if view.storage.is_handle:
        cells.allocate_numbers(stage, view.shape, view.storage)
    else:
        stage.emit(ir.Fresh(view.storage))
    return view


def is_in_heap(view: View) -> bool:
    return view.storage is not None and view.storage.is_handle


def may_overlap(stage: Stage, a: View, b: View) -> bool:
    """ppl's own formulas write only to arrays that they have just made."""
    return a.storage is b.storage or (is_in_heap(a) and is_in_heap(b) and not stage.is_trusted)


def freeze(stage: Stage, view: View) -> None:
    """It has been copied where NumPy would share its memory, so a write cannot be followed."""
    if view.storage is not None and view.storage.is_handle:
        cells.write(stage, view.storage, 0, arena.READ_ONLY)
    elif view.storage is not None:
        stage.sharing.aliased.add(view.storage)


def size(stage: Stage, operand: Value) -> Value:
    """Of a number or a view."""
    total: Value = values.ONE
    for length in values.shape_of(operand):
        total = multiply(stage, total, length)
    return total


def have_one_shape(stage: Stage, a: View, b: View) -> bool:
    """Whether that is known before the run."""
    pairs = list(zip(a.shape, b.shape, strict=True))
    if not all(isinstance(length, Known) for pair in pairs for length in pair):
        return False
    return all(m is n or stage.decide(operator.eq, m, n) for m, n in pairs)


def load(stage: Stage, view: View, indices: Sequence[Value]) -> Scalar:
    at, kind = _position(stage, view, indices), values.NUMPY_TYPES[view.kind]
    if view.storage is None:
        return stage.read(kind, at, is_byte=view.kind is bool)
    if view.storage.is_handle:
        target = cells.read(
            stage, view.kind, view.storage, ops.ADD(stage.atom(at), arena.HEADER)
        ).var
    else:
        stage.emit(ir.Load(target := ir.Var(view.kind), view.storage, stage.atom(at)))
    return Scalar(target, element_types(stage, view))


def element_types(stage: Stage, view: View) -> frozenset[type]:
    return (view.storage and stage.sharing.vague.get(view.storage)) or frozenset(
        [values.NUMPY_TYPES[view.kind]]
    )


def store(stage: Stage, view: View, indices: Sequence[Value], value: Value) -> None:
    assert view.storage is not None
    if values.kind_of(value) is not view.kind:
        value = stage.copy(value, view.kind)
    at = _position(stage, view, indices)
    if view.storage.is_handle:
        cells.write(stage, view.storage, ops.ADD(stage.atom(at), arena.HEADER), value)
    else:
        stage.emit(ir.Store(view.storage, stage.atom(at), stage.atom(value)))


def copy_elements(stage: Stage, target: View, source: View, indices: Sequence[Value] = ()) -> None:
    """A plain loop, for use while paths are being merged."""
    if len(indices) == len(target.shape):
        store(stage, target, indices, load(stage, source, indices))
        return
    index, loop = Scalar(ir.Var(int, "j"), frozenset([int])), ir.Loop()
    block, length = ir.Block([loop]), target.shape[len(indices)]
    loop.length = stage.atom(length) if isinstance(length, Known) else None
    stage.emit(ops.move(index.var, 0), block)
    with stage.into(loop.body):
        is_over = stage.compute(ops.GE, index, length)
        stage.emit(ir.If(is_over.var, [ir.Jump(block)]))
        copy_elements(stage, target, source, [*indices, index])
        stage.emit(ir.Assign(index.var, ops.ADD(index.var, 1)))


def row_major(stage: Stage, shape: Sequence[Value], item_size: Value) -> list[Value]:
    """The size of the whole, and then the stride of each axis."""
    sizes = [item_size]
    for length in reversed(shape):
        sizes.insert(0, multiply(stage, sizes[0], length))
    return sizes


def _position(stage: Stage, view: View, indices: Sequence[Value]) -> Value:
    at = view.start
    for index, stride, length in zip(indices, view.strides, view.shape, strict=True):
        at = advanced(stage, at, index, stride, length)
    return at


def _settled(array: NDArray[Any]) -> NDArray[Any]:
    """Paths are computed again when a result is read, so later writes must not reach them."""
    is_safe = (
        array.flags.aligned and array.dtype.isnative and not memory_owner(array).flags.writeable
    )
    return array if is_safe else np.array(array, array.dtype.type)


def _stride(array: NDArray[Any], axis: int) -> int:
    return array.strides[axis]
