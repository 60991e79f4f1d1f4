"""The methods of lists, tuples and deques, and what other containers share with them."""

import dataclasses
import operator
from collections import OrderedDict, deque
from typing import Any

from ppl.compiler._library.container_functions import (
    insert_row,
    is_same,
    new,
    remove_row,
    setting_of,
)
from ppl.numerics import compiled_form_of, pure

# These run with all the checks of the user's own code, on whose objects they work.
CHECKED = True


@compiled_form_of(list.insert)
def _insert(items: Any, index: Any, item: Any) -> None:
    insert_row(items, max(index + len(items), 0) if index < 0 else min(index, len(items)), item)


@compiled_form_of(list.pop)
def _pop(items: Any, index: Any = -1) -> Any:
    item = items[index]
    remove_row(items, index + len(items) if index < 0 else index)
    return item


@compiled_form_of(list.__delitem__)
def _delete(items: Any, index: Any) -> None:
    if not isinstance(index, slice):
        _pop(items, index)
        return
    rows = range(len(items))[index]
    for row in reversed(rows) if index.step is None or index.step > 0 else rows:
        remove_row(items, row)


@compiled_form_of(list.__setitem__)
def _assign_slice(items: Any, part: Any, others: Any) -> None:
    copies, start = list(others), len(items[: part.start or 0])
    if part.step is not None and part.step != 1:
        for row, item in zip(range(len(items))[part], copies, strict=True):
            items[row] = item
        return
    del items[part]
    for offset, item in enumerate(copies):
        insert_row(items, start + offset, item)


@compiled_form_of(list.clear, deque.clear, set.clear, dict.clear, OrderedDict.clear)
def _clear(container: Any) -> None:
    for row in range(len(container) - 1, -1, -1):
        remove_row(container, row)


@compiled_form_of(list.index, tuple.index, deque.index)
def _index(items: Any, wanted: Any) -> int:
    for row, item in enumerate(items):
        if is_same(item, wanted):
            return row
    raise ValueError


@compiled_form_of(list.__contains__)
def _contains(items: Any, wanted: Any) -> bool:
    return any(is_same(item, wanted) for item in items)


@compiled_form_of(list.count, tuple.count, deque.count)
def _count(items: Any, wanted: Any) -> int:
    return sum(1 for item in items if is_same(item, wanted))


@compiled_form_of(list.remove, deque.remove)
def _remove(items: Any, item: Any) -> None:
    remove_row(items, _index(items, item))


@compiled_form_of(list.reverse, deque.reverse)
def _reverse(items: Any) -> None:
    for row in range(len(items) // 2):
        items[row], items[-1 - row] = items[-1 - row], items[row]


@compiled_form_of(list.copy)
def _copy_list(items: Any) -> Any:
    return list(items)


@compiled_form_of((list, slice))
def _slice(items: Any, first: int, count: int, step: int) -> Any:
    return [items[first + row * step] for row in range(count)]


@compiled_form_of((tuple, slice))
def _slice_of_tuple(items: Any, first: int, count: int, step: int) -> Any:
    return tuple(items[first + row * step] for row in range(count))


@compiled_form_of(list.__add__)
def _join(left: Any, right: Any) -> Any:
    return [*left, *right]


@compiled_form_of(tuple.__add__)
def _join_tuples(left: Any, right: Any) -> Any:
    return (*left, *right)


@compiled_form_of(list.__mul__)
def _repeat(items: Any, times: int) -> Any:
    return [item for _ in range(times) for item in items]


@compiled_form_of(tuple.__mul__)
def _repeat_tuple(items: Any, times: int) -> Any:
    return tuple(item for _ in range(times) for item in items)


@compiled_form_of(list.__eq__, tuple.__eq__, deque.__eq__)
def _are_equal(left: Any, right: Any) -> bool:
    return len(left) == len(right) and all(is_same(a, b) for a, b in zip(left, right, strict=False))


@compiled_form_of(list.__ne__, tuple.__ne__, deque.__ne__)
def _differ(left: Any, right: Any) -> bool:
    return not _are_equal(left, right)


def _register_order(name: str) -> None:
    compare = getattr(operator, name)

    @compiled_form_of(getattr(list, f"__{name}__"), getattr(tuple, f"__{name}__"))
    def _in_order(left: Any, right: Any) -> Any:
        for a, b in zip(left, right, strict=False):
            if not is_same(a, b):
                return compare(a, b)
        return compare(len(left), len(right))


def _register_for_dataclasses(name: str) -> None:
    compare = getattr(operator, name)

    @compiled_form_of((dataclasses.dataclass, name))
    def _by_fields(left: Any, right: Any) -> Any:
        if type(left) is not type(right):
            return NotImplemented
        names = _compared_fields(type(left))
        return compare(*[tuple(getattr(own, name) for name in names) for own in (left, right)])


@pure
def _compared_fields(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind) if field.compare)


for _name in ("lt", "le", "gt", "ge"):
    _register_order(_name)
for _name in ("lt", "le", "gt", "ge", "eq"):
    _register_for_dataclasses(_name)


@compiled_form_of(deque)
def _deque(iterable: Any = (), maxlen: Any = None) -> Any:
    queue = new(deque, maxlen)
    _extend_right(queue, iterable)
    return queue


@compiled_form_of(deque.append)
def _append_right(queue: Any, item: Any) -> None:
    insert_row(queue, len(queue), item)
    if (most := setting_of(queue)) is not None and len(queue) > most:
        remove_row(queue, 0)


@compiled_form_of(deque.appendleft)
def _append_left(queue: Any, item: Any) -> None:
    insert_row(queue, 0, item)
    if (most := setting_of(queue)) is not None and len(queue) > most:
        remove_row(queue, len(queue) - 1)


@compiled_form_of(deque.extend, deque.__iadd__)
def _extend_right(queue: Any, items: Any) -> None:
    for item in items:
        _append_right(queue, item)


@compiled_form_of(deque.extendleft)
def _extend_left(queue: Any, items: Any) -> None:
    for item in items:
        _append_left(queue, item)


@compiled_form_of(deque.pop)
def _pop_right(queue: Any) -> Any:
    return _pop(queue)


@compiled_form_of(deque.popleft)
def _pop_left(queue: Any) -> Any:
    return _pop(queue, 0)


@compiled_form_of(deque.rotate)
def _rotate(queue: Any, turns: int = 1) -> None:
    for _ in range(-turns % max(len(queue), 1)):
        _append_right(queue, _pop(queue, 0))


@compiled_form_of(deque.copy)
def _copy_deque(queue: Any) -> Any:
    return _deque(queue, setting_of(queue))
