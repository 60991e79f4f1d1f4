"""The items of a `Stream`. They are found through the control cells, so one program serves all."""

import math

import numpy as np

from ppl.compiler import _abi as abi
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._item_store import cells_of
from ppl.compiler._staging import flow, strided
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Struct, Unusable, Value, View
from ppl.modeling import ItemType, row_type

# The fault by which a step is abandoned until there are more items.
WAITING = "the end of the items so far"
_ITEMS = ir.Var(int, "items", control_cell=abi.ITEMS)
_FIRST = ir.Var(int, "first_item", control_cell=abi.FIRST_ITEM)
_COUNT = ir.Var(int, "item_count", control_cell=abi.ITEM_COUNT)
_IS_FINISHED = ir.Var(bool, "is_finished", control_cell=abi.IS_FINISHED)
_IRREGULAR = (
    "it uses items of its stream that are not numbers or arrays of one shape, or tuples of those; "
    "feed a date or a text as a number, such as `date.weekday()`"
)


def has_ended(stage: Stage, position: Value) -> Value:
    is_there = stage.compute(ops.LT, position, _COUNT)
    stage.check(stage.compute(ops.OR, is_there, _IS_FINISHED), WAITING)
    return stage.compute(ops.NOT, is_there)


def item_at(stage: Stage, position: Value) -> Value:
    item_type = stage.plan.item_type
    if item_type is None:
        stage.refuse("it loops over a Stream that is not one of its arguments")
    is_held = stage.compute(lambda at: ops.AND(ops.LE(_FIRST, at), ops.LT(at, _COUNT)), position)
    stage.check(is_held, "an item of the stream that is not at hand")
    stage.emit(ir.Assign(stage.items_read, ops.ADD(stage.atom(position), 1)))
    size = 8 * cells_of(item_type)
    # The check guards the address, so that must vary if the check does.
    start = stage.compute(lambda at: ops.ADD(_ITEMS, ops.MUL(size, ops.SUB(at, _FIRST))), position)
    return _read(stage, item_type, start)


def _read(stage: Stage, item_type: ItemType, start: Value) -> Value:
    def cell(number: int) -> Value:
        return strided.add(stage, start, Known(8 * number))

    if item_type.sort == "nothing":
        return values.NONE
    if item_type.may_be_none:
        is_there = stage.read(bool, start)
        plain = item_type._replace(may_be_none=False)
        return flow.branch(stage, is_there, lambda: _read(stage, plain, cell(1)))
    if item_type.sort == "number":
        return stage.read(item_type.types, start)
    if item_type.sort == "other":
        return values.struct(Unusable, reason=Known(_IRREGULAR))
    (kind,) = item_type.types
    if item_type.sort == "array":
        size, shape = np.dtype(kind).itemsize, item_type.layout
        strides = [size * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        geometry = tuple(map(Known, shape)), tuple(map(Known, strides))
        return View(
            kind, None, start, *geometry, labels=values.unknown_labels(item_type.are_series)
        )
    fields, at = {}, 0
    for key, part in zip(item_type.layout, item_type.parts, strict=True):
        fields[key], at = _read(stage, part, cell(at)), at + cells_of(part)
    return Struct(row_type(kind) if isinstance(kind, tuple) else kind, fields)
