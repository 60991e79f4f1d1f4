"""A Series that a particle or a stream holds, as its array and its labels."""

import contextlib
import importlib
from collections.abc import Callable
from typing import Any

from ppl.modeling import Differences, Inventory, Labels, Series, series
from ppl.storage._archive import damaged


def label_parts(value: Any, inventory: Inventory) -> tuple[str, list[Any]] | None:
    """A name among `LABEL_MAKERS`, and the arguments for it."""
    if type(value) is Series:
        dtype = value._dtype if inventory.label_of(value._dtype) else None
        return "series", [value.values, value._labels, value.name, dtype]
    if type(value) is not Labels:
        return None
    if value._key is not None:
        return "labels_part", [value._whole, value._key]
    index = value.index
    numbers = value.numbers if index.dtype.kind in "iuf" else None
    return "labels", [list(index) if numbers is None else numbers]


def _series(array: Any, labels: Labels | None, name: Any, dtype: Any) -> Any:
    """Compiled code does not know the labels of a slice that moves, so then none is found."""
    with contextlib.suppress(AttributeError):
        labels = labels or _labels([None] * len(array))
        if array.shape == labels.index.shape:
            return series(array, labels, name, dtype)
    raise damaged("a Series does not fit its labels")


def _labels(items: Any) -> Labels:
    return Labels(importlib.import_module("pandas").Index(items), Differences())


LABEL_MAKERS: dict[str, Callable[..., Any]] = {
    "series": _series,
    "labels": _labels,
    "labels_part": Labels.part,
}
