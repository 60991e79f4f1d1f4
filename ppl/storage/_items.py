"""The form of a stream's items, in a document. It outlasts the items if there is no history."""

from typing import Any

from ppl.modeling._item_forms import ItemForm
from ppl.storage._section import Section

_TYPES = {kind.__name__: kind for kind in (bool, int, float, tuple, list, dict)}


def form_document(form: ItemForm) -> dict[str, Any]:
    """A named tuple is known by the list of its fields."""
    is_plain = all(isinstance(key, str | int) for key in form.layout)
    if not is_plain or not all(k in _TYPES.values() or type(k) is tuple for k in form.types):
        form = ItemForm("other", may_be_none=form.may_be_none)
    return {
        "sort": form.sort,
        "types": sorted(getattr(kind, "__name__", kind) for kind in form.types),
        "layout": form.layout,
        "parts": [form_document(part) for part in form.parts],
        "may_be_none": form.may_be_none,
    }


def read_form(section: Section) -> ItemForm:
    sort, layout = section.get("sort", str), tuple(section.get("layout", list))
    section.require("sort", sort in ("nothing", "number", "array", "parts", "other"))
    names = section.get("types", list)
    types = frozenset(_TYPES[name] if isinstance(name, str) else tuple(name) for name in names)
    parts = section.sections("parts", len(layout) if sort == "parts" else 0)
    is_sound = sort != "array" or all(type(n) is int and 0 <= n < 2**31 for n in layout)
    section.require("layout", is_sound, "declares an absurd size")
    may_be_none = section.get("may_be_none", bool)
    return ItemForm(sort, types, layout, tuple(map(read_form, parts)), may_be_none)
