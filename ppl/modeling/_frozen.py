"""Read-only stand-ins for the containers and records that a model's data come in."""

import copy
import functools
from types import SimpleNamespace
from typing import Any, NoReturn

from ppl.errors import ModelError

WRITE_TO_DATA = (
    "a model's arguments are data, shared by all particles, and cannot be changed; "
    "copy it first, as in `y = y.copy()`"
)


def refuse_write(*_: object, **__: object) -> NoReturn:
    raise ModelError(WRITE_TO_DATA)


class Frozen:
    """Tasks share it, while a copy that the user asks for is an ordinary, writable object."""

    __slots__ = ()

    def _copy_with(self, copier: object) -> Any:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(copy.copy(self), memo)


def _frozen_container(kind: type, writers: str) -> Any:
    members: dict[str, Any] = dict.fromkeys(writers.split(), refuse_write)
    members["__copy__"] = members["copy"] = lambda self: kind(self)
    members["__reduce__"] = lambda self: (type(self), (kind(self),))
    members["__module__"], members["__slots__"] = __name__, ()
    return type(f"Frozen{kind.__name__.title()}", (Frozen, kind), members)


FrozenList = _frozen_container(
    list,
    "append clear extend insert pop remove reverse sort __delitem__ __iadd__ __imul__ __setitem__",
)
FrozenDict = _frozen_container(
    dict, "clear pop popitem setdefault update __delitem__ __ior__ __setitem__"
)
FrozenSet = _frozen_container(
    set,
    "add clear difference_update discard intersection_update pop remove "
    "symmetric_difference_update "
    "update __iand__ __ior__ __isub__ __ixor__",
)


def attributes_of(record: object) -> dict[str, Any]:
    state = object.__getstate__(record)
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    return {**(attributes or {}), **slots}


def fill(record: Any, attributes: dict[str, Any]) -> Any:
    for name, value in attributes.items():
        object.__setattr__(record, name, value)
    return record


def blank_record(kind: type, frozen: bool) -> Any:
    """An instance of `kind` with no attributes yet. A frozen one refuses to have them set."""
    base: Any = SimpleNamespace if issubclass(kind, SimpleNamespace) else object
    return base.__new__(_frozen_class(kind) if frozen else kind)


@functools.cache
def _frozen_class(kind: type) -> type:
    members = {
        "__setattr__": refuse_write,
        "__delattr__": refuse_write,
        # It passes for the original class, as dataclasses compare and rebuild by `__class__`.
        "__class__": property(lambda self: kind),
        "__new__": lambda cls, *args, **kwargs: kind(*args, **kwargs),
        "__copy__": lambda self: fill(blank_record(kind, False), attributes_of(self)),
        "__reduce_ex__": lambda self, _: (blank_record, (kind, True), attributes_of(self)),
        "__setstate__": fill,
        "__slots__": (),
    }
    metaclass: Any = type(kind)
    frozen: type = metaclass(kind.__name__, (Frozen, kind), members)
    return frozen
