"""Makes, reads and changes the containers and the instances in a heap."""

from collections.abc import Callable, Hashable

from ppl.compiler import _arena as arena
from ppl.compiler._heap import tags
from ppl.compiler._heap.tags import Cell
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._staging import cells, slots
from ppl.compiler._staging.stage import HEAP_IS_FULL, Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Ref, Scalar, Struct, Value


def new_container(
    stage: Stage, kind: type, origin: Hashable, setting: Value = values.NONE
) -> Struct:
    stage.require_heap(f"a {kind.__name__} that changes; keep a fixed number of values")
    number = stage.tags.number(tags.MutableTag(kind, origin))
    handle = cells.allocate(stage, number, arena.CONTAINER)
    slots.put(stage, handle, arena.SETTING - 1, [Cell(number, tags.SETTING_COLUMN)], setting)
    return slots.reference(Ref, kind, None, handle, [number])


def length(stage: Stage, container: Struct) -> Scalar:
    return cells.read(stage, int, container["handle"], arena.LENGTH)


def setting(stage: Stage, container: Struct) -> Value:
    places = _places(container, tags.SETTING_COLUMN)
    return slots.get(stage, container["handle"], arena.SETTING - 1, places)


def item(
    stage: Stage, container: Struct, row: Value, column: int = 0, key: Value = values.NONE
) -> Value:
    """The row is in range. For a value of a dict, a known `key` narrows what it may be."""
    places = _places(container, column, _as_string(stage, key))
    return slots.get(stage, _row(stage, container, row), 2 * column, places)


def set_item(
    stage: Stage,
    container: Struct,
    row: Value,
    value: Value,
    column: int = 0,
    key: Value = values.NONE,
) -> None:
    places = _places(container, column, _as_string(stage, key))
    slots.put(stage, _row(stage, container, row), 2 * column, places, value)


def insert_row(stage: Stage, container: Struct, row: Value) -> None:
    has_room = stage.compute(ops.INSERT_ROW, ir.ARENA, container["handle"], row, _width(container))
    stage.check(stage.compute(ops.NE, has_room, 0), HEAP_IS_FULL)


def remove_row(stage: Stage, container: Struct, row: Value) -> None:
    stage.writes += container.origins
    stage.compute(ops.REMOVE_ROW, ir.ARENA, container["handle"], row, _width(container))


def append(stage: Stage, container: Struct, value: Value) -> None:
    insert_row(stage, container, row := length(stage, container))
    set_item(stage, container, row, value)


def find_row(stage: Stage, container: Struct, code: Value) -> Scalar:
    """In a set or a dict: the row of the key with this code, or -1."""
    return stage.compute(ops.FIND_ROW, ir.ARENA, container["handle"], _width(container), code)


def add_key(stage: Stage, container: Struct, key: Value, code: Value) -> Scalar:
    insert_row(stage, container, row := length(stage, container))
    cells.write(stage, _row(stage, container, row), 1, code)
    set_item(stage, container, row, key, 1)
    return row


def new_instance(stage: Stage, kind: type, origin: Hashable) -> Struct:
    number = stage.tags.number(tags.MutableTag(kind, origin))
    handle = cells.allocate(stage, number, arena.HEADER + 2 * stage.tags.assume_slots(kind))
    return slots.reference(Ref, kind, None, handle, [number])


def attribute(stage: Stage, instance: Struct, name: str, if_unset: Callable[[], Value]) -> Value:
    if not stage.tags.assume(places := _places(instance, name)):
        return if_unset()
    return slots.get(stage, instance["handle"], _slot(stage, instance, name), places, if_unset)


def set_attribute(stage: Stage, instance: Struct, name: str, value: Value) -> None:
    slots.put(
        stage, instance["handle"], _slot(stage, instance, name), _places(instance, name), value
    )


def _slot(stage: Stage, instance: Struct, name: str) -> int:
    return arena.HEADER + 2 * stage.tags.slot_of(values.type_of(instance), name)


def _places(owner: Struct, column: Hashable, key: str | None = None) -> list[Cell]:
    return [Cell(number, column, key) for number in sorted(owner.origins)]


def _as_string(stage: Stage, key: Value) -> str | None:
    return stage.rely_on(key) if isinstance(key, Known) and type(key.value) is str else None


def _width(container: Struct) -> int:
    return tags.WIDTHS[values.type_of(container)]


def _row(stage: Stage, container: Struct, row: Value) -> Scalar:
    """Its first cell. No collection may come before that is used."""
    rows, width = cells.read(stage, int, container["handle"], arena.ROWS), _width(container)
    return stage.compute(
        lambda r, i: ops.ADD(ops.ADD(r, arena.HEADER), ops.MUL(i, width)), rows, row
    )
