"""Looks into Python's objects: what they hold, and whether they are alike or have changed."""

import collections
import enum
import functools
import gc
from collections.abc import Callable, Iterable, Iterator
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ppl.modeling import Frozen, attributes_of, is_pandas
from ppl.tasks import content_of, is_users

CONTAINERS = (list, dict, set, collections.deque)
_PLAIN = (int, float, complex, str, bytes, np.generic, type(None))
# Of the references from a library's object, so many are followed.
_MOST_REFERENCES = 2000

_is_users_class: Callable[[Any], bool] = functools.lru_cache(maxsize=256)(is_users)


def is_instance(value: Any) -> bool:
    """Of one of the user's classes, and no data."""
    is_own = type(value) is SimpleNamespace or _is_users_class(type(value))
    return is_own and not isinstance(value, Frozen | type | enum.Enum)


def is_writable(value: Any) -> bool:
    return type(value) is np.ndarray and bool(value.flags.writeable)


def is_table(value: Any) -> bool:
    """A real one of pandas, which can be written to."""
    return type(value) is value.__class__ and is_pandas(value, "Series", "DataFrame")


def contents(value: Any) -> list[Any] | None:
    """The parts of a container or of an instance, unless it is data."""
    if isinstance(value, (*CONTAINERS, tuple)) and not isinstance(value, Frozen):
        return [*value, *value.values()] if isinstance(value, dict) else list(value)
    if type(value) is CellType:
        return [content_of(value)]
    return list(attributes_of(value).values()) if is_instance(value) else None


def reachable(*roots: Any) -> Iterator[Any]:
    """The containers, instances, arrays and tables among these and within them."""
    pending, seen = list(roots), set[int]()
    while pending:
        if isinstance(value := pending.pop(), _PLAIN) or id(value) in seen:
            continue
        seen.add(id(value))
        if (parts := contents(value)) is not None or is_writable(value) or is_table(value):
            pending += parts or ()
            yield value


class Watch:
    """For writes to some objects. Those within them must be added too."""

    def __init__(self, objects: Iterable[Any] = ()) -> None:
        self._states = [(own, _state(own)) for own in objects]
        # To look at one takes as long as most calls do.
        self.skips_tables = False

    def add(self, value: Any) -> None:
        if not (self.skips_tables and is_table(value)):
            self._states.append((value, _state(value)))

    def has_changed(self) -> bool:
        for value, before in self._states:
            after = _state(value)
            if type(before) is dict:  # A library may add to an object, as a cache does.
                before, after = [*before.values()], [after.get(key) for key in before]
            if len(before) != len(after) or not all(map(is_same, before, after)):
                return True
        return False


def _state(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [value.tobytes()] if value.flags.writeable else []
    if (parts := contents(value)) is not None:
        return parts
    if is_table(value):
        return [value.copy(), value.index.name, getattr(value, "_name", None)]
    own = {} if isinstance(value, type | ModuleType | Frozen) else getattr(value, "__dict__", {})
    return {
        name: part.tobytes() if isinstance(part, np.ndarray) and part.size < 64 else part
        for name, part in own.items()
        if isinstance(part, int | float | np.ndarray | list)
    }


def is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    return bool(a == b if isinstance(a, _PLAIN) else is_table(a) and a.equals(b))


def are_alike(a: Any, b: Any, seen: set[int] | None = None) -> bool:
    """Up to rounding, in which BLAS varies. A library's objects are taken on trust."""
    if a is b:
        return True
    if all(
        isinstance(own, int | float | complex) or hasattr(type(own), "__array__") for own in (a, b)
    ):
        a, b = np.asarray(a), np.asarray(b)
        if a.shape != b.shape or not {a.dtype.kind, b.dtype.kind} <= set("biufc"):
            return bool(a.shape == b.shape)
        size = np.abs(a[np.isfinite(a)].astype(complex)).max(initial=0)
        return bool(np.allclose(a, b, 1e-9, 1e-12 * size, equal_nan=True))
    if a.__class__ is not b.__class__ or isinstance(a, (*_PLAIN, set)):
        return bool(a.__class__ is b.__class__ and (a == b or a != a))
    if isinstance(a, FunctionType):
        a, b = ([*map(content_of, own.__closure__ or ())] for own in (a, b))
    own, others, seen = contents(a), contents(b), set() if seen is None else seen
    if own is None or others is None or id(a) in seen:
        return True
    seen.add(id(a))
    return len(own) == len(others) and all(map(are_alike, own, others, [seen] * len(own)))


def parts_in_both(a: Any, b: Any) -> set[int]:
    """The ids of what two calls both gave and could be changed. It is no particle's own."""
    pending, found, seen = [(a, b)], set[int](), set[int]()
    for own, other in pending:
        if isinstance(own, np.ndarray):
            found |= {id(own)} if is_writable(own) and np.may_share_memory(own, other) else set()
        elif own is other and not isinstance(own, (*_PLAIN, tuple, Frozen)):
            found.add(id(own))
        elif id(own) not in seen:
            seen.add(id(own))
            pending += zip(contents(own) or (), contents(other) or (), strict=False)
    return found


def refers_to(value: Any, objects: list[Any]) -> bool:
    """Whether a library's object keeps one of these, and so would see a change to it."""
    ids, arrays = set(map(id, objects)), [own for own in objects if isinstance(own, np.ndarray)]
    pending, seen = [value], set[int]()
    for own in pending:
        if id(own) in ids or (
            isinstance(own, np.ndarray) and any(np.may_share_memory(own, a) for a in arrays)
        ):
            return True
        if id(own) not in seen and len(seen) < _MOST_REFERENCES:
            seen.add(id(own))
            parts = (
                own.__closure__ or () if isinstance(own, FunctionType) else gc.get_referents(own)
            )
            pending += [part for part in parts if not isinstance(part, (*_PLAIN, type, ModuleType))]
    return False
