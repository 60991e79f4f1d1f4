"""A sampler's state, and the one walk through it that copies, bookmarks, restores and closes it.

A state is a dataclass. Its fields may be populations, arrays, generators, other dataclasses, and
lists, dicts and sets. Any other object is copied if it has a `copy` method. The rest, tuples
included, must never change: copies share them.
"""

import copy
import dataclasses
import functools
import typing
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Annotated, Any, TypeVar

import numpy as np

from ppl.engines import Engine
from ppl.particles import Population, Snapshot
from ppl.storage import Unsaved

T = TypeVar("T")
# For each kind that is replaced, the types that were found to need no work.
_shared_types: defaultdict[type, set[type]] = defaultdict(set)


@dataclasses.dataclass
class SamplerState:
    """All that changes as a sampler runs. A subclass adds its own fields."""

    engine: Annotated[Engine, Unsaved.KEPT]
    # The steps so far.
    position: Annotated[int, Unsaved.KEPT] = dataclasses.field(default=0, kw_only=True)
    # The runs in which `solve_ode` has failed.
    failures: Annotated[int, Unsaved.KEPT] = dataclasses.field(default=0, kw_only=True)


def copied(value: T) -> T:
    return replaced(value, Population, lambda population: population.take(), keeps_all=True)


def bookmarked(value: T) -> T:
    """With snapshots in place of populations. It costs little, and can be pickled."""
    return replaced(value, Population, lambda population: population.snapshot())


def restored(bookmark: T, engine: Engine) -> T:
    """The bookmark stays as it is, and can be restored again."""
    value = replaced(bookmark, Snapshot, engine.restore)
    if isinstance(value, SamplerState):
        value.engine = engine
    return value


def close(value: object) -> None:
    """Unwind the particles that are suspended in it."""
    for part in leaves(value):
        if hasattr(type(part), "close"):
            part.close()


def replaced(value: T, kind: type, change: Callable[[Any], Any], keeps_all: bool = False) -> T:
    """A copy, in which each object of this `kind` has been through `change`."""
    twin: Any = value
    own, shared = twin.__class__, _shared_types[kind]
    if kind in own.__mro__:
        return change(twin)  # type: ignore[no-any-return]
    if own is list or own is dict:
        twin = parts = twin.copy()
    elif hasattr(own, "__dataclass_fields__"):
        twin = object.__new__(own)
        (parts := vars(twin)).update(vars(value), **({} if keeps_all else _recomputed_fields(own)))
    elif own is np.random.Generator:
        return copy.deepcopy(value)
    elif hasattr(own, "copy"):
        return twin.copy()  # type: ignore[no-any-return]
    else:
        shared.add(own)
        return value
    for key, part in enumerate(parts) if own is list else parts.items():
        if type(part) not in shared:
            parts[key] = replaced(part, kind, change, keeps_all)
    return twin  # type: ignore[no-any-return]


def leaves(value: Any) -> Iterator[Any]:
    pending = [value]
    for part in pending:
        if hasattr(part, "__dataclass_fields__"):
            pending += vars(part).values()
        elif type(part) in (list, dict):
            pending += part.values() if type(part) is dict else part
        else:
            yield part


@functools.cache
def _recomputed_fields(record: type) -> dict[str, None]:
    hints = typing.get_type_hints(record, include_extras=True)
    return {
        name: None for name, hint in hints.items() if Unsaved.RECOMPUTED in typing.get_args(hint)
    }
