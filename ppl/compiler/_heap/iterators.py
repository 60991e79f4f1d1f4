"""What stands for an iterator that a call into Python gives."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from ppl.compiler._heap.objects import Beyond
from ppl.modeling import row_type

MOST_ITEMS = 1_000_000


class Listed(NamedTuple):
    """An iterator could be read only once."""

    items: list[Any]


def listed(value: Any) -> Any:
    if type(value) is float or not isinstance(value, Iterator):
        return value
    if isinstance(value, itertools.groupby):  # The next group would leave this one empty.
        value = ((key, list(group)) for key, group in value)
    if len(items := list(itertools.islice(value, MOST_ITEMS + 1))) > MOST_ITEMS:
        raise Beyond(f"gives an iterator of over {MOST_ITEMS:,} items")
    if items and type(items[0]).__module__ == "pandas.core.frame" and isinstance(items[0], tuple):
        own: Any = type(items[0])  # `itertuples` makes a new class each time.
        items = list(map(row_type(own._fields, own.__name__)._make, items))
    return Listed(items)
