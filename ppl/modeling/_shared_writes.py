"""Warns of a model that changes what all its particles share: globals, classes and closures."""

import collections
import contextlib
import itertools
import math
import operator
import os
import zlib
from collections.abc import Iterator
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ppl.errors import DiagnosticWarning, _warn
from ppl.modeling._frozen import Frozen
from ppl.modeling._labels import is_pandas
from ppl.modeling._reachable import MAPPINGS, PLAIN, SEQUENCES, Found, Key, Parts, Reachable
from ppl.tasks import Scope, only_appends

_MOST_OBJECTS, _MOST_ITEMS = 2000, 500_000
# In steps of one particle: what looking may cost at first, and what it costs for each object. It is
# then held to this share of the work, and done besides in the steps 1, 2, 4, 8 and so on.
_ALLOWANCE, _COST, _SHARE = 2000.0, 16.0, 0.01
_NAMED = (Scope.GLOBAL, Scope.CLOSURE, Scope.DEFAULT, Scope.INSTANCE, Scope.CLASS)
_CONTENT: Key = (Scope.PART, "its content")


class SharedWrites:
    """Compares them before and after a step, so the user may change them between steps."""

    def __init__(self) -> None:
        # The id of each object that was seen to change, with the key of the part that did.
        self.seen: set[tuple[int, Key]] = set()
        self._reachable: Reachable | None = None
        self._watched: list[Found] = []
        self._steps, self._allowance, self._cost = 0, _ALLOWANCE, 0.0
        self._has_warned = False

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedWrites, ()

    def is_due(self, particles: int) -> bool:
        """Whether to watch the next step, which so many particles take."""
        self._steps, self._allowance = self._steps + 1, self._allowance + particles * _SHARE
        if is_allowed := self._allowance >= self._cost:
            self._allowance -= self._cost
        return is_allowed or self._steps.bit_count() == 1

    @contextlib.contextmanager
    def watching(self, model: Any) -> Iterator[None]:
        if (reachable := self._reachable) is None:
            reachable = Reachable(model, _MOST_OBJECTS)
            # A write to one of these arguments is an error, at the end of the run.
            exempt = reachable.shared | {id(value) for value, _ in model._data._watched}
            found = (own for key, own in reachable.found.items() if key not in exempt)
            self._watched = [own for own in found if _may_change(own, reachable)]
            self._cost = sum(_COST + _size(own.value) / 50 for own in self._watched)
            self._reachable = reachable  # Last, since another thread may come here meanwhile.
        pairs = [(own, _state(own, reachable)) for own in self._watched]
        yield
        reports = dict.fromkeys(
            report for own, before in pairs for report in self._reports(own, before, reachable)
        )
        if reports and not self._has_warned:
            self._has_warned = True
            _warn(
                f"{model.__name__} changes {', and '.join(list(reports)[:3])}. All particles share "
                "that, so if the model reads it too, each sees the writes of the others and the "
                "result is wrong. Keep it in a variable or an object that the model makes. For a "
                "log, pass Shared(log) as an argument; for a cache, use functools.cache",
                DiagnosticWarning,
            )

    def _reports(self, own: Found, before: Parts, reachable: Reachable) -> Iterator[str]:
        """The name of each part that has changed, and the line that seems to write to it."""
        after = _state(own, reachable)
        for key in before | after:
            if not _differs(key, before, after):
                continue
            is_new = (id(own.value), key) not in self.seen
            self.seen.add((id(own.value), key))
            named = _named(Found(after.get(key), own, key))
            place = reachable.place_of_write(named.key, named.value)
            is_read = not place and _was_read(own.value, before[_CONTENT], after[_CONTENT])
            if is_new and not is_read and not _is_log(own, reachable):
                where = f" ({os.path.basename(place[0])} line {place[1]})" if place else ""
                yield _described(named) + where


def _may_change(own: Found, reachable: Reachable) -> bool:
    value = own.value
    is_exempt = isinstance(value, Frozen | tuple | frozenset)
    # A table is watched as a whole.
    is_cell = (Scope.PART, "its cells") in (own.key, own.holder and own.holder.key)
    if is_exempt or is_cell or _size(value) > _MOST_ITEMS:
        return False
    if isinstance(value, np.ndarray):
        return bool(value.flags.writeable)
    is_open = isinstance(value, SimpleNamespace) or reachable.parts_of(value, with_items=False)
    return bool(is_open) or _content(value) is not None


def _size(value: Any) -> float:
    """About as many items of a list take as long to look at."""
    if is_pandas(value, "DataFrame", "Series"):
        return float(1000 * math.prod(value.shape[1:]) + value.size / 8)
    if isinstance(value, np.ndarray):
        return value.nbytes / 64
    return len(value) if isinstance(value, (*MAPPINGS, *SEQUENCES, set, bytearray)) else 0


def _state(own: Found, reachable: Reachable) -> Parts:
    parts = reachable.parts_of(own.value, with_items=False)
    return {k: v for k, v in parts.items() if k[0] in _NAMED} | {
        _CONTENT: _content(own.value) or []
    }


def _content(value: Any) -> list[Any] | None:
    if isinstance(value, MAPPINGS):
        return [*itertools.chain.from_iterable(value.items())]
    if isinstance(value, (*SEQUENCES, set, bytearray)):
        return list(value)
    if is_pandas(value, "DataFrame", "Series"):
        columns = [value] if value.ndim == 1 else [column for _, column in value.items()]
        plain = [np.asarray(own) for own in columns if isinstance(own.dtype, np.dtype)]
        return [*value.shape, *(part for own in plain for part in _content(own) or ())]
    if isinstance(value, np.ndarray) and value.dtype != object:
        return [zlib.crc32(np.asarray(value).tobytes())]
    if isinstance(value, np.ndarray):
        return list(np.asarray(value).flat)
    if type(value) is itertools.count:
        return [repr(value)]
    is_iterator = type(value).__module__ == "builtins" and hasattr(value, "__length_hint__")
    return [operator.length_hint(value)] if is_iterator else None


def _differs(key: Key, before: Parts, after: Parts) -> bool:
    is_same = _have_same_items if key is _CONTENT else _is_same
    return key not in before or key not in after or not is_same(before[key], after[key])


def _was_read(value: Any, old: list[Any], new: list[Any]) -> bool:
    """To read a `defaultdict` is to add to it."""
    return isinstance(value, collections.defaultdict) and _have_same_items(old, new[: len(old)])


def _is_log(own: Found, reachable: Reachable) -> bool:
    """Whether the function around the model has a list there, which the model only appends to."""
    if own.key[0] is not Scope.CLOSURE or type(own.value) is not list:
        return False
    holders = [
        (key, other.value)
        for other in reachable.found.values()
        for key, part in reachable.parts_of(other.value).items()
        if part is own.value
    ]
    return all(key[0] is Scope.CLOSURE and only_appends(f.__code__, key[1]) for key, f in holders)


def _have_same_items(old: list[Any], new: list[Any]) -> bool:
    return len(old) == len(new) and (
        all(map(operator.is_, old, new)) or all(map(_is_same, old, new))
    )


def _is_same(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) and type(old) in PLAIN and old == new)


def _named(part: Found) -> Found:
    """The nearest variable or attribute that holds it."""
    while part.key[0] not in _NAMED and part.holder:
        part = part.holder
    return part


def _described(own: Found) -> str:
    (scope, name), holder = own.key, own.holder
    if holder is None or scope is Scope.GLOBAL:
        return f"the {'global' if holder else 'argument'} `{name}`"
    if scope in (Scope.CLOSURE, Scope.DEFAULT):
        what = "the outer variable" if scope is Scope.CLOSURE else "the default of"
        return f"{what} `{name}` in {holder.value.__name__}"
    if isinstance(holder.value, type | ModuleType | FunctionType):
        what = "class attribute" if isinstance(holder.value, type) else "attribute"
        return f"the {what} `{holder.value.__name__}.{name}`"
    return f"{f'`{name}` in ' if scope is Scope.INSTANCE else ''}{_described(holder)}"
