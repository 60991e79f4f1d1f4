"""Values that the caller supplies for a model's draws."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ppl.accumulators._names import Name, canonical_name, format_name
from ppl.errors import ModelError
from ppl.modeling._data import Data, is_missing
from ppl.modeling._frozen import Frozen


class Claim(NamedTuple):
    """A supplied name, which some site must use."""

    method: str
    model: str
    name: Name


class Given(Frozen):
    """A bare `"x"` may hold an array for the sites `("x", t)`. A missing value supplies nothing."""

    __slots__ = ("_method", "_model", "_values")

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
        self._method, self._model = method, model

    def claims(self) -> list[Claim]:
        return [Claim(self._method, self._model, name) for name in self._values]

    def look_up(self, name: Name) -> tuple[Claim | None, Any]:
        """The claim that `name` uses, if any, and its value or None."""
        if name in self._values:
            key, value = name, self._values[name]
        elif isinstance(name, tuple) and name[0] in self._values:
            key, value = name[0], self._element(name)
        else:
            return None, None
        absent = is_missing(value) or (isinstance(value, float) and value != value)
        return Claim(self._method, self._model, key), None if absent else value

    def _element(self, name: Any) -> Any:
        array, index = np.asarray(self._values[name[0]]), name[1:]
        inside = all(0 <= i < size for i, size in zip(index, array.shape, strict=False))
        if len(index) > array.ndim or not inside:
            raise ModelError(
                f"{self._method} was given {format_name(name[0])} with shape {array.shape}, "
                f"which has no element for the site {format_name(name)}"
            )
        element = array[index]
        return element.item() if isinstance(element, np.generic) else element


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
    if isinstance(value, np.ndarray):
        whole = (
            value.dtype.kind == "f"
            and getattr(dist.support, "discrete", False)
            and np.all(np.isfinite(value) & (value == np.floor(value)))
        )
        return value.astype(np.int64) if whole else np.array(value)
    if isinstance(value, float) and value.is_integer() and getattr(dist.support, "discrete", False):
        return int(value)
    return value
