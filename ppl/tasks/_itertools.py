"""Takes apart the iterators of `itertools`, which Python no longer does from 3.14 on.

Their state is read from their C structs. An object is known only by the garbage collector's view of
the iterator, so a struct that is not as expected is refused, and the task is then replayed.
"""

import ctypes
import gc
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

Recipe = tuple[Any, ...]
_WORD = ctypes.sizeof(ctypes.c_ssize_t)
# For a field that holds no object.
_NULL: Any = type("Null", (), {"__reduce__": lambda _: "_NULL", "__module__": __name__})()
GROUPERS = itertools.groupby, type(next(itertools.groupby("a"))[1])
_NOTHING: Recipe = iter, ((),)


def reduce_itertool(iterator: Any) -> Recipe:
    """Raises `TypeError`."""
    name = type(iterator).__name__
    layout, reducer = _REDUCERS.get(name, ("", None))
    header, objects = object.__basicsize__, {id(own): own for own in gc.get_referents(iterator)}
    if reducer is None or type(iterator).__basicsize__ < header + _WORD * len(layout):
        raise TypeError(f"cannot copy `itertools.{name}`")
    fields = []
    for kind, word in zip(layout, _words(id(iterator) + header, len(layout)), strict=True):
        if kind == "o" and word and word not in objects:
            raise TypeError(f"cannot copy `itertools.{name}` in this version of Python")
        # The rest of a flag's word is padding.
        fields.append(
            objects.get(word, _NULL) if kind == "o" else word & 255 if kind == "b" else word
        )
    return reducer(iterator, *fields)


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_ssize_t * count).from_address(address))


def _count(_: Any, small: int, large: Any, step: Any) -> Recipe:
    start = small if large is _NULL else large
    return itertools.count, (start,) if type(step) is int and step == 1 else (start, step)


def _islice(_: Any, source: Any, following: int, stop: int, step: int, taken: int) -> Recipe:
    end = None if stop < 0 else stop - taken
    return (
        _NOTHING if source is _NULL else (itertools.islice, (source, following - taken, end, step))
    )


def _cycle(_: Any, source: Any, seen: list[Any], index: int) -> Recipe:
    if source is _NULL or index > 0:
        source, seen = (), seen[index:] + seen[:index]
    return _make_cycle, (source, seen)


def _make_cycle(source: Any, seen: list[Any]) -> Any:
    cycle = itertools.cycle(source)
    next(own for own in gc.get_referents(cycle) if type(own) is list).extend(seen)
    return cycle


class _Prepended:
    def __init__(self, first: Any, rest: Iterator[Any]) -> None:
        self.first, self.rest = first, rest

    def __iter__(self) -> "_Prepended":
        return self

    def __next__(self) -> Any:
        first, self.first = self.first, _NULL
        return next(self.rest) if first is _NULL else first


def _chain(_: Any, source: Any, active: Any) -> Recipe:
    if type(source) is _Prepended:  # Or each copy would be nested more deeply.
        source, active = source.rest, source.first if active is _NULL else active
    return _NOTHING if source is _NULL else (_make_chain, (active, source))


def _make_chain(active: Any, source: Any) -> Any:
    return itertools.chain.from_iterable(_Prepended(active, source))


def _accumulate(_: Any, total: Any, source: Any, function: Any, initial: Any) -> Recipe:
    if type(source) is _Prepended and source.first is _NULL:
        source = source.rest
    return _make_accumulate, (total, source, None if function is _NULL else function, initial)


def _make_accumulate(total: Any, source: Any, function: Any, initial: Any) -> Any:
    if total is _NULL:
        return itertools.accumulate(source, function, initial=initial)
    return advanced(itertools.accumulate(_Prepended(total, source), function), 1)


def _zip_longest(_: Any, size: int, active: int, sources: Any, result: Any, fill: Any) -> Recipe:
    """The tuple has no object in the place of a source that has ended."""
    left = {id(own): own for own in gc.get_referents(sources)}
    parts = [left.get(word, ()) for word in _words(id(sources) + tuple.__basicsize__, size)]
    return (_make_zip_longest, (fill, *parts)) if active else _NOTHING


def _make_zip_longest(fill: Any, *sources: Any) -> Any:
    return itertools.zip_longest(*sources, fillvalue=fill)


def _selection(kind: Any, pools: tuple[Any, ...], extra: Recipe, indices: int, last: Any) -> Recipe:
    """A copy starts anew, and skips as many as the original has given."""
    taken = 0
    if last is not _NULL:
        positions = kind(*(range(len(pool)) for pool in pools), *extra)
        taken = 1 + operator.indexOf(positions, tuple(_words(indices, len(last))))
    return _make_selection, (kind, (*pools, *extra), taken)


def _make_selection(kind: Any, arguments: Recipe, taken: int) -> Any:
    return advanced(kind(*arguments), taken)


def advanced(iterator: Iterator[Any], count: int) -> Iterator[Any]:
    next(itertools.islice(iterator, count, count), None)
    return iterator


def _product(own: Any, pools: Any, indices: int, last: Any, is_over: int) -> Recipe:
    return _NOTHING if is_over else _selection(type(own), pools, (), indices, last)


def _combinations(own: Any, pool: Any, indices: int, last: Any, size: int, is_over: int) -> Recipe:
    return _NOTHING if is_over else _selection(type(own), (pool,), (size,), indices, last)


class _GroupBy:
    """No `groupby` can be made in a given state, so its copies are of this class."""

    def __init__(self, source: Any, function: Any, wanted: Any, key: Any, value: Any) -> None:
        self.source, self.function, self.wanted = source, function, wanted
        self.key, self.value, self.turn = key, value, 0

    def __iter__(self) -> "_GroupBy":
        return self

    def __next__(self) -> tuple[Any, "_Group"]:
        self.turn += 1
        while self.key is _NULL or (self.wanted is not _NULL and self.is_wanted()):
            self.take()
        self.wanted = self.key
        return self.key, _Group(self, self.turn)

    def take(self) -> None:
        value = next(self.source)
        self.key, self.value = value if self.function is None else self.function(value), value

    def is_wanted(self) -> bool:
        return self.wanted is self.key or bool(self.wanted == self.key)


class _Group:
    def __init__(self, parent: _GroupBy, turn: int) -> None:
        self.parent, self.turn = parent, turn

    def __iter__(self) -> "_Group":
        return self

    def __next__(self) -> Any:
        if (parent := self.parent).turn == self.turn and parent.value is _NULL:
            parent.take()
        if parent.turn != self.turn or not parent.is_wanted():
            raise StopIteration
        value, parent.key, parent.value = parent.value, _NULL, _NULL
        return value


def _grouper(own: Any, parent: Any) -> Recipe:
    is_current = _words(id(parent) + object.__basicsize__, 6)[5] == id(own)
    return (_Group, (parent, 0)) if is_current else _NOTHING


def _remade(own: Any, *arguments: Any) -> Recipe:
    return type(own), arguments


# For each, its fields: an object, a number, or a flag; and what gives its recipe from those.
_REDUCERS: dict[str, tuple[str, Callable[..., Recipe] | None]] = {
    "count": ("noo", _count),
    "repeat": ("on", lambda own, item, left: _remade(own, item, *[left] * (left >= 0))),
    "cycle": ("oon", _cycle),
    "chain": ("oo", _chain),
    "islice": ("onnnn", _islice),
    "accumulate": ("oooo", _accumulate),
    "zip_longest": ("nnooo", _zip_longest),
    "starmap": ("oo", _remade),
    "filterfalse": ("oo", _remade),
    "compress": ("oo", _remade),
    "takewhile": (
        "oob",
        lambda own, test, rest, is_over: _remade(own, test, () if is_over else rest),
    ),
    "dropwhile": (
        "oob",
        lambda own, test, rest, is_on: (
            (itertools.islice, (rest, None)) if is_on else _remade(own, test, rest)
        ),
    ),
    "product": ("onob", _product),
    "combinations": ("ononb", _combinations),
    "combinations_with_replacement": ("ononb", _combinations),
    "permutations": (
        "onnonb",
        lambda own, pool, indices, _, *rest: _combinations(own, pool, indices, *rest),
    ),
    "groupby": ("ooooo", lambda _, *fields: (_GroupBy, fields)),
    "_grouper": ("o", _grouper),
}
