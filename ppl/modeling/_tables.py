"""What a model sees of a table: its columns, which are quick to read, and its rows."""

import collections
import contextlib
import functools
import operator
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.modeling._copies import positional
from ppl.modeling._delegation import Delegating, Method, private_copy
from ppl.modeling._frozen import Frozen, refuse_write
from ppl.modeling._grid import grid
from ppl.modeling._labels import ARRAY_LIKE, COUNTED, SHADOWED, Labels
from ppl.modeling._series import (
    Positions,
    Series,
    are_paired,
    is_by_position,
    pair_with_table,
    series,
)
from ppl.numerics import read_only

# The attributes of pandas, other than methods, that a column may well be named after.
_SHADOWED = {"T", "axes", "dtype", "empty", "flags", "index", "name", "ndim", "size", "style"}


class Table(Frozen):
    """Read-only columns, by name."""

    _columns: dict[Any, Any]

    def __init__(self, columns: dict[Any, Any]) -> None:
        vars(self)["_columns"] = columns

    __setitem__ = __delitem__ = __setattr__ = __delattr__ = refuse_write

    def __getitem__(self, key: Any) -> Any:
        return self._columns[key]

    def __len__(self) -> int:
        return len(next(iter(self._columns.values()), ()))

    def __iter__(self) -> Iterator[Any]:
        return iter(self._columns)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.values, dtype, copy=copy)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self._columns)

    @functools.cached_property
    def values(self) -> NDArray[Any]:
        columns = [column.values for column in self._columns.values()]
        try:
            return read_only(np.column_stack(columns).copy())
        except (TypeError, ValueError):  # Dates beside numbers, or no columns.
            return read_only(np.array(self._pandas()))

    def to_numpy(self, dtype: Any = None, copy: bool = False, **options: Any) -> NDArray[Any]:
        if options:
            return self._pandas().to_numpy(dtype, copy=True, **options)  # type: ignore[no-any-return]
        return self.__array__(dtype, copy or None)

    _pandas: Any


class _Operators(Delegating):
    """With an array or one of NumPy's numbers it acts as an array, and else as in pandas."""

    values: Any

    def _operate(self, function: Any, is_reflected: bool, *others: Any) -> Any:
        is_numpys = any(isinstance(other, np.ndarray | np.generic) for other in others)
        if is_numpys or function in (operator.eq, operator.ne):
            if type(others[0]) is Series:
                pair_with_table(
                    others[0]._labels, self, is_reflected and function is operator.matmul
                )
            operands = [self.values, *others]
            return self._from_array(function(*operands[:: -1 if is_reflected else 1]), function)
        operands = [*map(private_copy, (self, *others))]
        return self._answer(function(*operands[:: -1 if is_reflected else 1]))

    def _series_of(self, array: NDArray[Any], name: Any) -> Any:
        return series(array, self._labels, name)

    def _from_array(self, array: Any, function: Any) -> Any:
        raise NotImplementedError

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else self._from_array(array, context and context[0])

    def copy(self, deep: bool = True) -> Any:
        """A real one, which can be changed."""
        return self._pandas().copy()

    __copy__ = copy

    def __repr__(self) -> str:
        return repr(self._pandas())


def _operator(name: str, is_reflected: bool) -> Any:
    function = getattr(operator, f"__{name}__")
    return lambda self, *others: self._operate(function, is_reflected, *others)


for _name in "add sub mul truediv floordiv mod pow matmul and or xor".split():  # noqa: SIM905
    setattr(_Operators, f"__{_name}__", _operator(_name, False))
    setattr(_Operators, f"__r{_name}__", _operator(_name, True))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert"):
    setattr(_Operators, f"__{_name}__", _operator(_name, False))


class TablePositions(Positions):
    def __getitem__(self, key: Any) -> Any:
        return self.owner._at(key)


class DataFrame(_Operators, Table):
    """Its columns are `Series` with its labels."""

    __class__ = property(lambda self: sys.modules["pandas"].DataFrame)
    __hash__ = None  # type: ignore[assignment]
    _names: Any

    def __init__(self, columns: dict[Any, Any], labels: Labels, names: Any = None) -> None:
        """`names` is the Index of its columns, if there is more to that than the names."""
        vars(self).update(_columns=columns, _labels=labels, _names=names)
        # Here they are found with no call, and before a method of the same name.
        vars(self).update({name: columns[name] for name in columns if _is_attribute(name)})

    def __reduce__(self) -> tuple[Any, ...]:
        return DataFrame, (self._columns, self._labels, self._names)

    def __getitem__(self, key: Any) -> Any:
        try:
            return self._columns[key]
        except (KeyError, TypeError):
            pass
        if isinstance(key, list) and key and isinstance(key[0], bool | np.bool_):
            key = np.array(key)
        if isinstance(key, list) and len(key) == len(self._columns.keys() & key):
            return DataFrame({name: self._columns[name] for name in key}, self._labels)
        is_rows = isinstance(key, np.ndarray) and key.dtype.kind in "biu" and key.ndim == 1
        if type(key) is slice:
            is_rows = is_by_position(key)
        is_rows = is_rows and are_paired(self, key)
        return self._rows(key) if is_rows else Method(self, "__getitem__")(key)

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_columns", ()):
            return _cell(self, name, self._columns[name])
        return self._from_pandas(name)

    def __len__(self) -> int:
        return super().__len__() if self._columns else len(self._labels.index)

    @property
    def columns(self) -> "ColumnNames":
        return ColumnNames(self._columns)

    iloc = property(TablePositions)

    def copy(self, deep: bool = True) -> Any:
        return positional(super().copy(), self._labels)

    __copy__ = copy

    def items(self) -> Iterator[tuple[Any, Series]]:
        return iter(self._columns.items())

    def iterrows(self) -> Iterator[tuple[int, "Row"]]:
        self._count_rows()
        return enumerate(self.iloc)

    def itertuples(self, index: bool = True, name: str | None = "Pandas") -> Iterator[Any]:
        columns = self._columns
        if index:
            self._count_rows()
        rows = zip(*[range(len(self))] * bool(index), *columns.values(), strict=True)
        names = ("Index",) * bool(index) + tuple(map(str, columns))
        return rows if name is None else map(row_type(names, name)._make, rows)

    def _count_rows(self) -> None:
        if len(self) and not self._labels.counts_from_0:
            self._labels.note(COUNTED)

    def _cell_at(self, key: Any) -> Any:
        is_cell = type(key) is tuple and len(key) == 2 and type(key[1]) is str
        return self[key[1]]._cell_at(key[0]) if is_cell and key[1] in self._columns else None

    def _at(self, key: Any) -> Any:
        rows, columns = key if type(key) is tuple else (key(self) if callable(key) else key, None)
        if columns is None:
            is_one = isinstance(rows, int | np.integer)
            return Row(self, range(len(self))[rows]) if is_one else self._rows(rows)
        names = list(self._columns)
        if isinstance(columns, int | np.integer):
            return self._columns[names[columns]].iloc[rows]
        if np.ndim(rows) and np.ndim(columns) and len(rows) == len(columns):
            self._labels.note(ARRAY_LIKE)
            return self.values[key]
        part = self[[names[at] for at in np.arange(len(names))[columns]]]._at(rows)
        if type(part) is Row:
            return series(read_only(part.values), part._labels, self._labels.index[rows])
        return grid(part.values, part._labels, part._column_labels)

    def _rows(self, key: Any) -> "DataFrame":
        key = key if type(key) is slice else np.asarray(key)
        labels = self._labels.part(key)
        columns = {
            name: series(read_only(own.values[key]), labels, name, own._dtype)
            for name, own in self._columns.items()
        }
        return DataFrame(columns, labels, self._names)

    def _pandas(self) -> Any:
        if "_whole" not in vars(self):
            arrays = {at: own._pandas() for at, own in enumerate(self._columns.values())}
            whole = self.__class__(arrays, None if arrays else self._labels.index)
            whole.columns = self._column_labels.index
            vars(self)["_whole"] = whole
        return vars(self)["_whole"]

    @functools.cached_property
    def _column_labels(self) -> Labels:
        names = self._names if self._names is not None else ColumnNames(self._columns)._pandas()
        return Labels(names, self._labels.differences)

    def _from_array(self, array: Any, function: Any) -> Any:
        if function in (operator.matmul, np.matmul):
            is_by_rows = np.shape(array) == self.shape[:1]
            return series(np.asarray(array), self._labels) if is_by_rows else array
        is_like = type(array) is np.ndarray and array.shape == self.shape
        return grid(array, self._labels, self._column_labels) if is_like else array


def _is_attribute(name: Any) -> bool:
    is_own = name in ("copy", "iterrows", "itertuples", "to_numpy", "values")
    return type(name) is str and name[:1] != "_" and not is_own and not _is_shadowed(name)


def _is_shadowed(name: str) -> bool:
    return name in _SHADOWED - {"dtype", "name"}


def _cell(owner: Any, name: str, value: Any) -> Any:
    if name in _SHADOWED and hasattr(owner.__class__, name):
        owner._labels.note(SHADOWED.format(name))
    return value


class Row(_Operators, Frozen):
    """A row of a `DataFrame`: a Series whose cells keep the types of their columns."""

    __class__ = property(lambda self: sys.modules["pandas"].Series)
    __hash__ = None  # type: ignore[assignment]
    __setitem__ = __setattr__ = refuse_write
    _table: DataFrame
    _position: int

    def __init__(self, table: DataFrame, position: int) -> None:
        vars(self).update(_table=table, _position=position, _labels=table._column_labels)

    def __reduce__(self) -> tuple[Any, ...]:
        return Row, (self._table, self._position)

    def __getitem__(self, key: Any) -> Any:
        with contextlib.suppress(KeyError, TypeError):
            return self._table._columns[key]._cells[self._position]
        is_position = isinstance(key, int | np.integer)
        return list(self)[key] if is_position else Method(self, "__getitem__")(key)

    def __getattr__(self, name: str) -> Any:
        if "_table" in vars(self) and name in self._table._columns:
            return _cell(self, name, self._table._columns[name]._cells[self._position])
        return self._from_pandas(name)

    def __iter__(self) -> Iterator[Any]:
        return iter([own._cells[self._position] for own in self._table._columns.values()])

    def __contains__(self, item: Any) -> bool:
        return (isinstance(item, str) and item in self._table._columns) or item in list(self)

    def __len__(self) -> int:
        return len(self._table._columns)

    def to_numpy(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        is_numeric = all(own.dtype.kind in "biuf" for own in self._table._columns.values())
        return np.array(list(self), dtype or (None if is_numeric else object))

    __array__, values = to_numpy, property(to_numpy)

    def _pandas(self) -> Any:
        name = self._table._labels.index[self._position]
        return self.__class__(list(self), self._labels.index, name=name)

    def _from_array(self, array: Any, function: Any) -> Any:
        is_like = np.shape(array) == (len(self),) and function not in (operator.matmul, np.matmul)
        return series(np.asarray(array), self._labels) if is_like else array


class ColumnNames(list[Any]):
    """The columns of a `DataFrame`: a list, with the methods of an Index."""

    def _pandas(self) -> Any:
        return sys.modules["pandas"].Index(list(self))

    def __getattr__(self, name: str) -> Any:
        if name[0] == "_":
            raise AttributeError(name)
        return getattr(self._pandas(), name)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is slice:
            return ColumnNames(super().__getitem__(key))
        return super().__getitem__(key) if np.ndim(key) == 0 else self._pandas()[key]

    def __eq__(self, other: Any) -> Any:
        return super().__eq__(other) if isinstance(other, list) else self._pandas() == other

    def __ne__(self, other: Any) -> Any:
        return super().__ne__(other) if isinstance(other, list) else self._pandas() != other


@functools.cache
def row_type(names: tuple[str, ...], name: str = "Pandas") -> Any:
    return collections.namedtuple(name, names, rename=True)
