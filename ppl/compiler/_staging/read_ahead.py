"""Guards a loop over an iterator that has been read to its end early, as Python's calls are."""

import ast
import contextlib
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from ppl.compiler._staging import held
from ppl.compiler._staging.stage import ANY_ARRAY, Stage, Unreachable
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Closure, Generated, Held, Known, Ref, Struct, Value, View


class _Reading(NamedTuple):
    # What the iterator would read, and how many writes the stage had seen by then.
    places: frozenset[Hashable]
    writes: int


def marked(stage: Stage, iterator: Value, sources: Sequence[Value]) -> Value:
    """Any other value is given back as it is."""
    if not values.is_a(iterator, values.ItemIterator):
        return iterator
    places = frozenset(place for source in sources for place in _places(stage, source, set()))
    reading = Known(_Reading(places, len(stage.writes)))
    return Struct(iterator.kind, iterator.fields | {"reading": reading}) if places else iterator


@contextlib.contextmanager
def unchanged(stage: Stage, iterable: Value) -> Iterator[None]:
    """Around a loop over it."""
    try:
        yield
    except Unreachable:
        _require_unchanged(stage, iterable)
        raise
    _require_unchanged(stage, iterable)


def _require_unchanged(stage: Stage, iterable: Value) -> None:
    for part in values.parts(iterable):
        own = part.value if isinstance(part, Known) else None
        if isinstance(own, _Reading) and not own.places.isdisjoint(stage.writes[own.writes :]):
            stage.refuse("it changes what an iterator has yet to read; make a list of that", True)


def _places(stage: Stage, value: Value, seen: set[Hashable]) -> Iterator[Hashable]:
    for part in values.parts(value):
        if isinstance(part, View) and part.storage is not None:
            yield ANY_ARRAY
        elif values.is_a(part, Ref):
            yield from (*part.origins, *stage.tags.within(part.origins))
        elif values.is_a(part, Held) and (key := values.literal(part["key"])) not in seen:
            seen.add(key)
            yield from (key, *_places(stage, held.states(stage, part), seen))
        elif values.is_a(part, Closure, Generated) and "frame" in part.fields:
            frame, node = values.literal(part["frame"]), values.literal(part["node"])
            names = {own.id for own in ast.walk(node) if isinstance(own, ast.Name)}
            bound = {
                own.id
                for own in ast.walk(node)
                if isinstance(getattr(own, "ctx", None), ast.Store) and isinstance(own, ast.Name)
            }
            bound |= {own.arg for own in ast.walk(node) if isinstance(own, ast.arg)}
            for key in set(map(frame.key, names - bound)) - seen - {None}:
                seen.add(key)
                yield from (key, *_places(stage, stage.env.get(key, values.NONE), seen))
