"""The methods of lists, tuples, deques, dicts and sets."""

import dataclasses
import operator
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

from ppl.compiler._library.container_functions import (
    insert_row,
    is_same,
    key_at,
    members,
    new,
    remove_row,
    row_for,
    row_of,
    set_value,
    setting_of,
    value_at,
)
from ppl.numerics import compiled_form_of, pure, refuse

# These run with all the checks of the user's own code, on whose objects they work.
CHECKED = True
_MISSING = NotImplemented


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


@compiled_form_of(dict.__getitem__)
def _look_up(table: Any, key: Any) -> Any:
    if (row := row_of(table, key)) >= 0:
        return value_at(table, row, key)
    if isinstance(table, Counter):
        return 0
    if not isinstance(table, defaultdict) or (factory := setting_of(table)) is None:
        raise KeyError
    table[key] = value = factory()
    return value


@compiled_form_of(dict.__setitem__)
def _set(table: Any, key: Any, value: Any) -> None:
    set_value(table, row_for(table, key), key, value)


@compiled_form_of(dict.get)
def _get(table: Any, key: Any, default: Any = None) -> Any:
    return table[key] if key in table else default  # noqa: SIM401 (this is `get`)


@compiled_form_of(dict.setdefault, OrderedDict.setdefault)
def _set_default(table: Any, key: Any, default: Any = None) -> Any:
    if key not in table:
        table[key] = default
    return table[key]


@compiled_form_of(dict.pop, OrderedDict.pop)
def _pop_key(table: Any, key: Any, default: Any = _MISSING) -> Any:
    if (row := row_of(table, key)) >= 0:
        value = value_at(table, row, key)
        remove_row(table, row)
        return value
    if default is _MISSING:
        raise KeyError
    return default


@compiled_form_of(dict.__delitem__)
def _delete_key(table: Any, key: Any) -> None:
    _pop_key(table, key, None if isinstance(table, Counter) else _MISSING)


@compiled_form_of(dict.popitem, OrderedDict.popitem)
def _pop_item(table: Any, last: bool = True) -> Any:
    if not table:
        raise KeyError
    key = key_at(table, len(table) - 1 if last else 0)
    return key, _pop_key(table, key)


@compiled_form_of(OrderedDict.move_to_end)
def _move_to_end(table: Any, key: Any) -> None:
    table[key] = _pop_key(table, key)


@compiled_form_of(dict.update, OrderedDict.update, dict.__ior__)
def _update(table: Any, source: Any = (), /, **entries: Any) -> None:
    for key, value in source.items() if hasattr(source, "keys") else source:
        table[key] = value
    for key, value in entries.items():
        table[key] = value


@compiled_form_of(dict.copy)
def _copy_dict(table: Any) -> Any:
    return {**table}


@compiled_form_of(dict.__or__)
def _merge(left: Any, right: Any) -> Any:
    if type(left) is not dict or type(right) is not dict:
        refuse("it merges dicts of other classes")
    return {**left, **right}


@compiled_form_of(defaultdict)
def _defaultdict(factory: Any = None, source: Any = (), /, **entries: Any) -> Any:
    table = new(defaultdict, factory)
    _update(table, source, **entries)
    return table


@compiled_form_of(OrderedDict)
def _ordered_dict(source: Any = (), /, **entries: Any) -> Any:
    table = new(OrderedDict)
    _update(table, source, **entries)
    return table


@compiled_form_of(Counter)
def _counter(source: Any = (), /, **entries: Any) -> Any:
    counts = new(Counter)
    _count_up(counts, source, **entries)
    return counts


@compiled_form_of(Counter.update)
def _count_up(counts: Any, source: Any = (), /, **entries: Any) -> None:
    if hasattr(source, "keys"):
        for key, count in source.items():
            counts[key] += count
    else:
        for key in source:
            counts[key] += 1
    for key, count in entries.items():
        counts[key] += count


@compiled_form_of(Counter.subtract)
def _count_down(counts: Any, source: Any) -> None:
    for key, count in _counter(source).items():
        counts[key] -= count


@compiled_form_of(Counter.total)
def _total(counts: Any) -> Any:
    return sum(counts.values())


@compiled_form_of(Counter.most_common)
def _most_common(counts: Any, n: Any = None) -> Any:
    pairs = sorted(counts.items(), key=lambda pair: pair[1], reverse=True)
    return pairs if n is None else pairs[: max(n, 0)]


@compiled_form_of(set, set.copy)
def _set_of(items: Any = ()) -> Any:
    found = new(set)
    _add_all(found, items)
    return found


@compiled_form_of(frozenset)
def _frozenset_of(items: Any = ()) -> Any:
    found = new(frozenset)
    _add_all(found, items)
    return found


def _as_set(items: Any) -> Any:
    return items if isinstance(items, (set, frozenset)) else _set_of(items)


def _like(original: Any) -> Any:
    return new(frozenset) if isinstance(original, frozenset) else new(set)


@compiled_form_of(set.add)
def _add(found: Any, item: Any) -> None:
    row_for(found, item)


@compiled_form_of(set.update, set.__ior__)
def _add_all(found: Any, *sources: Any) -> None:
    for source in sources:
        for item in members(source):
            row_for(found, item)


@compiled_form_of(set.discard)
def _discard(found: Any, item: Any) -> None:
    if (row := row_of(found, item)) >= 0:
        remove_row(found, row)


@compiled_form_of(set.remove)
def _remove_member(found: Any, item: Any) -> None:
    if item not in found:
        raise KeyError
    _discard(found, item)


@compiled_form_of(set.pop)
def _pop_member(found: Any) -> Any:
    for item in found:
        _discard(found, item)
        return item
    raise KeyError


@compiled_form_of(set.difference_update, set.__isub__)
def _discard_all(found: Any, others: Any) -> None:
    for item in list(members(others)):
        _discard(found, item)


@compiled_form_of(set.intersection_update, set.__iand__)
def _keep_common(found: Any, others: Any) -> None:
    _discard_all(found, _difference(found, others))


@compiled_form_of(set.union, set.__or__, frozenset.union, frozenset.__or__)
def _union(left: Any, *others: Any) -> Any:
    found = _like(left)
    _add_all(found, left, *others)
    return found


@compiled_form_of(set.difference, set.__sub__, frozenset.difference, frozenset.__sub__)
def _difference(left: Any, right: Any) -> Any:
    found, others = _like(left), _as_set(right)
    _add_all(found, (item for item in members(left) if item not in others))
    return found


@compiled_form_of(set.intersection, set.__and__, frozenset.intersection, frozenset.__and__)
def _intersection(left: Any, right: Any) -> Any:
    found, others = _like(left), _as_set(right)
    _add_all(found, (item for item in members(left) if item in others))
    return found


@compiled_form_of(set.issubset, set.__le__, frozenset.issubset, frozenset.__le__)
def _is_subset(left: Any, right: Any) -> bool:
    others = _as_set(right)
    return all(item in others for item in members(left))


@compiled_form_of(set.isdisjoint, frozenset.isdisjoint)
def _is_disjoint(left: Any, right: Any) -> bool:
    return not any(item in left for item in members(right))


@compiled_form_of(set.__eq__, frozenset.__eq__)
def _have_same_members(left: Any, right: Any) -> bool:
    return len(left) == len(right) and _is_subset(left, right)
