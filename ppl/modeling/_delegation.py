"""How the stand-ins for a model's pandas data leave the work to pandas, and stay unchanged."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.modeling._copies import positional
from ppl.modeling._frozen import FrozenList, refuse_write
from ppl.modeling._labels import ARRAY_LIKE, Labels, is_pandas
from ppl.modeling._times import as_in_a_table

WIDEST = {"f": np.float64, "i": np.int64, "u": np.int64}
# pandas skips NaN in these, and so does NumPy's function of the name when it is given a Series.
SKIPPING_NAN = "all any argmax argmin cumprod cumsum max mean min prod std sum var".split()  # noqa: SIM905
_WRITERS = {"insert", "isetitem", "pop", "update"}
_INDEXERS = {"loc", "iloc", "at", "iat"}
_ACCESSORS = {"cat", "dt", "str"}


class Delegating:
    """It leaves the attributes that it lacks to the pandas object that it stands for."""

    _labels: Labels
    # Between those of a Series and a DataFrame, so that a real Series leaves an operator to it.
    __pandas_priority__ = 3500

    def _pandas(self) -> Any:
        """It may be shared, and so is never handed out."""
        raise NotImplementedError

    def _series_of(self, array: NDArray[Any], name: Any) -> Any:
        """With these labels."""
        raise NotImplementedError

    def _is_writable(self) -> bool:
        return False

    def _cell_at(self, key: Any) -> Any:
        """The number with this label, if that is quick to find. Else None."""

    def _answer(self, result: Any) -> Any:
        """A copy of what pandas gave. If it has the same rows as this, it is indexed as this is."""
        pandas = sys.modules["pandas"]
        if isinstance(result, pandas.core.window.rolling.BaseWindow):
            return Accessor(self, result)
        if is_pandas(result, "Series", "DataFrame") and result.index.equals(self._labels.index):
            if result.ndim == 1 and isinstance(result.dtype, np.dtype) and result.dtype != object:
                widest = WIDEST.get(result.dtype.kind) if result.dtype.itemsize < 8 else None
                return self._series_of(result.to_numpy(widest, copy=True), result.name)
            return positional(result.copy(), self._labels)
        is_array = isinstance(result, np.ndarray | pandas.api.extensions.ExtensionArray)
        is_mutable = is_array or is_pandas(result, "Series", "DataFrame", "Index")
        return result.copy() if is_mutable else as_in_a_table(result)

    def _from_pandas(self, name: str) -> Any:
        if name[:2] == "__" or "_labels" not in vars(self):
            raise AttributeError(name)
        if name == "index":
            return self._labels.index.view()  # Its name can be set.
        if name in _ACCESSORS:
            return Accessor(self, getattr(private_copy(self), name))
        if name in _INDEXERS:
            return Indexer(self, name)
        if name[0] == "_":  # pandas takes it for one of its own.
            return getattr(private_copy(self), name)
        if type(getattr(type(whole := self._pandas()), name, None)).__name__ == "function":
            return Method(self, name)
        is_settled = name in ("dtypes", "empty", "shape", "size")
        return self._answer(getattr(whole if is_settled else private_copy(self), name))

    def _change(self, change: Callable[[Any], Any]) -> Any:
        refuse_write()

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        is_reduced = function.__name__ in SKIPPING_NAN and args and args[0] is self
        if is_reduced and has_gaps(as_arrays(self)):
            self._labels.note(ARRAY_LIKE)
        args, options = as_arrays(args), {name: as_arrays(own) for name, own in options.items()}
        return getattr(function, "_implementation", function)(*args, **options)


def private_copy(value: Any) -> Any:
    """The real pandas object for a stand-in, to do with as one likes. Others stay as they are."""
    if not issubclass(type(value), Delegating):
        return value
    # From version 3 on, pandas copies on a write.
    return value._pandas().copy(deep=is_pandas_2())


def has_gaps(array: NDArray[Any]) -> bool:
    return array.dtype.kind == "f" and array.size > 0 and bool(np.isnan(array.min()))


def is_pandas_2() -> bool:
    return bool(sys.modules["pandas"].__version__.startswith("2."))


def as_pandas(value: Any) -> Any:
    if type(value) in (list, tuple, FrozenList):
        return (tuple if type(value) is tuple else list)(map(as_pandas, value))
    return private_copy(value)


class Method:
    """It has no `__name__`, or the compiler would take it for a function that holds no data."""

    def __init__(self, owner: Delegating, name: str) -> None:
        self.owner, self.name = owner, name

    def __call__(self, *args: Any, **options: Any) -> Any:
        given = {name: as_pandas(option) for name, option in options.items()}

        if self.name in ("query", "eval"):  # They look for `@name` in the frame of the caller.
            caller = sys._getframe(1)
            given = {"local_dict": caller.f_locals, "global_dict": caller.f_globals} | given

        def call(whole: Any) -> Any:
            return getattr(whole, self.name)(*map(as_pandas, args), **given)

        if options.get("inplace") or self.name in _WRITERS:
            return self.owner._change(call)
        return self.owner._answer(call(private_copy(self.owner)))


class Accessor:
    """`dt`, `str`, `cat`, a window such as `rolling(3)`, or a method of one of those."""

    def __init__(self, owner: Delegating, real: Any) -> None:
        self._owner, self._real = owner, real

    def __getattr__(self, name: str) -> Any:
        if name[0] == "_":
            raise AttributeError(name)
        part = getattr(self._real, name)
        return Accessor(self._owner, part) if callable(part) else self._owner._answer(part)

    def __call__(self, *args: Any, **options: Any) -> Any:
        given = {name: as_pandas(option) for name, option in options.items()}
        return self._owner._answer(self._real(*map(as_pandas, args), **given))

    def __getitem__(self, key: Any) -> Any:
        return self._owner._answer(self._real[as_pandas(key)])

    def __iter__(self) -> Any:
        return iter(self._real)


class Indexer:
    """`loc`, `iloc`, `at` or `iat`."""

    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name = owner, name

    def __getitem__(self, key: Any) -> Any:
        if self.name[0] != "i" and (cell := self.owner._cell_at(key)) is not None:
            return cell
        owner, key = self.owner, as_pandas(key)
        is_called = any(map(callable, key if type(key) is tuple else [key]))
        whole = private_copy(owner) if is_called else owner._pandas()
        return owner._answer(getattr(whole, self.name)[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        self.owner._change(
            lambda own: getattr(own, self.name).__setitem__(as_pandas(key), as_pandas(value))
        )


def as_arrays(value: Any) -> Any:
    """With an array for each stand-in in it."""
    if type(value) in (tuple, list, FrozenList):
        return (tuple if type(value) is tuple else list)(map(as_arrays, value))
    return value.values if issubclass(type(value), Delegating) else value
