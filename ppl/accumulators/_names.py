"""The names of sites: a string, or a string followed by indices."""

import difflib
import json
import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

Index = int | str
Name = str | tuple[str, *tuple[Index, ...]]
# A draw with no name goes by (UNNAMED, its step, the number of such draws before it in that step).
UNNAMED = "<unnamed>"
# Where a run shows its observations and factors, each has three records: the value that the model
# went on with, the data that it was given, and its log densities. Their indices are its step, its
# turn in that step, the template of its name, and the fields and indices of that name.
VALUE, DATA, TERMS = "<value>", "<data>", "<terms>"
HIDDEN = frozenset([UNNAMED, VALUE, DATA, TERMS])
# Among the names to watch: all that are not hidden.
EVERY_NAME = "<every name>"
_MOST_LISTED = 12
_MISLEADING = re.compile(r'^(-?\d+|:)$|[][,"]')


def canonical_name(name: Any) -> Name:
    """`name` with plain types. Raises `TypeError` if it is no name."""
    if type(name) is str:
        return name
    if type(name) is tuple and len(name) == 2 and type(name[0]) is str and type(name[1]) is int:
        return name  # Worth a short cut: with no history, every site comes here.
    head, *indices = name if isinstance(name, tuple) and name else (name,)
    if not isinstance(head, str) or not all(isinstance(i, int | np.integer | str) for i in indices):
        raise TypeError(
            'a name is a string, or a tuple of one and of ints or strings, such as ("x", 3); '
            f"got {name!r}"
        )
    # `str` would give "Town.LONDON" for a member of an enum that equals "London".
    plain = (str.__str__(i) if isinstance(i, str) else int(i) for i in indices)
    return (str(head), *plain) if indices else str(head)


def base_of(name: Name) -> str:
    return name if isinstance(name, str) else name[0]


def indices_of(name: Name) -> tuple[Index, ...]:
    return () if isinstance(name, str) else name[1:]


def is_unnamed(name: Name) -> bool:
    return name[:1] == (UNNAMED,)


def is_hidden(name: Name) -> bool:
    return type(name) is tuple and name[0] in HIDDEN


def is_watched(base: str | None, watch: Collection[str]) -> bool:
    return base in watch or (EVERY_NAME in watch and base is not None and base not in HIDDEN)


def format_name(name: Any) -> str:
    if type(name) is tuple and len(name) == 3 and name[0] == UNNAMED:
        return f"unnamed draw {name[2]} of step {name[1]}"
    if type(name) is tuple and len(name) > 1:
        return f"({', '.join(map(format_name, name))})"
    return json.dumps(name, ensure_ascii=False) if isinstance(name, str) else repr(name)


def format_index(index: Index) -> str:
    """As in `beta[London, 3]`. A string is quoted if it could be taken for something else."""
    if not isinstance(index, str):
        return str(index)
    is_plain = index and index == index.strip() and index.isprintable()
    return index if is_plain and not _MISLEADING.search(index) else format_name(index)


def near_names(name: Name, known: Iterable[Name]) -> str:
    """The end of an error message about a name that is not among `known`."""
    known = list(known)
    bases = [base for base in dict.fromkeys(map(base_of, known)) if base not in HIDDEN]
    if base_of(name) in bases:
        problem = f"; {format_name(base_of(name))} exists, but not with these indices"
        return problem + _near_labels(name, known)
    if near := difflib.get_close_matches(base_of(name), bases) or _near_unprefixed(name, bases):
        return f"; did you mean {' or '.join(map(format_name, near))}?"
    listed = ", ".join(map(format_name, bases[:_MOST_LISTED]))
    more = ", ..." if len(bases) > _MOST_LISTED else ""
    return f"; the names are {listed}{more}" if bases else ""


def _near_labels(name: Name, known: list[Name]) -> str:
    own = (i for site in known if base_of(site) == base_of(name) for i in indices_of(site))
    labels = dict.fromkeys(index for index in own if isinstance(index, str))
    unknown = (str(index) for index in indices_of(name) if index not in labels)
    near = [label for index in unknown for label in difflib.get_close_matches(index, labels, 1)]
    if near:
        return f". Did you mean {format_name(near[0])}?"
    if (last := [site for site in known if base_of(site) == base_of(name)][-1]) == base_of(name):
        return ". It is one site, so read it whole and index the array"
    return f". One of its sites is {format_name(last)}"


def _near_unprefixed(name: Name, bases: list[str]) -> list[str]:
    """`"x"` is near `"left.x"`, though they have few letters in common."""
    endings = {base: base.rpartition(".")[2] for base in bases}
    best = difflib.get_close_matches(base_of(name), endings.values(), n=1)
    return [base for base in bases if endings[base] in best][:3]
