"""What a model sees of pandas objects: plain arrays by position, with pandas' spelling of access.

Indexing a real Series costs more than all the rest of a particle's step.
"""

import collections
import functools
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.modeling._frozen import Frozen, refuse_write


def is_pandas(value: object, *class_names: str) -> bool:
    """Without importing pandas: if it is not loaded, nothing is one of its objects."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, tuple(getattr(pandas, n) for n in class_names))


def is_exactly_pandas(value: object, class_name: str) -> bool:
    return type(value) is getattr(sys.modules.get("pandas"), class_name, None)


def is_pandas_vector(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return is_pandas(value, "Series", "Index") or (
        pandas is not None and isinstance(value, pandas.api.extensions.ExtensionArray)
    )


def vector_values(vector: Any) -> NDArray[Any]:
    """The values of a Series. Missing numbers become NaN, and other missing values None."""
    if isinstance(vector.dtype, np.dtype) and vector.dtype != object:
        return np.asarray(vector)
    values = np.array(vector.astype(object), dtype=object)
    values[np.asarray(vector.isna())] = None
    return values


def with_source(frozen: Any, source: Any, key: Any = None) -> Any:
    """It leaves what it lacks to the object of another library that it was, or to `source[key]`."""
    if not isinstance(source, Column | Table) or "_source" in vars(source):
        vars(frozen)["_source"] = source, key
    return frozen


def source_of(value: Any) -> Any:
    """The value itself, if it has none."""
    if not isinstance(value, Column | Table) or "_source" not in vars(value):
        return value
    source, key = vars(value)["_source"]
    return source if key is None else source_of(source)[key]


class Column(np.ndarray[Any, np.dtype[Any]]):
    """A Series as a read-only array."""

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> NDArray[Any]:
        return np.array(self, dtype, copy=copy or None)

    @property
    def values(self) -> NDArray[Any]:
        return np.asarray(self)

    iloc = iat = property(lambda self: self)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"a Series in a model is a NumPy array with iloc, values and to_numpy; it has no "
            f"{name!r}. Use NumPy for that, or do it before calling the model"
        )

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)


class Row(Frozen):
    """One row of a `Table`: `row["y"]` or `row.y`, and its values when it is iterated."""

    _cells: dict[Any, Any]

    def __init__(self, cells: dict[Any, Any]) -> None:
        vars(self)["_cells"] = cells

    __setitem__ = __setattr__ = refuse_write

    def __getitem__(self, name: Any) -> Any:
        return self._cells[name]

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_cells", ()):
            raise AttributeError(f"the row has no column {name!r}")
        return self._cells[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._cells.values())

    def to_numpy(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(list(self), dtype)

    def __len__(self) -> int:
        return len(self._cells)

    def copy(self) -> Any:
        import pandas

        return pandas.Series(self._cells)

    __array__, __copy__, values = to_numpy, copy, property(to_numpy)


class Table(Frozen):
    """A DataFrame as read-only columns."""

    _columns: dict[Any, Column]

    def __init__(self, columns: dict[Any, Any]) -> None:
        vars(self)["_columns"] = columns

    __setitem__ = __delitem__ = __setattr__ = __delattr__ = refuse_write

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, list) and key and isinstance(key[0], bool | np.bool_):
            key = np.array(key)
        if isinstance(key, list):
            return with_source(Table({name: self._columns[name] for name in key}), self, key)
        if isinstance(key, slice | np.ndarray):
            return with_source(Table({n: own[key] for n, own in self._columns.items()}), self, key)
        is_own = "_source" not in vars(self) or (isinstance(key, str) and key in self._columns)
        return (self._columns if is_own else source_of(self))[key]

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_columns", ()):
            if not name.startswith("_") and (source := source_of(self)) is not self:
                return getattr(source, name)
            raise AttributeError(
                f"a DataFrame in a model has no {name!r}; it has its columns, len, shape, columns, "
                "iloc, iterrows, itertuples, values, to_numpy and copy. Do the rest before calling "
                "the model"
            )
        return self._columns[name]

    def __len__(self) -> int:
        return len(next(iter(self._columns.values()), ()))

    def __iter__(self) -> Iterator[Any]:
        return iter(self._columns)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self.to_numpy(dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        if "_source" not in vars(self):
            return Table, (self._columns,)
        return with_source, (Table(self._columns), *vars(self)["_source"])

    def copy(self) -> Any:
        """A real DataFrame, with its rows numbered from 0."""
        import pandas

        return pandas.DataFrame({name: np.array(column) for name, column in self._columns.items()})

    def __eq__(self, other: object) -> Any:
        return self.values == other

    def __ne__(self, other: object) -> Any:
        return self.values != other

    __copy__ = copy

    @property
    def columns(self) -> list[Any]:
        return list(self._columns)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self._columns)

    @property
    def iloc(self) -> "_Positions":
        return _Positions(self)

    @property
    def values(self) -> NDArray[Any]:
        return self.to_numpy()

    def to_numpy(self, dtype: Any = None) -> NDArray[Any]:
        if "_matrix" not in vars(self):
            matrix = vars(self)["_matrix"] = np.column_stack(
                [c.values for c in self._columns.values()]
            ).copy()
            matrix.flags.writeable = False
        return np.asarray(vars(self)["_matrix"], dtype)

    def iterrows(self) -> Iterator[tuple[int, Row]]:
        return enumerate(map(self.iloc.__getitem__, range(len(self))))

    def itertuples(self, index: bool = True) -> Iterator[Any]:
        columns = {"Index": range(len(self)), **self._columns} if index else self._columns
        return map(row_type(tuple(map(str, columns))), *columns.values())


@functools.cache
def row_type(names: tuple[str, ...]) -> Any:
    return collections.namedtuple("Pandas", names, rename=True)


class _Positions:
    def __init__(self, table: Table) -> None:
        self.table = table

    __setitem__ = refuse_write

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple):
            rows, columns = key
            if isinstance(columns, int | np.integer):
                return self.table[self.table.columns[columns]][rows]
            return self.table.values[key]
        if isinstance(key, int | np.integer):
            return Row({name: self.table[name][key] for name in self.table})
        return self.table[key if isinstance(key, slice) else np.asarray(key)]
