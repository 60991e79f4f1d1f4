"""Values that the caller supplies for a model's draws."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ppl.accumulators import Name, base_of, canonical_name, format_name, indices_of
from ppl.errors import ModelError
from ppl.modeling._data import Data, is_missing
from ppl.modeling._frozen import Frozen


class ShapeError(ModelError):
    """A value that a site was handed has another shape than its draws."""


class Claim(NamedTuple):
    """A supplied name, which some site must use."""

    method: str
    model: str
    name: Name


class Given(Frozen):
    """A missing value supplies nothing. A bare `"x"` may hold all `("x", t)`.

    For string indices it is a dict or a Series, since their order is known only after a run.
    """

    __slots__ = ("_labelled", "_method", "_model", "_values")

    def __init__(self, values: Mapping[Any, Any], method: str, model: str) -> None:
        if not isinstance(values, Mapping):
            raise TypeError(
                f'{method} takes a dict from names to values, such as {{"x": 1.0}}; got {values!r}'
            )
        data = Data()
        self._values = {
            canonical_name(name): data.freeze(_numbers_as_array(value))
            for name, value in values.items()
        }
        # For each name, its entries under their full names.
        self._labelled = {
            name: {full: data.freeze(_numbers_as_array(entry)) for full, entry in entries}
            for name, value in zip(map(canonical_name, values), values.values(), strict=True)
            if (entries := list(_labelled_entries(name, value)))
        }
        self._method, self._model = method, model

    def claims(self) -> list[Claim]:
        return [self._claim(part) for name in self._values for part in self._parts(name)]

    def look_up(self, name: Name) -> tuple[list[Claim], Any]:
        """The claims that `name` uses, and its value or None."""
        if name in self._values:
            used, value = self._parts(name), self._values[name]
        elif isinstance(name, str):
            return [], None
        elif str in map(type, name[1:]):
            used, value = self._by_label(name)
        elif name[0] in self._values:
            value = self._element(name, name[0], self._values[name[0]])
            used = [p for p in self._rows(name[0]) if p in (name[0], tuple(list(name)[:2]))]
            used += self._labelled.get(name[0], ())
        else:
            return [], None
        return list(map(self._claim, used)), None if _is_absent(value) else value

    def _claim(self, name: Name) -> Claim:
        return Claim(self._method, self._model, name)

    def _by_label(self, name: Name) -> tuple[list[Name], Any]:
        """Under the longest start of `name` that has a value."""
        starts = [canonical_name(name[:length]) for length in range(len(name), 0, -1)]
        for start in starts:
            for key in starts:
                if start in self._labelled.get(key, ()):
                    entry = self._labelled[key][start]
                    return [*self._rows(key), start], self._element(name, start, entry)
            if start in self._values and start not in self._labelled:
                return [start], self._element(name, start, self._values[start])
        return [], None

    def _parts(self, name: Name) -> list[Name]:
        return [*self._rows(name), *self._labelled.get(name, ())]

    def _rows(self, name: Name) -> list[Name]:
        """An array also claims its last row, so that one that is too long is noticed."""
        value = self._values[name]
        has_rows = isinstance(value, np.ndarray) and value.ndim and len(value)
        if not isinstance(name, str) or not has_rows or _is_absent(value[-1]):
            return [name]
        return [name, (name, len(value) - 1)]

    def _element(self, name: Name, start: Name, value: Any) -> Any:
        """The part for `name` of the `value` that was given for a `start` of it."""
        index: Any = indices_of(name)[len(indices_of(start)) :]
        if not index:
            return value
        if str in map(type, index):
            raise ModelError(
                f"{self._method} was given {format_name(start)} with no labels, and the site "
                f"{format_name(name)} has a string index; give a dict or a Series by label"
            )
        array = np.asarray(value)
        inside = all(0 <= i < size for i, size in zip(index, array.shape, strict=False))
        if len(index) > array.ndim or not inside:
            raise ModelError(
                f"{self._method} was given {format_name(start)} with shape {array.shape}, "
                f"which has no element for the site {format_name(name)}"
            )
        element = array[index]
        return element.item() if isinstance(element, np.generic) else element


class Retraced(Frozen):
    """The values that a particle once drew. It takes them exactly as they are."""

    __slots__ = ("values",)

    def __init__(self, values: dict[Name, Any]) -> None:
        self.values = values


def _labelled_entries(name: Name, value: Any) -> Iterator[tuple[Name, Any]]:
    """Those of a dict or a Series, and of any inside it, whose full names have a string index."""
    for key, entry in value.items() if _has_keys(value) else ():
        indices = key if type(key) is tuple else (key,)
        if all(isinstance(index, int | np.integer | str) for index in indices):
            full = canonical_name((base_of(name), *indices_of(name), *indices))
            inner = list(_labelled_entries(full, entry))
            yield from inner or [(full, entry)] * (str in map(type, indices_of(full)))


def _has_keys(value: Any) -> bool:
    """A Series with numbers for an index goes by position."""
    is_series = isinstance(value, getattr(sys.modules.get("pandas"), "Series", ()))
    return isinstance(value, Mapping) or (is_series and value.index.dtype.kind == "O")


def _is_absent(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind == "f" and value.size > 0 and bool(np.isnan(value).all())
    return is_missing(value) or (isinstance(value, float) and value != value)


def _numbers_as_array(value: Any) -> Any:
    if isinstance(value, list | tuple):
        array = np.array(value, dtype=object)
        if all(
            is_missing(item) or isinstance(item, int | float | np.number) for item in array.flat
        ):
            return array
    return value


def as_drawn(value: Any, dist: Any) -> Any:
    """A supplied value in the form that a draw from `dist` has, so that a count can be an index."""
    if getattr(dist, "_is_built_in", False) and not dist.support.discrete:
        if isinstance(value, int):
            return float(value)
        if isinstance(value, np.ndarray) and value.dtype.kind in "bi":
            return value.astype(float)
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "f" and np.isnan(value).any():
            raise ModelError(
                "the supplied value is partly NaN; give a site whole, or leave it free"
            )
        whole = (
            value.dtype.kind == "f"
            and getattr(dist.support, "discrete", False)
            and np.all(np.isfinite(value) & (value == np.floor(value)))
        )
        return value.astype(np.int64) if whole else np.array(value)
    if isinstance(value, float) and value.is_integer() and getattr(dist.support, "discrete", False):
        return int(value)
    return value
