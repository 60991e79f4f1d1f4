"""`Stream`, and the items that a sampler has been fed for it."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NoReturn, Self, TypeVar

from ppl.errors import ModelError
from ppl.modeling._frozen import Frozen
from ppl.modeling._item_types import NO_ITEMS, ItemType, type_of_items, widest
from ppl.tasks import current_task

T = TypeVar("T")


class Waiting(BaseException):
    """A particle needs an item that has yet to be fed. No `except Exception` can hide that."""


class Stream(Frozen, Generic[T]):
    """An argument that stands for data yet to come. The model loops over it.

    It holds nothing: each sampler has its own items, from `feed`.

    >>> from ppl import SMC, model, observe, sample
    >>> from ppl.distributions import Normal
    >>> @model
    ... def level(readings):
    ...     x = 0.0
    ...     for t, y in enumerate(readings):
    ...         x = yield sample(("x", t), Normal(x, 1.0))
    ...         yield observe(Normal(x, 0.5), y)
    >>> sampler = SMC(level(Stream()), particles=100, seed=1, engine="tasks")
    >>> len(sampler.feed([0.3, 1.1]).ess), len(sampler.feed([0.9]).ess)
    (2, 3)
    """

    def __iter__(self) -> Iterator[T]:
        return Cursor(self)

    def __len__(self) -> NoReturn:
        raise TypeError(
            "a Stream has no length and no indices; loop over it, as in "
            "`for t, y in enumerate(stream)`"
        )

    def __getitem__(self, index: object) -> NoReturn:
        self.__len__()

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return "Stream()"

    def __deepcopy__(self, memo: object) -> Self:
        return self


@dataclass(eq=False)
class Buffer:
    """The items from the position `first` on. It is only ever added to."""

    items: list[Any]
    first: int
    # The one that it was forked from: compiled particles may hold addresses of its items.
    origin: "Buffer | None" = None
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True)
class Fed:
    """What a sampler has been fed. It never changes, and its successors share its buffer."""

    buffer: Buffer = field(default_factory=lambda: Buffer([], 0))
    count: int = 0
    item_type: ItemType = NO_ITEMS
    is_finished: bool = False
    # A copy adds to a buffer of its own, which goes when the copy does.
    is_borrowed: bool = False

    @property
    def items(self) -> list[Any]:
        return self.buffer.items[: self.count - self.buffer.first]

    def extended(self, items: list[Any]) -> "Fed":
        buffer, item_type = self.buffer, widest(self.item_type, type_of_items(items))
        with buffer.lock:
            if self.is_borrowed or buffer.first + len(buffer.items) != self.count:
                buffer = Buffer(self.items, buffer.first, buffer)
            buffer.items += items
        return Fed(buffer, self.count + len(items), item_type)

    def from_position(self, first: int) -> "Fed":
        first = min(max(first, self.buffer.first), self.count)
        return replace(self, buffer=Buffer(self.items[first - self.buffer.first :], first))


class _Reading(threading.local):
    fed: Fed | None = None


current = _Reading()


@contextlib.contextmanager
def reading(fed: Fed | None) -> Iterator[None]:
    """Models that run in this block, on either engine, find these items in their stream."""
    outer, current.fed = current.fed, fed
    try:
        yield
    finally:
        current.fed = outer


class Cursor:
    __slots__ = ("position", "stream")

    def __init__(self, stream: Stream[Any], position: int = 0) -> None:
        self.stream, self.position = stream, position

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        fed, run = current.fed, getattr(current_task(), "_attachment", None)
        if fed is None or run is None or self.stream not in run.common.data.streams:
            raise ModelError(
                "a Stream has items only as an argument of a model that SIS, SMC or SMC2 feeds. "
                "For anything else, call the model with a list or an array"
            )
        if self.position >= fed.count:
            raise StopIteration if fed.is_finished else Waiting
        if self.position < fed.buffer.first:
            raise ModelError(
                f"with history=False the stream's item {self.position} is gone. Loop over it once, "
                "directly or with enumerate or zip, in a model that has its source"
            )
        run.items_read = self.position = self.position + 1
        return fed.buffer.items[self.position - 1 - fed.buffer.first]

    def __setstate__(self, position: int) -> None:
        """As a list's iterator has it, which is how a save file restores either."""
        self.position = position

    def __reduce__(self) -> tuple[Any, ...]:
        return Cursor, (self.stream, self.position)

    def _copy_with(self, copier: Any) -> "Cursor":
        twin = copier.memo[id(self)] = Cursor(self.stream, self.position)
        return twin
