"""Finds what is missing from an observed value."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.modeling._data import Data, is_missing
from ppl.modeling._foreign import column_values, is_foreign_column, is_foreign_table
from ppl.modeling._labels import is_pandas, is_pandas_vector
from ppl.modeling._series import Series
from ppl.modeling._tables import Row, Table

_WHOLLY = np.array(True)


def find_missing(value: Any) -> tuple[Any, NDArray[np.bool_] | None]:
    """The value to score, and a mask of its missing elements if it has any."""
    if is_missing(value):
        return value, _WHOLLY
    if isinstance(value, float | np.floating):
        return float(value), _WHOLLY if value != value else None
    if isinstance(value, list | tuple):
        return _in_sequence(value)
    if type(value) is Series:
        value = value.values
    if type(value) is not np.ndarray or value.dtype == object:
        if is_foreign_column(value):
            return find_missing(Data().freeze(column_values(value)[()]))
        if isinstance(value, Table | Row):
            value = value.values
        elif is_tabular(value) or isinstance(value, np.ndarray):
            value = np.asarray(Data().freeze(value))
        else:
            return value, None
    if value.dtype.kind != "f" or not (mask := np.isnan(value)).any():
        return value, None
    return value, mask


def is_tabular(value: Any) -> bool:
    """Whether it is a column, a row or a table, and so is observed as an array."""
    if is_pandas_vector(value) or is_pandas(value, "DataFrame") or isinstance(value, Table | Row):
        return True
    return is_foreign_column(value) or is_foreign_table(value)


def _in_sequence(items: Any) -> tuple[Any, NDArray[np.bool_] | None]:
    """Numbers become an array, except that a complete tuple may mean more than its numbers."""
    try:
        array, mask = find_missing(np.array(items, dtype=object))
    except ValueError:  # Ragged, so no array of numbers.
        return items, None
    is_vector = isinstance(items, list) and array.dtype != object
    return (array, mask) if is_vector or mask is not None else (items, None)
