"""A sampler's state, and the one walk through it that copies, bookmarks, restores and closes it.

A state is a dataclass. Its fields may be populations, arrays, generators, other dataclasses, and
lists, dicts and sets. Any other object is copied if it has a `copy` method. The rest, tuples and
frozen dataclasses included, must never change: copies share them.
"""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Annotated, Any, TypeVar

import numpy as np

from ppl.engines._engine import Engine
from ppl.particles._population import Population, Snapshot
from ppl.storage._fields import Unsaved

T = TypeVar("T")


@dataclasses.dataclass
class SamplerState:
    """All that changes as a sampler runs. A subclass adds its own fields."""

    engine: Annotated[Engine, Unsaved.KEPT]
    # The steps so far.
    position: Annotated[int, Unsaved.KEPT] = dataclasses.field(default=0, kw_only=True)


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


def replaced(value: T, kind: Any, change: Callable[[Any], Any], keeps_all: bool = False) -> T:
    """A copy, in which each object of this `kind` has been through `change`."""

    def walk(part: Any) -> Any:
        own: Any = type(part)
        if kind in own.__mro__:
            return change(part)
        if own is list:
            return list(map(walk, part))
        if own is dict:
            return {key: walk(item) for key, item in part.items()}
        if (recomputed := _recomputed_fields(own)) is not None:
            twin, dropped = object.__new__(own), () if keeps_all else recomputed
            for name, item in vars(part).items():
                setattr(twin, name, None if name in dropped else walk(item))
            return twin
        if own is np.random.Generator:
            return copy.deepcopy(part)
        return part.copy() if _has_copy(own) else part

    return walk(value)  # type: ignore[no-any-return]


def leaves(value: Any) -> Iterator[Any]:
    own: Any = type(value)
    if own is list or own is dict or _recomputed_fields(own) is not None:
        for part in value if own is list else (value if own is dict else vars(value)).values():
            yield from leaves(part)
    else:
        yield value


@functools.cache
def _recomputed_fields(kind: Any) -> frozenset[str] | None:
    """None unless it is a dataclass that can change."""
    if not dataclasses.is_dataclass(kind) or kind.__dataclass_params__.frozen:  # type: ignore[union-attr]
        return None
    marks = {f.name: getattr(f.type, "__metadata__", ()) for f in dataclasses.fields(kind)}
    return frozenset(name for name, own in marks.items() if Unsaved.RECOMPUTED in own)


@functools.cache
def _has_copy(kind: type) -> bool:
    return hasattr(kind, "copy")
