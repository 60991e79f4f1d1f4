"""A list that grows without changing, so that copies of a particle share their common past."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

# (earlier links, *fields) or None. Tuples take a quarter of the time of slotted objects.
Link = Any


def links(link: Link) -> Iterator[Any]:
    """Newest first."""
    while link is not None:
        yield link
        link = link[0]


class Chain:
    """Holds links, and keeps copiers and picklers from descending into them."""

    __slots__ = ("link",)

    def __init__(self, link: Link = None) -> None:
        self.link = link

    def rows(self) -> list[tuple[Any, ...]]:
        """The fields of each link, oldest first."""
        return [link[1:] for link in links(self.link)][::-1]

    def extended(self, rows: Iterable[tuple[Any, ...]]) -> "Chain":
        link = self.link
        for row in rows:
            link = (link, *row)
        return Chain(link)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_rows, (self.rows(),)


def _from_rows(rows: list[tuple[Any, ...]]) -> Chain:
    return Chain().extended(rows)
