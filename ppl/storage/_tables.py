"""The tables that a particle or a stream holds, taken apart and put together.

They are parts of a model's data, or pandas' own objects.
"""

import contextlib
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.modeling import (
    ColumnNames,
    Data,
    DataFrame,
    Differences,
    Labels,
    Row,
    Series,
    TablePositions,
    Times,
    is_pandas,
    positional,
    series,
)
from ppl.numerics import read_only
from ppl.storage._archive import damaged

_Parts = tuple[str, list[Any]] | None
_GROUPING_OPTIONS = "level", "sort", "observed", "dropna", "as_index", "group_keys"


def table_parts(value: Any) -> _Parts:
    """A name among `TABLE_MAKERS`, and the arguments for it."""
    kind = type(value)
    if kind is Series:
        array = value._cells if type(value._cells) is np.ndarray else value.values
        return "series", [array, value._labels, value.name, value._dtype]
    if kind is DataFrame:
        return "table", [value._columns, value._labels, value._names]
    if kind is ColumnNames:
        return "column_names", [list(value)]
    if kind is Row:
        return "row", [value._table, value._position]
    if kind is TablePositions:
        return "iloc", [value.owner]
    if kind is Times:
        return "table_times", [np.asarray(value)]
    if kind is Labels:
        is_part = value._key is not None
        return ("labels_part", [value._whole, value._key]) if is_part else ("labels", [value.index])
    if kind is np.ndarray and value.dtype == object and value.ndim == 1:
        cells = value.tolist()
        is_text = all(type(cell) is str and cell[-1:] != "\0" for cell in cells)
        return "objects", [value.flags.writeable, read_only(np.array(cells)) if is_text else cells]
    if is_pandas(value, "Series", "DataFrame") and "_labels" in vars(value):
        return "positional", [value.copy(), value._labels]
    return _pandas_parts(value) if kind.__module__.partition(".")[0] == "pandas" else None


def _pandas_parts(value: Any) -> _Parts:
    pandas = _pandas()
    if isinstance(value, pandas.Series | pandas.DataFrame) and value.attrs:
        return None
    if isinstance(value, pandas.DataFrame):
        columns = (_cells(column) for _, column in value.items())
        return "pandas_frame", [value.index, value.columns, *columns]
    if isinstance(value, pandas.Series):
        return "pandas_series", [_cells(value), value.index, value.name]
    if isinstance(value, pandas.MultiIndex):
        return "pandas_levels", list(map(value.get_level_values, range(value.nlevels)))
    if isinstance(value, pandas.RangeIndex):
        return "pandas_index", [range(value.start, value.stop, value.step), value.name, None]
    if isinstance(value, pandas.Index):
        frequency = value.freqstr if value.dtype.kind in "mM" else None
        return "pandas_index", [_cells(value), value.name, frequency]
    if isinstance(value, pandas.core.groupby.GroupBy):
        return _grouping_parts(value)
    if isinstance(value, dict):  # The `groups` of a `groupby`.
        return "pairs", [part for pair in value.items() for part in pair]
    if isinstance(value, pandas.Period):
        return "pandas_period", [value.ordinal, value.freqstr]
    if isinstance(value, pandas.Interval):
        return "pandas_interval", [value.left, value.right, value.closed]
    if isinstance(value, pandas.CategoricalDtype):
        return "pandas_categories", [value.categories, value.ordered]
    if isinstance(value, pandas.api.extensions.ExtensionDtype):
        with contextlib.suppress(TypeError):
            if pandas.api.types.pandas_dtype(str(value)) == value:
                return "pandas_type", [str(value)]
    if isinstance(value, pandas.api.extensions.ExtensionArray):
        if isinstance(value.dtype, np.dtype):
            return "pandas_array", [value.to_numpy(copy=True), value.dtype.str]
        cells = np.array(value.astype(object), object)
        cells[np.asarray(value.isna())] = None
        return "pandas_array", [cells, value.dtype]
    return ("pandas_missing", []) if value is pandas.NA else None


def _grouping_parts(value: Any) -> _Parts:
    """None if pandas would make other groups from them."""
    table, keys = value.obj, value.keys
    options = {name: getattr(value, name) for name in _GROUPING_OPTIONS}
    with contextlib.suppress(Exception):
        if table.ndim == 1 and value.level is None:  # Its keys may be columns that it has lost.
            own = [
                _pandas().Series(key.grouping_vector, table.index, name=key.name)
                for key in value._grouper.groupings
            ]
            keys = own if isinstance(keys, list) else own[0]
        parts: list[Any] = [table, keys, options, value._selection if table.ndim == 2 else None]
        twin = _grouping(*parts)
        if twin.ngroup().equals(value.ngroup()) and twin.size().equals(value.size()):
            return "pandas_groupby", parts
    return None


def _grouping(table: Any, keys: Any, options: dict[str, Any], columns: Any) -> Any:
    groups = table.groupby(keys, **options)
    return groups if columns is None else groups[columns]


def _cells(vector: Any) -> Any:
    return vector.to_numpy(copy=True) if isinstance(vector.dtype, np.dtype) else vector.array.copy()


def _pandas() -> Any:
    return importlib.import_module("pandas")


def _series(array: Any, labels: Labels | None, name: Any, dtype: Any) -> Any:
    """Compiled code does not know the labels of a slice that moves, so then none is found."""
    with contextlib.suppress(AttributeError):
        labels = labels or _labels([None] * len(array))
        if array.shape == labels.index.shape:
            return series(array, labels, name, dtype)
    raise damaged("a Series does not fit its labels")


def _labels(items: Any) -> Labels:
    return Labels(items if is_pandas(items, "Index") else _pandas().Index(items), Differences())


def _objects(is_writable: bool, cells: Any) -> Any:
    array = np.fromiter(cells if type(cells) is list else cells.tolist(), object, len(cells))
    return array if is_writable else read_only(array)


def _index(cells: Any, name: Any, frequency: str | None) -> Any:
    index = _pandas().Index(cells, getattr(cells, "dtype", None), name=name, tupleize_cols=False)
    with contextlib.suppress(ValueError):  # The name of a custom calendar leaves out its holidays.
        index = type(index)(index, freq=frequency) if frequency else index
    return index


def _frame(index: Any, names: Any, *columns: Any) -> Any:
    parts = {at: _pandas().Series(own, dtype=own.dtype) for at, own in enumerate(columns)}
    return _pandas().DataFrame(parts, range(len(index))).set_axis(index).set_axis(names, axis=1)


TABLE_MAKERS: dict[str, Callable[..., Any]] = {
    "series": _series,
    "table": DataFrame,
    "column_names": ColumnNames,
    "row": Row,
    "iloc": TablePositions,
    "table_times": lambda array: array.view(Times),
    "index": lambda index: Data().freeze(index),
    "labels": _labels,
    "labels_part": Labels.part,
    "objects": _objects,
    "positional": positional,
    "pandas_frame": _frame,
    "pandas_series": lambda cells, index, name: _pandas().Series(cells, index, cells.dtype, name),
    "pandas_levels": lambda *levels: _pandas().MultiIndex.from_arrays(levels),
    "pandas_index": _index,
    "pandas_groupby": _grouping,
    "pandas_period": lambda ordinal, frequency: _pandas().Period(ordinal=ordinal, freq=frequency),
    "pandas_interval": lambda *parts: _pandas().Interval(*parts),
    "pandas_categories": lambda *parts: _pandas().CategoricalDtype(*parts),
    "pandas_type": lambda name: _pandas().api.types.pandas_dtype(name),
    "pandas_array": lambda cells, dtype: _pandas().array(cells, dtype),
    "pandas_missing": lambda: _pandas().NA,
}
