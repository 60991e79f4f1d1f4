"""The methods of dicts, defaultdicts, OrderedDicts and Counters."""

from collections import Counter, OrderedDict, defaultdict
from typing import Any

from ppl.compiler._library.container_functions import (
    key_at,
    new,
    remove_row,
    row_for,
    row_of,
    set_value,
    setting_of,
    value_at,
)
from ppl.numerics import compiled_form_of, refuse

# These run with all the checks of the user's own code, on whose objects they work.
CHECKED = True
_MISSING = NotImplemented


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
