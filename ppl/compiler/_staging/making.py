"""New lists, tuples, dicts and instances: as fixed parts, held in variables, or in the heap."""

import dataclasses
from collections.abc import Hashable, Iterable
from typing import Any

from ppl.compiler._staging import heap, held, keys
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Struct, Value


def made(stage: Stage, record: Struct, origin: Hashable) -> Struct:
    """In the first form that no earlier attempt has ruled out."""
    if stage.is_trusted:
        return record
    if origin in stage.plan.heap_origins:
        return _in_heap(stage, record, origin)
    record = dataclasses.replace(record, origins=frozenset([origin]))
    is_changed = origin in stage.plan.written_origins and not issubclass(record.kind, tuple)
    return held.hold(stage, record) if is_changed else record


def sequence(stage: Stage, items: Iterable[Value], kind: type) -> Struct:
    origin = stage.origin
    return made(stage, values.sequence(items, kind), origin)


def _in_heap(stage: Stage, record: Struct, origin: Hashable) -> Struct:
    if record.kind in (list, tuple):
        container = heap.new_container(stage, record.kind, origin)
        for item in record.items:
            heap.append(stage, container, item)
        return container
    if record.kind is dict:
        table = heap.new_container(stage, dict, origin)
        for key, value in ((Known(key), value) for key, value in record.fields.items()):
            row = heap.add_key(stage, table, key, keys.code_of(stage, key))
            heap.set_item(stage, table, row, value, 2, key)
        return table
    if issubclass(record.kind, tuple):  # A named one: its length is fixed.
        return record
    instance = heap.new_instance(stage, record.kind, origin)
    for name, value in record.fields.items():
        heap.set_attribute(stage, instance, name, value)
    return instance


def merged(*tables: Any) -> dict[Any, Any]:
    """Of dicts, and of sequences of pairs. The compiler builds it in, for `{**a, b: c}`."""
    return {key: value for table in tables for key, value in dict(table).items()}
