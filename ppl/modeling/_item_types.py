"""What all the items of a stream have in common. Compiled code is made for one such type."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.modeling._series import Series

_MOST_PARTS = 64
_ARRAY_KINDS = {np.dtype(bool): bool, np.dtype(np.int64): int, np.dtype(np.float64): float}


class ItemType(NamedTuple):
    # "nothing", "number", "array", "parts" or "other".
    sort: str
    # The types of a number; the kind of an array; the class of what has parts.
    types: frozenset[Any] = frozenset()
    # The shape of an array, or the keys of the parts.
    layout: tuple[Any, ...] = ()
    parts: tuple["ItemType", ...] = ()
    may_be_none: bool = False
    # Whether the arrays are Series. It has both answers if only some are.
    are_series: frozenset[bool] = frozenset()


NO_ITEMS = ItemType("nothing")
_OTHER = ItemType("other")


def type_of_items(items: Sequence[Any]) -> ItemType:
    types = set(map(type, items))
    if type(None) in types:
        present = [item for item in items if item is not None]
        return type_of_items(present)._replace(may_be_none=True)
    if not types:
        return NO_ITEMS
    if types <= {bool, int, float}:
        is_large = int in types and any(type(n) is int and abs(n) > 2**53 for n in items)
        return _OTHER if is_large else ItemType("number", frozenset(types))
    if all(issubclass(kind, np.ndarray) for kind in types):
        item_types = {
            ItemType("array", frozenset([_ARRAY_KINDS.get(item.dtype)]), item.shape)
            for item in items
        }
        item_type = widest(*item_types)._replace(are_series=frozenset(t is Series for t in types))
        return item_type if None not in item_type.types and item_type.layout else _OTHER
    # By their fields, since pandas makes a new class for the rows of each table.
    kinds = {getattr(kind, "_fields", kind) for kind in types}
    if len(kinds) > 1 or not isinstance(first := items[0], tuple | list | dict):
        return _OTHER
    keys = _keys(first)
    if len(keys) > _MOST_PARTS or any(_keys(item) != keys for item in items):
        return _OTHER
    kind = dict if isinstance(first, dict) else list if isinstance(first, list) else kinds.pop()
    parts = tuple(type_of_items([item[key] for item in items]) for key in keys)
    return ItemType("parts", frozenset([kind]), keys, parts)


def widest(item_type: ItemType, *others: ItemType) -> ItemType:
    for other in others:
        may_be_none, types = (
            item_type.may_be_none or other.may_be_none,
            item_type.types | other.types,
        )
        are_series = item_type.are_series | other.are_series
        if "nothing" in (item_type.sort, other.sort):
            item_type = other if item_type.sort == "nothing" else item_type
        elif (item_type.sort, item_type.layout) != (other.sort, other.layout):
            item_type = _OTHER
        elif item_type.sort == "number":
            item_type = item_type._replace(types=types)
        elif item_type.sort == "array" and types == {int, float}:
            item_type = item_type._replace(types=frozenset([float]))
        elif len(types) > 1:
            item_type = _OTHER
        else:
            item_type = item_type._replace(parts=tuple(map(widest, item_type.parts, other.parts)))
        are_series = are_series if item_type.sort == "array" else frozenset()
        item_type = item_type._replace(may_be_none=may_be_none, are_series=are_series)
    return item_type


def _keys(item: Any) -> tuple[Any, ...]:
    return tuple(item) if isinstance(item, dict) else tuple(range(len(item)))
