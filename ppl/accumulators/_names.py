"""The names of sites: a string, or a string followed by indices."""

import difflib
from collections.abc import Iterable
from typing import Any

import numpy as np

Name = str | tuple[str, *tuple[int, ...]]


def canonical_name(name: Any) -> Name:
    """`name` with plain types. Raises `TypeError` if it is no name."""
    if type(name) is str:
        return name
    head, *indices = name if isinstance(name, tuple) and name else (name,)
    if not isinstance(head, str) or not all(isinstance(i, int | np.integer) for i in indices):
        raise TypeError(f'a name is a string or (string, *ints), such as ("x", 3); got {name!r}')
    return (str(head), *map(int, indices)) if indices else str(head)


def base_of(name: Name) -> str:
    return name if isinstance(name, str) else name[0]


def format_name(name: Any) -> str:
    return repr(name).replace("'", '"')


def near_names(name: Name, known: Iterable[Name]) -> str:
    """The end of an error message about a name that is not among `known`."""
    bases = list(dict.fromkeys(map(base_of, known)))
    if base_of(name) in bases:
        return f"; {format_name(base_of(name))} exists, but not with these indices"
    if near := difflib.get_close_matches(base_of(name), bases):
        return f"; did you mean {' or '.join(map(format_name, near))}?"
    return f"; the names are {', '.join(map(format_name, bases[:12]))}" if bases else ""
