"""What a model sees of a Series: an array with labels, which leaves all else to pandas.

To index a real Series costs more than all the rest of a particle's step.
"""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.modeling._delegation import (
    SKIPPING_NAN,
    Delegating,
    Method,
    as_arrays,
    as_pandas,
    has_gaps,
    is_pandas_2,
    private_copy,
)
from ppl.modeling._frozen import FrozenList, refuse_write
from ppl.modeling._labels import (
    CONTAINS,
    PAIRED,
    PAIRED_WITH_TABLE,
    Differences,
    Labels,
    by_position,
    is_pandas,
)
from ppl.modeling._times import Times
from ppl.numerics import SCALARS, pure

_INTEGERS = {int, np.int64}
_LABELS = {str, *_INTEGERS}
_PLAIN = {*SCALARS, np.ndarray, list, FrozenList, tuple}
# Those that arrays and Series both have.
COMMON_METHODS = [*SKIPPING_NAN, "clip", "round"]
CALLING_METHODS = {getattr(np, name): name for name in COMMON_METHODS}
CALLING_METHODS |= {np.amax: "max", np.amin: "min", np.around: "round"}
KEEPING_ROWS = {"clip", "cumprod", "cumsum", "round"}
set_class = vars(object)["__class__"].__set__


class Column(np.ndarray[Any, np.dtype[Any]]):
    """An array with no labels that has pandas' ways to ask for an array."""

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> NDArray[Any]:
        return np.array(self, dtype, copy=copy or None)

    @property
    def values(self) -> NDArray[Any]:
        return np.asarray(self)

    iloc: Any = property(lambda self: self)
    iat: Any = iloc

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)


@functools.cache
def _class_of_both() -> type:
    """What `isinstance` and `singledispatch` go by. For the latter an array comes first."""
    real = sys.modules["pandas"].Series
    if is_pandas_2():  # Whoever takes a Series for pandas' own has come here first.
        Series.flags = property(_Flags)  # type: ignore[assignment]
    members = {
        "__new__": lambda _, *args, **options: real(*args, **options),
        "__module__": "pandas",
    }
    return type("Series", (np.ndarray, real), members)


class _Flags:
    """Those of an array, and the one that `concat` reads in pandas 2."""

    allows_duplicate_labels = True

    def __init__(self, array: Any) -> None:
        vars(self)["_own"] = vars(np.ndarray)["flags"].__get__(array)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._own, name, value)

    def __getitem__(self, name: str) -> Any:
        return self._own[name]


class Positions:
    """`iloc` or `iat`."""

    __slots__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __getitem__(self, key: Any) -> Any:
        return self.owner._cells[key] if type(key) in _INTEGERS else self.owner._at(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not self.owner._is_writable():
            refuse_write()
        self.owner.values[key] = value


class Series(Delegating, Column):
    """Slices, arithmetic and the methods of a Series keep the labels. NumPy's others drop them."""

    name: Any
    # Its type in pandas, if NumPy has no such type.
    _dtype: Any
    # The array that gives its elements.
    _cells: Any
    __array_priority__ = 1000
    __class__ = property(lambda self: _class_of_both())
    iloc = iat = property(Positions)

    def __array_finalize__(self, parent: Any) -> None:
        if type(parent) is not np.ndarray:
            set_class(self, Column)

    def __getitem__(self, key: Any) -> Any:
        if type(key) in _INTEGERS:
            if key in self._labels.clashes and not self._labels.differences.first:
                self._labels.note(by_position(self.name, key))
            try:
                return self._cells[key]
            except IndexError:
                pass
        elif type(key) is str and (at := self._labels.positions.get(key)) is not None:
            return self._cells[at]
        if self._is_position(key):
            return self._at(key)
        return self._answer(private_copy(self)[as_pandas(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        if not self._is_writable():
            refuse_write()
        if self._is_position(key):
            self.values[key] = value
        else:
            self._change(lambda own: own.__setitem__(as_pandas(key), as_pandas(value)))

    def __getattr__(self, name: str) -> Any:
        is_label = name[0] != "_" and name in self._labels.positions
        is_label = is_label and not hasattr(sys.modules["pandas"].Series, name)
        return self[name] if is_label else self._from_pandas(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not self._is_writable():
            refuse_write()
        if name == "index":
            index = self._pandas().set_axis(value).index
            name, value = "_labels", Labels(index, self._labels.differences)
        if name in self._labels.positions and name != "name":
            self[name] = value
        else:
            super().__setattr__(name, value)

    def __iter__(self) -> Any:
        return iter(self._cells)

    def __contains__(self, item: Any) -> bool:
        is_label = False
        with contextlib.suppress(TypeError):
            is_label = item in self._labels.index
        if is_label and not isinstance(item, int | float | np.number):
            return True
        if (is_value := item in self.values) != is_label:
            self._labels.note(CONTAINS)
        return is_value

    def __repr__(self) -> str:
        return repr(self._pandas())

    __str__ = __repr__

    def __reduce_ex__(self, protocol: Any) -> Any:
        return series, (self.values, self._labels, self.name, self._dtype)

    def __deepcopy__(self, memo: Any) -> Any:
        return self._like(self.values.__deepcopy__(memo), self._dtype)

    @pure
    def copy(self, *_: Any, **__: Any) -> Any:
        return self._like(self.values.copy(), self._dtype)

    __copy__ = copy

    def view(self, *args: Any, **options: Any) -> Any:
        whole = self.values.view(*args, **options)
        return whole if args or options else self._like(whole, self._dtype)

    @pure
    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        with contextlib.suppress(TypeError):
            if self.dtype.kind in "biuf" and np.dtype(dtype).kind in "biuf":
                return self._like(self.values.astype(dtype, *args, **options))
        return self._either("astype", (dtype, *args), options)

    @pure
    def dot(self, other: Any, out: Any = None) -> Any:
        if out is None and not isinstance(other, list | np.ndarray):
            return Method(self, "dot")(other)
        are_paired(self, other)
        return self.values.dot(as_arrays(other), out)

    def tolist(self) -> Any:
        return list(self._cells) if self.dtype.kind in "mM" else self.values.tolist()

    @pure
    def to_numpy(self, dtype: Any = None, copy: bool = False, **options: Any) -> Any:
        if options:
            return Method(self, "to_numpy")(dtype, **options)
        return super().to_numpy(dtype, copy)

    @property
    def T(self) -> Any:
        return self

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in CALLING_METHODS and args and args[0] is self:
            return function._implementation(*args, **options)
        return super().__array_function__(function, types, args, options)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        labels, name, is_plain, arrays = self._labels, self.name, True, []
        for operand in operands:
            if (kind := type(operand)) is Series:
                is_plain &= operand._is_plain()
                name = name if operand.name == name else None
                if operand._labels is not labels and not are_paired(self, operand, method):
                    return ufunc(*map(private_copy, operands))
                operand = operand.values
            elif kind not in _PLAIN:
                if is_pandas(operand, "Series") and not are_paired(self, operand, method):
                    return ufunc(*map(private_copy, operands))
                if issubclass(kind, Delegating) and method == "__call__":
                    pair_with_table(
                        self._labels, operand, ufunc is np.matmul and self is operands[0]
                    )
                is_plain = False
            arrays.append(operand)
        if options or method != "__call__" or ufunc.signature:
            outputs = options.get("out", ())
            result = getattr(ufunc, method)(
                *arrays, **{k: as_arrays(v) for k, v in options.items()}
            )
            return outputs[0] if len(outputs) == 1 else result
        if not is_plain and not _compares_text(ufunc, operands):
            with contextlib.suppress(Exception):  # NumPy may yet have an answer.
                return self._answer(ufunc(*map(self._with_own_labels, operands)))
        result = ufunc(*arrays)
        is_like = type(result) is np.ndarray and result.shape == self.shape
        return series(result, labels, name) if is_like else result

    def _pandas(self) -> Any:
        if (whole := vars(self).get("_whole")) is None:
            dtype = self._dtype if self._dtype is not None else self.dtype
            dtype = None if dtype.kind in "SUmM" and self._dtype is None else dtype
            whole = _Kept(self.__class__(self.values.copy(), self._labels.index, dtype, self.name))
            if not self._may_change():
                vars(self)["_whole"] = whole
        return whole.value

    def _series_of(self, array: NDArray[Any], name: Any) -> Any:
        return series(array, self._labels, name)

    def _is_writable(self) -> bool:
        return bool(self.flags.writeable)

    def _may_change(self) -> bool:
        base = self.values.base
        return self._is_writable() or (isinstance(base, np.ndarray) and base.flags.writeable)

    def _cell_at(self, key: Any) -> Any:
        is_quick = type(key) in _LABELS and self._dtype is None and self.dtype.kind in "biuf"
        at = self._labels.positions.get(key) if is_quick else None
        return None if at is None else self._cells[at]

    def _is_plain(self) -> bool:
        """Whether its array holds all that pandas knows of its values."""
        return self.dtype.kind in "biuf" and getattr(self._dtype, "name", "") != "category"

    def _like(self, array: NDArray[Any], dtype: Any = None) -> "Series":
        return series(array, self._labels, self.name, dtype)

    def _with_own_labels(self, operand: Any) -> Any:
        if type(operand) is Series or is_pandas(operand, "Series"):
            return private_copy(operand).set_axis(self._labels.index)
        return operand

    def _is_position(self, key: Any) -> bool:
        """Whether an array takes the key. If pandas would take it too, that may be a difference."""
        labels = self._labels
        if type(key) is slice:
            return is_by_position(key)
        if type(key) is tuple:
            return all(part is None or part is ... or self._is_position(part) for part in key) and (
                sum(part is not None and part is not ... for part in key) <= 1
            )
        if key is None or key is ...:
            return True
        keys = np.asarray(key)
        if keys.dtype == bool:
            return not hasattr(key, "iloc") or are_paired(self, key)
        if keys.dtype.kind not in "iu":
            return not keys.size
        is_inside = ((-len(self) <= keys) & (keys < len(self))).all()
        if not labels.clashes:
            return bool(
                is_inside or labels.numbers is None or not np.isin(keys, labels.numbers).all()
            )
        if not is_inside:
            raise IndexError(f"{key} is out of range: {by_position(self.name)}")
        if clashing := labels.clashes.intersection(keys.flat):
            labels.note(by_position(self.name, min(clashing)))
        return True

    def _at(self, key: Any) -> Any:
        if type(key) is not slice:
            key = key(self) if callable(key) else as_arrays(key)
        part = self._cells[key]
        if type(part) is not np.ndarray or isinstance(key, int | np.integer):
            return part
        if part.ndim != 1 or type(key) is tuple or key is ...:
            return part.view(Column)
        return series(part, self._labels.part(key), self.name, self._dtype)

    def _change(self, change: Callable[[Any], Any]) -> Any:
        if not self._is_writable():
            refuse_write()
        result = change(whole := private_copy(self))
        fits = np.can_cast(np.asarray(whole).dtype, self.dtype)
        if not fits or not whole.index.equals(self._labels.index):
            raise ValueError(
                "a Series that comes from a model's data cannot change its labels or its type in "
                "place; make one that can with `pandas.Series(y.to_numpy(copy=True), y.index)`"
            )
        self.values[:] = np.asarray(whole)
        return None if result is whole else result

    def _either(self, name: str, args: Any, options: Any) -> Any:
        """pandas' answer if it has one, and else NumPy's."""
        try:
            return Method(self, name)(*args, **options)
        except (TypeError, ValueError):
            with contextlib.suppress(TypeError, ValueError):
                return getattr(self.values, name)(*as_arrays(args), **options)
            raise


def _common_method(name: str) -> Any:
    def method(self: Series, *args: Any, **options: Any) -> Any:
        if name in ("std", "var") and len(args) < 4:
            options.setdefault("ddof", 1)
        array = self.values
        skips = name in SKIPPING_NAN and has_gaps(array)
        if self._is_plain() and array.size > options.get("ddof", 0) and not skips:
            try:
                result = getattr(array, name)(*map(as_arrays, args), **options)
            except TypeError:  # An option that only pandas has.
                pass
            else:
                keeps_rows = name in KEEPING_ROWS and result.ndim == 1
                return self._like(result) if keeps_rows else result
        return self._either(name, args, options)

    method.__name__, method.__qualname__ = name, f"Series.{name}"
    return pure(method)


for _name in COMMON_METHODS:
    setattr(Series, _name, _common_method(_name))


def series(array: NDArray[Any], labels: Labels, name: Any = None, dtype: Any = None) -> Series:
    made = array.view(Series)
    own = made.__dict__
    own["_labels"], own["name"], own["_dtype"] = labels, name, dtype
    own["_cells"] = array.view(Times) if array.dtype.kind in "mM" else array
    return made


def is_by_position(key: slice) -> bool:
    start, stop = key.start, key.stop
    return (start is None or hasattr(start, "__index__")) and (
        stop is None or hasattr(stop, "__index__")
    )


def labels_of(value: Any) -> Labels:
    """Of a stand-in, or of a real Series."""
    return (
        value._labels if issubclass(type(value), Delegating) else Labels(value.index, Differences())
    )


def are_paired(own: Any, other: Any, method: str = "__call__") -> bool:
    """Whether arrays of their lengths go together. If not, pandas aligns them."""
    if method != "__call__" or (type(other) is not Series and not is_pandas(other, "Series")):
        return True
    if len(own) != len(other) and 1 not in (len(own), len(other)):
        return False
    if not own._labels.matches(labels_of(other)):
        own._labels.note(PAIRED)
    return True


def pair_with_table(own: Labels, table: Any, is_by_rows: bool) -> None:
    """Note labels that differ from those of a row, or of the columns or rows of a table."""
    labels = table._labels if is_by_rows or table.values.ndim == 1 else table._column_labels
    if len(own.index) == len(labels.index) and not own.matches(labels):
        own.note(PAIRED_WITH_TABLE)


def _compares_text(ufunc: Any, operands: Any) -> bool:
    """NumPy then gives what pandas does, and much sooner."""
    if ufunc not in (np.equal, np.not_equal) or type(operands[0]) is not Series:
        return False
    is_text = getattr(operands[0]._dtype, "name", "str") in ("str", "string", "category")
    return is_text and operands[0].dtype == object and type(operands[1]) is str


class _Kept:
    """Tasks share it."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def _copy_with(self, copier: object) -> "_Kept":
        return self
