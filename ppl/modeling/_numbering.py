"""Checks that a name is new to a run, in O(1) and with no set for each copy to duplicate.

All copies of a run share one numbering of names, in order of first use, and each link of a trace
holds the highest number up to there. A name with a higher number is certainly new. That is nearly
every name; the others need a look back, as far as the first link whose highest is lower.
"""

import itertools
from collections.abc import Iterable
from typing import Any

from ppl.accumulators import Link, Name, base_of, canonical_name

# A model may make up a new string for each site, and must still run in constant memory.
_MOST_BASES = 200


class Numbering(dict[Any, tuple[int, Name]]):
    """From a name to its number and its plain form, which all traces then share."""

    def __init__(self, entries: Any = ()) -> None:
        super().__init__(entries)
        self._counter = itertools.count(max((number for number, _ in self.values()), default=0) + 1)

    def __missing__(self, name: Any) -> tuple[int, Name]:
        plain = canonical_name(name)
        return self.setdefault(plain, (next(self._counter), plain))

    def __reduce__(self) -> tuple[Any, ...]:
        return Numbering, (dict(self),)

    def seen(self) -> Iterable[Name]:
        """The names to suggest in place of a misspelt one."""
        return self


class _Newest(int):
    """Above every number, its own included. A counter would differ when a task is run again."""

    def __gt__(self, other: int) -> bool:
        return True


_NEWEST = _Newest(1)


class NoHistoryNumbering(Numbering):
    """For runs with no history: every name counts as new, and none is kept with its indices."""

    def __init__(self) -> None:
        super().__init__()
        self._bases: dict[str, None] = {}

    def seen(self) -> Iterable[Name]:
        return self._bases

    def __missing__(self, name: Any) -> tuple[int, Name]:
        plain = canonical_name(name)
        if len(self._bases) < _MOST_BASES:
            self._bases[base_of(plain)] = None
        return _NEWEST, plain

    get = __missing__  # type: ignore[assignment]


class LookBack:
    """The names in a recent stretch of one trace. It remembers them, so no link is read twice."""

    __slots__ = ("_names", "_newest", "_unread")

    def __init__(self, trace: Link) -> None:
        self._names: set[Name] = set()
        self._newest = self._unread = trace

    def has_used(self, trace: Link, number: int, name: Name) -> bool:
        link = trace
        while link is not self._newest:
            self._names.add(link[1])
            link = link[0]
        self._newest, link = trace, self._unread
        while link is not None and link[3] >= number:
            self._names.add(link[1])
            link = link[0]
        self._unread = link
        return name in self._names
