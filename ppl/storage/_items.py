"""The type of a stream's items, in a document. It outlasts the items if there is no history."""

from typing import Any

from ppl.modeling import ItemType
from ppl.storage._section import Section

_TYPES = {kind.__name__: kind for kind in (bool, int, float, tuple, list, dict)}


def item_type_document(item_type: ItemType) -> dict[str, Any]:
    """A named tuple is known by the list of its fields."""
    is_plain = all(isinstance(key, str | int) for key in item_type.layout)
    if not is_plain or not all(k in _TYPES.values() or type(k) is tuple for k in item_type.types):
        item_type = ItemType("other", may_be_none=item_type.may_be_none)
    return {
        "sort": item_type.sort,
        "types": sorted(getattr(kind, "__name__", kind) for kind in item_type.types),
        "layout": item_type.layout,
        "parts": [item_type_document(part) for part in item_type.parts],
        "may_be_none": item_type.may_be_none,
    }


def read_item_type(section: Section) -> ItemType:
    sort, layout = section.get("sort", str), tuple(section.get("layout", list))
    section.require("sort", sort in ("nothing", "number", "array", "parts", "other"))
    names = section.get("types", list)
    types = frozenset(_TYPES[name] if isinstance(name, str) else tuple(name) for name in names)
    parts = section.sections("parts", len(layout) if sort == "parts" else 0)
    is_sound = sort != "array" or all(type(n) is int and 0 <= n < 2**31 for n in layout)
    section.require("layout", is_sound, "declares an absurd size")
    may_be_none = section.get("may_be_none", bool)
    return ItemType(sort, types, layout, tuple(map(read_item_type, parts)), may_be_none)
