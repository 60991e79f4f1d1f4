"""What each tag in a heap stands for, and which tags can be found where.

Staging reads a slot as one of the tags that may be in it. Those are known only once all the writes
have been staged, and Python has answered the calls; so a translation is repeated until they settle.
"""

import collections
import threading
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ppl.compiler._row_layouts import Constant
from ppl.compiler._standins import values

# The cells in a row of each container. Those of a set or a dict begin with the code of the key.
WIDTHS: dict[type, int] = dict.fromkeys([list, tuple, collections.deque], 2)
WIDTHS |= dict.fromkeys([set, frozenset], 4)
WIDTHS |= dict.fromkeys([dict, collections.defaultdict, collections.Counter], 6)
WIDTHS[collections.OrderedDict] = 6
# The column of a container's `maxlen` or `default_factory`.
SETTING_COLUMN = "setting"
# With so many shapes of arrays, or sizes of tuples, in one place, any more are of one ragged sort.
MOST_SHAPES = 2


@dataclass(frozen=True)
class NumberTag:
    types: frozenset[type]


@dataclass(frozen=True)
class KnownTag:
    """The tag alone tells the value."""

    identity: Hashable
    origins: frozenset[Hashable] = frozenset()


@dataclass(frozen=True)
class OpaqueTag:
    """An object that Python keeps. The value is its number in `Objects`."""

    kind: type


@dataclass(frozen=True)
class DeferredTag:
    """The result of a call that is made again when it is needed. The value finds it in a cache."""

    kind: type


@dataclass(frozen=True)
class RaisedTag:
    kind: type


@dataclass(frozen=True)
class RecordTag:
    """A `Struct`, with a slot for each of its fields."""

    kind: Any
    keys: tuple[Hashable, ...]
    origins: frozenset[Hashable]
    # Its class in Python, and then its `values.outline`.
    outline: tuple[Any, ...]


def tuple_tag(kind: type, size: int, origin: Hashable) -> RecordTag:
    keys = tuple(range(size))
    return RecordTag(kind, keys, frozenset([origin]), (kind, kind, keys))


@dataclass(frozen=True)
class MutableTag:
    """A container, or else an instance with a slot for each attribute of its class."""

    kind: type
    origin: Hashable


@dataclass(frozen=True)
class ArrayTag:
    """Its slots are the raw numbers, unless it `is_data`; the start; the lengths; the strides."""

    kind: type
    # None for a length that is only known in the run.
    shape: tuple[int | None, ...]
    is_data: bool = False
    origins: frozenset[Hashable] = frozenset()
    # For a Series, the `KnownTag` of its labels.
    labels: int | None = None
    # Whether its floats may be ints in Python.
    is_vague: bool = False


Tag = NumberTag | KnownTag | OpaqueTag | DeferredTag | RaisedTag | RecordTag | MutableTag | ArrayTag


class Cell(NamedTuple):
    """Some slots of the objects with one tag, or the results of one call."""

    owner: Hashable
    column: Hashable
    # For a value of a dict: its key, if that is a known string.
    key: str | None = None


_ByKey = dict[str | None, set[int]]


class Tags:
    def __init__(self) -> None:
        self.meanings: dict[int, Tag] = {}
        self.constants: dict[int, Constant] = {}
        self.attributes = collections.defaultdict[type, list[str]](list)
        self._numbers: dict[Tag, int] = {}
        self._contents = collections.defaultdict[tuple[Hashable, Hashable], _ByKey](dict)
        # What the present translation has taken for granted.
        self._assumed: dict[Cell, frozenset[int]] = {}
        self._sizes: dict[type, int] = {}
        self._lock = threading.Lock()
        self.none = self.known(values.NONE.identity, Constant(None), frozenset())

    def number(self, tag: Tag) -> int:
        if tag not in self._numbers:
            with self._lock:
                is_handle = isinstance(tag, RecordTag | MutableTag | ArrayTag)
                number = self._numbers.get(tag, 4 * (len(self._numbers) + 2) + is_handle)
                self.meanings[number], self._numbers[tag] = tag, number
        return self._numbers[tag]

    def known(self, identity: Hashable, constant: Constant, origins: frozenset[Hashable]) -> int:
        self.constants[number := self.number(KnownTag(identity, origins))] = constant
        return number

    def note(self, cell: Cell, number: int) -> None:
        self._contents[cell[:2]].setdefault(cell.key, set()).add(number)

    def noted(self) -> frozenset[tuple[Cell, int]]:
        return frozenset(
            (Cell(*place, key), number)
            for place, by_key in [*self._contents.items()]
            for key, numbers in [*by_key.items()]
            for number in [*numbers]
        )

    def found_in(self, cell: Cell) -> frozenset[int]:
        by_key = [*self._contents.get(cell[:2], {}).items()]
        fitting = (own for key, own in by_key if None in (key, cell.key) or key == cell.key)
        return frozenset[int]().union(*fitting)

    def assume(self, cells: Iterable[Cell]) -> list[int]:
        """The tags in them. The translation is stale if more turn up."""
        found: set[int] = set()
        for cell in cells:
            found |= (own := self.found_in(cell))
            self._assumed.setdefault(cell, own)
        return sorted(found)

    def is_crowded(self, cells: Iterable[Cell], tag: Tag, most: int = MOST_SHAPES) -> bool:
        """Whether the `tag` would be one too many of its sort there."""
        found = [self.meanings[number] for cell in cells for number in self.found_in(cell)]
        return tag not in found and len({t for t in found if type(t) is type(tag)}) >= most

    def slot_of(self, kind: type, name: str) -> int:
        if name not in self.attributes[kind]:
            self.attributes[kind].append(name)
        return self.attributes[kind].index(name)

    def assume_slots(self, kind: type) -> int:
        self._sizes.setdefault(kind, len(self.attributes[kind]))
        return len(self.attributes[kind])

    def within(self, numbers: Iterable[int], records_only: bool = False) -> list[int]:
        """The tags that objects with these may hold, however deeply."""
        outer, reached = list(numbers), dict[int, None]()
        for own in outer:
            if isinstance(self.meanings[own], RecordTag) or not records_only:
                places = [place for place in [*self._contents] if place[0] == own]
                inner = [n for n in self.assume(Cell(*p) for p in places) if n not in reached]
                reached |= dict.fromkeys(inner)
                outer += inner
        return list(reached)

    def begin_translation(self) -> None:
        self._assumed, self._sizes = {}, {}

    @property
    def is_stale(self) -> bool:
        has_grown = any(len(self.attributes[kind]) != size for kind, size in self._sizes.items())
        return has_grown or any(self.found_in(c) != own for c, own in self._assumed.items())
