"""The dates and durations in a model's tables: pandas', with the methods of NumPy's too."""

import functools
import sys
from typing import Any

import numpy as np

_OPERATORS = "abs", "add", "mul", "neg", "radd", "rmul", "rsub", "sub"


def as_time(value: Any) -> Any:
    """For a date or a duration of NumPy's."""
    pandas = sys.modules.get("pandas") or __import__("pandas")
    return _extended((pandas.Timestamp if value.dtype.kind == "M" else pandas.Timedelta)(value))


def is_table_time(value: object) -> bool:
    return type(value).__module__ == __name__


def _extended(new: Any) -> Any:
    """The value itself, which nothing else refers to: Timestamp makes none of a subclass."""
    pandas = sys.modules["pandas"]
    if type(new) is pandas.Timedelta or (type(new) is pandas.Timestamp and new.tz is None):
        new.__class__ = _subclass(new.__class__)
    return new


@functools.cache
def _subclass(base: Any) -> type:
    def extending(operator: Any) -> Any:
        return lambda *operands: _extended(operator(*operands))

    def of_numpys(name: str) -> property:
        return property(lambda time: getattr(time.asm8, name))

    names = [f"__{name}__" for name in _OPERATORS if hasattr(base, f"__{name}__")]
    members: dict[str, Any] = {name: extending(getattr(base, name)) for name in names}
    members |= {name: of_numpys(name) for name in ("astype", "item", "tolist", "__int__")}
    members["__array__"] = lambda time, dtype=None, copy=None: np.array(time.asm8, dtype)
    members["__reduce_ex__"] = lambda time, _: (as_time, (time.asm8,))
    members["_copy_with"] = lambda time, _: time
    return type(base.__name__, (base,), members | {"__module__": __name__, "__slots__": ()})
