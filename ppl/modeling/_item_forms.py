"""What all the items of a stream have in common. Compiled code is made for one such form."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_MOST_PARTS = 64
_ARRAY_KINDS = {np.dtype(bool): bool, np.dtype(np.int64): int, np.dtype(np.float64): float}


class ItemForm(NamedTuple):
    # "nothing", "number", "array", "parts" or "other".
    sort: str
    # The types of a number; the kind of an array; the class of what has parts.
    types: frozenset[Any] = frozenset()
    # The shape of an array, or the keys of the parts.
    layout: tuple[Any, ...] = ()
    parts: tuple["ItemForm", ...] = ()
    may_be_none: bool = False


NO_ITEMS = ItemForm("nothing")
_OTHER = ItemForm("other")


def form_of_items(items: Sequence[Any]) -> ItemForm:
    types = set(map(type, items))
    if type(None) in types:
        present = [item for item in items if item is not None]
        return form_of_items(present)._replace(may_be_none=True)
    if not types:
        return NO_ITEMS
    if types <= {bool, int, float}:
        is_large = int in types and any(type(n) is int and abs(n) > 2**53 for n in items)
        return _OTHER if is_large else ItemForm("number", frozenset(types))
    if all(issubclass(kind, np.ndarray) for kind in types):
        forms = {
            ItemForm("array", frozenset([_ARRAY_KINDS.get(item.dtype)]), item.shape)
            for item in items
        }
        form = widest(*forms)
        return form if None not in form.types and form.layout else _OTHER
    # By their fields, since pandas makes a new class for the rows of each table.
    kinds = {getattr(kind, "_fields", kind) for kind in types}
    if len(kinds) > 1 or not isinstance(first := items[0], tuple | list | dict):
        return _OTHER
    keys = _keys(first)
    if len(keys) > _MOST_PARTS or any(_keys(item) != keys for item in items):
        return _OTHER
    kind = dict if isinstance(first, dict) else list if isinstance(first, list) else kinds.pop()
    parts = tuple(form_of_items([item[key] for item in items]) for key in keys)
    return ItemForm("parts", frozenset([kind]), keys, parts)


def widest(form: ItemForm, *others: ItemForm) -> ItemForm:
    for other in others:
        may_be_none, types = form.may_be_none or other.may_be_none, form.types | other.types
        if "nothing" in (form.sort, other.sort):
            form = other if form.sort == "nothing" else form
        elif (form.sort, form.layout) != (other.sort, other.layout):
            form = _OTHER
        elif form.sort == "number":
            form = form._replace(types=types)
        elif form.sort == "array" and types == {int, float}:
            form = form._replace(types=frozenset([float]))
        elif len(types) > 1:
            form = _OTHER
        else:
            form = form._replace(parts=tuple(map(widest, form.parts, other.parts)))
        form = form._replace(may_be_none=may_be_none)
    return form


def _keys(item: Any) -> tuple[Any, ...]:
    return tuple(item) if isinstance(item, dict) else tuple(range(len(item)))
