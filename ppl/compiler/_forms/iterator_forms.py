"""Sorting, heaps, extremes and iterators, over any items."""

import bisect
import copy
import functools
import heapq
import itertools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from ppl.compiler._library.container_functions import insert_row, members, new, ordered
from ppl.compiler._library.python_functions import has_item, item_at
from ppl.numerics import compiled_form_of, fixed, refuse

# These run with all the checks of the user's own code, on whose objects they work.
CHECKED = True
_MISSING = NotImplemented


@compiled_form_of(sorted)
def _sorted(items: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    result = new(list)
    result.extend(members(items) if key is None else items)
    _sort(result, key=key, reverse=reverse)
    return result


@compiled_form_of(list.sort)
def _sort(items: Any, *, key: Any = None, reverse: bool = False) -> None:
    """By merging runs, which keeps ties in their order."""
    size, copies = len(items), list(items)
    keys = copies if key is None else [key(item) for item in copies]
    order, spare, width = list(range(size)), list(range(size)), 1
    while width < size:
        for start in range(0, size, 2 * width):
            middle, end = min(start + width, size), min(start + 2 * width, size)
            left, right = start, middle
            for row in range(start, end):
                takes_right = left == middle
                if left < middle and right < end:
                    a, b = ordered(keys[order[left]]), ordered(keys[order[right]])
                    takes_right = bool(a < b if reverse else b < a)
                spare[row] = order[right if takes_right else left]
                left, right = left + (not takes_right), right + takes_right
        order, spare, width = spare, order, 2 * width
    for row in range(size):
        items[row] = copies[order[row]]


@compiled_form_of(bisect.insort)
def _insort(items: Any, item: Any) -> None:
    low, high = 0, len(items)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if item < items[middle] else (middle + 1, high)
    insert_row(items, low, item)


# A model can see the order of a heap's items, so these move them just as `heapq` does.
def _rise(heap: Any, top: int, row: int) -> None:
    item = heap[row]
    while row > top and item < heap[(row - 1) // 2]:
        heap[row], row = heap[(row - 1) // 2], (row - 1) // 2
    heap[row] = item


def _sink(heap: Any, top: int) -> None:
    row, item = top, heap[top]
    while (child := 2 * row + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[row], row = heap[child], child
    heap[row] = item
    _rise(heap, top, row)


@compiled_form_of(heapq.heappush)
def _push(heap: Any, item: Any) -> None:
    insert_row(heap, len(heap), item)
    _rise(heap, 0, len(heap) - 1)


@compiled_form_of(heapq.heappop)
def _pop(heap: Any) -> Any:
    last = heap.pop()
    return _replace(heap, last) if heap else last


@compiled_form_of(heapq.heapreplace)
def _replace(heap: Any, item: Any) -> Any:
    least, heap[0] = heap[0], item
    _sink(heap, 0)
    return least


@compiled_form_of(heapq.heappushpop)
def _push_and_pop(heap: Any, item: Any) -> Any:
    return _replace(heap, item) if heap and heap[0] < item else item


@compiled_form_of(heapq.heapify)
def _heapify(heap: Any) -> None:
    for row in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, row)


@compiled_form_of((min, "key"))
def _extreme(items: Any, beats: Any, key: Any, default: Any) -> Any:
    best = None
    for item in members(items) if key is None else items:
        score = item if key is None else key(item)
        if best is None or beats(score, best[0]):
            best = score, item
    if best is not None:
        return best[1]
    if default is _MISSING:
        raise ValueError
    return default


@compiled_form_of(functools.reduce)
def _reduce(function: Any, items: Any, start: Any = _MISSING) -> Any:
    total = start
    for item in items:
        total = item if total is _MISSING else function(total, item)
    if total is _MISSING:
        raise TypeError
    return total


@compiled_form_of((iter, "kept"))
def _kept(items: Any) -> Any:
    return _Cursor(items)


class _Cursor:
    """An iterator that is kept in a variable."""

    is_cursor = True

    def __init__(self, items: Any) -> None:
        self.items, self.position = items, 0

    def __iter__(self) -> Iterator[Any]:
        while has_item(self.items, self.position):
            self.position += 1
            yield item_at(self.items, self.position - 1)


@compiled_form_of(next)
def _next(iterator: Any, default: Any = _MISSING) -> Any:
    if isinstance(iterator, (list, tuple)):
        raise TypeError
    for item in iterator:
        return item
    if default is _MISSING:
        raise StopIteration
    return default


@compiled_form_of((enumerate, "lazy"))
def _enumerate(items: Any, number: int) -> Iterator[Any]:
    for item in items:
        yield number, item
        number += 1


@compiled_form_of((zip, "lazy"))
def _zip(before: Any, items: Any, after: Any) -> Iterator[Any]:
    """The generator is not asked for an item that would go unused."""
    others, position = (*before, *after), 0
    if all(has_item(own, 0) for own in before):
        for item in items:
            if not all(has_item(own, position) for own in after):
                return
            row = [item_at(own, position) for own in others]
            yield (*row[: len(before)], item, *row[len(before) :])
            position += 1
            if not all(has_item(own, position) for own in before):
                return


@compiled_form_of((map, "lazy"))
def _map(function: Any, *sources: Any) -> Iterator[Any]:
    for items in zip(*sources, strict=False):
        yield function(*items)


@compiled_form_of(filter)
def _filter(test: Any, items: Any) -> Iterator[Any]:
    for item in items:
        if item if test is None else test(item):
            yield item


@compiled_form_of(itertools.islice)
def _part(items: Any, *ends: Any) -> Iterator[Any]:
    start, stop, step = (0, ends[0], 1) if len(ends) == 1 else (*ends, 1)[:3]
    first, gap = start or 0, 1 if step is None else step
    if first < 0 or gap < 1 or (stop is not None and stop < 0):
        raise ValueError
    positions = itertools.count() if stop is None else range(max(first, stop))
    for position, item in zip(positions, items, strict=False):
        if position >= first and (position - first) % gap == 0:
            yield item


@compiled_form_of(itertools.takewhile)
def _take_while(test: Any, items: Any) -> Iterator[Any]:
    for item in items:
        if not test(item):
            return
        yield item


@compiled_form_of(itertools.accumulate)
def _accumulate(items: Any, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    total = _MISSING
    if initial is not None:
        yield (total := initial)
    for item in items:
        total = item if total is _MISSING else (func or operator.add)(total, item)
        yield total


@compiled_form_of(itertools.product)
def _product(first: Any, second: Any) -> Iterator[Any]:
    lefts, rights = list(first), list(second)
    for left in lefts:
        for right in rights:
            yield left, right


@compiled_form_of(itertools.combinations)
def _pairs(source: Any, r: int) -> Any:
    if fixed(r) != 2:
        refuse("it takes combinations of other than two")
    items = list(source)
    return ((item, items[j]) for i, item in enumerate(items) for j in range(i + 1, len(items)))


@compiled_form_of(itertools.repeat)
def _repeat(item: Any, times: Any = None) -> Any:
    return itertools.cycle((item,)) if times is None else iter([item] * times)


@compiled_form_of(itertools.chain)
def _chain(*sources: Any) -> Iterator[Any]:
    for source in sources:
        yield from source


@compiled_form_of(itertools.pairwise)
def _pairwise(items: Any) -> Iterator[Any]:
    last = _MISSING
    for item in items:
        if last is not _MISSING:
            yield last, item
        last = item


@compiled_form_of(copy.copy)
def _copy(value: Any) -> Any:
    if not isinstance(value, (list, dict, set, np.ndarray)):
        refuse("it copies an object")
    return value.copy()
