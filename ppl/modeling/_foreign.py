"""The columns and tables of polars, pyarrow and xarray, and pandas' Index, as arrays.

None of those libraries is imported.
"""

import copy
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.modeling._delegation import has_gaps
from ppl.modeling._labels import is_pandas_vector
from ppl.modeling._series import Column
from ppl.modeling._tables import Table, row_type
from ppl.modeling._times import as_in_a_table, as_time
from ppl.numerics import as_element

_COLUMNS = {
    "polars": ["Series"],
    "pyarrow": ["Array", "ChunkedArray", "Scalar"],
    "xarray": ["DataArray", "Variable"],
}
_TABLES = {"polars": ["DataFrame"], "pyarrow": ["RecordBatch", "Table"], "xarray": ["Dataset"]}
# polars and xarray skip what is missing, divide by n - 1, or take the names of axes.
OWN_METHODS = "clip", "max", "mean", "min", "prod", "sort", "std", "sum", "var"


def with_source(frozen: Any, source: Any, key: Any = None) -> Any:
    """It leaves what it lacks to the object of another library that it was, or to `source[key]`."""
    if not isinstance(source, Column | Table) or "_source" in vars(source):
        vars(frozen)["_source"] = source, key
    return frozen


def source_of(value: Any) -> Any:
    """The value itself, if it has none."""
    if type(value) not in (ForeignColumn, ForeignTable) or "_source" not in vars(value):
        return value
    source, key = vars(value)["_source"]
    return source if key is None else source_of(source)[key]


class ForeignTable(Table):
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, list) and key and isinstance(key[0], bool | np.bool_):
            key = np.array(key)
        if isinstance(key, list):
            return with_source(ForeignTable({name: self[name] for name in key}), self, key)
        if isinstance(key, slice | np.ndarray):
            return with_source(ForeignTable({name: self[name][key] for name in self}), self, key)
        return (
            self._columns if isinstance(key, str) and key in self._columns else source_of(self)
        )[key]

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_columns", ()):
            return self._columns[name]
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(source_of(self), name)

    def __reduce__(self) -> tuple[Any, ...]:
        if "_source" not in vars(self):
            return ForeignTable, (self._columns,)
        return with_source, (ForeignTable(self._columns), *vars(self)["_source"])

    def __copy__(self) -> Any:
        return copy.deepcopy(source_of(self))


class ForeignColumn(Column):
    """It and its slices have their library's methods. Arithmetic gives a plain array."""

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)
        if type(part) is ForeignColumn:
            return with_source(part, self, key)
        is_time = self.dtype.kind in "mM" and is_pandas_vector(_first_source(self))
        return as_time(part) if is_time else as_element(part)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or (source := source_of(self)) is self:
            raise AttributeError(f"this array has no attribute {name!r}")
        return getattr(source, name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if "_source" not in vars(self):
            return super().__reduce_ex__(protocol)
        return with_source, (self.view(), *vars(self)["_source"])

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        operands = [source_of(o) if _is_whole(o) else o for o in context[1]] if context else []
        if sum(hasattr(type(operand), "dims") for operand in operands) > 1:
            array = context[0](*operands)  # xarray pairs axes by name, and elements by label.
        return super().__array_wrap__(array, context, return_scalar)


def _first_source(value: Any) -> Any:
    while type(value) is ForeignColumn and "_source" in vars(value):
        value = vars(value)["_source"][0]
    return value


def _is_whole(value: object) -> bool:
    return type(value) is ForeignColumn and vars(value).get("_source", (None, 0))[1] is None


def _as_its_library_has_it(name: str) -> Any:
    def method(column: Column, *args: Any, **options: Any) -> Any:
        # NumPy's functions call such a method with `out`, and expect an array's.
        source = column if "out" in options else source_of(column)
        if source is column or not hasattr(source, name):
            return getattr(np.ndarray, name)(column, *args, **options)
        result = getattr(source, name)(*args, **options)
        return result.item() if getattr(result, "ndim", None) == 0 else as_in_a_table(result)

    method.__name__ = name
    return method


for _name in OWN_METHODS:
    setattr(ForeignColumn, _name, _as_its_library_has_it(_name))


def methods_unlike_numpys(array: NDArray[Any]) -> frozenset[str]:
    """Those of a slice of it."""
    if type(array) is not ForeignColumn:
        return frozenset()
    return frozenset(OWN_METHODS if has_gaps(array.values) else ("clip", "sort", "std", "var"))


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
