"""The columns and tables of polars, pyarrow and xarray, as arrays. None of them is imported."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.modeling._tables import row_type

_COLUMNS = {
    "polars": ["Series"],
    "pyarrow": ["Array", "ChunkedArray", "Scalar"],
    "xarray": ["DataArray", "Variable"],
}
_TABLES = {"polars": ["DataFrame"], "pyarrow": ["RecordBatch", "Table"], "xarray": ["Dataset"]}


def is_foreign_column(value: object) -> bool:
    return _library_of(value, _COLUMNS) is not None


def is_foreign_table(value: object) -> bool:
    return _library_of(value, _TABLES) is not None


def column_values(column: Any) -> NDArray[Any]:
    """A new array. A null among numbers is NaN, and any other null is None."""
    if hasattr(column, "as_py"):
        return np.array(column.as_py())
    array, library = np.asarray(column).copy(), _library_of(column, _COLUMNS)
    if array.dtype.kind in "biuf" or library == "xarray":
        return array
    # Dates, text and lists stay Python's.
    items = column.to_list() if library == "polars" else column.to_pylist()
    return np.fromiter(items, object, len(items))


def columns_of(table: Any) -> dict[Any, Any]:
    library = _library_of(table, _TABLES)
    if library == "polars":
        return dict(table.to_dict())
    names = table if library == "xarray" else table.column_names
    return {name: table[name] for name in names}


def table_rows(table: Any) -> Iterator[Any]:
    """As named tuples."""
    columns = columns_of(table)
    first_axes = {getattr(column, "dims", ("row",))[:1] for column in columns.values()}
    if len(first_axes) != 1 or () in first_axes:
        raise TypeError("a table has rows only if it has columns, all with one first dimension")
    return map(row_type(tuple(map(str, columns))), *map(column_values, columns.values()))


def _library_of(value: object, classes: dict[str, list[str]]) -> str | None:
    for name, own in classes.items():
        library = sys.modules.get(name)
        if library and isinstance(value, tuple(getattr(library, kind) for kind in own)):
            return name
    return None
