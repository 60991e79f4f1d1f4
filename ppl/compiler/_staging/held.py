"""Objects that change, but of which there are so few that variables can hold them.

They cost nothing at run time. One that is stored, or made anew while the last still lives, is
promoted to the heap.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NoReturn

from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Held, Known, Struct, Unbound, Value

# Of one origin. Code that deals with more is better as a loop.
_MOST = 16


@dataclass(eq=False)
class _Owner:
    origins: frozenset[Hashable]


def hold(stage: Stage, record: Struct) -> Struct:
    owners = (key[0] for key in stage.env if isinstance(key, tuple))
    if sum(isinstance(o, _Owner) and o.origins == record.origins for o in owners) >= _MOST:
        stage.promote(record.origins, f"over {_MOST} objects that change")
    key = _Owner(record.origins), record.kind.__name__.lower()
    stage.env[key] = record
    stage.leftovers.add(key)
    fields = values.typed(Held, record.kind, key, key=Known(key)).fields
    return Struct(Held, fields, record.origins)


def states(stage: Stage, held: Struct) -> Value:
    """What it holds: a `Struct`, or one of several."""
    if (key := values.literal(held["key"])) not in stage.env:  # It got out of its `__init__`.
        stage.promote(held.origins, "an object that changes", to_heap=False)
    return stage.env[key]


def contents(stage: Stage, value: Value) -> Value:
    """Any other value is given back as it is."""
    if not values.is_a(value, Held):
        return value
    # On the paths where it was not made, nothing refers to it.
    options = [o for o in values.options_of(states(stage, value)) if not values.is_a(o, Unbound)]
    if len(options) != 1 or not values.is_a(options[0], values.type_of(value)):
        to_heap(stage, value)
    return options[0]


def replace(stage: Stage, held: Struct, fields: dict[Hashable, Value]) -> None:
    stage.env[values.literal(held["key"])] = Struct(values.type_of(held), fields, held.origins)
    stage.writes.append(values.literal(held["key"]))


def release(stage: Stage, held: Struct) -> Value:
    """It is to change no more."""
    return stage.env.pop(values.literal(held["key"]))


def to_heap(stage: Stage, value: Value) -> NoReturn:
    _promote(stage, value, "", needs_heap=True)


def make_changeable(stage: Stage, value: Value, part: str = "") -> NoReturn:
    """Holding it is tried first, and then the heap."""
    _promote(stage, value, part, needs_heap=False)


def _promote(stage: Stage, value: Value, part: str, needs_heap: bool) -> NoReturn:
    stage.require_usable(value)
    origins, name = values.origins_of(value), values.type_of(value).__name__
    if origins <= stage.plan.heap_origins:
        advice = "copy that first, or return or `record` the value"
        stage.refuse(f"it changes {part}a {name} that it did not make; {advice}", is_final=True)
    stage.promote(origins, f"a {name} that changes; keep a fixed number of values", needs_heap)
