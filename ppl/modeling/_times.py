"""The dates and durations in a model's tables: pandas', with the methods of NumPy's too."""

import functools
import sys
from typing import Any

import numpy as np

from ppl.modeling._labels import is_pandas

_OPERATORS = "abs", "add", "mul", "neg", "radd", "rmul", "rsub", "sub"


class Times(np.ndarray[Any, np.dtype[Any]]):
    """An array of dates or durations that gives those for its elements."""

    def __getitem__(self, key: Any) -> Any:
        part = np.asarray(self)[key]
        return part if type(part) is np.ndarray else as_time(part)


def as_time(value: Any) -> Any:
    """For a date or a duration of NumPy's."""
    import pandas

    return _extended((pandas.Timestamp if value.dtype.kind == "M" else pandas.Timedelta)(value))


def as_in_a_table(value: Any) -> Any:
    """With NumPy's methods, if it is a date or a duration of pandas'."""
    is_time = is_pandas(value, "Timestamp", "Timedelta") and not getattr(value, "tz", None)
    return as_time(value.asm8) if is_time else value


def is_table_time(value: object) -> bool:
    return type(value).__module__ == __name__ and type(value) is not Times


def _extended(new: Any) -> Any:
    """The value itself, which nothing else refers to: Timestamp makes none of a subclass."""
    pandas = sys.modules["pandas"]
    if type(new) is pandas.Timedelta or (type(new) is pandas.Timestamp and new.tz is None):
        new.__class__ = _subclass(new.__class__)
    return new


@functools.cache
def _subclass(base: Any) -> type:
    def extending(name: str) -> Any:
        def operator(time: Any, *others: Any) -> Any:
            result = getattr(base(time.asm8), name)(*others)
            if result is NotImplemented and type(others[0]) is np.ndarray:
                return getattr(np.asarray(time), name)(*others)
            return _extended(result)

        return operator

    def of_numpys(name: str) -> property:
        return property(lambda time: getattr(time.asm8, name))

    names = [f"__{name}__" for name in _OPERATORS if hasattr(base, f"__{name}__")]
    members: dict[str, Any] = {name: extending(name) for name in names}
    members |= {name: of_numpys(name) for name in ("astype", "item", "tolist", "__int__")}
    members["__array__"] = lambda time, dtype=None, copy=None: np.array(time.asm8, dtype)
    members["__reduce_ex__"] = lambda time, _: (as_time, (time.asm8,))
    members["_copy_with"] = lambda time, _: time
    return type(base.__name__, (base,), members | {"__module__": __name__, "__slots__": ()})
