"""Makes a model's own read-only copy of its arguments, in the forms of clean arrays."""

import contextlib
import copy
import inspect
import numbers
import random
import sys
import zlib
from collections.abc import Iterator, MappingView, MutableMapping, MutableSequence, MutableSet
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.errors import ModelError, TaskError
from ppl.modeling._delegation import WIDEST
from ppl.modeling._foreign import (
    ForeignColumn,
    ForeignTable,
    column_values,
    columns_of,
    is_foreign_column,
    is_foreign_table,
    source_of,
    with_source,
)
from ppl.modeling._frozen import (
    WRITE_TO_DATA,
    Frozen,
    FrozenDict,
    FrozenList,
    FrozenSet,
    attributes_of,
    blank_record,
    fill,
)
from ppl.modeling._labels import Differences, Labels, is_pandas, is_pandas_vector
from ppl.modeling._requests import Request
from ppl.modeling._series import Column, Series, series
from ppl.modeling._stream import Stream
from ppl.modeling._tables import DataFrame, Row
from ppl.numerics import read_only
from ppl.tasks import ATOMS, Shared, deep_copy, is_users, memory_owner, same_state

RANDOM_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_PLAIN = {float, int, bool, str, type(None)}


class Data:
    """Freezes values, and can tell afterwards whether anything wrote to their arrays regardless."""

    def __init__(self, trust_frozen: bool = True) -> None:
        self._trust_frozen = trust_frozen
        self.has_random_generator = False
        # What the caller marked as `Shared`, and what could only be copied but not frozen.
        self.shared: list[Any] = []
        self.unfrozen: list[Any] = []
        self.streams: set[Stream[Any]] = set()
        self.differences, self.has_tables = Differences(), False
        self._arrays: list[NDArray[Any]] = []
        # Containers that cannot refuse a write, each with a copy of it as it was.
        self._watched: list[tuple[Any, Any]] = []
        self._checksum: int | None = None
        self._memo: dict[int, tuple[Any, Any]] = {}

    def freeze(self, value: Any) -> Any:
        if type(value) in _PLAIN:
            return value
        if isinstance(value, Stream):
            self.streams.add(value)
            return value
        if isinstance(value, Frozen) and self._trust_frozen:
            return value
        if id(value) not in self._memo:
            self._memo[id(value)] = value, self._freeze(value)
        return self._memo[id(value)][1]

    @property
    def bytes_held(self) -> int:
        return sum(array.nbytes for array in self._arrays)

    def seal(self) -> None:
        """Let go of the caller's objects."""
        self._memo.clear()

    def check_unchanged(self) -> None:
        """The first call takes a checksum. `np.add.at` writes even to a read-only array."""
        checksum = 0
        for array in self._arrays:
            checksum = zlib.crc32(array.ravel("K").view(np.uint8).data, checksum)
        if self._checksum is None:
            self._checksum = checksum
        elif checksum != self._checksum or not all(
            same_state(*pair, when_unsure=True) for pair in self._watched
        ):
            raise ModelError(f"an argument was changed during the run: {WRITE_TO_DATA}")

    def _freeze(self, value: Any) -> Any:
        if isinstance(value, Request):
            value._refuse()
        if isinstance(value, Shared):
            self.shared.append(value.value)
            return value.value
        if is_missing(value):
            return np.nan
        if type(value) in (Column, ForeignColumn):
            return with_source(self._array(np.asarray(value)).view(type(value)), source_of(value))
        if type(value) is Series:
            array = self._array(value.values)
            return series(array, self.freeze(value._labels), value.name, value._dtype)
        if isinstance(value, np.ndarray):
            return self._array(value)
        if type(value) is ForeignTable:
            columns = {name: self.freeze(value[name]) for name in value}
            return with_source(ForeignTable(columns), source_of(value))
        if type(value) is Labels:
            return Labels(value.index, self.differences)
        self.has_tables |= type(value) is DataFrame or is_pandas(value, "DataFrame")
        if type(value) is DataFrame:
            columns = {name: self.freeze(value[name]) for name in value}
            return DataFrame(columns, self.freeze(value._labels), value._names)
        if type(value) is Row:
            return Row(self.freeze(value._table), value._position)
        if isinstance(value, Frozen):
            return self._container(copy.copy(value))
        if isinstance(value, np.number | np.bool_) and not isinstance(value, np.timedelta64):
            return value.item()
        if is_pandas(value, "Series", "DataFrame"):
            return self._labelled(value, Labels(value.index.copy(deep=True), self.differences))
        if is_pandas_vector(value):
            return with_source(self._array(_values_of(value)).view(ForeignColumn), value.copy())
        if is_foreign_column(value) or is_foreign_table(value):
            return self._foreign(value)
        if type(value) in ATOMS or isinstance(value, type | FunctionType | np.ufunc):
            return value
        if isinstance(value, MethodType):
            return MethodType(value.__func__, self.freeze(value.__self__))
        return self._container(value)

    def _labelled(self, value: Any, labels: Labels) -> Any:
        if value.ndim == 1:
            dtype = None if isinstance(value.dtype, np.dtype) else value.dtype
            return series(self._array(_values_of(value)), labels, value.name, dtype)
        if not value.columns.is_unique:
            raise ValueError("a DataFrame that is passed to a model needs distinct column names")
        columns = {name: self._labelled(column, labels) for name, column in value.items()}
        return DataFrame(columns, labels, value.columns.copy(deep=True))

    def _foreign(self, value: Any) -> Any:
        if is_foreign_table(value):
            frozen: Any = ForeignTable({k: self.freeze(v) for k, v in columns_of(value).items()})
        elif not (frozen := self._array(column_values(value)).view(ForeignColumn)).ndim:
            return self.freeze(frozen[()])
        return with_source(frozen, copy.deepcopy(value))

    def _container(self, value: Any) -> Any:
        kind = type(value)
        if kind is list or isinstance(value, MappingView):
            return FrozenList(
                value if _PLAIN.issuperset(map(type, value)) else map(self.freeze, value)
            )
        if isinstance(value, tuple):
            return getattr(kind, "_make", tuple)(map(self.freeze, value))
        if kind is dict:
            return FrozenDict({key: self.freeze(item) for key, item in value.items()})
        if kind is set:
            return FrozenSet(value)
        if isinstance(value, Iterator):
            raise TypeError(
                f"a model cannot take an iterator ({kind.__name__}), as its first run would use it "
                "up; pass list(...) of it"
            )
        if is_plain_record(kind):
            frozen = blank_record(kind, frozen=True)
            self._memo[id(value)] = value, frozen
            return fill(frozen, {name: self.freeze(v) for name, v in attributes_of(value).items()})
        return self._other(value)

    def _other(self, value: Any) -> Any:
        """A deep copy. If it is a container, a write to it is found at the end of the run."""
        owner = getattr(value, "__self__", value)
        self.has_random_generator |= isinstance(owner, RANDOM_GENERATORS)
        original = value
        with contextlib.suppress(TaskError):  # An open file, say, is used as it is.
            value = deep_copy(value)
        is_copy = value is not original
        if is_copy and isinstance(value, MutableMapping | MutableSequence | MutableSet):
            if isinstance(value, dict):
                dict.update(value, {key: self.freeze(item) for key, item in value.items()})
            self._watched.append((value, deep_copy(value)))
        elif is_copy and hasattr(value, "sum_duplicates"):
            value.sum_duplicates()  # A SciPy sparse matrix would do so later, in place.
            self._arrays += [part for part in vars(value).values() if type(part) is np.ndarray]
        self.unfrozen.append(value)
        return value

    def _array(self, array: NDArray[Any]) -> NDArray[Any]:
        if isinstance(array, np.ma.MaskedArray):
            masked = np.ma.getmaskarray(array)
            filler: Any = np.nan if array.dtype.kind in "biuf" else None
            array = np.where(masked, filler, array.data) if masked.any() else array.data
        if array.dtype == object:
            array = self._objects(array)
        dtype = WIDEST.get(array.dtype.kind, array.dtype)
        if array.dtype == np.uint64 and array.max(initial=0) > np.iinfo(np.int64).max:
            dtype = array.dtype
        if array.dtype != dtype or memory_owner(array).flags.writeable:
            kind = type(array) if isinstance(array, np.matrix | np.recarray) else None
            array = read_only(np.array(array, dtype))
            array = array.view(kind) if kind else array
        if not array.dtype.hasobject:
            self._arrays.append(np.asarray(array))
        return array

    def _objects(self, array: NDArray[Any]) -> NDArray[Any]:
        items = [self.freeze(item) for item in array.flat]
        if all(item is None or isinstance(item, numbers.Real) for item in items):
            filled = [np.nan if item is None else item for item in items]
            return np.array(filled).reshape(array.shape)
        return np.fromiter(items, object, len(items)).reshape(array.shape)


def _values_of(vector: Any) -> NDArray[Any]:
    """Those of a Series. Missing numbers become NaN, and other missing values None."""
    if isinstance(vector.dtype, np.dtype) and vector.dtype != object:
        return np.asarray(vector)
    values = np.array(vector.astype(object), dtype=object)
    values[np.asarray(vector.isna())] = None
    return values


def as_submodel_argument(value: Any, common: Any = None) -> Any:
    """A particle's own values are passed on as they are. Only data from outside is made clean."""
    if type(value) in _PLAIN:
        return value
    is_unclean = isinstance(value, np.ma.MaskedArray | Shared | Request)
    if not is_unclean and not is_pandas(value, "Series", "DataFrame"):
        return value
    data = Data()
    if common:
        data.differences = common.data.differences
    return data.freeze(value)


def is_missing(value: object) -> bool:
    """Whether `value` is one of the markers for a missing value, other than NaN."""
    return (
        value is None
        or value is np.ma.masked
        or value is getattr(sys.modules.get("pandas"), "NA", None)
    )


def is_plain_record(kind: type) -> bool:
    """Whether instances are no more than attributes, and of a class that the user wrote."""
    if kind is SimpleNamespace:
        return True
    plain: bool = inspect.getattr_static(kind, "__new__") is object.__new__
    return is_users(kind) and plain and not hasattr(kind, "__deepcopy__")
