"""The matrix that NumPy makes of a model's DataFrame."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.modeling._delegation import SKIPPING_NAN, Delegating, Method, has_gaps
from ppl.modeling._labels import ARRAY_LIKE, Labels
from ppl.modeling._series import Column, series, set_class


class Grid(Delegating, Column):
    """pandas answers only where no array could."""

    _column_labels: Labels

    def __array_finalize__(self, parent: Any) -> None:
        if type(parent) is not np.ndarray:
            set_class(self, Column)

    def __getattr__(self, name: str) -> Any:
        return self._from_pandas(name)

    def __getitem__(self, key: Any) -> Any:
        is_name = type(key) is str or (type(key) is list and str in map(type, key))
        return Method(self, "__getitem__")(key) if is_name else self.values[key]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return grid, (self.values, self._labels, self._column_labels)

    def _series_of(self, array: NDArray[Any], name: Any) -> Any:
        return series(array, self._labels, name)

    def _pandas(self) -> Any:
        axes = self._labels.index, self._column_labels.index
        return sys.modules["pandas"].DataFrame(self.values.copy(), *axes)


def _reduction(name: str) -> Any:
    def method(self: Grid, *args: Any, **options: Any) -> Any:
        result = getattr(self.values, name)(*args, **options)
        is_biased = name in ("std", "var") and "ddof" not in options
        if has_gaps(self.values) or is_biased or not (args or "axis" in options):
            self._labels.note(ARRAY_LIKE)
        return result

    method.__name__ = name
    return method


for _name in SKIPPING_NAN:
    setattr(Grid, _name, _reduction(_name))


def grid(array: NDArray[Any], labels: Labels, column_labels: Labels) -> Grid:
    made = array.view(Grid)
    vars(made).update(_labels=labels, _column_labels=column_labels)
    return made
