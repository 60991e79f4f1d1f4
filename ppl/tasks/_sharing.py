"""What is never copied."""

import contextvars
import types
from typing import Any, Generic, TypeVar

import numpy as np

from ppl.numerics import SCALARS
from ppl.tasks._arrays import memory_owner
from ppl.tasks._program import Program

T = TypeVar("T")
_ATTRIBUTE_DEPTH = 3


class Shared(Generic[T]):
    """Marks an argument that the function receives itself, and that is never copied."""

    __slots__ = ("value",)

    def __init__(self, value: T) -> None:
        self.value = value


ATOMS: set[type] = {
    *(type(None), bool, int, float, complex, str, bytes, range, object, property, Shared),
    *(types.EllipsisType, types.NotImplementedType, types.ModuleType, types.CodeType),
    *(types.TracebackType, types.FrameType, contextvars.ContextVar, Program),
    *SCALARS,
    *(kind for kind in np.sctypeDict.values() if kind is not np.void),
}


class SharedObjects(dict[int, Any]):
    """Objects that are never copied, by id. It is the memo that each copy starts from."""

    def __init__(self, objects: Any = (), whole: Any = ()) -> None:
        # The objects that the user marked. Whatever their attributes hold is shared too.
        self.whole = list(whole)
        for value in (*objects, *self.whole):
            share(self, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedObjects, (list(self.values()), self.whole)


def share_attributes(memo: dict[int, Any], owners: list[Any]) -> None:
    """Enter what `owners` hold now as attributes, and as attributes of those."""
    for _ in range(_ATTRIBUTE_DEPTH):
        holders = [
            owner for owner in owners if type(owner) not in ATOMS and not isinstance(owner, type)
        ]
        owners = [part for owner in holders for part in getattr(owner, "__dict__", {}).values()]
        for part in owners:
            share(memo, part)


def share(memo: dict[int, Any], value: Any) -> None:
    if type(value) not in ATOMS:
        memo.setdefault(id(value), value)
        if isinstance(value, np.ndarray):
            owner = memory_owner(value)
            memo.setdefault(id(owner), owner)
        elif type(value) is types.FunctionType:
            memo.update({id(cell): cell for cell in value.__closure__ or ()})
