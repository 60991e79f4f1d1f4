"""The iterators of `for` loops, taken apart and put together."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from ppl.modeling import Cursor, row_type
from ppl.numerics import read_only
from ppl.tasks import TableIterator, copyable, reduce

_SEQUENCES: list[Any] = [[], (), "", "é", range(0), range(2**70), np.empty(0)]
_VIEWS: list[Any] = [{}.keys(), {}.values(), {}.items()]
_OVER_DICTS = {type(make(view)) for view in _VIEWS for make in (iter, reversed)}
_OVER_SEQUENCES = {type(make(sequence)) for sequence in _SEQUENCES for make in (iter, reversed)}


def iterator_parts(value: Any) -> tuple[str, Sequence[Any]] | None:
    """A name among `ITERATOR_MAKERS`, and the arguments for it."""
    kind = type(value)
    if kind is Cursor:
        return "iter", (value.stream, value.position)
    if kind in _OVER_DICTS:
        mapping, view, is_backward, left = cast(Any, reduce(value))[1]
        return "entries", (mapping, view, is_backward, len(mapping) - left)
    if kind is TableIterator:
        return "table_loop", value.__reduce__()[1]
    if kind is map:
        return _map_parts(*value.__reduce__()[1])
    if kind not in _OVER_SEQUENCES and kind not in (enumerate, zip, itertools.count):
        return None
    recipe: Any = reduce(value)
    function, arguments, state = recipe[0], recipe[1], recipe[2] if len(recipe) > 2 else None
    if kind is zip:
        return "zip", (bool(state), *arguments)
    if function is iter:
        return "iter", (arguments[0], state or 0)
    if function is reversed:
        return "reversed", (arguments[0], 0 if state is None else len(arguments[0]) - 1 - state)
    return kind.__name__, arguments


def _map_parts(function: Any, *sources: Any) -> tuple[str, Sequence[Any]] | None:
    """Those that loop over a Series or make the rows of `itertuples`. A file calls nothing else."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", None)
    if type(owner) is np.ndarray and name == "item":
        return "cells", (read_only(owner.copy()), *sources)
    if name == "_make" and getattr(owner, "__bases__", None) == (tuple,):
        return "records", (cast(Any, owner).__name__, cast(Any, owner)._fields, *sources)
    return None


def advanced(iterable: Any, count: int) -> Iterator[Any]:
    """An iterator over it, with that many items taken."""
    iterator: Iterator[Any] = copyable(iter(iterable))
    if not count:
        return iterator
    if (described := iterator_parts(iterator)) is None or described[0] in _TABLE_LOOPS:
        next(itertools.islice(iterator, count - 1, None), None)
        return iterator
    name, (first, *others) = described
    if name == "zip":
        return _zip(first, *(advanced(part, count) for part in others))
    if name == "enumerate":
        return enumerate(advanced(first, count), others[0] + count)
    if name == "count":
        return itertools.count(first + count * (others or [1])[0], *others)
    return ITERATOR_MAKERS[name](first, *others[:-1], others[-1] + count)


def _forwards(sequence: Any, taken: int) -> Iterator[Any]:
    iterator: Any = iter(sequence)
    if taken:
        iterator.__setstate__(taken)
    return iterator  # type: ignore[no-any-return]


def _backwards(sequence: Any, taken: int) -> Iterator[Any]:
    iterator: Any = reversed(sequence)
    if taken and isinstance(sequence, range):
        return _forwards(sequence[::-1], taken)
    if taken:
        iterator.__setstate__(len(sequence) - 1 - taken)
    return iterator  # type: ignore[no-any-return]


def _entries(mapping: dict[Any, Any], name: str, is_backward: bool, taken: int) -> Iterator[Any]:
    view: Any = {"keys": dict.keys, "values": dict.values, "items": dict.items}[name](mapping)
    iterator: Iterator[Any] = reversed(view) if is_backward else iter(view)
    next(itertools.islice(iterator, taken, taken), None)
    return iterator


def _zip(is_strict: bool, *iterables: Any) -> Iterator[Any]:
    return zip(*iterables, strict=is_strict)


_TABLE_LOOPS: dict[str, Callable[..., Iterator[Any]]] = {
    "table_loop": TableIterator,
    "cells": lambda array, positions: map(array.item, positions),
    "records": lambda name, fields, rows: map(row_type(fields, name)._make, rows),
}
ITERATOR_MAKERS: dict[str, Callable[..., Iterator[Any]]] = {
    **_TABLE_LOOPS,
    "iter": _forwards,
    "reversed": _backwards,
    "entries": _entries,
    "enumerate": enumerate,
    "zip": _zip,
    "count": itertools.count,
}
