"""The names of sites: a string, or a string followed by indices."""

import difflib
from collections.abc import Iterable
from typing import Any

import numpy as np

Name = str | tuple[str, *tuple[int, ...]]
# A draw with no name goes by (UNNAMED, its step, the number of such draws before it in that step).
UNNAMED = "<unnamed>"
_MOST_LISTED = 12


def canonical_name(name: Any) -> Name:
    """`name` with plain types. Raises `TypeError` if it is no name."""
    if type(name) is str:
        return name
    if type(name) is tuple and len(name) == 2 and type(name[0]) is str and type(name[1]) is int:
        return name  # Worth a short cut: with no history, every site comes here.
    head, *indices = name if isinstance(name, tuple) and name else (name,)
    if not isinstance(head, str) or not all(isinstance(i, int | np.integer) for i in indices):
        raise TypeError(f'a name is a string or (string, *ints), such as ("x", 3); got {name!r}')
    return (str(head), *map(int, indices)) if indices else str(head)


def base_of(name: Name) -> str:
    return name if isinstance(name, str) else name[0]


def is_unnamed(name: Name) -> bool:
    return name[:1] == (UNNAMED,)


def format_name(name: Any) -> str:
    if type(name) is tuple and len(name) == 3 and name[0] == UNNAMED:
        return f"unnamed draw {name[2]} of step {name[1]}"
    return repr(name).replace("'", '"')


def near_names(name: Name, known: Iterable[Name]) -> str:
    """The end of an error message about a name that is not among `known`."""
    bases = [base for base in dict.fromkeys(map(base_of, known)) if base != UNNAMED]
    if base_of(name) in bases:
        return f"; {format_name(base_of(name))} exists, but not with these indices"
    if near := difflib.get_close_matches(base_of(name), bases) or _near_unprefixed(name, bases):
        return f"; did you mean {' or '.join(map(format_name, near))}?"
    listed = ", ".join(map(format_name, bases[:_MOST_LISTED]))
    more = ", ..." if len(bases) > _MOST_LISTED else ""
    return f"; the names are {listed}{more}" if bases else ""


def _near_unprefixed(name: Name, bases: list[str]) -> list[str]:
    """`"x"` is near `"left.x"`, though they have few letters in common."""
    endings = {base: base.rpartition(".")[2] for base in bases}
    best = difflib.get_close_matches(base_of(name), endings.values(), n=1)
    return [base for base in bases if endings[base] in best][:3]
